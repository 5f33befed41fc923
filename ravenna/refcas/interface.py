"""What Ref-CAS offers the other roles, and how a sender retries until a Commit's verdict is definite."""

import asyncio
import enum
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from ravenna.errors import OutcomeUnknown
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.logstore import Swap
from ravenna.refcas.state import State
from ravenna.runtime import REQUEST_ID, Runtime

_BACKOFF_BASE_SECONDS = 0.05


class CommitStatus(enum.Enum):
    """What became of one try to send a Commit."""

    COMMITTED = enum.auto()  # The Commit is in the log. Some of its transactions may be refused.
    REJECTED = enum.auto()  # This try changed nothing.
    UNKNOWN = enum.auto()  # It may be in the log, or may yet get there. Send it again with the same id.


class Verdict(NamedTuple):
    """Ref-CAS's response to a Commit."""

    status: CommitStatus
    outcomes: Sequence[pb.Outcome] = ()  # one for each transaction, unless unknown
    reason: str = ""  # why it is unknown


class StateUpdate(NamedTuple):
    """What brings a caller's copy of the state up to date.

    It is the records since the caller's version, or else a snapshot for the caller to keep. With neither,
    nothing has changed.
    """

    records: Sequence[pb.LogRecord] = ()
    snapshot: State | None = None


class ArchiveProgress(NamedTuple):
    """How far a repository's log has been copied to the blob store."""

    version: int  # Every record through this version is in the archive.
    checkpoint_version: int  # of the checkpoint that loading starts from


class ScheduledJob(NamedTuple):
    """A scheduled job whose time has come: a compactor is to look at this repository."""

    repository_id: str
    time_ms: int
    ticket: bytes  # Clearing the job needs this, and so fails if the job has been scheduled again since.


class Work(NamedTuple):
    """The repositories that need a compactor's attention."""

    busy: Sequence[str]  # repositories that have just gained packs, and have many
    due: Sequence[ScheduledJob]


class Catalog(Protocol):
    """The key-value table that holds names, tokens and scheduled jobs. Every call is linearizable."""

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the values of up to `KEYS_MAX` keys at one moment, with None for an absent key."""

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Return the keys that start with `prefix` and follow `after`, in order, with their values."""

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        """Make all of the swaps, or make none and return False if a key lacks its expected value."""


class RefCas(Catalog, Protocol):
    """The logs of all repositories, and the catalog.

    `RefCasService` implements it in this process, `RemoteRefCas` over a link to one node, and `RoutedRefCas`
    over all Ref-CAS nodes of a cluster.
    """

    async def resolve(self, name: str) -> str | None:
        """Return the id of the repository that has this name, or None if the name is free."""

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """Return (name, id) for the names that start with `prefix` and follow `after`, in order."""

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        """Create a repository, by starting its log with `creation`, which holds a Create.

        `first` is for a push that creates its repository. The verdict is then about `first`, and the
        repository comes to exist only if some transaction of `first` is accepted.
        """

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        """Try once to add a Commit to the log. `until_definite` retries when the verdict is unknown."""

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        """Return what brings a state at `version` up to a head that was current after this call began."""

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        """Return some consecutive records, starting with the one that holds version `after + 1`.

        The result is empty only if there was no such record when the call began. With `wait`, it then waits a
        little for one. Raises `HistoryGone` if the records have been swept.
        """

    async def read_versions(self, repository_ids: Sequence[str]) -> list[int]:
        """Return the versions of 1 to `KEYS_MAX` repositories, without loading the state of any."""

    async def load(self, repository_id: str) -> State:
        """Rebuild the state from the stores, ignoring whatever is in memory."""

    async def archive_log(self, repository_id: str, checkpoint: bool) -> ArchiveProgress:
        """Archive all that was committed before this call; with `checkpoint`, up to a checkpoint."""

    async def read_clock(self, repository_id: str) -> int:
        """Return the time, in milliseconds, that a record of this repository's log would get now."""

    async def find_work(self) -> Work:
        """Return the repositories that need a compactor.

        It may wait a little, if none is busy. Its cost does not grow with the number of idle repositories.
        """

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[ScheduledJob]) -> None:
        """Schedule a compactor's job for `time_ms`, unless that is None, and clear the `done` jobs."""


def change_commit(
    state: State, transaction: pb.Transaction, actor: str, runtime: Runtime, token: pb.Token | None = None
) -> pb.Commit:
    """Build a Commit of one change, with the epoch and the settings version of `state`."""
    origin = pb.Origin(actor=actor, time_ms=runtime.now_ms(), request_id=REQUEST_ID.get())
    if token:
        origin.token_id = token.id
        origin.issuer_id = token.issuer_id
    return pb.Commit(
        id=bytes.fromhex(runtime.new_id()),
        since_version=state.version,
        epoch=state.header.epoch,
        settings_version=state.header.settings_version,
        origins=[origin],
        transactions=[transaction],
    )


async def until_definite(
    attempt: Callable[[], Awaitable[Verdict]], limits: Limits, ref_count: int = 0
) -> Verdict:
    """Repeat one Commit until it is committed or rejected, or raise `OutcomeUnknown`.

    A try whose outcome is unknown may still land later, so after one only "committed" counts. A Commit
    of many refs takes long to decide, so `ref_count` gives it more time.
    """
    seconds = limits.refcas.commit_seconds + ref_count * limits.refcas.commit_seconds_per_ref
    unknown_reason = None  # set once any try has had an unknown outcome
    try:
        async with asyncio.timeout(seconds):
            for tries in range(limits.refcas.commit_tries_max):
                if tries > 1:  # The first retry goes at once.
                    await asyncio.sleep(_BACKOFF_BASE_SECONDS * 2**tries)
                verdict = await attempt()
                if verdict.status is CommitStatus.UNKNOWN:
                    unknown_reason = verdict.reason
                elif verdict.status is CommitStatus.COMMITTED or unknown_reason is None:
                    return verdict
    except TimeoutError:
        unknown_reason = unknown_reason or "the log did not answer in time"
    raise OutcomeUnknown(
        f"outcome unknown ({unknown_reason}): it may have been stored, so look before you retry"
    )
