"""Reverting, compared with `git revert`: renames, merges within files, attributes, merges and roots."""

import random
from collections import Counter

import pytest

from ravenna.client import Conflict, FailedPrecondition, InvalidArgument
from tests.support.random_attributes import write_files
from tests.support.server import Work, new_name, run

PATHS = ["a", "b", "dir/c", "dir/d", "other/e"]
SUBJECTS = ["plain", 'with "quotes"', "two\nlines\n\nand a body", "Zoë", ""]


def text_for(path):
    return b"".join(b"%s line %d\n" % (path.encode(), n) for n in range(20))


def change_something(randomness, work):
    """Make one random change in the work tree. Every line that it writes is new."""
    unique = f"n{randomness.randrange(10**9)}"
    files = [path for path in work.git("ls-files").split() if path != ".gitattributes"]
    kind = randomness.choice(["edit"] * 6 + ["add", "delete", "rename", "rename", "move", "mode", "rule"])
    if kind == "add" or len(files) < 2:
        write_files(work.path, {randomness.choice(["", "dir/"]) + unique: text_for(unique)})
        return
    file = work.path / randomness.choice(files)
    if kind == "edit":
        lines = file.read_bytes().splitlines(keepends=True)
        start = randomness.choice([1, 2, 9, 16])
        lines[start : start + randomness.randint(0, 1)] = [f"{unique}\n".encode()]
        file.write_bytes(b"".join(lines))
    elif kind == "delete":
        file.unlink()
    elif kind == "mode":
        file.chmod(file.stat().st_mode ^ 0o111)
    elif kind == "rule":
        state = randomness.choice(["-merge", "merge=union"])
        write_files(work.path, {".gitattributes": f"* {state}\n".encode()})
    elif kind == "move" and file.parent != work.path:
        file.parent.rename(work.path / unique)
    else:
        file.rename(work.path / unique)


def save(randomness, work):
    """Commit the work tree. Dates are random, so that only ancestry can order the commits."""
    work.git("add", "-A")
    env = {"GIT_COMMITTER_DATE": f"{1_700_000_000 + randomness.randrange(100)} +0000"}
    message = randomness.choice(SUBJECTS)
    work.git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", message, env=env)
    return work.git("rev-parse", "HEAD")


def random_history(randomness, work):
    """Make a history on main, and return its first parents, oldest first."""
    write_files(work.path, {path: text_for(path) for path in PATHS})
    commits = [save(randomness, work)]
    for _ in range(randomness.randint(3, 6)):
        is_merge = randomness.random() < 0.2
        if is_merge:
            work.git("checkout", "-q", "--detach")
        change_something(randomness, work)
        commit = save(randomness, work)
        if is_merge:
            work.git("checkout", "-q", "main")
            work.git("merge", "-q", "--no-ff", "--no-edit", commit)
        commits.append(work.git("rev-parse", "HEAD"))
    return commits


def reverted_by_git(work, newest_first):
    """Revert commits in the clone, and tell whether none conflicted. One that changes nothing is left out."""
    for commit in newest_first:
        run("git", "revert", "--no-edit", "-m1", commit, cwd=work.path, check=False)
        if work.git("status", "--porcelain"):
            return False
    return True


def test_random_reverts_give_what_git_revert_gives(server, tmp_path):
    seen = Counter()
    for seed in range(30):
        randomness = random.Random(seed)
        name, work = new_name(), Work(tmp_path / str(seed))
        commits = random_history(randomness, work)
        work.git("push", "-q", server.url(name), "main")
        chosen = randomness.sample(commits[1:], randomness.randint(1, 3))
        is_clean = reverted_by_git(work, sorted(chosen, key=commits.index, reverse=True))
        try:
            outcome = server.client.revert(name, "main", chosen, mainline=1).outcome
        except Conflict:
            outcome = "conflict"
        except FailedPrecondition as refusal:  # Git has made no commit of it either.
            assert "merge=union" in str(refusal), seed
            assert work.git("rev-list", "--count", f"{commits[-1]}..") != str(len(chosen)), seed
            continue
        assert (outcome != "conflict") == is_clean, seed
        work.git("fetch", "-q", server.url(name), "main")
        expected = "HEAD" if is_clean else commits[-1]
        logs = [
            work.git("log", "--format=%T %B", f"{commits[-1]}..{tip}") for tip in ("FETCH_HEAD", expected)
        ]
        assert logs[0] == logs[1], seed
        if outcome == "reverted":
            assert server.client.revert(name, "main", chosen, mainline=1).outcome == "unchanged", seed
        seen[outcome] += 1
    assert seen["reverted"] >= 15 and seen["conflict"] >= 3, seen


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_root_commit_is_reverted_to_the_empty_tree_and_back(server, name, object_format):
    client = server.client
    client.create_repository(name, object_format=object_format)
    root = client.commit(name, "main", "root", put={"dir/a": "1"}).commit
    emptied = client.revert(name, "main", root).commit
    assert not list(client.list_tree(name, "main"))
    client.commit(name, "main", "later", put={"b": "1"})
    client.revert(name, "main", emptied)
    client.revert(name, "main", root)
    assert [entry.path for entry in client.list_tree(name, "main")] == ["b"]
    assert not client.check(name).problems


@pytest.mark.parametrize("mainline", [1, 2])
def test_a_merge_goes_back_to_the_parent_that_is_named(server, name, work, mainline):
    work.commit(name="base")
    work.git("checkout", "-qb", "topic")
    work.commit(name="theirs")
    work.git("checkout", "-q", "main")
    work.commit(name="ours")
    work.git("merge", "-q", "--no-edit", "topic")
    work.git("push", "-q", server.url(name), "main")
    with pytest.raises(InvalidArgument, match="is a merge"):
        server.client.revert(name, "main", "main")

    server.cli("revert", name, "main", "--mainline", str(mainline))
    work.git("revert", "--no-edit", f"-m{mainline}", "HEAD")
    work.git("fetch", "-q", server.url(name), "main")
    assert work.git("log", "-1", "--format=%T %B", "FETCH_HEAD") == work.git("log", "-1", "--format=%T %B")
