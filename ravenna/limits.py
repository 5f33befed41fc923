"""Every bound on a size, a queue or a wait, in groups by what they bound.

Code reads a limit through its group, as in `limits.push.pack_bytes_max`. No two limits have the same name, so
`Limits.replace` needs only that. docs/limits.md states the ones that users can meet.
"""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

KIB = 1024
MIB = 1024**2
GIB = 1024**3
CENTURY_SECONDS = 36525 * 86400  # the longest lifetime, retention or time to expiry

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MILLISECONDS_BY_UNIT = {"ms": 1} | {unit: 1000 * seconds for unit, seconds in SECONDS_BY_UNIT.items()}
_BYTES_BY_UNIT = {
    "b": 1,
    "k": KIB,
    "m": MIB,
    "g": GIB,
    "t": 1024 * GIB,
    "kib": KIB,
    "mib": MIB,
    "gib": GIB,
    "tib": 1024 * GIB,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
}
_NUMBER_AND_UNIT = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)([a-z]+)")
_AMOUNT_MAX = 2**63  # so that any amount fits the API's unsigned 64-bit fields


@dataclass(frozen=True)
class PushLimits:
    """What one push may bring."""

    pack_bytes_max: int = 16 * GIB
    pack_objects_max: int = 12_000_000
    file_bytes_max: int = 8 * GIB
    metadata_object_bytes_max: int = 64 * MIB  # a commit, tree or tag
    # Git makes no delta of a file over 512 MiB, nor one that more than doubles its base.
    delta_object_bytes_max: int = 512 * MIB
    delta_growth_max: int = 8
    delta_growth_free_bytes: int = 8 * MIB
    delta_depth_max: int = 4095
    delta_bases_held_bytes_max: int = 2 * GIB
    inflated_free_bytes: int = 8 * GIB
    inflated_ratio_max: int = 1000
    outside_links_max: int = 1_000_000
    tree_depth_max: int = 2048
    nesting_directories_max: int = 2_000_000  # stored ones, read to measure the nesting of one push
    tag_depth_max: int = 64
    ancestry_steps_max: int = 100_000
    push_refs_max: int = 100_000
    push_commands_bytes_max: int = 32 * MIB
    push_options_max: int = 100
    push_options_bytes_max: int = 64 * KIB


@dataclass(frozen=True)
class CheckLimits:
    """Where a pack is checked: on the event loop (inline), else in a thread (memory), else in a helper."""

    inline_pack_bytes_max: int = 128 * KIB
    inline_objects_max: int = 256
    inline_inflated_bytes_max: int = 1 * MIB
    memory_pack_bytes_max: int = 1 * MIB
    memory_objects_max: int = 2048
    memory_inflated_bytes_max: int = 16 * MIB


@dataclass(frozen=True)
class WriteLimits:
    """How writes are gathered into batches, and what a replica remembers in order to check them."""

    spooled_pushes_max: int = 128
    learned_packs_max: int = 16
    learned_pack_objects_max: int = 4096
    compared_objects_max: int = 32_768
    base_cache_bytes_max: int = 192 * MIB
    known_objects_max: int = 200_000
    batch_bytes_max: int = 8 * MIB
    batch_refs_max: int = 4096
    queued_pushes_max: int = 16_384


@dataclass(frozen=True)
class FetchLimits:
    """Where a fetch's pack is made: at once (quick), else in turn (read), else by C git."""

    quick_objects_max: int = 512  # read, for whatever reason
    quick_inflated_bytes_max: int = 4 * MIB
    quick_pack_bytes_max: int = 256 * KIB
    quick_memory_bytes_max: int = 8 * MIB  # of all such packs that are kept
    read_objects_max: int = 8192
    read_inflated_bytes_max: int = 64 * MIB
    read_pack_bytes_max: int = 8 * MIB
    read_object_bytes_max: int = 16 * MIB
    parsed_fetch_bytes_max: int = 1 * MIB
    packings_max: int = 4
    fetch_request_bytes_max: int = 32 * MIB
    fetched_tips_max: int = 16
    fetched_tips_trust_seconds: float = 2.0


@dataclass(frozen=True)
class ObjectReadLimits:
    """Reading stored objects in process, and the disk cache of packs."""

    read_memory_bytes_max: int = 64 * MIB
    waypoint_memory_bytes_max: int = 48 * MIB  # of versions along chains of deltas
    index_memory_bytes_max: int = 32 * MIB
    open_packs_max: int = 256
    range_reads_max: int = 64
    range_request_bytes: int = 512 * KIB  # what could have been downloaded in the time of one request
    downloads_max: int = 8
    cache_bytes_max: int = 20 * GIB
    cache_trust_seconds: float = 3600.0
    recent_packs_bytes_max: int = 16 * MIB


@dataclass(frozen=True)
class ResponseCacheLimits:
    """The cached responses to fetches, and the prepared views from which clones are made."""

    response_cache_share: float = 0.25
    responses_max: int = 16_384
    streamed_bytes_max: int = 32 * MIB  # that all readers of answers together take at one time
    prepared_views_max: int = 256
    prepared_views_alike_max: int = 4
    prepared_wait_seconds: float = 30.0
    prepared_index_bytes_max: int = 128 * MIB
    shared_responses_max: int = 16  # of one repository, in the blob store
    shared_responses_per_minute: int = 4
    shared_response_wait_seconds: float = 0.25
    shared_response_seconds: float = 86400.0


@dataclass(frozen=True)
class HttpLimits:
    """One HTTP request, and the connection that it comes on."""

    gzip_free_bytes: int = 32 * MIB
    gzip_ratio_max: int = 20
    request_head_bytes_max: int = 64 * KIB  # also for a chunk's size line, and for trailers
    request_headers_max: int = 100
    unread_input_bytes_max: int = 256 * KIB  # Past this, a connection is not read until its handler has.
    tls_handshake_seconds: float = 10.0
    client_idle_seconds: float = 30.0
    client_packing_seconds: float = 1800.0
    client_reading_seconds: float = 120.0
    client_bytes_per_second_min: int = 1 * KIB
    drain_seconds: float = 10.0
    keepalive_seconds: float = 5.0
    connections_max: int = 16_384
    accepts_per_turn_max: int = 256  # of the event loop


@dataclass(frozen=True)
class ApiLimits:
    """Reading and writing through the API, with no clone."""

    api_request_bytes_max: int = 4 * MIB
    page_size_max: int = 1000
    answer_bytes_max: int = 3 * MIB  # gRPC's clients take 4 MiB, unless they are told otherwise.
    request_paths_max: int = 1000
    patch_bytes_max: int = 1 * MIB
    message_bytes_max: int = 64 * KIB
    match_bytes_max: int = 2000
    diff_paths_max: int = 500_000  # Git holds them all in memory.
    pattern_bytes_max: int = 4 * KIB
    query_seconds: float = 20.0
    past_states_bytes_max: int = 256 * MIB
    past_reads_max: int = 4
    commit_request_bytes_max: int = 32 * MIB
    request_changes_max: int = 10_000
    idempotency_key_bytes_max: int = 256
    undo_seconds: float = 60.0
    forks_max: int = 4


@dataclass(frozen=True)
class ReachabilityLimits:
    """Finding what the refs reach."""

    reach_walk_commits_max: int = 2048  # read in process, before C git is asked
    reach_listings_max: int = 2  # runs of C git at once, for all repositories
    reach_memory_bytes_max: int = 256 * MIB
    advertised_tips_seconds: float = 60.0  # for which an outsider may fetch the tips that it was shown
    advertised_tips_log_bytes_max: int = 16 * MIB  # read to find those that have been replaced since


@dataclass(frozen=True)
class LandingLimits:
    """Landings, and the queue of each branch."""

    series_commits_max: int = 1000
    conflicts_max: int = 1000
    landing_batch_max: int = 256
    landing_batch_seconds: float = 0.25  # After a slow merge, those that are ready wait for no more.
    landing_tries_max: int = 64
    queued_landings_max: int = 8192  # for one branch
    mainline_commits_max: int = 50_000
    earlier_changes_max: int = 50_000  # to files, remembered for one branch of agents that do not fetch
    mainlines_max: int = 16
    merged_bytes_max: int = 64 * MIB  # of the objects that one landing makes
    merge_seconds: float = 10.0  # for all of one landing's runs of git


@dataclass(frozen=True)
class LfsLimits:
    """Git LFS."""

    lfs_object_bytes_max: int = 32 * GIB
    lfs_batch_objects_max: int = 1000
    lfs_uploads_max: int = 32
    lfs_downloads_max: int = 64
    lfs_usage_trust_seconds: float = 30.0
    lfs_grace_seconds: float = 43200.0  # for a push to follow its uploads, however short the retention
    signed_url_seconds: int = 600  # 0 turns them off.


@dataclass(frozen=True)
class ChecksumLimits:
    """The checked reads of large files."""

    checked_whole_bytes_max: int = 2 * MIB  # A larger file is checked block by block.
    checksums_on_push_bytes_min: int = 8 * MIB  # A smaller Git file gets its checksums at its first read.
    checksum_jobs_max: int = 4
    checksum_memory_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class FileLimits:
    """Files, listings and archives over HTTP."""

    inline_file_bytes_max: int = 256 * KIB
    folder_memory_bytes_max: int = 128 * MIB
    symlinks_max: int = 40  # on the way to one file, as in Linux
    archive_entries_max: int = 500_000
    archive_bytes_max: int = 16 * GIB
    archive_path_bytes_max: int = 64 * MIB  # of all entries together, which a zip keeps in memory
    archives_max: int = 4


@dataclass(frozen=True)
class EventLimits:
    """Watching refs, and reading their history."""

    log_wait_seconds: float = 1.0
    feed_bytes_max: int = 1 * MIB
    feed_pause_seconds: float = 0.01
    feed_pause_seconds_per_subscriber: float = 0.0005
    backlog_bytes_max: int = 128 * MIB  # of old events, for all subscribers that are catching up
    batch_events_max: int = 1000
    history_versions_max: int = 250_000  # searched for one page


@dataclass(frozen=True)
class NodeLimits:
    """What one node holds and runs at a time, and how long it waits."""

    staleness_seconds_max: float = 0.0
    buffered_bytes_max: int = 512 * MIB
    helpers_max: int = 4
    git_processes_max: int = 64
    git_young_processes_max: int = 4  # Starting more at once only makes each slower.
    slot_wait_seconds: float = 600.0
    subprocess_idle_seconds: float = 600.0
    repositories_open_max: int = 2048
    repository_idle_seconds: float = 120.0
    shutdown_seconds: float = 30.0
    follow_seconds: float = 5.0


@dataclass(frozen=True)
class FairnessLimits:
    """How requests are admitted, so that repositories and tokens get fair shares."""

    requests_max: int = 16_384  # on a replica, being answered or waiting
    token_requests_max: int = 8192  # on a frontend
    turn_requests_max: int = 64
    contended_turn_requests_max: int = 2
    contended_pieces_max: int = 2  # of streamed answers, being read at once
    contention_seconds: float = 1.0
    pause_share: float = 0.33
    pause_seconds: float = 0.12
    usage_seconds: float = 30.0
    usage_rows_max: int = 65_536


@dataclass(frozen=True)
class AccessLimits:
    """Tokens and ref rules."""

    tokens_per_call_max: int = 10_000
    token_patterns_max: int = 64
    token_bytes_max: int = 8 * KIB
    tokens_cached_max: int = 65_536
    token_poll_seconds: float = 0.5
    token_trust_seconds: float = 1.5
    token_changes_kept: int = 512
    token_sweep_seconds: float = 60.0
    ref_rules_max: int = 100


@dataclass(frozen=True)
class RefCasLimits:
    """The sequencers, and the archive of their logs."""

    check_gather_seconds: float = 0.008
    queued_commits_max: int = 4096
    record_transactions_max: int = 4096
    append_attempts_max: int = 16
    commit_tries_max: int = 6
    commit_seconds: float = 15.0  # for all tries
    fence_retries_max: int = 32
    recent_records_bytes_max: int = 2 * MIB
    lookback_versions_max: int = 1_000_000
    archive_interval_seconds: float = 15.0
    segment_bytes_max: int = 8 * MIB
    checkpoint_segments_max: int = 64
    checkpoint_after_bytes_min: int = 256 * KIB


@dataclass(frozen=True)
class StoreLimits:
    """etcd and the blob store. A timeout bounds a call with its retries, or a transfer that stands still."""

    etcd_seconds: float = 5.0
    etcd_history_seconds: float = 60.0
    blob_seconds: float = 10.0


@dataclass(frozen=True)
class ClusterLimits:
    """Membership, the links between nodes, and routing."""

    start_wait_seconds: float = 15.0
    beat_seconds: float = 1.0
    member_silence_seconds: float = 4.0
    member_forgotten_seconds: float = 600.0
    ping_seconds: float = 0.5
    ping_answer_seconds: float = 2.0
    reconnect_seconds: float = 0.25
    route_wait_seconds: float = 3.0
    link_refusal_log_seconds: float = 10.0  # between two lines with the same cause
    link_calls_max: int = 65_536
    link_batch_bytes_max: int = 1 * MIB
    link_payload_bytes_max: int = 2 * GIB - 1
    batched_body_bytes_max: int = 256 * KIB
    forwarded_seconds: float = 900.0
    group_replicas_min: int = 2
    group_requests_per_replica: int = 32
    group_memory_seconds: float = 10.0
    rpc_seconds: float = 120.0


@dataclass(frozen=True)
class MergeLimits:
    """When packs are merged, and when pushes wait for that."""

    pack_size_limit_bytes: int = 512 * MIB  # A pack this large is merged no further.
    tier_bytes_min: int = 1 * MIB
    tier_growth: int = 8
    complete_bytes_min: int = 64 * MIB  # From here on are the upper tiers, whose packs need no other.
    split_bytes_min: int = 8 * MIB
    segment_packs: int = 32
    segment_packs_max: int = 256
    segment_age_seconds: float = 30.0
    shard_packs_per_second: int = 64
    shards_max: int = 16
    merge_in_memory_bytes_max: int = 16 * MIB
    merges_max: int = 4
    view_thread_objects_max: int = 1024  # More objects of thin packs are completed in a helper process.
    throttle_packs: int = 200
    throttle_seconds_per_pack: float = 0.001
    backlog_packs_max: int = 2200


@dataclass(frozen=True)
class CollectionLimits:
    """When garbage is collected, and when blobs are swept."""

    collect_garbage_share_min: float = 0.1
    collect_unsearched_bytes_min: int = 32 * MIB
    collect_idle_seconds: float = 600.0
    collect_busy_seconds: float = 3600.0
    collect_interval_seconds_min: float = 60.0
    collect_interval_seconds_max: float = 86400.0
    collect_pace_bytes_per_second: int = 128 * KIB
    erase_delay_seconds: float = 86400.0  # from the end of retention to a collection, for any garbage at all
    erase_sooner_bytes_max: int = 32 * MIB  # A repository this small waits no longer than its retention.
    erase_tries_max: int = 3
    accelerate_objects_min: int = 5000
    accelerate_idle_seconds: float = 30.0
    sweep_grace_seconds: float = 60.0
    sweep_listing_seconds: float = 600.0
    abandoned_upload_seconds: float = 3600.0


@dataclass(frozen=True)
class CompactorLimits:
    """The compactor processes, and their schedule."""

    abandoned_creation_seconds: float = 86400.0
    lease_seconds: float = 6.0
    worker_silence_seconds: float = 120.0
    work_poll_seconds: float = 0.2
    work_wait_seconds: float = 2.0
    work_retry_seconds: float = 30.0
    visits_max: int = 8
    census_seconds: float = 86400.0
    census_page_size: int = 256  # of repositories, in each interval of the archiver
    job_seconds_max: float = 86400.0
    maintenance_jobs_max: int = 4
    problems_max: int = 1000


# In each pair, the first must not exceed the second.
_ASCENDING = [
    ("inline_pack_bytes_max", "memory_pack_bytes_max"),
    ("inline_objects_max", "memory_objects_max"),
    ("inline_inflated_bytes_max", "memory_inflated_bytes_max"),
    ("memory_pack_bytes_max", "pack_bytes_max"),
    ("memory_pack_bytes_max", "batch_bytes_max"),
    ("metadata_object_bytes_max", "file_bytes_max"),
    ("quick_objects_max", "read_objects_max"),
    ("quick_pack_bytes_max", "read_pack_bytes_max"),
    ("segment_packs", "segment_packs_max"),
    ("throttle_packs", "backlog_packs_max"),
    ("delta_object_bytes_max", "delta_bases_held_bytes_max"),
]


@dataclass(frozen=True)
class Limits:
    """All of a node's limits."""

    push: PushLimits = PushLimits()
    check: CheckLimits = CheckLimits()
    write: WriteLimits = WriteLimits()
    fetch: FetchLimits = FetchLimits()
    objects: ObjectReadLimits = ObjectReadLimits()
    responses: ResponseCacheLimits = ResponseCacheLimits()
    http: HttpLimits = HttpLimits()
    api: ApiLimits = ApiLimits()
    reachability: ReachabilityLimits = ReachabilityLimits()
    landing: LandingLimits = LandingLimits()
    lfs: LfsLimits = LfsLimits()
    checksums: ChecksumLimits = ChecksumLimits()
    files: FileLimits = FileLimits()
    events: EventLimits = EventLimits()
    node: NodeLimits = NodeLimits()
    fairness: FairnessLimits = FairnessLimits()
    access: AccessLimits = AccessLimits()
    refcas: RefCasLimits = RefCasLimits()
    stores: StoreLimits = StoreLimits()
    cluster: ClusterLimits = ClusterLimits()
    merge: MergeLimits = MergeLimits()
    collection: CollectionLimits = CollectionLimits()
    compactor: CompactorLimits = CompactorLimits()

    def __post_init__(self) -> None:
        for low, high in _ASCENDING:
            if self._value_of(low) > self._value_of(high):
                raise ValueError(f"{low} must not exceed {high}")

    def replace(self, **values: float) -> "Limits":
        """A copy in which the named limits, of any groups, have these values."""
        groups: dict[str, Any] = {}
        for name, value in values.items():
            group_name = _GROUP_OF[name]
            group = groups.get(group_name) or getattr(self, group_name)
            groups[group_name] = dataclasses.replace(group, **{name: value})
        return dataclasses.replace(self, **groups)

    def by_name(self) -> dict[str, float]:
        """Every limit, in the form that `replace` takes."""
        return {name: self._value_of(name) for name in _GROUP_OF}

    @property
    def response_cache_bytes_max(self) -> int:
        """The part of the disk cache that cached responses may take. Prepared views may take as much."""
        return int(self.objects.cache_bytes_max * self.responses.response_cache_share)

    @property
    def staleness_ms_max(self) -> int:
        """How old the state may be from which this node answers a read."""
        return int(self.node.staleness_seconds_max * 1000)

    def for_stored_packs(self) -> "Limits":
        """The limits for reading what has been accepted, which must stay readable however it is packed."""
        return self.replace(pack_objects_max=2**32, inflated_free_bytes=2**62, delta_depth_max=2**32)

    def _value_of(self, name: str) -> float:
        value: float = getattr(getattr(self, _GROUP_OF[name]), name)
        return value


_GROUP_OF = {
    limit.name: group.name
    for group in dataclasses.fields(Limits)
    for limit in dataclasses.fields(getattr(Limits, group.name))
}


def size_text(size_bytes: int) -> str:
    """A size as people write it, such as 1.5 GiB."""
    for unit, name in (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"):
        if size_bytes >= unit:
            return f"{round(size_bytes / unit, 1):g} {name}"
    return f"{size_bytes} bytes"


def parse_bytes(text: str) -> int:
    """Read a size such as 500MiB or 20GB. Raises `ValueError`, with a message for the user."""
    return _parse_amount(text, _BYTES_BY_UNIT, "a size, such as 500MiB or 20GB")


def parse_seconds(text: str) -> int:
    """Read a duration such as 90s, 7d or 1h30m. Raises `ValueError`, with a message for the user."""
    return _parse_amount(text, SECONDS_BY_UNIT, "a duration, such as 0s, 30m, 12h or 7d")


def parse_milliseconds(text: str) -> int:
    """Like `parse_seconds`, for a duration that may be as short as 500ms."""
    return _parse_amount(text, _MILLISECONDS_BY_UNIT, "a duration, such as 500ms or 2s")


def _parse_amount(text: str, units: dict[str, int], expected: str) -> int:
    """Add up terms that are each a number and a unit. Only 0 needs no unit."""
    compact = "".join(text.lower().split())
    if compact == "0":
        return 0
    terms = _NUMBER_AND_UNIT.findall(compact)
    leftover = _NUMBER_AND_UNIT.sub("", compact)
    if not terms or leftover or any(unit not in units for _, unit in terms):
        raise ValueError(f"'{text}' is not {expected}")
    total = sum(float(number) * units[unit] for number, unit in terms)
    return min(int(total), _AMOUNT_MAX)
