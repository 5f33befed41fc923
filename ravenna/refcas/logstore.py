"""The interface of a log store. tests/test_log_contract.py holds every store to it."""

import enum
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

KEYS_MAX = 100  # etcd takes 128 operations in a transaction.


class Head(NamedTuple):
    """All zero for a log that has never been written."""

    version: int = 0
    trimmed: int = 0  # the records up to this version are gone, and so in the archive
    mark: bytes = b""  # what the last trim left here


class Swap(NamedTuple):
    """A conditional change of the catalog. None means that the key is absent."""

    key: str
    expected: bytes | None
    new: bytes | None


class Appended(enum.Enum):
    DONE = enum.auto()
    HEAD_MOVED = enum.auto()
    SWAP_REFUSED = enum.auto()


class LogStore(Protocol):
    """A log for each repository, and the catalog. Every call is linearizable, and every write is
    durable when it returns. A write that fails raises `Unavailable` if it certainly did not happen,
    and otherwise `OutcomeUnknown`."""

    record_bytes_max: int

    async def head(self, log: str) -> Head: ...

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> Appended:
        """If the head is still `expected` and every swap holds, store the record, move the head to
        `version` and make the swaps, all at once."""

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        """The stored records that end after a version, in order, up to the one that passes `bytes_max`."""

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        """Drop the records that end at or before a version, and leave a mark, if no other trim has
        happened since `seen`. A stalled archiver must not put back a mark whose checkpoint has gone."""

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        """The logs that hold a record, in order, at a cost that does not grow with the others."""

    async def get(self, key: str) -> bytes | None: ...

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Up to `KEYS_MAX`, as they were at one moment."""

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        """Make all of the swaps, up to `KEYS_MAX`, or none."""

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """The catalog's keys that start with `prefix` and follow `after`, in order, with their values."""


async def scan_all(log: LogStore, prefix: str) -> AsyncIterator[tuple[str, bytes]]:
    after = ""
    while rows := await log.scan(prefix, after, 1000):
        for row in rows:
            yield row
        after = rows[-1][0]
