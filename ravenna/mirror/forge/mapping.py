"""Which refs a sync or a push is about, and what each is called on the two sides. Pure.

A ref has at most one partner. Of the rules that match a name, the narrowest decides. Two names are partners
only if each leads to the other, so with `main:trunk` and `heads/*`, a `trunk` at the source is left alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ravenna.errors import InvalidArgument, show
from ravenna.git import refpatterns
from ravenna.git.refnames import BRANCHES, INTERNAL, LANDING, TAGS, matches

T = TypeVar("T")


class Rule(NamedTuple):
    """A full pattern for each side. Either both end in `*`, or neither does."""

    here: bytes
    upstream: bytes


def may_be_synced(name: bytes) -> bool:
    """Whether a ref is an ordinary one, and not in a namespace that Ravenna reserves."""
    return name.startswith(b"refs/") and not name.startswith((INTERNAL, LANDING))


class RefMapping:
    """The --ref flags of one command. A name that no rule matches is the same on both sides."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        """Raises `InvalidArgument` if the rules give one pattern two partners."""
        distinct = sorted(set(rules))
        self._to_upstream = _narrowest_first([(rule.here, rule.upstream) for rule in distinct])
        self._to_here = _narrowest_first([(rule.upstream, rule.here) for rule in distinct])
        self._renames = any(rule.here != rule.upstream for rule in distinct)
        self.patterns_here = tuple(rule.here for rule in distinct)
        self.patterns_upstream = tuple(rule.upstream for rule in distinct)

    @classmethod
    def of_patterns(cls, patterns: Iterable[bytes]) -> "RefMapping":
        """The mapping that selects these full patterns, and renames nothing."""
        return cls(Rule(pattern, pattern) for pattern in patterns)

    @classmethod
    def parse(cls, texts: Sequence[str], is_source_here: bool) -> "RefMapping":
        """Read what the user typed, each a pattern or SOURCE:DESTINATION. Raises `InvalidArgument`."""
        rules = []
        for text in texts:
            if ":" not in text:
                rules += [Rule(pattern, pattern) for pattern in _expansions(text)]
                continue
            for source, destination in _parse_renaming(text):
                rule = Rule(source, destination) if is_source_here else Rule(destination, source)
                if not may_be_synced(rule.here):
                    raise InvalidArgument(f"bad --ref: {show(rule.here)} is reserved in Ravenna")
                rules.append(rule)
        return cls(rules)

    def upstream_name(self, name: bytes) -> bytes:
        """What a ref of Ravenna's is called upstream."""
        return _translate(self._to_upstream, name) if self._renames else name

    def name_here(self, upstream_name: bytes) -> bytes:
        """What a ref of the upstream's is called here. It is empty if that name is another ref's partner."""
        if not self._renames:
            return upstream_name
        name = _translate(self._to_here, upstream_name)
        return name if self.upstream_name(name) == upstream_name else b""

    def by_name_here(self, by_upstream_name: Mapping[bytes, T]) -> dict[bytes, T]:
        """Rename the keys of a mapping. Those with no name here are left out."""
        renamed = {self.name_here(name): value for name, value in by_upstream_name.items()}
        renamed.pop(b"", None)
        return renamed

    def pattern_of(self, name: bytes) -> bytes:
        """The narrowest pattern that matches a ref of Ravenna's, or empty if none does."""
        return next((pattern for pattern in self._to_upstream if matches(pattern, name)), b"")

    def selects(self, name: bytes) -> bool:
        """Whether the command is about this ref of Ravenna's."""
        has_partner = self.name_here(self.upstream_name(name)) == name
        return has_partner and may_be_synced(name) and bool(self.pattern_of(name))

    def is_explicit(self, name: bytes) -> bool:
        """Whether a rule names or renames this ref of Ravenna's, and does not merely match it."""
        return name in self._to_upstream or self.upstream_name(name) != name


def _expansions(text: str) -> list[bytes]:
    return refpatterns.expansions(text + "*" if text.endswith("/") else text)


def _parse_renaming(text: str) -> list[tuple[bytes, bytes]]:
    """The pairs of full patterns that SOURCE:DESTINATION stands for. A short name is of the other's type."""
    problem = f"bad --ref '{show(text.encode())}'"
    sides = text.split(":")
    if len(sides) != 2 or not all(sides):
        raise InvalidArgument(f"{problem}: write SOURCE:DESTINATION, with a name or a pattern on each side")
    # As a filter, a lone * is every ref. Beside a short name such as forge/*, it is a short name too.
    sources, destinations = (
        [BRANCHES + b"*", TAGS + b"*"] if side == "*" else _expansions(side) for side in sides
    )
    if sources[0].endswith(b"*") != destinations[0].endswith(b"*"):
        raise InvalidArgument(f"{problem}: either both sides end in *, or neither does")
    if len(sources) == len(destinations):
        return list(zip(sources, destinations, strict=True))
    [full] = min(sources, destinations, key=len)
    index = -1 if full.startswith(TAGS) else 0
    return [(sources[index], destinations[index])]


def _narrowest_first(pairs: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Order one side's patterns, each with its partner: exact names, and then the longest prefixes."""
    partners: dict[bytes, bytes] = {}
    for pattern, partner in sorted(pairs, key=lambda pair: (pair[0].endswith(b"*"), -len(pair[0]))):
        if pattern in partners:
            raise InvalidArgument(
                f"--ref pairs {show(pattern)} with both {show(partners[pattern])} and {show(partner)}; "
                "run a command for each"
            )
        partners[pattern] = partner
    return partners


def _translate(partners: Mapping[bytes, bytes], name: bytes) -> bytes:
    for pattern, partner in partners.items():
        if matches(pattern, name):
            return partner[:-1] + name[len(pattern) - 1 :] if pattern.endswith(b"*") else partner
    return name
