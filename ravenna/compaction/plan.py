"""Which packs to merge, and when a repository needs what. Pure."""

import math
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ravenna.limits import Limits
from ravenna.packs.stored import may_be_merged, weight
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.changes import in_merges
from ravenna.refcas.state import State

NEVER = math.inf

# Above the first tier, merging fewer packs than this is not worth a rewrite.
_AGED_PACKS_MIN = 4
# Accelerators are outgrown once this share more objects are outside them.
_UNCOVERED_SHARE_MAX = 0.25


class Segment(NamedTuple):
    """Packs that are to be merged together."""

    packs: Sequence[pb.Pack]
    leases: frozenset[str]
    due_ms: float  # when it is sealed, by count, size or age
    complete: bool  # whether the output must need no other pack


def segments(state: State, limits: Limits, skip: Container[str] = ()) -> list[Segment]:
    """The segment that is gathering in each shard of each tier."""
    candidates = _candidates(state, limits)
    # Accelerators are worth leaving packs unmerged for, but not so many that pushes would be held back.
    spared = not _outgrown(state, limits) and len(candidates) <= limits.merge.throttle_packs // 2
    kept = set(state.header.accelerators.packs) if spared else ()
    shards = _shards([p for p in candidates if p.name not in skip and p.name not in kept], limits)
    return [_gather(lease, packs, limits) for lease, packs in shards.items()]


def thorough_segment(state: State, limits: Limits, small: bool, skip: Container[str]) -> Segment | None:
    """The next step towards the fewest packs, whatever their tiers: among the small mixed ones, which keep
    coming under load, or among the others."""
    groups: defaultdict[int, list[pb.Pack]] = defaultdict(list)
    for pack in _candidates(state, limits):
        is_small = pack.content == pb.Pack.MIXED and weight(pack) < limits.merge.split_bytes_min
        if is_small == small and pack.name not in skip:
            groups[pack.content].append(pack)
    for content, group in sorted(groups.items()):
        packs = _up_to_limit(group, limits)
        if len(packs) > 1 or packs[0].thin or (content == pb.Pack.MIXED and not small):
            return _completing_now(packs, limits)
    return None


def thin_segment(state: State, limits: Limits) -> Segment | None:
    """The next step towards having no thin pack."""
    taken = in_merges(state)
    thin = [pack for pack in state.packs_that_are(pb.Pack.ACTIVE) if pack.thin and pack.name not in taken]
    alike = [pack for pack in thin if pack.content == thin[0].content]
    return _completing_now(_up_to_limit(alike, limits), limits) if alike else None


def shard_count(packs: Sequence[pb.Pack], limits: Limits) -> int:
    """A power of two that follows the rate at which these packs came, so all workers agree on it."""
    if len(packs) < 2 * limits.merge.segment_packs:
        return 1
    times_ms = [pack.created_ms for pack in packs]
    per_second = len(packs) * 1000 / max(max(times_ms) - min(times_ms), 1)
    wanted = min(
        math.ceil(per_second / limits.merge.shard_packs_per_second), len(packs) // limits.merge.segment_packs
    )
    return 1 << (min(wanted, limits.merge.shards_max).bit_length() - 1)


def accelerators_due_ms(state: State, limits: Limits) -> float:
    """Once the repository is idle. One that never is gets them from its collections."""
    return (
        state.updated_ms + limits.collection.accelerate_idle_seconds * 1000
        if _outgrown(state, limits)
        else NEVER
    )


def collection_due_ms(state: State, limits: Limits) -> float:
    """When to look whether a collection is worthwhile, or is needed to erase garbage in time."""
    header = state.header
    if header.collection.id:  # Its worker may have died.
        return 0
    last_ms = header.sealed_ms or header.created_ms
    erase_ms = max(
        erase_due_ms(state, limits), last_ms + limits.collection.collect_interval_seconds_min * 1000
    )
    return min(erase_ms, _paced_due_ms(state, last_ms, limits))


def garbage_since_ms(state: State) -> int:
    """Nothing that is stored was discarded, or stored with no ref, before this. Zero if nothing was."""
    header = state.header
    next_ms = header.next_garbage_ms if header.HasField("next_garbage_ms") else header.created_ms
    return min(filter(None, [header.garbage_ms, next_ms]), default=0)


def erase_due_ms(state: State, limits: Limits) -> float:
    """From when on any garbage is worth a collection, however little it is.

    A collection takes all garbage whose retention has ended, so the next is not due for a whole delay.
    """
    if state.packs and not state.header.own_objects_only:
        return 0  # It may be a fork that holds its source's garbage, to which no retention applies.
    since_ms = garbage_since_ms(state)
    if not (since_ms and state.packs):
        return NEVER
    delay_seconds = limits.collection.erase_delay_seconds
    if _total_bytes(state) <= limits.collection.erase_sooner_bytes_max:
        delay_seconds = min(delay_seconds, state.retain_seconds)
    return since_ms + (state.retain_seconds + delay_seconds) * 1000


def _paced_due_ms(state: State, last_ms: int, limits: Limits) -> float:
    """When tips or history leave retention, or much of the repository has had no search for deltas. The
    larger the repository, the longer since the last time."""
    header = state.header
    retain_ms = state.retain_seconds * 1000
    due = NEVER
    if state.updated_ms > header.horizon_ms:
        due = min(state.updated_ms, last_ms) + retain_ms
    elif state.history_version < header.horizon_version:
        due = last_ms + retain_ms
    if header.collection_owed:
        due = 0
    if is_mostly_unsearched(state, limits):
        idle_ms = state.updated_ms + limits.collection.collect_idle_seconds * 1000
        due = min(due, idle_ms, last_ms + limits.collection.collect_busy_seconds * 1000)
    pause = max(
        _total_bytes(state) / limits.collection.collect_pace_bytes_per_second,
        limits.collection.collect_interval_seconds_min,
    )
    return max(due, last_ms + min(pause, limits.collection.collect_interval_seconds_max) * 1000)


def _total_bytes(state: State) -> int:
    return sum(pack.pack_bytes for pack in state.packs.values())


def is_mostly_unsearched(state: State, limits: Limits) -> bool:
    unsearched = sum(pack.pack_bytes for pack in state.packs.values() if not pack.delta_searched)
    searched = sum(pack.pack_bytes for pack in state.packs.values() if pack.delta_searched)
    return unsearched >= max(searched, limits.collection.collect_unsearched_bytes_min)


def lfs_due_ms(state: State, oldest_use_ms: float, limits: Limits) -> float:
    """When to erase orphaned LFS objects. That reads every pack, so it waits for more to come due."""
    seconds = max(state.retain_seconds + limits.collection.erase_delay_seconds, limits.lfs.lfs_grace_seconds)
    return oldest_use_ms + seconds * 1000 if oldest_use_ms else 0


def purge_due_ms(state: State) -> float:
    header = state.header
    return (
        header.deleted_ms + state.retain_seconds * 1000 if header.deleted_ms and not header.purged else NEVER
    )


def _outgrown(state: State, limits: Limits) -> bool:
    names = state.header.accelerators.packs
    covered = sum(state.packs[name].objects for name in names) if all(n in state.packs for n in names) else 0
    uncovered = sum(pack.objects for pack in state.packs.values()) - covered
    return uncovered >= max(limits.collection.accelerate_objects_min, covered * _UNCOVERED_SHARE_MAX)


def _candidates(state: State, limits: Limits) -> list[pb.Pack]:
    taken = in_merges(state).union(state.header.collection.live_packs)
    return [pack for pack in state.packs.values() if may_be_merged(pack, limits) and pack.name not in taken]


def _shards(packs: Iterable[pb.Pack], limits: Limits) -> dict[str, list[pb.Pack]]:
    """By the name of their lease."""
    tiers, shards = defaultdict(list), defaultdict(list)
    for pack in packs:
        tiers[pack.tier, pack.content].append(pack)
    for (tier, content), its_packs in tiers.items():
        count = shard_count(its_packs, limits)
        for pack in its_packs:
            shards[f"merge-{tier}-{content}-{zlib.crc32(pack.name.encode()) % count}"].append(pack)
    return shards


def _up_to_limit(packs: Sequence[pb.Pack], limits: Limits) -> Sequence[pb.Pack]:
    total = 0
    for count, pack in enumerate(packs, 1):
        total += weight(pack)
        if total >= limits.merge.pack_size_limit_bytes or count == limits.merge.segment_packs_max:
            return packs[:count]
    return packs


def _completing_now(packs: Sequence[pb.Pack], limits: Limits) -> Segment:
    return Segment(packs, frozenset(_shards(packs, limits)), due_ms=0, complete=True)


def _gather(lease: str, waiting: Sequence[pb.Pack], limits: Limits) -> Segment:
    packs, tier, due_ms = _up_to_limit(waiting, limits), waiting[0].tier, NEVER
    is_full = sum(map(weight, packs)) >= limits.merge.pack_size_limit_bytes
    if len(packs) >= limits.merge.segment_packs or is_full:
        due_ms = 0
    elif len(packs) >= (_AGED_PACKS_MIN if tier else 2):
        due_ms = (
            packs[1].created_ms + limits.merge.segment_age_seconds * 1000 * limits.merge.tier_growth**tier
        )
    # Completing rebuilds a base for each file that is being edited, however few the objects that are merged.
    # Under load, only the merges into the upper tiers have enough objects to share that cost.
    complete = is_full or sum(map(weight, packs)) >= limits.merge.complete_bytes_min
    return Segment(packs, frozenset([lease]), due_ms, complete)
