"""The workload `queue` notices a wrong verdict."""

from ravenna.bench.merge_queue import Audit, audit
from ravenna.client import BranchQueue

PATHS = {1: "good/1", 2: "bad/2", 3: "good/3", 4: "good/4"}


def test_a_change_that_still_waits_is_not_refused():
    assert audit(PATHS, BranchQueue(length=1), {"good/1", "good/3"}) == Audit(2, 1, 0, 0)


def test_a_bad_change_on_main_and_a_missing_good_one_are_counted():
    assert audit(PATHS, BranchQueue(length=0), {"good/1", "bad/2"}) == Audit(2, 2, 1, 2)
