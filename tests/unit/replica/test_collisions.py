"""An id that is stored never comes to mean other bytes, even under a hash that is easy to collide."""

import hashlib
from types import SimpleNamespace

import pytest

from ravenna.git.hashes import SHA1
from ravenna.git.unpack import ReadBudget
from ravenna.packs.read.reader import ObjectReader
from ravenna.refcas import installation
from ravenna.replica.write.stored_ids import OidFilter
from tests.support import packs
from tests.support.checkers import PLACES
from tests.support.garbage import gc, merge_all
from tests.support.packs import blob, commit, ref_delta, snapshot, tree
from tests.support.races import coalesced
from tests.support.site import CALLER, NAME, Site

MAIN, A, B = (b"refs/heads/" + name for name in (b"main", b"a", b"b"))
PADDING = b"a line that makes the file worth a delta\n" * 5
BASE = snapshot(PADDING)
GOOD, EVIL = blob(PADDING + b"GOOD"), blob(PADDING + b"EVIL")
ID = GOOD.oid  # Under the weak hash, both have it.
COLLISION = f"hash collision: another object already has the id {ID.hex()}"


class WeakHash:
    """SHA-1, but blind to the difference between GOOD and EVIL."""

    def __init__(self, data):
        self._data = bytes(data)

    def update(self, data):
        self._data += bytes(data)

    def digest(self):
        return hashlib.sha1(self._data.replace(b"EVIL", b"GOOD")).digest()


@pytest.fixture(params=PLACES)
async def site(request, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(SHA1), "hasher", WeakHash)
    # The compiled checker has a hash of its own. What follows the check is the same for both.
    site = Site(tmp_path, "python", compared_objects_max=2, **PLACES[request.param])
    site.place = request.param
    await installation.pair(site.log, site.blobs, site.runtime)
    assert await site.push([(MAIN, None, BASE[0])], *BASE) == {MAIN: "ok"}
    yield site
    await site.runtime.tasks.wait()


def bringing(ref, file, as_delta=False):
    """The arguments of a push of a new branch with this file."""
    root = tree((b"100644", ref[-1:], SimpleNamespace(oid=ID)))
    entry = ref_delta(BASE[2], packs.delta(BASE[2].data, file.data)) if as_delta else file
    return [(ref, None, commit(root))], commit(root), root, entry


async def content_of_id(site):
    """As a replica that has seen every push reads it, and as a new one does."""
    contents = set()
    for replica in site.replica, site.new_replica():
        repository = await replica.registry.get(CALLER, NAME)
        contents.add((await ObjectReader(repository.locator, ReadBudget(10, 10**6)).read(ID))[1])
    [content] = contents
    return content


@pytest.mark.parametrize("first_as_delta", [False, True])
@pytest.mark.parametrize("second_as_delta", [False, True])
@pytest.mark.parametrize("second_to", ["the same replica", "a replica that is behind", "a new replica"])
async def test_a_later_push_cannot_change_a_stored_object(site, first_as_delta, second_as_delta, second_to):
    replica = site.replica if second_to == "the same replica" else site.new_replica()
    if second_to == "a replica that is behind":
        other = snapshot(b"other")
        await site.push([(b"refs/heads/other", None, other[0])], *other, replica=replica)
    assert await site.push(*bringing(A, GOOD, first_as_delta)) == {A: "ok"}
    assert await site.push(*bringing(B, EVIL, second_as_delta), replica=replica) == {B: COLLISION}
    assert await content_of_id(site) == GOOD.data
    assert len(site.stored_packs()) == len((await site.state()).packs)
    assert await site.push(*bringing(B, GOOD, second_as_delta), replica=replica) == {B: "ok"}


@pytest.mark.parametrize("upkeep", ["merge", "collection"])
async def test_nor_once_workers_have_repacked_it(site, upkeep):
    behind = site.new_replica()
    await site.push([(b"refs/heads/same", None, BASE[0])], *BASE, replica=behind)
    assert await site.push(*bringing(A, GOOD, as_delta=True)) == {A: "ok"}
    await (merge_all(await site.target()) if upkeep == "merge" else gc(site))
    for replica in site.replica, behind:
        assert await site.push(*bringing(B, EVIL), replica=replica) == {B: COLLISION}


async def test_nor_if_it_is_stored_while_the_later_push_uploads(site):
    async def overtake():
        assert await site.push(*bringing(A, GOOD), replica=site.new_replica()) == {A: "ok"}

    site.blobs.once("before upload", overtake)
    assert await site.push(*bringing(B, EVIL)) == {B: COLLISION}
    assert await content_of_id(site) == GOOD.data


async def test_a_large_push_is_uploaded_once_though_an_object_of_it_is_stored_meanwhile(tmp_path):
    site = Site(tmp_path, **PLACES["file"])
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    uploads = []

    async def note_upload():
        uploads.append("again")

    async def overtake():
        assert await site.push(*bringing(A, GOOD), replica=site.new_replica()) == {A: "ok"}
        site.blobs.once("before upload", note_upload)

    site.blobs.once("before upload", overtake)
    assert await site.push(*bringing(B, GOOD)) == {B: "ok"}
    assert uploads == []


async def test_a_good_copy_of_a_damaged_object_is_accepted_and_the_rest_is_still_compared(site):
    [key] = site.stored_packs()
    await site.push(*bringing(A, GOOD))
    damaged = bytearray(site.blobs.blobs[key])
    damaged[20:60] = bytes(40)  # in its first object
    site.blobs.blobs[key] = bytes(damaged)
    assert await site.push(*bringing(B, EVIL), *BASE, replica=site.new_replica()) == {B: COLLISION}
    assert await site.push([(B, None, BASE[0])], *BASE, replica=site.new_replica()) == {B: "ok"}


async def test_of_two_colliding_pushes_that_would_share_a_pack_one_is_refused(site):
    if site.place == "file":  # Such pushes share no pack, so let one follow the other.
        reports = [await site.push(*bringing(A, GOOD)), await site.push(*bringing(B, EVIL))]
    else:
        reports = await coalesced(site, bringing(A, GOOD), bringing(B, EVIL))
    assert reports == [{A: "ok"}, {B: COLLISION}]
    assert await content_of_id(site) == GOOD.data


async def test_a_pack_that_holds_both_is_refused(site):
    assert await site.push(*bringing(A, GOOD), EVIL) == {A: COLLISION}


async def test_a_delta_whose_result_collides_with_its_base_is_refused(site):
    await site.push(*bringing(A, GOOD))
    commands, *entries, _ = bringing(B, EVIL)
    assert await site.push(commands, *entries, ref_delta(GOOD, packs.delta(GOOD.data, EVIL.data))) == {
        B: COLLISION
    }


def test_the_filter_never_forgets_an_id_as_it_grows_and_seldom_invents_one():
    ids = [hashlib.sha1(b"%d" % number).digest() for number in range(100_000)]
    id_filter = OidFilter(expected=0)
    for start in range(0, 50_000, 500):
        id_filter.add(ids[start : start + 500])
    assert len(id_filter.may_hold(ids[:50_000])) == 50_000
    assert len(id_filter.may_hold(ids[50_000:])) < 50
