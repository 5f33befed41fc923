"""The interface of a log store. tests/contract/test_log_contract.py holds every store to it."""

import enum
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

KEYS_MAX = 100  # etcd takes 128 operations in a transaction.

_SCAN_PAGE_ROWS = 1000


class Head(NamedTuple):
    """Where a log ends, and how far it has been trimmed. All zero for a log that was never written."""

    version: int = 0
    trimmed: int = 0  # the records up to this version are gone, and so in the archive
    mark: bytes = b""  # what the last trim left here: the journal's `ArchiveMark`, opaque to the store


class Swap(NamedTuple):
    """A conditional change of the catalog. None means that the key is absent."""

    key: str
    expected: bytes | None
    new: bytes | None


class AppendResult(enum.Enum):
    """The result of a conditional append. Nothing was written unless it is DONE."""

    DONE = enum.auto()
    HEAD_MOVED = enum.auto()  # The log's version was not the expected one.
    SWAP_REFUSED = enum.auto()  # The version was right, but a key of the catalog had another value.


class LogStore(Protocol):
    """Durable storage for the tail of each repository's log, and for the catalog.

    A log is named by its repository's id, and its records are opaque bytes. Every call is linearizable, and
    every write is durable when it returns. A write that fails raises `Unavailable` if it certainly did not
    happen, and otherwise `OutcomeUnknown`.
    """

    record_bytes_max: int  # The journal spills a larger record to the blob store.

    async def head(self, log: str) -> Head:
        """Return the log's current version, and how far it is trimmed."""

    async def versions(self, logs: Sequence[str]) -> list[int]:
        """Return the current versions of up to `KEYS_MAX` logs."""

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> AppendResult:
        """Store a record, move the head to `version` and make the swaps, in one atomic step.

        It happens only if the head is still at `expected` and every swap finds its expected value.
        """

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        """Return the stored records that end after a version, up to the one that passes `bytes_max`."""

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        """Drop the records that end at or before version `through`, and store `mark` with the head.

        It does nothing and returns False if another trim has happened since `seen` was read: a stalled
        archiver must not put back a mark whose checkpoint has gone.
        """

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        """List the logs that hold a record, in order, at a cost that does not grow with the others."""

    async def get(self, key: str) -> bytes | None:
        """Return the value of one key of the catalog, or None if it is absent."""

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the values of up to `KEYS_MAX` keys, as they were at one moment."""

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        """Make all of the swaps, up to `KEYS_MAX`, or make none and return False."""

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Return the keys that start with `prefix` and follow `after`, in order, with their values."""


async def scan_all(log: LogStore, prefix: str) -> AsyncIterator[tuple[str, bytes]]:
    """Yield every key with a prefix, and its value. It reads in pages, and so is not one snapshot."""
    after = ""
    while rows := await log.scan(prefix, after, _SCAN_PAGE_ROWS):
        for row in rows:
            yield row
        after = rows[-1][0]
