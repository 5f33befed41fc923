"""Whether a commit has landed and as what, and the log of what an actor has pushed or landed."""

import json

import pytest

from ravenna.client import Client, TokenSpec
from tests.support.gated import Gated
from tests.support.server import run

POEM = b"".join(b"line %d\n" % number for number in range(30))


@pytest.fixture
def seeded(server, name, work):
    work.commit(POEM, "poem")
    work.git("push", server.url(name), "main")
    return work


def landed_as(server, name, revision):
    found = server.client.find_landed(name, revision)
    assert found.landed == bool(found.commit)
    return found.how, found.commit


def push_claim(server, name, work, tree, *originals):
    """Put a commit on main that claims to be the copy of these."""
    parent = server.client.resolve(name, "main").oid
    header = f"tree {work.git('rev-parse', f'{tree}^{{tree}}')}\nparent {parent}\n"
    header += "author A <a@example.com> 1 +0000\ncommitter A <a@example.com> 1 +0000\n"
    header += "".join(f"landed-from {oid}\n" for oid in originals)
    done = run(
        "git", "hash-object", "-wt", "commit", "--stdin", cwd=work.path, stdin=f"{header}\nm\n".encode()
    )
    claim = done.stdout.decode().strip()
    work.git("push", server.url(name), f"{claim}:refs/heads/main")
    return claim


def test_a_commit_lands_as_itself_or_as_a_rebased_copy(server, name, seeded):
    root = seeded.git("rev-parse", "HEAD")
    first = seeded.commit(POEM.replace(b"line 3\n", b"three\n"), "poem")
    second = seeded.commit(b"new", "other")
    seeded.git("push", server.url(name), "HEAD:refs/heads/agent")
    assert landed_as(server, name, root) == ("ancestor", root)
    assert landed_as(server, name, first) == ("", "")
    refusal = server.cli("landed", name, "agent", check=False).stderr
    assert b"has not landed on the default branch" in refusal

    # The copy of the first has the file under another name, and with another's edit.
    server.client.commit(name, "main", "m", put={"verse": POEM.replace(b"line 20", b"twenty")}, delete="poem")
    before = server.client.resolve(name).version
    tip = server.client.land(name, "main", "agent").commit
    server.client.commit(name, "main", "m", delete="other")
    assert landed_as(server, name, first) == ("rebased", server.client.resolve(name, f"{tip}^").oid)
    assert server.cli("landed", name, second).stdout.decode() == f"{tip} rebased\n"
    assert not server.client.find_landed(name, second, version=before).landed
    assert (
        json.loads(server.cli("landed", name, first, "--branch", "agent", "--json").stdout)["how"]
        == "ancestor"
    )


def test_both_have_landed_if_the_head_was_left_out(server, name, seeded):
    first = seeded.commit(b"first", "a")
    head = seeded.commit(b"same", "b")
    server.client.commit(name, "main", "m", put={"b": "same"})
    seeded.git("push", server.url(name), "HEAD:refs/land/main")
    tip = server.client.resolve(name).oid
    assert landed_as(server, name, first) == landed_as(server, name, head) == ("rebased", tip)


def test_a_false_claim_does_not_count_or_hide_the_true_copy(server, name, seeded):
    original = seeded.commit(POEM + b"more\n", "poem")
    seeded.git("push", server.url(name), "HEAD:refs/heads/agent")
    claim = push_claim(server, name, seeded, "HEAD^", original)
    squash_claim = push_claim(server, name, seeded, "HEAD^", "1" * 40, original)
    found = server.client.find_landed(name, original)
    assert (found.landed, found.unconfirmed) == (False, [claim, squash_claim])
    assert b"lacks its change" in server.cli("landed", name, original, check=False).stderr

    copy = server.client.land(name, "main", "agent").commit
    assert landed_as(server, name, original) == ("rebased", copy)


def test_each_original_of_a_squash_has_landed_even_if_the_next_rewrote_it(server, name, seeded):
    originals = [seeded.commit(b"draft %d\n" % number, "a") for number in range(3)]
    later = seeded.commit(b"later\n", "a")
    seeded.git("push", server.url(name), "HEAD:refs/heads/agent")
    server.client.commit(name, "main", "m", put={"b": "b"})
    squash = server.client.land(name, "main", originals[-1], squash=True).commit
    assert [landed_as(server, name, oid) for oid in originals] == [("squashed", squash)] * 3
    assert landed_as(server, name, later) == ("", "")


def test_a_squash_that_had_merged_main_in_holds_its_originals(server, name, seeded):
    first = seeded.commit(b"draft\n", "a")
    server.client.commit(name, "main", "m", put={"poem": "second\n"})
    seeded.git("pull", "--no-rebase", "--no-edit", server.url(name), "main")
    seeded.commit(b"final\n", "a")
    seeded.git("push", server.url(name), "HEAD:refs/heads/agent")
    server.client.commit(name, "main", "m", put={"poem": "third\n"})
    squash = server.client.land(name, "main", "agent", squash=True).commit
    assert landed_as(server, name, first) == landed_as(server, name, "agent") == ("squashed", squash)


def actor_token(server, name, actor):
    return server.client.create_token(TokenSpec(repositories=[name], write=True, name=actor)).token


def log_of(client, name, actor, revision="main", **filters):
    return [commit.oid for commit in client.log(name, revision, actor=actor, page_size=1, **filters)]


def test_the_log_of_an_actor_has_what_its_token_pushed_or_landed(server, name, seeded):
    ann = server.url(name, actor_token(server, name, "ann"))
    bob = server.url(name, actor_token(server, name, "bob"))
    by_ann = [seeded.commit(name="a"), seeded.commit(name="b")][::-1]
    seeded.git("push", ann, "main")
    on_branch = seeded.commit(name="c")
    seeded.git("push", bob, "HEAD:refs/heads/bob")
    # To start a branch is not to push the history of main.
    assert log_of(server.client, name, "bob", "bob") == [on_branch]
    assert log_of(server.client, name, "bob") == []

    server.client.commit(name, "main", "m", put={"d": "d"})
    seeded.git("push", bob, "HEAD:refs/land/main")
    assert log_of(server.client, name, "bob") == [server.client.resolve(name).oid]
    assert log_of(server.client, name, "ann") == log_of(server.client, name, "ann", "bob") == by_ann
    assert log_of(server.client, name, "ann", paths="a") == by_ann[1:]
    assert log_of(server.client, name, "an") == []
    assert server.cli("log", name, "--actor", "ann", "--oneline").stdout.decode().split()[::2] == by_ann


def test_changes_that_a_queue_lands_together_each_keep_their_actor(server, name):
    gated = Gated(server, name)
    gated.client.set_paused(name, paused=True)
    entries = {}
    for actor in "ann", "bob":
        with Client(f"http://127.0.0.1:{server.port}", actor_token(server, name, actor)) as client:
            entries[actor] = gated.join(actor, client=client)
    gated.client.set_paused(name, paused=False)
    gated.report(gated.candidate(2), "success")
    for actor, entry in entries.items():
        commit = gated.result(entry).commit
        assert log_of(server.client, name, actor) == [commit]


def test_an_outsider_learns_no_actor_from_a_deleted_branch(server, name, seeded):
    commit = seeded.commit(name="a")
    seeded.git("push", server.url(name, actor_token(server, name, "ann")), "HEAD:refs/heads/gone")
    seeded.git("push", server.url(name, actor_token(server, name, "bob")), "main", ":gone")
    server.client.set_visibility(name, public=True)
    assert log_of(server.client, name, "ann") == [commit]
    with Client(f"http://127.0.0.1:{server.port}", "") as outsider:
        assert (log_of(outsider, name, "ann"), log_of(outsider, name, "bob")) == ([], [commit])
