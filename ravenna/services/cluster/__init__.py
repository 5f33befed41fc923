"""How the processes of one installation find, trust and call each other.

Taking a request to the right node, in reading order:

    router          a frontend's `GitService` and API methods: chooses a replica, and retries
    git_rpc         Git's requests between a frontend and a replica in another process
    refcas_router   the `RefCas` of the whole cluster: chooses the node with a repository's sequencer
    groups          which replicas serve a repository, and how busy each is
    placement       the pure arithmetic behind those choices

Knowing the nodes:

    membership      this process's view of the others, with a link to each that it needs
    heartbeats      the directory in which nodes announce themselves

Calling another process:

    link            the calling end of a link, and the design of links
    link_server     the serving end
    frames          what both ends share
    methods         the table of callable methods, made from proto/
    tunnel          mutual TLS inside a gRPC stream, with the `identity` that `keys` derives

The rest:

    status, usage   the Cluster service of the public API, and the meter behind it
    caches          has all replicas drop erased data from their disks
    address, tls    listening addresses, and the operator's certificate

No promise depends on routing or membership. A wrong choice of node costs only speed.
"""
