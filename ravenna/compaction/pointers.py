"""Find the LFS objects that the files in some packs name."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from ravenna.compaction.target import MaintainedRepository
from ravenna.packs import helper
from ravenna.packs.completing import complete_locally
from ravenna.packs.lfs_search import find_mentions
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import following_manifest
from ravenna.packs.workspace import Workspace


@dataclass
class Named:
    """LFS objects that files name. Only a true pointer makes an orphan, but any mention keeps one."""

    by_pointer: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)  # in any file of a pointer's size


async def named_in(
    target: MaintainedRepository, space: Workspace, packs: Sequence[LocalPack], among: set[str]
) -> Named:
    """Those of the LFS objects that any file of these complete packs names, reachable or not."""
    named = Named()
    view = await space.view(target.state.copy(), list(packs))
    async with aclosing(find_mentions(view, among, target.tools.git, target.runtime.threads)) as batches:
        async for mentions in batches:
            named.mentioned.update(mention.lfs_oid for mention in mentions)
            named.by_pointer.update(mention.lfs_oid for mention in mentions if mention.is_pointer)
    return named


class ListedPointers:
    """Which of some LFS objects the repository's listed packs mention. Each pack is read once."""

    def __init__(self, target: MaintainedRepository, space: Workspace, among: set[str]) -> None:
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
