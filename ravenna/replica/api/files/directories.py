"""The directories of one commit or tree, as a file system would show them.

A commit that an rsync mirror has made has a manifest file in each tree (`git/mirror_manifest.py`). For it as
for an ordinary commit, the trees alone say what is there. The manifests add only times, and the sizes that a
directory listing shows.
"""

import asyncio
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import NotFound, show
from ravenna.git import mirror_manifest
from ravenna.git.entries import TooLarge
from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, PATH_BYTES_MAX, SUBMODULE, SYMLINK, Tree
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_RECORD_MEMORY_BYTES = 320  # beside its name
_BUILD_WEIGHT_BYTES = 512  # the work of making one record
_COPY_WEIGHT_BYTES = 256  # the work of copying one
_STEPS_PER_TURN = 256  # of the event loop

# The records of a directory by name. Its key is the repository's id, the tree's oid, and `is_mirror`.
DirectoryCache = LruCache[tuple[str, bytes, bool], dict[bytes, Record]]


class DirectoryListing(NamedTuple):
    """The entries of a directory, with their sizes."""

    records: list[Record]
    lfs_pointers: dict[bytes, Pointer]  # for the files that are LFS pointers, by the oid of the blob


class Directories:
    """Looks up paths, and lists directories, in one commit or tree. Get one from `Directories.open`.

    Each entry is a `Record`, in which the oid of a directory is that of its tree. Each read has a budget of
    its own, since an archive reads far more than any one call may.
    """

    def __init__(
        self, oid: bytes, root_tree: bytes, repository: Repository, cache: DirectoryCache, runtime: Runtime
    ) -> None:
        self.oid = oid  # of the commit, or of the tree if there is no commit
        self.root = Record(name=b"", mode=DIRECTORY, size_bytes=0, modified_seconds=None, oid=root_tree)
        self.is_mirror = False  # whether the trees have manifests
        self.commit_seconds = 0  # the commit's time
        self._repository = repository
        self._cache = cache
        self._runtime = runtime
        # The last directory that was too large for the cache, by its oid.
        self._oversized: dict[bytes, dict[bytes, Record]] = {}

    @classmethod
    async def open(
        cls, snapshot: Snapshot, resolved: ResolvedRevision, cache: DirectoryCache, runtime: Runtime
    ) -> "Directories":
        """Return the directories of a revision."""
        root = await snapshot.root_of(resolved)
        directories = cls(root.oid, root.tree, snapshot.repository, cache, runtime)
        if root.commit:
            commit = await snapshot.objects.commit(root.commit)
            # A commit can have any time.
            directories.commit_seconds = min(commit.time, mirror_manifest.SECONDS[-1])
            directories.is_mirror = mirror_manifest.is_version(
                await snapshot.objects.commit_text(root.commit)
            )
        return directories

    async def resolve(self, path: bytes) -> Record:
        """Look up a path as POSIX does, following symlinks and `..`, but never out of the root.

        The result is dated no earlier than the symlinks that lead to it. Raises `NotFound`.
        """

        def not_found(why: str = "") -> NotFound:
            return NotFound(f"there is no path '{show(path)}' in that revision{why}")

        trail = [self.root]  # from the root down to where the lookup is
        followed_links: list[Record] = []
        pending_names = path.split(b"/")[::-1]  # a stack, so the next is the last
        steps = 0
        while pending_names:
            steps += 1
            if steps % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)
            if trail[-1].mode != DIRECTORY:
                raise not_found()
            name = pending_names.pop()
            if name in (b"", b"."):
                continue
            if name == b"..":
                trail.pop()
                if not trail:
                    raise not_found(": it leads outside the tree")
                continue

            records = await self._records(trail[-1])
            record = records.get(name)
            if not record:
                raise not_found()
            if record.mode == SUBMODULE:
                raise not_found(": it is in a submodule")
            if record.mode != SYMLINK:
                trail.append(record)
                continue

            if len(followed_links) == self._runtime.limits.files.symlinks_max:
                raise not_found(": its symlinks form a loop")
            target = await self.symlink_target(record)
            if not target or target.startswith(b"/"):
                raise not_found(": a symlink leads outside the tree")
            followed_links.append(record)
            pending_names += target.split(b"/")[::-1]

        found = trail[-1]
        times = [one.modified_seconds for one in (found, *followed_links) if one.modified_seconds is not None]
        return found._replace(modified_seconds=max(times, default=None))

    async def symlink_target(self, link: Record) -> bytes:
        """Return where a symlink points, or nothing if no system could have such a link."""
        if await self.size_of(link.oid) >= PATH_BYTES_MAX:
            return b""
        target = await self.content_of(link.oid)
        if not target or b"\0" in target:
            return b""
        return target

    async def size_of(self, oid: bytes) -> int:
        """Return a blob's size in bytes, as its pack gives it."""
        return await self._new_objects().reader.size(oid)

    async def content_of(self, oid: bytes) -> bytes | None:
        """Return a blob's content, or None if it is large, or is a delta of a large file."""
        try:
            return await self._new_objects().read(oid)
        except TooLarge:
            return None

    async def encoded_listing(self, directory: Record) -> bytes:
        """Return a directory's listing in the format of a manifest, which is how the frontend gets it."""
        listing = await self.list(directory)
        return await self._runtime.threads.run(mirror_manifest.encode, listing.records)

    async def list(self, directory: Record) -> DirectoryListing:
        """List a directory. The size of an LFS file is that of its content, and not of its pointer."""
        objects = self._new_objects()
        records = (await self._records(directory)).values()
        if self.is_mirror:  # Its manifest has the sizes, and its files are never taken for pointers.
            return DirectoryListing([*records], {})
        sizes: dict[bytes, int] = {}
        lfs_pointers: dict[bytes, Pointer] = {}

        async def measure(oid: bytes) -> None:
            sizes[oid] = await objects.reader.size(oid)
            if sizes[oid] not in POINTER_BYTES:
                return
            content = await self.content_of(oid)
            pointer = parse_pointer(content) if content else None
            if pointer and pointer.size_bytes:
                lfs_pointers[oid] = pointer
                sizes[oid] = pointer.size_bytes

        blobs = (record.oid for record in records if record.mode in (FILE, EXECUTABLE, SYMLINK))
        await objects.reader.for_each(blobs, measure)
        sized_records = await objects.compute(
            _COPY_WEIGHT_BYTES * len(records),
            lambda: [record._replace(size_bytes=sizes.get(record.oid, 0)) for record in records],
        )
        return DirectoryListing(sized_records, lfs_pointers)

    async def _records(self, directory: Record) -> dict[bytes, Record]:
        """Return a directory's records by name. Only a mirror's have sizes."""
        key = self._repository.id, directory.oid, self.is_mirror
        records = self._oversized.get(directory.oid) or self._cache.get(key)
        if records is not None:
            return records

        objects = self._new_objects()
        tree = await objects.tree(directory.oid)
        weight_bytes = _BUILD_WEIGHT_BYTES * len(tree)
        if self.is_mirror:
            records = await objects.compute(weight_bytes, _mirror_records, tree, await self._manifest(tree))
        else:
            records = await objects.compute(weight_bytes, _plain_records, tree)
        memory_bytes = _RECORD_MEMORY_BYTES * len(records) + sum(map(len, records))
        self._cache.put(key, records, memory_bytes)
        if memory_bytes > self._cache.item_weight_max:
            self._oversized = {directory.oid: records}
        return records

    async def _manifest(self, tree: Tree) -> bytes:
        """Return the content of a tree's manifest, or nothing if it has none that can be read."""
        entry = tree.get(mirror_manifest.NAME)
        if not entry or entry.mode != FILE:
            return b""
        return await self.content_of(entry.oid) or b""

    def _new_objects(self) -> ObjectGraph:
        return ObjectGraph(self._repository, self._runtime)


def _plain_records(tree: Tree) -> dict[bytes, Record]:
    return {name: _bare_record(name, entry.mode, entry.oid) for name, entry in tree.entries_from(b"")}


def _mirror_records(tree: Tree, manifest_content: bytes) -> dict[bytes, Record]:
    """Make the records of a mirror's tree, under their upstream names, with sizes and times if known."""
    in_manifest = {record.name: record for record in mirror_manifest.decode(manifest_content)}
    records = {}
    for stored_name, entry in tree.entries_from(b""):
        name = mirror_manifest.true_name(stored_name)
        if not name:  # It stands for no upstream file, as the manifest itself does.
            continue
        if name in in_manifest:
            records[name] = in_manifest[name]._replace(mode=entry.mode, oid=entry.oid)
        else:
            records[name] = _bare_record(name, entry.mode, entry.oid)
    return records


def _bare_record(name: bytes, mode: bytes, oid: bytes) -> Record:
    return Record(name, mode, size_bytes=0, modified_seconds=None, oid=oid)
