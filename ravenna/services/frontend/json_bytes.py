"""Read the bytes fields of a JSON request as strict base64. Pure.

Protobuf's own parser skips whatever is not base64, so plain text becomes garbage with no error. This takes
only what an encoder writes: either alphabet, with or without padding, and in lines as `base64`, `openssl`
and MIME wrap them.
"""

import binascii
import re
from base64 import b64decode, b64encode
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from ravenna.errors import InvalidArgument

_WRAPPED_WIDTH_MIN = 60
_TO_STANDARD = str.maketrans("-_", "+/")
# A word, a number, an id or a path. Encoded bytes mix the cases at random.
_PLAIN = re.compile(r"[A-Za-z0-9][a-z0-9_/+-]*|[A-Z_]{4,}")


def check_bytes_fields(fields: dict[str, Any], descriptor: Any, prefix: str = "") -> None:
    """Raise unless each bytes field is base64, and respell it in the one way that protobuf reads rightly.

    Values of a wrong type are left for protobuf to refuse.
    """
    for key, field in _fields_with_bytes(descriptor).items():
        value = fields.get(key)
        is_list = isinstance(value, list)
        items = value if isinstance(value, list) else [value]
        for index, item in enumerate(items):
            place = f"{prefix}{key}[{index}]" if is_list else f"{prefix}{key}"
            if field.message_type and isinstance(item, dict):
                check_bytes_fields(item, field.message_type, f"{place}.")
            elif not field.message_type and isinstance(item, str):
                respelled = standard_base64(item)
                if respelled is None:
                    has_text = "text" in descriptor.fields_by_name
                    advice = f"; to send plain text, use `text` in place of `{key}`" if has_text else ""
                    raise InvalidArgument(f"`{place}` is not base64{advice}")
                items[index] = respelled
        if value is not None and not is_list:
            fields[key] = items[0]


def standard_base64(text: str) -> str | None:
    """The same bytes in the standard alphabet, padded and on one line. None if no encoder wrote the text."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    if len(lines) > 1 and not _is_wrapped(lines):
        return None
    joined = "".join(lines)
    if ("-" in joined or "_" in joined) and ("+" in joined or "/" in joined):
        return None
    standard = joined.translate(_TO_STANDARD)
    if not standard.endswith("="):
        standard += "=" * (-len(standard) % 4)
    try:
        data = b64decode(standard, validate=True)
    except (binascii.Error, ValueError):
        return None
    if b64encode(data).decode() != standard:  # An encoder leaves the spare bits of the last digit zero.
        return None
    # Standard base64 must be taken as it is, since any bytes may be meant. In the looser spellings, a word
    # such as "done\n" is far more likely than the three bytes that it would stand for.
    if standard != text and (not data or (_PLAIN.fullmatch(joined) and not _is_utf8(data))):
        return None
    return standard


def _is_wrapped(lines: list[str]) -> bool:
    width = len(lines[0])
    if width < _WRAPPED_WIDTH_MIN or not 0 < len(lines[-1]) <= width:
        return False
    return all(len(line) == width for line in lines[:-1])


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


@cache
def _fields_with_bytes(descriptor: Any) -> dict[str, Any]:
    """The fields that are bytes or hold some, by both of the names that JSON may give them."""
    return {
        key: field
        for field in descriptor.fields
        if field.type == FieldDescriptor.TYPE_BYTES
        or (field.message_type and _fields_with_bytes(field.message_type))
        for key in (field.name, field.json_name)
    }
