"""Ref names and patterns as people type them, turned into full ones. Pure.

A pattern is a ref's name, or a prefix and *. It may be written in full (refs/heads/main), from
heads/ or tags/, or short (main). What a short one means depends on what it is for:

- A filter, such as that of a list of refs, selects both the branch and the tag: `parse_filter`.
- A token is made before its refs are, and must not get more than was meant, so there it is the
  branch: `parse_grants`.
- A rule or an update is about one repository, and takes whichever is there: `choose`.
"""

from collections.abc import Callable, Collection, Sequence

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git.refnames import BRANCHES, TAGS, matches_any, name_problem
from ravenna.proto.spelling import from_text

ALL = b"refs/*"

_SPACES = " \t\r\n"  # Other spaces than ASCII's may be part of a name.


def split(texts: Sequence[str], count_max: int) -> list[str]:
    """Split texts that may each list several patterns, with commas between. Raises `LimitExceeded`.

    Git allows a comma in a name, so a full name that no other full name follows keeps its commas.
    """
    # Counted before they are split, so that a request of a million commas costs little.
    if len(texts) > count_max or sum(text.count(",") + 1 for text in texts) > count_max:
        raise LimitExceeded(f"the request has over the limit of {count_max} ref patterns")
    patterns = []
    for text in texts:
        first, *others = (piece.strip(_SPACES) for piece in text.split(","))
        if first.startswith("refs/") and not any(other.startswith("refs/") for other in others):
            patterns.append(text.strip(_SPACES))
        else:
            patterns += [first, *others]
    return patterns


def expansions(text: str) -> list[bytes]:
    """The full patterns that one typed pattern can stand for, a branch before a tag.

    Raises `InvalidArgument`.
    """
    typed = from_text(text)
    if typed in (b"*", ALL):
        return [ALL]
    if typed.startswith(b"refs/"):
        patterns = [typed]
    elif typed.startswith((b"heads/", b"tags/")):
        patterns = [b"refs/" + typed]
    else:
        patterns = [BRANCHES + typed, TAGS + typed]
    problem = _problem(typed, patterns[0])
    if problem:
        raise InvalidArgument(f"bad ref pattern '{show(typed)}': {problem}")
    return patterns


def parse_filter(texts: Sequence[str], count_max: int) -> tuple[bytes, ...]:
    """The patterns that select refs to read. With no text, the pattern of all refs."""
    patterns = set()
    for text in split(texts, count_max):
        is_prefix = text.endswith("/")
        patterns.update(expansions(text + "*" if is_prefix else text))
    return tuple(sorted(patterns)) or (ALL,)


def parse_grants(texts: Sequence[str], count_max: int) -> list[bytes]:
    """The patterns of the refs that a token is granted, in the order given and each once."""
    patterns = []
    for text in split(texts, count_max):
        # Here land/main means the right to land on main, and not a branch of that name.
        qualified = f"refs/{text}" if text.startswith("land/") else text
        patterns.append(expansions(qualified)[0])
    return list(dict.fromkeys(patterns))


def choose(patterns: Sequence[bytes], exists: Callable[[bytes], bool]) -> bytes:
    """Of the `expansions` of a name, the one that exists, or else the first.

    Raises `InvalidArgument` if both a branch and a tag exist.
    """
    existing = [pattern for pattern in patterns if exists(pattern)]
    if len(existing) > 1:
        short = show(patterns[0].removeprefix(BRANCHES))
        raise InvalidArgument(f"'{short}' names both a branch and a tag: write heads/{short} or tags/{short}")
    return existing[0] if existing else patterns[0]


def parse_ref(text: str, exists: Callable[[bytes], bool]) -> bytes:
    """The full name of one ref that is to be updated. The write checks a full name itself."""
    if text.startswith("refs/"):
        return from_text(text)
    if "*" in text:
        raise InvalidArgument(f"bad ref name '{show(text.encode())}': give one ref, and not a pattern")
    return choose(expansions(text), exists)


def unmatched(patterns: Sequence[bytes], names: Collection[bytes]) -> list[bytes]:
    """The patterns of a filter that select none of the names.

    A short name has given a pattern for a branch and one for a tag, so those two count as one.
    """
    by_short_name: dict[bytes, list[bytes]] = {}
    for pattern in patterns:
        short_name = pattern.removeprefix(BRANCHES).removeprefix(TAGS)
        by_short_name.setdefault(short_name, []).append(pattern)
    unused = []
    for alternatives in by_short_name.values():
        if not any(matches_any(alternatives, name) for name in names):
            unused.append(alternatives[0])
    return unused


def _problem(typed: bytes, pattern: bytes) -> str | None:
    """What is wrong with a typed pattern, whose full form is `pattern`, or None."""
    if not typed:
        return "it is empty"
    if typed.startswith(b"-"):
        return "it looks like an option; give a branch of that name in full, from refs/heads/"
    if typed == b"HEAD":
        return "name the branch itself, such as main"
    if b"*" in pattern[:-1]:
        return "only its last character may be *"
    if pattern.endswith(b"/"):
        # It may be agent/$ID with no ID, so it must not come to mean every agent's branch.
        return "for all refs in a folder, end it with *"
    # A prefix is valid if a valid name can start with it.
    example_name = pattern[:-1] + b"x/x" if pattern.endswith(b"*") else pattern
    return name_problem(example_name)
