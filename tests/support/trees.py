"""Generate trees that are hard to search without parsing them."""

from hypothesis import strategies as st

# With few different bytes, ids look like parts of entries, and like each other.
OIDS = st.lists(st.sampled_from([b"\0", b"a", b"100644 a\0", b"a" * 19]), min_size=20, max_size=20).map(
    lambda pieces: b"".join(pieces)[:20]
)
HEADS = st.sampled_from(
    [b"100644 a", b"100644 aa", b"100644 b", b"40000 c", b"160000 d", b"100644 e100644 f"]
)
TREES = st.dictionaries(HEADS, OIDS)


def encode(entries):
    """Return the content of a tree, from one of `TREES`: oids by mode and name."""
    return b"".join(b"%s\0%s" % entry for entry in sorted(entries.items(), key=lambda e: e[0].split()[1]))
