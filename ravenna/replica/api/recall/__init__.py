"""One repository's part of a recall, which undoes what a token has done. `frontend/recall.py` asks for it.

A recall keeps no state of its own. Each of its writes is marked in the log, so a later run sees what is
undone already, and plans only the rest. The modules, in reading order:

- `suspect`: which transactions are the token's. Pure.
- `logged_moves`: who moved which ref, from the log's records. Pure.
- `trail`: what the log says of the token's moves of one ref. Pure.
- `plan`: which of those moves are put back, reverted or left. Pure.
- `authorship`: which commits are the token's own. Pure.
- `survey`: reads the log and the commits, for those above.
- `actions`: lists what the token did to the repository itself.
- `reverts`: previews or lands the reverts of a plan.
- `wording`: describes the steps for the API. Pure.
- `service`: shuts the token out, and carries the plan out.
"""
