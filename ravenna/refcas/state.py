"""A repository's state, and the fold that makes it from the log. No I/O, and no decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from sortedcontainers import SortedList

from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached

IDEMPOTENCY_MS = 10 * 60 * 1000
DEFAULT_HEAD = b"refs/heads/main"


class Ref(NamedTuple):
    oid: bytes
    peeled: bytes  # empty unless the ref names an annotated tag


class Refs:
    """Refs by name, and their names in order."""

    def __init__(self, targets: dict[bytes, Ref] | None = None) -> None:
        self.targets = targets or {}
        self.names = SortedList(self.targets)

    def oid(self, name: bytes) -> bytes:
        ref = self.targets.get(name)
        return ref.oid if ref else b""

    def under(self, prefix: bytes) -> Iterator[bytes]:
        return takewhile(lambda name: name.startswith(prefix), self.names.irange(prefix))

    def put(self, name: bytes, oid: bytes, peeled: bytes) -> None:
        if oid:
            if name not in self.targets:
                self.names.add(name)
            self.targets[name] = Ref(oid, peeled)
        elif self.targets.pop(name, None):
            self.names.remove(name)


@dataclass
class State:
    """The messages in here are never changed in place, so copies of the state share them."""

    header: pb.Header
    version: int = 0
    refs: Refs = field(default_factory=Refs)
    packs: dict[str, pb.Pack] = field(default_factory=dict)  # by name, in the order of their listing
    idempotency_keys: dict[str, pb.IdempotencyKey] = field(default_factory=dict)  # oldest first

    @classmethod
    def empty(cls, repository_id: str) -> "State":
        return cls(pb.Header(repository_id=repository_id))

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "State":
        return cls(
            detached(checkpoint.header),
            checkpoint.version,
            Refs({ref.name: Ref(ref.oid, ref.peeled) for ref in checkpoint.refs}),
            {pack.name: detached(pack) for pack in checkpoint.packs},
            {key.key: detached(key) for key in checkpoint.idempotency_keys},
        )

    def to_checkpoint(self) -> pb.Checkpoint:
        checkpoint = pb.Checkpoint(
            version=self.version,
            header=self.header,
            packs=self.packs.values(),
            idempotency_keys=self.idempotency_keys.values(),
        )
        for name in self.refs.names:
            oid, peeled = self.refs.targets[name]
            checkpoint.refs.add(name=name, oid=oid, peeled=peeled)
        return checkpoint

    def copy(self) -> "State":
        refs = Refs()
        refs.targets, refs.names = dict(self.refs.targets), self.refs.names.copy()
        return State(self.header, self.version, refs, dict(self.packs), dict(self.idempotency_keys))

    def apply(self, record: pb.LogRecord) -> list[bytes]:
        """Fold in the next record. Returns the names of the refs that it changed."""
        if record.first_version != self.version + 1:
            raise DataLoss(
                f"the log of repository {self.header.repository_id} goes from version {self.version} "
                f"to {record.first_version}"
            )
        self._forget_keys(record.time_ms - IDEMPOTENCY_MS)
        changed = []
        for entry in record.entries:
            for pack in entry.commit.packs:
                self.packs[pack.name] = detached(pack)
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:
                    continue
                for update in transaction.updates:
                    changed.append(name := update.name)
                    self.refs.put(name, update.new, update.peeled)
                if transaction.WhichOneof("change"):
                    self._change(transaction, outcome.version, record.time_ms)
                if transaction.idempotency_key:
                    key = remembered(transaction, outcome.version, record.time_ms)
                    self.idempotency_keys[key.key] = key
            if entry.head:
                self.header = detached(self.header)
                self.header.head, self.header.head_chosen = entry.head, True
        self.version = record.last_version
        return changed

    def _change(self, transaction: pb.Transaction, version: int, time_ms: int) -> None:
        header = self.header = detached(self.header)
        match transaction.WhichOneof("change"):
            case "create":
                create = transaction.create
                header.name, header.object_format = create.name, create.object_format
                header.head, header.head_chosen = create.head or DEFAULT_HEAD, bool(create.head)
                header.created_ms, header.settings_version = time_ms, version
            case "rename":
                header.name, header.settings_version = transaction.rename.name, version
            case "delete":
                header.deleted_ms, header.settings_version = max(time_ms, 1), version
            case "set_head":
                header.head, header.head_chosen = transaction.set_head.head, True
            case "configure":
                header.settings.CopyFrom(transaction.configure)
                header.settings_version = version

    def _forget_keys(self, before_ms: int) -> None:
        for key in list(takewhile(lambda key: key.time_ms < before_ms, self.idempotency_keys.values())):
            del self.idempotency_keys[key.key]


def remembered(transaction: pb.Transaction, version: int, time_ms: int) -> pb.IdempotencyKey:
    oid = transaction.updates[0].new if transaction.updates else b""
    return pb.IdempotencyKey(key=transaction.idempotency_key, version=version, time_ms=time_ms, oid=oid)


def pack_name(epoch: int, unique: str) -> str:
    return f"{epoch:06d}-{unique}"


def pack_epoch(name: str) -> int:
    return int(name.partition("-")[0])
