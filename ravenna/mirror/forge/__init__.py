"""Syncs with another Git server, in both directions. In this package, "here" means on the Ravenna server.

A round reads the records of earlier rounds, lists the upstream's refs, decides what to do with each ref, and
moves objects through a local bare repository. The records are refs on the server, so nothing on this machine
is needed to go on after a crash.

- `ledger`: the records of what has passed each way. `records` writes them.
- `mapping`: which refs a command is about, and their names on each side. `rules` reads the ref rules.
- `plan`: decides what to do with each ref, with no I/O.
- `local`: the local repository, and the git commands that reach the upstream. `history` queries it.
- `pull`: a round of `ravenna mirror sync`.
- `push`: a round of `ravenna mirror push`.
- `landing`: brings the upstream's commits onto a branch that moves only by landing.
- `status`: compares the two sides, for `ravenna mirror status`.
- `steps`: stores a history in parts, and finds the commit at which the server refuses one.
- `lfs`: moves LFS objects either way. `tracking` tells pointers from text that only looks like one.
- `missing_lfs`: remembers the LFS objects that a sync went without, and asks for them again.
- `offers`: stores here the commits that someone else has pushed upstream.
- `pruning`: keeps erased objects from lingering in the local repository.
"""
