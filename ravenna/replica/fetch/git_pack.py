"""Get packs from C git, which runs on a view: a temporary bare repository of one version."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from ravenna.git import pktline, upload
from ravenna.git.pktline import Band, Marker
from ravenna.git.process import Git
from ravenna.packs.read.local import PACK
from ravenna.packs.views.view import Views
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.runtime import Runtime
from ravenna.units import size_text

_UPLOAD_PACK = ["upload-pack", "--stateless-rpc", "."]
# The pack is only a cache, which does not outlive the process, so it need not be synced.
_PACK_OBJECTS = [
    *("-c", "core.fsync=none"),
    *("pack-objects", "--revs", "--delta-base-offset", "--use-bitmap-index", "--all-progress"),
]
_INDEX_PACK = ["-c", "core.fsync=none", "index-pack", "--no-rev-index"]
_PROGRESS_INTERVAL_SECONDS = 1.0
_PACKFILE_HEADER = upload.PACKFILE[4:]  # the line that starts the pack's section, without its length


async def whole_response(request: bytes, protocol: int, views: Views, git: Git, spool: ResponseSpool) -> None:
    """Write all that `git upload-pack` responds to a request, its own progress and keep-alives included."""
    env = {"GIT_PROTOCOL": f"version={protocol}"}
    async with (
        views.open(checks_packs=True) as view,
        aclosing(git.stream(_UPLOAD_PACK, view, request, env)) as output,
    ):
        async for chunk in output:
            await spool.write(chunk)


async def pack_only(request: bytes, views: Views, git: Git, spool: ResponseSpool) -> None:
    """Write only the pack of what `git upload-pack` responds to a request in version 2.

    Git's progress is passed on beside the response, so it is not cached. The closing flush is written only
    once Git has succeeded.
    """
    lines = pktline.Reader()
    is_in_pack_section = False
    async with (
        _view_with_progress(views, spool) as view,
        aclosing(git.stream(_UPLOAD_PACK, view, request, {"GIT_PROTOCOL": "version=2"})) as output,
    ):
        async for chunk in output:
            lines.feed(chunk)
            data_lines = []
            while (line := lines.next()) is not None:
                if isinstance(line, Marker):
                    continue
                if not is_in_pack_section:
                    is_in_pack_section = line == _PACKFILE_HEADER
                elif line[0] == Band.PROGRESS:
                    spool.report_progress(line[1:])
                elif line[0] == Band.DATA and len(line) > 1:  # One with no data is a keep-alive.
                    data_lines.append(pktline.encode(line))
            if data_lines:
                await spool.write(b"".join(data_lines))
    await spool.write(pktline.FLUSH)


async def pack_to_file(
    options: Sequence[str], revisions: bytes, directory: Path, views: Views, git: Git, spool: ResponseSpool
) -> str:
    """Have `git pack-objects` write a pack and its index, and return their path without a suffix.

    `directory` must have a subdirectory `pack`, for Git's temporary files. The spool gets only progress.
    """
    command = [*_PACK_OBJECTS, *options, str(directory / "prepared")]
    # Git writes in its object directory. So that is the scratch one, and the view's is only an alternate.
    env = {"GIT_OBJECT_DIRECTORY": str(directory), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
    async with (
        _view_with_progress(views, spool) as view,
        aclosing(git.stream(command, view, revisions, env, partial(_pass_on_progress, spool))) as output,
    ):
        stdout = b"".join([chunk async for chunk in output])
        pack_hash = stdout.strip().decode()
    return f"{directory}/prepared-{pack_hash}"


async def filtered_pack_to_file(
    options: Sequence[str],
    revisions: bytes,
    directory: Path,
    views: Views,
    git: Git,
    spool: ResponseSpool,
    runtime: Runtime,
) -> str:
    """Like `pack_to_file`, for options that have a `--filter`.

    Git 2.39 filters only a pack that goes to stdout. So this writes the file, and then has Git index it.
    """
    stem = f"{directory}/prepared"
    path = Path(stem + PACK)
    command = [*_PACK_OBJECTS, *options, "--stdout"]
    on_stderr = partial(_pass_on_progress, spool)
    async with _view_with_progress(views, spool) as view:
        async with aclosing(git.stream(command, view, revisions, None, on_stderr)) as output:
            async for chunk in output:
                await runtime.run_to_completion(_append, path, chunk)
        # Git would compare each object with the view's own copy, so it is not shown the view's objects.
        env = {"GIT_OBJECT_DIRECTORY": str(directory)}
        async with aclosing(git.stream([*_INDEX_PACK, str(path)], view, b"", env)) as output:
            async for _ in output:
                pass
    return stem


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def _pass_on_progress(spool: ResponseSpool, stderr: bytes) -> None:
    if b"fatal:" not in stderr:  # That may name the server's paths.
        spool.report_progress(stderr)


@asynccontextmanager
async def _view_with_progress(views: Views, spool: ResponseSpool) -> AsyncIterator[Path]:
    """Open a view, and meanwhile tell the clients how the download of its packs is going."""

    async def report() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
            done_bytes, total_bytes = views.downloaded_bytes()
            message = f"Reading packs from storage: {size_text(done_bytes)} of {size_text(total_bytes)}\r"
            spool.report_progress(message.encode())

    async with AsyncExitStack() as stack:
        reporter = asyncio.create_task(report())
        try:
            view = await stack.enter_async_context(views.open(checks_packs=True))
        finally:
            reporter.cancel()
        yield view
