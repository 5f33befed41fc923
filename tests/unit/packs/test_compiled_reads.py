"""The compiled code for reading must give what the Python code gives, or nothing."""

import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.git.hashes import BLOB, SHA1, SHA256
from ravenna.git.links import tree_links
from ravenna.packs import ranks
from ravenna.packs.read import compiled_reads
from tests.support.chains import Chain
from tests.support.trees import TREES, encode

pytestmark = pytest.mark.skipif(not compiled_reads.rebuild, reason="the extension is not built")


@pytest.mark.parametrize("format", [SHA1, SHA256])
def test_each_version_is_rebuilt_with_those_before_it(format):
    chain = Chain(format)
    for number, file in enumerate(chain.files):
        kind, content, entry, versions, spent_bytes = chain.rebuild(number)
        assert (kind, content) == (BLOB, file.data)
        assert [version for _, version in versions] == [file.data for file in chain.files[1 : number + 1]]
        base = chain.files[number - 1].oid if number else None
        assert entry == (None if number in (2, 3) else (base, chain.entries[number]))
        assert chain.rebuild(number, bytes_max=spent_bytes - 1) is None


def test_a_chain_ends_at_content_that_is_in_memory_and_is_still_checked():
    chain = Chain(SHA1)
    key, content = chain.rebuild(7)[3][4]
    del chain.sources["complete"]
    assert chain.rebuild(7) is None
    assert chain.rebuild(7, waypoints={key: content})[1] == chain.files[7].data
    assert chain.rebuild(7, contents={chain.files[5].oid: content})[1] == chain.files[7].data
    assert chain.rebuild(7, waypoints={key: content[::-1]}) is None


def test_only_a_copy_of_low_enough_rank_is_located():
    chain = Chain(SHA1)
    thin, oid = chain.packs[1], chain.files[5].oid
    assert compiled_reads.locate(chain.packs, oid, 1) is None
    assert compiled_reads.locate(chain.packs, oid, 2) == (thin, 12, 0, ranks.kinds_byte(BLOB, 1))
    assert chain.packs[0] is thin


def test_a_damaged_pack_gives_the_right_content_or_none_and_leaks_nothing():
    chain, rng = Chain(SHA1), random.Random(1)
    sound, blocks = dict(chain.sources), sys.getallocatedblocks()
    for stem, data in sound.items():
        for at in range(len(data)):
            for damaged in data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :]:
                chain.sources = sound | {stem: damaged}
                found = chain.rebuild(7)
                assert found is None or (found[1], found[2][0]) == (chain.files[7].data, chain.files[6].oid)
    assert sys.getallocatedblocks() - blocks < 200


@given(TREES, TREES, st.binary(max_size=60))
def test_exactly_the_links_that_two_trees_share_are_left_out(old, changes, junk):
    trees = encode(old), encode(old | changes)
    first, second = (tree_links(tree, SHA1).items() for tree in trees)
    assert compiled_reads.differing_links(*trees, 20) == (dict(first - second), dict(second - first))
    assert compiled_reads.differing_links(junk, junk, 20) == ({}, {})
