"""Which objects a repository's refs reach, so that deleted work is not served.

Packs keep a deleted branch until it is collected, so being stored does not make an object readable. Anyone
may ask about a public repository, so a question must be cheap. The result comes from the cheapest of three
sources that is sure:

1. The object is a ref's target. That settles a clone, with no I/O.
2. A short walk in process finds the commit below a tip. That settles a fetch's haves, and a want that a
   fast-forward has just replaced. A walk that finds nothing proves nothing.
3. An index of every object that the refs reach, which C git builds and later extends. It is kept in memory,
   and only it can say no.

The invariant is that a result holds for the version at which it was asked, or for a later one. So an index of
an older version is never taken at its word, and what walks have found is forgotten whenever a ref changes.

The modules, in reading order:

- `check`: `Reachability`, which tries the three sources in turn.
- `tips`: the first source.
- `closure`: sets of all the objects that some tips reach, and how C git lists them.
- `indexes`: the indexes that are made of those sets, and the replica's cache of them.
- `retained`: a wider check that also counts retained tips, for forks of early storage formats.
"""
