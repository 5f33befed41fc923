"""A bound on what requests hold together, such as bytes of memory, with a share for each flow."""

import math

from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import Unavailable

# The most of anything that one repository may hold, and one token. The second leaves room within the first.
_GROUP_SHARE, _TOKEN_SHARE = 0.75, 0.5


def busy(what: str) -> Unavailable:
    return Unavailable(f"the server is busy with other {what}; try again")


class Budget:
    """A bound on what all requests hold together, of which no token and no group gets all. Past it they
    are refused, and do not wait."""

    def __init__(self, amount: int, what: str) -> None:
        self.total = 0
        self.by_group: dict[object, int] = {}
        self.by_token: dict[str, int] = {}
        self.refusal = what
        self._amount = amount
        self._group_max = math.ceil(amount * _GROUP_SHARE)
        self._token_max = math.ceil(amount * _TOKEN_SHARE)

    def has_room(self, flow: Flow, amount: int) -> bool:
        within_shares = (
            self.by_group.get(flow.group, 0) + amount <= self._group_max
            and self.by_token.get(flow.token, 0) + amount <= self._token_max
        )
        return self.total + amount <= self._amount and (within_shares or flow == Flow())

    def take(self, flow: Flow, amount: int) -> None:
        """Like `add` for a positive amount, but it raises `Unavailable` if there is no room."""
        group = flow.group
        token = flow.token
        of_group = self.by_group.get(group, 0) + amount
        of_token = self.by_token.get(token, 0) + amount
        total = self.total + amount
        over_a_bound = total > self._amount or of_group > self._group_max or of_token > self._token_max
        if over_a_bound and not self.has_room(flow, amount):
            raise busy(self.refusal)
        self.by_group[group] = of_group
        self.by_token[token] = of_token
        self.total = total

    def add(self, flow: Flow, amount: int) -> None:
        """A negative amount gives back."""
        group = flow.group
        token = flow.token
        self.total += amount
        if held := self.by_group.pop(group, 0) + amount:
            self.by_group[group] = held
        if held := self.by_token.pop(token, 0) + amount:
            self.by_token[token] = held

    def hold(self, amount: int = 0) -> "Reservation":
        return Reservation(self, FLOW.get(), amount)


class Reservation:
    """One request's part of an allowance."""

    __slots__ = ("_allowance", "_flow", "amount")

    def __init__(self, allowance: Budget, flow: Flow, amount: int = 0) -> None:
        if amount:
            allowance.take(flow, amount)
        self.amount = amount
        self._allowance = allowance
        self._flow = flow

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.release()

    def take(self, amount: int) -> None:
        """A negative amount gives back."""
        if amount > 0:
            self._allowance.take(self._flow, amount)
        elif amount:
            self._allowance.add(self._flow, amount)
        self.amount += amount

    def release(self) -> None:
        if self.amount:
            self._allowance.add(self._flow, -self.amount)
            self.amount = 0
