"""The idempotency keys that a repository holds, packed into bytes since there can be millions. No I/O."""

import hashlib
import struct
import zlib
from collections import Counter
from collections.abc import Iterator

from ravenna.proto import records_pb2 as pb

IDEMPOTENCY_MS = 10 * 60 * 1000  # how long a key is remembered

_HASH_BYTES = 16
_BUCKET_BYTES = 2  # of a key's hash, which name its bucket
_HEAD = struct.Struct(f"<{_HASH_BYTES}sH")  # of an entry: the key's hash, and the length of the rest
_ARRIVAL = struct.Struct(f"<q{_BUCKET_BYTES}sI")  # a key's time, its bucket, and its token's checksum
_PART_BUCKETS = 256
_PART_ARRIVALS_BYTES = 65_536 * _ARRIVAL.size
_EXPIRED_AT_ONCE = 10_000  # so that the first write after a pause does not hold the event loop


class IdempotencyKeys:
    """A hash table whose keys expire in the order in which they came.

    A bucket is its entries one after another, oldest first. An entry is a head, and then an `IdempotencyKey`
    without its key. Buckets never change in place, so copies share them. Checkpoints store this same layout.
    """

    def __init__(self) -> None:
        self._buckets: dict[bytes, bytes] = {}
        self._arrivals = bytearray()  # oldest first
        self._counts: Counter[int] = Counter()  # by the token's checksum

    def __len__(self) -> int:
        return len(self._arrivals) // _ARRIVAL.size

    def count_of(self, token_id: str) -> int:
        """Return how many of the keys came with one token's writes."""
        return self._counts[_checksum(token_id)]

    def time_ms_at(self, index: int) -> int:
        """Return when a key came. The oldest has index 0."""
        time_ms: int = _ARRIVAL.unpack_from(self._arrivals, index * _ARRIVAL.size)[0]
        return time_ms

    def get(self, key: str) -> pb.IdempotencyKey | None:
        """Return what is held of the last use of a key."""
        key_hash = _hash(key)
        bucket = self._buckets.get(key_hash[:_BUCKET_BYTES], b"")
        position = bucket.rfind(key_hash)  # The hash is too long to occur by chance inside another entry.
        if position < 0:
            return None
        start = position + _HEAD.size
        _, length = _HEAD.unpack_from(bucket, position)
        record = pb.IdempotencyKey.FromString(bucket[start : start + length])
        record.key = key
        return record

    def add(self, record: pb.IdempotencyKey, token_id: str) -> None:
        """Hold a key, as the newest."""
        key_hash = _hash(record.key)
        rest = pb.IdempotencyKey(
            version=record.version, time_ms=record.time_ms, oid=record.oid, digest=record.digest
        ).SerializeToString()
        name = key_hash[:_BUCKET_BYTES]
        self._buckets[name] = self._buckets.get(name, b"") + (_HEAD.pack(key_hash, len(rest)) + rest)
        token = _checksum(token_id)
        self._arrivals += _ARRIVAL.pack(record.time_ms, name, token)
        self._counts[token] += 1

    def expire(self, before_ms: int) -> None:
        """Drop the keys that came before a time. If there are very many, later calls drop the rest."""
        for _ in range(min(len(self), _EXPIRED_AT_ONCE)):
            time_ms, name, token = _ARRIVAL.unpack_from(self._arrivals)
            if time_ms >= before_ms:
                return
            del self._arrivals[: _ARRIVAL.size]
            bucket = self._buckets.pop(name)
            _, length = _HEAD.unpack_from(bucket)
            if rest := bucket[_HEAD.size + length :]:
                self._buckets[name] = rest
            self._counts[token] -= 1
            if not self._counts[token]:
                del self._counts[token]

    def copy(self) -> "IdempotencyKeys":
        """Return a copy that stays as it is when the original changes."""
        keys = IdempotencyKeys()
        keys._buckets = self._buckets.copy()
        keys._arrivals = self._arrivals.copy()
        keys._counts = self._counts.copy()
        return keys

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "IdempotencyKeys":
        """Read a checkpoint's keys. With many this is slow, so call it in a thread."""
        keys = cls()
        keys._buckets = {bucket[:_BUCKET_BYTES]: bucket for bucket in checkpoint.key_buckets}
        for arrivals in checkpoint.key_arrivals:
            keys._arrivals += arrivals
            keys._counts.update(token for _, _, token in _ARRIVAL.iter_unpack(arrivals))
        for record in checkpoint.idempotency_keys:
            keys.add(record, token_id="")
        return keys

    def checkpoint_parts(self) -> Iterator[pb.Checkpoint]:
        """Yield small messages that, merged in order, give the keys' fields of a checkpoint."""
        buckets = [self._buckets[name] for name in sorted(self._buckets)]
        for start in range(0, len(buckets), _PART_BUCKETS):
            yield pb.Checkpoint(key_buckets=buckets[start : start + _PART_BUCKETS])
        for start in range(0, len(self._arrivals), _PART_ARRIVALS_BYTES):
            yield pb.Checkpoint(key_arrivals=[bytes(self._arrivals[start : start + _PART_ARRIVALS_BYTES])])

    def __eq__(self, other: object) -> bool:
        """Whether both hold the same keys. Their tokens do not count, since older checkpoints lack them."""
        return isinstance(other, IdempotencyKeys) and self._buckets == other._buckets


def _hash(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=_HASH_BYTES).digest()


def _checksum(token_id: str) -> int:
    return zlib.crc32(token_id.encode())
