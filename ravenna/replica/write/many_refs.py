"""Run the steps of a write of very many refs in a thread, so that they do not hold up the event loop.

The usual push must not pay for this, so each caller first compares its count with `INLINE_REFS_MAX`.
"""

from ravenna.refcas.follower import Follower
from ravenna.replica.write.authorize import Updates, authorize
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime

INLINE_REFS_MAX = 2048  # The slowest step takes about 20 microseconds for each.


async def authorize_in_thread(
    request: WriteRequest, repository: Follower, runtime: Runtime
) -> Updates | None:
    """Do as `authorize` does. Returns None if the repository's settings have changed meanwhile.

    The caller must then look the repository up again, since its name or its format may be what changed.
    """
    state = repository.state.copy()  # The live state changes under a thread.
    updates = await runtime.threads.run(authorize, request, state)
    return updates if state.header.settings_version == repository.state.header.settings_version else None
