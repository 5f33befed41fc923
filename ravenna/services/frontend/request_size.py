"""Refuse a request that has too many parts, before the work of decoding it. Pure.

The bound on a body's bytes is not enough: 32 MiB can hold ten million empty list items. A decoder would take
seconds and a gigabyte for those, and would hold the interpreter's lock meanwhile, even in a thread. So the
values are counted in the encoded body, in small steps, and the count stops at the limit.
"""

from collections import Counter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from ravenna.errors import LimitExceeded, show
from ravenna.limits import ApiLimits
from ravenna.units import KIB

_STEP_BYTES = 64 * KIB
# Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_VARINT_BYTES_MAX = 10
_CONTINUATION_BYTES = bytes(range(0x80, 0x100))  # Every byte of a varint but its last is one of these.


def check_json_values(data: bytes, limits: ApiLimits) -> None:
    """Raise `LimitExceeded` if JSON text holds too many values. It need not be valid."""
    if len(data) <= limits.request_values_max:
        return
    # In UTF-16 and UTF-32 a quote's byte may be part of any character, so strings cannot be skipped.
    skips_strings = b"\0" not in data[:4]
    count = 0
    in_string = False
    carried = b""
    for start in range(0, len(data), _STEP_BYTES):
        text = carried + data[start : start + _STEP_BYTES]
        if skips_strings:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            carried = b"\\" if text.endswith(b"\\") else b""  # It escapes the next step's first byte.
            parts = text.split(b'"')
            text = b"".join(parts[in_string::2])
            in_string ^= len(parts) % 2 == 0
        # One of these comes before each item of a list, and each member of an object.
        count += text.count(b",") + text.count(b"[") + text.count(b"{")
        if count > limits.request_values_max:
            raise _too_many_values(limits)


def check_json_lists(document: object, limits: ApiLimits) -> None:
    """Raise `LimitExceeded` if decoded JSON has too long a list, at any depth."""
    pending: list[tuple[str, object]] = [("", document)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            if len(value) > limits.request_list_items_max:
                raise _too_long(name, limits)
            pending += [(name, item) for item in value if isinstance(item, dict | list)]


def check_protobuf(data: bytes, descriptor: Any, limits: ApiLimits) -> None:
    """Raise `LimitExceeded` if an encoded message has too long a list, or too many values in all.

    Raises `DecodeError` if it is too malformed to count.
    """
    if len(data) <= limits.request_list_items_max:  # Each item takes a byte at least.
        return
    values_left = limits.request_values_max
    pending = [(descriptor.fields_by_number, 0, len(data))]
    while pending:
        fields, position, end = pending.pop()
        list_lengths: Counter[int] = Counter()
        while position < end:
            tag, position = _read_varint(data, position, end)
            start, position = _value_span(data, tag & 7, position, end)
            field = fields.get(tag >> 3)
            items = 1
            if field and tag & 7 == _LENGTH_DELIMITED:
                if field.message_type:
                    pending.append((field.message_type.fields_by_number, start, position))
                elif field.type not in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
                    items = max(1, len(data[start:position].translate(None, _CONTINUATION_BYTES)))  # packed
            if field and field.is_repeated:
                list_lengths[field.number] += items
                if list_lengths[field.number] > limits.request_list_items_max:
                    raise _too_long(field.name, limits)
            values_left -= items
            if values_left < 0:
                raise _too_many_values(limits)


def _value_span(data: bytes, wire_type: int, position: int, end: int) -> tuple[int, int]:
    """Return where the value after a tag starts and ends, less any length before it."""
    if wire_type == _VARINT:
        return position, _read_varint(data, position, end)[1]
    if wire_type == _LENGTH_DELIMITED:
        length, position = _read_varint(data, position, end)
    elif wire_type in _FIXED_BYTES:
        length = _FIXED_BYTES[wire_type]
    else:
        raise DecodeError(f"it has a field of wire type {wire_type}")
    if position + length > end:
        raise DecodeError("a field is cut short")
    return position, position + length


def _read_varint(data: bytes, position: int, end: int) -> tuple[int, int]:
    """Return a number, and the position after it."""
    number = 0
    for index in range(position, min(end, position + _VARINT_BYTES_MAX)):
        number |= (data[index] & 0x7F) << 7 * (index - position)
        if data[index] < 0x80:
            return number, index + 1
    raise DecodeError("a number is cut short")


def _too_long(name: str, limits: ApiLimits) -> LimitExceeded:
    name = show(name.encode(errors="replace"))
    return LimitExceeded(
        f"the request has over the limit of {limits.request_list_items_max} items in `{name}`"
    )


def _too_many_values(limits: ApiLimits) -> LimitExceeded:
    return LimitExceeded(
        f"the request has over the limit of {limits.request_values_max} values, "
        f"or of {limits.request_list_items_max} items in one list"
    )
