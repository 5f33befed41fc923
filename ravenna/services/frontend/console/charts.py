"""Lay out a bar chart of counts over time, for the macro `bar_chart` in `templates/charts.html`. Pure.

Only the bars are SVG, which is stretched to the width of the page. The labels are HTML, so that they are as
readable on a phone as on a desktop.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from ravenna.units import SECONDS_BY_UNIT

HEIGHT = 100  # of the SVG, in its own units. Each interval is one unit wide.
_VISIBLE_HEIGHT = 1.5  # A count of one shows beside a count of a million.
_GAP = 0.12  # at each side of an interval's bars
_TIME_LABELS = 4


class Series(NamedTuple):
    """One kind of event, with a count for each interval, oldest first."""

    label: str
    counts: Sequence[int]
    tone: str = "accent"  # or "good" or "bad"


class Interval(NamedTuple):
    """One interval in which something happened."""

    number: int
    label: str
    counts: Sequence[int]  # one for each series
    text: str  # all of that in words


class BarChart(NamedTuple):
    """All that the macro draws."""

    series: Sequence[Series]
    paths: Sequence[str]  # the bars of each series, as SVG's path data
    width: int
    top: int  # the count that the full height stands for
    time_labels: Sequence[str]  # each starts an equal share of the width
    intervals: Sequence[Interval]


def bar_chart(series: Sequence[Series], start_seconds: int, interval_seconds: int) -> BarChart:
    """Lay out series of equal length side by side. The first interval starts at a Unix time."""
    width = len(series[0].counts)
    top = _round_up(max((max(one.counts, default=0) for one in series), default=0))
    has_days = width * interval_seconds > SECONDS_BY_UNIT["d"]
    time_format = "%a %H:%M" if has_days else "%H:%M" if interval_seconds >= 60 else "%H:%M:%S"

    def label(number: float) -> str:
        return datetime.fromtimestamp(start_seconds + number * interval_seconds, UTC).strftime(time_format)

    def interval(number: int, counts: Sequence[int]) -> Interval:
        start = label(number)
        words = (f"{value:,} {one.label.lower()}" for one, value in zip(series, counts, strict=True))
        return Interval(number, start, counts, f"From {start} UTC: {', '.join(words)}")

    columns = enumerate(zip(*(one.counts for one in series), strict=True))
    return BarChart(
        series=series,
        paths=[_bars(one.counts, top, place, len(series)) for place, one in enumerate(series)],
        width=width,
        top=top,
        time_labels=[label(width * part / _TIME_LABELS) for part in range(_TIME_LABELS)],
        intervals=[interval(number, counts) for number, counts in columns if any(counts)],
    )


def _round_up(highest: int) -> int:
    """Return the first round number that is no less than a count, and whose half is whole."""
    round_numbers: Iterator[int] = (digit * 10**power for power in count() for digit in (2, 4, 6, 8, 10))
    return next(number for number in round_numbers if number >= highest)


def _bars(counts: Sequence[int], top: int, place: int, series_count: int) -> str:
    width = (1 - 2 * _GAP) / series_count
    bars = []
    for number, value in enumerate(counts):
        if value:
            left = number + _GAP + place * width
            height = max(HEIGHT * value / top, _VISIBLE_HEIGHT)
            bars.append(f"M{left:.2f} {HEIGHT}v-{height:.1f}h{width:.2f}V{HEIGHT}z")
    return "".join(bars)
