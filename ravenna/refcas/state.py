"""A repository's state, and how each record of the log changes it.

Nothing here does I/O or makes a decision: `rules.py` has decided, and the record holds the outcomes. Every
node replays the same records, so `State.apply` must give the same result everywhere, for old records too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.apply_changes import apply_change
from ravenna.refcas.deleted_refs import DeletedRefs
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS, IdempotencyKeys
from ravenna.refcas.landings import Landing, Landings
from ravenna.refcas.queues import Queues
from ravenna.refcas.rates import Rates, Sample
from ravenna.refcas.refs import PastTips, Refs, add_past_tip, shared_pusher
from ravenna.refcas.statuses import Statuses
from ravenna.refcas.transactions import idempotency_record, status_record

DEFAULT_RETAIN_SECONDS = 7 * 86400
DEFAULT_REFS_MAX = 1_000_000


@dataclass
class State:
    """A repository at one version: its refs, its packs, its statuses and queues, and a header.

    The protobuf messages in here are never changed in place, so copies of the state share them. Code that
    changes one first replaces it with a copy.
    """

    header: pb.Header
    version: int = 0
    refs: Refs = field(default_factory=Refs)
    packs: dict[str, pb.Pack] = field(default_factory=dict)  # by name, in the order of their listing
    idempotency_keys: IdempotencyKeys = field(default_factory=IdempotencyKeys)
    unlisted: dict[str, int] = field(default_factory=dict)  # names that await the sweep, and since when
    updated_ms: int = 0  # when a ref last changed
    past_tips: PastTips = ()  # of the default branch
    statuses: Statuses = field(default_factory=Statuses)
    queues: Queues = field(default_factory=Queues)
    landings: Landings = field(default_factory=Landings)
    rates: Rates = field(default_factory=Rates)
    deleted_refs: DeletedRefs = field(default_factory=DeletedRefs)

    @property
    def may_choose_format(self) -> bool:
        """Whether its object format is provisional, and nothing has come to depend on it."""
        header = self.header
        if not header.format_provisional or self.updated_ms or self.packs or header.collection.id:
            return False
        return not header.settings.accepted_objects and all(ban.lfs for ban in header.bans)

    @property
    def retain_seconds(self) -> int:
        """How long the objects of replaced and deleted tips are kept."""
        settings = self.header.settings
        return settings.retain_seconds if settings.HasField("retain_seconds") else DEFAULT_RETAIN_SECONDS

    @property
    def refs_max(self) -> int:
        """The repository's quota of refs, or zero for no quota."""
        settings = self.header.settings
        return settings.refs_max if settings.HasField("refs_max") else DEFAULT_REFS_MAX

    @property
    def oldest_version(self) -> int:
        """The oldest version that can be read: its tips are all stored, and no restore has come since."""
        return max(self.header.horizon_version, self.header.restored_version)

    @property
    def history_version(self) -> int:
        """The version after which the log is kept. It is before the horizon if tips were erased early."""
        header = self.header
        return header.history_version if header.HasField("history_version") else header.horizon_version

    def may_have_lost_lfs_objects(self, version: int) -> bool:
        """Whether an LFS object that the refs of an earlier version name may have been erased by now.

        Its pointer is kept until the horizon or a purge passes that version, and its erasure is announced in
        the log.
        """
        header = self.header
        return min(max(header.horizon_version, header.purged_version), header.lfs_erased_version) > version

    def packs_with_status(self, *statuses: pb.Pack.Status) -> list[pb.Pack]:
        """Return the listed packs that have any of these statuses, in the order of their listing."""
        return [pack for pack in self.packs.values() if pack.status in statuses]

    @classmethod
    def empty(cls, repository_id: str) -> "State":
        """Return the state at version 0, before the repository is created."""
        return cls(pb.Header(repository_id=repository_id))

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "State":
        """Decode a checkpoint. With many refs this is slow, so call it in a thread."""
        return cls(
            header=copy_message(checkpoint.header),
            version=checkpoint.version,
            refs=Refs.from_checkpoint(checkpoint),
            deleted_refs=DeletedRefs(map(copy_message, checkpoint.deleted_refs)),
            packs={pack.name: copy_message(pack) for pack in checkpoint.packs},
            idempotency_keys=IdempotencyKeys.from_checkpoint(checkpoint),
            unlisted={unlisted.name: unlisted.time_ms for unlisted in checkpoint.unlisted},
            updated_ms=checkpoint.updated_ms,
            past_tips=tuple((tip.serial, tip.oid) for tip in checkpoint.past_tips),
            statuses=Statuses(map(copy_message, checkpoint.statuses)),
            queues=Queues(checkpoint.queues, checkpoint.queue_results),
            landings=Landings.from_checkpoint(checkpoint),
            rates=Rates.of(Sample(one.second, one.pushes, one.packs) for one in checkpoint.rate_samples),
        )

    def to_checkpoint(self) -> pb.Checkpoint:
        """Encode the whole state as one message. What is stored or sent uses `checkpoint_parts`."""
        parts = self.checkpoint_parts()
        checkpoint = next(parts)
        for part in parts:
            checkpoint.MergeFrom(part)
        return checkpoint

    def checkpoint_parts(self) -> Iterator[pb.Checkpoint]:
        """Yield the checkpoint as messages to be merged, since encoding a huge one would stop all threads."""
        # The parts go by their fields' numbers, so that joined they are the bytes of the whole message.
        yield pb.Checkpoint(version=self.version, header=self.header)
        yield from self.refs.checkpoint_parts()
        yield pb.Checkpoint(
            packs=self.packs.values(),
            unlisted=[pb.Unlisted(name=name, time_ms=time_ms) for name, time_ms in self.unlisted.items()],
            updated_ms=self.updated_ms,
            past_tips=[pb.PastTip(serial=serial, oid=oid) for serial, oid in self.past_tips],
            statuses=self.statuses,
        )
        for queue in self.queues.encode():
            yield pb.Checkpoint(queues=[queue])
        yield pb.Checkpoint(queue_results=self.queues.results.values())
        yield from self.deleted_refs.checkpoint_parts()
        yield from self.idempotency_keys.checkpoint_parts()
        yield pb.Checkpoint(
            rate_samples=[pb.RateSample(**sample._asdict()) for sample in self.rates.samples],
            landings=self.landings.encode(),
        )

    def copy(self) -> "State":
        """Return a copy that stays at this version when the original moves on."""
        return State(
            header=self.header,
            version=self.version,
            refs=self.refs.copy(),
            deleted_refs=self.deleted_refs.copy(),
            packs=dict(self.packs),
            idempotency_keys=self.idempotency_keys.copy(),
            unlisted=dict(self.unlisted),
            updated_ms=self.updated_ms,
            past_tips=self.past_tips,
            statuses=self.statuses.copy(),
            queues=self.queues.copy(),
            landings=self.landings.copy(),
            rates=Rates.of(self.rates.samples),
        )

    def apply(self, record: pb.LogRecord) -> list[bytes]:
        """Apply the next record of the log, and return the names of the refs that it changed.

        Raises `DataLoss` if it is not the next. This is one function since it runs for every push.
        """
        if record.first_version != self.version + 1:
            raise DataLoss(
                f"the log of repository {self.header.repository_id} goes from version {self.version} "
                f"to {record.first_version}"
            )
        time_ms = record.time_ms
        self.idempotency_keys.expire(time_ms - IDEMPOTENCY_MS)
        default_branch = self.header.head
        changed = []
        pushes = 0
        for entry in record.entries:
            origins = entry.commit.origins[:]
            counted_origin = None  # The transactions of one push are together, and have one origin.
            for pack in entry.commit.packs:
                self.packs[pack.name] = copy_message(pack)
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:  # An entry holds its whole Commit, refused transactions too.
                    continue
                origin_index = transaction.origin
                origin = origins[origin_index] if origin_index < len(origins) else pb.Origin()
                pusher = shared_pusher(origin.actor, origin.token_id)
                moves_refs = False
                for update in transaction.updates:
                    moves_refs = True
                    name = update.name
                    new = update.new
                    changed.append(name)
                    if not new and not transaction.HasField("queue"):
                        self.deleted_refs.note_deletion(name, origin, outcome.version, self.refs)
                    self.refs.put(name, new, update.peeled, time_ms, pusher)
                    if not update.expected:  # The ref did not exist.
                        was_deleted = new and name in self.deleted_refs.by_name
                        is_anothers = was_deleted and self.deleted_refs.note_creation(name, origin)
                        if new and origin.refs_max and not is_anothers:
                            self.refs.note_creator(name, origin.token_id)
                    elif name == default_branch:
                        self.past_tips = add_past_tip(self.past_tips, update.expected)
                    if update.landed and not transaction.HasField("queue"):
                        self._count_landing(update, origin, outcome, time_ms)
                if transaction.HasField("queue"):
                    self.queues.apply(transaction.queue, outcome.version, time_ms)
                    self.landings.add_results(transaction.queue, outcome.version, time_ms, default_branch)
                    pushes += transaction.queue.HasField("join")  # Its other steps are the server's own.
                elif moves_refs:
                    pushes += origin_index != counted_origin
                    counted_origin = origin_index
                elif transaction.HasField("status"):
                    self.statuses.put(status_record(entry.commit, transaction, outcome.version, time_ms))
                elif transaction.WhichOneof("change"):
                    changed += apply_change(self, entry.commit, outcome.version, time_ms)
                if transaction.idempotency_key:
                    key = idempotency_record(transaction, outcome.version, time_ms)
                    self.idempotency_keys.add(key, origin.token_id)
            if entry.head:  # This Commit made the first branch.
                default_branch = entry.head
                self.header = copy_message(self.header)
                self.header.head = default_branch
                self.header.head_chosen = True
        self.version = record.last_version
        self.rates.note(time_ms, pushes, len(self.packs))
        if changed:
            self.updated_ms = time_ms
        # Zero, as opposed to unset, says that there has been no garbage since the last seal.
        if not self.header.next_garbage_ms and self.header.HasField("next_garbage_ms"):
            self._note_first_write(record)
        return changed

    def _count_landing(
        self, update: pb.RefUpdate, origin: pb.Origin, outcome: pb.Outcome, time_ms: int
    ) -> None:
        landing = Landing(
            outcome.version, time_ms, update.expected, update.new, origin.actor, origin.token_id
        )
        if landing.old != landing.new:
            self.landings.add(update.name, landing, self.header.head)

    def _note_first_write(self, record: pb.LogRecord) -> None:
        """Note that there may be garbage from now on, if the record updates refs.

        Any write may leave garbage: a tip that it discards, or objects that no ref comes to reach.
        """
        if not record.entries[0].commit.transactions[0].WhichOneof("change"):
            self.header = copy_message(self.header)
            self.header.next_garbage_ms = record.time_ms


def pack_name(epoch: int, unique: str) -> str:
    """Name a new pack. The name carries the epoch, and only in that epoch can the pack be listed."""
    return f"{epoch:06d}-{unique}"


def pack_epoch(name: str) -> int:
    """Return the epoch that a name from `pack_name` carries."""
    return int(name.partition("-")[0])
