"""List folders, and read files."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress

from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, show
from ravenna.git.entries import TooLarge
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, SUBMODULE, SYMLINK, Path, TreeEntry, join, sort_key
from ravenna.packs.reader import ObjectReader
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.replica.graph.objects import BUDGET, ObjectGraph

KINDS = {FILE: "file", EXECUTABLE: "file", SYMLINK: "symlink", FOLDER: "folder", SUBMODULE: "submodule"}
_TURN_FOLDERS = 256


def mode_text(mode: bytes) -> str:
    return mode.decode().zfill(6)


def describe_entry(path: Path, item: TreeEntry) -> api.TreeEntry:
    return api.TreeEntry(
        path=to_text(join(path)), kind=KINDS[item.mode], mode=mode_text(item.mode), oid=item.oid.hex()
    )


def no_such(path: Path) -> NotFound:
    return NotFound(f"there is no path '{show(join(path))}' in that revision")


async def walk(
    objects: ObjectGraph, tree: bytes, recursive: bool, after: Path
) -> AsyncGenerator[tuple[Path, TreeEntry], None]:
    """In Git's order. The last name of `after` is a sort key."""

    async def enter(oid: bytes, path: Path) -> tuple[Path, Iterator[tuple[bytes, TreeEntry]]]:
        rest = after[len(path) :] if after[: len(path)] == path else ()
        start = b"" if not rest else rest[0] + b"\0" if len(rest) == 1 else sort_key(rest[0], FOLDER)
        return path, (await objects.tree(oid)).after(start)

    stack, folders = [await enter(tree, ())], 0
    while stack:
        path, pending = stack[-1]
        if not (entry := next(pending, None)):
            stack.pop()
        elif recursive and entry[1].mode == FOLDER:
            if (folders := folders + 1) > BUDGET.objects:  # A few trees can nest to billions of folders.
                raise TooLarge
            if not folders % _TURN_FOLDERS:
                await asyncio.sleep(0)
            stack.append(await enter(entry[1].oid, (*path, entry[0])))
        else:
            yield (*path, entry[0]), entry[1]


async def check_diff_size(
    objects: ObjectGraph, roots: Sequence[bytes], paths: Sequence[Path], paths_max: int
) -> None:
    """A few trees can nest to billions of paths."""
    pending = [[await objects.find(root, path) for root in roots] for path in paths]
    for count in itertools.count(1):
        if not pending:
            return
        oids = [item.oid if item and item.mode == FOLDER else objects.empty_tree for item in pending.pop()]
        old, new = [await objects.tree(oid) for oid in oids]
        changed = await objects.heavy(64 * (len(old) + len(new)), old.names_changed_in, new)
        if (paths_max := paths_max - len(changed)) < 0:
            raise LimitExceeded("the diff has too many paths; narrow it to some folders")
        pending += ([old.get(name), new.get(name)] for name in changed & (old.folders | new.folders))
        if not count % _TURN_FOLDERS:
            await asyncio.sleep(0)


async def sizes_of(reader: ObjectReader, oids: Sequence[bytes]) -> dict[bytes, int]:
    sizes: dict[bytes, int] = {}

    async def measure(oid: bytes) -> None:
        sizes[oid] = await reader.size(oid)

    await reader.for_each(dict.fromkeys(oids), measure)
    return sizes


async def describe_files(objects: ObjectGraph, root: bytes, paths: Sequence[Path]) -> list[api.File]:
    items = [await objects.find(root, path) for path in paths]
    for path, item in zip(paths, items, strict=True):
        if item and item.mode in (FOLDER, SUBMODULE):
            raise InvalidArgument(f"'{show(join(path))}' is a {KINDS[item.mode]}, and not a file")
    sizes = await sizes_of(objects.reader, [item.oid for item in items if item])
    return [
        api.File(
            path=to_text(join(path)), mode=mode_text(item.mode), oid=item.oid.hex(), size=sizes[item.oid]
        )
        if item
        else api.File(path=to_text(join(path)), missing=True)
        for path, item in zip(paths, items, strict=True)
    ]


async def fill(files: Sequence[api.File], reader: ObjectReader, bytes_max: int, as_text: bool) -> None:
    """Give the files their contents, as far as there is room."""
    contents: dict[bytes, bytes] = {}

    async def read(oid: bytes) -> None:
        with suppress(TooLarge):  # It is a delta of a large file.
            contents[oid] = (await reader.read(oid))[1]

    bytes_max -= sum(file.ByteSize() for file in files) // 2
    for file in files:
        file.omitted = file.size > max(bytes_max, 0)
        bytes_max -= 0 if file.omitted else file.size
    wanted = [file for file in files if not (file.missing or file.omitted)]
    await reader.for_each(dict.fromkeys(bytes.fromhex(file.oid) for file in wanted), read)
    for file in wanted:
        if (content := contents.get(bytes.fromhex(file.oid))) is None:
            file.omitted = True
            continue
        file.content = content
        if as_text:
            with suppress(UnicodeDecodeError):
                file.text = content.decode()
