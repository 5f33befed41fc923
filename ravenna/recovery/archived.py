"""Read a repository's state as the blob store alone has it."""

from ravenna.errors import DataLoss
from ravenna.refcas.archive import CHECKPOINTS, Archive
from ravenna.refcas.state import State


async def archived_state(archive: Archive, repository_id: str) -> State:
    """Return the newest state in an archive, which is at version zero if nothing is archived.

    Raises `DataLoss` rather than stop at a gap in the log.
    """
    # These are listed first, so that a segment which a running server adds later is not taken for a gap.
    segment_starts = await archive.segment_starts()
    state = await _newest_checkpoint(archive, repository_id)
    await catch_up(state, archive)
    next_version = state.version + 1
    if max(segment_starts, default=0) > next_version:
        raise archive.missing_version_error(next_version)
    return state


async def catch_up(state: State, archive: Archive) -> None:
    """Apply to a state the archived segments that follow it, up to the first that is not there."""
    while records := await archive.segment(state.version + 1):
        for record in records:
            state.apply(record)


async def _newest_checkpoint(archive: Archive, repository_id: str) -> State:
    """The newest checkpoint that can be read, or else an empty state."""
    checkpoints = await archive.keys(CHECKPOINTS)
    for version in reversed(checkpoints.values()):
        try:
            return await archive.checkpoint(version)
        except DataLoss:
            # An older checkpoint and the log after it say the same, if that log is still there.
            if not await archive.records_after(version - 1):
                raise
    return State.empty(repository_id)
