"""Overlaps between branches, held against what landings then really do."""

import json
import random

import pytest

from ravenna.client import Client, Conflict, FailedPrecondition, InvalidArgument, NotFound, RefUpdate
from tests.support.gated import Gated
from tests.support.server import Work


def text(title, **edits):
    """Twenty lines, of which `l3="x"` replaces the third."""
    return "".join(f"{edits.get(f'l{line}', f'line {line} of {title}')}\n" for line in range(1, 21))


class Project:
    """A repository whose main has the files a, b, lib/c and lib/d."""

    def __init__(self, server, name):
        self.server = server
        self.client = server.client
        self.name = name
        self.client.create_repository(name)
        self.commit("main", put={path: text(path) for path in ("a", "b", "lib/c", "lib/d")})

    def commit(self, branch, **changes):
        """Commit on a branch, which starts from main if it is new."""
        return self.client.commit(self.name, branch, f"Change {branch}", **changes).commit

    def edit(self, branch, path="a", start="", **edits):
        """Commit a first version of a file with these lines replaced."""
        return self.commit(branch, put={path: text(path, **edits)}, start=start)

    def point(self, branch, revision):
        """Create or force a branch."""
        self.client.update_refs(self.name, [RefUpdate(ref=f"refs/heads/{branch}", new=revision)])

    def overlaps(self, branch="mine", **options):
        return self.client.overlaps(self.name, branch, **options)

    def verdicts(self, branch="mine", **options):
        found = self.overlaps(branch, **options).overlaps
        return {one.ref.removeprefix("refs/heads/") or one.entry_id: one.verdict for one in found}

    def real_conflicts(self, first, then="mine"):
        """Land both on a copy of main, and return the paths at which the second conflicts."""
        self.point("trial", "main")
        try:
            self.client.land(self.name, "trial", first)
            try:
                self.client.land(self.name, "trial", then)
            except Conflict as conflict:
                return list(conflict.paths)
            return []
        finally:
            self.client.update_refs(self.name, [RefUpdate(ref="refs/heads/trial", delete=True)])


@pytest.fixture
def project(server, name):
    return Project(server, name)


def test_it_names_the_shared_paths_and_the_real_conflicts(anywhere, name):
    project = Project(anywhere, name)
    mine = project.commit("mine", put={"a": text("a", l3="mine"), "b": text("b", l3="mine")})
    clash = project.commit("clash", put={"a": text("a", l3="x"), "b": text("b", l15="x"), "new": "x"})
    project.edit("near", l15="near")
    project.edit("far", "lib/c", l3="far")
    version = project.client.get_repository(name).version

    found = project.overlaps()
    assert (found.commit, found.base, found.changed_files) == (mine, "refs/heads/main", 2)
    assert [(one.ref, one.paths, one.verdict, one.conflicts) for one in found.overlaps] == [
        ("refs/heads/clash", ["a", "b"], "conflict", ["a"]),
        ("refs/heads/near", ["a"], "clean", []),
    ]
    assert (found.overlaps[0].commit, found.overlaps[0].actor) == (clash, "admin")
    assert project.verdicts(conflicts_only=True) == {"clash": "conflict"}
    assert project.client.get_repository(name).version == version


MOVE_LIB = {"rename": {"lib": "library"}}
EDIT_A = {"put": {"a": text("a", l3="edited")}}
PAIRS = {
    "rename and edit": ({"rename": {"a": "z"}}, EDIT_A, "a", False),
    "rename with an edit": ({"delete": "a", "put": {"z": text("a", l3="z")}}, EDIT_A, "a", True),
    "two renames": ({"rename": {"a": "y"}}, {"rename": {"a": "z"}}, "a", True),
    "delete and edit": ({"delete": "a"}, EDIT_A, "a", True),
    "the same edit": (*({"put": {**EDIT_A["put"], own: own}} for own in "xy"), "a", False),
    "two adds": ({"put": {"new": "1"}}, {"put": {"new": "2"}}, "new", True),
    "mode and edit": ({"modes": {"a": "100755"}}, EDIT_A, "a", False),
    "file and directory": ({"put": {"new": "1"}}, {"put": {"new/deep/file": "2"}}, "new", True),
    "a file in a renamed directory": (MOVE_LIB, {"put": {"lib/e": "1"}}, "lib", True),
    "a file in a deleted directory": ({"delete": "lib"}, {"put": {"lib/e": "1"}}, "lib", False),
    "an edit in a renamed directory": (MOVE_LIB, {"put": {"lib/c": text("lib/c", l1="1")}}, "lib/c", False),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_a_verdict_is_what_landing_finds_in_either_order(project, pair):
    one, other, shared, conflicts = PAIRS[pair]
    project.commit("one", **one)
    project.commit("other", **other)
    for ours, theirs in ("one", "other"), ("other", "one"):
        [overlap] = project.overlaps(ours).overlaps
        assert (overlap.paths, overlap.verdict) == ([shared], "conflict" if conflicts else "clean")
        assert overlap.conflicts == project.real_conflicts(theirs, ours)


def test_verdicts_follow_the_attributes_and_the_files_of_main_as_it_moves(project):
    project.edit("mine", "lib/c", l3="mine")
    project.edit("same-line", "lib/c", l3="other")
    project.edit("other-line", "lib/c", l15="other")
    assert project.verdicts() == {"same-line": "conflict", "other-line": "clean"}
    project.commit("main", put={".gitattributes": "c merge=union\n"})
    assert project.verdicts() == {"same-line": "clean", "other-line": "clean"}
    project.commit("main", put={"lib/.gitattributes": "c merge=binary\n"})
    assert project.verdicts() == {"same-line": "conflict", "other-line": "conflict"}


def test_a_file_that_main_has_renamed_is_one_file(project):
    project.edit("old", l3="old")
    project.edit("old-apart", l15="old")
    assert project.verdicts("old") == {"old-apart": "clean"}
    project.commit("main", rename={"a": "y"})
    project.commit("main", rename={"y": "lib/z"})
    project.commit("mine", put={"lib/z": text("a", l3="mine")})
    assert project.verdicts() == {"old": "conflict", "old-apart": "clean"}
    assert project.verdicts("old") == {"mine": "conflict", "old-apart": "clean"}
    assert project.overlaps().overlaps[0].paths == project.real_conflicts("old") == ["lib/z"]


def test_deleting_a_file_that_main_has_renamed_is_a_conflict_and_has_not_landed(project):
    project.commit("mine", delete="a", put={"notes": "1"})
    project.commit("same-rename", rename={"a": "z"})
    project.commit("main", rename={"a": "z"})
    assert project.overlaps().base_conflicts == ["z"]
    assert project.overlaps("same-rename").changed_files == 0


def test_a_deletion_alone_conflicts_with_a_rename_as_its_landing_does(project):
    project.commit("mine", delete="a")
    project.commit("mover", rename={"a": "z"})
    assert project.verdicts() == {"mover": "conflict"}
    assert project.real_conflicts("mover") == ["z"]


def test_a_branch_that_the_server_has_squashed_is_left_out(project):
    project.edit("mine", l1="mine")
    project.edit("squashed", l10="first")
    project.edit("squashed", l10="second")
    assert project.verdicts() == {"squashed": "clean"}
    project.client.land(project.name, "main", "squashed", squash=True)
    project.edit("main", l10="rewritten")
    assert project.verdicts() == {}


def test_work_that_has_landed_in_any_way_is_left_out_until_main_is_forced_back(project, tmp_path):
    start = project.client.resolve(project.name).oid
    project.edit("mine", l1="mine")
    for branch, line in {"forward": 4, "rebased": 7, "picked": 10, "squashed": 13, "live": 19}.items():
        project.edit(branch, **{f"l{line}": branch})
    project.edit("squashed", l13="squashed again")
    everyone = project.verdicts()
    assert len(everyone) == 5

    project.client.land(project.name, "main", "forward")
    assert project.client.land(project.name, "main", "rebased").outcome == "rebased"
    work = Work.clone(project.server.url(project.name), tmp_path / "work")
    work.git("cherry-pick", "origin/picked")
    work.git("merge", "--squash", "origin/squashed")
    work.git("commit", "-qm", "Squash")
    # With their lines rewritten since, only history shows that these have landed.
    work.commit(text("a", l4="4", l7="7", l10="10", l13="13").encode(), "a")
    work.git("push", "-q")
    assert project.verdicts() == {"live": "clean"}
    for branch in "forward", "rebased", "picked", "squashed":
        assert project.overlaps(branch).changed_files == 0

    project.edit("rebased", "b", l1="goes on")
    project.edit("squashed", "b", l1="goes on too")
    assert project.verdicts() == {"live": "clean"}
    assert project.verdicts("rebased") == {"squashed": "conflict"}

    project.point("main", start)
    assert project.verdicts() == everyone


def test_what_a_branch_has_merged_from_main_is_not_its_own(project, tmp_path):
    project.edit("merger", "b", l3="merger")
    project.edit("main", l3="main")
    work = Work.clone(project.server.url(project.name), tmp_path / "work", "-b", "merger")
    work.git("merge", "-q", "--no-edit", "origin/main")
    work.git("push", "-q")
    project.commit("mine", put={"a": text("a", l3="mine"), "b": text("b", l3="mine")})
    [overlap] = project.overlaps().overlaps
    assert overlap.paths == overlap.conflicts == project.real_conflicts("merger") == ["b"]


def test_branches_that_stand_on_each_other_do_not_conflict(project):
    project.edit("below", l3="below")
    project.edit("mine", start="below", l3="mine")
    project.edit("above", start="mine", l3="above")
    project.edit("beside", start="below", l3="beside")
    assert project.verdicts() == {"below": "clean", "above": "clean", "beside": "conflict"}


def test_a_conflict_with_main_is_told_apart_from_one_with_each_other(project):
    project.commit("stale", put={"a": text("a", l15="stale"), "b": text("b", l3="stale")})
    project.commit("stale-clash", put={"a": text("a", l3="stale"), "b": text("b", l3="stale too")})
    project.edit("main", "b", l3="main")
    project.edit("mine", l3="mine")
    found = project.overlaps()
    assert [(one.conflicts, one.conflicts_with_base) for one in found.overlaps] == [([], True), (["a"], True)]
    assert not found.base_conflicts
    assert project.overlaps("stale").base_conflicts == ["b"]
    assert project.verdicts("stale")["mine"] == "clean"


def test_random_branches_get_the_verdicts_of_real_landings(project):
    chance = random.Random(1)
    branches = [f"agent-{number}" for number in range(8)]
    for number, branch in enumerate(["mine", *branches]):
        edits = {"a": {}, "b": {}}
        for step in range(chance.randint(1, 3)):
            path = chance.choice("ab")
            edits[path][f"l{chance.randint(1, 8)}"] = f"{branch} {step}"
            project.edit(branch, path, **edits[path])
        project.edit("main", "lib/c", l1=str(number))
    found = {one.ref.removeprefix("refs/heads/"): one for one in project.overlaps().overlaps}
    assert {one.verdict for one in found.values()} == {"clean", "conflict"}
    for branch in branches:
        assert (found[branch].conflicts if branch in found else []) == project.real_conflicts(branch)


def test_queued_changes_are_named_once_and_not_to_outsiders_and_candidates_never(server, name):
    gated = Gated(server, name)
    client = server.client
    client.commit(name, "mine", "Mine", put={"file": "mine", "notes": "same"})
    client.commit(name, "waiting", "Waiting", put={"notes": "same"})
    by_commit = gated.join("file", "queued")
    by_branch = client.land(name, "main", "waiting", wait=False).entry_id
    gated.join("elsewhere")
    gated.candidate(3)
    found = client.overlaps(name, "mine").overlaps
    assert [(one.entry_id, one.place, one.ref, one.verdict) for one in found] == [
        (by_commit, 1, "", "conflict"),
        (by_branch, 2, "refs/heads/waiting", "clean"),
    ]
    assert [one.ref for one in client.overlaps(name, "waiting").overlaps] == ["refs/heads/mine"]

    client.set_visibility(name, public=True)
    with Client(f"http://127.0.0.1:{server.port}", server.new_token("test/another")) as outsider:
        shown = outsider.overlaps(name, "mine").overlaps
    assert [(one.entry_id, one.ref) for one in shown] == [(0, "refs/heads/waiting")]


def test_another_base(project):
    project.edit("release", l3="release")
    project.edit("mine", "b", start="release", l3="mine")
    project.edit("other", "lib/c", start="release", l3="other")
    assert project.verdicts() == {"other": "clean", "release": "clean"}
    assert project.verdicts(base="release") == {}


def test_bad_input_is_named_and_unrelated_branches_are_passed_over(project, tmp_path):
    project.edit("mine", l3="mine")
    work = Work(tmp_path / "work")
    work.commit(b"unrelated", "a")
    work.git("push", "-q", project.server.url(project.name), "HEAD:refs/heads/pages")
    assert project.verdicts() == {}
    with pytest.raises(FailedPrecondition, match="pages with main: it has no history in common"):
        project.overlaps("pages")
    with pytest.raises(NotFound, match="no revision 'nope'"):
        project.overlaps("nope")
    with pytest.raises(NotFound, match="no branch nope"):
        project.overlaps(base="nope")
    with pytest.raises(InvalidArgument, match="name the branch"):
        project.overlaps("")
    with pytest.raises(InvalidArgument, match="page token"):
        project.overlaps(page_token="nonsense")


def test_pages_give_each_overlap_once(project):
    for branch in "mine", *"12345":
        project.edit(branch, l3=branch)
    first = project.overlaps(count=2)
    rest = project.overlaps(page_token=first.next_page_token)
    assert [[one.ref[-1] for one in page.overlaps] for page in (first, rest)] == [[*"12"], [*"345"]]
    assert not rest.next_page_token


def test_calls_that_run_out_of_time_get_further_and_name_what_is_too_large(start_server, name):
    server = start_server(limits={"scan_seconds": 0, "page_seconds": 0, "changed_paths_max": 2})
    project = Project(server, name)
    for branch in "mine", *"124":
        project.edit(branch, l3=branch)
    project.commit("3", put=dict.fromkeys("abc", "large"))
    found = project.overlaps()
    assert [one.ref[-1] for one in found.overlaps] == [*"124"]
    assert (found.skipped, found.skipped_count, found.unread_count) == (["refs/heads/3"], 1, 0)


def test_a_move_of_main_elsewhere_takes_no_new_merge(project):
    project.edit("mine", l3="mine")
    project.edit("other", l3="other")
    before = project.server.metric("ravenna_git_merges")
    assert project.verdicts() == {"other": "conflict"}
    assert project.server.metric("ravenna_git_merges") == before + 1
    project.edit("main", "b", l3="main")
    assert project.verdicts() == {"other": "conflict"}
    assert project.server.metric("ravenna_git_merges") == before + 1


def test_the_command(project):
    project.commit("mine", put={"a": text("a", l3="mine"), "b": text("b", l3="mine")})
    clash = project.commit("clash", put={"a": text("a", l3="x"), "b": text("b", l15="x")})
    command = project.server.cli
    assert command("overlaps", project.name, "mine").stdout.decode().splitlines() == [
        f"conflict  clash  ({clash[:12]} by admin)",
        "    a  (conflict)",
        "    b",
    ]
    [overlap] = json.loads(command("overlaps", project.name, "mine", "--json").stdout)["overlaps"]
    assert (overlap["ref"], overlap["conflicts"]) == ("refs/heads/clash", ["a"])
