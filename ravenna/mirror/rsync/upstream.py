"""Run the stock rsync program against a daemon, to list its files or to fetch some."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Unavailable, show
from ravenna.mirror.job import Job, ProgramResult, program_env
from ravenna.mirror.rsync import messages, options
from ravenna.mirror.rsync.listing import Entry, is_special_file, parse_line, parse_plain_line

# Neither program that macOS has shipped will do: openrsync, and rsync 2.6.9 before it.
_VERSION_MIN = (3, 1)
_VERSION = re.compile(rb"rsync +version v?(\d+)\.(\d+)")

# Rsync's exit statuses for a run that reached its end without some files.
_PARTIAL = 23
_VANISHED = 24

# Lines of stderr that mostly follow from another, or that a healthy run has too.
_NOT_A_CAUSE = re.compile("No such file|vanished|^rsync (error|warning):|reset by peer")
_RECEIVED = re.compile(rb"^Total bytes received: (\d+)", re.MULTILINE)


class Listing(NamedTuple):
    """The upstream's list of all that is not excluded."""

    file: BinaryIO  # to be parsed by `Upstream.entries`
    is_dry_run: bool  # which decides the file's format
    unreadable_directories: frozenset[bytes]  # They may hold more than is listed. The root's path is empty.


class Fetched(NamedTuple):
    """How a fetch went that ran to its end."""

    unreadable_files: frozenset[bytes]
    fault: RavennaError | None  # if rsync reports anything else


class _Call(NamedTuple):
    """The arguments and the input of one run of rsync."""

    arguments: Sequence[str]
    stdin: Iterable[bytes]


class Upstream:
    """The directory that rsync://HOST/MODULE/PATH names, for the length of one round."""

    def __init__(self, job: Job, scratch: Path, excludes: Sequence[str], password: str | None) -> None:
        self.received_bytes = 0  # of files' contents and names, over all fetches
        self.skipped = 0  # the devices, sockets and pipes in the last list
        self._job = job
        self._scratch = scratch
        self._excludes = excludes
        self._refused: set[str] = set()  # the options that the daemon has refused so far

        address = job.upstream
        host, _, path = address.shown.partition("://")[2].partition("/")
        names = [name for name in unquote(path, errors="surrogateescape").split("/") if name not in ("", ".")]
        if not names or ".." in names:
            raise InvalidArgument("name a module, as in rsync://HOST/MODULE/PATH, with no ..")
        login = f"{address.user}@" if address.user else ""
        self._module_url = f"rsync://{login}{host}/{names[0]}/"
        self.path = "".join(f"{name}/" for name in names[1:])  # inside the module

        # With no password at all, rsync would ask for one at each batch. It lists times in the local zone.
        self._env = {"RSYNC_PASSWORD": "", **program_env(), "TZ": "UTC"}
        password = password or address.password
        if password:  # It goes as UTF-8, whatever the locale.
            self._env["RSYNC_PASSWORD"] = os.fsdecode(password.encode(errors="surrogateescape"))

    @contextmanager
    def listing(self) -> Iterator[Listing]:
        """List the upstream. It raises unless each gap in the list is known to be in a certain directory."""
        self._check_program()
        empty = self._scratch / "empty"
        empty.mkdir(exist_ok=True)

        def call() -> _Call:
            arguments = [*options.for_listing(self._refused), self._module_url + self.path]
            if options.may_dry_run(self._refused):  # A dry run into an empty directory names everything.
                arguments.append(f"{empty}/")
            rules = (b"%s\0" % rule.encode(errors="surrogateescape") for rule in self._excludes)
            return _Call(arguments, rules)

        with self._run(call) as result:
            denials = messages.parse_denials(result.stderr, os.fsencode(self.path))
            if result.status not in (0, _PARTIAL, _VANISHED):
                raise self._error(result, "list")
            if result.status == _PARTIAL or denials.directories:
                if result.is_stderr_cut:
                    raise Unavailable(
                        f"cannot list {self._job.upstream.shown}: too much is unreadable; see --exclude"
                    )
                if denials.other_errors or not denials.directories:
                    raise self._error(result, "list", denials.other_errors)
            yield Listing(result.stdout, options.may_dry_run(self._refused), denials.directories)

    def entries(self, listing: Listing) -> Iterator[Entry]:
        """Parse a list from its start, and count in `skipped` what Git cannot hold."""
        parse = parse_line if listing.is_dry_run else parse_plain_line
        self.skipped = 0
        listing.file.seek(0)
        for line in listing.file:
            if is_special_file(line):
                self.skipped += 1
            elif entry := parse(line):
                yield entry

    def fetch(self, paths: Sequence[bytes], target: Path, bases: Path | None) -> Fetched:
        """Fetch files into `target`. Of those with an older version in `bases`, only the difference comes.

        In both directories the files are under `self.path`. A basis must have another time than the
        upstream's file, or rsync may take it for that file. It raises unless rsync ran to its end.
        """
        root = os.fsencode(self.path)

        def call() -> _Call:
            flags = options.for_fetching(self._refused)
            stdin: Iterable[bytes]
            if options.may_name_files(self._refused):
                start = ""  # With --files-from, a daemon misreads a source that has a space in it.
                # Without the "./", a name that starts with # or ; would be taken for a comment.
                stdin = (b"./%s%s\0" % (root, path) for path in paths)
            else:
                start = self.path
                stdin = options.filter_rules(paths)
                (target / start).mkdir(parents=True, exist_ok=True)
            if bases:
                flags.append(f"--copy-dest={bases / start}")
            return _Call([*flags, self._module_url + start, f"{target / start}/"], stdin)

        with self._run(call) as result:
            if result.status not in (0, _PARTIAL, _VANISHED):
                raise self._error(result, "fetch from")
            self.received_bytes += sum(map(int, _RECEIVED.findall(result.stdout.read())))
            denials = messages.parse_denials(result.stderr, root)
            is_explained = (denials.files or denials.directories) and not denials.other_errors
            if result.status != _PARTIAL or is_explained:
                return Fetched(denials.files, None)
            return Fetched(denials.files, self._error(result, "fetch from", denials.other_errors))

    def _check_program(self) -> None:
        """Raise `FailedPrecondition` unless the rsync on PATH has the options and the output that we use."""
        with self._job.run(["rsync", "--version"], self._scratch, program_env()) as result:
            first_line = result.stdout.readline().strip()
        version = _VERSION.match(first_line)
        if not version or (int(version[1]), int(version[2])) < _VERSION_MIN:
            needed = "a mirror needs rsync {}.{} or later".format(*_VERSION_MIN)
            raise FailedPrecondition(
                f"the rsync on PATH says '{show(first_line)}'; {needed} (on macOS: brew install rsync)"
            )

    @contextmanager
    def _run(self, call: Callable[[], _Call]) -> Iterator[ProgramResult]:
        """Run rsync. If the daemon refuses an option, note that, and run what `call` gives then."""
        seconds = f"{self._job.timeout_seconds:.0f}"
        while True:
            arguments, stdin = call()
            # With --no-h, numbers are printed as plain digits.
            command = ["rsync", "--no-motd", "--no-h", f"--contimeout={seconds}"]
            has_timeout = "timeout" not in self._refused
            if has_timeout:
                command.append(f"--timeout={seconds}")
            command += arguments
            with self._job.run(
                command, self._scratch, self._env, stdin, must_keep_writing=not has_timeout
            ) as result:
                refused = messages.refused_option(result.stderr) if result.status else None
                if not refused:
                    yield result
                    return
            if refused in self._refused or refused not in options.DISPENSABLE:
                shown = self._job.upstream.shown
                raise FailedPrecondition(f"{shown} refuses rsync's --{refused}, which a mirror needs")
            self._refused.add(refused)

    def _error(self, result: ProgramResult, action: str, errors: Sequence[str] = ()) -> RavennaError:
        """The error for a failure to `action` the upstream. Only a refused login counts as lasting.

        It quotes one of `errors`, or if there are none, a line of stderr.
        """
        shown = self._job.upstream.shown
        lines = errors or result.stderr.strip().splitlines()
        causes = [line for line in lines if not _NOT_A_CAUSE.search(line)]
        best_line = (causes or lines or [f"rsync exits with {result.status}"])[0]
        cause = show(best_line.encode(), 400)
        if "auth failed" in cause:
            return FailedPrecondition(
                f"{shown} refuses the login; give USER@ in the URL, and --password-file"
            )
        return Unavailable(f"cannot {action} {shown}: {cause}")
