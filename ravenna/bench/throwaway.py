"""A server of its own for a run, on loopback, with default settings."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ravenna.errors import Unavailable
from ravenna.layout import URL_FILE, foreign_env, read_line

_START_SECONDS = 60


@contextmanager
def throwaway(folder: Path, workers: int) -> Iterator[str]:
    """Gives the URL of a repository that the first push creates."""
    env = foreign_env()
    env["RAVENNA_ADMIN_TOKEN"] = token = secrets.token_hex(16)
    command = [
        sys.executable,
        "-P",
        "-m",
        "ravenna",
        "serve",
        "--data",
        str(folder),
        "--listen",
        "127.0.0.1:0",
    ]
    folder.mkdir()
    with (
        (folder / "output").open("wb") as output,
        subprocess.Popen(
            [*command, "--workers", str(workers)], env=env, stdout=output, stderr=output
        ) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while read_line(folder / "output").count('"event": "serving"') < workers:
                if server.poll() is not None or time.monotonic() > deadline:
                    said = read_line(folder / "output").rpartition("\n")[2].removeprefix("ravenna: ")
                    raise Unavailable(f"the server did not start: {said}")
                time.sleep(0.02)
            yield read_line(folder / URL_FILE).replace("://", f"://admin:{token}@") + "/bench/load.git"
        finally:
            server.terminate()
