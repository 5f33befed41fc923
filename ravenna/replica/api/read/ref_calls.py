"""The calls of the Contents service that resolve a revision and list refs."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, takewhile

from ravenna.access import Caller
from ravenna.git import refnames, refpatterns
from ravenna.git.hashes import COMMIT, TYPE_NAMES
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page, bad_token
from ravenna.proto.spelling import to_text
from ravenna.refcas.refs import Refs
from ravenna.replica.api.read.calls import ReadCalls
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.runtime import time_text

_SCREENED_REFS_MAX = 1024  # at a time


class RefCalls(ReadCalls):
    """The part of the Contents service that says what names point to."""

    async def resolve(self, caller: Caller, request: api.ResolveRequest) -> api.Resolved:
        """Return the object that a revision names, and the commit that it leads to, if any."""
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            [resolved] = await snapshot.resolve(request.revision)
            peeled = await snapshot.peeled(resolved)
            return api.Resolved(
                version=snapshot.version,
                oid=resolved.oid.hex(),
                kind=TYPE_NAMES[resolved.object_type].decode(),
                commit=peeled.oid.hex() if peeled.object_type == COMMIT else "",
                ref=to_text(resolved.ref),
            )

    async def list_refs(self, caller: Caller, request: api.ListRefsRequest) -> api.RefPage:
        """Return a page of the refs that match some patterns, in order of name."""
        page = Page(request, self._limits)
        if page.start.oids:  # That token is from another call.
            raise bad_token()
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        version = page.start.version or request.version  # Every page reads the refs of the first.
        async with self._snapshots.enter(caller, request.name, version) as snapshot:
            response = api.RefPage(version=snapshot.version)
            refs = snapshot.state.refs
            names = _matching_names(refs, patterns, after=page.start.after)
            last_name = b""
            for name in await _first_visible(snapshot, names, count=page.size + 1):
                oid, peeled, time_ms, _ = refs.targets[name]
                ref = api.Ref(name=to_text(name), oid=oid.hex(), peeled=peeled.hex(), time=time_text(time_ms))
                if not page.admits(ref):
                    break
                response.refs.append(ref)
                last_name = name
            response.next_page_token = page.next_token(version=snapshot.version, after=last_name)
            return response


def _matching_names(refs: Refs, patterns: Sequence[bytes], after: bytes) -> Iterator[bytes]:
    """Iterate in order over the ref names after this one that the patterns select, without a full scan."""

    def names_matching(pattern: bytes) -> Iterator[bytes]:
        # A pattern is a name or a prefix, so its matches are next to each other.
        first = max(pattern.removesuffix(b"*"), after + b"\0")
        return takewhile(lambda name: refnames.matches(pattern, name), refs.names.irange(first))

    merged = heapq.merge(*map(names_matching, patterns))
    without_repeats = (name for name, _ in groupby(merged))
    return filter(refnames.selector(patterns), without_repeats)


async def _first_visible(snapshot: Snapshot, names: Iterator[bytes], count: int) -> list[bytes]:
    """Return the first `count` refs that the caller may see, or perhaps some more.

    Of a historical version, an outsider sees the refs that still exist, if their old tips are still reached.
    That is the only case that awaits, and the refs of such a version do not change meanwhile.
    """
    names = filter(snapshot.visibility.shows_ref, names)
    if not (snapshot.is_historical and snapshot.visibility.is_outsider):
        return list(islice(names, count))
    refs = snapshot.state.refs
    visible: list[bytes] = []
    while len(visible) < count:
        batch = list(islice(names, _SCREENED_REFS_MAX))
        if not batch:
            break
        readable = await snapshot.visibility.readable({refs.oid(name) for name in batch})
        visible += [name for name in batch if refs.oid(name) in readable]
    return visible
