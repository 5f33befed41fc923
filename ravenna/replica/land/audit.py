"""Check by content that the commits which a landing skips are really on the branch.

History alone cannot say so. A commit in the branch's history may have been reverted, and a `landed-from`
header may have been written by a client, or have survived an amend. So headers and messages only say where
to look, and the files decide.

In the ordinary case each file of the agent's earlier work is on the branch just as the agent left it, and
nothing more is read. For a file that differs there are three explanations:

- The change never arrived, and the header is false. The commit is then not skipped.
- Others have built on it, or rewritten its lines. New commits land on top, as after any concurrent edit.
- It was reverted. New commits would then land without what they were made on, or a merge would bring it
  back unnoticed, so the landing is refused.

A landing that has no new commit is held to more: it succeeds only if all of its change is there. And an
amended commit is refused if it drops a part of what its first version has landed.

A *version* of a file is its tree entry, or None. `on_branch` is the version at the tip, and `in_landing` is
the one at the head. The package's docstring explains the other words.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from ravenna.errors import show
from ravenna.git.trees import Path, TreeEntry, join
from ravenna.limits import Limits
from ravenna.replica.graph.objects import TREE_ENTRY_WEIGHT_BYTES, ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file, changed_files
from ravenna.replica.land.earlier_work import DELETED, EarlierCommit, EarlierFile, EarlierWork, VersionPair
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import MergeTrees
from ravenna.replica.land.picks import PickFinder
from ravenna.replica.land.result import Conflict, Refused, short_oid
from ravenna.replica.land.reverts import own_reverted_changes
from ravenna.replica.land.series import FalseClaim, Series, SeriesFinder

_COPIES_MAX = 4  # that are tried for one commit
_OWN_COMMITS_MAX = 32  # that are taken to have landed together, where history does not say
_RENAMES_MAX = 8  # of one file, in a row
_LOOKED_UP_NAMES_MAX = 16  # in one directory. For more, it is quicker to compare the two trees whole.


class Audit:
    """The checks by content of one landing, of `head` onto `tip`."""

    def __init__(
        self,
        *,
        tip: bytes,
        head: bytes,
        finder: SeriesFinder,
        picks: PickFinder,
        mainline: Mainline,
        objects: ObjectGraph,
        git: GitRunner,
        merge_trees: MergeTrees,
        limits: Limits,
    ) -> None:
        self._tip = tip
        self._head = head
        self._finder = finder
        self._picks = picks
        self._mainline = mainline
        self._objects = objects
        self._git = git
        self._merge_trees = merge_trees
        self._walk_commits_max = limits.landing.series_commits_max
        self._versions = FileVersions(objects, git)
        self._renames_by_commit: dict[bytes, dict[bytes, bytes]] = {}  # the new path for each old one

    async def check_skipped(self, series: Series) -> None:
        """Check that the branch really has the commits below the series, which the landing will skip.

        Raises `FalseClaim` if some never arrived, and must land after all. Raises `Refused` if the landing
        must not go ahead.
        """
        has_merge = any(len(commit.parents) > 1 for commit in series.commits.values())
        for work in series.earlier_work:
            differing = {path: work.files[path] for path in await self._differing_paths(work)}
            # Claims come first: a change that never arrived would otherwise look like a reverted one.
            for file in differing.values():
                for commit, _ in file.changes:
                    await self._verify_arrival(commit, work)
            for path, file in differing.items():
                await self._check_not_reverted(path, file, has_merge)
        if self._tip in series.bases:  # The author has seen the tip, and so any revert.
            return
        await self._check_own_ancestors_not_reverted(series)
        if not series.commits:
            await self._check_repeated_landing(series)

    async def check_amends(self, series: Series, changes_nothing: bool) -> None:
        """Raise `Refused` for an amended commit that leaves out some of what its first version has landed.

        A merge cannot see that: the part is on neither side of the amended commit. Nor is it safe to remove
        the part, since what looks like an amend may be the work of two agents that share a name.
        """
        for oid, commit in series.commits.items():
            if len(commit.parents) != 1:
                continue
            hints = await self._objects.hints_of(oid)
            # An amend keeps the author's time, and gives the commit a new time of its own.
            was_rewritten = b"> %d " % commit.time not in hints.author
            any_subject = changes_nothing or was_rewritten
            for first_version in self._mainline.with_same_authorship(hints, any_subject):
                path = await self._path_dropped_by_amend(first_version, oid)
                if path:
                    raise Refused(
                        f"{short_oid(oid)} amends a commit that has landed as {short_oid(first_version)}, "
                        f"and would leave its old change to '{show(join(path))}' on the branch; "
                        "fetch, and make the correction as a new commit on the branch"
                    )

    async def check_still_there(self, commits: Sequence[bytes]) -> None:
        """Refuse if the branch has reverted any of these commits of the landing, given oldest first."""
        work = EarlierWork(fork_point=b"")
        for oid in commits:
            work.append(oid, await self._changes_of(oid))
        for path, file in work.files.items():
            await self._check_not_reverted(path, file, has_merge=False)

    async def _differing_paths(self, work: EarlierWork) -> list[Path]:
        """Return, sorted, the files of the work that are not on the branch as the work left them.

        Only directories that differ, and that lead to such files, are entered.
        """
        objects = self._objects
        meter = objects.reader.meter
        paths = []
        work_root = await objects.tree_of(work.last)
        branch_root = await objects.tree_of(self._tip)
        pending: list[tuple[Path, bytes, bytes]] = [((), work_root, branch_root)]
        while pending:
            directory, work_tree_oid, branch_tree_oid = pending.pop()
            work_tree = await objects.tree(work_tree_oid)
            branch_tree = await objects.tree(branch_tree_oid)
            weight_bytes = TREE_ENTRY_WEIGHT_BYTES * (len(work_tree) + len(branch_tree))
            names = work.names_by_directory.get(directory, set())
            if len(names) > _LOOKED_UP_NAMES_MAX:
                names = names & await objects.compute(weight_bytes, work_tree.names_changed_in, branch_tree)
            for name in names:
                path = (*directory, name)
                in_work = work_tree.get(name)
                on_branch = branch_tree.get(name)
                if in_work == on_branch:
                    continue
                if path in work.files and as_file(in_work) != as_file(on_branch):
                    paths.append(path)
                if path in work.names_by_directory:
                    pending.append(
                        (path, objects.subtree_or_empty(in_work), objects.subtree_or_empty(on_branch))
                    )
            if meter.ends_turn(weight_bytes):
                await meter.next_turn()
        return sorted(paths)

    # Did the change ever arrive?

    async def _verify_arrival(self, commit: EarlierCommit, work: EarlierWork) -> None:
        """Check that a commit's change did reach the branch, with one of the commits that claim so."""
        if commit.is_verified:
            return
        own_copies = await self._finder.copies_of(commit.oid, work)
        copies = own_copies
        if not copies:  # One that changed nothing on the branch has no copy. The next copy stands for it.
            copies = await self._copies_of_next_copied(commit.oid, work)
        for copy in copies[-_COPIES_MAX:]:
            if await self._arrived_in_squash(commit.oid, copy) or (
                commit.oid not in work.squash_bases and await self._arrived_with(commit.oid, copy)
            ):
                commit.is_verified = True
                return
        # An earlier landing may have left it out, as a change that the branch had taken already.
        candidates = await self._picks.by_content(commit.oid, work.fork_point)
        if commit.oid not in work.squash_bases and await self._picks.confirmed(commit.oid, candidates):
            commit.is_verified = True
            return
        if own_copies:
            raise FalseClaim(await self._commits_from(commit.oid, work))
        if commit.oid != work.last:  # If the last claim is false too, all of the work is simply new.
            await self._verify_arrival(EarlierCommit(work.last), work)
        raise Refused(
            f"the commits stand on {short_oid(commit.oid)}, whose change is not on the branch; "
            "fetch, and rebase onto the branch"
        )

    async def _copies_of_next_copied(self, oid: bytes, work: EarlierWork) -> Sequence[bytes]:
        """Return the copies of the first commit of the work, from this one on, that has any."""
        for later in await self._commits_from(oid, work):
            copies = await self._finder.copies_of(later, work)
            if copies:
                return copies
        return ()

    async def _commits_from(self, oid: bytes, work: EarlierWork) -> list[bytes]:
        """Return this commit of the work and those after it, oldest first."""
        commits = [work.last]
        while commits[-1] != oid:
            commits.append(await self._parent_in(work, commits[-1]))
        return commits[::-1]

    async def _arrived_in_squash(self, original: bytes, copy: bytes) -> bool:
        """Tell whether the copy is a true squash of commits among which is the original.

        They are judged together, since a later one may have rewritten what an earlier one did.
        """
        originals = (await self._objects.hints_of(copy)).originals
        parents = await self._objects.parents_of(copy)
        if original not in originals or len(parents) != 1:
            return False
        base = await self._finder.squash_base(originals[-1], copy)
        return base is not None and await self._merge_adds_nothing(base, originals[-1], copy, parents[0])

    async def _arrived_with(self, original: bytes, copy: bytes) -> bool:
        """Tell whether the branch had the original's change as of the commit that claims to be its copy."""
        parents = await self._objects.parents_of(copy)
        if len(parents) != 1:  # The server makes no such copy.
            return False
        if await self._repeats_each_change(original, copy, parents[0]):
            return True
        # There was a rename, or some of it was there already. So do again what the landing would have done.
        return await self._merge_adds_nothing(await self._first_parent(original), original, copy, parents[0])

    async def _repeats_each_change(self, original: bytes, copy: bytes, copy_parent: bytes) -> bool:
        """Tell whether the copy makes each of the original's changes, at the same path."""
        for change in await self._changes_of(original):
            before = await self._versions.at(copy_parent, change.path)
            after = await self._versions.at(copy, change.path)
            if not await self._versions.are_same(change, ChangedFile(change.path, before, after)):
                return False
        return True

    async def _merge_adds_nothing(
        self, base: bytes, original: bytes, copy: bytes, copy_parent: bytes
    ) -> bool:
        """Tell whether the original, applied to the copy or its parent, gives the copy or changes nothing."""
        objects = self._objects
        base_tree = await objects.tree_of(base)
        copy_tree = await objects.tree_of(copy)
        savepoint = objects.savepoint()
        try:
            for onto_tree in (await objects.tree_of(copy_parent), copy_tree):
                with suppress(Conflict):
                    merged = await self._merge_trees(base_tree, onto_tree, await objects.tree_of(original))
                    if merged in (onto_tree, copy_tree):
                        return True
            return False
        finally:
            objects.roll_back(savepoint)  # These merges are only trials.

    # Has the change been reverted since?

    async def _check_not_reverted(self, path: Path, file: EarlierFile, has_merge: bool) -> None:
        """Refuse if the branch has reverted a change to this file that the landing still has."""
        versions = self._versions
        in_landing = await versions.at(self._head, path)
        on_branch = await versions.at(self._tip, path)
        # The file may have been renamed. That does not excuse a merge, which would bring the old path back.
        if in_landing and not on_branch and not has_merge:
            on_branch = await self._version_after_renames(path, file, since=file.changes[0].commit.oid)
        if in_landing == on_branch:
            return
        pair = VersionPair(on_branch, in_landing)
        if file.last_passed == pair and not has_merge:  # A merge is held to more than the last audit was.
            return

        after_earlier_work = file.changes[-1].change.after
        for commit, change in reversed(file.changes):
            is_deleted_by_landing = change.after and not in_landing
            if change.before == change.after or is_deleted_by_landing:
                continue
            if await versions.undoes(change, on_branch):
                is_reverted = not await versions.undoes(change, in_landing)
            elif has_merge and await versions.restores_part(change, on_branch, in_landing):
                is_reverted = await versions.restores_part(change, on_branch, after_earlier_work)
            else:
                is_reverted = await self._was_reverted_then_edited(commit, change, file, pair)
            # What the agent has reverted itself, it may put back.
            if is_reverted and not await versions.undoes(change, after_earlier_work):
                raise _reverted_error(commit.oid, path, is_pulled=has_merge)
        file.last_passed = pair

    async def _was_reverted_then_edited(
        self, commit: EarlierCommit, change: ChangedFile, file: EarlierFile, pair: VersionPair
    ) -> bool:
        """Search the file's history on the branch for a commit that reverted the change.

        Where other lines stand in place of the change's, only history tells a rewrite from a revert that was
        followed by other work.
        """
        versions = self._versions
        if commit.oid in file.rewritten_commits or not pair.on_branch:
            return False
        if not await self._is_only_in_landing(change, pair):
            return False

        # Go back through the file's versions, and look at each step from an older one to a newer.
        path = file.moved_to or change.path
        newer: TreeEntry | None = pair.on_branch
        async for oid in self._history_of(path, since=commit.oid):
            older = await versions.at(oid, path)
            if older and older != newer:
                if await versions.undoes(change, newer) and not await versions.lacks(change, older):
                    return True
                if await versions.shows(change, older):  # It was intact until a step that rewrote it.
                    break
            newer = older
        file.rewritten_commits |= {commit.oid}
        return False

    async def _is_only_in_landing(self, change: ChangedFile, pair: VersionPair) -> bool:
        """Tell whether the landing has some of the change and the branch none, or only it has all."""
        versions = self._versions
        if await versions.lacks(change, pair.on_branch) and not await versions.lacks(change, pair.in_landing):
            return True
        if await versions.shows(change, pair.on_branch):
            return False
        return await versions.shows(change, pair.in_landing)

    async def _check_own_ancestors_not_reverted(self, series: Series) -> None:
        """Refuse if the landing still has a commit of its author that `git revert` has undone."""
        reverted = await own_reverted_changes(
            await self._author_of(self._head),
            bases=series.bases,
            tip=self._tip,
            mainline=self._mainline,
            objects=self._objects,
            versions=self._versions,
        )
        for commit, change in reverted:
            if await self._versions.any_shows(change, [self._head]):
                raise _reverted_error(commit, change.path, is_pulled=False)

    # A landing with no new commit

    async def _check_repeated_landing(self, series: Series) -> None:
        """Check that all of the change of a landing with no new commit is on the branch."""
        if series.earlier_work:  # The head has landed by a rebase.
            copy, start = await self._last_rebased_landing(series.earlier_work[0])
            await self._check_all_present(start, how_landed=f"has landed before, as {short_oid(copy)}")
            return

        # The head is on the branch under its own oid.
        await self._check_authors_last_commits()
        # A merge's own work is what it adds to the commits of others.
        parents = await self._objects.parents_of(self._head)
        author = await self._author_of(self._head)
        parents_by_others = [parent for parent in parents if await self._author_of(parent) != author]
        for start in parents_by_others or parents:
            await self._check_all_present(start, how_landed="has landed before")

    async def _check_all_present(self, start: bytes, how_landed: str) -> None:
        """Refuse unless the branch has all that the head changes since the commit `start`."""
        start_tree = await self._objects.tree_of(start)
        head_tree = await self._objects.tree_of(self._head)
        for change in await changed_files(self._objects, start_tree, head_tree):
            on_branch = await self._versions.at(self._tip, change.path)
            if change.after and not on_branch:
                on_branch = await self._version_after_renames(change.path, EarlierFile(), since=start)
            if not await self._versions.holds(change, on_branch):
                raise Refused(
                    f"{short_oid(self._head)} {how_landed}, but the branch has since changed or reverted its "
                    f"change to '{show(join(change.path))}'; to put that back, fetch and make a new commit"
                )

    async def _last_rebased_landing(self, work: EarlierWork) -> tuple[bytes, bytes]:
        """Return the head's copy, and the parent of the first original that landed together with the head.

        The copies of one landing follow each other, and have the same committer line, time included.
        """
        copies = await self._finder.copies_of(self._head, work)
        head_copy = copies[-1] if copies else self._head
        committer = await self._committer_line_of(head_copy)
        # Go back through the copies and the originals in step.
        start = await self._parent_in(work, self._head)
        async for copy in self._first_parent_chain(head_copy):
            if copy == head_copy:
                continue
            if start == work.fork_point or copy not in await self._finder.copies_of(start, work):
                break
            if await self._committer_line_of(copy) != committer:
                break
            start = await self._parent_in(work, start)
        return head_copy, start

    async def _check_authors_last_commits(self) -> None:
        """Refuse if the branch has reverted any of the run of one author's commits that ends at the head.

        A fast-forward leaves no record of where it began, so that run is taken to be what landed.
        """
        author = await self._author_of(self._head)
        run: list[bytes] = []  # newest first
        async for oid in self._first_parent_chain(self._head):
            parents = await self._objects.parents_of(oid)
            if len(run) == _OWN_COMMITS_MAX or len(parents) > 1 or await self._author_of(oid) != author:
                break
            # A root commit is left out unless it is the head, since it brings a whole project.
            if parents or oid == self._head:
                run.append(oid)
        await self.check_still_there(run[::-1])

    # Amended commits

    async def _path_dropped_by_amend(self, first_version: bytes, amended: bytes) -> Path | None:
        """Return a file whose change by `first_version` is on the branch, and is missing from `amended`.

        None also if the two commits have no change in common, since then one is no amend of the other.
        """
        versions = self._versions
        first_changes = await self._changes_of(first_version)
        amended_changes = {change.path: change for change in await self._changes_of(amended)}
        if not await self._any_overlap(first_changes, amended_changes):
            return None

        branch = [self._tip]
        landing = [await self._first_parent(amended), amended, self._head]
        for change in first_changes:
            branch_has_mode = await versions.any_has_new_mode(change, branch)
            if branch_has_mode and not await versions.any_has_new_mode(change, landing):
                return change.path
            amended_change = amended_changes.get(change.path)
            if amended_change and await versions.are_same(amended_change, change):
                continue
            if await versions.any_shows(change, branch) and not await versions.any_shows(change, landing):
                return change.path
        return None

    async def _any_overlap(
        self, first_changes: list[ChangedFile], amended_changes: dict[Path, ChangedFile]
    ) -> bool:
        for change in first_changes:
            amended_change = amended_changes.get(change.path)
            if amended_change and await self._versions.overlap(amended_change, change):
                return True
        return False

    # Following a file through the branch's history

    async def _version_after_renames(self, path: Path, file: EarlierFile, since: bytes) -> TreeEntry | None:
        """Return the version at the tip of a file that has left its path, or None if it was deleted.

        What is found is noted in `file`, so that the agent's next landing need not search again.
        """
        if file.moved_to == DELETED:
            return None
        path = file.moved_to or path
        for _ in range(_RENAMES_MAX):
            version = await self._versions.at(self._tip, path)
            if version:
                file.moved_to = path
                return version
            path = await self._renamed_to(path, since)
            if path == DELETED:
                break
        file.moved_to = DELETED
        return None

    async def _renamed_to(self, path: Path, since: bytes) -> Path:
        """Return the path to which the branch renamed a file, or `DELETED`.

        Only the commit that removed the file is asked. Over a longer span, any similar file would do.
        """
        async for oid in self._history_of(path, since):
            parents = await self._objects.parents_of(oid)
            if parents and await self._versions.at(parents[0], path):
                if oid not in self._renames_by_commit:
                    self._renames_by_commit[oid] = await self._git.renames(parents[0], oid)
                new_path = self._renames_by_commit[oid].get(join(path))
                return tuple(new_path.split(b"/")) if new_path else DELETED
        return DELETED

    async def _history_of(self, path: Path, since: bytes) -> AsyncIterator[bytes]:
        """Yield first parents of the tip, newest first, among which are those that changed the file.

        The recent ones are walked in process. On a busy branch those span only seconds, so git finds the
        older ones, back to the commit `since`.
        """
        oldest = self._tip
        async for oid in self._first_parent_chain(self._tip):
            oldest = oid
            yield oid
        parents = await self._objects.parents_of(oldest)
        if parents:
            excluded = await self._objects.parents_of(since)
            for oid in await self._git.commits_changing(join(path), parents[0], excluded):
                yield oid

    async def _first_parent_chain(self, oid: bytes) -> AsyncIterator[bytes]:
        """Yield the commit and its first parents, as far as one landing may look."""
        for _ in range(self._walk_commits_max):
            yield oid
            parents = await self._objects.parents_of(oid)
            if not parents:
                return
            oid = parents[0]

    # Facts about one commit

    async def _changes_of(self, commit: bytes) -> list[ChangedFile]:
        return await self._mainline.changes_of(commit, self._objects)

    async def _author_of(self, commit: bytes) -> bytes:
        """Return the author's name and address, without the time."""
        return (await self._objects.hints_of(commit)).identity

    async def _committer_line_of(self, commit: bytes) -> bytes:
        text = await self._objects.commit_text(commit)
        return text.field(b"committer")

    async def _parent_in(self, work: EarlierWork, commit: bytes) -> bytes:
        return work.squash_bases.get(commit) or await self._first_parent(commit)

    async def _first_parent(self, commit: bytes) -> bytes:
        parents = await self._objects.parents_of(commit)
        return parents[0]


def _reverted_error(commit: bytes, path: Path, is_pulled: bool) -> Refused:
    """Word the refusal of a landing that stands on reverted work. `is_pulled` says that it has a merge."""
    if is_pulled:  # Once the copy is in the clone's history, a rebase would apply the original again.
        advice = (
            f"run `git revert {short_oid(commit)}` to go on without it, "
            "or start again from the branch and cherry-pick it there to put it back"
        )
    else:
        advice = (
            "fetch and rebase onto the branch to go on without it, or cherry-pick it there to put it back"
        )
    return Refused(
        f"{short_oid(commit)} has landed, but its change to '{show(join(path))}' has since been reverted; "
        + advice
    )
