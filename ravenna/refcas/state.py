"""A repository's state, and the fold that makes it from the log. No I/O, and no decisions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from sortedcontainers import SortedList

from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached

IDEMPOTENCY_MS = 10 * 60 * 1000
DEFAULT_RETAIN_SECONDS = 7 * 86400
DEFAULT_REFS_MAX = 1_000_000
DEFAULT_HEAD = b"refs/heads/main"

FORMER_NAMES_MAX = 100

_RECENT_TIPS = 8

PastTips = tuple[tuple[int, bytes], ...]  # serial numbers and ids, oldest first


class Ref(NamedTuple):
    oid: bytes
    peeled: bytes  # empty unless the ref names an annotated tag
    time_ms: int = 0  # when it last moved


class Refs:
    """Refs by name, and their names in order."""

    def __init__(self, targets: dict[bytes, Ref] | None = None) -> None:
        self.targets = targets or {}
        self.names = SortedList(self.targets)
        self.annotated = {name for name, ref in self.targets.items() if ref.peeled}
        self.creators: dict[bytes, str] = {}  # by name, the id of the token against whose quota it counts
        self.created_counts: Counter[str] = Counter()  # by token id

    def note_creator(self, name: bytes, token_id: str) -> None:
        self.creators[name] = token_id
        self.created_counts[token_id] += 1

    def oid(self, name: bytes) -> bytes:
        ref = self.targets.get(name)
        return ref.oid if ref else b""

    def under(self, prefix: bytes) -> Iterator[bytes]:
        return takewhile(lambda name: name.startswith(prefix), self.names.irange(prefix))

    def put(self, name: bytes, oid: bytes, peeled: bytes, time_ms: int) -> None:
        if peeled:
            self.annotated.add(name)
        else:
            self.annotated.discard(name)
        if oid:
            if name not in self.targets:
                self.names.add(name)
            # This is `Ref(...)` with no call of Python code, which counts twice for every push.
            self.targets[name] = tuple.__new__(Ref, (oid, peeled, time_ms))
        elif self.targets.pop(name, None):
            self.names.remove(name)
            if token_id := self.creators.pop(name, None):
                self.created_counts[token_id] -= 1
                if not self.created_counts[token_id]:
                    del self.created_counts[token_id]


@dataclass
class State:
    """The messages in here are never changed in place, so copies of the state share them."""

    header: pb.Header
    version: int = 0
    refs: Refs = field(default_factory=Refs)
    packs: dict[str, pb.Pack] = field(default_factory=dict)  # by name, in the order of their listing
    idempotency_keys: dict[str, pb.IdempotencyKey] = field(default_factory=dict)  # oldest first
    unlisted: dict[str, int] = field(default_factory=dict)  # names that await the sweep, and since when
    updated_ms: int = 0  # when a ref last changed
    past_tips: PastTips = ()  # of the default branch

    @property
    def retain_seconds(self) -> int:
        settings = self.header.settings
        return settings.retain_seconds if settings.HasField("retain_seconds") else DEFAULT_RETAIN_SECONDS

    @property
    def refs_max(self) -> int:
        """Zero for no quota."""
        settings = self.header.settings
        return settings.refs_max if settings.HasField("refs_max") else DEFAULT_REFS_MAX

    @property
    def oldest_version(self) -> int:
        """That can be read: every tip that it had is still stored, and no restore has come since."""
        return max(self.header.horizon_version, self.header.restored_version)

    @property
    def history_version(self) -> int:
        """The log after this version is kept. It reaches back past the horizon if tips were erased early."""
        header = self.header
        return header.history_version if header.HasField("history_version") else header.horizon_version

    def may_have_lost_lfs_objects(self, version: int) -> bool:
        """Whether an LFS object that the refs of an earlier version name may have been erased by now.

        Its pointer is kept until the horizon passes that version, and its erasure is announced in the log.
        """
        return min(self.header.horizon_version, self.header.lfs_erased_version) > version

    def packs_that_are(self, *statuses: pb.Pack.Status) -> list[pb.Pack]:
        return [pack for pack in self.packs.values() if pack.status in statuses]

    @classmethod
    def empty(cls, repository_id: str) -> "State":
        return cls(pb.Header(repository_id=repository_id))

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "State":
        refs = Refs({ref.name: Ref(ref.oid, ref.peeled, ref.time_ms) for ref in checkpoint.refs})
        for ref in checkpoint.refs:
            if ref.creator:
                refs.note_creator(ref.name, ref.creator)
        return cls(
            detached(checkpoint.header),
            checkpoint.version,
            refs,
            {pack.name: detached(pack) for pack in checkpoint.packs},
            {key.key: detached(key) for key in checkpoint.idempotency_keys},
            {unlisted.name: unlisted.time_ms for unlisted in checkpoint.unlisted},
            checkpoint.updated_ms,
            tuple((tip.serial, tip.oid) for tip in checkpoint.past_tips),
        )

    def to_checkpoint(self) -> pb.Checkpoint:
        checkpoint = pb.Checkpoint(
            version=self.version,
            header=self.header,
            packs=self.packs.values(),
            idempotency_keys=self.idempotency_keys.values(),
            unlisted=[pb.Unlisted(name=name, time_ms=time_ms) for name, time_ms in self.unlisted.items()],
            updated_ms=self.updated_ms,
            past_tips=[pb.PastTip(serial=serial, oid=oid) for serial, oid in self.past_tips],
        )
        for name in self.refs.names:
            oid, peeled, time_ms = self.refs.targets[name]
            creator = self.refs.creators.get(name)
            checkpoint.refs.add(name=name, oid=oid, peeled=peeled, time_ms=time_ms, creator=creator)
        return checkpoint

    def copy(self) -> "State":
        refs = Refs()
        refs.targets, refs.names = dict(self.refs.targets), self.refs.names.copy()
        refs.annotated = set(self.refs.annotated)
        refs.creators = dict(self.refs.creators)
        refs.created_counts = self.refs.created_counts.copy()
        packs, keys, unlisted = dict(self.packs), dict(self.idempotency_keys), dict(self.unlisted)
        return State(self.header, self.version, refs, packs, keys, unlisted, self.updated_ms, self.past_tips)

    def apply(self, record: pb.LogRecord) -> list[bytes]:
        """Fold in the next record. Returns the names of the refs that it changed."""
        if record.first_version != self.version + 1:
            raise DataLoss(
                f"the log of repository {self.header.repository_id} goes from version {self.version} "
                f"to {record.first_version}"
            )
        self._forget_keys(record.time_ms - IDEMPOTENCY_MS)
        changed, head, time_ms = [], self.header.head, record.time_ms
        for entry in record.entries:
            for pack in entry.commit.packs:
                self.packs[pack.name] = detached(pack)
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:
                    continue
                moves_refs = False
                for update in transaction.updates:
                    moves_refs = True
                    changed.append(name := update.name)
                    self.refs.put(name, update.new, update.peeled, time_ms)
                    if not update.expected:
                        origin = origin_in(entry.commit, transaction)
                        if update.new and origin.refs_max:
                            self.refs.note_creator(name, origin.token_id)
                    elif name == head:
                        self.past_tips = with_tip(self.past_tips, update.expected)
                if not moves_refs and transaction.WhichOneof("change"):
                    changed += self._change(entry.commit, outcome.version, record.time_ms)
                if transaction.idempotency_key:
                    key = remembered(transaction, outcome.version, record.time_ms)
                    self.idempotency_keys[key.key] = key
            if entry.head:
                self.header = detached(self.header)
                self.header.head, self.header.head_chosen = entry.head, True
                head = entry.head
        self.version = record.last_version
        if changed:
            self.updated_ms = record.time_ms
        if not self.header.next_garbage_ms and self.header.HasField("next_garbage_ms"):
            self._note_first_write(record)
        return changed

    def _note_first_write(self, record: pb.LogRecord) -> None:
        """Any write may leave garbage: a tip that it discards, or objects that no ref comes to reach."""
        if not record.entries[0].commit.transactions[0].WhichOneof("change"):
            self.header = detached(self.header)
            self.header.next_garbage_ms = record.time_ms

    def _change(self, commit: pb.Commit, version: int, time_ms: int) -> list[bytes]:
        header = self.header = detached(self.header)
        transaction = commit.transactions[0]
        if transaction.HasField("given_up"):
            _add_former_name(header, transaction.given_up, time_ms)
        match transaction.WhichOneof("change"):
            case "create":
                create = transaction.create
                header.name_generation = create.name_generation
                header.name, header.object_format = create.name, create.object_format
                header.head, header.head_chosen = create.head or DEFAULT_HEAD, bool(create.head)
                header.created_ms, header.settings_version = time_ms, version
                header.own_objects_only = create.own_objects_only
            case "rename":
                header.name, header.settings_version = transaction.rename.name, version
                header.name_generation = transaction.rename.name_generation
            case "restore":
                header.name, header.settings_version = transaction.restore.name, version
                header.name_generation = transaction.restore.name_generation
                header.restored_version = version
            case "delete":
                header.deleted_ms, header.settings_version = max(time_ms, 1), version
            case "undelete":
                header.name_generation = transaction.undelete.name_generation
                header.name, header.deleted_ms, header.settings_version = (
                    transaction.undelete.name,
                    0,
                    version,
                )
            case "set_head":
                if tip := self.refs.oid(header.head):
                    self.past_tips = with_tip(self.past_tips, tip)
                header.head, header.head_chosen = transaction.set_head.head, True
            case "configure":
                header.settings.CopyFrom(transaction.configure)
                header.settings_version = version
            case "erase_lfs":
                header.lfs_erased_version = version
                header.settings_version = version  # This fences writes whose pointers were checked before.
            case "purge":
                dropped, self.refs, self.packs, self.unlisted = list(self.refs.names), Refs(), {}, {}
                for name in "collection", "merges", "accelerators", "history_version":
                    header.ClearField(name)
                header.deleted_ms = header.deleted_ms or max(time_ms, 1)
                header.purged, header.epoch, header.horizon_version = True, header.epoch + 1, version
                return dropped
            case _:
                self._maintain(transaction, [pack.name for pack in commit.packs], time_ms)
        return []

    def _maintain(self, transaction: pb.Transaction, new_packs: list[str], time_ms: int) -> None:
        header = self.header
        match transaction.WhichOneof("change"):
            case "list_merged":
                header.merges.add(inputs=transaction.list_merged.inputs, outputs=new_packs)
            case "unlist_merged":
                header.merges.remove(transaction.unlist_merged)
                self._unlist(transaction.unlist_merged.inputs, time_ms)
            case "seal":
                seal = transaction.seal
                header.collection.CopyFrom(pb.Collection(id=seal.id, marked_version=seal.marked_version))
                header.horizon_version, header.sealed_ms = seal.horizon_version, time_ms
                header.horizon_ms = max(header.horizon_ms, seal.horizon_ms)
                header.ClearField("merges")
                header.collection_owed = True
                if seal.HasField("history_version"):
                    header.history_version = seal.history_version
                    header.garbage_ms = seal.garbage_ms
                    # The worker knows nothing of the writes that came between its marks and this record.
                    unseen_ms = time_ms if self.version > seal.marked_version else 0
                    header.next_garbage_ms = seal.next_garbage_ms or unseen_ms
                self._set_status(pb.Pack.SEALED, pb.Pack.ACTIVE)
            case "condemn":
                header.collection.phase, header.epoch = pb.Collection.CONDEMNED, header.epoch + 1
                header.collection.live_packs.extend(new_packs)
                self._set_status(pb.Pack.CONDEMNED, pb.Pack.SEALED)
                self._drop_accelerators(time_ms)  # They name objects that are about to go.
            case "retire":
                header.own_objects_only |= transaction.retire.own_objects_only
                header.collection_owed = False
                header.garbage_ms = 0
                header.ClearField("collection")
                self._unlist([pack.name for pack in self.packs_that_are(pb.Pack.CONDEMNED)], time_ms)
            case "abort":
                header.collection_owed = not transaction.abort.not_worthwhile
                if transaction.abort.no_garbage:
                    header.own_objects_only = True
                    header.garbage_ms = 0
                header.ClearField("collection")
                self._set_status(pb.Pack.ACTIVE, pb.Pack.SEALED, pb.Pack.CONDEMNED)
            case "accelerate":
                self._drop_accelerators(time_ms)
                header.accelerators.CopyFrom(transaction.accelerate)
            case "raise_epoch":
                header.epoch += 1
            case "swept":
                for name in transaction.swept.names:
                    self.unlisted.pop(name, None)

    def _set_status(self, status: pb.Pack.Status, *of_those: pb.Pack.Status) -> None:
        for pack in map(detached, self.packs_that_are(*of_those)):
            pack.status = status
            self.packs[pack.name] = pack

    def _unlist(self, names: Iterable[str], time_ms: int) -> None:
        for name in names:
            del self.packs[name]
            self.unlisted[name] = time_ms

    def _drop_accelerators(self, time_ms: int) -> None:
        if name := self.header.accelerators.name:
            self.unlisted[name] = time_ms
            self.header.ClearField("accelerators")

    def _forget_keys(self, before_ms: int) -> None:
        for key in list(takewhile(lambda key: key.time_ms < before_ms, self.idempotency_keys.values())):
            del self.idempotency_keys[key.key]


def origin_in(commit: pb.Commit, transaction: pb.Transaction) -> pb.Origin:
    """Who asked for one of a Commit's transactions. It is blank if the Commit does not say."""
    return commit.origins[transaction.origin] if transaction.origin < len(commit.origins) else pb.Origin()


def _add_former_name(header: pb.Header, held: pb.HeldName, time_ms: int) -> None:
    if not any(each.name == held.name and each.generation == held.generation for each in header.former_names):
        header.former_names.add(name=held.name, generation=held.generation, until_ms=time_ms)
        del header.former_names[:-FORMER_NAMES_MAX]


def with_tip(tips: PastTips, oid: bytes) -> PastTips:
    """Keeps the first, the newest few, and two for each doubling of age."""
    serial = tips[-1][0] + 1 if tips else 0
    return (
        *((n, old) for n, old in tips if not n or serial - n < max(4 * (n & -n), _RECENT_TIPS)),
        (serial, oid),
    )


def remembered(transaction: pb.Transaction, version: int, time_ms: int) -> pb.IdempotencyKey:
    oid = transaction.updates[0].new if transaction.updates else b""
    key, digest = transaction.idempotency_key, transaction.idempotency_digest
    return pb.IdempotencyKey(key=key, version=version, time_ms=time_ms, oid=oid, digest=digest)


def pack_name(epoch: int, unique: str) -> str:
    return f"{epoch:06d}-{unique}"


def pack_epoch(name: str) -> int:
    return int(name.partition("-")[0])
