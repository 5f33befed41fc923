"""Damage to what a log has stored: flipped bits, and blobs that are missing from its archive."""

import zlib

import pytest

from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import FORMAT, unwrap, wrap, wrap_parts
from ravenna.recovery.completeness import find_problem
from ravenna.refcas.archive import Archive, ArchiveDamaged
from tests.support.garbage import BASE, DAY, gc, let_a_compactor_run, let_days_pass, start

RECORD = pb.NameEntry(repository_id="0123456789abcdef")


def flips(data):
    for at in range(len(data)):
        for bit in range(8):
            yield data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


@pytest.mark.parametrize("data", [wrap(RECORD), wrap_parts([RECORD])])
def test_every_flipped_bit_of_a_record_is_damage(data):
    assert unwrap(pb.NameEntry, data, "it") == RECORD
    for flipped in flips(data):
        with pytest.raises(DataLoss, match="it is corrupt"):
            unwrap(pb.NameEntry, flipped, "it")


@pytest.mark.parametrize("format", [1, 2])
def test_no_flipped_bit_of_an_older_record_is_misread_or_taken_for_a_newer_format(format):
    body = RECORD.SerializeToString()
    data = pb.Envelope(format=format, crc32=zlib.crc32(body), body=body).SerializeToString()
    assert unwrap(pb.NameEntry, data, "it") == RECORD
    for flipped in flips(data):
        try:
            assert unwrap(pb.NameEntry, flipped, "it") == RECORD
        except DataLoss:
            continue


def test_a_sound_record_of_a_newer_format_asks_for_an_upgrade():
    newer = pb.Envelope(format=FORMAT + 1, crc32=zlib.crc32(b"new", FORMAT + 1), body=b"new")
    with pytest.raises(FailedPrecondition, match="upgrade Ravenna"):
        unwrap(pb.NameEntry, newer.SerializeToString(), "it")


def keys(site, directory):
    return sorted(key for key in site.blobs.blobs if f"/{directory}/" in key)


async def add_segments(site, count):
    for _ in range(count):
        await site.push([(b"refs/heads/" + site.runtime.new_id().encode(), None, BASE[0])])
        await site.refcas.archive()


async def problem(site):
    return await find_problem(site.id, site.log, site.blobs, site.runtime)


@pytest.mark.parametrize("damaged", [b"rot", None], ids=["rot", "loss"])
@pytest.mark.parametrize("place", [-3, -1])
async def test_a_segment_after_the_checkpoint_is_read_from_its_spare_and_mended(tmp_path, place, damaged):
    site = await start(tmp_path)
    await site.refcas.archive_log(site.id, checkpoint=True)
    await add_segments(site, 3)
    key = keys(site, "log")[place]
    sound = site.blobs.blobs.pop(key)
    if damaged:
        site.blobs.blobs[key] = damaged
    await let_a_compactor_run(site, 700)

    assert (await site.new_refcas().load(site.id)).refs.targets == (await site.state()).refs.targets
    assert await problem(site) is None
    [finding] = await site.fsck()
    assert key in finding and "nothing is lost" in finding
    await gc(site, retain=None)
    assert site.blobs.blobs[key] == sound
    assert key.replace("/log/", "/spare/") not in site.blobs.blobs
    assert await site.fsck() == []


@pytest.mark.parametrize("damaged", [b"rot", None], ids=["rot", "loss"])
async def test_with_both_copies_damaged_no_older_state_is_served(tmp_path, damaged):
    site = await start(tmp_path)
    await add_segments(site, 2)
    for key in keys(site, "log")[-1], keys(site, "spare")[-1]:
        del site.blobs.blobs[key]
        if damaged:
            site.blobs.blobs[key] = damaged
    with pytest.raises(ArchiveDamaged, match=r"from a backup.*--roll-back"):
        await site.new_refcas().load(site.id)
    assert (await problem(site)).stops_clones


@pytest.mark.parametrize("serials", ["kept", "absent", "restarted"])
async def test_any_missing_segment_of_the_history_is_found(tmp_path, serials):
    site = await start(tmp_path)
    await add_segments(site, 4)
    if serials == "restarted":  # as after the restore of a backup
        head = await site.log.head(site.id)
        await site.log.trim(site.id, head, head.trimmed, wrap(pb.ArchiveMark()))
    await add_segments(site, 4)
    await gc(site, retain=None)
    for key in keys(site, "spare"):
        del site.blobs.blobs[key]
    for key in keys(site, "log") if serials == "absent" else []:
        records = unwrap(pb.ArchiveSegment, site.blobs.blobs[key], key).records
        site.blobs.blobs[key] = wrap(pb.ArchiveSegment(records=records))

    assert await problem(site) is None
    for key in keys(site, "log")[:8]:
        sound = site.blobs.blobs.pop(key)
        found = await problem(site)
        assert "its history is not whole" in found.text and not found.stops_clones
        site.blobs.blobs[key] = sound


async def test_a_long_history_is_checked_by_reading_two_segments(tmp_path):
    site = await start(tmp_path)
    await add_segments(site, 40)
    version = (await site.state()).version
    before = site.blobs.calls["get"]
    await Archive(site.id, site.blobs, site.runtime).require_history(0, version)
    assert site.blobs.calls["get"] - before == 2


@pytest.mark.parametrize("directory", ["checkpoints", "log"])
async def test_a_gap_before_the_retained_tips_is_found_and_can_be_given_up(tmp_path, directory):
    site = await start(tmp_path, summary_span_versions=2)
    await gc(site, retain=None)
    site.now += 8 * DAY
    await add_segments(site, 4)
    await gc(site, retain=None)  # The history now starts at a checkpoint,
    await gc(site, retain=0)  # and before the tips do.
    assert await problem(site) is None

    del site.blobs.blobs[keys(site, directory)[0 if directory == "checkpoints" else 2]]
    assert "its history is not whole" in (await problem(site)).text
    assert await site.fsck() != []
    await gc(site, retain=0)
    assert (await problem(site), await site.fsck()) == (None, [])


@pytest.mark.parametrize("is_deleted", [False, True], ids=["retention ends", "destroyed"])
async def test_no_spare_outlasts_the_history_in_it(tmp_path, is_deleted):
    site = await start(tmp_path)
    await add_segments(site, 3)
    early_spares = set(keys(site, "spare"))
    assert early_spares
    if is_deleted:
        await site.change(delete=pb.Delete())
    await let_days_pass(site, 60)
    assert early_spares.isdisjoint(keys(site, "spare"))
    if is_deleted:
        assert keys(site, "spare") == []
