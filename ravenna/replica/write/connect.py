"""The connect stage: find what a checked pack and its refs depend on in the repository's trusted packs."""

from collections.abc import Mapping, Set

from msgspec import Struct

from ravenna.errors import FailedPrecondition, InvalidArgument
from ravenna.git import checked_files, refnames
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, KIND_NAMES, TAG, describe
from ravenna.git.objects import Links
from ravenna.git.process import Git
from ravenna.limits import Limits
from ravenna.packs.check import mistyped
from ravenna.packs.findings import Findings
from ravenna.packs.known import KnownObjects
from ravenna.packs.objects import Place
from ravenna.refcas.pending_refs import forbids_force
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import ancestry
from ravenna.replica.write.authorize import Updates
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
    findings: Findings,
    repository: Repository,
    known: KnownObjects,
    stored_ids: StoredIds,
    git: Git,
    limits: Limits,
) -> Connected:
    """Raises unless every link of the pack is present with the right kind. A bad tip fails only its ref.

    `known` is of the epoch in which the write will be committed.
    """
    if unknown := known.unknown_links(findings.outside):
        await _find_links(unknown, repository, known, stored_ids)
    if findings.checked_files:
        for oid, flags in findings.checked_files.items() - known.safe_files:
            await _check_stored_file(oid, flags, repository, known)
    if known.lacking_headroom(findings.depths_outside):
        check = HeadroomCheck(repository.objects, known, repository.format, limits)
        await check.run(findings.depths_outside, findings.outside.get(COMMIT, ()))
    known.add_headrooms(findings.depths_inside)

    # Nearly always each ref is shown by the pack itself to move forward, and so to a commit.
    fast_forwards = findings.ancestry.fast_forwards
    for name, _, new in updates.allowed:
        if name not in fast_forwards or findings.tip_kinds.get(new) != COMMIT:
            break
    else:
        return Connected(updates, {}, fast_forwards)

    kinds = await _kinds_of_tips({new for _, _, new in updates.allowed if new}, findings, repository, known)
    tags = {oid for oid, kind in kinds.items() if kind == TAG}
    peeled = await _peel(tags, findings, repository, limits) if tags else {}
    updates = updates.refuse(_bad_tips(updates, kinds, peeled))
    return await _prove_fast_forwards(Connected(updates, peeled, fast_forwards), findings, repository, git)


async def _find_links(
    links: Mapping[int, set[bytes]], repository: Repository, known: KnownObjects, stored_ids: StoredIds
) -> None:
    # Pushes build on what other replicas have just listed, and this learns the objects of those packs.
    await stored_ids.catch_up()
    links = known.unknown_links(links)
    if not links:
        return
    places = await _search(set().union(*links.values()), repository, known)
    for kind, oids in links.items():
        for oid in oids:
            if oid not in places:
                raise MissingLink(f"missing necessary objects: {describe(kind, oid)}")
            if places[oid].kind != kind:
                raise mistyped(oid, kind, places[oid].kind)


async def _kinds_of_tips(
    tips: set[bytes], findings: Findings, repository: Repository, known: KnownObjects
) -> dict[bytes, int]:
    """Of those that are present."""
    kinds = {oid: findings.tip_kinds[oid] for oid in tips & findings.tip_kinds.keys()}
    outside = tips - kinds.keys()
    for kind in KIND_NAMES if outside else ():
        kinds.update(dict.fromkeys(outside - known.unknown(kind, outside), kind))
    if unknown := tips - kinds.keys():
        places = await _search(unknown, repository, known)
        kinds.update((oid, place.kind) for oid, place in places.items())
    return kinds


async def _search(oids: set[bytes], repository: Repository, known: KnownObjects) -> dict[bytes, Place]:
    places = await repository.objects.find(oids)
    if condemned := {oid for oid, place in places.items() if place.is_condemned}:
        raise Condemned(condemned)
    if known is repository.known:
        for kind in KIND_NAMES:
            known.add(kind, (oid for oid, place in places.items() if place.kind == kind))
    return places


async def _check_stored_file(oid: bytes, flags: int, repository: Repository, known: KnownObjects) -> None:
    """A stored file that is harmless under another name may be put in a tree as .gitmodules, or the like."""

    def check(oid: bytes, _: int, content: bytes) -> None:
        checked_files.check(oid, flags, content)

    try:
        await repository.objects.visit({oid}, checked_files.bytes_max(flags), check)
    except TooLarge:
        raise checked_files.too_large(oid, flags) from None
    known.add_safe_file(oid, flags)


async def _peel(
    tags: set[bytes], findings: Findings, repository: Repository, limits: Limits
) -> dict[bytes, bytes]:
    """Follow each tag to the first object that is not one. A tag whose chain is too long is left out."""
    links = Links(repository.format)
    links.tag_targets.update(findings.tag_targets)
    reached = {tag: tag for tag in tags}
    peeled: dict[bytes, bytes] = {}
    for _ in range(limits.push.tag_depth_max):
        if stored := set(reached.values()) - links.tag_targets.keys():
            await repository.objects.visit(stored, limits.push.metadata_object_bytes_max, links.add)
        for tip, tag in list(reached.items()):
            if tag not in links.tag_targets:
                raise MissingLink(f"missing necessary objects: {describe(TAG, tag)}")
            target, kind = links.tag_targets[tag]
            if kind == TAG:
                reached[tip] = target
            else:
                peeled[tip] = target
                del reached[tip]
        if not reached:
            break
    return peeled


def _bad_tips(
    updates: Updates, kinds: Mapping[bytes, int], peeled: Mapping[bytes, bytes]
) -> dict[bytes, str]:
    refusals = {}
    for name, _, new in updates.allowed:
        if not new:
            continue
        if new not in kinds:
            refusals[name] = f"missing necessary objects: {new.hex()}"
        elif kinds[new] != COMMIT and name.startswith(refnames.BRANCHES):
            refusals[name] = f"a branch must point to a commit, not to {describe(kinds[new], new)}"
        elif kinds[new] == TAG and new not in peeled:
            refusals[name] = "its chain of tags is over the limit"
    return refusals


async def _prove_fast_forwards(
    connected: Connected, findings: Findings, repository: Repository, git: Git
) -> Connected:
    """An update of a protected ref must be shown to be a fast-forward."""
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
    forced = await ancestry.forced(repository, unproven, findings.ancestry.frontiers, git)
    proven = {command.name for command in unproven if command.name not in forced}
    return Connected(
        updates.refuse(forced, FailedPrecondition), connected.peeled, proven.union(fast_forwards)
    )
