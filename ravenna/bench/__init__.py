"""`ravenna bench`: put a Git server under load, measure it, and check afterwards that nothing was lost.

It reaches a server as any client does, so it can measure others too. The load generator often shares its
cores with the server. So it speaks the protocol itself, and builds its pushes before the clock starts.

Running a load:

- `workloads`: the named workloads, and a whole run of them. Start here.
- `agents`: what one simulated client does. `real_git` has the same clients, using the git program.
- `load`: drives the agents against the clock. `figures` holds what they measured, and `plot` draws it.
- `verify`: has stock git look for every acknowledged write.
- `merge_queue`: the workload `queue`, which has runners and figures of its own.
- `refcas`: the one workload that has no HTTP.

Talking to the server:

- `connection`: Git's smart HTTP, over the bare HTTP connection in `transport`.
- `stock_git`, `tokens`, `throwaway`: run git, make a token for each agent, and start a temporary server.

Making up pushes:

- `packs`: pushes of whole objects.
- `edits`: pushes as git makes them, of changes (`text`) to a `project`, encoded by `deltas`.
- `spool`: keeps prepared pushes in a file.
"""
