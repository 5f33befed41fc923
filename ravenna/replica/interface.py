"""What a replica offers a frontend for Git's smart HTTP protocol."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from ravenna.access import Caller

# The body of a response, whole or as a stream. Closing a stream ends the work behind it. The stream of a
# fetch does no work until it is read.
Reply = bytes | AsyncGenerator[bytes, None]


class RepositoryVersion(NamedTuple):
    """One repository at one point in its log."""

    repository_id: str
    version: int


class OutsiderAdvertisement(bytes):
    """A ref advertisement for one who may read a repository only because it is public, with its version.

    The frontend passes that version with the same client's fetch, which may then want those tips even if
    they have been deleted or forced away in between.
    """

    version: RepositoryVersion

    @classmethod
    def of(cls, refs: bytes, shows: RepositoryVersion) -> "OutsiderAdvertisement":
        """Label an encoded advertisement with the version that it shows."""
        advertisement = cls(refs)
        advertisement.version = shows
        return advertisement


class Body(Protocol):
    """The body of a request, as it arrives."""

    async def read(self, patient: bool = False) -> bytes:
        """Return the next piece, or no bytes at the end. Raises if the client stalls or leaves.

        `patient` allows the client the time to pack a large repository first.
        """

    async def drain(self, patient: bool = False) -> None:
        """Discard the rest, unless it pauses. Git shows a response only once it has sent everything."""


class GitService(Protocol):
    """The four requests of Git's smart HTTP protocol, served by a replica in this process or in another.

    `name` is the repository's, and `protocol` the version of Git's protocol that the client has asked for.
    """

    async def advertise_push(self, caller: Caller, name: str, protocol: int) -> bytes:
        """Respond to GET info/refs for git-receive-pack."""

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Return what `advertise_push` would, if that is short and needs no wait, and otherwise None."""

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        """Respond to POST git-receive-pack. Refused refs are reported in the reply, as Git expects."""

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes:
        """Respond to GET info/refs for git-upload-pack. The result may be an `OutsiderAdvertisement`."""

    def advertise_fetch_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Return what `advertise_fetch` would, if that is short and needs no wait, and otherwise None."""

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply:
        """Respond to POST git-upload-pack.

        `advertised` is the version of the last `OutsiderAdvertisement` that this client was sent.
        """
