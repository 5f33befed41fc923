"""Reading a range of a file's lines, and finding files by glob."""

import base64
import json

import pytest

from ravenna.client import InvalidArgument, LimitExceeded, NotFound

PATHS = [
    "README.md",
    "[id].py",
    "a.py",
    "src/b.PY",
    "src/c.c",
    "src/deep/d.h",
    "src/deep/e.py",
    "vendor/src/f.py",
]


def test_lines_are_read_from_a_file_that_is_larger_than_a_response(server, name, work):
    lines = [b"%099d\n" % number for number in range(1, 60_001)]
    work.commit(b"".join(lines), "large")
    work.git("push", server.url(name), "main")

    found = server.client.read_lines(name, "main", "large", 59_999, 70_000)
    assert (found.start_line, found.end_line, found.total_lines) == (59_999, 60_000, 60_000)
    assert found.content == b"".join(lines[-2:])

    # The later pages are of the same commit, though the branch moves.
    pages = server.client.stream_lines(name, "main", "large", 10, 50_000)
    first = next(pages)
    server.client.commit(name, "main", "m", put={"large": "short\n"})
    [second] = pages
    assert first.content + second.content == b"".join(lines[9:50_000])
    assert (second.start_line, second.total_lines) == (first.end_line + 1, 60_000)
    whole = server.client.read_lines(name, first.commit, "large", 2)
    assert (whole.start_line, whole.end_line, whole.content) == (2, 60_000, b"".join(lines[1:]))


def test_a_line_that_is_longer_than_a_page_goes_on_in_the_next(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={"a": "x\nééé\nlast"})
    seen = []
    token = ""
    while token or not seen:
        _, page = server.call(
            "Contents/ReadLines", name=name, path="a", pageBytes=5, asText=True, pageToken=token
        )
        seen.append((int(page["startLine"]), page["text"], page["endsMidLine"]))
        token = page["nextPageToken"]
    assert seen == [(1, "x\n", False), (2, "éé", True), (2, "é\n", False), (3, "last", False)]


def test_cat_prints_exactly_the_lines_and_says_how_many_there_are(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={"a": b"one\r\ncaf\xe9\rtwo\n\nfour", "empty": b""})

    def cat(*arguments):
        return server.cli("cat", name, "main", *arguments, check=False)

    done = cat("a", "--lines", "2:3")
    assert (done.stdout, done.stderr) == (b"caf\xe9\rtwo\n\n", b"ravenna: note: lines 2:3 of 4\n")
    assert [cat("a", "--lines", lines).stdout for lines in (":1", "3:", "4")] == [
        b"one\r\n",
        b"\nfour",
        b"four",
    ]
    found = json.loads(cat("a", "--lines", "4:9", "--json").stdout)
    assert (base64.b64decode(found["content"]), found["total_lines"]) == (b"four", 4)
    assert cat("empty", "--lines", "1:5").returncode == 0
    for lines, cause in (
        ("5:6", b"'a' has 4"),
        ("0:2", b"from 1"),
        ("3:2", b"ends before"),
        ("x", b"not a range"),
    ):
        done = cat("a", "--lines", lines)
        assert done.returncode and cause in done.stderr and not done.stdout
    with pytest.raises(NotFound, match="no path 'b'"):
        server.client.read_lines(name, "main", "b")


def test_files_are_found_by_glob(start_server, name):
    # So few paths are tried for a page that some pages are empty.
    server = start_server(limits={"glob_paths_max": 2})
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put=dict.fromkeys(PATHS, "x"))

    def find(*globs, **options):
        return [entry.path for entry in server.client.find_files(name, globs, **options)]

    assert find("*") == PATHS
    assert find("*.py") == ["[id].py", "a.py", "src/deep/e.py", "vendor/src/f.py"]
    assert find("/*.py") == find("./*.py") == ["[id].py", "a.py"]
    assert find("/src") == find("/src/") == PATHS[3:7]
    assert find("src/*") == ["src/b.PY", "src/c.c"]
    assert find("src/*.py") == []
    assert find("src/**/*.py", ignore_case=True) == ["src/b.PY", "src/deep/e.py"]
    assert find("*.{c,h}", "README.md") == ["README.md", "src/c.c", "src/deep/d.h"]
    assert find("*.py", "!vendor", "!deep/") == ["[id].py", "a.py"]
    assert find(r"\[id].py") == ["[id].py"]
    assert find("a.py/") == []
    for globs in [], [""], ["../x"]:
        with pytest.raises(InvalidArgument):
            find(*globs)
    with pytest.raises(LimitExceeded, match="globs"):
        find("{a,b}" * 40)
    assert server.cli("find", name, "main", "*.h").stdout == b"src/deep/d.h\n"
    assert b"no file matches" in server.cli("find", name, "main", "*.rs", check=False).stderr
