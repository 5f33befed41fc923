"""What a purge is aimed at: the object that the user has named, and what holds it at one version."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ravenna.compaction import mark
from ravenna.compaction.purged_tips import PurgedTips, find_purged_tips
from ravenna.compaction.reach import tips_reaching
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import InvalidArgument, NotFound, show
from ravenna.git.hashes import FORMATS, TREE
from ravenna.git.lfs import POINTER_BYTES, parse_pointer
from ravenna.git.process import run_git
from ravenna.git.revisions import parse_revision
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.search import find_mentions
from ravenna.packs.lfs.upload_notes import noted_uploads
from ravenna.packs.read import local
from ravenna.packs.read.local import LocalPack
from ravenna.packs.store.stored import retry_if_repacked
from ravenna.packs.store.workspace import ProgressCallback, Workspace
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import from_text
from ravenna.refcas.bans import find_ban
from ravenna.refcas.state import State

_LFS_ID = re.compile(r"(?P<prefix>sha256:)?(?P<oid>[0-9a-f]{64})")


class Target(NamedTuple):
    """The object that is to be purged."""

    oid: bytes
    lfs: bool
    object_type: str = ""  # as git words it; empty for an LFS object, and for one that is gone


def check_object_text(text: str) -> None:
    """Raise `InvalidArgument` unless the text is an id, a revision, or REV:PATH."""
    revision, _, path = text.partition(":")
    if not revision.strip():
        raise InvalidArgument("name the object to purge: by its id, as REV:PATH, or as sha256:ID for LFS")
    parse_revision(revision)
    if re.search(r"[\0\r\n]|^\.\.?/", path):
        raise InvalidArgument(
            f"bad path '{show(from_text(path))}': give it from the root with no ./, or give the file's id"
        )


def digest_of(text: str) -> bytes:
    """Return the digest by which a ban remembers how its object was named."""
    return hashlib.sha256(from_text(text)).digest()


@dataclass(frozen=True)
class Survey:
    """One version of a repository with all of its packs at hand, in which to look for a target."""

    repository: MaintainedRepository
    workspace: Workspace
    state: State  # a copy
    sources: list[LocalPack]  # its packs, as git can read them
    view: Path

    async def resolve(self, text: str) -> Target:
        """Find the object that the user means. A pointer file stands for its LFS object.

        An object that is banned need not be stored, so that a purge can be run again. Raises `NotFound`.
        """
        lfs_id = _LFS_ID.fullmatch(text.lower())
        target = None
        if not (lfs_id and lfs_id["prefix"]):
            target = await self._resolve_in_git(text)
        if not target and lfs_id:
            target = await self._lfs_target(lfs_id["oid"])
        if target:
            return target

        # The commit of a COMMIT:PATH has gone with the object.
        for ban in reversed(self.state.header.bans):
            if text.lower() == ban.oid.hex() or digest_of(text) == ban.name_digest:
                return Target(ban.oid, ban.lfs)
        raise NotFound(
            f"{self.state.header.name} has no object '{show(from_text(text))}', so nothing was done; "
            "for a file of a deleted branch give COMMIT:PATH, with the commit from `ravenna history`"
        )

    async def stored_objects(self, target: Target) -> set[bytes]:
        """Return the Git objects in the packs that must go: the target, or an LFS object's pointer files."""
        threads = self.repository.runtime.threads
        if not target.lfs:
            format = FORMATS[self.repository.format_name]
            return set(await threads.run(local.find, self.sources, {target.oid}, format))
        pointer_files: set[bytes] = set()
        search = find_mentions(self.view, {target.oid.hex()}, self.repository.resources.git, threads)
        async with aclosing(search) as batches:
            async for mentions in batches:
                pointer_files.update(mention.blob_oid for mention in mentions if mention.is_pointer)
        return pointer_files

    async def refs_reaching(self, oids: set[bytes]) -> list[bytes]:
        """Return the names of the refs that reach any of these objects, the server's own too, in order."""
        refs = self.state.refs
        reaching = await self._tips_reaching({ref.oid for ref in refs.targets.values()}, oids)
        return [name for name in refs.names if refs.oid(name) in reaching]

    async def retained_tips_reaching(self, oids: set[bytes]) -> PurgedTips:
        """Find the changes within retention whose old tips reach any of these objects."""
        history_reaching = partial(self._tips_reaching, oids=oids, with_ancestors=True)
        async with self.repository.reading_log_of(self.state):
            return await find_purged_tips(self.repository, self.state, history_reaching)

    async def statuses_that_may_quote(self, oids: set[bytes]) -> list[pb.Status]:
        """Return the statuses that have output, and are of commits which reach any of these objects."""
        with_output = [status for status in self.state.statuses if status.output]
        reaching = await self._tips_reaching({status.commit for status in with_output}, oids)
        return [status for status in with_output if status.commit in reaching]

    async def _tips_reaching(
        self, tips: set[bytes], oids: set[bytes], with_ancestors: bool = False
    ) -> set[bytes]:
        packs = list(self.state.packs.values())
        return await tips_reaching(
            self.repository, self.workspace, packs, self.sources, tips, oids, with_ancestors
        )

    async def _resolve_in_git(self, text: str) -> Target | None:
        git = self.repository.resources.git
        revision, colon, path = text.partition(":")
        name = from_text(revision.strip() + colon + path)
        line = await run_git(git, ["cat-file", "--batch-check"], self.view, name + b"\n")
        if line.endswith(b" ambiguous\n"):
            raise InvalidArgument(f"the id in '{show(name)}' is ambiguous: give more of its digits")
        if line.endswith((b" missing\n", b" submodule\n")):
            return None
        oid_hex, object_type, size = line.decode().split()
        oid = bytes.fromhex(oid_hex)
        if oid == FORMATS[self.repository.format_name].oid(TREE, b""):
            raise InvalidArgument("the empty tree cannot be purged, since git itself has it")
        if not int(size):  # Its ban would refuse every push that has an empty file anywhere.
            raise InvalidArgument(f"'{show(name)}' is an empty file, so there is nothing in it to erase")
        if object_type == "blob" and int(size) in POINTER_BYTES:
            pointer = parse_pointer(await run_git(git, ["cat-file", "blob", oid_hex], self.view))
            lfs_target = await self._lfs_target(pointer.oid) if pointer else None
            if lfs_target:
                return lfs_target
        return Target(oid, lfs=False, object_type=object_type)

    async def _lfs_target(self, oid_hex: str) -> Target | None:
        """Return an LFS object as a target, if it is stored, lost or banned."""
        repository = self.repository
        target = Target(bytes.fromhex(oid_hex), lfs=True)
        if find_ban(self.state.header, target.oid, lfs=True):
            return target
        # By a listing, since an object that is half erased has a blob and no size.
        objects = LfsObjects(repository.id, repository.resources.blobs, repository.runtime)
        is_stored = bool([blob async for blob in objects.blobs() if blob.oid == oid_hex])
        if is_stored:
            return target
        noted = await noted_uploads(repository.resources.refcas.scan_keys, repository.id)
        return target if await objects.is_lost(oid_hex, noted.get(oid_hex)) else None


@asynccontextmanager
async def survey(repository: MaintainedRepository, report: ProgressCallback) -> AsyncIterator[Survey]:
    """Download the current version of a repository, and keep it until the block ends."""
    async with repository.workspace() as workspace:

        async def fetch() -> Survey:
            state = repository.state.copy()
            packs: list[pb.Pack] = list(state.packs.values())
            sources = await mark.fetch_for_git(repository, workspace, packs, report)
            return Survey(repository, workspace, state, sources, await workspace.view(state, sources))

        await repository.refresh()
        yield await retry_if_repacked(repository, repository.runtime, fetch)
