"""Tell whether a commit has landed on a branch, and as what.

It has if it is an ancestor of the tip, or if the branch has a copy of it. A copy names its originals in
`landed-from` headers: one if it was rebased, and several if they were squashed. Anyone can write such a
header, so it only says where to look. A copy counts once it is seen to hold the original's change.
"""

from contextlib import aclosing, suppress
from typing import NamedTuple

from ravenna.git.commits import CommitText
from ravenna.git.hashes import COMMIT
from ravenna.proto import contents_pb2 as api
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.graph.tree_changes import as_file, changed_files
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.result import Conflict

_LANDED_FROM = b"landed-from"
_LOOKUP_WEIGHT_BYTES = 1024  # of finding one path, as the reader's meter counts work


class _Candidate(NamedTuple):
    """A commit of the branch that may be a copy of the original."""

    oid: bytes
    claimed: list[bytes]  # the oids in its `landed-from` headers


class LandedSearch:
    """Looks for one commit on one branch. It checks at most `candidates_max` possible copies."""

    def __init__(
        self, snapshot: Snapshot, queries: GitQueries, merger: GitRunner, candidates_max: int
    ) -> None:
        self._snapshot = snapshot
        self._objects = snapshot.objects
        self._queries = queries
        self._merger = merger
        self._candidates_max = candidates_max

    async def find(self, original: bytes, tip: bytes) -> api.LandedAs:
        """Return what became of a commit in the history of `tip`. If it has several copies, the oldest."""
        response = api.LandedAs(original=original.hex(), tip=tip.hex())
        if original in await self._queries.merge_bases(original, tip):
            response.MergeFrom(api.LandedAs(landed=True, how="ancestor", commit=original.hex()))
            return response
        for candidate in await self._candidates(original, tip):
            if await self._is_copy(candidate, original):
                how = "squashed" if len(candidate.claimed) > 1 else "rebased"
                response.MergeFrom(api.LandedAs(landed=True, how=how, commit=candidate.oid.hex()))
                break
            if original in candidate.claimed:
                response.unconfirmed.append(candidate.oid.hex())
        return response

    async def _candidates(self, original: bytes, tip: bytes) -> list[_Candidate]:
        """Return the possible copies: first those that name the original, and each group oldest first."""
        original_text = await self._objects.commit_text(original)
        author = original_text.field(b"author")
        named: list[_Candidate] = []
        alike: list[_Candidate] = []
        async with aclosing(self._queries.commit_headers(tip, excluded=original)) as headers:
            async for oid, header in headers:
                if original.hex().encode() not in header and author not in header:
                    continue
                claimed = self._claims_in(header)
                if original in claimed:
                    group = named
                # If a landing leaves out its head, its last copy names that in place of its own original.
                elif len(claimed) == 1 and await self._has_text_of(oid, original_text):
                    group = alike
                else:
                    continue
                group.insert(0, _Candidate(oid, claimed))
                del group[self._candidates_max :]
        return [*named, *alike][: self._candidates_max]

    def _claims_in(self, header: bytes) -> list[bytes]:
        claimed = []
        for key, value in CommitText.parse(header).fields:
            if key == _LANDED_FROM and len(value) == 2 * self._objects.format.oid_bytes:
                with suppress(ValueError):
                    claimed.append(bytes.fromhex(value.decode()))
        return claimed

    async def _has_text_of(self, commit: bytes, original: CommitText) -> bool:
        text = await self._objects.commit_text(commit)
        return text.field(b"author") == original.field(b"author") and text.message == original.message

    async def _is_copy(self, candidate: _Candidate, original: bytes) -> bool:
        objects = self._objects
        if original not in candidate.claimed and not await self._is_below(original, candidate.claimed[0]):
            return False
        if await self._holds(
            candidate.oid, await self._tree_before(original), await objects.tree_of(original)
        ):
            return True
        if len(candidate.claimed) == 1:
            return False
        # A later commit of a squash may have rewritten the original's lines. Then only their sum can be seen.
        first, last = await self._run_around(original, candidate.claimed)
        last_tree = await objects.tree_of(last)
        if await self._holds(candidate.oid, await self._tree_before(first), last_tree):
            return True
        # If the run has merged the branch in, then its own work is what it adds to that.
        bases = await self._queries.merge_bases(last, candidate.oid)
        return bool(bases) and await self._holds(candidate.oid, await objects.tree_of(bases[0]), last_tree)

    async def _is_below(self, original: bytes, head: bytes) -> bool:
        """Tell whether the original is in the history of a commit that a header names."""
        if await self._snapshot.type_if_readable(head) != COMMIT:
            return False
        return original in await self._queries.merge_bases(original, head)

    async def _run_around(self, original: bytes, claimed: list[bytes]) -> tuple[bytes, bytes]:
        """Return the first and the last of the unbroken run of claimed commits that has the original."""
        parent_of = {}
        # A header can name anything, so its oids are checked like any that a caller gives.
        for oid in sorted(await self._snapshot.visibility.readable(set(claimed))):
            if await self._objects.object_type(oid) == COMMIT:
                parents = await self._objects.parents_of(oid)
                parent_of[oid] = parents[0] if parents else b""
        child_of = {parent: oid for oid, parent in parent_of.items()}
        first = last = original
        while parent_of.get(first) in parent_of:
            first = parent_of[first]
        while last in child_of:
            last = child_of[last]
        return first, last

    async def _holds(self, copy: bytes, before: bytes, after: bytes) -> bool:
        """Tell whether a commit holds the change from the tree `before` to the tree `after`."""
        copy_tree = await self._objects.tree_of(copy)
        if await self._has_same_files(copy_tree, before, after):
            return True
        # Either the change makes the copy out of its parent, as in a rebase, or it adds nothing to the copy.
        for onto in (await self._tree_before(copy), copy_tree):
            with suppress(Conflict):
                if await self._merger.merge_trees(before, onto, after) == copy_tree:
                    return True
        return False

    async def _has_same_files(self, tree: bytes, before: bytes, after: bytes) -> bool:
        """Tell whether a tree has each changed file just as the change left it, which needs no merge."""
        meter = self._objects.reader.meter
        for change in await changed_files(self._objects, before, after):
            if as_file(await self._objects.find(tree, change.path)) != change.after:
                return False
            if meter.ends_turn(_LOOKUP_WEIGHT_BYTES):
                await meter.next_turn()
        return True

    async def _tree_before(self, commit: bytes) -> bytes:
        parents = await self._objects.parents_of(commit)
        return await self._objects.tree_of(parents[0]) if parents else self._objects.empty_tree
