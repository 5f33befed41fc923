"""The fuzzers' seeds, among which is every input that has shown a fault."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_seed_and_each_start_of_it_is_parsed_or_refused(name):
    target, seeds = TARGETS[name]
    for seed in seeds:
        for length in range(len(seed) + 1):
            assert target(seed[:length]) is None
