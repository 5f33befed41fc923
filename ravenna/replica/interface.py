"""What a replica offers a frontend for Git's smart HTTP protocol."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from ravenna.access import Caller

# Closing a stream ends the work behind it. That of a fetch does none until it is read.
Reply = bytes | AsyncGenerator[bytes, None]


class RepositoryVersion(NamedTuple):
    """One repository at one point in its log."""

    repository_id: str
    version: int


class OutsiderAdvertisement(bytes):
    """A reply that lists refs to an outsider, and says which version it shows.

    The frontend passes that version with the same client's fetch, which may then want those tips even if
    they have been deleted or forced away in between.
    """

    shows: RepositoryVersion

    @classmethod
    def of(cls, refs: bytes, shows: RepositoryVersion) -> "OutsiderAdvertisement":
        advertisement = cls(refs)
        advertisement.shows = shows
        return advertisement


class Body(Protocol):
    async def read(self, patient: bool = False) -> bytes:
        """The next piece, or nothing at the end. Raises if the client stalls or leaves; `patient`
        allows it the time to pack a large repository first."""

    async def drain(self, patient: bool = False) -> None:
        """Discard the rest, unless it pauses. Git shows an answer only once it has sent everything."""


class GitService(Protocol):
    async def advertise_push(self, caller: Caller, name: str, protocol: int) -> bytes: ...

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """What `advertise_push` would give, if that is short and needs no wait."""

    async def push(self, caller: Caller, name: str, body: Body) -> Reply: ...

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes: ...

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply: ...
