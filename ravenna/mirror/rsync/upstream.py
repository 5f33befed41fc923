"""Drive the stock rsync program. No option here is newer than protocol 27, or is sent to the daemon."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Unavailable, show
from ravenna.mirror.job import Job, Ran, outside_env
from ravenna.mirror.rsync.listing import FORMAT, Entry, parse_line

_PARTIAL, _VANISHED = 23, 24  # exit statuses
_NO_CAUSE = re.compile("No such file|vanished|^rsync (error|warning):|reset by peer")
_RECEIVED = re.compile(rb"^Total bytes received: (\d+)", re.MULTILINE)


class Upstream:
    def __init__(self, job: Job, folder: Path, excludes: Sequence[str], password: str | None) -> None:
        self.received_bytes = 0  # of files' contents and names
        self.skipped = 0  # devices, sockets and pipes
        self._job = job
        self._folder = folder
        self._excludes = excludes
        address = job.upstream
        host, _, path = address.shown.partition("://")[2].partition("/")
        names = [name for name in unquote(path, errors="surrogateescape").split("/") if name not in ("", ".")]
        if not names or ".." in names:
            raise InvalidArgument("name a module, as in rsync://HOST/MODULE/PATH, with no ..")
        self._module = f"rsync://{address.user}{'@' * bool(address.user)}{host}/{names[0]}/"
        self.path = "".join(f"{name}/" for name in names[1:])
        # With no password at all, rsync would ask for one at each batch.
        self._env = {"RSYNC_PASSWORD": "", **outside_env(), "TZ": "UTC"}
        if password := password or address.password:
            self._env["RSYNC_PASSWORD"] = os.fsdecode(password.encode(errors="surrogateescape"))  # UTF-8

    @contextmanager
    def listing(self) -> Iterator[BinaryIO]:
        (empty := self._folder / "empty").mkdir(exist_ok=True)
        flags = ["--dry-run", "-rltpH", f"--out-format={FORMAT}", "--from0", "--exclude-from=-"]
        rules = (b"%s\0" % rule.encode(errors="surrogateescape") for rule in self._excludes)
        with self._run(flags, self._module + self.path, empty, rules) as ran:
            if ran.status not in (0, _VANISHED):
                raise self._failure(ran, "list")
            yield ran.output

    def entries(self, listing: BinaryIO) -> Iterator[Entry]:
        self.skipped = 0
        listing.seek(0)
        for line in listing:
            self.skipped += line.startswith(b"skipping non-regular file")
            if entry := parse_line(line):
                yield entry

    def fetch(self, paths: Iterable[bytes], target: Path, bases: Path | None) -> RavennaError | None:
        """Raises unless it ran to its end. If it then lacks some files, it returns the fault. In
        both folders, files are under the module's `path`: a daemon mistakes a source that has a space."""
        flags = ["--times", "--ignore-times", "--chmod=u+rwX", "--stats", "--from0", "--files-from=-"]
        flags += [f"--copy-dest={bases}"] if bases else []
        # A name that starts with # or ; would be taken for a comment.
        with self._run(
            flags, self._module, target, (b"./%s%s\0" % (os.fsencode(self.path), path) for path in paths)
        ) as ran:
            if ran.status not in (0, _PARTIAL, _VANISHED):
                raise self._failure(ran, "fetch from")
            self.received_bytes += sum(map(int, _RECEIVED.findall(ran.output.read())))
            return self._failure(ran, "fetch from") if ran.status else None

    def _run(
        self, flags: Sequence[str], source: str, target: Path, feed: Iterable[bytes]
    ) -> AbstractContextManager[Ran]:
        waits = [f"--{flag}={self._job.timeout_seconds:.0f}" for flag in ("timeout", "contimeout")]
        command = ["rsync", "--no-motd", "--no-h", *waits, *flags, source, f"{target}/"]
        return self._job.run(command, self._folder, self._env, feed)

    def _failure(self, ran: Ran, action: str) -> RavennaError:
        shown, lines = self._job.upstream.shown, ran.said.strip().splitlines()
        causes = [line for line in lines if not _NO_CAUSE.search(line)]
        cause = show((causes or lines or [f"rsync exits with {ran.status}"])[0].encode(), 400)
        if "auth failed" in cause:
            return FailedPrecondition(
                f"{shown} refuses the login; give USER@ in the URL, and --password-file"
            )
        return Unavailable(f"cannot {action} {shown}: {cause}")
