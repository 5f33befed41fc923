"""What the queue's page works out: whether a queue is stuck, which links are safe, and its chart."""

from datetime import UTC, datetime

import pytest

from ravenna.proto import checks_pb2 as api
from ravenna.services.frontend.console import charts
from ravenna.services.frontend.console.queue import views

PUBLISHED = "2030-01-01T00:00:00Z"


def queue_with(*statuses, **fields):
    candidates = [
        api.Candidate(state="testing", version=10, time=PUBLISHED),
        api.Candidate(state="testing", version=10, time=PUBLISHED, statuses=statuses),
    ]
    fields = {"check_timeout_seconds": 3600} | fields
    return api.BranchQueue(required_checks=["test", "Lint"], candidates=candidates, **fields)


@pytest.mark.parametrize(
    ("queue", "minutes", "silent"),
    [
        (queue_with(), 1, None),
        (queue_with(), 2, ["test", "Lint"]),
        (queue_with(check_timeout_seconds=90), 1, ["test", "Lint"]),
        (queue_with(paused=True), 9, None),
        (queue_with(pause_time="2030-01-01T00:08:00Z"), 9, None),
        (queue_with(api.Status(check="lint", state="pending", version=11, time=PUBLISHED)), 9, ["test"]),
        (
            queue_with(api.Status(check="lint", state="pending", version=11, time=PUBLISHED)),
            30,
            ["test", "Lint"],
        ),
        (queue_with(api.Status(check="lint", state="failure", version=9)), 9, ["test", "Lint"]),
        (queue_with(api.Status(check="lint", state="success", version=9)), 9, ["test", "Lint"]),
    ],
)
def test_a_queue_is_stuck_when_a_check_is_awaited_and_has_long_been_silent(queue, minutes, silent):
    silence = views.silence_of(queue, datetime(2030, 1, 1, 0, minutes, tzinfo=UTC))
    assert (silence and silence.checks) == silent


@pytest.mark.parametrize("link", ["javascript:alert(1)//https://", "data:text/html,x", "//host", "http:x"])
def test_only_a_web_link_is_followed(link):
    assert not views.web_link(link)


def test_a_chart_has_a_round_scale_and_shows_a_count_of_one_beside_a_huge_one():
    chart = charts.bar_chart([charts.Series("Landed", [1, 0, 0, 3_000_000])], 0, 60)
    assert chart.top == 4_000_000
    assert chart.paths == ["M0.12 100v-1.5h0.76V100zM3.12 100v-75.0h0.76V100z"]
    assert [interval.text for interval in chart.intervals] == [
        "From 00:00 UTC: 1 landed",
        "From 00:03 UTC: 3,000,000 landed",
    ]
