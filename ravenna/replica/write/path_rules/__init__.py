"""Hold a write to its token's path rules. Nothing here runs for a token that has none.

There are two ways in, and every move of a ref by a token takes one of them:

- `stage.check_updates`, from the write pipeline, for a push and for each call of the API that moves a ref.
- `moves.MoveCheck.check_landing`, from `land/lander.py`, for the result of a landing or of a queue's build.

Both judge a ref that is created again by where it was (`stage.check_creation`).

`moves.py` says what counts as a change by the token. It asks `commit_graph.py` about ancestry, and reads a
large push through `pushed_file.py`. Which paths a rule covers is in `access/path_rules.py`.
"""
