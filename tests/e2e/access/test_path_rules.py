"""A token's --path and --deny-path, on each way of changing a branch."""

import json
import random

import pytest

from ravenna.client import Client, InvalidArgument, LimitExceeded, PermissionDenied, RefUpdate, TokenSpec
from tests.support.gated import Gated
from tests.support.server import RAVENNA, Work, run

CI = "ci/jobs/test.yml"
LAND = "HEAD:refs/land/main"


class Project:
    """A repository with a CI file, and an agent that has a clone and may not change `ci/jobs`."""

    def __init__(self, server, name, folder):
        self.server = server
        self.name = name
        server.client.create_repository(name)
        self.first = self.admin_commits("main", {CI: "1", "src/a": "a\n" * 9, "lib/b": "b\n" * 9})
        self.token = server.new_token(name, denied_paths=["ci/jobs"])
        self.client = Client(server.base, self.token)
        self.work = Work.clone(server.url(name, self.token), folder)

    def admin_commits(self, branch, files, **options):
        commit = self.server.client.commit(self.name, branch, "by the admin", put=files, **options).commit
        if hasattr(self, "work"):
            self.work.git("fetch", "-q")
        return commit

    def push(self, *refspecs):
        self.work.git("push", "-f", "origin", *refspecs)

    def refusal(self, *refspecs):
        before = self.server.refs(self.name)
        said = self.work.fails("push", "-f", "origin", *refspecs)
        assert self.server.refs(self.name) == before
        return said

    def stage(self, mode, path, content=b"x"):
        oid = self.first if mode == "160000" else self.work.git("hash-object", "-w", "--stdin", stdin=content)
        self.work.git("update-index", "--add", "--replace", "--cacheinfo", f"{mode},{oid},{path}")


@pytest.fixture
def project(server, name, tmp_path):
    project = Project(server, name, tmp_path / "agent")
    with project.client:
        yield project


def test_the_commands_show_the_rules(server, name):
    flags = "--path", "./src/", "--path", "/docs/**", "--deny-path", "src/keys"
    server.client.create_repository(name)
    server.client.commit(name, "main", "first", put={"src/keys": "1"})
    done = server.cli("token", "create", "--repo", name, "--write", *flags, "--json")
    [note] = done.stderr.splitlines()
    assert b"--path docs matches no file" in note
    made = json.loads(done.stdout)
    assert (made["paths"], made["denied_paths"]) == (["src", "docs"], ["src/keys"])
    shown = b"write, paths src docs, denied paths src/keys"
    assert shown in server.cli("token", "list").stdout
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": made["token"]}
    assert shown in run(*RAVENNA, "whoami", env=env).stdout


def test_an_issuers_tokens_inherit_its_rules_and_cannot_exceed_them(server, name):
    issuer = server.new_token("test/*", issuer=True, paths=["src"], denied_paths=["src/keys"])
    with Client(server.base, issuer) as client:

        def issue(**spec):
            token = client.create_token(TokenSpec(repositories=name, write=True, **spec))
            return token.paths, token.denied_paths

        assert issue() == (["src"], ["src/keys"])
        assert issue(paths="src/a", denied_paths="src/a/b") == (["src/a"], ["src/a/b", "src/keys"])
        for path in "docs", "src2", "src/KEYS/a":
            with pytest.raises(PermissionDenied, match=f"{path}, which is outside its own paths"):
                issue(paths=path)
        with pytest.raises(InvalidArgument, match="would allow nothing"):
            issue(paths="src/a/b", denied_paths="src/a")
        server.client.create_repository(name)
        with pytest.raises(PermissionDenied, match="may not fork"):
            client.fork_repository(name, f"{name}-fork")
    with pytest.raises(InvalidArgument, match="--mirror"):
        server.new_token(name, mirror=True, denied_paths=["ci"])


def test_each_form_of_change_is_refused_by_its_path(project):
    work = project.work
    forms = [
        (CI, lambda: work.git("mv", CI, "src/moved")),
        ("ci/jobs/a", lambda: work.git("mv", "src/a", "ci/jobs/a")),
        (CI, lambda: work.git("update-index", "--chmod=+x", CI)),
        (CI, lambda: project.stage("120000", CI, b"../../src/a")),
        ("ci/jobs/module", lambda: project.stage("160000", "ci/jobs/module")),
        ("CI/Jobs/test.yml", lambda: project.stage("100644", "CI/Jobs/test.yml")),
        ("ci", lambda: project.stage("100644", "ci")),
        ("CI", lambda: project.stage("120000", "CI", b"src")),
        ("src/link", lambda: project.stage("120000", "src/link", b"../ci/jobs")),
    ]
    for path, change in forms:
        work.git("reset", "-q", "--hard", project.first)
        change()
        work.git("commit", "-qm", "change")
        said = project.refusal("HEAD:main", "HEAD:refs/heads/mine", "HEAD:refs/tags/v1", LAND)
        assert said.count(f"may not change '{path}") == 4, said
    work.git("reset", "-q", "--hard", project.first)
    project.stage("120000", "src/link", b"../lib/b")
    work.commit(name="ci/notes")
    project.push("HEAD:main")


def test_a_change_that_is_taken_back_is_refused_unless_it_is_squashed_away(project):
    culprit = project.work.commit(name=CI)
    project.work.git("revert", "--no-edit", "HEAD")
    project.work.commit(name="src/new")
    assert project.refusal("HEAD:main", "HEAD:refs/heads/mine", LAND).count(f"commit {culprit[:12]}") == 3
    project.push("-o", "squash", LAND)


def test_main_may_be_merged_and_rebased_onto_but_not_overruled(project):
    work = project.work
    mine = work.commit(name="src/new")
    project.push("HEAD:refs/heads/mine")
    project.admin_commits("main", {CI: "2"})
    work.git("merge", "-s", "ours", "origin/main")
    assert project.refusal("HEAD:main", "HEAD:mine", LAND).count(f"may not change '{CI}'") == 3
    work.git("reset", "--hard", mine)
    work.git("merge", "--no-commit", "origin/main")
    work.commit(name=CI)
    assert project.refusal("HEAD:main", "HEAD:mine", LAND).count(f"may not change '{CI}'") == 3

    work.git("reset", "--hard", mine)
    work.git("merge", "origin/main")
    project.push("HEAD:mine")
    project.client.undo(project.name, "mine")
    project.admin_commits("main", {CI: "3"})
    assert project.client.merge(project.name, "mine", "main").outcome == "merged"
    work.git("rebase", "origin/main")
    project.push("HEAD:mine", LAND)
    project.push(":mine")


def test_merges_with_several_bases_or_parents(project):
    work = project.work
    mine = work.commit(name="src/new")
    project.admin_commits("main", {CI: "2"})
    work.git("merge", "origin/main")
    project.push("HEAD:refs/heads/mine")
    project.server.client.merge(project.name, "main", mine)
    project.admin_commits("main", {CI: "3"})
    assert len(work.git("merge-base", "--all", "HEAD", "origin/main").split()) == 2
    work.git("merge", "-s", "ours", "origin/main")
    assert CI in project.refusal("HEAD:mine")
    work.git("reset", "--hard", "HEAD~")
    work.git("merge", "origin/main")
    project.push("HEAD:mine")

    work.git("checkout", "--detach", project.first)
    work.commit(name="src/other")
    work.git("merge", "-s", "ours", mine, "origin/mine~", "origin/main")
    assert CI in project.refusal("HEAD:refs/heads/octopus")
    work.git("checkout", "origin/main", "--", CI)
    work.git("commit", "-q", "--amend", "--no-edit")
    assert len(work.git("rev-parse", "HEAD^@").split()) > 2
    project.push("HEAD:refs/heads/octopus")


def test_the_changes_of_others_can_be_neither_taken_nor_dropped(project):
    client, name = project.client, project.name
    project.admin_commits("theirs", {"ci/jobs/new": "1"})
    client.commit(name, "mine", "work", put={"src/new": "1"})
    project.server.client.update_refs(name, [RefUpdate(ref="tags/v1", new="main")])
    project.admin_commits("main", {CI: "2"})
    project.admin_commits("shared", {"src/c": "1"})
    before = project.server.refs(name)
    for attempt in (
        lambda: client.update_refs(name, [RefUpdate(ref="mine", new="theirs")]),
        lambda: client.update_refs(name, [RefUpdate(ref="tags/v2", new="theirs")]),
        lambda: client.update_refs(name, [RefUpdate(ref="tags/v1", new="main")]),
        lambda: client.update_refs(name, [RefUpdate(ref="tags/v1", delete=True)]),
        lambda: client.update_refs(name, [RefUpdate(ref="theirs", new="theirs~")]),
        lambda: client.update_refs(name, [RefUpdate(ref="theirs", delete=True)]),
        lambda: client.update_refs(name, [RefUpdate(ref="shared", new=project.first)]),
        lambda: client.commit(name, "other", "work", put={"src/new": "1"}, start="theirs"),
        lambda: client.merge(name, "mine", "theirs"),
        lambda: client.merge(name, "mine", "main", put={CI: "mine"}),
        lambda: client.land(name, "main", "theirs"),
        lambda: client.land(name, "main", "theirs", dry_run=True),
        lambda: client.undo(name, "main"),
        lambda: client.revert(name, "main", "main"),
    ):
        with pytest.raises(PermissionDenied, match="may not change 'ci/jobs/"):
            attempt()
    assert project.server.refs(name) == before

    # It may still work on their branch, and rebase it.
    project.work.git("checkout", "theirs")
    project.work.commit(name="src/help")
    project.push("theirs")
    project.work.git("rebase", "origin/main")
    project.push("theirs")


def test_a_rebase_may_repeat_each_step_of_anothers_change_but_not_leave_one_out(project):
    work = project.work
    for content in "2", "3":
        project.admin_commits("theirs", {CI: content})
    project.admin_commits("main", {"ci/jobs/new": "1"})
    work.git("checkout", "theirs")
    work.git("rebase", "origin/main")
    assert CI in project.refusal("HEAD~:theirs", "HEAD:refs/heads/mine", LAND)
    project.push("theirs")


def test_a_long_lived_branch_follows_main_from_a_shallow_clone(project, tmp_path):
    project.admin_commits("main", {CI: "2"})
    url = project.server.url(project.name, project.token)
    work = project.work = Work.clone(url, tmp_path / "shallow", "--depth", "1")
    for number, follow in enumerate(("merge", "merge", "rebase", "merge", "rebase", "merge", "merge")):
        work.commit(name="src/new")
        # The file also goes back to versions that it has had.
        project.admin_commits("main", {CI: str(number % 2), f"ci/jobs/{number}": "1"})
        work.git(follow, "origin/main")
        project.push("HEAD:refs/heads/mine")
    project.push(LAND)
    project.push(":mine")


def test_a_branch_may_start_at_any_commit_of_main_however_far_back(project):
    commit = "commit refs/heads/main\ncommitter A <a@example.com> 2000000000 +0000\ndata 0\n"
    second = project.admin_commits("main", {CI: "2"})
    project.work.git("fast-import", "--quiet", stdin=f"{commit}from {second}\n{commit * 1100}".encode())
    project.push("main")
    project.push(f"{project.first}:refs/heads/mine")
    project.push(f"{second}:refs/heads/mine")


def test_anothers_branch_cannot_be_taken_back_by_deleting_and_creating_it(project):
    server, client, name, first = project.server, project.client, project.name, project.first
    second = project.admin_commits("main", {CI: "2"})
    server.client.update_refs(name, [RefUpdate(ref="staging", new="main")])
    project.push(":staging")

    said = project.refusal(f"{first}:refs/heads/staging")
    assert f"may not change '{CI}'" in said and f"was at {second[:12]}" in said
    with Client(server.base, server.new_token(name, denied_paths=["ci"])) as accomplice:
        for attempt in (
            lambda: accomplice.update_refs(name, [RefUpdate(ref="staging", new=first)]),
            lambda: client.commit(name, "staging", "work", put={"src/new": "1"}, start=first),
        ):
            with pytest.raises(PermissionDenied, match=f"may not change '{CI}'"):
                attempt()

    # It may put the branch back, and follow main. That does not make the branch its own.
    project.admin_commits("main", {CI: "3"})
    for start in second, "origin/main":
        project.push(f"{start}:refs/heads/staging")
        assert CI in project.refusal(f"{first}:refs/heads/staging")
        project.push(":staging")
    assert CI in project.refusal(f"{second}:refs/heads/staging")

    server.client.set_ref_rule(name, "staging", land_only=True)  # Now a landing may create it.
    assert CI in project.refusal(f"{second}:refs/land/staging")
    with pytest.raises(PermissionDenied, match=f"may not change '{CI}'"):
        client.land(name, "staging", second, dry_run=True)
    project.push("origin/main:refs/land/staging")


def test_a_name_that_was_used_before_may_honestly_start_at_an_older_commit(project):
    server, name = project.server, project.name
    project.admin_commits("main", {CI: "2"})
    project.push("origin/main:refs/heads/mine", "origin/main:refs/heads/tidied")
    server.client.update_refs(name, [RefUpdate(ref=ref, new="main") for ref in ("theirs", "reused")])
    project.push(":mine", ":reused")
    with Client(server.base, server.new_token(name, denied_paths=["ci"])) as janitor:
        janitor.update_refs(name, [RefUpdate(ref="tidied", delete=True)])
    server.client.update_refs(name, [RefUpdate(ref="reused", new=project.first)])
    server.client.update_refs(name, [RefUpdate(ref=ref, delete=True) for ref in ("theirs", "reused")])
    project.push(*(f"{project.first}:refs/heads/{ref}" for ref in ("mine", "tidied", "theirs", "reused")))


def test_the_first_push_into_an_empty_repository_is_checked(server, name, tmp_path):
    server.client.create_repository(name)
    url = server.url(name, server.new_token(name, paths=["src"]))
    work = Work(tmp_path / "new")
    work.commit(name="src/a")
    work.commit(name=CI)
    assert work.fails("push", url, "main", "main:other", LAND).count(f"may not change '{CI}'") == 3
    work.git("push", url, "HEAD~:refs/heads/main")


def test_tags_and_other_refs(project):
    work = project.work
    work.git("tag", "-am", "good", "good")
    project.push("good")
    project.push(":refs/tags/good")
    assert "replace" in project.refusal(f"HEAD:refs/replace/{project.first}")
    work.commit(name=CI)
    work.git("tag", "-am", "bad", "bad")
    assert CI in project.refusal("bad")
    assert "lead to commits" in project.refusal("HEAD^{tree}:refs/tags/tree")


def test_work_may_start_from_a_protected_branch_and_land_only_there(project):
    project.admin_commits("release", {CI: "for the release"})
    project.server.client.set_ref_rule(project.name, "release", protected=True)
    project.admin_commits("main", {"ci/jobs/new": "1"})
    project.work.git("checkout", "release")
    project.work.commit(name="src/fix")
    project.push("HEAD:refs/heads/fix", "HEAD:refs/land/release")
    assert CI in project.refusal(LAND)
    with pytest.raises(PermissionDenied, match="ci/jobs/new"):
        project.client.merge(project.name, "release", "main")


def test_an_unprotected_base_branch_takes_work_but_its_denied_changes_stay_on_it(project):
    work = project.work
    project.admin_commits("develop", {CI: "2"})
    work.git("checkout", "develop")
    work.commit(name="src/pushed")
    project.push("develop")
    work.commit(name="src/landed")
    project.push("HEAD:refs/land/develop")
    assert project.refusal("HEAD:refs/heads/mine", "HEAD:main", LAND).count(f"may not change '{CI}'") == 3
    project.server.client.set_ref_rule(project.name, "develop", protected=True)
    project.push("HEAD:refs/heads/mine")


def test_a_landing_that_a_rename_carries_to_a_denied_path_is_refused(project):
    project.work.commit(b"a\n" * 10, "src/a")
    project.push("HEAD:refs/heads/mine")
    project.admin_commits("main", {}, rename={"src/a": "ci/jobs/a"})
    assert "may not change 'ci/jobs/a'" in project.refusal(LAND)


def test_a_new_file_does_not_follow_its_directory_to_a_denied_path(project):
    work = project.work
    work.commit(name="lib/new")
    project.push("HEAD:refs/heads/mine")
    project.admin_commits("main", {}, rename={"lib/b": "ci/jobs/lib/b"})
    assert "lib/new" in project.refusal(LAND)
    work.git("-c", "merge.directoryRenames=true", "merge", "origin/main")
    assert project.refusal("HEAD:main", "HEAD:mine", LAND).count("may not change 'ci/jobs/lib/new'") == 3


def test_an_issuer_with_rules_can_recall_all_that_its_token_did(project):
    server, name = project.server, project.name
    project.admin_commits("theirs", {"src/c": "1"})
    project.admin_commits("landed", {CI: "2"})
    project.admin_commits("main", {CI: "2", "ci/jobs/new": "1"})
    before = server.refs(name)
    with Client(server.base, server.new_token(name, issuer=True, denied_paths=["ci/jobs"])) as issuer:
        made = issuer.create_token(TokenSpec(repositories=name, write=True))
        with Client(server.base, made.token) as agent:
            agent.update_refs(name, [RefUpdate(ref="tags/v1", new="main")])
            agent.update_refs(name, [RefUpdate(ref="landed", delete=True)])
            agent.merge(name, "theirs", "main")
        report = issuer.recall_token(made.id)
    assert [step.reason for step in report.steps if step.cause] == []
    assert server.refs(name) == before


def test_the_reverts_of_a_recall_keep_to_the_issuers_paths(project):
    server, name = project.server, project.name
    with Client(server.base, server.new_token(name, issuer=True, denied_paths=["ci/jobs"])) as issuer:
        made = issuer.create_token(TokenSpec(repositories=name, write=True))
        with Client(server.base, made.token) as agent:
            agent.commit(name, "main", "edit", put={"src/a": "a\n" * 10}, expected=project.first, land=True)
        tip = project.admin_commits("main", {}, rename={"src/a": "ci/jobs/a"})
        [step] = issuer.recall_token(made.id).steps
    assert step.state == "left" and "may not change 'ci/jobs/a'" in step.reason
    assert server.client.resolve(name, "main").oid == tip


def test_a_queue_judges_each_build_even_after_a_restart(start_server, name):
    server = start_server()
    gated = Gated(server, name)
    token = server.new_token(name, denied_paths=["ci"])
    gated.client.set_paused(name, "main", paused=True)
    options = {"expected": gated.base, "land": True, "wait": False}
    gated.client.commit(name, "main", "move", rename={"base": "ci/base"}, **options)
    with Client(server.base, token) as client:
        with pytest.raises(PermissionDenied, match="ci/new"):
            gated.join("ci/new", client=client)
        carried = gated.join("base", "2", client=client)
        honest = gated.join("honest", client=client)
    server.stop()
    server.start()
    gated.client.set_paused(name, "main", paused=False)

    gated.report(gated.candidate(3), "success")
    assert "may not change 'ci/base'" in gated.result(carried).reason
    assert gated.result(honest).commit


def test_a_large_push_is_checked_from_its_file(project):
    work = project.work
    files = {f"src/{number}": str(number) for number in range(100)}  # so that the trees come as deltas
    project.admin_commits("main", files)
    work.git("merge", "origin/main")
    work.commit(random.Random(0).randbytes(2_000_000), "src/large")
    work.commit(name="src/1")
    work.git("tag", "-am", "good", "good")
    work.commit(name=CI)
    assert CI in project.refusal("HEAD:main")
    project.push("HEAD~:main", "good")


def test_misleading_dates_neither_hide_a_change_nor_blame_one_of_main(project):
    work = project.work
    for number, date in enumerate(("2040-01-01", "2001-01-01", "2002-01-01")):
        (work.path / CI).write_text(date)
        work.git("commit", "-qam", str(number), env={"GIT_COMMITTER_DATE": f"{date}T00:00:00Z"})
    work.git("push", project.server.url(project.name), "main")
    work.git("reset", "--hard", "HEAD~2")
    work.commit(name="src/new")
    project.push("HEAD:refs/heads/mine")
    (work.path / CI).write_text("mine")
    work.git("commit", "-qam", "old", env={"GIT_COMMITTER_DATE": "1990-01-01T00:00:00Z"})
    work.commit(name="src/new")
    assert CI in project.refusal("HEAD:refs/heads/other")


def test_a_change_that_is_too_large_to_check_is_refused(start_server, name):
    server = start_server(limits={"path_check_steps_max": 20})
    server.client.create_repository(name)
    server.client.commit(name, "main", "first", put={"a": "1"})
    with Client(server.base, server.new_token(name, paths=["src"])) as client:
        for land in False, True:
            client.commit(name, "main", "few", put={f"src/{land}": "1"}, land=land)
            with pytest.raises(LimitExceeded, match="too much to check"):
                client.commit(name, "main", "many", put={f"src/{n}": "1" for n in range(30)}, land=land)


def test_the_rules_reach_a_replica_on_another_node(split, name):
    split.client.create_repository(name)
    with Client(split.base, split.new_token(name, paths=["src"])) as client:
        client.commit(name, "main", "inside", put={"src/a": "1"})
        with pytest.raises(PermissionDenied, match="'other': its paths are src"):
            client.commit(name, "main", "outside", put={"other": "1"})
