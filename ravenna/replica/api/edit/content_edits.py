"""Apply replacements and patches, which unlike other edits depend on what a file holds.

Where `.gitattributes` convert a file, it has two forms: the stored one, which the API and `git diff` show,
and the one in a work tree. A caller may have seen either, so an edit is tried on both. Staging then converts
the result as it does any new content.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ravenna.errors import LimitExceeded
from ravenna.git.conversion import BadText, Conversion, has_crlf, is_utf_8
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.hunks import apply_binary_hunk, apply_hunks
from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.git.patches import FileDiff
from ravenna.git.replacing import Mismatch, replace_once
from ravenna.git.trees import EXECUTABLE, FILE, SUBMODULE, SYMLINK, Path
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.api.edit.tree_edits import File, PatchedFile, Replacement, TreeEditor, refusal
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.units import KIB, MIB, size_text

_FILE_BYTES_MAX = 16 * MIB  # of an LFS file that is read, and of what a binary patch makes
_EDITED_BYTES_MAX = 64 * MIB  # of all the files that one commit edits
_STEPS_MAX = 10_000_000  # A step is about the work of comparing one line.
_BYTES_PER_STEP = 256  # in searching and copying
_EDITING_WEIGHT = 2  # for each byte, as `ObjectGraph.compute` weighs work
_LOOKUP_WEIGHT_BYTES = 1 * KIB  # of finding one path
_SUBMODULE_LINE = re.compile(rb"Subproject commit ([0-9a-f]+)(?:-dirty)?\n")
_KINDS = {FILE: "a file", EXECUTABLE: "a file", SYMLINK: "a symlink", SUBMODULE: "a submodule"}


class ContentEditor:
    """Makes one commit's replacements and patches in a `TreeEditor`. Raises `FailedPrecondition`."""

    def __init__(
        self, tree: TreeEditor, objects: ObjectGraph, attributes: TreeAttributes, lfs: LfsObjects | None
    ) -> None:
        """`attributes` are those of the tree before any edit."""
        self._tree = tree
        self._objects = objects
        self._attributes = attributes
        self._lfs = lfs
        self._steps_left = _STEPS_MAX
        self._sizes: dict[Path, int] = {}  # of the edited files
        self._edited_bytes = 0

    async def replace(self, path: Path, replacement: Replacement, mode: bytes) -> None:
        """Make a replacement in a file, and set its mode unless that is empty."""
        file = await self._tree.file_at(path)
        if not file:
            raise refusal(path, "does not exist, or is a folder")
        if file.mode in (SYMLINK, SUBMODULE):
            raise refusal(path, f"is {_KINDS[file.mode]}, so it has no text to replace")
        old, new = replacement
        conversion = await self._conversion_of(path, file)
        forms = await self._forms(path, file, conversion)
        pointer = parse_pointer(forms[0]) if conversion.is_lfs else None
        if pointer:
            forms = [await self._read_lfs(path, pointer)]
        elif conversion.encoding_name and not is_utf_8(new):
            forms = forms[-1:]  # It must not be mixed into the stored form, which is UTF-8.
        form = next((form for form in forms if old in form), forms[0])
        self._spend(len(form) // _BYTES_PER_STEP)
        weight_bytes = _EDITING_WEIGHT * (len(form) + len(old) + len(new))
        try:
            content = await self._objects.compute(weight_bytes, replace_once, form, old, new)
        except Mismatch as mismatch:
            raise refusal(path, str(mismatch)) from None
        self._count_size(path, len(content))
        if form is not forms[-1]:
            content = conversion.unmistakable(content)
        await self._tree.set_file(path, File(mode or file.mode, content=content))

    async def patch(self, files: Sequence[PatchedFile]) -> None:
        """Apply the diffs of one patch.

        As in git, a rename or a copy starts from its source as it was before the patch, and all files leave
        before any arrives. So two files can swap their names.
        """
        leaving = {old for old, new, diff in files if old and old != new and not diff.is_copy}
        removed: set[Path] = set()
        written: dict[Path, File] = {}
        for old_path, new_path, diff in files:
            await self._share_loop(_LOOKUP_WEIGHT_BYTES)
            source = await self._tree.file_at(old_path) if old_path else None
            if old_path and new_path in (old_path, ()):
                source = written.get(old_path) or (None if old_path in removed else source)
            if old_path and not source and not diff.may_create:
                raise refusal(old_path, "does not exist, so the patch does not apply")
            if new_path and new_path != old_path:
                is_there = new_path not in leaving and await self._tree.file_at(new_path)
                if is_there or new_path in written:
                    raise refusal(new_path, "exists already, so the patch cannot create it")

            result = await self._patched(old_path or new_path, source, diff, new_path)
            if new_path:
                written[new_path] = result
            else:
                written.pop(old_path, None)
            if old_path and old_path != new_path and not diff.is_copy:
                removed.add(old_path)

        for path in removed:
            await self._share_loop(_LOOKUP_WEIGHT_BYTES)
            if await self._tree.file_at(path):
                await self._tree.remove(path)
        for path, file in written.items():
            await self._share_loop(_LOOKUP_WEIGHT_BYTES)
            await self._tree.set_file(path, file)

    async def _patched(self, path: Path, source: File | None, diff: FileDiff, new_path: Path) -> File:
        """Return what a diff makes of a file, or of no file."""
        source = source or File(diff.new_mode or FILE, content=b"")
        mode = diff.new_mode or source.mode
        for stated_mode in diff.old_mode, mode:
            if stated_mode and _KINDS[stated_mode] != _KINDS[source.mode]:
                raise refusal(path, f"is {_KINDS[source.mode]}, and the patch is for {_KINDS[stated_mode]}")
        if diff.old_name and new_path and not diff.hunks and not diff.is_binary:
            if diff.is_copy and source.content is not None:  # Each copy of new content is hashed again.
                self._count_size(new_path, len(source.content))
            return source._replace(mode=mode)

        content = await self._patched_content(path, source, diff)
        if not new_path and content:
            raise refusal(path, "has more in it than the patch deletes")
        self._count_size(new_path, len(content))
        if mode != SUBMODULE or not new_path:
            return File(mode, content=content)
        line = _SUBMODULE_LINE.fullmatch(content)
        if not line or len(line[1]) != 2 * len(self._objects.empty_tree) or not line[1].strip(b"0"):
            raise refusal(path, "is a submodule, so the patch must give it as 'Subproject commit ID'")
        return File(SUBMODULE, bytes.fromhex(line[1].decode()))

    async def _patched_content(self, path: Path, file: File, diff: FileDiff) -> bytes:
        """Apply a diff to the first form of a file that takes it. The error is that of the first form."""
        conversion = await self._conversion_of(path, file)
        forms = await self._forms(path, file, conversion)
        pointer = parse_pointer(forms[0]) if conversion.is_lfs else None
        # `git diff` shows an LFS file as its pointer. A patch with other lines is meant for the content.
        if pointer and diff.hunks and not set(diff.hunks[0].old_lines) & set(forms[0].splitlines(True)):
            forms = [await self._read_lfs(path, pointer)]

        work_tree_form = forms[-1]
        normalized = None
        if conversion.is_text and not conversion.is_lfs:
            normalized = await self._objects.compute(len(forms[0]), _without_crlf, forms[0], conversion)

        edit = partial(self._apply_binary if diff.is_binary else self._apply_text, diff)
        mismatches = []
        for form in [*forms, normalized] if normalized else forms:
            self._spend(len(form) // _BYTES_PER_STEP)
            try:
                content = await self._objects.compute(_patching_weight(diff, form), edit, form)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
                continue
            if form is normalized and conversion.uses_crlf:  # Git writes it back as a checkout would.
                content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
            return content if form is work_tree_form else conversion.unmistakable(content)
        raise refusal(path, str(mismatches[0]))

    def _apply_text(self, diff: FileDiff, content: bytes) -> bytes:
        return apply_hunks(content, diff.hunks, self._spend)

    def _apply_binary(self, diff: FileDiff, content: bytes) -> bytes:
        """A binary patch has no context, so the ids in its header say what it applies to and makes."""
        oid_of = partial(self._objects.format.oid, BLOB)
        old_id = oid_of(content).hex()
        if len(diff.old_id) != len(old_id) or (diff.new_name and not diff.binary_hunk):
            raise Mismatch("is binary, and the patch lacks its data; make the patch with `git diff --binary`")
        if diff.old_name and diff.old_id != old_id:
            raise Mismatch(f"is blob {old_id}, and the binary patch is for {diff.old_id}")
        if not diff.new_name or not diff.binary_hunk:
            return b""
        patched = apply_binary_hunk(content, diff.binary_hunk, _FILE_BYTES_MAX)
        self._spend(len(patched) // _BYTES_PER_STEP)
        if oid_of(patched).hex() != diff.new_id:
            raise Mismatch("has a binary patch whose result is not the blob that its header names")
        return patched

    # Reading

    async def _conversion_of(self, path: Path, file: File) -> Conversion:
        if file.mode in (SYMLINK, SUBMODULE):
            return Conversion()
        return Conversion.of(await self._attributes.of(file.origin or path))

    async def _forms(self, path: Path, file: File, conversion: Conversion) -> list[bytes]:
        """Return the forms of a file's content that differ: the stored one first, the work tree's last."""
        if file.mode == SUBMODULE and file.oid:
            return [b"Subproject commit %s\n" % file.oid.hex().encode()]
        content = file.content
        if content is None:
            try:
                content = await self._objects.read(file.oid)
            except TooLarge:
                raise refusal(path, "is too large to edit here; change it in a clone") from None
        await self._share_loop(len(content))
        if conversion.is_lfs or not conversion.changes_checkout:
            return [content]
        return await self._objects.compute(
            _EDITING_WEIGHT * len(content), _both_forms, content, file, conversion
        )

    async def _read_lfs(self, path: Path, pointer: Pointer) -> bytes:
        if pointer.size_bytes > _FILE_BYTES_MAX:
            raise refusal(path, "is too large to edit here; change it in a clone")
        if not self._lfs or await self._lfs.size(pointer.oid) != pointer.size_bytes:
            raise refusal(path, "is an LFS file whose content is not here; write it whole")
        return b"".join([piece async for piece in self._lfs.read(pointer)])

    # Limits

    async def _share_loop(self, weight_bytes: int) -> None:
        """Count work that was done with no wait, and let other tasks run once there has been enough."""
        meter = self._objects.reader.meter
        if meter.ends_turn(weight_bytes):
            await meter.next_turn()

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise LimitExceeded(
                "the edits need too much searching; split them, or correct their line numbers"
            )

    def _count_size(self, path: Path, size_bytes: int) -> None:
        self._edited_bytes += size_bytes - self._sizes.get(path, 0)
        self._sizes[path] = size_bytes
        if self._edited_bytes > _EDITED_BYTES_MAX:
            raise LimitExceeded(f"the edited files are over the limit of {size_text(_EDITED_BYTES_MAX)}")


def _patching_weight(diff: FileDiff, content: bytes) -> int:
    """Estimate the work of applying a diff, each of whose hunks may have to be looked for in all the file."""
    if diff.binary_hunk:
        return _FILE_BYTES_MAX  # A small one can make a large file.
    line_count = sum(len(hunk.old_lines) + len(hunk.new_lines) for hunk in diff.hunks)
    return (_EDITING_WEIGHT + len(diff.hunks)) * len(content) + _BYTES_PER_STEP * line_count


def _both_forms(content: bytes, file: File, conversion: Conversion) -> list[bytes]:
    if file.content is not None:  # An earlier edit has written it, in either form.
        with suppress(BadText):  # Staging reports that.
            content = conversion.to_stored(content, keeps_crlf=not conversion.uses_crlf)
    checked_out = conversion.to_work_tree(content, file.oid)
    return [content] if checked_out == content else [content, checked_out]


def _without_crlf(stored: bytes, conversion: Conversion) -> bytes | None:
    """Return a text file that was stored with CRLF in spite of its attributes as `git apply` reads it."""
    if b"\r\n" not in stored or (conversion.detects_text and not has_crlf(stored)):
        return None
    return stored.replace(b"\r\n", b"\n")
