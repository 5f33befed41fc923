"""The targets of a repository's published refs, by id."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, KeysView

from ravenna.git.refnames import is_published
from ravenna.refcas.state import Ref, State

_REPLACED_MAX = 4096


class Tips:
    """An index of the published refs, which its owner keeps current by calling `update`."""

    def __init__(self, state: State) -> None:
        self.version = state.version  # No published ref has changed since this one.
        self.refs = {name: ref for name, ref in state.refs.targets.items() if is_published(name)}
        self._counts = Counter(oid for ref in self.refs.values() for oid in _targets(ref))
        self._replaced: OrderedDict[bytes, bytes] = OrderedDict()  # former tips, with their refs' names

    @property
    def oids(self) -> KeysView[bytes]:
        """For an annotated tag, both the tag and what it leads to."""
        return self._counts.keys()

    def update(self, state: State, names: Iterable[bytes]) -> None:
        for name in filter(is_published, names):
            self.version = state.version
            old = self.refs.pop(name, None)
            if old:
                self._remove(name, old)
            new = state.refs.targets.get(name)
            if new:
                self.refs[name] = new
                for oid in _targets(new):
                    self._counts[oid] += 1

    def successors(self, oids: Iterable[bytes]) -> set[bytes]:
        """Where the refs that lately pointed to these objects point now."""
        names = {self._replaced[oid] for oid in oids if oid in self._replaced}
        return {self.refs[name].oid for name in names if name in self.refs}

    def _remove(self, name: bytes, ref: Ref) -> None:
        for oid in _targets(ref):
            self._counts[oid] -= 1
            if not self._counts[oid]:
                self._counts.pop(oid)
        self._replaced[ref.oid] = name
        if len(self._replaced) > _REPLACED_MAX:
            self._replaced.popitem(last=False)


def _targets(ref: Ref) -> tuple[bytes, ...]:
    return (ref.oid, ref.peeled) if ref.peeled else (ref.oid,)
