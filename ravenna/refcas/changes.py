"""The preconditions of the transactions that change something other than refs. Pure.

`apply_changes.py` has their effects. Most are steps of a compactor, and are conditional so that a
compactor that stalled cannot spoil the work of one that took over. docs/compaction.md explains the steps.
"""

from collections.abc import Iterable

from ravenna.errors import show
from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.bans import ban_problem, end_purge_problem, lift_problem
from ravenna.refcas.state import State, pack_epoch


def change_problem(state: State, transaction: pb.Transaction) -> str | None:
    """Return why a change cannot be made in this state, or None if it can."""
    header = state.header
    change = transaction.WhichOneof("change")
    match change:
        case "create" if state.version:
            return "the repository id is in use"
        case "restore":
            return "only a restore writes that"
        case "choose_format" if not state.may_choose_format:
            return f"the repository uses {header.object_format}"
        case "set_head":
            head = transaction.set_head.head
            # While there are no branches, HEAD may name one that is yet to come.
            if not state.refs.oid(head) and any(state.refs.under(BRANCHES)):
                return f"there is no branch {show(head.removeprefix(BRANCHES))}; push it first"
        case "ban":
            return ban_problem(header, transaction.ban)
        case "lift_ban":
            return lift_problem(header, transaction.lift_ban)
        case "end_purge":
            return end_purge_problem(header, transaction.end_purge)
        case "list_merged":
            inputs = transaction.list_merged.inputs
            # Otherwise the output could bring back an object whose links have been collected.
            if not _all_active(state, inputs):
                return "an input is no longer active"
            if len(set(inputs)) < len(inputs) or not in_merges(state).isdisjoint(inputs):
                return "an input is in another merge"
        case "unlist_merged":
            merge = transaction.unlist_merged
            if merge not in header.merges or not _all_active(state, [*merge.inputs, *merge.outputs]):
                return "the merge is over"
        case "seal" | "raise_epoch" if header.collection.id:
            return "a collection is under way"
        case "seal":
            return _seal_problem(state, transaction.seal)
        case "condemn":
            return _step_problem(header.collection, transaction.condemn, needs=pb.Collection.SEALED)
        case "retire":
            return _step_problem(header.collection, transaction.retire, needs=pb.Collection.CONDEMNED)
        case "abort":
            return _step_problem(header.collection, transaction.abort, needs=None)
        case "accelerate":
            accelerators = transaction.accelerate
            if pack_epoch(accelerators.name) != header.epoch or not _all_active(state, accelerators.packs):
                return "a pack is no longer active"
        case "undelete" if header.destroyed:
            return "it is past its retention, and has been erased"
        case "undelete" if not header.deleted_ms:
            return "it is not deleted"
        # A log that was never started may be destroyed too: its id may have uploads whose push never came.
        case "destroy" if header.destroyed or (state.version and not header.deleted_ms):
            return "the repository is not waiting to be destroyed"
    return None


def _seal_problem(state: State, seal: pb.Seal) -> str | None:
    """Check the start of a collection. Neither the horizon nor the start of the history may move back."""
    if not state.header.horizon_version <= seal.horizon_version <= seal.marked_version <= state.version:
        return "the retention horizon has moved on"
    if seal.marked_version < state.header.purged_version:  # Its roots were chosen with no regard to that.
        return "a purge has dropped tips meanwhile"
    # The log before `state.history_version` may have been swept.
    if seal.HasField("history_version") and seal.history_version < state.history_version:
        return "the start of the history has moved on"
    return None


def _step_problem(
    collection: pb.Collection, step: pb.CollectionStep, needs: pb.Collection.Phase | None
) -> str | None:
    """Check that a step belongs to the collection under way, and that this is in the phase that it needs."""
    if not collection.id or collection.id != step.id:
        return "another compactor has ended this collection"
    if needs is not None and collection.phase != needs:
        return "another compactor has taken this step of the collection"
    return None


def in_merges(state: State) -> set[str]:
    """Return the inputs and outputs of the merges that have yet to unlist their inputs."""
    return {name for merge in state.header.merges for name in (*merge.inputs, *merge.outputs)}


def _all_active(state: State, names: Iterable[str]) -> bool:
    return all(name in state.packs and state.packs[name].status == pb.Pack.ACTIVE for name in names)
