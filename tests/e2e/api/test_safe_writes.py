"""An API write overwrites nothing unseen, takes its bytes exactly, and can always be checked out."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import FailedPrecondition
from ravenna.git import checkout
from tests.support import packs
from tests.support.edits import nested
from tests.support.server import ROOT, Work, run

FILE, SYMLINK = b"100644", b"120000"


@pytest.fixture
def client(server, name):
    server.client.create_repository(name)
    files = {"a": "a", "folder/b": "b", "link": "a"}
    server.client.commit(name, "main", "first", put=files, modes={"link": "120000"})
    return server.client


@pytest.mark.parametrize(
    "change",
    [
        {"put": {"new": "", "a": "mine"}},
        {"delete": ["a"]},
        {"delete": ["folder"]},
        {"delete": ["folder"], "put": {"folder": ""}},
        {"rename": {"a": "moved"}},
        {"delete": ["a"], "rename": {"folder/b": "a"}},
        {"modes": {"a": "100755"}},
    ],
)
def test_a_landing_that_touches_a_file_needs_a_base(client, name, change):
    tip = client.resolve(name).oid
    with pytest.raises(FailedPrecondition, match=r"exists on the branch.*`expected`.*--expect"):
        client.commit(name, "main", "m", land=True, **change)
    assert client.resolve(name).oid == tip
    assert client.commit(name, "main", "m", land=True, expected=tip, **change).outcome == "committed"


def test_of_landings_that_add_one_file_with_no_base_one_wins_and_can_be_repeated(client, name):
    def add(text):
        try:
            return client.commit(name, "main", "m", put={"folder/new": text}, land=True).outcome
        except FailedPrecondition:
            return "refused"

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(add, "abcdef"))
    assert sorted(outcomes) == ["committed"] + ["refused"] * 5
    winner = "abcdef"[outcomes.index("committed")]
    assert (client.read_file(name, "main", "folder/new"), add(winner)) == (winner.encode(), "unchanged")


def test_json_names_the_field_for_text_and_takes_the_output_of_base64(server, client, name):
    def commit(content):
        changes = [{"path": "x", "text": ""}, {"path": "y", "content": content}]
        return server.call("Changes/Commit", name=name, message="m", changes=changes)

    message = "`changes[1].content` is not base64; to send plain text, use `text` in place of `content`"
    assert commit("import os\n") == (400, {"code": "invalid_argument", "message": message})
    assert commit(5)[0] == 400
    data = random.Random(1).randbytes(200)
    assert commit(run("base64", stdin=data).stdout.decode())[0] == 200
    assert client.read_file(name, "main", "y") == data


def test_content_for_a_symlink_needs_a_mode(client, name):
    with pytest.raises(FailedPrecondition, match="'link' is a symlink"):
        client.commit(name, "main", "m", put={"link": "text"})
    for mode in "120000", "100644":
        client.commit(name, "main", "m", put={"link": "folder"}, modes={"link": mode})
        assert {entry.path: entry.mode for entry in client.list_tree(name)}["link"] == mode


def long_path(length):
    return ("d" * 199 + "/") * 20 + "f" * (length - 4000)


# Each is at a limit, or just past it.
ENTRIES = {
    "longest name": ("n" * 255, FILE, b""),
    "long name": ("n" * 256, FILE, b""),
    "long name in UTF-8": ("é" * 128, FILE, b""),
    "long name of a folder": ("n" * 256 + "/file", FILE, b""),
    "longest path": (long_path(4095), FILE, b""),
    "long path": (long_path(4096), FILE, b""),
    "longest target": ("new", SYMLINK, b"t" * 4095),
    "long target": ("new", SYMLINK, b"t" * 4096),
    "empty target": ("new", SYMLINK, b""),
    "target with a NUL": ("new", SYMLINK, b"a\0b"),
    "encoding": (".gitattributes", FILE, b"# * working-tree-encoding\n*.x working-tree-encoding=UTF-16\n"),
    "encoding with no value": (".gitattributes", FILE, b"* working-tree-encoding\n"),
}


def git_checks_out(work, objects):
    """Whether git writes the first object's files, and then finds them unchanged."""
    work.git("index-pack", "--stdin", stdin=packs.pack(*dict.fromkeys(objects)))
    done = run("git", "checkout", "-q", objects[0].hex, cwd=work.path, check=False)
    return not (done.returncode or done.stderr or work.git("status", "--porcelain"))


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_write_is_taken_just_if_git_can_check_it_out(server, name, work, entry):
    path, mode, content = ENTRIES[entry]
    base = packs.snapshot(b"base")
    tree = nested({"file": (FILE, b"base"), path: (mode, content)})
    head = packs.commit(tree[0], base[0])
    objects = [head, *tree, *base]
    can_check_out = git_checks_out(work, objects)
    assert can_check_out == (entry.startswith("longest") or entry == "encoding")

    client = server.client
    branches = [(b"refs/heads/" + branch, None, base[0]) for branch in (b"api", b"queue", b"ff", b"moved")]
    server.push(name, [*branches, (b"refs/heads/topic", None, head)], packs.pack(*dict.fromkeys(objects)))
    client.commit(name, "moved", "m", put={"other": ""})
    change = {"put": {path: content}, "modes": {path: mode.decode()}}
    for write in (
        lambda: client.commit(name, "api", "m", **change),
        lambda: client.commit(name, "queue", "m", land=True, **change),
        lambda: client.land(name, "ff", "topic"),
        lambda: client.land(name, "moved", "topic"),
    ):
        if can_check_out:
            assert client.read_file(name, write().commit, path) == content
        else:
            with pytest.raises(FailedPrecondition, match="which git cannot check out"):
                write()
    # A fault that was pushed holds up no other change, and can be repaired.
    client.commit(name, "topic", "m", put={"other": ""})
    client.commit(name, "topic", "m", delete=[path])


def test_a_mode_or_a_rename_cannot_make_what_git_cannot_check_out(server, client, name, tmp_path):
    client.commit(
        name, "main", "m", put={"empty": "", "large": "x" * 5000, long_path(checkout.PATH_BYTES_MAX): ""}
    )
    for change in (
        {"modes": {"empty": "120000"}},
        {"modes": {"large": "120000"}},
        {"rename": {"d" * 199: "d" * 200}},
    ):
        with pytest.raises(FailedPrecondition, match="which git cannot check out"):
            client.commit(name, "main", "m", **change)
    assert Work.clone(server.url(name), tmp_path / "clone").git("status", "--porcelain") == ""


def test_the_guides_curl_function_fails_on_a_conflict_and_on_an_error(server, client, name):
    [function] = re.findall(r"^call\(\) \{.*?^\}", (ROOT / "docs/agents.md").read_text(), re.M | re.S)
    client.commit(name, "topic", "m", put={"a": "theirs"})
    client.commit(name, "main", "m", put={"a": "ours"})
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token}
    for revision, status, said in (
        ("topic", 1, b'["a"]'),
        ("none", 1, b"not_found"),
        ("main", 0, b"unchanged"),
    ):
        script = f"""{function}\ncall Changes/Land '{{"name": "{name}", "revision": "{revision}"}}'"""
        done = run("sh", "-c", script, env=env, check=False)
        assert (done.returncode, said in done.stdout + done.stderr) == (status, True)
