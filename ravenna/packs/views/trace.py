"""Traces: the record of what some runs of C git have read in a view. `traced_reads.py` checks it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ravenna.git.hashes import ObjectFormat

# Git adds a line of "TIME ... PACK OFFSET" to the file that this names, for each object that it unpacks.
_VARIABLE = "GIT_TRACE_PACK_ACCESS"


@dataclass
class Trace:
    """What git has unpacked, and what it was asked, from which follows what else it may have looked at."""

    path: Path | None  # None if all packs are to be read through instead
    # Set this if git may look for renames or binary files. It goes by sizes, and unpacks only some files.
    compares_files: bool = False
    own_packs: list[str] = field(default_factory=list)  # the paths of those that git is given beside the view
    _requests: list[bytes] = field(default_factory=list)

    def start(self) -> None:
        """Write one empty line, to tell a run that reads nothing from one on a full disk. Blocks."""
        if self.path:
            with suppress(OSError):
                self.path.write_bytes(b"\n")

    def environment(self, arguments: Sequence[str], stdin: bytes = b"") -> dict[str, str]:
        """Note a command that is about to run, and return the variables that have git trace it."""
        if not self.path:
            return {}
        self._requests += [os.fsencode(" ".join(arguments)), stdin]
        return {_VARIABLE: str(self.path)}

    def named_oids(self, format: ObjectFormat) -> set[bytes]:
        """The objects that git was asked about. It looks up their types, and may then unpack nothing."""
        in_hex = re.compile(rb"\b[0-9a-f]{%d}\b" % (2 * format.oid_bytes))
        return {
            bytes.fromhex(match[0].decode()) for text in self._requests for match in in_hex.finditer(text)
        }

    def unpacked(self, pack_paths: Iterable[str], bytes_max: int) -> dict[str, set[int]] | None:
        """The offsets of the entries that git has unpacked, by the path of their pack. Blocks.

        None means that the trace is over `bytes_max`, or cannot be relied on.
        """
        assert self.path
        paths_by_name = {os.fsencode(os.path.basename(path)): path for path in (*pack_paths, *self.own_packs)}
        offsets_by_path: defaultdict[str, set[int]] = defaultdict(set)
        with suppress(OSError, ValueError, KeyError), self.path.open("rb") as file:
            text = file.read(bytes_max + 1)
            if len(text) > bytes_max or not text.endswith(b"\n"):  # A full disk cuts it short.
                return None
            for line in text.split(b"\n")[1:-1]:
                start, _, offset = line.rpartition(b" ")
                _, _, name = start.rpartition(b"/")
                offsets_by_path[paths_by_name[name]].add(int(offset))
            return offsets_by_path
        return None
