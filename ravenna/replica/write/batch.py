"""Join writes into one pack and one Commit. Pure."""

import zlib
from collections.abc import Mapping, Sequence, Set
from itertools import accumulate

from msgspec import Struct

from ravenna.git import packindex
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packfile import WrittenPack, pack_of
from ravenna.git.receive import Command
from ravenna.packs import stored
from ravenna.packs.ranks import Base, kinds_byte
from ravenna.packs.stored import NewPack
from ravenna.proto import records_pb2 as pb
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.request import Provenance, WriteRequest


class Move(Struct, frozen=True):
    """One ref's update, as Ref-CAS is told of it."""

    name: bytes
    old: bytes
    new: bytes
    peeled: bytes | None
    fast_forward: bool
    landed: bool


class Transaction(Struct, frozen=True):
    """Moves that happen all together or not at all."""

    moves: Sequence[Move]
    mark: Provenance


class Write(Struct, frozen=True):
    """Transactions, with objects whose every link and delta base is among them or was trusted in `epoch`."""

    transactions: Sequence[Transaction]
    pack: CheckedPack
    epoch: int
    settings_version: int


class BatchObjects(Struct, frozen=True):
    """The objects of several writes, each once."""

    objects: Mapping[bytes, Base]
    entries: Mapping[bytes, bytes]  # in the same order
    kinds: bytes  # each entry's kinds byte, in that order too


def transactions_of(
    request: WriteRequest,
    allowed: Sequence[Command],
    peeled: Mapping[bytes, bytes],
    fast_forwards: Set[bytes],
) -> list[Transaction]:
    """With no command, one empty transaction, which only lists a pack."""
    if request.steps:
        [(branch, tip, _)] = allowed
        transactions = []
        for step in request.steps:
            move = Move(branch, tip, step.tip, peeled=None, fast_forward=True, landed=True)
            transactions.append(Transaction([move], step.mark))
            tip = step.tip
        return transactions
    moves = [
        Move(name, old, new, peeled.get(new), name in fast_forwards, False) for name, old, new in allowed
    ]
    if request.atomic or len(moves) <= 1:
        return [Transaction(moves, request.mark)]
    return [Transaction([move], request.mark) for move in moves]


def join_objects(packs: Sequence[CheckedPack]) -> BatchObjects | None:
    """None if two of the packs give one id to different objects."""
    objects: dict[bytes, Base] = {}
    entries: dict[bytes, bytes] = {}
    for pack in packs:
        if objects.keys().isdisjoint(pack.objects):
            objects.update(pack.objects)
            entries.update(pack.entries)
            continue
        for oid, copy in pack.objects.items():
            first = objects.get(oid)
            if first and (first.kind, first.content) != (copy.kind, copy.content):
                return None
            # A delta may rest on either copy, and only the one of least rank suits them all. On a tie
            # the first stays, so that deltas of rank 0 cannot come to form a circle.
            if not first or copy.rank < first.rank:
                objects[oid] = copy
                entries[oid] = pack.entries[oid]
    kinds = bytes([kinds_byte(kind, rank) for kind, _, rank in objects.values()])
    return BatchObjects(objects, entries, kinds)


def new_pack(batch: BatchObjects, format: ObjectFormat) -> NewPack:
    entries = list(batch.entries.values())
    data = pack_of(entries, format)
    offsets = accumulate(map(len, entries), initial=PACK_HEADER_BYTES)
    rows = zip(batch.objects, offsets, map(zlib.crc32, entries), batch.kinds, strict=False)
    index, kinds_in_order = packindex.encode(rows, data[-format.oid_bytes :], format)
    return stored.in_memory(data, WrittenPack(len(data), zlib.crc32(data), index, kinds_in_order))


def new_commit(commit_id: bytes, writes: Sequence[Write]) -> pb.Commit:
    """It carries the oldest epoch and settings that any of the writes was checked against."""
    commit = pb.Commit(
        id=commit_id,
        epoch=min([write.epoch for write in writes]),
        settings_version=min([write.settings_version for write in writes]),
    )
    origins: list[pb.Origin] = []
    for write in writes:
        for transaction in write.transactions:
            mark = transaction.mark
            if not origins or origins[-1] is not mark.origin:  # One push has one origin, whatever its refs.
                origins.append(mark.origin)
            added = commit.transactions.add(origin=len(origins) - 1)
            if mark.key:
                added.idempotency_key = mark.key
                added.idempotency_digest = mark.digest
            for move in transaction.moves:
                added.updates.add(
                    name=move.name,
                    expected=move.old,
                    new=move.new,
                    peeled=move.peeled,
                    fast_forward=move.fast_forward,
                    landed=move.landed,
                )
    commit.origins.extend(origins)
    return commit
