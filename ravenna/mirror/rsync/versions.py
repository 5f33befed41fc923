"""An rsync mirror's refs on the server: the version that is served, those that are kept, and staged batches.

Main is the served version. A version is a commit with no parent, so that dropping it frees its files, and
each one that is kept has a numbered ref. The staging ref is a chain of commits, one for each batch that has
been stored for the next version. Such a commit's tree links to all of the batch's objects under made-up
names, and has a file `index` that says which paths they belong to.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from ravenna.client import Repository
from ravenna.errors import Aborted, AlreadyExists, FailedPrecondition, PermissionDenied
from ravenna.git import mirror_manifest
from ravenna.git.commits import CommitText, Person
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, SHA1, TREE
from ravenna.git.mirror_manifest import Record
from ravenna.git.receive import Command
from ravenna.git.refnames import BRANCHES, KEPT_VERSIONS, MIRROR
from ravenna.git.trees import DIRECTORY, FILE
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination
from ravenna.mirror.job import batches
from ravenna.mirror.rsync.inventory import LocatedRecord
from ravenna.mirror.rsync.packing import PackBuilder

_MANIFESTS_PER_CALL = 500
_MANIFEST_BYTES_PER_CALL = Limits.api.api_response_bytes_max // 2

_MAIN = BRANCHES + b"main"
_STAGING = MIRROR + b"rsync/staging"
_VERSION_REF = re.compile(rb"%s([0-9]{1,18})" % KEPT_VERSIONS)
_INDEX = b"index"


class Versions:
    """Reads and updates a mirror's refs, for the length of one round. Its first push creates the repository.

    Every update expects the refs to be as this round last saw them. So of two syncs that run at once, one
    gets `Aborted`.
    """

    def __init__(self, destination: Destination) -> None:
        self.notes: list[str] = []  # for the user
        self._destination = destination
        self._client = destination.client
        self._name = destination.name
        repository = destination.find()
        self._repository = repository
        self.format = FORMATS[repository.object_format] if repository else SHA1

        refs = destination.refs([_MAIN, _STAGING, KEPT_VERSIONS + b"*"]) if repository else {}
        self.main = refs[_MAIN].oid if _MAIN in refs else b""  # the served version, if there is one
        self._staging = refs[_STAGING].oid if _STAGING in refs else b""
        self._kept: dict[int, bytes] = {}  # commits, by the number of the version
        for name, ref in refs.items():
            match = _VERSION_REF.fullmatch(name)
            if match:
                self._kept[int(match[1])] = ref.oid
        if repository and repository.refs and not self._is_a_mirror():
            raise FailedPrecondition(
                f"{self._name} has refs, and its main is not a version of an rsync mirror; use another name"
            )

    def _is_a_mirror(self) -> bool:
        """Whether main is a version, so that replacing it loses nobody's work."""
        if not self.main:
            return False
        if self.main in self._kept.values():
            return True
        # A fork of a mirror has its main, and none of its numbered refs.
        commit = next(iter(self._client.log(self._name, self.main.hex(), page_size=1)))
        [file] = self._client.read_files(self._name, commit.oid, [mirror_manifest.NAME]).files
        return not commit.parents and mirror_manifest.is_readable(file.content)

    def manifests(self, directories: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, bytes]]:
        """Yield directories of the served version with their manifests, given those manifests' sizes."""
        for batch in batches(directories, lambda row: row[1], _MANIFESTS_PER_CALL, _MANIFEST_BYTES_PER_CALL):
            yield from self._read_manifests([path for path, _ in batch])

    def _read_manifests(self, directories: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        paths = [_stored_path(directory + b"/") + mirror_manifest.NAME for directory in directories]
        files = self._client.read_files(self._name, self.main.hex(), paths).files
        for directory, file in zip(directories, files, strict=True):
            if not mirror_manifest.is_readable(file.content):
                raise FailedPrecondition(f"{self._name} was synced by a newer release; upgrade Ravenna")
            yield directory, file.content

    def served_content(self, path: bytes) -> Iterator[bytes]:
        """Stream a file of the served version."""
        return self._client.stream_file(self._name, self.main.hex(), _stored_path(path))

    def staged(self) -> Iterator[LocatedRecord]:
        """The files that earlier syncs have stored and not published."""
        if not self._staging:
            return
        for commit in self._client.log(self._name, self._staging.hex()):
            yield from _decode_index(self._client.read_file(self._name, commit.oid, _INDEX))

    def stage(self, pack: PackBuilder, files: Sequence[LocatedRecord] = ()) -> None:
        """Store a pack's objects without serving them. Until the next `publish`, `staged` gives the files."""
        # A file that the pack leaves out, since the server has it, must be kept from collection too.
        object_types = {record.oid: BLOB for _, record in files} | pack.object_types
        rows = []
        for number, (oid, object_type) in enumerate(object_types.items()):
            mode = DIRECTORY if object_type == TREE else FILE
            rows.append(b"%s %08x\0%s" % (mode, number, oid))  # These names are in Git's order as they come.
        rows.append(b"%s %s\0%s" % (FILE, _INDEX, pack.add(BLOB, _encode_index(files))))

        tree = pack.add(TREE, b"".join(rows))
        parents = [self._staging] if self._staging else []
        commit = pack.add(COMMIT, _encode_commit(tree, parents, b"Staged\n"))
        self._push([Command(_STAGING, self._staging, commit)], pack)
        self._staging = commit

    def publish(self, pack: PackBuilder, tree: bytes | None, message: bytes, keep: int) -> None:
        """In one atomic push, serve `tree` as a new version, and drop the staging ref and old versions.

        The newest `keep` versions stay. With no tree it only drops, and if nothing is to go, writes nothing.
        """
        commands = []
        kept = dict(self._kept)
        main = self.main
        if tree:
            main = pack.add(COMMIT, _encode_commit(tree, [], message, mirror_manifest.FIELD))
            number = max(kept, default=0) + 1
            kept[number] = main
            commands.append(Command(_MAIN, self.main, main))
            commands.append(Command(_version_ref(number), b"", main))
        for number in sorted(kept)[:-keep]:
            is_still_served = not tree and kept[number] == main
            if not is_still_served:
                commands.append(Command(_version_ref(number), kept[number], b""))
        if self._staging:
            commands.append(Command(_STAGING, self._staging, b""))
        if commands:
            self._push(commands, pack)
        self.main = main

    def _push(self, commands: Sequence[Command], pack: PackBuilder) -> None:
        if not self._repository:
            self._repository = self._create()
        elif self._repository.retain_seconds and not self.main:
            # It was created by hand. A mirror's retention is zero, so that a dropped version frees its space.
            try:
                self._client.set_retention(self._name, 0)
            except PermissionDenied:
                self.notes.append(
                    f"dropped versions take space until: ravenna repo set-retention {self._name} 0s"
                )
            self._repository.retain_seconds = 0  # Either way, it is tried only once in a round.
        try:
            self._destination.push(commands, self.format, pack.chunks())
        except Aborted:
            raise self._lost_race() from None

    def _create(self) -> Repository:
        try:
            return self._destination.create("main", retain_seconds=0)
        except AlreadyExists:
            raise self._lost_race() from None

    def _lost_race(self) -> Aborted:
        return Aborted(f"another sync of {self._name} is running, and this one gives way")


def _version_ref(number: int) -> bytes:
    return KEPT_VERSIONS + b"%d" % number


def _stored_path(path: bytes) -> bytes:
    """An upstream's path as it is in the trees, with the names that Git refuses escaped."""
    return b"/".join(mirror_manifest.stored_name(name) if name else b"" for name in path.split(b"/"))


def _encode_index(files: Iterable[LocatedRecord]) -> bytes:
    """For each directory: two NULs, a slash and its path, a NUL, and a manifest of its staged files."""
    by_directory: dict[bytes, list[Record]] = {}
    for directory, record in files:
        by_directory.setdefault(directory, []).append(record)
    return b"".join(
        b"\0\0/%s\0%s" % (directory, mirror_manifest.encode(records))
        for directory, records in by_directory.items()
    )


def _decode_index(index: bytes) -> Iterator[LocatedRecord]:
    for part in index.split(b"\0\0")[1:]:
        directory, _, records = part.removeprefix(b"/").partition(b"\0")
        for record in mirror_manifest.decode(records):
            yield directory, record


def _encode_commit(
    tree: bytes, parents: Sequence[bytes], message: bytes, *fields: tuple[bytes, bytes]
) -> bytes:
    person = Person(b"ravenna mirror", b"noreply@ravenna.invalid", datetime.now(UTC))
    return CommitText([(b"author", person.encode()), *fields], message).encode_onto(tree, parents, person)
