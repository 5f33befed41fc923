"""The short chaos test, and the checker that it rests on. For the long one: python -m tests.chaos"""

import pytest

from tests.chaos.history import FAILED, OK
from tests.chaos.run import run


@pytest.mark.timeout(900)
@pytest.mark.long
def test_each_kind_of_process_is_killed_paused_and_cut_off_and_bits_flip(tmp_path):
    result = run(tmp_path, seed=1, is_busy=True)  # Other tests run beside it.
    assert result.problems == []
    assert result.outcomes[OK] >= 150
    assert result.outcomes[FAILED]
