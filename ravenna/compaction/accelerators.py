"""Build accelerators: C git's multi-pack index, bitmaps and commit-graph, which replicas put in their views.

They are stored as one blob, with the files one after another. The repository's header lists those files, and
the packs that they cover.
"""

from pathlib import Path

from ravenna.compaction.merge import complete_thin_packs
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted
from ravenna.git.process import run_git
from ravenna.packs.read.local import PACK, LocalPack
from ravenna.packs.store.stored import accelerators_key, checksum, file_chunks, retry_if_repacked
from ravenna.packs.store.workspace import ProgressCallback, Workspace, ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State, pack_name

# Relative to git's object directory.
_FILE_PATTERNS = ("pack/multi-pack-index", "pack/multi-pack-index-*.bitmap", "info/commit-graph")
_NO_FSYNC = ("-c", "core.fsync=none")  # Git writes only scratch files here.


async def accelerate_all(
    repository: MaintainedRepository, report: ProgressCallback = ignore_progress
) -> None:
    """Build accelerators for all listed packs. Raises `Aborted` if the repository is not idle after all."""
    await complete_thin_packs(repository, report)
    async with repository.workspace() as workspace:

        async def fetch_listed_packs() -> tuple[State, list[LocalPack]]:
            state = repository.state.copy()
            if any(pack.thin for pack in state.packs.values()):
                raise Aborted("accelerators cover only complete packs, and thin ones keep coming")
            return state, await workspace.fetch(list(state.packs.values()), report)

        state, local_packs = await retry_if_repacked(repository, repository.runtime, fetch_listed_packs)
        await accelerate(repository, workspace, state, list(state.packs.values()), local_packs, report)


async def accelerate(
    repository: MaintainedRepository,
    workspace: Workspace,
    state: State,
    packs: list[pb.Pack],
    local_packs: list[LocalPack],
    report: ProgressCallback,
) -> None:
    """Build, upload and list accelerators for these packs, unless they have too few objects to need any.

    The packs must hold all that the state's refs reach, and `local_packs` are their copies on disk. Raises
    `Aborted` if one of them has been replaced meanwhile.
    """
    if sum(pack.objects for pack in packs) < repository.limits.collection.accelerate_objects_min:
        return
    report("writing bitmaps and the commit-graph")
    git = repository.resources.git
    blobs = repository.resources.blobs
    runtime = repository.runtime

    view = await workspace.view(state, local_packs)
    largest = max(packs, key=lambda pack: pack.pack_bytes)
    preferred_flag = f"--preferred-pack={largest.name}{PACK}"
    await run_git(git, [*_NO_FSYNC, "commit-graph", "write", "--reachable"], view)
    await run_git(git, [*_NO_FSYNC, "multi-pack-index", "write", "--bitmap", preferred_flag], view)
    object_directory = view / "objects"
    files = await runtime.threads.run(_describe_files, object_directory)

    # The blob is named like a pack, with the current epoch, so that the sweep can judge it like one.
    await repository.refresh()
    name = pack_name(repository.state.header.epoch, runtime.new_id())
    key = accelerators_key(repository.id, name)
    await blobs.upload(key, [object_directory / file.path for file in files])
    accelerators = pb.Accelerators(
        name=name, files=files, packs=[pack.name for pack in packs], created_ms=runtime.now_ms()
    )
    try:
        await repository.change(pb.Transaction(accelerate=accelerators))
    except Aborted:  # Only a refusal proves that it is not listed. After another error, the sweep decides.
        await blobs.delete(key)
        raise


def _describe_files(object_directory: Path) -> list[pb.Accelerators.File]:
    """Find and checksum the files that git has written. This blocks."""
    files = []
    for pattern in _FILE_PATTERNS:
        for path in object_directory.glob(pattern):
            size_bytes, crc32 = checksum(file_chunks(path))
            relative_path = str(path.relative_to(object_directory))
            files.append(pb.Accelerators.File(path=relative_path, bytes=size_bytes, crc32=crc32))
    return files
