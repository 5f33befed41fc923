"""The commits and trees that one job reads, and the objects that it makes before any is stored."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import LimitExceeded
from ravenna.git import entries, packfile
from ravenna.git.commits import CommitText
from ravenna.git.content import Commit, parse_commit
from ravenna.git.hashes import COMMIT, TREE, ObjectFormat
from ravenna.git.packfile import WrittenPack, pack_of
from ravenna.git.trees import FOLDER, Path, Tree, TreeEntry
from ravenna.git.unpack import ReadBudget
from ravenna.limits import GIB, KIB, MIB, size_text
from ravenna.packs.ranks import Base
from ravenna.packs.reader import ObjectReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

T = TypeVar("T")
Args = TypeVarTuple("Args")

BUDGET = ReadBudget(objects=250_000, inflated_bytes=2 * GIB)

_INLINE_BYTES_MAX = 128 * KIB
_PARSED_BYTES_MAX = 32 * MIB
_PARSED_GROWTH = 6
_WIDE_TREES_MAX = 3


class PushedObject(NamedTuple):
    """An object of a landing, which is checked and not yet stored."""

    kind: int
    content: bytes
    entry: bytes  # as it came, so perhaps a delta


class ObjectGraph:
    """Past its budget, or at a commit or a tree that is too large to read in process, it raises
    `TooLarge`."""

    def __init__(self, repository: Repository, runtime: Runtime) -> None:
        self.format = repository.format
        self.reader = ObjectReader(repository.locator, BUDGET)
        self.empty_tree = self.format.oid(TREE, b"")
        self.made: dict[bytes, tuple[int, bytes]] = {}
        self.made_bytes = 0
        self.pushed: dict[bytes, PushedObject] = {}
        self._runtime = runtime
        self._parsed: LruCache[Any, Any] = LruCache.of_bytes(_PARSED_BYTES_MAX)
        self._wide: dict[bytes, Tree] = {}  # the last few that are too large for that

    def add_pushed(self, objects: Mapping[bytes, Base], pack_entries: Mapping[bytes, bytes]) -> None:
        """Make the objects of a pack readable, which is checked and not stored."""
        for oid, (kind, content, _) in objects.items():
            self.pushed.setdefault(oid, PushedObject(kind, content, pack_entries[oid]))

    async def add(self, kind: int, data: bytes) -> bytes:
        oid = await self.heavy(len(data) // 8, self.format.oid, kind, data)
        if oid not in self.made:
            self.made[oid], self.made_bytes = (kind, data), self.made_bytes + len(data)
            if self.made_bytes > (limit := self._runtime.limits.landing.merged_bytes_max):
                raise LimitExceeded(f"the change makes over the limit of {size_text(limit)} of new objects")
        return oid

    async def add_commit(self, data: bytes, tree: bytes) -> bytes:
        if tree == self.empty_tree:
            await self.add(TREE, b"")
        return await self.add(COMMIT, data)

    def keep_first(self, made: int, pushed: int) -> None:
        """Forget what has been added since there were this many."""
        while len(self.made) > made:
            self.made_bytes -= len(self.made.popitem()[1][1])
        while len(self.pushed) > pushed:
            self.pushed.popitem()

    async def kind(self, oid: bytes) -> int:
        """Zero if there is no such object."""
        if oid in self.pushed:
            return self.pushed[oid].kind
        if oid == self.empty_tree:  # Git knows it too, stored or not.
            return TREE
        return self.made[oid][0] if oid in self.made else await self.reader.kind(oid)

    async def read(self, oid: bytes) -> bytes:
        if oid in self.made:
            return self.made[oid][1]
        if oid in self.pushed:
            return self.pushed[oid].content
        return b"" if oid == self.empty_tree else (await self.reader.read(oid))[1]

    async def size(self, oid: bytes) -> int:
        if oid in self.made or oid in self.pushed:
            return len(await self.read(oid))
        return await self.reader.size(oid)

    async def commit(self, oid: bytes) -> Commit:
        commit: Commit | None = self._parsed.get(oid)
        if not commit:
            self._parsed.put(oid, commit := parse_commit(await self.read(oid), self.format), 0)
        return commit

    async def text(self, commit: bytes) -> CommitText:
        return CommitText.parse(await self.read(commit))

    async def tree(self, oid: bytes) -> Tree:
        tree: Tree | None = self._parsed.get(oid) or self._wide.get(oid)
        if tree is None:
            tree = await self.heavy(len(data := await self.read(oid)), Tree, data, self.format)
            self._remember(oid, tree, len(data))
        return tree

    def _remember(self, oid: bytes, tree: Tree, content_bytes: int) -> None:
        size_bytes = _PARSED_GROWTH * content_bytes
        if size_bytes <= self._parsed.item_weight_max:
            self._parsed.put(oid, tree, size_bytes)
        else:
            self._wide = {**dict(list(self._wide.items())[1 - _WIDE_TREES_MAX :]), oid: tree}

    async def find(self, root: bytes, path: Path) -> TreeEntry | None:
        item: TreeEntry | None = TreeEntry(FOLDER, root)
        for name in path:
            item = (await self.tree(item.oid)).get(name) if item and item.mode == FOLDER else None
        return item

    async def edit(self, oid: bytes, changes: Mapping[bytes, TreeEntry | None]) -> bytes:
        """The id of the tree that has these entries instead. The empty one is not added."""
        tree = await self.tree(oid)
        if not (changes := {name: item for name, item in changes.items() if tree.get(name) != item}):
            return oid
        edited, data = await self.heavy(32 * (len(tree) + 8 * len(changes)), tree.edited, changes)
        if not data:
            return self.empty_tree
        new_oid = await self.add(TREE, data)
        self._remember(new_oid, edited, len(data))  # The next landing of a batch starts from it.
        return new_oid

    async def thin_pack(self, pushed: Iterable[bytes] = ()) -> bytes:
        """A pack for the write pipeline: these of the pushed objects as they came, and all that are made."""
        taken = {oid: self.pushed[oid].entry for oid in pushed}
        made = [made for oid, made in self.made.items() if oid not in taken]
        weight = 8 * self.made_bytes + sum(map(len, taken.values()))
        return await self.heavy(weight, _thin_pack, list(taken.values()), made, self.format)

    async def complete_pack(self) -> tuple[bytes, WrittenPack]:
        """A pack for C git, with all that is pushed or made."""
        objects = {oid: (kind, content) for oid, (kind, content, _) in self.pushed.items()} | self.made
        weight = 8 * sum(len(content) + 32 for _, content in objects.values())
        return await self.heavy(weight, _complete_pack, objects, self.format)

    async def heavy(self, weight_bytes: int, job: Callable[[*Args], T], *args: *Args) -> T:
        return await self._runtime.threads.run(job, *args) if weight_bytes > _INLINE_BYTES_MAX else job(*args)


def _thin_pack(taken: list[bytes], made: list[tuple[int, bytes]], format: ObjectFormat) -> bytes:
    return pack_of([*taken, *(entries.encode_whole(kind, content, 1) for kind, content in made)], format)


def _complete_pack(
    objects: Mapping[bytes, tuple[int, bytes]], format: ObjectFormat
) -> tuple[bytes, WrittenPack]:
    whole = [entries.whole_entry(oid, kind, content) for oid, (kind, content) in objects.items()]
    return packfile.pack_in_memory(whole, format)
