"""Join the writes of a batch into one pack and one Commit. No I/O."""

import zlib
from collections.abc import Mapping, Sequence, Set
from itertools import accumulate

from msgspec import Struct

from ravenna.git import packindex
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packfile import WrittenPack, pack_of
from ravenna.git.receive import Command
from ravenna.packs.ranks import RankedObject, kinds_byte
from ravenna.packs.store import stored
from ravenna.packs.store.stored import NewPack
from ravenna.proto import records_pb2 as pb
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.request import Provenance, QueueWrite, WriteRequest


class RefUpdate(Struct, frozen=True):
    """One ref's update, with the facts about its objects that Ref-CAS needs, since it never reads one."""

    name: bytes
    old: bytes
    new: bytes
    peeled: bytes | None  # if `new` is an annotated tag, the object that it peels to
    fast_forward: bool  # whether it has been proved to be one
    landed: bool  # whether it comes from a landing queue


class Transaction(Struct, frozen=True):
    """Ref updates that happen all together or not at all."""

    updates: Sequence[RefUpdate]
    provenance: Provenance
    queue_write: QueueWrite | None = None  # if it is a merge queue's


class Write(Struct, frozen=True):
    """A write that is ready to commit: its transactions, its objects, and what they were checked against.

    Every link and delta base of the objects is among them, or in a pack that was not condemned in `epoch`.
    """

    transactions: Sequence[Transaction]
    pack: CheckedPack
    epoch: int
    settings_version: int


class BatchObjects(Struct, frozen=True):
    """The objects of several writes, each once."""

    objects: Mapping[bytes, RankedObject]  # by oid
    entries: Mapping[bytes, bytes]  # their encoded pack entries, in the same order
    kinds: bytes  # a byte for each, in that order too, with its object type and rank (`packs/ranks.py`)


def transactions_of(
    request: WriteRequest,
    allowed: Sequence[Command],
    peeled: Mapping[bytes, bytes],
    fast_forwards: Set[bytes],
) -> list[Transaction]:
    """Group the allowed commands into transactions: one for all if they are atomic, and else one for each.

    With no command that is one empty transaction, which only lists a pack. A batch of landings gives a
    chain, in which each transaction starts at the tip that the one before has set.
    """
    if request.queue_writes:
        return [_queue_transaction(write) for write in request.queue_writes]
    if request.landing_steps:
        [(branch, tip, _)] = allowed
        transactions = []
        for step in request.landing_steps:
            update = RefUpdate(branch, old=tip, new=step.tip, peeled=None, fast_forward=True, landed=True)
            transactions.append(Transaction([update], step.provenance))
            tip = step.tip
        return transactions

    updates = [
        RefUpdate(name, old, new, peeled.get(new), fast_forward=name in fast_forwards, landed=False)
        for name, old, new in allowed
    ]
    if request.atomic or len(updates) <= 1:
        return [Transaction(updates, request.provenance)]
    return [Transaction([update], request.provenance) for update in updates]


def _queue_transaction(write: QueueWrite) -> Transaction:
    updates = []
    for name, old, new in write.commands:
        lands = name == write.change.branch  # A candidate always descends from its branch.
        updates.append(RefUpdate(name, old, new, peeled=None, fast_forward=lands, landed=lands))
    return Transaction(updates, write.provenance, write)


def join_objects(packs: Sequence[CheckedPack]) -> BatchObjects | None:
    """Join the objects of packs that are in memory. None if two give one oid to different objects."""
    objects: dict[bytes, RankedObject] = {}
    entries: dict[bytes, bytes] = {}
    for pack in packs:
        if objects.keys().isdisjoint(pack.objects):  # the usual case
            objects.update(pack.objects)
            entries.update(pack.entries)
            continue
        for oid, copy in pack.objects.items():
            first = objects.get(oid)
            if first and (first.object_type, first.content) != (copy.object_type, copy.content):
                return None
            # A delta may rest on either copy, and only the one of least rank suits them all. On a tie
            # the first stays, so that deltas of rank 0 cannot come to form a circle.
            if not first or copy.rank < first.rank:
                objects[oid] = copy
                entries[oid] = pack.entries[oid]
    kinds = bytes([kinds_byte(object_type, rank) for object_type, _, rank in objects.values()])
    return BatchObjects(objects, entries, kinds)


def new_pack(batch: BatchObjects, format: ObjectFormat) -> NewPack:
    """Make the pack of a batch and its index, in memory and ready to upload."""
    entries = list(batch.entries.values())
    data = pack_of(entries, format)
    offsets = accumulate(map(len, entries), initial=PACK_HEADER_BYTES)
    crcs = map(zlib.crc32, entries)
    # Not strict, since the offsets end with one more: that of the trailer.
    rows = zip(batch.objects, offsets, crcs, batch.kinds, strict=False)
    trailer = data[-format.oid_bytes :]
    index, kinds_in_index_order = packindex.encode(rows, trailer, format)
    return stored.in_memory(data, WrittenPack(len(data), zlib.crc32(data), index, kinds_in_index_order))


def new_commit(commit_id: bytes, writes: Sequence[Write]) -> pb.Commit:
    """Make the Commit of all the writes' transactions, in order. The caller adds the pack.

    It carries the oldest epoch and settings that any of the writes was checked against, so if one of them
    must be fenced, all are.
    """
    commit = pb.Commit(
        id=commit_id,
        epoch=min([write.epoch for write in writes]),
        settings_version=min([write.settings_version for write in writes]),
    )
    origins: list[pb.Origin] = []
    for write in writes:
        for transaction in write.transactions:
            provenance = transaction.provenance
            # One push has one origin, however many refs it updates.
            if not origins or origins[-1] is not provenance.origin:
                origins.append(provenance.origin)
            encoded = commit.transactions.add(origin=len(origins) - 1)
            if provenance.key:
                encoded.idempotency_key = provenance.key
                encoded.idempotency_digest = provenance.digest
            queue_write = transaction.queue_write
            if queue_write:
                encoded.queue.CopyFrom(queue_write.change)
                if queue_write.expected_status:
                    encoded.expected_status.CopyFrom(queue_write.expected_status)
            for update in transaction.updates:
                encoded.updates.add(
                    name=update.name,
                    expected=update.old,
                    new=update.new,
                    peeled=update.peeled,
                    fast_forward=update.fast_forward,
                    landed=update.landed,
                )
    commit.origins.extend(origins)
    for origin in commit.origins:
        origin.ClearField("path_rules")  # They have been applied, and would only swell the log.
    return commit
