"""The commits of a branch that lie too far back for the mainline's full index, in little memory."""

from collections.abc import Iterable, Iterator

_BUCKET_BITS = 12
_PREFIX_BYTES = 2


class _OidTable:
    """Rows of one width that each start with an oid, packed together with no Python object for a row."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._buckets: dict[int, bytearray] = {}

    def add(self, row: bytes) -> None:
        self._buckets.setdefault(_bucket_of(row), bytearray()).extend(row)
        self.size_bytes += len(row)

    def rows_of(self, oid: bytes, row_bytes: int) -> Iterator[bytes]:
        bucket = self._buckets.get(_bucket_of(oid), b"")
        start = bucket.find(oid)
        while start >= 0:
            if start % row_bytes == 0:
                yield bytes(bucket[start : start + row_bytes])
            start = bucket.find(oid, start + 1)


def _bucket_of(oid: bytes) -> int:
    return int.from_bytes(oid[:_PREFIX_BYTES]) % (1 << _BUCKET_BITS)


class DistantHistory:
    """A set of commits, with what they claim to be copies of. Each takes only the bytes of those oids."""

    def __init__(self) -> None:
        self._count = 0
        self._commits = _OidTable()
        self._claims = _OidTable()  # A row is an original and its copy.

    def __len__(self) -> int:
        return self._count

    def __contains__(self, oid: bytes) -> bool:
        return self._count > 0 and any(self._commits.rows_of(oid, len(oid)))

    @property
    def size_bytes(self) -> int:
        """About how much memory it takes."""
        return self._commits.size_bytes + self._claims.size_bytes

    def add(self, oid: bytes, originals: Iterable[bytes]) -> None:
        """Add a commit that it does not have yet."""
        self._count += 1
        self._commits.add(oid)
        for original in originals:
            if len(original) == len(oid):  # A claim can name an oid of another object format.
                self._claims.add(original + oid)

    def copies_of(self, original: bytes) -> list[bytes]:
        """Return the commits that claim to be copies of this one."""
        if not self._count:
            return []
        return [row[len(original) :] for row in self._claims.rows_of(original, 2 * len(original))]
