"""Worlds in which the repository is also forked, renamed and purged, and bits flip in the replicas' caches.

They add three promises. "forked": a fork has the refs of one moment of its source, all that they reach, and
nothing else. "named": a name leads to the repository only while its log has that name. "erased": once a purge
has succeeded, no stored pack has its object.
"""

from ravenna.compaction.purge_command import purge_now
from ravenna.compaction.repository import MaintainedRepository
from ravenna.packs.store.stored import pack_key
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import api_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.refcas.catalog import NAMES
from tests.simulation.packfiles import read_objects, read_stored
from tests.simulation.queueing import QueueWorld
from tests.simulation.truth import require
from tests.simulation.world import ID, World
from tests.support.bit_rot import flip_a_bit
from tests.support.site import CALLER, NAME

OTHER_NAME = "test/renamed"
_SERVERS_REFS = (b"refs/ravenna/", b"refs/heads/queue/")


class Lifecycle:
    """The added actors, for any `World`."""

    inexcusable_codes = ("data_loss", "internal")  # No fault harms a store, or excuses a bug.
    flips_bits = False

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.names_held = []  # the repository's name after each record
        self.forks = []  # their ids
        self.erased = set()

    def actors(self):
        """Add these actors to the world's own."""
        added = [(self.fork, 8), (self.rename, 20), (self.purge, 6)]
        return [*super().actors(), *added, *[(self.flip, 1)] * self.flips_bits]

    def observe(self, operation, args, result):
        """Check the names and the erased objects too."""
        super().observe(operation, args, result)
        if operation != "append" or args[0] != ID:
            return
        truth = self.truth
        self.names_held.append(truth.state.header.name)
        try:
            entries = {name: truth.log.catalog.get(NAMES + name) for name in (NAME, OTHER_NAME)}
            leading = [
                name
                for name, entry in entries.items()
                if entry and unwrap(pb.NameEntry, entry, name).repository_id == ID
            ]
            require(leading == self.names_held[-1:], f"named: {leading} lead to {self.names_held[-1]}")
            require(not self.erased & truth.present, "erased: a purged object has come back")
        except Exception as error:
            self.fail(error)

    async def fork(self):
        """Fork the repository, and check what the stores then hold of the fork."""
        truth = self.truth
        first = truth.state.version
        request = api_pb2.ForkRepositoryRequest(name=NAME, new_name=f"test/fork-{self.rng.getrandbits(32)}")

        async def send(node):
            return [step async for step in node.replica.repositories_api.fork_repository(CALLER, request)]

        if not await self.on("replica", send):
            return
        entry = truth.log.catalog.get(NAMES + request.new_name)
        require(entry, "forked: an acknowledged fork has no name")
        self.forks.append(unwrap(pb.NameEntry, entry, request.new_name).repository_id)
        refs, stored = self.read_fork(self.forks[-1])
        moments = [
            {name: oid for name, oid in source.items() if not name.startswith(_SERVERS_REFS)}
            for source in truth.refs_at[first:]
        ]
        require(refs in moments, "forked: its source never had these refs during the fork")
        require(stored <= truth.reached(refs.values()), "forked: it holds an object that no ref reaches")
        truth.changes["fork"] += 1

    def read_fork(self, fork_id):
        """Return a fork's refs and the oids in its packs, having checked that those are whole."""
        state = self.truth.load(fork_id)
        refs = {name: target.oid for name, target in state.refs.targets.items()}
        stored = set()
        bases = set()
        for pack in state.packs.values():
            blob = self.truth.blobs.blobs.get(pack_key(fork_id, pack.name))
            require(blob, "forked: a listed pack is not stored")
            entries = dict(read_stored(blob, pack.pack_bytes))
            objects = read_objects(blob[: pack.pack_bytes], self.objects) or []
            require({obj.oid for obj in objects} == entries.keys(), "forked: a pack and its index differ")
            stored |= entries.keys()
            bases |= {entry.base for entry in entries.values() if entry.base}
        require(stored >= bases | self.truth.reached(refs.values()), "forked: it lacks an object")
        return refs, stored

    async def rename(self):
        """Give the repository another name, and then its own again."""
        await self.rename_to(OTHER_NAME)
        await self.rename_back()

    async def rename_back(self):
        """Rename it until it has its usual name."""
        while self.truth.state.header.name != NAME:
            await self.rename_to(NAME)

    async def rename_to(self, new_name):
        """Rename it once, and check the answer against the log."""
        first = len(self.names_held) - 1
        request = api_pb2.RenameRepositoryRequest(name=self.names_held[-1], new_name=new_name)
        if await self.on(
            "replica", lambda node: node.replica.repositories_api.rename_repository(CALLER, request)
        ):
            require(new_name in self.names_held[first:], "named: an acknowledged rename is not in the log")

    async def purge(self):
        """Purge a stored file. Most often no ref reaches it, though a push may be about to."""
        truth = self.truth
        files = [oid for oid, obj in self.objects.items() if obj.kind == "blob" and oid in truth.present]
        reached = truth.reached(truth.refs_at[-1].values())
        garbage = [oid for oid in files if oid not in reached]
        if not files:
            return
        oid = self.rng.choice(garbage if garbage and self.rng.random() < 0.8 else files)

        def job(node):
            return purge_now(MaintainedRepository(ID, node.tools), oid.hex(), False, "admin", ignore_progress)

        outcome = await self.on("operator", job)
        if outcome and outcome[0].erased:
            require(oid not in truth.present, "erased: a listed pack has a purged object")
            self.erased.add(oid)
            truth.changes["erased"] += 1

    async def flip(self):
        """Flip a bit in some file of a replica's cache."""
        folder = self.nodes["replica", self.rng.randrange(2)].folder
        files = [path for path in folder.glob("*/*") if path.is_file() and path.parent.name != "scratch"]
        self.chaos.counts["flipped bit"] += flip_a_bit(files, self.rng)

    async def calm_down(self):
        """Put the name back too, which a stalled request may have changed."""
        await super().calm_down()
        await self.rename_back()

    async def story(self):
        """After the world's own story, the forks must have outlived all that their source has swept."""
        await super().story()
        for fork_id in self.forks:
            self.read_fork(fork_id)
        for key, blob in self.truth.blobs.blobs.items():
            if key.startswith(f"repos/{ID}/"):
                require(not any(oid in blob for oid in self.erased if "/packs/" in key), f"erased: see {key}")


class LifecycleWorld(Lifecycle, World):
    """Pushes and fetches, with forks, renames and purges."""

    flags = " --lifecycle"


class QueueLifecycleWorld(Lifecycle, QueueWorld):
    """Landings through a gated queue, with fetches, forks, renames and purges."""

    flags = " --queue-lifecycle"

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.objects = self.truth.objects  # The server makes some of them.

    def actors(self):
        """Add a client that fetches main."""
        return [*super().actors(), (self.fetch_main, 2)]

    async def fetch_main(self):
        """Fetch main, as a client that has one of its earlier commits or none."""
        have = self.rng.choice([None, *self.truth.tips])
        await self.fetch(self.truth.tip, have, through_git=self.rng.random() < 0.3)


class RottingWorld(LifecycleWorld):
    """The same as its base, while bits flip. A client may be refused, but never gets wrong bytes."""

    flags = " --rotting"
    flips_bits = True
    # If a bit flips while C git makes a pack, its own talk of corruption reaches the client.
    blames_the_store = rb"blob store|ravenna fsck|in pack \S+ is corrupt"
