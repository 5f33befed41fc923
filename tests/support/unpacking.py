"""Generate packs, and read them with the product's reader and with C git."""

import tempfile
from pathlib import Path

from hypothesis import strategies as st

from ravenna.git import packfile
from ravenna.git.hashes import FORMATS
from ravenna.git.unpack import Unpacker
from ravenna.limits import Limits
from tests.support import packs
from tests.support.packs import Obj, ofs_delta, pack, ref_delta, whole
from tests.support.server import run


def git_index(data, hash="sha1"):
    """Return the index that C git makes of a pack, or None if it refuses the pack."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.pack").write_bytes(data)
        done = run("git", "index-pack", f"--object-format={hash}", "p.pack", cwd=folder, check=False)
        return None if done.returncode else Path(folder, "p.idx").read_bytes()


def unpack(data, hash="sha1", outside=(), **limits):
    """Read a pack with the product's reader, taking missing bases from the blobs `outside`."""
    unpacker = Unpacker(data, FORMATS[hash], Limits().replace(**limits), lambda *_: None)
    unpacker.read()
    if unpacker.missing_bases():
        unpacker.complete({obj.oid: (3, obj.data) for obj in outside}.get)
    return unpacker


def rewritten(unpacker, hash="sha1"):
    """Write what an unpacker has read as a new pack. Returns its bytes and its `WrittenPack`."""
    chunks = []
    written = packfile.write_pack(unpacker.entries(), len(unpacker.objects), FORMATS[hash], chunks.append)
    return b"".join(chunks), written


@st.composite
def blob_packs(draw, hashes=("sha1", "sha256"), unique=True):
    """Generate a hash's name, some blobs, and a pack of them.

    Each blob is whole or a delta of either type. Reference deltas come before or after their bases.
    """
    hash = draw(st.sampled_from(hashes))
    stems = st.sampled_from([b"", b"shared start " * 3, bytes(70_000)])
    ends = st.binary(min_size=2, max_size=300) if unique else st.sampled_from([b"aa", b"bb"])
    contents = st.tuples(stems, ends).map(b"".join)
    blobs = [Obj("blob", data, hash) for data in draw(st.lists(contents, max_size=12, unique=unique))]
    bases = [draw(st.none() | st.integers(0, n - 1)) if n else None for n in range(len(blobs))]
    encoded = []
    offsets = {}
    offset = 12
    for n in draw(st.permutations(range(len(blobs)))):
        if (base := bases[n]) is None:
            encoded.append(whole(blobs[n], draw(st.sampled_from([0, 1, 9]))))
        else:
            delta = packs.delta(blobs[base].data, blobs[n].data)
            by_offset = base in offsets and draw(st.booleans())
            encoded.append(
                ofs_delta(offset - offsets[base], delta) if by_offset else ref_delta(blobs[base], delta)
            )
        offsets[n] = offset
        offset += len(encoded[-1])
    return hash, blobs, pack(*encoded, hash=hash)
