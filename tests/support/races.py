"""Fix the order of racing calls on a `Site`."""

import asyncio

from tests.support.memory import Intercepted, settled
from tests.support.packs import snapshot


async def coalesced(site, *pushes):
    """Make the pushes arrive while another's upload is in flight."""
    blocker = snapshot(b"blocker")
    with site.blobs.pause_once("before upload") as pause:
        first = asyncio.create_task(site.push([(b"refs/heads/blocker", None, blocker[0])], *blocker))
        await pause.reached()
        tasks = [asyncio.create_task(site.push(*push)) for push in pushes]
        await settled()
    await first
    return await asyncio.gather(*tasks)


def pause_at_commit(refcas, change, when):
    """Pause around the Commit of one kind of transaction."""
    reached, released = asyncio.Event(), asyncio.Event()

    class Pausing(Intercepted):
        async def commit(self, repository_id, its):
            paused = its.transactions[0].WhichOneof("change") == change and not reached.is_set()
            verdict = await refcas.commit(repository_id, its) if when == "after" or not paused else None
            if paused:
                reached.set()
                await released.wait()
            return verdict or await refcas.commit(repository_id, its)

    return Pausing(refcas), reached, released
