"""Views: bare repositories that show C git exactly one version."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ravenna.errors import disk_errors
from ravenna.git.refnames import OWN
from ravenna.packs.cache import PackCache, Stamp, stamps
from ravenna.packs.local import INDEX, PACK, LocalPack
from ravenna.packs.objects import following_manifest
from ravenna.refcas.follower import Follower
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

# A tip that a force push replaced after it was advertised must still be served.
_CONFIG = """\
[core]
	repositoryformatversion = 1
	bare = true
[extensions]
	objectformat = {object_format}
[uploadpack]
	allowFilter = true
	allowAnySHA1InWant = true
"""


@dataclass
class _View:
    folder: Path
    version: int
    files: dict[str, Stamp | None] = field(default_factory=dict)
    users: int = 1


def write_view(folder: Path, state: State, packs: list[LocalPack]) -> list[str]:
    """Returns the files written. Packs are hard links, so the cache may drop its own at any time."""
    (folder / "objects/pack").mkdir(parents=True)
    (folder / "refs").mkdir()
    lines = [b"# pack-refs with: peeled fully-peeled sorted \n"]
    for name in state.refs.names:
        if not name.startswith(OWN):
            oid, peeled = state.refs.targets[name]
            lines.append(b"%s %s\n" % (oid.hex().encode(), name))
            if peeled:
                lines.append(b"^%s\n" % peeled.hex().encode())
    texts = {
        "HEAD": b"ref: %s\n" % state.header.head,
        "config": _CONFIG.format(object_format=state.header.object_format).encode(),
        "packed-refs": b"".join(lines),
    }
    for file_name, text in texts.items():
        (folder / file_name).write_bytes(text)
    links = {f"{folder}/objects/pack/{p.name}{part}": p.stem + part for p in packs for part in (PACK, INDEX)}
    for link, source in links.items():
        os.link(source, link)
    return [*(f"{folder}/{file_name}" for file_name in texts), *links]


class Views:
    """One repository's views. Requests share the newest, and an older one goes with its last user."""

    def __init__(self, follower: Follower, cache: PackCache, runtime: Runtime) -> None:
        self._follower = follower
        self._cache = cache
        self._runtime = runtime
        self._newest: _View | None = None
        self._building = asyncio.Lock()
        self._closed = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Path]:
        """A view of the follower's version, or of a later one."""
        view = await self._acquire(self._follower.state.version)
        try:
            yield view.folder
        finally:
            self._release(view)

    def close(self) -> None:
        self._closed = True
        self._replace_newest(None)

    async def _acquire(self, version: int) -> _View:
        async with self._building:
            view = self._newest
            if view and view.version >= version:
                with disk_errors("read its cache"):
                    intact = await self._runtime.threads.run(stamps, view.files) == list(view.files.values())
                if intact and view is self._newest:
                    view.users += 1
                    return view
            view = await following_manifest(self._follower, self._runtime, self._build)
            if not self._closed:
                view.users += 1
                self._replace_newest(view)
            return view

    async def _build(self) -> _View:
        state = self._follower.state.copy()
        view = _View(self._cache.scratch_path(), state.version)

        def write(packs: list[LocalPack]) -> None:
            files = write_view(view.folder, state, packs)
            view.files = dict(zip(files, stamps(files), strict=True))

        try:
            async with self._cache.pinned(
                self._follower.id, list(state.packs.values()), (PACK, INDEX), on_disk=True
            ) as packs:
                with disk_errors("write to its cache"):
                    await self._runtime.to_completion(write, packs)
        except BaseException:
            self._release(view)
            raise
        return view

    def _replace_newest(self, view: _View | None) -> None:
        if self._newest:
            self._release(self._newest)
        self._newest = view

    def _release(self, view: _View) -> None:
        view.users -= 1
        if not view.users:
            self._cache.remove_scratch(view.folder)
