"""Choose the objects of a fetch's pack, as `git rev-list --objects` would.

An object is left out only if the client is shown to have it, so a pack may have too much but never too
little. The commits between the haves and the wants are taken oldest first, and each one's tree is compared
with its parents' trees, a directory at a time. Whatever the two share is skipped unread, so the work follows
the size of the change and not that of the repository.

A tree or blob is *covered* once the client has it or is to be sent it.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import chain

from ravenna.git import upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB, COMMIT, TAG, TREE, ObjectFormat
from ravenna.git.links import differing_links, is_tree, tree_links
from ravenna.packs.read import compiled_reads
from ravenna.replica.fetch.covered import CoveredObjects
from ravenna.replica.fetch.negotiation import PackRequest
from ravenna.replica.fetch.tags import Tags
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.peeling import peel
from ravenna.units import KIB, MIB

FILTERS = (b"", upload.NO_BLOBS, upload.NO_TREES)  # Any other is left to C git.

_COMPARED_HAVES_MAX = 2
_TREE_BYTES_MAX = 512 * KIB
_TREES_BYTES_MAX = 8 * MIB
_COMPARED_BYTES_MAX = 32 * MIB  # A tree counts each time that it is compared.


class NeedsGit(TooLarge):
    """Only C git can tell what belongs in this pack. Callers handle it like any other `TooLarge`."""


class Selection:
    """The objects of one pack. Call `choose`, and then read `objects` and `prepared_roots`.

    `prepared` are the objects of a prepared pack, which reach the pack some other way with all that they
    link to. In a shallow clone that holds only for trees and blobs.
    """

    def __init__(
        self, request: PackRequest, walker: CommitWalker, tags: Tags | None, prepared: Container[bytes] = ()
    ) -> None:
        self.objects: dict[bytes, int] = {}  # with their object types
        self.prepared_roots: set[bytes] = set()  # the prepared objects that the wants or `objects` link to
        self._request = request
        self._fetch = request.fetch
        self._walker = walker
        self._reader = walker.reader
        self._tags = tags
        self._prepared = prepared
        # The same, if its commits and tags may be relied on too.
        self._prepared_history = () if request.fetch.depth else prepared
        # Trees and blobs that the client will have, as far as its filter lets it.
        self._covered = CoveredObjects(self._reader.format)
        self._trees: dict[bytes, bytes] = {}  # the contents of those that have been read
        self._trees_with_covered_entries: set[bytes] = set()
        self._tree_bytes = 0
        self._compared_bytes = 0

    async def choose(self) -> None:
        """Find the objects. Raises `TooLarge` or `ObjectMissing` if the pack must be left to C git."""
        request = self._request
        fetch = self._fetch
        walker = self._walker
        if fetch.filter not in FILTERS:
            raise NeedsGit

        tips = await self._add_wants()
        for oid in request.unshallows:  # The client has these, and is to get their parents.
            commit = await walker.commit(oid)
            tips.update(commit.parents)
        shallows = request.new_shallows | fetch.shallows
        haves = fetch.haves | request.unshallows
        commits = await walker.commits_to_send(haves, tips, shallows, self._prepared_history)
        self.objects.update(dict.fromkeys(reversed(commits), COMMIT))  # Newest first, as Git packs them.

        newest_haves: list[bytes] | None = None  # what a commit with no parents is compared with
        for oid in commits:  # Parents come first, so whatever is in a parent's tree is covered by now.
            commit = await walker.commit(oid)
            parents = () if oid in shallows else commit.parents
            if self._prepared_history:
                self.prepared_roots.update(parent for parent in parents if parent in self._prepared_history)
            if fetch.filter == upload.NO_TREES:
                continue
            if not parents and newest_haves is None:
                newest_haves = await self._newest(haves)
            old_commits = parents or newest_haves or ()
            old_trees = [(await walker.commit(old)).tree for old in old_commits]
            await self._add_tree(commit.tree, old_trees)

        if self._tags:
            await self._include_tags(self._tags.by_target)

    def may_be_base(self, oid: bytes, object_type: int) -> bool:
        """Whether a delta in the pack may rest on this object, which is not among `objects`."""
        if oid in self._prepared_history:
            return True
        if upload.THIN not in self._fetch.options or not self._fetch.haves:
            return False
        if object_type == BLOB and self._fetch.filter:  # A partial clone may lack any blob.
            return False
        return self._covered.has(oid)

    async def _add_wants(self) -> set[bytes]:
        """Add the wanted tags, trees and blobs. Returns the wanted commits, for the walk to start from."""
        fetch = self._fetch
        tips = set()
        for oid, object_type in sorted(self._request.want_types.items()):
            if oid in self._prepared_history:
                self.prepared_roots.add(oid)
                continue
            is_tagged = object_type == TAG
            if is_tagged:
                tag_chain, oid, object_type = await peel(oid, self._reader)
                self._add_tags(tag_chain)

            is_filtered_tree = object_type == TREE and fetch.filter == upload.NO_TREES
            if oid in self._prepared_history:
                self.prepared_roots.add(oid)
            elif object_type == COMMIT:
                tips.add(oid)
            elif fetch.filter and (fetch.haves or is_tagged or is_filtered_tree):
                raise NeedsGit  # Only C git knows how the filter applies to such a tree or blob
            elif object_type == TREE:
                await self._add_tree(oid, old_roots=[])
            else:
                self._add(oid, BLOB)
        return tips

    async def _include_tags(self, tags_by_target: Mapping[bytes, Sequence[bytes]]) -> None:
        """Add each annotated tag that points to an object of the pack, as `include-tag` asks."""
        if self._prepared and self._fetch.depth:
            for target in tags_by_target.keys() - self.objects.keys():
                if target in self._prepared and await self._reader.object_type(target) != COMMIT:
                    # Only a part of the prepared pack is sent, which may lack this tagged tree or blob.
                    raise NeedsGit
        for target in sorted(tags_by_target.keys() & self.objects.keys()):
            for tag in tags_by_target[target]:
                tag_chain, _, _ = await peel(tag, self._reader)
                self._add_tags(tag_chain)

    def _add_tags(self, tags: Iterable[bytes]) -> None:
        for oid in tags:
            if oid in self._prepared_history:
                self.prepared_roots.add(oid)
            else:
                self.objects[oid] = TAG

    async def _newest(self, commits: Collection[bytes]) -> list[bytes]:
        """The few of these commits that have the latest dates."""
        dated = [((await self._walker.commit(oid)).time, oid) for oid in commits]
        return [oid for _, oid in sorted(dated)[-_COMPARED_HAVES_MAX:]]

    async def _add_tree(self, root: bytes, old_roots: Sequence[bytes]) -> None:
        """Add a tree and what is new below it, by comparing it with covered trees, a level at a time."""
        self._covered.oids.update(old_roots)
        if not self._add(root, TREE):
            return
        meter = self._reader.meter  # It says when to let the event loop run other requests.
        level = {root: old_roots}  # each new tree to look into, and the covered ones that were at its path
        while level:
            # The old ones are read first, since a new one is mostly a delta on one of them.
            all_old_trees = [*chain.from_iterable(level.values())]
            unread = self._read_trees_without_waiting([*all_old_trees, *level])
            if unread:
                await self._reader.for_each(dict.fromkeys(unread), self._read_tree)

            # All their entries are covered first, so that one which has moved within the level is not sent.
            for old in all_old_trees:
                if old not in self._trees_with_covered_entries:
                    self._trees_with_covered_entries.add(old)
                    self._covered.add_links_of(self._trees[old])
                    if meter.ends_turn(len(self._trees[old])):
                        await meter.next_turn()

            next_level: dict[bytes, Sequence[bytes]] = {}
            for tree, old_trees in level.items():
                compared_bytes = self._add_new_entries(self._trees[tree], old_trees, next_level)
                if meter.ends_turn(compared_bytes):
                    await meter.next_turn()
            level = next_level

    def _add_new_entries(
        self, content: bytes, old_trees: Sequence[bytes], next_level: dict[bytes, Sequence[bytes]]
    ) -> int:
        """Add the entries of one tree that are not covered, and put its new subtrees in `next_level`.

        Returns the number of bytes compared.
        """
        format = self._reader.format
        size_bytes = len(content)
        new_links = None  # Links map an entry's mode and name to its oid.
        links_of_old_trees = []
        for old in old_trees:
            old_content = self._trees[old]
            size_bytes += len(old_content)
            if self._compared_bytes + size_bytes > _COMPARED_BYTES_MAX:
                raise TooLarge
            if new_links is None:
                # What the two share is covered. Further old trees only help to compare the subtrees.
                old_links, new_links = _differing_links(old_content, content, format)
            else:
                old_links = tree_links(old_content, format)
            self._covered.oids.update(old_links.values())
            links_of_old_trees.append(old_links)
        self._compared_bytes += size_bytes
        if new_links is None:
            new_links = tree_links(content, format)

        for mode_and_name, oid in new_links.items():
            if not is_tree(mode_and_name):
                if not self._fetch.filter:  # Both of the filters leave out blobs.
                    self._add(oid, BLOB)
            elif self._add(oid, TREE):
                old_subtrees = {
                    links[mode_and_name] for links in links_of_old_trees if mode_and_name in links
                }
                next_level[oid] = sorted(old_subtrees)
        return size_bytes

    def _add(self, oid: bytes, object_type: int) -> bool:
        """Add a tree or blob, unless it is covered or prepared. Returns whether it was added."""
        if self._covered.has(oid):
            return False
        self._covered.oids.add(oid)
        if oid in self._prepared:
            self.prepared_roots.add(oid)
            return False
        self.objects[oid] = object_type
        if len(self.objects) > self._reader.meter.objects_left:  # Their entries could not all be read.
            raise TooLarge
        return True

    def _read_trees_without_waiting(self, oids: Iterable[bytes]) -> list[bytes]:
        """Read trees in order until one would need an await. Returns those that are left for `_read_tree`."""
        unread: list[bytes] = []
        for oid in oids:
            if oid not in self._trees:
                found = None if unread else self._reader.read_nowait(oid)
                if found:
                    _, content = found
                    self._keep_tree(oid, content)
                else:
                    unread.append(oid)
        return unread

    async def _read_tree(self, oid: bytes) -> None:
        _, content = await self._reader.read(oid)
        self._keep_tree(oid, content)

    def _keep_tree(self, oid: bytes, content: bytes) -> None:
        # A tree is parsed in one turn of the loop, and its oids then take a few times its size.
        self._tree_bytes += len(content)
        if len(content) > _TREE_BYTES_MAX or self._tree_bytes > _TREES_BYTES_MAX:
            raise TooLarge
        self._trees[oid] = content


def _differing_links(
    old: bytes, new: bytes, format: ObjectFormat
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """Compare two trees as `differing_links` does, in compiled code if that is installed."""
    if compiled_reads.differing_links:
        return compiled_reads.differing_links(old, new, format.oid_bytes)
    return differing_links(old, new, format)
