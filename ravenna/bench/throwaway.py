"""Start a temporary server for a run, on loopback, with default settings."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ravenna.errors import Unavailable
from ravenna.layout import URL_FILE, env_without_settings, read_line

_START_SECONDS = 60


@contextmanager
def throwaway(data_folder: Path, workers: int) -> Iterator[str]:
    """Run a server in a new data folder. Gives a URL, with a login, at which a push creates a repository."""
    token = secrets.token_hex(16)
    env = env_without_settings()
    env["RAVENNA_ADMIN_TOKEN"] = token
    # With -P, a directory named `ravenna` where the user stands is not imported in place of this package.
    command = [sys.executable, "-P", "-m", "ravenna", "serve", "--data", str(data_folder)]
    command += ["--listen", "127.0.0.1:0", "--workers", str(workers)]
    data_folder.mkdir()
    log = data_folder / "output"
    with log.open("wb") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as server:
        try:
            _wait_until_serving(server, log, workers)
            origin = read_line(data_folder / URL_FILE).replace("://", f"://admin:{token}@")
            yield f"{origin}/bench/load.git"
        finally:
            server.terminate()


def _wait_until_serving(server: "subprocess.Popen[bytes]", log: Path, workers: int) -> None:
    """Wait for every worker to log that it serves. Raises `Unavailable`, with the log's last line."""
    deadline = time.monotonic() + _START_SECONDS
    while read_line(log).count('"event": "serving"') < workers:
        if server.poll() is not None or time.monotonic() > deadline:
            last_line = read_line(log).rpartition("\n")[2].removeprefix("ravenna: ")
            raise Unavailable(f"the server did not start: {last_line}")
        time.sleep(0.02)
