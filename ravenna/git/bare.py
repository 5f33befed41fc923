"""The files that make a folder a bare repository."""

from pathlib import Path


def initialize(folder: Path, format_name: str, head: bytes, config: str = "") -> None:
    """Unlike `git init`, it takes nothing from the user's templates or settings. Objects and refs stay."""
    for name in "objects/pack", "objects/info", "refs/heads", "refs/tags":
        (folder / name).mkdir(parents=True, exist_ok=True)
    extensions = "" if format_name == "sha1" else f"[extensions]\n\tobjectformat = {format_name}\n"
    core = f"[core]\n\trepositoryformatversion = {int(bool(extensions))}\n\tbare = true\n"
    (folder / "config").write_text(core + extensions + config)
    (folder / "HEAD").write_bytes(b"ref: %s\n" % head)
