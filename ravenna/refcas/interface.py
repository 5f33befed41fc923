"""What Ref-CAS offers the other roles, and how a sender turns its answers into definite ones."""

import asyncio
import enum
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from ravenna.errors import OutcomeUnknown
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.logstore import Swap
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class Status(enum.Enum):
    COMMITTED = enum.auto()  # The Commit is in the log. Some of its transactions may be refused.
    REJECTED = enum.auto()  # This try changed nothing.
    UNKNOWN = enum.auto()


class Verdict(NamedTuple):
    status: Status
    outcomes: Sequence[pb.Outcome] = ()  # one for each transaction, unless unknown
    reason: str = ""  # why it is unknown


class StateUpdate(NamedTuple):
    """The records since the caller's version, or else a snapshot for the caller to keep. With
    neither, nothing has changed."""

    records: Sequence[pb.LogRecord] = ()
    snapshot: State | None = None


class Archived(NamedTuple):
    version: int
    checkpoint_version: int  # of the checkpoint that loading starts from


class Due(NamedTuple):
    repository_id: str
    time_ms: int
    ticket: bytes


class Work(NamedTuple):
    busy: Sequence[str]  # repositories that have just gained packs, and have many
    due: Sequence[Due]


class Catalog(Protocol):
    """The catalog's keys, as `LogStore` has them."""

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]: ...

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool: ...


class RefCas(Catalog, Protocol):
    async def resolve(self, name: str) -> str | None:
        """The id of the repository that has this name."""

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """Names and ids, in order of name."""

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        """Start a log with a Create. With `first`, which the verdict is then about, the repository
        comes to exist only together with something that `first` does."""

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict: ...

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        """Bring a state at `version` up to a head that was current after this call began."""

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        """Some records, from the one that holds the next version. None only if there was none when this call
        began; with `wait` it then waits a little for one. Raises `HistoryGone`."""

    async def load(self, repository_id: str) -> State:
        """The state as the stores have it, whatever is in memory."""

    async def archive_log(self, repository_id: str, checkpoint: bool) -> Archived:
        """Archive all that was committed before this call; with `checkpoint`, up to a checkpoint."""

    async def read_clock(self, repository_id: str) -> int:
        """The time, in milliseconds, that a record of this repository's log would get now."""

    async def find_work(self) -> Work:
        """May wait a little, if no repository is busy. Its cost does not grow with idle repositories."""

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[Due]) -> None:
        """Have a worker visit the repository at a time, and clear the visits that have been made."""


def change_commit(state: State, transaction: pb.Transaction, actor: str, runtime: Runtime) -> pb.Commit:
    """A Commit of one change that was decided on in this state."""
    return pb.Commit(
        id=bytes.fromhex(runtime.new_id()),
        since_version=state.version,
        epoch=state.header.epoch,
        settings_version=state.header.settings_version,
        origins=[pb.Origin(actor=actor, time_ms=runtime.now_ms())],
        transactions=[transaction],
    )


async def until_definite(attempt: Callable[[], Awaitable[Verdict]], limits: Limits) -> Verdict:
    """Repeat one Commit until it is committed or rejected, or raise `OutcomeUnknown`.

    A try whose outcome is unknown may still land later, so after one only "committed" counts.
    """
    doubt = None
    try:
        async with asyncio.timeout(limits.refcas.commit_seconds):
            for tries in range(limits.refcas.commit_tries_max):
                if tries > 1:
                    await asyncio.sleep(0.05 * 2**tries)
                verdict = await attempt()
                if verdict.status is Status.UNKNOWN:
                    doubt = verdict.reason
                elif verdict.status is Status.COMMITTED or doubt is None:
                    return verdict
    except TimeoutError:
        doubt = doubt or "the log did not answer in time"
    raise OutcomeUnknown(f"outcome unknown ({doubt}): it may have been stored, so look before you retry")
