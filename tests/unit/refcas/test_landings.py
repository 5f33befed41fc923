"""The counts of landings over time, and how the API cuts them into intervals."""

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.landings import HOUR_MS, LATEST_MAX, MINUTE_MS, Landing
from ravenna.refcas.state import State
from ravenna.replica.api.landings import describe_landings
from ravenna.runtime import time_text

MAIN = b"refs/heads/main"
NOW_MS = 500_004 * HOUR_MS + 30 * MINUTE_MS


def new_state():
    return State(pb.Header(head=MAIN))


def land(state, time_ms, branch=MAIN):
    state.version += 1
    state.landings.add(branch, Landing(state.version, time_ms, b"o", b"n", "agent", "id"), MAIN)


def test_each_period_counts_only_its_own_landings_also_after_a_checkpoint_and_in_a_copy():
    state = new_state()
    for minutes_ago in 9 * 24 * 60, 3 * 24 * 60, 120, 60, 59, 0, 0:
        land(state, NOW_MS - minutes_ago * MINUTE_MS)
    copies = [state.copy(), State.from_checkpoint(state.to_checkpoint())]
    land(state, NOW_MS)
    for copy in copies:
        hour, day, week = (
            describe_landings(copy, MAIN, period, NOW_MS) for period in ("hour", "day", "week")
        )
        assert hour.landed == [1, *[0] * 58, 2]
        assert (sum(day.landed), day.landed[-3:]) == (5, [1, 2, 2])
        assert (sum(week.landed), week.counted_since) == (6, "")
        assert [landing.version for landing in week.latest] == [7, 6, 5, 4, 3, 2, 1]


def test_a_queue_counts_each_entry_but_none_that_is_cancelled_or_adds_nothing():
    state = new_state()
    endings = [
        ("rebased", b"1"),
        ("unchanged", b"1"),
        ("conflict", b""),
        ("rebased", b"2"),
        ("cancelled", b""),
    ]
    results = [
        pb.QueueResult(ending=pb.Ending(outcome=outcome), commit=commit) for outcome, commit in endings
    ]
    state.landings.add_results(
        pb.QueueChange(branch=MAIN, expected_tip=b"0", results=results), 1, NOW_MS, MAIN
    )
    found = describe_landings(state, MAIN, "hour", NOW_MS)
    assert (found.landed[-1], found.refused[-1]) == (2, 1)
    assert [(one.old, one.new) for one in found.latest] == [("31", "32"), ("30", "31")]


def test_what_is_kept_is_bounded_and_a_branch_that_was_forgotten_says_so():
    state = new_state()
    land(state, NOW_MS)
    busy = b"refs/heads/busy"
    for number in range(5000):
        land(state, NOW_MS - (5000 - number) * 7 * MINUTE_MS, busy)
    for number in range(5000):
        for _ in range(2):
            land(state, NOW_MS, b"refs/heads/agent/%d" % number)
    assert state.to_checkpoint().ByteSize() < 30_000
    main, kept, forgotten = (
        describe_landings(state, branch, "day", NOW_MS) for branch in (MAIN, busy, b"refs/heads/agent/2000")
    )
    assert (sum(main.landed), main.counted_since) == (1, "")
    assert (sum(kept.landed), kept.counted_since, len(kept.latest)) == (201, "", LATEST_MAX)
    assert (sum(forgotten.landed), forgotten.counted_since) == (0, time_text(NOW_MS))


def test_a_checkpoint_of_an_earlier_release_says_since_when_it_counts():
    state = State.from_checkpoint(pb.Checkpoint(updated_ms=NOW_MS - 2 * HOUR_MS))
    assert describe_landings(state, MAIN, "day", NOW_MS).counted_since == time_text(NOW_MS - 2 * HOUR_MS)
    assert not describe_landings(state, MAIN, "hour", NOW_MS).counted_since


def test_retention_takes_the_latest_landings_and_the_names_of_deleted_branches():
    state = new_state()
    for branch in MAIN, b"refs/heads/deleted", MAIN:
        land(state, NOW_MS, branch)
    state.landings.drop_through(2, existing={MAIN})
    found = describe_landings(state, MAIN, "day", NOW_MS)
    assert (sum(found.landed), [landing.version for landing in found.latest]) == (2, [3])
    assert b"deleted" not in state.to_checkpoint().SerializeToString()
