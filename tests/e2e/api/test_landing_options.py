"""A landing's dry run, its squash, and the deletion of its source."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import Client, Conflict, FailedPrecondition, InvalidArgument, PermissionDenied, Person
from tests.support.gated import LAND, Gated, land
from tests.support.server import Work

LINES = b"".join(b"line %d\n" % n for n in range(30))
TOPIC = b"refs/heads/topic"


@pytest.fixture
def agent(server, name, work, tmp_path):
    """A clone with two commits, of which the second rewrites the first. Main has moved on."""
    work.commit(LINES, "shared")
    work.git("push", server.url(name), "main")
    clone = Work.clone(server.url(name), tmp_path / "agent")
    clone.commit(b"draft\n" + LINES, "shared")
    clone.commit(b"final\n" + LINES, "shared")
    server.client.commit(name, "main", "moved", put={"other": "1"})
    return clone


def claims(agent):
    """The originals that the tip of main names."""
    agent.git("fetch", "-q")
    lines = agent.git("cat-file", "-p", "origin/main").splitlines()
    return [line.split()[1] for line in lines if line.startswith("landed-from ")]


def append_to_shared(server, name):
    content = server.client.read_file(name, "main", "shared") + b"theirs\n"
    server.client.commit(name, "main", "append", put={"shared": content})


def test_a_dry_run_gives_the_outcome_and_changes_nothing(server, name, agent):
    agent.git("push", "origin", "HEAD:topic")
    before = server.client.get_repository(name)
    assert server.cli("land", name, "topic", "--dry-run", "--delete-source").stdout == b"rebased\n"
    tried = server.client.land(name, "main", "topic", dry_run=True, squash=True, idempotency_key="k")
    assert (tried.outcome, tried.dry_run) == ("squashed", True)
    assert server.client.get_repository(name) == before
    assert server.client.land(name, "main", "topic", idempotency_key="k").outcome == "rebased"
    with pytest.raises(FailedPrecondition, match="no branch"):
        server.client.land(name, "mian", "topic", dry_run=True)


def test_a_squash_names_each_original_and_is_not_landed_twice(server, name, agent):
    originals = agent.git("rev-list", "--reverse", "origin/main..").split()
    assert "(squashed)" in land(agent, "-o", "squash")
    assert claims(agent) == originals
    assert agent.git("log", "-1", "--format=%s", "origin/main^") == "moved"
    append_to_shared(server, name)
    for flags in (), ("-o", "squash"):
        assert "Nothing to land" in land(agent, *flags)
    assert not server.client.check(name).problems


@pytest.mark.parametrize("has_merged", [False, True])
def test_more_work_on_top_of_a_squash_brings_only_itself(server, name, agent, has_merged):
    if has_merged:
        agent.git("pull", "-q", "--no-rebase", "--no-edit")
    land(agent, "-o", "squash")
    assert len(claims(agent)) == 2 + has_merged
    for word, flags in (b"second", ("-o", "squash")), (b"third", ()):
        append_to_shared(server, name)
        originals = [agent.commit(prefix + word + b"\n" + LINES, "shared") for prefix in (b"draft ", b"")]
        land(agent, *flags)
        assert claims(agent) == (originals if flags else originals[1:])
    assert server.client.read_file(name, "main", "shared") == b"third\n" + LINES + b"theirs\n" * 2


def test_work_on_a_reverted_squash_is_refused(server, name, agent):
    land(agent, "-o", "squash")
    server.client.commit(name, "main", "take it back", put={"shared": LINES})
    assert "reverted" in agent.fails("push", "origin", LAND)
    agent.commit(b"1", "more")
    assert "reverted" in agent.fails("push", "-o", "squash", "origin", LAND)


def test_a_part_of_a_squash_does_not_land_again(server, name, agent):
    agent.commit(b"1", "scratch")
    agent.git("rm", "-q", "scratch")
    agent.git("commit", "-m", "tidy")
    land(agent, "-o", "squash")
    agent.fails("push", "origin", "HEAD^:refs/land/main")
    assert "scratch" not in [entry.path for entry in server.client.list_tree(name, "main")]


def test_a_false_claim_of_a_squash_is_ignored(server, name, agent):
    originals = agent.git("rev-list", "--reverse", "origin/main..").split()
    agent.git("fetch", "-q")
    honest = agent.git("commit-tree", "origin/main^{tree}", "-p", "origin/main", "-m", "forged")
    fields = "".join(f"\nlanded-from {oid}" for oid in originals)
    text = agent.git("cat-file", "-p", honest).replace("\n\n", fields + "\n\n", 1) + "\n"
    forged = agent.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=text.encode())
    agent.git("push", "origin", f"{forged}:refs/heads/main")
    assert "(rebased)" in land(agent)
    assert server.client.read_file(name, "main", "shared") == b"final\n" + LINES


def test_a_squash_has_the_message_given_or_the_messages_joined(server, name, agent):
    client = server.client
    for branch in "topic", "second":
        client.commit(name, branch, "one", put={f"{branch}1": "1"}, author=Person(name="A", email="a@x"))
        client.commit(name, branch, "two", put={f"{branch}2": "1"}, author=Person(name="B", email="b@x"))
    with pytest.raises(InvalidArgument, match="only a squash"):
        client.land(name, "main", "topic", message="m")
    server.cli("land", name, "topic", "--squash", "-m", "Both", "--delete-source")
    client.land(name, "main", "second", squash=True)
    agent.git("fetch", "-q")
    assert agent.git("log", "-2", "--format=%an: %B", "origin/main") == (
        "B: one\n\ntwo\n\nCo-authored-by: A <a@x>\n\nB: Both"
    )
    assert TOPIC not in server.refs(name)


def test_the_source_stays_unless_it_has_landed_and_may_be_deleted(server, name, agent):
    client = server.client
    agent.git("push", "origin", "HEAD:topic", "HEAD:kept")
    client.set_ref_rule(name, "kept", protected=True)
    before = server.refs(name)
    with (
        Client(server.base, server.new_token(name, "refs/land/main")) as lander,
        pytest.raises(PermissionDenied),
    ):
        lander.land(name, "main", "topic", delete_source=True)
    with pytest.raises((FailedPrecondition, PermissionDenied), match="protected"):
        client.land(name, "main", "kept", delete_source=True)
    for revision in "main", "topic~1", before[TOPIC]:
        with pytest.raises(InvalidArgument):
            client.land(name, "main", revision, delete_source=True)
    assert server.refs(name) == before
    client.commit(name, "main", "clash", put={"shared": b"theirs\n" + LINES})
    with pytest.raises(Conflict):
        client.land(name, "main", "topic", delete_source=True)
    assert TOPIC in server.refs(name)


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("waiter", ["client", "server"])
def test_a_merge_queue_squashes_and_only_then_is_the_source_deleted(server, name, waiter, moves):
    gated = Gated(server, name)
    for path in "a", "b":
        gated.client.commit(name, "topic", path, put={path: "1"})

    def land_and_tell_if_deleted():
        options = {"squash": True, "message": "Both", "delete_source": True}
        if waiter == "client":
            return gated.client.land(name, "main", "topic", **options).source_deleted
        _, answer = server.call("Changes/Land", name=name, revision="topic", **options)
        return answer.get("sourceDeleted", False)

    with ThreadPoolExecutor(1) as pool:
        is_deleted = pool.submit(land_and_tell_if_deleted)
        candidate = gated.candidate(1)
        if moves:
            gated.client.commit(name, "topic", "late", put={"c": "1"})
        was_there = TOPIC in server.refs(name)
        gated.report(candidate, "success")
        assert was_there and is_deleted.result() != moves
    assert (TOPIC in server.refs(name)) == moves
    assert [commit.message.strip() for commit in gated.client.log(name)] == ["Both", "base"]


def test_deleting_a_file_that_the_branch_has_renamed_is_a_conflict(server, name, agent):
    client = server.client
    client.commit(name, "topic", "delete it", delete="shared", author=Person(name="A", email="a@x"))
    client.commit(name, "main", "move it", rename={"shared": "moved"})
    with pytest.raises(Conflict) as raised:
        client.land(name, "main", "topic", delete_source=True)
    assert {detail.kind for detail in raised.value.details} == {"rename/delete"}
    assert TOPIC in server.refs(name)


def test_a_key_is_not_for_both_a_squash_and_a_plain_landing(server, name, agent):
    agent.git("push", "origin", "HEAD:topic")
    server.client.land(name, "main", "topic", idempotency_key="k")
    with pytest.raises(InvalidArgument, match="different request"):
        server.client.land(name, "main", "topic", squash=True, idempotency_key="k")


@pytest.mark.parametrize("first", [{}, {"squash": True, "message": "Other"}])
def test_a_squash_does_not_pass_for_an_entry_that_lands_otherwise(server, name, first):
    client = Gated(server, name).client
    client.commit(name, "topic", "a", put={"a": "1"})
    entry_id = client.land(name, "main", "topic", wait=False, **first).entry_id
    with pytest.raises(FailedPrecondition, match="in the merge queue already"):
        client.land(name, "main", "topic", wait=False, squash=True)
    assert client.land(name, "main", "topic", wait=False, **first).entry_id == entry_id


def test_the_command_fails_if_the_source_has_moved_and_stays(server, name):
    gated = Gated(server, name)
    gated.client.commit(name, "topic", "a", put={"a": "1"})
    with ThreadPoolExecutor(1) as pool:
        landing = pool.submit(server.cli, "land", name, "topic", "--delete-source", check=False)
        candidate = gated.candidate(1)
        gated.client.commit(name, "topic", "late", put={"b": "1"})
        gated.report(candidate, "success")
        command = landing.result()
    assert command.returncode == 1
    assert f"it has landed as {gated.client.resolve(name, 'main').oid}".encode() in command.stderr
    assert TOPIC in server.refs(name)


def test_a_revision_that_is_gone_repeats_only_its_own_landing(server, name):
    client = server.client
    client.create_repository(name)
    client.commit(name, "main", "base", put={"a": "1"}, idempotency_key="commit")
    client.commit(name, "topic", "mine", put={"b": "1"})
    first = client.land(name, "main", "topic", delete_source=True, idempotency_key="land")

    again = client.land(name, "main", "topic", delete_source=True, idempotency_key="land")
    assert (again.outcome, again.commit) == ("repeated", first.commit)
    assert client.land(name, "main", first.source_commit, idempotency_key="land").outcome == "repeated"
    for revision, key, squash in (
        ("other", "land", False),
        ("topic", "commit", False),
        ("topic", "land", True),
    ):
        with pytest.raises(InvalidArgument, match="different request"):
            client.land(name, "main", revision, squash=squash, idempotency_key=key)


def test_every_keyed_call_meets_the_limit_of_keys(start_server, name):
    server = start_server(limits={"idempotency_keys_max": 1})
    server.client.create_repository(name)
    server.client.commit(name, "main", "base", put={"a": "1"}, idempotency_key="first")
    for method, fields in {
        "Commit": {"message": "m", "allowEmpty": True},
        "Land": {"revision": "main"},
        "Merge": {"source": "main"},
        "UpdateRefs": {"updates": [{"ref": "refs/tags/t", "new": "main"}]},
    }.items():
        status, error = server.call(f"Changes/{method}", name=name, idempotencyKey="second", **fields)
        assert status == 429 and "idempotency key" in error["message"]
