"""Have C git build a multi-pack index, bitmaps and a commit-graph, and list them for replicas."""

from pathlib import Path

from ravenna.compaction.merge import complete_thin_packs
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import Aborted
from ravenna.git.process import run_git
from ravenna.packs.local import PACK, LocalPack
from ravenna.packs.stored import accelerators_key, checksum, file_chunks, following_manifest
from ravenna.packs.workspace import ProgressCallback, Workspace, quietly
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State, pack_name

_FILES = ("pack/multi-pack-index", "pack/multi-pack-index-*.bitmap", "info/commit-graph")


async def accelerate_all(target: MaintainedRepository, report: ProgressCallback = quietly) -> None:
    """Raises `Aborted` if the repository turns out not to be idle."""
    await complete_thin_packs(target, report)
    async with target.workspace() as space:

        async def fetch() -> tuple[State, list[LocalPack]]:
            state = target.state.copy()
            if any(pack.thin for pack in state.packs.values()):
                raise Aborted("accelerators cover only complete packs, and thin ones keep coming")
            return state, await space.fetch(list(state.packs.values()), report)

        state, packs = await following_manifest(target, target.runtime, fetch)
        await accelerate(target, space, state, list(state.packs.values()), packs, report)


async def accelerate(
    target: MaintainedRepository,
    space: Workspace,
    state: State,
    packs: list[pb.Pack],
    local: list[LocalPack],
    report: ProgressCallback,
) -> None:
    """The packs must hold all that the state's refs reach. Raises `Aborted` if one has been replaced."""
    if sum(pack.objects for pack in packs) < target.limits.collection.accelerate_objects_min:
        return
    report("writing bitmaps and the commit-graph")
    view, git = await space.view(state, local), target.tools.git
    preferred = f"--preferred-pack={max(packs, key=lambda pack: pack.pack_bytes).name}{PACK}"
    await run_git(git, ["-c", "core.fsync=none", "commit-graph", "write", "--reachable"], view)
    await run_git(git, ["-c", "core.fsync=none", "multi-pack-index", "write", "--bitmap", preferred], view)
    files = await target.runtime.threads.run(_describe, view / "objects")
    await target.refresh()
    name = pack_name(target.state.header.epoch, target.runtime.new_id())
    key = accelerators_key(target.id, name)
    await target.tools.blobs.upload(key, [view / "objects" / file.path for file in files])
    listing = pb.Accelerators(
        name=name, files=files, packs=[p.name for p in packs], created_ms=target.runtime.now_ms()
    )
    try:
        await target.change(pb.Transaction(accelerate=listing))
    except Aborted:
        await target.tools.blobs.delete(key)
        raise


def _describe(objects: Path) -> list[pb.Accelerators.File]:
    files = []
    for path in (path for pattern in _FILES for path in objects.glob(pattern)):
        size, crc = checksum(file_chunks(path))
        files.append(pb.Accelerators.File(path=str(path.relative_to(objects)), bytes=size, crc32=crc))
    return files
