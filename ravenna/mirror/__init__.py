"""`ravenna mirror`: keep a repository in step with an upstream, which is a Git server or an rsync daemon.

This code runs in the command's process, and reaches Ravenna as any client does. So the server never contacts
a URL that a user gave. One pass over the upstream is a *round*; `cli/mirror_schedule.py` repeats them.

- `address`: parses the upstream's URL, and keeps its credentials out of messages.
- `destination`: the repository on the Ravenna server.
- `job`: what every sync is given, and how it runs git or rsync.
- `last_rounds`: notes on this machine of what each command last did.
- `forge/`: syncs with a Git upstream, in both directions.
- `rsync/`: syncs from an rsync upstream.
"""
