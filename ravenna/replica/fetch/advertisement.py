"""Ref advertisements and ls-refs responses, kept encoded in memory.

A repository may have a branch for each of thousands of agents, and they move all the time. So there are two
levels of cache. Each ref's line is kept until that ref moves, and a few whole responses until any ref does.
A change then costs the encoding of one line, and a response at a new version costs one join.

The candidates of merge queues come and go by the second, and only a CI has a use for them. So a fetch lists
them only `with_candidates`, or where it asks for them. A push never does: no one may write them, and to
`git push --mirror` or `--prune` each would look like a ref to delete.
"""

import asyncio
from binascii import hexlify
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, filterfalse, islice

from ravenna import __version__
from ravenna.errors import Unavailable
from ravenna.git import pktline, receive, upload
from ravenna.git.hashes import FORMATS
from ravenna.git.refnames import CANDIDATES, INTERNAL, branch_of_landing_ref
from ravenna.git.upload import ListRefs
from ravenna.refcas.refs import Ref, Refs
from ravenna.refcas.state import State
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository
from ravenna.runtime import in_batches

_AGENT = b"agent=ravenna/%s" % __version__.encode()
_AFTER_INTERNAL = INTERNAL[:-1] + b"0"  # the first name past the server's own refs, since "0" follows "/"
_CACHED_RESPONSES_MAX = 8
_FEW_REFS = 16
_LINES_PER_TURN = 8192  # Encoding these takes about 15 ms of the event loop.
_WARMED_LISTINGS_MAX = 64
_CACHED_PREFIXES_MAX = 16  # The response to an ls-refs that names more prefixes is not cached.
_LENGTH_BYTES = 4  # A pkt-line starts with its length, in hexadecimal.

# Makes the pkt-line, or lines, that advertise one ref.
EncodeRef = Callable[[bytes, Ref], bytes]


def _plain_line(name: bytes, ref: Ref) -> bytes:
    return pktline.encode(b"%s %s\n" % (hexlify(ref.oid), name))


@lru_cache(maxsize=1024)
def _have_line(oid: bytes) -> bytes:
    return _plain_line(b".have", Ref(oid, b""))


def _peeled_lines_v0(name: bytes, ref: Ref) -> bytes:
    """In versions 0 and 1, what an annotated tag peels to has a line of its own."""
    lines = _plain_line(name, ref)
    if ref.peeled:
        lines += _plain_line(name + b"^{}", Ref(ref.peeled, b""))
    return lines


def _peeled_line_v2(name: bytes, ref: Ref) -> bytes:
    """In version 2, what an annotated tag peels to follows its name."""
    if ref.peeled:
        name = b"%s peeled:%s" % (name, ref.peeled.hex().encode())
    return _plain_line(name, ref)


class _LineCache(dict[bytes, bytes]):
    """Each ref's line in one encoding, by the ref's name. A line is made when it is first asked for."""

    def __init__(self, refs: Refs, encode: EncodeRef) -> None:
        self._refs = refs
        self._encode = encode

    def __missing__(self, name: bytes) -> bytes:
        line = self._encode(name, self._refs.targets[name])
        self[name] = line
        return line


class RefAdvertisements:
    """Encodes the refs of one repository for each form of request. It must be told of every change of refs.

    `protocol` is the version of Git's protocol, `haves` are advertised as `.have` lines, and a pattern is
    either a ref's name or a prefix followed by `*`.
    """

    def __init__(self) -> None:
        self._line_caches: dict[EncodeRef, _LineCache] = {}
        # This is no `LruCache`: the oldest goes first, and every change of a ref empties it anyway.
        self._responses: dict[object, bytes] = {}
        self._warmed: set[object] = set()  # the listings whose lines `_warm` has put in the caches

    def changed(self, names: list[bytes] | None) -> None:
        """Forget what is cached for these refs, which have moved; or with None, for all."""
        self._responses.clear()
        if names is None:
            self._line_caches.clear()
            self._warmed.clear()
            return
        for lines in self._line_caches.values():
            for name in names:
                lines.pop(name, None)

    async def warm_for_push(self, repository: Repository) -> None:
        """Encode the lines that `for_push` needs. See `_warm`."""
        await self._warm(repository, _plain_line, (b"",))

    async def warm_for_fetch(self, repository: Repository) -> None:
        """Encode the lines that `for_fetch` needs for all refs. See `_warm`."""
        await self._warm(repository, _peeled_lines_v0, (b"",))

    async def warm_for_ls_refs(
        self, repository: Repository, request: ListRefs, shown: tuple[bytes, ...]
    ) -> None:
        """Encode the lines that `ls_refs` needs. See `_warm`."""
        prefixes = request.non_default_prefixes if shown else request.prefixes
        if len(prefixes) <= _CACHED_PREFIXES_MAX:
            await self._warm(repository, _peeled_line_v2 if request.peel else _plain_line, tuple(prefixes))

    async def _warm(self, repository: Repository, encode: EncodeRef, prefixes: tuple[bytes, ...]) -> None:
        """Cache the lines of very many refs a few at a time, so that other requests are served meanwhile.

        It only saves work for the response, which is still made in one step from one state. With few refs,
        or with the lines cached, it does not wait. It raises `Unavailable` if the settings change while it
        does, since its caller has checked rights against them.
        """
        state = repository.state
        if len(state.refs.targets) <= _LINES_PER_TURN or (encode, prefixes) in self._warmed:
            return
        names = list(chain.from_iterable(_listed_names(state.refs, prefix) for prefix in prefixes))
        if len(names) <= _LINES_PER_TURN:
            return
        settings_version = state.header.settings_version
        for batch in in_batches(names, _LINES_PER_TURN):
            await asyncio.sleep(0)
            state = repository.state
            self._join_lines(state, encode, filter(state.refs.targets.__contains__, batch))
        if state.header.settings_version != settings_version:
            raise Unavailable("the repository's name or settings have just changed; try again")
        if len(self._warmed) >= _WARMED_LISTINGS_MAX:
            self._warmed.clear()
        self._warmed.add((encode, prefixes))

    def for_push(self, state: State, protocol: int, haves: Sequence[bytes]) -> bytes:
        """Return the advertisement of git-receive-pack, with all refs but candidates."""
        key = ("push", protocol, *haves)
        response = self._responses.get(key)
        if response:
            return response
        names = _without_candidates(state, _listed_names(state.refs, b""))
        lines = self._join_lines(state, _plain_line, names)
        lines += b"".join(map(_have_line, haves))
        return self._cache(key, _push_advertisement(lines, (state.header.object_format,), protocol))

    def for_scoped_push(
        self, state: State, protocol: int, patterns: Iterable[bytes], haves: Sequence[bytes]
    ) -> bytes:
        """Return the advertisement of git-receive-pack, with the default branch and the refs that match."""
        return self._for_push_of(state, protocol, _matching_names(state, patterns), haves)

    def for_few_refs(
        self, state: State, protocol: int, patterns: Iterable[bytes], haves: Sequence[bytes]
    ) -> bytes | None:
        """Like `for_scoped_push`, but it does little work, and returns None if there are many such refs."""
        names = _matching_names(state, patterns, per_pattern_max=_FEW_REFS + 1)
        if len(names) > _FEW_REFS:
            return None
        return self._for_push_of(state, protocol, names, haves)

    def for_fetch(
        self, state: State, protocol: int, shown: tuple[bytes, ...] = (), with_candidates: bool = False
    ) -> bytes:
        """Return the advertisement of git-upload-pack. In version 2 that holds only capabilities.

        With `shown` patterns, it has only the default branch and the refs that match.
        """
        # With no queue, all callers share one response.
        hides_candidates = bool(state.queues.by_branch) and not with_candidates
        listed = None if protocol == 2 else (shown, hides_candidates)
        key = ("fetch", protocol, state.header.object_format, listed)  # The format may change before any ref.
        response = self._responses.get(key)
        if response:
            return response
        header = state.header
        object_format = b"object-format=%s" % header.object_format.encode()
        if protocol == 2:
            offers = (b"version 2", _AGENT, *upload.V2_CAPABILITIES, object_format)
            lines = b"".join(pktline.encode(offer + b"\n") for offer in offers)
            return self._cache(key, lines + pktline.FLUSH)

        names = sorted(_matching_names(state, shown)) if shown else _listed_names(state.refs, b"")
        if hides_candidates:
            names = _without_candidates(state, names)
        lines = self._join_lines(state, _peeled_lines_v0, names)
        capabilities = [upload.V0_CAPABILITIES, object_format, _AGENT]
        head = state.refs.targets.get(header.head)
        if head:
            lines = _plain_line(b"HEAD", head) + lines
            capabilities.append(b"symref=HEAD:%s" % header.head)
        opening = _opening(b"git-upload-pack", protocol)
        return self._cache(key, _advertisement(opening, lines, b" ".join(capabilities), header.object_format))

    def ls_refs(
        self, state: State, request: ListRefs, shown: tuple[bytes, ...] = (), with_candidates: bool = False
    ) -> bytes:
        """Return the response to the ls-refs command of version 2.

        With `shown` patterns, the prefixes that every clone and fetch sends list only the refs that match.
        Any other prefix still lists all that is under it.
        """
        hides_candidates = bool(state.queues.by_branch) and not with_candidates
        key = (request, shown, hides_candidates)
        response = self._responses.get(key)
        if response:
            return response

        head_line = b""
        if any(b"HEAD".startswith(prefix) for prefix in request.prefixes):
            name = b"HEAD symref-target:%s" % state.header.head if request.symrefs else b"HEAD"
            head = state.refs.targets.get(state.header.head)
            if head:
                head_line = _plain_line(name, head)
            elif request.unborn and request.symrefs:
                head_line = pktline.encode(b"unborn %s\n" % name)

        fully_listed = request.non_default_prefixes if shown else request.prefixes
        names: Iterable[bytes] = chain.from_iterable(
            _listed_names(state.refs, prefix) for prefix in fully_listed
        )
        if shown:
            usual_prefixes = tuple(set(request.prefixes).difference(request.non_default_prefixes))
            shown_names = (name for name in _matching_names(state, shown) if name.startswith(usual_prefixes))
            names = sorted({*names, *shown_names})
        if hides_candidates:
            asked = tuple(prefix for prefix in request.non_default_prefixes if prefix.startswith(CANDIDATES))
            names = _without_candidates(state, names, except_under=asked)

        encode = _peeled_line_v2 if request.peel else _plain_line
        response = head_line + self._join_lines(state, encode, names) + pktline.FLUSH
        if len(request.non_default_prefixes) > _CACHED_PREFIXES_MAX:
            return response
        return self._cache(key, response)

    def _for_push_of(self, state: State, protocol: int, names: set[bytes], haves: Sequence[bytes]) -> bytes:
        # These lines are not cached, since an agent's branch has moved by the time that it asks again.
        targets = state.refs.targets
        lines = [_plain_line(name, targets[name]) for name in _without_candidates(state, sorted(names))]
        lines += map(_have_line, haves)
        return _push_advertisement(b"".join(lines), (state.header.object_format,), protocol)

    def _join_lines(self, state: State, encode: EncodeRef, names: Iterable[bytes]) -> bytes:
        if encode not in self._line_caches:
            self._line_caches[encode] = _LineCache(state.refs, encode)
        return b"".join(map(self._line_caches[encode].__getitem__, names))

    def _cache(self, key: object, response: bytes) -> bytes:
        """Keep a response until a ref changes, and return it."""
        if len(self._responses) >= _CACHED_RESPONSES_MAX:
            oldest_key = next(iter(self._responses))
            del self._responses[oldest_key]
        self._responses[key] = response
        return response


def for_creation(protocol: int) -> bytes:
    """Return the advertisement for a push to a name that is free. It offers the client every hash."""
    return _push_advertisement(b"", tuple(FORMATS), protocol)


def _matching_names(
    state: State, patterns: Iterable[bytes], per_pattern_max: int | None = None
) -> set[bytes]:
    """The refs that match any of the patterns, and the default branch, as far as they exist."""
    names = {state.header.head}
    for pattern in map(branch_of_landing_ref, patterns):  # One who may land on a branch is shown that branch.
        if pattern.endswith(b"*"):
            names.update(islice(_listed_names(state.refs, pattern[:-1]), per_pattern_max))
        else:
            names.add(pattern)
    return state.refs.targets.keys() & names


def _without_candidates(
    state: State, names: Iterable[bytes], except_under: tuple[bytes, ...] = ()
) -> Iterable[bytes]:
    """The names, in their order, less the candidates that are not under one of some prefixes."""
    if not state.queues.by_branch:
        return names
    hidden = {ref for ref in state.queues.candidate_refs() if not ref.startswith(except_under)}
    return filterfalse(hidden.__contains__, names)


def _listed_names(refs: Refs, prefix: bytes) -> Iterable[bytes]:
    """The refs under a prefix, in order. The server's own are listed only for a prefix that names them."""
    if not INTERNAL.startswith(prefix) or prefix == INTERNAL:
        return refs.under(prefix)
    # The prefix is a shorter one, like refs/, so the server's own refs are a gap in its range.
    after_prefix = prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else None
    half_open = (True, False)
    before_internal = refs.names.irange(prefix, INTERNAL, half_open)
    after_internal = refs.names.irange(_AFTER_INTERNAL, after_prefix, half_open)
    return chain(before_internal, after_internal)


def _push_advertisement(ref_lines: bytes, format_names: tuple[str, ...], protocol: int) -> bytes:
    opening = _opening(b"git-receive-pack", protocol)
    return _advertisement(opening, ref_lines, _push_capabilities(format_names), format_names[0])


@cache
def _push_capabilities(format_names: tuple[str, ...]) -> bytes:
    object_formats = [b"object-format=%s" % name.encode() for name in format_names]
    return b" ".join([receive.CAPABILITIES, *object_formats, _AGENT])


@cache
def _opening(service: bytes, protocol: int) -> bytes:
    """What smart HTTP puts before the refs."""
    version = pktline.encode(b"version 1\n") if protocol == 1 else b""
    return pktline.encode(b"# service=%s\n" % service) + pktline.FLUSH + version


def _advertisement(opening: bytes, ref_lines: bytes, capabilities: bytes, format_name: str) -> bytes:
    """An advertisement in version 0 or 1, where the first ref's line also carries the capabilities."""
    if not ref_lines:  # Git's placeholder for a repository with no refs
        zero_oid = bytes(FORMATS[format_name].oid_bytes)
        ref_lines = _plain_line(b"capabilities^{}", Ref(zero_oid, b""))
    first_line_end = int(ref_lines[:_LENGTH_BYTES], 16)
    first_ref = ref_lines[_LENGTH_BYTES : first_line_end - 1]  # without its newline
    first_line = pktline.encode(b"%s\0%s\n" % (first_ref, capabilities))
    return b"".join((opening, first_line, memoryview(ref_lines)[first_line_end:], pktline.FLUSH))


def _new_advertisements(repository: Repository) -> RefAdvertisements:
    advertisements = RefAdvertisements()
    repository.ref_listeners.append(advertisements.changed)
    return advertisements


# Gives a repository's `RefAdvertisements`, which follow its refs.
advertisements_of = PerRepository(_new_advertisements)
