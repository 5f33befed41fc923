"""Replacing text in a commit, and landing replacements on a branch that others edit too."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument
from ravenna.git.lfs import Pointer
from tests.support.gated import Gated
from tests.support.server import RAVENNA, Work, run

CODE = b"def area(width, height):\n\treturn width * height\n\n\ndef greet(name):\n\tprint('hello', name)\n"
LINES = "".join(f"line {number} is old\n" for number in range(16))


def start(server, name, files, **options):
    server.client.create_repository(name)
    return server.client.commit(name, "main", "start", put=files, **options).commit


def replacing(number):
    return [("file", f"line {number} is old", f"line {number} is new")]


def test_replacements_mix_with_other_changes_in_one_atomic_commit(server, name):
    client = server.client
    tip = start(
        server, name, {"old.py": CODE, "gone": "x", "latin": b"caf\xe9\r\nth\xe9"}, modes={"old.py": "100755"}
    )
    changes = {"rename": {"old.py": "new.py"}, "delete": "gone", "put": {"added": "one two"}}
    replacements = [
        ("new.py", "hello", "hi"),
        ("new.py", "'hi', ", ""),
        ("added", "two", "2"),
        ("latin", b"th\xe9", b"\xff"),
    ]

    with pytest.raises(FailedPrecondition, match="'added' has 0 matches"):
        client.commit(name, "main", "m", replace=[*replacements, ("added", "two", "3")], **changes)
    assert client.resolve(name, "main").commit == tip

    client.commit(name, "main", "m", replace=replacements, **changes)
    modes = {entry.path: entry.mode for entry in client.list_tree(name, "main")}
    assert modes == {"added": "100644", "latin": "100644", "new.py": "100755"}
    assert client.read_file(name, "main", "new.py") == CODE.replace(b"'hello', ", b"")
    assert client.read_file(name, "main", "added") == b"one 2"
    assert client.read_file(name, "main", "latin") == b"caf\xe9\r\n\xff"


def test_a_replacement_that_does_not_fit_says_why(server, name):
    files = {"code": CODE, "dos": b"a\r\nb\r\n", "same": "x\naaa\n", "dir/file": "x", "link": "code"}
    start(server, name, files, modes={"link": "120000"})
    for path, old, words in [
        ("code", "def ", "2 matches of the old text, at lines 1, 5;"),
        ("same", "aa", "2 matches of the old text, at lines 2, 2;"),
        (
            "code",
            "    print('hello', name)",
            "line 6, which differs only in whitespace: '\\tprint('hello', name)'",
        ),
        ("code", "def greet(nmae):\n\tprint('hullo'", "nearest is at line 5: 'def greet(name):\\n\\tprint("),
        ("dos", "a\nb", "line 1, which differs only in its line ends (the file has CRLF)"),
        ("code", "zzzz", "nothing in the file is like it"),
        ("dir", "x", "is a folder"),
        ("absent", "x", "does not exist"),
        ("link", "code", "is a symlink"),
    ]:
        with pytest.raises(FailedPrecondition) as refusal:
            server.client.commit(name, "main", "m", replace=[(path, old, "new")])
        assert words in str(refusal.value)
    with pytest.raises(InvalidArgument, match="cannot be empty"):
        server.client.commit(name, "main", "m", replace=[("code", "", "new")])


def test_the_command_and_json_replace_and_patch(server, name):
    start(server, name, {"file": b"-a \\x41 \xe9\nb\nc\n"})
    patch = b"--- a/file\n+++ b/file\n@@ -2,2 +2,2 @@\n b\n-c\n+d\n"
    command = [
        *RAVENNA,
        "commit",
        name,
        "-m",
        "m",
        "--replace",
        "file",
        "-a \\x41 \udce9",
        "--b=\udcff",
        "--patch",
        "-",
    ]
    run(*command, env={**server.env, "RAVENNA_DATA": str(server.data)}, stdin=patch)
    assert server.client.read_file(name, "main", "file") == b"--b=\xff\nb\nd\n"

    changes = [
        {"path": "file", "replace": {"oldText": "d", "newText": "c"}},
        {"patchText": patch.decode().replace("d", "é")},
    ]
    status, answer = server.call("Changes/Commit", name=name, message="m", changes=changes)
    assert status == 200, answer
    assert server.client.read_file(name, "main", "file") == b"--b=\xff\nb\n\xc3\xa9\n"


def test_converted_files_are_edited_in_the_stored_form_or_in_that_of_a_clone(server, name, tmp_path):
    client = server.client
    attributes = (
        "dos text eol=crlf\nwide working-tree-encoding=UTF-16LE\nlatin working-tree-encoding=ISO-8859-1\n"
        "big* filter=lfs -text\n"
    )
    files = {
        "dos": "a\r\nb\r\nc\r\n",
        "wide": "é\nb\n".encode("utf-16-le"),
        "latin": b"\x1b\xe9 b c\n",
        "big": "a\nb\n",
    }
    start(server, name, {".gitattributes": attributes, **files})
    replacements = [
        ("dos", "a\r\nb", "A\r\nB"),
        ("dos", "B\nc", "B\nC"),
        ("wide", "é", "ż"),
        ("big", "a", "A"),
    ]
    client.commit(name, "main", "m", replace=[*replacements, ("latin", "b", b"\xe8")], land=True)
    patch = (
        "--- a/big\n+++ b/big\n@@ -1,2 +1,2 @@\n A\n-b\n+B\n"
        "--- /dev/null\n+++ b/big2\n@@ -0,0 +1 @@\n+new\n"
        "--- a/dos\n+++ b/dos\n@@ -2,2 +2,3 @@\n B\r\n C\r\n+D\r\n"
        "--- a/wide\n+++ b/wide\n@@ -1,2 +1,1 @@\n ż\n-b\n"
    )
    client.commit(name, "main", "m", patch=patch, replace=[("latin", "c", "à")])

    assert client.read_file(name, "main", "dos") == b"A\nB\nC\nD\n"
    assert client.read_file(name, "main", "big") == Pointer.to(b"A\nB\n").encode()
    assert client.read_file(name, "main", "big2") == Pointer.to(b"new\n").encode()
    clone = Work.clone(server.url(name), tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert not clone.git("status", "--porcelain")
    assert {path: (clone.path / path).read_bytes() for path in files} == {
        "dos": b"A\r\nB\r\nC\r\nD\r\n",
        "wide": "ż\n".encode("utf-16-le"),
        "latin": b"\x1b\xe9 \xe8 \xe0\n",
        "big": b"A\nB\n",
    }


def test_agents_that_edit_neighbouring_lines_all_land(anywhere, name):
    client = anywhere.client
    start(anywhere, name, {"file": LINES})

    def land(number):
        return client.commit(name, "main", f"line {number}", replace=replacing(number), land=True).commit

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(land, range(16)))) == 16
    assert client.read_file(name, "main", "file").decode() == LINES.replace("old", "new")
    with pytest.raises(FailedPrecondition, match=r"0 matches.*'line 3 is new'"):
        land(3)


def test_a_replacement_does_not_let_a_landing_overwrite_what_it_has_not_seen(server, name):
    tip = start(server, name, {"file": LINES, "dir/other": "x"})
    recreate = "--- /dev/null\n+++ b/dir/other\n@@ -0,0 +1 @@\n+y\n"
    for changes in [
        {"put": {"file": "line 0 is old"}},
        {"put": {"dir/other": "y"}},
        {"delete": "dir", "patch": recreate},
    ]:
        with pytest.raises(FailedPrecondition, match="may only add"):
            server.client.commit(name, "main", "m", replace=replacing(0), land=True, **changes)
    assert server.client.resolve(name, "main").commit == tip


def test_a_merge_queue_makes_each_edit_on_the_entries_before_it(server, name, tmp_path):
    gated = Gated(server, name)
    client = server.client
    first = gated.join("file", LINES)
    gated.report(gated.candidate(1), "success")
    gated.result(first)

    def join(message, **changes):
        return client.commit(name, "main", message, land=True, wait=False, **changes).entry_id

    patch = "--- a/file\n+++ b/file\n@@ -15,2 +15,2 @@\n line 14 is old\n-line 15 is old\n+line 15 is new\n"
    entries = [join("0", replace=replacing(0)), join("1", replace=replacing(1)), join("15", patch=patch)]
    too_late = join("0 again", replace=[("file", "line 0 is old", "line 0 is mine")])
    gated.report(gated.candidate(3), "success")

    assert [gated.result(entry).outcome for entry in entries] == ["committed"] * 3
    assert "0 matches" in gated.result(too_late).reason
    assert client.read_file(name, "main", "file").decode().count("new") == 3
    clone = Work.clone(server.url(name), tmp_path / "clone")
    assert "ravenna-changes" not in clone.git("log", "--format=raw")
    assert not client.check(name).problems
