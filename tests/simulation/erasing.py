"""A simulation of erasing: LFS objects come and go, and some compactors' clocks run far ahead."""

import asyncio
import hashlib

from ravenna.compaction import commands
from ravenna.compaction.repository import MaintainedRepository
from ravenna.git.lfs import Pointer
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.upload_notes import UploadNoteWriter, noted_uploads
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from tests.simulation.truth import require
from tests.simulation.world import ID, LIMITS, REFS, World
from tests.support import packs

CONTENTS = {Pointer(hashlib.sha256(b"%d" % n).hexdigest(), 1): b"%d" % n for n in range(6)}
GRACE_SECONDS = 4


class ErasingWorld(World):
    """A world whose commits each name one LFS object.

    It adds a promise, "erased": no LFS object goes while a ref needs it, or soon after a client relied on it.
    """

    limits = LIMITS.replace(
        lfs_grace_seconds=GRACE_SECONDS, erase_delay_seconds=5, collect_garbage_share_min=2
    )
    flags = " --erasing"

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.snapshots = {pointer: packs.snapshot(pointer.encode()) for pointer in CONTENTS}
        for commit, root, file in self.snapshots.values():
            self.truth.links |= {commit.oid: {root.oid}, root.oid: {file.oid}, file.oid: set()}
            self.objects[commit.oid] = commit
        self.promised_until = dict.fromkeys(CONTENTS, 0)  # to a client that uploaded it, or was told not to
        self.needed = {}  # by ref: the object that it came to name while that could be downloaded
        self.checked_version = 0

    def skew_seconds(self, role):
        """Put some of the clocks that decide on erasing far ahead."""
        return self.rng.choice([0, 1000]) if role in ("compactor", "operator") else 0

    def status(self, pointer):
        """Return whether an LFS object is stored, and whether it is condemned."""
        blobs = self.truth.blobs.blobs
        path = f"{pointer.oid[:2]}/{pointer.oid}"
        data = blobs.get(f"repos/{ID}/lfs-records/{path}")
        record = unwrap(pb.LfsRecord, data, path) if data else pb.LfsRecord()
        suffix = f".{record.generation}" if record.generation else ""
        return f"repos/{ID}/lfs/{path}{suffix}" in blobs, record.condemned

    def observe(self, *operation):
        """Check the LFS objects too."""
        super().observe(*operation)
        try:
            self.check()
        except Exception as error:
            self.fail(error)

    def check(self):
        """Check that every LFS object that is promised or needed is stored."""
        now = self.loop.time()
        refs_at = self.truth.refs_at
        for version in range(self.checked_version + 1, len(refs_at)):
            self.checked_version = version
            for ref in REFS:
                if refs_at[version].get(ref) != refs_at[version - 1].get(ref):
                    self.needed[ref] = self.downloadable_at(refs_at[version].get(ref))
        for pointer, until in self.promised_until.items():
            if now < until:
                require(
                    self.status(pointer)[0], "erased: an LFS object went soon after a client relied on it"
                )
        for pointer in filter(None, self.needed.values()):
            require(self.status(pointer)[0], "erased: a ref has lost its LFS object")

    def downloadable_at(self, tip):
        """Return the pointer that a commit names, if its object is stored and not condemned."""
        named = (pointer for pointer, objects in self.snapshots.items() if objects[0].oid == tip)
        return next((pointer for pointer in named if self.status(pointer) == (True, False)), None)

    async def upload(self):
        """Upload an LFS object as a client does, most often asking first whether that is needed."""
        pointer = self.rng.choice(list(CONTENTS))
        asks_first = self.rng.random() < 0.7
        began = self.loop.time()

        async def chunks():
            yield CONTENTS[pointer]

        async def send(node):
            tools = node.tools
            objects = LfsObjects(
                ID, tools.blobs, tools.runtime, UploadNoteWriter(tools.refcas, tools.runtime)
            )
            if not asks_first or await objects.claim(pointer.oid) is None:
                await objects.put(pointer, chunks())
            return True

        if await self.on("replica", send):
            until = began + GRACE_SECONDS - 0.01
            self.promised_until[pointer] = max(self.promised_until[pointer], until)
            self.observe("nothing", [""], None)  # to check the new promise at once

    async def look_for_losses(self):
        """Check that no race of uploads and erasures passes for a lost object."""

        async def look(node):
            tools = node.tools
            noted = await noted_uploads(tools.refcas.scan_keys, ID)
            return await LfsObjects(ID, tools.blobs, tools.runtime).lost(noted)

        require(not await self.on("operator", look), "an LFS object is reported as lost")

    async def push(self):
        """Move a ref to one of the fixed commits, or delete it."""
        if (refs := await self.read()) is not None:
            objects = self.rng.choice([[], [], *self.snapshots.values()])
            await self.send(refs, self.rng.choice(REFS), objects[0] if objects else None, objects)

    async def operate(self):
        """Collect with no retention, as an operator might."""
        await self.on(
            "operator",
            lambda node: commands.collect_now(
                MaintainedRepository(ID, node.tools), 0, False, ignore_progress
            ),
        )

    async def story(self):
        """Run the actors under faults, and then see that all deleted data is erased."""
        await self.set_up()
        actors = [(self.push, 0.5), (self.upload, 2), (self.upload, 2), (self.operate, 1), (self.crash, 8)]
        actors.append((self.look_for_losses, 2))
        await asyncio.gather(*(self.repeat(*actor) for actor in actors))

        # Once every object has been named and every ref deleted, the compactors alone must erase it all.
        self.chaos.calm()
        await asyncio.sleep(30)
        for objects in self.snapshots.values():
            await self.send(await self.read(), REFS[0], objects[0], objects)
        for ref in REFS:
            await self.send(await self.read(), ref, None, [])
        await asyncio.sleep(90)
        left = [key for key in self.truth.blobs.blobs if key.endswith(".pack") or "/lfs/" in key]
        require(not left, f"deleted data is still stored: {left}")
