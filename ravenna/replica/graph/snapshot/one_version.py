"""A repository at one version, for one call of the API, and the revisions in it."""

from typing import NamedTuple

from ravenna.errors import InvalidArgument, NotFound, show
from ravenna.git.hashes import COMMIT, SHA1, TAG, TREE, TYPE_NAMES, describe
from ravenna.git.revisions import Revision, parse_revision
from ravenna.refcas.bans import ban_reason
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.peeling import peel
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class ResolvedRevision(NamedTuple):
    """The object that a revision such as `main~2` names."""

    oid: bytes
    object_type: int
    ref: bytes = b""  # the full name of the ref that the revision starts at, if it does


class RootTree(NamedTuple):
    """The tree in which the paths of a revision are looked up."""

    commit: bytes  # empty if the revision names a tree
    tree: bytes

    @property
    def oid(self) -> bytes:
        """The oid by which to find it again: that of the commit if there is one."""
        return self.commit or self.tree


class Snapshot:
    """A repository at one version, as one caller may see it, for the length of one API call.

    A snapshot of the newest version shares the live state, which changes at every await. Read the refs that
    the call needs before its first await.
    """

    def __init__(
        self, repository: Repository, state: State, visibility: Visibility, runtime: Runtime
    ) -> None:
        self.repository = repository
        self.visibility = visibility
        self.state = state
        self.version = state.version
        self.objects = ObjectGraph(repository, runtime)
        self.is_historical = state is not repository.state

    async def resolve(self, *texts: str) -> list[ResolvedRevision]:
        """Resolve revisions, like `git rev-parse`. An empty one means the default branch.

        Raises `NotFound` alike for what does not exist and for what is hidden from the caller.
        """
        revisions = [parse_revision(text) for text in texts]
        # All refs are read before the first await, so that they are of one version.
        starts = [self._starting_ref(revision) for revision in revisions]
        return [
            await self._resolve_from(revision, ref, oid)
            for revision, (ref, oid) in zip(revisions, starts, strict=True)
        ]

    async def resolve_commits(self, *texts: str) -> list[bytes]:
        """Resolve revisions that must be commits, or tags of commits, to the oids of those commits."""
        return [await self.commit_of(resolved) for resolved in await self.resolve(*texts)]

    def has_ref(self, text: str) -> bool:
        """Tell whether a revision starts at a ref that the caller may see."""
        try:
            _, oid = self._starting_ref(parse_revision(text))
        except InvalidArgument:
            return False
        return bool(oid)

    async def type_if_readable(self, oid: bytes) -> int:
        """Return an object's type, or zero if it is hidden from the caller or is not stored.

        Every oid that has not come from a current ref must pass this before it is read.
        """
        if oid != self.objects.empty_tree and not await self.visibility.readable({oid}):
            return 0
        return await self.objects.object_type(oid)

    async def peeled(self, resolved: ResolvedRevision) -> ResolvedRevision:
        """Return what an annotated tag leads to. Any other object is returned as it is."""
        if resolved.object_type != TAG:
            return resolved
        target = await peel(resolved.oid, self.objects.reader)
        return ResolvedRevision(target.oid, target.object_type)

    async def commit_of(self, resolved: ResolvedRevision) -> bytes:
        """Return the commit that a revision leads to, or raise `InvalidArgument` if it leads to none."""
        target = await self.peeled(resolved)
        if target.object_type != COMMIT:
            raise InvalidArgument(
                f"the revision must be a commit, and is {describe(target.object_type, target.oid)}"
            )
        return target.oid

    async def root_of(self, resolved: ResolvedRevision) -> RootTree:
        """Return the tree that a revision leads to, or raise `InvalidArgument` if it leads to a blob."""
        target = await self.peeled(resolved)
        if target.object_type == TREE:
            return RootTree(commit=b"", tree=target.oid)
        commit = await self.commit_of(target)
        return RootTree(commit, await self.objects.tree_of(commit))

    @property
    def _may_have_dropped_tips(self) -> bool:
        """Whether a purge has come since this version, as far as the caller may know."""
        return self.version < self.repository.state.header.purged_version and not self.visibility.is_outsider

    @property
    def _oid_digits(self) -> int:
        return 2 * self.repository.format.oid_bytes

    def _starting_ref(self, revision: Revision) -> tuple[bytes, bytes]:
        """Return the name and the target of the ref at which a revision starts. Both are empty if none."""
        if len(revision.hex) == self._oid_digits:  # A full oid stands for itself, even if a ref is so named.
            return b"", b""
        candidates = revision.refs if revision.start else [self.state.header.head]
        for name in candidates:
            oid = self.state.refs.oid(name)
            if oid and self.visibility.shows_ref(name):
                return name, oid
        return b"", b""

    async def _resolve_from(self, revision: Revision, ref: bytes, oid: bytes) -> ResolvedRevision:
        """Resolve one revision, given what `_starting_ref` found for it."""
        if ref and not self.is_historical:  # The target of a visible, current ref is always readable.
            object_type = await self.objects.object_type(oid)
        else:
            if not oid:
                oid = await self._expand_oid(revision.hex)
            object_type = await self.type_if_readable(oid) if oid else 0
        if not object_type:
            ban = await self.visibility.ban_that_hides(oid) if oid else None
            if ban:
                reason = ban_reason(self.repository.state.header.name, ban.oid.hex(), ban.lfs)
                raise NotFound(f"revision '{show(revision.text)}' cannot be used: {reason}")
            if ref and self._may_have_dropped_tips:
                raise NotFound(
                    f"{show(ref)} was at {oid.hex()} at version {self.version}, and that was dropped because "
                    "it reached an object that has been purged"
                )
            raise _unknown_revision(revision)
        resolved = ResolvedRevision(oid, object_type)
        for suffix in revision.steps:
            resolved = await self._apply_suffix(resolved, suffix, revision)
        return resolved._replace(ref=ref)

    async def _expand_oid(self, digits: str) -> bytes:
        """Return the oid that a full or an abbreviated one stands for, or nothing."""
        if len(digits) == self._oid_digits:
            return bytes.fromhex(digits)
        if not digits or len(digits) > self._oid_digits:
            return b""
        # A short id can be guessed, so for every caller it means only what the refs reach.
        stored = set(await self.repository.objects.starting_with(digits))
        commits = {oid for oid in stored if await self.objects.object_type(oid) == COMMIT}
        reachability = self.visibility.reachability
        matches = await reachability.reached(commits)  # Mostly a commit is meant, so those go first.
        if not matches:
            matches = await reachability.reached(stored - commits)
        if len(matches) > 1:
            raise InvalidArgument(f"the id {digits} is ambiguous: give more of its digits")
        return matches.pop() if matches else b""

    async def _apply_suffix(
        self, resolved: ResolvedRevision, suffix: bytes, revision: Revision
    ) -> ResolvedRevision:
        """Apply one of `^{}`, `^{tree}`, `^{commit}`, `~N` and `^N`, as gitrevisions(7) defines them."""
        if suffix == b"^{}":
            return await self.peeled(resolved)
        if suffix == b"^{%s}" % TYPE_NAMES[TREE]:
            root = await self.root_of(resolved)
            return ResolvedRevision(root.tree, TREE)
        oid = await self.commit_of(resolved)
        if suffix.endswith(b"}"):  # `^{commit}`
            return ResolvedRevision(oid, COMMIT)

        number = int(suffix[1:] or 1)
        if suffix.startswith(b"~"):
            generations = number
            parent_number = 1
        else:
            generations = min(number, 1)  # `^0` is the commit itself.
            parent_number = number
        for _ in range(generations):
            parents = await self.objects.parents_of(oid)
            if len(parents) < parent_number:
                raise _unknown_revision(revision)
            oid = parents[parent_number - 1]
        return ResolvedRevision(oid, COMMIT)


def _unknown_revision(revision: Revision) -> NotFound:
    if revision.steps:
        hint = ""
    elif 0 < len(revision.hex) < 2 * SHA1.oid_bytes:
        hint = ": a short id means only what the refs reach, so give a retained tip's id in full"
    elif not revision.start:
        hint = ": the default branch has no commit yet"
    else:
        hint = ""
    return NotFound(f"there is no revision '{show(revision.text)}'{hint}")
