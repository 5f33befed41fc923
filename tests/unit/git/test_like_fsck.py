"""The checker refuses the names and files that `git fsck` does, and what is stored already still works."""

import itertools
import re

import pytest

from ravenna.errors import InvalidArgument
from ravenna.git import checked_files, validation
from ravenna.git.filenames import GITMODULES
from ravenna.git.hashes import SHA1, TREE
from ravenna.git.validation import Links
from tests.support import packs
from tests.support.packs import blob, commit, tree
from tests.support.server import Work
from tests.support.site import Site

MAIN = b"refs/heads/main"
STEMS = [
    *(b".git", b"GIT~1", b"git~2", b".gitmodules", b"gitmod~4", b"gitmod~5", b"GI7EBA~9", b"gi7eb~10"),
    *(b"gi7~1234", b"g~100000", b"~1000000", b"~0000000", b"~100000", b"gi7eba~10", b".gitignore"),
    *(
        b".GitAttributes",
        b"gitatt~1",
        b"gi7d29~1",
        b"gi7d~123",
        b".g\xe2\x80\x8cit",
        b".git\xe2\x80\x8bmodules",
    ),
]
ENDINGS = [b"", b". ", b":x", b"x", b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xef\xbf\xbe", b"\xc3\xa9"]
ENDINGS += [b"\xef\xbb\xbf\xff", b"\xe2\x80"]


def refuses(root, file):
    links = Links(SHA1, pushed=True)
    try:
        links.add(root.oid, TREE, root.data)
        for oid, flags in links.checked_files.items():
            if checked_files.check(oid, flags, file.data):
                return True
    except InvalidArgument:
        return True
    return bool(links.flaws)


def test_names_and_files_get_the_verdict_of_git_fsck(tmp_path):
    contents = [b"", b'[submodule "../x"]\npath = x\n', b"x" * 2047 + b"\n", b"x" * 2048, b"\0" + b"x" * 2048]
    cases = []
    for stem, ending, mode, content in itertools.product(STEMS, ENDINGS, [b"100644", b"120000"], contents):
        file = blob(b"# %d\n%s" % (len(cases), content))  # Git blames a file by its id, so each has its own.
        cases.append((tree((mode, stem + ending, file)), file))
    work = Work(tmp_path / "work")
    work.git("index-pack", "--stdin", stdin=packs.pack(*itertools.chain.from_iterable(cases)))

    report = work.fails("fsck", "--strict", "--no-dangling")
    blamed = set(re.findall(r"error in (?:tree|blob) ([0-9a-f]{40})", report))

    assert len(blamed) > len(cases) / 10
    for root, file in cases:
        git_refuses = bool({root.hex, file.hex} & blamed)
        # Ravenna also refuses a name that takes the habits of macOS and Windows together.
        is_stricter = b"\xe2\x80\x8cit. \0" in root.data or b"\xe2\x80\x8cit:x\0" in root.data
        assert refuses(root, file) == (git_refuses or is_stricter), (root, file.data[:30])


@pytest.mark.parametrize(
    ("name", "value"), [(b"x.url\0", b"-x"), (b"x.path\0y", b"-x"), (b"x.update\0", b"!x"), (b"...a\0", b"x")]
)
def test_a_nul_in_a_submodules_name_hides_no_setting(tmp_path, name, value):
    file = blob(b'[submodule "%s"]\n\tother = %s\n' % (name, value))
    root = tree((b"100644", b".gitmodules", file))
    work = Work(tmp_path / "work")
    work.git("index-pack", "--stdin", stdin=packs.pack(root, file))

    assert f"error in blob {file.hex}" in work.fails("fsck", "--no-dangling")
    assert refuses(root, file)


# Git judges these only from 2.44 on.
WELL_FORMED_URLS = [
    *("https://example.invalid", "https://u:p%40@example.invalid:8443/a/../b?q#f", "https://[::1]:80/x"),
    *("https://a_b:/x", "https://h:00080", "https://h/a%20b c", "https://h//..", "ftp::https://h/x"),
    *("git@example.invalid:a/b.git", "ssh://h:team/x", "../x%zz", "HTTPS://?a"),
]
MALFORMED_URLS = [
    *("https://?a", "https://#a", "https://:80/x", "https://u@/x", "https:///x", "http://", "https::h/x"),
    *(
        "https://h:team/x",
        "https://h:0/",
        "https://h:65536/",
        "https://a b/",
        "https://a@b@c/",
        "https://h%41/",
    ),
    *(
        "https://h/%zz",
        "https://h/x%",
        "https://h/..",
        "https://h/./a/%2e%2e/..",
        "https://h/%0a",
        "https://h ",
    ),
]


def modules_with(url):
    return f'[submodule "x"]\n\turl = "{url}"\n'.encode()


@pytest.mark.parametrize("url", WELL_FORMED_URLS)
def test_a_well_formed_submodule_url_passes(url):
    file = blob(modules_with(url))
    assert not refuses(tree((b"100644", b".gitmodules", file)), file)


@pytest.mark.parametrize("url", MALFORMED_URLS)
def test_a_submodule_url_that_git_cannot_normalize_is_refused(url):
    with pytest.raises(InvalidArgument, match="submodule url"):
        checked_files.check(bytes(20), GITMODULES, modules_with(url))


async def test_a_harmful_tree_that_is_stored_already_can_be_replaced_by_a_thin_push(tmp_path, monkeypatch):
    site = Site(tmp_path, "python")
    file = blob(b"file")
    harmful = tree((b"100644", b".a", file), (b"100644", b".git\xff", file))
    mended = tree((b"100644", b".a", file))
    first = commit(harmful)
    with monkeypatch.context() as milder_rules:
        milder_rules.setattr(
            validation, "_cached_shape", lambda heads: validation._shape(heads)._replace(harm="")
        )
        assert await site.push([(MAIN, None, first)], first, harmful, file) == {MAIN: "ok"}

    second = commit(mended, first)
    delta = packs.ref_delta(harmful, packs.delta(harmful.data, mended.data))
    assert await site.push([(MAIN, first, second)], second, delta) == {MAIN: "ok"}
