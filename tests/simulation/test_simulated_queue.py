"""The simulation of a merge queue finds no broken promise, and does find one when a condition is removed."""

import sys
from collections import Counter

import pytest

from ravenna.refcas import rules
from ravenna.refcas.pending_refs import PendingRefs
from ravenna.replica.land.merge_queue import chain, planner
from ravenna.replica.land.merge_queue.driver import QueueDriver
from tests.simulation.mutation import edit_source
from tests.simulation.queueing import QueueWorld
from tests.simulation.truth import Broken
from tests.simulation.world import simulate
from tests.support.server import ROOT, run

_DECIDE = rules._RecordBuilder._decide_gate_transaction
# As in test_simulation.py: a function, the edits that remove its condition, the start of what the simulation
# then says, and a seed that has caught that.
CONDITIONS = {
    "rule": (PendingRefs._check_rules, {"in rule.required_checks": "in []"}, "tested: ", 5),
    "serial": (_DECIDE, {'change.HasField("expected_serial")': "False"}, "obedient: |durable: ", 7),
    "status": (_DECIDE, {'transaction.HasField("expected_status")': "False"}, "truthful: ", 54),
    "batch": (planner.plan, {"failure.length == 1": "True"}, "blamed: ", 1),
    "rebuild": (chain.chain_of, {" or build.onto != top": ""}, "once: |blamed: |truthful: ", 1),
    "revocation": (QueueDriver.step, {"if revoked:": "if False:"}, "obedient: ", 0),
}


@pytest.mark.long
def test_main_stays_tested_and_every_change_ends_truthfully():
    done = Counter()
    wanted = {"rebased", "refused", "cancelled", "revoked", "retire"}
    for seed in range(12):  # About half of the runs have no refusal.
        done.update({kind: count for kind, count in simulate(seed, QueueWorld).items() if kind != "trace"})
        if seed >= 2 and wanted <= set(done.elements()):
            break
    assert wanted <= set(done.elements()), done


def test_a_seed_and_a_hash_seed_give_the_same_run_again():
    command = sys.executable, "-m", "tests.simulation", "--queue", "--seed", "0"
    first, second = (run(*command, cwd=ROOT, env={"PYTHONHASHSEED": "1"}).stdout for _ in range(2))
    assert b"trace" in first and first == second


@pytest.mark.timeout(900)
@pytest.mark.parametrize("condition", CONDITIONS)
def test_it_catches_the_removal_of_a_condition(monkeypatch, condition):
    function, edits, complaint, first_seed = CONDITIONS[condition]
    edit_source(function, edits, monkeypatch)
    with pytest.raises(Broken, match=complaint) as caught:
        for seed in range(first_seed, first_seed + 400):
            simulate(seed, QueueWorld)
    print(f"seed {seed}: {caught.value}")
