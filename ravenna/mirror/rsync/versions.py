"""A mirror's refs on the server: the version that is served, those that are kept, and the staged batches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from ravenna.client import Repository
from ravenna.errors import Aborted, AlreadyExists, FailedPrecondition, PermissionDenied
from ravenna.git import manifest
from ravenna.git.commits import CommitText, Person
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, SHA1, TREE
from ravenna.git.manifest import Record
from ravenna.git.receive import Command
from ravenna.git.refnames import BRANCHES, KEPT_VERSIONS, MIRROR
from ravenna.git.trees import FILE, FOLDER
from ravenna.mirror.destination import Destination
from ravenna.mirror.rsync.packing import Pack

MAIN = BRANCHES + b"main"
STAGING = MIRROR + b"rsync/staging"
VERSIONS = KEPT_VERSIONS

_INDEX = b"index"
_NUMBERED = re.compile(rb"%s([0-9]{1,18})" % VERSIONS)


class Versions:
    """Every update expects the refs to be as this sync last saw them. So of two rivals, one is refused."""

    def __init__(self, destination: Destination) -> None:
        self.notes: list[str] = []
        self._destination = destination
        self._client, self._name = destination.client, destination.name
        self._repository = repository = destination.find()
        self.format = FORMATS[repository.object_format] if repository else SHA1
        refs = destination.refs([MAIN, STAGING, VERSIONS + b"*"]) if repository else {}
        self.main, self._staging = (refs[name].oid if name in refs else b"" for name in (MAIN, STAGING))
        self._kept = {
            int(match[1]): ref.oid for name, ref in refs.items() if (match := _NUMBERED.fullmatch(name))
        }
        if repository and repository.refs and not self._is_a_mirror():
            raise FailedPrecondition(
                f"{self._name} has refs, and its main is not a version of an rsync mirror; use another name"
            )

    def _is_a_mirror(self) -> bool:
        """A fork of one has its main, and no record of its versions."""
        if not self.main or self.main in self._kept.values():
            return bool(self.main)
        commit = next(iter(self._client.log(self._name, self.main.hex(), page_size=1)))
        [file] = self._client.read_files(self._name, commit.oid, [manifest.NAME]).files
        return not commit.parents and manifest.is_readable(file.content)

    def manifests(self, folders: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Of the version that is served."""
        paths = [stored_path(folder + b"/") + manifest.NAME for folder in folders]
        files = self._client.read_files(self._name, self.main.hex(), paths).files
        for folder, file in zip(folders, files, strict=True):
            if not manifest.is_readable(file.content):
                raise FailedPrecondition(f"{self._name} was synced by a newer release; upgrade Ravenna")
            yield folder, file.content

    def old_content(self, path: bytes) -> Iterator[bytes]:
        return self._client.stream_file(self._name, self.main.hex(), stored_path(path))

    def staged(self) -> Iterator[tuple[bytes, Record]]:
        """The files that earlier syncs have stored and not published, each with its folder."""
        for commit in self._client.log(self._name, self._staging.hex()) if self._staging else ():
            for part in self._client.read_file(self._name, commit.oid, _INDEX).split(b"\0\0")[1:]:
                folder, _, records = part.partition(b"\0")
                yield from ((folder[1:], record) for record in manifest.decode(records))

    def stage(self, pack: Pack, files: Iterable[tuple[bytes, Record]] = ()) -> None:
        """Store the objects, under a commit that links to them all."""
        by_folder: dict[bytes, list[Record]] = {}
        for folder, record in files:
            by_folder.setdefault(folder, []).append(record)
        oids = {record.oid: BLOB for records in by_folder.values() for record in records} | pack.kinds
        index = b"".join(b"\0\0/%s\0%s" % (folder, manifest.encode(rs)) for folder, rs in by_folder.items())
        rows = [
            b"%s %08x\0%s" % (FOLDER if kind == TREE else FILE, n, oid)
            for n, (oid, kind) in enumerate(oids.items())
        ]
        rows.append(b"%s %s\0%s" % (FILE, _INDEX, pack.add(BLOB, index)))
        parents = [self._staging] if self._staging else []
        commit = pack.add(COMMIT, _commit(pack.add(TREE, b"".join(rows)), parents, b"Staged\n"))
        self._push([Command(STAGING, self._staging, commit)], pack)
        self._staging = commit

    def publish(self, pack: Pack, root: bytes | None, message: bytes, keep: int) -> None:
        """`root` is the new version's tree. With none, it only drops what is not to be kept."""
        commands, kept, main = [], dict(self._kept), self.main
        if root:
            main = pack.add(COMMIT, _commit(root, [], message, manifest.FIELD))
            kept[number := max(kept, default=0) + 1] = main
            commands += [Command(MAIN, self.main, main), Command(VERSIONS + b"%d" % number, b"", main)]
        dropped = [number for number in sorted(kept)[:-keep] if kept[number] != main or root]
        commands += [Command(VERSIONS + b"%d" % number, kept[number], b"") for number in dropped]
        commands += [Command(STAGING, self._staging, b"")] if self._staging else []
        if commands:
            self._push(commands, pack)
        self.main = main

    def _push(self, commands: Sequence[Command], pack: Pack) -> None:
        if not self._repository:
            self._repository = self._create()
        elif self._repository.retain_seconds and not self.main:
            try:
                self._client.set_retention(self._name, 0)
            except PermissionDenied:
                self.notes.append(
                    f"dropped versions take space until: ravenna repo set-retention {self._name} 0s"
                )
            self._repository.retain_seconds = 0
        try:
            self._destination.push(commands, self.format, pack.chunks())
        except Aborted:
            raise self._outrun() from None

    def _create(self) -> Repository:
        try:
            return self._destination.create("main", retain_seconds=0)
        except AlreadyExists:
            raise self._outrun() from None

    def _outrun(self) -> Aborted:
        return Aborted(f"another sync of {self._name} is running, and this one gives way")


def stored_path(path: bytes) -> bytes:
    return b"/".join(name and manifest.stored_name(name) for name in path.split(b"/"))


def _commit(tree: bytes, parents: Sequence[bytes], message: bytes, *fields: tuple[bytes, bytes]) -> bytes:
    person = Person(b"ravenna mirror", b"noreply@ravenna.invalid", datetime.now(UTC))
    return CommitText([(b"author", person.encode()), *fields], message).placed(tree, parents, person)
