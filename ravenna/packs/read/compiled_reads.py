"""The compiled extension's functions for reading what is stored. Each is None if it was not built.

The Python code is the reference, and takes over whenever one of these gives None.

    locate(packs, oid, rank_below)

searches the sections that are in memory for a copy of a low enough rank, and moves its pack to the front of
the list. It gives the arguments of a `Location`.

    rebuild(packs, oid, contents, waypoint_at, source_of, bytes_max)

finds a small object likewise, follows its deltas, and checks the result against its oid. A chain ends early
at a base whose id is in `contents`, or at an entry for whose key `waypoint_at` has content. `source_of` takes
a pack's stem, and gives its bytes, a descriptor of its file, or None. The result is:

- the object's type, and its content;
- its entry as `(base, bytes)`, if that was read and is valid at any place in any pack, or else None;
- each version that was rebuilt, as `(key, content)`, from the end of the chain up;
- how much of `bytes_max` was spent.

    differing_links(old, new, oid_bytes)

does what the function of that name in `ravenna.git.links` does.

`csrc/stored.c` reads attributes of `ranges.ListedPack` and of `packindex.Section` by name.
"""

from ravenna.packs.check import compiled

if compiled.accept:
    from ravenna.packs import _checker

locate = _checker.locate if compiled.accept else None
rebuild = _checker.rebuild if compiled.accept else None
differing_links = _checker.differing_links if compiled.accept else None
