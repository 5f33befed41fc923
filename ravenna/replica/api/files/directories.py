"""The folders of one version, whether it is an ordinary commit or a mirror's. Either way the trees alone say
what is there. A mirror's manifests add only times, and the sizes that a listing shows."""

import asyncio
from itertools import count
from typing import Any, NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import NotFound, show
from ravenna.git import manifest
from ravenna.git.entries import TooLarge
from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, PATH_BYTES_MAX, SUBMODULE, SYMLINK, Tree
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_RECORD_BYTES = 320  # in memory, beside its name
_STEPS_PER_TURN = 256


class Listed(NamedTuple):
    records: list[Record]
    pointers: dict[bytes, Pointer]  # by the id of the blob


def _records_of(tree: Tree, listed: bytes | None) -> dict[bytes, Record]:
    """Here a folder's id is that of its tree."""
    if listed is None:
        return {name: Record(name, mode, 0, None, oid) for name, (mode, oid) in tree.after(b"")}
    known = {record.name: record[2:4] for record in manifest.decode(listed)}
    named = ((manifest.true_name(stored), item) for stored, item in tree.after(b""))
    return {name: Record(name, mode, *known.get(name, (0, None)), oid) for name, (mode, oid) in named if name}


class Directories:
    """Each read has a budget of its own, since an archive reads far more than any one call may."""

    def __init__(self, repository: Repository, memory: LruCache[Any, Any], runtime: Runtime) -> None:
        self.version = b""
        self.root: Record
        self.is_mirror = False
        self.commit_seconds = 0
        self._repository = repository
        self._memory = memory
        self._runtime = runtime
        self._last: dict[bytes, dict[bytes, Record]] = {}  # a folder that is too large for the memory

    async def open(self, snapshot: Snapshot, found: ResolvedRevision) -> "Directories":
        commit, tree = await snapshot.root_of(found)
        self.version, self.root = commit or tree, Record(b"", FOLDER, 0, None, tree)
        if commit:
            self.commit_seconds = min((await snapshot.objects.commit(commit)).time, manifest.SECONDS[-1])
            self.is_mirror = manifest.is_version(await snapshot.objects.text(commit))
        return self

    async def resolve(self, path: bytes) -> Record:
        """As POSIX does, with the version's top as the edge of the world. What is found is no older than the
        symlinks that lead to it."""
        stack, links, pending = [self.root], list[Record](), path.split(b"/")[::-1]

        def nothing(why: str = "") -> NotFound:
            return NotFound(f"there is no path '{show(path)}' in that revision{why}")

        for step in count(1):
            if not pending:
                break
            if not step % _STEPS_PER_TURN:
                await asyncio.sleep(0)
            if stack[-1].mode != FOLDER:
                raise nothing()
            if (name := pending.pop()) == b"..":
                if stack.pop() and not stack:
                    raise nothing(": it leads outside the tree")
            elif name not in (b"", b"."):
                if not (record := (await self._records(stack[-1])).get(name)):
                    raise nothing()
                if record.mode == SUBMODULE:
                    raise nothing(": it is in a submodule")
                if record.mode != SYMLINK:
                    stack.append(record)
                elif len(links) == self._runtime.limits.files.symlinks_max:
                    raise nothing(": its symlinks form a loop")
                elif (target := await self.target_of(record)).startswith(b"/") or not target:
                    raise nothing(": a symlink leads outside the tree")
                else:
                    links.append(record)
                    pending += target.split(b"/")[::-1]
        times = (each.modified_seconds for each in (stack[-1], *links) if each.modified_seconds is not None)
        return stack[-1]._replace(modified_seconds=max(times, default=None))

    async def target_of(self, link: Record) -> bytes:
        """Empty if no system could have such a link."""
        target = await self.size_of(link.oid) < PATH_BYTES_MAX and await self.content_of(link.oid)
        return target if target and b"\0" not in target else b""

    async def size_of(self, oid: bytes) -> int:
        return await self._objects().reader.size(oid)

    async def content_of(self, oid: bytes) -> bytes | None:
        """None if it is large, or a delta of a large file."""
        try:
            return await self._objects().read(oid)
        except TooLarge:
            return None

    async def encoded(self, folder: Record) -> bytes:
        return await self._runtime.threads.run(manifest.encode, (await self.list(folder)).records)

    async def list(self, folder: Record) -> Listed:
        """The size of an LFS file is that of its content."""
        objects, pointers, sizes = self._objects(), dict[bytes, Pointer](), dict[bytes, int]()
        records = (await self._records(folder)).values()
        if self.is_mirror:
            return Listed([*records], {})

        async def measure(oid: bytes) -> None:
            sizes[oid] = await objects.reader.size(oid)
            small = sizes[oid] in POINTER_BYTES and await self.content_of(oid)
            if small and (pointer := parse_pointer(small)) and pointer.size_bytes:
                pointers[oid], sizes[oid] = pointer, pointer.size_bytes

        await objects.reader.for_each(
            (r.oid for r in records if r.mode in (FILE, EXECUTABLE, SYMLINK)), measure
        )
        sized = (record._replace(size_bytes=sizes.get(record.oid, 0)) for record in records)
        return Listed(await objects.heavy(256 * len(records), lambda: [*sized]), pointers)

    async def _records(self, folder: Record) -> dict[bytes, Record]:
        key = self._repository.id, folder.oid, self.is_mirror
        records: dict[bytes, Record] | None = self._last.get(folder.oid) or self._memory.get(key)
        if records is None:
            tree, listed = await (objects := self._objects()).tree(folder.oid), None
            if self.is_mirror:
                item = tree.get(manifest.NAME)
                listed = (item and item.mode == FILE and await self.content_of(item.oid)) or b""
            records = await objects.heavy(512 * len(tree), _records_of, tree, listed)
            size_bytes = _RECORD_BYTES * len(records) + sum(map(len, records))
            self._memory.put(key, records, size_bytes)
            self._last = {folder.oid: records} if size_bytes > self._memory.item_weight_max else self._last
        return records

    def _objects(self) -> ObjectGraph:
        return ObjectGraph(self._repository, self._runtime)
