"""Read a pack that no one has vouched for: inflate, resolve and name every object, under limits."""

import enum
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import entries
from ravenna.git.entries import CHUNK_BYTES, PACK_HEADER_BYTES, BadEntry, Buffer, Entry, TooLarge, Truncated
from ravenna.git.hashes import BLOB, KIND_NAMES, SHA256, ObjectFormat, content_digest
from ravenna.git.packindex import Row
from ravenna.limits import Limits, size_text

ObjectCallback = Callable[[bytes, int, bytes], None]  # given the id, kind and content of all but blobs
ReadBase = Callable[[bytes], tuple[int, bytes] | None]


class ReadBudget(NamedTuple):
    """The work that the caller will do here. Past it, `TooLarge` sends the pack elsewhere."""

    objects: int
    inflated_bytes: int


class Keep(enum.Enum):
    """What an `Unpacker` keeps of each object. With either, it notices ids that collide within the pack."""

    NOTHING = enum.auto()
    DIGEST = enum.auto()  # its `content_digest`
    CONTENT = enum.auto()


class MissingBase(InvalidArgument):
    """A thin pack has a delta on an object that the repository lacks."""


def collision(oid: bytes) -> InvalidArgument:
    return InvalidArgument(f"hash collision: another object already has the id {oid.hex()}")


class _Item:
    __slots__ = ("base", "end", "kept", "kind", "offset", "oid", "result_size", "size", "start", "weight")

    def __init__(self, offset: int, start: int, kind: int, size: int) -> None:
        self.offset = offset  # negative for a base from outside the pack
        self.start = self.end = start
        self.kind = kind
        self.size = self.result_size = size
        self.oid = b""
        self.kept = b""
        self.base: _Item | None = None
        self.weight = 1  # itself and the deltas known to rest on it


def object_count(head: Buffer, limits: Limits) -> int:
    """Check the first bytes of a pack."""
    if not head:
        raise InvalidArgument("the push ends before its pack")
    if not b"PACK".startswith(head[:4]):
        raise InvalidArgument("corrupt pack: it does not start with PACK")
    if len(head) < PACK_HEADER_BYTES:
        raise InvalidArgument("truncated pack: it ends inside its header")
    version, count = struct.unpack(">II", head[4:PACK_HEADER_BYTES])
    if version not in (2, 3):
        raise InvalidArgument(f"corrupt pack: unknown version {version}")
    if count > limits.push.pack_objects_max:
        raise LimitExceeded(f"the pack has {count} objects, over the limit of {limits.push.pack_objects_max}")
    return int(count)


class Unpacker:
    """Call `read`; if `missing_bases` then names any, call `complete`.

    `worked` is told of each amount of bytes handled, so that a long job can show that it is alive.
    `visit_blob` is for blobs what `visit` is for the rest, but may not get the content of a large one.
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
        self._inflated_bytes_max = limits.push.inflated_free_bytes + limits.push.inflated_ratio_max * len(
            data
        )
        self._budget_bytes = budget.inflated_bytes if budget else self._inflated_bytes_max
        self._count = 0
        self._waiting: defaultdict[int | bytes, list[_Item]] = defaultdict(list)  # by base offset or id
        self._read_base: ReadBase | None = None
        # The first copy of each object, each after its delta base.
        self.objects: dict[bytes, _Item] = {}

    def read(self) -> None:
        items = self._scan()
        if self._waiting:
            # Second copies of an object too, since a delta may name one by its offset.
            for item in [item for item in items if item.oid]:
                if deltas := self._take_deltas(item):
                    self._resolve(item, self._content(item), deltas)

    def missing_bases(self) -> list[bytes]:
        """Some of these may be in the pack after all, as deltas on the others."""
        return [base for base in self._waiting if isinstance(base, bytes)]

    def complete(self, read_base: ReadBase) -> None:
        """Resolve a thin pack. The bases that it needs become part of it."""
        self._read_base = read_base
        for oid in self.missing_bases():
            if oid in self._waiting and (found := read_base(oid)):
                kind, content = found
                item = _Item(-1, -1, kind, len(content))
                self._account(len(content))
                self._name(item, oid, content)
                self._resolve(item, content, self._take_deltas(item))
        if missing := self.missing_bases():
            raise MissingBase(f"missing delta base {missing[0].hex()}: fetch, then push again")

    @property
    def pristine(self) -> bool:
        """Whether the pack can be kept as it came: it was not thin, and holds no object twice."""
        return self._read_base is None and not self.has_duplicates

    @property
    def has_duplicates(self) -> bool:
        """For a pack that is not thin."""
        return len(self.objects) != self._count

    def rows(self) -> Iterator[Row]:
        """For the index of a pristine pack."""
        for item in self.objects.values():
            crc = 0
            for at in range(item.offset, item.end, CHUNK_BYTES):
                chunk = self._data[at : min(at + CHUNK_BYTES, item.end)]
                crc = zlib.crc32(chunk, crc)
                if self._worked:
                    self._worked(len(chunk))
            yield item.oid, item.offset, crc, item.kind

    def entries(self, without: Container[bytes] = ()) -> Iterator[Entry]:
        """Each object once, and each delta after its base. An outside base is given whole."""
        data = self._data
        for oid, item in self.objects.items():
            if oid in without:
                continue
            if item.base:
                yield Entry(oid, item.kind, item.base.oid, item.size, data, item.start, item.end)
            elif item.offset < 0:
                yield entries.whole_entry(oid, item.kind, self._content(item))
            else:  # The usual case, for which a named tuple's own constructor is slow.
                yield tuple.__new__(Entry, (oid, item.kind, None, 0, data, item.offset, item.end))

    def content(self, oid: bytes, bytes_max: int) -> bytes:
        item = self.objects[oid]
        if item.result_size > bytes_max:
            raise TooLarge
        return self._content(item)

    def _scan(self) -> Iterable[_Item]:
        data, format = self._data, self._format
        self._count = object_count(data, self._limits)
        if self._budget and self._count > self._budget.objects:
            raise TooLarge
        by_offset: dict[int, _Item] = {}
        offset, last = PACK_HEADER_BYTES, len(data) - format.oid_bytes
        read_header, inflate, oid_of, oid_bytes = (
            entries.read_header,
            entries.inflate,
            format.oid,
            format.oid_bytes,
        )
        checked_bytes_min = self._limits.push.metadata_object_bytes_max
        try:
            for _ in range(self._count):
                if offset >= last:
                    raise Truncated
                kind, size, base, start = read_header(data, offset, oid_bytes)
                item = by_offset[offset] = _Item(offset, start, kind, size)
                if base is None:
                    if size > checked_bytes_min:
                        self._check_size(kind, size)
                    self._account(size)
                    if kind == BLOB and size > CHUNK_BYTES and self._keep is not Keep.CONTENT:
                        self._scan_large_blob(item)
                    else:
                        content, item.end = inflate(data, start, size)
                        self._name(item, oid_of(kind, content), content)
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
        self._check_trailer(offset)
        if self._waiting:
            for item in reversed(by_offset.values()):
                if item.base:
                    item.base.weight += item.weight
        return by_offset.values()

    def _scan_large_blob(self, item: _Item) -> None:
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
        limits = self._limits
        self._check_delta_size(item.size)
        self._account(item.size)
        delta, item.end = entries.inflate(self._data, item.start, item.size)
        base_size, item.result_size, _ = entries.delta_sizes(delta)
        self._check_delta_size(max(base_size, item.result_size))
        if item.result_size > limits.push.delta_growth_free_bytes + limits.push.delta_growth_max * (
            base_size + item.size
        ):
            raise LimitExceeded(
                f"a delta would inflate {size_text(base_size + item.size)} to "
                f"{size_text(item.result_size)}, over the limit of {limits.push.delta_growth_max} times"
            )
        self._account(item.result_size)

    def _check_trailer(self, end: int) -> None:
        data, extra = self._data, len(self._data) - end - self._format.oid_bytes
        if extra < 0:
            raise InvalidArgument("truncated pack: it ends inside its checksum")
        hasher = self._format.hasher(b"")
        for at in range(0, end, CHUNK_BYTES):
            hasher.update(data[at : min(at + CHUNK_BYTES, end)])
            if self._worked:
                self._worked(CHUNK_BYTES)
        if hasher.digest() != data[end : end + self._format.oid_bytes]:
            raise InvalidArgument("corrupt pack: its checksum does not match")
        if extra:
            raise InvalidArgument(f"corrupt pack: {extra} bytes follow its checksum")

    def _take_deltas(self, item: _Item) -> list[_Item]:
        """The deltas on an object. The heaviest comes first, so it is resolved last, when the object
        can be let go: that keeps the number of bases in memory near the logarithm of their count."""
        deltas = self._waiting.pop(item.offset, []) + self._waiting.pop(item.oid, [])
        if len(deltas) > 1:
            deltas.sort(key=lambda delta: -delta.weight)
        return deltas

    def _resolve(self, root: _Item, content: bytes, deltas: list[_Item]) -> None:
        limits, kind = self._limits, root.kind
        stack, held_bytes = [(root, content, deltas, 1)], len(content)
        while stack:
            base, content, deltas, depth = stack[-1]
            item = deltas.pop()
            if not deltas:
                stack.pop()
                held_bytes -= len(content)
            if depth > limits.push.delta_depth_max:
                raise LimitExceeded(
                    f"a delta chain is deeper than the limit of {limits.push.delta_depth_max}"
                )
            self._check_size(kind, item.result_size)
            item.base, item.kind = base, kind
            content = self._apply(item, content)
            self._name(item, self._format.oid(kind, content), content)
            if deltas := self._take_deltas(item):
                stack.append((item, content, deltas, depth + 1))
                if (held_bytes := held_bytes + len(content)) > limits.push.delta_bases_held_bytes_max:
                    limit = size_text(limits.push.delta_bases_held_bytes_max)
                    raise LimitExceeded(f"the pack's deltas need over the limit of {limit} of memory")

    def _apply(self, item: _Item, base: bytes) -> bytes:
        try:
            return entries.apply_delta(base, entries.inflate(self._data, item.start, item.size)[0])
        except BadEntry as problem:
            raise _corrupt(item.offset, problem) from None

    def _content(self, item: _Item) -> bytes:
        chain = []
        while item.base:
            chain.append(item)
            item = item.base
        if item.offset < 0:
            found = self._read_base and self._read_base(item.oid)
            assert found
            content = found[1]
        else:
            self._check_delta_size(item.size)
            content = entries.inflate(self._data, item.start, item.size)[0]
        for delta in reversed(chain):
            content = self._apply(delta, content)
        return content

    def _name(self, item: _Item, oid: bytes, content: bytes) -> None:
        item.oid = oid
        if self._keep is Keep.CONTENT:
            item.kept = content
        elif self._keep is Keep.DIGEST:
            item.kept = content_digest(item.kind, content)
        visit = self._visit_blob if item.kind == BLOB else self._visit
        if self._record(item) and visit:
            visit(oid, item.kind, content)
        if self._worked:
            self._worked(len(content) + 1024)

    def _record(self, item: _Item) -> bool:
        """Whether this is the object's first copy."""
        first = self.objects.setdefault(item.oid, item)
        if first is not item and (first.kind, first.kept) != (item.kind, item.kept):
            raise collision(item.oid)
        return first is item

    def _account(self, size: int) -> None:
        self._inflated_bytes += size
        if self._inflated_bytes > self._inflated_bytes_max:
            raise LimitExceeded(f"the pack inflates past its limit of {size_text(self._inflated_bytes_max)}")
        if self._inflated_bytes > self._budget_bytes:
            raise TooLarge

    def _check_size(self, kind: int, size: int) -> None:
        limit = (
            self._limits.push.file_bytes_max if kind == BLOB else self._limits.push.metadata_object_bytes_max
        )
        if size > limit:
            name = KIND_NAMES[kind].decode()
            raise LimitExceeded(f"a {name} of {size_text(size)} is over the size limit of {size_text(limit)}")

    def _check_delta_size(self, size: int) -> None:
        if size > (limit := self._limits.push.delta_object_bytes_max):
            raise LimitExceeded(
                f"a delta involves an object of {size_text(size)}, over the size limit of {size_text(limit)}"
            )


def _corrupt(offset: int, problem: BadEntry) -> InvalidArgument:
    return InvalidArgument(f"corrupt pack: the entry at offset {offset}: {problem}")
