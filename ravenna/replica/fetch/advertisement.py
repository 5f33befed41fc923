"""Ref lists, as Git's protocols send them, kept encoded in memory."""

from binascii import hexlify
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, islice

from ravenna import __version__
from ravenna.git import pktline, receive, upload
from ravenna.git.hashes import FORMATS
from ravenna.git.refnames import OWN, landed_on
from ravenna.git.upload import ListRefs
from ravenna.refcas.state import Ref, Refs, State
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository

_AGENT = b"agent=ravenna/%s" % __version__.encode()
_AFTER_OWN = OWN[:-1] + b"0"  # "0" follows "/"
_ANSWERS_MAX = 8
_FEW_REFS = 16
_ANSWER_PREFIXES_MAX = 16

Encode = Callable[[bytes, Ref], bytes]


def _plain(name: bytes, ref: Ref) -> bytes:
    return pktline.encode(b"%s %s\n" % (hexlify(ref.oid), name))


@lru_cache(maxsize=1024)
def _have(oid: bytes) -> bytes:
    return _plain(b".have", Ref(oid, b""))


def _peeled_v0(name: bytes, ref: Ref) -> bytes:
    return _plain(name, ref) + (_plain(name + b"^{}", Ref(ref.peeled, b"")) if ref.peeled else b"")


def _peeled_v2(name: bytes, ref: Ref) -> bytes:
    return _plain(b"%s peeled:%s" % (name, ref.peeled.hex().encode()) if ref.peeled else name, ref)


class _Lines(dict[bytes, bytes]):
    """Each ref's line in one style, made when it is first asked for."""

    def __init__(self, refs: Refs, encode: Encode) -> None:
        self._refs = refs
        self._encode = encode

    def __missing__(self, name: bytes) -> bytes:
        line = self[name] = self._encode(name, self._refs.targets[name])
        return line


class RefAdvertisements:
    """A change costs one line, and each version's list one join."""

    def __init__(self) -> None:
        self._styles: dict[Encode, _Lines] = {}
        self._answers: dict[object, bytes] = {}

    def changed(self, names: list[bytes] | None) -> None:
        self._answers.clear()
        if names is None:
            self._styles.clear()
        for lines in self._styles.values():
            for name in names or ():
                lines.pop(name, None)

    def for_push(self, state: State, protocol: int, haves: Sequence[bytes]) -> bytes:
        key = "push", protocol, *haves
        if answer := self._answers.get(key):
            return answer
        refs = self._join(state, _plain, _visible(state.refs, b"")) + b"".join(map(_have, haves))
        return self._keep(key, _push_advertisement(refs, (state.header.object_format,), protocol))

    def for_scoped_push(
        self, state: State, protocol: int, patterns: Iterable[bytes], haves: Sequence[bytes]
    ) -> bytes:
        """Only the refs that match, and the default branch."""
        return self._of_names(state, protocol, _matching(state, patterns), haves)

    def for_few_refs(
        self, state: State, protocol: int, patterns: Iterable[bytes], haves: Sequence[bytes]
    ) -> bytes | None:
        """Like `for_scoped_push`, but None if that would be long."""
        names = _matching(state, patterns, each_max=_FEW_REFS + 1)
        return self._of_names(state, protocol, names, haves) if len(names) <= _FEW_REFS else None

    def for_fetch(self, state: State, protocol: int, shown: tuple[bytes, ...] = ()) -> bytes:
        """What GET info/refs answers. In version 2 that holds no refs."""
        key, header = ("fetch", protocol, protocol != 2 and shown), state.header
        if answer := self._answers.get(key):
            return answer
        format = b"object-format=%s" % header.object_format.encode()
        if protocol == 2:
            lines = (b"version 2", _AGENT, *upload.V2_CAPABILITIES, format)
            return self._keep(key, b"".join(pktline.encode(line + b"\n") for line in lines) + pktline.FLUSH)
        refs = self._join(
            state, _peeled_v0, sorted(_matching(state, shown)) if shown else _visible(state.refs, b"")
        )
        capabilities = [upload.V0_CAPABILITIES, format, _AGENT]
        if head := state.refs.targets.get(header.head):
            refs = _plain(b"HEAD", head) + refs
            capabilities.append(b"symref=HEAD:%s" % header.head)
        opening = _opening(b"git-upload-pack", protocol)
        answer = _advertisement(opening, refs, b" ".join(capabilities), header.object_format)
        return self._keep(key, answer)

    def ls_refs(self, state: State, request: ListRefs, shown: tuple[bytes, ...] = ()) -> bytes:
        """With `shown` patterns, other refs are listed only for a prefix that goes beyond the usual ones."""
        if answer := self._answers.get((request, shown)):
            return answer
        head = b""
        if any(b"HEAD".startswith(prefix) for prefix in request.prefixes):
            name = b"HEAD symref-target:%s" % state.header.head if request.symrefs else b"HEAD"
            if ref := state.refs.targets.get(state.header.head):
                head = _plain(name, ref)
            elif request.unborn and request.symrefs:
                head = pktline.encode(b"unborn %s\n" % name)
        names: Iterable[bytes] = chain.from_iterable(
            _visible(state.refs, prefix) for prefix in (request.named if shown else request.prefixes)
        )
        if shown:
            general = tuple(set(request.prefixes).difference(request.named))
            names = sorted({*names, *(name for name in _matching(state, shown) if name.startswith(general))})
        answer = head + self._join(state, _peeled_v2 if request.peel else _plain, names) + pktline.FLUSH
        return self._keep((request, shown), answer) if len(request.named) <= _ANSWER_PREFIXES_MAX else answer

    def _of_names(self, state: State, protocol: int, names: set[bytes], haves: Sequence[bytes]) -> bytes:
        # These lines are not kept, since an agent's branch has moved by the time that it asks again.
        targets = state.refs.targets
        lines = [_plain(name, targets[name]) for name in sorted(names)]
        lines += map(_have, haves)
        return _push_advertisement(b"".join(lines), (state.header.object_format,), protocol)

    def _join(self, state: State, encode: Encode, names: Iterable[bytes]) -> bytes:
        if encode not in self._styles:
            self._styles[encode] = _Lines(state.refs, encode)
        return b"".join(map(self._styles[encode].__getitem__, names))

    def _keep(self, key: object, answer: bytes) -> bytes:
        if len(self._answers) >= _ANSWERS_MAX:
            del self._answers[next(iter(self._answers))]
        self._answers[key] = answer
        return answer


def for_creation(protocol: int) -> bytes:
    """For a push to a name that is free. The client takes whichever hash its repository has."""
    return _push_advertisement(b"", tuple(FORMATS), protocol)


def _matching(state: State, patterns: Iterable[bytes], each_max: int | None = None) -> set[bytes]:
    """With the default branch. `each_max` bounds the refs that are taken for one pattern."""
    names = {state.header.head}
    for pattern in map(landed_on, patterns):
        if pattern.endswith(b"*"):
            names.update(islice(_visible(state.refs, pattern[:-1]), each_max))
        else:
            names.add(pattern)
    return state.refs.targets.keys() & names


def _visible(refs: Refs, prefix: bytes) -> Iterable[bytes]:
    """The product's own refs are listed only for a prefix that names them."""
    if not OWN.startswith(prefix) or prefix == OWN:
        return refs.under(prefix)
    end = prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else None
    half_open = (True, False)
    return chain(refs.names.irange(prefix, OWN, half_open), refs.names.irange(_AFTER_OWN, end, half_open))


def _push_advertisement(refs: bytes, formats: tuple[str, ...], protocol: int) -> bytes:
    return _advertisement(
        _opening(b"git-receive-pack", protocol), refs, _push_capabilities(formats), formats[0]
    )


@cache
def _push_capabilities(formats: tuple[str, ...]) -> bytes:
    return b" ".join(
        [receive.CAPABILITIES, *(b"object-format=%s" % name.encode() for name in formats), _AGENT]
    )


@cache
def _opening(service: bytes, protocol: int) -> bytes:
    version = pktline.encode(b"version 1\n") if protocol == 1 else b""
    return pktline.encode(b"# service=%s\n" % service) + pktline.FLUSH + version


def _advertisement(opening: bytes, refs: bytes, capabilities: bytes, format: str) -> bytes:
    """Versions 0 and 1, in which the first line carries the capabilities."""
    refs = refs or _plain(b"capabilities^{}", Ref(bytes(FORMATS[format].oid_bytes), b""))
    first_end = int(refs[:4], 16)
    first = pktline.encode(b"%s\0%s\n" % (refs[4 : first_end - 1], capabilities))
    return b"".join((opening, first, memoryview(refs)[first_end:], pktline.FLUSH))


def _new_advertisements(repository: Repository) -> RefAdvertisements:
    advertisements = RefAdvertisements()
    repository.ref_listeners.append(advertisements.changed)
    return advertisements


advertisements_of = PerRepository(_new_advertisements)
