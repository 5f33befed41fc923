"""Packs from C git, which runs on a view."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

from ravenna.git import pktline, upload
from ravenna.git.pktline import Band, Marker
from ravenna.git.process import Git
from ravenna.limits import size_text
from ravenna.packs.views import Views
from ravenna.replica.fetch.spool import ResponseSpool

_UPLOAD_PACK = ["upload-pack", "--stateless-rpc", "."]
_REPORT_SECONDS = 1.0


@asynccontextmanager
async def view_with_progress(views: Views, spool: ResponseSpool) -> AsyncIterator[Path]:
    async def report() -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            here, total = views.downloaded_bytes()
            spool.say(f"Reading packs from storage: {size_text(here)} of {size_text(total)}\r".encode())

    async with AsyncExitStack() as stack:
        reporter = asyncio.create_task(report())
        try:
            view = await stack.enter_async_context(views.open())
        finally:
            reporter.cancel()
        yield view


async def whole_answer(request: bytes, protocol: int, views: Views, git: Git, spool: ResponseSpool) -> None:
    """Whatever git says, its own progress and keep-alives included."""
    async with (
        views.open() as view,
        aclosing(git.stream(_UPLOAD_PACK, view, request, {"GIT_PROTOCOL": f"version={protocol}"})) as output,
    ):
        async for chunk in output:
            await spool.write(chunk)


async def pack_only(request: bytes, views: Views, git: Git, spool: ResponseSpool) -> None:
    """The data lines of the answer's last section. Its end is written only once git has succeeded."""
    lines, in_pack = pktline.Reader(), False
    async with (
        view_with_progress(views, spool) as view,
        aclosing(git.stream(_UPLOAD_PACK, view, request, {"GIT_PROTOCOL": "version=2"})) as output,
    ):
        async for chunk in output:
            lines.feed(chunk)
            data = []
            while (line := lines.next()) is not None:
                if isinstance(line, Marker):
                    continue
                if not in_pack:
                    in_pack = line == upload.PACKFILE[4:]
                elif line[0] == Band.PROGRESS:
                    spool.say(line[1:])
                elif line[0] == Band.DATA and len(line) > 1:
                    data.append(pktline.encode(line))
            if data:
                await spool.write(b"".join(data))
    await spool.write(pktline.FLUSH)


async def pack_to_file(
    arguments: Sequence[str], revisions: bytes, folder: Path, views: Views, git: Git, spool: ResponseSpool
) -> str:
    """Returns the stem of a pack and its index. `folder` has a folder `pack`, for git's temporary files."""
    command = ["-c", "core.fsync=none", "pack-objects", "--revs", "--delta-base-offset", "--use-bitmap-index"]
    command += ["--all-progress", *arguments, str(folder / "prepared")]
    env = {"GIT_OBJECT_DIRECTORY": str(folder), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}

    def say(words: bytes) -> None:
        if b"fatal:" not in words:  # That may name the server's paths.
            spool.say(words)

    async with (
        view_with_progress(views, spool) as view,
        aclosing(git.stream(command, view, revisions, env, say)) as output,
    ):
        name = b"".join([chunk async for chunk in output]).strip().decode()
    return f"{folder}/prepared-{name}"
