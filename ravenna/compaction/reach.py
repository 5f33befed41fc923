"""Find which tips reach some objects, as a purge must know of every ref and every retained tip.

There may be a million tips, so none is walked by itself. C git names the commits whose diff has one of the
objects in it, and one pass over the history, parents first, finds all that descend from those.
"""

from collections.abc import Sequence, Set
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from ravenna.compaction.mark import rev_list_input
from ravenna.compaction.repository import MaintainedRepository
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, TAG, TREE
from ravenna.git.links import tag_target, tree_links
from ravenna.git.process import lines_of
from ravenna.packs.read.local import LocalPack, PackSet
from ravenna.packs.repack.copying import UNBOUNDED_BYTES
from ravenna.packs.store.workspace import Workspace
from ravenna.proto import records_pb2 as pb

# Whatever a commit has that its first parent lacks is in this diff. `-t` adds the directories.
_LOG_OF_CHANGES = (
    *("log", "--stdin", "--format=%H", "--no-patch"),
    *("-t", "--root", "--no-renames", "--diff-merges=first-parent"),
)
_LOG_PARENTS_FIRST = ("log", "--stdin", "--format=%H %T %P", "--topo-order", "--reverse")


class _SortedTips(NamedTuple):
    """What can be told of some tips without reading any history."""

    reaching: set[bytes]
    commits: dict[bytes, bytes]  # for each tip that is still undecided, the commit that it leads to
    sought_files: set[bytes]  # those of the sought objects that are blobs or trees


async def tips_reaching(
    repository: MaintainedRepository,
    workspace: Workspace,
    packs: Sequence[pb.Pack],
    sources: list[LocalPack],
    tips: Set[bytes],
    sought: Set[bytes],
    with_ancestors: bool = False,
) -> set[bytes]:
    """Return the tips that reach any of the sought objects. A tip that is not stored reaches none.

    `sources` are the `packs` in the form that git can read, from `mark.fetch_for_git`. With
    `with_ancestors`, the result also has the commits in the tips' history that reach one.
    """
    if not (tips and sought):
        return set()
    found = await repository.run_blocking(packs, _sort_tips, tips, sought, sources, repository.format_name)
    if not found.commits:
        return found.reaching
    view = await workspace.view(repository.state.copy(), sources)
    commits = await _commits_reaching(
        repository, view, set(found.commits.values()), sought, found.sought_files
    )
    reaching = found.reaching | {tip for tip, commit in found.commits.items() if commit in commits}
    return reaching | commits if with_ancestors else reaching


async def _commits_reaching(
    repository: MaintainedRepository,
    view: Path,
    starts: Set[bytes],
    sought: Set[bytes],
    sought_files: Set[bytes],
) -> set[bytes]:
    """Return the sought objects, and all commits in the history of `starts` that reach one."""
    git = repository.resources.git
    stdin = rev_list_input(starts)
    reaching = set(sought)
    # Not for a sought commit, which git would also find as a submodule's entry. That is no link.
    if sought_files:
        arguments = [*_LOG_OF_CHANGES, *(f"--find-object={oid.hex()}" for oid in sorted(sought_files))]
        async with aclosing(lines_of(git.stream(arguments, view, stdin))) as batches:
            async for lines in batches:
                # A commit that removes the object is listed too, and reaches it through its parent.
                reaching.update(bytes.fromhex(line.decode()) for line in lines if line)

    async with aclosing(lines_of(git.stream(_LOG_PARENTS_FIRST, view, stdin))) as batches:
        async for lines in batches:
            for line in lines:
                commit, *links = map(bytes.fromhex, line.decode().split())
                if not reaching.isdisjoint(links):
                    reaching.add(commit)
    return reaching


def _sort_tips(
    tips: Set[bytes], sought: Set[bytes], packs: Sequence[LocalPack], format_name: str
) -> _SortedTips:
    """Follow tags, and walk the tips that lead to no commit. This blocks."""
    format = FORMATS[format_name]
    found = _SortedTips(reaching=set(), commits={}, sought_files=set())
    clear: set[bytes] = set()  # the trees and blobs that are known to reach nothing sought

    with PackSet(packs, format) as objects:

        def type_of(oid: bytes) -> int:
            copy = objects.find(oid)
            return copy.object_type if copy else 0

        def tree_reaches(root: bytes) -> bool:
            seen = {root}
            pending = [root]
            while pending:
                _, content = objects.read(pending.pop(), UNBOUNDED_BYTES)
                links = set(tree_links(content, format).values()) - seen - clear
                if not links.isdisjoint(sought):
                    return True
                seen |= links
                pending += [link for link in links if type_of(link) == TREE]
            clear.update(seen)
            return False

        found.sought_files.update(oid for oid in sought if type_of(oid) in (BLOB, TREE))
        for tip in tips:
            oid = tip
            object_type = type_of(oid)
            while object_type == TAG and oid not in sought:
                oid = tag_target(objects.read(oid, UNBOUNDED_BYTES)[1], format)
                object_type = type_of(oid)
            if oid in sought or (object_type == TREE and tree_reaches(oid)):
                found.reaching.add(tip)
            elif object_type == COMMIT:
                found.commits[tip] = oid
    return found
