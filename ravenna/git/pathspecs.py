"""Pathspecs, which select the paths of a diff, a log, a search or an archive. See gitglossary(7). Pure.

C git does the matching, except for an archive, which has a `PathFilter`. A pathspec is parsed here first, so
that a bad one is refused by name, and so that git is given only magic that works in a bare repository.
"""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git import wildmatch
from ravenna.git.trees import PATH_BYTES_MAX, Path, join, parse_path
from ravenna.proto.spelling import from_text, to_text

_MAGIC = ("top", "literal", "glob", "icase", "exclude")
_SHORT_MAGIC = {"/": "top", "!": "exclude", "^": "exclude"}
# After the colon come any of the signs that git reserves for magic, and perhaps a colon to end them.
_SHORT_FORM = re.compile(rb""":([/!^"#%&',\-;<=>@_`~]*):?(.*)""", re.DOTALL)
_WILDCARD = re.compile(rb"[*?\[\\]")


class Pathspec(NamedTuple):
    """A pattern of paths from the root, and the magic words that say how it matches."""

    magic: frozenset[str]
    names: Path  # empty for the whole tree
    only_directory: bool  # It ended with a slash.

    @property
    def argument(self) -> str:
        """The pathspec as an argument for git, in the long form: `:(MAGIC,...)PATTERN`."""
        pattern = join(self.names)
        if self.only_directory and self.names:
            pattern += b"/"
        magic = ",".join(sorted(self.magic | {"top"}))
        return f":({magic}){os.fsdecode(pattern)}"

    @property
    def root(self) -> Path:
        """A path at or below which all of its matches lie."""
        if "icase" in self.magic:
            return ()
        if "literal" in self.magic:
            return self.names
        return tuple(takewhile(lambda name: not _WILDCARD.search(name), self.names))


class PathMatcher:
    """Tells which paths one pathspec matches, whether it includes or excludes them."""

    def __init__(self, pathspec: Pathspec) -> None:
        self.pathspec = pathspec
        self._root = pathspec.root
        self._ignores_case = "icase" in pathspec.magic
        self._literal = self._folded(join(pathspec.names))
        self._pattern = None
        if "literal" not in pathspec.magic and not wildmatch.is_literal(self._literal):
            self._pattern = wildmatch.compile_pattern(
                join(pathspec.names) + (b"/" if pathspec.only_directory else b""),
                star_matches_slash="glob" not in pathspec.magic,
                ignore_case=self._ignores_case,
            )

    def matches(self, path: Path, is_directory: bool) -> bool:
        """Whether it names the path or a directory above it, or its wildcards match the whole path."""
        if self.names(path, is_directory):
            return True
        return bool(self._pattern and self._pattern.fullmatch(join(path)))

    def names(self, path: Path, is_directory: bool) -> bool:
        """Whether it matches with no use of wildcards. Then it also matches all that is below the path."""
        depth = len(self.pathspec.names)
        if len(path) == depth and self.pathspec.only_directory and not is_directory:
            return False
        return self._folded(join(path[:depth])) == self._literal

    def may_match_inside(self, directory: Path) -> bool:
        """Whether a directory is worth searching."""
        return directory[: len(self._root)] == self._root[: len(directory)]

    def _folded(self, text: bytes) -> bytes:
        return text.lower() if self._ignores_case else text


class PathFilter:
    """Tells which entries of a tree some pathspecs select together. With none, all are selected."""

    def __init__(self, pathspecs: Sequence[Pathspec]) -> None:
        self.selects_all = not pathspecs
        self.including = [PathMatcher(one) for one in pathspecs if "exclude" not in one.magic]
        self._excluding = [PathMatcher(one) for one in pathspecs if "exclude" in one.magic]

    def selects(self, path: Path, is_directory: bool) -> bool:
        """Whether an entry is itself selected. A submodule counts as a directory."""
        if any(matcher.matches(path, is_directory) for matcher in self._excluding):
            return False
        return not self.including or any(matcher.matches(path, is_directory) for matcher in self.including)

    def may_select_inside(self, directory: Path) -> bool:
        """Whether a directory is worth entering."""
        if any(matcher.names(directory, is_directory=True) for matcher in self._excluding):
            return False
        return not self.including or any(matcher.may_match_inside(directory) for matcher in self.including)


def parse_pathspec(text: str) -> Pathspec:
    """Parse a pathspec that a user typed. Raises `InvalidArgument`."""
    typed = from_text(text)
    if len(typed) > PATH_BYTES_MAX:
        raise _bad(typed, f"it is over the limit of {PATH_BYTES_MAX} bytes")
    magic, pattern = _split_magic(typed)
    if {"literal", "glob"} <= magic:
        raise _bad(typed, "the magic 'literal' and 'glob' cannot be combined")
    names = parse_path(to_text(_without_dots(pattern, typed)), may_be_root=True)
    last_name = pattern.rpartition(b"/")[2]
    return Pathspec(magic, names, only_directory=last_name in (b"", b".", b".."))


def _without_dots(pattern: bytes, typed: bytes) -> bytes:
    """A pattern with `.`, `..` and extra slashes resolved. `typed` is for the error."""
    names: list[bytes] = []
    for name in pattern.split(b"/"):
        if name == b"..":
            if not names:
                raise _bad(typed, "it leads outside the repository")
            names.pop()
        elif name not in (b"", b"."):
            names.append(name)
    return b"/".join(names)


def roots_of(pathspecs: Sequence[Pathspec]) -> list[Path]:
    """Paths, none inside another, that hold all that the pathspecs select."""
    roots: list[Path] = []
    # In order, a path comes just before those that are inside it.
    for root in sorted(pathspec.root for pathspec in pathspecs if "exclude" not in pathspec.magic):
        is_inside_previous = bool(roots) and root[: len(roots[-1])] == roots[-1]
        if not is_inside_previous:
            roots.append(root)
    return roots or [()]  # With nothing included by name, the whole tree is.


def _split_magic(typed: bytes) -> tuple[frozenset[str], bytes]:
    """A pathspec's magic words and its pattern, from `:(WORD,...)PATTERN`, `:SIGNS:PATTERN` or `PATTERN`."""
    short = _SHORT_FORM.fullmatch(typed)
    if typed.startswith(b":("):
        listed, closed, pattern = typed[2:].partition(b")")
        if not closed:
            raise _bad(typed, "its magic has no closing )")
        words = [show(word) for word in listed.split(b",") if word]
    elif short:
        pattern = short[2]
        words = [_SHORT_MAGIC.get(sign, sign) for sign in sorted(set(short[1].decode()))]
    else:
        return frozenset(), typed
    for word in words:
        if word not in _MAGIC:
            # Of git's own, that leaves attr, which needs the .gitattributes of a work tree.
            name = word.partition(":")[0]
            raise _bad(typed, f"the magic '{name}' is not supported; use {', '.join(_MAGIC)}")
    return frozenset(words), pattern


def _bad(typed: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad path '{show(typed)}': {problem}")
