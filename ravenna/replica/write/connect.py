"""The connect stage: show that all that a checked pack and its refs link to is in the repository.

Design note

This is Git's connectivity check, without the walk. The repository is *closed*: every link of every object
in a listed pack is in a listed pack too. So it is enough to find the links that leave the pushed pack, and
the new ref tips. What lies behind those is there already.

A garbage collection could break that, by deleting an object after a write has found it. Two rules prevent it:

- An object counts as present only in a *trusted* pack, which is one that no collection has condemned. If
  only condemned packs hold it, `Condemned` is raised, and the pipeline copies it forward (`forward.py`).
- Condemning raises the epoch, and Ref-CAS fences a write that was connected in an earlier one.

Within an epoch the trusted objects thus only grow, so what has been found is remembered until it ends
(`KnownObjects`). The usual push links only to a parent commit that is remembered, and does no I/O here.

The stage also makes the other checks that need stored objects: of a stored blob that is given a name like
.gitmodules, of the depth of directories (`nesting.py`), and of what each new tip is. Ref-CAS never reads an
object, so it is told what each tag peels to, and which updates are fast-forwards (`ancestry.py`).
"""

from collections.abc import Mapping, Set

from msgspec import Struct

from ravenna.errors import FailedPrecondition, InvalidArgument
from ravenna.git import checked_files, refnames
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TAG, TYPE_NAMES, describe
from ravenna.git.process import Git
from ravenna.git.validation import Links
from ravenna.limits import Limits
from ravenna.packs.check.checker import wrong_link_type
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.check.summary import PackSummary
from ravenna.packs.read.bulk import ListedCopy
from ravenna.refcas.pending_refs import forbids_force
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import ancestry
from ravenna.replica.write.authorize import Updates
from ravenna.replica.write.flaws import require_accepted
from ravenna.replica.write.nesting import HeadroomCheck
from ravenna.replica.write.stored_ids import StoredIds


class MissingLink(InvalidArgument):
    """The write needs an object that is neither in its pack nor in the repository."""


class Condemned(Exception):
    """The write needs objects that only condemned packs hold. Copy them forward, and connect again."""

    def __init__(self, oids: set[bytes]) -> None:
        self.oids = oids


class Connected(Struct, frozen=True):
    """Updates whose every object is present, with what Ref-CAS must be told of them."""

    updates: Updates
    peeled: Mapping[bytes, bytes]  # for each tip that is a tag, the first object on its chain that is not
    fast_forwards: Set[bytes]  # the refs that are known to move forward


async def connect(
    updates: Updates,
    summary: PackSummary,
    repository: Repository,
    known: KnownObjects,
    stored_ids: StoredIds,
    git: Git,
    limits: Limits,
) -> Connected:
    """Check what a pack and its refs need of the repository, and return the updates that may go ahead.

    Raises unless every link of the pack is present with the right object type. A bad tip refuses only its
    own ref. `known` is of the epoch in which the write will be committed.
    """
    # What the pack needs
    if summary.flaws:
        require_accepted(summary.flaws, repository.state.header)
    unknown_links = known.unknown_links(summary.outside)
    if unknown_links:
        await _find_links(unknown_links, repository, known, stored_ids)
    if summary.checked_files:
        for oid, flags in summary.checked_files.items() - known.safe_files:
            await _check_stored_file(oid, flags, repository, known)
    # A stored tree that the pack puts N levels deep must have headroom for N levels under the nesting limit.
    if known.lacking_headroom(summary.depths_outside):
        check = HeadroomCheck(repository.objects, known, repository.format, limits)
        await check.run(summary.depths_outside, parents=summary.outside.get(COMMIT, ()))
    known.add_headrooms(summary.depths_inside)

    # What the refs need. Nearly always the pack itself shows that each moves forward, and so to a commit.
    fast_forwards = summary.ancestry.fast_forwards
    for name, _, new in updates.allowed:
        if name not in fast_forwards or summary.tip_types.get(new) != COMMIT:
            break
    else:
        return Connected(updates, {}, fast_forwards)

    tips = {new for _, _, new in updates.allowed if new}
    tip_types = await _types_of_tips(tips, summary, repository, known)
    tags = {oid for oid, object_type in tip_types.items() if object_type == TAG}
    peeled = await _peel(tags, summary, repository, limits) if tags else {}
    updates = updates.refuse(_bad_tips(updates, tip_types, peeled))
    return await _prove_fast_forwards(Connected(updates, peeled, fast_forwards), summary, repository, git)


async def _find_links(
    links: Mapping[int, set[bytes]], repository: Repository, known: KnownObjects, stored_ids: StoredIds
) -> None:
    """Raise unless each oid is stored, with the object type that it is listed under."""
    # Pushes build on what other replicas have just listed, and this adds those packs' objects to `known`.
    await stored_ids.catch_up()
    links = known.unknown_links(links)
    if not links:
        return
    places = await _search(set().union(*links.values()), repository, known)
    for object_type, oids in links.items():
        for oid in oids:
            if oid not in places:
                raise MissingLink(f"missing necessary objects: {describe(object_type, oid)}")
            if places[oid].object_type != object_type:
                raise wrong_link_type(oid, object_type, places[oid].object_type)


async def _types_of_tips(
    tips: set[bytes], summary: PackSummary, repository: Repository, known: KnownObjects
) -> dict[bytes, int]:
    """The object type of each tip that is present: from the pack, else from memory, else from the indexes."""
    types = {oid: summary.tip_types[oid] for oid in tips & summary.tip_types.keys()}
    outside_pack = tips - types.keys()
    if outside_pack:
        for object_type in TYPE_NAMES:
            remembered = outside_pack - known.unknown(object_type, outside_pack)
            types.update(dict.fromkeys(remembered, object_type))
    unknown = tips - types.keys()
    if unknown:
        places = await _search(unknown, repository, known)
        types.update((oid, place.object_type) for oid, place in places.items())
    return types


async def _search(oids: set[bytes], repository: Repository, known: KnownObjects) -> dict[bytes, ListedCopy]:
    """Look objects up in the packs' indexes, and remember those that are found. Raises `Condemned`."""
    places = await repository.objects.find(oids)
    condemned = {oid for oid, place in places.items() if place.is_condemned}
    if condemned:
        raise Condemned(condemned)
    if known is repository.known_objects:  # Otherwise these are the results of an epoch that has ended.
        for object_type in TYPE_NAMES:
            known.add(object_type, (oid for oid, place in places.items() if place.object_type == object_type))
    return places


async def _check_stored_file(oid: bytes, flags: int, repository: Repository, known: KnownObjects) -> None:
    """Check a stored blob that a pushed tree names .gitmodules, or the like. `flags` say which checks apply.

    It may have been stored under another name, where its content was harmless.
    """

    flaws: dict[bytes, str] = {}

    def check(oid: bytes, _: int, content: bytes) -> None:
        flaw = checked_files.check(oid, flags, content)
        if flaw:
            flaws[oid] = flaw

    try:
        await repository.objects.visit({oid}, checked_files.bytes_max(flags), check)
    except TooLarge:
        raise checked_files.too_large(oid, flags) from None
    if flaws:  # It is not remembered as safe, since the admin may withdraw it.
        require_accepted(flaws, repository.state.header)
    else:
        known.add_safe_file(oid, flags)


async def _peel(
    tags: set[bytes], summary: PackSummary, repository: Repository, limits: Limits
) -> dict[bytes, bytes]:
    """Follow each tag to the first object that is not one. A tag whose chain is too long is left out."""
    links = Links(repository.format)
    links.tag_targets.update(summary.tag_targets)
    reached = {tag: tag for tag in tags}  # for each tip that is not yet peeled, how far its chain is followed
    peeled: dict[bytes, bytes] = {}
    # All chains advance one step at a time, so that their stored tags are read together.
    for _ in range(limits.push.tag_depth_max):
        unread = set(reached.values()) - links.tag_targets.keys()
        if unread:
            await repository.objects.visit(unread, limits.push.metadata_object_bytes_max, links.add)
        for tip, tag in list(reached.items()):
            if tag not in links.tag_targets:
                raise MissingLink(f"missing necessary objects: {describe(TAG, tag)}")
            target, target_type = links.tag_targets[tag]
            if target_type == TAG:
                reached[tip] = target
            else:
                peeled[tip] = target
                del reached[tip]
        if not reached:
            break
    return peeled


def _bad_tips(
    updates: Updates, tip_types: Mapping[bytes, int], peeled: Mapping[bytes, bytes]
) -> dict[bytes, str]:
    """The refs that may not point to their new tips, each with the reason."""
    refusals = {}
    for name, _, new in updates.allowed:
        if not new:
            continue
        if new not in tip_types:
            refusals[name] = f"missing necessary objects: {new.hex()}"
        elif tip_types[new] != COMMIT and name.startswith(refnames.BRANCHES):
            refusals[name] = f"a branch must point to a commit, not to {describe(tip_types[new], new)}"
        elif tip_types[new] == TAG and new not in peeled:
            refusals[name] = "its chain of tags is over the limit"
    return refusals


async def _prove_fast_forwards(
    connected: Connected, summary: PackSummary, repository: Repository, git: Git
) -> Connected:
    """Prove that each update of a ref that is protected from force pushes is a fast-forward, or refuse it."""
    updates = connected.updates
    fast_forwards = connected.fast_forwards
    unproven = [
        command
        for command in updates.allowed
        if command.old and command.new
        if command.name not in fast_forwards and forbids_force(repository.state, command.name)
    ]
    if not unproven:
        return connected
    # A ref's frontier is the stored commits at which its new history leaves the pack.
    refusals = await ancestry.forced_updates(repository, unproven, summary.ancestry.frontiers, git)
    proven = {command.name for command in unproven if command.name not in refusals}
    updates = updates.refuse(refusals, FailedPrecondition)
    return Connected(updates, connected.peeled, proven.union(fast_forwards))
