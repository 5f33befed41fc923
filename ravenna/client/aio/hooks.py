"""The asyncio twin of `ravenna.client.hooks`. Do not edit: run `make proto`."""

from collections.abc import Iterable

from ravenna.client.aio.transport import AsyncTransport
from ravenna.client.reading import Name, all_to_api_text
from ravenna.proto import hooks_pb2 as api


class AsyncHookMethods:
    """The calls of the Hooks service, which need the admin token. `Client` inherits them.

    A `hook_id` may be left out if the repository has only one hook.
    """

    _transport: AsyncTransport

    async def add_hook(
        self, name: str, url: str, *, refs: Name | Iterable[Name] = (), server_url: str = ""
    ) -> api.Hook:
        """Have every later move of the `refs`, or of any ref, posted to a URL. Only this gives the `secret`.

        `server_url` is where the receiver reaches this server. By default it is where this client does.
        """
        request = api.AddHookRequest(name=name, url=url, refs=all_to_api_text(refs), server_url=server_url)
        return await self._transport.call("Hooks/AddHook", request, api.Hook)

    async def hooks(self, name: str) -> list[api.Hook]:
        """Return a repository's hooks, with the lag and the last error of each."""
        return list(
            (
                await self._transport.call("Hooks/ListHooks", api.ListHooksRequest(name=name), api.HookList)
            ).hooks
        )

    async def remove_hook(self, name: str, hook_id: str = "") -> api.Hook:
        """Delete a hook, with whatever it has yet to deliver."""
        return await self._transport.call(
            "Hooks/RemoveHook", api.HookRequest(name=name, id=hook_id), api.Hook
        )

    async def test_hook(self, name: str, hook_id: str = "") -> api.HookTest:
        """Send a ping. The result has an `error` unless it is accepted, which also ends a hook's pause."""
        return await self._transport.call(
            "Hooks/TestHook", api.HookRequest(name=name, id=hook_id), api.HookTest
        )

    async def skip_delivery(self, name: str, hook_id: str = "") -> api.Hook:
        """Give up the delivery at which a hook is failing, so that those behind it can go."""
        return await self._transport.call(
            "Hooks/SkipDelivery", api.HookRequest(name=name, id=hook_id), api.Hook
        )
