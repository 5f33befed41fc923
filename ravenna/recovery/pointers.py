"""Find the LFS pointers that a checkout would need objects for, and those that have none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from threading import Event
from typing import NamedTuple

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, LimitExceeded, RavennaError, show
from ravenna.git import attributes, entries, lfs
from ravenna.git.attributes import RuleFile, RuleStack, Vocabulary
from ravenna.git.entries import BadEntry, Buffer, TooLarge
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, ObjectFormat
from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.git.links import parse_commit
from ravenna.git.packindex import PackIndex
from ravenna.git.refnames import INTERNAL
from ravenna.git.trees import DIRECTORY, Path, Tree, join
from ravenna.limits import Limits
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.ranks import TYPE_OF
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack, PackSet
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
    is_at_ref: bool


class _Folder(NamedTuple):
    """A tree at one place, with the rules from above it."""

    oid: bytes
    path: Path
    outer_stack: RuleStack


def tips_to_search(state: State) -> dict[bytes, bytes]:
    """The peeled target of each ref that a user can check out."""
    targets = state.refs.targets
    return {name: ref.peeled or ref.oid for name, ref in targets.items() if not name.startswith(INTERNAL)}


async def dangling(pointers: Iterable[Pointer], objects: LfsObjects, limits: Limits) -> set[Pointer]:
    """Those of the pointers whose objects are not in the repository."""
    found = set()

    async def look_up(pointer: Pointer) -> None:
        if await objects.size(pointer.oid) != pointer.size_bytes:
            found.add(pointer)

    await for_each(pointers, look_up, limits.objects.downloads_max)
    return found


async def describe_dangling(uses: Mapping[Pointer, Use], objects: LfsObjects, limits: Limits) -> list[str]:
    """Word a problem for each of these pointers whose object is not in the repository."""
    problems = []
    for pointer in await dangling(uses, objects, limits):
        revision, path, is_at_ref = uses[pointer]
        problems.append(
            f"{show(revision)}: '{show(path)}' points to LFS object {pointer.oid}, which is not in the "
            f"repository; upload it with `git lfs push --all`{', or delete the file' if is_at_ref else ''}"
        )
    return sorted(problems)


def stored_pointers(listed: Sequence[LocalPack], format_name: str, stop: Event | None = None) -> set[Pointer]:
    """Every file in the packs that reads as a pointer, whether or not LFS tracks it. This blocks.

    It costs far less than a search of every commit, which is then needed only if one of these dangles.
    """
    format = FORMATS[format_name]
    found: set[Pointer] = set()
    with PackSet(listed, format) as packs:
        for pack in listed:
            with pack.open(PACK) as data:
                for oid, offset in _entries_of_type(BLOB, pack, format):
                    if stop and stop.is_set():
                        return found
                    try:
                        may_be_one = _size_of(data, offset, format) in lfs.POINTER_BYTES
                    except BadEntry as problem:
                        raise DataLoss(f"object {oid.hex()} is corrupt: {problem}") from None
                    pointer = _read_pointer(oid, packs) if may_be_one else None
                    if pointer:
                        found.add(pointer)
    return found


def find_pointers(
    tips: Mapping[bytes, bytes],
    listed: Sequence[LocalPack],
    format_name: str,
    limits: Limits,
    sought: Set[Pointer] = frozenset(),
    stop: Event | None = None,
) -> dict[Pointer, Use]:
    """The pointers in the trees of these refs, given their peeled targets, each with a place where it is.

    A tree whose `.lfsconfig` names another server is passed over, and so is one that cannot be read. This
    blocks.

    Until it has found one of `sought`, it goes on through all other commits in the packs, since history or an
    undo may need them. If it finds none but has had to leave a tree out, it raises `LimitExceeded`.
    """
    format = FORMATS[format_name]
    found: dict[Pointer, Use] = {}
    is_seeking = bool(sought)
    with PackSet(listed, format) as packs:
        search = _Search(packs, format, limits.push.metadata_object_bytes_max)
        newest_first = (oid for pack in reversed(listed) for oid, _ in _entries_of_type(COMMIT, pack, format))
        for ref, commit in chain(tips.items(), ((b"", oid) for oid in newest_first)):
            if (stop and stop.is_set()) or not (ref or is_seeking):
                break
            for pointer, path in search.new_pointers(commit):
                found.setdefault(pointer, Use(ref or commit.hex().encode(), join(path), is_at_ref=bool(ref)))
                is_seeking = is_seeking and pointer not in sought
    if is_seeking and search.has_left_out_trees:
        raise LimitExceeded(
            "it may lack an LFS object, and not all of its folders can be searched for the pointer"
        )
    return found


def _entries_of_type(object_type: int, pack: LocalPack, format: ObjectFormat) -> list[tuple[bytes, int]]:
    """Their oids and offsets, in the pack's order, in which entries that share delta bases come together."""
    with pack.open(INDEX) as data, pack.open(KINDS) as kinds:
        index = PackIndex(data, format)
        positions = [position for position in range(index.count) if TYPE_OF[kinds[position]] == object_type]
        return sorted(((index.oid(at), index.offset(at)) for at in positions), key=itemgetter(1))


def _size_of(pack_data: Buffer, offset: int, format: ObjectFormat) -> int:
    """The size of the object that an entry holds, found without rebuilding it."""
    _, size, base, start = entries.read_header(pack_data, offset, format.oid_bytes)
    if base is None or size > _POINTER_READ_BYTES_MAX:  # So large a delta makes no small file.
        return size
    delta, _ = entries.inflate(pack_data, start, size)
    return entries.delta_result_size(delta)


def _read_pointer(oid: bytes, packs: PackSet) -> Pointer | None:
    """The pointer that a file holds, if it holds one that needs an object. An empty file needs none."""
    try:
        _, content = packs.read(oid, _POINTER_READ_BYTES_MAX)
    except TooLarge:
        return None
    pointer = parse_pointer(content)
    return pointer if pointer and pointer.size_bytes else None


class _Search:
    """Walks many trees, which mostly share their directories and their rules."""

    def __init__(self, packs: PackSet, format: ObjectFormat, bytes_max: int) -> None:
        self.has_left_out_trees = False
        self._trees_left = _TREES_MAX
        self._packs = packs
        self._format = format
        self._bytes_max = bytes_max
        self._vocabularies: dict[bytes, Vocabulary] = {}  # by the oid of the root's file
        self._rule_files: dict[tuple[Vocabulary, bytes], RuleFile] = {}
        self._seen_trees: set[tuple[bytes, Path, RuleStack]] = set()
        self._seen_files: set[bytes] = set()

    def new_pointers(self, commit: bytes) -> Iterator[tuple[Pointer, Path]]:
        """The pointers of a commit, less those that an earlier call has given."""
        self._trees_left += _TREES_PER_COMMIT
        pending: list[_Folder] = []
        with self._leaving_out_unreadable():
            pending += self._root_of(commit)
        while pending:
            oid, directory, outer_stack = pending.pop()
            # With no rule from above, it does not matter where a tree is.
            key = oid, directory if outer_stack.has_rules else (), outer_stack
            if key in self._seen_trees:
                continue
            if not self._trees_left:
                self.has_left_out_trees = True
                return
            self._trees_left -= 1
            if len(self._seen_trees) >= _REMEMBERED_TREES_MAX:
                self._seen_trees.clear()
            self._seen_trees.add(key)
            with self._leaving_out_unreadable():
                yield from self._pointers_in(_Folder(oid, directory, outer_stack), pending)

    @contextmanager
    def _leaving_out_unreadable(self) -> Iterator[None]:
        try:
            yield
        except (RavennaError, TooLarge):
            self.has_left_out_trees = True

    def _root_of(self, commit: bytes) -> list[_Folder]:
        """The commit's root, or nothing if it is no commit or keeps its LFS objects on another server."""
        object_type, content = self._packs.read(commit, self._bytes_max)
        if object_type != COMMIT:
            return []
        root_oid = parse_commit(content, self._format).tree
        root = self._tree(root_oid)
        lfs_config = self._read(_file_in(root, lfs.CONFIG_NAME))
        if len(lfs_config) <= lfs.CONFIG_BYTES_MAX and lfs.names_another_server(lfs_config):
            return []
        root_file = _file_in(root, attributes.FILE_NAME)
        if root_file not in self._vocabularies:
            self._vocabularies[root_file] = Vocabulary(lfs.ATTRIBUTES, self._read(root_file))
        return [_Folder(root_oid, (), RuleStack(self._vocabularies[root_file]))]

    def _pointers_in(self, folder: _Folder, pending: list[_Folder]) -> Iterator[tuple[Pointer, Path]]:
        """Yield the new pointers among a folder's own files, and add its subfolders to `pending`."""
        tree = self._tree(folder.oid)
        stack = self._stack_in(tree, folder.path, folder.outer_stack)
        for name, entry in tree.entries_from(b""):
            path = (*folder.path, name)
            if entry.mode == DIRECTORY:
                pending.append(_Folder(entry.oid, path, stack))
            elif stack.has_rules and entry.is_regular_file and entry.oid not in self._seen_files:
                pointer = self._pointer(entry.oid) if lfs.is_tracked(stack.attributes_of(path)) else None
                if pointer:
                    yield pointer, path

    def _stack_in(self, tree: Tree, directory: Path, outer_stack: RuleStack) -> RuleStack:
        oid = _file_in(tree, attributes.FILE_NAME)
        key = outer_stack.vocabulary, oid
        if key not in self._rule_files:
            self._rule_files[key] = RuleFile(self._read(oid), outer_stack.vocabulary)
        return outer_stack.with_file(directory, self._rule_files[key])

    def _pointer(self, oid: bytes) -> Pointer | None:
        self._seen_files.add(oid)
        return _read_pointer(oid, self._packs)

    def _tree(self, oid: bytes) -> Tree:
        return Tree(self._read(oid), self._format)

    def _read(self, oid: bytes) -> bytes:
        """An object's content. No oid gives none."""
        return self._packs.read(oid, self._bytes_max)[1] if oid else b""


def _file_in(tree: Tree, name: bytes) -> bytes:
    """The oid of a tree's regular file of this name, or nothing."""
    entry = tree.get(name)
    return entry.oid if entry and entry.is_regular_file else b""
