"""The refs of others that tokens with path rules have deleted. No I/O.

Such a token may not take another's branch back past a change to a denied path. Deleting the branch and
creating it again further back would do the same. So the state remembers where the branch was, and
`replica/write/path_rules/` judges the creation as a move from there.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.refs import Refs

# Every node must drop the same ones, so this is no setting. Past it, the oldest tenth is dropped.
DELETED_REFS_MAX = 100_000

_PART_REFS = 4096


class DeletedRefs:
    """Where each of those refs pointed, until it is created again or its deletion is past retention."""

    def __init__(self, deleted: Iterable[pb.DeletedRef] = ()) -> None:
        self.by_name = {ref.name: ref for ref in deleted}  # oldest first

    def tip_for(self, name: bytes, origin: pb.Origin) -> bytes:
        """Return the tip from which a creation of this ref counts as a move, or b"" if it is simply new."""
        deleted = self.by_name.get(name)
        return deleted.tip if deleted and is_bound(origin, deleted.creator) else b""

    def note_deletion(self, name: bytes, origin: pb.Origin, version: int, refs: Refs) -> None:
        """Remember a ref that is about to be deleted from `refs`, if its deleter does not own it."""
        ref = refs.targets.get(name)
        creator = refs.creators.get(name, "")
        if not ref or not is_bound(origin, creator):
            return
        tip = ref.peeled or ref.oid
        self.by_name[name] = pb.DeletedRef(name=name, tip=tip, creator=creator, version=version)
        if len(self.by_name) > DELETED_REFS_MAX:
            self.by_name = dict(islice(self.by_name.items(), DELETED_REFS_MAX // 10, None))

    def note_creation(self, name: bytes, origin: pb.Origin) -> bool:
        """Forget a ref that exists again. Returns whether it goes on as another's, and not as a new one."""
        deleted = self.by_name.pop(name, None)
        return deleted is not None and is_bound(origin, deleted.creator)

    def drop_through(self, version: int) -> None:
        """Forget the deletions up to a version."""
        self.by_name = {name: ref for name, ref in self.by_name.items() if ref.version > version}

    def copy(self) -> "DeletedRefs":
        """Return a copy that later changes to these do not affect."""
        copy = DeletedRefs()
        copy.by_name = self.by_name.copy()
        return copy

    def checkpoint_parts(self) -> Iterator[pb.Checkpoint]:
        """Yield small messages that, merged in order, give this field of a checkpoint."""
        deleted = list(self.by_name.values())
        for start in range(0, len(deleted), _PART_REFS):
            yield pb.Checkpoint(deleted_refs=deleted[start : start + _PART_REFS])


def is_bound(origin: pb.Origin, creator: str) -> bool:
    """Whether a write is held to path rules, on a ref that its token has neither created nor been given."""
    is_own = origin.token_id == creator or origin.ref_scoped
    return origin.path_scoped and not is_own and not origin.recall_of
