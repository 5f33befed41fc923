"""Check by content that the commits which a landing skips are really on the branch.

History alone cannot say so. A commit in the branch's history may have been reverted, and a `landed-from`
header may have been written by a client, or have survived an amend. So headers and messages only say where
to look, and the files decide.

In the ordinary case each file of the agent's earlier work is on the branch just as the agent left it, and
nothing more is read. For a file that differs there are three explanations:

- The change never arrived, and the header is false. The commit is then not skipped.
- Others have built on it, or rewritten its lines. New commits land on top, as after any concurrent edit.
- It was taken back. New commits would then land without what they were made on, or a merge would bring it
  back unnoticed, so the landing is refused.

A landing that has no new commit is held to more: it succeeds only if all of its change is there.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from ravenna.errors import show
from ravenna.git.commits import Hints
from ravenna.git.trees import FOLDER, Path, TreeEntry, join
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file, changed_files
from ravenna.replica.land.earlier_work import EarlierCommit, EarlierFile, EarlierWork
from ravenna.replica.land.file_versions import Contents
from ravenna.replica.land.git_runner import GitMerger
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import MergeTrees
from ravenna.replica.land.result import Conflict, Refused
from ravenna.replica.land.reverts import own_reverted_changes
from ravenna.replica.land.series import FalseClaim, Series, SeriesFinder

_COPIES_MAX = 4  # that are tried for one commit
_OWN_COMMITS_MAX = 32  # that are taken to have landed together, where history does not say
_RENAMES_MAX = 8  # of one file, in a row
_ENTRY_WEIGHT_BYTES = 64  # of a tree, as the meter weighs work


class Audit:
    """For one landing, of `head` onto `tip`. Its checks raise `Refused` or `FalseClaim`."""

    def __init__(
        self,
        tip: bytes,
        head: bytes,
        finder: SeriesFinder,
        mainline: Mainline,
        objects: ObjectGraph,
        native: GitMerger,
        merge_trees: MergeTrees,
        limits: Limits,
    ) -> None:
        self._tip = tip
        self._head = head
        self._finder = finder
        self._mainline = mainline
        self._objects = objects
        self._native = native
        self._merge_trees = merge_trees
        self._steps_max = limits.landing.series_commits_max
        self._contents = Contents(objects, native)
        self._renames: dict[bytes, dict[bytes, bytes]] = {}  # by the commit that made them

    async def check_skipped(self, series: Series) -> None:
        """Check what the series stands on."""
        has_merge = any(len(commit.parents) > 1 for commit in series.commits.values())
        for work in series.earlier:
            differing = [(path, work.files[path]) for path in await self._differing_paths(work)]
            for _, file in differing:
                for commit, _ in file.changes:
                    await self._verify(commit, work)
            for path, file in differing:
                await self._check_file(path, file, has_merge)
        if self._tip not in series.bases:
            await self._check_own_reverted(series)
            if not series.commits:
                await self._check_repeat(series)

    async def check_amends(self, series: Series, changes_nothing: bool) -> None:
        """Refuse an amended commit that leaves out some of what its first version has landed.

        A merge cannot see that: the part is on neither side of the amended commit. Nor is it safe to remove
        the part, since what looks like an amend may be the work of two agents that share a name.
        """
        for oid, commit in series.commits.items():
            if len(commit.parents) != 1:
                continue
            hints = Hints.parse(await self._objects.read(oid))
            was_rewritten = b"> %d " % commit.time not in hints.author
            for first in self._mainline.namesakes(hints, any_subject=changes_nothing or was_rewritten):
                if path := await self._left_out(first, oid):
                    raise Refused(
                        f"{_short(oid)} amends a commit that has landed as {_short(first)}, and would leave "
                        f"its old change to '{show(join(path))}' on the branch; "
                        "fetch, and make the correction as a new commit on the branch"
                    )

    async def _differing_paths(self, work: EarlierWork) -> list[Path]:
        """The files of the work that the tip has otherwise. Folders that are alike are not entered."""
        objects = self._objects
        meter = objects.reader.meter
        paths = []
        pending: list[tuple[Path, bytes, bytes]] = [
            ((), await self._tree(work.last), await self._tree(self._tip))
        ]
        while pending:
            folder, our_oid, their_oid = pending.pop()
            ours = await objects.tree(our_oid)
            theirs = await objects.tree(their_oid)
            weight = _ENTRY_WEIGHT_BYTES * (len(ours) + len(theirs))
            changed = await objects.heavy(weight, ours.names_changed_in, theirs)
            for name in changed & work.names.get(folder, set()):
                path = (*folder, name)
                our, their = ours.get(name), theirs.get(name)
                if path in work.files and as_file(our) != as_file(their):
                    paths.append(path)
                if path in work.names:
                    pending.append((path, self._folder_oid(our), self._folder_oid(their)))
            if meter.ends_turn(weight):
                await meter.next_turn()
        return sorted(paths)

    def _folder_oid(self, item: TreeEntry | None) -> bytes:
        return item.oid if item and item.mode == FOLDER else self._objects.empty_tree

    async def _verify(self, commit: EarlierCommit, work: EarlierWork) -> None:
        """Check that the commit's change did reach the branch."""
        if commit.is_verified:
            return
        own_copies = await self._finder.copies_of(commit.oid, work)
        # One that changed nothing on the branch has no copy. The next that has one stands for it.
        copies = own_copies or await self._next_copies(commit.oid, work)
        for copy in copies[-_COPIES_MAX:]:
            if await self._arrived_with(commit.oid, copy):
                commit.is_verified = True
                return
        if own_copies:
            raise FalseClaim(await self._commits_from(commit.oid, work))
        if commit.oid != work.last:  # If the last claim is false too, all of the work is simply new.
            await self._verify(EarlierCommit(work.last), work)
        raise Refused(
            f"the commits stand on {_short(commit.oid)}, whose change is not on the branch; "
            "fetch, and rebase onto the branch"
        )

    async def _next_copies(self, oid: bytes, work: EarlierWork) -> Sequence[bytes]:
        for later in await self._commits_from(oid, work):
            if copies := await self._finder.copies_of(later, work):
                return copies
        return ()

    async def _commits_from(self, oid: bytes, work: EarlierWork) -> list[bytes]:
        """This commit of the work, and those after it in order."""
        commits = [work.last]
        while commits[-1] != oid:
            commits.append(await self._parent(commits[-1]))
        return commits[::-1]

    async def _arrived_with(self, original: bytes, copy: bytes) -> bool:
        objects = self._objects
        if len((await objects.commit(copy)).parents) != 1:
            return False
        below = await self._parent(copy)
        for change in await self._changes_of(original):
            before = await self._contents.version(below, change.path)
            after = await self._contents.version(copy, change.path)
            if not await self._contents.are_same(change, ChangedFile(change.path, before, after)):
                break
        else:
            return True

        # There was a rename, or some of it was there already. So do again what the landing would have done.
        base_tree = await self._tree(await self._parent(original))
        copy_tree = await self._tree(copy)
        counts = len(objects.made), len(objects.pushed)
        try:
            for onto in await self._tree(below), copy_tree:
                with suppress(Conflict):
                    if await self._merge_trees(base_tree, onto, await self._tree(original)) in (
                        onto,
                        copy_tree,
                    ):
                        return True
            return False
        finally:
            objects.keep_first(*counts)

    async def _check_file(self, path: Path, file: EarlierFile, has_merge: bool) -> None:
        """Refuse if the branch has taken back a change to this file that the landing still has."""
        contents = self._contents
        ours = await contents.version(self._head, path)
        theirs = await contents.version(self._tip, path)
        if ours and not theirs and not has_merge:  # A merge would bring the old path back.
            theirs = await self._moved_version(path, file, file.changes[0][0].oid)
        if ours == theirs or (file.passed == (theirs, ours) and not has_merge):
            return
        left = file.changes[-1][1].after  # as the earlier work left it
        for commit, change in reversed(file.changes):
            if change.before == change.after or (change.after and not ours):
                continue
            if await contents.undoes(change, theirs):
                is_reverted = not await contents.undoes(change, ours)
            elif has_merge and await contents.restores_part(change, theirs, ours):
                is_reverted = await contents.restores_part(change, theirs, left)
            else:
                is_reverted = await self._was_undone_meanwhile(commit, change, file, theirs, ours)
            # What the agent has taken back itself, it may put back.
            if is_reverted and not await contents.undoes(change, left):
                raise _reverted(commit.oid, path, is_pulled=has_merge)
        file.passed = theirs, ours

    async def _was_undone_meanwhile(
        self,
        commit: EarlierCommit,
        change: ChangedFile,
        file: EarlierFile,
        theirs: TreeEntry | None,
        ours: TreeEntry | None,
    ) -> bool:
        """Where other lines stand in place of the change's, only history tells a rewrite from a revert that
        was followed by other work."""
        contents = self._contents
        if commit.oid in file.rewritten or not theirs:
            return False
        is_gone = await contents.lacks(change, theirs) and not await contents.lacks(change, ours)
        if not is_gone and (await contents.shows(change, theirs) or not await contents.shows(change, ours)):
            return False
        path = file.moved_to or change.path
        newer: TreeEntry | None = theirs
        async for oid in self._history_of(path, commit.oid):
            version = await contents.version(oid, path)
            if version != newer and version:
                if await contents.undoes(change, newer) and not await contents.lacks(change, version):
                    return True
                if await contents.shows(change, version):
                    break
            newer = version
        file.rewritten |= {commit.oid}
        return False

    async def _check_own_reverted(self, series: Series) -> None:
        identity = await self._identity(self._head)
        for commit, change in await own_reverted_changes(
            identity, series.bases, self._tip, self._mainline, self._objects, self._contents
        ):
            if await self._contents.any_shows(change, [self._head]):
                raise _reverted(commit, change.path, is_pulled=False)

    async def _check_repeat(self, series: Series) -> None:
        """Check that all of the change of a landing with no new commit is on the branch."""
        if series.earlier:
            copy, start = await self._last_rebased_landing(series.earlier[0])
            await self._check_whole(start, f"has landed before, as {_short(copy)}")
            return
        await self._check_own_run()
        # A merge's own work is what it adds to the commits of others.
        parents = (await self._objects.commit(self._head)).parents
        identity = await self._identity(self._head)
        others = [parent for parent in parents if await self._identity(parent) != identity]
        for start in others or parents:
            await self._check_whole(start, "has landed before")

    async def _check_whole(self, start: bytes, fate: str) -> None:
        """Refuse unless the branch has all that the head changes since `start`."""
        for change in await changed_files(
            self._objects, await self._tree(start), await self._tree(self._head)
        ):
            theirs = await self._contents.version(self._tip, change.path)
            if change.after and not theirs:
                theirs = await self._moved_version(change.path, EarlierFile(), start)
            if not await self._contents.holds(change, theirs):
                raise Refused(
                    f"{_short(self._head)} {fate}, but the branch has since changed or reverted its change "
                    f"to '{show(join(change.path))}'; to put that back, fetch and make a new commit"
                )

    async def _last_rebased_landing(self, work: EarlierWork) -> tuple[bytes, bytes]:
        """The head's copy, and the parent of the first commit that landed together with the head."""
        copies = await self._finder.copies_of(self._head, work)
        landed = copies[-1] if copies else self._head
        committer = (await self._objects.text(landed)).field(b"committer")
        start = await self._parent(self._head)
        async for copy in self._first_parents(landed):
            if copy == landed:
                continue
            if start == work.fork or copy not in await self._finder.copies_of(start, work):
                break
            if (await self._objects.text(copy)).field(b"committer") != committer:
                break
            start = await self._parent(start)
        return landed, start

    async def _check_own_run(self) -> None:
        """A fast-forward leaves no record of where it began, so check the author's commits up to the head.

        The first commit of a history is left out unless it is the head, since it brings a whole project.
        """
        identity = await self._identity(self._head)
        run: list[bytes] = []
        async for oid in self._first_parents(self._head):
            parents = (await self._objects.commit(oid)).parents
            if len(run) == _OWN_COMMITS_MAX or len(parents) > 1 or await self._identity(oid) != identity:
                break
            if parents or oid == self._head:
                run.append(oid)
        work = EarlierWork(fork=b"")
        for oid in reversed(run):
            work.append(oid, await self._changes_of(oid))
        for path, file in work.files.items():
            await self._check_file(path, file, has_merge=False)

    async def _left_out(self, first: bytes, amended: bytes) -> Path | None:
        """A file whose change by `first` is on the branch, and is missing from what seems its amendment."""
        contents = self._contents
        first_changes = await self._changes_of(first)
        changes = {change.path: change for change in await self._changes_of(amended)}
        for change in first_changes:
            if change.path in changes and await contents.overlap(changes[change.path], change):
                break
        else:
            return None
        ours = [await self._parent(amended), amended, self._head]
        for change in first_changes:
            if await contents.any_has_new_mode(change, [self._tip]) and not await contents.any_has_new_mode(
                change, ours
            ):
                return change.path
            if change.path in changes and await contents.are_same(changes[change.path], change):
                continue
            if await contents.any_shows(change, [self._tip]) and not await contents.any_shows(change, ours):
                return change.path
        return None

    async def _moved_version(self, path: Path, file: EarlierFile, since: bytes) -> TreeEntry | None:
        """The version at the tip of a file that is no longer at its path, if it was renamed."""
        if file.moved_to == ():
            return None
        path = file.moved_to or path
        for _ in range(_RENAMES_MAX):
            if version := await self._contents.version(self._tip, path):
                file.moved_to = path
                return version
            path = await self._renamed_to(path, since)
            if not path:
                break
        file.moved_to = ()
        return None

    async def _renamed_to(self, path: Path, since: bytes) -> Path:
        """Only the commit that removed the file is asked. Over a longer span, any similar file would do."""
        async for oid in self._history_of(path, since):
            parents = (await self._objects.commit(oid)).parents
            if parents and await self._contents.version(parents[0], path):
                if oid not in self._renames:
                    self._renames[oid] = await self._native.renames(parents[0], oid)
                new_path = self._renames[oid].get(join(path))
                return tuple(new_path.split(b"/")) if new_path else ()
        return ()

    async def _history_of(self, path: Path, since: bytes) -> AsyncIterator[bytes]:
        """First parents of the tip, newest first, among which are those that changed the file.

        On a busy branch the recent ones span seconds, so git finds the older ones, back to `since`.
        """
        oldest = self._tip
        async for oldest in self._first_parents(self._tip):
            yield oldest
        if parents := (await self._objects.commit(oldest)).parents:
            excluded = (await self._objects.commit(since)).parents
            for oid in await self._native.commits_changing(join(path), parents[0], excluded):
                yield oid

    async def _first_parents(self, oid: bytes) -> AsyncIterator[bytes]:
        """The commit and its first parents, as far as one landing may look."""
        for _ in range(self._steps_max):
            yield oid
            parents = (await self._objects.commit(oid)).parents
            if not parents:
                return
            oid = parents[0]

    async def _changes_of(self, oid: bytes) -> list[ChangedFile]:
        return await self._mainline.changes_of(oid, self._objects)

    async def _identity(self, oid: bytes) -> bytes:
        return Hints.parse(await self._objects.read(oid)).identity

    async def _parent(self, oid: bytes) -> bytes:
        return (await self._objects.commit(oid)).parents[0]

    async def _tree(self, oid: bytes) -> bytes:
        return (await self._objects.commit(oid)).tree


def _reverted(commit: bytes, path: Path, is_pulled: bool) -> Refused:
    if is_pulled:  # Once the copy is in the clone's history, a rebase would apply the original again.
        advice = (
            f"run `git revert {_short(commit)}` to go on without it, "
            "or start again from the branch and cherry-pick it there to put it back"
        )
    else:
        advice = (
            "fetch and rebase onto the branch to go on without it, or cherry-pick it there to put it back"
        )
    return Refused(
        f"{_short(commit)} has landed, but its change to '{show(join(path))}' has since been reverted; "
        + advice
    )


def _short(oid: bytes) -> str:
    return oid.hex()[:12]
