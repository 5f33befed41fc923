"""Refuse a write that would bring back a purged object, or keep a purge from removing it.

This looks at what the check stage has found, so it holds alike for every checker and for every kind of
write. It comes before the connect stage, which could copy the object out of a condemned pack. A ban fences
the writes that were checked before it, so the verdict holds when the write is committed.
"""

from collections.abc import Iterable, Set

from ravenna.errors import InvalidArgument, disk_errors
from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.git.receive import Command
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX
from ravenna.packs.store.stored import NewPack
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.bans import ban_reason, banned_git_oids, banned_lfs_oids
from ravenna.replica.graph.bans import BanCheck
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.erased_lfs import lfs_oids_in
from ravenna.runtime import Threads


async def refuse_banned(
    pack: CheckedPack, commands: Iterable[Command], repository: Repository, check: BanCheck, threads: Threads
) -> None:
    """Raise `InvalidArgument` if a write holds a banned object, is a delta on one, or leads to one."""
    header = repository.state.header
    banned = banned_git_oids(header)
    summary = pack.summary

    stored_tips = {new for _, _, new in commands if new and new not in summary.tip_types}
    links = set().union(*summary.outside.values())
    # A base counts as a link: a stored delta keeps it alive, and the checker trusts the links that it has.
    needed = links | stored_tips | set(pack.bases)
    found = banned & (needed | pack.objects.keys())
    if pack.file and banned and not found:
        with disk_errors("read its cache"):
            found = await threads.run(_held_by, pack.file, banned, repository.format)
    if found:
        raise refusal(header, min(found), lfs=False)

    banned_lfs = banned_lfs_oids(header)
    pointed_to = banned_lfs.intersection(lfs_oids_in(pack)) if banned_lfs else None
    if pointed_to:
        raise refusal(header, bytes.fromhex(min(pointed_to)), lfs=True)

    if not banned_lfs:  # Only a pointer file could lead anywhere.
        needed -= summary.outside.get(BLOB, set())
    ban = await check.ban_reached_from(needed)
    if ban:
        raise refusal(header, ban.oid, ban.lfs)


def refusal(header: pb.Header, oid: bytes, lfs: bool) -> InvalidArgument:
    """Return the error for a write that needs a banned object."""
    return InvalidArgument(ban_reason(header.name, oid.hex(), lfs))


def _held_by(file: NewPack, oids: Set[bytes], format: ObjectFormat) -> frozenset[bytes]:
    """Return those of the objects that a pack in a file holds. Blocks."""
    with local.mapped(str(file.parts[INDEX])) as index:
        return frozenset(oid for oid, _ in PackIndex(index, format).positions(set(oids)))
