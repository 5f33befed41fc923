"""The compactor role: merges, collections, accelerators and the sweep, all outside the serving process.

Every batch of pushes adds a pack, and force pushes leave garbage. Compactors merge the packs and collect the
garbage. docs/compaction.md has the rules, and what would be lost without each.

Every job has the same shape: read packs from the blob store, upload new ones, and have Ref-CAS swap them in
with a conditional transaction. Blobs are deleted only later. So any compactor may die or stall at any moment,
and two may do the same job. Leases and times only save work.

The modules, in reading order:

- `repository`: a repository as a compactor sees it, and the one way in which a job changes it.
- `plan`: which packs to merge, and when each job is due. Pure.
- `compactor`: the loop that starts jobs by itself. `commands` runs them for `ravenna compact` and `gc`.
- `leases`: how compactors keep out of each other's way.
- `merge`: many small packs into a large one.
- `collect`: a garbage collection. It finds its roots with `retention`, packs what they reach with `mark`,
  and with `holders` explains what it could not erase.
- `log_summary`: what `retention` needs of the log, so that it need not read it all.
- `lfs`, `pointers`: erase the LFS objects that only garbage named. `checksums` does so for block checksums.
- `purge`: erase one object. `purge_command` plans and starts that, `purge_target` finds the object, and
  `reach` the tips that hold it.
- `purged_tips`: the retained tips that a purge drops, found with little reading of the log.
- `sweep`: delete the blobs that nothing lists.
- `accelerators`: bitmaps and the commit-graph, for C git.
- `indexing`: the index of who did what.
- `expiry`: delete the branches that a rule lets expire, and the repositories whose lifetime has ended.
"""
