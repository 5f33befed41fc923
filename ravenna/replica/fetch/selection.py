"""Choose the objects of a fetch's pack. One is left out only if the client is shown to have it."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import chain

from ravenna.git import upload
from ravenna.git.content import differing_links, is_folder, tree_links
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB, COMMIT, TAG, TREE, ObjectFormat
from ravenna.limits import KIB, MIB
from ravenna.packs import compiled_reads
from ravenna.replica.fetch.covered import Covered
from ravenna.replica.fetch.negotiation import PackRequest
from ravenna.replica.fetch.tags import Tags
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.peeling import peel

FILTERS = (b"", upload.NO_BLOBS, upload.NO_TREES)

_COMPARED_HAVES_MAX = 2
_TREE_BYTES_MAX = 512 * KIB
_TREES_BYTES_MAX = 8 * MIB
_COMPARED_BYTES_MAX = 32 * MIB  # A tree counts each time that it is compared.


class Unsure(TooLarge):
    """C git knows better."""


class Selection:
    """`prepared` are objects that reach the pack some other way, with all that they link to. In a shallow
    clone that holds only for trees and files."""

    def __init__(
        self, order: PackRequest, history: CommitWalker, tags: Tags | None, prepared: Container[bytes] = ()
    ) -> None:
        self.objects: dict[bytes, int] = {}  # with their kinds
        self.met: set[bytes] = set()  # the prepared objects that the wants or these link to
        self._order = order
        self._fetch = order.fetch
        self._history = history
        self._reader = history.reader
        self._tags = tags
        self._prepared = prepared
        self._prepared_history = () if order.fetch.depth else prepared
        # Trees and files that the client will have, as far as its filter lets it.
        self._covered = Covered(self._reader.format)
        self._trees: dict[bytes, bytes] = {}
        self._links_covered: set[bytes] = set()  # the trees whose entries are all covered
        self._tree_bytes = 0
        self._compared_bytes = 0

    async def choose(self) -> None:
        order, fetch, history = self._order, self._fetch, self._history
        if fetch.filter not in FILTERS:
            raise Unsure
        tips = await self._add_wants()
        for oid in order.deepened:
            tips.update((await history.commit(oid)).parents)
        cuts, haves = order.cuts | fetch.shallows, fetch.haves | order.deepened
        commits = await history.between(haves, tips, cuts, self._prepared_history)
        self.objects.update(dict.fromkeys(reversed(commits), COMMIT))
        newest: list[bytes] | None = None  # what a commit with no parents is compared with
        for oid in commits:  # Parents come first, so whatever is in a parent's tree is covered by now.
            commit = await history.commit(oid)
            parents = () if oid in cuts else commit.parents
            if self._prepared_history:
                self.met.update(parent for parent in parents if parent in self._prepared_history)
            if fetch.filter == upload.NO_TREES:
                continue
            if not parents and newest is None:
                newest = await self._newest(haves)
            compared = parents or newest or ()
            await self._add_tree(commit.tree, [(await history.commit(other)).tree for other in compared])
        if self._tags:
            await self._include_tags(self._tags.by_target)

    def may_be_base(self, oid: bytes, kind: int) -> bool:
        """For a delta in the pack, whose base is not among `objects`."""
        if oid in self._prepared_history:
            return True
        thin = upload.THIN in self._fetch.options and self._fetch.haves
        return bool(thin) and not (kind == BLOB and self._fetch.filter) and self._covered.has(oid)

    async def _add_wants(self) -> set[bytes]:
        """Returns the commits."""
        fetch, tips = self._fetch, set()
        for oid, kind in sorted(self._order.kinds.items()):
            tagged = kind == TAG
            if oid in self._prepared_history:
                self.met.add(oid)
                continue
            if tagged:
                tags, oid, kind = await peel(oid, self._reader)
                self._add_tags(tags)
            if oid in self._prepared_history:
                self.met.add(oid)
            elif kind == COMMIT:
                tips.add(oid)
            elif fetch.filter and (
                fetch.haves or tagged or (kind == TREE and fetch.filter == upload.NO_TREES)
            ):
                raise Unsure
            elif kind == TREE:
                await self._add_tree(oid, [])
            else:
                self._take(oid, BLOB)
        return tips

    async def _include_tags(self, by_target: Mapping[bytes, Sequence[bytes]]) -> None:
        if self._prepared and self._fetch.depth:
            for target in by_target.keys() - self.objects.keys():
                if target in self._prepared and await self._reader.kind(target) != COMMIT:
                    raise Unsure  # whether this tagged file or tree is among those that are cut from the view
        for target in sorted(by_target.keys() & self.objects.keys()):
            for tag in by_target[target]:
                self._add_tags((await peel(tag, self._reader))[0])

    def _add_tags(self, tags: Iterable[bytes]) -> None:
        for oid in tags:
            if oid in self._prepared_history:
                self.met.add(oid)
            else:
                self.objects[oid] = TAG

    async def _newest(self, haves: Collection[bytes]) -> list[bytes]:
        dated = [((await self._history.commit(oid)).time, oid) for oid in haves]
        return [oid for _, oid in sorted(dated)[-_COMPARED_HAVES_MAX:]]

    async def _add_tree(self, root: bytes, covered: Sequence[bytes]) -> None:
        """Compares it with trees that are covered, folder by folder, so the cost follows the change."""
        self._covered.oids.update(covered)
        if not self._take(root, TREE):
            return
        meter = self._reader.meter
        level = {root: covered}  # Each tree to look into, and the covered ones that were at its path.
        while level:
            # The old ones come first, since a new one is mostly a delta on one of them.
            olds = [*chain.from_iterable(level.values())]
            if unread := self._read_trees_at_hand([*olds, *level]):
                await self._reader.for_each(dict.fromkeys(unread), self._read_tree)
            for old in olds:
                if old not in self._links_covered:
                    self._links_covered.add(old)
                    self._covered.add_links_of(self._trees[old])
                    if meter.ends_turn(len(self._trees[old])):
                        await meter.next_turn()
            below: dict[bytes, Sequence[bytes]] = {}
            for tree, its_olds in level.items():
                if meter.ends_turn(self._compare(self._trees[tree], its_olds, below)):
                    await meter.next_turn()
            level = below

    def _compare(self, tree: bytes, olds: Sequence[bytes], below: dict[bytes, Sequence[bytes]]) -> int:
        """Take what is new in a tree, and note its new folders in `below`. Returns the bytes compared."""
        format = self._reader.format
        size_bytes = len(tree)
        links = None
        old_links = []
        for old in olds:
            old_tree = self._trees[old]
            size_bytes += len(old_tree)
            if self._compared_bytes + size_bytes > _COMPARED_BYTES_MAX:
                raise TooLarge
            if links is None:
                # What the two share is covered. Further old trees only help to compare the folders below.
                its_links, links = _differing_links(old_tree, tree, format)
            else:
                its_links = tree_links(old_tree, format)
            self._covered.oids.update(its_links.values())
            old_links.append(its_links)
        self._compared_bytes += size_bytes
        if links is None:
            links = tree_links(tree, format)

        for head, oid in links.items():
            if not is_folder(head):
                if not self._fetch.filter:
                    self._take(oid, BLOB)
            elif self._take(oid, TREE):
                below[oid] = sorted({each[head] for each in old_links if head in each})
        return size_bytes

    def _take(self, oid: bytes, kind: int) -> bool:
        """Whether it was added."""
        if self._covered.has(oid):
            return False
        self._covered.oids.add(oid)
        if oid in self._prepared:
            self.met.add(oid)
            return False
        self.objects[oid] = kind
        if len(self.objects) > self._reader.meter.objects_left:
            raise TooLarge
        return True

    def _read_trees_at_hand(self, oids: Iterable[bytes]) -> list[bytes]:
        """Returns those that are left for `_read_tree`."""
        unread: list[bytes] = []
        for oid in oids:
            if oid not in self._trees:
                found = None if unread else self._reader.read_at_hand(oid)
                if found:
                    self._keep_tree(oid, found[1])
                else:
                    unread.append(oid)
        return unread

    async def _read_tree(self, oid: bytes) -> None:
        _, content = await self._reader.read(oid)
        self._keep_tree(oid, content)

    def _keep_tree(self, oid: bytes, content: bytes) -> None:
        # A tree is parsed in one turn of the loop, and its ids then take a few times its size.
        self._tree_bytes += len(content)
        if len(content) > _TREE_BYTES_MAX or self._tree_bytes > _TREES_BYTES_MAX:
            raise TooLarge
        self._trees[oid] = content


def _differing_links(
    old: bytes, new: bytes, format: ObjectFormat
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    if compiled_reads.differing_links:
        return compiled_reads.differing_links(old, new, format.oid_bytes)
    return differing_links(old, new, format)
