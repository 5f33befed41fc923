"""Read what `git merge-tree -z --messages` prints. Pure."""

from itertools import islice
from typing import NamedTuple

from ravenna.git.trees import Path, TreeEntry
from ravenna.replica.land.result import BINARY, CONTENT, ConflictingFile

_CONFLICT_PREFIX = b"CONFLICT"
_OTHER_PATHS_MAX = 4


class MergeOutput(NamedTuple):
    """The result of a merge by git."""

    tree: bytes  # Its conflicting files have conflict markers.
    conflicts: list[ConflictingFile]
    directories: set[Path]  # of the files that both sides changed, under their final names

    @classmethod
    def parse(cls, output: bytes) -> "MergeOutput":
        """Read the tree, the conflicting files' stages, an empty field, and the messages.

        A NUL ends each field.
        """
        fields = iter(output.split(b"\0")[:-1])
        tree = bytes.fromhex(next(fields).decode())
        stages: dict[bytes, list[TreeEntry | None]] = {}
        for field in iter(lambda: next(fields, b""), b""):  # "MODE OID STAGE\tPATH"
            info, _, path = field.partition(b"\t")
            mode, oid, stage = info.split()
            entries = stages.setdefault(path, [None, None, None])
            entries[int(stage) - 1] = TreeEntry(mode, bytes.fromhex(oid.decode()))

        directories = set()
        kinds: dict[bytes, list[str]] = {}
        related: dict[bytes, list[bytes]] = {}
        for path_count in fields:  # A message is a count, so many paths, its type and its text.
            paths = list(islice(fields, int(path_count)))
            message_type = next(fields, b"")
            next(fields, b"")
            directories |= {tuple(path.split(b"/")[:-1]) for path in paths}
            if not message_type.startswith(_CONFLICT_PREFIX):
                continue
            if not any(path in stages for path in paths):  # A conflict of directories may stage nothing.
                stages[paths[0]] = [None, None, None]
            for path in paths:
                kinds.setdefault(path, []).append(message_type.partition(b"(")[2].rstrip(b")").decode())
                related.setdefault(path, []).extend(
                    other for other in paths[:_OTHER_PATHS_MAX] if other != path
                )

        conflicts = []
        for path, (base, ours, theirs) in stages.items():
            kind = _kind_of(kinds.get(path, []), has_base=base is not None)
            other_paths = related.get(path, [])[:_OTHER_PATHS_MAX]
            conflicts.append(ConflictingFile(path, kind, base, ours, theirs, other_paths))
        return cls(tree, conflicts, directories)


def _kind_of(message_types: list[str], has_base: bool) -> str:
    """Choose the word for a conflict. Git's type "contents" comes beside any that says more."""
    specific = [kind for kind in message_types if kind != "contents"]
    if specific:
        return BINARY if BINARY in specific else specific[0]
    return CONTENT if has_base else "add/add"
