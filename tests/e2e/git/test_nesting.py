"""Directories cannot be nested past the limit, by any series of pushes, and measuring that reads little."""

import os

import pytest

from tests.support import packs
from tests.support.packs import blob, commit, tree, wrapped
from tests.support.server import run

MAIN = b"refs/heads/main"
FILE = blob(b"file")
LEAF = tree((b"100644", b"f", FILE))


@pytest.mark.parametrize(
    ("second", "padding"),
    [(48, []), (1100, []), (48, [packs.whole(blob(os.urandom(1_100_000)), 0)])],
    ids=["for the compiled checker", "for the Python one", "for a helper process"],
)
def test_the_limit_holds_over_several_pushes(server, name, second, padding):
    lower = wrapped(LEAF, 2048 - second)
    first = commit(lower[0])
    assert server.push(name, [(MAIN, None, first)], packs.pack(first, *lower, LEAF, FILE))[1] == {MAIN: "ok"}

    def push_deeper(levels):
        upper = wrapped(lower[0], levels)
        tip = commit(upper[0], first)
        return server.push(name, [(MAIN, first, tip)], packs.pack(tip, *upper, *padding))[1][MAIN]

    assert "nested deeper than the limit of 2048" in push_deeper(second + 1)
    assert push_deeper(second) == "ok"


def test_the_api_cannot_move_a_directory_past_the_limit(server, name):
    trees = wrapped(LEAF, 2048)
    first = commit(trees[0])
    server.push(name, [(MAIN, None, first)], packs.pack(first, *trees, LEAF, FILE))
    moved = server.cli("commit", name, "--branch", "main", "--rename", "d=e/d", "-m", "deeper", check=False)
    assert moved.returncode
    assert b"git cannot check out" in moved.stderr  # So deep a path is too long, which is noticed first.


def test_the_deepest_tree_that_is_allowed_can_be_collected_and_cloned(server, name, tmp_path):
    """Git has its own limit from 2.43 on, so this shows most under `make test-current-git`."""
    trees = wrapped(LEAF, 2048)
    first = commit(trees[0])
    assert server.push(name, [(MAIN, None, first)], packs.pack(first, *trees, LEAF, FILE))[1] == {MAIN: "ok"}
    server.cli("gc", name, "--now")
    run("git", "clone", "--bare", server.url(name), tmp_path / "clone")
    listed = run("git", "-C", tmp_path / "clone", "rev-list", "--objects", "main").stdout
    assert FILE.hex.encode() in listed
