"""The pure parts of a recall: trails, authorship, the plan, and the rule that shuts a token out."""

import pytest

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.refs import Ref, Refs
from ravenna.refcas.rules import decide
from ravenna.refcas.state import State
from ravenna.replica.api.recall.authorship import brought_by, own_commits
from ravenna.replica.api.recall.plan import RefFacts, plan
from ravenna.replica.api.recall.suspect import Suspect
from ravenna.replica.api.recall.trail import Move, Trail

MAIN, TOPIC = b"refs/heads/main", b"refs/heads/topic"
A, B, C, D = b"a", b"b", b"c", b"d"
FORWARD = {(A, B), (B, C), (C, D)}


def state_of(refs, rules=(), recalled=()):
    header = pb.Header(
        head=MAIN, head_chosen=True, settings=pb.Settings(rules=rules, recalled_tokens=recalled)
    )
    return State(header, 1, Refs({name: Ref(oid, b"") for name, oid in refs.items()}))


def planned(facts, tip, rules=()):
    steps = plan([facts], state_of({facts.ref: tip} if tip else {}, rules))
    return [(step.action, step.before, step.after, step.cause) for step in steps]


def test_a_trail_forgets_what_anyone_has_undone():
    trail = Trail()
    for move in Move(A, B), Move(B, C), Move(C, D), Move(D, C):
        trail.add_own(move)
    assert trail.last_run == [Move(A, B), Move(B, C)]
    trail.add_other(B)
    assert (trail.buried, trail.last_run) == ([], [Move(A, B)])
    trail.add_other(D)
    assert (trail.buried, trail.last_run) == ([Move(A, B)], [])
    trail.add_other(b"e", is_landing=True, reverts=B)
    assert not trail.buried and len(trail.made) == 4


def test_a_branch_that_was_restored_and_then_deleted_by_its_owner_is_not_restored_again():
    trail = Trail()
    trail.add_own(Move(A, b""))
    trail.add_other(A)
    trail.add_other(b"")
    assert not (trail.buried or trail.last_run)


def test_a_commit_is_the_work_of_whoever_first_set_a_ref_above_it():
    graph = {A: [], B: [A], C: [A], D: [B, C]}
    assert own_commits(graph, [(B, False), (D, True), (C, False)]) == {C, D}
    assert brought_by(graph, [Move(A, B), Move(C, D)]) == {B, D}


@pytest.mark.parametrize(("old", "new"), [(A, B), (b"", B), (A, b"")])
def test_a_ref_that_no_one_has_touched_since_is_put_back(old, new):
    assert planned(RefFacts(TOPIC, last_run=[Move(old, new)]), new) == [("put_back", old, new, "")]


def test_pushes_to_a_shared_branch_are_put_back_unless_that_would_harm_others_or_break_a_rule():
    facts = RefFacts(MAIN, last_run=[Move(A, B), Move(B, C)], is_shared=True, fast_forwards=FORWARD)
    reverts = [("revert", B, C, ""), ("revert", A, B, "")]
    assert planned(facts, C) == [("put_back", A, C, "")]
    assert planned(facts._replace(is_built_on=True), C) == reverts
    assert planned(facts, C, [pb.RefRule(pattern=MAIN, deny_force=True)]) == reverts
    assert planned(facts._replace(last_run=[Move(A, B), Move(B, C, is_landing=True)]), C) == reverts


def test_a_force_push_is_put_back_and_what_came_before_others_is_reverted():
    facts = RefFacts(MAIN, [Move(A, B)], [Move(C, D)], True, fast_forwards={(A, B)}, in_history={A, B})
    assert planned(facts, D) == [("put_back", C, D, ""), ("revert", A, B, "")]
    assert planned(facts._replace(erased={C}), D) == [("put_back", C, D, "erased")]
    assert planned(facts._replace(is_built_on=True), D) == [("put_back", C, D, "built_on")]


def test_a_default_branch_that_the_token_created_stays_without_what_it_landed_there():
    facts = RefFacts(MAIN, last_run=[Move(b"", A), Move(A, B, True)], is_shared=True, fast_forwards=FORWARD)
    assert planned(facts, B) == [("revert", A, B, ""), ("put_back", b"", B, "refused")]


def test_buried_moves_are_left_only_while_something_of_them_remains():
    pushed = RefFacts(TOPIC, [Move(b"", A), Move(A, B)], fast_forwards=FORWARD)
    assert planned(pushed._replace(in_history={A, B}), C) == [("put_back", b"", B, "built_on")]
    assert planned(pushed, D) == []
    for new in A, b"":  # It rewound the branch, or deleted it.
        dropped = RefFacts(TOPIC, [Move(B, new)], fast_forwards=FORWARD)
        assert planned(dropped._replace(in_history={A}), D) == [("put_back", B, new, "built_on")]
        assert planned(dropped._replace(in_history={A, B}), C) == []


def test_a_name_is_freed_before_it_is_needed_and_a_rule_is_foreseen():
    inner, tag = TOPIC + b"/x", b"refs/tags/v1"
    moves = {TOPIC: Move(A, b""), inner: Move(b"", B), tag: Move(b"", B)}
    state = state_of({inner: B, tag: B}, [pb.RefRule(pattern=tag, deny_delete=True)])
    steps = plan([RefFacts(ref, last_run=[move]) for ref, move in moves.items()], state)
    assert [(step.ref, step.cause) for step in steps] == [(inner, ""), (tag, "refused"), (TOPIC, "")]


def test_an_issuer_with_no_record_to_go_by_suspects_only_its_own_tokens():
    assert Suspect("t", issuer_id="i").made(pb.Origin(token_id="t", issuer_id="i"))
    assert not Suspect("t", issuer_id="i").made(pb.Origin(token_id="t", issuer_id="j"))
    assert not Suspect("t", issuer_id="i").made(pb.Origin(token_id="u", issuer_id="t"))
    assert Suspect("i").made(pb.Origin(token_id="t", issuer_id="i"))
    assert not Suspect("i").made(pb.Origin(token_id="i", recall_of="t"))


def test_ref_cas_refuses_a_recalled_token_and_those_that_it_issued():
    origins = [
        pb.Origin(token_id="bad"),
        pb.Origin(token_id="t", issuer_id="bad"),
        pb.Origin(token_id="good"),
    ]
    move = pb.RefUpdate(name=MAIN, expected=A, new=B)
    transactions = [pb.Transaction(origin=index, updates=[move]) for index in range(3)]
    transactions.append(pb.Transaction(status=pb.Status(commit=A, check="test")))
    commit = pb.Commit(origins=origins, transactions=transactions)
    [outcomes] = decide(state_of({MAIN: A}, recalled=["bad"]), [commit], 1).outcomes
    rule = pb.Outcome.RULE
    assert [outcome.refusal for outcome in outcomes] == [rule, rule, pb.Outcome.NONE, rule]
