"""Thin stored packs built by hand, with whatever ranks a test wants."""

import zlib

from ravenna.git import packindex
from ravenna.git.hashes import SHA1
from ravenna.git.packfile import WrittenPack
from ravenna.packs.ranks import RANK_OF, kinds_byte
from ravenna.packs.read.local import INDEX, KINDS, LocalPack
from ravenna.packs.store import stored
from tests.support import packs


def new_pack(*entries):
    """Return a pack that is ready to store. Each entry is an object, or for a delta the object, its base and
    its rank.
    """
    rows = []
    encoded = []
    offset = 12
    for entry in entries:
        obj, base, rank = (entry, None, 0) if isinstance(entry, packs.Obj) else entry
        data = packs.ref_delta(base, packs.delta(base.data, obj.data)) if base else packs.whole(obj)
        rows.append((obj.oid, offset, zlib.crc32(data), kinds_byte(packs.TYPES[obj.kind], rank)))
        encoded.append(data)
        offset += len(data)
    data = packs.pack(*encoded)
    index, kinds = packindex.encode(rows, data[-20:], SHA1)
    return stored.in_memory(data, WrittenPack(len(data), zlib.crc32(data), index, kinds))


def local_pack(*entries):
    """Return such a pack as the readers of packs take it."""
    new = new_pack(*entries)
    return LocalPack(f"{new.description.pack_crc32:x}", "", new.parts)


def ranks_in(pack):
    """Return the rank of each object in a `LocalPack`, by oid."""
    with pack.open(INDEX) as index, pack.open(KINDS) as kinds:
        return dict(zip(packindex.PackIndex(index, SHA1).oids(), kinds[:].translate(RANK_OF), strict=True))
