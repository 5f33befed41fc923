"""Tell whether a folder is mounted so that several machines can share it as a blob store."""

import logging
import re
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_MOUNT_TABLE = Path("/proc/self/mounts")  # Only Linux has it.


def warn_if_names_are_cached(folder: Path) -> None:
    """Log a warning if the folder is on an NFS mount that can hide what other machines do. It blocks."""
    with suppress(OSError):
        if caches_names(folder.resolve(), _MOUNT_TABLE.read_text(errors="surrogateescape")):
            log.warning(
                "the blob store is on NFS without lookupcache=none, so this node can miss the blobs that "
                "other machines write or replace; mount it with that option",
                extra={"folder": str(folder)},
            )


def caches_names(folder: Path, mount_table: str) -> bool:
    """Whether a folder is on an NFS mount whose client remembers which names exist, and which do not."""
    verdicts: dict[Path, bool] = {}  # by mount point; a later mount hides an earlier one
    for line in mount_table.splitlines():
        _, escaped_point, file_system, options, *_ = line.split(" ")
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped_point))
        verdicts[point] = file_system in ("nfs", "nfs4") and "lookupcache=none" not in options.split(",")
    return next((verdicts[point] for point in (folder, *folder.parents) if point in verdicts), False)
