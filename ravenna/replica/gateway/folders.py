"""The folders of one version, whether it is an ordinary commit or a mirror's."""

from typing import NamedTuple

from ravenna.errors import NotFound, show
from ravenna.git import manifest
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, PATH_BYTES_MAX, SUBMODULE, SYMLINK
from ravenna.packs.memory import Memory
from ravenna.replica.objects import Objects
from ravenna.replica.repository import Repository
from ravenna.replica.scenes import Found, Scene
from ravenna.runtime import Runtime


class Listed(NamedTuple):
    records: list[Record]
    pointers: dict[bytes, Pointer]  # by the id of the blob


class Folders:
    """Each call has a budget of its own, since an archive reads far more than any one may."""

    def __init__(self, repository: Repository, manifests: Memory, runtime: Runtime) -> None:
        self.version = b""
        self.root: Record
        self.is_mirror = False
        self.commit_seconds = 0
        self._repository = repository
        self._manifests = manifests
        self._runtime = runtime

    async def open(self, scene: Scene, found: Found) -> "Folders":
        commit, tree = await scene.root_of(found)
        self.version, self.root = commit or tree, Record(b"", FOLDER, 0, None, tree)
        if commit:
            self.commit_seconds = min((await scene.objects.commit(commit)).time, manifest.SECONDS[-1])
            if root := manifest.root_of(await scene.objects.text(commit)):
                self.root, self.is_mirror = root, True
        return self

    async def resolve(self, path: bytes) -> Record:
        """As POSIX does, with the version's top as the edge of the world."""
        objects, stack, links = self._objects(), [self.root], 0
        pending = path.split(b"/")[::-1]

        def nothing(why: str = "") -> NotFound:
            return NotFound(f"there is no path '{show(path)}' in that revision{why}")

        while pending:
            name = pending.pop()
            if stack[-1].mode != FOLDER:
                raise nothing()
            if name == b"..":
                if stack.pop() and not stack:
                    raise nothing(": it leads outside the tree")
            elif name not in (b"", b"."):
                if not (record := await self._child(objects, stack[-1], name)):
                    raise nothing()
                if record.mode == SUBMODULE:
                    raise nothing(": it is in a submodule")
                if record.mode != SYMLINK:
                    stack.append(record)
                elif (links := links + 1) > self._runtime.limits.symlinks_max:
                    raise nothing(": its symlinks form a loop")
                elif (target := await self.target_of(record)).startswith(b"/") or not target:
                    raise nothing(": a symlink leads outside the tree")
                else:
                    pending += target.split(b"/")[::-1]
        return stack[-1]

    async def target_of(self, link: Record) -> bytes:
        """Empty if no system could have such a link."""
        fits = await self.size_of(link) < PATH_BYTES_MAX
        return b"" if not fits or b"\0" in (target := await self._objects().read(link.oid)) else target

    async def size_of(self, file: Record) -> int:
        """Whoever may push can write a manifest, so it is not taken at its word."""
        reader = self._objects().reader
        if len(file.oid) != reader.format.oid_bytes or await reader.kind(file.oid) != BLOB:
            raise NotFound(f"the content of '{show(file.name)}' is not in the repository")
        return await reader.size(file.oid)

    async def content_of(self, file: Record) -> bytes | None:
        """None if it is a delta of a large file."""
        try:
            return await self._objects().read(file.oid)
        except TooLarge:
            return None

    async def encoded(self, folder: Record) -> bytes:
        if self.is_mirror:
            return await self._manifest(folder)
        return await self._runtime.threads.run(manifest.encode, (await self.list(folder)).records)

    async def list(self, folder: Record) -> Listed:
        """The size of an LFS file is that of its content."""
        objects, pointers, sizes = self._objects(), dict[bytes, Pointer](), dict[bytes, int]()
        if self.is_mirror:
            data = await self._manifest(folder)
            unique = await objects.heavy(16 * len(data), lambda: {r.name: r for r in manifest.decode(data)})
            return Listed([*unique.values()], {})

        async def measure(oid: bytes) -> None:
            sizes[oid] = await objects.reader.size(oid)
            small = sizes[oid] in POINTER_BYTES and await self.content_of(Record(b"", FILE, 0, None, oid))
            if small and (pointer := parse_pointer(small)):
                pointers[oid], sizes[oid] = pointer, pointer.size_bytes

        tree = await objects.tree(folder.oid)
        items = await objects.heavy(256 * len(tree), lambda: [*tree.after(b"")])
        files = (item.oid for _, item in items if item.mode in (FILE, EXECUTABLE, SYMLINK))
        await objects.reader.for_each(files, measure)
        records = (Record(name, mode, sizes.get(oid, 0), None, oid) for name, (mode, oid) in items)
        return Listed(await objects.heavy(256 * len(tree), lambda: [*records]), pointers)

    async def _child(self, objects: Objects, folder: Record, name: bytes) -> Record | None:
        if self.is_mirror:
            return manifest.find(await self._manifest(folder), name)
        item = (await objects.tree(folder.oid)).get(name)
        return item and Record(name, item.mode, 0, None, item.oid)

    async def _manifest(self, folder: Record) -> bytes:
        data: bytes | None = self._manifests.get(key := (self._repository.id, folder.oid))
        if data is None:
            await self.size_of(folder)
            self._manifests.put(key, data := await self._objects().read(folder.oid), len(data))
        return data

    def _objects(self) -> Objects:
        return Objects(self._repository, self._runtime)
