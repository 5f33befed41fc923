"""The format of a run of the history index. Pure, and slow enough to belong in a thread.

A run is an `IndexDirectory`, and then its groups. A group is an `IndexGroup`, compressed with zlib, whose
checksum shows any damage. The first group has the actions, the second the moves of the default branch, and
each of the others all that one author did. An author is an actor's name with a token's id.
"""

import heapq
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from google.protobuf.message import DecodeError

from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.history import Query, RefChange, changes_in, split_landings

_ACTIONS_GROUP = 0
_BRANCH_GROUP = 1
_FIRST_AUTHOR_GROUP = 2

_SPAN_VERSIONS = 1024
_COMPRESSION_LEVEL = 1  # Most of a group is ids, which no level shrinks.

_Author = tuple[str, str, str]  # an actor, a token's id, and the id of that token's issuer


class Run(NamedTuple):
    """What a listing tells of one run. It covers the versions after `after`, through `through`."""

    after: int
    through: int
    branch_crc32: int  # of the name of the branch whose moves it has
    directory_bytes: int
    size_bytes: int


class EncodedRun(NamedTuple):
    """A run that is ready to be stored."""

    run: Run
    data: bytes


class _GroupBuilder:
    """Collects one group's changes, oldest first. Those of one request share their origin."""

    def __init__(self) -> None:
        self.group = pb.IndexGroup()
        self._origin: pb.Origin | None = None
        self._request: pb.IndexedRequest | None = None

    def add(self, change: RefChange, position: int) -> None:
        """Add a change, which has this position among those of its version."""
        if self._request is None or change.origin is None or change.origin is not self._origin:
            self._request = self.group.requests.add(origin=change.origin, time_ms=change.time_ms)
            self._origin = change.origin
        stored = self._request.changes.add(
            version=change.version, position=position, ref=change.ref, old=change.old, new=change.new
        )
        if change.status:
            stored.status.CopyFrom(change.status)
            stored.status.ClearField("output")  # It is large, and no event shows it.
        elif change.action:
            stored.action.CopyFrom(change.action)
        elif change.landed:
            stored.landed.extend(change.landed)


class RunBuilder:
    """Makes a run out of consecutive records of the log, which start just after a version."""

    def __init__(self, after: int, branch: bytes) -> None:
        self.after = after
        self.through = after
        self.record_bytes = 0
        self._branch = branch
        self._spans: list[pb.TimeSpan] = []
        self._span_after = after
        self._actions = _GroupBuilder()
        self._branch_moves = _GroupBuilder()
        self._authors: defaultdict[_Author, _GroupBuilder] = defaultdict(_GroupBuilder)

    def add(self, records: Iterable[pb.LogRecord]) -> None:
        """Add the next records."""
        for record in records:
            self._add_time(record)
            self.through = record.last_version
            self.record_bytes += record.ByteSize()
            version = position = 0
            for change in split_landings(changes_in([record], with_actions=True)):
                position = position + 1 if change.version == version else 0
                version = change.version
                origin = change.origin
                if origin:
                    self._authors[origin.actor, origin.token_id, origin.issuer_id].add(change, position)
                if change.action:
                    self._actions.add(change, position)
                elif change.ref == self._branch:
                    self._branch_moves.add(change, position)

    def finish(self) -> EncodedRun:
        """Encode the run."""
        directory = pb.IndexDirectory(
            after=self.after, through=self.through, branch=self._branch, spans=self._spans
        )
        authors = sorted(self._authors)
        builders = [self._actions, self._branch_moves, *(self._authors[author] for author in authors)]
        return _encode(directory, authors, (builder.group.SerializeToString() for builder in builders))

    def _add_time(self, record: pb.LogRecord) -> None:
        time_ms = record.time_ms
        if not self._spans or self.through - self._span_after >= _SPAN_VERSIONS:
            self._span_after = self.through
            self._spans.append(pb.TimeSpan(after=self.through, earliest_ms=time_ms, latest_ms=time_ms))
        span = self._spans[-1]
        span.through = record.last_version
        span.earliest_ms = min(span.earliest_ms, time_ms)
        span.latest_ms = max(span.latest_ms, time_ms)


def merge(stored: Sequence[tuple[pb.IndexDirectory, list[bytes]]]) -> EncodedRun:
    """Join runs that follow one another, as `decode_whole` gives them."""
    first, last = stored[0][0], stored[-1][0]
    merged = pb.IndexDirectory(after=first.after, through=last.through, branch=first.branch)
    actions = []
    branch_moves = []
    by_author: defaultdict[_Author, list[bytes]] = defaultdict(list)
    for directory, groups in stored:
        merged.spans.extend(directory.spans)
        actions.append(groups[_ACTIONS_GROUP])
        branch_moves.append(groups[_BRANCH_GROUP])
        authors = zip(directory.actors, directory.token_ids, directory.issuer_ids, strict=True)
        for author, group in zip(authors, groups[_FIRST_AUTHOR_GROUP:], strict=True):
            by_author[author].append(group)
    all_authors = sorted(by_author)
    # Joined encodings of a protobuf message read as one message, so nothing is decoded.
    parts = [actions, branch_moves, *(by_author[author] for author in all_authors)]
    return _encode(merged, all_authors, map(b"".join, parts))


def _encode(directory: pb.IndexDirectory, authors: Sequence[_Author], groups: Iterable[bytes]) -> EncodedRun:
    compressed = [zlib.compress(group, _COMPRESSION_LEVEL) for group in groups]
    directory.actors.extend(actor for actor, _, _ in authors)
    directory.token_ids.extend(token_id for _, token_id, _ in authors)
    directory.issuer_ids.extend(issuer_id for _, _, issuer_id in authors)
    directory.offsets.extend(accumulate(map(len, compressed), initial=0))
    head = wrap(directory)
    data = b"".join([head, *compressed])
    run = Run(directory.after, directory.through, zlib.crc32(directory.branch), len(head), len(data))
    return EncodedRun(run, data)


def decode_directory(run: Run, data: bytes, key: str) -> pb.IndexDirectory:
    """Decode the start of a run. Raises `DataLoss`, which names `key`."""
    directory = unwrap(pb.IndexDirectory, data[: run.directory_bytes], key)
    if (directory.after, directory.through) != (run.after, run.through):
        raise DataLoss(f"{key} is corrupt")
    return directory


def decode_whole(run: Run, data: bytes, key: str) -> tuple[pb.IndexDirectory, list[bytes]]:
    """Return a run's directory, and each of its groups as a serialized message. Raises `DataLoss`."""
    directory = decode_directory(run, data, key)
    numbers = range(len(directory.offsets) - 1)
    return directory, _decompress(directory, numbers, data[run.directory_bytes :], key)


def groups_for(query: Query, directory: pb.IndexDirectory) -> list[int] | None:
    """Return the numbers of the groups that have all that a query selects, or None if no groups do."""
    if query.only_actions:
        return [_ACTIONS_GROUP]
    if query.token_id:
        tokens = enumerate(zip(directory.token_ids, directory.issuer_ids, strict=True), _FIRST_AUTHOR_GROUP)
        return [number for number, ids in tokens if query.is_for(*ids)]
    if query.actor:
        return _author_groups(directory.actors, query.actor)
    if query.branch and query.branch == directory.branch:
        return [_BRANCH_GROUP]
    return None


def _author_groups(values: Iterable[str], wanted: str) -> list[int]:
    return [number for number, value in enumerate(values, _FIRST_AUTHOR_GROUP) if value == wanted]


def decode_groups(
    directory: pb.IndexDirectory, numbers: Sequence[int], data: bytes, key: str
) -> list[pb.IndexGroup]:
    """Decode some groups from `data`, which starts with the first of them. Raises `DataLoss`."""
    try:
        return [pb.IndexGroup.FromString(group) for group in _decompress(directory, numbers, data, key)]
    except DecodeError:
        raise DataLoss(f"{key} is corrupt") from None


def _decompress(directory: pb.IndexDirectory, numbers: Sequence[int], data: bytes, key: str) -> list[bytes]:
    offsets = directory.offsets
    start = offsets[numbers[0]]
    try:
        return [zlib.decompress(data[offsets[n] - start : offsets[n + 1] - start]) for n in numbers]
    except zlib.error:
        raise DataLoss(f"{key} is corrupt") from None


def newest_first(groups: Iterable[pb.IndexGroup], after: int, through: int) -> Iterator[RefChange]:
    """Iterate over the groups' changes in a range of versions. Each is made only when it is asked for."""
    streams = [_placed_changes(group, after, through) for group in groups]
    return map(itemgetter(1), heapq.merge(*streams, key=itemgetter(0), reverse=True))


def _placed_changes(
    group: pb.IndexGroup, after: int, through: int
) -> Iterator[tuple[tuple[int, int], RefChange]]:
    """Yield a group's changes, newest first, each with its version and its position in that."""
    requests = group.requests
    end = bisect_right(requests, through, key=lambda request: request.changes[0].version)
    for number in reversed(range(end)):
        request = requests[number]
        origin = request.origin if request.HasField("origin") else None
        time_ms = request.time_ms
        for stored in reversed(request.changes):
            version = stored.version
            if version <= after:
                return
            if version > through:
                continue
            status = stored.status if stored.HasField("status") else None
            action = stored.action if stored.HasField("action") else None
            change = RefChange(
                version, stored.ref, stored.old, stored.new, time_ms, origin, status, stored.landed, action
            )
            yield (version, stored.position), change
