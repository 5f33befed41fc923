"""Measuring how deep the directories of a push are nested."""

import random

import pytest

from ravenna.packs.read.bulk import StoredObjects
from tests.support.packs import blob, commit, tree, wrapped
from tests.support.site import Site

MAIN = b"refs/heads/main"
FILE = blob(b"file")
LEAF = tree((b"100644", b"f", FILE))


def directory(**children):
    return tree(*((b"40000", name.encode(), child) for name, child in sorted(children.items())))


@pytest.mark.parametrize("seed", range(6))
async def test_a_push_is_refused_exactly_when_its_tree_is_too_deep(tmp_path, seed):
    rng, limit = random.Random(seed), 6
    site = Site(tmp_path, "python", tree_depth_max=limit, known_objects_max=rng.choice([20, 100_000]))
    tip = commit(LEAF)
    await site.push([(MAIN, None, tip)], tip, LEAF, FILE)
    heights, stored, verdicts = {LEAF: 0}, [LEAF], set()
    for _ in range(60):
        new = []
        for _ in range(rng.randint(1, 3)):
            children = {name: rng.choice(stored) for name in rng.sample("abc", rng.randint(1, 2))}
            children |= {"n": new[-1]} if new else {}
            new.append(directory(**children))
            heights[new[-1]] = 1 + max(heights[child] for child in children.values())
        next_tip = commit(new[-1], tip)
        replica = rng.choice([site.replica, site.replica, site.new_replica()])
        report = await site.push([(MAIN, tip, next_tip)], next_tip, *new, replica=replica)
        fits = heights[new[-1]] <= limit
        assert report[MAIN] == "ok" if fits else "nested deeper" in report[MAIN]
        verdicts.add(fits)
        if fits:
            tip = next_tip
            stored += new
    assert verdicts == {True, False}


async def test_only_the_changed_directories_are_read_and_only_once(tmp_path, monkeypatch):
    site = Site(tmp_path)
    untouched = wrapped(LEAF, 20)

    def version(number, *parents):
        file = blob(b"%d" % number)
        edited = tree((b"100644", b"f", file))
        source = directory(edited=edited, untouched=untouched[0])
        root = directory(source=source)
        return [commit(root, *parents), root, source, edited, file]

    first = version(1)
    await site.push([(MAIN, None, first[0])], *first, *untouched, LEAF, FILE)
    read, visit = [], StoredObjects.visit
    monkeypatch.setattr(StoredObjects, "visit", lambda self, oids, *rest: visit(self, noted(oids), *rest))

    def noted(oids):
        read.extend(oids)
        return oids

    cold = site.new_replica()
    second = version(2, first[0])
    third = version(3, second[0])
    assert await site.push([(MAIN, first[0], second[0])], *second, replica=cold) == {MAIN: "ok"}
    assert await site.push([(MAIN, second[0], third[0])], *third, replica=cold) == {MAIN: "ok"}
    assert read == [each.oid for each in first[:3]]
