"""When a transaction that changes something other than refs may happen. Pure."""

from collections.abc import Iterable

from ravenna.errors import show
from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State, pack_epoch


def change_problem(state: State, transaction: pb.Transaction) -> str | None:
    header, collection = state.header, state.header.collection
    match change := transaction.WhichOneof("change"):
        case "create" if state.version:
            return "the repository id is in use"
        case "restore":
            return "only a restore writes that"
        case "set_head":
            head = transaction.set_head.head
            if not state.refs.oid(head) and any(state.refs.under(BRANCHES)):
                return f"there is no branch {show(head.removeprefix(BRANCHES))}; push it first"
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
        case "seal" | "raise_epoch" if collection.id:
            return "a collection is under way"
        case "seal":
            seal = transaction.seal
            if not header.horizon_version <= seal.horizon_version <= seal.marked_version <= state.version:
                return "the retention horizon has moved on"
            # The log before that may have been swept.
            if seal.HasField("history_version") and seal.history_version < state.history_version:
                return "the start of the history has moved on"
        case "condemn" | "retire" | "abort":
            phase = {"condemn": pb.Collection.SEALED, "retire": pb.Collection.CONDEMNED}.get(change)
            if not collection.id or collection.id != getattr(transaction, change).id:
                return "another worker has ended this collection"
            if phase not in (None, collection.phase):
                return "another worker has taken this step of the collection"
        case "accelerate":
            accelerators = transaction.accelerate
            if pack_epoch(accelerators.name) != header.epoch or not _all_active(state, accelerators.packs):
                return "a pack is no longer active"
        case "undelete" if header.purged or not header.deleted_ms:
            return "it is past its retention, and has been erased" if header.purged else "it is not deleted"
        case "purge" if header.purged or (state.version and not header.deleted_ms):
            return "the repository is not waiting to be purged"
    return None


def in_merges(state: State) -> set[str]:
    """The inputs and outputs of the merges that have had only their first transaction."""
    return {name for merge in state.header.merges for name in (*merge.inputs, *merge.outputs)}


def _all_active(state: State, names: Iterable[str]) -> bool:
    return all(name in state.packs and state.packs[name].status == pb.Pack.ACTIVE for name in names)
