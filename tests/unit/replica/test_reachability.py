"""What the refs reach is known exactly as they move, and at a bounded cost."""

import asyncio
import random

import pytest

from ravenna.access import ANONYMOUS
from ravenna.proto import records_pb2 as pb
from tests.support import fetches
from tests.support.garbage import BASE, MAIN, OLD, OLDER, A, B, gc, oids, start
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME, Site


def count_listings(site):
    """A list that grows with each run of git that looks for what is reached."""
    runs, stream = [], site.git.stream

    def counting(arguments, *rest):
        if "--no-object-names" in arguments:
            runs.append(arguments)
        return stream(arguments, *rest)

    site.git.stream = counting
    return runs


async def reached(site, asked):
    return await site.replica.policy.for_any_token(
        await site.replica.registry.get(CALLER, NAME)
    ).reachability.reached(asked)


@pytest.mark.parametrize("walk_commits_max", [3, 2048])
async def test_the_answer_is_exact_after_each_random_move(tmp_path, walk_commits_max):
    site, chance = Site(tmp_path, reach_walk_commits_max=walk_commits_max), random.Random(walk_commits_max)
    closures, refs = {BASE[0]: oids(BASE)}, {MAIN: BASE[0]}
    await site.push([(MAIN, None, BASE[0])], *BASE)
    for step in range(40):
        name = chance.choice([MAIN, A, B])
        old, objects = refs.get(name), []
        match chance.choice(["advance", "advance", "jump", "delete"]):
            case "delete" if old and name != MAIN:
                new = None
            case "jump":
                new = chance.choice(list(closures))
            case _:
                parent = old or chance.choice(list(closures))
                objects = snapshot(b"%d" % chance.randrange(8), parent)  # Files come back after their loss.
                new = objects[0]
                closures[new] = closures[parent] | oids(objects)
        assert await site.push([(name, old, new)], *objects) == {name: "ok"}
        refs[name] = new
        expected = set().union(*(closures[tip] for tip in refs.values() if tip))
        everything = sorted(set().union(*closures.values()))
        asked = set(everything if step % 3 else chance.sample(everything, 1))
        assert await reached(site, asked) == expected & asked
    await site.runtime.tasks.wait()


async def test_a_clone_and_a_fetch_that_races_a_fast_forward_need_no_listing(tmp_path):
    site = await start(tmp_path)
    await site.change(configure=pb.Settings(public=True))
    await site.push(
        [(b"refs/heads/%d" % number, None, snapshot(b"%d" % number)[0]) for number in range(40)],
        *(obj for number in range(40) for obj in snapshot(b"%d" % number)),
    )
    await site.push([(B, None, OLD[0])])
    runs = count_listings(site)
    assert (await fetches.fetch(site.replica, fetches.clone(OLD[0]), caller=ANONYMOUS)).objects == 6

    await site.push([(B, OLD[0], OLDER[0])])
    late = fetches.clone(OLD[0], f"have {BASE[0].hex}", f"have {'1' * 40}")
    assert (await fetches.fetch(site.replica, late, caller=ANONYMOUS)).objects == 3
    assert runs == []
    await site.runtime.tasks.wait()


async def test_one_listing_serves_all_until_a_ref_moves(tmp_path):
    site = await start(tmp_path)
    runs = count_listings(site)
    everything = oids(BASE, OLD, OLDER)
    assert await asyncio.gather(*(reached(site, everything) for _ in range(20))) == [oids(BASE)] * 20
    assert await reached(site, everything) == oids(BASE)
    assert len(runs) == 1

    await site.push([(MAIN, BASE[0], OLD[0])])
    assert await reached(site, oids(BASE)) == oids(BASE)  # The old list still holds.
    assert len(runs) == 1
    assert await reached(site, everything) == oids(BASE, OLD)
    await site.runtime.tasks.wait()


async def test_a_list_whose_tips_were_collected_is_made_anew(tmp_path):
    site = await start(tmp_path)
    await site.push([(A, None, OLDER[0])])
    everything = oids(BASE, OLD, OLDER)
    assert await reached(site, everything) == everything
    await site.push([(A, OLDER[0], OLD[0])])
    await gc(site)
    assert await reached(site, everything) == oids(BASE, OLD)
    await site.runtime.tasks.wait()
