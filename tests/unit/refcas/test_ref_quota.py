"""How Ref-CAS counts refs against their quotas."""

from ravenna.proto import records_pb2 as pb
from ravenna.refcas import rules
from ravenna.refcas.state import State
from tests.support.packs import snapshot

TIP, *CONTENT = snapshot(b"content")


def creation(ref, origin):
    update = pb.RefUpdate(name=ref, new=TIP.oid)
    return pb.Commit(origins=[origin], transactions=[pb.Transaction(updates=[update])])


def test_ref_cas_counts_racing_commits_together_and_across_a_checkpoint():
    origin = pb.Origin(token_id="token", refs_max=2)
    state = State(pb.Header(), version=1)
    state.apply(rules.decide(state, [creation(b"refs/heads/a", origin)], 0).record)
    state = State.from_checkpoint(state.to_checkpoint()).copy()

    decision = rules.decide(state, [creation(b"refs/heads/b", origin), creation(b"refs/heads/c", origin)], 0)
    assert [outcome.refusal for [outcome] in decision.outcomes] == [pb.Outcome.NONE, pb.Outcome.REF_QUOTA]
