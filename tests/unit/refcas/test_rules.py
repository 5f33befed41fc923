"""The Ref-CAS rules, against a plain dict of refs."""

from hypothesis import given
from hypothesis import strategies as st

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS
from ravenna.refcas.rules import decide
from ravenna.refcas.state import State, pack_name

MAIN, SAFE = b"refs/heads/main", b"refs/heads/safe"
NAMES = [
    MAIN,
    SAFE,
    b"refs/heads/a",
    b"refs/heads/a/b",
    b"refs/heads/a/b/c",
    b"refs/heads/a/c",
    b"refs/heads/a0",
]

oids = st.sampled_from([b"", b"", b"1", b"2"])
updates = st.builds(
    pb.RefUpdate, name=st.sampled_from(NAMES), expected=oids, new=oids, fast_forward=st.booleans()
)
transactions = st.builds(
    pb.Transaction,
    updates=st.lists(updates, min_size=1, max_size=3),
    idempotency_key=st.sampled_from(["", "", "k"]),
)
batches = st.lists(
    st.lists(st.lists(transactions, min_size=1, max_size=4), min_size=1, max_size=4), max_size=6
)


def commit_of(state, *its_transactions, **fields):
    checked = {"epoch": state.header.epoch, "settings_version": state.header.settings_version}
    return pb.Commit(transactions=its_transactions, **{**checked, **fields})


def run(state, *commits, time_ms=1):
    record, outcomes = decide(state, commits, time_ms)
    if record:
        state.apply(record)
    return outcomes


def created(head=b""):
    state = State.empty("id")
    run(
        state, commit_of(state, pb.Transaction(create=pb.Create(name="a/b", object_format="sha1", head=head)))
    )
    return state


def guarded():
    state = created(MAIN)
    settings = pb.Settings(rules=[pb.RefRule(pattern=b"refs/heads/s*", deny_force=True, deny_delete=True)])
    run(state, commit_of(state, pb.Transaction(configure=settings)))
    return state


def create(*names, origin=0):
    return pb.Transaction(origin=origin, updates=[pb.RefUpdate(name=name, new=b"1") for name in names])


def model(refs, transaction):
    """The refs after a transaction, or None if it must be refused."""
    after = dict(refs)
    for u in transaction.updates:
        deletes, forces = (
            u.expected and not u.new,
            u.expected and u.new not in (b"", u.expected) and not u.fast_forward,
        )
        if (
            refs.get(u.name, b"") != u.expected
            or (deletes and u.name in (MAIN, SAFE))
            or (forces and u.name == SAFE)
        ):
            return None
        after[u.name] = u.new
    after = {name: oid for name, oid in after.items() if oid}
    twice = len({u.name for u in transaction.updates}) < len(transaction.updates)
    return None if twice or any(b.startswith(a + b"/") for a in after for b in after) else after


@given(batches)
def test_batches_decide_as_the_model_does_one_transaction_at_a_time(all_batches):
    state, refs, keys = guarded(), {}, set()
    version = state.version
    for batch in all_batches:
        outcomes = run(state, *(commit_of(state, *group) for group in batch))
        for group, its_outcomes in zip(batch, outcomes, strict=True):
            for transaction, outcome in zip(group, its_outcomes, strict=True):
                if transaction.idempotency_key in keys:
                    assert outcome.refusal == pb.Outcome.REPEATED
                elif (after := model(refs, transaction)) is None:
                    assert outcome.refusal and outcome.reason and not outcome.version
                else:
                    refs, version = after, version + 1
                    keys.update(filter(None, [transaction.idempotency_key]))
                    assert outcome == pb.Outcome(version=version)
        assert {name: ref.oid for name, ref in state.refs.targets.items()} == refs
        assert (list(state.refs.names), state.version) == (sorted(refs), version)


@given(batches)
def test_deciding_changes_nothing_and_a_checkpoint_loses_nothing(all_batches):
    state = guarded()
    for batch in all_batches:
        before, commits = state.to_checkpoint(), [commit_of(state, *group) for group in batch]
        decision = decide(state, commits, 1)
        assert state.to_checkpoint() == before
        assert decide(State.from_checkpoint(before), commits, 1) == decision
        copy = state.copy()
        run(state, *commits)
        assert copy.to_checkpoint() == before


def test_a_commit_checked_against_another_epoch_or_other_settings_is_fenced():
    state = guarded()
    state.header.epoch = 3
    stale = [{"epoch": 2}, {"settings_version": 1}, {"packs": [pb.Pack(name=pack_name(2, "x"))]}]
    outcomes = run(state, *(commit_of(state, create(MAIN), **fields) for fields in stale))
    assert [outcome.refusal for (outcome,) in outcomes] == [pb.Outcome.FENCED] * 3


def test_a_pack_is_listed_once_and_only_with_an_accepted_transaction():
    state, first, second = created(), [pb.Pack(name=pack_name(0, "x"))], [pb.Pack(name=pack_name(0, "y"))]
    commits = [(MAIN, first), (MAIN, second), (SAFE, first)]
    outcomes = run(state, *(commit_of(state, create(name), packs=packs) for name, packs in commits))
    assert [o.refusal for (o,) in outcomes] == [pb.Outcome.NONE, pb.Outcome.MOVED, pb.Outcome.INVALID]
    assert list(state.packs) == [first[0].name]


def test_head_follows_the_first_push_that_makes_a_branch_and_no_later_one():
    state = created()
    run(state, commit_of(state, create(b"refs/tags/v1")))
    first = [create(b"refs/heads/a", origin=0), create(b"refs/heads/master", origin=0)]
    run(state, commit_of(state, *first, create(MAIN, origin=1)))
    assert state.header.head == b"refs/heads/master"


def test_an_idempotency_key_lasts_ten_minutes():
    state, transaction = created(), create(MAIN)
    transaction.idempotency_key = "k"
    [[first]] = run(state, commit_of(state, transaction), time_ms=5)
    [[again]] = run(state, commit_of(state, transaction), time_ms=5 + IDEMPOTENCY_MS)
    assert again == pb.Outcome(refusal=pb.Outcome.REPEATED, version=first.version, oid=b"1")
    [[late], _] = run(
        state, commit_of(state, transaction), commit_of(state, create(SAFE)), time_ms=6 + IDEMPOTENCY_MS
    )
    assert (late.refusal, len(state.idempotency_keys)) == (pb.Outcome.MOVED, 0)


def test_a_tombstone_refuses_everything():
    state = created()
    run(state, commit_of(state, pb.Transaction(delete=pb.Delete())))
    for transaction in create(MAIN), pb.Transaction(create=pb.Create(name="a/b")):
        assert run(state, commit_of(state, transaction))[0][0].refusal == pb.Outcome.DELETED
