"""Sizes and durations: their units, and reading and writing them as people do."""

import re
from datetime import UTC, date, datetime, time

KIB = 1024
MIB = 1024**2
GIB = 1024**3

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MILLISECONDS_BY_UNIT = {"ms": 1} | {unit: 1000 * seconds for unit, seconds in SECONDS_BY_UNIT.items()}
_BYTES_BY_UNIT = {
    "b": 1,
    "k": KIB,
    "m": MIB,
    "g": GIB,
    "t": 1024 * GIB,
    "kib": KIB,
    "mib": MIB,
    "gib": GIB,
    "tib": 1024 * GIB,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
}
_NUMBER_AND_UNIT = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)([a-z]+)")
_DATE_LENGTH = len("2030-01-31")
_AMOUNT_MAX = 2**63  # so that any amount fits the API's unsigned 64-bit fields


def size_text(size_bytes: int) -> str:
    """A size as people write it, such as 1.5 GiB."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size_bytes >= unit:
            return f"{round(size_bytes / unit, 1):g} {name}"
    return f"{size_bytes} bytes"


def duration_text(seconds: int) -> str:
    """Write a duration as `parse_seconds` reads it, such as 1h30m."""
    text = ""
    for unit in "dhms":
        count, seconds = divmod(seconds, SECONDS_BY_UNIT[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def parse_bytes(text: str) -> int:
    """Read a size such as 500MiB or 20GB. Raises `ValueError`, with a message for the user."""
    return _parse_amount(text, _BYTES_BY_UNIT, "a size, such as 500MiB or 20GB")


def parse_seconds(text: str) -> int:
    """Read a duration such as 90s, 7d or 1h30m. Raises `ValueError`, with a message for the user."""
    return _parse_amount(text, SECONDS_BY_UNIT, "a duration, such as 0s, 30m, 12h or 7d")


def parse_milliseconds(text: str) -> int:
    """Like `parse_seconds`, for a duration that may be as short as 500ms."""
    return _parse_amount(text, _MILLISECONDS_BY_UNIT, "a duration, such as 500ms or 2s")


def parse_moment(text: str, time_of_day: time) -> datetime:
    """Read a time in RFC 3339, in UTC if it has no zone. A plain date gets `time_of_day`.

    Raises `ValueError`.
    """
    if len(text) <= _DATE_LENGTH:
        moment = datetime.combine(date.fromisoformat(text), time_of_day)
    else:
        moment = datetime.fromisoformat(text.upper())
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _parse_amount(text: str, units: dict[str, int], expected: str) -> int:
    """Add up terms that are each a number and a unit. Only 0 needs no unit."""
    compact = "".join(text.lower().split())
    if compact == "0":
        return 0
    terms = _NUMBER_AND_UNIT.findall(compact)
    leftover = _NUMBER_AND_UNIT.sub("", compact)
    if not terms or leftover or any(unit not in units for _, unit in terms):
        raise ValueError(f"'{text}' is not {expected}")
    total = sum(float(number) * units[unit] for number, unit in terms)
    return min(int(total), _AMOUNT_MAX)
