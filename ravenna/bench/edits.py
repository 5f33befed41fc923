"""One agent's edits to a project, as the requests that `git push` would send for them. Pure."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from ravenna.bench import text
from ravenna.bench.deltas import Splice, Version, encode_change
from ravenna.bench.packs import ZERO, Pack
from ravenna.git.hashes import BLOB, TREE

FILES_MAX = 3  # that a push changes, unless the user says otherwise
GIT_CAPABILITIES = " report-status-v2 side-band-64k quiet object-format=sha1 agent=git/2.39.5"
ROOT = b""  # the path of the root directory

_FILES_OF_AN_AGENT = 12  # Each agent keeps editing the same few files.
_OID_BYTES = 20


class Slot(NamedTuple):
    """Where a tree holds the id of one of its children. Edits only replace ids, so this never moves."""

    directory: bytes
    offset: int  # in the content of that directory's tree


@dataclass(frozen=True)
class Checkout:
    """The files of a commit that agents may edit, and the directories above them.

    A directory's path ends with a slash, except that of the root, which is empty. So paths sort in
    the order in which git walks them.
    """

    commit: str
    files: Sequence[bytes]
    versions: Mapping[bytes, Version]  # by path, of files and of directories
    slots: Mapping[bytes, Slot]  # by the path of the child


def capabilities_for(advertisement: bytes) -> str:
    """The capabilities that git would ask of a server: those of its own that the server offers."""
    offers = advertisement.partition(b"\0")[2].partition(b"\n")[0].decode(errors="replace")
    offered = {offer.partition("=")[0] for offer in offers.split()}
    asked = [name for name in GIT_CAPABILITIES.split() if name.partition("=")[0] in offered]
    if "report-status-v2" not in offered:
        asked.insert(0, "report-status")
    return " " + " ".join(asked)


def pushes(
    checkout: Checkout, ref: str, files_max: int = FILES_MAX, capabilities: str = GIT_CAPABILITIES
) -> Iterator[bytes]:
    """Yield the bodies of pushes without end. Each moves the ref on by a commit that edits a few files."""
    randomness = random.Random(ref)
    own_files = randomness.sample(checkout.files, min(_FILES_OF_AN_AGENT, len(checkout.files)))
    files_max = min(files_max, len(own_files))
    edited: dict[bytes, Version] = {}  # All agents share the checkout, so it is never changed.
    old_tip = ZERO
    parent = checkout.commit
    for serial in count(1):
        chosen = randomness.sample(own_files, randomness.randint(1, files_max))
        entries = _edit(checkout, edited, chosen, randomness)
        pack = Pack()
        tip = pack.commit(edited[ROOT].oid, parent, serial)
        pack.entries += entries
        yield pack.request(ref, old_tip, tip, capabilities)
        old_tip = tip
        parent = tip


def _edit(
    checkout: Checkout, edited: dict[bytes, Version], files: list[bytes], randomness: random.Random
) -> list[bytes]:
    """Put new versions of the files and their directories in `edited`. Returns their pack entries."""
    entries: dict[bytes, bytes] = {}
    new_ids = defaultdict[bytes, list[Splice]](list)  # of the directories that are yet to be rewritten

    def change(path: bytes, object_type: int, old: Version, splices: list[Splice]) -> None:
        new, entry = encode_change(object_type, old, splices)
        entries[path] = entry
        edited[path] = new
        if path != ROOT:
            directory, offset = checkout.slots[path]
            new_ids[directory].append((offset, offset + _OID_BYTES, new.oid))

    for path in files:
        old = edited.get(path) or checkout.versions[path]
        change(path, BLOB, old, [text.replace_lines(randomness, old.content)])
    while new_ids:
        path = max(new_ids)  # A directory sorts after its parent, and so is rewritten first.
        old = edited.get(path) or checkout.versions[path]
        change(path, TREE, old, sorted(new_ids.pop(path)))
    return [entries[path] for path in sorted(entries)]
