"""A small repository with garbage in it, and the jobs of a compactor, in the test's own process."""

from dataclasses import replace

from ravenna.compaction import commands, merge, plan
from ravenna.compaction.compactor import Compactor
from ravenna.packs.store.workspace import ignore_progress
from ravenna.refcas import installation
from ravenna.refcas.service import RefCasService
from tests.support.packs import snapshot
from tests.support.site import Site

MAIN = b"refs/heads/main"
A = b"refs/heads/a"
B = b"refs/heads/b"
BASE = snapshot(b"base")
OLD = snapshot(b"old", BASE[0])
OLDER = snapshot(b"older", OLD[0])
DAY = 86400


async def start(folder, **limits):
    """Return a site with main at BASE, and two packs of a branch that has been deleted."""
    site = Site(folder, work_wait_seconds=0, **limits)
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    await site.push([(A, None, OLD[0])], *OLD)
    await site.push([(A, OLD[0], OLDER[0])], *OLDER)
    await site.push([(A, OLDER[0], None)])
    return site


def oids(*snapshots):
    """Return the oids of all the objects in some snapshots."""
    return {obj.oid for objects in snapshots for obj in objects}


async def merge_all(target):
    """Merge a repository's packs, as `ravenna compact` does."""
    await target.refresh()
    await merge.merge(target, plan.thorough_segment(target.state, target.limits, True, ()))


async def gc(site, retain=0):
    """Collect at once, keeping what was discarded in the last `retain` seconds. Returns the problems."""
    return await commands.collect_now(await site.target(), retain, True, ignore_progress)


async def let_a_compactor_run(site, seconds=0):
    """Move the clock on, and run a compactor until nothing more is due."""
    site.now += seconds
    compactor = Compactor((await site.target(site.id)).resources)
    for _ in range(20):
        await site.refcas.archive()
        if not (await site.refcas.find_work()).due:
            return
        await compactor.poll()
        await site.runtime.tasks.wait()
    raise AssertionError("the compactor never finishes")


async def let_days_pass(site, days, tools=None):
    """Move the clock on, with a compactor that runs each scheduled job at its time, and no other job."""
    end = site.now + days * DAY
    compactor = Compactor(tools or (await site.target(site.id)).resources)
    for _ in range(1000):
        await site.refcas.archive()
        times = [int(key.split("/")[1]) / 1000 for key in site.log.catalog if key.startswith("visits/")]
        if min(times, default=end) >= end:
            site.now = end
            return
        site.now = max(site.now, min(times) + 0.001)
        await compactor.poll()
        await site.runtime.tasks.wait()
    raise AssertionError("the compactor never rests")


async def fast_tools(site, whose):
    """A worker's, a year ahead: alone, or on a node of three that also dates the log's records."""
    runtime = replace(site.runtime, clock=lambda: site.now + 365 * DAY)
    tools = replace((await site.target()).resources, runtime=runtime)
    if whose == "worker":
        return tools
    return replace(
        tools,
        refcas=RefCasService(site.log, site.blobs, runtime),
        node_times_ms=lambda: [runtime.now_ms(), site.runtime.now_ms(), site.runtime.now_ms()],
    )


async def run_rounds(site, tools):
    """Let a compactor with these tools poll a few times, over some minutes."""
    for _ in range(4):
        site.now += 100
        await site.refcas.archive()
        await Compactor(tools).poll()
        await site.runtime.tasks.wait()
