"""The mark step of a collection: have C git measure, and then pack, all that the roots reach.

There are no mark bits. The marks are the *live packs* themselves, which `git pack-objects` writes from the
roots. Two things make that more than one command:

- A search for deltas is the costly part, so it is made only among objects that have had none.
- A large file that arrived uncompressed is copied as it is, so that ranges of it can still be read.

The sealed packs will be deleted on the strength of the result, so nothing is taken on trust. Each new pack is
verified against its source, indexed again by git, and at last walked from the roots with no other pack there.

In this module `sources` are the sealed packs in the form that git can read, from `fetch_for_git`.
"""

import filecmp
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from ravenna.compaction.plan import total_weight
from ravenna.compaction.repository import MaintainedRepository
from ravenna.compaction.retention import Roots
from ravenna.errors import RavennaError
from ravenna.git.process import run_git
from ravenna.packs import helper
from ravenna.packs.read.local import INDEX, PACK, LocalPack
from ravenna.packs.repack.completing import complete_locally
from ravenna.packs.repack.copying import copy_packs, uncompressed, write_kinds
from ravenna.packs.repack.salvage import salvage
from ravenna.packs.repack.verifying import verified_copy
from ravenna.packs.store.stored import NewPack, as_local
from ravenna.packs.store.workspace import ProgressCallback, Workspace
from ravenna.proto import records_pb2 as pb
from ravenna.units import MIB

_PACK_OBJECTS = (
    *("-c", "core.fsync=none", "-c", "pack.windowMemory=256m"),
    *("pack-objects", "--revs", "--delta-base-offset", "--non-empty", "--quiet"),
)
_INDEX_PACK = ("-c", "core.fsync=none", "index-pack", "--threads=1")
_LIST_ALL_OBJECTS = ("cat-file", "--batch-all-objects", "--buffer", "--batch-check=%(objectname)")
# This prints only what the filter omits, as a line "~OID" for each blob of 8 MiB or more.
_LIST_LARGE_FILES = (
    "rev-list",
    "--objects",
    "--quiet",
    "--filter=blob:limit=8m",
    "--filter-print-omitted",
    "--stdin",
)
_GIT_PACK_SIZE_LIMIT_BYTES_MIN = 1 * MIB  # the least `--max-pack-size` that git takes


async def fetch_for_git(
    repository: MaintainedRepository, workspace: Workspace, packs: list[pb.Pack], report: ProgressCallback
) -> list[LocalPack]:
    """Download packs, and return them with one complete pack in place of the thin ones.

    C git cannot follow a delta into another pack. Together the packs must hold all of their own bases. The
    sealed ones do, because they were all that was listed when they were sealed.
    """
    thin = [pack for pack in packs if pack.thin]
    local_complete = await workspace.fetch([pack for pack in packs if not pack.thin], report)
    if not thin:
        return local_complete
    local_thin = await workspace.fetch(thin, report)
    stem = str(workspace.new_path())
    completed = await repository.run_blocking(
        thin, complete_locally, local_thin, local_complete, stem, repository.format_name
    )
    return [*local_complete, completed]


async def live_bytes(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, sources: list[LocalPack]
) -> int:
    """Return how many bytes of these packs the roots reach."""
    view = await workspace.view(roots.state, sources)
    arguments = ["rev-list", "--objects", "--disk-usage", "--stdin"]
    return int(await run_git(repository.resources.git, arguments, view, rev_list_input(roots.oids)))


async def has_garbage(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, sources: list[LocalPack]
) -> bool:
    """Tell whether these packs hold even one object that the roots do not reach."""
    git = repository.resources.git
    view = await workspace.view(roots.state, sources)
    arguments = ["rev-list", "--objects", "--count", "--stdin"]
    reached_count = int(await run_git(git, arguments, view, rev_list_input(roots.oids)))
    stored_count = 0
    # Git prints a line for each object, however many packs hold it.
    async with aclosing(git.stream(_LIST_ALL_OBJECTS, view)) as output:
        async for chunk in output:
            stored_count += chunk.count(b"\n")
    return stored_count != reached_count


async def pack_live(
    repository: MaintainedRepository,
    workspace: Workspace,
    roots: Roots,
    sealed: list[pb.Pack],
    sources: list[LocalPack],
    report: ProgressCallback,
) -> list[NewPack]:
    """Write and verify the live packs, which hold all that the roots reach, and nothing else."""
    if not roots.oids:
        return []
    searched_names = {pack.name for pack in sealed if pack.delta_searched}
    searched = [pack for pack in sources if pack.name in searched_names]
    report("packing what is live")
    live = await _copy_uncompressed_files(repository, workspace, roots, sources)
    copied = [as_local(new, f"uncompressed{number}") for number, new in enumerate(live)]

    # Git assumes that two whole objects of one pack have been tried against each other, which is not so
    # in a pack of coalesced pushes. So a first run searches those objects afresh, and a second joins its
    # result with the packs that have been searched before, whose deltas are kept.
    packed: list[LocalPack] = []
    if len(searched) < len(sources):
        flags = ["--no-reuse-delta", *_flags_to_leave_out(searched + copied)]
        packed = await _pack_objects(repository, workspace, roots, sources + copied, flags)
    if searched:
        flags = _flags_to_leave_out(copied)
        packed = await _pack_objects(repository, workspace, roots, searched + packed + copied, flags)

    report("verifying")
    for pack in packed:
        live += await _convert_git_pack(repository, workspace, pack, sealed)
    for new in live:
        new.description.delta_searched = True
    await _check_closed(repository, workspace, roots, live)
    return live


async def copy_live(
    repository: MaintainedRepository,
    workspace: Workspace,
    roots: Roots,
    sealed: list[pb.Pack],
    report: ProgressCallback,
) -> list[NewPack]:
    """Do the job of `pack_live` with little room: read the sealed packs in place, and copy what is live.

    The garbage then takes no scratch space. But the walk is slower than git's, and no deltas are sought.
    """
    if not roots.oids:
        return []
    resources = repository.resources
    local_sealed = await workspace.fetch_in_place(sealed, resources.blob_folder, report)
    report("copying what is live, with little room on the disk")
    stem = str(workspace.new_path())
    trusted: list[LocalPack] = []
    live = await helper.call(
        resources.helpers,
        salvage,
        roots.oids,
        trusted,
        local_sealed,
        stem,
        repository.format_name,
        repository.limits,
    )
    assert live  # With nothing trusted, each root is copied.
    report("verifying")
    await check_with_git(repository, workspace, live)
    await _check_closed(repository, workspace, roots, [live])
    return [live]


async def check_with_git(repository: MaintainedRepository, workspace: Workspace, new: NewPack) -> None:
    """Have C git inflate and name every object of a new pack, and raise unless its index equals ours."""
    pack = new.parts[PACK]
    our_index = new.parts[INDEX]
    git_index = workspace.new_path().with_suffix(INDEX)
    assert isinstance(pack, Path) and isinstance(our_index, Path)
    arguments = [*_INDEX_PACK, f"--object-format={repository.format_name}", "-o", str(git_index), str(pack)]
    await run_git(repository.resources.git, arguments, workspace.directory)
    shallow = False  # Compare the contents, and not only sizes and times.
    if not await repository.runtime.threads.run(filecmp.cmp, our_index, git_index, shallow):
        raise RavennaError("a new pack does not match its index")


def rev_list_input(tips: Iterable[bytes], excluded: Iterable[bytes] = ()) -> bytes:
    """Encode revisions for the standard input of `git rev-list` or `git pack-objects`, in a fixed order."""
    lines = [f"{oid.hex()}\n" for oid in sorted(tips)]
    lines += [f"^{oid.hex()}\n" for oid in sorted(excluded)]
    return "".join(lines).encode()


async def _copy_uncompressed_files(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, sources: list[LocalPack]
) -> list[NewPack]:
    """Copy the large live files that are stored uncompressed into packs of their own."""
    helpers = repository.resources.helpers
    format_name = repository.format_name
    view = await workspace.view(roots.state, sources)
    output = await run_git(repository.resources.git, _LIST_LARGE_FILES, view, rev_list_input(roots.oids))
    large_oids = {bytes.fromhex(line.removeprefix("~")) for line in output.decode().split()}
    if not large_oids:
        return []
    groups = await helper.call(
        helpers, uncompressed, sources, large_oids, format_name, pack_bytes_max(repository)
    )
    split = True  # All are blobs, so there is still one output, which is then described as a pack of files.
    new_packs = []
    for oids in groups:
        stem = str(workspace.new_path())
        [new] = await helper.call(helpers, copy_packs, sources, stem, format_name, split, oids)
        await check_with_git(repository, workspace, new)
        new_packs.append(new)
    return new_packs


def pack_bytes_max(repository: MaintainedRepository) -> int:
    """The size at which a collection's new pack ends. A blob store limits the size of a blob."""
    return max(2 * repository.limits.merge.pack_size_limit_bytes, _GIT_PACK_SIZE_LIMIT_BYTES_MIN)


def _flags_to_leave_out(packs: list[LocalPack]) -> list[str]:
    """Return the flags with which `git pack-objects` omits the objects of these packs."""
    return [f"--keep-pack={pack.name}{PACK}" for pack in packs]


async def _pack_objects(
    repository: MaintainedRepository,
    workspace: Workspace,
    roots: Roots,
    sources: list[LocalPack],
    flags: list[str],
) -> list[LocalPack]:
    """Run `git pack-objects` from the roots, and return the packs that it writes."""
    view = await workspace.view(roots.state, sources)
    stem = workspace.new_path()
    arguments = [*_PACK_OBJECTS, f"--max-pack-size={pack_bytes_max(repository)}", *flags, str(stem)]
    output = await run_git(repository.resources.git, arguments, view, rev_list_input(roots.oids))
    # Git prints the hash of each pack, whose files it names STEM-HASH.
    stems = [f"{stem}-{pack_hash}" for pack_hash in output.decode().split()]
    return [LocalPack(Path(pack_stem).name, pack_stem) for pack_stem in stems]


async def _convert_git_pack(
    repository: MaintainedRepository, workspace: Workspace, pack: LocalPack, sealed: list[pb.Pack]
) -> list[NewPack]:
    """Turn a pack that git wrote into verified ones of our own. In a large repository, blobs go apart."""
    format_name = repository.format_name
    split = total_weight(sealed) >= repository.limits.merge.split_bytes_min
    await repository.run_blocking(sealed, write_kinds, pack, format_name)
    stem = str(workspace.new_path())
    new_packs = await repository.run_blocking(sealed, verified_copy, [pack], stem, format_name, split)
    for new in new_packs:
        await check_with_git(repository, workspace, new)
    return new_packs


async def _check_closed(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, live: list[NewPack]
) -> None:
    """Have git walk from the roots in the live packs alone, which fails if they lack any object."""
    local_live = [as_local(new, str(number)) for number, new in enumerate(live)]
    view = await workspace.view(roots.state, local_live)
    arguments = ["rev-list", "--objects", "--quiet", "--stdin"]
    await run_git(repository.resources.git, arguments, view, rev_list_input(roots.oids))
