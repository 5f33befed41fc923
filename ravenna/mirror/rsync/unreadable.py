"""Keep in a new version what the upstream still has, but may not read.

Unreadable is not deleted. So an unreadable file stays as it is served, and an unreadable directory keeps each
served entry that the upstream has not listed, with all that is below it.
"""

from collections.abc import Iterable, Set

from ravenna.git import mirror_manifest
from ravenna.git.trees import DIRECTORY
from ravenna.mirror.rsync.inventory import Inventory, join
from ravenna.mirror.rsync.versions import Versions

_ROOT = b""


def is_below(path: bytes, directories: Set[bytes]) -> bool:
    """Whether a path is in one of these directories, at any depth."""
    while path:
        path, _, _ = path.rpartition(b"/")
        if path in directories:
            return True
    return False


def keep_served(inventory: Inventory, versions: Versions, unreadable_directories: Set[bytes]) -> None:
    """Fill the gaps in the inventory: these directories, and the files that it has dropped as unreadable."""
    if not versions.main:
        return
    to_fill = set(unreadable_directories)
    parents = {path.rpartition(b"/")[0] for path in inventory.dropped(unreadable=True)}
    to_read = to_fill | parents
    while to_read:
        kept_directories = set()
        for directory, manifest in versions.manifests(_served(inventory, to_read)):
            for record in mirror_manifest.decode(manifest):
                path = join(directory, record.name)
                is_gap = directory in to_fill or inventory.is_unreadable(path)
                if is_gap and inventory.keep(directory, record) and record.mode == DIRECTORY:
                    kept_directories.add(path)
        to_read = to_fill = kept_directories


def _served(inventory: Inventory, directories: Set[bytes]) -> Iterable[tuple[bytes, int]]:
    """Those of the directories that the served version has, with the sizes of their manifests."""
    for path in sorted(directories):
        manifest_bytes = 0 if path == _ROOT else inventory.served_manifest_bytes(path)
        if manifest_bytes is not None:
            yield path, manifest_bytes
