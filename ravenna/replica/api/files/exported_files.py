"""The content that a file has in an archive: what a checkout would give, with its placeholders filled in.

Most files are streamed as they are stored, in Git or in LFS. A tar needs a file's size before its content, so
one that its attributes change is converted in memory.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.errors import LimitExceeded, NotFound, show
from ravenna.git import export_subst
from ravenna.git.conversion import Conversion
from ravenna.git.trees import join
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.api.files.archive_entries import EXPORT_SUBST, Entry
from ravenna.replica.api.files.directories import Directories
from ravenna.replica.api.files.substitution import Substitution
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB, size_text

_CHUNK_BYTES = 1 * MIB
_CONVERTED_ON_LOOP_BYTES_MAX = 32 * KIB  # Below this, a trip to a thread costs more.


class ExportedFile(NamedTuple):
    """A file's size in an archive, and the stream of its content. Close that when done."""

    size_bytes: int
    chunks: AsyncGenerator[bytes, None]


class ExportedFiles:
    """Reads the regular files of one archive. `check` them all, `rewind`, and `open` them in that order."""

    def __init__(
        self,
        directories: Directories,
        repository: Repository,
        files: FileReader,
        lfs: LfsObjects,
        substitution: Substitution,
        runtime: Runtime,
    ) -> None:
        self._directories = directories
        self._repository = repository
        self._files = files
        self._lfs = lfs
        self._substitution = substitution
        self._runtime = runtime
        self._converted_bytes_max = runtime.limits.files.converted_file_bytes_max

    async def check(self, file: Entry) -> None:
        """Raise if the file cannot be exported, while the archive can still be refused with a reason."""
        pointer = file.lfs_pointer
        if pointer:
            if pointer.size_bytes and await self._lfs.size(pointer.oid) != pointer.size_bytes:
                raise NotFound(f"the LFS object {pointer.oid} has not been uploaded")
        elif self._has_placeholders(file) or file.record.size_bytes > self._converted_bytes_max:
            await self._converted(file)

    def rewind(self) -> None:
        """Get ready for another pass over the files."""
        self._substitution.rewind()

    async def open(self, file: Entry) -> ExportedFile:
        """Begin to read a file."""
        pointer = file.lfs_pointer
        if pointer:  # Git LFS uploads nothing for an empty file.
            chunks = self._lfs.read(pointer) if pointer.size_bytes else _chunks_of(b"")
            return ExportedFile(pointer.size_bytes, chunks)
        content = await self._converted(file)
        if content is not None:
            return ExportedFile(len(content), _chunks_of(content))
        # A mirror's record has only the size that its manifest claims.
        return ExportedFile(await self._directories.size_of(file.record.oid), self._stored(file))

    async def _converted(self, file: Entry) -> bytes | None:
        """Return a file's content, or None if its attributes cannot change it. Raises `LimitExceeded`."""
        conversion = Conversion.of(file.attributes)
        has_placeholders = self._has_placeholders(file)
        if not conversion.changes_checkout and not has_placeholders:
            return None
        if file.record.size_bytes > self._converted_bytes_max:
            if await self._may_change(file, conversion):
                raise self._too_large(file)
            return None

        async with aclosing(self._stored(file)) as chunks:
            content = b"".join([chunk async for chunk in chunks])
        if len(content) <= _CONVERTED_ON_LOOP_BYTES_MAX:
            content = self._to_work_tree(file, conversion, content)
        else:
            content = await self._runtime.threads.run(self._to_work_tree, file, conversion, content)
        return await self._substitution.apply(content) if has_placeholders else content

    def _to_work_tree(self, file: Entry, conversion: Conversion, content: bytes) -> bytes:
        oid = file.record.oid
        # Each `$Id$` grows to over ten times its size.
        if conversion.has_ident and content.count(b"$Id") * len(oid.hex()) > self._converted_bytes_max:
            raise self._too_large(file)
        return conversion.to_work_tree(content, oid)

    async def _may_change(self, file: Entry, conversion: Conversion) -> bool:
        """Tell whether a large file needs converting. Rules for `*` cover binaries too, and change none."""
        if conversion.changes_checkout and not (conversion.only_if_text and await self._holds(file, b"\0")):
            return True
        return self._has_placeholders(file) and await self._holds(file, export_subst.MARKER)

    async def _holds(self, file: Entry, wanted: bytes) -> bool:
        window = b""
        async with aclosing(self._stored(file)) as chunks:
            async for chunk in chunks:
                window = window[-len(wanted) :] + chunk
                if wanted in window:
                    return True
        return False

    def _has_placeholders(self, file: Entry) -> bool:
        """Whether they are to be filled in. The archive of a tree has no commit to tell of."""
        return bool(self._directories.commit) and file.attributes.get(EXPORT_SUBST) is True

    def _stored(self, file: Entry) -> AsyncGenerator[bytes, None]:
        return self._files.open(file.record.oid, self._repository).whole()

    def _too_large(self, file: Entry) -> LimitExceeded:
        return LimitExceeded(
            f"'{show(join(file.path))}' must be converted as its attributes say, and for an archive that is "
            f"limited to {size_text(self._converted_bytes_max)}; clone it, or fetch single files"
        )


async def _chunks_of(content: bytes) -> AsyncGenerator[bytes, None]:
    for offset in range(0, len(content), _CHUNK_BYTES):
        yield content[offset : offset + _CHUNK_BYTES]
