"""`ravenna mirror sync` from an rsync upstream."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import chain, count, islice
from pathlib import Path
from typing import cast

from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Unavailable, show
from ravenna.git import checkout, manifest
from ravenna.git.hashes import BLOB, TREE
from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, PATH_NAMES_MAX, SYMLINK, TreeEntry
from ravenna.layout import read_line
from ravenna.limits import MIB, Limits, size_text
from ravenna.mirror.job import Job, batches
from ravenna.mirror.rsync.inventory import Inventory, Wanted
from ravenna.mirror.rsync.listing import Entry, kept_seconds
from ravenna.mirror.rsync.packing import Pack
from ravenna.mirror.rsync.upstream import Upstream
from ravenna.mirror.rsync.versions import Versions

_BATCH_FILES_MAX = 10_000
_BASIS_BYTES_MIN = 1 * MIB
_MANIFESTS_PER_CALL = 500
_FOLDER_ENTRIES_MAX = Limits.fetch.read_object_bytes_max // 64  # No manifest that fits has more.
_FOLDERS_BYTES_MAX = 16 * MIB  # of the trees and manifests in one push
_VANISHED_NAMED_MAX = 100
_SHORT_PATH_BYTES = 80  # Even with every byte escaped, such a path is short enough for a checkout.


@dataclass(frozen=True)
class Options:
    excludes: Sequence[str]
    password: str | None = field(repr=False)
    keep: int
    delta: bool
    batch_bytes: int


@dataclass
class Outcome:
    commit: str = ""
    changed: bool = False
    files: int = 0
    fetched: int = 0
    received_bytes: int = 0
    vanished: int = 0
    notes: list[str] = field(default_factory=list)


def sync(job: Job, options: Options) -> Outcome:
    with job.folder("rsync") as folder:
        for old in folder.glob("run-*"):  # The rsync of a sync that was killed may still write to its own.
            shutil.rmtree(old, ignore_errors=True)
        (scratch := folder / f"run-{os.urandom(4).hex()}").mkdir()
        try:
            if (folder / "LOCK").exists():
                raise FailedPrecondition("--cache must be on a file system that tells upper case from lower")
            with closing(Inventory(scratch / "inventory")) as inventory:
                return _Sync(job, options, scratch, inventory).run()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


class _Sync:
    def __init__(self, job: Job, options: Options, scratch: Path, inventory: Inventory) -> None:
        self._job = job
        self._options = options
        self._scratch = scratch
        self._inventory = inventory
        self._upstream = Upstream(job, scratch, options.excludes, options.password)
        self._versions = Versions(job.destination)
        self._outcome = Outcome()
        self._old_root = b""  # the id of the served version's top manifest
        self._as_listed = True
        self._fault: RavennaError | None = None  # the first that left a file out

    def run(self) -> Outcome:
        job, versions, outcome = self._job, self._versions, self._outcome
        job.report("listing")
        # Of the last sync, if that made its version just as it was listed. It spares the comparison.
        memo = self._scratch.with_name("last")
        with self._upstream.listing() as listing:
            digest = hashlib.file_digest(cast(BufferedReader, listing), "sha256").hexdigest()
            known = re.fullmatch(f"{digest} {versions.main.hex()} ([0-9]+)", read_line(memo))
            if not known:
                self._inventory.add(map(_checked, self._upstream.entries(listing)))
        if known:
            outcome.files = int(known[1])
            versions.publish(Pack(versions.format), None, b"", self._options.keep)
        else:
            self._make_version()
            memo.write_text(f"{digest} {versions.main.hex()} {outcome.files}" if self._as_listed else "")
        outcome.commit, outcome.received_bytes = versions.main.hex(), self._upstream.received_bytes
        outcome.notes += versions.notes
        return outcome

    def _make_version(self) -> None:
        job, inventory, versions, outcome = self._job, self._inventory, self._versions, self._outcome
        self._refuse_if_empty()
        job.report("comparing")
        self._learn_what_is_stored()
        for with_hard_links in False, True:  # Only those are left whose twin has vanished or changed.
            inventory.share_hard_links()
            self._fetch_all(with_hard_links)
        if outcome.vanished:
            self._confirm_vanished()
        job.report("publishing")
        pack, root = self._build_folders()
        outcome.changed = root[1] != self._old_root
        message = os.fsencode(f"Mirror of {job.upstream.shown}\n")
        versions.publish(pack, root[0] if outcome.changed else None, message, self._options.keep)
        if outcome.changed and (skipped := self._upstream.skipped):
            outcome.notes.append(f"{skipped} device(s), socket(s) or pipe(s) are left out")

    def _refuse_if_empty(self) -> None:
        self._outcome.files = self._inventory.count_files()
        if not self._outcome.files:
            raise FailedPrecondition(f"{self._job.upstream.shown} lists no file; nothing was changed")

    def _learn_what_is_stored(self) -> None:
        inventory, versions = self._inventory, self._versions
        for depth in count() if versions.main else ():
            level = inventory.old_folders(depth) if depth else iter([(b"", 0)])
            groups = batches(level, lambda row: row[1], _MANIFESTS_PER_CALL, Limits.api.answer_bytes_max // 2)
            found = False
            for group in groups:
                for folder, data in versions.manifests([folder for folder, _ in group]):
                    inventory.learn(((folder, record) for record in manifest.decode(data)), is_old=True)
                    self._old_root, found = self._old_root or versions.format.oid(BLOB, data), True
            if not found:
                break
        inventory.learn(versions.staged(), is_old=False)

    def _fetch_all(self, with_hard_links: bool) -> None:
        done, total = 0, self._inventory.count_wanted()
        wanted = self._inventory.wanted(with_hard_links)
        for batch in batches(wanted, self._disk_bytes, _BATCH_FILES_MAX, self._options.batch_bytes):
            self._job.report("fetching files", done, total)
            self._fetch(batch)
            done += len(batch)

    def _has_basis(self, file: Wanted) -> bool:
        return self._options.delta and min(file.old_size_bytes, file.size_bytes) >= _BASIS_BYTES_MIN

    def _disk_bytes(self, file: Wanted) -> int:
        return file.size_bytes + file.old_size_bytes * self._has_basis(file)

    def _fetch(self, batch: Sequence[Wanted]) -> None:
        folder, outcome = self._scratch / "batch", self._outcome
        (target := folder / "new").mkdir(parents=True)
        self._download_bases(filter(self._has_basis, batch), (bases := folder / "old") / self._upstream.path)
        fault = self._upstream.fetch((file.path for file in batch), target, bases if bases.exists() else None)
        pack, arrived, top = (
            Pack(self._versions.format),
            list[tuple[bytes, Record]](),
            bytes(target / self._upstream.path),
        )
        for file in batch:
            if status := _status_of_file(path := b"%s/%s" % (top, file.path)):
                parent, _, name = file.path.rpartition(b"/")
                if name == checkout.ATTRIBUTES and status.st_size <= Limits.fetch.read_object_bytes_max:
                    content = Path(os.fsdecode(path)).read_bytes()
                    _refuse_for_checkout(file.path, checkout.attributes_problem(content))
                oid = pack.add_file(path, status.st_size, file.old)
                arrived.append(
                    (
                        parent,
                        Record(name, FILE, status.st_size, kept_seconds(status.st_mtime_ns // 10**9), oid),
                    )
                )
            else:
                self._inventory.drop(file.path)
                outcome.vanished, self._fault = outcome.vanished + 1, self._fault or fault
        found = [(record.size_bytes, record.modified_seconds) for _, record in arrived]
        self._as_listed &= found == [(file.size_bytes, file.modified_seconds) for file in batch]
        if fault and len(arrived) == len(batch):
            raise fault
        if arrived:
            self._versions.stage(pack, arrived)
        self._inventory.fetched(arrived)
        outcome.fetched += len(arrived)
        shutil.rmtree(folder)

    def _download_bases(self, files: Iterable[Wanted], folder: Path) -> None:
        for file in files:
            (path := folder / os.fsdecode(file.path)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as basis:
                basis.writelines(self._versions.old_content(file.path))

    def _confirm_vanished(self) -> None:
        """Rsync's status is the same for a file that it cannot read as for one that is gone."""
        self._job.report("listing again")
        anything = False
        with self._upstream.listing() as listing:
            for path in (e.path for e in self._upstream.entries(listing) if e.mode in (FILE, EXECUTABLE)):
                anything = True
                if self._inventory.was_dropped(path):
                    raise Unavailable(f"'{show(path)}' did not arrive: {self._fault or 'rsync skipped it'}")
        if not anything:
            raise FailedPrecondition(f"{self._job.upstream.shown} has become empty; nothing was changed")
        self._refuse_if_empty()
        for path in islice(self._inventory.dropped(), _VANISHED_NAMED_MAX):
            self._outcome.notes.append(f"'{show(path, 1000)}' vanished upstream, and is left out")

    def _build_folders(self) -> tuple[Pack, tuple[bytes, bytes]]:
        """Returns what is left to store, and the ids of the top folder's tree and manifest."""
        format, inventory = self._versions.format, self._inventory
        pack = Pack(format)
        for path, old in chain(inventory.folders(), [(b"", self._old_root)]):
            if pack.held_bytes > _FOLDERS_BYTES_MAX or len(pack.kinds) > 10 * _BATCH_FILES_MAX:
                self._versions.stage(pack)
                pack = Pack(format)
            rows = inventory.rows(path, _FOLDER_ENTRIES_MAX)
            links = {
                row.target: format.oid(BLOB, row.target)
                for row in rows
                if row.record.mode == SYMLINK and row.target is not None
            }
            records = [
                row.record._replace(oid=links[row.target or b""])
                if row.record.mode == SYMLINK
                else row.record
                for row in rows
            ]
            oid = format.oid(BLOB, listed := manifest.encode(records))
            items = (
                (r.name, TreeEntry(r.mode, row.tree or r.oid)) for r, row in zip(records, rows, strict=True)
            )
            tree_oid = format.oid(TREE, tree := manifest.tree_of(items, oid))
            if (
                len(rows) == _FOLDER_ENTRIES_MAX
                or max(len(listed), len(tree)) > Limits.fetch.read_object_bytes_max
            ):
                limit = size_text(Limits.fetch.read_object_bytes_max)
                raise LimitExceeded(
                    f"the list of the folder '{show(path)}' is over the limit of {limit}; see --exclude"
                )
            if oid != old:
                for target, link_oid in links.items():
                    pack.add(BLOB, target, link_oid)
                pack.add(BLOB, listed, oid)
                pack.add(TREE, tree, tree_oid)
            inventory.built(path, oid, len(listed), tree_oid)
        return pack, (tree_oid, oid)


def _checked(entry: Entry) -> Entry:
    """Raise if the entry is over a limit, or if git could not check it out."""
    _check_limits(entry)
    stored = entry.path
    if len(stored) > _SHORT_PATH_BYTES:
        stored = b"/".join(map(manifest.stored_name, stored.split(b"/")))
        if entry.mode == FOLDER:
            stored += b"/" + manifest.NAME
    _refuse_for_checkout(entry.path, checkout.path_problem(stored))
    if entry.target is not None:
        _refuse_for_checkout(entry.path, checkout.symlink_problem(entry.target))
    return entry


def _refuse_for_checkout(path: bytes, problem: str | None) -> None:
    if problem:
        raise FailedPrecondition(
            f"'{show(path)}', as it would be stored, {problem}, which git cannot check out; see --exclude"
        )


def _check_limits(entry: Entry) -> None:
    if entry.size_bytes > Limits.push.file_bytes_max:
        problem = size_text(Limits.push.file_bytes_max)
    elif entry.path.count(b"/") >= PATH_NAMES_MAX - 1:
        problem = f"{PATH_NAMES_MAX - 1} nested names"
    else:
        return
    raise LimitExceeded(f"'{show(entry.path)}' is over the limit of {problem}; see --exclude")


def _status_of_file(path: bytes) -> os.stat_result | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            return status
    return None
