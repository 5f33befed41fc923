"""Whose work a task is doing, so that what is scarce can be shared between repositories and tokens."""

from contextvars import ContextVar

from msgspec import Struct


class Flow(Struct, frozen=True):
    """Whose work something is. A repository's reads and its writes are two groups."""

    group: tuple[str, bool] = ("", False)
    token: str = ""


# Set where a request reaches a replica. Tasks inherit it, so it need not be passed down.
FLOW: ContextVar[Flow] = ContextVar("flow", default=Flow())  # noqa: B039  It is immutable.
