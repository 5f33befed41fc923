"""Work out landings in memory, one after another, and gather the objects that they make for one pack."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import (
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    PermissionDenied,
    RavennaError,
    Unavailable,
    show,
)
from ravenna.git import refnames
from ravenna.git.commits import Person
from ravenna.git.entries import TooLarge
from ravenna.git.process import Git
from ravenna.git.receive import KEEP_IDS, SQUASH
from ravenna.limits import Limits
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.recalled import RECALLED, is_recalled
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import EditedTree, PendingCommit, ReplayChanges
from ravenna.replica.land.rebase import Rebaser
from ravenna.replica.land.result import CONFLICT, Conflict, LandingResult, Refused
from ravenna.replica.land.reverting.targets import PendingRevert
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.path_rules.moves import MoveCheck
from ravenna.replica.write.path_rules.stage import check_creation
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import Provenance
from ravenna.runtime import Runtime

# A pack is full at this share of what can be checked in memory, which leaves room for its last landing.
_FULL_SHARE = 0.75

# What can land: the oid of the last of some commits, or commits that are yet to be made.
Landable = bytes | PendingCommit | PendingRevert


class LandingResources(NamedTuple):
    """The parts of a replica that landings use."""

    pipeline: Pipeline
    blobs: BlobStore
    cache: PackCache
    git: Git
    runtime: Runtime
    replay_changes: ReplayChanges
    upload_notes: UploadNoteWriter | None

    def git_runner(self, objects: ObjectGraph, repository: Repository) -> GitRunner:
        """Return what runs git on these objects, with a new allowance of time."""
        return GitRunner(objects, repository, self.cache, self.git, self.runtime)

    def lfs_files(self, objects: ObjectGraph, repository: Repository, origin: pb.Origin) -> LfsFiles:
        """Return what checks and stores the LFS objects of one landing or API commit."""
        store = LfsObjects(repository.id, self.blobs, self.runtime, self.upload_notes)
        return LfsFiles(objects, repository, origin.push_options, store, self.runtime)


class Landing(NamedTuple):
    """A request to put something on a branch."""

    head: Landable
    pushed: CheckedPack | None  # objects that came with it, which are checked and not stored
    provenance: Provenance
    repository_name: str  # as the caller gave it, since the caller's rights were checked for that name
    squash_message: bytes = b""  # for the push option `squash`; by default the commits' own messages


class Lander:
    """Works out the landings of one write. Their objects collect in `objects`, and nothing is stored."""

    def __init__(
        self, repository: Repository, mainline: Mainline, resources: LandingResources, branch: bytes = b""
    ) -> None:
        """Give the `branch` if a landing may create it."""
        self._branch = branch
        self.objects = ObjectGraph(repository, resources.runtime)
        self.pushed_bytes = 0  # Whoever keeps a landing's pushed objects adds the size of their entries.
        self._repository = repository
        self._mainline = mainline
        self._resources = resources
        self._limits = resources.runtime.limits
        self._tip = b""  # onto which the latest landing was to go

    @property
    def is_full(self) -> bool:
        """Whether to add no more. The pack is to stay small enough to check in memory and share an upload."""
        objects = self.objects
        limits = self._limits.check
        pack_bytes = objects.created_bytes + self.pushed_bytes
        object_count = len(objects.created) + len(objects.pushed)
        return (
            pack_bytes > _FULL_SHARE * limits.memory_pack_bytes_max
            or object_count > _FULL_SHARE * limits.memory_objects_max
        )

    async def result_of(self, work: Callable[[], Awaitable[LandingResult]]) -> LandingResult | RavennaError:
        """Run the work of one landing. If it fails, the error becomes its result."""
        self.objects.reader = ObjectReader(self._repository.locator, READ_BUDGET)  # Each has its own budget.
        error: RavennaError
        try:
            return await work()
        except Conflict as conflict:
            return conflict_result(conflict, self.objects, self._limits)._replace(against=self._tip)
        except (Refused, PermissionDenied) as refusal:
            return refusal
        except TooLarge:
            error = LimitExceeded("a commit or a tree is too large to land; rebase or revert in a clone")
        except ObjectMissing:
            error = Unavailable("a garbage collection has taken some of the commits' objects; try again")
        except RavennaError as other:
            error = other
        self._mainline.reset()  # The error may have stopped it halfway through an update.
        return error

    async def land(
        self, tip: bytes, head: Landable, origin: pb.Origin, squash_message: bytes = b""
    ) -> LandingResult:
        """Find where a landing takes a branch that is at `tip`. Call it inside `result_of`."""
        result = await self._rebase(tip, head, origin, squash_message)
        await self.check_paths(tip, result.commit, origin)
        return result

    async def check_paths(self, tip: bytes, new_tip: bytes, origin: pb.Origin) -> None:
        """Raise `PermissionDenied` if this move of the branch breaks the path rules of the landing's token.

        It is the result that counts, since a merge can carry a change along a rename to another path.
        """
        if origin.HasField("path_rules") and new_tip != tip:
            state = self._repository.state
            check = MoveCheck(origin.path_rules, origin.actor, self.objects, self._limits)
            await check.check_landing(tip, new_tip, default_tip=state.refs.oid(state.header.head))
            if not tip:
                await self._repository.refresh()
                upstreams_max = self._limits.access.path_check_upstreams_max
                await check_creation(
                    self._branch, new_tip, origin, check, self.objects, self._repository, upstreams_max
                )

    async def _rebase(
        self, tip: bytes, head: Landable, origin: pb.Origin, squash_message: bytes
    ) -> LandingResult:
        self._tip = tip
        git = self._resources.git_runner(self.objects, self._repository)
        rebaser = Rebaser(self._mainline, self.objects, git, self.lfs_files(origin), self._limits)
        if isinstance(head, PendingCommit):
            return await rebaser.land_pending_commit(tip, head, self.committer(origin))
        if isinstance(head, PendingRevert):
            return await rebaser.land_revert(tip, head, self.committer(origin))
        if SQUASH in origin.push_options:
            if KEEP_IDS in origin.push_options:
                raise InvalidArgument("a landing cannot both squash its commits and keep their ids")
            return await rebaser.land_commits(tip, head, self.committer(origin), squash_message)
        if KEEP_IDS in origin.push_options:
            return await rebaser.land_keeping_ids(tip, head, self.committer(origin))
        return await rebaser.land_commits(tip, head, self.committer(origin))

    async def replay(self, changes: bytes, objects: ObjectGraph, tree: bytes) -> EditedTree:
        """Make the recorded changes of a pending commit to a tree."""
        resources = self._resources
        lfs = LfsObjects(self._repository.id, resources.blobs, resources.runtime)
        return await resources.replay_changes(changes, lfs, objects, tree)

    def committer(self, origin: pb.Origin) -> Person:
        """Return the committer of the commits that are made for a landing now."""
        return Person.of_actor(origin.actor, self._resources.runtime.now_ms())

    def lfs_files(self, origin: pb.Origin) -> LfsFiles:
        """Return what checks and stores one landing's LFS objects."""
        return self._resources.lfs_files(self.objects, self._repository, origin)

    async def pack(self) -> bytes:
        """Build the pack of the created objects, and of the pushed ones that are not known to be stored.

        Git resends commits of the branch that it is not sure the server has.
        """
        known = self._repository.known_objects
        pushed = self.objects.pushed
        return await self.objects.thin_pack(
            [oid for oid, item in pushed.items() if known.unknown(item.object_type, {oid})]
        )


def conflict_result(conflict: Conflict, objects: ObjectGraph, limits: Limits) -> LandingResult:
    """Turn a conflict into a result that can be explained after `objects` is gone. It reads nothing."""
    files = []
    for file in conflict.files[: limits.landing.detailed_conflicts_max]:
        oids = [entry.oid for entry in file.entries if entry and entry.is_regular_file]
        in_memory = [objects.created.get(oid) or objects.pushed.get(oid) for oid in oids]
        files.append(file._replace(unstored=[item.content for item in in_memory if item]))
    paths = conflict.paths[: limits.landing.conflicts_max]
    return LandingResult(CONFLICT, conflicts=paths, conflicting_files=files)


def earlier_result(landing: Landing, state: State, branch: bytes, tip: bytes) -> LandingResult | None:
    """Return the result of the request that a landing repeats, if any. Raises if it cannot land at all."""
    if landing.repository_name != state.header.name or state.header.deleted_ms:
        raise FailedPrecondition(f"repository {landing.repository_name} has been renamed or deleted")
    if is_recalled(landing.provenance.origin, state.header.settings.recalled_tokens):
        raise FailedPrecondition(RECALLED)
    first_try = idempotency.find_first_try(state, landing.provenance)
    if first_try:
        return LandingResult.repeat_of(first_try)
    if not tip and not _may_create_branch(state, branch):
        short_name = branch.removeprefix(refnames.BRANCHES)
        raise FailedPrecondition(f"there is no branch {show(short_name)} to land on")
    return None


def _may_create_branch(state: State, branch: bytes) -> bool:
    """Tell whether a landing may create this branch: only as the first, or under a land-only rule.

    Otherwise a typing mistake would make a branch, and the work would seem to have landed.
    """
    if not any(state.refs.under(refnames.BRANCHES)):
        return True
    rules = state.header.settings.rules
    return any(rule.land_only and refnames.matches(rule.pattern, branch) for rule in rules)
