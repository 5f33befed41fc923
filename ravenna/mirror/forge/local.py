"""The bare repository on this machine through which a sync's objects pass, and the git commands run in it.

It is only a cache: losing it costs a longer fetch. It has no branches. What it should keep is named by
*tips*, refs of the form `refs/tips/OID`, which this module writes straight into `packed-refs`. They tell the
next fetch what need not be sent again. No credentials are written to it.
"""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ravenna.errors import FailedPrecondition, RavennaError, Unavailable, show
from ravenna.git import bare
from ravenna.git.hashes import BLOB, COMMIT, SHA1, SHA256, ObjectFormat
from ravenna.git.refnames import BRANCHES, TAGS
from ravenna.mirror.address import Address
from ravenna.mirror.job import Job, ProgramResult, program_env

# The names of the two remotes.
UPSTREAM = "upstream"
DESTINATION = "ravenna"

# With unpackLimit = 1 a fetch stores a whole pack or nothing, so any fetched object has all of its history.
# It checks no object, whatever the user's settings say, since one would stop it all. The server is the judge.
_CONFIG = """\
[fetch]
\tunpackLimit = 1
\tfsckObjects = false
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
_FETCH_FLAGS = ("--progress", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--recurse-submodules=no")
_NO_GARBAGE = "no-garbage"  # While this file exists, the tips reach every object that is packed.
_SCRATCH = "scratch"  # a repository inside this one, for objects that are read once
_UNBORN_HEAD = BRANCHES + b"none"
_LEFTOVERS = ("*.lock", "gc.pid", "objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep")
# Variables that would point git at parts of another repository, as they do inside a hook.
_OF_ANOTHER_REPOSITORY = re.compile(
    "GIT_(ALTERNATE_OBJECT_DIRECTORIES|COMMON_DIR|INDEX_FILE|NAMESPACE|OBJECT_DIRECTORY|QUARANTINE_PATH|WORK_TREE)"
)

# Git has no error codes, so these match what it writes to stderr in the C locale.
_PROGRESS = re.compile(r"\w+ (?:LFS )?(?:objects|deltas): +\d+% \((\d+)/(\d+)\)")
_NOT_A_CAUSE = re.compile(r"(remote: *)?($|hint:|Total |Delta |To |From |[\w ]+: +\d+(%|,|$))")
_LOGIN_HELPER = '!f() { test "$1" != get || printf "%s\\n" "$UPSTREAM_LOGIN"; }; f'
_REFUSED_LOGIN = re.compile(
    "Authentication failed|could not read (Username|Password)|Permission denied|returned error: 40[13]"
)


class Advertisement(NamedTuple):
    """The upstream's refs, as `git ls-remote` shows them."""

    refs: dict[bytes, bytes]  # oids by name
    head: bytes  # the ref that HEAD names, or empty if that is not known
    format: ObjectFormat | None  # None if there is no ref to tell by


class LocalRepository:
    """A sync's bare repository, inside its locked working directory."""

    def __init__(self, job: Job, working_directory: Path, format: ObjectFormat) -> None:
        self.job = job
        self._working_directory = working_directory
        url = job.destination.client.git_url(job.destination.name)
        remotes = {f"remote.{UPSTREAM}.url": job.upstream.url, f"remote.{DESTINATION}.url": url}
        env = {name: value for name, value in program_env().items() if not _OF_ANOTHER_REPOSITORY.match(name)}
        self._env = _with_config(env | {"GIT_NO_REPLACE_OBJECTS": "1"}, remotes)
        # Only the commands that reach the Ravenna server are given its token.
        login = {f"http.{url}.extraHeader": f"Authorization: Bearer {job.destination.token}"}
        self._env_for_destination = _with_config(self._env | {"GIT_TERMINAL_PROMPT": "0"}, login)
        self._env_for_upstream = _with_login(self._env, job.upstream)
        self.open(format)

    def open(self, format: ObjectFormat) -> None:
        """Switch to the repository for this hash: create it if need be, and clear what a killed sync left."""
        self.format = format
        self.path = self._working_directory / format.name
        for env in self._env, self._env_for_upstream, self._env_for_destination:
            env["GIT_DIR"] = str(self.path)
        if (self.path / "shallow").exists():  # Its objects may lack their history.
            shutil.rmtree(self.path)
        for name in "lfs", _SCRATCH:
            shutil.rmtree(self.path / name, ignore_errors=True)
        for pattern in _LEFTOVERS:
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)
        bare.initialize(self.path, format.name, _UNBORN_HEAD, _CONFIG)
        if not any(self.path.glob("objects/pack/*.pack")):
            (self.path / _NO_GARBAGE).touch()

    @property
    def may_hold_garbage(self) -> bool:
        """Whether there may be packed objects that no tip reaches, as after an interrupted fetch."""
        return not (self.path / _NO_GARBAGE).exists()

    @contextmanager
    def git(self, *arguments: str, stdin: Iterable[bytes] = ()) -> Iterator[BinaryIO]:
        """Run a git command that needs no network, and give its output. Raises `FailedPrecondition`."""
        with self.job.run(["git", *arguments], self.path, self._env, stdin) as result:
            if result.status:
                raise FailedPrecondition(
                    f"git {arguments[0]} failed in {self.path}: {cause_in(result.stderr)}"
                )
            yield result.stdout

    def run_git(self, *arguments: str, stdin: Iterable[bytes] = ()) -> None:
        """Like `git`, for a command whose output is not wanted."""
        with self.git(*arguments, stdin=stdin):
            pass

    def git_remote(
        self,
        stage: str,
        arguments: Sequence[str | bytes],
        stdin: Iterable[bytes] = (),
        remote: str = UPSTREAM,
    ) -> AbstractContextManager[ProgramResult]:
        """Run a git command that talks to a remote, and show its progress. The caller checks its status."""

        def show_progress(piece: bytes) -> None:
            counts = _PROGRESS.findall(piece.decode(errors="replace"))
            if counts:
                done, total = counts[-1]
                self.job.report(stage, int(done), int(total))

        env = self._env_for_upstream if remote == UPSTREAM else self._env_for_destination
        env = env | {"GIT_LFS_FORCE_PROGRESS": "1"}  # A transfer that is silent would be timed out.
        return self.job.run(["git", *arguments], self.path, env, stdin, on_stderr=show_progress)

    def upstream_error(self, result: ProgramResult, action: str) -> RavennaError:
        """The error for a failure to `action` the upstream. Only refused credentials count as lasting."""
        shown = self.job.upstream.shown
        cause = cause_in(result.stderr)
        if _REFUSED_LOGIN.search(result.stderr):
            return FailedPrecondition(f"{shown} refuses the credentials, or needs some: {cause}")
        return Unavailable(f"cannot {action} {shown}: {cause}")

    def list_upstream(self, patterns: Sequence[bytes] = ()) -> Advertisement:
        """List the upstream's refs. With patterns, it may leave out HEAD and whatever they do not match."""
        is_narrow = patterns and all(pattern.startswith((BRANCHES, TAGS)) for pattern in patterns)
        flags = ["--heads", "--tags"] if is_narrow else ["--symref"]
        refs = {}
        head = b""
        with self.git_remote("listing", ["ls-remote", *flags, UPSTREAM]) as result:
            if result.status:
                raise self.upstream_error(result, "read")
            for line in result.stdout:
                target, _, name = line.removesuffix(b"\n").partition(b"\t")
                if target.startswith(b"ref: "):
                    if name == b"HEAD":
                        head = target.removeprefix(b"ref: ")
                elif name.startswith(b"refs/") and not name.endswith(b"^{}"):  # not a tag's peeled line
                    refs[name] = bytes.fromhex(target.decode())
        if not refs:
            return Advertisement(refs, head, format=None)
        any_oid = next(iter(refs.values()))
        return Advertisement(refs, head, SHA1 if len(any_oid) == SHA1.oid_bytes else SHA256)

    def present(self, oids: Iterable[bytes]) -> set[bytes]:
        """Those of the objects that this repository has."""
        with self.git("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=oid_lines(oids)) as output:
            return {bytes.fromhex(line.decode()) for line in output if not line.endswith(b" missing\n")}

    def fetch(self, remote: str, oids: Collection[bytes], others: Iterable[bytes]) -> set[bytes]:
        """Fetch those of `oids` that are lacking, and make them all tips.

        Returns which of `oids` and `others` this repository then has. The others are only looked up.
        """
        asked = {*oids, *others}
        had_garbage = self.may_hold_garbage
        present = self.present(asked)
        lacking = set(oids) - present
        if lacking:
            self.job.report("fetching")
            # If the process is killed before the tips are set, nothing will reach the new pack.
            (self.path / _NO_GARBAGE).unlink(missing_ok=True)
            self._fetch_objects(remote, lacking)
            present = self.present(asked)
        self.set_tips(self.tips() | present.intersection(oids))
        if not had_garbage:
            (self.path / _NO_GARBAGE).touch()
        return present

    def _fetch_objects(self, remote: str, oids: Iterable[bytes]) -> None:
        # With --update-shallow, a shallow remote leaves the file `shallow`, by which it is recognized.
        arguments = ["fetch", *_FETCH_FLAGS, "--update-shallow", "--stdin", remote]
        with self.git_remote("fetching", arguments, oid_lines(oids), remote) as result:
            if result.status:
                raise self._fetch_error(remote, result)
        if (self.path / "shallow").exists():
            self.open(self.format)  # That empties a shallow repository.
            advice = "run git fetch --unshallow there, or sync from its source"
            raise FailedPrecondition(f"{self.job.upstream.shown} is shallow; {advice}")

    def _fetch_error(self, remote: str, result: ProgramResult) -> RavennaError:
        if remote == UPSTREAM:
            return self.upstream_error(result, "fetch from")
        return Unavailable(f"cannot fetch from {self.job.destination.name}: {cause_in(result.stderr)}")

    def read_blob(self, remote: str, oid: bytes, path: str = "") -> bytes:
        """The content of a blob, or with `path` that of a commit's small file, which is empty if it has none.

        If this repository lacks the object, it is read from the remote and is not kept.
        """
        name = f"{oid.hex()}:{path}" if path else oid.hex()
        if self.present([oid]):
            return self._read_blob(self.path, name)
        if path:
            # Ask for no history and no large files. A plain file server can only send everything.
            with suppress(Unavailable):
                return self._fetch_and_read(remote, oid, name, ["--depth=1", "--filter=blob:limit=64k"])
        return self._fetch_and_read(remote, oid, name, [])

    def _fetch_and_read(self, remote: str, oid: bytes, name: str, flags: Sequence[str]) -> bytes:
        # Each try needs a new repository. Even a failed --filter makes it a partial clone, in which a fetch
        # from a plain file server starts another for what it lacks, without end.
        scratch = self.path / _SCRATCH
        bare.initialize(scratch, self.format.name, _UNBORN_HEAD, _CONFIG)
        arguments = [f"--git-dir={scratch}", "fetch", *_FETCH_FLAGS, *flags, remote, oid.hex()]
        try:
            with self.git_remote("fetching", arguments, (), remote) as result:
                if result.status:
                    raise self._fetch_error(remote, result)
            return self._read_blob(scratch, name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _read_blob(self, git_dir: Path, name: str) -> bytes:
        with self.git(f"--git-dir={git_dir}", "cat-file", "--batch", stdin=[name.encode() + b"\n"]) as output:
            _, object_type, *size = output.readline().split()  # OID TYPE SIZE, or NAME missing
            return output.read(int(size[0])) if object_type == b"blob" else b""

    def tips(self) -> set[bytes]:
        """The oids whose history this repository keeps."""
        try:
            lines = (self.path / "packed-refs").read_text().splitlines()
        except FileNotFoundError:
            return set()
        return {bytes.fromhex(line.partition(" ")[0]) for line in lines if " refs/tips/" in line}

    def set_tips(self, oids: Iterable[bytes]) -> None:
        """Replace all of the tips at once. It deletes no object."""
        new = self.path / "packed-refs.new"
        new.write_text("".join(f"{tip} refs/tips/{tip}\n" for tip in sorted(oid.hex() for oid in oids)))
        new.replace(self.path / "packed-refs")

    def keep_only(self, tips: Iterable[bytes]) -> None:
        """Replace the tips, and delete every object that the new ones do not reach."""
        (self.path / _NO_GARBAGE).unlink(missing_ok=True)
        self.set_tips(tips)
        (self.path / "HEAD").write_bytes(b"ref: %s\n" % _UNBORN_HEAD)  # It would keep its commit otherwise.
        self.run_git("repack", "-a", "-d", "-n", "--quiet")
        self.run_git("prune", "--expire=now")
        (self.path / _NO_GARBAGE).touch()

    def add_blob(self, content: bytes) -> None:
        """Store a blob, so that it can go into a pack."""
        self.run_git("hash-object", "-w", "--stdin", stdin=[content])

    def add_commit(self, blobs_by_name: Mapping[str, bytes]) -> bytes:
        """Store a commit of just these files, for git-lfs to read, and return its oid."""
        rows = (f"100644 blob {oid.hex()}\t{name}\n".encode() for name, oid in blobs_by_name.items())
        with self.git("mktree", stdin=rows) as output:
            tree = output.read().strip()
        person = b"R <r@ravenna.invalid> 1 +0000"
        text = b"tree %s\nauthor %s\ncommitter %s\n\n" % (tree, person, person)
        self.run_git("hash-object", "-t", "commit", "-w", "--stdin", stdin=[text])
        return self.format.oid(COMMIT, text)

    def trust_lfs_settings_of(self, commit: bytes | None, present: Collection[bytes]) -> None:
        """Have git-lfs obey a commit's .lfsconfig, if the commit is among those present. It reads HEAD's."""
        if commit and commit in present:
            (self.path / "HEAD").write_text(f"{commit.hex()}\n")

    def use_lfs_settings(self, content: bytes) -> None:
        """Have git-lfs obey a .lfsconfig with this content."""
        self.add_blob(content)
        commit = self.add_commit({".lfsconfig": self.format.oid(BLOB, content)})
        self.trust_lfs_settings_of(commit, [commit])

    def gc_if_needed(self) -> None:
        """Let git merge the packs, once fetches have left many."""
        self.run_git("gc", "--auto", "--quiet")


def oid_lines(oids: Iterable[bytes], prefix: bytes = b"") -> Iterator[bytes]:
    """Oids as git reads them with --stdin: in hex, one a line."""
    return (b"%s%s\n" % (prefix, oid.hex().encode()) for oid in oids)


def cause_in(stderr: str) -> str:
    """Reduce git's stderr to one line that says what went wrong, with no progress, hints or repeats."""
    lines = [line.strip() for line in re.split("[\r\n]", stderr) if not _NOT_A_CAUSE.match(line)]
    causes = dict.fromkeys(re.sub("^(fatal|error): ", "", line) for line in lines)
    return show("; ".join(causes).encode(), 600) or "git gave no reason"


def _with_login(env: dict[str, str], upstream: Address) -> dict[str, str]:
    """Make a credential helper give the login that is in an HTTP URL, and no other helper see it.

    With libcurl 8.23 or later, git leaves that login out of a push's negotiation. It would then ask for
    another at the terminal, or send the whole history.
    """
    login = upstream.user + upstream.password
    if upstream.scheme not in ("http", "https") or not upstream.password or not login.isprintable():
        return dict(env)
    origin = "/".join(upstream.shown.split("/")[:3])
    key = f"credential.{origin}.helper"
    env = env | {"UPSTREAM_LOGIN": f"username={upstream.user}\npassword={upstream.password}"}
    without_helpers = _with_config(env, {key: ""})
    return _with_config(without_helpers, {key: _LOGIN_HELPER})


def _with_config(env: dict[str, str], settings: dict[str, str]) -> dict[str, str]:
    """Add git settings to a copy of an environment, after any that the user has put there.

    Settings that pass this way are in no file, and not in the list of processes.
    """
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    env = dict(env)
    for number, (key, value) in enumerate(settings.items(), first):
        env[f"GIT_CONFIG_KEY_{number}"] = key
        env[f"GIT_CONFIG_VALUE_{number}"] = value
    env["GIT_CONFIG_COUNT"] = str(first + len(settings))
    return env
