"""The templates' filters, which write values as people read them. Pure."""

import re
import shlex
from datetime import UTC, datetime

from ravenna.units import duration_text, size_text

# Controls, and the characters that reorder the text around them. Tabs and newlines are harmless.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_AGES = ((365 * 86400, "year"), (30 * 86400, "month"), (86400, "day"), (3600, "hour"), (60, "minute"))


def visible(text: object, length_max: int = 0) -> str:
    """Write out the characters that would hide or reorder a user's text, and cut it to a length if given."""
    whole = str(text)
    if length_max and len(whole) > length_max:
        whole = f"{whole[:length_max]}…"
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], whole)


def number(value: float) -> str:
    """Write a whole number with its thousands apart, such as 12,345."""
    return f"{round(value):,}"


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Write a count with its noun, such as "1 file" or "2,000 files"."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def short_ref(ref: str) -> str:
    """Return a branch's or a tag's name without refs/heads/ or refs/tags/."""
    return re.sub("^refs/(heads|tags)/", "", ref)


def moment(value: str | float | datetime) -> datetime | None:
    """Read RFC 3339 or seconds since 1970 as a time in UTC. A commit's date may be none: that gives None."""
    try:
        if isinstance(value, int | float):
            return datetime.fromtimestamp(value, UTC)
        return (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None


def age(then: datetime, now: datetime) -> str:
    """Say how far a time is from now, such as "3 hours ago" or "in 2 days"."""
    seconds = (now - then).total_seconds()
    for unit_seconds, unit in _AGES:
        if abs(seconds) >= unit_seconds:
            # What ends in an hour less a moment ends "in 1 hour".
            count = int(seconds // unit_seconds) if seconds > 0 else round(-seconds / unit_seconds)
            return f"{plural(count, unit)} ago" if seconds > 0 else f"in {plural(count, unit)}"
    return "just now" if seconds > -5 else "in under a minute"


def sentence(message: object) -> str:
    """Turn an error's message into a sentence."""
    text = str(message)
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


FILTERS = {
    "age": age,
    "duration": duration_text,
    "moment": moment,
    "number": number,
    "plural": plural,
    "sentence": sentence,
    "shell": shlex.quote,
    "short_ref": short_ref,
    "size": size_text,
    "visible": visible,
}
