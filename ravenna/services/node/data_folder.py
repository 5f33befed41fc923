"""A server's data folder: its lock and its admin token."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ravenna.blob.folder import make_folder, sync_file, sync_folder
from ravenna.errors import FailedPrecondition
from ravenna.layout import TOKEN_FILE, URL_FILE, read_line


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock goes with the process, however that ends."""
    with _naming(folder):
        make_folder(folder, 0o700)
        lock = (folder / "lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPrecondition(
                f"the data folder {folder} is in use by another server; stop that, or use --data"
            ) from None
        yield


def admin_token(folder: Path) -> str:
    """The token kept in the folder, made if there is none."""
    with _naming(folder):
        if not (token := read_line(folder / TOKEN_FILE)):
            token = f"rvn_{secrets.token_hex(24)}"
            _write(folder / TOKEN_FILE, token)
    return token


def announce(folder: Path, url: str) -> None:
    """Tell the client commands on this machine where the server is."""
    with _naming(folder):
        if read_line(folder / URL_FILE) != url:  # So a full disk does not stop a restart.
            _write(folder / URL_FILE, url)


def _write(path: Path, line: str) -> None:
    staged = path.with_suffix(".new")
    with open(staged, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(line, file=file, flush=True)
        sync_file(file.fileno())
    staged.replace(path)
    sync_folder(path.parent)


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FailedPrecondition(f"cannot use the data folder {folder}: {error.strerror}") from None
