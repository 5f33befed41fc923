"""Where the server and its commands find each other's things: in a data folder, and in the environment."""

import os
from pathlib import Path

from platformdirs import user_data_path

TOKEN_FILE = "admin-token"
URL_FILE = "url"
VARIABLE_PREFIX = "RAVENNA_"


def default_data_folder() -> Path:
    return user_data_path("ravenna")


def blob_url(given: str | None, data: Path) -> str:
    return given or (data / "blobs").as_uri()


def foreign_env() -> dict[str, str]:
    """For a child: the environment without Ravenna's settings, and so without its tokens."""
    return {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}


def read_line(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        return path.read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return ""
