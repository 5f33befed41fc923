"""Fuzz targets for the readers of what is stored: the compiled ones, and those of the history's index."""

from contextlib import suppress

from ravenna.errors import DataLoss, FailedPrecondition, RavennaError
from ravenna.git.hashes import SHA1, TREE
from ravenna.git.links import tree_links
from ravenna.git.validation import Links
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.history_index import runs
from tests.fuzz.checkers import EXTENSIONS
from tests.support import packs
from tests.support.chains import Chain

_CHAIN = Chain(SHA1)
_GROUP = pb.IndexGroup(requests=[{"time_ms": 1, "changes": [{"version": 1}]}]).SerializeToString()
_RUN = runs.merge([(pb.IndexDirectory(after=0, through=1, branch=b"main"), [_GROUP, _GROUP])])


def _damaged(sound, recipe):
    """Overwrite bytes as a recipe says: two bytes of an offset and one of a value each. A spare byte cuts."""
    data = bytearray(sound)
    for start in range(0, len(recipe) - 2, 3):
        data[int.from_bytes(recipe[start : start + 2]) % len(data)] = recipe[start + 2]
    return bytes(data[: -recipe[-1] or None] if len(recipe) % 3 == 1 else data)


def compiled_readers(data):
    """Damage stored packs, and compare two trees. The compiled code gives the right answer or none."""
    for extension in EXTENSIONS:
        _read_with(extension, data)


def _read_with(extension, data):
    for stem, sound in _CHAIN.sources.items():
        sources = _CHAIN.sources | {stem: _damaged(sound, data)}
        for file in _CHAIN.files[3], _CHAIN.files[7]:
            found = extension.rebuild(_CHAIN.packs[:], file.oid, {}, {}.get, sources.get, 2**20)
            assert found is None or found[1] == file.data
    extension.locate(_CHAIN.packs[:], data[:20], 64)

    old, _, new = data.partition(b"\xff\xff")
    differing = extension.differing_links(old, new, 20)
    if differing and _is_tree(old) and _is_tree(new):
        # It may leave out only what the other tree has too.
        old_oids, new_oids = (set(tree_links(tree, SHA1).values()) for tree in (old, new))
        assert new_oids - old_oids <= set(differing[1].values()) <= new_oids


def _is_tree(data):
    with suppress(RavennaError):
        Links(SHA1, pushed=True).add(bytes(20), TREE, data)
        return True
    return False


def index_runs(data):
    """Damage a run of the history's index. It is reported as corrupt, or reads as it was written."""
    # The checksum does not cover the format's number, so damage to that reads as a later release's format.
    with suppress(DataLoss, FailedPrecondition):
        _, groups = runs.decode_whole(_RUN.run, _damaged(_RUN.data, data), "key")
        assert groups == [_GROUP, _GROUP]
    with suppress(DataLoss, FailedPrecondition):
        runs.decode_whole(_RUN.run, data, "key")


_FILES = [(b"100644", name, packs.blob(name)) for name in (b"a", b"b", b"c")]
TARGETS = {
    "readers": (
        compiled_readers,
        [
            b"\0\x0c\xff\0\x20\x80\5",
            packs.tree(*_FILES[:2]).data + b"\xff\xff" + packs.tree(*_FILES[1:]).data,
        ],
    ),
    "index": (index_runs, [b"\0\x05\xff\0\x30\0\1", _RUN.data]),
}
