"""Read `.gitattributes` files, and tell which attributes a path has. See gitattributes(5). Pure.

    [attr]MACRO STATE...     only in the root's file
    PATTERN STATE...         a state is NAME (set), -NAME (unset), !NAME (unspecified) or NAME=VALUE

The files of a path's directories form a `RuleStack`. A deeper file goes before a higher one, a later line
before an earlier one, and the first state that is found for a name is the one that counts.

A reader says which attributes it *wants*, and all rules that cannot affect those are dropped. So a job pays
nothing for the rules that are about other things.
"""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ravenna.errors import LimitExceeded, show
from ravenna.git import quoting, wildmatch
from ravenna.git.trees import Path, join

FILE_NAME = b".gitattributes"
WILDCARD_RULES_MAX = 10_000  # that bear on one path. Each is tried for each lookup.

Value = bool | bytes  # set, unset, or a value
Attributes = dict[bytes, Value]  # An unspecified attribute is left out.
States = Sequence[tuple[bytes, Value | None]]  # None makes an attribute unspecified again.

_LINE_BYTES_MAX = 2047  # Git ignores a longer line.
_BLANKS = b" \t\r"
_WORD = re.compile(rb"[^ \t\r]+")
_STATE = re.compile(rb"([-!]?)([\w.][\w.-]*)(?:=(.*))?", re.DOTALL)
_NAME = re.compile(rb"[\w.][\w.-]*")
_MACRO_PREFIX = b"[attr]"
_BUILT_IN_MACROS: dict[bytes, States] = {b"binary": [(b"diff", False), (b"merge", False), (b"text", False)]}


class Rule(NamedTuple):
    """One line of a file: a pattern, and the states that it gives to what matches."""

    pattern: bytes  # with no slash at either end
    is_anchored: bool  # It is matched against the path from the file's directory, and not against a name.
    only_directories: bool
    states: States


class Vocabulary:
    """The attributes that one reader wants, and the macros that can set them."""

    def __init__(self, wanted: frozenset[bytes], root_content: bytes) -> None:
        """`root_content` is that of the root's `.gitattributes`, and empty if there is none."""
        self.wanted = wanted
        macros = dict(_BUILT_IN_MACROS)
        for pattern, states in _lines(root_content):
            name = _macro_name(pattern)
            if name and _NAME.fullmatch(name):
                macros[name] = states
        self.names = _with_macros_that_set(wanted, macros)
        self.macros = {name: self.relevant(states) for name, states in macros.items() if name in self.names}

    def relevant(self, states: States) -> States:
        """Those of the states that can affect a wanted attribute."""
        return [(name, value) for name, value in states if name in self.names]


class RuleFile:
    """The rules of one `.gitattributes` that can affect a vocabulary's attributes.

    Some files have a line for each of thousands of paths, so patterns with no wildcard are looked up.
    """

    def __init__(self, content: bytes, vocabulary: Vocabulary) -> None:
        """Parse a file. Raises `LimitExceeded` if it has too many rules with wildcards."""
        self.rules = list(_rules(content, vocabulary))
        # These two refer to rules by their places in that list.
        self._literals: defaultdict[tuple[bool, bytes], list[int]] = defaultdict(list)
        self._wildcards: list[tuple[int, bool, Callable[[bytes], object]]] = []
        for number, rule in enumerate(self.rules):
            if wildmatch.is_literal(rule.pattern):
                self._literals[rule.is_anchored, rule.pattern].append(number)
            else:
                matches = wildmatch.compile_pattern(rule.pattern).fullmatch
                self._wildcards.append((number, rule.is_anchored, matches))
                _check_wildcard_count(len(self._wildcards))

    @property
    def wildcard_count(self) -> int:
        """How many patterns a lookup must try."""
        return len(self._wildcards)

    def matching(self, path: Path, is_directory: bool) -> list[Rule]:
        """The rules that match a path from the file's directory, the last line first."""
        name = path[-1]
        whole = join(path)
        numbers = [*self._literals.get((False, name), ()), *self._literals.get((True, whole), ())]
        for number, is_anchored, matches in self._wildcards:
            if matches(whole if is_anchored else name):
                numbers.append(number)
        rules = [self.rules[number] for number in sorted(numbers, reverse=True)]
        return [rule for rule in rules if is_directory or not rule.only_directories]


class RuleStack(NamedTuple):
    """The files whose rules hold in one directory: its own, and those of the directories above it."""

    vocabulary: Vocabulary
    files: tuple[tuple[Path, RuleFile], ...] = ()  # each with its directory, the deepest first
    wildcard_count: int = 0  # in all of them

    @property
    def has_rules(self) -> bool:
        """Whether any entry of the directory can have a wanted attribute."""
        return bool(self.files)

    def with_file(self, directory: Path, file: RuleFile) -> "RuleStack":
        """The stack of a subdirectory that has a file of its own. Raises `LimitExceeded`."""
        if not file.rules:
            return self
        wildcard_count = self.wildcard_count + file.wildcard_count
        _check_wildcard_count(wildcard_count)
        return RuleStack(self.vocabulary, ((directory, file), *self.files), wildcard_count)

    def attributes_of(self, path: Path, is_directory: bool = False) -> Attributes:
        """The wanted attributes of an entry of the directory, given its path from the root."""
        macros = self.vocabulary.macros
        found: dict[bytes, Value | None] = {}
        for directory, file in self.files:
            for rule in file.matching(path[len(directory) :], is_directory):
                pending = list(rule.states)  # a stack, since the last state of a line goes first
                while pending:
                    name, value = pending.pop()
                    if name not in found:
                        found[name] = value
                        if value is True:
                            pending += macros.get(name, ())
        wanted = self.vocabulary.wanted
        return {name: value for name, value in found.items() if name in wanted and value is not None}


def flatten(stacks: Iterable[RuleStack], translate: Callable[[bytes], bytes] = bytes) -> bytes:
    """Write the rules of some stacks of one tree as a single file, for git's `core.attributesFile`.

    C git reads no attributes in a bare repository, so this is how it is given them. `translate` may replace
    each value. Raises `LimitExceeded` if a line would be too long for git.
    """
    files: dict[Path, RuleFile] = {}
    macros: Mapping[bytes, States] = {}
    for stack in stacks:
        files.update(stack.files)
        macros = stack.vocabulary.macros
    if not files:
        return b""

    lines = [_encode_line(_MACRO_PREFIX + name, states, translate) for name, states in macros.items()]
    for directory in sorted(files):  # A directory comes before those inside it.
        prefix = b"".join(wildmatch.escape(name) + b"/" for name in directory)
        for rule in files[directory].rules:
            if not rule.only_directories:
                pattern = b"/" + prefix + (b"" if rule.is_anchored else b"**/") + rule.pattern
                lines.append(_encode_line(quoting.quote(pattern), rule.states, translate))
    return b"\n".join(lines)


def _encode_line(pattern: bytes, states: States, translate: Callable[[bytes], bytes]) -> bytes:
    words = [pattern]
    for name, value in states:
        if isinstance(value, bytes):
            words.append(b"%s=%s" % (name, translate(value)))
        else:
            words.append({True: b"", False: b"-", None: b"!"}[value] + name)
    line = b" ".join(words)
    if len(line) > _LINE_BYTES_MAX:
        raise LimitExceeded(
            f"the attributes of {show(pattern)} are over the limit of {_LINE_BYTES_MAX} bytes with their path"
        )
    return line


def _lines(content: bytes) -> Iterator[tuple[bytes, States]]:
    """The pattern and the states of each line. Like git, it passes over a line that has any fault."""
    for whole_line in content.removeprefix(BOM_UTF8).split(b"\n"):
        line = whole_line.partition(b"\0")[0].lstrip(_BLANKS)
        if not line or line.startswith(b"#") or len(whole_line) > _LINE_BYTES_MAX:
            continue
        quoted = quoting.split_quoted(line)
        pattern, *words = [quoted[0], *_WORD.findall(quoted[1])] if quoted else _WORD.findall(line)
        matches = [_STATE.fullmatch(word) for word in words]
        if all(matches):
            yield pattern, [_state(match) for match in matches if match]


def _state(match: re.Match[bytes]) -> tuple[bytes, Value | None]:
    sign, name, value = match.groups()
    if sign:
        return name, False if sign == b"-" else None
    return name, True if value is None else value


def _macro_name(pattern: bytes) -> bytes:
    """The macro that a line with this first word defines, or nothing if it is a rule."""
    return pattern.removeprefix(_MACRO_PREFIX) if pattern.startswith(_MACRO_PREFIX) else b""


def _rules(content: bytes, vocabulary: Vocabulary) -> Iterator[Rule]:
    for written, all_states in _lines(content):
        states = vocabulary.relevant(all_states)
        if not states or _macro_name(written) or written.startswith(b"!"):  # Git takes no negated pattern.
            continue
        pattern = written.removesuffix(b"/")
        yield Rule(
            pattern=pattern.removeprefix(b"/"),
            is_anchored=b"/" in pattern,
            only_directories=written.endswith(b"/"),
            states=states,
        )


def _with_macros_that_set(wanted: frozenset[bytes], macros: Mapping[bytes, States]) -> frozenset[bytes]:
    """The wanted names, and those of the macros that lead to any of them."""
    users = defaultdict(list)
    for macro, states in macros.items():
        for name, _ in states:
            users[name].append(macro)
    names = set(wanted)
    pending = list(wanted)
    while pending:
        new = set(users[pending.pop()]) - names
        names |= new
        pending += new
    return frozenset(names)


def _check_wildcard_count(count: int) -> None:
    if count > WILDCARD_RULES_MAX:
        raise LimitExceeded(
            f"the .gitattributes files of a path have over the limit of {WILDCARD_RULES_MAX} wildcard rules"
        )
