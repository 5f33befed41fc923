"""Trees that are parsed in parts, and deltas between trees, against the plain `Tree`."""

import random

import pytest

from ravenna.git.entries import apply_delta
from ravenna.git.hashes import FORMATS, SHA1
from ravenna.git.large_trees import is_ordered, parse_ordered_tree
from ravenna.git.tree_deltas import tree_delta
from ravenna.git.trees import MODES, Tree, TreeEntry


def random_changes(rng, format, count):
    """Changes with names that sort around a slash, and oids that look like the starts of entries."""
    oids = [rng.randbytes(format.oid_bytes), (b"100644 a\0" * 4)[: format.oid_bytes], bytes(format.oid_bytes)]
    return {
        bytes(rng.choices(b"a.0-", k=rng.randint(1, 7))): (
            TreeEntry(rng.choice(MODES), rng.choice(oids)) if rng.random() < 0.8 else None
        )
        for _ in range(count)
    }


@pytest.mark.parametrize("format", FORMATS.values(), ids=lambda format: format.name)
def test_a_tree_in_parts_behaves_as_a_whole_one(format):
    rng = random.Random(1)
    whole, content = Tree(b"", format).edited(random_changes(rng, format, 5000))
    in_parts = parse_ordered_tree(content, format)
    assert type(in_parts) is not Tree
    for count in 1, 1, 2, 5, 30, 300, 3000:
        changes = random_changes(rng, format, count)
        assert [in_parts.get(name) for name in changes] == [whole.get(name) for name in changes]
        key = next(iter(changes))
        assert list(in_parts.entries_from(key)) == list(whole.entries_from(key))
        assert (len(in_parts), in_parts.subdirectories) == (len(whole), whole.subdirectories)

        new_whole, new_content = whole.edited(changes)
        new_in_parts, content_of_parts = in_parts.edited(changes)
        assert content_of_parts == new_content and is_ordered(new_content, format)
        changed = whole.names_changed_in(new_whole)
        assert in_parts.names_changed_in(new_in_parts) == whole.names_changed_in(new_in_parts) == changed

        delta = tree_delta(content, new_content, format)
        assert apply_delta(content, delta) == new_content
        assert len(delta) < 16 + 70 * count
        whole, in_parts, content = new_whole, new_in_parts, new_content


def test_a_tree_out_of_order_is_noticed_and_still_gets_a_right_delta():
    entries = [b"100644 %05d\0%s" % (n, bytes(20)) for n in range(2000)]
    ordered = b"".join(entries)
    for flawed in b"".join(entries[1000:] + entries[:1000]), ordered + entries[-1]:
        assert not is_ordered(flawed, SHA1)
        assert apply_delta(flawed, tree_delta(flawed, ordered, SHA1)) == ordered


def test_a_large_tree_with_an_old_mode_is_parsed_whole():
    content = b"".join(b"100644 %05d\0%s" % (n, bytes(20)) for n in range(2000)) + b"100664 z\0" + bytes(20)
    assert parse_ordered_tree(content, SHA1).has_noncanonical_modes
