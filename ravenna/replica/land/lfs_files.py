"""See to it that the LFS files which a landing or an API commit brings can be checked out.

A pointer whose object is not in the store makes every pull of the branch fail. A file is a pointer only where
its attributes say `filter=lfs`. Elsewhere it is text, whatever it looks like.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import LimitExceeded, show
from ravenna.git import attributes, lfs
from ravenna.git.lfs import ALLOW_MISSING_LFS, POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.trees import Path, TreeEntry, join
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.refcas.bans import ban_reason, banned_lfs_oids
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.land.result import Refused
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import quotas
from ravenna.runtime import Runtime
from ravenna.units import size_text

_REQUESTS_AT_ONCE = 16


class LfsFiles:
    """Checks and stores the LFS objects of one landing or API commit."""

    def __init__(
        self,
        objects: ObjectGraph,
        repository: Repository,
        push_options: Sequence[bytes],
        store: LfsObjects,
        runtime: Runtime,
    ) -> None:
        self._objects = objects
        self._repository = repository
        self._push_options = push_options
        self._store = store
        self._runtime = runtime

    async def check(self, old_tree: bytes, new_tree: bytes, changes: Sequence[ChangedFile]) -> None:
        """Raise `Refused` if the new tree has a new pointer to an object that is not stored.

        `changes` must include those between the two trees, and may have some that were undone on the way.
        """
        if ALLOW_MISSING_LFS in self._push_options:
            return
        paths = await self._new_pointers(old_tree, new_tree, changes)
        if not paths or await self._is_stored_elsewhere(new_tree):
            return
        self._refuse_banned(paths)  # The advice below, to upload it, would not work.
        missing = []

        async def look_up(pointer: Pointer) -> None:
            if await self._store.size(pointer.oid) != pointer.size_bytes:
                missing.append(pointer)

        await for_each(paths, look_up, min(len(paths), _REQUESTS_AT_ONCE))
        if missing:
            first = min(missing, key=paths.__getitem__)
            others = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
            raise Refused(
                f"'{show(join(paths[first]))}'{others} points to LFS object {first.oid}, which is not in "
                "this repository, so pulls would fail; upload it with `git lfs push --all origin BRANCH`, "
                f"or go on without the file by giving the push option `-o {ALLOW_MISSING_LFS.decode()}`"
            )

    async def store(self, contents: Mapping[Pointer, bytes], new_tree: bytes) -> None:
        """Store the contents of the files that a commit of this tree writes at LFS paths."""
        if not contents:
            return
        if await self._is_stored_elsewhere(new_tree):
            raise Refused(
                "the commit writes an LFS file, and .lfsconfig names another server for those; "
                "upload the file there, and commit its pointer"
            )
        self._refuse_banned(contents)  # The write would be refused too, but only once they had been stored.
        await self._check_quota(sum(pointer.size_bytes for pointer in contents))

        async def check_still_not_banned() -> None:
            await self._repository.refresh()
            self._refuse_banned(contents)

        async def store_one(pointer: Pointer) -> None:
            async def chunks() -> AsyncIterator[bytes]:
                yield contents[pointer]

            if await self._store.claim(pointer.oid) != pointer.size_bytes:
                await self._store.put(pointer, chunks(), check_still_not_banned)

        await for_each(contents, store_one, min(len(contents), _REQUESTS_AT_ONCE))

    def _refuse_banned(self, pointers: Iterable[Pointer]) -> None:
        header = self._repository.state.header
        banned = banned_lfs_oids(header).intersection(pointer.oid for pointer in pointers)
        if banned:
            raise Refused(ban_reason(header.name, min(banned), lfs=True))

    async def _check_quota(self, added_bytes: int) -> None:
        """Refuse if the repository's quota has no room. The check of the commit's pack sees only packs."""
        state = self._repository.state
        quota_bytes = state.header.settings.bytes_max
        if not quota_bytes:
            return
        used_bytes = quotas.used_bytes(state)
        used_bytes += sum([pointer.size_bytes async for pointer in self._store.list()])
        if used_bytes + added_bytes > quota_bytes:
            raise LimitExceeded(
                f"the LFS files would take the repository from {size_text(used_bytes)} past its quota of "
                f"{size_text(quota_bytes)}"
            )

    async def _is_stored_elsewhere(self, tree: bytes) -> bool:
        config = await self._objects.root_file(tree, lfs.CONFIG_NAME, lfs.CONFIG_BYTES_MAX)
        return lfs.names_another_server(config)

    async def _new_pointers(
        self, old_tree: bytes, new_tree: bytes, changes: Sequence[ChangedFile]
    ) -> dict[Pointer, Path]:
        """Return the pointers that are written, or that a changed `.gitattributes` makes pointers.

        All are new if `.lfsconfig` no longer names another server.
        """
        objects = self._objects
        changes_config = any(change.path == (lfs.CONFIG_NAME,) for change in changes)
        if changes_config and await self._is_stored_elsewhere(old_tree):
            if await self._is_stored_elsewhere(new_tree):
                return {}
            changes = await changed_files(objects, objects.empty_tree, new_tree)
        files = {}
        for path, _, after in changes:
            if after and after.is_regular_file and self._may_be_pointer(after):
                files[path] = after
        rule_files = {change.path for change in changes if change.path[-1] == attributes.FILE_NAME}
        if not files and not rule_files:
            return {}
        tracked = TreeAttributes(objects, new_tree, lfs.ATTRIBUTES)
        for path in rule_files:
            files |= await self._untracked_before(path[:-1], tracked, old_tree, new_tree)

        paths = {}
        for path, entry in files.items():
            if not lfs.is_tracked(await tracked.of(path)) or await objects.find(new_tree, path) != entry:
                continue
            if await objects.size(entry.oid) in POINTER_BYTES:
                pointer = parse_pointer(await objects.read(entry.oid))
                if pointer and pointer.size_bytes:  # An empty file needs no object.
                    paths[pointer] = path
        return paths

    def _may_be_pointer(self, entry: TreeEntry) -> bool:
        """Rule a file out by its content if that is in memory, as it mostly is. That needs no attributes."""
        unstored = self._objects.pushed.get(entry.oid) or self._objects.created.get(entry.oid)
        return not unstored or parse_pointer(unstored.content) is not None

    async def _untracked_before(
        self, directory: Path, tracked: TreeAttributes, old_tree: bytes, new_tree: bytes
    ) -> dict[Path, TreeEntry]:
        """Return the files below a directory that were not LFS files, if its rules for those have changed."""
        objects = self._objects
        was_tracked = TreeAttributes(objects, old_tree, lfs.ATTRIBUTES)
        if await tracked.flattened([directory]) == await was_tracked.flattened([directory]):
            return {}
        subtree = objects.subtree_or_empty(await objects.find(new_tree, directory))
        files = {}
        for below, _, entry in await changed_files(objects, objects.empty_tree, subtree):
            path = (*directory, *below)
            if entry and entry.is_regular_file and not lfs.is_tracked(await was_tracked.of(path)):
                files[path] = entry
        return files
