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
_PAGE = 1000
_PART = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}"
_NAME = re.compile(f"{_PART}/{_PART}")


class Deleted(NamedTuple):
    """A hint, by which a deleted repository is found. It goes soon after a purge or an undeletion."""

    name: str
    time_ms: int
    repository_id: str

    @classmethod
    def of(cls, header: pb.Header) -> "Deleted":
        return cls(header.name, header.deleted_ms, header.repository_id)

    @property
    def key(self) -> str:
        return f"{_DELETED}{self.name} {self.time_ms:020d} {self.repository_id}"


@lru_cache(maxsize=4096)
def check_name(name: str) -> str:
    if not _NAME.fullmatch(name) or name.lower().endswith(".git") or ".." in name:
        raise InvalidArgument(
            f"invalid repository name '{show(name.encode(errors='replace'))}': use owner/name, each up to "
            "100 letters, digits, '.', '_' or '-', not starting with '.' or '-', with no '..' and no .git"
        )
    return name


def check_scope(pattern: str) -> str:
    """owner/name, owner/* or *. A name may be given as it ends a Git URL."""
    if (pattern := pattern.strip()) in ("*", "*/*"):
        return "*"
    if "*" not in pattern:
        return check_name(pattern.strip("/").removesuffix(".git"))
    if not re.fullmatch(rf"{_PART}/\*", pattern):
        raise InvalidArgument(
            f"bad repository pattern '{show(pattern.encode())}': use owner/name, owner/* or *"
        )
    return pattern


def entry(name: str, repository_id: str) -> tuple[str, bytes]:
    """The key and the value that give a repository a name."""
    return NAMES + name, wrap(pb.NameEntry(repository_id=repository_id))


async def resolve(log: LogStore, name: str) -> str | None:
    value = await log.get(NAMES + name)
    return None if value is None else _repository_id(name, value)


async def list_names(log: LogStore, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
    rows = await log.scan(NAMES + prefix, NAMES + after, limit)
    return [(name := key.removeprefix(NAMES), _repository_id(name, value)) for key, value in rows]


async def list_deleted(catalog: Catalog, prefix: str, after: str, limit: int) -> list[Deleted]:
    """In order of name, and then of time. `after` is a key."""
    rows = await catalog.scan_keys(_DELETED + prefix, after, limit)
    fields = (key.removeprefix(_DELETED).split(" ") for key, _ in rows)
    return [Deleted(name, int(time_ms), id) for name, time_ms, id in fields]


async def last_deleted(catalog: Catalog, name: str) -> str:
    """The id, or nothing."""
    last = None
    while rows := await list_deleted(catalog, f"{name} ", last.key if last else "", _PAGE):
        last = rows[-1]
    return last.repository_id if last else ""


async def forget_deleted(catalog: Catalog, deleted: Deleted) -> None:
    if value := (await catalog.get_keys([deleted.key]))[0]:
        await catalog.swap_keys([Swap(deleted.key, value, None)])


def _repository_id(name: str, value: bytes) -> str:
    return unwrap(pb.NameEntry, value, f"the catalog's entry for {name}").repository_id
