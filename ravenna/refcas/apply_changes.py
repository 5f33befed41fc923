"""How a transaction that updates no ref, such as a rename, changes a repository's state.

This is a part of `State.apply`, and so must give the same result everywhere. `changes.py` has the
preconditions.
"""

from typing import TYPE_CHECKING

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.apply_compaction import apply_compaction_step
from ravenna.refcas.bans import add_ban, end_purge, remove_ban
from ravenna.refcas.deleted_refs import DeletedRefs
from ravenna.refcas.landings import Landings
from ravenna.refcas.queues import Queues
from ravenna.refcas.refs import Refs, add_past_tip
from ravenna.refcas.statuses import Statuses
from ravenna.refcas.transactions import origin_in

if TYPE_CHECKING:
    from ravenna.refcas.state import State

DEFAULT_HEAD = b"refs/heads/main"
FORMER_NAMES_MAX = 100


def apply_change(state: "State", commit: pb.Commit, version: int, time_ms: int) -> list[bytes]:
    """Apply a Commit of one change. Returns the names of the refs that it dropped, as "destroy" does.

    Setting `settings_version` fences the writes in flight, whose senders then check them again.
    """
    state.header = copy_message(state.header)
    header = state.header
    transaction = commit.transactions[0]
    if transaction.HasField("given_up"):
        _add_former_name(header, transaction.given_up, time_ms)
    match transaction.WhichOneof("change"):
        case "create":
            create = transaction.create
            _take_name(header, create, version)
            header.object_format = create.object_format
            header.format_provisional = create.format_provisional
            header.head = create.head or DEFAULT_HEAD
            header.head_chosen = bool(create.head)
            header.created_ms = time_ms
            header.own_objects_only = create.own_objects_only
            header.bans.extend(create.bans)
            if create.accepted_objects:
                header.settings.accepted_objects[:] = create.accepted_objects
            if create.ttl_seconds:
                header.settings.expires_ms = time_ms + create.ttl_seconds * 1000
        case "rename":
            _take_name(header, transaction.rename, version)
        case "restore":
            _take_name(header, transaction.restore, version)
            header.restored_version = version
            _lift_lifetime(header)  # A write that extended it may be among those that were lost.
        case "delete":
            header.deleted_ms = max(time_ms, 1)  # Zero would mean that it is not deleted.
            header.settings_version = version
        case "undelete":
            _take_name(header, transaction.undelete, version)
            header.deleted_ms = 0
            _lift_lifetime(header)  # Otherwise one that has expired would be deleted again at once.
        case "set_head":
            old_tip = state.refs.oid(header.head)
            if old_tip:
                state.past_tips = add_past_tip(state.past_tips, old_tip)
            header.head = transaction.set_head.head
            header.head_chosen = True
        case "configure":
            header.settings.CopyFrom(transaction.configure)
            header.settings_version = version
        case "choose_format":
            header.object_format = transaction.choose_format
            header.settings_version = version
        case "erase_lfs":
            header.lfs_erased_version = version
            header.settings_version = version  # This fences writes whose pointers were checked before.
        case "ban":
            add_ban(header, transaction.ban, origin_in(commit, transaction).actor, version, time_ms)
            header.settings_version = version
        case "lift_ban":
            remove_ban(header, transaction.lift_ban)
            header.settings_version = version
        case "end_purge":
            end_purge(header, transaction.end_purge)
        case "destroy":
            return _destroy(state, version, time_ms)
        case _:
            apply_compaction_step(state, transaction, [pack.name for pack in commit.packs], time_ms)
    return []


def _destroy(state: "State", version: int, time_ms: int) -> list[bytes]:
    """Drop all refs and packs for good, and return the names of the refs."""
    dropped = list(state.refs.names)
    state.refs = Refs()
    state.deleted_refs = DeletedRefs()
    state.packs = {}
    state.unlisted = {}
    state.statuses = Statuses()
    state.queues = Queues()
    state.landings = Landings()
    header = state.header
    for field_name in "collection", "merges", "accelerators", "history_version":
        header.ClearField(field_name)
    if not header.deleted_ms:
        header.deleted_ms = max(time_ms, 1)
    header.destroyed = True
    header.epoch += 1
    header.horizon_version = version
    return dropped


def _take_name(header: pb.Header, taken: pb.Create | pb.Rename, version: int) -> None:
    header.name = taken.name
    header.name_generation = taken.name_generation
    header.settings_version = version


def _lift_lifetime(header: pb.Header) -> None:
    # Any assignment would make `settings` present, and the header unequal to that of an older checkpoint.
    if header.settings.expires_ms:
        header.settings.expires_ms = 0


def _add_former_name(header: pb.Header, held: pb.HeldName, time_ms: int) -> None:
    for former in header.former_names:
        if former.name == held.name and former.generation == held.generation:
            return
    header.former_names.add(name=held.name, generation=held.generation, until_ms=time_ms)
    del header.former_names[:-FORMER_NAMES_MAX]
