"""Find the files of one commit in a later one, under whatever names they have there."""

from ravenna.git.trees import Path, TreeEntry, join
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner


class LaterVersions:
    """Follows files from the commit `old` to the commit `new`. Git is asked only if one has left its path."""

    def __init__(self, old: bytes, new: bytes, versions: FileVersions, git: GitRunner) -> None:
        self._old = old
        self._new = new
        self._versions = versions
        self._git = git
        self._renames: dict[bytes, bytes] | None = None

    async def find(self, path: Path) -> tuple[Path, TreeEntry | None]:
        """Return the later path of a file and its version there, which is None if it is gone."""
        version = await self._versions.at(self._new, path)
        if version or not await self._versions.at(self._old, path):
            return path, version
        if self._renames is None:
            self._renames = await self._git.renames(self._old, self._new)
        renamed = self._renames.get(join(path))
        if not renamed:
            return path, None
        new_path = tuple(renamed.split(b"/"))
        return new_path, await self._versions.at(self._new, new_path)
