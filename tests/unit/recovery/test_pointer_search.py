"""The search of a torn copy for LFS pointers finds those of old commits, or says that it could not."""

from threading import Event

import pytest

from ravenna.errors import LimitExceeded
from ravenna.git.lfs import Pointer
from ravenna.limits import Limits
from ravenna.packs.store.stored import PARTS
from ravenna.recovery.pointers import find_pointers, stored_pointers
from tests.support import packs
from tests.support.garbage import MAIN
from tests.support.packs import blob, commit, tree
from tests.support.site import CALLER, NAME, Site

FILE, FOLDER = b"100644", b"40000"
RULES = blob(b"*.bin filter=lfs\n")


def pointer_file(digit):
    return blob(b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 5\n" % (digit * 64))


TRACKED, UNTRACKED = Pointer("a" * 64, 5), Pointer("b" * 64, 5)
TRACKED_FILE, UNTRACKED_FILE = pointer_file(b"a"), pointer_file(b"b")
INNER = tree((FILE, b"f.bin", TRACKED_FILE), (FILE, b"f.txt", UNTRACKED_FILE))
LARGE = tree(*((FILE, b"%03d" % number, RULES) for number in range(100)))
OLD_ROOT = tree((FILE, b".gitattributes", RULES), (FOLDER, b"a", INNER), (FOLDER, b"z", LARGE))
NEW_ROOT = tree((FILE, b".gitattributes", RULES))
OLD = commit(OLD_ROOT)
TIP = commit(NEW_ROOT, OLD)


@pytest.fixture
async def listed(tmp_path):
    site = Site(tmp_path)
    as_delta = packs.ref_delta(UNTRACKED_FILE, packs.delta(UNTRACKED_FILE.data, TRACKED_FILE.data))
    entries = TIP, OLD, NEW_ROOT, OLD_ROOT, INNER, LARGE, RULES, UNTRACKED_FILE, as_delta
    assert await site.push([(MAIN, None, TIP)], *entries) == {MAIN: "ok"}
    repository = await site.replica.registry.get(CALLER, NAME)
    async with site.replica.cache.pinned(site.id, list(repository.state.packs.values()), PARTS) as local:
        yield local


def search(listed, sought, limits=None, stop=None):
    return find_pointers({MAIN: TIP.oid}, listed, "sha1", limits or Limits(), sought, stop)


async def test_old_commits_are_searched_only_for_a_pointer_that_is_sought(listed):
    assert stored_pointers(listed, "sha1") == {TRACKED, UNTRACKED}
    assert search(listed, set()) == {}
    assert search(listed, {TRACKED}) == {TRACKED: (OLD.hex.encode(), b"a/f.bin", False)}
    assert UNTRACKED not in search(listed, {UNTRACKED})


async def test_a_folder_that_cannot_be_searched_hides_no_other_and_is_not_taken_for_sound(listed):
    limits = Limits().replace(metadata_object_bytes_max=len(LARGE.data) - 1)
    assert TRACKED in search(listed, {TRACKED}, limits)
    with pytest.raises(LimitExceeded):
        search(listed, {UNTRACKED}, limits)


async def test_both_searches_can_be_stopped(listed):
    stop = Event()
    stop.set()
    assert (stored_pointers(listed, "sha1", stop), search(listed, {TRACKED}, stop=stop)) == (set(), {})
