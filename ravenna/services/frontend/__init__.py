"""The frontend role: it authenticates each request, over HTTP or gRPC, and passes it on.

A push or a fetch goes through these, in reading order:

    http/            accepts the connection, parses the request, and calls `Frontend.handle`
    application      `Frontend`: authenticates, dispatches, and turns errors into responses
    routing          tells from the URL which handler a request is for
    gate             the token's quotas and rights, which every request passes
    git_routes       Git's smart HTTP: calls `advertise_push`, `push`, `advertise_fetch` or `fetch`

Those four are methods of a `GitService`. Here that is `cluster/router.py`, which chooses a replica and calls
it, directly or through `cluster/git_rpc.py`. The request then arrives in `replica/service.py`.

The public API:

    connect          over HTTP, as JSON (see `json_bytes`) or protobuf
    grpc             over gRPC, on the port that also takes links from other nodes
    request_size     refuses over-long lists before they are decoded
    api_calls        what all do before they call a method
    mcp/             as tools for a language model, in the Model Context Protocol
    recall           the Recall service, which has replicas undo a token's work
    events/          the Events service, and its form as server-sent events

The other routes:

    lfs              Git LFS
    raw_files        files, directories (`listings`) and archives of a revision
    downloads        conditional and range requests, for those two
    content_types    the Content-Type of a raw file
    remote_archive   `git archive --remote`
    github           the statuses of commits, at GitHub's paths
    console/         the web console

`request_ids` gives each request the id by which logs know it.
"""
