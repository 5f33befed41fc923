"""The bare repository through which a sync's objects pass, and stock git's talk with the upstream."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ravenna.errors import FailedPrecondition, RavennaError, Unavailable, show
from ravenna.git import bare
from ravenna.git.hashes import SHA1, SHA256, ObjectFormat
from ravenna.git.refnames import BRANCHES, TAGS
from ravenna.mirror.job import Job, Ran, outside_env

UPSTREAM, DESTINATION = "upstream", "ravenna"  # the remotes

# Whole packs arrive or do not, so an object that is here has all of its history here.
_CONFIG = """\
[fetch]
\tunpackLimit = 1
\twriteCommitGraph = false
[gc]
\tautoDetach = false
\tpackRefs = false
\twriteCommitGraph = false
[repack]
\twriteBitmaps = false
[lfs]
\tstorage = lfs
"""
_NO_GARBAGE = "no-garbage"  # While this file exists, the tips reach every object that is packed.
_NO_HEAD = BRANCHES + b"none"
_OF_ANOTHER_REPOSITORY = re.compile(
    "GIT_(ALTERNATE_OBJECT_DIRECTORIES|COMMON_DIR|INDEX_FILE|NAMESPACE|OBJECT_DIRECTORY|QUARANTINE_PATH|WORK_TREE)"
)
_PROGRESS = re.compile(r"(\w+ (?:LFS )?(?:objects|deltas)): +\d+% \((\d+)/(\d+)\)")
_CHATTER = re.compile(r"(remote: *)?($|hint:|Total |Delta |To |From |[\w ]+: +\d+(%|,|$))")
_REFUSED_LOGIN = re.compile(
    "Authentication failed|could not read (Username|Password)|Permission denied|returned error: 40[13]"
)


class Advertised(NamedTuple):
    refs: dict[bytes, bytes]
    head: bytes  # the ref that HEAD names, if it is known
    format: ObjectFormat | None  # None if there is no ref to tell by


def lines_of(oids: Iterable[bytes], prefix: bytes = b"") -> Iterator[bytes]:
    return (b"%s%s\n" % (prefix, oid.hex().encode()) for oid in oids)


def cause_in(said: str) -> str:
    lines = [line.strip() for line in re.split("[\r\n]", said) if not _CHATTER.match(line)]
    text = "; ".join(dict.fromkeys(re.sub("^(fatal|error): ", "", line) for line in lines))
    return show(text.encode(), 600) or "git gave no reason"


class Local:
    """A sync's local repository. Losing it costs only a longer fetch."""

    def __init__(self, job: Job, folder: Path, format: ObjectFormat) -> None:
        self.job = job
        self._home = folder
        url = job.destination.client.git_url(job.destination.name)
        settings = {
            f"remote.{UPSTREAM}.url": job.upstream.url,
            f"remote.{DESTINATION}.url": url,
        }
        env = {name: value for name, value in outside_env().items() if not _OF_ANOTHER_REPOSITORY.match(name)}
        self._env = _configured(env | {"GIT_NO_REPLACE_OBJECTS": "1"}, settings)
        login = {f"http.{url}.extraHeader": f"Authorization: Bearer {job.destination.token}"}
        self._env_for_destination = _configured(self._env | {"GIT_TERMINAL_PROMPT": "0"}, login)
        self.use(format)

    def use(self, format: ObjectFormat) -> None:
        """Also clears what a killed sync left."""
        self.format, self.folder = format, self._home / format.name
        self._env["GIT_DIR"] = self._env_for_destination["GIT_DIR"] = str(self.folder)
        if (self.folder / "shallow").exists():
            shutil.rmtree(self.folder)
        shutil.rmtree(self.folder / "lfs", ignore_errors=True)
        for pattern in "*.lock", "gc.pid", "objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep":
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)
        bare.initialize(self.folder, format.name, _NO_HEAD, _CONFIG)
        if not any(self.folder.glob("objects/pack/*.pack")):
            (self.folder / _NO_GARBAGE).touch()

    @property
    def may_hold_garbage(self) -> bool:
        return not (self.folder / _NO_GARBAGE).exists()

    @contextmanager
    def git(self, *arguments: str, feed: Iterable[bytes] = ()) -> Iterator[BinaryIO]:
        """Its output."""
        with self.job.run(["git", *arguments], self.folder, self._env, feed) as ran:
            if ran.status:
                raise FailedPrecondition(f"git {arguments[0]} failed in {self.folder}: {cause_in(ran.said)}")
            yield ran.output

    def talk(
        self, stage: str, arguments: Sequence[str | bytes], feed: Iterable[bytes] = (), remote: str = UPSTREAM
    ) -> AbstractContextManager[Ran]:
        def heard(piece: bytes) -> None:
            for _, done, total in _PROGRESS.findall(piece.decode(errors="replace"))[-1:]:
                self.job.report(stage, int(done), int(total))

        env = self._env if remote == UPSTREAM else self._env_for_destination
        return self.job.run(
            ["git", *arguments], self.folder, env | {"GIT_LFS_FORCE_PROGRESS": "1"}, feed, heard
        )

    def failure(self, ran: Ran, action: str) -> RavennaError:
        shown, cause = self.job.upstream.shown, cause_in(ran.said)
        if _REFUSED_LOGIN.search(ran.said):
            return FailedPrecondition(f"{shown} refuses the credentials, or needs some: {cause}")
        return Unavailable(f"cannot {action} {shown}: {cause}")

    def list_upstream(self, patterns: Sequence[bytes] = ()) -> Advertised:
        """With patterns, it may leave out HEAD and whatever they do not match."""
        narrow = patterns and all(pattern.startswith((BRANCHES, TAGS)) for pattern in patterns)
        flags = ["--heads", "--tags"] if narrow else ["--symref"]
        refs, head = {}, b""
        with self.talk("listing", ["ls-remote", *flags, UPSTREAM]) as ran:
            if ran.status:
                raise self.failure(ran, "read")
            for line in ran.output:
                target, _, name = line.removesuffix(b"\n").partition(b"\t")
                if target.startswith(b"ref: "):
                    head = target.removeprefix(b"ref: ") if name == b"HEAD" else head
                elif name.startswith(b"refs/") and not name.endswith(b"^{}"):
                    refs[name] = bytes.fromhex(target.decode())
        formats = (SHA1 if len(oid) == SHA1.oid_bytes else SHA256 for oid in refs.values())
        return Advertised(refs, head, next(formats, None))

    def present(self, oids: Iterable[bytes]) -> set[bytes]:
        with self.git("cat-file", "--batch-check=%(objectname)", "--buffer", feed=lines_of(oids)) as output:
            return {bytes.fromhex(line.decode()) for line in output if not line.endswith(b" missing\n")}

    def fetch(self, remote: str, oids: Collection[bytes], kept: Iterable[bytes]) -> set[bytes]:
        """Returns which of `oids` and `kept` are here. The next fetch builds on `oids` too."""
        known = {*oids, *kept}
        had_garbage = self.may_hold_garbage
        if lacking := set(oids) - (here := self.present(known)):
            self.job.report("fetching")
            (self.folder / _NO_GARBAGE).unlink(missing_ok=True)  # It may be killed before it notes the tips.
            flags = ["--progress", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--update-shallow"]
            arguments = ["fetch", *flags, "--recurse-submodules=no", "--stdin", remote]
            with self.talk("fetching", arguments, lines_of(lacking), remote) as ran:
                if ran.status and remote == UPSTREAM:
                    raise self.failure(ran, "fetch from")
                if ran.status:
                    raise Unavailable(f"cannot fetch from {self.job.destination.name}: {cause_in(ran.said)}")
            if (self.folder / "shallow").exists():
                self.use(self.format)
                advice = "run git fetch --unshallow there, or sync from its source"
                raise FailedPrecondition(f"{self.job.upstream.shown} is shallow; {advice}")
            here = self.present(known)
        self.set_tips(self.tips() | here.intersection(oids))
        if not had_garbage:
            (self.folder / _NO_GARBAGE).touch()
        return here

    def tips(self) -> set[bytes]:
        try:
            lines = (self.folder / "packed-refs").read_text().splitlines()
        except FileNotFoundError:
            return set()
        return {bytes.fromhex(line.partition(" ")[0]) for line in lines if " refs/tips/" in line}

    def set_tips(self, oids: Iterable[bytes]) -> None:
        new = self.folder / "packed-refs.new"
        new.write_text("".join(f"{tip} refs/tips/{tip}\n" for tip in sorted(oid.hex() for oid in oids)))
        new.replace(self.folder / "packed-refs")

    def keep_only(self, tips: Iterable[bytes]) -> None:
        """Delete every object that these do not reach."""
        (self.folder / _NO_GARBAGE).unlink(missing_ok=True)
        self.set_tips(tips)
        (self.folder / "HEAD").write_bytes(b"ref: %s\n" % _NO_HEAD)
        for arguments in ["repack", "-a", "-d", "-n", "--quiet"], ["prune", "--expire=now"]:
            with self.git(*arguments):
                pass
        (self.folder / _NO_GARBAGE).touch()

    def add_blob(self, content: bytes) -> None:
        with self.git("hash-object", "-w", "--stdin", feed=[content]):
            pass

    def trust_lfs_settings_of(self, commit: bytes | None, here: Collection[bytes]) -> None:
        """Git LFS reads the .lfsconfig of HEAD."""
        if commit and commit in here:
            (self.folder / "HEAD").write_text(f"{commit.hex()}\n")

    def tidy(self) -> None:
        with self.git("gc", "--auto", "--quiet"):
            pass


def _configured(env: dict[str, str], settings: dict[str, str]) -> dict[str, str]:
    """Settings that pass this way are in no file, and not in the list of processes."""
    first, env = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0, dict(env)
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(first + len(settings))}
