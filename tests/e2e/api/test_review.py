"""Blames, diffs from a merge base, counts and filtered logs, against stock git on a generated history."""

import json
import os
import random
import re
from datetime import UTC, date, datetime

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument, NotFound
from ravenna.proto.spelling import from_text, to_text
from tests.support import generated_history
from tests.support.generated_history import BRANCHES, START_SECONDS, STEP_SECONDS
from tests.support.server import new_name, run

BLAMED_LINE = re.compile(
    rb"^(\w{40}) (\d+) (\d+).*\nauthor (.*)\nauthor-mail <(.*)>\n(?:.*\n)*?filename (.*)\n\t(.*)\n",
    re.MULTILINE,
)


@pytest.fixture(scope="module", params=["server", "split"])
def project(request, tmp_path_factory):
    work = generated_history.generate(tmp_path_factory.mktemp("review") / "work", seed=1)
    (work.path / ".mailmap").write_bytes(generated_history.MAILMAP)
    work.server = request.getfixturevalue(request.param)
    work.name = new_name()
    work.client = work.server.client
    work.git("push", work.server.url(work.name), *BRANCHES)
    work.commits = work.git("rev-list", "--all").split()
    # Each server gets other samples.
    work.rng = lambda: random.Random(request.param)
    return work


def git(project, *arguments):
    arguments = ["git", "-c", "core.quotePath=false", *map(os.fsdecode, arguments)]
    return run(*arguments, cwd=project.path, env={"LC_ALL": "C.UTF-8"}).stdout


def cli(project, command, *arguments, check=True):
    return project.server.cli(command, project.name, *arguments, check=check)


def pages(project, method, **fields):
    """In pages of three."""
    token = ""
    while True:
        status, page = project.server.call(
            f"Contents/{method}", name=project.name, pageSize=3, pageToken=token, **fields
        )
        assert status == 200, page
        yield page
        token = page["nextPageToken"]
        if not token:
            return


def test_blame_agrees_with_git(project):
    rng = project.rng()
    renamed_lines = 0
    for commit in rng.sample(project.commits, 25):
        path = rng.choice(git(project, "ls-tree", "-rz", "--name-only", commit).split(b"\0")[:-1])
        rows = BLAMED_LINE.findall(git(project, "blame", "--line-porcelain", commit, "--", b"./" + path))
        expected = [
            (
                oid.decode(),
                int(original),
                int(number),
                name.decode(),
                email.decode(),
                filename.replace(b'\\"', b"'").strip(b'"').replace(b"'", b'"'),
                line.decode(errors="backslashreplace"),
            )
            for oid, original, number, name, email, filename, line in rows
        ]
        start = rng.randint(1, len(rows))
        for first, last in (1, len(rows)), (start, start + 4):
            found = project.client.blame(project.name, commit, path, first, last)
            authors = {one.oid: one.author for one in found.commits}
            assert found.total_lines == len(rows)
            assert expected[first - 1 : last] == [
                (
                    line.commit,
                    line.original_line_number,
                    line.line_number,
                    authors[line.commit].name,
                    authors[line.commit].email,
                    from_text(line.original_path),
                    line.line,
                )
                for line in found.lines
            ]
        renamed_lines += sum(row[5] != path for row in expected)
    assert renamed_lines


def test_a_blame_comes_in_pages_that_each_describe_their_commits(project):
    root = project.commits[-1]
    commit = project.git("rev-list", "--reverse", "--first-parent", f"{root}..main").split()[3]
    path = git(project, "ls-tree", "-rz", "--name-only", commit, "src").split(b"\0")[0]
    whole = project.client.blame(project.name, commit, path, 2)
    lines = []
    for page in pages(project, "Blame", revision=commit, path=to_text(path), startLine=2):
        assert {line["commit"] for line in page["lines"]} == {one["oid"] for one in page["commits"]}
        assert len(page["lines"]) <= 3
        lines += [(line["lineNumber"], line["commit"]) for line in page["lines"]]
    assert lines == [(line.line_number, line.commit) for line in whole.lines]
    assert not project.client.blame(project.name, commit, path, 10_000).lines
    with pytest.raises(NotFound, match="no path 'nothing'"):
        project.client.blame(project.name, commit, "nothing")
    with pytest.raises(InvalidArgument, match="is a folder"):
        project.client.blame(project.name, commit, "src")


def test_a_diff_from_the_merge_base_its_stats_and_the_counts_agree_with_git(project):
    rng = project.rng()
    renames = 0
    for _ in range(15):
        base, commit = rng.sample(project.commits, 2)
        both = f"{base}...{commit}"
        files = list(project.client.diff(project.name, base, commit, from_merge_base=True, with_stats=True))
        assert b"".join(file.patch.encode() or file.patch_bytes for file in files) == git(
            project, "diff", both
        )
        stats = b""
        for file in files:
            stats += b"-\t-\t" if file.binary else b"%d\t%d\t" % (file.additions, file.deletions)
            if file.old_path:
                stats += b"\0%s\0" % from_text(file.old_path)
                renames += 1
            stats += from_text(file.path) + b"\0"
        assert stats == git(project, "diff", "--numstat", "-z", both)

        request = {"base": base, "revision": commit, "from_merge_base": True, "with_stats": True}
        _, first = project.server.call("Contents/Diff", name=project.name, page_size=1, **request)
        totals = [int(first.get(f"total{key}", 0)) for key in ("Files", "Additions", "Deletions")]
        assert totals == [len(files), sum(f.additions for f in files), sum(f.deletions for f in files)]

        paged = pages(
            project, "Diff", base=base, revision=commit, fromMergeBase=True, withStats=True, namesOnly=True
        )
        assert [(file["path"], file["additions"]) for page in paged for file in page["files"]] == [
            (file.path, file.additions) for file in files
        ]
        found = project.client.compare(project.name, base, commit)
        assert f"{found.behind}\t{found.ahead}" == project.git("rev-list", "--count", "--left-right", both)
        assert found.merge_bases == project.git("merge-base", "--all", base, commit).split()
    assert renames


def test_unrelated_histories_have_counts_and_no_merge_base(project):
    alone = project.git("commit-tree", "-m", "alone", "main^{tree}")
    project.git("push", project.server.url(project.name), f"{alone}:refs/heads/alone")
    found = project.client.compare(project.name, "", "alone")
    assert (found.ahead, found.behind) == (1, int(project.git("rev-list", "--count", "main")))
    with pytest.raises(FailedPrecondition, match="no history in common"):
        project.client.diff(project.name, "", "alone", from_merge_base=True)


def test_a_log_is_filtered_by_author_text_and_date(project):
    everything = list(project.client.log(project.name, "main"))
    moment = datetime.fromisoformat(everything[10].committer.time)
    day = moment.astimezone(UTC).date()

    def time_of(commit):
        return datetime.fromisoformat(commit.committer.time).astimezone(UTC)

    for filters, passes in [
        ({"author": "LOVELACE <ada@new"}, lambda commit: commit.author.name == "Ada Lovelace"),
        ({"author": "émile"}, lambda commit: commit.author.name == "Émile"),
        ({"text": "a.c"}, lambda commit: "a.c" in commit.message),
        ({"text": "--force"}, lambda commit: "--force" in commit.message),
        ({"text": "café"}, lambda commit: "CAFÉ" in commit.message),
        ({"author": "bob", "text": "fix"}, lambda c: c.author.name == "Bob" and "fix" in c.message.lower()),
        ({"since": moment}, lambda commit: time_of(commit) >= moment),
        ({"until": moment}, lambda commit: time_of(commit) <= moment),
        ({"since": day, "until": day}, lambda commit: time_of(commit).date() == day),
    ]:
        expected = [commit.oid for commit in everything if passes(commit)]
        found = project.client.log(project.name, "main", page_size=2, **filters)
        assert [commit.oid for commit in found] == expected, filters
        assert 0 < len(expected) < len(everything), filters
    assert not list(project.client.log(project.name, since=date(2500, 1, 1)))
    assert len(list(project.client.log(project.name, since="1900-01-01", until="9999-12-31"))) == len(
        everything
    )
    for filters in {"since": "yesterday"}, {"until": "2030-13-01"}, {"text": "a\nb"}, {"author": "\udcff"}:
        with pytest.raises(InvalidArgument):
            project.client.log(project.name, **filters)


def test_a_commit_with_a_wrong_clock_hides_no_other_from_since(server, name, tmp_path):
    work = generated_history.generate(tmp_path / "work", seed=2, commit_count=1)
    early = work.git(
        "commit-tree", "-pmain", "-mearly", "main^{tree}", env={"GIT_COMMITTER_DATE": "@9 +0000"}
    )
    work.git("push", server.url(name), f"{early}:refs/heads/main")
    since = datetime.fromtimestamp(START_SECONDS + STEP_SECONDS, UTC)
    assert [commit.oid for commit in server.client.log(name, since=since)] == [work.git("rev-parse", "main")]


def test_the_commands_print_text_and_json(project):
    root = project.commits[-1]
    both = f"{project.commits[5]}...main"
    assert cli(project, "diff", both).stdout == git(project, "diff", both)
    *rows, totals = cli(project, "diff", both, "--stat").stdout.splitlines(keepends=True)
    assert totals == git(project, "diff", "--shortstat", both)
    assert len(rows) == len(git(project, "diff", "--numstat", both).splitlines())

    count = project.git("rev-list", "--count", f"{root}..main")
    assert cli(project, "compare", root).stdout.decode() == f"0 ahead, {count} behind\n"
    assert json.loads(cli(project, "compare", root, "main", "--json").stdout)["ahead"] == int(count)
    blamed = cli(project, "blame", root, ".mailmap", "--lines", "1").stdout.decode()
    assert re.fullmatch(rf"{root[:12]} \(.+ 2023-11-15 1\) Ada Lovelace .*\n", blamed)
    assert cli(project, "log", "--since", "2h").stdout == b""
    listed = cli(project, "log", "--oneline", "--author", "bob", "--grep", "FIX", "--until", "2h").stdout
    assert listed == git(project, "log", "--format=%H %s", "-i", "--author=bob", "--grep=fix", "main")
