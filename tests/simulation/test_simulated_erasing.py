"""The simulation of LFS objects and fast clocks, and that it catches the removal of each rule."""

from collections import Counter

import pytest

from ravenna.compaction import lfs
from ravenna.compaction.repository import MaintainedRepository
from ravenna.packs.lfs.objects import LfsObjects
from tests.simulation.erasing import ErasingWorld
from tests.simulation.mutation import edit_source
from tests.simulation.truth import Broken
from tests.simulation.world import simulate

# As in test_simulation.py: a function, the edits that remove its rule, and a seed that has caught that.
RULES = {
    "agreed-time": (MaintainedRepository.agreed_time_ms, {"min(times_ms)": "max(times_ms)"}, 21),
    "note-use": (LfsObjects.claim, {"not await self._note_use(oid, record)": "False"}, 8),
    "second-search": (
        lfs._erase_unless_named,
        {"pb.Empty()))\n            await pointers.catch_up()": "pb.Empty()))"},
        50,
    ),
}


def test_nothing_needed_is_erased_and_in_the_end_all_else_is():
    done = Counter()
    for seed in range(1, 3):
        done.update({kind: count for kind, count in simulate(seed, ErasingWorld).items() if kind != "trace"})
    assert done["erase_lfs"] and done["retire"], done


@pytest.mark.timeout(900)
@pytest.mark.parametrize("rule", RULES)
def test_it_catches_the_removal_of_a_rule(monkeypatch, rule):
    function, edits, first_seed = RULES[rule]
    edit_source(function, edits, monkeypatch)
    with pytest.raises(Broken, match="erased: ") as caught:
        for seed in range(first_seed, first_seed + 100):
            simulate(seed, ErasingWorld)
    print(f"seed {seed}: {caught.value}")
