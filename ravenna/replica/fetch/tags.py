"""A repository's annotated tags, which a fetch with `include-tag` gets along with their targets."""

import hashlib
from itertools import chain

from ravenna.git.refnames import TAGS
from ravenna.refcas.refs import Refs
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository


class Tags:
    """The annotated tags of one version. It never changes: a new one is made whenever a tag does."""

    def __init__(self, refs: Refs) -> None:
        self.by_target: dict[bytes, list[bytes]] = {}  # the oids of the tags that peel to each object
        for name in refs.annotated:
            if name.startswith(TAGS):
                oid, peeled, *_ = refs.targets[name]
                self.by_target.setdefault(peeled, []).append(oid)
        all_oids = sorted(chain.from_iterable(self.by_target.values()))
        self.digest = hashlib.sha256(b"".join(all_oids)).digest()  # It stands for them in a cache's key.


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
    """Return a repository's tags now. It is the same object for as long as no tag changes."""
    current = _current_tags_of(repository)
    if not current.tags:
        current.tags = Tags(repository.state.refs)
    return current.tags
