"""Fork a repository: copy what the refs of one version reach, and create a log that lists the copies.

The source's packs also hold its deleted work, and the fork may have other readers. So git lists what the refs
reach, and a pack that holds anything else is rewritten without it.
"""

from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ravenna.concurrency.fan_out import each
from ravenna.errors import Aborted, DataLoss, NotFound, Unavailable, disk_errors
from ravenna.git.lfs import Pointer
from ravenna.git.process import Git, GitFailed
from ravenna.git.refnames import OWN
from ravenna.packs import helper
from ravenna.packs.cache import PackCache
from ravenna.packs.checksums import GIT_FILES, StoredChecksums
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs import LfsObjects
from ravenna.packs.lfs_search import find_mentions
from ravenna.packs.local import LocalPack
from ravenna.packs.pruning import prune
from ravenna.packs.stored import PARTS, NewPack, PackStore, following_manifest, on_disk, weight
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached
from ravenna.refcas.interface import RefCas, until_definite
from ravenna.refcas.names import NameStatus
from ravenna.refcas.state import Ref, State
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.commit import schedule_sweep_of_creation
from ravenna.runtime import Runtime

_COPIES_AT_ONCE = 4


def needed_packs(state: State) -> list[pb.Pack]:
    """Closed, like all that is listed, since a merge's outputs hold all that its inputs do, with no higher
    rank. Condemned packs count: until a collection ends, the others may link to them, or be deltas on them.
    The largest come first, as they last longest."""
    merged = {name for merge in state.header.merges for name in merge.inputs}
    return sorted(
        (pack for pack in state.packs.values() if pack.name not in merged), key=lambda p: -p.pack_bytes
    )


def _forked_refs(state: State) -> dict[bytes, Ref]:
    return {name: ref for name, ref in state.refs.targets.items() if not name.startswith(OWN)}


class _Version(NamedTuple):
    """The version of the source that is forked."""

    state: State
    packs: list[LocalPack]  # pinned in the disk cache
    reached: Closure  # It has one run, or none if there is no ref.
    lfs_objects: list[Pointer]  # all but those that only deleted work names


class Fork:
    """The making of one fork."""

    def __init__(
        self,
        source: Repository,
        target: NameStatus,
        origin: pb.Origin,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        git: Git,
        helpers: Helpers,
        runtime: Runtime,
    ) -> None:
        self.id = runtime.new_id()
        self.done = self.total = 0  # in packs and LFS objects
        self._source = source
        self._target = target
        self._origin = origin
        self._refcas = refcas
        self._store = store
        self._cache = cache
        self._git = git
        self._helpers = helpers
        self._runtime = runtime
        self._copies: list[pb.Pack] = []

    async def run(self) -> pb.Outcome:
        """Copies that no log comes to list are swept, as for any creation that fails."""
        runtime = self._runtime
        await schedule_sweep_of_creation(self.id, self._refcas, runtime)
        async with AsyncExitStack() as pins:
            version = await self._pin_one_version(pins)
            packs = await self._choose_packs(
                version, await pins.enter_async_context(self._cache.scratch_folder())
            )
            self.total = len(packs) + len(version.lfs_objects)
            await each(packs, self._copy_pack, _COPIES_AT_ONCE)
        await self._copy_lfs_objects(version.lfs_objects, version.state.version)
        await self._copy_checksums(version.reached)

        header = version.state.header
        create = pb.Create(
            name=self._target.name,
            name_generation=self._target.generation,
            object_format=header.object_format,
            head=header.head if header.head_chosen else b"",
            own_objects_only=True,
        )
        creation = pb.Commit(
            id=bytes.fromhex(runtime.new_id()),
            origins=[self._origin],
            transactions=[pb.Transaction(create=create)],
        )
        first = await runtime.threads.run(self._first_commit, version.state, creation.id[::-1])
        verdict = await until_definite(partial(self._refcas.create, self.id, creation, first), runtime.limits)
        return verdict.outcomes[0]

    async def _pin_one_version(self, pins: AsyncExitStack) -> _Version:
        """If a pack is swept or a tip is collected meanwhile, it goes on with a newer version."""
        source, runtime = self._source, self._runtime

        async def pin() -> tuple[State, list[LocalPack]]:
            state = source.state.copy()
            if state.header.deleted_ms:
                raise NotFound(f"repository {state.header.name} has been deleted")
            pinned = self._cache.pinned(source.id, needed_packs(state), PARTS, on_disk=True)
            return state, await pins.enter_async_context(pinned)

        for _ in range(runtime.limits.refcas.fence_retries_max):
            state, packs = await following_manifest(source, runtime, pin)
            try:
                # One view for both, so that the search sees every file that is reached.
                async with source.views.open() as view:
                    reached = await self._list_reached(state, view)
                    return _Version(state, packs, reached, await self._choose_lfs_objects(reached, view))
            except GitFailed:
                if source.state.version == state.version:
                    raise
            await pins.aclose()
        raise Unavailable("the repository's packs keep changing; try again")

    async def _list_reached(self, state: State, view: Path) -> Closure:
        threads = self._runtime.threads
        tips = frozenset(ref.oid for ref in (await threads.run(_forked_refs, state)).values())
        if not tips:
            return Closure()
        return await ClosureBuilder(view, self._source.format, self._git, threads).extend(Closure(), tips)

    async def _choose_packs(self, version: _Version, scratch: Path) -> list[NewPack]:
        if not version.reached.runs:
            return []
        [reached] = version.reached.runs
        listed = version.state.packs
        complete = [pack for pack in version.packs if not listed[pack.name].thin]
        thin = [pack for pack in version.packs if listed[pack.name].thin]
        job = complete, thin, reached, str(scratch / "fork"), version.state.header.object_format
        runtime = self._runtime
        if sum(map(weight, listed.values())) <= runtime.limits.merge.merge_in_memory_bytes_max:
            with disk_errors("write to its cache"):
                pruned = await runtime.to_completion(prune, *job)
        else:
            pruned = await helper.call(self._helpers, prune, *job)

        stems = {pack.name: pack.stem for pack in version.packs}
        chosen = []
        for name in pruned.unchanged:
            description = detached(listed[name])
            for field in "name", "status", "created_ms":
                description.ClearField(field)
            chosen.append(on_disk(stems[name], description))
        for name, new in pruned.rewritten:
            if name:
                new.description.content = listed[name].content
                new.description.delta_searched = listed[name].delta_searched
            chosen.append(new)
        return chosen

    async def _choose_lfs_objects(self, reached: Closure, view: Path) -> list[Pointer]:
        """Those of the version that is forked were uploaded before it."""
        stored = {pointer.oid: pointer async for pointer in self._lfs(self._source.id).list()}
        if not stored:
            return []
        # After the view was made, because a collection lists the orphans before it takes their pointers.
        named: set[str] = set().union(*(await self._source.lfs_orphans.read()).values())
        needed: set[str] = set()
        search = find_mentions(view, set(stored), self._git, self._runtime.threads)
        async with aclosing(search) as batches:
            async for mentions in batches:
                reached_files = reached.among([mention.blob_oid for mention in mentions])
                named.update(mention.lfs_oid for mention in mentions if mention.is_pointer)
                needed.update(mention.lfs_oid for mention in mentions if mention.blob_oid in reached_files)
        # An object that no file names is not deleted work: the repository may be another's LFS store.
        return [pointer for oid, pointer in stored.items() if oid in needed or oid not in named]

    async def _copy_lfs_objects(self, pointers: list[Pointer], version: int) -> None:
        source = self._lfs(self._source.id)
        target = self._lfs(self.id)

        async def copy(pointer: Pointer) -> None:
            async with source.unless_erased(pointer.oid):
                await target.put(pointer, source.read(pointer))
                await target.check(pointer)
            self.done += 1

        try:
            await each(pointers, copy, _COPIES_AT_ONCE)
        finally:
            await self._source.refresh()
            if (header := self._source.state.header).purged:  # Then the listing may have been short, too.
                raise NotFound(f"repository {header.name} has been deleted")
        if self._source.state.may_have_lost_lfs_objects(version):
            raise Aborted(f"LFS objects of {header.name} were erased during the fork; try again")

    async def _copy_checksums(self, reached: Closure) -> None:
        """Those of the fork's Git files. An LFS object gets its own as it is copied."""
        blobs = self._store.blobs
        source = StoredChecksums(self._source.id, GIT_FILES, blobs, self._runtime)
        target = StoredChecksums(self.id, GIT_FILES, blobs, self._runtime)

        async def copy(oid: bytes) -> None:
            with suppress(DataLoss):  # The file's first reader makes them again.
                if checksums := await source.load(oid.hex()):
                    await target.create(oid.hex(), checksums)

        oids = [bytes.fromhex(oid) for oid in await source.oids()]
        await each(reached.among(oids), copy, _COPIES_AT_ONCE)

    def _lfs(self, repository_id: str) -> LfsObjects:
        return LfsObjects(repository_id, self._store.blobs, self._runtime)

    async def _copy_pack(self, pack: NewPack) -> None:
        copy = await self._store.upload(self.id, 0, pack)
        await self._store.check(self.id, copy)  # The source may soon be gone.
        self._copies.append(copy)
        self.done += 1

    def _first_commit(self, state: State, id: bytes) -> pb.Commit:
        refs = _forked_refs(state)
        updates = [pb.RefUpdate(name=name, new=ref.oid, peeled=ref.peeled) for name, ref in refs.items()]
        return pb.Commit(
            id=id,
            settings_version=1,
            packs=self._copies,
            origins=[self._origin],
            transactions=[pb.Transaction(updates=updates)],
        )
