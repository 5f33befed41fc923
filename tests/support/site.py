"""Ref-CAS and replicas in the test's own process, over in-memory stores."""

import random

from ravenna.access import Caller
from ravenna.compaction.repository import JobResources, MaintainedRepository
from ravenna.git.hashes import SHA1
from ravenna.git.packindex import PackIndex
from ravenna.git.process import GitProcess
from ravenna.limits import Limits
from ravenna.packs.check import compiled
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore, pack_key
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.fsck import Fsck
from ravenna.refcas.service import RefCasService
from ravenna.replica.service import Replica
from ravenna.runtime import Runtime
from tests.support import packs
from tests.support.memory import InlineHelpers, InlineThreads, Intercepted, MemoryBlobs, MemoryLog

CALLER = Caller(pb.Token(name="tester", repositories=["*"], write=True), admin=True)
NAME = "test/repo"


class BytesBody:
    """A request body that has arrived whole."""

    def __init__(self, data):
        self._data = memoryview(data)

    async def read(self, patient=False):
        """Return the next piece, or b"" at the end."""
        piece = self._data[:65536]
        self._data = self._data[65536:]
        return bytes(piece)

    async def drain(self, patient=False):
        """Discard the rest."""
        self._data = b""


async def collect(reply):
    """Return a response as bytes, whether it came whole or as a stream."""
    return reply if isinstance(reply, bytes) else b"".join([chunk async for chunk in reply])


class Site:
    """Ref-CAS and a replica, wired together with no sockets.

    Time stands still until a test changes `now`. `blobs`, `log` and `refcas` are `Intercepted`, so a test can
    count, pause or fail their calls. Methods that take a name default to the repository `NAME`.
    """

    def __init__(self, folder, checker="compiled", **limits):
        self._compiled_checker = {"compiled": compiled.accept, "python": None}[checker]
        self.now = 1_700_000_000.0
        self.runtime = Runtime(
            InlineThreads(), Limits().replace(**limits), lambda: self.now, random.Random(1)
        )
        self.blobs = Intercepted(MemoryBlobs(self.runtime.now_ms))
        self.log = Intercepted(MemoryLog())
        self.folder = folder
        self.git = GitProcess("git", self.runtime.limits)
        self.refcas = Intercepted(self.new_refcas())
        self.replica = self.new_replica()
        self.api = self.replica.repositories_api

    def new_refcas(self):
        """Return another Ref-CAS on the same stores, as after a restart or on a second node."""
        return RefCasService(self.log, self.blobs, self.runtime)

    def new_replica(self, refcas=None, folder=None):
        """Return another replica, with an empty cache unless `folder` holds one."""
        store = PackStore(self.blobs, self.runtime)
        cache = PackCache(folder or self.folder / self.runtime.new_id(), store, self.runtime)
        refcas = refcas or self.refcas
        return Replica(
            refcas=refcas,
            store=store,
            cache=cache,
            git=self.git,
            helpers=InlineHelpers(),
            runtime=self.runtime,
            compiled_checker=self._compiled_checker,
        )

    async def push(
        self, commands, *entries, name=NAME, replica=None, capabilities=b"report-status", caller=CALLER
    ):
        """Push a pack of `entries`, and return for each ref "ok" or the reason why not."""
        body = BytesBody(packs.push_body(commands, packs.pack(*entries), capabilities))
        response = await (replica or self.replica).git_api.push(caller, name, body)
        _, verdicts = packs.read_report(await collect(response))
        return verdicts

    async def state(self, name=NAME):
        """Return a repository's state, as a Ref-CAS that has only the stores sees it."""
        refcas = self.new_refcas()
        return (await refcas.read(await refcas.resolve(name), 0)).snapshot

    async def refs(self, name=NAME):
        """Return the stored refs: oids by name."""
        return {ref: target.oid for ref, target in (await self.state(name)).refs.targets.items()}

    async def change(self, name=NAME, **change):
        """Commit one transaction, given by its fields, straight to Ref-CAS, and return its outcome."""
        state = await self.state(name)
        commit = pb.Commit(
            id=bytes.fromhex(self.runtime.new_id()),
            since_version=state.version,
            epoch=state.header.epoch,
            settings_version=state.header.settings_version,
            transactions=[pb.Transaction(**change)],
        )
        return (await self.new_refcas().commit(state.header.repository_id, commit)).outcomes[0]

    def stored_packs(self):
        """Return the keys of all packs in the blob store, listed or not."""
        return [key for key in self.blobs.blobs if key.endswith(".pack")]

    @property
    def id(self):
        """The id of the first repository."""
        return next(iter(self.log.heads))

    async def target(self, repository_id=None, refcas=None):
        """Return a repository as the compactor's jobs take it."""
        tools = JobResources(
            self.runtime, refcas or self.refcas, self.blobs, self.git, InlineHelpers(), self.folder
        )
        return MaintainedRepository(repository_id or self.id, tools)

    async def fsck(self, repository_id=None):
        """Check a repository, and return its problems."""
        fsck = Fsck(
            repository_id or self.id, self.refcas, self.blobs, InlineHelpers(), self.runtime, ignore_progress
        )
        _, problems = await fsck.run(self.folder)
        return problems

    async def objects(self):
        """Return the oids in the listed packs."""
        listed = (await self.state()).packs.values()
        indexes = (self.blobs.blobs[pack_key(self.id, pack.name)][pack.pack_bytes :] for pack in listed)
        return {oid for index in indexes for oid in PackIndex(index, SHA1).oids()}
