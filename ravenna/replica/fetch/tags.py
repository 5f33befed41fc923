"""A repository's annotated tags, which a fetch may ask to be added to its pack."""

import hashlib

from ravenna.git.refnames import TAGS
from ravenna.refcas.state import Refs
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository


class Tags:
    """Of one version. A new one is made whenever a tag changes."""

    def __init__(self, refs: Refs) -> None:
        self.by_target: dict[bytes, list[bytes]] = {}
        for name in refs.annotated:
            if name.startswith(TAGS):
                oid, peeled, _ = refs.targets[name]
                self.by_target.setdefault(peeled, []).append(oid)
        oids = sorted(oid for oids in self.by_target.values() for oid in oids)
        self.digest = hashlib.sha256(b"".join(oids)).digest()


class _CurrentTags:
    """Keeps one repository's `Tags` until a tag changes."""

    def __init__(self, repository: Repository) -> None:
        self.tags: Tags | None = None
        repository.ref_listeners.append(self._refs_changed)

    def _refs_changed(self, names: list[bytes] | None) -> None:
        if self.tags and (names is None or any(name.startswith(TAGS) for name in names)):
            self.tags = None


_current_tags_of = PerRepository(_CurrentTags)


def tags_of(repository: Repository) -> Tags:
    """A repository's tags now. It is the same object for as long as no tag changes."""
    current = _current_tags_of(repository)
    if not current.tags:
        current.tags = Tags(repository.state.refs)
    return current.tags
