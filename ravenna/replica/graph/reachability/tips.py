"""The targets of a repository's published refs, by oid."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, KeysView

from ravenna.git.refnames import is_published
from ravenna.refcas.refs import Ref
from ravenna.refcas.state import State

_FORMER_TIPS_MAX = 4096


class Tips:
    """An index of the published refs by their targets, which its owner keeps current by calling `update`."""

    def __init__(self, state: State) -> None:
        self.version = state.version  # No published ref has changed since this one.
        self._refs = {name: ref for name, ref in state.refs.targets.items() if is_published(name)}
        self._ref_counts = Counter(oid for ref in self._refs.values() for oid in _targets(ref))
        # The name of the ref that each was the tip of. Every push writes here and a read renews nothing,
        # so this is a plain queue, and not an `LruCache`.
        self._former_tips: OrderedDict[bytes, bytes] = OrderedDict()

    @property
    def oids(self) -> KeysView[bytes]:
        """The objects that refs point to. For an annotated tag, that is both the tag and what it leads to."""
        return self._ref_counts.keys()

    def update(self, state: State, names: Iterable[bytes]) -> None:
        """Take from the state the new targets of these refs, which were created, moved or deleted."""
        for name in filter(is_published, names):
            self.version = state.version
            old = self._refs.pop(name, None)
            if old:
                self._remove(name, old)
            new = state.refs.targets.get(name)
            if new:
                self._refs[name] = new
                for oid in _targets(new):
                    self._ref_counts[oid] += 1

    def successors(self, oids: Iterable[bytes]) -> set[bytes]:
        """Return the current targets of the refs that lately pointed to these objects."""
        names = {self._former_tips[oid] for oid in oids if oid in self._former_tips}
        return {self._refs[name].oid for name in names if name in self._refs}

    def _remove(self, name: bytes, ref: Ref) -> None:
        for oid in _targets(ref):
            self._ref_counts[oid] -= 1
            if not self._ref_counts[oid]:
                self._ref_counts.pop(oid)
        self._former_tips[ref.oid] = name
        if len(self._former_tips) > _FORMER_TIPS_MAX:
            self._former_tips.popitem(last=False)


def _targets(ref: Ref) -> tuple[bytes, ...]:
    return (ref.oid, ref.peeled) if ref.peeled else (ref.oid,)
