"""Which paths a token may change: its `--path` and `--deny-path`. It does no I/O.

A rule is a prefix of whole names, so `src` covers `src/a` and not `src2`. Both kinds err towards refusing. An
allowed prefix must be spelled exactly, while a denied one also covers every spelling that macOS or Windows
would take for it. `replica/write/path_rules/` finds the paths that a write changes.
"""

from collections.abc import Iterable, Sequence

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git.filenames import folded_names, may_open
from ravenna.git.trees import Path, join, parse_path
from ravenna.proto import records_pb2 as pb


def parse_prefixes(texts: Iterable[str], count_max: int) -> list[bytes]:
    """Parse the prefixes that a user typed, with or without commas between them, and drop repeats."""
    prefixes = dict.fromkeys(_parse_prefix(part.strip()) for text in texts for part in text.split(","))
    if len(prefixes) > count_max:
        raise LimitExceeded(f"a token has over the limit of {count_max} paths")
    return list(prefixes)


def _parse_prefix(text: str) -> bytes:
    prefix = text.removesuffix("/**").removesuffix("/*")  # Both can only mean the whole directory.
    if "*" in prefix or "?" in prefix or prefix.startswith("!"):
        raise InvalidArgument(
            f"bad path '{show(text.encode())}': a path rule takes no pattern; "
            "give a file or a directory, from the root of the repository"
        )
    return join(parse_path(prefix))


class PathRules:
    """A token's path rules, in a form that is quick to ask. A denied prefix wins over an allowed one."""

    def __init__(self, rules: pb.PathRules) -> None:
        self._allowed = [split(prefix) for prefix in rules.allowed]
        self._denied = {prefix: _folded(split(prefix)) for prefix in rules.denied}

    def covers(self, path: Path) -> bool:
        """Whether a path is at or below an allowed prefix, and not at or below a denied one."""
        names = _folded(path)
        is_denied = any(
            len(names) >= len(denied) and _overlap(names, denied) for denied in self._denied.values()
        )
        return self._is_allowed(path) and not is_denied

    def objection(self, path: Path) -> str | None:
        """Say why the token may not change the file, symlink or submodule at this path, or return None."""
        if not self._is_allowed(path):
            return f"its paths are {show(b', '.join(map(join, self._allowed)))}"
        names = _folded(path)
        if ".." in names:
            return "on Windows that name leads out of its directory"
        for prefix, denied in self._denied.items():
            # A file above a denied path counts too, since it takes the place of that path's directory.
            if _overlap(names, denied):
                return f"it is denied {show(prefix)}"
        return None

    def may_link(self, path: Path, target: bytes) -> bool:
        """Whether a symlink at this path leads to a place where the token may change everything."""
        if target.startswith(b"/"):
            return False
        directory = list(path[:-1])
        names = [name for name in target.split(b"/") if name not in (b"", b".")]
        steps_up = 0
        while names[steps_up : steps_up + 1] == [b".."]:
            steps_up += 1
        # A later `..` may follow another symlink, and then the text does not show where it leads.
        if steps_up > len(directory) or b".." in names[steps_up:]:
            return False
        destination = (*directory[: len(directory) - steps_up], *names[steps_up:])
        return not self.objection(destination)

    def _is_allowed(self, path: Path) -> bool:
        return not self._allowed or any(path[: len(prefix)] == prefix for prefix in self._allowed)


def split(prefix: bytes) -> Path:
    """Turn a stored prefix into its names."""
    return tuple(prefix.split(b"/"))


def _folded(path: Path) -> list[str]:
    return [folded for name in path for folded in folded_names(name)]


def _overlap(names: Sequence[str], denied: Sequence[str]) -> bool:
    """Whether one of two folded paths is at or below the other."""
    return all(map(may_open, names, denied))
