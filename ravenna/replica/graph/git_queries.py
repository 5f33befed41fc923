"""The reads that C git does: diffs, searches, blames and the harder walks of history.

Git is given only oids, and a user's text only where it cannot be taken for an option. Its output can be of
any size, so that is parsed as it comes, and git is stopped when the caller closes the generator. Git cannot
resume, so a listing that is to `skip` items runs the same command, and passes over them.
"""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from ravenna.errors import DeadlineExceeded, InvalidArgument, LimitExceeded, show
from ravenna.git.pathspecs import Pathspec
from ravenna.git.process import Git, GitFailed, TimeBudget
from ravenna.git.quoting import split_quoted
from ravenna.limits import Limits
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.replica.state.repository import Repository
from ravenna.units import KIB, MIB, size_text

_NOTHING_FOUND_STATUS = 1  # of grep and merge-base
_FIELD_BYTES_MAX = 64 * KIB
_COMMIT_HEADER_BYTES_MAX = 256 * KIB  # A squash has a line for each of its originals.
_ARGUMENT_BYTES_MAX = 100 * KIB
_STATUS_NAMES = {b"A": "added", b"D": "deleted", b"M": "modified", b"R": "renamed", b"T": "type_changed"}
_LOOKS_LIKE_OPTION = re.compile(r"--?[A-Za-z]")
_GREP_ENVIRONMENT = {"LC_ALL": "C.UTF-8"}  # so that a pattern matches characters, and not bytes
_PATCH_HEADER = b"diff --git "
_WAITING_BYTES_MAX = 16 * MIB  # of the files of a diff. It is several pages, however long their paths are.
_FILES_PER_TURN = 512  # of the event loop


class _OutputReader:
    """Reads git's output field by field, and holds only a bounded part of each."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._offset = 0  # of the first unread byte in the chunk

    async def read_before(self, marker: bytes, bytes_max: int) -> tuple[bytes, bool]:
        """Read past the next marker, or to the end of the output.

        Returns at most `bytes_max` of what came before it, and whether there was one.
        """
        field = b""
        while (end := self._chunk.find(marker, self._offset)) < 0:
            chunk = await anext(self._chunks, b"")
            # The marker may start in this chunk, and end in the next.
            end = max(self._offset, len(self._chunk) - len(marker)) if chunk else len(self._chunk)
            field += self._chunk[self._offset : end][: bytes_max - len(field)]
            self._chunk = self._chunk[end:] + chunk
            self._offset = 0
            if not chunk:
                return field, False
            await asyncio.sleep(0)
        field += self._chunk[self._offset : end][: bytes_max - len(field)]
        self._offset = end + len(marker)
        return field, True

    async def read_until(self, delimiter: bytes, bytes_max: int = _FIELD_BYTES_MAX) -> bytes:
        """Read past the next delimiter byte, and return at most `bytes_max` of what came before it.

        Raises `EOFError` if the output ends first.
        """
        field = b""
        while True:
            end = self._chunk.find(delimiter, self._offset)
            room_end = self._offset + bytes_max - len(field)
            if end >= 0:
                field += self._chunk[self._offset : min(end, room_end)]
                self._offset = end + 1
                return field
            field += self._chunk[self._offset : room_end]
            self._chunk = await anext(self._chunks, b"")
            self._offset = 0
            if not self._chunk:
                raise EOFError
            await asyncio.sleep(0)  # If git is ahead, no read waits, and this would hold up the event loop.


class GitQueries:
    """Runs git's read-only commands in a view of one repository, each with a limit of time."""

    def __init__(self, repository: Repository, git: Git, limits: Limits) -> None:
        self._repository = repository
        self._git = git
        self._limits = limits

    async def oids(self, arguments: Sequence[str], paths: Sequence[Pathspec] = ()) -> list[bytes]:
        """Run a command that prints a few oids, one on each line, and return them."""
        oids = []
        async with self._run(arguments, paths) as output:
            while True:  # until the output ends
                line = await output.read_until(b"\n")
                oids.append(bytes.fromhex(line.decode()))
        return oids

    async def merge_bases(self, first: bytes, second: bytes) -> list[bytes]:
        """Return the best common ancestors of two commits. `git diff A...B` starts from the first of them."""
        return await self.oids(["merge-base", "--all", first.hex(), second.hex()])

    async def ahead_and_behind(self, commit: bytes, base: bytes) -> tuple[int, int]:
        """Count the commits that only `commit` reaches, and those that only `base` does."""
        arguments = ["rev-list", "--count", "--left-right", f"{commit.hex()}...{base.hex()}"]
        async with self._run(arguments, ()) as output:
            ahead, behind = (await output.read_until(b"\n")).split()
        return int(ahead), int(behind)

    async def log(
        self, tip: bytes, excluded: Sequence[bytes], options: Sequence[str], paths: Sequence[Pathspec]
    ) -> AsyncGenerator[bytes, None]:
        """Yield the commits that `git log` lists. Unlike `rev-list`, it can match authors by the mailmap."""
        arguments = ["log", "--format=%H", *options, tip.hex(), *(f"^{oid.hex()}" for oid in excluded)]
        async with self._run(arguments, paths, _GREP_ENVIRONMENT) as output:
            while True:  # until the output ends
                line = await output.read_until(b"\n")
                yield bytes.fromhex(line.decode())

    async def commit_headers(self, tip: bytes, excluded: bytes) -> AsyncGenerator[tuple[bytes, bytes], None]:
        """Yield the oid and the header of each commit that `tip` reaches and `excluded` does not."""
        async with self._run(["rev-list", "--header", tip.hex(), f"^{excluded.hex()}"], ()) as output:
            while True:  # until the output ends
                # Each is a line with the oid, then the commit's text, and then a NUL.
                record = await output.read_until(b"\0", _COMMIT_HEADER_BYTES_MAX)
                oid, _, text = record.partition(b"\n")
                header, _, _ = text.partition(b"\n\n")
                yield bytes.fromhex(oid.decode()), header

    async def changes(
        self, tip: bytes, paths: Sequence[Pathspec]
    ) -> AsyncGenerator[tuple[bytes, bytes, str], None]:
        """Yield the commit, the path and the new oid in hex of each change to a file or tree, newest first.

        A merge counts as changing only what differs from all of its parents.
        """
        arguments = [
            "log",
            "-z",
            "--format=%H",
            "--raw",
            "-t",
            "-c",
            "--no-renames",
            "--no-abbrev",
            tip.hex(),
        ]
        commit = b""
        async with self._run(arguments, paths) as output:
            while True:  # until the output ends
                # A field is a commit's oid, or ":MODES OIDS STATUS" with a path in the next.
                field = (await output.read_until(b"\0")).strip()
                if field.startswith(b":"):
                    *_, new_oid, _ = field.split()
                    yield commit, await output.read_until(b"\0"), new_oid.decode()
                elif field:
                    commit = bytes.fromhex(field.decode())

    async def blame(self, commit: bytes, path: bytes, lines: range) -> AsyncGenerator[api.BlameLine, None]:
        """Yield where each of these lines comes from. The file must have all of them, and at least one."""
        arguments = [
            "blame",
            "--porcelain",
            f"-L{lines[0]},{lines[-1]}",
            commit.hex(),
            "--",
            os.fsdecode(path),
        ]
        paths_by_commit: dict[str, str] = {}
        async with self._run(arguments, (), {"GIT_LITERAL_PATHSPECS": "1"}, compares_files=True) as output:
            while True:  # until the output ends
                yield await _read_blame_line(output, paths_by_commit, self._limits.api.match_bytes_max)

    async def grep(
        self, request: api.GrepRequest, tree: bytes, paths: Sequence[Pathspec], skip: int
    ) -> AsyncGenerator[api.Match, None]:
        """Yield the lines that match in a tree's text files. Call `check_pattern` first."""
        arguments = ["grep", "--threads=1", "-z", "-n", "-I", "-F" if request.fixed else "-P"]
        if request.ignore_case:
            arguments.append("-i")
        arguments += ["-e", request.pattern, tree.hex()]

        line_bytes_max = self._limits.api.match_bytes_max
        try:
            async with self._run(arguments, paths, _GREP_ENVIRONMENT) as output:
                while True:  # until the output ends
                    # A match is "TREE:PATH", a NUL, the line's number, a NUL, and the line.
                    _, _, path = (await output.read_until(b"\0")).partition(b":")
                    line_number = await output.read_until(b"\0")
                    line = await output.read_until(b"\n", line_bytes_max + 1)
                    if skip > 0:
                        skip -= 1
                        continue
                    yield api.Match(
                        path=to_text(path),
                        line_number=int(line_number),
                        line=line[:line_bytes_max].decode(errors="backslashreplace"),
                        truncated=len(line) > line_bytes_max,
                    )
        except GitFailed as failure:
            _raise_if_pattern_is_at_fault(failure, request.pattern)
            raise

    async def diff(
        self,
        old_tree: bytes,
        new_tree: bytes,
        paths: Sequence[Pathspec],
        skip: int,
        *,
        attribute_rules: bytes,
        with_patches: bool,
        with_stats: bool,
        count_max: int,
    ) -> AsyncGenerator[api.DiffPage, None]:
        """Yield each file that differs between two trees, with renames detected, as a page with the totals.

        `attribute_rules` are those of the directories that differ, from `TreeAttributes.flattened`.
        A caller that takes over `count_max` files, or more than fit in memory, may get `LimitExceeded`.
        """
        arguments = ["-c", "core.quotePath=false", "diff-tree", "-r", "-z", "-M", "--raw"]
        if with_stats:
            arguments.append("--numstat")
        if with_patches:
            arguments.append("-p")
        arguments += [old_tree.hex(), new_tree.hex()]

        # Git lists every file, then their stats, and then every patch. So files wait for those, encoded.
        waiting: list[bytes] = []
        files_to_skip = skip
        patches_to_skip = 0
        totals = api.DiffPage()
        patch_bytes_max = self._limits.api.patch_bytes_max
        async with (
            self._repository.views.attributes_file(attribute_rules) as options,
            self._run([*options, *arguments], paths, compares_files=True) as output,
        ):
            waiting_bytes = 0
            has_dropped = False
            while True:
                summary, _ = await output.read_before(b"\0", _FIELD_BYTES_MAX)
                if not summary:  # An empty field ends the list.
                    break
                if not summary.startswith(b":"):
                    index = totals.total_files - skip
                    stats = await _read_stats(summary, output, totals)
                    if 0 <= index < len(waiting):
                        waiting[index] += stats.SerializeToString()  # To join two messages merges them.
                    continue
                file = await _read_file_diff(summary, output)
                if files_to_skip > 0:
                    files_to_skip -= 1
                    patches_to_skip += _patch_count(file)
                elif not (with_patches or with_stats):
                    yield api.DiffPage(files=[file])
                elif len(waiting) < count_max and waiting_bytes < _WAITING_BYTES_MAX:
                    waiting.append(file.SerializeToString())
                    waiting_bytes += len(waiting[-1])
                else:
                    has_dropped = True

            if with_patches and waiting:
                await output.read_before(_PATCH_HEADER, 0)
                for _ in range(patches_to_skip):
                    await _read_patch(output, 0)
            for count, encoded in enumerate(waiting, 1):
                file = api.FileDiff.FromString(encoded)
                if with_patches:
                    parts = [await _read_patch(output, patch_bytes_max) for _ in range(_patch_count(file))]
                    _set_patch(file, b"".join(parts), patch_bytes_max)
                page = api.DiffPage(files=[file])
                page.MergeFrom(totals)
                yield page
                if count % _FILES_PER_TURN == 0:
                    await asyncio.sleep(0)
            if has_dropped:
                raise LimitExceeded("the diff has too many paths; narrow it to some folders")

    @asynccontextmanager
    async def _run(
        self,
        arguments: Sequence[str],
        paths: Sequence[Pathspec],
        env: Mapping[str, str] | None = None,
        compares_files: bool = False,
    ) -> AsyncIterator[_OutputReader]:
        """Run git for the length of the block. Reading past the output's end leaves it, with no error."""
        command = list(arguments)
        path_arguments = [pathspec.argument for pathspec in paths]
        if sum(map(len, path_arguments)) > _ARGUMENT_BYTES_MAX:
            raise LimitExceeded(f"the paths are over the limit of {size_text(_ARGUMENT_BYTES_MAX)} in all")
        if path_arguments:
            command += ["--", *path_arguments]
        env = {"GIT_LITERAL_PATHSPECS": "0", **(env or {})}  # Each argument says itself how it is to match.
        async with self._repository.views.open_traced() as (view, trace):
            trace.compares_files = compares_files
            try:
                async with aclosing(self._stream(command, view, env | trace.environment(command))) as chunks:
                    yield _OutputReader(chunks)
            except EOFError:
                pass
            except DeadlineExceeded:
                seconds = self._limits.api.query_seconds
                raise LimitExceeded(f"the query takes over the limit of {seconds:g} s; narrow it") from None

    async def _stream(
        self, command: Sequence[str], view: Path, env: Mapping[str, str]
    ) -> AsyncGenerator[bytes, None]:
        """Yield git's output. To have found nothing is no failure."""
        time_allowance = TimeBudget(self._limits.api.query_seconds)
        try:
            async with aclosing(self._git.stream(command, view, b"", env, None, time_allowance)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except GitFailed as failure:
            if failure.status != _NOTHING_FOUND_STATUS:
                raise


def check_pattern(request: api.GrepRequest, limits: Limits) -> None:
    """Raise `InvalidArgument` for a pattern that git should not be given."""
    pattern = request.pattern
    if not pattern:
        problem = "it is empty"
    elif len(pattern.encode()) > limits.api.pattern_bytes_max:
        problem = f"it is over the limit of {size_text(limits.api.pattern_bytes_max)}"
    elif "\n" in pattern or "\0" in pattern:
        problem = "it holds a newline or a NUL, and each line is searched by itself"
    elif _LOOKS_LIKE_OPTION.match(pattern) and not request.fixed:
        problem = "it looks like an option; to search for it, start it with [-], or make it a fixed one"
    else:
        return
    raise InvalidArgument(f"bad pattern '{show(pattern.encode())}': {problem}")


def _raise_if_pattern_is_at_fault(failure: GitFailed, pattern: str) -> None:
    """Turn a failure of `git grep` into the user's error, if it is one. Only git's message tells."""
    message = str(failure)
    if "match failed with error" in message:
        raise LimitExceeded("the pattern takes too many steps to match; simplify it") from None
    # Git quotes a pattern that does not compile, and then says why.
    end_of_quoted_pattern = f"{show(pattern[-1].encode())}': "
    if end_of_quoted_pattern in message:
        _, _, cause = message.rpartition("': ")
        raise InvalidArgument(f"bad pattern '{show(pattern.encode())}': {cause}") from None


async def _read_file_diff(summary: bytes, output: _OutputReader) -> api.FileDiff:
    """Parse one file of `diff-tree --raw -z`, whose paths follow its summary in the output.

    The summary is ":OLD_MODE NEW_MODE OLD_OID NEW_OID STATUS".
    """
    old_mode, new_mode, old_oid, new_oid, status = summary[1:].split()
    old_path = await output.read_until(b"\0") if status.startswith(b"R") else b""
    return api.FileDiff(
        status=_STATUS_NAMES[status[:1]],  # A rename's letter is followed by its similarity.
        path=to_text(await output.read_until(b"\0")),
        old_path=to_text(old_path),
        old_mode=_unless_zeros(old_mode),
        new_mode=_unless_zeros(new_mode),
        old_oid=_unless_zeros(old_oid),
        new_oid=_unless_zeros(new_oid),
    )


async def _read_stats(summary: bytes, output: _OutputReader, totals: api.DiffPage) -> api.FileDiff:
    """Parse one file of `--numstat -z`. Return only its counts, and add them to the totals.

    The summary is "ADDED DELETED PATH", with tabs. For a rename, both paths follow it in the output instead.
    """
    added, deleted, path = summary.split(b"\t", 2)
    if not path:
        await output.read_until(b"\0")
        await output.read_until(b"\0")
    file = api.FileDiff(binary=added == b"-")
    if not file.binary:
        file.additions = int(added)
        file.deletions = int(deleted)
    totals.total_files += 1
    totals.total_additions += file.additions
    totals.total_deletions += file.deletions
    return file


async def _read_blame_line(
    output: _OutputReader, paths_by_commit: dict[str, str], line_bytes_max: int
) -> api.BlameLine:
    """Parse one line of `blame --porcelain`: "COMMIT OLD_NUMBER NUMBER", some fields, and a tab and the line.

    Git does not repeat a path that it has just given for a commit, so `paths_by_commit` remembers them.
    """
    commit, original_number, number, *_ = (await output.read_until(b"\n")).decode().split()
    while True:
        field = await output.read_until(b"\n", _FIELD_BYTES_MAX + line_bytes_max)
        if field.startswith(b"\t"):
            break
        key, _, value = field.partition(b" ")
        if key == b"filename":
            quoted = split_quoted(value)
            paths_by_commit[commit] = to_text(quoted[0] if quoted else value)
    line = field[1:]
    return api.BlameLine(
        line_number=int(number),
        line=line[:line_bytes_max].decode(errors="backslashreplace"),
        truncated=len(line) > line_bytes_max,
        commit=commit,
        original_path=paths_by_commit[commit],
        original_line_number=int(original_number),
    )


def _unless_zeros(field: bytes) -> str:
    """Decode a mode or an oid. Git prints zeros for a side that lacks the file, and the API nothing."""
    return field.decode() if field.strip(b"0") else ""


def _patch_count(file: api.FileDiff) -> int:
    """Return how many patches git prints for a file. A change of type is a deletion and an addition."""
    return 2 if file.status == _STATUS_NAMES[b"T"] else 1


async def _read_patch(output: _OutputReader, bytes_max: int) -> bytes:
    """Read a patch whose first words have been read, and those of the next. It is cut past `bytes_max`."""
    rest, has_next = await output.read_before(b"\n" + _PATCH_HEADER, bytes_max)
    return _PATCH_HEADER + rest + (b"\n" if has_next else b"")


def _set_patch(file: api.FileDiff, patch: bytes, bytes_max: int) -> None:
    """Give a file its patch: cut to whole lines within `bytes_max`, and as text if it is valid UTF-8."""
    if len(patch) > bytes_max:
        file.truncated = True
        patch = patch[: patch.rfind(b"\n", 0, bytes_max) + 1]
    try:
        file.patch = patch.decode()
    except UnicodeDecodeError:
        file.patch_bytes = patch
