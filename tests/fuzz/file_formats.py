"""Fuzz targets for the files that the server reads as git would: patches, attributes, mailmaps and so on."""

from contextlib import suppress

from ravenna.errors import RavennaError
from ravenna.git import config, export_subst, hunks, quoting, wildmatch
from ravenna.git.attributes import RuleFile, RuleStack, Vocabulary, flatten
from ravenna.git.commits import Person
from ravenna.git.conversion import CONVERSION_ATTRIBUTES, BadText, Conversion
from ravenna.git.mailmap import Mailmap
from ravenna.git.patches import parse_patch
from ravenna.git.pathspecs import PathFilter, parse_pathspec, roots_of
from ravenna.git.replacing import Mismatch, replace_once
from ravenna.proto.spelling import to_text

_PATHS = [(b"a",), (b"a", b"b.c"), (b"d", b"e", b"\xff f")]
_CONTENT = b"one\ntwo\nthree\n"


def patches(data):
    """Parse the bytes as a patch, and apply it. Also use them as the text of a replacement."""
    with suppress(RavennaError, Mismatch):
        for mail in parse_patch(data):
            for diff in mail:
                hunks.apply_hunks(_CONTENT, diff.hunks, lambda steps: None)
                if diff.binary_hunk:
                    assert len(hunks.apply_binary_hunk(_CONTENT, diff.binary_hunk, 1000)) <= 1000
    with suppress(RavennaError, Mismatch):
        assert _CONTENT.count(data or b"one") == replace_once(_CONTENT, data or b"one", b"!").count(b"!")
    assert quoting.split_quoted(quoting.quote(data) + b" rest") == (data, b" rest")


def attributes(data):
    """Parse the bytes up to a NUL as `.gitattributes`, and convert the rest as those say."""
    rules, _, content = data.partition(b"\0")
    with suppress(RavennaError):
        vocabulary = Vocabulary(CONVERSION_ATTRIBUTES, rules)
        stack = RuleStack(vocabulary).with_file((), RuleFile(rules, vocabulary))
        flatten([stack])
        for path in _PATHS:
            conversion = Conversion.of(stack.attributes_of(path))
            conversion.to_work_tree(content, bytes(20))
            with suppress(BadText):
                conversion.to_stored(conversion.unmistakable(conversion.to_stored(content)))
    with suppress(RavennaError):
        template = export_subst.parse_template(data, may_describe=True)
        template.fill([b""] * len(template.formats))
        for format in template.formats:
            export_subst.is_volatile(format)
            export_subst.check_cost(format, 1000)


def pathspecs(data):
    """Parse the lines as pathspecs. A search must enter every directory in which they select something."""
    with suppress(RavennaError):
        parsed = [parse_pathspec(to_text(line)) for line in data.split(b"\n")]
        path_filter = PathFilter(parsed)
        roots = roots_of(parsed)
        for path in _PATHS:
            if path_filter.selects(path, is_directory=False):
                assert all(path_filter.may_select_inside(path[:depth]) for depth in range(1, len(path)))
                assert any(path[: len(root)] == root for root in roots)
    with suppress(RavennaError):
        wildmatch.compile_pattern(data, ignore_case=True).fullmatch(b"a/b.c")
        assert wildmatch.compile_pattern(wildmatch.escape(data)).fullmatch(data)


def settings(data):
    """Parse the bytes as a mailmap and as git's configuration. As a value, they must read back the same."""
    Mailmap(data).resolve(Person.parse(b"A <a@b> 1 +0000"))
    for setting in config.settings(data):
        assert 0 <= setting.span[0] < setting.span[1] <= len(data)
    assert config.without_sections(data, []) == data
    value = data.replace(b"\0", b"")
    [setting] = config.settings(b"[a]\n" + config.encode_setting(b"key", value) + b"\n")
    assert setting.value == value


_HUNK = b"@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"
TARGETS = {
    "patches": (
        patches,
        [
            b"diff --git a/a b/a\nold mode 100644\nnew mode 100755\nindex 1a..2b\n--- a/a\n+++ b/a\n" + _HUNK,
            b'diff --git "a/\\303" b/b\nsimilarity index 90%\nrename from "\\303"\nrename to b\n',
            b"--- a\t1970-01-01 00:00:00 +0000\n+++ a\n@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n",
            b"diff --git a/a b/a\nindex 1a..2b 100644\nGIT binary patch\nliteral 1\nIcmYdf000aCVgLXD\n\n",
            b"From %s Mon Sep 17 00:00:00 2001\n\n---\n--- a/a\n+++ b/a\n%s-- \n2\n" % (b"a" * 40, _HUNK),
        ],
    ),
    "attributes": (
        attributes,
        [
            b'[attr]m text eol=crlf\n* m ident\n"a/*.c" -text !eol filter=lfs\n\0$Id$\r\n$Id: a $\n',
            b"a working-tree-encoding=UTF-16\n**/*.[a-c] text=auto working-tree-encoding=SJIS\n\0\xff\xfea\0",
            b"$Format:%H %<(10,trunc)%s %w(1,2,3)%(describe:tags) %ar$",
        ],
    ),
    "pathspecs": (pathspecs, [b"a/*.c\n:!a/b", b":(glob,icase)**/[[:alpha:]!-/]?\\c\n:(top,literal)d/e/"]),
    "settings": (
        settings,
        [b" \ta", b"# c\nN <n@m> A <a@b>\n<n@m> <A@B>\n", b'[a "b\\""] k = "v\\n" \\\n w ; c\n[a.b]\nflag\n'],
    ),
}
