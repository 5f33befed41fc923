"""A small repository with garbage in it, and the jobs of a worker, in process."""

from ravenna.compaction import merge, plan, requests
from ravenna.compaction.compactor import Compactor
from ravenna.packs.workspace import quietly
from ravenna.refcas import installation
from tests.support.packs import snapshot
from tests.support.site import Site

MAIN, A, B = b"refs/heads/main", b"refs/heads/a", b"refs/heads/b"
BASE = snapshot(b"base")
OLD = snapshot(b"old", BASE[0])
OLDER = snapshot(b"older", OLD[0])
DAY = 86400


async def start(folder, **limits):
    """main at BASE, and two packs of a branch that has been deleted."""
    site = Site(folder, work_wait_seconds=0, **limits)
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    await site.push([(A, None, OLD[0])], *OLD)
    await site.push([(A, OLD[0], OLDER[0])], *OLDER)
    await site.push([(A, OLDER[0], None)])
    return site


def oids(*snapshots):
    return {obj.oid for objects in snapshots for obj in objects}


async def merge_all(target):
    await target.refresh()
    await merge.merge(target, plan.thorough_segment(target.state, target.limits, True, ()))


async def gc(site, retain=0):
    return await requests.collect_now(await site.target(), retain, True, quietly)


async def let_a_worker_run(site, seconds=0):
    """After this long, until there is nothing more to do."""
    site.now += seconds
    worker = Compactor((await site.target(site.id)).tools)
    for _ in range(20):
        await site.refcas.archive()
        if not (await site.refcas.find_work()).due:
            return
        await worker.poll()
        await site.runtime.tasks.wait()
    raise AssertionError("the worker never finishes")


async def let_days_pass(site, days, tools=None):
    """With a worker that makes each visit at the time for which it is scheduled, and no other."""
    end = site.now + days * DAY
    worker = Compactor(tools or (await site.target(site.id)).tools)
    for _ in range(1000):
        await site.refcas.archive()
        times = [int(key.split("/")[1]) / 1000 for key in site.log.catalog if key.startswith("visits/")]
        if min(times, default=end) >= end:
            site.now = end
            return
        site.now = max(site.now, min(times) + 0.001)
        await worker.poll()
        await site.runtime.tasks.wait()
    raise AssertionError("the worker never rests")
