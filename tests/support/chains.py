"""A chain of deltas across two packs, as the compiled readers take it."""

import random
import weakref

from ravenna.git import packindex
from ravenna.git.hashes import BLOB
from ravenna.packs import ranks
from ravenna.packs.read import compiled_reads
from ravenna.packs.read.ranges import ListedPack
from ravenna.proto import records_pb2 as pb
from tests.support import packs
from tests.support.packs import Obj, delta, ofs_delta, ref_delta, whole

AMPLE_BYTES = 2**20


class Chain:
    """Eight versions of a file. A complete pack has five, by both kinds of delta, and a thin one the rest."""

    def __init__(self, format):
        text = random.Random(1).randbytes(1500)
        self.files = files = [Obj("blob", text + b"line\n" * n, format.name) for n in range(8)]
        self.entries = [whole(files[0])]
        for number in range(1, 8):
            instructions = delta(files[number - 1].data, files[number].data)
            if number in (2, 3):
                self.entries.append(ofs_delta(len(self.entries[-1]), instructions))
            else:
                self.entries.append(ref_delta(files[number - 1], instructions))
        self.packs, self.sources, self._sections = [], {}, []
        self._add_pack("complete", range(5), format)
        self._add_pack("thin", range(5, 8), format)

    def _add_pack(self, stem, numbers, format):
        rows, offset = [], 12
        for number in numbers:
            rows.append((self.files[number].oid, offset, 0, ranks.kinds_byte(BLOB, max(number - 4, 0))))
            offset += len(self.entries[number])
        index, kinds = packindex.encode(rows, bytes(format.oid_bytes), format)
        self._sections.append(packindex.PackIndex(index, format).section(range(256), kinds))
        self.packs.append(ListedPack("", pb.Pack(), stem))
        self.packs[-1].sections = [weakref.ref(self._sections[-1])]
        self.sources[stem] = packs.pack(*(self.entries[number] for number in numbers))

    def rebuild(self, number, contents=None, waypoints=None, bytes_max=AMPLE_BYTES):
        oid, waypoint_at = self.files[number].oid, (waypoints or {}).get
        return compiled_reads.rebuild(
            self.packs, oid, contents or {}, waypoint_at, self.sources.get, bytes_max
        )
