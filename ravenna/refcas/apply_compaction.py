"""How each step of a merge, a collection or a sweep changes a repository's state.

This is a part of `State.apply`, and so must give the same result everywhere. `apply_change` has already
given the state a header of its own, so that is changed in place here.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS

if TYPE_CHECKING:
    from ravenna.refcas.state import State


def apply_compaction_step(
    state: "State", transaction: pb.Transaction, new_packs: list[str], time_ms: int
) -> None:
    """Apply one step of a merge, a collection or a sweep. docs/compaction.md explains them."""
    header = state.header
    match transaction.WhichOneof("change"):
        case "list_merged":
            header.merges.add(inputs=transaction.list_merged.inputs, outputs=new_packs)
        case "unlist_merged":
            header.merges.remove(transaction.unlist_merged)
            _unlist(state, transaction.unlist_merged.inputs, time_ms)
        case "seal":
            _seal(state, transaction.seal, time_ms)
        case "condemn":
            header.collection.phase = pb.Collection.CONDEMNED
            header.epoch += 1  # This fences every write that relied on a pack that is now condemned.
            header.collection.live_packs.extend(new_packs)
            _change_status(state, pb.Pack.SEALED, to=pb.Pack.CONDEMNED)
            _drop_accelerators(state, time_ms)  # They name objects that are about to go.
        case "retire":
            header.own_objects_only |= transaction.retire.own_objects_only
            header.collection_owed = False
            header.collections_given_up = 0
            header.garbage_ms = 0
            header.ClearField("collection")
            _unlist(state, [pack.name for pack in state.packs_with_status(pb.Pack.CONDEMNED)], time_ms)
        case "abort":
            header.collection_owed = not transaction.abort.not_worthwhile
            header.collections_given_up += transaction.abort.gives_up
            if transaction.abort.no_garbage:
                header.own_objects_only = True
                header.garbage_ms = 0
            header.ClearField("collection")
            _change_status(state, pb.Pack.SEALED, pb.Pack.CONDEMNED, to=pb.Pack.ACTIVE)
        case "accelerate":
            _drop_accelerators(state, time_ms)
            header.accelerators.CopyFrom(transaction.accelerate)
        case "raise_epoch":
            header.epoch += 1
        case "swept":
            for name in transaction.swept.names:
                state.unlisted.pop(name, None)


def _seal(state: "State", seal: pb.Seal, time_ms: int) -> None:
    """Begin a collection: move the retention horizon, and seal every active pack."""
    header = state.header
    header.collection.CopyFrom(pb.Collection(id=seal.id, marked_version=seal.marked_version))
    header.horizon_version = seal.horizon_version
    header.horizon_ms = max(header.horizon_ms, seal.horizon_ms)
    header.sealed_ms = time_ms
    if seal.purges:
        header.purged_version = state.version + 1  # that of this record
        header.ClearField("purged_range")
        if seal.HasField("purged_range"):
            header.purged_range.CopyFrom(seal.purged_range)
    header.ClearField("merges")  # Sealed packs are not merged, so the merges under way are over.
    header.collection_owed = True  # until the collection ends
    if seal.HasField("history_version"):  # Seals of storage formats 1 and 2 lack these three.
        header.history_version = seal.history_version
        header.garbage_ms = seal.garbage_ms
        # The compactor knows nothing of the writes that came between its marking and this record.
        unseen_writes_ms = time_ms if state.version > seal.marked_version else 0
        header.next_garbage_ms = seal.next_garbage_ms or unseen_writes_ms
    _change_status(state, pb.Pack.ACTIVE, to=pb.Pack.SEALED)
    # Statuses go with retention, unless a ref is at their commit. That includes every candidate.
    tips = {ref.oid for ref in state.refs.targets.values()} if state.statuses else set()
    state.statuses.drop_through(seal.horizon_version, kept_commits=tips)
    state.queues.drop_results(seal.horizon_version, before_ms=time_ms - IDEMPOTENCY_MS)
    state.deleted_refs.drop_through(seal.horizon_version)
    state.landings.drop_through(seal.horizon_version, existing=state.refs.targets)


def _change_status(state: "State", *statuses: pb.Pack.Status, to: pb.Pack.Status) -> None:
    for shared in state.packs_with_status(*statuses):
        pack = copy_message(shared)
        pack.status = to
        state.packs[pack.name] = pack


def _unlist(state: "State", names: Iterable[str], time_ms: int) -> None:
    """Take packs out of the manifest, and leave their names for the sweep."""
    for name in names:
        del state.packs[name]
        state.unlisted[name] = time_ms


def _drop_accelerators(state: "State", time_ms: int) -> None:
    name = state.header.accelerators.name
    if name:
        state.unlisted[name] = time_ms
        state.header.ClearField("accelerators")
