"""Reverting commits and landings through a branch's queue."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import (
    Client,
    Conflict,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
)
from tests.support.server import Work

LINES = "".join(f"line {n}\n" for n in range(30))
LAND = "HEAD:refs/land/main"


class Main:
    """The main branch of a new repository, whose first commit has the file `text`."""

    def __init__(self, server, name):
        self.client = server.client
        self.name = name
        self.root = self.put(text=LINES)

    def put(self, message="change", **files):
        return self.client.commit(self.name, "main", message, put=files).commit

    def edit(self, old, new, path="text"):
        return self.put(f"Write {new}", **{path: self.read(path).replace(f"{old}\n", f"{new}\n")})

    def read(self, path="text"):
        return self.client.read_file(self.name, "main", path).decode()

    def revert(self, *commits, **options):
        return self.client.revert(self.name, "main", commits, **options)

    def log(self):
        return list(self.client.log(self.name, "main"))

    def paths(self):
        return {entry.path for entry in self.client.list_tree(self.name, "main")}


@pytest.fixture
def main(server, name):
    server.client.create_repository(name)
    return Main(server, name)


@pytest.fixture
def clone(server, name, main, tmp_path):
    return Work.clone(server.url(name), tmp_path / "clone")


def test_a_revert_keeps_later_work_and_passes_a_land_only_rule(server, name, main):
    bad = main.edit("line 3", "bad")
    main.edit("line 20", "good")
    server.cli("protect", name, "main", "--land-only")
    before = server.client.get_repository(name)
    assert server.cli("revert", name, bad[:10], "--dry-run").stdout == b"reverted\n"
    assert server.client.get_repository(name) == before

    result = json.loads(server.cli("revert", name, bad, "--json").stdout)
    assert main.read() == LINES.replace("line 20\n", "good\n")
    newest = main.log()[0]
    assert (result["outcome"], result["commit"]) == ("reverted", newest.oid)
    assert result["targets"] == [{"before": main.root, "after": bad}]
    assert newest.message == f'Revert "Write bad"\n\nThis reverts commit {bad}.\n'
    assert not server.client.check(name).problems


def test_a_conflict_shows_both_sides_and_reverts_none_of_the_commits(server, name, main):
    bad = main.edit("line 3", "bad")
    built_on = main.edit("bad", "worse")
    other = main.put(other="1")
    failed = server.cli("revert", name, bad, other, "--json", check=False)
    [detail] = json.loads(failed.stdout)["conflict_details"]
    assert failed.returncode == 1 and main.log()[0].oid == other
    assert (detail["hunks"][0]["ours"], detail["hunks"][0]["theirs"]) == ("worse\n", "line 3\n")
    assert detail["collided_with"]["commit"] == built_on

    assert [target.after for target in main.revert(bad, other, built_on, bad).targets] == [
        other,
        built_on,
        bad,
    ]
    assert (main.read(), main.paths()) == (LINES, {"text"})
    assert main.revert(built_on, bad, other).outcome == "unchanged"


def test_what_is_reverted_already_is_unchanged_even_after_edits_of_its_lines(main):
    changed = main.edit("line 3", "bad")
    removed = main.put(text=main.read().replace("line 15\n", ""))
    added = main.put(new="bad\n")
    main.revert(changed, removed, added)
    main.edit("line 3", "better")
    main.edit("line 15", "fifteen")
    tip = main.put(new="another file of that name\n")
    for commit in changed, removed, added:
        result = main.revert(commit)
        assert (result.outcome, result.commit) == ("unchanged", tip)


def test_a_restored_file_that_was_renamed_is_not_restored_again(name, main):
    deletion = main.client.commit(name, "main", "delete", delete=["text"], put={"keep": "1"}).commit
    main.revert(deletion)
    main.client.commit(name, "main", "move", put={"moved": LINES}, delete=["text"])
    assert main.revert(deletion).outcome == "unchanged"


def test_commits_that_undo_each_other_are_reverted_once(name, main):
    added = main.put(new="1")
    edited = main.put(new="2")
    moved = main.client.commit(name, "main", "move", put={"moved": "2"}, delete=["new"]).commit
    deleted = main.client.commit(name, "main", "delete", delete=["moved"]).commit
    outcomes = [main.revert(added, edited, moved, deleted).outcome for _ in range(2)]
    assert outcomes == ["reverted", "unchanged"]


def test_a_change_that_is_back_is_not_said_to_be_reverted(main):
    bad = main.edit("line 3", "bad")
    revert = main.revert(bad).commit
    main.edit("line 3", "bad")  # as a cherry-pick would
    assert main.revert(revert).outcome == "unchanged"
    second = main.revert(bad).commit
    assert main.read() == LINES

    assert main.revert(second).outcome == "reverted"
    main.edit("bad", "built on it")
    with pytest.raises(Conflict):
        main.revert(bad)


def test_a_message_that_only_claims_to_revert_is_not_believed(main):
    bad = main.edit("line 3", "bad")
    main.put(f"This reverts commit {bad}.\nThis reverts the landing {main.root}..{bad}.", other="1")
    main.put(f"This reverts the landing {'0' * 40}..{bad}.", other="2")
    main.edit("bad", "worse")
    with pytest.raises(Conflict):
        main.revert(bad)


def test_a_line_that_a_union_merge_keeps_is_not_said_to_be_gone(main):
    main.put(**{".gitattributes": "text merge=union\n"})
    bad = main.put(text=LINES + "bad\n")
    main.put(text=LINES + "bad\ngood\n")
    with pytest.raises(FailedPrecondition, match="'text' is still there"):
        main.revert(bad)
    main.put(**{".gitattributes": "moved merge=union\n"})
    main.client.commit(main.name, "main", "move", put={"moved": main.read()}, delete=["text"])
    with pytest.raises(FailedPrecondition, match="'moved' is still there"):
        main.revert(bad)


def test_bad_requests_are_refused_with_their_cause(server, name, main):
    aside = server.client.commit(name, "topic", "aside", put={"aside": "1"}).commit
    tip = main.put(other="1")
    for error, cause, commits, options in [
        (FailedPrecondition, "is not on main", [tip, aside], {}),
        (NotFound, "no revision", ["1" * 40], {}),
        (InvalidArgument, "give the commits", [], {}),
        (InvalidArgument, "give the commits", [""], {}),
        (InvalidArgument, "a range", ["main~1..main"], {}),
        (InvalidArgument, "must be a commit", ["main^{tree}"], {}),
        (InvalidArgument, "no parent 2", [tip], {"mainline": 2}),
        (InvalidArgument, "no mainline", [tip], {"mainline": 1, "landing": True}),
        (InvalidArgument, "neither `squash`", [tip], {"push_options": "squash"}),
        (FailedPrecondition, "created main", [main.root], {"landing": True}),
        (NotFound, "did not move main", [], {"versions": [server.client.get_repository(name).version - 1]}),
        (InvalidArgument, "no version 99", [], {"versions": [99]}),
        (LimitExceeded, "limit of 64", [tip] * 65, {}),
    ]:
        with pytest.raises(error, match=cause):
            main.revert(*commits, **options)
    with pytest.raises(NotFound, match="no branch mian"):
        server.client.revert(name, "mian", tip)
    assert main.log()[0].oid == tip


def test_it_takes_the_right_to_land(server, name, main):
    bad = main.put(bad="1")
    push_token = server.new_token(name, "refs/heads/main")
    with Client(server.base, push_token) as pusher, pytest.raises(PermissionDenied):
        pusher.revert(name, "main", bad)
    with Client(server.base, server.new_token(name, "refs/land/main")) as lander:
        assert lander.revert(name, "main", bad).outcome == "reverted"


def test_a_retry_with_its_key_does_not_revert_the_revert(main):
    bad = main.put(bad="1")
    first = main.revert("main", idempotency_key="k", message="It breaks the build")
    again = main.revert("main", idempotency_key="k", message="It breaks the build")
    assert (again.outcome, again.commit) == ("repeated", first.commit)
    assert main.log()[0].message == f"It breaks the build\n\nThis reverts commit {bad}.\n"
    with pytest.raises(InvalidArgument, match="different request"):
        main.revert(bad, idempotency_key="k")


@pytest.mark.parametrize("how", ["fast-forward", "rebased", "squashed", "merged", "pulled"])
def test_a_whole_landing_is_reverted_and_does_not_land_again(server, name, main, clone, how):
    first = clone.commit(b"draft\n", "new")
    clone.commit(b"final\n", "new")
    clone.commit(b"more\n", "more")
    if how in ("merged", "pulled"):
        main.put(pulled="1")
        clone.git("pull", "-q", "--no-rebase", "--no-edit")
    if how not in ("fast-forward", "pulled"):
        main.put(earlier="1")
    others = main.paths()
    options = ["-o", "squash"] if how == "squashed" else []
    clone.git("push", *options, "origin", LAND)
    version = server.client.get_repository(name).version
    main.put(later="1")

    assert main.revert(first, landing=True).outcome == "reverted"
    assert main.paths() == others | {"later"}
    assert "reverted" in clone.fails("push", *options, "origin", LAND)
    clone.commit(b"on top\n", "top")
    assert "reverted" in clone.fails("push", *options, "origin", LAND)

    main.put(new="someone else's\n")
    assert b"unchanged" in server.cli("revert", name, "--version", str(version)).stderr
    if how == "squashed":
        with pytest.raises(FailedPrecondition, match="part of the squashed commit"):
            main.revert(first)
    else:
        assert main.revert(first).outcome == "unchanged"


def test_a_landing_whose_commits_were_reverted_in_a_clone_is_unchanged(main, clone):
    originals = [clone.commit(text.encode() + LINES.encode(), "text") for text in ("draft\n", "final\n")]
    main.put(earlier="1")
    clone.git("push", "origin", LAND)
    clone.git("revert", "--no-edit", *reversed(originals))
    clone.git("push", "origin", LAND)
    main.edit("line 0", "zero")
    assert main.revert(originals[0], landing=True).outcome == "unchanged"


def test_reverts_go_through_beside_100_agents_that_land(server, name, main):
    bad = [main.put(**{f"bad{n}": "1"}) for n in range(5)]

    def act(number):
        with Client(server.base, server.token) as client:
            if number % 11:
                return client.commit(name, "main", "good", put={f"good{number}": "1"}, land=True).outcome
            return client.revert(name, "main", bad[number // 11 % 5]).outcome

    with ThreadPoolExecutor(110) as pool:
        outcomes = list(pool.map(act, range(110)))
    assert (outcomes.count("reverted"), outcomes.count("unchanged")) == (5, 5)
    assert main.paths() == {"text"} | {f"good{n}" for n in range(110) if n % 11}


@pytest.mark.parametrize("checks", [(), ("test",)])
def test_a_revert_keeps_to_its_tokens_paths(server, name, main, checks):
    inside = main.put(**{"src/a": "1"})
    outside = main.put(**{"ci/job": "1"})
    main.put(**{"src/b": LINES})
    followed = main.edit("line 3", "bad", path="src/b")
    main.client.commit(name, "main", "move", put={"ci/b": main.read("src/b")}, delete=["src/b"])
    main.client.set_ref_rule(name, "main", required_checks=checks)
    token = server.cli("token", "create", "--repo", name, "--write", "--path", "src").stdout.decode().strip()
    with Client(server.base, token) as agent:
        for dry_run in True, False:
            with pytest.raises(PermissionDenied, match="ci/job"):
                agent.revert(name, "main", [inside, outside], dry_run=dry_run, wait=False)
        with pytest.raises(PermissionDenied, match="ci/b"):
            agent.revert(name, "main", followed, wait=False)
        assert agent.revert(name, "main", inside, wait=False).outcome == ("queued" if checks else "reverted")
