"""The reader of `.gitattributes`, compared with `git check-attr`."""

import io
import random
import tarfile

import pytest

from ravenna.errors import LimitExceeded
from ravenna.git.attributes import WILDCARD_RULES_MAX, RuleFile, RuleStack, Vocabulary, flatten
from ravenna.git.conversion import CONVERSION_ATTRIBUTES, Conversion
from ravenna.git.hashes import BLOB, SHA1
from ravenna.git.wildmatch import compile_pattern
from tests.support.random_attributes import DIRECTORIES, NAMES, random_attribute_files, write_files
from tests.support.server import run

WANTED = frozenset({b"merge", b"text"})
STATES = ["merge", "-merge", "!merge", "merge=union", "binary", "-binary", "text=auto", "text bad!name"]
GITS_WORDS = {b"set": True, b"unset": False}


def stack_for(directory, files):
    stack = RuleStack(Vocabulary(WANTED, files[".gitattributes"]))
    for depth in range(len(directory) + 1):
        content = files.get(b"/".join((*directory[:depth], b".gitattributes")).decode(), b"")
        stack = stack.with_file(directory[:depth], RuleFile(content, stack.vocabulary))
    return stack


def by_git(work, paths, *settings):
    stdin = b"".join(b"/".join(path) + b"\0" for path in paths)
    said = run("git", *settings, "check-attr", "-z", "--stdin", "merge", "text", cwd=work.path, stdin=stdin)
    fields = said.stdout.split(b"\0")[:-1]
    found = {path: {} for path in paths}
    for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if value != b"unspecified":
            found[tuple(path.split(b"/"))][name] = GITS_WORDS.get(value, value)
    return found


def test_nested_files_and_macros_give_what_git_gives_and_so_do_they_as_one_file(work, tmp_path):
    paths = [tuple((directory + name).encode().split(b"/")) for directory in DIRECTORIES for name in NAMES]
    for seed in range(60):
        files = random_attribute_files(random.Random(seed), STATES)
        stacks = {path: stack_for(path[:-1], files) for path in paths}
        ours = {path: stack.attributes_of(path) for path, stack in stacks.items()}
        write_files(work.path, files)
        assert ours == by_git(work, paths), files

        for path in files:
            (work.path / path).unlink()
        (tmp_path / "flat").write_bytes(flatten(stacks.values()))
        assert ours == by_git(work, paths, "-c", f"core.attributesFile={tmp_path / 'flat'}"), files


def test_random_patterns_match_what_they_match_in_git(work):
    randomness = random.Random(1)
    pieces = [*"ab-]![^?*\\", "/", "/", "*", "/**/", "[a-b]", "[:alpha:]", "[[:punct:]]", "[[:no:]]"]
    names = ["a", "b", "ab", "ba", "-", "]", "!", "aab", "[", "\\"]
    texts = {"/".join(randomness.choices(names, k=randomness.randint(1, 4))) for _ in range(150)}
    paths = [tuple(text.encode().split(b"/")) for text in sorted(texts)]
    matched = 0
    for _ in range(120):
        patterns = ["".join(randomness.choices(pieces, k=randomness.randint(1, 5))) for _ in range(6)]
        # Versions of git differ on a double star that is not a whole name, or is before an escaped slash.
        patterns = [one for one in patterns if "**" not in one.replace("/**/", "/") and "*\\/" not in one]
        files = {".gitattributes": "".join(f"{one} merge={n}\n" for n, one in enumerate(patterns)).encode()}
        write_files(work.path, files)
        stack = stack_for((), files)
        ours = {path: stack.attributes_of(path) for path in paths}
        assert ours == by_git(work, paths), patterns
        matched += any(ours.values())
    assert matched > 40


def test_a_byte_order_mark_does_not_hide_the_first_line():
    stack = stack_for((), {".gitattributes": b"\xef\xbb\xbf*.lock -merge\r\n"})
    assert stack.attributes_of((b"a.lock",)) == {b"merge": False}


def test_a_pattern_of_many_stars_does_not_backtrack():
    assert not compile_pattern(b"*a" * 200 + b"b").fullmatch(b"a" * 4000)
    assert not compile_pattern(b"**/a/" * 100 + b"b").fullmatch(b"a/" * 2000 + b"c")


def test_only_rules_that_bear_on_what_is_wanted_count_towards_the_limit():
    vocabulary = Vocabulary(WANTED, b"")
    assert not RuleFile(b"*.c diff\n" * (WILDCARD_RULES_MAX + 1), vocabulary).rules
    with pytest.raises(LimitExceeded, match="wildcard rules"):
        RuleFile(b"*.c binary\n" * (WILDCARD_RULES_MAX + 1), vocabulary)


def test_plain_utf_16_is_little_endian_with_a_mark():
    rules = b"* working-tree-encoding=UTF-16\n"
    vocabulary = Vocabulary(CONVERSION_ATTRIBUTES, rules)
    stack = RuleStack(vocabulary).with_file((), RuleFile(rules, vocabulary))
    conversion = Conversion.of(stack.attributes_of((b"file",)))
    assert conversion.to_work_tree(b"a", SHA1.oid(BLOB, b"a")) == b"\xff\xfea\0"


def test_checkouts_are_converted_as_git_converts_them(work):
    randomness = random.Random(1)
    states = [
        "text eol=crlf",
        "text=auto eol=crlf",
        "ident",
        "eol=crlf working-tree-encoding=UTF-16LE-BOM",  # For plain UTF-16, git's iconv picks the order.
        "-text",
    ]
    pieces = [
        b"a\n",
        b"b\r\n",
        b"\r",
        b"\0",
        b"\x01",
        b"\xff",
        b"$Id$",
        b"$Id: 1 $",
        b"$Id: a b $",
        b"d" * 130,
    ]
    files = {f"{n % len(states)}/{n}": b"".join(randomness.choices(pieces, k=n % 4)) for n in range(300)}
    write_files(work.path, files)
    work.git("add", "-A")
    rules = "".join(f"{number}/* {state}\n" for number, state in enumerate(states)).encode()
    work.commit(rules, ".gitattributes")
    archive = tarfile.TarFile(fileobj=io.BytesIO(run("git", "archive", "HEAD", cwd=work.path).stdout))

    vocabulary = Vocabulary(CONVERSION_ATTRIBUTES, rules)
    stack = RuleStack(vocabulary).with_file((), RuleFile(rules, vocabulary))
    for path, content in files.items():
        conversion = Conversion.of(stack.attributes_of(tuple(path.encode().split(b"/"))))
        assert conversion.to_work_tree(content, SHA1.oid(BLOB, content)) == archive.extractfile(path).read()


def test_a_pattern_is_not_read_past_an_unclosed_bracket():
    # To try each of these brackets would take hours.
    assert not compile_pattern(b"[:" * 10_000).fullmatch(b"[:")
