"""What C git answers: diffs, searches and the harder walks of history. It is given only ids, and users' text
only where it cannot be taken for an option."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from ravenna.errors import DeadlineExceeded, InvalidArgument, LimitExceeded, show
from ravenna.git.pathspecs import Pathspec
from ravenna.git.process import Git, GitFailed, RunningTime
from ravenna.limits import KIB, Limits, size_text
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page
from ravenna.proto.spelling import to_text
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_NOTHING_FOUND = 1  # the exit status of grep and merge-base
_FIELD_BYTES_MAX = 64 * KIB
_ARGUMENT_BYTES_MAX = 100 * KIB
_STATUSES = {b"A": "added", b"D": "deleted", b"M": "modified", b"R": "renamed", b"T": "type_changed"}
_OPTION = re.compile(r"--?[A-Za-z]")
_GREP_ENVIRONMENT = {"LC_ALL": "C.UTF-8"}
_NEXT_PATCH = b"diff --git "


class _Output:
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._data, self._at = b"", 0

    async def until(self, end: bytes, bytes_max: int = _FIELD_BYTES_MAX) -> bytes:
        """The start of what comes before the next such byte. Raises `EOFError`."""
        kept = b""
        while (found := self._data.find(end, self._at)) < 0:
            kept += self._data[self._at : self._at + bytes_max - len(kept)]
            self._data, self._at = await anext(self._chunks, b""), 0
            if not self._data:
                raise EOFError
            await asyncio.sleep(0)
        kept += self._data[self._at : min(found, self._at + bytes_max - len(kept))]
        self._at = found + 1
        return kept


class Queries:
    def __init__(self, repository: Repository, git: Git, runtime: Runtime) -> None:
        self._repository = repository
        self._git = git
        self._limits = runtime.limits

    async def oids(self, arguments: Sequence[str], paths: Sequence[Pathspec] = ()) -> list[bytes]:
        """For a command that prints a few."""
        oids = []
        async with self._run(arguments, paths) as output:
            while True:
                oids.append(bytes.fromhex((await output.until(b"\n")).decode()))
        return oids

    async def grep(
        self, request: api.GrepRequest, tree: bytes, paths: Sequence[Pathspec], page: Page
    ) -> list[api.Match]:
        flags = ["-F" if request.fixed else "-P", *["-i"] * request.ignore_case, "-e", request.pattern]
        arguments = ["grep", "--threads=1", "-z", "-n", "-I", *flags, tree.hex()]
        matches, skip, bytes_max = [], page.start.skip, self._limits.api.match_bytes_max
        try:
            async with self._run(arguments, paths, _GREP_ENVIRONMENT) as output:
                while not page.overflowed:
                    place, number = await output.until(b"\0"), await output.until(b"\0")
                    line = await output.until(b"\n", bytes_max + 1)
                    if (skip := skip - 1) < 0 and page.admits(
                        match := api.Match(
                            path=to_text(place.partition(b":")[2]),
                            line_number=int(number),
                            line=line[:bytes_max].decode(errors="backslashreplace"),
                            truncated=len(line) > bytes_max,
                        )
                    ):
                        matches.append(match)
        except GitFailed as failure:
            if "match failed with error" in str(failure):
                raise LimitExceeded("the pattern takes too many steps to match; simplify it") from None
            if f"{show(request.pattern[-1].encode())}': " in str(failure):  # Git quotes it, and says why.
                cause = str(failure).rpartition("': ")[2]
                raise InvalidArgument(f"bad pattern '{show(request.pattern.encode())}': {cause}") from None
            raise
        return matches

    async def diff(
        self, trees: Sequence[bytes], paths: Sequence[Pathspec], patches: bool, page: Page
    ) -> list[api.FileDiff]:
        """Git lists every file, and then prints every patch."""
        arguments = ["-c", "core.quotePath=false", "diff-tree", "-r", "-z", "-M", "--raw", *["-p"] * patches]
        files, given = list[api.FileDiff](), list[api.FileDiff]()
        skip, patches_before = page.start.skip, 0
        async with self._run([*arguments, *map(bytes.hex, trees)], paths) as output:
            while (patches or len(files) <= page.size) and (summary := await output.until(b"\0")):
                file = await _file_diff(summary, output)
                if (skip := skip - 1) >= 0:
                    patches_before += _patch_count(file)
                elif len(files) <= page.size:
                    files.append(file)
            if patches and files:
                async with aclosing(_patches(output, self._limits.api.patch_bytes_max)) as texts:
                    for _ in range(patches_before):
                        await anext(texts)
                    for file in files:
                        _set_patch(
                            file,
                            b"".join([await anext(texts) for _ in range(_patch_count(file))]),
                            self._limits,
                        )
                        if not page.admits(file):
                            break
                        given.append(file)
        return given if patches else [file for file in files if page.admits(file)]

    @asynccontextmanager
    async def _run(
        self,
        arguments: Sequence[str],
        paths: Sequence[Pathspec],
        env: Mapping[str, str] | None = None,
    ) -> AsyncIterator[_Output]:
        """Reading past the output's end leaves the block."""
        words = [pathspec.argument for pathspec in paths]
        env = {"GIT_LITERAL_PATHSPECS": "0", **(env or {})}
        if sum(map(len, words)) > _ARGUMENT_BYTES_MAX:
            raise LimitExceeded(f"the paths are over the limit of {size_text(_ARGUMENT_BYTES_MAX)} in all")
        command, seconds = [*arguments, *["--"] * bool(words), *words], self._limits.api.query_seconds
        async with self._repository.views.open() as view:
            try:
                async with aclosing(self._chunks(command, view, env)) as chunks:
                    yield _Output(chunks)
            except EOFError:
                pass
            except DeadlineExceeded:
                raise LimitExceeded(f"the query takes over the limit of {seconds:g} s; narrow it") from None

    async def _chunks(
        self, command: Sequence[str], view: Path, env: Mapping[str, str] | None
    ) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(
                self._git.stream(command, view, b"", env, None, RunningTime(self._limits.api.query_seconds))
            ) as chunks:
                async for chunk in chunks:
                    yield chunk
        except GitFailed as failure:
            if failure.status != _NOTHING_FOUND:
                raise


def check_pattern(request: api.GrepRequest, limits: Limits) -> None:
    pattern = request.pattern
    if not pattern:
        problem = "it is empty"
    elif len(pattern.encode()) > limits.api.pattern_bytes_max:
        problem = f"it is over the limit of {size_text(limits.api.pattern_bytes_max)}"
    elif "\n" in pattern or "\0" in pattern:
        problem = "it holds a newline or a NUL, and each line is searched by itself"
    elif _OPTION.match(pattern) and not request.fixed:
        problem = "it looks like an option; to search for it, start it with [-], or make it a fixed one"
    else:
        return
    raise InvalidArgument(f"bad pattern '{show(pattern.encode())}': {problem}")


async def _file_diff(summary: bytes, output: _Output) -> api.FileDiff:
    *sides, status = summary[1:].split()
    old_mode, new_mode, old_oid, new_oid = (side.decode() if side.strip(b"0") else "" for side in sides)
    old_path = await output.until(b"\0") if status.startswith(b"R") else b""
    return api.FileDiff(
        status=_STATUSES[status[:1]],
        path=to_text(await output.until(b"\0")),
        old_path=to_text(old_path),
        old_mode=old_mode,
        new_mode=new_mode,
        old_oid=old_oid,
        new_oid=new_oid,
    )


def _patch_count(file: api.FileDiff) -> int:
    return 2 if file.status == _STATUSES[b"T"] else 1  # as a deletion and an addition


async def _patches(output: _Output, bytes_max: int) -> AsyncGenerator[bytes, None]:
    """The start of each."""
    patch = bytearray()
    while True:
        try:
            line = await output.until(b"\n", bytes_max)
        except EOFError:
            break
        if patch and line.startswith(_NEXT_PATCH):
            yield bytes(patch)
            patch.clear()
        if len(patch) <= bytes_max:
            patch += line + b"\n"
    yield bytes(patch)


def _set_patch(file: api.FileDiff, patch: bytes, limits: Limits) -> None:
    if len(patch) > limits.api.patch_bytes_max:
        file.truncated, patch = True, patch[: patch.rfind(b"\n", 0, limits.api.patch_bytes_max) + 1]
    try:
        file.patch = patch.decode()
    except UnicodeDecodeError:
        file.patch_bytes = patch
