"""What a collection keeps: have C git measure and pack all that its roots reach."""

import filecmp
from contextlib import aclosing
from pathlib import Path

from ravenna.compaction.retention import Roots
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import RavennaError
from ravenna.git.process import run_git
from ravenna.packs import helper
from ravenna.packs.completing import complete_locally
from ravenna.packs.copying import copy_packs, uncompressed, write_kinds
from ravenna.packs.local import INDEX, PACK, LocalPack
from ravenna.packs.stored import NewPack, as_local, weight
from ravenna.packs.verifying import verified_copy
from ravenna.packs.workspace import ProgressCallback, Workspace
from ravenna.proto import records_pb2 as pb

_PACK_OBJECTS = (
    *("-c", "core.fsync=none", "-c", "pack.windowMemory=256m"),
    *("pack-objects", "--revs", "--delta-base-offset", "--non-empty", "--quiet"),
)
_INDEX_PACK = ("-c", "core.fsync=none", "index-pack", "--threads=1")
_LIST_ALL_OBJECTS = ("cat-file", "--batch-all-objects", "--buffer", "--batch-check=%(objectname)")
_LIST_LARGE_FILES = (
    "rev-list",
    "--objects",
    "--quiet",
    "--filter=blob:limit=8m",
    "--filter-print-omitted",
    "--stdin",
)


async def fetch_for_git(
    target: MaintainedRepository, space: Workspace, sealed: list[pb.Pack], report: ProgressCallback
) -> list[LocalPack]:
    """The sealed packs, with one complete pack in place of the thin ones.

    They hold all of their own bases, because they were all that was listed when they were sealed.
    """
    thin = [pack for pack in sealed if pack.thin]
    complete = await space.fetch([pack for pack in sealed if not pack.thin], report)
    if not thin:
        return complete
    sources = await space.fetch(thin, report)
    stem = str(space.new_path())
    format_name = target.state.header.object_format
    return [*complete, await target.work_on(thin, complete_locally, sources, complete, stem, format_name)]


async def live_bytes(
    target: MaintainedRepository, space: Workspace, roots: Roots, sources: list[LocalPack]
) -> int:
    """How much of these packs the roots reach."""
    view = await space.view(roots.state, sources)
    arguments = ["rev-list", "--objects", "--disk-usage", "--stdin"]
    return int(await run_git(target.tools.git, arguments, view, _lines(roots)))


async def has_garbage(
    target: MaintainedRepository, space: Workspace, roots: Roots, sources: list[LocalPack]
) -> bool:
    """Whether these packs hold even one object that the roots do not reach."""
    git = target.tools.git
    view = await space.view(roots.state, sources)
    reached = int(await run_git(git, ["rev-list", "--objects", "--count", "--stdin"], view, _lines(roots)))
    stored = 0
    # Git prints a line for each object, however many packs hold it.
    async with aclosing(git.stream(_LIST_ALL_OBJECTS, view)) as output:
        async for chunk in output:
            stored += chunk.count(b"\n")
    return stored != reached


async def pack_live(
    target: MaintainedRepository,
    space: Workspace,
    roots: Roots,
    sealed: list[pb.Pack],
    sources: list[LocalPack],
    report: ProgressCallback,
) -> list[NewPack]:
    """New packs that hold all that the roots reach, and nothing else. `sources` are from `fetch_for_git`."""
    if not roots.oids:
        return []
    searched_names = {pack.name for pack in sealed if pack.delta_searched}
    searched = [pack for pack in sources if pack.name in searched_names]
    report("packing what is live")
    live = await _copy_uncompressed(target, space, roots, sources)
    apart = [as_local(new, "uncompressed") for new in live]
    # Git assumes that two whole objects of one pack have been tried against each other, which is not so
    # in a pack of coalesced pushes. So those are searched afresh, and then joined with the others,
    # whose deltas are kept.
    packed = []
    if len(searched) < len(sources):
        flags = ["--no-reuse-delta", *_leave_out(searched + apart)]
        packed = await _pack_objects(target, space, roots, sources + apart, flags)
    if searched:
        packed = await _pack_objects(target, space, roots, searched + packed + apart, _leave_out(apart))

    report("verifying")
    format_name = roots.state.header.object_format
    split = sum(map(weight, sealed)) >= target.limits.merge.split_bytes_min
    for pack in packed:
        await target.work_on(sealed, write_kinds, pack, format_name)
        for new in await target.work_on(
            sealed, verified_copy, [pack], str(space.new_path()), format_name, split
        ):
            await check_with_git(target, space, new)
            live.append(new)
    for new in live:
        new.description.delta_searched = True
    # The sealed packs are about to go on the strength of these, so walk them once more on their own.
    view = await space.view(roots.state, [as_local(new, str(number)) for number, new in enumerate(live)])
    await run_git(target.tools.git, ["rev-list", "--objects", "--quiet", "--stdin"], view, _lines(roots))
    return live


async def check_with_git(target: MaintainedRepository, space: Workspace, new: NewPack) -> None:
    """Have C git inflate and name every object, and require the index that we made."""
    pack = new.parts[PACK]
    ours = new.parts[INDEX]
    theirs = space.new_path().with_suffix(INDEX)
    assert isinstance(pack, Path) and isinstance(ours, Path)
    format_flag = f"--object-format={target.state.header.object_format}"
    await run_git(target.tools.git, [*_INDEX_PACK, format_flag, "-o", str(theirs), str(pack)], space.folder)
    if not await target.runtime.threads.run(filecmp.cmp, ours, theirs, False):
        raise RavennaError("a new pack does not match its index")


async def _copy_uncompressed(
    target: MaintainedRepository, space: Workspace, roots: Roots, sources: list[LocalPack]
) -> list[NewPack]:
    """A large file that arrived uncompressed stays as it is, so that a range of it can be read."""
    view, helpers = await space.view(roots.state, sources), target.tools.helpers
    omitted = await run_git(target.tools.git, _LIST_LARGE_FILES, view, _lines(roots))
    large = {bytes.fromhex(line.removeprefix("~")) for line in omitted.decode().split()}
    format_name = roots.state.header.object_format
    if not large or not (oids := await helper.call(helpers, uncompressed, sources, large, format_name)):
        return []
    [new] = await helper.call(helpers, copy_packs, sources, str(space.new_path()), format_name, True, oids)
    await check_with_git(target, space, new)
    return [new]


def _leave_out(packs: list[LocalPack]) -> list[str]:
    return [f"--keep-pack={pack.name}{PACK}" for pack in packs]


async def _pack_objects(
    target: MaintainedRepository, space: Workspace, roots: Roots, sources: list[LocalPack], flags: list[str]
) -> list[LocalPack]:
    view, stem = await space.view(roots.state, sources), space.new_path()
    size_flag = f"--max-pack-size={max(2 * target.limits.merge.pack_size_limit_bytes, 2**20)}"
    written = await run_git(
        target.tools.git, [*_PACK_OBJECTS, size_flag, *flags, str(stem)], view, _lines(roots)
    )
    return [LocalPack(Path(path).name, path) for path in (f"{stem}-{id}" for id in written.decode().split())]


def _lines(roots: Roots) -> bytes:
    return "".join(f"{oid.hex()}\n" for oid in sorted(roots.oids)).encode()
