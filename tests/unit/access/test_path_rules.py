"""Which paths a token's rules cover."""

import pytest

from ravenna.access.path_rules import PathRules, parse_prefixes, split
from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.proto import records_pb2 as pb

DENYING = PathRules(
    pb.PathRules(denied=[b".github/workflows", "caf\u00e9".encode(), b"ci", b"Jenkinsfile.yaml"])
)
ALLOWING = PathRules(pb.PathRules(allowed=[b"src/app", b"README"], denied=[b"src/app/keys"]))


@pytest.mark.parametrize("typed", ["src", "src/", "./src", "/src", "src//", "src/*", "src/**", " src, src/"])
def test_the_usual_spellings_of_a_prefix_mean_the_same(typed):
    assert parse_prefixes([typed], 64) == [b"src"]


@pytest.mark.parametrize("typed", ["", ".", "/", "*", "*.py", "src/*/a", "a?", "!a", "../a", "a/.git", "a,"])
def test_what_is_no_prefix_is_refused(typed):
    with pytest.raises(InvalidArgument, match="bad path"):
        parse_prefixes([typed], 64)


def test_escapes_and_the_limit():
    assert parse_prefixes(["a\\x2cb,app/[id]"], 2) == [b"a,b", b"app/[id]"]
    with pytest.raises(LimitExceeded):
        parse_prefixes(["a,b", "c"], 2)


@pytest.mark.parametrize(
    "path",
    [
        ".github/workflows/a",
        ".github/workflows",
        ".github",
        ".GitHub/WORKFLOWS/a",
        ".git\u200chub/workflows/a",
        ".github. /workflows./a",
        ".github::$INDEX_ALLOCATION/workflows/a",
        ".github\\workflows\\a",
        "x\\..\\ci\\a",
        "GITHUB~1/WORKFL~1/a",
        "GI12AB~1/workflows/a",
        "JENKIN~1.YAM",
        "cafe\u0301/a",
        "CAF\u00c9",
        "c\u0131/a",
    ],
)
def test_a_denied_path_is_denied_in_every_spelling(path):
    assert DENYING.objection(split(path.encode()))


@pytest.mark.parametrize(
    "path", [".github/a", "github/workflows", "ci2/a", "a/ci/b", "cafe", "ci~1", "notes~2"]
)
def test_its_neighbours_are_not(path):
    assert not DENYING.objection(split(path.encode()))


def test_an_allowed_path_is_whole_names_spelled_exactly():
    paths = [b"src/app/a", b"README", b"src/app2", b"src", b"SRC/app/a", b"src/app/KEYS/a", b"README.md"]
    assert [path for path in paths if not ALLOWING.objection(split(path))] == [b"src/app/a", b"README"]


def test_a_symlink_may_lead_only_to_where_the_token_may_change_everything():
    inside = [b"b", b"./b/c", b"../c", b"../../../README"]
    outside = [b"../keys/a", b"..", b"../../other", b"/etc", b"../../../../README", b"link/../b"]
    assert [to for to in inside + outside if ALLOWING.may_link(split(b"src/app/d/link"), to)] == inside
