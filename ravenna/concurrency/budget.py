"""A bound on what requests hold together, such as bytes of memory, with a share for each flow."""

import math

from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import Unavailable

# The most of a budget that one group (a repository's reads, or its writes) may hold.
_GROUP_SHARE = 0.75
# The most that one token may hold. It is less, to leave room for other tokens within the same group.
_TOKEN_SHARE = 0.5


def busy_error(what: str) -> Unavailable:
    """Make the error for a request that finds no room. `what` is a plural, such as "fetches"."""
    return Unavailable(f"the server is busy with other {what}; try again")


class Budget:
    """A bound on an amount that all requests hold together, of which no token and no group gets all.

    A request that finds no room is refused, and does not wait. `what` names the requests in that refusal.
    """

    def __init__(self, amount: int, what: str) -> None:
        # What is held now. A group or token that holds nothing has no entry.
        self.total = 0
        self.by_group: dict[object, int] = {}
        self.by_token: dict[str, int] = {}
        self.refusal = what
        self._amount = amount
        self._group_max = math.ceil(amount * _GROUP_SHARE)
        self._token_max = math.ceil(amount * _TOKEN_SHARE)

    def has_room(self, flow: Flow, amount: int) -> bool:
        """Whether the flow could take this much more."""
        within_shares = (
            self.by_group.get(flow.group, 0) + amount <= self._group_max
            and self.by_token.get(flow.token, 0) + amount <= self._token_max
        )
        # The default flow is work that belongs to no one in particular, so only the total bounds it.
        return self.total + amount <= self._amount and (within_shares or flow == Flow())

    def take(self, flow: Flow, amount: int) -> None:
        """Count a positive amount as held by the flow, or raise `Unavailable` if there is no room."""
        group = flow.group
        token = flow.token
        of_group = self.by_group.get(group, 0) + amount
        of_token = self.by_token.get(token, 0) + amount
        total = self.total + amount
        # Every request passes here, so `has_room` is called only in the rare case that it may say no.
        over_a_bound = total > self._amount or of_group > self._group_max or of_token > self._token_max
        if over_a_bound and not self.has_room(flow, amount):
            raise busy_error(self.refusal)
        self.by_group[group] = of_group
        self.by_token[token] = of_token
        self.total = total

    def add(self, flow: Flow, amount: int) -> None:
        """Change what the flow holds, with no check for room. A negative amount gives back."""
        group = flow.group
        token = flow.token
        self.total += amount
        of_group = self.by_group.pop(group, 0) + amount
        if of_group:
            self.by_group[group] = of_group
        of_token = self.by_token.pop(token, 0) + amount
        if of_token:
            self.by_token[token] = of_token

    def reserve(self, amount: int = 0) -> "Reservation":
        """Reserve an amount for the current task's flow. Raises `Unavailable` if there is no room."""
        return Reservation(self, FLOW.get(), amount)


class Reservation:
    """The part of a budget that one request holds, until `release` or the end of a `with` block."""

    __slots__ = ("_budget", "_flow", "amount")

    def __init__(self, budget: Budget, flow: Flow, amount: int = 0) -> None:
        if amount:
            budget.take(flow, amount)
        self.amount = amount
        self._budget = budget
        self._flow = flow

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.release()

    def take(self, amount: int) -> None:
        """Hold this much more, or raise `Unavailable`. A negative amount gives back."""
        if amount > 0:
            self._budget.take(self._flow, amount)
        elif amount:
            self._budget.add(self._flow, amount)
        self.amount += amount

    def release(self) -> None:
        """Give back all that is held. Calling it again does nothing."""
        if self.amount:
            self._budget.add(self._flow, -self.amount)
            self.amount = 0
