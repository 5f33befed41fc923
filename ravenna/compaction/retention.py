"""Read the log to find what is still within retention: the roots of a collection, and the history to keep.

Two versions divide the log. Tips that were discarded up to the **horizon** may be erased. Records up to the
**history version** may be. They are the same, except after a collection that was asked to retain less than
the repository does: that erases tips early, and leaves the record of who moved which ref for its usual time.

A purge drops some tips after the horizon too, and there may be too many to list. So a tip that was replaced
before the last purge is **doubtful**: it is retained only if it is still stored. That goes for the tips that
were fast-forwarded as well, since the later tip that used to keep one may have been dropped. Those matter
only in the **purged range** of versions, which `purged_tips.py` finds.

Most of the log is not read, since `log_summary.py` has what is needed of it. Records are read only where the
summary is too coarse: around the old and the new horizon, after its end, and in the purged range.
"""

import asyncio
import math
from collections.abc import Sequence, Set
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.compaction import log_summary
from ravenna.compaction.log_summary import Span, stretches
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted, DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import discarded_tips
from ravenna.refcas.history import changes_in
from ravenna.refcas.state import State


class Roots(NamedTuple):
    """The objects from which a collection keeps all that is reachable, and how far retention has ended."""

    state: State  # a copy, of the version whose refs are among them
    oids: set[bytes]
    horizon_version: int
    horizon_ms: int
    history_version: int
    any_expired: bool  # whether a discarded tip has left retention since the last horizon
    retained_since_ms: int  # when the oldest of the retained tips was discarded, or zero if there is none
    doubtful_tips: set[bytes]  # These are roots too, if they are stored and are not being purged.
    dropped_tips: Set[bytes] = frozenset()  # the doubtful tips that were found to reach a purged object


class Purge(NamedTuple):
    """What a purge asks of a collection."""

    oids: Set[bytes]  # The retained tips that reach any of these are dropped.
    versions: pb.VersionRange  # the new purged range, which includes the old
    last_purged_version: int  # the header's, when that range was found
    ban_version: int  # that of the ban, without which new tips may come to reach the objects


def purged_range(header: pb.Header) -> pb.VersionRange:
    """Return the purged range. It is empty if there has been no purge."""
    if header.HasField("purged_range"):
        return header.purged_range
    return pb.VersionRange(through=header.purged_version)


def overlaps(versions: pb.VersionRange, after: int, through: int) -> bool:
    """Tell whether two ranges of versions have one in common."""
    return max(versions.after, after) < min(versions.through, through)


@dataclass
class _LogScan:
    """What has been learnt so far from the records after the old horizon."""

    horizon_version: int
    doubtful_through: float  # a version
    purged_range: pb.VersionRange
    retained_tips: set[bytes] = field(default_factory=set)
    doubtful_tips: set[bytes] = field(default_factory=set)
    retained_since_ms: int = 0
    any_expired: bool = False

    def add(self, record: pb.LogRecord, has_left_retention: bool) -> None:
        """Move the horizon past the next record if that is possible, and else retain what it discarded."""
        # The horizon passes records in order, even if their times are not. So it stops at the first that
        # is retained, and a record can go no sooner than any before it.
        if has_left_retention and record.first_version == self.horizon_version + 1:
            self.horizon_version = record.last_version
            self.any_expired = self.any_expired or bool(discarded_tips(record))
            return
        if not self.retained_tips:
            self.retained_since_ms = max(self.retained_since_ms, record.time_ms)
        self.retained_tips |= discarded_tips(record)
        if record.first_version <= self.doubtful_through:
            self.doubtful_tips |= discarded_tips(record)
        if overlaps(self.purged_range, record.first_version - 1, record.last_version):
            self.doubtful_tips.update(change.old for change in changes_in([record]) if change.old)

    def try_add_span(self, span: Span, has_left_retention: bool) -> bool:
        """Do what `add` would do for each of a span's records, or return False if they must be read."""
        if span.after == self.horizon_version:
            if not has_left_retention:  # The horizon stops somewhere in it.
                return False
            self.horizon_version = span.through
            self.any_expired = self.any_expired or bool(span.discarded_tips)
            return True
        if overlaps(self.purged_range, span.after, span.through):
            return False  # A summary lacks the tips that were fast-forwarded.
        if span.through <= self.doubtful_through:
            self.doubtful_tips.update(span.discarded_tips)
        elif span.after < self.doubtful_through:
            return False
        if not self.retained_tips:
            self.retained_since_ms = max(self.retained_since_ms, span.first_discard_ms)
        self.retained_tips.update(span.discarded_tips)
        return True


def tips(state: State) -> set[bytes]:
    """Return the targets of all refs."""
    return {ref.oid for ref in state.refs.targets.values()}


async def find_roots(
    repository: MaintainedRepository, retain_seconds: int, now_ms: int, purge: Purge | None = None
) -> Roots:
    """Return the roots of a collection: the refs, and the tips that were discarded within retention.

    With a `purge`, every one of those tips is doubtful.
    """
    refcas = repository.resources.refcas
    horizon_ms = now_ms - retain_seconds * 1000
    # This makes a checkpoint that the sweep can later keep in place of all the log before it.
    await refcas.archive_log(repository.id, checkpoint=True)
    scanned_version = repository.state.header.horizon_version
    purged_version = repository.state.header.purged_version
    if purge:
        purged_version = purge.last_purged_version
        scan = _LogScan(scanned_version, math.inf, purge.versions)
    else:
        scan = _LogScan(scanned_version, purged_version, purged_range(repository.state.header))
    is_log_damaged = False
    spans = await log_summary.update(repository)

    def has_left_retention(time_ms: int) -> bool:
        return time_ms <= horizon_ms or not retain_seconds

    # The first pass may be long. The second reads only what came meanwhile, so few tips are newer than the
    # roots, and left for the rescue.
    for _ in range(2):
        await repository.refresh()
        state = repository.state.copy()
        await refcas.archive_log(repository.id, checkpoint=False)  # The archive is read next.
        try:
            if not retain_seconds:  # A gap must go too, even if the summary spares reading across it.
                await repository.archive.require_history(state.history_version, state.version)
            for after, through, span in stretches(spans, scanned_version, state.version):
                if span and scan.try_add_span(span, has_left_retention(span.latest_ms)):
                    await asyncio.sleep(0)  # There may be millions of tips, and a lease to renew.
                    continue
                async for record in repository.archive.history(after, through):
                    scan.add(record, has_left_retention(record.time_ms))
        except DataLoss:
            await repository.abort_if_overtaken(scanned_version, state.history_version)
            if retain_seconds:
                raise
            # With nothing to retain, a damaged log is no obstacle.
            is_log_damaged = True
            scan.horizon_version = state.version
            scan.any_expired = True
        scanned_version = state.version
    if state.header.purged_version != purged_version:
        raise Aborted("a purge has dropped tips meanwhile")

    if is_log_damaged:
        history_version = scan.horizon_version
    else:
        history_version = await _find_history_version(repository, state, spans, scan.horizon_version, now_ms)
    return Roots(
        state=state,
        oids=(scan.retained_tips - scan.doubtful_tips) | tips(state),
        horizon_version=scan.horizon_version,
        horizon_ms=horizon_ms,
        history_version=history_version,
        any_expired=scan.any_expired,
        retained_since_ms=scan.retained_since_ms if scan.retained_tips else 0,
        doubtful_tips=scan.doubtful_tips,
    )


async def _find_history_version(
    repository: MaintainedRepository, state: State, spans: Sequence[Span], horizon_version: int, now_ms: int
) -> int:
    """Return the last version, up to the horizon, that has left the repository's own retention."""
    if not state.retain_seconds:
        return horizon_version
    cutoff_ms = now_ms - state.retain_seconds * 1000
    version = state.history_version
    try:
        for after, through, span in stretches(spans, state.history_version, horizon_version):
            if span and span.latest_ms <= cutoff_ms:
                version = through
                continue
            async with aclosing(repository.archive.history(after, through)) as records:
                async for record in records:
                    if record.time_ms > cutoff_ms:
                        return version
                    version = record.last_version
    except DataLoss:  # History cannot be read across the damage, and no retained tip depends on it.
        return horizon_version
    return version
