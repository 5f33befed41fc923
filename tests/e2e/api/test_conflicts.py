"""What a refusal says of a conflict, and the merge that settles it."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ravenna.client import Aborted, Client, Conflict, FailedPrecondition, PermissionDenied
from tests.support.gated import LAND, Gated, pushing, read_until
from tests.support.server import Work, until

LINES = "".join(f"line {n}\n" for n in range(1, 31))


def edited(**lines):
    """LINES, in which `l5="x"` replaces line 5."""
    return "".join(f"{lines.get(f'l{n}', f'line {n}')}\n" for n in range(1, 31))


@pytest.fixture
def base(server, name):
    server.client.create_repository(name)
    return server.client.commit(name, "main", "base", put={"f": LINES}).commit


@pytest.fixture
def rival(server, name):
    """The client of a token that is named after its one branch, main."""
    with Client(server.base, server.new_token(name, "refs/heads/main")) as client:
        yield client


def conflict_of(call, *arguments, **options):
    with pytest.raises(Conflict) as raised:
        call(*arguments, **options)
    return {detail.path: detail for detail in raised.value.details}


def test_a_refusal_has_the_hunks_and_the_commit_that_changed_those_lines(server, name, base, rival):
    client = server.client
    culprit = rival.commit(name, "main", "Mine\n\nwhy", put={"f": "top\n" + edited(l10="ours")}).commit
    client.commit(name, "main", "elsewhere", put={"f": "top\n" + edited(l10="ours", l30="later")})
    files = {"f": edited(l3="a\nb\nc", l10="theirs")}
    [detail] = conflict_of(client.commit, name, "main", "m", put=files, expected=base, land=True).values()
    [hunk] = detail.hunks
    assert (detail.kind, detail.truncated, hunk.lossy) == ("content", False, False)
    assert (hunk.base, hunk.ours, hunk.theirs) == ("line 10\n", "ours\n", "theirs\n")
    assert (hunk.base_line, hunk.ours_line, hunk.theirs_line) == (10, 11, 12)
    collision = detail.collided_with
    assert (collision.commit, collision.subject, collision.actor) == (culprit, "Mine", "main")


def test_each_kind_is_named_and_hunks_are_bounded(server, name, base):
    client = server.client
    many = "".join(f"{n}\nsame\nsame too\n" for n in range(50))
    start = {"gone": "1\n", "bin": b"\0a", "old": LINES * 2, "many": many, "long": "x\n", "latin": "a\n"}
    client.commit(name, "main", "more", put=start)
    for branch, word in ("topic", "theirs"), ("main", "ours"):
        files = {
            "new": f"same\n{word}\n",
            "bin": b"\0" + word.encode(),
            "many": re.sub(r"\d+", rf"{word}\g<0>", many),
            "long": word + "é" * 20_000,
            "latin": word.encode() + b"\xe9\n",
        }
        change = {"put": files, "delete": "gone"} if branch == "main" else {"put": files | {"gone": "2\n"}}
        client.commit(name, branch, word, rename={"old": word}, **change)
    details = conflict_of(client.land, name, "main", "topic")
    kinds = {path: details[path].kind for path in ("new", "gone", "bin", "old", "theirs")}
    assert list(kinds.values()) == ["add/add", "modify/delete", "binary", "rename/rename", "rename/rename"]
    assert [(hunk.ours, hunk.theirs_line) for hunk in details["new"].hunks] == [("ours\n", 2)]
    assert [(hunk.base, hunk.ours, hunk.theirs) for hunk in details["gone"].hunks] == [("1\n", "", "2\n")]
    assert not details["gone"].ours_id and not details["bin"].hunks
    assert details["many"].truncated and len(details["many"].hunks) == 20
    assert details["long"].truncated and not details["long"].hunks[0].lossy
    assert len(details["long"].hunks[0].ours.encode()) <= 8192
    assert details["latin"].hunks[0].lossy
    assert {detail.collided_with.subject for detail in details.values()} == {"ours"}


def test_hunks_are_those_of_git(server, name, base, tmp_path):
    rng = random.Random(1)

    def change(word):
        choices = [
            [line] * 8 + ["", f"{word} {line}", f"{line}{word} +{line}"] for line in LINES.splitlines(True)
        ]
        return "".join(map(rng.choice, choices))

    paths = [f"f{n}" for n in range(25)]
    server.client.commit(name, "main", "files", put=dict.fromkeys(paths, LINES))
    server.client.commit(name, "topic", "t", put={path: change("t") for path in paths})
    server.client.commit(name, "main", "o", put={path: change("o") for path in paths})
    details = conflict_of(server.client.land, name, "main", "topic", dry_run=True)
    work = Work.clone(server.url(name), tmp_path / "clone")
    work.fails("-c", "merge.conflictStyle=diff3", "merge", "origin/topic")
    markers = re.compile(r"^<{7}.*?\n(.*?)^\|{7}.*?\n(.*?)^={7}\n(.*?)^>{7}", re.MULTILINE | re.DOTALL)
    assert len(details) > 10
    for path in paths:
        hunks = details[path].hunks if path in details else []
        assert [(h.ours, h.base, h.theirs) for h in hunks] == markers.findall((work.path / path).read_text())


def test_a_push_prints_a_short_form_with_no_control_character(server, name, base, rival, tmp_path):
    work = Work.clone(server.url(name), tmp_path / "clone")
    culprit = rival.commit(name, "main", "red \x1b[31m", put={"f": edited(l2="ours\x1b[2J\r")}).commit
    work.commit(edited(l2="theirs").encode(), "f")
    said = work.fails("push", "origin", LAND)
    assert f"content, with {culprit[:12]} by main: red \\x1b[31m" in said
    assert "ours   | ours\\x1b[2J\\r" in said and "theirs | theirs" in said
    assert "\x1b" not in said


def test_a_conflict_in_a_merge_queue_names_the_entry_ahead(anywhere, name, tmp_path):
    gated = Gated(anywhere, name)
    work = Work.clone(anywhere.url(name), tmp_path / "clone")
    work.commit(b"pushed\n", "base")
    gated.client.set_paused(name, paused=True)
    with Client(anywhere.base, anywhere.new_token(name, "refs/land/main")) as first:
        gated.join("base", "first\n", client=first)
    gated.join("other")
    late = gated.join("base", "late\n")
    with pushing(work) as push:
        read_until(push, "the queue is paused")
        gated.client.set_paused(name, paused=False)
        gated.report(until(lambda: gated.queue.candidates)[-1], "success")
        said = push.communicate()[1]
    assert "by refs/land/main: base" in said and "theirs | pushed" in said
    [detail] = gated.result(late).conflict_details
    assert (detail.hunks[0].ours, detail.hunks[0].theirs) == ("first\n", "late\n")
    assert detail.collided_with.actor == "refs/land/main"


def test_the_commands_show_a_conflict_settle_it_and_land(anywhere, name, tmp_path):
    client = anywhere.client
    client.create_repository(name)
    client.commit(name, "main", "base", put={"f": LINES, "g": LINES, "h": "1\n"})
    tip = client.commit(name, "topic", "t", put={"f": edited(l1="t"), "g": edited(l1="t"), "h": "t\n"}).commit
    main = client.commit(name, "main", "o", put={"f": edited(l1="o"), "g": edited(l9="o")}, delete="h").commit
    refused = anywhere.cli("land", name, "topic", "--json", check=False)
    [hunk] = json.loads(refused.stdout)["conflict_details"][0]["hunks"]
    assert refused.returncode and (hunk["ours"], hunk["theirs"]) == ("o\n", "t\n")

    (tmp_path / "f").write_text(edited(l1="both"))
    merge = ["merge", name, "main", "--branch", "topic", "--put", f"f={tmp_path / 'f'}"]
    refused = anywhere.cli(*merge, "--json", check=False)
    [detail] = json.loads(refused.stdout)["conflict_details"]
    assert refused.returncode and (detail["path"], detail["collided_with"]["commit"]) == ("h", main)
    anywhere.cli(*merge, "--delete", "h")

    work = Work.clone(anywhere.url(name), tmp_path / "clone", "-b", "topic")
    assert work.git("log", "-1", "--format=%P %s") == f"{tip} {main} Merge branch 'main' into topic"
    assert (work.path / "g").read_text() == edited(l1="t", l9="o")
    client.commit(name, "main", "meanwhile", put={"other": "1"})
    anywhere.cli("land", name, "topic")
    assert client.read_file(name, "main", "f").decode() == edited(l1="both")
    assert not client.check(name).problems


def test_only_a_whole_file_settles_a_conflict(server, name, base):
    server.client.commit(name, "topic", "t", put={"f": edited(l1="t")})
    server.client.commit(name, "main", "o", put={"f": edited(l1="o")})
    before = server.refs(name)
    for changes in (
        [{"path": "f", "mode": "100755"}],
        [{"path": "f", "replace": {"oldText": "line 9", "newText": "x"}}],
        [{"path": "copy", "renameFrom": "f"}, {"path": "f", "text": "x"}],
    ):
        answer = server.call("Changes/Merge", name=name, branch="topic", source="main", changes=changes)
        assert "conflict" in str(answer)
    assert server.refs(name) == before


def test_a_merge_obeys_attributes_and_can_be_repeated(server, name, base):
    client = server.client
    client.commit(name, "main", "rules", put={".gitattributes": "log merge=union\nf text\n", "log": "0\n"})
    client.commit(name, "behind", "start", allow_empty=True, start=base)
    client.commit(name, "topic", "t", put={"log": "0\nt\n", "f": "t\n"})
    client.commit(name, "main", "o", put={"log": "0\no\n", "f": "o\n"})
    merged = client.merge(name, "topic", "main", put={"f": "x\r\n"}, idempotency_key="k")
    assert [client.read_file(name, "topic", path) for path in ("log", "f")] == [b"0\nt\no\n", b"x\n"]
    again = client.merge(name, "topic", "main", put={"f": "x\r\n"}, idempotency_key="k")
    assert (merged.outcome, again.outcome, again.commit) == ("merged", "repeated", merged.commit)
    assert client.merge(name, "topic", "main").outcome == "unchanged"
    with pytest.raises(FailedPrecondition, match="nothing to settle"):
        client.merge(name, "topic", "main", put={"f": "y"})
    forward = client.merge(name, "main", "topic")
    assert (forward.outcome, forward.commit) == ("fast_forward", merged.commit)


def test_a_merge_obeys_rights_rules_and_what_is_expected(server, name, base, rival):
    client = server.client
    client.commit(name, "topic", "t", put={"t": "1"})
    with pytest.raises(PermissionDenied):
        rival.merge(name, "topic", "main")
    with pytest.raises(Aborted):
        client.merge(name, "topic", "main", expected=base)
    client.set_ref_rule(name, "main", land_only=True)
    with pytest.raises((FailedPrecondition, PermissionDenied), match="land"):
        client.merge(name, "main", "topic")
    assert server.refs(name)[b"refs/heads/main"] == base


def test_renames_and_a_file_in_the_way_of_a_directory_can_be_settled(server, name):
    client = server.client
    client.create_repository(name, object_format="sha256")
    client.commit(name, "main", "base", put={"old": LINES})
    client.commit(name, "topic", "t", rename={"old": "mine"}, put={"x": "file\n"})
    client.commit(name, "main", "o", rename={"old": "yours"}, put={"x/y": "1\n"})
    details = conflict_of(client.merge, name, "topic", "main")
    [displaced] = [path for path, detail in details.items() if detail.kind == "file/directory"]
    files = {"mine": LINES, "z": "file\n"}
    client.merge(name, "topic", "main", put=files, delete=["old", "yours", displaced])
    assert client.land(name, "main", "topic").outcome == "fast_forward"
    assert [entry.path for entry in client.list_tree(name, "main")] == ["mine", "x", "z"]
    assert not client.check(name).problems


def test_of_many_at_once_each_loser_is_told_of_the_winner(server, name, base):
    def land(number):
        files = {"f": edited(l5=number)}
        with Client(server.base, server.token) as client:
            try:
                return client.commit(name, "main", f"{number}", put=files, expected=base, land=True).commit
            except Conflict as conflict:
                [detail] = conflict.details
                assert detail.hunks[0].theirs == f"{number}\n" and detail.collided_with.actor
                return detail.collided_with.commit

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(land, range(6))) == {server.refs(name)[b"refs/heads/main"]}


@pytest.mark.parametrize("later_line", ["later", ""], ids=["changed", "removed"])
def test_a_file_from_before_main_moved_again_settles_no_merge_of_main(server, name, base, later_line):
    client = server.client
    client.commit(name, "topic", "mine", put={"f": edited(l10="mine")})
    client.commit(name, "main", "theirs", put={"f": edited(l10="theirs")})
    stale = {"f": edited(l10="both")}
    moved = client.commit(name, "main", "later", put={"f": edited(l10="theirs", l20=later_line)}).commit
    client.commit(name, "other", "mine", start="topic", allow_empty=True)

    with pytest.raises(FailedPrecondition, match=f"did not conflict.*{moved}"):
        client.merge(name, "topic", "main", put=stale)
    assert (
        client.merge(name, "topic", "main", put={"f": edited(l10="both", l20=later_line)}).outcome == "merged"
    )
    assert client.merge(name, "other", moved, put=stale).outcome == "merged"


@pytest.mark.parametrize("path", ["f", "renamed"])
@pytest.mark.parametrize(
    "versions", [["first", "second"], ["first\nmore", "first"]], ids=["changed", "removed"]
)
def test_a_second_change_to_the_conflicting_lines_is_not_overwritten(server, name, base, versions, path):
    client = server.client
    read, later = versions
    client.commit(name, "topic", "mine", put={"f": edited(l10="mine")})
    if path != "f":
        client.commit(name, "topic", "move", rename={"f": path})
    client.commit(name, "other", "mine", start="topic", allow_empty=True)
    client.commit(name, "main", "read", put={"f": edited(l10=read)})
    assert path in conflict_of(client.merge, name, "topic", "main")
    stale = {path: edited(l10=f"mine\n{read}")}
    moved = client.commit(name, "main", "later", put={"f": edited(l10=later)}).commit

    with pytest.raises(FailedPrecondition, match=f"after you were last shown.*{moved}"):
        client.merge(name, "topic", "main", put=stale)
    assert client.merge(name, "topic", "main", put={path: edited(l10=f"mine\n{later}")}).outcome == "merged"
    assert client.merge(name, "other", moved, put=stale).outcome == "merged"


def test_changes_around_the_one_that_conflicts_do_not_keep_main_from_being_merged_by_name(server, name, base):
    client = server.client
    client.commit(name, "topic", "mine", put={"f": edited(l10="mine")})
    lines = {}
    for line in "l1", "l5", "l10", "l20", "l25":
        lines[line] = f"theirs in {line}"
        client.commit(name, "main", line, put={"f": edited(**lines)})
    assert (
        client.merge(name, "topic", "main", put={"f": edited(**lines | {"l10": "both"})}).outcome == "merged"
    )


def test_a_deletion_does_not_settle_a_file_that_main_has_changed_again(server, name, base):
    client = server.client
    client.commit(name, "topic", "mine", delete=["f"])
    for content in "first", "second":
        client.commit(name, "main", content, put={"f": content})
    with pytest.raises(FailedPrecondition, match="after the conflict began"):
        client.merge(name, "topic", "main", delete=["f"])


@pytest.mark.parametrize("shown_by", ["merge", "land", "dry run", "push"])
def test_a_conflict_that_was_shown_after_two_changes_is_settled_by_name(
    server, name, base, rival, tmp_path, shown_by
):
    with Client(server.base, server.new_token(name, "refs/*")) as client:
        client.commit(name, "topic", "mine", put={"f": edited(l10="mine")})
        for line in "first", "second":
            rival.commit(name, "main", line, put={"f": edited(l10=line)})
        settled = {"f": edited(l10="both")}
        for _ in range(2):  # Being refused is not being shown.
            with pytest.raises(FailedPrecondition, match="after the conflict began"):
                server.client.merge(name, "topic", "main", put=settled)

        if shown_by == "merge":
            conflict_of(server.client.merge, name, "topic", "main")
        elif shown_by == "push":
            work = Work.clone(server.url(name), tmp_path / "clone")
            assert "conflict: f" in str(work.fails("push", "origin", "origin/topic:refs/land/main"))
        elif shown_by == "land":
            conflict_of(server.client.land, name, "main", "topic")
        else:
            with suppress(Conflict):
                server.client.land(name, "main", "topic", dry_run=True)
        rival.commit(name, "main", "elsewhere", put={"g": "1"})

        with pytest.raises(FailedPrecondition, match="after the conflict began"):
            client.merge(name, "topic", "main", put=settled)  # Another token has seen nothing.
    assert server.client.merge(name, "topic", "main", put=settled).outcome == "merged"
    server.client.land(name, "main", "topic")
