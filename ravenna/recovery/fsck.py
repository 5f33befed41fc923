"""`ravenna fsck`: check a repository's durable state, and name what is wrong. It changes nothing."""

from pathlib import Path

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.packs import helper
from ravenna.packs.checksums import GIT_FILES, LFS_FILES, StoredChecksums
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs import LfsObjects
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import DamagedPack, PackStore, accelerator_pieces, pack_key
from ravenna.packs.workspace import ProgressCallback, Workspace, workspace
from ravenna.recovery.objects import check_packs, check_tips, thin_packs
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, Archive, discarded_tips
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class Fsck:
    def __init__(
        self,
        repository_id: str,
        refcas: RefCas,
        blobs: BlobStore,
        helpers: Helpers,
        runtime: Runtime,
        report: ProgressCallback,
    ) -> None:
        self._id = repository_id
        self._refcas = refcas
        self._store = PackStore(blobs, runtime)
        self._archive = Archive(repository_id, blobs, runtime)
        self._helpers = helpers
        self._runtime = runtime
        self._report = report

    async def run(self, scratch: Path) -> tuple[State | None, list[str]]:
        """The state that was checked, if it loads, and its problems."""
        async with workspace(scratch, self._id, self._store, self._runtime) as space:
            # Workers may sweep what one version needs. So copy it all first, and believe a problem
            # only if they cannot have caused it.
            for _ in range(self._runtime.limits.refcas.fence_retries_max):
                try:
                    state = await self._refcas.load(self._id)
                except (DataLoss, FailedPrecondition) as error:
                    return None, [f"the log does not load: {error}"]
                packs, damaged = await self._copy(state, space)
                retained, log_problems = await self._check_archive(state)
                if damaged or log_problems:
                    later = await self._refcas.load(self._id)
                    if damaged.keys() - {*later.packs, later.header.accelerators.name} or (
                        log_problems and later.header.horizon_version != state.header.horizon_version
                    ):
                        continue
                problems = [
                    *damaged.values(),
                    *log_problems,
                    *await self._check_thin_flags(state, packs),
                    *await self._check_objects(state, packs, retained),
                    *await self._check_lfs_objects(),
                    *await self._check_block_checksums(),
                ]
                return state, problems[: self._runtime.limits.compactor.problems_max]
        raise Unavailable("the repository changes faster than it can be copied; try again")

    async def _copy(self, state: State, space: Workspace) -> tuple[list[LocalPack], dict[str, str]]:
        packs, damaged = [], {}
        for number, pack in enumerate(reversed(state.packs.values())):  # The newest are the first to go.
            self._report("reading packs", number, len(state.packs))
            try:
                packs += await space.fetch([pack])
            except DamagedPack as damage:
                damaged[damage.name] = str(damage)
        for piece in accelerator_pieces(self._id, state.header.accelerators).values():
            try:
                await self._store.download(piece, space.folder / "accelerator")
            except DamagedPack as damage:
                damaged[damage.name] = f"{damage} (nothing is lost: ravenna gc builds new ones)"
        return packs, damaged

    async def _check_lfs_objects(self) -> list[str]:
        objects, problems = LfsObjects(self._id, self._store.blobs, self._runtime), []
        pointers = [pointer async for pointer in objects.list()]
        for done, pointer in enumerate(pointers):
            self._report("checking LFS objects", done, len(pointers))
            try:
                async with objects.unless_erased(pointer.oid):
                    await objects.check(pointer)
            except DataLoss as error:
                problems.append(str(error))
        return problems

    async def _check_block_checksums(self) -> list[str]:
        problems = []
        for kind in GIT_FILES, LFS_FILES:
            stored = StoredChecksums(self._id, kind, self._store.blobs, self._runtime)
            for oid in sorted(await stored.oids()):
                try:
                    await stored.load(oid)
                except DataLoss as error:
                    problems.append(f"{error} (nothing is lost: delete it, and it is made again)")
        return problems

    async def _check_archive(self, state: State) -> tuple[dict[bytes, int], list[str]]:
        """Replay the retained log. Returns each retained tip with the version that discarded it."""
        self._report("replaying the log")
        retained: dict[bytes, int] = {}
        horizon, problems = state.header.horizon_version, []
        await self._refcas.archive_log(self._id, checkpoint=False)
        versions = [v for v in (await self._archive.keys(CHECKPOINTS)).values() if v <= state.version]
        start = max((version for version in versions if version <= horizon), default=0)
        try:
            replayed = await self._archive.checkpoint(start) if start else State.empty(self._id)
            async for record in self._archive.history(start, state.version):
                replayed.apply(record)
                if record.last_version > horizon:
                    retained.update(dict.fromkeys(discarded_tips(record), record.last_version))
                if replayed.version in versions and not _same(
                    replayed, await self._archive.checkpoint(replayed.version)
                ):
                    problems.append(f"checkpoint {replayed.version} differs from the log")
            if not _same(replayed, state):
                problems.append(f"the archive does not lead to the state at version {state.version}")
        except (DataLoss, FailedPrecondition) as error:
            problems.append(str(error))
        return retained, problems + await self._check_older_archive(start)

    async def _check_older_archive(self, start: int) -> list[str]:
        """What awaits the sweep is not needed, but damage to it says something about the store."""
        problems = []
        for kind, read in (CHECKPOINTS, self._archive.checkpoint), (SEGMENTS, self._archive.segment):
            for version in (await self._archive.keys(kind)).values():
                try:
                    if version < start + (kind == SEGMENTS):
                        await read(version)
                except BlobMissing:
                    pass
                except (DataLoss, FailedPrecondition) as error:
                    problems.append(str(error))
        return problems

    async def _check_thin_flags(self, state: State, packs: list[LocalPack]) -> list[str]:
        """C git is given a pack as it is unless the manifest calls it thin."""
        thin = await self._runtime.threads.run(thin_packs, packs)
        must_be_complete = {*state.header.accelerators.packs, *state.header.collection.live_packs}
        problems = []
        for name in (pack.name for pack in packs):
            key = pack_key(self._id, name)
            if state.packs[name].thin != (name in thin):
                problems.append(f"{key}: the manifest is wrong about whether it is thin")
            if name in thin and name in must_be_complete:
                problems.append(f"{key}: it is thin, but accelerators or a collection take it to be complete")
        return problems

    async def _check_objects(
        self, state: State, packs: list[LocalPack], retained: dict[bytes, int]
    ) -> list[str]:
        format_name, limits, problems = state.header.object_format, self._runtime.limits, []
        # A helper for each group of packs that is worth starting one.
        groups: list[list[LocalPack]] = [[]]
        size = 0
        for pack in packs:
            if size > limits.merge.merge_in_memory_bytes_max:
                groups.append([])
                size = 0
            groups[-1].append(pack)
            size += state.packs[pack.name].pack_bytes
        done = 0
        for group in groups:
            self._report("checking objects", done, len(packs))
            for name, problem in await helper.call(
                self._helpers, check_packs, group, packs, format_name, limits
            ):
                problems.append(f"{pack_key(self._id, name)}: {problem}")
            done += len(group)
        self._report("checking refs")
        return problems + await helper.call(
            self._helpers, check_tips, state.refs.targets, retained, packs, format_name, limits
        )


def _same(one: State, other: State) -> bool:
    return one.to_checkpoint() == other.to_checkpoint()
