"""The commits and trees that one job reads, and the objects that it creates before any is stored."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, TypeVarTuple, cast

from ravenna.concurrency.lru import LruCache
from ravenna.errors import LimitExceeded
from ravenna.git import entries, packfile
from ravenna.git.commits import CommitHints, CommitText
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TREE, ObjectFormat
from ravenna.git.large_trees import LARGE_TREE_BYTES_MIN, LargeTree, is_ordered, parse_ordered_tree
from ravenna.git.links import Commit, parse_commit
from ravenna.git.packfile import WrittenPack, pack_of
from ravenna.git.tree_deltas import tree_delta
from ravenna.git.trees import DIRECTORY, Path, Tree, TreeEntry
from ravenna.git.unpack import ReadBudget
from ravenna.packs.ranks import RankedObject
from ravenna.packs.read.reader import ObjectReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import GIB, KIB, MIB, size_text

T = TypeVar("T")
Args = TypeVarTuple("Args")

# The most that one call of the API, or one landing, may read in process.
READ_BUDGET = ReadBudget(objects=250_000, inflated_bytes=2 * GIB)

# The cost of work is estimated as a *weight*: the bytes of a tree that could be parsed in the same time.
_WEIGHT_ON_LOOP_BYTES_MAX = 128 * KIB
_COMPRESSION_WEIGHT = 8  # for each byte
_HASHED_BYTES_PER_WEIGHT = 8
TREE_ENTRY_WEIGHT_BYTES = 64  # for each entry of two trees that are compared
_COPIED_ENTRY_WEIGHT_BYTES = 32  # for each entry of a tree that is edited
_EDITED_ENTRY_WEIGHT_BYTES = 256  # for each change to it

_PACK_ENTRY_OVERHEAD_BYTES = 32  # ample for an entry's header and its zlib framing
_PARSED_BYTES_MAX = 32 * MIB
_PARSED_TREE_GROWTH = 6  # A parsed tree takes about this many times the memory of its content.
_LARGE_TREES_MAX = 3  # as many as a three-way merge compares
_FASTEST_COMPRESSION = 1
_DELTA_TREE_BYTES_MIN = 4 * KIB  # For a smaller tree, a delta saves too little to be worth reading its base.
# Only a pack that is checked in memory keeps its deltas. A landing's may have two trees, and their two bases.
_TREES_CHECKED_TOGETHER = 4

# Whether each large tree is in order, by repository and oid. Finding that out costs more than using the tree.
_order_of_trees: LruCache[tuple[str, bytes], bool] = LruCache(4096)


class PushedObject(NamedTuple):
    """An object that was pushed for a landing. It has been checked, and is not yet stored."""

    object_type: int
    content: bytes
    pack_entry: bytes  # as it came, so perhaps a delta


class CreatedObject(NamedTuple):
    """An object that the server has made, and has not yet stored."""

    object_type: int
    content: bytes


class Savepoint(NamedTuple):
    """How many unstored objects an `ObjectGraph` held at some moment."""

    created: int
    pushed: int


class ObjectGraph:
    """A repository's objects as one job sees them: those that are stored, and the job's own on top.

    A job is one call of the API, or one batch of landings. Its own objects, pushed or created, are only in
    memory until it hands `thin_pack` to the write pipeline.

    Any read raises `TooLarge` once `reader` has used up its budget, or if the object is too large to read
    in process.
    """

    def __init__(self, repository: Repository, runtime: Runtime) -> None:
        self.format = repository.format
        self.reader = ObjectReader(repository.locator, READ_BUDGET)
        self.empty_tree = self.format.empty_tree
        self.created: dict[bytes, CreatedObject] = {}
        self.created_bytes = 0
        self.pushed: dict[bytes, PushedObject] = {}
        self._earlier_versions: dict[bytes, bytes] = {}  # of created trees: the bases for their deltas
        self._repository = repository
        self._locator = repository.locator
        self._runtime = runtime
        self._parsed: LruCache[bytes, Commit | Tree] = LruCache.of_bytes(_PARSED_BYTES_MAX)
        # The last few trees that are too large for that cache.
        self._large_trees: LruCache[bytes, Tree] = LruCache(_LARGE_TREES_MAX)
        self._last_hints: tuple[bytes, CommitHints | None] = (b"", None)  # A landing asks twice in a row.

    @property
    def accepts_flaws(self) -> bool:
        """Whether the repository's admin has accepted any flawed object."""
        return bool(self._repository.state.header.settings.accepted_objects)

    # Reading

    async def object_type(self, oid: bytes) -> int:
        """Return an object's type, or zero if there is no such object."""
        if oid in self.pushed:
            return self.pushed[oid].object_type
        if oid == self.empty_tree:  # Git knows it too, stored or not.
            return TREE
        if oid in self.created:
            return self.created[oid].object_type
        return await self.reader.object_type(oid)

    async def read(self, oid: bytes) -> bytes:
        """Return an object's content. Raises `ObjectMissing`."""
        if oid in self.created:
            return self.created[oid].content
        if oid in self.pushed:
            return self.pushed[oid].content
        if oid == self.empty_tree:
            return b""
        _, content = await self.reader.read(oid)
        return content

    async def size(self, oid: bytes) -> int:
        """Return the size of an object's content in bytes, however large it is."""
        if oid in self.created or oid in self.pushed:
            return len(await self.read(oid))
        return await self.reader.size(oid)

    async def commit(self, oid: bytes) -> Commit:
        """Return a commit's tree, parents and time. The caller knows the object to be a commit."""
        commit = cast(Commit | None, self._parsed.get(oid))
        if not commit:
            commit = parse_commit(await self.read(oid), self.format)
            self._parsed.put(oid, commit, 0)  # The cache's own overhead for an item covers its size.
        return commit

    async def commit_text(self, oid: bytes) -> CommitText:
        """Return all of a commit's header fields, and its message."""
        return CommitText.parse(await self.read(oid))

    async def hints_of(self, commit: bytes) -> CommitHints:
        """Return what a commit says of its author and of other commits."""
        last_commit, hints = self._last_hints
        if not hints or last_commit != commit:
            hints = CommitHints.parse(await self.read(commit))
            self._last_hints = commit, hints
        return hints

    async def tree_of(self, commit: bytes) -> bytes:
        """Return the oid of a commit's root tree."""
        return (await self.commit(commit)).tree

    async def parents_of(self, commit: bytes) -> tuple[bytes, ...]:
        """Return a commit's parents, in order."""
        return (await self.commit(commit)).parents

    async def tree(self, oid: bytes) -> Tree:
        """Return a parsed tree. The caller knows the object to be a tree."""
        tree = cast(Tree | None, self._parsed.get(oid)) or self._large_trees.get(oid)
        if tree is not None:
            return tree

        shared_trees = self._locator.ranges.large_trees
        shared = shared_trees.get((self._repository.id, oid))
        if shared is not None:
            # It still counts against the budget, which also bounds the work that is done on what was read.
            if self.reader.meter.spend(shared.size_bytes):
                await self.reader.meter.next_turn()
            tree = shared.unparsed_copy()  # The parts that this job parses must go with the job.
            self._cache_tree(oid, tree, shared.size_bytes)
            return tree

        content = await self.read(oid)
        parse = parse_ordered_tree if await self._is_large_and_ordered(oid, content) else Tree
        tree = await self.compute(len(content), parse, content, self.format)
        self._cache_tree(oid, tree, len(content))
        if isinstance(tree, LargeTree) and oid not in self.created and oid not in self.pushed:
            shared_trees.put((self._repository.id, oid), tree.unparsed_copy(), len(content))
        return tree

    async def find(self, root: bytes, path: Path) -> TreeEntry | None:
        """Return the entry at a path below a tree, or None. Symlinks are not followed."""
        entry: TreeEntry | None = TreeEntry(DIRECTORY, root)
        for name in path:
            if not entry or entry.mode != DIRECTORY:
                return None
            tree = await self.tree(entry.oid)
            entry = tree.get(name)
        return entry

    async def root_file(self, root: bytes, name: bytes, bytes_max: int) -> bytes:
        """Return the content of a file such as .mailmap. One that is absent or too large counts as empty."""
        entry = (await self.tree(root)).get(name)
        if not entry or not entry.is_regular_file or await self.size(entry.oid) > bytes_max:
            return b""
        return await self.read(entry.oid)

    def subtree_or_empty(self, entry: TreeEntry | None) -> bytes:
        """Return the oid of the tree that an entry names, or the empty tree if it is not a directory."""
        return entry.oid if entry and entry.mode == DIRECTORY else self.empty_tree

    def new_reader(self, budget: ReadBudget) -> ObjectReader:
        """Return a reader with a budget of its own, for `reading_with`."""
        return ObjectReader(self._locator, budget)

    @contextmanager
    def reading_with(self, reader: ObjectReader) -> Iterator[None]:
        """Read with another reader until the block ends, so that the job's own budget is spared."""
        own_reader, self.reader = self.reader, reader
        try:
            yield
        finally:
            self.reader = own_reader

    # Adding objects

    def add_pushed(self, objects: Mapping[bytes, RankedObject], pack_entries: Mapping[bytes, bytes]) -> None:
        """Add the objects of a pack that has been checked, and is not stored."""
        for oid, (object_type, content, _) in objects.items():
            self.pushed.setdefault(oid, PushedObject(object_type, content, pack_entries[oid]))

    async def add(self, object_type: int, content: bytes) -> bytes:
        """Create an object, and return its oid. Raises `LimitExceeded` if the job has created too much."""
        weight_bytes = len(content) // _HASHED_BYTES_PER_WEIGHT
        oid = await self.compute(weight_bytes, self.format.oid, object_type, content)
        if oid not in self.created:
            self.created[oid] = CreatedObject(object_type, content)
            self.created_bytes += len(content)
            limit = self._runtime.limits.landing.merged_bytes_max
            if self.created_bytes > limit:
                raise LimitExceeded(f"the change makes over the limit of {size_text(limit)} of new objects")
        return oid

    async def add_commit(self, content: bytes, tree: bytes) -> bytes:
        """Create a commit of this tree, and return its oid."""
        if tree == self.empty_tree:  # `edit_tree` does not add it, and every link of a commit must be stored.
            await self.add(TREE, b"")
        return await self.add(COMMIT, content)

    async def edit_tree(self, oid: bytes, changes: Mapping[bytes, TreeEntry | None]) -> bytes:
        """Create a tree that has these entries changed, and return its oid. None removes an entry.

        An empty result is not added, because the caller will mostly drop it from its parent.
        """
        tree = await self.tree(oid)
        changes = {name: entry for name, entry in changes.items() if tree.get(name) != entry}
        if not changes:
            return oid
        weight_bytes = _COPIED_ENTRY_WEIGHT_BYTES * len(tree) + _EDITED_ENTRY_WEIGHT_BYTES * len(changes)
        edited, content = await self.compute(weight_bytes, tree.edited, changes)
        if not content:
            return self.empty_tree
        new_oid = await self.add(TREE, content)
        self._earlier_versions[new_oid] = oid
        if len(content) >= LARGE_TREE_BYTES_MIN:
            _order_of_trees.put((self._repository.id, new_oid), True)
        self._cache_tree(new_oid, edited, len(content))  # The next landing of a batch starts from it.
        return new_oid

    async def note_earlier_version(self, old_root: bytes, new_root: bytes) -> None:
        """Say what a root that `edit_tree` did not make is a version of, so that deltas can be stored."""
        pending = [(old_root, new_root)]
        for old_oid, new_oid in pending:  # The list grows as it is read.
            if new_oid not in self.created or new_oid in self._earlier_versions or old_oid == new_oid:
                continue
            self._earlier_versions[new_oid] = old_oid
            old = await self.tree(old_oid)
            new = await self.tree(new_oid)
            weight_bytes = TREE_ENTRY_WEIGHT_BYTES * (len(old) + len(new))
            for name in await self.compute(weight_bytes, old.names_changed_in, new) & new.subdirectories:
                pending.append((self.subtree_or_empty(old.get(name)), self.subtree_or_empty(new.get(name))))

    def savepoint(self) -> Savepoint:
        """Note which objects have been added so far, for `roll_back`."""
        return Savepoint(len(self.created), len(self.pushed))

    def roll_back(self, savepoint: Savepoint) -> None:
        """Forget the objects that have been added since the savepoint, so that they are not stored."""
        while len(self.created) > savepoint.created:
            oid, newest = self.created.popitem()
            self._earlier_versions.pop(oid, None)
            self.created_bytes -= len(newest.content)
        while len(self.pushed) > savepoint.pushed:
            self.pushed.popitem()

    def keep_created(self, oids: Container[bytes]) -> None:
        """Forget all created objects but these. Earlier savepoints are no longer valid."""
        self.created = {oid: item for oid, item in self.created.items() if oid in oids}
        self.created_bytes = sum(len(item.content) for item in self.created.values())

    # Packing the added objects

    async def thin_pack(self, pushed_oids: Iterable[bytes] = ()) -> bytes:
        """Build a pack for the write pipeline: these pushed objects as they came, and all created ones.

        A large tree is a delta on its earlier version. The pipeline ranks that like any pushed delta, and
        stores the tree whole where the rules of ranks demand it.
        """
        encoded = {oid: self.pushed[oid].pack_entry for oid in pushed_oids}
        whole = {}
        for oid, item in self.created.items():
            if oid in encoded:
                continue
            base = self._earlier_versions.get(oid, b"")
            delta_entry = await self._delta_entry(oid, base, is_base_in_pack=base in encoded or base in whole)
            if delta_entry:
                encoded[oid] = delta_entry
            else:
                whole[oid] = item
        whole_bytes = sum(len(item.content) for item in whole.values())
        weight_bytes = _COMPRESSION_WEIGHT * whole_bytes + sum(map(len, encoded.values()))
        return await self.compute(
            weight_bytes, _build_thin_pack, list(encoded.values()), list(whole.values()), self.format
        )

    async def _delta_entry(self, oid: bytes, base: bytes, is_base_in_pack: bool) -> bytes | None:
        """Encode a created tree as a delta on `base`, or return None if it is to be whole."""
        content = self.created[oid].content
        bytes_max = self._runtime.limits.check.memory_inflated_bytes_max // _TREES_CHECKED_TOGETHER
        if not base or not _DELTA_TREE_BYTES_MIN <= len(content) <= bytes_max:
            return None
        # A stored tree may be the base of its own base, as after a revert, and a pack must have no such loop.
        if await self.reader.object_type(oid):
            return None
        if not is_base_in_pack and not await self.reader.object_type(base):  # It has been rolled back.
            return None
        try:
            base_content = await self.read(base)
        except TooLarge:  # The job has used up its budget.
            return None
        if len(base_content) > bytes_max:
            return None
        return await self.compute(len(content), _encode_tree_delta, base, base_content, content, self.format)

    async def complete_pack(self) -> tuple[bytes, WrittenPack]:
        """Build a pack and its index for C git, with every pushed and created object, and no delta."""
        objects: dict[bytes, PushedObject | CreatedObject] = {**self.pushed, **self.created}
        size_bytes = sum(len(item.content) + _PACK_ENTRY_OVERHEAD_BYTES for item in objects.values())
        weight_bytes = _COMPRESSION_WEIGHT * size_bytes
        return await self.compute(weight_bytes, _build_complete_pack, objects, self.format)

    # Keeping the event loop responsive

    async def compute(self, weight_bytes: int, function: Callable[[*Args], T], *args: *Args) -> T:
        """Call a blocking function: on the event loop if its estimated cost is small, else in a thread."""
        if weight_bytes > _WEIGHT_ON_LOOP_BYTES_MAX:
            return await self._runtime.threads.run(function, *args)
        return function(*args)

    async def _is_large_and_ordered(self, oid: bytes, content: bytes) -> bool:
        if len(content) < LARGE_TREE_BYTES_MIN:
            return False
        key = self._repository.id, oid
        if key not in _order_of_trees:
            _order_of_trees.put(key, await self.compute(len(content), is_ordered, content, self.format))
        return bool(_order_of_trees.get(key))

    def _cache_tree(self, oid: bytes, tree: Tree, content_bytes: int) -> None:
        memory_bytes = _PARSED_TREE_GROWTH * content_bytes
        if memory_bytes <= self._parsed.item_weight_max:
            self._parsed.put(oid, tree, memory_bytes)
        else:
            self._large_trees.replace(oid, tree)


def _encode_tree_delta(base: bytes, old: bytes, new: bytes, format: ObjectFormat) -> bytes | None:
    """Return the entry of a delta from one tree to another, or None if that would save too little."""
    delta = tree_delta(old, new, format)
    return entries.encode_delta(base, delta) if len(delta) < len(new) // 2 else None


def _build_thin_pack(encoded: list[bytes], whole: list[CreatedObject], format: ObjectFormat) -> bytes:
    whole_entries = [
        entries.encode_whole(item.object_type, item.content, _FASTEST_COMPRESSION) for item in whole
    ]
    return pack_of(encoded + whole_entries, format)


def _build_complete_pack(
    objects: Mapping[bytes, PushedObject | CreatedObject], format: ObjectFormat
) -> tuple[bytes, WrittenPack]:
    whole = [entries.whole_entry(oid, item.object_type, item.content) for oid, item in objects.items()]
    return packfile.pack_in_memory(whole, format)
