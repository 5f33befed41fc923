"""A server's data folder: its lock, and the files from which commands on this machine learn its URL and
token.
"""

import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ravenna.blob.folder import make_directory, sync_directory, sync_file
from ravenna.errors import FailedPrecondition
from ravenna.layout import TOKEN_FILE, URL_FILE, read_line

LOCK_FILE = "lock"  # Nothing is ever written to it.


@contextmanager
def locked(folder: Path, holder: str = "", lock_file: str = LOCK_FILE) -> Iterator[None]:
    """Create the folder if need be, and keep other servers out of it for the length of the block.

    The lock goes with the process, however that ends. Raises `FailedPrecondition` if another has it,
    and calls that `holder` if it need not be a server.
    """
    with _folder_errors(folder):
        make_directory(folder, 0o700)
        lock = (folder / lock_file).open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if holder:
                raise FailedPrecondition(f"{folder} is in use by {holder}") from None
            raise FailedPrecondition(
                f"the data folder {folder} is in use by another server; stop that, or use --data"
            ) from None
        yield


def admin_token(folder: Path) -> str:
    """Read the admin token that is kept in the folder, or make and keep one if there is none."""
    with _folder_errors(folder):
        token = read_line(folder / TOKEN_FILE)
        if not token:
            token = f"rvn_{secrets.token_hex(24)}"
            _write_private(folder / TOKEN_FILE, token)
    return token


def copy_admin_token(source: Path, target: Path) -> None:
    """Give another folder the admin token that is kept in this one, if any."""
    with _folder_errors(target):
        token = read_line(source / TOKEN_FILE)
        if token and token != read_line(target / TOKEN_FILE):
            _write_private(target / TOKEN_FILE, token)


def publish_url(folder: Path, url: str) -> None:
    """Tell the client commands on this machine where the server is."""
    with _folder_errors(folder):
        if read_line(folder / URL_FILE) == url:
            return
        try:
            _write_private(folder / URL_FILE, url)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # A full disk must not stop a restart, and the old file has room for the line.
            with (folder / URL_FILE).open("r+") as file:
                print(url, file=file)
                file.truncate()


def _write_private(path: Path, line: str) -> None:
    """Replace a file durably and atomically, with one that only its owner can read."""
    staged = path.with_suffix(".new")
    with open(staged, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(line, file=file, flush=True)
        sync_file(file.fileno())
    staged.replace(path)
    sync_directory(path.parent)


@contextmanager
def _folder_errors(folder: Path) -> Iterator[None]:
    """Turn an `OSError` into an error for the operator, which names the folder."""
    try:
        yield
    except OSError as error:
        raise FailedPrecondition(f"cannot use the data folder {folder}: {error.strerror}") from None
