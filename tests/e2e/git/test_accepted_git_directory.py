"""An accepted tree with a directory named `.git`: git can fetch it, and the server spreads it no further."""

import io
import zipfile

import pytest

from ravenna.errors import FailedPrecondition, LimitExceeded
from tests.support import flawed, packs
from tests.support.flawed import FILE, FIRST, SECOND, SOUND, WITH_GIT_DIRECTORY

DIRECTORY = b"40000"
ROOT = packs.tree((FILE, b"a", FIRST), (DIRECTORY, b"data", WITH_GIT_DIRECTORY))


@pytest.fixture
def imported(server, name, work):
    """The branch `old` adds `data/.git` to main. Returns its two commits."""
    flawed.write(work, WITH_GIT_DIRECTORY)
    commits = flawed.branch_of(work, "old", SOUND, ROOT)
    work.git("push", "-q", server.url(name), f"{commits[0].hex}:refs/heads/main")
    flawed.follow_advice(server, work.fails("push", server.url(name), "old"))
    work.git("push", "-q", server.url(name), "old")
    return commits


def test_archives_and_raw_files_leave_it_out(server, name, imported):
    archive = zipfile.ZipFile(io.BytesIO(server.request("GET", f"/{name}/archive/old.zip").body))
    assert [path.partition("/")[2] for path in archive.namelist()] == ["", "a", "data/", "data/a"]
    assert b".git" not in server.request("GET", f"/{name}/raw/old/data/?format=json").body
    assert server.request("GET", f"/{name}/raw/old/data/.git/a").status == 404


@pytest.mark.parametrize("how", ["fast-forward", "rebase", "merge"])
def test_it_cannot_land(server, name, work, imported, how):
    client = server.client
    if how != "fast-forward":
        client.commit(name, "main", "other", put={"other": "other"})
    if how == "merge":
        merge = packs.commit(ROOT, *imported)
        flawed.write(work, merge)
        work.git("push", "-q", server.url(name), f"{merge.hex}:refs/heads/old")
    with pytest.raises(FailedPrecondition, match=r"'data/\.git/a' is in a directory named"):
        client.land(name, "main", "old")


def test_the_api_can_delete_it_but_not_move_it(server, name, imported):
    client = server.client
    with pytest.raises(FailedPrecondition, match=r"'moved/\.git/a' is in a directory named"):
        client.commit(name, "old", "move", rename={"data": "moved"})
    client.commit(name, "old", "elsewhere", put={"b": "b"})
    client.commit(name, "old", "delete", delete=["data"])
    assert [entry.path for entry in client.list_tree(name, "old")] == ["a", "b"]


def test_a_delta_on_the_accepted_tree_is_not_accepted_with_it(server, name, imported):
    changed = packs.tree((DIRECTORY, b".git", SOUND), (FILE, b"a", SECOND))
    tip = packs.commit(changed, imported[-1])
    delta = packs.ref_delta(WITH_GIT_DIRECTORY, packs.delta(WITH_GIT_DIRECTORY.data, changed.data))
    pack = packs.pack(packs.whole(tip), packs.whole(SECOND), delta)
    assert (
        f"{changed.hex}: a directory is named" in server.push(name, [(b"refs/heads/b", None, tip)], pack)[0]
    )


def test_milder_flaws_do_not_hide_it_from_the_admin(server, name):
    unsorted = packs.tree((FILE, b"z", FIRST), (DIRECTORY, b".git", SOUND))
    others = [packs.tree((FILE, b"z", FIRST), (FILE, b"%d" % number, FIRST)) for number in range(25)]
    assert min(other.hex for other in others) < unsorted.hex
    pack = packs.pack(*map(packs.whole, [FIRST, SOUND, unsorted, *others]))
    assert "a directory is named '.git'" in server.push(name, [(b"refs/tags/t", None, FIRST)], pack)[0]


def test_a_file_that_is_too_large_to_check_does_not_let_it_land(server, name, work, imported):
    attributes = packs.blob(b"#\n" * (9 * 2**20))
    root = packs.tree((FILE, b".gitattributes", attributes), (DIRECTORY, b"data", WITH_GIT_DIRECTORY))
    tip = packs.commit(root, imported[0])
    flawed.write(work, attributes, root, tip)
    work.git("push", "-q", server.url(name), f"{tip.hex}:refs/heads/large")
    with pytest.raises(LimitExceeded, match="too large to land"):
        server.client.land(name, "main", "large")
