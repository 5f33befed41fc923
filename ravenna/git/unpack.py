"""Read a pack that is not trusted: inflate every entry, resolve every delta and compute every oid.

    "PACK"  version  count    four bytes each; the numbers are big-endian
    entries                   see `entries.py`
    trailer                   the hash of all of the above

A few bytes of a hostile pack can stand for gigabytes, so every size is checked before anything of that size
is made. The work has up to three passes:

1. Scan the entries in order. A whole object is hashed at once. A delta is only measured, and then waits for
its base, which may come later or be a delta itself.
2. From each whole object, resolve the deltas that wait for it, depth first.
3. If deltas still wait, the pack is thin. Ask the caller for their bases, and resolve from those.

Contents are not kept unless the caller asks for that. One that is needed again is rebuilt from the pack.
"""

import enum
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import entries
from ravenna.git.entries import CHUNK_BYTES, PACK_HEADER_BYTES, BadEntry, Buffer, Entry, TooLarge, Truncated
from ravenna.git.hashes import BLOB, SHA256, TYPE_NAMES, ObjectFormat, content_digest
from ravenna.git.packindex import Row
from ravenna.limits import Limits
from ravenna.units import size_text

ObjectCallback = Callable[[bytes, int, bytes], None]  # given an object's oid, type and content
ReadBase = Callable[[bytes], tuple[int, bytes] | None]  # gives a stored object's type and content, or None

_PACK_VERSIONS = (2, 3)  # Git reads both, and they have the same layout.
_OUTSIDE_PACK = -1  # in place of an offset, for a base that the caller supplied
_OBJECT_WORK_BYTES = 1024  # what an object counts for in reports of progress, besides its content


class ReadBudget(NamedTuple):
    """How much a job may read where it runs. Past it, `TooLarge` tells the caller to do the job elsewhere."""

    objects: int
    inflated_bytes: int


class Keep(enum.Enum):
    """What an `Unpacker` keeps of each object. With a digest or content, it notices oids that collide."""

    NOTHING = enum.auto()
    DIGEST = enum.auto()  # its `content_digest`
    CONTENT = enum.auto()


class MissingBase(InvalidArgument):
    """A thin pack has a delta on an object that the repository lacks."""


def collision(oid: bytes) -> InvalidArgument:
    """The refusal of an object whose oid is that of another object with other content."""
    return InvalidArgument(f"hash collision: another object already has the id {oid.hex()}")


class _Item:
    """What is known so far of one entry of the pack, or of one base from outside it."""

    __slots__ = (
        "base",
        "end",
        "kept",
        "object_type",
        "offset",
        "oid",
        "result_size",
        "size",
        "start",
        "weight",
    )

    def __init__(self, offset: int, start: int, entry_type: int, size: int) -> None:
        self.offset = offset  # of the entry's header, or _OUTSIDE_PACK
        self.start = start  # of its zlib stream
        self.end = start  # of the entry, once it has been scanned
        self.object_type = entry_type  # A delta gets its base's object type when it is resolved.
        self.size = size  # of the inflated stream
        self.result_size = size  # of the object, which for a delta differs
        self.oid = b""  # empty until it is known
        self.kept = b""  # what `Keep` asks for
        self.base: _Item | None = None
        self.weight = 1  # counts itself and the deltas that are known to rest on it


def object_count(head: Buffer, limits: Limits) -> int:
    """Check a pack's header, given at least its first bytes, and return how many objects it declares.

    Raises `InvalidArgument` and `LimitExceeded`.
    """
    if not head:
        raise InvalidArgument("the push ends before its pack")
    if not entries.PACK_SIGNATURE.startswith(head[:4]):
        raise InvalidArgument("corrupt pack: it does not start with PACK")
    if len(head) < PACK_HEADER_BYTES:
        raise InvalidArgument("truncated pack: it ends inside its header")
    version, count = struct.unpack(">II", head[4:PACK_HEADER_BYTES])
    if version not in _PACK_VERSIONS:
        raise InvalidArgument(f"corrupt pack: unknown version {version}")
    if count > limits.push.pack_objects_max:
        raise LimitExceeded(f"the pack has {count} objects, over the limit of {limits.push.pack_objects_max}")
    return int(count)


class Unpacker:
    """Reads one pack. Call `read`; if `missing_bases` then names any, call `complete`.

    Both raise `InvalidArgument` for a corrupt pack, `LimitExceeded` past `limits`, and `TooLarge` past
    `budget`.

    - `visit` is called once for each commit, tree and tag, also for a base from outside the pack.
    - `visit_blob` is the same for blobs, but may not be called for a large one.
    - `worked` is told of each amount of bytes handled, so that a long job can show that it is alive.
    """

    def __init__(
        self,
        data: Buffer,
        format: ObjectFormat,
        limits: Limits,
        visit: ObjectCallback,
        budget: ReadBudget | None = None,
        worked: Callable[[int], None] | None = None,
        keep: Keep = Keep.NOTHING,
        visit_blob: ObjectCallback | None = None,
    ) -> None:
        self._keep = keep
        self._data = data
        self._format = format
        self._limits = limits
        self._visit = visit
        self._visit_blob = visit_blob
        self._budget = budget
        self._worked = worked
        self._inflated_bytes = 0
        proportional_bytes = limits.push.inflated_ratio_max * len(data)
        self._inflated_bytes_max = limits.push.inflated_free_bytes + proportional_bytes
        self._budget_bytes = budget.inflated_bytes if budget else self._inflated_bytes_max
        self._count = 0  # of entries, as the header declares
        # The deltas that are not resolved yet, by the offset or the oid of their base.
        self._waiting: defaultdict[int | bytes, list[_Item]] = defaultdict(list)
        self._read_base: ReadBase | None = None
        # The first copy of each object, each after its delta base.
        self.objects: dict[bytes, _Item] = {}

    def read(self) -> None:
        """Scan the pack, and resolve every delta whose chain of bases is all inside it."""
        items = self._scan()
        if not self._waiting:
            return
        # This includes second copies of an object, since a delta may name one by its offset.
        whole_items = [item for item in items if item.oid]
        for item in whole_items:
            deltas = self._take_deltas(item)
            if deltas:
                self._resolve(item, self._content(item), deltas)

    def missing_bases(self) -> list[bytes]:
        """The oids that unresolved deltas name as their bases.

        Some of these may be in the pack after all, as deltas on the others.
        """
        return [base for base in self._waiting if isinstance(base, bytes)]

    def complete(self, read_base: ReadBase) -> None:
        """Resolve a thin pack. The bases that it needs join `objects`.

        Raises `MissingBase`, but only after `read_base` has been asked for every base.
        """
        self._read_base = read_base
        for oid in self.missing_bases():
            if oid not in self._waiting:  # It has turned up as the result of a delta on an earlier base.
                continue
            found = read_base(oid)
            if not found:
                continue
            object_type, content = found
            item = _Item(_OUTSIDE_PACK, _OUTSIDE_PACK, object_type, len(content))
            self._account(len(content))
            self._add_object(item, oid, content)
            self._resolve(item, content, self._take_deltas(item))
        missing = self.missing_bases()
        if missing:
            raise MissingBase(f"missing delta base {missing[0].hex()}: fetch, then push again")

    @property
    def pristine(self) -> bool:
        """Whether the pack can be kept as it came: it was not thin, and holds no object twice."""
        return self._read_base is None and not self.has_duplicates

    @property
    def has_duplicates(self) -> bool:
        """Whether the pack holds some object twice. It is meaningful only for a pack that is not thin."""
        return len(self.objects) != self._count

    def rows(self) -> Iterator[Row]:
        """The rows of the pack's index, in no particular order. The pack must be `pristine`."""
        for item in self.objects.values():
            crc = 0
            for at in range(item.offset, item.end, CHUNK_BYTES):
                chunk = self._data[at : min(at + CHUNK_BYTES, item.end)]
                crc = zlib.crc32(chunk, crc)
                if self._worked:
                    self._worked(len(chunk))
            yield item.oid, item.offset, crc, item.object_type

    def entries(self, without: Container[bytes] = ()) -> Iterator[Entry]:
        """The entries for a new pack: each object once but for those `without`, and each delta after its
        base.

        A base from outside the pack is given whole.
        """
        data = self._data
        for oid, item in self.objects.items():
            if oid in without:
                continue
            if item.base:
                yield Entry(oid, item.object_type, item.base.oid, item.size, data, item.start, item.end)
            elif item.offset == _OUTSIDE_PACK:
                yield entries.whole_entry(oid, item.object_type, self._content(item))
            else:  # The usual case, for which a named tuple's own constructor is slow.
                yield tuple.__new__(Entry, (oid, item.object_type, None, 0, data, item.offset, item.end))

    def content(self, oid: bytes, bytes_max: int) -> bytes:
        """Rebuild the content of one of `objects`. Raises `TooLarge` if it is over `bytes_max`."""
        item = self.objects[oid]
        if item.result_size > bytes_max:
            raise TooLarge
        return self._content(item)

    def _scan(self) -> Iterable[_Item]:
        """Make the first pass, and return an item for each entry, in the pack's order."""
        self._count = object_count(self._data, self._limits)
        if self._budget and self._count > self._budget.objects:
            raise TooLarge
        by_offset: dict[int, _Item] = {}
        end = self._scan_entries(by_offset)
        self._check_trailer(end)
        if self._waiting:
            # An OFS_DELTA comes after its base, so going backwards each weight is final before it is added.
            for item in reversed(by_offset.values()):
                if item.base:
                    item.base.weight += item.weight
        return by_offset.values()

    def _scan_entries(self, by_offset: dict[int, _Item]) -> int:
        """Fill `by_offset` with an item for each entry, and return where the last one ends."""
        # The loop may run millions of times, so what it uses is looked up once.
        data = self._data
        oid_bytes = self._format.oid_bytes
        oid_of = self._format.oid
        read_header = entries.read_header
        inflate = entries.inflate
        always_allowed_bytes = self._limits.push.metadata_object_bytes_max

        trailer_at = len(data) - oid_bytes
        offset = PACK_HEADER_BYTES
        try:
            for _ in range(self._count):
                if offset >= trailer_at:
                    raise Truncated
                entry_type, size, base, start = read_header(data, offset, oid_bytes)
                item = _Item(offset, start, entry_type, size)
                by_offset[offset] = item
                if base is None:
                    if size > always_allowed_bytes:
                        self._check_size(entry_type, size)
                    self._account(size)
                    if entry_type == BLOB and size > CHUNK_BYTES and self._keep is not Keep.CONTENT:
                        self._scan_large_blob(item)
                    else:
                        content, item.end = inflate(data, start, size)
                        self._add_object(item, oid_of(entry_type, content), content)
                else:
                    if isinstance(base, int):
                        if base not in by_offset:
                            raise BadEntry("its delta base is not the start of an entry")
                        item.base = by_offset[base]
                    self._scan_delta(item)
                    self._waiting[base].append(item)
                offset = item.end
        except Truncated:
            raise InvalidArgument(f"truncated pack: it ends before its {self._count} objects do") from None
        except BadEntry as problem:
            raise _corrupt(offset, problem) from None
        return offset

    def _scan_large_blob(self, item: _Item) -> None:
        """Hash a blob a chunk at a time, so that it is never in memory whole."""
        hasher = self._format.object_hasher(BLOB, item.size)
        digester = SHA256.object_hasher(BLOB, item.size) if self._keep is Keep.DIGEST else None
        for chunk, end in entries.inflate_chunks(self._data, item.start, item.size):
            item.end = end
            hasher.update(chunk)
            if digester:
                digester.update(chunk)
            if self._worked:
                self._worked(CHUNK_BYTES)
        item.oid = hasher.digest()
        item.kept = digester.digest() if digester else b""
        self._record(item)

    def _scan_delta(self, item: _Item) -> None:
        """Check what a delta will cost, before any is applied."""
        limits = self._limits.push
        self._check_delta_size(item.size)
        self._account(item.size)
        delta, item.end = entries.inflate(self._data, item.start, item.size)
        base_size, item.result_size, _ = entries.delta_sizes(delta)
        self._check_delta_size(max(base_size, item.result_size))
        input_bytes = base_size + item.size
        if item.result_size > limits.delta_growth_free_bytes + limits.delta_growth_max * input_bytes:
            raise LimitExceeded(
                f"a delta would inflate {size_text(input_bytes)} to "
                f"{size_text(item.result_size)}, over the limit of {limits.delta_growth_max} times"
            )
        self._account(item.result_size)

    def _check_trailer(self, end: int) -> None:
        """Require that the entries, which stop at `end`, are followed by their checksum and nothing else."""
        data = self._data
        extra_bytes = len(data) - end - self._format.oid_bytes
        if extra_bytes < 0:
            raise InvalidArgument("truncated pack: it ends inside its checksum")
        hasher = self._format.hasher(b"")
        for at in range(0, end, CHUNK_BYTES):
            hasher.update(data[at : min(at + CHUNK_BYTES, end)])
            if self._worked:
                self._worked(CHUNK_BYTES)
        if hasher.digest() != data[end : end + self._format.oid_bytes]:
            raise InvalidArgument("corrupt pack: its checksum does not match")
        if extra_bytes:
            raise InvalidArgument(f"corrupt pack: {extra_bytes} bytes follow its checksum")

    def _take_deltas(self, item: _Item) -> list[_Item]:
        """Remove and return the deltas that wait for an object.

        The heaviest comes first, so it is resolved last, when the object can be let go. That keeps the number
        of bases in memory near the logarithm of their count.
        """
        deltas = self._waiting.pop(item.offset, []) + self._waiting.pop(item.oid, [])
        if len(deltas) > 1:
            deltas.sort(key=lambda delta: -delta.weight)
        return deltas

    def _resolve(self, root: _Item, content: bytes, deltas: list[_Item]) -> None:
        """Resolve these deltas on `root`, whose content is given, and all that rest on them in turn."""
        limits = self._limits.push
        object_type = root.object_type
        # The bases that still have deltas to resolve, each with its content, those deltas and their depth.
        stack = [(root, content, deltas, 1)]
        held_bytes = len(content)
        while stack:
            base, content, siblings, depth = stack[-1]
            item = siblings.pop()
            if not siblings:
                stack.pop()
                held_bytes -= len(content)
            if depth > limits.delta_depth_max:
                raise LimitExceeded(f"a delta chain is deeper than the limit of {limits.delta_depth_max}")
            self._check_size(object_type, item.result_size)

            item.base = base
            item.object_type = object_type
            content = self._apply(item, content)  # One name for both, so that a finished base is freed.
            self._add_object(item, self._format.oid(object_type, content), content)

            children = self._take_deltas(item)
            if children:
                stack.append((item, content, children, depth + 1))
                held_bytes += len(content)
                if held_bytes > limits.delta_bases_held_bytes_max:
                    limit = size_text(limits.delta_bases_held_bytes_max)
                    raise LimitExceeded(f"the pack's deltas need over the limit of {limit} of memory")

    def _apply(self, item: _Item, base: bytes) -> bytes:
        """Apply the delta of an item to its base's content."""
        try:
            delta, _ = entries.inflate(self._data, item.start, item.size)
            return entries.apply_delta(base, delta)
        except BadEntry as problem:
            raise _corrupt(item.offset, problem) from None

    def _content(self, item: _Item) -> bytes:
        """Rebuild a resolved item's content, from the whole object at the end of its chain."""
        chain = []
        while item.base:
            chain.append(item)
            item = item.base
        if item.offset == _OUTSIDE_PACK:
            assert self._read_base
            found = self._read_base(item.oid)
            assert found
            content = found[1]
        else:
            self._check_delta_size(item.size)
            content, _ = entries.inflate(self._data, item.start, item.size)
        for delta in reversed(chain):
            content = self._apply(delta, content)
        return content

    def _add_object(self, item: _Item, oid: bytes, content: bytes) -> None:
        """Give an item its oid, keep what is asked for, and visit the object if it is new."""
        item.oid = oid
        if self._keep is Keep.CONTENT:
            item.kept = content
        elif self._keep is Keep.DIGEST:
            item.kept = content_digest(item.object_type, content)
        visit = self._visit_blob if item.object_type == BLOB else self._visit
        is_first_copy = self._record(item)
        if is_first_copy and visit:
            visit(oid, item.object_type, content)
        if self._worked:
            self._worked(len(content) + _OBJECT_WORK_BYTES)

    def _record(self, item: _Item) -> bool:
        """Add an item to `objects` if it is its object's first copy, and say whether it is."""
        first = self.objects.setdefault(item.oid, item)
        if first is not item and (first.object_type, first.kept) != (item.object_type, item.kept):
            raise collision(item.oid)
        return first is item

    def _account(self, size: int) -> None:
        """Count bytes that are about to be made against the pack's limit and the caller's budget."""
        self._inflated_bytes += size
        if self._inflated_bytes > self._inflated_bytes_max:
            raise LimitExceeded(f"the pack inflates past its limit of {size_text(self._inflated_bytes_max)}")
        if self._inflated_bytes > self._budget_bytes:
            raise TooLarge

    def _check_size(self, object_type: int, size: int) -> None:
        limits = self._limits.push
        limit = limits.file_bytes_max if object_type == BLOB else limits.metadata_object_bytes_max
        if size > limit:
            name = TYPE_NAMES[object_type].decode()
            raise LimitExceeded(f"a {name} of {size_text(size)} is over the size limit of {size_text(limit)}")

    def _check_delta_size(self, size: int) -> None:
        """Bound a delta, its base or its result, each of which must be in memory whole."""
        limit = self._limits.push.delta_object_bytes_max
        if size > limit:
            raise LimitExceeded(
                f"a delta involves an object of {size_text(size)}, over the size limit of {size_text(limit)}"
            )


def _corrupt(offset: int, problem: BadEntry) -> InvalidArgument:
    return InvalidArgument(f"corrupt pack: the entry at offset {offset}: {problem}")
