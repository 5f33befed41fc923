"""Repository names, and their entries in the catalog."""

import re
from functools import lru_cache
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import LogStore, Swap

NAMES = "names/"
_DELETED = "deleted/"
_PAGE_ROWS = 1000
_NAME_PART = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}"
_NAME = re.compile(f"{_NAME_PART}/{_NAME_PART}")


class DeletedEntry(NamedTuple):
    """The catalog's entry for a deleted repository, by which it can be found and undeleted.

    It is only a hint: it is removed soon after a destruction or an undeletion, and not in the same step.
    """

    name: str
    time_ms: int
    repository_id: str

    @classmethod
    def of(cls, header: pb.Header) -> "DeletedEntry":
        """Return the entry of the deleted repository that has this header."""
        return cls(header.name, header.deleted_ms, header.repository_id)

    @property
    def key(self) -> str:
        """Its key in the catalog. Keys sort by name, and then by the time of deletion."""
        return f"{_DELETED}{self.name} {self.time_ms:020d} {self.repository_id}"


@lru_cache(maxsize=4096)
def check_name(name: str) -> str:
    """Return a repository's name unchanged, or raise `InvalidArgument` if it is no valid owner/name."""
    if not _NAME.fullmatch(name) or name.lower().endswith(".git") or ".." in name:
        raise InvalidArgument(
            f"invalid repository name '{show(name.encode(errors='replace'))}': use owner/name, each up to "
            "100 letters, digits, '.', '_' or '-', not starting with '.' or '-', with no '..' and no .git"
        )
    return name


def check_scope(pattern: str) -> str:
    """Validate and normalize a token's pattern of repositories: owner/name, owner/* or *.

    A name may be given as it ends a Git URL. Raises `InvalidArgument`.
    """
    pattern = pattern.strip()
    if pattern in ("*", "*/*"):
        return "*"
    if "*" not in pattern:
        return check_name(pattern.strip("/").removesuffix(".git"))
    if not re.fullmatch(rf"{_NAME_PART}/\*", pattern):
        raise InvalidArgument(
            f"bad repository pattern '{show(pattern.encode())}': use owner/name, owner/* or *"
        )
    return pattern


def entry(name: str, repository_id: str) -> tuple[str, bytes]:
    """Return the catalog key and value that give a repository a name."""
    return NAMES + name, wrap(pb.NameEntry(repository_id=repository_id))


async def resolve(log: LogStore, name: str) -> str | None:
    """Return the id of the repository that has this name, or None if the name is free."""
    value = await log.get(NAMES + name)
    return None if value is None else _repository_id(name, value)


async def list_names(log: LogStore, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
    """Return (name, id) for up to `limit` names that start with `prefix` and follow `after`."""
    rows = await log.scan(NAMES + prefix, NAMES + after, limit)
    found = []
    for key, value in rows:
        name = key.removeprefix(NAMES)
        found.append((name, _repository_id(name, value)))
    return found


async def list_deleted(catalog: Catalog, prefix: str, after: str, limit: int) -> list[DeletedEntry]:
    """Return a page of deleted repositories, by name and then by time. `after` is a `DeletedEntry.key`."""
    found = []
    for key, _ in await catalog.scan_keys(_DELETED + prefix, after, limit):
        name, time_ms, repository_id = key.removeprefix(_DELETED).split(" ")
        found.append(DeletedEntry(name, int(time_ms), repository_id))
    return found


async def last_deleted(catalog: Catalog, name: str) -> str:
    """Return the id of the repository that was last deleted under this name, or "" if there is none."""
    last = None
    # The space ends the name in a key, so longer names do not match.
    while rows := await list_deleted(catalog, f"{name} ", last.key if last else "", _PAGE_ROWS):
        last = rows[-1]
    return last.repository_id if last else ""


async def forget_deleted(catalog: Catalog, deleted: DeletedEntry) -> None:
    """Remove a deleted repository's entry, if it is still there."""
    [value] = await catalog.get_keys([deleted.key])
    if value:
        await catalog.swap_keys([Swap(deleted.key, value, None)])


def _repository_id(name: str, value: bytes) -> str:
    return unwrap(pb.NameEntry, value, f"the catalog's entry for {name}").repository_id
