"""Reverting: take changes back out of a branch with new commits, as `git revert` does.

A revert is a landing. It waits in the branch's queue as a `PendingRevert`, and its commits are made on the
tip as it is when its turn comes. A merge queue keeps the same description in its entry, and makes the
commits anew for each build.

- `targets`: what is to be reverted. Pure.
- `messages`: the message of a revert, and what such a message claims. Pure.
- `reverter`: makes the commits.
- `earlier_reverts`: finds the commit that has reverted a target already.
- `later_versions`: follows a file through renames, for those two.
- `preview`: works out a sequence of reverts, and stores nothing.
"""
