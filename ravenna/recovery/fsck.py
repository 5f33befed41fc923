"""`ravenna fsck`: check a repository's durable state, and name what is wrong. It repairs nothing.

It can run beside a live server, whose compactor may sweep what the checked version needs. So it first copies
the packs and replays the log, and starts again if what was missing can be put down to that. The slow checks
then run on the copies.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.packs import helper
from ravenna.packs.checksums import GIT_FILES, LFS_FILES, StoredChecksums
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.upload_notes import noted_uploads
from ravenna.packs.read.local import LocalPack
from ravenna.packs.store.stored import DamagedPack, PackStore, accelerator_parts, pack_key
from ravenna.packs.store.workspace import ProgressCallback, Workspace, workspace
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.objects import check_packs, check_tips, thin_packs
from ravenna.recovery.pointers import describe_dangling, find_pointers, tips_to_search
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, SPARES, Archive, discarded_tips
from ravenna.refcas.history_index.store import IndexStore
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class Fsck:
    """One check of one repository. Each problem that it finds is a line of text for the operator."""

    def __init__(
        self,
        repository_id: str,
        refcas: RefCas,
        blobs: BlobStore,
        helpers: Helpers,
        runtime: Runtime,
        report: ProgressCallback,
    ) -> None:
        self._repository_id = repository_id
        self._refcas = refcas
        self._store = PackStore(blobs, runtime)
        self._archive = Archive(repository_id, blobs, runtime)
        self._index = IndexStore(repository_id, blobs, runtime.threads)
        self._helpers = helpers
        self._runtime = runtime
        self._report = report

    async def run(self, scratch: Path) -> tuple[State | None, list[str]]:
        """Return the state that was checked, or None if the log does not load, and the problems.

        `scratch` must have room for a copy of the repository's packs.
        """
        limits = self._runtime.limits
        async with workspace(scratch, self._repository_id, self._store, self._runtime) as space:
            for _ in range(limits.refcas.fence_retries_max):
                try:
                    state = await self._refcas.load(self._repository_id)
                except (DataLoss, FailedPrecondition) as error:
                    return None, [f"the log does not load: {error}"]
                packs, pack_problems = await self._copy_packs(state, space)
                retained_tips, log_problems = await self._check_archive(state)
                if await self._may_be_due_to_sweep(state, pack_problems, log_problems):
                    continue
                # Only now is it certain that a missing pack is lost, and has not been replaced.
                for name in pack_problems.keys() & state.packs.keys():
                    DamagedPack(pack_problems[name], name).report(self._repository_id, self._runtime)
                problems = [*pack_problems.values(), *log_problems]
                problems += await self._check_thin_flags(state, packs)
                problems += await self._check_objects(state, packs)
                problems += await self._check_tips(state, packs, retained_tips)
                lfs_problems = await self._check_lfs_objects() + await self._check_lfs_pointers(state, packs)
                problems += dict.fromkeys(lfs_problems)  # Both checks may meet one damaged record.
                problems += await self._check_block_checksums()
                problems += await self._check_history_index()
                return state, problems[: limits.compactor.problems_max]
        raise Unavailable("the repository changes faster than it can be copied; try again")

    async def _copy_packs(self, state: State, space: Workspace) -> tuple[list[LocalPack], dict[str, str]]:
        """Download the packs, and check the accelerators, which are Git's own bitmaps and the like.

        Returns the good packs, and by name the problem of each blob that is damaged or missing.
        """
        packs = []
        problems = {}
        # The newest go first, since they are the first that compaction replaces.
        for done, pack in enumerate(reversed(state.packs.values())):
            self._report("reading packs", done, len(state.packs))
            try:
                packs += await space.fetch([pack])
            except DamagedPack as damage:
                problems[damage.name] = str(damage)
        for piece in accelerator_parts(self._repository_id, state.header.accelerators).values():
            try:
                await self._store.download(piece, space.directory / "accelerator")
            except DamagedPack as damage:
                problems[damage.name] = f"{damage} (nothing is lost: ravenna gc builds new ones)"
        return packs, problems

    async def _may_be_due_to_sweep(
        self, state: State, pack_problems: dict[str, str], log_problems: list[str]
    ) -> bool:
        """Whether there are problems that may only show that the compactor has moved on since `state`."""
        if not (pack_problems or log_problems):
            return False
        later = await self._refcas.load(self._repository_id)
        still_listed = {*later.packs, later.header.accelerators.name}
        if pack_problems.keys() - still_listed:
            return True
        return bool(log_problems) and _retention(later) != _retention(state)

    async def _check_archive(self, state: State) -> tuple[dict[bytes, int], list[str]]:
        """Replay the retained log, and compare the result with each checkpoint on the way and with `state`.

        Returns the replaced tips that retention still keeps, each with the version that replaced it, and
        the problems.
        """
        self._report("replaying the log")
        retained_tips: dict[bytes, int] = {}
        problems = []
        horizon = state.header.horizon_version  # Retention keeps all that comes after it.
        await self._refcas.archive_log(self._repository_id, checkpoint=False)  # so that it reaches `state`
        all_checkpoints = await self._archive.keys(CHECKPOINTS)
        checkpoints = [version for version in all_checkpoints.values() if version <= state.version]
        start = max((version for version in checkpoints if version <= horizon), default=0)
        try:
            replayed = await self._archive.checkpoint(start) if start else State.empty(self._repository_id)
            async for record in self._archive.history(start, state.version):
                replayed.apply(record)
                if record.last_version > horizon:
                    retained_tips.update(dict.fromkeys(discarded_tips(record), record.last_version))
                    _forget_purged_tips(retained_tips, record)
                if replayed.version in checkpoints:
                    checkpoint = await self._archive.checkpoint(replayed.version)
                    if not _same(replayed, checkpoint):
                        problems.append(f"checkpoint {replayed.version} differs from the log")
            if not _same(replayed, state):
                problems.append(f"the archive does not lead to the state at version {state.version}")
            # The history may be kept from further back than the tips.
            await self._archive.require_history(state.history_version, state.version)
        except (DataLoss, FailedPrecondition) as error:
            problems.append(str(error))

        # What is older awaits the sweep. It is not needed, but damage to it says something about the store.
        problems += await self._check_readable(CHECKPOINTS, self._archive.checkpoint, before_version=start)
        problems += await self._check_readable(SEGMENTS, self._archive.segment, before_version=start + 1)
        for first_version in (await self._archive.keys(SPARES)).values():
            damage = await self._archive.damage_behind_spare(first_version) if first_version > start else None
            if damage:
                problems.append(f"{damage} (nothing is lost: ravenna gc writes it again from its spare)")
        return retained_tips, problems

    async def _check_readable(
        self, prefix: str, read: Callable[[int], Awaitable[object]], before_version: int
    ) -> list[str]:
        """Read the checkpoints, or the segments, that start before a version."""
        problems = []
        for version in (await self._archive.keys(prefix)).values():
            if version >= before_version:
                continue
            try:
                await read(version)
            except BlobMissing:
                pass  # It has just been swept.
            except (DataLoss, FailedPrecondition) as error:
                problems.append(str(error))
        return problems

    async def _check_thin_flags(self, state: State, packs: list[LocalPack]) -> list[str]:
        """Check what the manifest says of which packs are thin. C git is given any other as it is."""
        thin_names = await self._runtime.threads.run(thin_packs, packs)
        must_be_complete = {*state.header.accelerators.packs, *state.header.collection.live_packs}
        problems = []
        for pack in packs:
            key = pack_key(self._repository_id, pack.name)
            is_thin = pack.name in thin_names
            if state.packs[pack.name].thin != is_thin:
                problems.append(f"{key}: the manifest is wrong about whether it is thin")
            if is_thin and pack.name in must_be_complete:
                problems.append(f"{key}: it is thin, but accelerators or a collection take it to be complete")
        return problems

    async def _check_objects(self, state: State, packs: list[LocalPack]) -> list[str]:
        """Check every object and link, with one helper process for each group of packs that is worth one."""
        format_name = state.header.object_format
        limits = self._runtime.limits
        problems = []
        done = 0
        for group in _in_groups(packs, state, limits.merge.merge_in_memory_bytes_max):
            self._report("checking objects", done, len(packs))
            found = await helper.call(self._helpers, check_packs, group, packs, format_name, limits)
            for name, problem in found:
                problems.append(f"{pack_key(self._repository_id, name)}: {problem}")
            done += len(group)
        return problems

    async def _check_tips(
        self, state: State, packs: list[LocalPack], retained_tips: dict[bytes, int]
    ) -> list[str]:
        self._report("checking refs")
        arguments = (
            state.refs.targets,
            retained_tips,
            packs,
            state.header.object_format,
            self._runtime.limits,
        )
        return await helper.call(self._helpers, check_tips, *arguments)

    async def _check_lfs_objects(self) -> list[str]:
        objects = LfsObjects(self._repository_id, self._store.blobs, self._runtime)
        pointers = [pointer async for pointer in objects.list()]
        problems = []
        for done, pointer in enumerate(pointers):
            self._report("checking LFS objects", done, len(pointers))
            try:
                async with objects.unless_erased(pointer.oid):
                    await objects.check(pointer)
            except DataLoss as error:
                problems.append(str(error))
        return problems

    async def _check_lfs_pointers(self, state: State, packs: list[LocalPack]) -> list[str]:
        """Check that the LFS files at each ref can be checked out, and that no other upload is lost."""
        self._report("checking LFS pointers")
        limits = self._runtime.limits
        format_name = state.header.object_format
        objects = LfsObjects(self._repository_id, self._store.blobs, self._runtime)
        uses = await helper.call(
            self._helpers, find_pointers, tips_to_search(state), packs, format_name, limits
        )
        try:
            problems = await describe_dangling(uses, objects, limits)
        except DataLoss as damage:
            problems = [str(damage)]
            uses = {}  # So that their losses are named below.
        try:
            noted = await noted_uploads(self._refcas.scan_keys, self._repository_id)
            lost = await objects.lost(noted, read_every_record=True) - {pointer.oid for pointer in uses}
        except DataLoss as damage:
            return [*problems, str(damage)]
        return problems + [
            f"LFS object {oid} was uploaded, and is missing; put it back from a backup, upload it with "
            f"`git lfs push --all`, or give it up with `ravenna purge {state.header.name} sha256:{oid}`"
            for oid in sorted(lost)
        ]

    async def _check_history_index(self) -> list[str]:
        return [
            f"{self._index.key(run)} is corrupt (nothing is lost: ravenna compact builds it again)"
            for run in await self._index.damaged()
        ]

    async def _check_block_checksums(self) -> list[str]:
        """Check that the checksums which are kept for the blocks of large files can be read."""
        problems = []
        for files in GIT_FILES, LFS_FILES:
            checksums = StoredChecksums(self._repository_id, files, self._store.blobs, self._runtime)
            for oid in sorted(await checksums.oids()):
                try:
                    await checksums.load(oid)
                except DataLoss as error:
                    problems.append(f"{error} (nothing is lost: delete it, and it is made again)")
        return problems


def _retention(state: State) -> tuple[int, int]:
    """The versions up to which the sweep may take a repository's tips, and its log."""
    return state.header.horizon_version, state.history_version


def _forget_purged_tips(retained_tips: dict[bytes, int], record: pb.LogRecord) -> None:
    """Take out the tips that a purge drops in this record, which are absent and yet not lost."""
    for entry in record.entries:
        for transaction in entry.commit.transactions:
            if transaction.condemn.drops_unlisted_tips:
                retained_tips.clear()
            for tip in transaction.condemn.dropped_tips:
                retained_tips.pop(tip, None)


def _in_groups(packs: list[LocalPack], state: State, group_bytes: int) -> list[list[LocalPack]]:
    """Split the packs into groups, each of which ends with the pack that takes it past `group_bytes`."""
    groups: list[list[LocalPack]] = [[]]
    size_bytes = 0
    for pack in packs:
        if size_bytes > group_bytes:
            groups.append([])
            size_bytes = 0
        groups[-1].append(pack)
        size_bytes += state.packs[pack.name].pack_bytes
    return groups


def _same(one: State, other: State) -> bool:
    checkpoints = one.to_checkpoint(), other.to_checkpoint()
    for checkpoint in checkpoints:
        checkpoint.ClearField("key_arrivals")  # It has each key's token, which older formats did not store.
        # An earlier release kept none of these, which are only for people to look at.
        checkpoint.ClearField("landings")
        checkpoint.ClearField("rate_samples")
        for ref in checkpoint.refs:
            ref.ClearField("actor")
            ref.ClearField("token_id")
    return checkpoints[0] == checkpoints[1]
