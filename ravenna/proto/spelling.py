"""How the API writes Git's names, which are bytes, as text; and messages as plain values."""

import os
import re
from base64 import b64encode
from typing import Any, cast

from google.protobuf.message import Message

_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")


def from_text(text: str) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text.encode())


def to_text(name: bytes) -> str:
    """A byte that is not part of valid UTF-8 becomes \\xNN, and so does a backslash that looks like that."""
    return _ESCAPE.sub(rb"\\x5cx\1", name).decode(errors="backslashreplace")


def spelled(name: str | bytes) -> str:
    """A text is taken to be spelled already, but for the bytes that Python could not decode."""
    return to_text(name) if isinstance(name, bytes) else os.fsencode(name).decode(errors="backslashreplace")


def fields_of(message: Message) -> dict[str, object]:
    """Unlike protobuf's own JSON, it has every integer as a number."""

    def plain(value: object) -> object:
        if isinstance(value, Message):
            return fields_of(value)
        if isinstance(value, bytes):
            return b64encode(value).decode()
        return value if isinstance(value, str | int | float) else [plain(item) for item in cast(Any, value)]

    return {
        field.name: plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.containing_oneof or message.HasField(field.name)
    }
