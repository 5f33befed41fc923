"""Decide which packs to merge, and when a repository needs which job. Pure.

Packs are merged as in a size-tiered LSM tree. A pack's size puts it in a **tier**, and the hash of its name
in a **shard** of that tier, so that several compactors can share a busy tier. Each shard has a lease. The
packs of a shard that are merged together are a **segment**, which is due once it is large or old enough.

Everything follows from the repository's state, so all compactors agree without talking to each other. A due
time is in Unix milliseconds, where 0 means at once, and `NEVER` that nothing is due.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ravenna.limits import Limits
from ravenna.packs.store.stored import may_be_merged, weight
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.changes import in_merges
from ravenna.refcas.state import State

NEVER = math.inf

# How many packs a segment needs to come due by age. Above the first tier, fewer are not worth a rewrite.
_AGED_PACKS_MIN_IN_FIRST_TIER = 2
_AGED_PACKS_MIN = 4
# Accelerators are outgrown once this share more objects are outside them.
_UNCOVERED_SHARE_MAX = 0.25


class Segment(NamedTuple):
    """Packs that are to be merged together."""

    packs: Sequence[pb.Pack]
    leases: frozenset[str]  # the names of those that the merge must hold
    due_ms: float  # by their count, size or age
    complete: bool  # whether the output must need no other pack


# Which packs to merge


def segments(state: State, limits: Limits, skip: Container[str] = ()) -> list[Segment]:
    """Return the next segment of each shard of each tier, due or not. Packs named in `skip` are left out."""
    candidates = _merge_candidates(state, limits)
    # A merge spoils the accelerators that cover its inputs. Those are worth leaving packs unmerged for,
    # but not so many that pushes would be held back.
    spared: set[str] = set()
    if not _are_accelerators_outgrown(state, limits) and len(candidates) <= limits.merge.throttle_packs // 2:
        spared = set(state.header.accelerators.packs)
    mergeable = [pack for pack in candidates if pack.name not in skip and pack.name not in spared]
    return [_next_segment(lease, packs, limits) for lease, packs in _shards(mergeable, limits).items()]


def thorough_segment(state: State, limits: Limits, small: bool, skip: Container[str]) -> Segment | None:
    """Return the next merge towards the fewest packs, whatever their tiers, or None if there is none.

    With `small` it is among the small mixed packs, which keep coming under load. Otherwise it is among the
    others. This is for `ravenna compact`.
    """
    by_content: defaultdict[int, list[pb.Pack]] = defaultdict(list)
    for pack in _merge_candidates(state, limits):
        is_small = pack.content == pb.Pack.MIXED and weight(pack) < limits.merge.split_bytes_min
        if is_small == small and pack.name not in skip:
            by_content[pack.content].append(pack)
    for content, alike in sorted(by_content.items()):
        packs = _up_to_limit(alike, limits)
        # Even a single pack is rewritten if it is thin, or is large and has not had its blobs put apart.
        needs_splitting = content == pb.Pack.MIXED and not small
        if len(packs) > 1 or packs[0].thin or needs_splitting:
            return _completing_segment(packs, limits)
    return None


def thin_segment(state: State, limits: Limits) -> Segment | None:
    """Return the next merge towards having no thin pack, or None if there is none."""
    being_merged = in_merges(state)
    active = state.packs_with_status(pb.Pack.ACTIVE)
    thin = [pack for pack in active if pack.thin and pack.name not in being_merged]
    if not thin:
        return None
    alike = [pack for pack in thin if pack.content == thin[0].content]
    return _completing_segment(_up_to_limit(alike, limits), limits)


def total_weight(packs: Iterable[pb.Pack]) -> int:
    """Return the size of packs in bytes as merging counts it, with a least size for each object."""
    return sum(map(weight, packs))


def _merge_candidates(state: State, limits: Limits) -> list[pb.Pack]:
    """Return the packs that may be merged, and that no merge or collection is using."""
    in_use = in_merges(state).union(state.header.collection.live_packs)
    return [pack for pack in state.packs.values() if may_be_merged(pack, limits) and pack.name not in in_use]


def _shards(packs: Iterable[pb.Pack], limits: Limits) -> dict[str, list[pb.Pack]]:
    """Group packs into shards, by the name of the shard's lease. Packs of unlike content never share one."""
    tiers: defaultdict[tuple[int, int], list[pb.Pack]] = defaultdict(list)
    for pack in packs:
        tiers[pack.tier, pack.content].append(pack)
    shards: defaultdict[str, list[pb.Pack]] = defaultdict(list)
    for (tier, content), tier_packs in tiers.items():
        shard_count = _shard_count(tier_packs, limits)
        for pack in tier_packs:
            shard = zlib.crc32(pack.name.encode()) % shard_count
            shards[f"merge-{tier}-{content}-{shard}"].append(pack)
    return shards


def _shard_count(packs: Sequence[pb.Pack], limits: Limits) -> int:
    """Return how many shards a tier has: a power of two that follows the rate at which its packs came.

    The rate is taken from the packs' own times, so that all compactors agree on it.
    """
    full_segments = len(packs) // limits.merge.segment_packs
    if full_segments < 2:
        return 1
    times_ms = [pack.created_ms for pack in packs]
    span_ms = max(max(times_ms) - min(times_ms), 1)
    packs_per_second = len(packs) * 1000 / span_ms
    needed = math.ceil(packs_per_second / limits.merge.shard_packs_per_second)
    count = min(needed, full_segments, limits.merge.shards_max)
    return 1 << (count.bit_length() - 1)  # rounded down


def _up_to_limit(packs: Sequence[pb.Pack], limits: Limits) -> Sequence[pb.Pack]:
    """Return as many of the first packs as one merge takes."""
    weight_bytes = 0
    for count, pack in enumerate(packs, 1):
        weight_bytes += weight(pack)
        if weight_bytes >= limits.merge.pack_size_limit_bytes or count == limits.merge.segment_packs_max:
            return packs[:count]
    return packs


def _completing_segment(packs: Sequence[pb.Pack], limits: Limits) -> Segment:
    """Return a segment that is due at once, and whose output is complete. It may span several shards."""
    return Segment(packs, leases=frozenset(_shards(packs, limits)), due_ms=0, complete=True)


def _next_segment(lease: str, shard: Sequence[pb.Pack], limits: Limits) -> Segment:
    """Return the segment of a shard's first packs, with the time at which it is due."""
    packs = _up_to_limit(shard, limits)
    tier = packs[0].tier
    weight_bytes = total_weight(packs)
    is_full = weight_bytes >= limits.merge.pack_size_limit_bytes
    aged_packs_min = _AGED_PACKS_MIN if tier else _AGED_PACKS_MIN_IN_FIRST_TIER
    due_ms = NEVER
    if len(packs) >= limits.merge.segment_packs or is_full:
        due_ms = 0
    elif len(packs) >= aged_packs_min:
        # The wait starts with the second pack, since until then there was nothing to merge.
        wait_ms = limits.merge.segment_age_seconds * 1000 * limits.merge.tier_growth**tier
        due_ms = packs[1].created_ms + wait_ms
    # Completing rebuilds a base for each file that is being edited, however few the objects that are merged.
    # Under load, only the merges into the upper tiers have enough objects to share that cost.
    complete = is_full or weight_bytes >= limits.merge.complete_bytes_min
    return Segment(packs, leases=frozenset([lease]), due_ms=due_ms, complete=complete)


# When to collect garbage


def collection_due_ms(state: State, limits: Limits) -> float:
    """Return when to look whether a collection is worthwhile, or is needed to erase garbage in time."""
    header = state.header
    if header.collection.id:  # One is under way, and its compactor may have died.
        return 0
    last_collection_ms = header.sealed_ms or header.created_ms
    earliest_ms = last_collection_ms + limits.collection.collect_interval_seconds_min * 1000
    for_erasure_ms = max(erase_due_ms(state, limits), earliest_ms)
    return min(for_erasure_ms, _routine_collection_due_ms(state, last_collection_ms, limits))


def give_up_due_ms(state: State, limits: Limits) -> float:
    """Return from when on a failure ends the condemned collection that is under way."""
    header = state.header
    live = [state.packs[name] for name in header.collection.live_packs]
    condemned_ms = max([header.sealed_ms, *(pack.created_ms for pack in live)])
    factor: int = 4**header.collections_given_up
    return condemned_ms + factor * limits.collection.collection_give_up_seconds * 1000


def garbage_since_ms(state: State) -> int:
    """Return the earliest time at which any stored object can have become garbage, or zero if none can.

    An object becomes garbage when its last tip is discarded, or when it is stored with no ref.
    """
    header = state.header
    # Until a seal has said otherwise, anything since the creation may be garbage.
    since_last_seal_ms = header.next_garbage_ms if header.HasField("next_garbage_ms") else header.created_ms
    times_ms = [time_ms for time_ms in (header.garbage_ms, since_last_seal_ms) if time_ms]
    return min(times_ms, default=0)


def erase_due_ms(state: State, limits: Limits) -> float:
    """Return from when on any garbage is worth a collection, however little it is.

    That is some delay after its retention ends. A collection takes all garbage whose retention has ended,
    so the next is not due for a whole delay.
    """
    if not state.packs:
        return NEVER
    if not state.header.own_objects_only:
        return 0  # It may be a fork that holds its source's garbage, to which no retention applies.
    since_ms = garbage_since_ms(state)
    if not since_ms:
        return NEVER
    delay_seconds = limits.collection.erase_delay_seconds
    if _total_bytes(state) <= limits.collection.erase_sooner_bytes_max:  # It is cheap to collect often.
        delay_seconds = min(delay_seconds, state.retain_seconds)
    return since_ms + (state.retain_seconds + delay_seconds) * 1000


def is_mostly_unsearched(state: State, limits: Limits) -> bool:
    """Tell whether so much has had no search for deltas that a collection is worthwhile for the space."""
    searched_bytes = sum(pack.pack_bytes for pack in state.packs.values() if pack.delta_searched)
    unsearched_bytes = _total_bytes(state) - searched_bytes
    return unsearched_bytes >= max(searched_bytes, limits.collection.collect_unsearched_bytes_min)


def _routine_collection_due_ms(state: State, last_collection_ms: int, limits: Limits) -> float:
    """Return when tips or history leave retention, or a search for deltas is due, but not too soon."""
    header = state.header
    retain_ms = state.retain_seconds * 1000
    due_ms = NEVER
    if header.collection_owed:  # The last one moved the horizon, and was then interrupted.
        due_ms = 0
    elif state.updated_ms > header.horizon_ms:  # Writes since the horizon may have discarded tips.
        due_ms = min(state.updated_ms, last_collection_ms) + retain_ms
    elif state.history_version < header.horizon_version:  # Tips were erased early, and their log is left.
        due_ms = last_collection_ms + retain_ms
    if is_mostly_unsearched(state, limits):
        once_idle_ms = state.updated_ms + limits.collection.collect_idle_seconds * 1000
        even_if_busy_ms = last_collection_ms + limits.collection.collect_busy_seconds * 1000
        due_ms = min(due_ms, once_idle_ms, even_if_busy_ms)

    # The larger the repository, the longer the pause between its collections.
    pause_seconds = _total_bytes(state) / limits.collection.collect_pace_bytes_per_second
    pause_seconds = max(pause_seconds, limits.collection.collect_interval_seconds_min)
    pause_seconds = min(pause_seconds, limits.collection.collect_interval_seconds_max)
    return max(due_ms, last_collection_ms + pause_seconds * 1000)


def _total_bytes(state: State) -> int:
    return sum(pack.pack_bytes for pack in state.packs.values())


# When the other jobs are due


def accelerators_due_ms(state: State, limits: Limits) -> float:
    """Return when to build accelerators: once they are outgrown, and the repository is idle.

    A repository that is never idle gets them from its collections.
    """
    if not _are_accelerators_outgrown(state, limits):
        return NEVER
    return state.updated_ms + limits.collection.accelerate_idle_seconds * 1000


def _are_accelerators_outgrown(state: State, limits: Limits) -> bool:
    """Tell whether many objects are outside the accelerators, which cover none if any of their packs went."""
    names = state.header.accelerators.packs
    covered_objects = 0
    if all(name in state.packs for name in names):
        covered_objects = sum(state.packs[name].objects for name in names)
    uncovered_objects = sum(pack.objects for pack in state.packs.values()) - covered_objects
    enough = max(limits.collection.accelerate_objects_min, covered_objects * _UNCOVERED_SHARE_MAX)
    return uncovered_objects >= enough


def lfs_due_ms(state: State, oldest_use_ms: float, limits: Limits) -> float:
    """Return when to erase orphaned LFS objects. That reads every pack, so it waits for more to come due."""
    if not oldest_use_ms:  # A collection has just listed some, and their last use is not known yet.
        return 0
    seconds = max(state.retain_seconds + limits.collection.erase_delay_seconds, limits.lfs.lfs_grace_seconds)
    return oldest_use_ms + seconds * 1000


def purge_due_ms(state: State, limits: Limits) -> float:
    """Return when to finish a purge that has begun. Its own command has a lease's time to take the lease."""
    begun_ms = min((ban.time_ms for ban in state.header.bans if ban.is_purging), default=NEVER)
    return begun_ms + limits.compactor.lease_seconds * 1000


def destroy_due_ms(state: State) -> float:
    """Return when a deleted repository's retention ends, after which it cannot be put back."""
    header = state.header
    if not header.deleted_ms or header.destroyed:
        return NEVER
    return header.deleted_ms + state.retain_seconds * 1000
