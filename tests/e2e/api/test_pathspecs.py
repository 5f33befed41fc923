"""The paths of diff, log and grep select what they select for stock git in a clone."""

from types import SimpleNamespace

import pytest

from ravenna.client import InvalidArgument
from tests.support.server import Work, new_name

FILES = [
    *("a.py", "README.md", "src/a.py", "src/B.PY", "src/deep/c.py", "src/deep/c.txt", "src.py", "tests/t.py"),
    *("app/[id].js", "app/i.js", "app/[id]/page.js", "star*", "stars", ":colon", "back\\slash", "café.py"),
]
PATHSPECS = [
    *([text] for text in ("*.py", "src/*.py", "src/*", "?.py", "*", "s*", "src/[a-c].py", "*/deep", "none*")),
    *([text] for text in ("src", "src/", "src//deep", "./src", "./a.py", ".", "./", "src/.", "a.py/")),
    *([text] for text in ("src/../a.py", "src/deep/..", ":/", ":/src", ":/*.py", ":(top)src/deep", ":")),
    *([text] for text in (":!src", ":^src/", ":(exclude)*.py", ":!./src", ":/!src", ":!:tests", ":!.")),
    *([text] for text in (":(glob)*.py", ":(glob)**/*.py", ":(glob)src/**", ":(glob)src/*")),
    *([text] for text in (":(icase)readme.MD", ":(icase)SRC/*.py", ":(icase,glob)**/b.py", "caf*")),
    *([text] for text in ("app/[id].js", ":(literal)app/[id].js", "app/[id]", "app/\\[id].js", "star*")),
    *([text] for text in (":(literal)star*", ":(literal)*.py", "./:colon", ":(literal)back\\slash")),
    ["*.py", ":!tests", ":(exclude,glob)src/*"],
    ["src", "src/deep", "README.md"],
    [".", ":!src"],
]


@pytest.fixture(scope="module")
def project(server, tmp_path_factory):
    """Each file is added by a commit of its own, after an empty one."""
    work, name = Work(tmp_path_factory.mktemp("pathspecs") / "work"), new_name()
    work.git("commit", "-qm", "start", "--allow-empty")
    work.git("tag", "start")
    for path in FILES:
        (work.path / path).parent.mkdir(parents=True, exist_ok=True)
        (work.path / path).write_text(f"-needle in {path}\n")
        work.git("add", "-A")
        work.git("commit", "-qm", path)
    work.git("push", server.url(name), "main", "start")
    return SimpleNamespace(work=work, name=name)


@pytest.mark.parametrize("paths", PATHSPECS, ids=" ".join)
def test_a_pathspec_selects_what_git_selects(server, project, paths):
    def git(*arguments):
        return project.work.git(*arguments, "--", *paths, check=False)

    client, name = server.client, project.name
    changed = git("diff", "--name-only", "-z", "start", "main").split("\0")[:-1]
    assert [file.path for file in client.diff(name, "start", "main", paths=paths)] == changed
    assert [commit.oid for commit in client.log(name, paths=paths)] == git("log", "--format=%H").split()
    found = [place.removeprefix("main:") for place in git("grep", "-lz", "needle", "main").split("\0")[:-1]]
    assert [match.path for match in client.grep(name, "needle", paths=paths)] == found


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (":(attr:text)src", "magic 'attr' is not supported"),
        (":(prefix:99)src", "magic 'prefix' is not supported"),
        (":(exlude)src", "magic 'exlude' is not supported"),
        (":#src", "magic '#' is not supported"),
        (":(glob,literal)src", "cannot be combined"),
        (":(glob", "no closing"),
        ("src/../../a", "outside the repository"),
    ],
)
def test_magic_that_cannot_work_is_refused_by_name(server, project, path, cause):
    client, name = server.client, project.name
    for call, arguments in (client.diff, ["start", "main"]), (client.log, []), (client.grep, ["needle"]):
        with pytest.raises(InvalidArgument, match=cause):
            call(name, *arguments, paths=path)


def test_two_dashes_part_revisions_from_paths(server, project):
    def lines(command, *arguments):
        return server.cli(command, project.name, *arguments).stdout.decode().splitlines()

    for paths in ["--", "café.py"], ["*.py"]:
        assert lines("diff", "--name-status", "main", *paths) == ["added\tcafé.py"]
    for revisions in ["start", "main", "--"], ["start", "main"], ["start..main"], ["start..", "--"]:
        assert lines("diff", "--name-status", *revisions, "tests/*") == ["added\ttests/t.py"]
    assert [line.split()[1] for line in lines("log", "--oneline", "--", "*.txt")] == ["src/deep/c.txt"]
    for arguments in ["needle", "--"], ["-F", "--", "-needle", "main"], ["-F", "--", "-needle", "--"]:
        assert lines("grep", *arguments, "*.md") == ["README.md:1:-needle in README.md"]


def test_a_revision_is_not_taken_for_a_path_that_matches_nothing(server, project):
    def run(command, *arguments):
        return server.cli(command, project.name, *arguments, check=False)

    for arguments in (
        ["log", "main", "start"],
        ["log", "main", "^start"],
        ["log", "main", "start", "--", "src"],
        ["diff", "start..main", "start"],
        ["grep", "needle", "main", "start"],
    ):
        refused = run(*arguments)
        assert refused.returncode and b"one revision too many" in refused.stderr, arguments
    assert b"revision" in run("log", "agent/*", "--", "src").stderr
    for paths in ["--", "start"], ["no/such file"], ["src/../none"]:
        empty = run("log", "main", *paths)
        assert (empty.returncode, empty.stdout) == (0, b"")
