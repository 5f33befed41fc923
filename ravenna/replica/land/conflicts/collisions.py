"""Find the commit that a change has collided with, and the actor who brought it to its branch."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from ravenna.git.commits import Person, subject_of
from ravenna.git.entries import TooLarge
from ravenna.git.trees import Path, TreeEntry
from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.refcas.history import LogHistory, RefChange
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import ObjectGraph

_TEXT_BYTES_MAX = 200  # of a subject, a name or an address


class Suspect(NamedTuple):
    """What a commit must have changed to be the cause of one file's conflict."""

    paths: Sequence[Path]  # the file's, before and after any rename
    lines: bytes  # that it has added or removed; if empty, any change will do


class CollisionFinder:
    """Searches the first parents of one tip, newest first."""

    def __init__(self, objects: ObjectGraph, tip: bytes) -> None:
        # By a suspect's index. It is filled as the search goes, so one that is cut short has a result too.
        self.commits: dict[int, bytes] = {}
        self._objects = objects
        self._tip = tip
        self._depths: dict[bytes, int] = {}  # of the commits that have been passed; the tip's is 0

    async def search(self, suspects: Sequence[Suspect], commits_max: int) -> None:
        """Find the latest commit to each suspect's lines, or failing that to its paths."""
        objects = self._objects
        unsolved = dict(enumerate(suspects))
        commit = self._tip
        with suppress(TooLarge):  # Then what has been found so far must do.
            while unsolved and commit and len(self._depths) < commits_max:
                self._depths[commit] = len(self._depths)
                parent = next(iter(await objects.parents_of(commit)), b"")
                old_tree = await objects.tree_of(parent) if parent else objects.empty_tree
                new_tree = await objects.tree_of(commit)
                for index, suspect in list(unsolved.items()):
                    for path in suspect.paths:
                        old = await objects.find(old_tree, path)
                        new = await objects.find(new_tree, path)
                        if old == new:
                            continue
                        self.commits.setdefault(index, commit)
                        if await self._changes_lines(suspect.lines, old, new):
                            self.commits[index] = commit
                            del unsolved[index]
                            break
                commit = parent
                await objects.reader.meter.next_turn()

    async def find_actors(
        self, history: LogHistory, state: State, branch: bytes, actors: dict[bytes, str]
    ) -> None:
        """Fill in `actors` for the commits that were found, from the log of the branch's moves."""
        wanted = {commit for commit in self.commits.values() if commit in self._depths}
        if not wanted:
            return
        async with aclosing(history.backwards(state.version, state.history_version, branch.__eq__)) as log:
            async for _, changes in log:
                for change in changes:
                    for commit in list(wanted):
                        actor = _actor_who_brought(commit, change, self._depths)
                        if actor is not None:
                            actors[commit] = actor
                            wanted.remove(commit)
                if not wanted:
                    return

    async def _changes_lines(self, lines: bytes, old: TreeEntry | None, new: TreeEntry | None) -> bool:
        """Tell whether two versions of a file have these lines unequally often, as `git log -S` does."""
        if not lines or not (old and old.is_regular_file and new and new.is_regular_file):
            return True
        counts = [(b"\n" + await self._objects.read(entry.oid)).count(b"\n" + lines) for entry in (old, new)]
        return counts[0] != counts[1]


async def describe_collision(objects: ObjectGraph, commit: bytes) -> FileConflict.Collision:
    """Describe a commit for the API, but for its actor."""
    text = await objects.commit_text(commit)
    name, email, time = Person.parse(text.field(b"author")[: 4 * _TEXT_BYTES_MAX])
    return FileConflict.Collision(
        commit=commit.hex(),
        subject=_short_text(subject_of(text.message[: 4 * _TEXT_BYTES_MAX])),
        author=FileConflict.Author(
            name=_short_text(name), email=_short_text(email), time=time.isoformat() if time else ""
        ),
    )


def _actor_who_brought(commit: bytes, change: RefChange, depths: Mapping[bytes, int]) -> str | None:
    """Return who brought a commit to the branch with this move, or None if another move did."""

    def has_commit(tip: bytes) -> bool:
        return tip in depths and depths[tip] <= depths[commit]

    if not has_commit(change.new) or has_commit(change.old):
        return None
    for result in change.landed:  # A merge queue lands the changes of several actors at once, in order.
        if has_commit(result.commit):
            return result.entry.origin.actor
    return change.origin.actor if change.origin else ""


def _short_text(text: bytes) -> str:
    return text[:_TEXT_BYTES_MAX].decode(errors="replace")
