"""Explain a conflict: what each side has, and whose commit is in the way.

A landing only notes which files conflict, since others wait behind it. The rest is worked out here, by the
request that gets the refusal, once the queue has gone on.

- `shown`: remembers who was shown which conflict.
- `explainer`: gathers the details, within limits. It also tries a landing outside of any queue.
- `hunks`: the stretches of lines that both sides have changed.
- `collisions`: the commit that made the other side, and the actor who brought it.
"""
