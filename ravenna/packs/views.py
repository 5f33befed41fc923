"""Views: bare repositories that show C git exactly one version."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ravenna.errors import disk_errors
from ravenna.git.refnames import OWN
from ravenna.packs.cache import PackCache, Stamp, stamps
from ravenna.packs.completions import Completions
from ravenna.packs.local import INDEX, PACK, LocalPack
from ravenna.packs.stored import DamagedPack, accelerator_pieces, following_manifest
from ravenna.refcas.follower import Follower
from ravenna.refcas.state import Refs, State
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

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


def write_view(
    folder: Path, state: State, packs: list[LocalPack], extras: Mapping[str, str] = {}
) -> list[str]:
    """Returns the files written. `extras` go under objects/, from the paths given.

    The packs must be complete. They and the extras are hard links, so the cache may drop its own at any time.
    """
    (folder / "objects/pack").mkdir(parents=True)
    (folder / "objects/info").mkdir()
    (folder / "refs").mkdir()
    lines = [b"# pack-refs with: peeled fully-peeled sorted \n"]
    for name in state.refs.names:
        if not name.startswith(OWN):
            oid, peeled, _ = state.refs.targets[name]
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
    links.update((f"{folder}/objects/{path}", source) for path, source in extras.items())
    for link, source in links.items():
        os.link(source, link)
    return [*(f"{folder}/{file_name}" for file_name in texts), *links]


def _lean(state: State) -> State:
    targets = state.refs.targets
    refs = {name: targets[name] for name in (state.header.head, *state.refs.annotated) if name in targets}
    return State(state.header, state.version, Refs(refs), dict(state.packs))


class Views:
    """One repository's views. Requests share the newest, and an older one goes with its last user."""

    def __init__(
        self,
        follower: Follower,
        cache: PackCache,
        completions: Completions,
        runtime: Runtime,
        all_refs: bool = False,
    ) -> None:
        """Requests name objects by id. So without `all_refs` a view has only the default branch and the
        annotated tags, which git may add to a pack, and its cost does not grow with the other refs."""
        self._all_refs = all_refs
        self._follower = follower
        self._cache = cache
        self._completions = completions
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

    def downloaded_bytes(self) -> tuple[int, int]:
        """How much of the packs is here, and of how much."""
        id, packs = self._follower.id, self._follower.state.packs.values()
        here = sum(pack.pack_bytes for pack in packs if self._cache.at_hand(id, pack.name))
        return here, sum(pack.pack_bytes for pack in packs)

    def drop_stale(self) -> None:
        """A view keeps its packs on disk, whether or not the cache does."""
        if self._newest and self._newest.version < self._follower.state.version:
            self._replace_newest(None)
        self._completions.drop_stale()

    def drop(self) -> None:
        self._replace_newest(None)
        self._completions.drop()

    def close(self) -> None:
        self._closed = True
        self._replace_newest(None)
        self._completions.close()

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
        state = self._follower.state.copy() if self._all_refs else _lean(self._follower.state)
        view = _View(self._cache.scratch_path(), state.version)

        def write(packs: list[LocalPack], extras: dict[str, str]) -> None:
            files = write_view(view.folder, state, packs, extras)
            view.files = dict(zip(files, stamps(files), strict=True))

        try:
            async with AsyncExitStack() as pins:
                listed = list(state.packs.values())
                complete = [pack for pack in listed if not pack.thin]
                pinned = self._cache.pinned(self._follower.id, complete, (PACK, INDEX), on_disk=True)
                packs = await pins.enter_async_context(pinned)
                extras = await self._accelerators(state, pins)
                if len(complete) < len(listed):
                    packs += await pins.enter_async_context(self._completions.covering(listed))
                with disk_errors("write to its cache"):
                    await self._runtime.to_completion(write, packs, extras)
        except BaseException:
            self._release(view)
            raise
        return view

    async def _accelerators(self, state: State, pins: AsyncExitStack) -> dict[str, str]:
        """Git is only slower without them."""
        pieces = accelerator_pieces(self._follower.id, state.header.accelerators)
        if not all(name in state.packs for name in state.header.accelerators.packs):
            pieces = {path: piece for path, piece in pieces.items() if not path.startswith("pack/")}
        try:
            paths = await pins.enter_async_context(
                self._cache.files(self._follower.id, list(pieces.values()))
            )
        except DamagedPack as damage:
            log.warning("serving without accelerators", extra={"cause": str(damage)})
            return {}
        return dict(zip(pieces, paths, strict=True))

    def _replace_newest(self, view: _View | None) -> None:
        if self._newest:
            self._release(self._newest)
        self._newest = view

    def _release(self, view: _View) -> None:
        view.users -= 1
        if not view.users:
            self._cache.remove_scratch(view.folder)
