"""Mirror the files of an rsync upstream. Each sync that finds a change is one commit, a *version*, on main.

Each directory of a version has a manifest (`ravenna/git/mirror_manifest.py`) with its files' sizes and times,
so the next sync can tell what has changed without a copy of the files on this machine.

- `sync`: one round, from the upstream's file list to the new version. Start here.
- `upstream`: runs rsync. `options` chooses its options, `listing` parses its file list, and `messages` its
  errors.
- `inventory`: a scratch database of the version that is being put together.
- `unreadable`: keeps in that version what the upstream may not read.
- `packing`: gathers objects into a pack.
- `versions`: the mirror's refs on the server.
"""
