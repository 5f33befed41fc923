"""The files in a data folder by which a client on the same machine finds the server."""

from pathlib import Path

from platformdirs import user_data_path

TOKEN_FILE = "admin-token"
URL_FILE = "url"


def default_data_folder() -> Path:
    return user_data_path("ravenna")


def read_line(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        return path.read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return ""
