"""The tokens that `ravenna login` keeps: one for each server, in a file that only the user can read."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from platformdirs import user_config_path

from ravenna.errors import FailedPrecondition


class Logins(msgspec.Struct):
    """The content of the file of logins. Servers are URLs as `urls.parse_url` spells them."""

    current: str = ""  # the server of the last login, which commands use unless they are told another
    tokens: dict[str, str] = {}  # by server


def logins_path() -> Path:
    """Return where the file of logins is: in the platform's place for a user's configuration."""
    return user_config_path("ravenna") / "logins.json"


def read_logins() -> Logins:
    """Read the saved logins. If there is no file, there are none.

    A file that cannot be read is an error, since to ignore it could mean to act as the admin.
    """
    path = logins_path()
    try:
        return msgspec.json.decode(path.read_bytes(), type=Logins)
    except (FileNotFoundError, NotADirectoryError):
        return Logins()
    except OSError as error:
        raise FailedPrecondition(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise FailedPrecondition(f"{path} is damaged; delete it, and run `ravenna login` again") from None


@contextmanager
def editing_logins() -> Iterator[Logins]:
    """Provide the logins for changing, and save them atomically if the block ends with no error.

    A lock keeps other processes out of such a block meanwhile.
    """
    path = logins_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        logins = read_logins()
        yield logins
        descriptor, staged = tempfile.mkstemp(dir=path.parent)  # Its mode is 0600 from the start.
        try:
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(logins))
                file.flush()
                os.fsync(descriptor)
            os.replace(staged, path)
        finally:
            Path(staged).unlink(missing_ok=True)
