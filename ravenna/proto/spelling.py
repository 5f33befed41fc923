"""How the API writes Git's names, which are bytes, as text; and messages as plain values."""

import os
import re
from base64 import b64encode
from typing import Any, cast

from google.protobuf.message import Message

_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")


def from_text(text: str) -> bytes:
    """Turn the API's spelling of a path or a ref into Git's bytes. This undoes `to_text`."""
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text.encode())


def to_text(name: bytes) -> str:
    """Spell a path or a ref for the API.

    A byte that is not part of valid UTF-8 becomes \\xNN, and so does a backslash that looks like that.
    """
    return _ESCAPE.sub(rb"\\x5cx\1", name).decode(errors="backslashreplace")


def to_api_text(name: str | bytes) -> str:
    """Spell a name that a user gave for the API.

    A text is taken to be spelled already, except for any bytes that Python could not decode from the system.
    """
    if isinstance(name, bytes):
        return to_text(name)
    return os.fsencode(name).decode(errors="backslashreplace")


def fields_of(message: Message) -> dict[str, object]:
    """Turn a message into plain values for JSON. Unlike protobuf's own JSON, every integer is a number.

    Every field is there, except an optional one that is not set.
    """

    def plain(value: object) -> object:
        if isinstance(value, Message):
            return fields_of(value)
        if isinstance(value, bytes):
            return b64encode(value).decode()
        if isinstance(value, str | int | float):
            return value
        return [plain(item) for item in cast(Any, value)]  # a repeated field

    return {
        field.name: plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.containing_oneof or message.HasField(field.name)
    }
