"""The in-process merge, against `git merge-tree`."""

import os
import random
from collections import Counter

import pytest

from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.tree_merge import NeedsGit, merge_trees_in_process
from tests.support import packs
from tests.support.edits import nested
from tests.support.server import run
from tests.support.site import NAME

SEEDS = 40 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 3
FOLDERS = ["", "a/", "a/b/", "a/b/c/", "a.b/", "d/", "d/e/"]
NAMES = ["a", "b", "e", "a-", "f", "g"]  # Some are folders elsewhere, and some sort between a and a/.
FILE = b"100644"


def text(rng):
    return b"".join(b"%d\n" % rng.getrandbits(64) for _ in range(12))


def place(files, path, file):
    for other in [*files]:
        if f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/"):
            del files[other]
    files[path] = file


def change(files, rng):
    files, path = dict(files), rng.choice(FOLDERS) + rng.choice(NAMES)
    old, folder = rng.choice(sorted(files) or [None]), rng.choice(FOLDERS[1:])
    inside = {name: file for name, file in files.items() if name.startswith(folder)}
    match (
        rng.choice(["add", "add", "edit", "edit", "delete", "mode", "rename", "rename", "folder"])
        if old
        else "add"
    ):
        case "add":
            place(files, path, (FILE, rng.choice([text(rng), b"the same on both sides"])))
        case "edit":
            files[old] = files[old][0], files[old][1] + b"%d\n" % rng.randrange(3)
        case "delete":
            del files[old]
        case "mode":
            files[old] = rng.choice([b"100755", b"120000"]), files[old][1]
        case "rename":
            mode, content = files.pop(old)
            place(files, path, (mode, content + b"more" * rng.randrange(2)))
        case "folder":
            files = {name: file for name, file in files.items() if name not in inside}
            for name, file in inside.items() if rng.random() < 0.7 else ():
                place(files, f"{path}/{name.removeprefix(folder)}", file)
    return files


def changed(files, rng, count):
    for _ in range(count):
        files = change(files, rng)
    return files


async def compare(site, work, cases):
    """For each case, the tree or None of ours and of git's."""
    objects, rows = {}, []
    for sides in cases:
        made = [nested(files) for files in sides]
        root = packs.commit(made[0][0])
        tips = [packs.commit(side[0], root, message=b"%d" % n) for n, side in enumerate(made[1:])]
        objects.update(dict.fromkeys([root, *tips, *(obj for side in made for obj in side)]))
        rows.append(([side[0].oid for side in made], tips))
    await site.push([(b"refs/heads/main", None, root)], *objects)
    work.git("index-pack", "--stdin", stdin=packs.pack(*objects))
    repository, results = await site.replica.registry.find(NAME), []
    for trees, tips in rows:
        try:
            ours = (await merge_trees_in_process(ObjectGraph(repository, site.runtime), *trees)).hex()
        except NeedsGit:
            ours = None
        merged = run(
            "git", "merge-tree", "--write-tree", *(tip.hex for tip in tips), cwd=work.path, check=False
        )
        results.append((ours, None if merged.returncode else merged.stdout.decode().strip()))
    return results


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_where_it_answers_it_answers_as_git_does(site, work, seed):
    rng, cases = random.Random(seed), []
    for _ in range(250):
        base = {}
        for _ in range(rng.randrange(12)):
            place(base, rng.choice(FOLDERS) + rng.choice(NAMES), (FILE, text(rng)))
        shared = changed(base, rng, rng.choice([0, 0, 1, 2]))
        cases.append((base, *(changed(shared, rng, rng.randrange(4)) for _ in range(2))))
    results = await compare(site, work, cases)
    assert [
        (case, ours) for case, (ours, gits) in zip(cases, results, strict=True) if ours not in (None, gits)
    ] == []
    counts = Counter((bool(ours), bool(gits)) for ours, gits in results)
    assert counts[True, True] > 100 and counts[False, True] > 3 and counts[False, False] > 10, counts


async def test_where_a_rename_could_matter_it_defers(site, work):
    one, two, edited = ((FILE, b"line\n" * 20 + end) for end in (b"1", b"2", b"1 edited"))
    base = {"d/x": one, "keep": two}
    results = await compare(
        site,
        work,
        [
            (base, {"y": one, "keep": two}, {"d/x": edited, "keep": two}),
            (base, {"y": one, "keep": two}, {"z": one, "keep": two}),
            (base, {"y": one, "keep": two}, {"keep": two}),
            (base, {"e/x": one, "keep": two}, {**base, "d/new": (FILE, b"new")}),
            ({**base, "d/k": two}, {"d/k": two, "y": one, "keep": two}, {"d/k": two, "z": one, "keep": two}),
        ],
    )
    assert [(ours, bool(gits)) for ours, gits in results] == [(None, True), *[(None, False)] * 4]
