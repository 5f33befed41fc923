"""What a state remembers of the refs that tokens with path rules have deleted."""

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap, wrap_parts
from ravenna.refcas import deleted_refs
from ravenna.refcas.state import State

AGENT = pb.Origin(token_id="agent", path_scoped=True, refs_max=100)


def apply(state, origin, **transaction):
    version = state.version + 1
    commit = pb.Commit(origins=[origin], transactions=[pb.Transaction(**transaction)])
    record = pb.LogRecord(first_version=version, last_version=version)
    record.entries.add(commit=commit, outcomes=[pb.Outcome(version=version)])
    state.apply(record)


def state_with_deleted(*names):
    state = State.empty("r")
    for name in names:
        apply(state, pb.Origin(), updates=[pb.RefUpdate(name=name, new=b"tip")])
        apply(state, AGENT, updates=[pb.RefUpdate(name=name, expected=b"tip")])
    return state


def test_a_deletion_outlasts_a_checkpoint_and_ends_with_retention():
    state = state_with_deleted(b"old", b"new")
    assert wrap_parts(state.checkpoint_parts()) == wrap(state.to_checkpoint())
    for each in State.from_checkpoint(state.to_checkpoint()), state.copy(), state:
        assert each.deleted_refs.tip_for(b"old", AGENT) == b"tip"
        apply(each, pb.Origin(), seal=pb.Seal(horizon_version=2))
        assert [each.deleted_refs.tip_for(name, AGENT) for name in (b"old", b"new")] == [b"", b"tip"]


def test_the_oldest_deletions_make_room(monkeypatch):
    monkeypatch.setattr(deleted_refs, "DELETED_REFS_MAX", 10)
    names = [b"%d" % number for number in range(25)]
    assert list(state_with_deleted(*names).deleted_refs.by_name) == names[-10:]
