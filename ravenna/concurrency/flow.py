"""Whose work a task is doing, so that what is scarce can be shared between repositories and tokens."""

from contextvars import ContextVar

from msgspec import Struct

# The second half of a flow's group.
READS = False
WRITES = True


class Flow(Struct, frozen=True):
    """The repository and the token that a piece of work is charged to, as in fair queueing.

    A repository's reads and its writes are two groups. The default value stands for no one in particular.
    """

    group: tuple[str, bool] = ("", False)  # the repository, and whether the work is a write
    token: str = ""  # the caller's `quota_key`, which is no secret


# Set where a request reaches a replica. Tasks inherit it, so it need not be passed down.
FLOW: ContextVar[Flow] = ContextVar("flow", default=Flow())  # noqa: B039  It is immutable.
