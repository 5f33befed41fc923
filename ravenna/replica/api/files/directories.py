"""The directories of one commit or tree, as a file system would show them.

A commit that an rsync mirror has made has a manifest file in each tree (`git/mirror_manifest.py`). For it as
for an ordinary commit, the trees alone say what is there. The manifests add only times, and the sizes that a
directory listing shows. Its `.gitattributes` files are the upstream's data, and mean nothing here.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import NotFound, show
from ravenna.git import mirror_manifest
from ravenna.git.attributes import Attributes
from ravenna.git.conversion import Conversion
from ravenna.git.entries import TooLarge
from ravenna.git.filenames import GIT_DIRECTORY
from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import (
    DIRECTORY,
    EXECUTABLE,
    FILE,
    PATH_BYTES_MAX,
    SUBMODULE,
    SYMLINK,
    Path,
    Tree,
    TreeEntry,
)
from ravenna.packs.read.reader import ObjectReader
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_LFS_ATTRIBUTES = frozenset({b"filter"})
_RECORD_MEMORY_BYTES = 320  # beside its name
_BUILD_WEIGHT_BYTES = 512  # the work of making one record
_COPY_WEIGHT_BYTES = 256  # the work of copying one
_STEPS_PER_TURN = 256  # of the event loop

# The records of a directory by name. Its key is the repository's id, the tree's oid, and `is_mirror`.
DirectoryCache = LruCache[tuple[str, bytes, bool], dict[bytes, Record]]


class DirectoryListing(NamedTuple):
    """The entries of a directory, with their sizes."""

    records: list[Record]
    # These two are by name, and have only the entries that have any.
    attributes: dict[bytes, Attributes]
    lfs_pointers: dict[bytes, Pointer]


class Found(NamedTuple):
    """What a lookup has led to."""

    record: Record
    path: Path  # where it really is, with no symlink on the way


class Directories:
    """Looks up paths, and lists directories, in one commit or tree. Get one from `Directories.open`.

    Each entry is a `Record`, in which the oid of a directory is that of its tree. Each read has a budget of
    its own, since an archive reads far more than any one call may.
    """

    def __init__(
        self,
        commit: bytes,
        root: Record,
        wanted: frozenset[bytes],
        repository: Repository,
        cache: DirectoryCache,
        runtime: Runtime,
    ) -> None:
        self.commit = commit  # empty if these are the directories of a tree
        self.oid = commit or root.oid
        self.root = root
        self.is_mirror = False  # whether the trees have manifests
        self.commit_seconds = 0  # the commit's time
        self._repository = repository
        self._cache = cache
        self._runtime = runtime
        # The last directory that was too large for the cache, by its oid.
        self._oversized: dict[bytes, dict[bytes, Record]] = {}
        self._wanted = wanted
        self._attribute_objects = self._new_objects()
        self._attributes = TreeAttributes(self._attribute_objects, root.oid, wanted)

    @classmethod
    async def open(
        cls,
        snapshot: Snapshot,
        resolved: ResolvedRevision,
        cache: DirectoryCache,
        runtime: Runtime,
        wanted: frozenset[bytes] = frozenset(),
    ) -> "Directories":
        """Return the directories of a revision. Their listings have the `wanted` attributes."""
        root = await snapshot.root_of(resolved)
        record = _bare_record(b"", DIRECTORY, root.tree)
        directories = cls(root.commit, record, wanted | _LFS_ATTRIBUTES, snapshot.repository, cache, runtime)
        if root.commit:
            commit = await snapshot.objects.commit(root.commit)
            # A commit can have any time.
            directories.commit_seconds = min(commit.time, mirror_manifest.SECONDS[-1])
            directories.is_mirror = mirror_manifest.is_version(
                await snapshot.objects.commit_text(root.commit)
            )
        return directories

    async def subtree(self, path: Path) -> "Directories":
        """Return one directory as a tree of its own, which no `.gitattributes` above it affects.

        Like git's `REV:PATH`, this follows no symlink. Raises `NotFound`.
        """
        directory = self.root
        for name in path:
            record = (await self.records(directory)).get(name)
            if not record or record.mode != DIRECTORY:
                raise NotFound(f"there is no directory '{show(b'/'.join(path))}' in that revision")
            directory = record
        subtree = Directories(b"", directory, self._wanted, self._repository, self._cache, self._runtime)
        subtree.is_mirror = self.is_mirror
        subtree.commit_seconds = self.commit_seconds
        return subtree

    async def resolve(self, path: bytes) -> Found:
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

            records = await self.records(trail[-1])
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
        real_path = tuple(record.name for record in trail[1:])
        return Found(found._replace(modified_seconds=max(times, default=None)), real_path)

    async def has_rules(self, directory: Path) -> bool:
        """Tell whether any `.gitattributes` in or above a directory can give its entries an attribute."""
        if self.is_mirror:
            return False
        self._attribute_objects.reader = ObjectReader(self._repository.locator, READ_BUDGET)
        return (await self._attributes.stack_for(directory)).has_rules

    async def lfs_pointer(self, path: Path, content: bytes) -> Pointer | None:
        """Return the pointer that a file is. Outside the paths of Git LFS, text only looks like one."""
        pointer = parse_pointer(content)
        if not pointer or self.is_mirror:
            return None
        return pointer if Conversion.of(await self._attributes.of(path)).is_lfs else None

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

    async def encoded_listing(self, directory: Found) -> bytes:
        """Return a directory's listing in the format of a manifest, which is how the frontend gets it."""
        listing = await self.list(directory.record, directory.path)
        return await self._runtime.threads.run(mirror_manifest.encode, listing.records)

    async def list(self, directory: Record, path: Path) -> DirectoryListing:
        """List a directory. The size of an LFS file is that of its content, and not of its pointer."""
        objects = self._new_objects()
        by_name = await self.records(directory)
        records = by_name.values()
        if self.is_mirror:  # Its manifest has the sizes.
            return DirectoryListing([*records], {}, {})
        attributes = await self._attributes_in(path, records)
        sizes: dict[bytes, int] = {}
        lfs_pointers: dict[bytes, Pointer] = {}

        async def measure(name: bytes) -> None:
            record = by_name[name]
            sizes[name] = await objects.reader.size(record.oid)
            if name not in attributes or record.mode == SYMLINK or sizes[name] not in POINTER_BYTES:
                return
            if not Conversion.of(attributes[name]).is_lfs:
                return
            pointer = parse_pointer(await self.content_of(record.oid) or b"")
            if pointer:
                lfs_pointers[name] = pointer
                sizes[name] = pointer.size_bytes

        blob_names = (record.name for record in records if record.mode in (FILE, EXECUTABLE, SYMLINK))
        await objects.reader.for_each(blob_names, measure)
        sized_records = await objects.compute(
            _COPY_WEIGHT_BYTES * len(records),
            lambda: [record._replace(size_bytes=sizes.get(record.name, 0)) for record in records],
        )
        return DirectoryListing(sized_records, attributes, lfs_pointers)

    async def records(self, directory: Record) -> dict[bytes, Record]:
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

    async def _attributes_in(self, directory: Path, records: Iterable[Record]) -> dict[bytes, Attributes]:
        """Return, by name, the attributes of those entries of a directory that have any."""
        by_name = {}
        if await self.has_rules(directory):
            for record in records:
                is_directory = record.mode in (DIRECTORY, SUBMODULE)
                attributes = await self._attributes.of((*directory, record.name), is_directory)
                if attributes:
                    by_name[record.name] = attributes
        return by_name

    async def _manifest(self, tree: Tree) -> bytes:
        """Return the content of a tree's manifest, or nothing if it has none that can be read."""
        entry = tree.get(mirror_manifest.NAME)
        if not entry or entry.mode != FILE:
            return b""
        return await self.content_of(entry.oid) or b""

    def _new_objects(self) -> ObjectGraph:
        return ObjectGraph(self._repository, self._runtime)


def _served_entries(tree: Tree) -> Iterator[tuple[bytes, TreeEntry]]:
    """A tree's entries, less an accepted `.git`. Once unpacked or downloaded, git would obey its config."""
    return ((name, entry) for name, entry in tree.entries_from(b"") if name != GIT_DIRECTORY)


def _plain_records(tree: Tree) -> dict[bytes, Record]:
    return {name: _bare_record(name, entry.mode, entry.oid) for name, entry in _served_entries(tree)}


def _mirror_records(tree: Tree, manifest_content: bytes) -> dict[bytes, Record]:
    """Make the records of a mirror's tree, under their upstream names, with sizes and times if known."""
    in_manifest = {record.name: record for record in mirror_manifest.decode(manifest_content)}
    records = {}
    for stored_name, entry in _served_entries(tree):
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
