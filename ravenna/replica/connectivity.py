"""Check what an examined pack depends on against the repository's trusted packs."""

from collections.abc import Iterable
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.git import gitmodules
from ravenna.git.entries import Entry, TooLarge
from ravenna.git.hashes import KIND_NAMES, TAG, describe
from ravenna.git.objects import Links
from ravenna.limits import Limits
from ravenna.packs.examine import Findings, mistyped
from ravenna.packs.known import KnownObjects
from ravenna.packs.objects import Place
from ravenna.proto import records_pb2 as pb
from ravenna.replica.repository import Repository


class MissingLink(InvalidArgument):
    pass


class Condemned(Exception):
    """The write needs objects that only condemned packs hold. Copy them forward, and check again."""

    def __init__(self, oids: set[bytes]) -> None:
        self.oids = oids


class Target(NamedTuple):
    kind: int
    peeled: bytes | None  # empty unless it is a tag; None for a chain of tags that is too long


async def check(
    repository: Repository, known: KnownObjects, findings: Findings, tips: set[bytes], limits: Limits
) -> dict[bytes, Target]:
    """Raise unless every link of the pack is present with the right kind. Describe the tips that are."""
    if unknown := _unknown(known, findings.outside):
        await repository.learn_newest()
        unknown = _unknown(known, unknown)
    kinds = {oid: findings.tip_kinds[oid] for oid in tips & findings.tip_kinds.keys()}
    if outside := tips - kinds.keys():
        for kind in KIND_NAMES:
            kinds.update(dict.fromkeys(outside - known.unknown(kind, outside), kind))
        outside -= kinds.keys()
    if unknown or outside:
        places = await _search(repository, known, outside.union(*unknown.values()))
        for kind, oids in unknown.items():
            for oid in oids:
                if oid not in places:
                    raise MissingLink(f"missing necessary objects: {describe(kind, oid)}")
                if places[oid].kind != kind:
                    raise mistyped(oid, kind, places[oid].kind)
        kinds.update((oid, places[oid].kind) for oid in outside & places.keys())
    if unread := findings.gitmodules_outside - known.safe_gitmodules:
        await _check_gitmodules(repository, unread)
        known.add_safe_gitmodules(unread)
    tags = {oid: oid for oid, kind in kinds.items() if kind == TAG}
    peeled = await _peel(repository, findings, tags, limits) if tags else {}
    return {oid: Target(kind, peeled.get(oid) if kind == TAG else b"") for oid, kind in kinds.items()}


def _unknown(known: KnownObjects, links: dict[int, set[bytes]]) -> dict[int, set[bytes]]:
    return {kind: rest for kind, oids in links.items() if (rest := known.unknown(kind, oids))}


def learn(known: KnownObjects, entries: Iterable[Entry]) -> None:
    """Note the objects of a pack that has been listed in the epoch of `known`."""
    by_kind: dict[int, list[bytes]] = {}
    for entry in entries:
        by_kind.setdefault(entry.kind, []).append(entry.oid)
    for kind, oids in by_kind.items():
        known.add(kind, oids)


async def _search(repository: Repository, known: KnownObjects, oids: set[bytes]) -> dict[bytes, Place]:
    places = await repository.objects.find(oids)
    if condemned := {oid for oid, place in places.items() if place.pack.status == pb.Pack.CONDEMNED}:
        raise Condemned(condemned)
    if known is repository.known:
        for kind in KIND_NAMES:
            known.add(kind, (oid for oid, place in places.items() if place.kind == kind))
    return places


async def _check_gitmodules(repository: Repository, oids: set[bytes]) -> None:
    for oid in oids:
        try:
            await repository.objects.visit(
                {oid}, gitmodules.BYTES_MAX, lambda o, _, c: gitmodules.check(o, c)
            )
        except TooLarge:
            raise gitmodules.too_large(oid) from None


async def _peel(
    repository: Repository, findings: Findings, reached: dict[bytes, bytes], limits: Limits
) -> dict[bytes, bytes]:
    """Follow each tip from the tag that it has reached to the first object that is not one."""
    links = Links(repository.format)
    peeled: dict[bytes, bytes] = {}
    links.tag_targets.update(findings.tag_targets)
    for _ in range(limits.tag_depth_max):
        if stored := set(reached.values()) - links.tag_targets.keys():
            await repository.objects.visit(stored, limits.metadata_object_bytes_max, links.add)
        steps, reached = reached, {}
        for tip, tag in steps.items():
            if tag not in links.tag_targets:
                raise MissingLink(f"missing necessary objects: {describe(TAG, tag)}")
            target, kind = links.tag_targets[tag]
            (reached if kind == TAG else peeled)[tip] = target
        if not reached:
            break
    return peeled
