"""The quotas of refs, of a repository and of each token."""

import pytest

from ravenna.access import Caller
from ravenna.client import Client, TokenSpec
from ravenna.errors import FailedPrecondition, PermissionDenied
from ravenna.proto import changes_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import rules
from ravenna.refcas.state import State
from ravenna.replica.write.request import origin_of
from tests.support import packs
from tests.support.packs import snapshot

TIP, *CONTENT = snapshot(b"content")
MAIN = b"refs/heads/main"


def push(server, name, token, created=(), deleted=(), **options):
    """For each of these branches, "ok" or the reason why not."""
    commands = [(b"refs/heads/" + branch.encode(), None, TIP) for branch in created]
    commands += [(b"refs/heads/" + branch.encode(), TIP, None) for branch in deleted]
    report = server.push(name, commands, packs.pack(), token, **options)[1]
    return [report[ref] for ref, _, _ in commands]


def creation(ref, origin):
    update = pb.RefUpdate(name=ref, new=TIP.oid)
    return pb.Commit(origins=[origin], transactions=[pb.Transaction(updates=[update])])


@pytest.fixture
def name(name, server):
    server.push(name, [(MAIN, None, TIP)], packs.pack(TIP, *CONTENT))
    return name


def test_both_quotas_are_set_by_default(server, name):
    assert server.client.get_repository(name).refs_max == 1_000_000
    token = server.client.create_token(TokenSpec(repositories=[name], write=True))
    assert token.refs_max == 100_000


@pytest.mark.parametrize(("held", "refusal"), [(99_999, pb.Outcome.NONE), (100_000, pb.Outcome.REF_QUOTA)])
def test_a_token_that_was_stored_with_no_quota_has_the_default(held, refusal):
    state = State(pb.Header(), version=1)
    state.refs.created_counts["old"] = held
    origin = origin_of(Caller(pb.Token(id="old")), (), 0)
    [[outcome]] = rules.decide(state, [creation(b"refs/heads/a", origin)], 0).outcomes
    assert outcome.refusal == refusal


def test_a_token_has_room_again_once_its_refs_are_deleted(server, name):
    token, other = (server.new_token(name, refs_max=2) for _ in range(2))
    first, second, third = push(server, name, token, "abc")
    assert (first, second) == ("ok", "ok")
    assert "quota of 2 refs" in third
    assert push(server, name, other, "x") == ["ok"]
    with pytest.raises(FailedPrecondition, match="quota of 2 refs"):
        Client(f"http://127.0.0.1:{server.port}", token).update_refs(
            name, [api.RefUpdate(ref="refs/tags/t", new=TIP.hex)]
        )

    assert "quota" in push(server, name, token, "c", deleted="x")[0]  # That one was not its own.
    assert push(server, name, token, "c", deleted="a") == ["ok", "ok"]
    assert push(server, name, other, deleted="b") == ["ok"]
    assert push(server, name, token, "d") == ["ok"]
    server.cli("fsck", name)


def test_a_repositorys_quota_holds_for_the_admin_too_until_it_is_lifted(server, name):
    assert b"may have 2 refs" in server.cli("repo", "set-quota", name, "--max-refs", "2").stdout
    first, second = push(server, name, None, "ab")
    assert first == "ok"
    assert "set-quota --max-refs" in second
    server.cli("repo", "set-quota", name, "--max-refs", "0")
    assert push(server, name, None, "b") == ["ok"]


def test_an_issuer_gives_no_larger_quota_than_its_own(server, name):
    issuer = Client(f"http://127.0.0.1:{server.port}", server.new_token(name, issuer=True, refs_max=5))
    assert issuer.create_token(TokenSpec(repositories=[name])).refs_max == 5
    with pytest.raises(PermissionDenied, match="quota of refs"):
        issuer.create_token(TokenSpec(repositories=[name], refs_max=6))


def test_a_token_for_syncs_has_room_for_their_records(server, name):
    token = server.client.create_token(TokenSpec(repositories=[name], write=True, mirror=True))
    assert token.refs_max == server.client.get_repository(name).refs_max
    issuer = server.new_token(name, issuer=True, mirror=True, refs_max=5)
    with Client(server.base, issuer) as client:
        assert client.create_token(TokenSpec(repositories=[name], mirror=True)).refs_max == 5
