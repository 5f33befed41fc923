"""Walk trees and read files in process, for the Contents service."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, show
from ravenna.git.entries import TooLarge
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, SUBMODULE, SYMLINK, Path, TreeEntry, join, sort_key
from ravenna.packs.read.reader import ObjectReader
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.replica.graph.objects import READ_BUDGET, TREE_ENTRY_WEIGHT_BYTES, ObjectGraph

# What the API calls the entries of each mode.
ENTRY_TYPE_NAMES = {
    FILE: "file",
    EXECUTABLE: "file",
    SYMLINK: "symlink",
    DIRECTORY: "folder",
    SUBMODULE: "submodule",
}

_TREES_PER_TURN = 256  # of the event loop
_NAMES_PER_COUNTED_PATH = 16  # A deep path takes more memory, so it counts as several.


class ListedEntry(NamedTuple):
    """An entry on a page of a tree: as it is stored, and as the response has it."""

    stored: TreeEntry
    described: api.TreeEntry


def mode_text(mode: bytes) -> str:
    """Spell a mode as `git ls-tree` does, with six digits. A tree stores that of a directory with five."""
    return mode.decode().zfill(6)


def describe_entry(path: Path, entry: TreeEntry) -> api.TreeEntry:
    """Describe a tree entry for the API, without its size."""
    return api.TreeEntry(
        path=to_text(join(path)),
        kind=ENTRY_TYPE_NAMES[entry.mode],
        mode=mode_text(entry.mode),
        oid=entry.oid.hex(),
    )


def no_such_path(path: Path) -> NotFound:
    """Return the error for a path that a revision does not have."""
    return NotFound(f"there is no path '{show(join(path))}' in that revision")


def position_of(path: Path, entry: TreeEntry) -> bytes:
    """Spell an entry's place in a walk for a page token: its path as `walk` takes it, joined by NULs."""
    return b"\0".join((*path[:-1], sort_key(path[-1], entry.mode)))


def parse_position(position: bytes) -> Path:
    """Return the path after which to resume a walk, from what `position_of` gave, or from nothing."""
    return tuple(position.split(b"\0")) if position else ()


async def walk(
    objects: ObjectGraph,
    tree: bytes,
    recursive: bool,
    after: Path,
    enters: Callable[[Path], Awaitable[bool]] | None = None,
) -> AsyncGenerator[tuple[Path, TreeEntry], None]:
    """Yield the entries of a tree with their paths, in Git's order.

    If `recursive`, each directory is replaced by what it holds. The walk resumes after the path `after`,
    unless that is empty. Its last name must be a sort key, since Git sorts a directory as "NAME/".
    A recursive walk leaves out each directory to which `enters` says no.
    """

    async def entries_of(oid: bytes, directory: Path) -> Iterator[tuple[bytes, TreeEntry]]:
        return (await objects.tree(oid)).entries_from(_first_sort_key(directory, after))

    # The directories that are open, each with the entries that are left in it.
    stack: list[tuple[Path, Iterator[tuple[bytes, TreeEntry]]]] = [((), await entries_of(tree, ()))]
    directory_count = 0
    while stack:
        directory, entries = stack[-1]
        next_entry = next(entries, None)
        if not next_entry:
            stack.pop()
            continue
        name, entry = next_entry
        path = (*directory, name)
        if not (recursive and entry.mode == DIRECTORY):
            yield path, entry
            continue
        # A few trees can nest to billions of directories. Those are cached, so the reader would not notice.
        directory_count += 1
        if directory_count > READ_BUDGET.objects:
            raise TooLarge
        if directory_count % _TREES_PER_TURN == 0:
            await asyncio.sleep(0)
        if not enters or await enters(path):
            stack.append((path, await entries_of(entry.oid, path)))


def _first_sort_key(directory: Path, after: Path) -> bytes:
    """Return the sort key at which to start in a directory, for a walk that resumes after a path."""
    depth = len(directory)
    if after[:depth] != directory or len(after) == depth:  # The earlier pages had nothing of it.
        return b""
    if len(after) == depth + 1:  # They ended at one of its entries, and this is the least key above that.
        return after[depth] + b"\0"
    return sort_key(after[depth], DIRECTORY)  # They ended inside this subdirectory.


async def changed_directories(
    objects: ObjectGraph, old_root: bytes, new_root: bytes, paths: Sequence[Path], paths_max: int
) -> list[Path]:
    """Return the directories that can hold a difference between two trees, at or below these paths.

    Raises `LimitExceeded` if too many entries differ. A few trees can nest to billions of paths, so this
    comes before git is asked for the diff.
    """
    directories = [path[:-1] for path in paths]
    pending = [
        (path, await objects.find(old_root, path), await objects.find(new_root, path)) for path in paths
    ]
    paths_left = paths_max
    while pending:
        directory, old_entry, new_entry = pending.pop()
        directories.append(directory)
        old = await objects.tree(objects.subtree_or_empty(old_entry))
        new = await objects.tree(objects.subtree_or_empty(new_entry))
        weight_bytes = TREE_ENTRY_WEIGHT_BYTES * (len(old) + len(new))
        changed_names = await objects.compute(weight_bytes, old.names_changed_in, new)
        paths_left -= len(changed_names) * (1 + len(directory) // _NAMES_PER_COUNTED_PATH)
        if paths_left < 0:
            raise LimitExceeded("the diff has too many paths; narrow it to some folders")
        for name in changed_names & (old.subdirectories | new.subdirectories):
            pending.append(((*directory, name), old.get(name), new.get(name)))
        if len(directories) % _TREES_PER_TURN == 0:
            await asyncio.sleep(0)
    return directories


async def sizes_of(reader: ObjectReader, oids: Sequence[bytes]) -> dict[bytes, int]:
    """Return the size in bytes of each object, reading several at once."""
    sizes: dict[bytes, int] = {}

    async def measure(oid: bytes) -> None:
        sizes[oid] = await reader.size(oid)

    await reader.for_each(dict.fromkeys(oids), measure)
    return sizes


async def fill_sizes(listed: Sequence[ListedEntry], reader: ObjectReader) -> None:
    """Give each listed file or symlink its size."""
    blobs = [stored.oid for stored, _ in listed if stored.mode not in (DIRECTORY, SUBMODULE)]
    sizes = await sizes_of(reader, blobs)
    for stored, described in listed:
        described.size = sizes.get(stored.oid, 0)


async def describe_file(objects: ObjectGraph, root: bytes, path: Path) -> api.File:
    """Like `describe_files` for one path, but raise `NotFound` if it does not exist."""
    [file] = await describe_files(objects, root, [path])
    if file.missing:
        raise no_such_path(path)
    return file


async def describe_files(objects: ObjectGraph, root: bytes, paths: Sequence[Path]) -> list[api.File]:
    """Describe the file at each path, without its content. One that does not exist is marked as missing.

    Raises `InvalidArgument` for a directory or a submodule.
    """
    entries = [await objects.find(root, path) for path in paths]
    for path, entry in zip(paths, entries, strict=True):
        if entry and entry.mode in (DIRECTORY, SUBMODULE):
            raise InvalidArgument(f"'{show(join(path))}' is a {ENTRY_TYPE_NAMES[entry.mode]}, and not a file")
    sizes = await sizes_of(objects.reader, [entry.oid for entry in entries if entry])
    files = []
    for path, entry in zip(paths, entries, strict=True):
        path_text = to_text(join(path))
        if entry:
            mode = mode_text(entry.mode)
            files.append(api.File(path=path_text, mode=mode, oid=entry.oid.hex(), size=sizes[entry.oid]))
        else:
            files.append(api.File(path=path_text, missing=True))
    return files


async def fill_contents(
    files: Sequence[api.File], reader: ObjectReader, bytes_max: int, as_text: bool
) -> None:
    """Give described files their contents, as far as `bytes_max` allows. The others are marked as omitted.

    With `as_text`, content that is valid UTF-8 is given as text.
    """
    bytes_left = bytes_max - sum(file.ByteSize() for file in files) // 2  # The descriptions take room too.
    for file in files:
        file.omitted = file.size > max(bytes_left, 0)
        if not file.omitted:
            bytes_left -= file.size
    wanted = [file for file in files if not file.missing and not file.omitted]

    contents: dict[bytes, bytes] = {}

    async def read(oid: bytes) -> None:
        with suppress(TooLarge):  # It is a delta of a large file.
            _, contents[oid] = await reader.read(oid)

    await reader.for_each(dict.fromkeys(bytes.fromhex(file.oid) for file in wanted), read)
    for file in wanted:
        content = contents.get(bytes.fromhex(file.oid))
        if content is None:
            file.omitted = True
            continue
        file.content = content
        if as_text:
            with suppress(UnicodeDecodeError):
                file.text = content.decode()  # The two fields are a `oneof`, so this clears the other.
