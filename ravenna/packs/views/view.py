"""Views: bare repositories that show C git exactly one version.

What is not read in process is left to C git, which needs a repository on disk. A view is a scratch directory
with a few small files, and hard links to cached packs. It never changes, so a merge, a collection or an
eviction from the cache disturbs no git that is running in it. Thin packs are replaced by completions
(`completions.py`).

C git checks little of what it reads, so from a rotted file it may fail, or succeed with a wrong result. So a
view knows the checksum of each of its files. Its indexes and accelerators are checked before and after
each use, and its packs before it as far as a budget allows. All are checked after git has failed or has made
a pack. After a merge, a query or a walk, so are the entries that git has read (`traced_reads.py`). A damaged
view is dropped, and the next is built from files that have been checked against the manifest, and downloaded
again if need be.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import RavennaError, disk_errors
from ravenna.git.hashes import FORMATS, TREE
from ravenna.git.process import GitFailed
from ravenna.git.refnames import INTERNAL
from ravenna.packs.read.local import INDEX, PACK, LocalPack
from ravenna.packs.store.disk_cache import PackCache, unlink_all
from ravenna.packs.store.file_stamps import Stamp, stamps
from ravenna.packs.store.rot import CacheDamaged, FileChecksum, damaged_files, file_checksums, within_budget
from ravenna.packs.store.stored import DamagedPack, accelerator_parts, blob_part, retry_if_repacked
from ravenna.packs.views.completions import Completions
from ravenna.packs.views.trace import Trace
from ravenna.packs.views.traced_reads import Inconclusive, TraceChecker
from ravenna.refcas.follower import Follower
from ravenna.refcas.refs import Refs
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_keeps_partial_result = ContextVar("keeps_partial_result", default=False)

# A tip that a force push replaced after it was advertised must still be served. And some versions of git
# would read attributes from HEAD, whichever commit a request is about: see `Views.attributes_file`.
_CONFIG = """\
[core]
	repositoryformatversion = 1
	bare = true
[extensions]
	objectformat = {object_format}
[uploadpack]
	allowFilter = true
	allowAnySHA1InWant = true
[attr]
	tree = {empty_tree}
"""


@dataclass
class _View:
    """One view on disk. It is removed when its last user releases it."""

    directory: Path
    version: int
    damage_count: int  # the cache's, when this was built or when all its files were last checked
    files: dict[str, Stamp | None] = field(default_factory=dict)  # their stamps when they were written
    users: int = 1  # the requests that use it, and one more while it is the newest
    checksums: dict[str, FileChecksum] = field(default_factory=dict)  # of the same files
    is_damaged: bool = False
    traces: int = 0  # how many have been started in it
    # These look for damage: in all but the packs, in those within the budget too, and in every file.
    # Requests that come together share a run.
    check_indexes: SharedCheck = field(init=False)
    check_some: SharedCheck = field(init=False)
    check_all: SharedCheck = field(init=False)


def write_view(
    directory: Path, state: State, packs: list[LocalPack], extras: Mapping[str, str] = {}
) -> list[str]:
    """Create a bare repository with this state's refs and these packs, and return its files' paths. Blocks.

    `extras` maps further paths under objects/ to the files that go there. The packs must be complete. They
    and the extras are hard links, so the cache may drop its own at any time.
    """
    (directory / "objects/pack").mkdir(parents=True)
    (directory / "objects/info").mkdir()
    (directory / "refs").mkdir()

    format = FORMATS[state.header.object_format]
    texts = {
        "HEAD": b"ref: %s\n" % state.header.head,
        "config": _CONFIG.format(object_format=format.name, empty_tree=format.oid(TREE, b"").hex()).encode(),
        "packed-refs": _packed_refs(state.refs),
    }
    paths = []
    for file_name, text in texts.items():
        (directory / file_name).write_bytes(text)
        paths.append(f"{directory}/{file_name}")

    sources_by_link = {}
    for pack in packs:
        for part in (PACK, INDEX):
            sources_by_link[f"{directory}/objects/pack/{pack.name}{part}"] = pack.stem + part
    for path, source in extras.items():
        sources_by_link[f"{directory}/objects/{path}"] = source
    for link, source in sources_by_link.items():
        os.link(source, link)
    return [*paths, *sources_by_link]


def _linked_checksums(
    directory: Path, repository_id: str, state: State, completed: Mapping[str, FileChecksum]
) -> dict[str, FileChecksum]:
    """The checksums of all that a view may link to, by the link's path. `completed` has the completions'."""
    parts = accelerator_parts(repository_id, state.header.accelerators)
    for pack in state.packs.values():
        for part in (PACK, INDEX):
            parts[f"pack/{pack.name}{part}"] = blob_part(repository_id, pack, part)
    checksums = {path: FileChecksum(part.length, part.crc32) for path, part in parts.items()}
    checksums |= {f"pack/{name}": value for name, value in completed.items()}
    return {f"{directory}/objects/{path}": value for path, value in checksums.items()}


def _packed_refs(refs: Refs) -> bytes:
    """Git's packed-refs file, without the server's own refs. An annotated tag has a line for its target."""
    lines = [b"# pack-refs with: peeled fully-peeled sorted \n"]
    for name in refs.names:
        if not name.startswith(INTERNAL):
            oid, peeled, *_ = refs.targets[name]
            lines.append(b"%s %s\n" % (oid.hex().encode(), name))
            if peeled:
                lines.append(b"^%s\n" % peeled.hex().encode())
    return b"".join(lines)


def _with_few_refs(state: State) -> State:
    """A copy of a state whose only refs are the default branch and the annotated tags."""
    targets = state.refs.targets
    refs = {name: targets[name] for name in (state.header.head, *state.refs.annotated) if name in targets}
    return State(state.header, state.version, Refs(refs), dict(state.packs))


@contextmanager
def keeping_partial_result() -> Iterator[None]:
    """Have views checked even if their use is cut short by a timeout or an error, until the block ends."""
    token = _keeps_partial_result.set(True)
    try:
        yield
    finally:
        _keeps_partial_result.reset(token)


def _is_reader_waiting() -> bool:
    """Whether a generator is being closed by a task that goes on: one that is not cancelled or gone."""
    try:
        task = asyncio.current_task()
    except RuntimeError:  # The event loop has ended.
        return False
    return task is not None and not task.cancelling()


class Views:
    """One repository's views. Requests share the newest, and an older one goes with its last user.

    Requests name objects by oid. So without `all_refs` a view has only the default branch and the annotated
    tags, which git may add to a pack, and its cost does not grow with the other refs.
    """

    def __init__(
        self,
        follower: Follower,
        cache: PackCache,
        completions: Completions,
        runtime: Runtime,
        all_refs: bool = False,
    ) -> None:
        self._all_refs = all_refs
        self._follower = follower
        self._cache = cache
        self._completions = completions
        self._runtime = runtime
        self._newest: _View | None = None
        self._building = asyncio.Lock()
        self._traces = TraceChecker(cache.pack_blocks, runtime.threads)
        # While the first is ahead, a use must check every file first.
        self._suspicions_raised = 0
        self._suspicions_cleared = 0
        self._closed = False

    @asynccontextmanager
    async def open(self, checks_packs: bool = False) -> AsyncIterator[Path]:
        """Provide the path of a view of the follower's version, or of a later one, until the block ends.

        The end of the block raises `CacheDamaged` if the view proves damaged, so keep no result until then.
        With `checks_packs` it reads all packs through. That is for a run that makes a pack, since git copies
        entries unchecked, or that looks at every object. Without it, the caller must check what git says.
        """
        view = await self._acquire_checked()
        try:
            check = partial(self._check_all, view) if checks_packs else view.check_indexes
            async with self._checked_after(view, check):
                yield view.directory
        except asyncio.CancelledError:
            # A client leaves as soon as it sees a bad pack or git's complaint, and that cancels the block.
            self._suspicions_raised += checks_packs
            raise
        finally:
            self._release(view)

    @asynccontextmanager
    async def open_traced(self) -> AsyncIterator[tuple[Path, Trace]]:
        """Like `open`, with a trace that gives git's environment. The end also checks what git has read.

        It is for a run whose result is believed, or whose failure can pass for an answer.
        """
        view = await self._acquire_checked()
        view.traces += 1
        packs = {path: file for path, file in view.checksums.items() if path.endswith(PACK)}
        packs_bytes = sum(pack.size_bytes for pack in packs.values())
        is_traced = packs_bytes > self._runtime.limits.objects.job_rot_check_bytes_max
        trace = Trace(view.directory / f"trace-{view.traces}" if is_traced else None)

        async def check_traced() -> None:
            await view.check_indexes()
            format = FORMATS[self._follower.state.header.object_format]
            try:
                if not (view.is_damaged or await self._traces.is_sound(trace, packs, format)):
                    self._drop_damaged(view)
            except Inconclusive:
                await view.check_all()

        try:
            if is_traced:
                await self._runtime.run_to_completion(trace.start)
            async with self._checked_after(view, check_traced if is_traced else view.check_all):
                yield view.directory, trace
        finally:
            if is_traced:
                self._cache.scratch.remove_in_background(partial(unlink_all, [str(trace.path)]))
            self._release(view)

    @asynccontextmanager
    async def _checked_after(self, view: _View, check: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Run a check after the block, or that of all files if git fails. Raises `CacheDamaged`."""

        async def require_sound(check: Callable[[], Awaitable[None]]) -> None:
            await check()
            if view.is_damaged:
                raise CacheDamaged

        try:
            yield
        except GeneratorExit:
            # The block is in a generator whose reader has all that it needs, such as one page of a log.
            if _is_reader_waiting():
                await require_sound(check)
            raise
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, GitFailed) or not isinstance(error, RavennaError | asyncio.CancelledError):
                self._suspicions_raised += 1
                await require_sound(partial(self._check_all, view))
            elif _keeps_partial_result.get():
                await require_sound(check)
            raise
        await require_sound(check)

    @asynccontextmanager
    async def attributes_file(self, rules: bytes) -> AsyncIterator[list[str]]:
        """Provide the options that give git these `.gitattributes` rules in a view, until the block ends."""
        if not rules:
            yield []
            return
        async with self._cache.scratch.directory() as directory:
            path = directory / "attributes"
            with disk_errors("write to its cache"):
                await self._runtime.run_to_completion(path.write_bytes, rules)
            yield ["-c", f"core.attributesFile={path}"]

    def downloaded_bytes(self) -> tuple[int, int]:
        """The size of the listed packs that are in the cache, and that of all listed packs."""
        repository_id = self._follower.id
        packs = self._follower.state.packs.values()
        cached_bytes = sum(
            pack.pack_bytes for pack in packs if self._cache.lookup_nowait(repository_id, pack.name)
        )
        return cached_bytes, sum(pack.pack_bytes for pack in packs)

    def drop_stale(self) -> None:
        """Let go of a view of an earlier version, and of completions of unlisted packs.

        A view keeps its packs on disk, whether or not the cache does.
        """
        if self._newest and self._newest.version < self._follower.state.version:
            self._replace_newest(None)
        self._completions.drop_stale()

    def drop(self) -> None:
        """Let go of the newest view and of all completions, so that the next request builds them afresh."""
        self._replace_newest(None)
        self._completions.drop()

    def close(self) -> None:
        """Like `drop`, and keep no view that is built later."""
        self._closed = True
        self._replace_newest(None)
        self._completions.close()

    async def _acquire_checked(self) -> _View:
        """Like `_acquire`, but a view in which a check finds damage is replaced first."""
        view = await self._acquire(self._follower.state.version)
        is_suspect = self._suspicions_raised > self._suspicions_cleared
        is_suspect |= view.damage_count != self._cache.damage_count
        try:
            await (self._check_all(view) if is_suspect else view.check_some())
        except BaseException:
            self._release(view)
            raise
        if not view.is_damaged:
            return view
        self._release(view)
        return await self._acquire(view.version)

    async def _check_all(self, view: _View) -> None:
        # What comes up during the check may be in a file that it has passed already.
        damage_count = self._cache.damage_count
        suspicions = self._suspicions_raised
        await view.check_all()
        view.damage_count = damage_count
        self._suspicions_cleared = max(self._suspicions_cleared, suspicions)

    async def _check(self, view: _View, pack_bytes_max: int | None) -> None:
        """Look for damage in a view's files, and drop it if there is any."""
        files = view.checksums if pack_bytes_max is None else within_budget(view.checksums, pack_bytes_max)
        if view.is_damaged:
            return
        if await self._runtime.threads.run(damaged_files, files):
            self._drop_damaged(view)

    def _drop_damaged(self, view: _View) -> None:
        """Void the results of a view's users, and distrust all that a view is built from."""
        view.is_damaged = True
        self._cache.require_recheck(self._follower.id)
        self.drop()

    async def _acquire(self, version: int) -> _View:
        """A view of at least this version, which the caller must `_release`."""
        async with self._building:
            view = self._newest
            if view and view.version >= version:
                with disk_errors("read its cache"):
                    current = await self._runtime.threads.run(stamps, view.files)
                # The cache may have been wiped, and the view may have been dropped during that await.
                if current == list(view.files.values()) and view is self._newest:
                    view.users += 1
                    return view
            view = await retry_if_repacked(self._follower, self._runtime, self._build)
            if not self._closed:
                view.users += 1
                self._replace_newest(view)
            return view

    async def _build(self) -> _View:
        """Write a view of the current version, with the caller as its one user."""
        # The follower's state changes at every await, so it is copied before the first.
        state = self._follower.state.copy() if self._all_refs else _with_few_refs(self._follower.state)
        view = _View(self._cache.scratch.new_path(), state.version, self._cache.damage_count)
        self._cache.views[view.directory] = self._follower.id, view.version

        bytes_max = self._runtime.limits.objects.git_rot_check_bytes_max
        view.check_indexes = SharedCheck(partial(self._check, view, 0))
        view.check_some = SharedCheck(partial(self._check, view, bytes_max))
        view.check_all = SharedCheck(partial(self._check, view, None))

        def write(packs: list[LocalPack], extras: dict[str, str], completed: dict[str, FileChecksum]) -> None:
            files = write_view(view.directory, state, packs, extras)
            view.files = dict(zip(files, stamps(files), strict=True))
            known = _linked_checksums(view.directory, self._follower.id, state, completed)
            view.checksums = {path: known[path] for path in files if path in known}
            view.checksums |= file_checksums(path for path in files if path not in known)

        try:
            async with AsyncExitStack() as pins:
                listed = list(state.packs.values())
                complete = [pack for pack in listed if not pack.thin]
                pinned = self._cache.pinned(self._follower.id, complete, (PACK, INDEX), on_disk=True)
                packs = await pins.enter_async_context(pinned)
                extras = await self._accelerators(state, pins)
                completed = {}
                if len(complete) < len(listed):
                    packs += await pins.enter_async_context(self._completions.covering(listed))
                    completed = self._completions.checksums()
                with disk_errors("write to its cache"):
                    await self._runtime.run_to_completion(write, packs, extras, completed)
        except BaseException:
            self._release(view)
            raise
        return view

    async def _accelerators(self, state: State, pins: AsyncExitStack) -> dict[str, str]:
        """Pin the files that speed git up, and return their paths by their paths under objects/.

        Git is only slower without them, so damage to them is no error.
        """
        pieces = accelerator_parts(self._follower.id, state.header.accelerators)
        # Those under pack/ describe particular packs, and are of no use once one of those has gone.
        if not all(name in state.packs for name in state.header.accelerators.packs):
            pieces = {path: piece for path, piece in pieces.items() if not path.startswith("pack/")}
        try:
            pinned = self._cache.files(self._follower.id, list(pieces.values()))
            paths = await pins.enter_async_context(pinned)
        except DamagedPack as damage:
            log.warning("serving without accelerators", extra={"cause": str(damage)})
            return {}
        return dict(zip(pieces, paths, strict=True))

    def _replace_newest(self, view: _View | None) -> None:
        if self._newest:
            self._release(self._newest)
        self._newest = view

    def _release(self, view: _View) -> None:
        view.users -= 1
        if not view.users:
            del self._cache.views[view.directory]
            self._cache.scratch.remove(view.directory)
