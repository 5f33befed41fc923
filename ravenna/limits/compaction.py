"""Limits on merging packs, on collecting garbage, and on the compactors that do both."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


@dataclass(frozen=True)
class MergeLimits:
    """When packs are merged, and when pushes wait for that."""

    # A merge takes no more packs once it has this much, and a pack this large is merged no further.
    pack_size_limit_bytes: int = 512 * MIB
    # The lowest tier has the packs under this size, and each further tier's bound is this many times larger.
    tier_bytes_min: int = 1 * MIB
    tier_growth: int = 8
    # From this size on are the upper tiers: the merge adds the delta bases, so that its pack needs no other.
    complete_bytes_min: int = 64 * MIB
    # From this size on, a merge or a collection puts files in one pack, and other objects in another.
    split_bytes_min: int = 8 * MIB
    # A merge is due once this many packs of a tier wait. It takes at most the second number; the rest wait.
    segment_packs: int = 32
    segment_packs_max: int = 256
    # Fewer packs are merged once they have waited this long, times `tier_growth` for each tier above the
    # lowest.
    segment_age_seconds: float = 30.0
    # New packs are split into shards that are merged in parallel: one for each so many packs a second, up to
    # the maximum. Past that, each shard gets more packs.
    shard_packs_per_second: int = 64
    shards_max: int = 16
    # The packs that one job works on within its own process. For more, it uses a helper process.
    merge_in_memory_bytes_max: int = 16 * MIB
    # The small merges that one compactor runs at once. Others wait.
    merges_max: int = 4
    # The objects of thin packs that a thread completes for a view. More are completed in a helper process.
    view_thread_objects_max: int = 1024
    # Once more packs than this wait to be merged, each batch of pushes pauses, for so long for each pack
    # over.
    throttle_packs: int = 200
    throttle_seconds_per_pack: float = 0.001
    # Once more packs than this wait, pushes are refused until compaction has caught up.
    backlog_packs_max: int = 2200


@dataclass(frozen=True)
class CollectionLimits:
    """When garbage is collected, and when blobs are swept."""

    # With less garbage than this share of its packs, a repository is rewritten only once erasing is due.
    collect_garbage_share_min: float = 0.1
    # A collection is also due once this much, and half of the repository, has had no search for deltas. It
    # then waits until the repository has been idle for a time, or else for a time since the last collection.
    collect_unsearched_bytes_min: int = 32 * MIB
    collect_idle_seconds: float = 600.0
    collect_busy_seconds: float = 3600.0
    # The pause between two collections of a repository is its size divided by the pace, kept within these two
    # bounds. One that comes due sooner waits. One that must erase waits only for the lower bound.
    collect_interval_seconds_min: float = 60.0
    collect_interval_seconds_max: float = 86400.0
    collect_pace_bytes_per_second: int = 128 * KIB
    # From the end of retention to a collection, for any garbage at all.
    erase_delay_seconds: float = 86400.0
    # For a repository this small, that delay is no longer than its retention.
    erase_sooner_bytes_max: int = 32 * MIB
    # The collections that one `gc --now` or `purge` runs while new deltas keep garbage alive. Then it
    # reports what is left.
    erase_tries_max: int = 3
    # A collection that still fails this long after its condemnation is given up, and a new one begins. That
    # leaves a copy of all that is live, so the time is four times as long for each that follows.
    collection_give_up_seconds: float = 3600.0
    # Bitmaps and a commit-graph are written once at least this many objects lack them, and the repository has
    # been idle for this long.
    accelerate_objects_min: int = 5000
    accelerate_idle_seconds: float = 30.0
    # The log is summarized for collections in spans of at least so many versions. A collection reads the
    # records of a few such spans, and takes the rest from the summary.
    summary_span_versions: int = 2000
    # How long an unlisted pack stays, to spare running readers a retry. After that the sweep deletes it.
    sweep_grace_seconds: float = 60.0
    # Between two listings of a repository's blobs, which find those that no pack of the manifest accounts
    # for.
    sweep_listing_seconds: float = 600.0
    # How long an uploaded pack may stay unlisted. After that the epoch is raised, so that it can be deleted.
    abandoned_upload_seconds: float = 3600.0


@dataclass(frozen=True)
class CompactorLimits:
    """The compactor processes, and their schedule."""

    # How long after the first upload for a new repository the sweep looks whether it was ever created.
    abandoned_creation_seconds: float = 86400.0
    # How long a purge searches other repositories for its object. It then says that the search was cut short.
    copies_search_seconds: float = 90.0
    # How long a lease on a job lasts unless it is renewed. After that another compactor may take the job.
    lease_seconds: float = 6.0
    # A compactor's silence toward its node. After that it is killed, and is replaced or its call fails.
    compactor_silence_seconds: float = 120.0
    # Between a compactor's requests for work.
    work_poll_seconds: float = 0.2
    # How long Ref-CAS holds such a request while no repository is busy, and how long one counts as busy.
    work_wait_seconds: float = 2.0
    # The pause before a job that has failed is tried again. It grows with further failures.
    work_retry_seconds: float = 30.0
    # The scheduled jobs that one compactor runs at once. Others wait.
    scheduled_jobs_max: int = 8
    # Between two censuses, which schedule a job for every repository.
    census_seconds: float = 86400.0
    # The repositories that a census takes in each `archive_interval_seconds`. The rest wait for the next.
    census_page_size: int = 256
    # One `compact`, `gc`, `purge` or `fsck`, and any silence of a compactor's git or helper. Then it fails.
    job_seconds_max: float = 86400.0
    # Those calls that one node runs at once. Others wait, for up to `rpc_seconds`.
    maintenance_jobs_max: int = 4
    # How long a purge waits on each node for requests that began before it. Then it names that node.
    scrub_wait_seconds: float = 60.0
    # The problems that one such call reports. Further ones are left out.
    problems_max: int = 1000
    # The blobs of one repository that a backup copies at once.
    backup_blobs_at_once: int = 4
    # How often a backup turns to a newer version of a repository that is being collected. Then it fails.
    backup_tries_max: int = 32
    # How long a backup or a restore that has died keeps others out of its bucket. Half of it must be more
    # than `blob_seconds`, so that a restore's last request ends before another restore takes over.
    backup_lease_seconds: float = 30.0
    # For so long after a backup is restored, a second restore is refused there, since it would drop the
    # tokens. Keep it well under five minutes, which `refuse_duplicate` takes for a wrong clock.
    restored_backup_guard_seconds: float = 60.0
    # How long a start waits for its check for missing blobs. Then the check goes on while the node serves.
    # A restart with very many repositories does not wait at all.
    start_check_wait_seconds: float = 5.0
    # The least time between looks at a repository in which that check has found blobs missing.
    start_check_again_seconds: float = 2.0
