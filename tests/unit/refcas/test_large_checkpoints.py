"""Large checkpoints, which are decoded and sent in pieces so that no step holds the event loop for long."""

import asyncio
import random

import pytest

from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.proto import envelope
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import refs, rpc
from ravenna.refcas.state import State
from ravenna.refcas.transfers import StateTransfers
from ravenna.services.cluster.methods import methods_of
from tests.unit.refcas.test_refcas import ID, start, update

PIECE_BYTES = 1000
NAMES = [b"%d" % number for number in range(500)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(envelope, "_PIECE_BYTES", PIECE_BYTES)
    monkeypatch.setattr(refs, "_PART_REFS", 10)


async def site_with_many_refs(folder, **limits):
    site = await start(folder, transfer_piece_bytes=PIECE_BYTES, **limits)
    await site.refcas.commit(ID, update(*NAMES))
    return site


class Channel:
    """Calls a site's Ref-CAS as another process would, and notes the size of each reply."""

    def __init__(self, site):
        self.methods = methods_of(rpc.SERVICE, rpc.RefCasMethods(site.refcas, site.runtime))
        self.reply_bytes = []

    async def call(self, path, request, reply_type):
        reply = (await self.methods[path].call(None, request)).SerializeToString()
        self.reply_bytes.append(len(reply))
        return reply_type.FromString(reply)


async def test_a_state_reaches_another_process_in_small_pieces(tmp_path):
    site = await site_with_many_refs(tmp_path)
    channel = Channel(site)
    remote = rpc.RemoteRefCas(channel, site.runtime)
    expected = (await site.state()).to_checkpoint()
    assert len(expected.refs) == len(NAMES)
    read, loaded = await asyncio.gather(remote.read(ID, 0), remote.load(ID))
    assert read.snapshot.to_checkpoint() == loaded.to_checkpoint() == expected
    assert max(channel.reply_bytes) < 2 * PIECE_BYTES < expected.ByteSize() / 5


async def test_an_abandoned_transfer_keeps_its_place_only_for_a_while(tmp_path):
    site = await site_with_many_refs(tmp_path, transfers_max=1, transfer_idle_seconds=0)
    transfers = StateTransfers(site.runtime)
    abandoned = await transfers.first_piece(await site.state())
    await asyncio.sleep(0.01)
    with pytest.raises(Unavailable, match="cut short"):
        await transfers.next_piece(abandoned.transfer_id)
    assert (await transfers.first_piece(await site.state())).transfer_id


async def test_the_transfers_under_way_are_bounded(tmp_path):
    site = await site_with_many_refs(tmp_path, transfers_max=1)
    transfers = StateTransfers(site.runtime)
    reply = await transfers.first_piece(await site.state())
    with pytest.raises(Unavailable, match="too many"):
        await transfers.first_piece(await site.state())
    assert not (await transfers.first_piece(State.empty("small"))).transfer_id
    assert (await transfers.next_piece(reply.transfer_id)).snapshot.refs


async def test_a_stored_checkpoint_is_decoded_in_small_pieces(tmp_path):
    state = await (await site_with_many_refs(tmp_path)).state()
    stored = envelope.wrap_parts(state.checkpoint_parts())

    class Pieces(list):
        MergeFromString = list.append

    pieces = envelope.unwrap_large(Pieces, stored, "it")
    assert b"".join(pieces) == state.to_checkpoint().SerializeToString()
    assert max(map(len, pieces)) < 2 * PIECE_BYTES < len(stored) / 5


async def test_damage_is_judged_alike_in_pieces_and_whole(tmp_path):
    state = await (await site_with_many_refs(tmp_path)).state()
    stored = envelope.wrap(state.to_checkpoint())

    def outcome(unwrap, data):
        try:
            return unwrap(pb.Checkpoint, data, "it")
        except (DataLoss, FailedPrecondition) as error:
            return type(error)

    samples = [stored, stored[:-1], stored + b"\x80", bytes(len(stored)), b"\xff" * len(stored)]
    for bit in [*range(16 * 8), *random.Random(0).sample(range(len(stored) * 8), 50)]:
        damaged = bytearray(stored)
        damaged[bit // 8] ^= 1 << bit % 8
        samples.append(bytes(damaged))
    for data in samples:
        assert outcome(envelope.unwrap_large, data) == outcome(envelope.unwrap, data)
    assert outcome(envelope.unwrap_large, stored) == state.to_checkpoint()
