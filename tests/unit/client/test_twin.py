"""The generator of the asyncio client, and the likeness of what it generates."""

import inspect

import pytest

from ravenna.client import AsyncClient, Client
from scripts.generate_async_client.__main__ import CLIENT, generate, read_modules
from scripts.generate_async_client.rewriting import Unsupported

NEW_MODULE = """
from ravenna.client.transport import Transport

def plain(): ...

class NewMethods:
    _transport: Transport

    def first(self):
        return self._transport.call("é").field  # a comment

    def second(self):
        return BODY
"""


def twins_with(body):
    return generate(read_modules(CLIENT) | {"new": NEW_MODULE.replace("BODY", body), "pure": "def f(): ..."})


def test_the_clients_have_the_same_methods_and_only_two_do_not_wait():
    def parameters(client):
        methods = inspect.getmembers(client, inspect.isroutine)
        return {
            name: [(one.name, one.kind, one.default) for one in inspect.signature(method).parameters.values()]
            for name, method in methods
            if not name.startswith("_")
        }

    def waits(method):
        return inspect.iscoroutinefunction(method) or "Async" in str(method.__annotations__["return"])

    assert parameters(AsyncClient) == parameters(Client)
    immediate = {name for name in parameters(Client) if not waits(getattr(AsyncClient, name))}
    assert immediate == {"from_environment", "git_url"}


def test_a_new_module_gets_a_twin_if_it_waits():
    twins = twins_with("plain(self.first(), sorted(self.list_tokens()))")
    assert "pure" not in twins
    for expected in (
        "from ravenna.client.aio.transport import AsyncTransport",
        "from ravenna.client.new import plain",
        "class AsyncNewMethods:",
        'return (await self._transport.call("é")).field  # a comment',
        "async def second(self):",
        "plain(await self.first(), sorted([item async for item in self.list_tokens()]))",
    ):
        assert expected in twins["new"]


@pytest.mark.parametrize("body", ["lambda: self.first()", "any(self.first() for _ in 'ab')"])
def test_a_wait_that_has_no_twin_is_refused_with_its_place(body):
    with pytest.raises(Unsupported, match=r"new\.py:13: .*use a loop"):
        twins_with(body)
