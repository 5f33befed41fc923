"""A repository's state, and how each record of the log changes it.

Nothing here does I/O or makes a decision: `rules.py` has decided, and the record holds the outcomes. Every
node replays the same records, so `State.apply` must give the same result everywhere, for old records too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from sortedcontainers import SortedList

from ravenna.errors import DataLoss
from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.bans import add_ban, end_purge, remove_ban
from ravenna.refcas.idempotency_keys import IdempotencyKeys
from ravenna.refcas.landings import Landing, Landings
from ravenna.refcas.queues import Queues
from ravenna.refcas.rates import Rates, Sample
from ravenna.refcas.statuses import Statuses

IDEMPOTENCY_MS = 10 * 60 * 1000  # how long an idempotency key is remembered
DEFAULT_RETAIN_SECONDS = 7 * 86400
DEFAULT_REFS_MAX = 1_000_000
DEFAULT_HEAD = b"refs/heads/main"

FORMER_NAMES_MAX = 100

_RECENT_TIPS = 8

# A sample of the default branch's earlier tips, oldest first. Each is a serial number, which says how many
# times the branch had moved before, and an oid. `add_past_tip` chooses which are kept.
PastTips = tuple[tuple[int, bytes], ...]


class Pusher(NamedTuple):
    """Who moved a ref."""

    actor: str
    token_id: str  # empty for the admin and for the server itself


# All the refs that one token has moved share one `Pusher`, so each costs only a pointer more.
_shared_pusher = lru_cache(maxsize=32_768)(Pusher)
_NO_PUSHER = Pusher("", "")


class Ref(NamedTuple):
    """Where one ref points."""

    oid: bytes
    peeled: bytes  # for an annotated tag, the first object on its chain that is no tag; otherwise empty
    time_ms: int = 0  # when it last moved
    pusher: Pusher = _NO_PUSHER  # who moved it then


class Refs:
    """All refs of a repository, with indexes over them. Change them only through the methods."""

    def __init__(self, targets: dict[bytes, Ref] | None = None) -> None:
        self.targets = targets or {}  # in the order of their last moves, oldest first
        self.names = SortedList(self.targets)
        # The names of the refs that point to annotated tags.
        self.annotated = {name for name, ref in self.targets.items() if ref.peeled}
        self.creators: dict[bytes, str] = {}  # by name, the id of the token against whose quota it counts
        self.created_counts: Counter[str] = Counter()  # by token id

    def note_creator(self, name: bytes, token_id: str) -> None:
        """Count a new ref against a token's quota, until the ref is deleted."""
        self.creators[name] = token_id
        self.created_counts[token_id] += 1

    def oid(self, name: bytes) -> bytes:
        """Return where a ref points, or b"" if it does not exist."""
        ref = self.targets.get(name)
        return ref.oid if ref else b""

    def under(self, prefix: bytes) -> Iterator[bytes]:
        """Iterate in order over the names that start with a prefix. Do not await meanwhile."""
        return takewhile(lambda name: name.startswith(prefix), self.names.irange(prefix))

    def newest_branches(self) -> Iterator[bytes]:
        """Iterate over the names of the branches, the most recently moved first. Do not await meanwhile."""
        return (name for name in reversed(self.targets) if name.startswith(BRANCHES))

    def order_by_time(self) -> None:
        """Put `targets` in the order of their last moves, if they were given in another."""
        # One sort of a million refs would stop all threads for a second. Their distinct times are quicker.
        by_time: defaultdict[int, list[bytes]] = defaultdict(list)
        for name, ref in self.targets.items():
            by_time[ref.time_ms].append(name)
        self.targets = {name: self.targets[name] for time_ms in sorted(by_time) for name in by_time[time_ms]}

    def put(self, name: bytes, oid: bytes, peeled: bytes, time_ms: int, pusher: Pusher = _NO_PUSHER) -> None:
        """Create or move a ref, or delete it if `oid` is empty."""
        if peeled:
            self.annotated.add(name)
        else:
            self.annotated.discard(name)
        if oid:
            if not self.targets.pop(name, None):  # It goes back in at the end, as the newest.
                self.names.add(name)
            # This is `Ref(...)` with no call of Python code. It runs twice for every push: in the sequencer's
            # state, and in the replica's.
            self.targets[name] = tuple.__new__(Ref, (oid, peeled, time_ms, pusher))
        elif name in self.targets:
            del self.targets[name]
            self.names.remove(name)
            token_id = self.creators.pop(name, None)
            if token_id:
                self.created_counts[token_id] -= 1
                if not self.created_counts[token_id]:
                    del self.created_counts[token_id]

    def copy(self) -> "Refs":
        """Return a copy that later changes to these refs do not affect."""
        copy = Refs()
        copy.targets = self.targets.copy()
        copy.names = self.names.copy()
        copy.annotated = set(self.annotated)
        copy.creators = dict(self.creators)
        copy.created_counts = self.created_counts.copy()
        return copy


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
        refs = Refs(
            {
                ref.name: Ref(ref.oid, ref.peeled, ref.time_ms, _shared_pusher(ref.actor, ref.token_id))
                for ref in checkpoint.refs
            }
        )
        refs.order_by_time()
        for ref in checkpoint.refs:
            if ref.creator:
                refs.note_creator(ref.name, ref.creator)
        return cls(
            header=copy_message(checkpoint.header),
            version=checkpoint.version,
            refs=refs,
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
        """Encode the whole state as one message, for the archive or for another process."""
        parts = self.checkpoint_parts()
        checkpoint = next(parts)
        for part in parts:
            checkpoint.MergeFrom(part)
        return checkpoint

    def checkpoint_parts(self) -> Iterator[pb.Checkpoint]:
        """Yield the checkpoint as messages to be merged, since encoding a huge one would stop all threads."""
        checkpoint = pb.Checkpoint(
            version=self.version,
            header=self.header,
            packs=self.packs.values(),
            unlisted=[pb.Unlisted(name=name, time_ms=time_ms) for name, time_ms in self.unlisted.items()],
            updated_ms=self.updated_ms,
            past_tips=[pb.PastTip(serial=serial, oid=oid) for serial, oid in self.past_tips],
            statuses=self.statuses,
            queues=self.queues.encode(),
            queue_results=self.queues.results.values(),
        )
        for name in self.refs.names:
            oid, peeled, time_ms, (actor, token_id) = self.refs.targets[name]
            creator = self.refs.creators.get(name)
            checkpoint.refs.add(
                name=name,
                oid=oid,
                peeled=peeled,
                time_ms=time_ms,
                creator=creator,
                actor=actor,
                token_id=token_id,
            )
        yield checkpoint
        yield from self.idempotency_keys.checkpoint_parts()
        # The parts go by their fields' numbers, so that joined they are the bytes of the whole message.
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
                pusher = _shared_pusher(origin.actor, origin.token_id)
                moves_refs = False
                for update in transaction.updates:
                    moves_refs = True
                    name = update.name
                    changed.append(name)
                    self.refs.put(name, update.new, update.peeled, time_ms, pusher)
                    if not update.expected:  # The ref did not exist.
                        if update.new and origin.refs_max:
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
                    changed += self._apply_change(entry.commit, outcome.version, time_ms)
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

    def _apply_change(self, commit: pb.Commit, version: int, time_ms: int) -> list[bytes]:
        """Apply a Commit of one change. Returns the names of the refs that it dropped, as "destroy" does.

        Setting `settings_version` fences the writes in flight, whose senders then check them again.
        """
        self.header = copy_message(self.header)
        header = self.header
        transaction = commit.transactions[0]
        if transaction.HasField("given_up"):
            _add_former_name(header, transaction.given_up, time_ms)
        match transaction.WhichOneof("change"):
            case "create":
                create = transaction.create
                _take_name(header, create, version)
                header.object_format = create.object_format
                header.format_provisional = create.format_provisional
                header.head = create.head or DEFAULT_HEAD
                header.head_chosen = bool(create.head)
                header.created_ms = time_ms
                header.own_objects_only = create.own_objects_only
                header.bans.extend(create.bans)
                if create.accepted_objects:
                    header.settings.accepted_objects[:] = create.accepted_objects
                if create.ttl_seconds:
                    header.settings.expires_ms = time_ms + create.ttl_seconds * 1000
            case "rename":
                _take_name(header, transaction.rename, version)
            case "restore":
                _take_name(header, transaction.restore, version)
                header.restored_version = version
                _lift_lifetime(header)  # A write that extended it may be among those that were lost.
            case "delete":
                header.deleted_ms = max(time_ms, 1)  # Zero would mean that it is not deleted.
                header.settings_version = version
            case "undelete":
                _take_name(header, transaction.undelete, version)
                header.deleted_ms = 0
                _lift_lifetime(header)  # Otherwise one that has expired would be deleted again at once.
            case "set_head":
                old_tip = self.refs.oid(header.head)
                if old_tip:
                    self.past_tips = add_past_tip(self.past_tips, old_tip)
                header.head = transaction.set_head.head
                header.head_chosen = True
            case "configure":
                header.settings.CopyFrom(transaction.configure)
                header.settings_version = version
            case "choose_format":
                header.object_format = transaction.choose_format
                header.settings_version = version
            case "erase_lfs":
                header.lfs_erased_version = version
                header.settings_version = version  # This fences writes whose pointers were checked before.
            case "ban":
                add_ban(header, transaction.ban, origin_in(commit, transaction).actor, version, time_ms)
                header.settings_version = version
            case "lift_ban":
                remove_ban(header, transaction.lift_ban)
                header.settings_version = version
            case "end_purge":
                end_purge(header, transaction.end_purge)
            case "destroy":
                return self._destroy(version, time_ms)
            case _:
                self._apply_compaction_step(transaction, [pack.name for pack in commit.packs], time_ms)
        return []

    def _destroy(self, version: int, time_ms: int) -> list[bytes]:
        """Drop all refs and packs for good, and return the names of the refs."""
        dropped = list(self.refs.names)
        self.refs = Refs()
        self.packs = {}
        self.unlisted = {}
        self.statuses = Statuses()
        self.queues = Queues()
        self.landings = Landings()
        header = self.header
        for field_name in "collection", "merges", "accelerators", "history_version":
            header.ClearField(field_name)
        if not header.deleted_ms:
            header.deleted_ms = max(time_ms, 1)
        header.destroyed = True
        header.epoch += 1
        header.horizon_version = version
        return dropped

    def _apply_compaction_step(self, transaction: pb.Transaction, new_packs: list[str], time_ms: int) -> None:
        """Apply one step of a merge, a collection or a sweep. docs/compaction.md explains them."""
        header = self.header
        match transaction.WhichOneof("change"):
            case "list_merged":
                header.merges.add(inputs=transaction.list_merged.inputs, outputs=new_packs)
            case "unlist_merged":
                header.merges.remove(transaction.unlist_merged)
                self._unlist(transaction.unlist_merged.inputs, time_ms)
            case "seal":
                self._seal(transaction.seal, time_ms)
            case "condemn":
                header.collection.phase = pb.Collection.CONDEMNED
                header.epoch += 1  # This fences every write that relied on a pack that is now condemned.
                header.collection.live_packs.extend(new_packs)
                self._change_status(pb.Pack.SEALED, to=pb.Pack.CONDEMNED)
                self._drop_accelerators(time_ms)  # They name objects that are about to go.
            case "retire":
                header.own_objects_only |= transaction.retire.own_objects_only
                header.collection_owed = False
                header.garbage_ms = 0
                header.ClearField("collection")
                self._unlist([pack.name for pack in self.packs_with_status(pb.Pack.CONDEMNED)], time_ms)
            case "abort":
                header.collection_owed = not transaction.abort.not_worthwhile
                if transaction.abort.no_garbage:
                    header.own_objects_only = True
                    header.garbage_ms = 0
                header.ClearField("collection")
                self._change_status(pb.Pack.SEALED, pb.Pack.CONDEMNED, to=pb.Pack.ACTIVE)
            case "accelerate":
                self._drop_accelerators(time_ms)
                header.accelerators.CopyFrom(transaction.accelerate)
            case "raise_epoch":
                header.epoch += 1
            case "swept":
                for name in transaction.swept.names:
                    self.unlisted.pop(name, None)

    def _seal(self, seal: pb.Seal, time_ms: int) -> None:
        """Begin a collection: move the retention horizon, and seal every active pack."""
        header = self.header
        header.collection.CopyFrom(pb.Collection(id=seal.id, marked_version=seal.marked_version))
        header.horizon_version = seal.horizon_version
        header.horizon_ms = max(header.horizon_ms, seal.horizon_ms)
        header.sealed_ms = time_ms
        if seal.purges:
            header.purged_version = self.version + 1  # that of this record
        header.ClearField("merges")  # Sealed packs are not merged, so the merges under way are over.
        header.collection_owed = True  # until the collection ends
        if seal.HasField("history_version"):  # Seals of storage formats 1 and 2 lack these three.
            header.history_version = seal.history_version
            header.garbage_ms = seal.garbage_ms
            # The compactor knows nothing of the writes that came between its marking and this record.
            unseen_writes_ms = time_ms if self.version > seal.marked_version else 0
            header.next_garbage_ms = seal.next_garbage_ms or unseen_writes_ms
        self._change_status(pb.Pack.ACTIVE, to=pb.Pack.SEALED)
        # Statuses go with retention, unless a ref is at their commit. That includes every candidate.
        tips = {ref.oid for ref in self.refs.targets.values()} if self.statuses else set()
        self.statuses.drop_through(seal.horizon_version, kept_commits=tips)
        self.queues.drop_results(seal.horizon_version, before_ms=time_ms - IDEMPOTENCY_MS)
        self.landings.drop_through(seal.horizon_version, existing=self.refs.targets)

    def _change_status(self, *statuses: pb.Pack.Status, to: pb.Pack.Status) -> None:
        for shared in self.packs_with_status(*statuses):
            pack = copy_message(shared)
            pack.status = to
            self.packs[pack.name] = pack

    def _unlist(self, names: Iterable[str], time_ms: int) -> None:
        """Take packs out of the manifest, and leave their names for the sweep."""
        for name in names:
            del self.packs[name]
            self.unlisted[name] = time_ms

    def _drop_accelerators(self, time_ms: int) -> None:
        name = self.header.accelerators.name
        if name:
            self.unlisted[name] = time_ms
            self.header.ClearField("accelerators")


def origin_in(commit: pb.Commit, transaction: pb.Transaction) -> pb.Origin:
    """Return who asked for one of a Commit's transactions. It is blank if the Commit does not say."""
    return commit.origins[transaction.origin] if transaction.origin < len(commit.origins) else pb.Origin()


def _take_name(header: pb.Header, taken: pb.Create | pb.Rename, version: int) -> None:
    header.name = taken.name
    header.name_generation = taken.name_generation
    header.settings_version = version


def _lift_lifetime(header: pb.Header) -> None:
    # Any assignment would make `settings` present, and the header unequal to that of an older checkpoint.
    if header.settings.expires_ms:
        header.settings.expires_ms = 0


def _add_former_name(header: pb.Header, held: pb.HeldName, time_ms: int) -> None:
    for former in header.former_names:
        if former.name == held.name and former.generation == held.generation:
            return
    header.former_names.add(name=held.name, generation=held.generation, until_ms=time_ms)
    del header.former_names[:-FORMER_NAMES_MAX]


def add_past_tip(tips: PastTips, oid: bytes) -> PastTips:
    """Add a past tip, and thin out the older ones so that their number grows only logarithmically.

    It keeps the first, the newest few, and two for each doubling of age.
    """
    new_serial = tips[-1][0] + 1 if tips else 0
    kept = []
    for serial, old_oid in tips:
        # The rounder a serial number is in binary, the longer its tip stays.
        lowest_set_bit = serial & -serial
        lifetime = max(4 * lowest_set_bit, _RECENT_TIPS)
        if serial == 0 or new_serial - serial < lifetime:
            kept.append((serial, old_oid))
    return (*kept, (new_serial, oid))


def idempotency_record(transaction: pb.Transaction, version: int, time_ms: int) -> pb.IdempotencyKey:
    """Return what is stored of an accepted transaction, so that a repeat of it gets the same response."""
    # A change that joins a merge queue has no commit on the branch yet.
    moves_a_ref = transaction.updates and not transaction.HasField("queue")
    return pb.IdempotencyKey(
        key=transaction.idempotency_key,
        version=version,
        time_ms=time_ms,
        oid=transaction.updates[0].new if moves_a_ref else b"",
        digest=transaction.idempotency_digest,
    )


def status_record(commit: pb.Commit, transaction: pb.Transaction, version: int, time_ms: int) -> pb.Status:
    """Return the status that an accepted transaction sets, with who set it and when."""
    status = copy_message(transaction.status)
    status.actor = origin_in(commit, transaction).actor
    status.version = version
    status.time_ms = time_ms
    return status


def pack_name(epoch: int, unique: str) -> str:
    """Name a new pack. The name carries the epoch, and only in that epoch can the pack be listed."""
    return f"{epoch:06d}-{unique}"


def pack_epoch(name: str) -> int:
    """Return the epoch that a name from `pack_name` carries."""
    return int(name.partition("-")[0])
