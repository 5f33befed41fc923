"""Encode a changed object as `git push` would: as a delta on its previous version, or whole. Pure.

Git searches for what two versions share. We know what was changed, so we need no search, and only
follow git's rules for when a delta is worth sending (`try_delta` in its builtin/pack-objects.c, and
`create_delta` in its diff-delta.c).
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.git.entries import REF_DELTA, encode_header
from ravenna.git.hashes import SHA1

_OID_BYTES = 20
_DELTA_OBJECT_BYTES_MIN = 50
_BLOCK_BYTES = 16  # Git indexes the base in blocks of this size, from its second byte.
_MATCH_BYTES_MIN = 4  # counted from the last byte of a block
_COPY_BYTES_MAX = 0xFFFF
_INSERT_BYTES_MAX = 127


class Version(NamedTuple):
    """A file or a directory at one commit."""

    oid: bytes
    content: bytes


# Where a change starts and ends in the old content, and what takes its place.
Splice = tuple[int, int, bytes]


def encode_change(object_type: int, old: Version, splices: Sequence[Splice]) -> tuple[Version, bytes]:
    """Apply splices to an object, and return the new version with its entry for a thin pack.

    The splices must be in order, and must not overlap.
    """
    pieces: list[bytes] = []
    kept_start = 0
    for start, end, replacement in splices:
        pieces.append(old.content[kept_start:start])
        pieces.append(replacement)
        kept_start = end
    content = b"".join([*pieces, old.content[kept_start:]])
    new = Version(SHA1.oid(object_type, content), content)

    delta = _delta(old.content, splices, len(content))
    if delta is None:
        return new, encode_header(object_type, len(content)) + deflate(content)
    return new, encode_header(REF_DELTA, len(delta)) + old.oid + deflate(delta)


def _delta(base: bytes, splices: Sequence[Splice], target_bytes: int) -> bytes | None:
    """Encode splices as a delta. None if git would give up, as it does at about half the target's size."""
    if min(len(base), target_bytes) < _DELTA_OBJECT_BYTES_MIN:
        return None
    delta_bytes_max = target_bytes // 2 - _OID_BYTES
    delta = _varint(len(base)) + _varint(target_bytes)
    literal = b""  # bytes that are yet to be encoded as an insertion
    kept_start = 0
    # The empty splice at the end takes care of the last run of kept bytes.
    for start, end, replacement in (*splices, (len(base), len(base), b"")):
        # Git notices a kept run only at the last byte of the first whole block in it.
        noticed = kept_start + (1 - kept_start) % _BLOCK_BYTES + _BLOCK_BYTES - 1
        if noticed + _MATCH_BYTES_MIN > start:
            literal += base[kept_start:start] + replacement
        else:
            delta += _insert(literal)
            # Until then it inserts the run's bytes, and they count toward its limit.
            if len(delta) + noticed - kept_start > delta_bytes_max:
                return None
            delta += _copy(kept_start, start)
            literal = replacement
        kept_start = end
    delta += _insert(literal)
    return delta if len(delta) <= delta_bytes_max else None


def deflate(data: bytes) -> bytes:
    """Compress at git's level, with small tables: the usual ones take longer to clear than to use."""
    deflater = zlib.compressobj(memLevel=4)
    return deflater.compress(data) + deflater.flush()


def _copy(start: int, end: int) -> bytes:
    """Encode the instructions that copy a range of the base.

    An instruction leaves out each byte of its offset and size that is zero. Its first byte has a bit for
    each of the others.
    """
    if end - start > _COPY_BYTES_MAX:
        return _copy(start, start + _COPY_BYTES_MAX) + _copy(start + _COPY_BYTES_MAX, end)
    operands = start.to_bytes(4, "little") + (end - start).to_bytes(2, "little")
    opcode = 0x80
    for position, byte in enumerate(operands):
        if byte:
            opcode |= 1 << position
    return b"%c%s" % (opcode, operands.replace(b"\0", b""))


def _insert(text: bytes) -> bytes:
    """Encode the instructions that insert bytes: each is a length, and that many bytes."""
    if len(text) > _INSERT_BYTES_MAX:
        return _insert(text[:_INSERT_BYTES_MAX]) + _insert(text[_INSERT_BYTES_MAX:])
    return b"%c%s" % (len(text), text) if text else b""


def _varint(number: int) -> bytes:
    """Encode a size for a delta's header: seven bits a byte, lowest first."""
    if number < 128:
        return b"%c" % number
    return b"%c%s" % (number & 127 | 128, _varint(number >> 7))
