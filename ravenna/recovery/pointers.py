"""Find the LFS pointers that a checkout would need objects for, and those that have none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import LimitExceeded, RavennaError, show
from ravenna.git import attributes, lfs
from ravenna.git.attributes import RuleFile, RuleStack, Vocabulary
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, FORMATS, ObjectFormat
from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.git.links import parse_commit
from ravenna.git.packindex import PackIndex
from ravenna.git.refnames import INTERNAL
from ravenna.git.trees import DIRECTORY, Path, Tree, join
from ravenna.limits import Limits
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.ranks import TYPE_OF
from ravenna.packs.read.local import INDEX, KINDS, LocalPack, PackSet
from ravenna.refcas.state import State
from ravenna.units import KIB

_POINTER_READ_BYTES_MAX = 64 * KIB  # A pointer is far smaller, but may be a delta on a file that is not.
# A few trees can nest to billions of directories. So a search walks only so many, and more for each commit.
_TREES_MAX = 5_000_000
_TREES_PER_COMMIT = 100
_REMEMBERED_TREES_MAX = 1_000_000


class Use(NamedTuple):
    """One place at which a pointer is."""

    revision: bytes  # a ref, or a commit's oid in hex
    path: bytes


def tips_to_search(state: State) -> dict[bytes, bytes]:
    """The peeled target of each ref that a user can check out."""
    targets = state.refs.targets
    return {name: ref.peeled or ref.oid for name, ref in targets.items() if not name.startswith(INTERNAL)}


async def describe_dangling(uses: Mapping[Pointer, Use], objects: LfsObjects, limits: Limits) -> list[str]:
    """Word a problem for each of these pointers whose object is not in the repository."""
    problems = []

    async def look_up(pointer: Pointer) -> None:
        if await objects.size(pointer.oid) != pointer.size_bytes:
            revision, path = uses[pointer]
            problems.append(
                f"{show(revision)}: '{show(path)}' points to LFS object {pointer.oid}, which is not in the "
                "repository; upload it with `git lfs push --all`, or delete the file"
            )

    await for_each(uses, look_up, limits.objects.downloads_max)
    return sorted(problems)


def find_pointers(
    tips: Mapping[bytes, bytes],
    listed: Sequence[LocalPack],
    format_name: str,
    limits: Limits,
    in_every_commit: bool = False,
) -> dict[Pointer, Use]:
    """The pointers in the trees of these refs, given their peeled targets, each with a place where it is.

    A tree whose `.lfsconfig` names another server is passed over, and so is one that cannot be read. This
    blocks.

    With `in_every_commit`, all other commits in the packs are searched too, since history or an undo may need
    them. That search raises `LimitExceeded` if it cannot finish.
    """
    format = FORMATS[format_name]
    found: dict[Pointer, Use] = {}
    with PackSet(listed, format) as packs:
        search = _Search(packs, format, limits.push.metadata_object_bytes_max)

        def search_commit(revision: bytes, commit: bytes) -> None:
            with suppress(RavennaError, TooLarge):  # Other checks report damage.
                for pointer, path in search.new_pointers(commit):
                    found.setdefault(pointer, Use(revision, join(path)))

        for ref, tip in tips.items():
            search_commit(ref, tip)
        if in_every_commit:
            for pack in listed:
                for commit in _commits_in(pack, format):
                    search.trees_left += _TREES_PER_COMMIT
                    search_commit(commit.hex().encode(), commit)
            if search.has_left_out_trees:
                raise LimitExceeded("it has too many folders to search them for LFS pointers")
    return found


def _commits_in(pack: LocalPack, format: ObjectFormat) -> list[bytes]:
    """A pack's commits in the order of their entries, in which those that share delta bases come together."""
    with pack.open(INDEX) as data, pack.open(KINDS) as kinds:
        index = PackIndex(data, format)
        positions = [position for position in range(index.count) if TYPE_OF[kinds[position]] == COMMIT]
        return [index.oid(position) for position in sorted(positions, key=index.offset)]


class _Search:
    """Walks many trees, which mostly share their directories and their rules."""

    def __init__(self, packs: PackSet, format: ObjectFormat, bytes_max: int) -> None:
        self.trees_left = _TREES_MAX
        self.has_left_out_trees = False
        self._packs = packs
        self._format = format
        self._bytes_max = bytes_max
        self._vocabularies: dict[bytes, Vocabulary] = {}  # by the oid of the root's file
        self._rule_files: dict[tuple[Vocabulary, bytes], RuleFile] = {}
        self._seen_trees: set[tuple[bytes, Path, RuleStack]] = set()
        self._seen_files: set[bytes] = set()

    def new_pointers(self, commit: bytes) -> Iterator[tuple[Pointer, Path]]:
        """The pointers of a commit, less those that an earlier call has given."""
        object_type, content = self._packs.read(commit, self._bytes_max)
        if object_type != COMMIT:
            return
        root_oid = parse_commit(content, self._format).tree
        root = self._tree(root_oid)
        lfs_config = self._read(_file_in(root, lfs.CONFIG_NAME))
        if len(lfs_config) <= lfs.CONFIG_BYTES_MAX and lfs.names_another_server(lfs_config):
            return
        root_file = _file_in(root, attributes.FILE_NAME)
        if root_file not in self._vocabularies:
            self._vocabularies[root_file] = Vocabulary(lfs.ATTRIBUTES, self._read(root_file))

        pending: list[tuple[bytes, Path, RuleStack]] = [
            (root_oid, (), RuleStack(self._vocabularies[root_file]))
        ]
        while pending:
            oid, directory, outer_stack = pending.pop()
            # With no rule from above, it does not matter where a tree is.
            key = oid, directory if outer_stack.has_rules else (), outer_stack
            if key in self._seen_trees:
                continue
            if not self.trees_left:
                self.has_left_out_trees = True
                return
            self.trees_left -= 1
            if len(self._seen_trees) >= _REMEMBERED_TREES_MAX:
                self._seen_trees.clear()
            self._seen_trees.add(key)
            tree = self._tree(oid)
            stack = self._stack_in(tree, directory, outer_stack)
            for name, entry in tree.entries_from(b""):
                path = (*directory, name)
                if entry.mode == DIRECTORY:
                    pending.append((entry.oid, path, stack))
                elif stack.has_rules and entry.is_regular_file and entry.oid not in self._seen_files:
                    pointer = self._pointer(entry.oid) if lfs.is_tracked(stack.attributes_of(path)) else None
                    if pointer and pointer.size_bytes:  # An empty file needs no object.
                        yield pointer, path

    def _stack_in(self, tree: Tree, directory: Path, outer_stack: RuleStack) -> RuleStack:
        oid = _file_in(tree, attributes.FILE_NAME)
        key = outer_stack.vocabulary, oid
        if key not in self._rule_files:
            self._rule_files[key] = RuleFile(self._read(oid), outer_stack.vocabulary)
        return outer_stack.with_file(directory, self._rule_files[key])

    def _pointer(self, oid: bytes) -> Pointer | None:
        self._seen_files.add(oid)
        try:
            _, content = self._packs.read(oid, _POINTER_READ_BYTES_MAX)
        except TooLarge:
            return None
        return parse_pointer(content)

    def _tree(self, oid: bytes) -> Tree:
        return Tree(self._read(oid), self._format)

    def _read(self, oid: bytes) -> bytes:
        """An object's content. No oid gives none."""
        return self._packs.read(oid, self._bytes_max)[1] if oid else b""


def _file_in(tree: Tree, name: bytes) -> bytes:
    """The oid of a tree's regular file of this name, or nothing."""
    entry = tree.get(name)
    return entry.oid if entry and entry.is_regular_file else b""
