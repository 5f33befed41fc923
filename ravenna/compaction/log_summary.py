"""Keep a summary of a repository's log, so that a collection's cost follows the tips and not the records.

A collection needs two things of the log: where retention ends, and which tips were discarded since. The
summary has both for each **span** of some thousand versions. It is one blob, which is replaced by a longer
one as the log grows. That happens only once the log has gained as many versions as the summary has items, so
the rewriting costs no more than the reading does.

Objects are deleted on its strength, so it is used only if its checksum holds, and if it ends in a record
that the archive has too. Otherwise it is made again from the archive. It takes no lease: compactors that race
store summaries that are all true, and the next update leaves one.
"""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from ravenna.blob import BlobMissing
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import DataLoss, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.archive import SEGMENTS, discarded_tips, repository_prefix

log = logging.getLogger(__name__)

Span: TypeAlias = pb.LogSummary.Span

_SUMMARIES = "log-summary"  # the part of a repository's blob keys under which they are
_KEY = re.compile(r".*/(?P<after>\d+)-(?P<through>\d+)-(?P<items>\d+)")
_LOAD_ATTEMPTS_MAX = 3


class Stretch(NamedTuple):
    """A range of versions, with the span that covers just those, if there is one."""

    after: int
    through: int
    span: Span | None


class _Stored(NamedTuple):
    """What a summary's key says of it. Of several, the greatest is the best."""

    through: int
    after: int
    items: int  # its spans and its tips
    key: str


def stretches(spans: Sequence[Span], after: int, through: int) -> Iterator[Stretch]:
    """Cut a range of versions into the spans that lie wholly in it, and what is before and after those."""
    for span in spans:
        if after <= span.after and span.through <= through:
            if after < span.after:
                yield Stretch(after, span.after, None)
            yield Stretch(span.after, span.through, span)
            after = span.through
    if after < through:
        yield Stretch(after, through, None)


async def is_due(repository: MaintainedRepository) -> bool:
    """Tell whether so much of the log is not summarized that `update` is worth its cost."""
    if not _is_log_long(repository):
        return False
    best = max(await _list(repository), default=None)
    if not best:
        return True
    span_versions = repository.limits.collection.summary_span_versions
    return repository.state.version - best.through >= max(span_versions, best.items)


async def update(repository: MaintainedRepository) -> Sequence[Span]:
    """Extend the summary as far as the log is archived and readable, and return its spans."""
    await repository.refresh()
    if not _is_log_long(repository):
        return []
    summary, replaced = await _load(repository)
    with suppress(DataLoss):  # Whoever needs the damaged records will meet the error too.
        await _extend(repository, summary)
    try:
        await _store(repository, summary, replaced)
    except Unavailable as error:  # A collection must go on, since it may be what makes room.
        log.warning(
            "the log's summary was not stored", extra={"repository_id": repository.id, "cause": str(error)}
        )
    return summary.spans


async def trim(repository: MaintainedRepository) -> None:
    """Leave no summary that tells of versions before the start of the history."""
    if any(stored.after < repository.state.history_version for stored in await _list(repository)):
        summary, replaced = await _load(repository)
        await _store(repository, summary, replaced)


def _is_log_long(repository: MaintainedRepository) -> bool:
    state = repository.state
    if state.header.deleted_ms:
        return False
    return state.version - state.history_version >= repository.limits.collection.summary_span_versions


async def _list(repository: MaintainedRepository) -> list[_Stored]:
    found = []
    async for blob in repository.resources.blobs.list(_prefix(repository)):
        match = _KEY.fullmatch(blob.key)
        if match:
            found.append(_Stored(int(match["through"]), int(match["after"]), int(match["items"]), blob.key))
    return found


async def _load(repository: MaintainedRepository) -> tuple[pb.LogSummary, list[_Stored]]:
    """Return the best sound summary from the start of the history on, and all the stored ones.

    The summary is empty if there is none.
    """
    blobs = repository.resources.blobs
    for _ in range(_LOAD_ATTEMPTS_MAX):
        stored = await _list(repository)
        if not stored:
            break
        key = max(stored).key
        try:
            data = await blobs.get(key)
        except BlobMissing:  # Another compactor has just replaced it.
            continue
        with suppress(DataLoss):
            summary = await repository.runtime.threads.run(unwrap, pb.LogSummary, data, key)
            records = await repository.archive.segment(summary.last_segment)
            if records and _digest(records[-1]) == summary.last_record_digest:
                outdated_count = sum(span.after < repository.state.history_version for span in summary.spans)
                del summary.spans[:outdated_count]
                return summary, stored
        await blobs.delete(key)  # Its replacement may need the same key.
    return pb.LogSummary(), await _list(repository)


async def _extend(repository: MaintainedRepository, summary: pb.LogSummary) -> None:
    """Add spans to a summary, for as long as there are enough archived records for another."""
    archive = repository.archive
    span_versions = repository.limits.collection.summary_span_versions
    last_version = repository.state.version  # The log may grow faster than it is read.
    after = summary.spans[-1].through if summary.spans else repository.state.history_version
    if last_version - after < span_versions:
        return
    span = Span(after=after)
    if summary.spans:
        segment_start = after + 1
    else:  # The history may start within a segment.
        starts = (await archive.keys(SEGMENTS)).values()
        segment_start = max((start for start in starts if start <= after + 1), default=after + 1)

    while segment_start <= last_version and (records := await archive.segment(segment_start)):
        if records[-1].last_version <= after:  # The next segment is missing.
            return
        await repository.runtime.threads.run(_add_records, span, records)
        if span.through - span.after >= span_versions:
            summary.spans.append(span)
            summary.last_segment = segment_start
            summary.last_record_digest = _digest(records[-1])
            span = Span(after=span.through)
        segment_start = records[-1].last_version + 1


def _add_records(span: Span, records: Sequence[pb.LogRecord]) -> None:
    """Extend a span by the next segment's records."""
    for record in records:
        if record.last_version <= span.after:
            continue
        span.through = record.last_version
        span.latest_ms = max(span.latest_ms, record.time_ms)
        if not span.discarded_tips:
            span.first_discard_ms = span.latest_ms
        span.discarded_tips.extend(sorted(discarded_tips(record)))


async def _store(repository: MaintainedRepository, summary: pb.LogSummary, replaced: list[_Stored]) -> None:
    """Store a summary, unless it is empty or is there already, and delete those that it replaces."""
    blobs = repository.resources.blobs
    obsolete_keys = {stored.key for stored in replaced}
    spans = summary.spans
    if spans:
        items = sum(1 + len(span.discarded_tips) for span in spans)
        key = f"{_prefix(repository)}/{spans[0].after}-{spans[-1].through}-{items}"
        if key in obsolete_keys:
            obsolete_keys.remove(key)
        else:
            await blobs.create(key, await repository.runtime.threads.run(wrap, summary))
            # A sweep that ran before it was stored has not seen it, and it must not outlive that erasure.
            await repository.refresh()
            if spans[0].after < repository.state.history_version:
                obsolete_keys.add(key)
    for key in sorted(obsolete_keys):
        await blobs.delete(key)


def _digest(record: pb.LogRecord) -> bytes:
    """Identify a record, and so the history that led to it. Each Commit has a random id."""
    digest = hashlib.sha256(b"%d %d " % (record.last_version, record.time_ms))
    for entry in record.entries:
        digest.update(entry.commit.id)
    return digest.digest()


def _prefix(repository: MaintainedRepository) -> str:
    return f"{repository_prefix(repository.id)}/{_SUMMARIES}"
