"""The Merge call: bring a revision into a branch as `git merge` does, with files that settle its conflicts.

Git merges the two commits, and the caller's changes are then made to its tree. In that tree a conflicting
file has conflict markers. So nothing is committed unless each such file has been replaced whole, or deleted.
"""

from collections.abc import Sequence
from functools import partial

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, show
from ravenna.git import refnames
from ravenna.git.commits import Person, compose
from ravenna.git.receive import Command
from ravenna.git.revisions import parse_oid
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import changes_pb2 as api
from ravenna.proto.spelling import from_text
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.calls import ChangeCalls, Writer, describe
from ravenna.replica.api.edit.staging import stage_edits
from ravenna.replica.api.edit.stale_files import StaleFiles
from ravenna.replica.api.edit.tree_edits import parse_edits, parsing_weight
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files, check_checkout
from ravenna.replica.land.lander import conflict_result
from ravenna.replica.land.result import (
    CONFLICT,
    FAST_FORWARD,
    MERGED,
    UNCHANGED,
    Conflict,
    ConflictingFile,
    LandingResult,
)
from ravenna.replica.write import idempotency, quotas

_CONFLICT_WEIGHT_BYTES = 512  # the work of looking whether one conflict is settled
_WHOLE_FILE_ACTIONS = ("content", "text", "delete")
_COPYING_ACTIONS = ("rename_from", "patch", "patch_text")  # These can take a file's markers to another path.


class MergeCall(ChangeCalls):
    """The part of the Changes service that merges."""

    async def merge(self, caller: Caller, request: api.MergeRequest) -> api.CommitResult:
        """Bring a revision into a branch."""
        if not request.source:
            raise InvalidArgument("give the revision that is to be merged")
        self._check_count(len(request.changes), "changes")
        size_bytes = request.ByteSize()
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_may_write(caller, branch)
            digest = b""
            if request.idempotency_key:
                digest = await snapshot.objects.compute(size_bytes, validation.digest_of, request)
            writer = self._writer(caller, request, key_scope=branch, digest=digest + request.source.encode())
            quotas.count_push(caller, snapshot.repository)
            with self._buffered_bytes.reserve(size_bytes):
                try_merge = partial(self._try_merge, writer, request, branch)
                return describe(await self._retry_lost_races(snapshot.repository, try_merge))

    async def _try_merge(
        self, writer: Writer, request: api.MergeRequest, branch: bytes, snapshot: Snapshot
    ) -> LandingResult:
        """Make and write the merge, from one snapshot. Raises `LostRace`."""
        repository = snapshot.repository
        first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
        if first_try:
            return LandingResult.repeat_of(first_try)
        idempotency.check_room(snapshot.state, writer.provenance, self._limits)
        tip = snapshot.state.refs.oid(branch)
        if not tip:
            raise NotFound(f"there is no branch {show(branch.removeprefix(refnames.BRANCHES))} to merge into")
        if request.HasField("expected"):
            expected = parse_oid(request.expected, repository.format, "expected commit")
            validation.check_expected(branch, expected, tip)
        [source] = await snapshot.resolve(request.source)
        head = await snapshot.commit_of(source)
        message = _default_message(request.source, source.ref, branch, snapshot.state.header.head)
        if request.message:
            message = validation.message_of(request, self._limits)

        result = await self._work_out(writer, request, snapshot, tip, head, message, bool(source.ref))
        result = result._replace(version=snapshot.version)
        if result.outcome == CONFLICT:
            self._explainer.shown.note(repository.id, writer.caller.id, tip, result)
            return await self._explainer.explain(repository, source.ref, result)
        if result.outcome == UNCHANGED and not writer.provenance.key:  # A key is recorded even so.
            return result
        pack = await snapshot.objects.thin_pack() if result.outcome == MERGED else None
        quotas.pack_quota_for(writer.caller, repository.state).check(len(pack or b""))
        version = await self._write(writer, repository, [Command(branch, tip, result.commit)], pack)
        return result._replace(version=version)

    async def _work_out(
        self,
        writer: Writer,
        request: api.MergeRequest,
        snapshot: Snapshot,
        tip: bytes,
        head: bytes,
        message: bytes,
        source_can_move: bool,
    ) -> LandingResult:
        """Find where merging `head` takes a branch that is at `tip`, and create the objects in memory."""
        objects = snapshot.objects
        repository = snapshot.repository
        git = self._resources.git_runner(objects, repository)
        bases = await git.merge_bases(tip, head)
        if not bases:
            raise FailedPrecondition("the revision has no history in common with the branch")
        if head in bases:
            if request.changes:
                raise FailedPrecondition(
                    "the branch has that revision already, so there is nothing to settle; commit the files"
                )
            return LandingResult(UNCHANGED, tip)

        merged_tree = await objects.tree_of(head)
        conflicts: list[ConflictingFile] = []
        if tip not in bases:
            merged_tree, conflicts = await git.merge_with_markers(tip, head)
        weight_bytes = parsing_weight(request.changes, request.ByteSize()) + _CONFLICT_WEIGHT_BYTES * len(
            conflicts
        )
        unsettled, needed = await objects.compute(weight_bytes, _settle, conflicts, request.changes)
        if unsettled:
            result = conflict_result(Conflict.of(unsettled), objects, self._limits)
            return result._replace(against=head, is_against_theirs=True)

        edits = await objects.compute(weight_bytes, parse_edits, needed)
        quota = quotas.pack_quota_for(writer.caller, repository.state)
        lfs = LfsObjects(repository.id, self._blobs, self._runtime)
        edited = await stage_edits(edits, quota.check, objects, merged_tree, lfs=lfs)
        if source_can_move:
            find_shown = partial(self._explainer.shown.find, repository.id, writer.caller.id, tip)
            await StaleFiles(objects, git, tip, head, find_shown).check(conflicts, merged_tree, edited.oid)
        tip_tree = await objects.tree_of(tip)
        changes = await changed_files(objects, tip_tree, edited.oid)
        await check_checkout(objects, changes)
        lfs_files = self._resources.lfs_files(objects, repository, writer.provenance.origin)
        await lfs_files.store(edited.lfs_contents, edited.oid)
        await lfs_files.check(tip_tree, edited.oid, changes)
        if tip in bases and edited.oid == merged_tree:
            return LandingResult(FAST_FORWARD, head)

        objects.keep_created(await _objects_on_paths(objects, edited.oid, changes))
        committer = Person.of_actor(writer.caller.name, self._runtime.now_ms())
        content = compose(
            edited.oid, [tip, head], validation.author_of(request, committer), committer, message
        )
        return LandingResult(MERGED, await objects.add_commit(content, edited.oid))


def _settle(
    conflicts: Sequence[ConflictingFile], changes: Sequence[api.FileChange]
) -> tuple[list[ConflictingFile], list[api.FileChange]]:
    """Return the conflicts that the changes leave unsettled, and the changes that are to be made."""
    written: set[bytes] = set()
    deleted: set[bytes] = set()
    for change in changes:
        action = change.WhichOneof("action")
        if action in _COPYING_ACTIONS:
            break
        if action in _WHOLE_FILE_ACTIONS and (action != "delete" or change.delete):
            (deleted if change.delete else written).add(from_text(change.path))

    # The old name of a file that both sides have renamed is in neither tree, and needs no settling.
    gone = {file.path for file in conflicts if file.base and not file.ours and not file.theirs}
    unsettled = []
    for file in conflicts:
        names = file.path.split(b"/")
        is_deleted = any(b"/".join(names[:depth]) in deleted for depth in range(1, len(names) + 1))
        # A conflict of directories has no markers. Any file that the caller gives shows it was seen.
        is_acknowledged = not any(file.entries) and bool(changes)
        if not (file.path in written or file.path in gone or is_deleted or is_acknowledged):
            unsettled.append(file)
    return unsettled, [change for change in changes if not (change.delete and from_text(change.path) in gone)]


async def _objects_on_paths(objects: ObjectGraph, root: bytes, changes: Sequence[ChangedFile]) -> set[bytes]:
    """Return the trees and blobs on the way to the changed files. Git's files with markers are not there."""
    directories = {change.path[:depth] for change in changes for depth in range(len(change.path))}
    entries = [await objects.find(root, directory) for directory in directories]
    return {entry.oid for entry in [*entries, *(change.after for change in changes)] if entry}


def _default_message(revision: str, source_ref: bytes, branch: bytes, default_branch: bytes) -> bytes:
    """Word the message as git does."""
    kind = b"commit"
    if not any(sign in revision for sign in "~^"):
        if source_ref.startswith(refnames.BRANCHES):
            kind = b"branch"
        elif source_ref.startswith(refnames.TAGS):
            kind = b"tag"
    into = b"" if branch == default_branch else b" into " + branch.removeprefix(refnames.BRANCHES)
    return b"Merge %s '%s'%s\n" % (kind, revision.encode(), into)
