"""Find the LFS objects that the files in some packs name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from ravenna.compaction.target import Target
from ravenna.errors import RavennaError
from ravenna.git.lfs import POINTER_BYTES, parse_pointer
from ravenna.git.process import lines_of, run_git
from ravenna.packs import helper
from ravenna.packs.completing import complete_locally
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import following_manifest
from ravenna.packs.workspace import Workspace

_LIST_OBJECTS = (
    *("cat-file", "--batch-all-objects", "--unordered", "--buffer"),
    "--batch-check=%(objecttype) %(objectsize) %(objectname)",
)
_READ_OBJECTS = ("cat-file", "--buffer", "--batch=%(objectsize)")
_FILES_PER_READ = 10_000
_MENTION = re.compile(rb"sha256:([0-9a-f]{64})")


@dataclass
class Named:
    """LFS objects that files name. Only a true pointer makes an orphan, but any mention keeps one."""

    by_pointer: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)  # in any file of a pointer's size


async def named_in(target: Target, space: Workspace, packs: Sequence[LocalPack], among: set[str]) -> Named:
    """Those of the LFS objects that any file of these complete packs names, reachable or not."""
    git = target.tools.git
    named = Named()
    view = await space.view(target.state.copy(), list(packs))
    small_files: list[bytes] = []

    async def read_small_files() -> None:
        output = await run_git(git, _READ_OBJECTS, view, b"".join(oid + b"\n" for oid in small_files))
        await target.runtime.threads.run(_note_names, output, among, named)
        small_files.clear()

    async with aclosing(lines_of(git.stream(_LIST_OBJECTS, view))) as batches:
        async for lines in batches:
            for kind, size, oid in map(bytes.split, lines):
                if kind == b"blob" and int(size) in POINTER_BYTES:
                    small_files.append(oid)
            if len(small_files) >= _FILES_PER_READ:
                await read_small_files()
    await read_small_files()
    return named


class ListedPointers:
    """Which of some LFS objects the repository's listed packs mention. Each pack is read once."""

    def __init__(self, target: Target, space: Workspace, among: set[str]) -> None:
        self.mentioned: set[str] = set()
        self._target = target
        self._space = space
        self._among = among
        self._seen: set[str] = set()  # pack names

    async def catch_up(self) -> None:
        """Add the mentions in all that was listed at a moment after this call began."""
        target = self._target
        await target.refresh()

        async def fetch() -> dict[str, tuple[LocalPack, bool]]:
            listed = list(target.state.packs.values())
            copies = await self._space.fetch(listed)
            return {pack.name: (copy, pack.thin) for pack, copy in zip(listed, copies, strict=True)}

        packs = await following_manifest(target, target.runtime, fetch)
        unseen = [packs[name] for name in packs if name not in self._seen]
        sources = [copy for copy, is_thin in unseen if not is_thin]
        if thin := [copy for copy, is_thin in unseen if is_thin]:
            others = [copy for copy, _ in packs.values() if copy not in thin]
            job = thin, others, str(self._space.new_path()), target.state.header.object_format
            sources.append(await helper.call(target.tools.helpers, complete_locally, *job))
        if sources:
            self.mentioned |= (await named_in(target, self._space, sources, self._among)).mentioned
        self._seen.update(packs)


def _note_names(output: bytes, among: set[str], named: Named) -> None:
    for content in _contents(output):
        mentioned = {oid.decode() for oid in _MENTION.findall(content)} & among
        named.mentioned |= mentioned
        if mentioned and (pointer := parse_pointer(content)) and pointer.oid in among:
            named.by_pointer.add(pointer.oid)


def _contents(output: bytes) -> Iterator[bytes]:
    """Git gives each file as a line with its size, its content and a newline."""
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        size = output[at : start - 1]
        if not size.isdigit():
            raise RavennaError("git cannot read a file that it has just listed")
        end = start + int(size)
        yield output[start:end]
        at = end + 1
