"""Find the other work that touches the same files as a branch, and whether it would conflict.

All is worked out when someone asks, so a push pays nothing. A call narrows the branches down in three stages,
each dearer than the last and for fewer of them:

1. Every branch: does its cached footprint meet ours? As the base moves on, a branch's work can only land,
   so an old footprint may be too large but is still good for this.
2. Those that do, for one page: what of their work is still pending at the base's present tip?
3. Those that still share a path: land both in memory. The verdict is cached until the base changes a file
   that it depends on.

The **base** is the branch on which all are to land, and the **tip** is where it is. The modules, in reading
order:

- `service`: the Overlaps service of the public API.
- `search`: stages 1 and 2, and what is kept of each base between calls.
- `footprint`: the paths that a change touches.
- `pending`: the part of a change that has not landed.
- `renames`: the files that the base has renamed.
- `trial`: stage 3.
"""
