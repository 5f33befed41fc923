"""The simulation finds no broken promise, and does find one when any rule of safe deletion is removed."""

import sys
from collections import Counter

import pytest

from ravenna.compaction import collect, sweep
from ravenna.packs import ranks
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.repack import salvage, table
from ravenna.refcas import changes, rules
from ravenna.replica.write import batch, connect
from ravenna.replica.write.pipeline import Pipeline
from tests.simulation.mutation import edit_source
from tests.simulation.truth import Broken
from tests.simulation.world import simulate
from tests.support.server import ROOT, run

# Each rule of safe deletion: the function that holds it, and the edits to its source that remove it.
RULES = {
    "fence": (
        rules._RecordBuilder._fence,
        {"commit.epoch != header.epoch": "False", "pack_epoch(pack.name) != header.epoch": "False"},
    ),
    "copy-forward": (connect._search, {"place.is_condemned": "False"}),
    "rescue-refs": (collect._rescue_and_retire, {"tips(state)": "set()"}),
    "rescue-packs": (collect._rescue_and_retire, {"for pack in linking": "for pack in []"}),
    "merge-inputs": (changes.change_problem, {"not _all_active(state, inputs)": "False"}),
    "sweep-epoch": (sweep.strays, {"pack_epoch(name) < state.header.epoch": "True"}),
    "trusted-base": (ObjectReader.base, {"else ranks.UNTRUSTED": "else location.rank"}),
    "fence-bases": (Pipeline._try, {"checked.scope in (None, known.scope)": "True"}),
    "batch-least": (batch.join_objects, {"copy.rank < first.rank": "False"}),
    "merge-least": (table._least_copies, {" + ranks[rows]": ""}),
    "rescue-bases": (salvage.rescue, {"outside_bases(active, format_name)": "set()"}),
    "rescue-rank": (salvage._walk, {"untrusted(roots) | bases": "untrusted(roots | bases)"}),
    "rescue-base-links": (
        salvage._walk,
        {"copy.object_type != BLOB": "copy.object_type != BLOB and oid not in bases"},
    ),
    "rank-limit": (ranks.rank_of_delta, {"base_rank == RANK_MAX": "False"}),
}
# For each rule, a seed whose run has caught its removal. Any change to the product may change what a seed
# does, and then the test goes on to the next seeds. It prints the one to put here.
SEEDS = {
    "fence": 15,
    "copy-forward": 18,
    "rescue-refs": 2,
    "rescue-packs": 2,
    "merge-inputs": 99,
    "sweep-epoch": 2,
    "trusted-base": 15,
    "fence-bases": 8,
    "batch-least": 14,
    "merge-least": 15,
    "rescue-bases": 15,
    "rescue-rank": 79,
    "rescue-base-links": 10,
    "rank-limit": 19,
}


@pytest.mark.parametrize("first", [0, 4, 8])
@pytest.mark.long
def test_the_promises_hold(first):
    done = Counter()
    for seed in range(first, first + 4):
        done.update({kind: count for kind, count in simulate(seed).items() if kind != "trace"})
    assert all(done[kind] for kind in ("push", "thin_pack", "fetch", "unlist_merged", "retire", "swept")), (
        done
    )


def test_a_seed_gives_the_same_run_in_another_process():
    again = run(
        sys.executable, "-m", "tests.simulation", "--seed", "3", cwd=ROOT, env={"PYTHONHASHSEED": "1"}
    )
    assert again.stdout.decode() == f"seed 3: {simulate(3)}\n"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("rule", RULES)
def test_it_catches_the_removal_of_a_rule(monkeypatch, rule):
    edit_source(*RULES[rule], monkeypatch)
    with pytest.raises(Broken, match="closed: ") as caught:
        for seed in range(SEEDS[rule], SEEDS[rule] + 400):
            simulate(seed)
    assert caught.value.__notes__ == [f"To run it again: python -m tests.simulation --seed {seed}"]
    print(f"seed {seed}: {caught.value}")
