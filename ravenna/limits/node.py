"""Limits on a node's connections, on what it runs at once, and on its links to other nodes."""

from dataclasses import dataclass

from ravenna.units import GIB, KIB, MIB


@dataclass(frozen=True)
class HttpLimits:
    """One HTTP request, and the connection that it comes on."""

    # A gzip body may inflate to the free bytes plus the ratio times its size. Past that it is refused.
    gzip_free_bytes: int = 32 * MIB
    gzip_ratio_max: int = 20
    # The request line with its headers, a chunk's size line, or the trailers. Larger is refused.
    request_head_bytes_max: int = 64 * KIB
    # The headers of one request. More are refused with 431.
    request_headers_max: int = 100
    # What has arrived and has not been handled. Past it, the socket is not read until the handler catches up.
    unread_input_bytes_max: int = 256 * KIB
    # A TLS handshake. After that the connection is closed.
    tls_handshake_seconds: float = 10.0
    # A client's silence, between requests or within one (--idle-timeout). After that the connection is
    # closed.
    client_idle_seconds: float = 30.0
    # The same, after many push commands, while git is making its pack.
    client_packing_seconds: float = 1800.0
    # How long a client may leave a response unread. After that the connection is reset.
    client_reading_seconds: float = 120.0
    # The average rate of a body. A slower client is allowed less and less silence, and so is cut off.
    client_bytes_per_second_min: int = 1 * KIB
    # A pause in a body that is read only to be discarded, so that the client gets to see its refusal. After a
    # longer one, the server stops reading.
    drain_seconds: float = 10.0
    # The server's silence in a long response. After that it sends a keepalive.
    keepalive_seconds: float = 5.0
    # The open connections of the HTTP port, and those that wait in the kernel to be accepted once it has
    # that many. A low open-file limit lowers the first (`services/node/open_files.py`).
    connections_max: int = 16_384
    waiting_connections_max: int = 16_384
    # While others wait to be accepted, how long a connection may wait for its client: without a token, and
    # with one. After that it is closed.
    crowded_anonymous_seconds: float = 5.0
    crowded_idle_seconds: float = 5.0
    # While others wait, a connection that is older than this is closed after its next response.
    crowded_turn_seconds: float = 5.0
    # The open connections of the gRPC port, and its open calls. Further ones are refused. If the first is
    # lowered, unused connections are closed after `crowded_idle_seconds`.
    grpc_connections_max: int = 16_384
    grpc_calls_max: int = 16_384
    # The connections accepted in one turn of the event loop. The rest wait for the next.
    accepts_per_turn_max: int = 256


@dataclass(frozen=True)
class NodeLimits:
    """What one node holds and runs at a time, and how long it waits."""

    # The age of the state from which a read may be served (--max-staleness). Past it, the log is checked
    # first.
    staleness_seconds_max: float = 0.0
    # Request bodies in memory, for each of the API, the router and the replica. Past it, a request is told to
    # try again.
    buffered_bytes_max: int = 512 * MIB
    # The helper processes at once. Further jobs wait for a slot.
    helpers_max: int = 4
    # The runs of C git at once, and those of them that began in the last second, since starting more at once
    # only makes each slower. Others wait for a slot.
    git_processes_max: int = 64
    git_young_processes_max: int = 4
    # A wait for a slot, wherever a limit speaks of one. After that the request is told to try again.
    slot_wait_seconds: float = 600.0
    # The silence of git or of a helper. After that it is killed, and its request fails.
    subprocess_idle_seconds: float = 600.0
    # The repositories that each role holds in memory. Past it, the least recently used are closed.
    repositories_open_max: int = 2048
    # Between two rounds of closing the repositories, and dropping the tokens, that were not used meanwhile.
    repository_idle_seconds: float = 120.0
    # How long a stop waits for requests (--shutdown-timeout), which are then cancelled. It waits as long
    # again for the log to be archived.
    shutdown_seconds: float = 30.0
    # Between two rounds in which a replica catches up its open repositories, and drops their unlisted files.
    follow_seconds: float = 5.0
    # The space that is kept free for recovery, or an eighth of the disk if that is less (--disk-reserve). A
    # write that would use it is refused.
    disk_reserve_bytes_max: int = 1 * GIB
    # Between two measurements of the free space.
    disk_check_seconds: float = 1.0


@dataclass(frozen=True)
class FairnessLimits:
    """How requests are admitted, so that repositories and tokens get fair shares."""

    # The requests on a replica, being served or waiting. Another is refused with 503.
    requests_max: int = 16_384
    # One token's open requests on a frontend. Another is refused with 429.
    token_requests_max: int = 8192
    # The requests admitted in one turn of the event loop: usually, and while a light flow contends with a
    # heavy one. The rest wait for a later turn.
    turn_requests_max: int = 64
    contended_turn_requests_max: int = 2
    # The pieces of streamed responses that are read at once during contention. Others wait.
    contended_pieces_max: int = 2
    # How long contention lasts after a light flow's request. Then the usual bounds apply again.
    contention_seconds: float = 1.0
    # The share of the time for which heavy flows may be paused for light ones. Once that is spent they run,
    # and are not paused again until a pause can last these seconds.
    pause_share: float = 0.33
    pause_seconds: float = 0.12
    # The length of one window of `ravenna top`, which shows two. Older counts are dropped.
    usage_seconds: float = 30.0
    # The pairs of a token and a repository that one window counts. Further ones are counted together.
    usage_rows_max: int = 65_536


@dataclass(frozen=True)
class ClusterLimits:
    """Membership, the links between nodes, and routing."""

    # How long a starting node waits for its stores, or for the node that it joins. After that it gives up.
    start_wait_seconds: float = 15.0
    # Between two heartbeats of a node.
    heartbeat_seconds: float = 1.0
    # A node that has had no heartbeat for this long counts as down.
    member_silence_seconds: float = 4.0
    # After this long, it is removed from the list of members.
    member_forgotten_seconds: float = 600.0
    # The time between two pings on a link, and the wait for the reply. After that the link counts as lost.
    ping_seconds: float = 0.5
    ping_reply_seconds: float = 2.0
    # The first pause before a lost link, or a store at start-up, is tried again.
    reconnect_seconds: float = 0.25
    # How long a request waits for a node that can take it. After that it fails as unavailable.
    route_wait_seconds: float = 3.0
    # Between two log lines about refused links with the same cause. Those in between are left out.
    link_refusal_log_seconds: float = 10.0
    # The calls that await a response on one link. Another is not sent, and the node counts as busy.
    link_calls_max: int = 65_536
    # One message on a link. The rest goes in further messages.
    link_batch_bytes_max: int = 1 * MIB
    # One call or response, put together from such messages. A larger one fails.
    link_payload_bytes_max: int = 2 * GIB - 1
    # The body of a Git request that travels in those messages. A larger one gets a stream of its own.
    batched_body_bytes_max: int = 256 * KIB
    # How long a frontend waits for the node that it has forwarded a request to. After that the request fails.
    forwarded_seconds: float = 900.0
    # A repository is served by at least this many replicas, if there are that many. Its group has one replica
    # for each so many requests in flight, if that is more.
    group_replicas_min: int = 2
    group_requests_per_replica: int = 32
    # The time constant with which a peak of such requests is forgotten, so that the group shrinks again.
    group_memory_seconds: float = 10.0
    # Any other call between nodes, and a wait for a turn at maintenance or at changing tokens. Then it fails.
    rpc_seconds: float = 120.0
