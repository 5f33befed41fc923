"""Bans: the ids of the objects that a purge has taken from a repository, and that no write may bring back.

Ref-CAS never reads an object, so it only keeps the list, in the header; `replica/write/banned.py` applies it.
A ban fences the writes in flight, as a change of settings does, so every later write was checked against it.
A purge therefore bans first, then looks whether a ref reaches the object at that version or a later one, and
lifts the ban if one does.

Everything here is pure.
"""

from ravenna.proto import records_pb2 as pb

BANS_MAX = 1000  # of one repository. It is no setting, since every node must decide alike.


def ban(oid: bytes, lfs: bool = False) -> pb.Transaction:
    """Return the transaction that bans a Git object, or an LFS object. A repeat keeps the first ban."""
    return pb.Transaction(ban=pb.Ban(oid=oid, lfs=lfs))


def lift_ban(oid: bytes, lfs: bool = False) -> pb.Transaction:
    """Return the transaction that lifts a ban. It is refused if there is none."""
    return pb.Transaction(lift_ban=pb.Ban(oid=oid, lfs=lfs))


def find_ban(header: pb.Header, oid: bytes, lfs: bool = False) -> pb.Ban | None:
    """Return the ban of an object, if it has one."""
    return next((found for found in header.bans if found.oid == oid and found.lfs == lfs), None)


def banned_git_oids(header: pb.Header) -> frozenset[bytes]:
    """Return the ids of the banned Git objects."""
    return frozenset(found.oid for found in header.bans if not found.lfs)


def banned_lfs_oids(header: pb.Header) -> frozenset[str]:
    """Return the ids of the banned LFS objects, in hex, as a pointer has them."""
    return frozenset(found.oid.hex() for found in header.bans if found.lfs)


def ban_reason(name: str, oid: str, lfs: bool) -> str:
    """Tell the user why the repository `name` refuses an object, and what to do about it."""
    what = "LFS object" if lfs else "object"
    return (
        f"{what} {oid} has been purged from this repository, and is banned; take it out of the history, "
        f"or have an admin run `ravenna repo lift-ban {name} {oid}`"
    )


def ban_problem(header: pb.Header, wanted: pb.Ban) -> str | None:
    """Return why a ban cannot be added, or None if it can."""
    if len(header.bans) >= BANS_MAX and not find_ban(header, wanted.oid, wanted.lfs):
        return f"the repository has the limit of {BANS_MAX} banned objects; lift a ban first"
    return None


def lift_problem(header: pb.Header, lifted: pb.Ban) -> str | None:
    """Return why a ban cannot be lifted, or None if it can."""
    return None if find_ban(header, lifted.oid, lifted.lfs) else f"{lifted.oid.hex()} is not banned"


def add_ban(header: pb.Header, wanted: pb.Ban, actor: str, version: int, time_ms: int) -> None:
    """Put a ban into a header, unless it is there."""
    if not find_ban(header, wanted.oid, wanted.lfs):
        added = header.bans.add(oid=wanted.oid, lfs=wanted.lfs, actor=actor, version=version, time_ms=time_ms)
        added.is_purging = wanted.is_purging
        added.name_digest = wanted.name_digest


def end_purge_problem(header: pb.Header, ended: pb.Ban) -> str | None:
    """Return why a purge cannot be recorded as finished, or None if it can."""
    found = find_ban(header, ended.oid, ended.lfs)
    return None if found and found.version == ended.version else "the ban has been lifted meanwhile"


def end_purge(header: pb.Header, ended: pb.Ban) -> None:
    """Note in a header that the purge of one of its bans has finished."""
    found = find_ban(header, ended.oid, ended.lfs)
    assert found
    found.is_purging = False
    found.erased_version = ended.erased_version


def remove_ban(header: pb.Header, lifted: pb.Ban) -> None:
    """Take a ban out of a header that has it."""
    found = find_ban(header, lifted.oid, lifted.lfs)
    assert found
    header.bans.remove(found)
