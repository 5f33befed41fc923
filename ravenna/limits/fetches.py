"""Limits on fetches and clones, and on reading stored objects."""

from dataclasses import dataclass

from ravenna.units import GIB, KIB, MIB


@dataclass(frozen=True)
class FetchLimits:
    """Where a fetch's pack is made: at once (quick), else in turn (read), else by C git."""

    # The objects read for whatever reason, their inflated size, and the size of the pack. Past any of these,
    # the fetch waits its turn to be packed.
    quick_objects_max: int = 512
    quick_inflated_bytes_max: int = 4 * MIB
    quick_pack_bytes_max: int = 256 * KIB
    # All such quick packs that are kept in memory. The least recently used are dropped.
    quick_memory_bytes_max: int = 8 * MIB
    # The same three, for a fetch that is packed in process in its turn. Past any of these, C git packs it.
    read_objects_max: int = 8192
    read_inflated_bytes_max: int = 64 * MIB
    read_pack_bytes_max: int = 8 * MIB
    # One object that is read whole in process. A fetch that needs a larger one goes to C git, and the API
    # refuses to read a larger commit or tree.
    read_object_bytes_max: int = 16 * MIB
    # A fetch request that is parsed in process. A larger one is left to C git.
    parsed_fetch_bytes_max: int = 1 * MIB
    # The fetches that are being packed in turn. Others wait for a slot.
    packings_max: int = 4
    # A fetch request, inflated. A larger one is refused.
    fetch_request_bytes_max: int = 32 * MIB
    # The tips that are remembered as fetched, for each token and repository. The oldest are forgotten.
    fetched_tips_max: int = 16
    # How long a replica trusts its copy of those. After that it reads the catalog again.
    fetched_tips_trust_seconds: float = 2.0


@dataclass(frozen=True)
class ObjectReadLimits:
    """Reading stored objects in process, and the disk cache of packs."""

    # Three caches in memory: of recently read objects, of versions along chains of deltas, and of parts of
    # pack indexes. Each drops what was least recently used.
    read_memory_bytes_max: int = 64 * MIB
    waypoint_memory_bytes_max: int = 48 * MIB
    index_memory_bytes_max: int = 32 * MIB
    # Large trees that have been split into parts. One that has been dropped is read and split again.
    large_tree_memory_bytes_max: int = 64 * MIB
    # The cached files that are held open. The oldest is closed.
    open_packs_max: int = 256
    # The parts of packs being read from the blob store at once. Other reads wait for a slot.
    range_reads_max: int = 64
    # What one such read is taken to cost beyond its length: the bytes that could have been downloaded in the
    # time of a request. Once the reads of a pack have cost its size, it is downloaded whole.
    range_request_bytes: int = 512 * KIB
    # How many calls of the blob store one job makes at once. The rest follow as those finish.
    downloads_max: int = 8
    # The disk cache (--cache-size). The least recently used packs are deleted, except those in use.
    cache_bytes_max: int = 20 * GIB
    # How long a cached file is trusted after it has matched its checksum. Then it is checked again.
    cache_trust_seconds: float = 3600.0
    # Small packs that were just uploaded, and are kept in memory. The oldest are dropped.
    recent_packs_bytes_max: int = 16 * MIB
    # The memory that stands in for the cache while the disk is full. A read that needs more fails.
    full_disk_memory_bytes_max: int = 256 * MIB
    # How much of the cached packs that a job uses is checked for rot first, and the same for a run of C git.
    # Of indexes that are larger than the first, a search checks only the rows that it reads.
    job_rot_check_bytes_max: int = 2 * MIB
    git_rot_check_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class ResponseCacheLimits:
    """The cached responses to fetches, and the prepared packs from which clones are made."""

    # The part of the disk cache that responses may take, and their number. Past either, the least recently
    # used are deleted.
    response_cache_share: float = 0.25
    responses_max: int = 16_384
    # What all readers of cached responses take at one time. With more readers, each reads smaller pieces.
    streamed_bytes_max: int = 32 * MIB
    # The prepared packs in all, and those for one kind of clone. Past either, the oldest are dropped.
    prepared_packs_max: int = 256
    prepared_packs_alike_max: int = 4
    # How long a clone waits for a pack that another is preparing. After that it goes ahead by itself.
    prepared_wait_seconds: float = 30.0
    # The indexes of all prepared packs. Past it, the oldest packs are dropped.
    prepared_index_bytes_max: int = 128 * MIB
    # One repository's responses in the blob store. Any beyond that are deleted.
    shared_responses_max: int = 16
    # How often a replica uploads one for a repository. Further ones stay on its own disk.
    shared_responses_per_minute: int = 4
    # How long a replica that has every pack waits for one. After that it makes the response itself.
    shared_response_wait_seconds: float = 0.25
    # How long one stays in the blob store. After that the sweep deletes it.
    shared_response_seconds: float = 86400.0


@dataclass(frozen=True)
class ReachabilityLimits:
    """Finding what the refs reach."""

    # The commits that one check reads in process. Past it, C git is asked.
    reach_walk_commits_max: int = 2048
    # The runs of C git that list what refs reach, for all repositories at once. Others wait for a slot.
    reach_listings_max: int = 2
    # The lists that are kept. The least recently used are dropped.
    reach_memory_bytes_max: int = 256 * MIB
    # How long an outsider may fetch the tips that it was shown. After that a ref must still reach them.
    advertised_tips_seconds: float = 60.0
    # The log that is read to find such tips once they have been replaced. Past it, the search stops.
    advertised_tips_log_bytes_max: int = 16 * MIB
