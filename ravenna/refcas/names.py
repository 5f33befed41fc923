"""How a name passes from one repository to another.

A name has a generation: a random id that is replaced whenever a repository gives the name up, by a rename
or a deletion. A name that has never been given up has the empty generation. A repository notes the
generation of each name that it takes, and a token notes that of each name that it is made for. So a token
opens one repository only, even if it was made first, and checking that needs no look at the catalog.

Whoever proposes to take a name reads its generation, and puts it into the transaction. The log store
appends the record only if the name is then free and still has that generation. A push proposes the empty
generation, and so can create only a name that is new.
"""

from collections.abc import Collection
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.catalog import NAMES, Deleted
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX, LogStore, Swap
from ravenna.runtime import in_batches

FORMER = "former-names/"

_NEVER_STORED = b"refuse"  # No key has this value, so a swap that expects it is refused.
_RENAMES_FOLLOWED_MAX = 8


class NameStatus(NamedTuple):
    """What the catalog says of one name, at one moment."""

    name: str
    stored_holder: bytes | None
    stored_former: bytes | None

    @property
    def holder(self) -> pb.NameEntry:
        """It is empty if the name is free."""
        if not self.stored_holder:
            return pb.NameEntry()
        return unwrap(pb.NameEntry, self.stored_holder, f"the catalog's entry for {self.name}")

    @property
    def former(self) -> pb.FormerName:
        """It is empty if the name has never been given up."""
        if not self.stored_former:
            return pb.FormerName()
        return unwrap(pb.FormerName, self.stored_former, f"the catalog's {FORMER}{self.name}")

    @property
    def generation(self) -> bytes:
        """That of the repository that has the name, or else of the next one to take it."""
        return self.former.generation

    @property
    def valid_generations(self) -> list[bytes]:
        """A token for the name needs one of these. A repository that has had it before has several."""
        return [self.generation, *self.holder.earlier_generations]


async def read(catalog: Catalog, name: str) -> NameStatus:
    return NameStatus(name, *await catalog.get_keys([NAMES + name, FORMER + name]))


async def read_many(catalog: Catalog, names: Collection[str]) -> dict[str, NameStatus]:
    found = {}
    for some in in_batches(list(names), KEYS_MAX // 2):
        values = await catalog.get_keys([prefix + name for name in some for prefix in (NAMES, FORMER)])
        for name, holder, former in zip(some, values[::2], values[1::2], strict=True):
            found[name] = NameStatus(name, holder, former)
    return found


async def follow_renames(catalog: Catalog, status: NameStatus) -> NameStatus | None:
    """The present name of the repository that last gave this one up, if that can be found."""
    repository_id = status.former.repository_id
    for _ in range(_RENAMES_FOLLOWED_MAX):
        if status.former.repository_id != repository_id or not status.former.new_name:
            break
        status = await read(catalog, status.former.new_name)
        if status.holder.repository_id == repository_id:
            return status
    return None


def held_name(header: pb.Header) -> pb.HeldName:
    return pb.HeldName(name=header.name, generation=header.name_generation)


async def swaps_for(log: LogStore, header: pb.Header, record: pb.LogRecord) -> list[Swap]:
    """What a record changes in the catalog. The log store makes both changes at once, so a name
    always leads to the live repository whose log says that it has that name."""
    commit = record.entries[0].commit
    transaction = commit.transactions[0]
    change = transaction.WhichOneof("change")
    if change not in ("create", "rename", "delete", "undelete"):
        return []

    async def status_of(name: str) -> NameStatus:
        return NameStatus(name, *await log.get_many([NAMES + name, FORMER + name]))

    if change == "delete":
        hint = Deleted(header.name, max(record.time_ms, 1), header.repository_id)
        released = _release(await status_of(header.name), header, "", commit.id)
        return [*released, Swap(hint.key, None, wrap(pb.NameEntry(repository_id=header.repository_id)))]
    taken: pb.Create | pb.Rename = getattr(transaction, change)
    if change == "rename" and taken.name == header.name:
        return []
    held = [*header.former_names, transaction.given_up]
    swaps = _claim(await status_of(taken.name), taken.name_generation, header.repository_id, held)
    if change == "rename":
        swaps += _release(await status_of(header.name), header, taken.name, commit.id)
    elif change == "undelete" and taken.name != header.name:
        swaps += _note_new_name(await status_of(header.name), header, taken.name)
    return swaps


def _claim(status: NameStatus, generation: bytes, repository_id: str, held: list[pb.HeldName]) -> list[Swap]:
    earlier = [each.generation for each in held if each.name == status.name]
    entry = pb.NameEntry(repository_id=repository_id, earlier_generations=earlier)
    expected = status.stored_former if status.generation == generation else _NEVER_STORED
    return [
        Swap(NAMES + status.name, None, wrap(entry)),
        Swap(FORMER + status.name, expected, status.stored_former),
    ]


def _release(status: NameStatus, header: pb.Header, new_name: str, next_generation: bytes) -> list[Swap]:
    is_ours = status.holder.repository_id == header.repository_id
    former = pb.FormerName(generation=next_generation, repository_id=header.repository_id, new_name=new_name)
    return [
        Swap(NAMES + status.name, status.stored_holder if is_ours else _NEVER_STORED, None),
        Swap(FORMER + status.name, status.stored_former, wrap(former)),
    ]


def _note_new_name(status: NameStatus, header: pb.Header, new_name: str) -> list[Swap]:
    """For a deleted repository that comes back under another name."""
    former = status.former
    if status.stored_holder or former.repository_id != header.repository_id:
        return []
    former.new_name = new_name
    return [Swap(FORMER + status.name, status.stored_former, wrap(former))]
