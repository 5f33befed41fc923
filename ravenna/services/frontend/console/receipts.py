"""Receipts: the catalog's record of each form that has been sent, and of what came of it.

A form has a key, and its action starts only if this request is the one that stores a receipt under that key.
So a form acts once, however often it is sent and to whichever node, and any node can show the outcome.

A key starts with the time of its preview. Receipts are dropped oldest first, and a form whose receipt may
have been dropped is not accepted.
"""

import re
import secrets
from typing import Literal

import msgspec

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, Unavailable
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import Swap
from ravenna.runtime import Runtime

RECEIPTS = "receipts/"  # and a token's id or "admin", a slash, and a form's key

_KEY = re.compile(r"([0-9]{15})-[0-9a-f]{16}")
_SWEPT_AT_ONCE = 64


class Receipt(msgspec.Struct, omit_defaults=True):
    """What has become of one action. It holds no content of a repository, which a purge would not reach."""

    title: str
    repository: str
    preview: str  # the address of the page that it was confirmed on
    state: Literal["running", "done", "incomplete", "refused", "unknown"] = "running"
    updated_ms: int = 0
    messages: list[str] = []
    links: list[tuple[str, str]] = []  # labels and addresses
    conflicts: list[str] = []  # the first of the paths
    entry_id: int = 0  # in a merge queue, which then has the outcome
    landed_source: str = ""  # the branch that the entry is from
    # Of a recall: how many steps are in each state, and the first of them as encoded `RecallStep`s.
    step_counts: dict[str, int] = {}
    steps: list[bytes] = []


class Receipts:
    """Stores receipts. A token can read only its own."""

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._runtime = runtime
        self._limits = runtime.limits.actions

    def new_key(self) -> str:
        """Make the key of a form."""
        return f"{self._runtime.now_ms():015d}-{secrets.token_hex(8)}"

    async def read(self, caller: Caller, key: str) -> Receipt | None:
        """Return the receipt of one of the caller's forms, if it has been sent."""
        _time_ms_of(key)
        [value] = await self._catalog.get_keys([_prefix_of(caller) + key])
        return msgspec.msgpack.decode(value, type=Receipt) if value else None

    async def claim(self, caller: Caller, key: str, receipt: Receipt) -> bool:
        """Store a form's first receipt. Returns False if it has one, or is too old for that to be known."""
        age_ms = self._runtime.now_ms() - _time_ms_of(key)
        if abs(age_ms) > 1000 * self._limits.preview_seconds:
            return False
        prefix = _prefix_of(caller)
        swaps = [Swap(prefix + key, None, self._encode(receipt))]
        kept = await self._catalog.scan_keys(prefix, "", self._limits.receipts_max)
        if len(kept) == self._limits.receipts_max:
            oldest_key, oldest_value = kept[0]
            if prefix + key <= oldest_key:
                return False
            swaps.append(Swap(oldest_key, oldest_value, None))
        return await self._catalog.swap_keys(swaps)

    async def update(self, caller: Caller, key: str, receipt: Receipt) -> None:
        """Replace a receipt, unless it has been dropped."""
        full_key = _prefix_of(caller) + key
        [stored] = await self._catalog.get_keys([full_key])
        if stored and not await self._catalog.swap_keys([Swap(full_key, stored, self._encode(receipt))]):
            raise Unavailable("the receipt has changed meanwhile")

    async def sweep(self) -> None:
        """Delete the receipts that are past their time."""
        oldest_ms = self._runtime.now_ms() - 1000 * self._limits.receipt_seconds
        after = ""
        while rows := await self._catalog.scan_keys(RECEIPTS, after, _SWEPT_AT_ONCE):
            old = [row for row in rows if _time_ms_of(row[0].rpartition("/")[2]) < oldest_ms]
            if old:
                await self._catalog.swap_keys([Swap(key, value, None) for key, value in old])
            after = rows[-1][0]

    def _encode(self, receipt: Receipt) -> bytes:
        """Stamp a receipt with the time, and encode it with as much of its lists as fits."""
        fitted = msgspec.structs.replace(receipt, updated_ms=self._runtime.now_ms())
        while True:
            encoded = msgspec.msgpack.encode(fitted)
            if len(encoded) <= self._limits.receipt_bytes_max or not (fitted.steps or fitted.conflicts):
                return encoded
            fitted.steps = fitted.steps[: len(fitted.steps) // 2]
            fitted.conflicts = fitted.conflicts[: len(fitted.conflicts) // 2]


def _prefix_of(caller: Caller) -> str:
    return f"{RECEIPTS}{'admin' if caller.admin else caller.id}/"


def _time_ms_of(key: str) -> int:
    match = _KEY.fullmatch(key)
    if not match:
        raise InvalidArgument("that is not the key of a form; open the action's preview, and confirm there")
    return int(match[1])
