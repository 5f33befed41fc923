"""A repository at one version, for one call of the API, and the revisions in it."""

from typing import NamedTuple

from ravenna.errors import InvalidArgument, NotFound, show
from ravenna.git.hashes import COMMIT, KIND_NAMES, SHA1, TAG, TREE, describe
from ravenna.git.revisions import Revision, parse_revision
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.peeling import peel
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class ResolvedRevision(NamedTuple):
    oid: bytes
    kind: int
    ref: bytes = b""


class Snapshot:
    """The current state moves at every await. So take what is needed of it before the first."""

    def __init__(
        self, repository: Repository, state: State, visibility: Visibility, runtime: Runtime
    ) -> None:
        self.repository = repository
        self.visibility = visibility
        self.state = state
        self.version = state.version
        self.objects = ObjectGraph(repository, runtime)
        self.is_past = state is not repository.state

    async def resolve(self, *texts: str) -> list[ResolvedRevision]:
        revisions = [parse_revision(text) for text in texts]
        starts = [self._ref_of(revision) for revision in revisions]
        found = []
        for revision, (ref, oid) in zip(revisions, starts, strict=True):
            if ref and not self.is_past:
                kind = await self.objects.kind(oid)
            else:
                oid = oid or await self._by_id(revision)
                kind = await self.readable_kind(oid) if oid else 0
            if not kind:
                raise _unknown(revision)
            for step in revision.steps:
                oid, kind, _ = await self._step(ResolvedRevision(oid, kind), step, revision)
            found.append(ResolvedRevision(oid, kind, ref))
        return found

    async def readable_kind(self, oid: bytes) -> int:
        """For an id that no current ref has given. Zero if the object is hidden, or is not stored."""
        if oid != self.objects.empty_tree and not await self.visibility.readable({oid}):
            return 0
        return await self.objects.kind(oid)

    def has_ref(self, text: str) -> bool:
        """Whether a revision starts at a ref."""
        try:
            return bool(self._ref_of(parse_revision(text))[1])
        except InvalidArgument:
            return False

    async def commits(self, *texts: str) -> list[bytes]:
        return [await self.commit_of(found) for found in await self.resolve(*texts)]

    async def peeled(self, found: ResolvedRevision) -> ResolvedRevision:
        return (
            ResolvedRevision(*(await peel(found.oid, self.objects.reader))[1:])
            if found.kind == TAG
            else found
        )

    async def commit_of(self, found: ResolvedRevision) -> bytes:
        if (found := await self.peeled(found)).kind != COMMIT:
            raise InvalidArgument(f"the revision must be a commit, and is {describe(found.kind, found.oid)}")
        return found.oid

    async def root_of(self, found: ResolvedRevision) -> tuple[bytes, bytes]:
        """The commit, if there is one, and the tree."""
        if (found := await self.peeled(found)).kind == TREE:
            return b"", found.oid
        return await self.commit_of(found), (await self.objects.commit(found.oid)).tree

    def _ref_of(self, revision: Revision) -> tuple[bytes, bytes]:
        if len(revision.hex) != 2 * self.repository.format.oid_bytes:
            for name in revision.refs if revision.start else [self.state.header.head]:
                oid = self.state.refs.oid(name)
                if oid and self.visibility.shows_ref(name):
                    return name, oid
        return b"", b""

    async def _by_id(self, revision: Revision) -> bytes:
        if len(start := revision.hex) >= (digits := 2 * self.repository.format.oid_bytes) or not start:
            return bytes.fromhex(start) if len(start) == digits else b""
        # A short id can be guessed, so for every caller it means only what the refs reach.
        stored = set(await self.repository.objects.starting_with(start))
        commits = {oid for oid in stored if await self.objects.kind(oid) == COMMIT}  # Mostly one is meant.
        reached = self.visibility.reachability.reached
        oids = await reached(commits) or await reached(stored - commits)
        if len(oids) > 1:
            raise InvalidArgument(f"the id {start} is ambiguous: give more of its digits")
        return oids.pop() if oids else b""

    async def _step(self, found: ResolvedRevision, step: bytes, revision: Revision) -> ResolvedRevision:
        if step == b"^{}":
            return await self.peeled(found)
        if step == b"^{%s}" % KIND_NAMES[TREE]:
            return ResolvedRevision((await self.root_of(found))[1], TREE)
        oid = await self.commit_of(found)
        number = 0 if step.endswith(b"}") else int(step[1:] or 1)
        steps, parent = (number, 1) if step.startswith(b"~") else (min(number, 1), number)
        for _ in range(steps):
            if len(parents := (await self.objects.commit(oid)).parents) < parent:
                raise _unknown(revision)
            oid = parents[parent - 1]
        return ResolvedRevision(oid, COMMIT)


def _unknown(revision: Revision) -> NotFound:
    hint = "" if revision.start or revision.steps else ": the default branch has no commit yet"
    if 0 < len(revision.hex) < 2 * SHA1.oid_bytes and not revision.steps:
        hint = ": a short id means only what the refs reach, so give a retained tip's id in full"
    return NotFound(f"there is no revision '{show(revision.text)}'{hint}")
