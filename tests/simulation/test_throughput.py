"""The planner's throughput, in changes that land for each duration of the check."""

import pytest

from tests.simulation.throughput import bisecting, speculative


@pytest.mark.parametrize(("bad_share", "duration", "least"), [(0, 20, 100), (0.02, 100, 12), (0.1, 200, 4)])
def test_eight_runners_land_many_changes_at_once(bad_share, duration, least):
    assert speculative(1, bad_share, duration) > least


def test_fewer_runners_than_candidates_still_beat_bisection():
    assert speculative(1, 0.02, 100, runners=4) > 2 * bisecting(1, 0.02, 100, batch_size=16)
