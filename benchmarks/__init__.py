"""Recipes that remake the figures in docs/benchmarks.md. Run one with `make bench ARGS=NAME`.

A recipe is a click command. It is passed a temporary directory, starts its own servers on loopback, checks
that they did the work correctly, and prints its figures. In the code, `ours` is Ravenna or a figure of it,
and `theirs` is the same figure for the baseline, which is mostly stock Git.

- `servers`: starts Ravenna, stock Git and the load generator. `pushers` times single pushes.
- `pushes`, `reads`, `agents`, `events`: the speed of each type of request.
- `fleet`, `huge`, `cluster`: many agents and refs, one very large repository, and several nodes.
- `growth`: costs that must not grow faster than the job.
- `endurance`, `soak`: long runs.
- `moving`: imports, LFS and rsync mirrors.
- `__main__`: the list of all recipes, and those about crashes, real histories and space.
"""
