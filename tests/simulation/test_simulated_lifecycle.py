"""The simulation of forks, renames and purges, and that each of its checks can fail."""

import pytest

from ravenna.compaction import purge
from ravenna.refcas import names
from ravenna.replica.api.fork import Fork
from tests.simulation.lifecycle import LifecycleWorld, QueueLifecycleWorld, RottingWorld
from tests.simulation.mutation import edit_source
from tests.simulation.truth import Broken
from tests.simulation.world import Totals, simulate

# As in test_simulation.py: a function, the edits that break it, and what the simulation then says.
BREAKAGES = {
    "unpruned-fork": (
        Fork._choose_packs,
        {"pruned.unchanged": "stems", "pruned.rewritten": "[]"},
        "forked: it holds",
    ),
    "partial-fork": (Fork._first_write, {"self._copied_packs": "self._copied_packs[1:]"}, "forked: it lacks"),
    "kept-name": (names.swaps_for, {"swaps += _release(": "_release("}, "named: "),
    "idle-purge": (purge.finish, {"if not purge:": "if True:"}, "erased: "),
}


@pytest.mark.long
@pytest.mark.parametrize("world", [LifecycleWorld, QueueLifecycleWorld, RottingWorld])
def test_forks_renames_and_purges_keep_their_promises(world):
    totals = Totals()
    for seed in range(20):
        simulate(seed, world, totals)
        if totals.successes.keys() >= {"fork", "rename_to", "purge", "fetch"}:
            return
    pytest.fail(f"some operation never succeeded: {totals}")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_it_catches_a_broken_step(monkeypatch, breakage):
    function, edits, complaint = BREAKAGES[breakage]
    edit_source(function, edits, monkeypatch)
    with pytest.raises(Broken, match=complaint):
        for seed in range(100):
            simulate(seed, LifecycleWorld)
