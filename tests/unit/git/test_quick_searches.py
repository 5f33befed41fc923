"""The shortcuts that small fetches take must agree with the plain way."""

from hypothesis import given
from hypothesis import strategies as st

from ravenna.git import packindex
from ravenna.git.hashes import BLOB, SHA1
from ravenna.git.links import tree_links, tree_slices, without_shared_ends
from ravenna.replica.fetch.covered import CoveredObjects
from tests.support.trees import HEADS, OIDS, TREES, encode


@given(TREES, TREES, st.sets(HEADS))
def test_two_trees_differ_in_the_same_entries_without_their_shared_ends(old, changes, removed):
    new = {head: oid for head, oid in (old | changes).items() if head not in removed}
    whole = [tree_links(encode(tree), SHA1).items() for tree in (old, new)]
    cut = [tree_links(part, SHA1).items() for part in without_shared_ends(encode(old), encode(new), SHA1)]
    assert (cut[0] - cut[1], cut[1] - cut[0]) == (whole[0] - whole[1], whole[1] - whole[0])


@given(TREES, st.integers(1, 200))
def test_a_tree_is_sliced_between_its_entries(tree, slice_bytes):
    pieces = list(tree_slices(encode(tree), slice_bytes, SHA1))
    assert b"".join(pieces) == encode(tree)
    links = {head: oid for piece in pieces for head, oid in tree_links(piece, SHA1).items()}
    assert links == tree_links(encode(tree), SHA1)
    longest_entry = max((len(head) + 21 for head in tree), default=0)
    assert max(map(len, pieces)) <= slice_bytes + longest_entry


def test_one_changed_entry_is_all_that_is_left_of_two_trees():
    old = {b"100644 file-%03d" % n: bytes([n]) * 20 for n in range(100)}
    change = {b"100644 file-050": b"new id".ljust(20)}
    assert without_shared_ends(encode(old), encode(old | change), SHA1)[1] == encode(change)


@given(TREES, st.lists(OIDS))
def test_only_the_links_of_a_tree_are_covered_by_it(tree, others):
    data = encode(tree)
    for oid in [*others, *tree.values(), data[1:21]]:
        covered = CoveredObjects(SHA1)
        covered.add_links_of(data)
        assert covered.has(oid) == (oid in tree_links(data, SHA1).values())


@given(st.sets(OIDS), st.lists(OIDS), st.sampled_from([1, 4, 256]), st.sampled_from([0, 200]))
def test_a_section_of_an_index_finds_exactly_its_objects(oids, others, first_bytes, crowd):
    oids = oids | {b"aa" + number.to_bytes(18) for number in range(crowd)}
    offsets = {oid: 12 + number for number, oid in enumerate(sorted(oids))}
    data, kinds = packindex.encode([(oid, at, 0, BLOB) for oid, at in offsets.items()], bytes(20), SHA1)
    index = packindex.PackIndex(data, SHA1)
    starts = {oid: oid[0] - oid[0] % first_bytes for oid in [*oids, *others]}
    sections = {
        start: index.section(range(start, start + first_bytes), kinds) for start in {*starts.values()}
    }
    for oid, start in starts.items():
        row = sections[start].row(oid)
        assert (sections[start].offsets[row] if row >= 0 else None) == offsets.get(oid)
