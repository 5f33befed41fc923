"""Webhooks in the catalog.

A hook is one key, under its repository's id. So it follows a rename, and neither a fork nor a later
repository of the same name gets it. Whatever the admin does also rewrites one more key, which replicas poll.
"""

from collections.abc import Callable

from ravenna.errors import Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message, unwrap, wrap
from ravenna.refcas import keys
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import Swap
from ravenna.runtime import Runtime

_HOOKS = "hooks/"
_CHANGES = "hook-changes"
_TRIES_MAX = 32


class HookStore:
    """Reads and writes the catalog's hooks."""

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._runtime = runtime

    async def change_tag(self) -> bytes | None:
        """Return a value that differs after each announced change. It is None if there has never been one."""
        [tag] = await self._catalog.get_keys([_CHANGES])
        return tag

    async def list(self, repository_id: str = "") -> list[pb.Hook]:
        """Return the hooks of one repository, or else of all, oldest first."""
        prefix = f"{_HOOKS}{repository_id}/" if repository_id else _HOOKS
        hooks = []
        async for rows in keys.pages(self._catalog, prefix):
            hooks += [_decode(key, value) for key, value in rows]
        return sorted(hooks, key=lambda hook: hook.created_ms)

    async def add(self, hook: pb.Hook) -> None:
        """Store a new hook."""
        await self._replace(hook, lambda _: hook, announce=True)

    async def remove(self, hook: pb.Hook) -> None:
        """Delete a hook, if it is still there."""
        await self._replace(hook, lambda _: None, announce=True)

    async def update(
        self, hook: pb.Hook, edit: Callable[[pb.Hook], None], announce: bool = False
    ) -> pb.Hook | None:
        """Apply `edit` to the stored hook atomically, and return the result, or None if it has been removed.

        `edit` may be called more than once.
        """

        def edited(stored: pb.Hook | None) -> pb.Hook | None:
            if stored is None:
                return None
            copy = copy_message(stored)
            edit(copy)
            return copy

        return await self._replace(hook, edited, announce)

    async def _replace(
        self, hook: pb.Hook, replace: Callable[[pb.Hook | None], pb.Hook | None], announce: bool
    ) -> pb.Hook | None:
        key = f"{_HOOKS}{hook.repository_id}/{hook.id}"
        for _ in range(_TRIES_MAX):
            value, tag = await self._catalog.get_keys([key, _CHANGES])
            old = _decode(key, value) if value else None
            new = replace(old)
            if new == old:
                return new
            swaps = [Swap(key, value, wrap(new) if new else None)]
            if announce:
                swaps.append(Swap(_CHANGES, tag, wrap(pb.HookChanges(tag=self._runtime.new_id()))))
            if await self._catalog.swap_keys(swaps):
                return new
        raise Unavailable("too many hooks are being changed at once; try again")


def _decode(key: str, value: bytes) -> pb.Hook:
    return unwrap(pb.Hook, value, f"the catalog's {key}")
