"""Patches in a commit, compared with `git apply`."""

import itertools
import os
import random
import re
import shutil
from collections import Counter

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument, LimitExceeded
from tests.support.server import run

NAMES = ["a", "dir/b", "dir/with space", 'qu"ote\t', "caf\udce9", "é/c", "d"]
LINES = [b"one", b"two", b"", b"-- x", b"++ y", b"\xe9", b"\\ z", b"a\rb", b"@@ -1 +1 @@"]
DIFF_FLAGS = [["-U3"], ["-U1"], ["-U1", "-M"], ["-U2", "-C", "--find-copies-harder"], ["-U0"]]
MAIL = b"From: A <a@example.invalid>\nSubject: [PATCH] m\n\n---\n a | 1 +\n\n%s-- \n2.39.0\n\n"
EDIT = b"@@ -1,2 +1,2 @@\n 1\n-2\n+two\n"


def random_lines(randomness, count, end):
    # Many lines repeat, so that a hunk may fit in several places.
    return [randomness.choice([*LINES, b"%d" % randomness.randrange(10**6)]) + end for _ in range(count)]


def random_content(randomness):
    if randomness.random() < 0.15:
        return b"\0" + randomness.randbytes(600)
    lines = random_lines(randomness, randomness.choice([0, 3, 12, 30]), randomness.choice([b"\n", b"\r\n"]))
    return b"".join(lines + lines[:8]) + randomness.choice([b"", b"", b"no newline"])


def edited(randomness, content, edits):
    lines = content.splitlines(keepends=True)
    for _ in range(edits):
        at = randomness.randint(0, len(lines))
        added = random_lines(randomness, randomness.randint(0, 2), b"\r\n" if b"\r\n" in content else b"\n")
        lines[at : at + randomness.randint(0, 1)] = added
    return b"".join(lines)


def changed(randomness, files):
    files = dict(files)
    for path in randomness.sample(sorted(files), 2):
        free_name = randomness.choice([name for name in NAMES if name not in files])
        action = randomness.choice(["edit", "edit", "edit", "end", "rename", "copy", "delete", "create"])
        content = files[path] if action in ("copy", "create") else files.pop(path)
        if action == "edit":
            files[path] = edited(randomness, content, 3)
        elif action == "end":
            files[path] = content[:-1] if content.endswith(b"\n") else content + b"\n"
        elif action == "create":
            files[free_name] = random_content(randomness)
        elif action != "delete":
            files[free_name] = edited(randomness, content, randomness.randint(0, 1))
    return files


def stage(work, files, executable=()):
    """Make the work tree and the index hold just these files, and return their tree."""
    for entry in work.path.iterdir():
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for path, content in files.items():
        (work.path / path).parent.mkdir(exist_ok=True)
        (work.path / path).write_bytes(content)
        (work.path / path).chmod(0o755 if path in executable else 0o644)
    work.git("add", "-A")
    return work.git("write-tree")


def spoiled(randomness, patch):
    """Return the patch as it is, or in one of the states in which patches arrive."""

    def shift(header):
        offset = randomness.randint(-9, 9)
        return b"@@ -%d%s +%d" % (max(int(header[1]) + offset, 0), header[2], max(int(header[3]) + offset, 0))

    shifted = re.sub(rb"(?m)^@@ -(\d+)(\S*) \+(\d+)", shift, patch)
    traditional = re.sub(rb"(?m)^(diff --git|index|new file|deleted file) .*\n", b"", patch)
    # Git skips a binary patch that is cut short, and yet reports success.
    cut = patch if patch.endswith(b"\n\n") else patch[:-1]
    return randomness.choice(
        [patch, shifted, shifted, MAIL % patch, patch.replace(b"\n \n", b"\n\n"), traditional, cut]
    )


def start_empty(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "empty", allow_empty=True)


def compare(server, name, work, files, patch):
    """Apply a patch to the staged files, with git and through the API. Returns whether both took it."""
    client = server.client
    branch = f"sample-{os.urandom(6).hex()}"
    put = {os.fsencode(path): content for path, content in files.items()}
    client.commit(name, branch, "before", put=put)
    applied = run("git", "apply", "--index", cwd=work.path, stdin=patch, check=False)
    try:
        client.commit(name, branch, "after", patch=patch)
    except (FailedPrecondition, InvalidArgument) as refusal:
        assert applied.returncode, (refusal, patch)
        return False
    assert not applied.returncode, (applied.stderr, patch)
    assert client.resolve(name, f"{branch}^{{tree}}").oid == work.git("write-tree"), patch
    return True


def test_random_patches_do_what_git_apply_does(server, name, work):
    start_empty(server, name)
    outcomes = Counter()
    for seed in range(60):
        randomness = random.Random(seed)
        before = {path: random_content(randomness) for path in randomness.sample(NAMES, 3)}
        trees = stage(work, before), stage(work, changed(randomness, before), randomness.sample(NAMES, 1))
        diff = run(
            "git", "diff", "--binary", "--no-renames", *randomness.choice(DIFF_FLAGS), *trees, cwd=work.path
        )
        target = {
            path: edited(randomness, content, randomness.random() < 0.3) for path, content in before.items()
        }
        stage(work, target)
        outcomes[compare(server, name, work, target, spoiled(randomness, diff.stdout))] += 1
    assert outcomes[True] > 15 and outcomes[False] > 10, outcomes


def test_unusual_patches_do_what_git_apply_does(server, name, work):
    start_empty(server, name)
    files = {"a": b"1\n2\n", "b": b"b\n", "dir/c": b"1\n2\n", "dos": b"1\r\n2\r\n"}
    rename = b"diff --git a/%s b/%s\nsimilarity index 100%%\nrename from %s\nrename to %s\n"
    delete_b = b"diff --git a/b b/b\ndeleted file mode 100644\n--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-b\n"
    create = b"diff --git a/%s b/%s\nnew file mode %s\n--- /dev/null\n+++ b/%s\n@@ -0,0 +1 @@\n+%s\n"
    taken = [
        b"--- a.orig\t2026-01-01 10:00:00.5 +0100\n+++ a\t2026-01-01 10:00:01.5 +0100\n" + EDIT,
        b"--- old/dir/c  2026-01-01 10:00:00\n+++ new/dir/c.new  2026-01-01 10:00:00\n" + EDIT,
        b"--- a/b\t2026-01-01 10:00:00 +0000\n+++ b/b\t1969-12-31 19:00:00.000 -0500\n@@ -1 +0,0 @@\n-b\n",
        b"--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+new\n",
        (b"--- a/dos\n+++ b/dos\n" + EDIT).replace(b"\n", b"\r\n"),
        b"--- a/a\n+++ b/a\n" + EDIT + b"--- a/a\n+++ b/a\n@@ -2 +2 @@\n-two\n+2!\n",
        b"--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n-1\n+one\n 2\n\\ No newline at end of file\n",
        rename % (b"a", b"b", b"a", b"b") + rename % (b"b", b"a", b"b", b"a"),
        create % (b"dir", b"dir", b"100755", b"dir", b"x") + rename % (b"dir/c", b"c", b"dir/c", b"c"),
        delete_b + create % (b"b", b"b", b"120000", b"b", b"a\n\\ No newline at end of file"),
        create % (b"sub", b"sub", b"160000", b"sub", b"Subproject commit " + b"1" * 40),
    ]
    refused = [
        b"--- a/dos\n+++ b/dos\n" + EDIT,
        b"--- dir/c\n+++ dir/c\n" + EDIT,
        b"--- a/../a\n+++ b/../a\n" + EDIT,
        b"--- a/a\n+++ b/a\n@@ -1,2 +1,3 @@\n 1\n+x\n 2\n@@ -2 +3,2 @@\n 2\n+y\n",
        b"--- a/a\n+++ /dev/null\n@@ -2 +0,0 @@\n-2\n",
        b"diff --git a/a b/a\nold mode 100644\nnew mode 120000\n",
        b"diff --git a/a b/a\nindex 1234567..89abcde 100644\nBinary files a/a and b/a differ\n",
        create % (b"a", b"a", b"100644", b"a", b"x"),
        create % (b".git/x", b".git/x", b"100644", b".git/x", b"x"),
        rename % (b"a", b"b", b"a", b"b"),
        EDIT,
        b"no diff\n",
    ]
    for patch in taken + refused:
        stage(work, files)
        assert compare(server, name, work, files, patch) == (patch in taken), patch


@pytest.mark.parametrize("state", ["text", "text=auto", "text eol=crlf", "text=auto eol=crlf", "-text"])
def test_line_ends_are_converted_as_in_a_clone(server, name, work, state):
    work.commit(b"1\n2\n", "unix")
    work.commit(b"1\r\n2\r\n", "dos")
    work.commit(f"* {state}\n".encode(), ".gitattributes")
    work.git("push", "-q", server.url(name), "main")
    compared = 0
    for path, end in itertools.product(["unix", "dos"], [b"\n", b"\r\n"]):
        (work.path / path).unlink()
        work.git("checkout", "HEAD", "--", path)
        patch = f"--- a/{path}\n+++ b/{path}\n".encode() + EDIT.replace(b"\n", end)
        if not run("git", "apply", cwd=work.path, stdin=patch, check=False).returncode:
            work.git("add", path)
            commit = server.client.commit(name, f"{path}{len(end)}", "m", patch=patch).commit
            assert (
                server.client.read_file(name, commit, path)
                == run("git", "show", f":{path}", cwd=work.path).stdout
            )
            compared += 1
    assert compared >= 2


def test_a_series_of_mails_applies_in_order(server, name, work):
    work.commit(b"1\n2\n", "a")
    work.git("push", "-q", server.url(name), "main")
    work.commit(b"1\ntwo\n", "a")
    work.git("mv", "a", "b")
    work.git("commit", "-qm", "move")
    series = run("git", "format-patch", "--stdout", "-2", cwd=work.path).stdout
    server.client.commit(name, "main", "both", patch=series, land=True)
    assert server.client.resolve(name, "main^{tree}").oid == work.git("write-tree")


def test_a_failure_names_the_file_and_the_hunk(server, name):
    client = server.client
    client.create_repository(name)
    tip = client.commit(name, "main", "m", put={"a": "1\n2\n", "b": "1\n2\n3\nfour\n5\n"}).commit
    patch = b"--- a/a\n+++ b/a\n" + EDIT + b"--- a/b\n+++ b/b\n@@ -1,2 +1,2 @@\n-1\n+0\n 2\n"
    with pytest.raises(FailedPrecondition, match=r"'b' does not take hunk 2 .*@@ -4,2 \+4,1 @@.*at line 4"):
        client.commit(name, "main", "m", patch=patch + b"@@ -4,2 +4,1 @@\n- four\n 5\n")
    with pytest.raises(InvalidArgument, match="at line 15: the hunk at line 13 has fewer lines"):
        client.commit(name, "main", "m", patch=patch + b"@@ -4,2 +4,1 @@\n-four\n")
    assert client.resolve(name, "main").commit == tip


def test_the_search_for_hunks_is_bounded(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={"a": b"x\n" * 100_000})
    patch = b"--- a/a\n+++ b/a\n@@ -2,10002 +2,10001 @@\n" + b" x\n" * 10_000 + b"-y\n x\n"
    with pytest.raises(LimitExceeded, match="too much searching"):
        server.client.commit(name, "main", "m", patch=patch)


def test_the_patches_of_a_commit_are_bounded_together(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={"a": "1"})
    copy = "diff --git a/a b/{0}\ncopy from a\ncopy to {0}\n".format
    with pytest.raises(LimitExceeded, match="edited files"):
        server.client.commit(name, "main", "m", put={"a": b"x" * 2**20}, patch="".join(map(copy, range(65))))
    patches = ["".join(map(copy, range(start, start + 5001))) for start in (0, 5001)]
    with pytest.raises(LimitExceeded, match="10000 files"):
        server.client.commit(name, "main", "m", patch=patches)


def test_a_patch_as_windows_saves_it_applies_whole_or_says_why_not(server, name):
    client = server.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"a": "1\n2\n", "b": "b\n"})
    patch = "diff --git a/b b/c\nrename from b\nrename to c\n"
    patch += "diff --git a/a b/a\n--- a/a\n+++ b/a\n" + EDIT.decode()
    with pytest.raises(InvalidArgument, match="UTF-16"):
        client.commit(name, "main", "m", patch=patch.encode("utf-16"))
    client.commit(name, "main", "m", patch=patch.encode("utf-8-sig"))
    assert [entry.path for entry in client.list_tree(name, "main")] == ["a", "c"]
