"""Tell whether a file is UTF-8 text, so that its Content-Type may say so.

A wrong byte can be anywhere, so only a file that has been read to its end counts as UTF-8.
"""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ravenna.blob import BlobStore
from ravenna.concurrency.lru import LruCache
from ravenna.errors import DataLoss, NotFound
from ravenna.git.lfs import Pointer
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import internal_pb2 as wire
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_VERDICTS_MAX = 16_384  # that are remembered


def is_utf8_text(content: bytes) -> bool:
    """Whether it is valid UTF-8 with no NUL. UTF-16 is full of NULs, and is often valid as UTF-8."""
    return _continues_text(codecs.getincrementaldecoder("utf-8")(), content, is_last=True)


class CharsetChecker:
    """Checks the files that are too large to be at hand, and remembers what it has found."""

    def __init__(self, files: FileReader, blobs: BlobStore, runtime: Runtime) -> None:
        self._files = files
        self._blobs = blobs
        self._runtime = runtime
        # By the repository's id, the blob's oid, and that of the LFS object if the blob stands for one.
        self._verdicts: LruCache[tuple[str, bytes, str], bool] = LruCache(_VERDICTS_MAX)

    async def is_utf8_text(self, file: wire.ResolvedPath, repository: Repository) -> bool:
        """Tell whether a file is known to be UTF-8 text. One that is very large, or unreadable, is not."""
        if file.size_bytes >= self._runtime.limits.files.charset_checked_below_bytes:
            return False
        key = repository.id, file.oid, file.lfs_oid
        verdict = self._verdicts.get(key)
        if verdict is not None:
            return verdict

        if file.lfs_oid:
            lfs = LfsObjects(repository.id, self._blobs, self._runtime)
            if await lfs.size(file.lfs_oid) != file.size_bytes:
                return False
            chunks = lfs.read(Pointer(file.lfs_oid, file.size_bytes))
        else:
            chunks = self._files.open(file.oid, repository).whole()
        try:
            verdict = await self._check(chunks)
        except (DataLoss, NotFound):  # The download that follows repairs this, or reports it.
            return False
        self._verdicts.put(key, verdict)
        return verdict

    async def _check(self, chunks: AsyncGenerator[bytes, None]) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        async with aclosing(chunks):
            async for chunk in chunks:
                if not await self._runtime.threads.run(_continues_text, decoder, chunk):
                    return False
        return _continues_text(decoder, b"", is_last=True)


def _continues_text(decoder: codecs.IncrementalDecoder, chunk: bytes, is_last: bool = False) -> bool:
    try:
        decoder.decode(chunk, is_last)
    except UnicodeDecodeError:
        return False
    return b"\0" not in chunk
