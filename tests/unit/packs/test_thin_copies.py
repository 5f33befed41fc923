"""Copying, completing and verifying thin packs, with no store."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.errors import DataLoss, RavennaError
from ravenna.git import indexcolumns, packindex
from ravenna.git.hashes import BLOB, SHA1
from ravenna.limits import Limits
from ravenna.packs.read.local import INDEX, PACK, LocalPack, PackSet
from ravenna.packs.repack.completing import complete_locally, outside_bases
from ravenna.packs.repack.copying import copy_packs
from ravenna.packs.repack.verifying import verified_copy, verify
from ravenna.packs.store.stored import as_local
from ravenna.recovery.objects import check_packs
from tests.support.packs import blob
from tests.support.thin import local_pack, ranks_in
from tests.support.unpacking import git_index, unpack

X, Y, Z = (blob(b"a long start that all versions share, " + end) for end in (b"x", b"y", b"z"))
VERSIONS = [blob(b"a long start that all versions share, %d" % number) for number in range(200)]


@st.composite
def manifests(draw):
    """Packs that are closed for deltas, in which a few objects are often deltas on each other."""
    listed = [local_pack(VERSIONS[0])]
    copies = [(VERSIONS[0], 0)]
    for _ in range(draw(st.integers(1, 6))):
        entries, unranked = [], []
        for obj in draw(st.lists(st.sampled_from(VERSIONS[:6]), min_size=1, max_size=4, unique=True)):
            choices = [(base, rank + 1) for base, rank in copies if base != obj]
            base, rank = draw(st.sampled_from([*choices, *((base, 0) for base in unranked), (None, 0)]))
            entries.append((obj, base, rank))
            copies.append((obj, rank))
            if not rank:
                unranked.append(obj)
        listed.append(local_pack(*draw(st.permutations(entries))))
    return list({pack.name: pack for pack in listed}.values())


def assert_git_agrees(pack):
    assert Path(pack.stem + INDEX).read_bytes() == git_index(Path(pack.stem + PACK).read_bytes(), "sha1")


@given(manifests(), st.data())
def test_any_merge_keeps_least_ranks_and_every_object_readable(tmp_path_factory, listed, data):
    inputs = data.draw(st.lists(st.sampled_from(listed), min_size=1, unique_by=lambda pack: pack.name))
    [new] = verified_copy(inputs, str(tmp_path_factory.mktemp("merge") / "p"), "sha1", False, keep_ranks=True)
    merged = as_local(new, "merged")
    copies = sorted((copy for pack in inputs for copy in ranks_in(pack).items()), reverse=True)
    assert ranks_in(merged) == dict(copies)
    after = [merged, *(pack for pack in listed if pack not in inputs)]
    assert check_packs(after, after, "sha1", Limits()) == []


@given(manifests(), st.data())
def test_git_reads_the_completion_of_any_packs(tmp_path_factory, listed, data):
    thin = data.draw(st.lists(st.sampled_from(listed), min_size=1, unique_by=lambda pack: pack.name))
    completion = complete_locally(thin, listed, str(tmp_path_factory.mktemp("complete") / "p"), "sha1")
    expected = outside_bases(thin, "sha1").union(*map(ranks_in, thin))
    assert ranks_in(completion) == dict.fromkeys(expected, 0)
    assert_git_agrees(completion)


def test_a_base_that_is_held_only_with_too_high_a_rank_comes_from_outside(tmp_path):
    thin = [local_pack((Y, X, 1)), local_pack((X, Y, 2))]
    assert outside_bases(thin, "sha1") == {X.oid}
    assert_git_agrees(complete_locally(thin, [local_pack(X)], str(tmp_path / "p"), "sha1"))
    with pytest.raises(DataLoss, match="lower rank"):
        complete_locally(thin, [], str(tmp_path / "q"), "sha1")


def test_completing_copies_a_base_and_not_the_rest_of_its_chain(tmp_path):
    others = [local_pack(X), local_pack((Y, X, 1))]
    completion = complete_locally([local_pack((Z, Y, 2))], others, str(tmp_path / "p"), "sha1")
    assert ranks_in(completion).keys() == {Y.oid, Z.oid}


def test_chains_that_a_copy_joins_are_cut(tmp_path):
    sources = [
        local_pack(VERSIONS[at], *((VERSIONS[n + 1], VERSIONS[n], 0) for n in range(at, at + 40)))
        for at in range(0, 160, 40)
    ]
    [new] = verified_copy(sources, str(tmp_path / "p"), "sha1", split=False)
    objects = unpack(new.parts[PACK].read_bytes(), delta_depth_max=64).objects.values()
    assert (len(objects), sum(not item.base for item in objects)) == (161, 3)


def test_a_part_of_a_thin_pack_is_copied_so_that_it_needs_no_other(tmp_path):
    sources = [local_pack(X), local_pack((Y, X, 1), (Z, Y, 2))]
    [new] = copy_packs(sources, str(tmp_path / "p"), "sha1", split=False, only={Y.oid, Z.oid})
    with PackSet([as_local(new, "part")], SHA1) as objects:
        assert [objects.read(obj.oid, 100) for obj in (Y, Z)] == [(BLOB, Y.data), (BLOB, Z.data)]
    assert not new.description.thin


def test_an_id_that_ends_in_a_zero_byte_is_kept_whole(tmp_path):
    base = next(obj for obj in map(blob, (b"%d" % n for n in range(9999))) if obj.oid.endswith(b"\0"))
    thin = [local_pack((X, base, 1))]
    assert outside_bases(thin, "sha1") == {base.oid}
    assert_git_agrees(complete_locally(thin, [local_pack(base)], str(tmp_path / "p"), "sha1"))


def flipped(pack):
    data = bytearray(pack.in_memory[PACK])
    data[-25] ^= 1
    return LocalPack(pack.name, "", {**pack.in_memory, PACK: bytes(data)})


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [
        ([flipped(local_pack(X, (Y, X, 0), (Z, Y, 3)))], "fails its checksum"),
        ([local_pack(X, (Y, X, 0))], "exactly the objects"),
        ([local_pack(X, (Y, X, 0), (Z, Y, 3)), local_pack(X)], "twice"),
        ([local_pack(X, (Y, X, 0), (Z, Y, 2))], "wrong type or rank"),
        ([local_pack(X, (Y, X, 0), (Z, X, 3))], "not the delta that it was"),
        ([local_pack(X), local_pack((Y, X, 0), (Z, Y, 3))], "base is not in the pack"),
    ],
)
def test_a_faulty_copy_is_refused(outputs, complaint):
    with pytest.raises(RavennaError, match=complaint):
        verify([local_pack(X, (Y, X, 0)), local_pack((Z, Y, 3))], outputs, "sha1")


@pytest.mark.parametrize(
    ("listed", "complaint"),
    [
        ([local_pack((Y, X, 1))], "with a rank below 1"),
        ([local_pack((Y, X, 1)), local_pack((X, Y, 2))], "with a rank below 1"),
        ([local_pack((Y, X, 0)), local_pack(X)], "missing delta base"),
        ([local_pack((Z, Y, 0), (Y, X, 1)), local_pack(X)], "base is not in the pack"),
        ([local_pack((X, Y, 0), (Y, X, 0))], "missing delta base"),
        ([local_pack((X, None, 1))], "does not name a base"),
        ([local_pack((Y, X, 1), (Y, X, 2)), local_pack(X)], "twice"),
    ],
)
def test_fsck_finds_a_broken_rule_of_ranks(listed, complaint):
    [(_, problem)] = check_packs(listed[:1], listed, "sha1", Limits())
    assert complaint in problem


def test_index_columns_hold_offsets_past_two_gibibytes():
    rows = [(obj.oid, offset, 7, BLOB) for obj, offset in ((X, 12), (Y, 2**31), (Z, 2**40))]
    index, _ = packindex.encode(rows, bytes(20), SHA1)
    columns = indexcolumns.decode(index, SHA1)
    assert list(columns.offsets) == [offset for _, offset, _, _ in sorted(rows)]
    assert indexcolumns.encode(columns, bytes(20), SHA1) == index
