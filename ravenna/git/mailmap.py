"""The .mailmap file, which gives people their present names and addresses. See gitmailmap(5). Pure.

[NEW NAME] <ADDRESS>
[NEW NAME] <NEW ADDRESS> [NAME] <ADDRESS>
"""

import re
from codecs import BOM_UTF8

from ravenna.git.commits import Person

FILE_NAME = b".mailmap"

_LINE = re.compile(rb"(?!#)([^<]*+)<([^>]++)>(?:([^<]*+)<([^>]*+)>)?")
_ANY_NAME = b""


class Mailmap:
    """A parsed .mailmap."""

    def __init__(self, content: bytes) -> None:
        # The new name and address, either of which may be empty, by the old ones in lower case.
        self._replacements: dict[tuple[bytes, bytes], tuple[bytes, bytes]] = {}
        for line in content.removeprefix(BOM_UTF8).split(b"\n"):
            match = _LINE.match(line)
            if not match:
                continue
            new_name, new_email, old_name, old_email = match.groups()
            if old_email is None:
                self._add(_ANY_NAME, new_email, new_name.strip(), b"")
            else:
                self._add(old_name.strip(), old_email, new_name.strip(), new_email)

    def resolve(self, person: Person) -> Person:
        """The person under their present name and address."""
        email = person.email.lower()
        for name in (person.name.lower(), _ANY_NAME):
            if (name, email) in self._replacements:
                new_name, new_email = self._replacements[name, email]
                return person._replace(name=new_name or person.name, email=new_email or person.email)
        return person

    def _add(self, old_name: bytes, old_email: bytes, new_name: bytes, new_email: bytes) -> None:
        key = old_name.lower(), old_email.lower()
        if old_name == _ANY_NAME:  # Such lines add to each other, while a line with a name replaces.
            earlier_name, earlier_email = self._replacements.get(key, (b"", b""))
            new_name = new_name or earlier_name
            new_email = new_email or earlier_email
        self._replacements[key] = new_name, new_email
