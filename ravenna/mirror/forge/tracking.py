"""Tell the LFS pointers that a checkout needs from text that only looks like a pointer.

A blob is a pointer only where `.gitattributes` gives its path `filter=lfs`. Finding that out takes a list of
all of a commit's files. So a sync first tries to copy whatever looks like a pointer, and asks here only about
the objects that it could not copy.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from ravenna.git import attributes
from ravenna.git.attributes import RuleFile, RuleStack, Vocabulary
from ravenna.git.trees import SUBMODULE, SYMLINK, Path
from ravenna.mirror.forge import history
from ravenna.mirror.forge.local import LocalRepository, oid_lines

_FILTER = b"filter"


def tips_needing(
    local: LocalRepository, tips: Collection[bytes], known: Iterable[bytes], blobs: Collection[bytes]
) -> dict[bytes, bytes]:
    """The tips whose new history has one of the blobs at a path that LFS tracks, each with such a blob."""
    if not blobs:
        return {}
    parents = history.parents(local, tips, known)
    suspects = _commits_that_may_start_tracking(local, parents, blobs)
    needed: dict[bytes, bytes] = {}  # by commit
    for commit, its_parents in parents.items():
        blob = next((needed[parent] for parent in its_parents if parent in needed), None)
        if not blob and commit in suspects:
            blob = next(_tracked_in(local, commit, blobs), None)
        if blob:
            needed[commit] = blob
    commits = history.commits_of(local, tips)
    return {tip: needed[commit] for tip, commit in commits.items() if commit in needed}


def _commits_that_may_start_tracking(
    local: LocalRepository, commits: Iterable[bytes], blobs: Collection[bytes]
) -> set[bytes]:
    """Those of the commits that put one of the blobs at some path, or that change a `.gitattributes`."""
    found = set()
    commit = b""
    flags = ["--stdin", "-r", "-m", "--root", "--no-renames", "--no-abbrev"]
    with local.git("diff-tree", *flags, stdin=oid_lines(commits)) as rows:
        for row in rows:
            # A commit's oid is followed by its changes, each `:MODE MODE OID OID STATUS<tab>PATH`.
            if not row.startswith(b":"):
                commit = bytes.fromhex(row.decode())
                continue
            change, _, path = row.partition(b"\t")
            new_oid = bytes.fromhex(change.split()[3].decode())
            if new_oid in blobs or attributes.FILE_NAME in path:  # The path may be in quotes.
                found.add(commit)
    return found


def _tracked_in(local: LocalRepository, commit: bytes, blobs: Collection[bytes]) -> Iterator[bytes]:
    """Those of the blobs that a commit has at a path that LFS tracks."""
    candidates: dict[Path, bytes] = {}
    attribute_files: dict[Path, bytes] = {}  # their oids, by directory
    for path, oid in _regular_files(local, commit):
        if oid in blobs:
            candidates[path] = oid
        if path[-1] == attributes.FILE_NAME:
            attribute_files[path[:-1]] = oid
    if candidates and attribute_files:
        contents = dict(history.contents(local, attribute_files.values()))
        rules = {directory: contents[oid] for directory, oid in attribute_files.items()}
        yield from (candidates[path] for path in tracked_paths(candidates, rules))


def _regular_files(local: LocalRepository, commit: bytes) -> Iterator[tuple[Path, bytes]]:
    with local.git("ls-tree", "-r", "-z", commit.hex()) as output:
        rows = output.read().split(b"\0")[:-1]
    for row in rows:
        entry, _, path = row.partition(b"\t")
        mode, _, hex_oid = entry.split()
        if mode not in (SYMLINK, SUBMODULE):
            yield tuple(path.split(b"/")), bytes.fromhex(hex_oid.decode())


def tracked_paths(paths: Iterable[Path], rules: Mapping[Path, bytes]) -> Iterator[Path]:
    """Those of the paths that LFS tracks. `rules` has the content of each `.gitattributes`, by directory."""
    vocabulary = Vocabulary(frozenset([_FILTER]), rules.get((), b""))

    @cache
    def rule_file(directory: Path) -> RuleFile:
        return RuleFile(rules[directory], vocabulary)

    for path in paths:
        stack = RuleStack(vocabulary)
        for directory in (path[:depth] for depth in range(len(path))):
            if directory in rules:
                stack = stack.with_file(directory, rule_file(directory))
        if stack.attributes_of(path).get(_FILTER) == b"lfs":
            yield path
