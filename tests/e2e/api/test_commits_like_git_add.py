"""The commit API, compared with `git add`, `git mv` and `git rm`."""

import os
import random

import pytest

from ravenna.client import FailedPrecondition
from tests.support.random_attributes import random_attribute_files, random_paths, write_files
from tests.support.server import Work, new_name

ENCODINGS = {"UTF-16": "utf-16", "UTF-16BE": "utf-16-be", "ISO-8859-1": "latin-1", "UTF-16LE-BOM": "utf-16"}
STATES = ["text", "text=auto", "-text", "eol=lf", "eol=crlf", "text=auto eol=crlf", "binary", "ident", "crlf"]
PIECES = ["a\n", "b\r\n", "c\r\n", "é\r\n", "$Id$", "$Id: 12 $", "$Id: a b $", "d" * 130]
ODD_PIECES = ["\r", "\0", "\x01", "\x1a"]


def random_content(randomness, work, path):
    """Return text in the encoding that git expects at this path."""
    pieces = randomness.choices(PIECES, k=randomness.randint(0, 5))
    if randomness.random() < 0.25:
        pieces.append(randomness.choice(ODD_PIECES))
    encoding = work.git("check-attr", "working-tree-encoding", path).rpartition(" ")[2]
    return "".join(pieces).encode(ENCODINGS.get(encoding, "utf-8"))


def test_random_commits_store_what_git_add_stores(server, tmp_path):
    converted = 0
    for seed in range(25):
        randomness = random.Random(seed)
        name, work = new_name(), Work(tmp_path / str(seed))
        paths = random_paths(randomness, 8)
        write_files(work.path, {path: random_content(randomness, work, path) for path in paths[::2]})
        work.git("add", "-A")
        work.git("commit", "-qm", "before there were attributes")
        work.git("push", "-q", server.url(name), "main")

        encoded = f"working-tree-encoding={randomness.choice(list(ENCODINGS))}"
        files = random_attribute_files(randomness, [*randomness.sample(STATES, 4), encoded])
        for path in files:  # Git could not read one that was in UTF-16.
            files[path] += b"\n.gitattributes !working-tree-encoding\n"
        for _ in range(2):  # The first commit brings the attributes along.
            write_files(work.path, files)
            files |= {path: random_content(randomness, work, path) for path in paths}
            write_files(work.path, files)
            work.git("--literal-pathspecs", "add", "--", *files)
            expected = work.git("write-tree")
            commit = server.client.commit(name, "main", "api", put=files, allow_empty=True).commit
            assert server.client.resolve(name, f"{commit}^{{tree}}").oid == expected, seed
            converted += any(server.client.read_file(name, "main", path) != files[path] for path in paths)
            files = {}
    assert converted > 25


@pytest.fixture
def name(server):
    """The name of an empty repository."""
    return server.client.create_repository(new_name()).name


def clean_clone(server, name, folder):
    """Clone, and check that git finds nothing modified even when it reads every file."""
    clone = Work.clone(server.url(name), folder)
    for path in clone.git("ls-files", "-z").split("\0")[:-1]:
        os.utime(folder / path, (10**9, 10**9))
    assert not clone.git("status", "--porcelain")
    return clone


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-16LE", "windows-1251", "ISO-2022-JP"])
def test_a_file_may_be_sent_as_a_clone_has_it_or_as_the_api_reads_it(server, name, tmp_path, encoding):
    text = "Правка\n"
    rules = f"*.txt working-tree-encoding={encoding}"
    files = {".gitattributes": rules, "a.txt": text.encode(encoding), "b.txt": text}
    server.client.commit(name, "main", "m", put=files)
    clone = clean_clone(server, name, tmp_path / "clone")
    for path in ("a.txt", "b.txt"):
        assert server.client.read_file(name, "main", path) == text.encode()
        assert (clone.path / path).read_bytes().decode(encoding) == text  # in either byte order


@pytest.mark.parametrize(
    ("encoding", "content", "cause"),
    [
        ("UTF-16", b"a\0", "no byte order mark"),
        ("UTF-16LE", b"\xff\xfea\0", "has a byte order mark"),
        ("ISO-8859-1", "я".encode(), "can't encode"),
        ("unicode_escape", b"a", "not known"),
    ],
)
def test_content_that_does_not_fit_its_encoding_is_refused(server, name, encoding, content, cause):
    server.client.commit(name, "main", "m", put={".gitattributes": f"f working-tree-encoding={encoding}"})
    with pytest.raises(FailedPrecondition, match=f"'f' .*{cause}"):
        server.client.commit(name, "main", "m", put={"f": content})


def test_a_file_that_moves_under_other_rules_is_converted(server, name, tmp_path):
    files = {
        ".gitattributes": "docs/** text",
        "old/a": "1\r\n",
        "old/b/c": "2\r\n",
        "d": "3\r\n",
        "e": "4\r\n",
    }
    server.client.commit(name, "main", "m", put=files)
    server.client.commit(name, "main", "m", rename={"old": "docs", "d": "docs/b/d", "e": "f"})
    clone = clean_clone(server, name, tmp_path / "clone")
    contents = [(clone.path / path).read_bytes() for path in ("docs/a", "docs/b/c", "docs/b/d", "f")]
    assert contents == [b"1\n", b"2\n", b"3\n", b"4\r\n"]


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("SHIFT-JIS", "表示 C:\\dir ~\n".encode("shift_jis")),
        ("SJIS", b"C:\\dir\n"),
        ("UCS-2LE", b"\xff\xfea\0"),
        ("UCS-2BE", b"\0a"),
        ("LATIN-9", b"\xa4\n"),
    ],
)
def test_encodings_in_which_python_and_iconv_differ(server, name, work, encoding, content):
    files = {".gitattributes": f"f working-tree-encoding={encoding}".encode(), "f": content}
    write_files(work.path, files)
    work.git("add", "-A")
    server.client.commit(name, "main", "m", put=files)
    assert server.client.resolve(name, "main^{tree}").oid == work.git("write-tree")


@pytest.mark.parametrize(
    ("deletes", "moves", "puts_gitmodules"),
    [
        ([], {"vendor/lib": "core"}, False),
        ([], {"vendor": "third party #1"}, False),
        ([], {"vendor/lib": "a", "vendor/two": "vendor/lib"}, False),
        ([], {"vendor/lib": "a", "vendor/two": "vendor/lib"}, True),
        (["vendor"], {}, False),
        (["stays"], {"vendor/two": "stays"}, False),
    ],
)
def test_submodules_move_and_go_as_in_git(server, name, work, tmp_path, deletes, moves, puts_gitmodules):
    library = Work(tmp_path / "library")
    library.commit()
    for path in ("vendor/lib", "vendor/two", "stays"):
        work.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.path, path)
    work.git("commit", "-qm", "submodules")
    work.git("push", "-q", server.url(name), "main")
    for path in deletes:
        work.git("rm", "-qr", path)
    for old, new in moves.items():
        work.git("mv", old, new)
    expected = (work.path / ".gitmodules").read_bytes()
    put = {".gitmodules": expected} if puts_gitmodules else {}
    server.client.commit(name, "main", "move", delete=deletes, rename=moves, put=put)
    assert server.client.read_file(name, "main", ".gitmodules") == expected
    assert server.client.resolve(name, "main^{tree}").oid == work.git("write-tree")
