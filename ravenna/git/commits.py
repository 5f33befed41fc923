"""The text of commits: read who wrote a stored one and why, and write a new one.

A commit is a header of `KEY VALUE` fields, an empty line, and the message:

    tree OID
    parent OID                          one line for each parent
    author NAME <EMAIL> SECONDS +HHMM
    committer NAME <EMAIL> SECONDS +HHMM
    landed-from OID                     Ravenna's own field, on a commit that a landing has rebased;
                                        a squash has one for each original, the head's last
"""

import re
from binascii import unhexlify
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.encodings import find_encoding

_FIELD = re.compile(rb"^([^ \n]+) (.*(?:\n .*)*)", re.MULTILINE)  # A line that starts with a space goes on.
# Old histories have broken addresses and dates, so every part is optional, and any line matches. As in git,
# the address is the first one, and the date follows the last.
_PERSON = re.compile(rb"([^<]*)<?([^>]*)(?:.*>)?\s*(\d{1,18})?(?:\s*([+-])(\d{1,9}))?")
_ENCODING_FIELD = re.compile(rb"\nencoding (.{0,64})$", re.MULTILINE)
_SUBJECT = re.compile(rb"(?:[ \t\r]*+\n)*+((?:[ \t\r]*+[^\n]++\n?)*+)")  # the first paragraph
_NOT_IN_A_NAME = re.compile(rb"[<>\n\0]")
_SIGNATURES = (b"gpgsig", b"gpgsig-sha256")
_LANDED_FROM = b"landed-from"
_LANDED_FROM_FIELD = re.compile(rb"\n%s ([0-9a-f]{64}|[0-9a-f]{40})$" % _LANDED_FROM, re.MULTILINE)
_AUTHOR = re.compile(rb"\nauthor (.*)")
_REVERTS = re.compile(rb"This reverts commit ([0-9a-f]{64}|[0-9a-f]{40})\b")
_ORIGINALS_MAX = 1000  # of one squash
_REVERTS_MAX = 64  # of one message
_REPLACED_BY_REBASE = (b"tree", b"parent", b"committer")


class Person(NamedTuple):
    """An author or a committer, and the time at which they acted."""

    name: bytes
    email: bytes
    time: datetime | None  # None if it cannot be read

    @classmethod
    def parse(cls, line: bytes) -> "Person":
        """Read the value of an author or committer field. It never fails, however broken the field is."""
        match = _PERSON.match(line)
        assert match
        name, email, seconds, sign, zone = match.groups()
        time = None
        # A missing part raises TypeError. If only the zone is missing or bad, the time stays in UTC.
        with suppress(TypeError, ValueError, OverflowError, OSError):
            time = datetime.fromtimestamp(int(seconds), UTC)
            hours, minutes = divmod(int(zone), 100)
            utc_offset = timedelta(hours=hours, minutes=minutes)
            time = time.astimezone(timezone(-utc_offset if sign == b"-" else utc_offset))
        return cls(name.strip(), email, time)

    @classmethod
    def of_actor(cls, actor: str, time_ms: int) -> "Person":
        """The person who stands for an actor in a commit that the server writes."""
        name = _NOT_IN_A_NAME.sub(b"", actor.encode()).strip() or b"ravenna"
        return cls(name, b"noreply@ravenna.invalid", datetime.fromtimestamp(time_ms // 1000, UTC))

    @property
    def identity(self) -> bytes:
        """The name and the address, as `CommitHints.identity` has them."""
        return b"%s <%s" % (self.name, self.email)

    def encode(self) -> bytes:
        """The value of an author or committer field. Raises `InvalidArgument` if Git cannot hold the name."""
        assert self.time
        for text in self.name, self.email:
            if _NOT_IN_A_NAME.search(text):
                raise InvalidArgument(f"bad author '{show(text)}': it holds <, >, a newline or a NUL")
        # +HHMM, without any seconds. `strftime` is slow, and the server's own times are in UTC.
        zone = b"+0000" if self.time.tzinfo is UTC else self.time.strftime("%z")[:5].encode()
        return b"%s <%s> %d %s" % (self.name, self.email, self.time.timestamp(), zone)


class CommitText(NamedTuple):
    """A commit's header fields, as keys and values in their order, and its message."""

    fields: list[tuple[bytes, bytes]]
    message: bytes

    @classmethod
    def parse(cls, data: bytes) -> "CommitText":
        """Split a commit's content, in UTF-8 if it names another encoding.

        A value of several lines, such as a signature, stays as it is written.
        """
        header, message = _header_and_message(data)
        return cls(_FIELD.findall(header), message)

    def field(self, key: bytes) -> bytes:
        """The value of the first field with this key, or empty bytes if there is none."""
        return next((value for its_key, value in self.fields if its_key == key), b"")

    @property
    def is_signed(self) -> bool:
        """Whether it has a signature, which any change to the commit would invalidate."""
        return any(key in _SIGNATURES for key, _ in self.fields)

    def with_landed_from(self, *originals: bytes) -> "CommitText":
        """A copy that has a `landed-from` field for each of the originals, and no other.

        A field says that the new commit stands for the original, and for all of its history, on a branch.
        """
        fields = [field for field in self.fields if field[0] != _LANDED_FROM]
        fields += [(_LANDED_FROM, original.hex().encode()) for original in originals]
        return CommitText(fields, self.message)

    def encode_onto(self, tree: bytes, parents: Sequence[bytes], committer: Person) -> bytes:
        """Encode a commit that has this one's author, message and other fields, on a new tree and parents."""
        kept = [(key, value) for key, value in self.fields if key not in _REPLACED_BY_REBASE]
        # Git requires the first four keys in this order.
        fields = [
            (b"tree", tree.hex().encode()),
            *((b"parent", parent.hex().encode()) for parent in parents),
            *(field for field in kept if field[0] == b"author"),
            (b"committer", committer.encode()),
            *(field for field in kept if field[0] != b"author"),
        ]
        return b"".join(b"%s %s\n" % field for field in fields) + b"\n" + self.message


class CommitHints(NamedTuple):
    """What a commit says of its relation to other commits.

    These are only hints, since whoever wrote the commit could say anything.
    """

    author: bytes  # with the time, all of which an amend keeps
    subject: bytes  # only its first line
    originals: list[bytes]  # the oids in its `landed-from` fields
    reverts: list[bytes]  # the oids in the lines that `git revert` writes into a message

    @classmethod
    def parse(cls, data: bytes) -> "CommitHints":
        """Read the hints out of a commit's content."""
        header, message = _header_and_message(data)
        author = _AUTHOR.search(header)
        return cls(
            author=author[1] if author else b"",
            subject=message.partition(b"\n")[0],
            originals=[unhexlify(oid) for oid in _LANDED_FROM_FIELD.findall(header)[-_ORIGINALS_MAX:]],
            reverts=[unhexlify(oid) for oid in _REVERTS.findall(message)[:_REVERTS_MAX]],
        )

    @property
    def landed_from(self) -> bytes | None:
        """The last of the originals, which has the others in its history."""
        return self.originals[-1] if self.originals else None

    @property
    def identity(self) -> bytes:
        """The author's name and address."""
        return self.author.partition(b">")[0]


def compose(
    tree: bytes, parents: Sequence[bytes], author: Person, committer: Person, message: bytes
) -> bytes:
    """Encode a new commit that has only the usual fields."""
    return CommitText([(b"author", author.encode())], message).encode_onto(tree, parents, committer)


def subject_of(message: bytes) -> bytes:
    """The first paragraph of a message as one line, which is what git calls its subject."""
    paragraph = _SUBJECT.match(message)
    assert paragraph
    return b" ".join(line.rstrip(b" \t\r") for line in paragraph[1].removesuffix(b"\n").split(b"\n"))


def _header_and_message(data: bytes) -> tuple[bytes, bytes]:
    """Split a commit. If it has an `encoding` field, both parts are made UTF-8, and the field is dropped.

    Like git, it leaves as it is a commit that cannot be read in its encoding.
    """
    header, _, message = data.partition(b"\n\n")
    field = _ENCODING_FIELD.search(header)
    encoding = find_encoding(field[1]) if field else None
    if not field or not encoding:
        return header, message
    other_fields = header[: field.start()] + header[field.end() :]
    try:
        new_header, new_message = (encoding.decode(part).encode() for part in (other_fields, message))
    except UnicodeError:
        return header, message
    # In an encoding that does not extend ASCII, the fields would come out as something else.
    keeps_fields = new_header.startswith(b"tree ") and new_header.count(b"\n") == other_fields.count(b"\n")
    return (new_header, new_message) if keeps_fields else (header, message)
