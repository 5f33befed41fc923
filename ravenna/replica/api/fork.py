"""Fork a repository: copy what the refs of one version reach, and create a log that lists the copies.

The source's packs also hold its deleted work, and the fork may have other readers. So git lists what the refs
reach, and a pack that holds anything else is rewritten without it.

The source goes on being pushed to, merged and collected. So the packs of one version are pinned in the disk
cache while they are copied. The fork's log is created last, when all that it lists is stored, and until then
no one can see the fork.
"""

from collections.abc import Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Aborted, DataLoss, NotFound, Unavailable, disk_errors
from ravenna.git.lfs import Pointer
from ravenna.git.process import Git, GitFailed
from ravenna.git.refnames import INTERNAL
from ravenna.packs import helper
from ravenna.packs.checksums import GIT_FILES, StoredChecksums
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.search import find_mentions
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.packs.read.local import LocalPack
from ravenna.packs.repack.pruning import Pruned, prune
from ravenna.packs.store.checked import guarded
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PARTS, NewPack, PackStore, on_disk, retry_if_repacked, weight
from ravenna.packs.views.trace import Trace
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.archive import repository_prefix
from ravenna.refcas.bans import banned_git_oids, banned_lfs_oids
from ravenna.refcas.interface import RefCas, until_definite
from ravenna.refcas.names import NameStatus
from ravenna.refcas.refs import Ref
from ravenna.refcas.state import State
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.commit import schedule_sweep_of_creation
from ravenna.runtime import Runtime

_COPIES_AT_ONCE = 4
# What a repository has just after its creation.
_FIRST_EPOCH = 0
_FIRST_SETTINGS_VERSION = 1


class _SourceVersion(NamedTuple):
    """The version of the source that is forked."""

    state: State
    packs: list[LocalPack]  # pinned in the disk cache
    reached: Closure  # what its refs reach, as one run; or as none, if there is no ref
    lfs_objects: list[Pointer]  # all but those that only deleted work names


class Fork:
    """The job of making one fork. While it runs, `done` and `total` give its progress."""

    def __init__(
        self,
        source: Repository,
        target: NameStatus,
        origin: pb.Origin,
        ttl_seconds: int,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        git: Git,
        helpers: Helpers,
        upload_notes: UploadNoteWriter | None,
        runtime: Runtime,
    ) -> None:
        self.id = runtime.new_id()  # of the new repository
        self.done = 0  # packs and LFS objects
        self.total = 0
        self._source = source
        self._target = target
        self._origin = origin
        self._ttl_seconds = ttl_seconds  # the fork's own, since it does not inherit its source's
        self._refcas = refcas
        self._store = store
        self._cache = cache
        self._git = git
        self._helpers = helpers
        self._upload_notes = upload_notes
        self._runtime = runtime
        self._copied_packs: list[pb.Pack] = []

    async def run(self) -> pb.Outcome:
        """Make the fork, and return the outcome of its creation, which fails if its name has been taken."""
        # First, so that copies which no log comes to list are swept, as for any creation that fails.
        await schedule_sweep_of_creation(self.id, self._refcas, self._runtime)
        async with AsyncExitStack() as pins:
            version = await self._pin_one_version(pins)
            self._check_holds_nothing_banned(version)
            scratch = await pins.enter_async_context(self._cache.scratch.directory())
            packs = await self._choose_packs(version, scratch)
            self.total = len(packs) + len(version.lfs_objects)
            await for_each(packs, self._copy_pack, _COPIES_AT_ONCE)
        await self._copy_lfs_objects(version.lfs_objects, version.state.version)
        await self._copy_checksums(version.reached)
        # A purge that has begun meanwhile cannot find this fork among the holders of its object.
        await self._source.refresh()
        try:
            self._check_holds_nothing_banned(version)
        except Aborted:
            await self._delete_copies()  # The sweep would leave the object in the blob store for hours.
            raise
        return await self._create_log(version.state, self._source.state.header.bans)

    # Choosing what to copy

    async def _pin_one_version(self, pins: AsyncExitStack) -> _SourceVersion:
        """Pin the packs of the source's current version, and find out what its refs reach.

        If a pack is swept or a tip is collected meanwhile, it goes on with a newer version.
        """
        source = self._source

        async def pin_packs() -> tuple[State, list[LocalPack]]:
            state = source.state.copy()
            if state.header.deleted_ms:
                raise NotFound(f"repository {state.header.name} has been deleted")
            # Whole files are uploaded as they are, so even the largest must be read through first.
            self._cache.require_recheck(source.id)
            pinned = guarded(self._cache, source.id, _needed_packs(state), PARTS, on_disk=True)
            return state, await pins.enter_async_context(pinned)

        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            state, packs = await retry_if_repacked(source, self._runtime, pin_packs)
            try:
                # One view for both, so that the search for pointers sees every file that is reached.
                async with source.views.open(checks_packs=True) as view:
                    reached = await self._list_reached(state, view)
                    lfs_objects = await self._choose_lfs_objects(reached, view)
                    return _SourceVersion(state, packs, reached, lfs_objects)
            except GitFailed:
                if source.state.version == state.version:  # Nothing has changed, so the failure is real.
                    raise
            await pins.aclose()
        raise Unavailable("the repository's packs keep changing; try again")

    async def _list_reached(self, state: State, view: Path) -> Closure:
        threads = self._runtime.threads
        refs = await threads.run(_forked_refs, state)
        tips = frozenset(ref.oid for ref in refs.values())
        if not tips:
            return Closure()
        builder = ClosureBuilder(view, Trace(None), self._source.format, self._git, threads)
        return await builder.extend(Closure(), tips)

    async def _choose_lfs_objects(self, reached: Closure, view: Path) -> list[Pointer]:
        """Return the source's LFS objects, less those that only deleted work names.

        Those of the version that is forked were uploaded before it, so a listing made now has them.
        """
        stored = {pointer.oid: pointer async for pointer in self._lfs_of(self._source.id).list()}
        if not stored:
            return []
        # After the view was made, because a collection lists the orphans before it erases their pointers.
        orphan_lists = await self._source.lfs_orphans.read()
        named: set[str] = set().union(*orphan_lists.values())  # by any pointer, deleted or not
        needed: set[str] = set()  # by a file that the refs reach
        search = find_mentions(view, set(stored), self._git, self._runtime.threads)
        async with aclosing(search) as batches:
            async for mentions in batches:
                reached_files = reached.among([mention.blob_oid for mention in mentions])
                named.update(mention.lfs_oid for mention in mentions if mention.is_pointer)
                needed.update(mention.lfs_oid for mention in mentions if mention.blob_oid in reached_files)
        # An object that no file names is not deleted work: the repository may be another's LFS store.
        left_out = (named | banned_lfs_oids(self._source.state.header)) - needed
        return [pointer for oid, pointer in stored.items() if oid not in left_out]

    def _check_holds_nothing_banned(self, version: _SourceVersion) -> None:
        """Raise `Aborted` if the fork would hold an object that its source has banned by now."""
        header = self._source.state.header
        if not header.bans:
            return
        held = {oid.hex() for oid in version.reached.among(banned_git_oids(header))}
        held |= banned_lfs_oids(header).intersection(pointer.oid for pointer in version.lfs_objects)
        if held:
            raise Aborted(
                f"the fork would hold {min(held)}, which is being purged from {header.name}; try again once "
                f"that has ended, or have an admin run `ravenna repo lift-ban {header.name} {min(held)}`"
            )

    async def _choose_packs(self, version: _SourceVersion, scratch: Path) -> list[NewPack]:
        """Return the fork's packs: the source's own where all of one is reached, and else rewritten ones."""
        if not version.reached.runs:
            return []
        pruned = await self._prune(version, scratch)
        listed = version.state.packs
        stems = {pack.name: pack.stem for pack in version.packs}
        chosen = []
        for name in pruned.unchanged:
            description = copy_message(listed[name])
            for field in ("name", "status", "created_ms"):  # These describe its listing in the source.
                description.ClearField(field)
            chosen.append(on_disk(stems[name], description))
        for source_name, new in pruned.rewritten:
            if source_name:  # It is what is left of that one pack, so it is of the same sort.
                new.description.content = listed[source_name].content
                new.description.delta_searched = listed[source_name].delta_searched
            chosen.append(new)
        return chosen

    async def _prune(self, version: _SourceVersion, scratch: Path) -> Pruned:
        """Rewrite the packs that hold objects which are not reached: in a thread, or if large in a helper."""
        [reached_oids] = version.reached.runs
        listed = version.state.packs
        complete = [pack for pack in version.packs if not listed[pack.name].thin]
        thin = [pack for pack in version.packs if listed[pack.name].thin]
        arguments = complete, thin, reached_oids, str(scratch / "fork"), version.state.header.object_format
        if sum(map(weight, listed.values())) > self._runtime.limits.merge.merge_in_memory_bytes_max:
            return await helper.call(self._helpers, prune, *arguments)
        with disk_errors("write to its cache"):
            return await self._runtime.run_to_completion(prune, *arguments)

    # Copying

    async def _copy_pack(self, pack: NewPack) -> None:
        copy = await self._store.upload(self.id, _FIRST_EPOCH, pack)
        await self._store.check(self.id, copy)  # It is read back, since the source may soon be gone.
        self._copied_packs.append(copy)
        self.done += 1

    async def _copy_lfs_objects(self, pointers: list[Pointer], forked_version: int) -> None:
        """Copy LFS objects. They cannot be pinned, so this fails if any may have been erased meanwhile."""
        source = self._lfs_of(self._source.id)
        target = self._lfs_of(self.id)

        async def copy(pointer: Pointer) -> None:
            async with source.unless_erased(pointer.oid):
                await target.put(pointer, source.read(pointer))
                await target.check(pointer)
            self.done += 1

        try:
            await for_each(pointers, copy, _COPIES_AT_ONCE)
        finally:
            # A destruction explains a failed copy. With no failure, it may have cut the listing short.
            await self._source.refresh()
            header = self._source.state.header
            if header.destroyed:
                raise NotFound(f"repository {header.name} has been deleted")
        if self._source.state.may_have_lost_lfs_objects(forked_version):
            raise Aborted(f"LFS objects of {header.name} were erased during the fork; try again")

    async def _copy_checksums(self, reached: Closure) -> None:
        """Copy the block checksums of the fork's Git files. An LFS object gets its own as it is copied."""
        blobs = self._store.blobs
        source = StoredChecksums(self._source.id, GIT_FILES, blobs, self._runtime)
        target = StoredChecksums(self.id, GIT_FILES, blobs, self._runtime)

        async def copy(oid: bytes) -> None:
            with suppress(DataLoss):  # The file's first reader makes them again.
                checksums = await source.load(oid.hex())
                if checksums:
                    await target.create(oid.hex(), checksums)

        oids = [bytes.fromhex(oid) for oid in await source.oids()]
        await for_each(reached.among(oids), copy, _COPIES_AT_ONCE)

    def _lfs_of(self, repository_id: str) -> LfsObjects:
        return LfsObjects(repository_id, self._store.blobs, self._runtime, self._upload_notes)

    async def _delete_copies(self) -> None:
        """Delete all that has been copied. Call it only if no attempt has been made to create the log."""
        blobs = self._store.blobs
        keys = [blob.key async for blob in blobs.list(repository_prefix(self.id))]
        await for_each(keys, blobs.delete, _COPIES_AT_ONCE)

    # Creating the repository

    async def _create_log(self, state: State, bans: Iterable[pb.Ban]) -> pb.Outcome:
        """Create the fork with its packs and refs, in one atomic step."""
        runtime = self._runtime
        header = state.header
        create = pb.Create(
            name=self._target.name,
            name_generation=self._target.generation,
            object_format=header.object_format,
            head=header.head if header.head_chosen else b"",
            own_objects_only=True,
            ttl_seconds=self._ttl_seconds,
            accepted_objects=header.settings.accepted_objects,  # Git may send any of the history again.
            bans=[pb.Ban(oid=ban.oid, lfs=ban.lfs, actor=ban.actor, time_ms=ban.time_ms) for ban in bans],
        )
        creation = pb.Commit(
            id=bytes.fromhex(runtime.new_id()),
            origins=[self._origin],
            transactions=[pb.Transaction(create=create)],
        )
        first_write_id = creation.id[::-1]  # Any unique id will do.
        first_write = await runtime.threads.run(self._first_write, state, first_write_id)
        attempt = partial(self._refcas.create, self.id, creation, first_write)
        verdict = await until_definite(attempt, runtime.limits, len(state.refs.targets))
        return verdict.outcomes[0]

    def _first_write(self, state: State, commit_id: bytes) -> pb.Commit:
        """Build the Commit that lists the copied packs and sets every ref. With many refs, this blocks."""
        refs = _forked_refs(state)
        updates = [pb.RefUpdate(name=name, new=ref.oid, peeled=ref.peeled) for name, ref in refs.items()]
        return pb.Commit(
            id=commit_id,
            settings_version=_FIRST_SETTINGS_VERSION,
            packs=self._copied_packs,
            origins=[self._origin],
            transactions=[pb.Transaction(updates=updates)],
        )


def _needed_packs(state: State) -> list[pb.Pack]:
    """Return the listed packs, less the inputs of merges whose outputs are listed too.

    The result is closed, since a merge's outputs hold all that its inputs do, with no higher rank. Condemned
    packs count: until a collection ends, the others may link to them, or be deltas on them. The largest come
    first, as they last longest.
    """
    merged = {name for merge in state.header.merges for name in merge.inputs}
    needed = [pack for pack in state.packs.values() if pack.name not in merged]
    return sorted(needed, key=lambda pack: -pack.pack_bytes)


def _forked_refs(state: State) -> dict[bytes, Ref]:
    """Return all refs but the server's own: those under refs/ravenna/, and the candidates of its queues."""
    candidates = state.queues.candidate_refs()
    targets = state.refs.targets.items()
    return {name: ref for name, ref in targets if not name.startswith(INTERNAL) and name not in candidates}
