"""One round of `ravenna mirror sync` from an rsync upstream.

The upstream may be far larger than this machine's disk, and readers must never see half of an update. So:

1. List the upstream into the inventory, and compare that with the served version's manifests.
2. Fetch the changed files in batches. Each batch is *staged*, which means pushed under a ref that nothing
   serves, and is then deleted locally. An interrupted sync does not fetch those files again.
3. Keep from the served version whatever the upstream may not read, or has replaced by a banned file.
4. Build the trees and manifests, and move main to the new version in one atomic push.
"""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple, cast

from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Unavailable, show
from ravenna.git import attributes, checkout, mirror_manifest
from ravenna.git.hashes import BLOB, TREE
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, PATH_NAMES_MAX, SYMLINK, TreeEntry
from ravenna.layout import read_line
from ravenna.limits import Limits
from ravenna.mirror.job import Job, batches
from ravenna.mirror.rsync import messages, unreadable
from ravenna.mirror.rsync.inventory import Inventory, LocatedRecord, WantedFile
from ravenna.mirror.rsync.listing import Entry, clamp_seconds
from ravenna.mirror.rsync.packing import PackBuilder
from ravenna.mirror.rsync.upstream import Upstream
from ravenna.mirror.rsync.versions import Versions
from ravenna.units import MIB, size_text

_BATCH_FILES_MAX = 10_000
_BASIS_BYTES_MIN = 1 * MIB  # A smaller file is fetched whole, and not as a difference from its last version.
_READABLE_BYTES_MAX = Limits.fetch.read_object_bytes_max  # The server parses no larger tree or manifest.
_DIRECTORY_ENTRIES_MAX = _READABLE_BYTES_MAX // 64  # No manifest that fits has more.
# These two bound the trees and manifests in one push.
_TREE_PACK_BYTES_MAX = 16 * MIB
_TREE_PACK_OBJECTS_MAX = 100_000
_PATHS_NAMED_MAX = 100  # of those that have vanished, and of those that are unreadable
_SHORT_PATH_BYTES = 80  # Even with every byte escaped, such a path is short enough for a checkout.
_ROOT = b""


@dataclass(frozen=True)
class RsyncOptions:
    """The flags of `ravenna mirror sync` for an rsync upstream."""

    excludes: Sequence[str]  # rules, as in the file of rsync's --exclude-from
    password: str | None = field(repr=False)
    keep: int  # how many versions
    delta: bool  # Of a large file that has changed, only the difference is fetched.
    batch_bytes: int  # the disk that one batch may take


@dataclass
class Outcome:
    """What one round did. Its fields are the output of --json."""

    commit: str = ""  # of the version that is served afterwards
    changed: bool = False
    files: int = 0  # and symlinks, in that version
    fetched: int = 0
    received_bytes: int = 0
    vanished: int = 0  # files that were listed, and gone before they could be fetched
    unreadable: int = (
        0  # files and directories that the upstream may not read, but for rsync's temporary ones
    )
    banned: int = 0  # files whose content has been purged from the repository
    notes: list[str] = field(default_factory=list)


class _BuiltDirectory(NamedTuple):
    """The oids of the two objects that stand for a directory."""

    tree: bytes
    manifest: bytes


def sync(job: Job, options: RsyncOptions) -> Outcome:
    """Run one round. If it fails, the version that is served stays as it was."""
    with job.working_directory("rsync") as directory:
        # Each run has a new scratch directory: the rsync of a killed sync may still write to its own.
        for old in directory.glob("run-*"):
            shutil.rmtree(old, ignore_errors=True)
        scratch = directory / f"run-{os.urandom(4).hex()}"
        scratch.mkdir()
        try:
            if (directory / "LOCK").exists():  # Only `lock` was made, so case is ignored here.
                raise FailedPrecondition("--cache must be on a file system that tells upper case from lower")
            with closing(Inventory(scratch / "inventory")) as inventory:
                return _Round(job, options, scratch, inventory).run()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


class _Round:
    """The state of one round."""

    def __init__(self, job: Job, options: RsyncOptions, scratch: Path, inventory: Inventory) -> None:
        self._job = job
        self._options = options
        self._scratch = scratch
        self._inventory = inventory
        self._upstream = Upstream(job, scratch, options.excludes, options.password)
        self._versions = Versions(job.destination)
        self._outcome = Outcome()
        self._served_manifest = b""  # the oid of the served version's root manifest
        self._is_as_listed = True  # Every file has arrived, with the size and time that were listed.
        self._first_fault: RavennaError | None = None  # of the fetches that left a file out
        self._unreadable_directories: frozenset[bytes] = frozenset()
        self._banned_files: dict[bytes, bytes] = {}  # their oids, by path

    def run(self) -> Outcome:
        versions = self._versions
        outcome = self._outcome
        self._job.report("listing")
        # After a version that is just as it was listed, this file has the list's hash, the commit, and the
        # number of files. If the first two still hold, nothing has changed, and there is no need to compare.
        last_sync = self._scratch.with_name("last")
        with self._upstream.listing() as listing:
            digest = hashlib.file_digest(cast(BufferedReader, listing.file), "sha256").hexdigest()
            unchanged = re.fullmatch(f"{digest} {versions.main.hex()} ([0-9]+)", read_line(last_sync))
            self._unreadable_directories = listing.unreadable_directories
            if listing.unreadable_directories:  # In the list, such a directory looks like an empty one.
                self._is_as_listed = False
                unchanged = None
            if not unchanged:
                self._inventory.add(map(_checked, self._upstream.entries(listing)))
        if unchanged:
            outcome.files = int(unchanged[1])
            # There may still be versions to drop, if --keep has been lowered.
            versions.publish(PackBuilder(versions.format), tree=None, message=b"", keep=self._options.keep)
        else:
            self._make_version()
            summary = f"{digest} {versions.main.hex()} {outcome.files}"
            last_sync.write_text(summary if self._is_as_listed else "")
        outcome.commit = versions.main.hex()
        outcome.received_bytes = self._upstream.received_bytes
        outcome.notes += versions.notes
        return outcome

    def _make_version(self) -> None:
        outcome = self._outcome
        self._count_files()
        for path in self._unreadable_directories:
            if not self._inventory.is_directory(path):  # So there is no telling where the list's gap is.
                raise Unavailable(f"{self._job.upstream.shown} may not read '{show(path)}'; see --exclude")
        self._job.report("comparing")
        self._note_what_is_stored()

        # Each file is fetched under one of its names. The second pass is for the hard links that are left
        # without content, because that file vanished or changed on its way.
        self._fetch_wanted(with_hard_links=False)
        self._fetch_wanted(with_hard_links=True)
        if any(self._inventory.dropped(unreadable=False)):
            self._confirm_vanished()
        if not self._is_as_listed:
            unreadable.keep_served(self._inventory, self._versions, self._unreadable_directories)
            self._count_files()
            self._note_gaps()

        self._job.report("publishing")
        pack, root = self._build_directories()
        outcome.changed = root.manifest != self._served_manifest
        message = os.fsencode(f"Mirror of {self._job.upstream.shown}\n")
        self._versions.publish(pack, root.tree if outcome.changed else None, message, self._options.keep)
        if outcome.changed and self._upstream.skipped:
            outcome.notes.append(f"{self._upstream.skipped} device(s), socket(s) or pipe(s) are left out")

    def _count_files(self) -> None:
        """Put the number of files in the outcome, and refuse to make a version that has none."""
        self._outcome.files = self._inventory.count_files()
        if not self._outcome.files:
            raise FailedPrecondition(f"{self._job.upstream.shown} lists no file; nothing was changed")

    def _note_what_is_stored(self) -> None:
        """Tell the inventory of the served version, a level of directories at a time, and of staged files."""
        if self._versions.main:
            self._note_served([(_ROOT, 0)])
            for depth in count(1):
                if not self._note_served(self._inventory.served_directories(depth)):
                    break
        self._inventory.note_staged(self._versions.staged())

    def _note_served(self, directories: Iterable[tuple[bytes, int]]) -> bool:
        """Read the manifests of directories, given with their sizes. Returns whether there was any."""
        found = False
        for directory, content in self._versions.manifests(directories):
            self._inventory.note_served((directory, record) for record in mirror_manifest.decode(content))
            if directory == _ROOT:
                self._served_manifest = self._versions.format.oid(BLOB, content)
            found = True
        return found

    def _fetch_wanted(self, with_hard_links: bool) -> None:
        self._inventory.share_hard_links()
        total = self._inventory.count_wanted()
        wanted = self._inventory.wanted(with_hard_links)
        done = 0
        for batch in batches(wanted, self._disk_bytes, _BATCH_FILES_MAX, self._options.batch_bytes):
            self._job.report("fetching files", done, total)
            self._fetch_batch(batch)
            done += len(batch)

    def _has_basis(self, file: WantedFile) -> bool:
        """Whether rsync is given the file's last version, so that it needs to fetch only the difference."""
        return self._options.delta and min(file.old_size_bytes, file.size_bytes) >= _BASIS_BYTES_MIN

    def _disk_bytes(self, file: WantedFile) -> int:
        return file.size_bytes + (file.old_size_bytes if self._has_basis(file) else 0)

    def _fetch_batch(self, batch: Sequence[WantedFile]) -> None:
        """Fetch files to the local disk, stage them on the server, and delete them again."""
        directory = self._scratch / "batch"
        target = directory / "new"
        bases = directory / "old"
        target.mkdir(parents=True)
        self._download_bases(filter(self._has_basis, batch), bases / self._upstream.path)
        paths = [file.path for file in batch]
        unreadable_files, fault = self._upstream.fetch(paths, target, bases if bases.exists() else None)

        banned_oids = self._job.destination.banned_oids
        banned_count = 0
        pack = PackBuilder(self._versions.format, banned_oids)
        root = bytes(target / self._upstream.path)
        arrived: list[LocatedRecord] = []
        for file in batch:
            located = _add_if_arrived(pack, root, file)
            if located and located[1].oid in banned_oids:
                # Like an unreadable file, it stays as it is served, and each round tries it again.
                self._inventory.drop(file.path, is_unreadable=True)
                self._banned_files[file.path] = located[1].oid
                self._is_as_listed = False
                banned_count += 1
            elif located:
                arrived.append(located)
                _, record = located
                if (record.size_bytes, record.modified_seconds) != (file.size_bytes, file.modified_seconds):
                    self._is_as_listed = False
            else:
                self._inventory.drop(file.path, is_unreadable=file.path in unreadable_files)
                self._is_as_listed = False
                self._first_fault = self._first_fault or fault

        has_vanished_files = len(arrived) + len(unreadable_files) + banned_count < len(batch)
        if fault and not has_vanished_files:  # Nothing explains it, so any file may be damaged.
            raise fault
        if arrived:
            self._versions.stage(pack, arrived)
        self._inventory.note_fetched(arrived)
        self._outcome.fetched += len(arrived)
        shutil.rmtree(directory)

    def _download_bases(self, files: Iterable[WantedFile], directory: Path) -> None:
        """Read the served version of each file from the server."""
        for file in files:
            path = directory / os.fsdecode(file.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as basis:
                basis.writelines(self._versions.served_content(file.path))
            other_seconds = 0 if file.modified_seconds else 1
            os.utime(path, (other_seconds, other_seconds))

    def _confirm_vanished(self) -> None:
        """List the upstream again, and fail if a file that did not arrive is still there.

        Rsync's status is the same for a file that it fails to send as for one that is gone.
        """
        self._job.report("listing again")
        has_files = False
        with self._upstream.listing() as listing:
            for entry in self._upstream.entries(listing):
                if entry.mode not in (FILE, EXECUTABLE):
                    continue
                has_files = True
                if self._inventory.has_vanished(entry.path):
                    cause = self._first_fault or "rsync skipped it"
                    raise Unavailable(f"'{show(entry.path)}' did not arrive: {cause}")
        if not has_files:
            raise FailedPrecondition(f"{self._job.upstream.shown} has become empty; nothing was changed")
        # A file that is no longer listed may still be in a directory that has become unreadable.
        self._inventory.note_unreadable(
            lambda path: unreadable.is_below(path, listing.unreadable_directories)
        )

    def _note_gaps(self) -> None:
        """Count in the outcome what has vanished and what is unreadable, and name the first of each."""
        outcome = self._outcome
        outcome.vanished = sum(1 for _ in self._inventory.dropped(unreadable=False))
        for path in islice(self._inventory.dropped(unreadable=False), _PATHS_NAMED_MAX):
            outcome.notes.append(f"'{show(path, 1000)}' vanished upstream, and is left out")

        outcome.banned = len(self._banned_files)
        for path, oid in islice(self._banned_files.items(), _PATHS_NAMED_MAX):
            outcome.notes.append(f"'{show(path, 1000)}' is the banned object {oid.hex()}, and is not updated")

        files = (path for path in self._inventory.dropped(unreadable=True) if path not in self._banned_files)
        paths = chain(sorted(self._unreadable_directories), files)
        for number, path in enumerate(paths):
            if not messages.is_temporary(path):
                outcome.unreadable += 1
            if number < _PATHS_NAMED_MAX:
                outcome.notes.append(
                    f"'{show(path or b'.', 1000)}' is unreadable upstream, and is not updated"
                )

    def _build_directories(self) -> tuple[PackBuilder, _BuiltDirectory]:
        """Build every directory, from the leaves up. Returns the objects not yet staged, and the root."""
        pack = PackBuilder(self._versions.format)
        for path, served_manifest in self._inventory.directories():
            self._build_directory(pack, path, served_manifest)
            if pack.held_bytes > _TREE_PACK_BYTES_MAX or len(pack.object_types) > _TREE_PACK_OBJECTS_MAX:
                self._versions.stage(pack)
                pack = PackBuilder(self._versions.format)
        return pack, self._build_directory(pack, _ROOT, self._served_manifest)

    def _build_directory(
        self, pack: PackBuilder, path: bytes, served_manifest: bytes | None
    ) -> _BuiltDirectory:
        """Build one directory's manifest and tree, and add them to the pack if anything in it has changed."""
        format = self._versions.format
        children = self._inventory.children(path, _DIRECTORY_ENTRIES_MAX)
        records = []
        tree_entries = []
        symlink_targets = {}  # by the oid of the blob that holds each
        for record, subtree, target in children:
            if record.mode == SYMLINK and not record.oid:
                record = record._replace(oid=format.oid(BLOB, target or b""))
                symlink_targets[record.oid] = target or b""
            records.append(record)
            tree_entries.append((record.name, TreeEntry(record.mode, subtree or record.oid)))

        encoded_manifest = mirror_manifest.encode(records)
        manifest_oid = format.oid(BLOB, encoded_manifest)
        tree = mirror_manifest.tree_of(tree_entries, manifest_oid)
        tree_oid = format.oid(TREE, tree)
        is_cut_short = len(children) == _DIRECTORY_ENTRIES_MAX
        if is_cut_short or max(len(encoded_manifest), len(tree)) > _READABLE_BYTES_MAX:
            limit = size_text(_READABLE_BYTES_MAX)
            raise LimitExceeded(
                f"the list of the folder '{show(path)}' is over the limit of {limit}; see --exclude"
            )

        # A manifest names its children's manifests, so an equal oid means that nothing below has changed.
        if manifest_oid != served_manifest:
            for oid, target in symlink_targets.items():
                pack.add(BLOB, target, oid)
            pack.add(BLOB, encoded_manifest, manifest_oid)
            pack.add(TREE, tree, tree_oid)
        self._inventory.note_built(path, manifest_oid, len(encoded_manifest), tree_oid)
        return _BuiltDirectory(tree_oid, manifest_oid)


def _add_if_arrived(pack: PackBuilder, root: bytes, file: WantedFile) -> LocatedRecord | None:
    """Add a file that was fetched under `root` to the pack. Returns None if no regular file is there."""
    local_path = b"%s/%s" % (root, file.path)
    try:
        status = os.lstat(local_path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None

    directory, _, name = file.path.rpartition(b"/")
    if name == attributes.FILE_NAME and status.st_size <= _READABLE_BYTES_MAX:
        content = Path(os.fsdecode(local_path)).read_bytes()
        _refuse_for_checkout(file.path, checkout.attributes_problem(content))
    oid = pack.add_file(local_path, status.st_size, file.old_oid)
    modified_seconds = clamp_seconds(status.st_mtime_ns // 10**9)
    # The version takes the executable bit from the file list, so the mode here only says that it is a file.
    return directory, Record(name, FILE, status.st_size, modified_seconds, oid)


def _checked(entry: Entry) -> Entry:
    """Return the entry, or raise if it is over a limit or git could not check it out."""
    if entry.size_bytes > Limits.push.file_bytes_max:
        raise _over_limit(entry.path, size_text(Limits.push.file_bytes_max))
    if entry.path.count(b"/") >= PATH_NAMES_MAX - 1:
        raise _over_limit(entry.path, f"{PATH_NAMES_MAX - 1} nested names")

    stored_path = entry.path
    if len(stored_path) > _SHORT_PATH_BYTES:
        stored_path = b"/".join(map(mirror_manifest.stored_name, stored_path.split(b"/")))
        if entry.mode == DIRECTORY:
            stored_path += b"/" + mirror_manifest.NAME
    _refuse_for_checkout(entry.path, checkout.path_problem(stored_path))
    if entry.target is not None:
        _refuse_for_checkout(entry.path, checkout.symlink_problem(entry.target))
    return entry


def _over_limit(path: bytes, limit: str) -> LimitExceeded:
    return LimitExceeded(f"'{show(path)}' is over the limit of {limit}; see --exclude")


def _refuse_for_checkout(path: bytes, problem: str | None) -> None:
    if problem:
        raise FailedPrecondition(
            f"'{show(path)}', as it would be stored, {problem}, which git cannot check out; see --exclude"
        )
