"""A replica in this process."""

from ravenna.access import Caller
from ravenna.replica import listing
from ravenna.replica.fetch import fetch
from ravenna.replica.interface import Body, Reply
from ravenna.replica.parts import Parts
from ravenna.replica.push import Push
from ravenna.replica.repository import Registry


class Replica:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.registry = Registry(parts)

    async def advertise_push(self, caller: Caller, name: str, protocol: int) -> bytes:
        if repository := await self.registry.find(name):
            return repository.listings.for_push(repository.state, protocol)
        return listing.for_creation(protocol)

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        return await Push(caller, name, body, self.registry, self.parts).run()

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes:
        repository = await self.registry.get(name)
        return repository.listings.for_fetch(repository.state, protocol)

    async def fetch(self, caller: Caller, name: str, protocol: int, body: Body) -> Reply:
        return await fetch(await self.registry.get(name), protocol, body, self.parts)
