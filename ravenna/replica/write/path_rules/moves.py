"""Decide whether the move of a ref changes a path that the token may not change.

Design note

Who wrote a commit proves nothing, so a move is judged by its trees. Two things are checked.

1. Each commit that the ref gains. An ordinary one is compared with its parent. A merge is compared with what
   merging its parents gives, which shows both an edit that is hidden in it and a side that it drops.
2. The old tip against the new one, since a rewind changes files with no new commit.

A *shared* ref, such as the default branch, may not change outside the token's paths at all. A work branch may
follow an *upstream*, mostly the default branch: the upstream's commits are not checked, and a file may change
from one of the upstream's versions to another. Nothing is laundered that way, since the move of a shared ref
trusts only that ref's own history.

Renames need no detection: both ends show as changes, as does a new mode.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ravenna.access.path_rules import PathRules
from ravenna.errors import DENIED, LimitExceeded, PermissionDenied, show
from ravenna.git import checkout
from ravenna.git.entries import TooLarge
from ravenna.git.trees import PATH_BYTES_MAX, SYMLINK, Path, join
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.write.path_rules.commit_graph import CONFLICTING, CommitGraph

_BAD_LINK = "it is a symlink that leads out of its paths"


class _Forbidden(NamedTuple):
    """A change that the token may not make itself, and why."""

    change: ChangedFile
    objection: str

    @property
    def path(self) -> Path:
        """Where the change is."""
        return self.change.path


class MoveCheck:
    """Checks the moves of one write or landing, which share one allowance of work.

    `old` and `new` are commits, and are empty where the ref does not exist. The public methods raise
    `PermissionDenied`, or `LimitExceeded` if they cannot tell within the allowance.
    """

    def __init__(self, rules: pb.PathRules, actor: str, objects: ObjectGraph, limits: Limits) -> None:
        self._rules = PathRules(rules)
        self._actor = actor
        self._objects = objects
        self._graph = CommitGraph(objects, limits.access.path_check_steps_max)

    async def check_landing(self, tip: bytes, result: bytes, default_tip: bytes) -> None:
        """Check where a landing takes a branch. One that creates its branch may start at the default one."""
        if tip:
            await self.check_shared(tip, result)
        else:
            await self.check_work_branch(b"", result, default_tip, is_own=True)

    async def check_shared(self, old: bytes, new: bytes) -> None:
        """Check the move of a ref on which nothing may change outside the token's paths."""
        with _bounded():
            for forbidden in await self._forbidden(old, new):
                raise self._refusal(forbidden)
            if new:
                known = [old] if old else []
                await self._check_commits(await self._graph.commits_beyond(known, new), known)

    async def check_work_branch(self, old: bytes, new: bytes, upstream: bytes, is_own: bool) -> None:
        """Check the move of a ref that may follow an upstream. Only the token's own may also go back."""
        with _bounded():
            known = [oid for oid in (old, upstream) if oid]
            commits = await self._graph.commits_beyond(known, new) if new else []
            if not old or await self._has_child(old, commits):  # Nothing is dropped, so the commits tell all.
                await self._check_commits(commits, known)
                return

            if not new:
                for forbidden in await self._net_changes(old, upstream):
                    await self._check_may_drop(forbidden, old, upstream)
                return
            try:
                await self._check_commits(commits, known)
            except PermissionDenied:  # Few branches hold such changes, so they are looked for only now.
                await self._check_commits(commits, known, excused=await self._changes_on(old, upstream))
            await self._check_rewrite(old, new, upstream, is_own)

    async def _net_changes(self, tip: bytes, upstream: bytes) -> list[_Forbidden]:
        """Return the forbidden differences between a branch and where it left the upstream."""
        bases = await self._bases(upstream, tip)
        return [each for base in bases or [b""] for each in await self._forbidden(base, tip)]

    async def _changes_on(self, tip: bytes, upstream: bytes) -> set[ChangedFile]:
        """Return the forbidden changes that others have made on a branch, both one by one and in sum.

        A rebase makes them again in new commits, and so does a squash.
        """
        found = await self._net_changes(tip, upstream)
        for commit in await self._graph.commits_beyond([upstream] if upstream else [], tip):
            parents = await self._objects.parents_of(commit)
            if len(parents) == 1:
                found += await self._forbidden(parents[0], commit)
        return {forbidden.change for forbidden in found}

    async def _check_rewrite(self, old: bytes, new: bytes, upstream: bytes, is_own: bool) -> None:
        """Raise unless each file that differs goes from one of the upstream's versions to another."""
        for forbidden in await self._forbidden(old, new):
            await self._check_may_drop(forbidden, old, upstream)
            bases = await self._bases(upstream, new)
            if not is_own:  # Merged with the old ones, they give the newer version.
                bases += await self._bases(upstream, old)
            if forbidden.change.after != await self._graph.merged_file(bases, forbidden.path):
                raise self._refusal(forbidden)

    async def _check_may_drop(self, forbidden: _Forbidden, old: bytes, upstream: bytes) -> None:
        """Raise if the old tip's version of a file is a change that the upstream lacks."""
        if forbidden.objection == _BAD_LINK:  # The token may remove whatever is at that path.
            return
        graph = self._graph
        path = forbidden.path
        dropped = await graph.file_at(old, path)
        if dropped == await graph.merged_file(await self._bases(upstream, old), path):
            return
        if not upstream or dropped != await graph.file_at(upstream, path):  # It may have landed as a copy.
            raise self._refusal(forbidden, "this would drop a change to it")

    async def _check_commits(
        self, commits: Sequence[bytes], known: Sequence[bytes], excused: Collection[ChangedFile] = ()
    ) -> None:
        """Raise if one of the commits that are new to a ref makes a forbidden change of its own."""
        known_history: set[bytes] = set()
        for commit in commits:
            refusal = await self._refusal_of_commit(commit, excused)
            if not refusal:
                continue
            # The list may hold commits that the known ones reach. That is worth a search only now.
            if commit not in known_history:
                known_history |= await self._graph.history_down_to(known, commit)
            if commit not in known_history:
                raise refusal

    async def _refusal_of_commit(
        self, commit: bytes, excused: Collection[ChangedFile]
    ) -> PermissionDenied | None:
        parents = await self._objects.parents_of(commit)
        short_oid = commit.hex()[:12]
        for parent in parents or [b""]:
            for forbidden in await self._forbidden(parent, commit):
                if len(parents) <= 1:
                    if forbidden.change not in excused:
                        return self._refusal(forbidden, f"commit {short_oid} changes it")
                    continue
                merged = await self._graph.merged_file(parents, forbidden.path)
                if merged == CONFLICTING:
                    return self._refusal(forbidden, f"both sides of merge {short_oid} have changed it")
                if merged != forbidden.change.after:
                    return self._refusal(forbidden, f"merge {short_oid} changes it")
        return None

    async def _forbidden(self, old: bytes, new: bytes) -> list[_Forbidden]:
        """Return the differences between two commits that the token may not make, in no order."""
        objects = self._objects
        await self._graph.step()
        old_tree = await objects.tree_of(old) if old else objects.empty_tree
        new_tree = await objects.tree_of(new) if new else objects.empty_tree
        found = []
        for change in await changed_files(objects, old_tree, new_tree, on_directory=self._graph.step):
            await self._graph.step()
            objection = self._rules.objection(change.path) or await self._objection_to_link(change)
            if objection:
                found.append(_Forbidden(change, objection))
        return found

    async def _objection_to_link(self, change: ChangedFile) -> str | None:
        link = change.after
        if not link or link.mode != SYMLINK:
            return None
        if await self._objects.size(link.oid) > checkout.PATH_BYTES_MAX:
            return _BAD_LINK
        return None if self._rules.may_link(change.path, await self._objects.read(link.oid)) else _BAD_LINK

    async def _bases(self, upstream: bytes, commit: bytes) -> tuple[bytes, ...]:
        return await self._graph.merge_bases((upstream,), commit) if upstream else ()

    async def _has_child(self, parent: bytes, commits: Sequence[bytes]) -> bool:
        for commit in commits:
            await self._graph.step()
            if parent in await self._objects.parents_of(commit):
                return True
        return False

    def _refusal(self, forbidden: _Forbidden, how: str = "") -> PermissionDenied:
        path = show(join(forbidden.path), PATH_BYTES_MAX)
        reason = f"{DENIED}: token {self._actor} may not change '{path}': {forbidden.objection}"
        return PermissionDenied(f"{reason}; {how}" if how else reason)


@contextmanager
def _bounded() -> Iterator[None]:
    """Turn the end of the allowance into a refusal that says what to do."""
    try:
        yield
    except TooLarge:
        raise LimitExceeded(
            "there is too much to check against the token's path rules; "
            "send fewer commits at a time, on top of the newest default branch"
        ) from None
