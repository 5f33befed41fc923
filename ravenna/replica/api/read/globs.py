"""Find the files whose paths match globs. Each glob is turned into pathspecs, which do the matching."""

import re
from collections.abc import Sequence
from contextlib import aclosing

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import wildmatch
from ravenna.git.pathspecs import PathFilter, Pathspec, parse_pathspec
from ravenna.git.trees import Path, join
from ravenna.limits import ApiLimits
from ravenna.proto.pages import Page
from ravenna.replica.api.read import files
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.units import size_text

_ALTERNATIVES = re.compile(r"(?<!\\)\{([^{},]*+,[^{}]*+)\}")  # the innermost, if they are nested
# The cost of work, as `ObjectGraph.compute` weighs it.
_COMPILING_WEIGHT = 512  # for each byte of a pattern
_MATCH_WEIGHT_BYTES = 128  # for each pathspec that a path is tried on, beside the path's length


def parse_globs(globs: Sequence[str], ignore_case: bool, limits: ApiLimits) -> list[Pathspec]:
    """Return the pathspecs that select what these globs do. Raises `InvalidArgument` and `LimitExceeded`."""
    if not globs:
        raise InvalidArgument("give at least one glob, such as *.py")
    return [pathspec for glob in _expand(globs, limits) for pathspec in _as_pathspecs(glob, ignore_case)]


async def find(
    objects: ObjectGraph, tree: bytes, pathspecs: Sequence[Pathspec], page: Page, paths_max: int
) -> tuple[list[files.ListedEntry], bytes]:
    """Return the matches that fit the page, and the position after which the next page starts.

    The page also ends, however short it is, once `paths_max` paths have been tried.
    """
    pattern_bytes = sum(len(join(pathspec.names)) for pathspec in pathspecs)
    selection = await objects.compute(_COMPILING_WEIGHT * pattern_bytes, PathFilter, pathspecs)
    meter = objects.reader.meter

    def weight_bytes(path: Path) -> int:
        return len(pathspecs) * (_MATCH_WEIGHT_BYTES + sum(map(len, path)))

    async def enters(directory: Path) -> bool:
        return await meter.run(weight_bytes(directory), selection.may_select_inside, directory)

    found = []
    position = b""
    paths_left = paths_max
    after = files.parse_position(page.start.after)
    async with aclosing(files.walk(objects, tree, recursive=True, after=after, enters=enters)) as entries:
        async for path, entry in entries:
            if paths_left <= 0:
                page.overflowed = True
                break
            paths_left -= 1
            if await meter.run(weight_bytes(path), selection.selects, path, False):
                described = files.describe_entry(path, entry)
                if not page.admits(described):
                    break
                found.append(files.ListedEntry(entry, described))
            position = files.position_of(path, entry)
    return found, position


def _expand(globs: Sequence[str], limits: ApiLimits) -> list[str]:
    """Replace each glob that has alternatives, such as *.{c,h}, by one for each."""
    expanded: list[str] = []
    pending = list(globs)
    while pending:
        # Each pair of braces multiplies the globs, so the limits are checked at every step.
        if len(expanded) + len(pending) > limits.globs_max:
            raise LimitExceeded(f"the request has over the limit of {limits.globs_max} globs")
        if sum(map(len, expanded + pending)) > limits.pattern_bytes_max:
            raise LimitExceeded(
                f"the globs are over the limit of {size_text(limits.pattern_bytes_max)} in all"
            )
        glob = pending.pop()
        braces = _ALTERNATIVES.search(glob)
        if braces:
            pending += [glob[: braces.start()] + one + glob[braces.end() :] for one in braces[1].split(",")]
        else:
            expanded.append(glob)
    return expanded


def _as_pathspecs(glob: str, ignore_case: bool) -> list[Pathspec]:
    magic = ["glob"]
    if ignore_case:
        magic.append("icase")
    if glob.startswith("!"):
        magic.append("exclude")
    pattern = glob.removeprefix("!").rstrip("/")
    if not pattern:
        raise InvalidArgument(f"bad glob '{show(glob.encode())}': it names nothing; * matches every file")
    is_only_directory = glob.endswith("/")
    last_name = pattern.rpartition("/")[2]
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    patterns = [] if is_only_directory else [pattern]
    # As in a shell, src/* is only the files in src. But a directory that is named stands for all below it.
    if is_only_directory or wildmatch.is_literal(last_name.encode()):
        patterns.append(f"{pattern}/**")
    return [parse_pathspec(f":({','.join(magic)}){one}") for one in patterns]
