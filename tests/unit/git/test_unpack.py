"""The pack reader and writer, against C git."""

import hashlib
import itertools
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import entries, packfile, packindex
from ravenna.git.hashes import FORMATS, SHA1
from ravenna.git.packindex import PackIndex
from tests.support import packs
from tests.support.packs import blob, copy, insert, ofs_delta, pack, ref_delta, varint, whole
from tests.support.server import Work, run
from tests.support.unpacking import blob_packs, git_index, rewritten, unpack


def our_index(data, hash="sha1"):
    format = FORMATS[hash]
    return packindex.encode(unpack(data, hash).rows(), data[-format.oid_bytes :], format)[0]


@given(blob_packs())
def test_a_pack_gets_the_same_index_as_from_git(case):
    hash, _, data = case
    assert our_index(data, hash) == git_index(data, hash)


@given(blob_packs(unique=False))
def test_a_rewritten_pack_holds_each_object_once_and_git_agrees(case):
    hash, blobs, data = case
    output, written = rewritten(unpack(data, hash), hash)
    assert written.index_data == git_index(output, hash)
    assert (written.pack_bytes, written.pack_crc32) == (len(output), zlib.crc32(output))
    index = PackIndex(written.index_data, FORMATS[hash])
    assert index.oids() == sorted({obj.oid for obj in blobs})
    for obj in blobs:
        assert packfile.read_object(output, index, obj.oid, FORMATS[hash], 10**6) == (3, obj.data)


@given(blob_packs(hashes=["sha1"]), st.data())
def test_a_damaged_pack_is_accepted_only_as_git_reads_it(case, data):
    body = bytearray(case[2][:-20])
    at = data.draw(st.integers(0, len(body) - 1))
    body[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    damaged = bytes(body) + hashlib.sha1(body).digest()
    try:
        ours = our_index(damaged)
    except (InvalidArgument, LimitExceeded):
        ours = None
    assert ours == git_index(damaged)


instructions = st.lists(
    st.builds(copy, st.integers(0, 9), st.integers(0, 9))
    | st.builds(insert, st.binary(min_size=1, max_size=3))
    | st.binary(min_size=1, max_size=2),
    max_size=3,
).map(b"".join)


@given(st.integers(0, 8), instructions)
def test_a_delta_is_sound_exactly_when_git_says_so(size, tail):
    base = blob(b"12345678")
    data = pack(base, ref_delta(base, varint(8) + varint(size + 2) + insert(b"x") + copy(0, size + 1) + tail))
    try:
        ours = our_index(data)
    except InvalidArgument:
        ours = None
    assert ours == git_index(data)


@given(blob_packs(), st.data())
def test_every_truncation_is_called_one(case, data):
    hash, _, whole_pack = case
    with pytest.raises(InvalidArgument, match="truncated"):
        unpack(whole_pack[: data.draw(st.integers(1, len(whole_pack) - 1))], hash)


@pytest.mark.parametrize("hash", FORMATS)
@pytest.mark.parametrize("flags", [[], ["--delta-base-offset"]])
def test_a_pack_that_git_made_gets_gits_index(tmp_path, hash, flags):
    work = Work(tmp_path / "work", f"--object-format={hash}")
    for n in range(12):
        work.commit(b"line\n" * 500 + b"%d\n" % n * n, f"folder/{n % 3}")
    work.commit(bytes(3 * 2**20), "large")
    work.git("tag", "-am", "m", "v1")
    data = run("git", "pack-objects", "--all", "--stdout", *flags, cwd=work.path).stdout
    assert our_index(data, hash) == git_index(data, hash)


def test_a_thin_pack_is_completed_even_if_a_base_is_both_outside_and_inside():
    old, middle, new = (blob(b"the same start, " + end) for end in (b"old", b"middle", b"new"))
    data = pack(
        ref_delta(middle, packs.delta(middle.data, new.data)),
        ref_delta(old, packs.delta(old.data, middle.data)),
    )
    output, written = rewritten(unpack(data, outside=[old, middle]))
    assert written.index_data == git_index(output)
    assert PackIndex(written.index_data, SHA1).oids() == sorted(obj.oid for obj in (old, middle, new))


def test_a_stream_that_is_far_longer_than_its_content_is_read():
    padded = b"\x78\x01" + b"\0\0\0\xff\xff" * 100 + zlib.compress(b"data")[2:]
    data = pack(packs.header(3, 4) + padded)
    assert our_index(data) == git_index(data)


def test_the_limits_on_deltas_hold_at_their_edges():
    chain = [blob(b"start of each %d" % n) for n in range(5)]
    deltas = [ref_delta(a, packs.delta(a.data, b.data)) for a, b in itertools.pairwise(chain)]
    assert len(unpack(pack(chain[0], *deltas), delta_depth_max=4).objects) == 5
    with pytest.raises(LimitExceeded, match="deeper"):
        unpack(pack(chain[0], *deltas), delta_depth_max=3)
    with pytest.raises(LimitExceeded, match="inflates past"):
        unpack(pack(chain[0], *deltas), inflated_free_bytes=100, inflated_ratio_max=0)


def test_offsets_past_two_gigabytes_are_indexed_as_git_reads_them():
    rows = [(bytes([n]) * 20, offset, n, 3) for n, offset in enumerate([2**33, 12, 2**31, 2**31 - 1])]
    index = packindex.encode(rows, bytes(20), SHA1)[0]
    shown = run("git", "show-index", stdin=index).stdout.decode().splitlines()
    assert [int(line.split()[0]) for line in shown] == [row[1] for row in rows]
    assert [PackIndex(index, SHA1).offset(n) for n in range(4)] == [row[1] for row in rows]


def test_a_stored_object_that_does_not_match_its_id_is_not_returned():
    real, other = blob(b"real"), blob(b"fake")
    index = PackIndex(our_index(pack(real)), SHA1)
    with pytest.raises(entries.BadEntry, match="does not match"):
        packfile.read_object(pack(other), index, real.oid, SHA1, 100)


def test_a_count_past_the_limit_is_refused_at_once():
    with pytest.raises(LimitExceeded, match="4294967295 objects"):
        unpack(b"PACK" + struct.pack(">II", 2, 2**32 - 1))


def test_a_delta_on_the_second_copy_of_an_object_is_resolved():
    base, new = blob(b"a start, and one end"), blob(b"a start, and another")
    data = pack(base, base, ofs_delta(len(whole(base)), packs.delta(base.data, new.data)))
    assert list(unpack(data).objects) == [base.oid, new.oid]
