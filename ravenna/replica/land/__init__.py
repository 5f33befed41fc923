"""Landing: put commits onto a branch that many want to move, in order and with no race.

When many push to one branch, all but one must fetch, rebase and try again. Landing has the server do the
rebase, in a queue. docs/landing.md says what a user sees. Nothing is stored until a batch goes through the
write pipeline, where Ref-CAS moves the branch only if it is still where the batch began.

The words that these modules share:

- The **tip** is where the branch is, and the **head** is the last commit of what is to land.
- A rebase gives each **original** commit a **copy** on the branch. The copy **claims** to be that with a
  `landed-from` header, so that a later landing can skip the original. A client can write any header, so a
  claim is checked against the files.
- The **series** of a landing is its commits that the branch has neither under their own oids nor as copies.
- An agent that lands again without a fetch builds on originals. Those are its **earlier work**.

The way of one landing, in reading order:

- `queue`: it waits in the queue of its branch.
- `batch`: it joins a batch, which is committed as one write.
- `lander`: it is worked out in memory.
- `rebase`: it becomes a fast-forward, a rebase or a merge. `pending_commit` does that for the API's commits.
- `series`: its new commits are found, with what `mainline` and `distant_history` remember of the branch.
- `audit`: what it skips is checked by content, using `earlier_work`, `reverts`, `file_versions` and `lines`.
- `picks`: those that the branch has taken as cherry-picks are left out.
- `tree_merge`: its trees are merged in process, or else by C git through `git_runner` and `merge_output`.
- `squash`: if it asks for that, its commits become one.
- `reverting/`: if it is a revert, its commits are made here instead.
- `lfs_files`: the objects of its LFS pointers must be stored.
- `write/path_rules/`: the result must keep to its token's paths.
- `result`: its outcome is reported. For a conflict, `conflicts/` adds the details, outside of the queue.

On a branch that requires checks, it goes from `queue` to `merge_queue/`, and is rebased there.
"""
