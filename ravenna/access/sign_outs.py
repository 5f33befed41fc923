"""The catalog's record of the console's sessions that were ended early, so that a copied cookie ends too.

A session is known by its token and the time at which it expires. Each token has one key, with the times of
its latest sign-outs. Once that list is full, every session older than all on it counts as ended. So the
record is bounded, and yet no session ever comes back.
"""

import msgspec

from ravenna.errors import Unavailable
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import Swap
from ravenna.runtime import Runtime

SIGN_OUTS = "sign-outs/"  # and a token's id, or "admin"

_KEPT_MAX = 100  # for one token
_TRIES_MAX = 10
_SWEPT_AT_ONCE = 64


class SignOuts:
    """Stores which sessions have been ended."""

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._runtime = runtime

    async def has_ended(self, token_id: str, expires_ms: int) -> bool:
        """Whether a session has been ended."""
        [stored] = await self._catalog.get_keys([_key_of(token_id)])
        ended = _decode(stored)
        return expires_ms in ended or (len(ended) >= _KEPT_MAX and expires_ms < ended[0])

    async def end(self, token_id: str, expires_ms: int) -> None:
        """End a session, on every node."""
        key = _key_of(token_id)
        for _ in range(_TRIES_MAX):
            [stored] = await self._catalog.get_keys([key])
            ended = sorted({*_decode(stored), expires_ms})[-_KEPT_MAX:]
            if await self._catalog.swap_keys([Swap(key, stored, msgspec.msgpack.encode(ended))]):
                return
        raise Unavailable("too many of this token's sessions are ending at once; try again")

    async def sweep(self) -> None:
        """Delete the records whose sessions have all expired anyway."""
        now_ms = self._runtime.now_ms()
        after = ""
        while rows := await self._catalog.scan_keys(SIGN_OUTS, after, _SWEPT_AT_ONCE):
            old = [Swap(key, stored, None) for key, stored in rows if _decode(stored)[-1] <= now_ms]
            if old:
                await self._catalog.swap_keys(old)
            after = rows[-1][0]


def _key_of(token_id: str) -> str:
    return SIGN_OUTS + (token_id or "admin")


def _decode(stored: bytes | None) -> list[int]:
    """Return the times of expiry in a record, earliest first."""
    return msgspec.msgpack.decode(stored, type=list[int]) if stored else []
