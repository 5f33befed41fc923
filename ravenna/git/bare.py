"""Write the files that make a directory a bare repository."""

from pathlib import Path


def initialize(directory: Path, format_name: str, head: bytes, config: str = "") -> None:
    """Make a bare repository whose HEAD points to the ref `head`, with `config` added to its settings.

    Unlike `git init`, it takes nothing from the user's templates or settings. Any objects and refs that are
    there already stay.
    """
    for name in "objects/pack", "objects/info", "refs/heads", "refs/tags":
        (directory / name).mkdir(parents=True, exist_ok=True)
    if format_name == "sha1":
        version = 0
        extensions = ""
    else:
        version = 1  # Git honours the extension only from this version on.
        extensions = f"[extensions]\n\tobjectformat = {format_name}\n"
    core = f"[core]\n\trepositoryformatversion = {version}\n\tbare = true\n"
    (directory / "config").write_text(core + extensions + config)
    (directory / "HEAD").write_bytes(b"ref: %s\n" % head)
