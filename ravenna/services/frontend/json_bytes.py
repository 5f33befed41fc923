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
    """Raise unless each bytes field is base64, and respell it, in place, as protobuf reads it rightly.

    `prefix` is the path to `fields` within the request, for errors. Values of a wrong type are left for
    protobuf to refuse.
    """
    for key, field in _fields_with_bytes(descriptor).items():
        value = fields.get(key)
        if isinstance(value, list):
            for index, item in enumerate(value):
                value[index] = _checked_value(item, field, key, place=f"{prefix}{key}[{index}]")
        elif value is not None:
            fields[key] = _checked_value(value, field, key, place=f"{prefix}{key}")


def _checked_value(value: Any, field: Any, key: str, place: str) -> Any:
    """Return one value of a field, with its base64 respelled."""
    if field.message_type:
        if isinstance(value, dict):
            check_bytes_fields(value, field.message_type, f"{place}.")
        return value
    if not isinstance(value, str):
        return value
    respelled = standard_base64(value)
    if respelled is None:
        has_text = "text" in field.containing_type.fields_by_name
        advice = f"; to send plain text, use `text` in place of `{key}`" if has_text else ""
        raise InvalidArgument(f"`{place}` is not base64{advice}")
    return respelled


def standard_base64(text: str) -> str | None:
    """Respell base64 in the standard alphabet, padded and on one line. None if no encoder wrote it."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    if len(lines) > 1 and not _is_wrapped(lines):
        return None
    joined = "".join(lines)
    has_url_safe_digits = "-" in joined or "_" in joined
    has_standard_digits = "+" in joined or "/" in joined
    if has_url_safe_digits and has_standard_digits:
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
    if standard == text:
        return standard
    if not data or (_PLAIN.fullmatch(joined) and not _is_utf8(data)):
        return None
    return standard


def _is_wrapped(lines: list[str]) -> bool:
    """Whether the lines are as an encoder wraps them: long, and all but the last of one width."""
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
    """Return the fields that are bytes or hold some, by both of the names that JSON may give them."""
    found = {}
    for field in descriptor.fields:
        is_bytes = field.type == FieldDescriptor.TYPE_BYTES
        if is_bytes or (field.message_type and _fields_with_bytes(field.message_type)):
            found[field.name] = field
            found[field.json_name] = field
    return found
