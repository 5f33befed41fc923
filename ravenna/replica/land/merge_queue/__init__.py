"""The merge queue: test what a branch would become, before it moves.

A branch whose rule requires checks is *gated*. A landing on it becomes an **entry** of its queue, which is in
the repository's log (`refcas/queues.py`). A **build** is an entry applied on top of the branch and of the
entries before it. The builds form a **chain** from the branch's tip. Some are published as **candidates**,
which are branches for any CI to test. When one passes, the branch fast-forwards to it.

Ref-CAS lets a gated branch move only to a commit that has passed, and applies a step of the queue only if
the queue is as it was planned from. So any replica can run a queue, a second one costs only speed, and one
that dies has lost nothing.

In reading order:

- `joining`: a batch of landings becomes entries.
- `chain`: which builds and candidates still hold, and what the checks say of each candidate.
- `planner`: what to do next. It is a pure function.
- `steps`: a plan becomes a transaction, with the builds from `building`. `writing` commits it.
- `driver`: the loop that runs one branch's queue, and tells those who wait for entries.
- `service`: all drivers of a replica, which `refcas/queue_markers.py` finds again after a crash.
- `progress`: what a person is told of an entry.
- `revocations`: the entries whose tokens have been revoked.
"""
