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
from ravenna.refcas.catalog import NAMES, DeletedEntry
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX, LogStore, Swap
from ravenna.runtime import in_batches

FORMER = "former-names/"

_NEVER_STORED = b"refuse"  # No key has this value, so a swap that expects it is refused.
_RENAMES_FOLLOWED_MAX = 8


class NameStatus(NamedTuple):
    """What the catalog says of one name, at one moment."""

    name: str
    # The encoded values of its two keys, as a swap must expect them.
    stored_holder: bytes | None
    stored_former: bytes | None

    @property
    def holder(self) -> pb.NameEntry:
        """The entry of the repository that has the name. It is empty if the name is free."""
        if not self.stored_holder:
            return pb.NameEntry()
        return unwrap(pb.NameEntry, self.stored_holder, f"the catalog's entry for {self.name}")

    @property
    def former(self) -> pb.FormerName:
        """The record of who last gave the name up. It is empty if no one ever has."""
        if not self.stored_former:
            return pb.FormerName()
        return unwrap(pb.FormerName, self.stored_former, f"the catalog's {FORMER}{self.name}")

    @property
    def generation(self) -> bytes:
        """The generation of the repository that has the name, or else of the next one to take it."""
        return self.former.generation

    @property
    def valid_generations(self) -> list[bytes]:
        """The generations, one of which a token for the name needs.

        There are several if the repository has had the name before.
        """
        return [self.generation, *self.holder.earlier_generations]


async def read(catalog: Catalog, name: str) -> NameStatus:
    """Read the status of one name."""
    return NameStatus(name, *await catalog.get_keys([NAMES + name, FORMER + name]))


async def read_many(catalog: Catalog, names: Collection[str]) -> dict[str, NameStatus]:
    """Read the status of many names, with few calls. The result is by name."""
    found = {}
    for batch in in_batches(list(names), KEYS_MAX // 2):  # Each name has two keys.
        values = await catalog.get_keys([prefix + name for name in batch for prefix in (NAMES, FORMER)])
        for name, holder, former in zip(batch, values[::2], values[1::2], strict=True):
            found[name] = NameStatus(name, holder, former)
    return found


async def follow_renames(catalog: Catalog, status: NameStatus) -> NameStatus | None:
    """Return the status of the present name of the repository that last gave this one up.

    It is None if that repository was deleted, or the chain of its renames is too long or has been
    overwritten.
    """
    repository_id = status.former.repository_id
    for _ in range(_RENAMES_FOLLOWED_MAX):
        if status.former.repository_id != repository_id or not status.former.new_name:
            break
        status = await read(catalog, status.former.new_name)
        if status.holder.repository_id == repository_id:
            return status
    return None


def held_name(header: pb.Header) -> pb.HeldName:
    """Return a repository's present name, with the generation under which it holds that."""
    return pb.HeldName(name=header.name, generation=header.name_generation)


async def swaps_for(log: LogStore, header: pb.Header, record: pb.LogRecord) -> list[Swap]:
    """Return the changes to the catalog that must go with a record. `header` is from before the record.

    The log store makes both at once, so a name always leads to the live repository whose log says that it has
    that name.
    """
    # A change of name is always the first transaction of its record.
    commit = record.entries[0].commit
    transaction = commit.transactions[0]
    change = transaction.WhichOneof("change")
    if change not in ("create", "rename", "delete", "undelete"):
        return []

    async def status_of(name: str) -> NameStatus:
        return NameStatus(name, *await log.get_many([NAMES + name, FORMER + name]))

    if change == "delete":
        hint = DeletedEntry(header.name, max(record.time_ms, 1), header.repository_id)
        released = _release(await status_of(header.name), header, new_name="", next_generation=commit.id)
        return [*released, Swap(hint.key, None, wrap(pb.NameEntry(repository_id=header.repository_id)))]
    taken: pb.Create | pb.Rename = getattr(transaction, change)
    if change == "rename" and taken.name == header.name:
        return []
    held = [*header.former_names, transaction.given_up]
    swaps = _claim(await status_of(taken.name), taken.name_generation, header.repository_id, held)
    if change == "rename":
        old_status = await status_of(header.name)
        swaps += _release(old_status, header, new_name=taken.name, next_generation=commit.id)
    elif change == "undelete" and taken.name != header.name:
        swaps += _note_new_name(await status_of(header.name), header, taken.name)
    return swaps


def _claim(status: NameStatus, generation: bytes, repository_id: str, held: list[pb.HeldName]) -> list[Swap]:
    """Return swaps that take a name, if it is free and still has `generation`.

    `held` are the names that the repository has had, so that its earlier tokens for this one work again.
    """
    earlier = [each.generation for each in held if each.name == status.name]
    entry = pb.NameEntry(repository_id=repository_id, earlier_generations=earlier)
    expected = status.stored_former if status.generation == generation else _NEVER_STORED
    return [
        Swap(NAMES + status.name, None, wrap(entry)),
        # This one changes nothing. It only makes the append conditional on the generation.
        Swap(FORMER + status.name, expected, status.stored_former),
    ]


def _release(status: NameStatus, header: pb.Header, new_name: str, next_generation: bytes) -> list[Swap]:
    """Return swaps that free a name, if this repository holds it, and give it a new generation."""
    is_ours = status.holder.repository_id == header.repository_id
    former = pb.FormerName(generation=next_generation, repository_id=header.repository_id, new_name=new_name)
    return [
        Swap(NAMES + status.name, status.stored_holder if is_ours else _NEVER_STORED, None),
        Swap(FORMER + status.name, status.stored_former, wrap(former)),
    ]


def _note_new_name(status: NameStatus, header: pb.Header, new_name: str) -> list[Swap]:
    """Return swaps that let `follow_renames` find a repository that is undeleted under another name."""
    former = status.former
    if status.stored_holder or former.repository_id != header.repository_id:
        return []
    former.new_name = new_name
    return [Swap(FORMER + status.name, status.stored_former, wrap(former))]
