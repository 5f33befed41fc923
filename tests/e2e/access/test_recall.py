"""`token recall`, through real servers."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from ravenna.client import (
    Client,
    NotFound,
    PermissionDenied,
    RavennaError,
    RefUpdate,
    TokenSpec,
    Unauthenticated,
)
from tests.support.gated import Gated
from tests.support.server import ROOT, Work, new_home, new_name, run, until


class Agent(Client):
    """The holder of a new token, who works in one repository."""

    def __init__(self, server, scope, issuer=None, **spec):
        made = (issuer or server.client).create_token(TokenSpec(repositories=[scope], write=True, **spec))
        super().__init__(server.base, made.token, retries=0)
        self.name = scope
        self.id = made.id
        self.token = made.token

    def put(self, branch, path, content="1", **options):
        if options.get("land"):
            options["expected"] = self.resolve(self.name, branch).oid
        return self.commit(self.name, branch, path, put={path: content}, **options).commit

    def move(self, ref, new=""):
        self.update_refs(self.name, [RefUpdate(ref=ref, new=new, delete=not new)])


@pytest.fixture
def agent(name):
    """A function that makes an `Agent` on a server, and first the repository if there is none."""
    made = []

    def make(server, **options):
        if not made:
            server.client.create_repository(name)
            server.client.commit(name, "main", "base", put={"base": "1"})
        made.append(Agent(server, options.pop("scope", name), **options))
        made[-1].name = name
        return made[-1]

    yield make
    for each in made:
        each.close()


def files(server, name, revision="main"):
    return sorted({entry.path for entry in server.client.list_tree(name, revision)} - {"base"})


def summary(report):
    return sorted(
        (step.action, step.ref.split("/", 2)[-1], step.cause or step.state) for step in report.steps
    )


def test_a_plain_post_gets_every_step(server, name, agent):
    bad = agent(server)
    bad.put("one", "a")
    bad.put("two", "b")
    for dry_run, state in ((True, "planned"), (False, "done")):
        body = json.dumps({"token": bad.id, "name": name, "dryRun": dry_run})
        headers = {"Content-Type": "application/json"}
        response = server.request("POST", "/ravenna.v1.Recall/RecallToken", body, headers)
        report = json.loads(response.body)
        assert response.status == 200 and report["finished"]
        steps = sorted((step["ref"], step["state"]) for step in report["steps"])
        assert steps == [("refs/heads/one", state), ("refs/heads/two", state)]


def test_among_100_agents_one_is_taken_out_as_if_it_had_never_run(anywhere, name, agent):
    server = anywhere
    bad = agent(server, name="bad")
    server.client.commit(name, "main", "config", put={"ci.yml": "good\n", "old": "1"})
    server.client.set_ref_rule(name, "main", land_only=True, protected=True)
    kept = {
        f"keep/{n}": server.client.commit(name, f"keep/{n}", "m", put={"k": str(n)}).commit for n in range(5)
    }
    tokens = server.client.create_tokens([TokenSpec(repositories=[name], write=True)] * 99)

    def misbehave():
        for number in range(20):
            put = {f"bad/{number}": "1", "ci.yml": f"bad {number}\n"}
            tip = bad.resolve(name, "main").oid
            bad.commit(name, "main", "bad", put=put, delete=() if number else "old", expected=tip, land=True)
        for branch in kept:
            bad.move(branch)

    def work(number):
        with Client(server.base, tokens[number].token) as good:
            good.commit(name, "main", "good", put={f"good/{number}": str(number)}, land=True)

    with ThreadPoolExecutor(8) as pool:
        misbehaving = pool.submit(misbehave)
        list(pool.map(work, range(99)))
        misbehaving.result()
    clean = {f"good/{number}": str(number) for number in range(99)} | {"ci.yml": "good\n", "old": "1"}
    other = new_name()
    server.client.create_repository(other)
    server.client.commit(other, "main", "as it should be", put=clean | {"base": "1"})

    before = server.refs(name)
    plan = server.client.recall_token(bad.token, dry_run=True)
    assert [step.state for step in plan.steps] == ["planned"] * 25
    assert server.refs(name) == before and bad.whoami().name == plan.token_name == "bad"

    report = server.client.recall_token(bad.id)
    assert (report.left, [step.state for step in report.steps]) == (0, ["done"] * 25)
    assert server.client.resolve(name, "main^{tree}").oid == server.client.resolve(other, "main^{tree}").oid
    assert {branch: server.client.resolve(name, branch).oid for branch in kept} == kept
    with pytest.raises(Unauthenticated):
        bad.whoami()
    after = server.refs(name)
    assert not server.client.recall_token(bad.id).steps and server.refs(name) == after


def test_refs_are_put_back_but_for_those_that_others_built_on(server, name, agent):
    bad, good = agent(server), agent(server)
    base = good.resolve(name, "main").oid
    forced = good.put("forced", "f")
    for tag in "moved", "deleted":
        good.move(f"refs/tags/{tag}", base)
    borrowed = good.put("theirs", "t")
    bad.move("copy", borrowed)
    bad.move("forced", bad.put("own", "o"))
    bad.move("refs/tags/moved", "own")
    bad.move("refs/tags/deleted")
    bad.move("refs/tags/made", "own")
    good.put("theirs", "t2")
    bad.put("under", "u")
    under = good.put("under", "u2")
    start = bad.put("start", "s")
    good.put("branched", "b", start="start")
    bad.put("main", "pushed")
    good.put("main", "later")
    bad.put("main", "last")

    done = server.cli("token", "recall", bad.id, "--yes", check=False)
    assert done.returncode == 1 and b"3 of " in done.stderr
    assert (
        b"LEFT   delete refs/heads/under" in done.stdout and b"LEFT   delete refs/heads/start" in done.stdout
    )
    refs = {ref.decode().split("/", 2)[2]: oid for ref, oid in server.refs(name).items()}
    assert refs.keys() == {"main", "forced", "moved", "deleted", "theirs", "under", "start", "branched"}
    assert [refs[ref] for ref in ("forced", "moved", "deleted")] == [forced, base, base]
    assert (refs["under"], refs["start"], files(server, name)) == (under, start, ["later"])

    good.move("forced")  # A second run does not bring this back.
    again = json.loads(server.cli("token", "recall", bad.id, "--json", check=False).stdout)
    assert [(step["ref"], step["cause"]) for step in again["steps"]] == [
        ("refs/heads/start", "built_on"),
        ("refs/heads/under", "built_on"),
        ("refs/heads/branched", "built_on"),
    ]


def test_a_branch_with_its_commits_is_listed_though_its_own_is_gone(server, name, agent):
    bad, good = agent(server, refs=["bad"]), agent(server)
    bad.put("bad", "bad")
    good.put("branched", "b", start="bad")
    good.put("apart", "a", start="main")
    bad.move("bad")
    done = server.cli("token", "recall", bad.id, "--yes", check=False)
    assert done.returncode == 1 and b"LEFT   review refs/heads/branched" in done.stdout
    assert b"apart" not in done.stdout
    good.move("branched")
    assert not server.client.recall_token(bad.id).steps


def test_repositories_that_it_created_deleted_or_gave_a_lifetime_are_listed(start_server):
    server = start_server(limits={"token_trust_seconds": 0.5, "token_poll_seconds": 0.1})
    admin = server.client
    for name in "tasks/deleted", "tasks/doomed", "tasks/others":
        admin.create_repository(name)
    admin.delete_repository("tasks/others")

    def left(client, token):
        return sorted((step.repository, step.cause) for step in client.recall_token(token.id).steps)

    with Agent(server, "tasks/*") as bystander:
        made = admin.create_token(TokenSpec(repositories=["tasks/*"], write=True, issuer=True, delete=True))
        with Client(server.base, made.token) as issuer, Agent(server, "tasks/*", issuer) as bad:
            bad.create_repository("tasks/made", ttl_seconds=3600, retain_seconds=10**7)
            issuer.delete_repository("tasks/deleted")
            issuer.set_ttl("tasks/doomed", 3600)
            issuer.revoke_tokens(bad.id)
            assert left(issuer, bad) == [("tasks/made", "created")]
        assert not left(admin, bystander)
    assert left(admin, made) == [
        ("tasks/deleted", "deleted"),
        ("tasks/doomed", "lifetime"),
        ("tasks/made", "created"),
    ]
    admin.undelete_repository("tasks/deleted")
    admin.set_ttl("tasks/doomed", 0)
    admin.delete_repository("tasks/made")
    assert not left(admin, made)


def test_the_record_is_swept_and_without_it_lost_history_is_still_listed(start_server, name, agent):
    limits = {"token_trust_seconds": 0.5, "token_poll_seconds": 0.1, "token_sweep_seconds": 0.05}
    server = start_server(compactors=1, limits=limits | {"recalled_record_seconds": 0.01})
    bad, idle = agent(server, refs=["land/main"]), agent(server, refs=["idle"])
    bad.put("main", "old", land=True)
    server.client.set_retention(name, 0)
    server.client.collect_garbage(name, now=True)
    server.client.set_retention(name, 3600)
    bad.put("main", "new", land=True)
    server.client.revoke_tokens(bad.id)
    assert summary(server.client.recall_token(bad.id)) == [
        ("examine", "", "erased"),
        ("revert", "main", "done"),
    ]

    server.client.recall_token(idle.id)  # It has done nothing, so only the copy of its record tells of it.
    until(lambda: b"no token of yours" in server.cli("token", "recall", idle.id, check=False).stderr)


def test_a_force_push_of_main_and_the_tokens_own_reverts_and_undos_are_undone(server, name, agent):
    bad, good = agent(server, refs=["main", "land/main", "x"]), agent(server)
    base = good.resolve(name, "main").oid
    theirs = good.put("main", "theirs", land=True)
    bad.revert(name, "main", bad.put("main", "own", land=True))
    bad.revert(name, "main", theirs)
    good.put("main", "more", land=True)
    kept = good.put("x", "x")
    bad.move("x", base)
    bad.undo(name, "x")
    bad.move("main", base)
    report = server.client.recall_token(bad.id)
    assert summary(report) == [("put_back", "main", "done"), *[("revert", "main", "done")] * 3]
    assert files(server, name) == ["more", "theirs"] and good.resolve(name, "x").oid == kept


def test_conflicts_and_commits_that_others_landed_are_listed_until_they_are_settled(server, name, agent):
    bad, good = agent(server, refs=["land/main", "bad/*"]), agent(server)
    bad.put("bad/own", "own")
    bad.put("bad/vouched", "vouched")
    bad.put("main", "shared", land=True)
    bad.land(name, "main", "bad/own")
    good.put("main", "shared", "2", land=True)
    copy = good.land(name, "main", "bad/vouched").commit
    plan = server.client.recall_token(bad.id, dry_run=True)
    report = server.client.recall_token(bad.id)
    assert summary(report) == [
        ("put_back", "bad/own", "done"),
        ("put_back", "bad/vouched", "done"),
        ("revert", "main", "conflict"),
        ("revert", "main", "done"),
        ("revert", "main", "landed_by_other"),
    ]
    assert plan.left == report.left == 2 and files(server, name) == ["shared", "vouched"]
    assert [list(step.conflicts) for step in report.steps if step.conflicts] == [["shared"]]
    good.revert(name, "main", copy)
    good.commit(name, "main", "Settle it", delete="shared")
    assert not server.client.recall_token(bad.id).steps


def test_since_and_repo_narrow_it_and_a_renamed_repository_is_found(start_server, name, agent):
    server = start_server()
    bad = agent(server, scope="test/*", refs=["land/main"])
    bad.put("main", "early", land=True)
    server.client.create_repository("test/other")
    since = datetime.now(UTC).isoformat()
    bad.put("main", "late", land=True)
    bad.commit("test/other", "main", "m", put={"base": "1"}, land=True)
    bad.commit("test/other", "main", "m", put={"there": "1"}, land=True)
    assert not server.client.recall_token(bad.id, since=since, name=name).left
    assert (files(server, name), files(server, "test/other")) == (["early"], ["there"])
    server.client.rename_repository(name, "elsewhere/app")
    report = server.client.recall_token(bad.id)
    assert files(server, "elsewhere/app") == files(server, "test/other") == []
    assert [step.repository for step in report.steps if step.cause] == ["test/other"]  # It made that main.


def test_an_issuer_recalls_only_its_own_and_is_recalled_with_them(server, name, agent):
    issuer, rival = (Client(server.base, server.new_token(name, "land/main", issuer=True)) for _ in range(2))
    with issuer, rival:
        first, second = (agent(server, issuer=issuer, refs=["land/main"]) for _ in range(2))
        first.put("main", "first", land=True)
        second.put("main", "second", land=True)
        with pytest.raises(PermissionDenied):
            second.recall_token(first.id)
        with pytest.raises(NotFound):
            rival.recall_token(first.id)
        issuer.revoke_tokens(first.id, second.id)  # Their records go.
        with pytest.raises(NotFound):
            rival.recall_token(first.id)
        assert files(server, name) == ["first", "second"]
        assert summary(issuer.recall_token(first.token)) == [("revert", "main", "done")]
        assert summary(server.client.recall_token(issuer.whoami().id)) == [("revert", "main", "done")]
    assert files(server, name) == []


def test_an_issuer_that_may_not_land_does_not_revert_on_a_land_only_branch(server, name, agent):
    with Client(server.base, server.new_token(name, "main", issuer=True)) as issuer:
        bad = agent(server, issuer=issuer, refs=["main"])
        bad.put("main", "bad")
        server.client.commit(name, "main", "later", put={"later": "1"})
        server.client.set_ref_rule(name, "main", land_only=True)
        for dry_run in True, False:
            assert summary(issuer.recall_token(bad.id, dry_run=dry_run)) == [("revert", "main", "refused")]
        assert files(server, name) == ["bad", "later"]
        server.client.set_ref_rule(name, "main", land_only=False)
        assert summary(issuer.recall_token(bad.id)) == [("revert", "main", "done")]


def test_tips_that_are_purged_or_past_retention_are_listed(start_server, name, agent):
    server = start_server(compactors=1)
    bad, good = agent(server, refs=["gone", "secret"]), agent(server)
    good.put("gone", "g", "old")
    secret = good.put("secret", "s", "key")
    bad.move("gone")
    bad.move("secret")
    assert server.client.purge(name, f"{secret}:s").purge.erased
    plan = server.client.recall_token(bad.id, dry_run=True)
    assert summary(plan) == [("put_back", "gone", "planned"), ("put_back", "secret", "erased")]
    server.client.collect_garbage(name, retain_seconds=0, now=True)
    assert [step.cause for step in server.client.recall_token(bad.id).steps] == ["erased"] * 2


def test_an_issuers_tokens_are_found_in_the_index_and_only_the_admin_follows_a_rename(
    start_server, name, agent
):
    server = start_server(compactors=1, limits={"indexed_versions_min": 1})
    with Client(server.base, server.new_token(name, "land/main", issuer=True)) as issuer:
        bad = agent(server, issuer=issuer, refs=["land/main"])
        bad.put("main", "bad", land=True)
        server.client.compact(name)
        assert server.files("blobs/repos/*/history-index/*")
        server.client.rename_repository(name, "elsewhere/app")
        [step] = issuer.recall_token(bad.id).steps
        assert (step.repository, step.cause) == ("", "refused")
        assert summary(server.client.recall_token(issuer.whoami().id)) == [("revert", "main", "done")]
    assert files(server, "elsewhere/app") == []


def test_on_a_gated_branch_reverts_are_tested_and_queued_changes_and_statuses_go(server, name):
    gated = Gated(server, name)

    def check_candidates(until_done, fails=lambda files: False):
        def step():
            for candidate in gated.queue.candidates:
                if not server.client.statuses(name, candidate.commit).statuses:
                    gated.report(candidate, "failure" if fails(gated.files(candidate.commit)) else "success")
            return until_done()

        until(step)

    with Agent(server, name, refs=["land/main"], checks=True) as bad, ThreadPoolExecutor(1) as pool:
        gated.join("needed", client=bad)
        gated.join("good")
        gated.join("twice", client=bad)
        check_candidates(lambda: not gated.queue.length)
        bad.put("main", "twice", "2", land=True, wait=False)
        check_candidates(lambda: not gated.queue.length)
        queued = gated.join("queued", client=bad)
        bad.set_status(name, gated.base, "lint", "success")

        recall = pool.submit(server.client.recall_token, bad.id)
        cancelled = gated.result(queued)
        check_candidates(recall.done, fails=lambda files: "needed" not in files)
    steps = [step for step in summary(recall.result()) if step[0] != "cancel"]  # The queue may be faster.
    assert steps == [
        *[("revert", "main", "done")] * 2,
        ("revert", "main", "refused"),
        ("withdraw", "", "done"),
    ]
    assert gated.files() == ["good", "needed"] and cancelled.outcome == "cancelled"
    assert [status.state for status in server.client.statuses(name, gated.base).statuses] == ["pending"]


def test_a_revert_that_was_queued_before_a_kill_is_not_queued_again(start_server, name):
    server = start_server(limits={"entry_call_wait_seconds": 0.5})
    gated = Gated(server, name)
    with Agent(server, name, refs=["land/main"]) as bad, ThreadPoolExecutor(1) as pool:
        entry_id = gated.join("bad", client=bad)
        gated.report(gated.candidate(1), "success")
        gated.result(entry_id)
        first = pool.submit(server.client.recall_token, bad.id)
        candidate = gated.candidate(1)
        server.kill()
        first.exception()  # It has ended, one way or the other.
        server.start()
        [queued] = gated.queue.entries
        [step] = server.client.recall_token(bad.id).steps
        assert (step.cause, step.entry_id, gated.queue.length) == ("queued", queued.id, 1)
        gated.report(candidate, "success")
        gated.result(queued.id)
        assert not server.client.recall_token(bad.id).steps
    assert [commit.message.split()[0] for commit in server.client.log(name)] == ["Revert", "bad", "base"]
    assert not gated.queue.length


def test_what_an_expired_token_pushed_with_git_is_undone(server, name, tmp_path):
    server.client.create_repository(name, object_format="sha256")
    work = Work(tmp_path / "work", "--object-format=sha256")
    work.commit(name="base")
    work.git("tag", "-am", "one", "v1")
    work.git("push", server.url(name), "main", "v1")
    tag = server.refs(name)[b"refs/tags/v1"]
    token = server.new_token(name, "main", "land/main", "tags/*")
    work.git("switch", "-c", "side")
    work.commit(name="side")
    work.git("switch", "main")
    work.commit(name="a")
    work.git("merge", "--no-edit", "side")
    work.git("tag", "-fam", "two", "v1")
    work.git("push", "-f", server.url(name, token), "main", "v1")
    server.client.commit(name, "main", "theirs", put={"theirs": "1"})
    work.commit(name="b")
    work.commit(name="c")
    work.git("push", server.url(name, token), "HEAD:refs/land/main")
    server.client.renew_tokens(token, ttl_seconds=1)
    until(lambda: server.call("Tokens/WhoAmI", token)[0] == 401)
    assert (
        server.cli("token", "recall", token, "--repo", name, "--since", "1h", "--yes").stdout.count(b"done")
        == 3
    )
    assert (files(server, name), server.refs(name)[b"refs/tags/v1"]) == (["theirs"], tag)


def test_a_write_that_is_in_flight_does_not_land_after_the_recall(start_server, name, agent):
    server = start_server(limits={"token_poll_seconds": 50, "token_trust_seconds": 100})
    bad = agent(server, refs=["late"])
    server.arm("pause before upload")
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(bad.put, "late", "late")
        server.wait_until_paused()
        assert not server.client.recall_token(bad.id).steps
        server.resume()
        with pytest.raises(RavennaError, match="recalled"):
            write.result()
    assert server.refs(name).keys() == {b"refs/heads/main"}


def test_after_a_kill_in_the_middle_a_second_run_does_the_rest(start_server, name, agent):
    server = start_server(limits={})
    bad, good = agent(server, refs=["land/main", "x"]), agent(server)
    kept = good.put("x", "x")
    bad.move("x")
    for number in range(3):
        bad.put("main", "bad", str(number), land=True)
        good.put("main", f"good{number}", land=True)
    server.arm("pause before upload")
    with ThreadPoolExecutor(1) as pool:
        recall = pool.submit(server.client.recall_token, bad.id)
        server.wait_until_paused()  # at the first revert
        server.arm("kill before upload")
        server.resume()
        with pytest.raises(RavennaError):
            recall.result()
    server.process.wait()
    server.start()
    assert summary(server.client.recall_token(bad.id)) == [("revert", "main", "done")] * 2
    assert files(server, name) == ["good0", "good1", "good2"] and server.client.resolve(name, "x").oid == kept
    assert sum(commit.message.startswith("Revert") for commit in server.client.log(name)) == 3


def test_the_manuals_procedure_for_a_bad_agent(server, name, agent, tmp_path):
    bad, good = agent(server, name=f"agent/{name}", refs=["land/main"]), agent(server)
    bad.put("main", ".ci/run", land=True)
    good.put("main", "good", land=True)
    section = (ROOT / "docs/security.md").read_text().split("\n## A bad agent\n")[1].split("\n## ")[0]
    script = "\n".join(re.findall(r"^ *```sh\n(.*?)^ *```", section, re.MULTILINE | re.DOTALL))
    script = script.replace("acme/app", name).replace("5f0c2a9d41b7e386", bad.id)
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token, **new_home(tmp_path / "home")}
    output = run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path, env=env).stdout.decode()
    found, _, planned = output.partition("Plan to revoke")
    assert bad.id in found and "Nothing was changed" in planned and files(server, name) == ["good"]
    with Client(server.base, output.split()[-1]) as narrower:
        narrower.commit(name, "main", "m", put={"src/a": "1"}, land=True)
        with pytest.raises(RavennaError, match=r"\.ci/run"):
            narrower.commit(name, "main", "m", put={".ci/run": "1"}, land=True)
