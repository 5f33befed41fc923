"""The text of commits: read who wrote a stored one and why, and write a new one."""

import re
from binascii import unhexlify
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show

_FIELD = re.compile(rb"^([^ \n]+) (.*(?:\n .*)*)", re.MULTILINE)  # A line that starts with a space goes on.
_PERSON = re.compile(rb"([^<]*)<?([^>]*)>? *(\d{1,18})?(?: ([+-])(\d\d)(\d\d))?")
_NOT_IN_A_NAME = re.compile(rb"[<>\n\0]")
_SIGNATURES = (b"gpgsig", b"gpgsig-sha256")
_LANDED_FROM = b"landed-from"
_CLAIM = re.compile(rb"\n%s ([0-9a-f]{64}|[0-9a-f]{40})$" % _LANDED_FROM, re.MULTILINE)
_AUTHOR = re.compile(rb"\nauthor (.*)")
_REVERTS = re.compile(rb"This reverts commit ([0-9a-f]{64}|[0-9a-f]{40})\b")
_REVERTS_MAX = 64  # of one message
_OF_ITS_PLACE = (b"tree", b"parent", b"committer")


class Person(NamedTuple):
    name: bytes
    email: bytes
    time: datetime | None  # None if it cannot be read

    @classmethod
    def parse(cls, line: bytes) -> "Person":
        match, time = _PERSON.match(line), None
        assert match
        name, email, seconds, sign, hours, minutes = match.groups()
        with suppress(TypeError, ValueError, OverflowError, OSError):
            time = datetime.fromtimestamp(int(seconds), UTC)
            time = time.astimezone(timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes))))
        return cls(name.strip(), email, time)

    @classmethod
    def of_actor(cls, actor: str, time_ms: int) -> "Person":
        name = _NOT_IN_A_NAME.sub(b"", actor.encode()).strip() or b"ravenna"
        return cls(name, b"noreply@ravenna.invalid", datetime.fromtimestamp(time_ms // 1000, UTC))

    @property
    def identity(self) -> bytes:
        """The name and the address, as `Hints.identity` has them."""
        return b"%s <%s" % (self.name, self.email)

    def encode(self) -> bytes:
        assert self.time
        for text in self.name, self.email:
            if _NOT_IN_A_NAME.search(text):
                raise InvalidArgument(f"bad author '{show(text)}': it holds <, >, a newline or a NUL")
        zone = self.time.strftime("%z")[:5].encode()
        return b"%s <%s> %d %s" % (self.name, self.email, self.time.timestamp(), zone)


class CommitText(NamedTuple):
    fields: list[tuple[bytes, bytes]]
    message: bytes

    @classmethod
    def parse(cls, data: bytes) -> "CommitText":
        header, _, message = data.partition(b"\n\n")
        return cls(_FIELD.findall(header), message)

    def field(self, key: bytes) -> bytes:
        return next((value for its_key, value in self.fields if its_key == key), b"")

    @property
    def is_signed(self) -> bool:
        return any(key in _SIGNATURES for key, _ in self.fields)

    def landing(self, original: bytes) -> "CommitText":
        """For the commit that stands for this one, and for all of its history, on a branch."""
        fields = [field for field in self.fields if field[0] != _LANDED_FROM]
        return CommitText([*fields, (_LANDED_FROM, original.hex().encode())], self.message)

    def placed(self, tree: bytes, parents: Sequence[bytes], committer: Person) -> bytes:
        """The commit that has this author, message and other fields, in another place."""
        kept = [(key, value) for key, value in self.fields if key not in _OF_ITS_PLACE]
        fields = [
            (b"tree", tree.hex().encode()),
            *((b"parent", parent.hex().encode()) for parent in parents),
            *(field for field in kept if field[0] == b"author"),
            (b"committer", committer.encode()),
            *(field for field in kept if field[0] != b"author"),
        ]
        return b"".join(b"%s %s\n" % field for field in fields) + b"\n" + self.message


class Hints(NamedTuple):
    """What a commit says of its relation to others. Whoever wrote it could say anything."""

    author: bytes  # with the time, all of which an amend keeps
    subject: bytes
    landed_from: bytes | None
    reverts: list[bytes]

    @classmethod
    def parse(cls, data: bytes) -> "Hints":
        header, _, message = data.partition(b"\n\n")
        author = _AUTHOR.search(header)
        claim = _CLAIM.search(header)
        return cls(
            author[1] if author else b"",
            message.partition(b"\n")[0],
            unhexlify(claim[1]) if claim else None,
            [unhexlify(oid) for oid in _REVERTS.findall(message)[:_REVERTS_MAX]],
        )

    @property
    def identity(self) -> bytes:
        """The author's name and address."""
        return self.author.partition(b">")[0]


def compose(
    tree: bytes, parents: Sequence[bytes], author: Person, committer: Person, message: bytes
) -> bytes:
    return CommitText([(b"author", author.encode())], message).placed(tree, parents, committer)
