"""What still holds deleted objects after a collection that retained nothing.

A user who erases a secret sees only branches and tags. Two other things can keep an object: a ref under
refs/ravenna/, and a write that came during the collection and links to the object or is a delta on it.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import NamedTuple

from ravenna.compaction import mark
from ravenna.compaction.retention import Roots
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import show
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.git.process import lines_of, run_git
from ravenna.git.refnames import MIRROR, OWN
from ravenna.packs import local
from ravenna.packs.local import INDEX, LocalPack
from ravenna.packs.workspace import Workspace, quietly
from ravenna.proto import records_pb2 as pb

_RSYNC = MIRROR + b"rsync/"
_OFFER = re.compile(MIRROR + b"[^/]+/offered/")  # a commit that someone has pushed to a branch upstream


class Holders(NamedTuple):
    """What a collection could not erase, although no branch or tag reaches it."""

    refs: dict[bytes, bytes]  # those under refs/ravenna/, with their targets
    reused: set[bytes]  # the garbage that writes made use of meanwhile


class Rescue(NamedTuple):
    """What the last steps of a collection saw and did."""

    roots: set[bytes]
    live: list[pb.Pack]
    written: list[pb.Pack]  # the other packs that stay: the writes' since the seal, and the rescued one
    condemned: list[pb.Pack]


async def find_holders(
    target: MaintainedRepository, space: Workspace, roots: Roots, rescue: Rescue
) -> Holders:
    """The workspace has all of the packs."""
    return Holders(
        await _holding_refs(target, space, roots, await space.fetch(rescue.live)),
        await _reused_garbage(target, space, roots, rescue),
    )


def describe(holders: Holders, used_orphans: Iterable[str]) -> list[str]:
    """A problem for each holder, and for each LFS object that was kept for a client, with what to do."""
    problems = []
    for name, oid in sorted(holders.refs.items()):
        if name.startswith(_RSYNC):
            remedy = "finish a sync with --keep 1"
        elif _OFFER.match(name):
            remedy = "merge it into its branch or delete that branch, run ravenna mirror push"
        else:
            remedy = "run the sync again, or ravenna mirror forget if it is no longer in use"
        problems.append(
            f"{show(name, 1000)} still holds {oid.hex()}, which no branch or tag reaches; "
            f"{remedy}, and then run gc again"
        )
    if holders.reused:
        problems.append(
            f"pushes keep using {len(holders.reused)} object(s) that no ref reaches, such as "
            f"{min(holders.reused).hex()}; stop them, and then run gc again"
        )
    problems += (
        f"LFS object {oid} is kept, because a client that may be about to push has just uploaded it or "
        "been told that it is here; run gc again"
        for oid in sorted(used_orphans)
    )
    return problems


async def _holding_refs(
    target: MaintainedRepository, space: Workspace, roots: Roots, live: list[LocalPack]
) -> dict[bytes, bytes]:
    """A ref that names a blob is a note that its writer made, and holds no history."""
    targets = roots.state.refs.targets
    own = {name: targets[name] for name in roots.state.refs.under(OWN)}
    if not own:
        return {}
    visible = {ref.oid for name, ref in targets.items() if name not in own}
    view = await space.view(roots.state, live)
    revisions = _revisions({ref.oid for ref in own.values()}, visible)
    listing = await run_git(target.tools.git, ["rev-list", "--stdin"], view, revisions)
    unreached = set(map(bytes.fromhex, listing.decode().split()))
    return {
        name: ref.oid
        for name, ref in own.items()
        if ref.oid in unreached or (ref.peeled and ref.oid not in visible)
    }


async def _reused_garbage(
    target: MaintainedRepository, space: Workspace, roots: Roots, rescue: Rescue
) -> set[bytes]:
    if not rescue.written:
        return set()
    survivors = await target.work_on(
        rescue.written,
        _survivors,
        await space.fetch(rescue.written),
        await space.fetch(rescue.condemned),
        await space.fetch(rescue.live),
        roots.state.header.object_format,
    )
    if not survivors:
        return set()
    # Most are no garbage: a ref has come to reach them since the marks.
    sources = await mark.fetch_for_git(target, space, rescue.live + rescue.written, quietly)
    view = await space.view(roots.state, sources)
    arguments = ["rev-list", "--objects", "--no-object-names", "--stdin"]
    output = target.tools.git.stream(arguments, view, _revisions(rescue.roots, roots.oids))
    async with aclosing(lines_of(output)) as batches:
        async for lines in batches:
            survivors.difference_update(bytes.fromhex(line.decode()) for line in lines)
    return survivors


def _survivors(
    written: Sequence[LocalPack], condemned: Sequence[LocalPack], live: Sequence[LocalPack], format_name: str
) -> set[bytes]:
    """The objects that the marks did not reach, and that stay even so. This blocks."""
    format = FORMATS[format_name]
    oids: set[bytes] = set()
    for pack in written:
        with pack.open(INDEX) as index:
            oids.update(PackIndex(index, format).oids())
    oids -= local.find(live, oids, format).keys()
    return set(local.find(condemned, oids, format))


def _revisions(wanted: Iterable[bytes], unwanted: Iterable[bytes]) -> bytes:
    lines = [f"{oid.hex()}\n" for oid in sorted(wanted)] + [f"^{oid.hex()}\n" for oid in sorted(unwanted)]
    return "".join(lines).encode()
