"""Run the stock rsync program against a daemon, to list its files or to fetch some.

Old daemons must work, so each option here is either as old as protocol 27 or is not sent to the daemon.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Unavailable, show
from ravenna.mirror.job import Job, ProgramResult, program_env
from ravenna.mirror.rsync.listing import FORMAT, Entry, parse_line

# Rsync's exit statuses for a run that reached its end without some files.
_PARTIAL = 23
_VANISHED = 24

# Lines of stderr that mostly follow from another, or that a healthy run has too.
_NOT_A_CAUSE = re.compile("No such file|vanished|^rsync (error|warning):|reset by peer")
_RECEIVED = re.compile(rb"^Total bytes received: (\d+)", re.MULTILINE)


class Upstream:
    """The directory that rsync://HOST/MODULE/PATH names, for the length of one round."""

    def __init__(self, job: Job, scratch: Path, excludes: Sequence[str], password: str | None) -> None:
        self.received_bytes = 0  # of files' contents and names, over all fetches
        self.skipped = 0  # the devices, sockets and pipes in the last list
        self._job = job
        self._scratch = scratch
        self._excludes = excludes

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
    def listing(self) -> Iterator[BinaryIO]:
        """Give a file with the list of all that is not excluded, to be parsed by `entries`."""
        # A dry run of a copy into an empty directory names everything.
        empty = self._scratch / "empty"
        empty.mkdir(exist_ok=True)
        flags = ["--dry-run", "-rltpH", f"--out-format={FORMAT}", "--from0", "--exclude-from=-"]
        rules = (b"%s\0" % rule.encode(errors="surrogateescape") for rule in self._excludes)
        with self._run(flags, self._module_url + self.path, empty, rules) as result:
            if result.status not in (0, _VANISHED):
                raise self._error(result, "list")
            yield result.stdout

    def entries(self, listing: BinaryIO) -> Iterator[Entry]:
        """Parse a list from its start, and count in `skipped` what Git cannot hold."""
        self.skipped = 0
        listing.seek(0)
        for line in listing:
            if line.startswith(b"skipping non-regular file"):
                self.skipped += 1
            entry = parse_line(line)
            if entry:
                yield entry

    def fetch(self, paths: Iterable[bytes], target: Path, bases: Path | None) -> RavennaError | None:
        """Fetch files into `target`. Of those with an older version in `bases`, only the difference comes.

        If rsync ran to its end but lacks some files, the error is returned. Any other failure is raised.

        In both directories the files are under `self.path`. The source is the module's root, because a
        daemon misreads a source that has a space in it.
        """
        flags = ["--times", "--ignore-times", "--chmod=u+rwX", "--stats", "--from0", "--files-from=-"]
        if bases:
            flags.append(f"--copy-dest={bases}")
        # Without the "./", a name that starts with # or ; would be taken for a comment.
        names = (b"./%s%s\0" % (os.fsencode(self.path), path) for path in paths)
        with self._run(flags, self._module_url, target, names) as result:
            if result.status not in (0, _PARTIAL, _VANISHED):
                raise self._error(result, "fetch from")
            self.received_bytes += sum(map(int, _RECEIVED.findall(result.stdout.read())))
            return self._error(result, "fetch from") if result.status else None

    def _run(
        self, flags: Sequence[str], source: str, target: Path, stdin: Iterable[bytes]
    ) -> AbstractContextManager[ProgramResult]:
        timeouts = [f"--{flag}={self._job.timeout_seconds:.0f}" for flag in ("timeout", "contimeout")]
        # With --no-h, numbers are printed as plain digits.
        command = ["rsync", "--no-motd", "--no-h", *timeouts, *flags, source, f"{target}/"]
        return self._job.run(command, self._scratch, self._env, stdin)

    def _error(self, result: ProgramResult, action: str) -> RavennaError:
        """The error for a failure to `action` the upstream. Only a refused login counts as lasting."""
        shown = self._job.upstream.shown
        lines = result.stderr.strip().splitlines()
        causes = [line for line in lines if not _NOT_A_CAUSE.search(line)]
        best_line = (causes or lines or [f"rsync exits with {result.status}"])[0]
        cause = show(best_line.encode(), 400)
        if "auth failed" in cause:
            return FailedPrecondition(
                f"{shown} refuses the login; give USER@ in the URL, and --password-file"
            )
        return Unavailable(f"cannot {action} {shown}: {cause}")
