"""Where the server and its commands find each other's things: in a data folder, and in the environment."""

import os
from pathlib import Path

from platformdirs import user_data_path

# Two files in a data folder, from which the commands on a server's machine learn how to call it.
TOKEN_FILE = "admin-token"
URL_FILE = "url"

VARIABLE_PREFIX = "RAVENNA_"


def default_data_folder() -> Path:
    """Return the data folder to use when none is named, in the platform's place for a user's data."""
    return user_data_path("ravenna")


def blob_url(given: str | None, data: Path) -> str:
    """Return the URL of the blob store: the given one, or else that of `blobs` in the data folder."""
    return given or (data / "blobs").as_uri()


def env_without_settings() -> dict[str, str]:
    """Return the environment for a child: ours without Ravenna's settings, and so without its tokens."""
    return {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}


def read_line(path: Path) -> str:
    """Read a file of one line, without the space around it. A missing file gives an empty text."""
    try:
        return path.read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return ""
