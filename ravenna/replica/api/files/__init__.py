"""A repository as plain files: paths with symlinks, directory listings, ranges and archives.

The frontend speaks HTTP for these (docs/gateway.md), and asks a replica through the internal Gateway service.

- `service`: that service.
- `directories`: the directories of one commit, and the lookup of a path in them.
- `charsets`: whether a file is UTF-8.
- `archives`: a whole commit as one archive, which is what `git archive` would make. It uses these:
  - `archive_entries`: which entries it has.
  - `exported_files`: the content of each file, after LFS and conversions.
  - `substitution`: the placeholders of `export-subst`.
"""
