"""Flawed objects that the admin accepts by id: what gets in, what never does, and all that comes after."""

import os

import pytest

from ravenna.errors import InvalidArgument, LimitExceeded
from tests.support import flawed, packs
from tests.support.flawed import FILE, FILE_TWICE, FIRST, SECOND, THIRD, UNSORTED
from tests.support.server import Work, new_name

MAIN = b"refs/heads/main"


def push_tree(server, name, root, ref=MAIN):
    """Push one commit of a tree, and return "ok" or the reason why not."""
    tip = packs.commit(root)
    data = packs.pack(*map(packs.whole, [tip, root, *flawed.PARTS]))
    return server.push(name, [(ref, None, tip)], data)[1][ref]


def import_every_flaw(server, name, work):
    oids = flawed.every_flaw(work)
    flawed.follow_advice(server, work.fails("push", "--mirror", server.url(name)))
    assert server.client.get_repository(name).accepted_objects == oids
    work.git("push", "-q", "--mirror", server.url(name))


def contents(repository):
    """The refs, and every object that they reach. It fails if one is missing."""
    return repository.git("for-each-ref"), sorted(
        repository.git("rev-list", "--objects", "--all").split("\n")
    )


def test_the_refusals_command_lets_a_history_in_and_it_comes_out_whole(anywhere, name, work, tmp_path):
    def clone(of):
        return contents(Work.clone(anywhere.url(of), tmp_path / os.urandom(4).hex(), "--mirror"))

    client = anywhere.client
    import_every_flaw(anywhere, name, work)
    expected = contents(work)
    assert clone(name) == expected

    # Deleted work makes the fork and the collection rewrite the packs.
    client.commit(name, "gone", "garbage", put={"x": "x"}, start="main")
    work.git("push", "-q", anywhere.url(name), ":gone")
    fork = client.fork_repository(name, new_name())
    assert fork.accepted_objects == client.get_repository(name).accepted_objects
    assert not client.compact(name).problems
    assert not client.collect_garbage(name, retain_seconds=0, now=True).problems
    for each in name, fork.name:
        assert not client.check(each).problems
        assert clone(each) == expected


def test_every_commit_can_be_read_and_built_on(server, name, work, tmp_path):
    client = server.client
    import_every_flaw(server, name, work)
    commits = work.git("rev-list", "main").split()
    assert [commit.oid for commit in client.log(name, "main")] == commits
    for commit in commits:
        list(client.list_tree(name, commit))
        client.diff(name, commits[-1], commit)
        assert server.request("GET", f"/{name}/archive/{commit}.zip").status == 200
    assert [entry.path for entry in client.list_tree(name, "main", "unsorted")] == [
        f"unsorted/{entry}" for entry in "abc"
    ]
    agent = Work.clone(server.url(name), tmp_path / "agent")
    assert client.read_file(name, "main", "twice/a") == (agent.path / "twice/a").read_bytes()

    client.commit(name, "topic", "one", put={"unsorted/bb": "new"}, start="main")
    client.commit(name, "main", "two", put={"unsorted/d": "new", "twice/b": "new"})
    client.land(name, "main", "topic")
    agent.commit(b"new", "unsorted/0")
    agent.git("push", "-q", "origin", "HEAD:refs/land/main")
    agent.git("fetch", "-q")
    assert agent.git("ls-tree", "--name-only", "origin/main:unsorted").split() == [
        "0",
        "a",
        "b",
        "bb",
        "c",
        "d",
    ]
    assert agent.git("ls-tree", "--name-only", "origin/main:twice").split() == ["a", "b"]


@pytest.mark.parametrize("which", ["server", "python_server"])
def test_a_fetch_brings_both_files_of_one_name(request, which, name, work, tmp_path):
    server = request.getfixturevalue(which)
    first, second = flawed.branch_of(work, "main", flawed.SOUND, FILE_TWICE)
    work.git("push", "-q", server.url(name), f"{first.hex}:refs/heads/main")
    clone = Work.clone(server.url(name), tmp_path / "clone", "--mirror")
    server.client.accept_objects(name, [FILE_TWICE.hex])
    work.git("push", "-q", server.url(name), "main")
    clone.git("fetch", "-q")
    assert clone.git("rev-parse", "main") == second.hex
    assert [clone.git("cat-file", "blob", blob.hex) for blob in (SECOND, THIRD)] == ["second", "third"]


def test_an_export_and_a_restore_keep_them(start_server, name, work, tmp_path):
    server = start_server()
    import_every_flaw(server, name, work)
    accepted = server.client.get_repository(name).accepted_objects
    server.stop()
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    server.cli("export", name, tmp_path / "out.git")
    assert contents(Work(tmp_path / "out.git")) == contents(work)
    server.cli("restore", "--yes")
    server.start()
    assert server.client.get_repository(name).accepted_objects == accepted
    assert not server.client.check(name).problems


@pytest.mark.parametrize("case", flawed.HARMFUL)
def test_what_harms_a_client_cannot_be_accepted(server, name, case):
    root, file = flawed.HARMFUL[case]
    server.client.create_repository(name)
    server.client.accept_objects(name, [(file or root).hex])
    refusal = push_tree(server, name, root)
    assert "unsafe" in refusal and "accept-objects" not in refusal


def test_only_the_named_object_is_accepted_and_only_until_it_is_withdrawn(server, name):
    server.client.create_repository(name)
    server.client.accept_objects(name, [UNSORTED.hex])
    assert f"accept-objects {name} {FILE_TWICE.hex}`" in push_tree(server, name, FILE_TWICE)
    assert push_tree(server, name, UNSORTED) == "ok"
    assert UNSORTED.hex in server.cli("repo", "show", name).stdout.decode()
    server.cli("repo", "accept-objects", name, UNSORTED.hex, "--withdraw")
    assert "not in order" in push_tree(server, name, UNSORTED, b"refs/heads/again")
    assert not server.client.check(name).problems


def test_a_stored_file_is_judged_when_it_becomes_gitattributes(server, name):
    assert push_tree(server, name, flawed.SOUND) == "ok"
    root = packs.tree((FILE, b".gitattributes", flawed.LONG_ATTRIBUTES))
    tip = packs.commit(root)
    push = [(b"refs/heads/b", None, tip)], packs.pack(packs.whole(tip), packs.whole(root))
    flawed.follow_advice(server, server.push(name, *push)[0])
    assert server.push(name, *push)[0] == "ok"


def test_a_large_pack_with_many_flaws_is_judged_the_same(server, name):
    trees = [packs.tree((FILE, b"z", FIRST), (FILE, b"%d" % number, FIRST)) for number in range(25)]
    large = packs.blob(os.urandom(2 * 2**20))
    push = [(b"refs/tags/t", None, large)], packs.pack(*map(packs.whole, [FIRST, large, *trees]))
    for words in "24 more objects have flaws", "and 4 more with flaws":
        refusal = server.push(name, *push)[0]
        assert words in refusal
        flawed.follow_advice(server, refusal)
    assert server.push(name, *push)[0] == "ok"


def test_bad_lists_are_refused(server, name):
    client = server.client
    client.create_repository(name)
    for oids, words in ([], "at least one"), (["abc123"], "not a full sha1 id"), (["1" * 64], "not a full"):
        with pytest.raises(InvalidArgument, match=words):
            client.accept_objects(name, oids)
    with pytest.raises(InvalidArgument, match="not among"):
        client.accept_objects(name, ["1" * 40], withdraw=True)
    client.accept_objects(name, [f"{number:040x}" for number in range(1000)])
    with pytest.raises(LimitExceeded):
        client.accept_objects(name, ["f" * 40])
