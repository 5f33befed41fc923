"""Fix the order of racing calls on a `Site`."""

import asyncio

from tests.support.memory import Intercepted, settled
from tests.support.packs import snapshot


async def coalesced(site, *pushes):
    """Run pushes so that they share a batch, by having them arrive during another's upload.

    Each is the arguments of `Site.push`. Returns their results.
    """
    blocker = snapshot(b"blocker")
    with site.blobs.pause_once("before upload") as pause:
        first = asyncio.create_task(site.push([(b"refs/heads/blocker", None, blocker[0])], *blocker))
        await pause.reached()
        tasks = [asyncio.create_task(site.push(*push)) for push in pushes]
        await settled()
    await first
    return await asyncio.gather(*tasks)


def pause_at_commit(refcas, change, when):
    """Wrap Ref-CAS so that it pauses "before" or "after" the first commit of one type of transaction.

    Returns the wrapper, an event that it sets on pausing, and an event that lets it go on.
    """
    reached = asyncio.Event()
    released = asyncio.Event()

    async def pause():
        reached.set()
        await released.wait()

    class Pausing(Intercepted):
        """Ref-CAS with the pause in it."""

        async def commit(self, repository_id, commit):
            pauses = commit.transactions[0].WhichOneof("change") == change and not reached.is_set()
            if pauses and when != "after":
                await pause()
            verdict = await refcas.commit(repository_id, commit)
            if pauses and when == "after":
                await pause()
            return verdict

    return Pausing(refcas), reached, released
