"""Make the tree of an API commit as `git add`, `git mv` and `git rm` would, so that a fresh clone is clean.

The edits are first applied as they came, which shows what `.gitattributes` the new tree has. If those call
for other content anywhere, or a submodule has moved or gone, the tree is made again with corrections.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from ravenna.git import attributes, gitmodules
from ravenna.git.conversion import CONVERSION_ATTRIBUTES, BadText, Conversion, has_crlf
from ravenna.git.entries import TooLarge
from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.git.trees import DIRECTORY, SUBMODULE, Path, TreeEntry, join
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.api.edit.content_edits import ContentEditor
from ravenna.replica.api.edit.tree_edits import Edit, TreeEditor, refusal
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.land.pending_commit import EditedTree
from ravenna.units import KIB, MIB

_GITMODULES = (gitmodules.FILE_NAME,)
_GITMODULES_BYTES_MAX = 1 * MIB  # A push may bring no larger one.
_CONFIG_WEIGHT = 16  # of parsing, for each byte
_LOOKUP_WEIGHT_BYTES = 1 * KIB
_EDITS_PER_TURN = 64  # of the event loop


async def stage_edits(
    edits: Sequence[Edit],
    check_quota: Callable[[int], None],
    objects: ObjectGraph,
    root: bytes,
    *,
    lfs: LfsObjects | None = None,
) -> EditedTree:
    """Apply edits to a tree. Raises `FailedPrecondition` for one that does not fit it.

    `check_quota` is given the size of what goes to Git LFS, since the commit's pack will not show that.
    Without `lfs`, the text of an LFS file cannot be edited.
    """
    editor = TreeEditor(objects, root)
    old_attributes = TreeAttributes(objects, root, CONVERSION_ATTRIBUTES)
    await _apply_in_order(edits, editor, ContentEditor(editor, objects, old_attributes, lfs))
    savepoint = objects.savepoint()
    new_root = await editor.write()

    moves_or_deletes = any(edit.deletes or edit.rename_from for edit in edits)
    new_attributes = old_attributes  # which has read the rules already
    if moves_or_deletes or any(path[-1] == attributes.FILE_NAME for edit in edits for path in edit.paths):
        new_attributes = TreeAttributes(objects, new_root, CONVERSION_ATTRIBUTES)
    staging = _Staging(objects, root, new_root, old_attributes, new_attributes)
    await staging.convert_written(editor.written)
    await staging.convert_moved(editor.moved, editor.written)
    if moves_or_deletes:
        await staging.follow_submodules(editor.moved)
    if not staging.corrections:
        return EditedTree(new_root, {}, _checked_paths(edits))
    check_quota(sum(map(len, staging.lfs_contents.values())))
    objects.roll_back(savepoint)  # The content as it came must not be stored too.
    await editor.apply_all(
        Edit(path, content, rename_from=(), mode=b"", deletes=False)
        for path, content in staging.corrections.items()
    )
    return EditedTree(await editor.write(), staging.lfs_contents, _checked_paths(edits))


async def _apply_in_order(edits: Sequence[Edit], tree: TreeEditor, contents: ContentEditor) -> None:
    for count, edit in enumerate(edits, 1):
        if edit.replacement:
            await contents.replace(edit.path, edit.replacement, edit.mode)
        elif edit.patch:
            await contents.patch(edit.patch)
        else:
            await tree.apply_all([edit])
        if count % _EDITS_PER_TURN == 0:
            await asyncio.sleep(0)


def _checked_paths(edits: Sequence[Edit]) -> set[Path]:
    """Return the paths that replacements and patches change, and whose content no other edit overwrites."""
    checked = {path for edit in edits if edit.checks_content for path in edit.paths}
    overwriting = [edit for edit in edits if edit.content is not None or edit.deletes or edit.rename_from]
    if not checked or not overwriting:
        return checked
    overwritten = {path for edit in overwriting for path in edit.paths}
    return {path for path in checked if not any(path[: end + 1] in overwritten for end in range(len(path)))}


class _Staging:
    """Works out what must be stored otherwise than the edits have left it."""

    def __init__(
        self,
        objects: ObjectGraph,
        old_root: bytes,
        new_root: bytes,
        old_attributes: TreeAttributes,
        new_attributes: TreeAttributes,
    ) -> None:
        self.corrections: dict[Path, bytes] = {}  # the content to store
        self.lfs_contents: dict[Pointer, bytes] = {}
        self._objects = objects
        self._old_root = old_root
        self._new_root = new_root
        self._old_attributes = old_attributes
        self._new_attributes = new_attributes

    async def convert_written(self, written: Mapping[Path, bytes]) -> None:
        """Convert new content as its attributes say."""
        for path, content in written.items():
            conversion = Conversion.of(await self._new_attributes.of(path))
            if conversion != Conversion():
                self._correct(path, content, await self._to_stored(path, content, conversion))

    async def convert_moved(self, moved: Mapping[Path, Path], written: Mapping[Path, bytes]) -> None:
        """Convert each file that has moved to a path with other attributes, as if it were written there."""
        for new_path, old_path in moved.items():
            for below, entry in await self._files_to_compare(old_path, new_path):
                path = (*new_path, *below)
                # What was written or moved into a moved directory did not come with it.
                if path not in written and _moved_start(path, moved) == new_path:
                    await self._convert_moved_file((*old_path, *below), path, entry)

    async def follow_submodules(self, moved: Mapping[Path, Path]) -> None:
        """Give the submodules that have moved their new paths in `.gitmodules`, and drop the deleted ones."""
        objects = self._objects
        content = self.corrections.get(_GITMODULES) or await objects.root_file(
            self._new_root, gitmodules.FILE_NAME, _GITMODULES_BYTES_MAX
        )
        if not content:
            return
        old_content = await objects.root_file(self._old_root, gitmodules.FILE_NAME, _GITMODULES_BYTES_MAX)
        weight_bytes = _CONFIG_WEIGHT * max(len(content), len(old_content))
        listed_paths = await objects.compute(weight_bytes, gitmodules.paths_in, content)
        old_paths = await objects.compute(weight_bytes, gitmodules.paths_in, old_content)

        destinations = {old_path: new_path for new_path, old_path in moved.items()}
        new_paths: dict[bytes, bytes | None] = {}
        for section, listed in listed_paths.items():
            path = tuple(listed.split(b"/"))
            # If the commit has rewritten a path itself, it is taken at its word.
            if listed == old_paths.get(section) and await self._is_submodule(self._old_root, path):
                new_path = await self._submodule_path_now(path, moved, destinations)
                if new_path != path:
                    new_paths[section] = join(new_path) if new_path else None
        if new_paths:
            self.corrections[_GITMODULES] = await objects.compute(
                weight_bytes, gitmodules.with_paths, content, new_paths
            )

    async def _submodule_path_now(
        self, old_path: Path, moved: Mapping[Path, Path], destinations: Mapping[Path, Path]
    ) -> Path | None:
        """Return where a submodule is in the new tree, or None if it was deleted."""
        start = _moved_start(old_path, destinations)
        new_start = destinations[start] if start else ()
        path = (*new_start, *old_path[len(start) :])
        is_replaced = _moved_start(path, moved) != new_start  # Something else has moved to its place.
        return path if not is_replaced and await self._is_submodule(self._new_root, path) else None

    async def _is_submodule(self, root: bytes, path: Path) -> bool:
        meter = self._objects.reader.meter
        if meter.ends_turn(_LOOKUP_WEIGHT_BYTES):
            await meter.next_turn()
        entry = await self._objects.find(root, path)
        return entry is not None and entry.mode == SUBMODULE

    async def _files_to_compare(self, old_path: Path, new_path: Path) -> list[tuple[Path, TreeEntry]]:
        """Return the files at or below a path that has moved, unless no outer rule can bear on them."""
        objects = self._objects
        old_stack = await self._old_attributes.stack_for(old_path[:-1])
        new_stack = await self._new_attributes.stack_for(new_path[:-1])
        entry = await objects.find(self._new_root, new_path)
        if not entry or not (old_stack.has_rules or new_stack.has_rules):
            return []
        if entry.mode != DIRECTORY:
            return [((), entry)] if entry.is_regular_file else []
        files = await changed_files(objects, objects.empty_tree, entry.oid)
        return [(path, file) for path, _, file in files if file and file.is_regular_file]

    async def _convert_moved_file(self, old_path: Path, path: Path, entry: TreeEntry) -> None:
        objects = self._objects
        old = Conversion.of(await self._old_attributes.of(old_path))
        new = Conversion.of(await self._new_attributes.of(path))
        if old == new:
            return
        if old.is_lfs and not new.is_lfs:
            is_small = await objects.size(entry.oid) in POINTER_BYTES
            if is_small and parse_pointer(await objects.read(entry.oid)):
                raise refusal(
                    path,
                    "would hold only the pointer of an LFS file; track that path too, or write the content",
                )
        if new != Conversion():
            content = await objects.read(entry.oid)
            self._correct(path, content, await self._to_stored(path, content, new))

    async def _to_stored(self, path: Path, content: bytes, conversion: Conversion) -> bytes:
        objects = self._objects
        if conversion.is_lfs:
            if not content or parse_pointer(content):  # Git LFS leaves both as they are.
                return content
            pointer = await objects.compute(len(content), Pointer.to, content)
            self.lfs_contents[pointer] = content
            return pointer.encode()
        keeps_crlf = conversion.detects_text and b"\r" in content and await self._had_crlf(path)
        try:
            return await objects.reader.meter.run(len(content), conversion.to_stored, content, keeps_crlf)
        except BadText as problem:
            raise refusal(path, str(problem)) from None

    async def _had_crlf(self, path: Path) -> bool:
        """Tell whether the file that was at a path is stored with CRLF."""
        entry = await self._objects.find(self._old_root, path)
        if entry and entry.is_regular_file:
            with suppress(TooLarge):  # Its line ends are then converted, which leaves a clone clean too.
                content = await self._objects.read(entry.oid)
                return await self._objects.compute(len(content), has_crlf, content)
        return False

    def _correct(self, path: Path, content: bytes, stored: bytes) -> None:
        if stored != content:
            self.corrections[path] = stored


def _moved_start(path: Path, moves: Mapping[Path, Path]) -> Path:
    """Return the longest start of a path that is a key of `moves`, or the empty path."""
    return next((path[:length] for length in range(len(path), 0, -1) if path[:length] in moves), ())
