"""Find the attributes of paths in one tree, by reading the `.gitattributes` files on the way to them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.git import attributes
from ravenna.git.attributes import Attributes, RuleFile, RuleStack, Vocabulary
from ravenna.git.trees import Path
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.units import KIB, MIB

_DIRECTORIES_MAX = 1024  # that one `TreeAttributes` remembers
_PARSED_BYTES_MAX = 64 * MIB
_PARSED_GROWTH = 32  # A parsed file takes at most about this many times the memory of its content.
# The cost of work, as `ObjectGraph.compute` weighs it. Compiling patterns is slow.
_PARSING_WEIGHT = 512  # for each byte
_LOOKUP_WEIGHT_BYTES = 1 * KIB
_WILDCARD_WEIGHT_BYTES = 128

# These are keyed by content, and so can serve every repository. Nearly every commit has its parent's files.
_vocabularies: LruCache[tuple[frozenset[bytes], bytes], Vocabulary] = LruCache.of_bytes(
    _PARSED_BYTES_MAX // 2
)
_rule_files: LruCache[tuple[frozenset[bytes], bytes], RuleFile] = LruCache.of_bytes(
    _PARSED_BYTES_MAX, items_min=2
)


def forget_rule_files() -> None:
    """Drop all the `.gitattributes` files that are kept parsed."""
    _vocabularies.clear()
    _rule_files.clear()


class _Directory(NamedTuple):
    """A directory of the tree, or a path at which one could be."""

    tree: bytes  # the empty tree if there is no such directory
    stack: RuleStack


class TreeAttributes:
    """The `wanted` attributes of the paths in one tree, as a checkout of that tree would have them.

    A path need not exist. Each method raises `TooLarge` as `objects` does, and `LimitExceeded`.
    """

    def __init__(self, objects: ObjectGraph, root_tree: bytes, wanted: frozenset[bytes]) -> None:
        self._objects = objects
        self._root_tree = root_tree
        self._wanted = wanted
        self._root: _Directory | None = None
        self._directories: LruCache[Path, _Directory] = LruCache(_DIRECTORIES_MAX)

    async def of(self, path: Path, is_directory: bool = False) -> Attributes:
        """Return the attributes of a path."""
        stack = await self.stack_for(path[:-1])
        weight_bytes = _LOOKUP_WEIGHT_BYTES + _WILDCARD_WEIGHT_BYTES * stack.wildcard_count
        return await self._objects.reader.meter.run(weight_bytes, stack.attributes_of, path, is_directory)

    async def stack_for(self, directory: Path) -> RuleStack:
        """Return the rules that hold for the entries of a directory."""
        depth = len(directory)
        while depth and directory[:depth] not in self._directories:
            depth -= 1
        current = self._directories.get(directory[:depth]) or await self._read_root()
        for end in range(depth + 1, len(directory) + 1):
            current = await self._read_subdirectory(current, directory[:end])
            self._directories.put(directory[:end], current)
        return current.stack

    async def flattened(
        self, directories: Iterable[Path], translate: Callable[[bytes], bytes] = bytes
    ) -> bytes:
        """Return the rules for the entries of these directories as one file for C git. See `flatten`."""
        meter = self._objects.reader.meter
        stacks = []
        for directory in sorted(set(directories)):
            stacks.append(await self.stack_for(directory))
            if meter.ends_turn(_LOOKUP_WEIGHT_BYTES):
                await meter.next_turn()
        rule_count = sum(len(file.rules) for stack in stacks for _, file in stack.files)
        return await meter.run(_LOOKUP_WEIGHT_BYTES * rule_count, attributes.flatten, stacks, translate)

    async def _read_root(self) -> _Directory:
        if not self._root:
            content = await self._file_in(self._root_tree)
            vocabulary = _vocabularies.get((self._wanted, content))
            if not vocabulary:
                weight_bytes = _PARSING_WEIGHT * len(content)
                vocabulary = await self._objects.compute(weight_bytes, Vocabulary, self._wanted, content)
                _vocabularies.put((self._wanted, content), vocabulary, _PARSED_GROWTH * len(content))
            self._root = _Directory(self._root_tree, await self._pushed(RuleStack(vocabulary), (), content))
        return self._root

    async def _read_subdirectory(self, parent: _Directory, path: Path) -> _Directory:
        parent_tree = await self._objects.tree(parent.tree)
        tree = self._objects.subtree_or_empty(parent_tree.get(path[-1]))
        return _Directory(tree, await self._pushed(parent.stack, path, await self._file_in(tree)))

    async def _file_in(self, tree: bytes) -> bytes:
        """Return the content of a tree's `.gitattributes`, if it has one. Git follows no symlink to it."""
        entry = (await self._objects.tree(tree)).get(attributes.FILE_NAME)
        if not entry or not entry.is_regular_file:
            return b""
        return await self._objects.read(entry.oid)

    async def _pushed(self, stack: RuleStack, directory: Path, content: bytes) -> RuleStack:
        """Return a stack with the rules of one more file on top."""
        if not content:
            return stack
        key = stack.vocabulary.names, content
        file = _rule_files.get(key)
        if not file:
            weight_bytes = _PARSING_WEIGHT * len(content)
            file = await self._objects.compute(weight_bytes, RuleFile, content, stack.vocabulary)
            _rule_files.put(key, file, _PARSED_GROWTH * len(content))
        return stack.with_file(directory, file)
