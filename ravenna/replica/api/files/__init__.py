"""A repository as plain files: paths with symlinks, directory listings, ranges and archives.

The frontend speaks HTTP for these (docs/gateway.md), and asks a replica through the internal Gateway service.

- `service`: that service.
- `directories`: the directories of one commit, and the lookup of a path in them.
- `archives`: a whole commit as one archive.
"""
