"""What still holds deleted objects after a collection that retained nothing.

A user who erases a secret sees only branches and tags. Two other things can keep an object: a ref under
refs/ravenna/, and a write that came during the collection and links to the object or is a delta on it.
`ravenna gc --now` must not report success while either does.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import NamedTuple

from ravenna.compaction import mark
from ravenna.compaction.repository import MaintainedRepository
from ravenna.compaction.retention import Roots
from ravenna.errors import show
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.git.process import lines_of, run_git
from ravenna.git.refnames import INTERNAL, MIRROR
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX, LocalPack
from ravenna.packs.store.workspace import Workspace, ignore_progress
from ravenna.proto import records_pb2 as pb

_RSYNC_REFS = MIRROR + b"rsync/"
# A commit that someone has pushed to a branch upstream.
_OFFERED_REF = re.compile(MIRROR + b"[^/]+/(as/[^/]+/)?offered/")
_SHOWN_REF_BYTES_MAX = 1000


class Holders(NamedTuple):
    """What a collection could not erase, although no branch or tag reaches it."""

    refs: dict[bytes, bytes]  # those under refs/ravenna/, with their targets
    reused_garbage: set[bytes]  # the objects that writes made use of meanwhile


class RescueResult(NamedTuple):
    """What the last steps of a collection saw and did."""

    root_oids: set[bytes]  # the refs' targets at the rescue, and the tips discarded since the marks
    live: list[pb.Pack]
    written: list[pb.Pack]  # the other packs that stay: those of writes since the seal, and the rescued
    condemned: list[pb.Pack]


async def find_holders(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, rescue: RescueResult
) -> Holders:
    """Find what has kept garbage through a collection. Its workspace must still have all of the packs."""
    live = await workspace.fetch(rescue.live)
    refs = await _holding_refs(repository, workspace, roots, live)
    reused_garbage = await _reused_garbage(repository, workspace, roots, rescue)
    return Holders(refs, reused_garbage)


def describe_problems(holders: Holders, used_orphans: Iterable[str]) -> list[str]:
    """Word a problem for each holder, and for each LFS object that was kept for a client, with what to do."""
    problems = []
    for name, oid in sorted(holders.refs.items()):
        problems.append(
            f"{show(name, _SHOWN_REF_BYTES_MAX)} still holds {oid.hex()}, which no branch or tag reaches; "
            f"{remedy_for(name)}, and then run gc again"
        )
    if holders.reused_garbage:
        problems.append(
            f"pushes keep using {len(holders.reused_garbage)} object(s) that no ref reaches, such as "
            f"{min(holders.reused_garbage).hex()}; stop them, and then run gc again"
        )
    for lfs_oid in sorted(used_orphans):
        problems.append(
            f"LFS object {lfs_oid} is kept, because a client that may be about to push has just uploaded it "
            "or been told that it is here; run gc again"
        )
    return problems


def remedy_for(ref: bytes) -> str:
    """Say how to make one of a sync's records let go of old history."""
    if ref.startswith(_RSYNC_REFS):
        return "finish a sync with --keep 1"
    if _OFFERED_REF.match(ref):
        return "merge it into its branch or delete that branch, run ravenna mirror push"
    return "run the sync again, or ravenna mirror forget if it is no longer in use"


async def _holding_refs(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, live: list[LocalPack]
) -> dict[bytes, bytes]:
    """Return the refs under refs/ravenna/ that keep a commit or a tag which the other refs do not.

    A ref that names a blob does not count. It is a note that its writer made, and holds no history.
    """
    targets = roots.state.refs.targets
    own_refs = {name: targets[name] for name in roots.state.refs.under(INTERNAL)}
    if not own_refs:
        return {}
    own_tips = {ref.oid for ref in own_refs.values()}
    visible_tips = {ref.oid for name, ref in targets.items() if name not in own_refs}
    view = await workspace.view(roots.state, live)
    stdin = mark.rev_list_input(own_tips, excluded=visible_tips)
    output = await run_git(repository.resources.git, ["rev-list", "--stdin"], view, stdin)
    hidden_commits = set(map(bytes.fromhex, output.decode().split()))

    holding = {}
    for name, ref in own_refs.items():
        is_hidden_tag = ref.peeled and ref.oid not in visible_tips  # Git has listed only commits.
        if ref.oid in hidden_commits or is_hidden_tag:
            holding[name] = ref.oid
    return holding


async def _reused_garbage(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, rescue: RescueResult
) -> set[bytes]:
    """Return the objects of the condemned packs that are still stored, and that no ref has reached since."""
    if not rescue.written:
        return set()
    written = await workspace.fetch(rescue.written)
    condemned = await workspace.fetch_in_place(rescue.condemned, repository.resources.blob_folder)
    live = await workspace.fetch(rescue.live)
    format_name = roots.state.header.object_format
    survivors = await repository.run_blocking(
        rescue.written, _survivors, written, condemned, live, format_name
    )
    if not survivors:
        return set()

    # Most are no garbage: a ref has come to reach them since the marks.
    sources = await mark.fetch_for_git(repository, workspace, rescue.live + rescue.written, ignore_progress)
    view = await workspace.view(roots.state, sources)
    arguments = ["rev-list", "--objects", "--no-object-names", "--stdin"]
    stdin = mark.rev_list_input(rescue.root_oids, excluded=roots.oids)
    async with aclosing(lines_of(repository.resources.git.stream(arguments, view, stdin))) as batches:
        async for lines in batches:
            survivors.difference_update(bytes.fromhex(line.decode()) for line in lines)
    return survivors


def _survivors(
    written: Sequence[LocalPack], condemned: Sequence[LocalPack], live: Sequence[LocalPack], format_name: str
) -> set[bytes]:
    """Return the objects that the marks did not reach, and that stay even so. This blocks."""
    format = FORMATS[format_name]
    oids: set[bytes] = set()
    for pack in written:
        with pack.open(INDEX) as index:
            oids.update(PackIndex(index, format).oids())
    oids -= local.find(live, oids, format).keys()
    return set(local.find(condemned, oids, format))
