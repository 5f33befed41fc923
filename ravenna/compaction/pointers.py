"""Find the LFS objects that the files in some packs name. `lfs.py` has the design."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from ravenna.compaction.repository import MaintainedRepository
from ravenna.packs import helper
from ravenna.packs.lfs.search import find_mentions
from ravenna.packs.read.local import LocalPack
from ravenna.packs.repack.completing import complete_locally
from ravenna.packs.store.stored import retry_if_repacked
from ravenna.packs.store.workspace import Workspace
from ravenna.proto import records_pb2 as pb


@dataclass
class NamedLfsObjects:
    """The LFS objects that some files name.

    Both tests err on the side of keeping: only a true pointer makes an orphan, but any mention keeps one.
    """

    by_pointer: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)  # in any file of a pointer's size


async def search_packs(
    repository: MaintainedRepository, workspace: Workspace, packs: Sequence[LocalPack], sought: set[str]
) -> NamedLfsObjects:
    """Return those of the sought LFS objects that any file of these complete packs names, reached or not."""
    named = NamedLfsObjects()
    view = await workspace.view(repository.state.copy(), list(packs))
    search = find_mentions(view, sought, repository.resources.git, repository.runtime.threads)
    async with aclosing(search) as batches:
        async for mentions in batches:
            named.mentioned.update(mention.lfs_oid for mention in mentions)
            named.by_pointer.update(mention.lfs_oid for mention in mentions if mention.is_pointer)
    return named


class ListedPointers:
    """Finds which of some LFS objects the repository's listed packs mention. Each pack is searched once."""

    def __init__(self, repository: MaintainedRepository, workspace: Workspace, sought: set[str]) -> None:
        self.mentioned: set[str] = set()
        self._repository = repository
        self._workspace = workspace
        self._sought = sought
        self._searched_names: set[str] = set()

    async def catch_up(self) -> None:
        """Add to `mentioned` from all packs that were listed at some moment after this call began."""
        repository = self._repository
        await repository.refresh()
        packs = await retry_if_repacked(repository, repository.runtime, self._fetch_listed_packs)

        # Git can search a thin pack only once that is completed, for which any other may hold the bases.
        to_search: list[LocalPack] = []
        new_thin: list[LocalPack] = []
        others: list[LocalPack] = []
        for pack, copy in packs:
            is_new = pack.name not in self._searched_names
            if is_new and pack.thin:
                new_thin.append(copy)
                continue
            others.append(copy)
            if is_new:
                to_search.append(copy)
        if new_thin:
            stem = str(self._workspace.new_path())
            completed = await helper.call(
                repository.resources.helpers, complete_locally, new_thin, others, stem, repository.format_name
            )
            to_search.append(completed)

        if to_search:
            named = await search_packs(repository, self._workspace, to_search, self._sought)
            self.mentioned |= named.mentioned
        self._searched_names.update(pack.name for pack, _ in packs)

    async def _fetch_listed_packs(self) -> list[tuple[pb.Pack, LocalPack]]:
        listed = list(self._repository.state.packs.values())
        copies = await self._workspace.fetch(listed)
        return list(zip(listed, copies, strict=True))
