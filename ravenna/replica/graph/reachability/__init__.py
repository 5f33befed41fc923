"""Which objects a repository's refs reach, so that deleted work is not served.

Packs keep a deleted branch until it is collected, so being stored does not make an object readable. Anyone
may ask about a public repository, and so the answer comes from the cheapest of three sources that is sure:

1. `tips`: the object is a ref's target. That settles a clone, with no I/O.
2. `check`: a short walk in process finds the commit below a tip. That settles a fetch's haves, and a want
   that a fast-forward has just replaced. A walk that finds nothing proves nothing.
3. `closure`: a list of every object that the refs reach, which C git makes and later extends. It is kept in
   memory, and only it can say no.
"""
