"""Run the steps of a write of very many refs in a thread, so that they do not hold up the event loop.

The usual push must not pay for this, so each caller first compares its count with `INLINE_REFS_MAX`.
"""

from ravenna.errors import Unavailable
from ravenna.refcas.follower import Follower
from ravenna.replica.write.authorize import Updates, authorize
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime

INLINE_REFS_MAX = 2048  # The slowest step takes about 20 microseconds for each.


async def authorize_in_thread(request: WriteRequest, repository: Follower, runtime: Runtime) -> Updates:
    """Do as `authorize` does, under the settings that the repository has when this returns.

    A write is fenced by the version of the settings that it carries, which must be the one that judged it.
    """
    for _ in range(runtime.limits.refcas.fence_retries_max):
        state = repository.state.copy()  # The live state changes under a thread.
        updates = await runtime.threads.run(authorize, request, state)
        if state.header.settings_version == repository.state.header.settings_version:
            return updates
    raise Unavailable("the repository's settings keep changing under the push; try again")
