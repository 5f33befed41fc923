"""One job's checkout, which is brought to exactly a commit's files however the last command has left it.

Nothing that a command could write is believed. The runner remembers, in its own memory, Git's index and how
each file was when git had written it. Before the next run it deletes whatever is not as it remembers, makes
`.git` anew, and lets git write what is missing or different. Files that no one has touched stay.
"""

import errno
import os
import shutil
import stat
import subprocess
from pathlib import Path

from ravenna.git.lfs import POINTER_BYTES, parse_pointer
from ravenna.runner.local_git import RunnerFault, create_git_dir, git
from ravenna.runner.store import Store

# With this, a command's `git status` does not take the LFS files for changed.
_LFS_CONFIG = '[filter "lfs"]\n\tclean = git-lfs clean -- %f\n\tprocess = git-lfs filter-process --skip\n'

Fingerprint = tuple[int, ...]


class CheckoutFailed(RunnerFault):
    """A commit's files could not be written. The cause may be in the commit, as a path that is too long."""


class Checkout:
    """The directories of one job: the files, and a home and a temporary directory that start empty."""

    def __init__(self, directory: Path, store: Store) -> None:
        self.files = directory / "src"
        self.home = directory / "home"
        self.temporary = directory / "tmp"
        self._directory = directory
        self._git_dir = self.files / ".git"
        self._store = store
        self._written: dict[str, Fingerprint] = {}  # by path
        self._index = b""
        self._index_time_ns = 0

    def reset_to(self, commit: str) -> None:
        """Check out a commit that the store has. Raises a `RavennaError` or an `OSError` if it cannot."""
        attributes = self._attribute_files()
        try:
            self._check_out(commit)
            # Git leaves a file alone if only its attributes have changed, such as its line ends.
            if attributes is not None and attributes != self._attribute_files():
                self._forget()
                self._check_out(commit)
        except Exception as error:
            self._forget()
            # Git writes relative paths, which may be too long only when the checkout's own is added.
            if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
                raise CheckoutFailed("a path is too long") from None
            raise

    def _forget(self) -> None:
        self._written = {}
        self._index = b""

    def _attribute_files(self) -> dict[str, Fingerprint] | None:
        """How the `.gitattributes` files were at the last checkout, or None if there was none."""
        if not self._written:
            return None
        return {path: mark for path, mark in self._written.items() if path.endswith("/.gitattributes")}

    def _check_out(self, commit: str) -> None:
        self._sweep()
        for directory in self.files, self.home, self.temporary:
            directory.mkdir(parents=True, exist_ok=True)
        create_git_dir(self._git_dir, commit)
        (self._git_dir / "objects/info/alternates").write_bytes(os.fsencode(self._store.objects) + b"\n")
        index = self._git_dir / "index"
        if self._index:
            index.write_bytes(self._index)
            # Git compares the content of a file that is as new as the index, so that time must be kept.
            os.utime(index, ns=(self._index_time_ns, self._index_time_ns))
        try:
            git(self._git_dir, "read-tree", "--reset", "-u", commit)
        except RunnerFault as fault:
            raise CheckoutFailed(str(fault)) from None
        self._index = index.read_bytes()
        self._index_time_ns = index.stat().st_mtime_ns
        if b".gitattributes" in self._index:
            self._replace_lfs_pointers()
        self._remember()

    def _replace_lfs_pointers(self) -> None:
        paths = git(self._git_dir, "ls-files", "-z", ":(attr:filter=lfs)").split(b"\0")[:-1]
        for path in paths:
            file = self.files / os.fsdecode(path)
            status = file.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_size in POINTER_BYTES:
                pointer = parse_pointer(file.read_bytes())
                content = self._store.lfs_file(pointer) if pointer else None
                if content:
                    shutil.copyfile(content, file)
        if paths and shutil.which("git-lfs"):
            with (self._git_dir / "config").open("a") as config:
                config.write(_LFS_CONFIG)

    def _remember(self) -> None:
        written = {str(path): _fingerprint(path.lstat()) for path in (self._directory, self.files)}
        directories = [str(self.files)]
        git_dir = str(self._git_dir)
        while directories:
            for entry in os.scandir(directories.pop()):
                if entry.path != git_dir:
                    written[entry.path] = _fingerprint(entry.stat(follow_symlinks=False))
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
        self._written = written

    def _sweep(self) -> None:
        """Delete all that is not as git wrote it. Links are never followed."""
        paths = [str(self._directory)] if os.path.lexists(self._directory) else []
        while paths:
            path = paths.pop()
            status = os.lstat(path)
            is_directory = stat.S_ISDIR(status.st_mode)
            if self._written.get(path) != _fingerprint(status):
                (_remove_tree if is_directory else os.unlink)(path)
            elif is_directory:
                paths += [entry.path for entry in os.scandir(path)]


def _fingerprint(status: os.stat_result) -> Fingerprint:
    """What tells that a file has been touched. A program can set back any time of a file but its ctime."""
    if stat.S_ISDIR(status.st_mode):  # Its entries are looked at one by one.
        return status.st_mode, status.st_uid, status.st_gid
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remove_tree(path: str) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):  # It has read-only directories, or is very deep.
        subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True, check=False)
        done = subprocess.run(["rm", "-rf", path], capture_output=True, check=False)
        if done.returncode:
            raise RunnerFault(f"cannot delete {path}, which an earlier command has left") from None
