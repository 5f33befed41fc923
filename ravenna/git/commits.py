"""The text of commits: read who wrote a stored one and why, and write a new one."""

import re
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
LANDED_FROM = re.compile(rb"\n%s ((?:[0-9a-f]{2}){20,32})$" % _LANDED_FROM, re.MULTILINE)  # in a header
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

    def encode(self) -> bytes:
        assert self.time
        for text in self.name, self.email:
            if _NOT_IN_A_NAME.search(text):
                raise InvalidArgument(f"bad author '{show(text)}': it holds <, >, a newline or a NUL")
        zone = self.time.strftime("%z")[:5].encode()
        return b"%s <%s> %d %s" % (self.name, self.email, self.time.timestamp(), zone)


class Text(NamedTuple):
    fields: list[tuple[bytes, bytes]]
    message: bytes

    @classmethod
    def parse(cls, data: bytes) -> "Text":
        header, _, message = data.partition(b"\n\n")
        return cls(_FIELD.findall(header), message)

    def field(self, key: bytes) -> bytes:
        return next((value for its_key, value in self.fields if its_key == key), b"")

    @property
    def is_signed(self) -> bool:
        return any(key in _SIGNATURES for key, _ in self.fields)

    def landing(self, original: bytes) -> "Text":
        """For the commit that stands for this one, and for all of its history, on a branch."""
        fields = [field for field in self.fields if field[0] != _LANDED_FROM]
        return Text([*fields, (_LANDED_FROM, original.hex().encode())], self.message)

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


def compose(
    tree: bytes, parents: Sequence[bytes], author: Person, committer: Person, message: bytes
) -> bytes:
    return Text([(b"author", author.encode())], message).placed(tree, parents, committer)
