"""A repository's state as the blob store alone has it."""

from ravenna.errors import DataLoss
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, Archive
from ravenna.refcas.state import State


async def archived_state(archive: Archive, repository_id: str) -> State:
    """At version zero if nothing is archived. Raises `DataLoss` rather than stop at a gap."""
    segments = (await archive.keys(SEGMENTS)).values()
    state = await _newest_checkpoint(archive, repository_id)
    await catch_up(state, archive)
    if max(segments, default=0) > state.version + 1:
        raise archive.gone(state.version + 1)
    return state


async def catch_up(state: State, archive: Archive) -> None:
    while records := await archive.segment(state.version + 1):
        for record in records:
            state.apply(record)


async def _newest_checkpoint(archive: Archive, repository_id: str) -> State:
    """The newest that can be read. The log after an older one says the same, if it is still there."""
    for version in reversed((await archive.keys(CHECKPOINTS)).values()):
        try:
            return await archive.checkpoint(version)
        except DataLoss:
            if not await archive.records_after(version - 1):
                raise
    return State.empty(repository_id)
