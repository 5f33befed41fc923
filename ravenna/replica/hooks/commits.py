"""The commits that a move of a ref has brought, within the bounds of one delivery.

A hook delivers in order, so a move that could not be described would hold up all later ones. Whatever is too
large to read, or has been erased since, is therefore left out, and the result says that it is truncated.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.errors import DeadlineExceeded
from ravenna.git.commits import Person
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TAG
from ravenna.git.process import Git, GitFailed
from ravenna.git.trees import join
from ravenna.git.unpack import ReadBudget
from ravenna.packs.read.reader import ObjectMissing
from ravenna.refcas.history import RefChange
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.peeling import peel
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import MIB

_WALK_BUDGET = ReadBudget(objects=1024, inflated_bytes=8 * MIB)  # A longer walk is left to C git.
_DIFF_BUDGET = ReadBudget(objects=16_384, inflated_bytes=128 * MIB)  # for all commits of one move
_PERSON_BYTES_MAX = 1024
_NO_ONE = Person(b"", b"", None)


@dataclass
class PushedCommit:
    """What a delivery says of one commit. Of one that cannot be read, it has only the id."""

    oid: bytes
    tree: bytes = b""
    message: bytes = b""
    author: Person = _NO_ONE
    committer: Person = _NO_ONE
    added: list[bytes] = field(default_factory=list)
    removed: list[bytes] = field(default_factory=list)
    modified: list[bytes] = field(default_factory=list)


class PushedCommits(NamedTuple):
    """What one move of a ref has brought."""

    head: PushedCommit | None = None  # None only for a deletion
    commits: Sequence[PushedCommit] = ()  # oldest first
    forced: bool = False
    truncated: bool = False


class MoveReader:
    """Describes one move of a ref."""

    def __init__(self, repository: Repository, git: Git, runtime: Runtime) -> None:
        self._repository = repository
        self._objects = ObjectGraph(repository, runtime)
        self._diff_reader = self._objects.new_reader(_DIFF_BUDGET)
        self._git = GitQueries(repository, git, runtime.limits)
        self._limits = runtime.limits.hooks
        self._bytes_left = self._limits.delivery_text_bytes_max
        self._truncated = False

    async def read(self, change: RefChange) -> PushedCommits:
        """Return the ref's new commit, and those that it has gained. A new ref gains at least that one."""
        if not change.new:
            return PushedCommits()
        tip = await self._commit_of(change.new)
        if not tip:
            # Buildbot fails on a live ref with no `head_commit`, such as a tag of a file.
            unknown = PushedCommit(change.new)
            return PushedCommits(unknown, [unknown], truncated=True)

        if change.old:
            base = await self._commit_of(change.old)
        else:
            state = self._repository.state
            is_default = change.ref == state.header.head
            base = b"" if is_default else await self._commit_of(state.refs.oid(state.header.head))
        gained, descends = await self._gained(tip, base)
        if not change.old:
            gained = gained or [tip]

        # The newest come first here, so that the oldest are left out if there is too much.
        head = await self._describe(tip)
        commits: list[PushedCommit] = []
        for oid in gained:
            if commits and (self._bytes_left <= 0 or len(commits) == self._limits.delivery_commits_max):
                self._truncated = True
                break
            commits.append(head if oid == tip else await self._describe(oid))
        forced = bool(change.old) and not descends
        return PushedCommits(head, commits[::-1], forced, self._truncated)

    async def _commit_of(self, oid: bytes) -> bytes:
        """Return the commit that an object is or leads to, or nothing."""
        with suppress(TooLarge, ObjectMissing):
            object_type = await self._objects.object_type(oid) if oid else 0
            if object_type == TAG:
                _, oid, object_type = await peel(oid, self._objects.reader)
            if object_type == COMMIT:
                return oid
        return b""

    async def _gained(self, tip: bytes, base: bytes) -> tuple[list[bytes], bool]:
        """Return the commits that `tip` has beyond `base`, newest first, and whether it descends from it."""
        excluded = [base] if base else []
        with suppress(TooLarge, ObjectMissing):
            walker = CommitWalker(self._objects.new_reader(_WALK_BUDGET))
            if (await walker.commit(tip)).parents == (base,):  # The usual push needs no walk.
                return [tip], True
            oids = await walker.commits_to_send(excluded, [tip], shallow=(), excluded=())
            parents = {parent for oid in oids for parent in (await walker.commit(oid)).parents}
            return oids[::-1], base == tip or base in parents

        with suppress(GitFailed, DeadlineExceeded):
            count = f"--max-count={self._limits.delivery_commits_max + 1}"
            oids = await self._git.oids(["rev-list", count, tip.hex(), *(f"^{o.hex()}" for o in excluded)])
            if not base:
                return oids, False
            return oids, base in await self._git.oids(["merge-base", "--all", base.hex(), tip.hex()])
        self._truncated = True
        return [tip], False

    async def _describe(self, oid: bytes) -> PushedCommit:
        commit = PushedCommit(oid)
        try:
            commit.tree = await self._objects.tree_of(oid)
            text = await self._objects.commit_text(oid)
            commit.author = Person.parse(text.field(b"author")[:_PERSON_BYTES_MAX])
            commit.committer = Person.parse(text.field(b"committer")[:_PERSON_BYTES_MAX])
            commit.message = text.message[: self._limits.delivery_message_bytes_max]
            self._truncated |= commit.message != text.message
            self._bytes_left -= len(commit.message)
            await self._list_files(commit)
        except (TooLarge, ObjectMissing):
            self._truncated = True
        return commit

    async def _list_files(self, commit: PushedCommit) -> None:
        """Fill in the files in which a commit differs from its first parent."""
        objects = self._objects
        parents = await objects.parents_of(commit.oid)
        old_tree = await objects.tree_of(parents[0]) if parents else objects.empty_tree
        with objects.reading_with(self._diff_reader):
            changes = await changed_files(objects, old_tree, commit.tree)
        for change in changes:
            path = join(change.path)
            self._bytes_left -= len(path)
            if self._bytes_left <= 0:
                self._truncated = True
                break
            if change.before and change.after:
                commit.modified.append(path)
            elif change.after:
                commit.added.append(path)
            else:
                commit.removed.append(path)
        for paths in commit.added, commit.removed, commit.modified:
            paths.sort()
