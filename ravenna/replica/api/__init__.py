"""The handlers of a replica's requests. They are thin: the packages below them do the work.

A frontend has authenticated the caller before a request gets here. The modules, in reading order:

- `git`: Git's smart HTTP protocol. Start here to follow a push or a fetch.
- `push`: one push, from its body to its report.
- `read/`: the Contents service of the public API, which reads a repository with no clone.
- `edit/`: the Changes service, which commits, lands, moves refs and undoes with no clone.
- `overlaps/`: the Overlaps service, which finds the other work that touches a branch's files.
- `recall/`: the internal service that undoes one token's work in a repository.
- `repositories/`: the Repositories service, with `settings` for quotas and ref rules, `lifetime` and `fork`.
- `checks` and `queues`: the Checks and Queue services, with `landings` for counts over time.
- `hooks`: the Hooks service, which manages webhooks.
- `files/`: the internal service behind plain files and archives over HTTP.
- `screening`: the internal service that tells a frontend what its caller may see.

The messages of the public services, and the meaning of each field, are in `proto/`.
"""
