"""Change a repository with no clone: the Changes service of the public API.

- `service`: the calls that commit, update refs and undo. `landing` and `merging` add one call each.
- `calls`: what all of those share. `stale_files`: a check of the files that settle a merge.
- `validation`: the checks of a request that need none of the repository's objects.
- `tree_edits`: from a list of changes to files, to a new tree.
- `content_edits`: replacements and patches, which depend on what a file holds.
- `staging`: what `.gitattributes` and `.gitmodules` then ask of that tree.
- `recorded`: keeping a landing's changes with its entry in a merge queue, to make them again at its turn.
- `reverting`: the Revert call. `revert_targets` finds the commits or landings that a request stands for.
"""
