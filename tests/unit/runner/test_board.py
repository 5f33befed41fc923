"""Which candidate a runner takes next."""

import pytest

from ravenna.client import BranchQueue, Candidate, Status
from ravenna.runner.board import RELEASED, Board, open_tasks

PUBLISHED = 10  # the version of every candidate


def tasks_of(*candidates):
    queue = BranchQueue(required_checks=["Test"], check_timeout_seconds=3600, candidates=candidates)
    return open_tasks([queue], "test")


def candidate(changes=1, **status):
    return Candidate(
        ref=f"ref-{changes}",
        commit=f"commit-{changes}",
        changes=changes,
        state="testing",
        version=PUBLISHED,
        statuses=[Status(check="TEST", **status)] if status else [],
    )


@pytest.mark.parametrize(
    ("state", "version", "description", "is_taken"),
    [
        ("success", PUBLISHED - 1, "", False),
        ("failure", PUBLISHED - 1, "", True),
        ("pending", PUBLISHED - 1, "another", True),
        ("failure", PUBLISHED + 1, "", False),
        ("pending", PUBLISHED + 1, "", False),
        ("pending", PUBLISHED + 1, "another", False),
        ("pending", PUBLISHED + 1, "me", True),
        ("pending", PUBLISHED + 1, f"{RELEASED}: stopped", True),
    ],
)
def test_a_candidate_is_taken_unless_it_has_a_result_or_another_runner(state, version, description, is_taken):
    board = Board("me")
    board.update(tasks_of(candidate(state=state, version=version, description=description)), now=0)

    assert bool(board.free_tasks((), now=0)) == is_taken


def test_the_shortest_that_is_free_comes_first():
    board = Board("me")
    board.update(tasks_of(candidate(9), candidate(2), candidate(5)), now=0)

    assert board.free_tasks((), now=0)[0].changes == 2
    assert board.free_tasks({"commit-2"}, now=0)[0].changes == 5


def test_a_claim_goes_stale_only_if_it_could_have_been_renewed_and_was_not():
    board = Board("me")
    board.update(tasks_of(candidate(state="pending", version=11)), now=0)
    board.update(tasks_of(candidate(state="pending", version=12)), now=20)
    board.update(tasks_of(candidate(state="pending", version=12)), now=40)
    assert not board.free_tasks((), now=45)
    assert board.free_tasks((), now=55)

    board.restart_clocks(now=55)
    assert not board.free_tasks((), now=60)
