"""A delete that hung and was sent again may still arrive. It must not take what recovery has written."""

import copy

from ravenna.packs.store.workspace import ignore_progress
from ravenna.recovery.backup.restoring import restore_backup
from ravenna.recovery.restore import restore
from ravenna.refcas.archive import SEGMENTS
from tests.support.garbage import BASE, MAIN, OLD, B, start
from tests.support.memory import MemoryBlobs
from tests.support.site import Site
from tests.unit.recovery.test_backup import Target, back_up, restored


class LateDeletes(MemoryBlobs):
    """A copy of a store, in which each plain delete takes effect once more at `let_arrive`."""

    def __init__(self, original):
        super().__init__()
        self.blobs = dict(original.blobs)
        self._modified = dict(original._modified)
        self._under_way = []

    async def delete(self, key):
        self._under_way.append(key)
        await super().delete(key)

    def let_arrive(self):
        for key in self._under_way:
            self.blobs.pop(key, None)


def new_site_on(store, folder):
    site = Site(folder)
    site.runtime.randomness.seed(2)  # Its installation's id must not be the old one's.
    site.blobs.inner = store
    return site


def keys_in(store, directory):
    return sorted(key for key in store.blobs if f"/{directory}/" in key)


async def test_a_blob_that_a_backup_has_repaired_stays(tmp_path):
    site = await start(tmp_path)
    first = Target()
    await back_up(site, first)
    store = LateDeletes(first.inner)
    store.blobs[keys_in(store, "packs")[0]] = b"cut short"

    await back_up(site, Target(store))
    store.let_arrive()
    assert await (await restored(site, Target(store))).refs() == {MAIN: BASE[0].oid}


async def test_the_archive_of_a_restored_backup_keeps_what_replaces_an_unfinished_runs_segment(tmp_path):
    site = await start(tmp_path)
    finished = Target()
    await back_up(site, finished)
    await site.push([(B, None, OLD[0])], *OLD)
    later = Target(copy.deepcopy(finished.inner))
    await back_up(site, later)
    store = LateDeletes(later.inner)
    store.blobs |= finished.inner.blobs  # The later run has left its blobs, but not its manifest.
    left_segments = keys_in(store, SEGMENTS)

    new = new_site_on(store, tmp_path)
    await restore_backup(new.log, new.blobs, new.runtime, ignore_progress)
    await new.push([(B, None, OLD[0])], *OLD)
    await new.refcas.archive()
    store.let_arrive()
    assert keys_in(store, SEGMENTS) == left_segments


async def test_a_roll_back_keeps_the_segment_that_records_it(tmp_path):
    site = await start(tmp_path)
    await site.refcas.archive()
    first_packs = keys_in(site.blobs.inner, "packs")
    await site.push([(B, None, OLD[0])], *OLD)
    await site.refcas.archive()
    store = LateDeletes(site.blobs.inner)
    for key in {*keys_in(store, "packs")} - {*first_packs}:
        del store.blobs[key]
    segments = keys_in(store, SEGMENTS)

    new = new_site_on(store, tmp_path)
    result = await restore(new.log, new.blobs, new.runtime, ignore_progress, roll_back=True)
    assert "is rolled back" in result.notes[0]
    store.let_arrive()
    assert keys_in(store, SEGMENTS) == segments
    assert await new.refs() == {MAIN: BASE[0].oid}
