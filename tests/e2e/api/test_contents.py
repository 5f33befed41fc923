"""Reading with no clone, against what git says of the same repository."""

import base64
import json
import os
import random
import subprocess
import sys

import pytest

from ravenna.client import LimitExceeded, NotFound, RefUpdate
from ravenna.proto import contents_pb2 as api
from tests.support import packs
from tests.support.garbage import MAIN
from tests.support.server import Work, new_name, run

ODD = b"caf\xe9/a\\x41 \n-.txt"
ODD_TEXT = "caf\\xe9/a\\x5cx41 \n-.txt"
POEM = b"".join(b"line %d\n" % n for n in range(40))


@pytest.fixture(scope="module", params=["server", "split"])
def project(request, tmp_path_factory):
    server, work = request.getfixturevalue(request.param), Work(tmp_path_factory.mktemp("project") / "work")
    for path in "a.b", "a/b/c", "a/b.c", "a0", "[id].py":
        work.commit(f"in {path}\n--force\n".encode(), path)
    work.commit(b"odd \xff line\n", os.fsdecode(ODD))
    work.commit(POEM, "poem")
    work.git("tag", "-am", "first", "v1")
    work.git("checkout", "-qb", "agent/7/x")
    work.git("mv", "poem", "a/poem")
    work.commit(POEM + b"diff --git a/x b/x\n", "a/poem")
    work.git("checkout", "-q", "main")
    (work.path / "a0").unlink()
    (work.path / "a0").symlink_to("a.b")
    work.git("add", "a0")
    work.commit(b"\0binary line", "z.bin")
    work.git("merge", "-q", "--no-edit", "agent/7/x")
    work.server, work.name, work.client = server, new_name(), server.client
    work.git("push", server.url(work.name), "main", "agent/7/x", "v1")
    return work


def pages(project, method, key, **fields):
    """In pages of two."""
    items, token = [], ""
    while True:
        status, page = project.server.call(
            f"Contents/{method}", name=project.name, pageSize=2, pageToken=token, **fields
        )
        assert status == 200 and len(page[key]) <= 2, page
        items += page[key]
        if not (token := page["nextPageToken"]):
            return items


def test_revisions_resolve_as_in_git(project):
    short = project.git("rev-parse", "--short", "main~2")
    revisions = "HEAD main v1 v1^{} v1~2 main^2 main^^ main^0 main~ v1^{tree} agent/7/x heads/main"
    for revision in [*revisions.split(), "refs/tags/v1^{commit}", short, f"{short}^"]:
        assert project.client.resolve(project.name, revision).oid == project.git("rev-parse", revision), (
            revision
        )
    found = project.client.resolve(project.name, "v1")
    assert (found.kind, found.ref, found.commit) == ("tag", "refs/tags/v1", project.git("rev-parse", "v1^0"))
    assert found.version == project.client.get_repository(project.name).version
    for revision in "nothing", "main^3", "main~99", "0" * 40, "abcdef0":
        with pytest.raises(NotFound, match="no revision"):
            project.client.resolve(project.name, revision)


def test_trees_and_refs_list_in_pages(project):
    for flags, fields in (["-r"], {"recursive": True}), ([], {}), (["a/"], {"path": "/a/"}):
        rows = run("git", "ls-tree", "-zl", "main", *flags, cwd=project.path).stdout.replace(
            ODD, ODD_TEXT.encode()
        )
        expected = [row.split(None, 4) for row in rows.decode(errors="backslashreplace").split("\0")[:-1]]
        listed = pages(project, "ListTree", "entries", withSizes=True, **fields)
        assert [[e["mode"], e["oid"], e["size"], e["path"]] for e in listed] == [
            [mode, oid, size.replace("-", "0"), path] for mode, _, oid, size, path in expected
        ]
    assert [e.kind for e in project.client.list_tree(project.name, "", "a0")] == ["symlink"]
    listed = pages(project, "ListRefs", "refs")
    assert [f"{ref['oid']} {ref['name']}" for ref in listed] == project.git("show-ref").splitlines()
    refs = project.client.list_refs(project.name, ["refs/heads/a*", "refs/heads/agent/7/x", "refs/tags/v"])
    assert [ref.name for ref in refs] == ["refs/heads/agent/7/x"]


def test_files_come_back_byte_for_byte(project):
    found = project.client.read_files(project.name, "main", ["a/b/c", ODD, ODD_TEXT, "a0", "none", "a.b/c"])
    assert [(file.path, file.content, file.missing) for file in found.files] == [
        ("a/b/c", b"in a/b/c\n--force\n", False),
        *[(ODD_TEXT, b"odd \xff line\n", False)] * 2,
        ("a0", b"a.b", False),
        ("none", b"", True),
        ("a.b/c", b"", True),
    ]
    assert found.commit == project.git("rev-parse", "main")
    _, reply = project.server.call(
        "Contents/ReadFiles", name=project.name, paths=["a0", ODD_TEXT], asText=True
    )
    assert (reply["files"][0]["text"], base64.b64decode(reply["files"][1]["content"])) == (
        "a.b",
        b"odd \xff line\n",
    )
    assert project.server.cli(
        "cat", project.name, "v1", os.fsdecode(b"caf\xe9/a\\x5cx41 \n-.txt"), "poem"
    ).stdout == (b"odd \xff line\n" + POEM)


@pytest.mark.parametrize(
    ("fields", "arguments"),
    [
        ({}, ["main"]),
        ({"firstParent": True}, ["--first-parent", "main"]),
        ({"exclude": "v1"}, ["v1..main"]),
        ({"paths": ["a", "[id].py"]}, ["main", "--", "a", "[id].py"]),
    ],
)
def test_a_log_is_git_s(project, fields, arguments):
    commits = pages(project, "Log", "commits", **fields)
    rows = [
        f"{c['oid']} {c['author']['time']} {c['author']['email']} {c['message'].strip()}" for c in commits
    ]
    assert (
        rows == project.git("log", "--format=%H %aI %ae %s", *arguments).replace("Z ", "+00:00 ").splitlines()
    )


@pytest.mark.parametrize(
    ("base", "revision"), [("main~7", "main"), ("v1", "main"), ("", "main"), ("main", "main")]
)
def test_a_diff_is_git_s(project, base, revision):
    files = pages(project, "Diff", "files", base=base, revision=revision)
    patch = b"".join(f.get("patch", "").encode() or base64.b64decode(f["patchBytes"]) for f in files)
    expected = run(
        "git", "-c", "core.quotePath=false", "diff", base or "main^", revision, cwd=project.path
    ).stdout
    assert (
        patch == expected == project.server.cli("diff", project.name, *filter(None, [base]), revision).stdout
    )
    names = pages(project, "Diff", "files", base=base, revision=revision, namesOnly=True)
    assert [f["path"] for f in names] == [f["path"] for f in files]


def test_a_diff_names_what_became_of_each_file(project):
    files = project.client.diff(project.name, "v1", "main", names_only=True)
    assert [(f.status, f.old_path, f.path, f.old_mode) for f in files] == [
        ("renamed", "poem", "a/poem", "100644"),
        ("type_changed", "", "a0", "100644"),
        ("added", "", "z.bin", ""),
    ]
    assert [f.path for f in project.client.diff(project.name, "", "v1~6")] == ["a.b"]
    bases = project.client.merge_base(project.name, "main^", "agent/7/x").commits
    assert bases == [project.git("rev-parse", "v1^0")]


def test_grep(project):
    found = pages(project, "Grep", "matches", pattern=r"LINE( 3\d)?$", ignoreCase=True)
    assert [(m["path"], m["lineNumber"], m["line"]) for m in found] == [
        *(("a/poem", n + 1, f"line {n}") for n in range(30, 40)),
        (ODD_TEXT, 1, "odd \\xff line"),
    ]
    for paths, expected in (
        (["*.c", "a/b"], ["a/b.c", "a/b/c"]),
        (["[id].py"], ["[id].py"]),
        ([":!a"], ["[id].py", "a.b"]),
    ):
        assert [
            m.path for m in project.client.grep(project.name, "--force", fixed=True, paths=paths)
        ] == expected
    assert project.server.cli("grep", project.name, "in a0", "v1").stdout == b"a0:1:in a0\n"
    assert project.server.cli("grep", project.name, "in a0", check=False).returncode == 1


@pytest.mark.parametrize(
    ("method", "fields", "cause"),
    [
        *(
            ("ReadFiles", {"paths": [path]}, "bad path")
            for path in ("../x", "a/.GIT/x", "a\0", "a\\x00", "", "a/" * 300)
        ),
        ("ReadFiles", {"paths": ["a"]}, "is a folder"),
        ("ListTree", {"path": ".."}, "bad path"),
        ("ListTree", {"pageToken": "rot!"}, "page token"),
        ("Log", {"pageToken": "CAESAXg="}, "page token"),
        ("Log", {"revision": "--output=/tmp/x"}, "looks like an option"),
        ("Log", {"revision": "main^{tree}"}, "must be a commit"),
        ("Diff", {"base": "-p"}, "looks like an option"),
        ("Resolve", {"revision": "main:a"}, "bad revision"),
        ("Resolve", {"version": 10**6}, "no version"),
        ("ListRefs", {"refs": ["--all"]}, "bad ref pattern"),
        ("Grep", {"pattern": "--open-files-in-pager=sh"}, "looks like an option"),
        ("Grep", {"pattern": "(a"}, "missing closing parenthesis"),
        ("Grep", {"pattern": "é" * 900 + "("}, "missing closing parenthesis"),
        ("Grep", {"pattern": "a\nb"}, "newline"),
    ],
)
def test_bad_input_is_named(project, method, fields, cause):
    status, error = project.server.call(f"Contents/{method}", name=project.name, **fields)
    assert (status, error["code"]) == (400, "invalid_argument") and cause in error["message"], error


def test_a_grep_that_would_run_for_ever_is_stopped(start_server, name):
    client = start_server(limits={"query_seconds": 1}).client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"one": "a" * 60 + "!", "many": ("a" * 19 + "!\n") * 100_000})
    for path, cause in ("one", "too many steps|over the limit of 1 s"), ("many", "over the limit of 1 s"):
        with pytest.raises(LimitExceeded, match=cause):
            client.grep(name, "^(a+)+$", paths=[path])


def test_large_files_stream_whether_whole_or_deltas(anywhere, name, work):
    contents = {
        "whole": (data := random.Random(1).randbytes(17 << 20)),
        "delta": data[:-5] + b"other",
        "empty": b"",
    }
    contents["zeros"] = bytes(5 << 20)
    for path, content in contents.items():
        (work.path / path).write_bytes(content)
    work.git("add", ".")
    work.git("commit", "-qm", "large")
    work.git("push", anywhere.url(name), "main")
    _, reply = anywhere.call("Contents/ReadFiles", name=name, paths=[*contents])
    assert [(int(f["size"]), f["omitted"]) for f in reply["files"]] == [
        (len(c), bool(c)) for c in contents.values()
    ]
    assert {f.path: f.content for f in anywhere.client.read_files(name, "main", contents).files} == contents
    with anywhere.grpc() as channel:
        call = channel.unary_stream("/ravenna.v1.Contents/ReadFile", None, api.FileChunk.FromString)
        request = api.ReadFileRequest(name=name, path="delta").SerializeToString()
        chunks = list(call(request, metadata=[("authorization", f"Bearer {anywhere.token}")]))
    assert (chunks[0].file.size, b"".join(chunk.data for chunk in chunks)) == (17 << 20, contents["delta"])
    body, headers = json.dumps({"name": name, "path": "zeros"}), {"Content-Type": "application/json"}
    lines = anywhere.request("POST", "/ravenna.v1.Contents/ReadFile", body, headers).body.splitlines()
    assert b"".join(base64.b64decode(json.loads(line)["data"]) for line in lines) == contents["zeros"]


def test_later_pages_come_from_the_version_of_the_first(anywhere, name):
    client = anywhere.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={f"f{n:04}": "" for n in range(1500)})
    client.update_refs(name, [RefUpdate(ref=f"refs/tags/{n:04}", new="main") for n in range(1500)])
    tree, refs = client.list_tree(name), client.list_refs(name, "refs/tags/*")
    client.commit(name, "main", "m", delete=["f1400", "f1401"])
    client.update_refs(name, [RefUpdate(ref="refs/tags/1400", delete=True)])
    assert (tree.version, len(list(tree)), refs.version, len(list(refs))) == (3, 1500, 3, 1500)


def test_old_modes_and_broken_dates_are_read(server, name):
    file = packs.blob(b"old")
    folder = packs.tree((b"100664", b"file", file))
    root = packs.tree((b"040000", b"folder", folder))
    tip = packs.Obj(
        "commit",
        b"tree %s\nauthor Nobody\ncommitter A <a> 99999999999999999 +9999\n\n\xff" % root.hex.encode(),
    )
    server.push(name, [(MAIN, None, tip)], packs.pack(tip, root, folder, file))
    assert [(e.path, e.mode) for e in server.client.list_tree(name, recursive=True)] == [
        ("folder/file", "100644")
    ]
    assert [(c.author.name, c.committer.time, c.message) for c in server.client.log(name)] == [
        ("Nobody", "", "\\xff")
    ]
    server.client.commit(name, "main", "m", put={"folder/new": "new"})
    assert [e.path for e in server.client.list_tree(name, "", "folder")] == ["folder/file", "folder/new"]


def test_the_commands_print_text_and_json(project):
    def cli(*arguments):
        return project.server.cli(arguments[0], project.name, *arguments[1:]).stdout.decode()

    assert cli("ls", "main", "a") == "a/b.c\na/b/\na/poem\n"
    assert "caf\\xe9/a\\x5cx41 \\x0a-.txt\n" in cli("ls", "-r")
    assert json.loads(cli("ls", "v1", "poem", "--json"))["entries"][0]["size"] == len(POEM)
    assert cli("log", "v1..agent/7/x", "--oneline") == f"{project.git('rev-parse', 'agent/7/x')} change\n"
    assert len(json.loads(cli("log", "-n", "3", "--json"))["commits"]) == 3
    assert cli("diff", "v1..main", "a0", "--name-status") == "type_changed\ta0\n"
    assert cli("resolve", "v1^0") == cli("merge-base", "v1", "main")
    assert cli("refs", "refs/tags/*") == f"{project.git('rev-parse', 'v1')}\trefs/tags/v1\n"


def test_text_is_read_as_unicode_and_a_name_keeps_its_odd_spaces(server, name):
    client = server.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"a": "“x”\na — É\n", "b": b"\xff\na - \xc3\xa9\n"})
    assert [(m.path, m.line_number) for m in client.grep(name, "[—!]")] == [("a", 2)]
    assert [m.path for m in client.grep(name, "^a . é$", ignore_case=True)] == ["a", "b"]
    made = client.commit(name, "main\u00a0", "m", put={"a": "other"})
    assert client.resolve(name, " main\u00a0").oid == made.commit
    assert [ref.oid for ref in client.list_refs(name, "refs/heads/main\u00a0")] == [made.commit]
    assert len(list(client.diff(name, packs.tree().hex, "main"))) == 2
    full = subprocess.run(
        f"{sys.executable} -m ravenna cat {name} main a --data {server.data} >/dev/full",
        shell=True,
        capture_output=True,
    )
    assert (full.returncode, full.stderr.count(b"\n")) == (1, 1)


def test_a_tree_of_billions_of_paths_is_refused_unless_it_is_narrowed(start_server, name):
    server, objects = start_server(limits={"diff_paths_max": 5000}), [packs.blob(b"")]
    for depth in range(10):
        objects.append(
            packs.tree(*((b"40000" if depth else b"100644", b"%d" % n, objects[-1]) for n in range(10)))
        )
    server.push(name, [(MAIN, None, tip := packs.commit(objects[-1]))], packs.pack(tip, *objects))
    with pytest.raises(LimitExceeded, match="too many paths"):
        server.client.diff(name, "", "main")
    assert len(list(server.client.diff(name, "", "main", paths=["1/2/3/4/5/6/7/8"]))) == 100


def test_a_wide_folder_is_read_once_for_all_of_its_files(server, name):
    file, paths = packs.blob(b"x"), [f"{n:060}" for n in range(60_000)]
    root = packs.tree(*((b"100644", path.encode(), file) for path in paths))
    server.push(name, [(MAIN, None, tip := packs.commit(root))], packs.pack(tip, root, file))
    assert [found.content for found in server.client.read_files(name, "", paths[::60]).files] == [b"x"] * 1000
