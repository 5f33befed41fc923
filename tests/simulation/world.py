"""The simulated installation: two nodes of each role, an operator and some clients, on one repository.

Clients push and fetch at random while nodes crash and calls fail. They favour what is dangerous: building on
objects that a collection is about to drop, and sending deltas on them. `Truth` checks the stores after every
change, and the clients check what they are told.
"""

import asyncio
import logging
import os
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from ravenna.compaction import commands
from ravenna.compaction.compactor import run_compactor
from ravenna.compaction.repository import JobResources, MaintainedRepository
from ravenna.errors import RavennaError
from ravenna.limits import Limits
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.fsck import Fsck
from ravenna.refcas import installation, rpc
from ravenna.refcas.service import RefCasService
from ravenna.replica.service import Replica
from ravenna.runtime import Runtime
from ravenna.services.cluster.methods import methods_of
from tests.simulation.machine import (
    Channel,
    Chaos,
    Process,
    Programs,
    Remote,
    VirtualLoop,
    spawn,
)
from tests.simulation.packfiles import read_objects
from tests.simulation.truth import Broken, Truth, require
from tests.support import packs
from tests.support.site import CALLER, NAME, BytesBody, collect

_RUN_SECONDS_MAX = 3600  # of virtual time

ID = "0" * 32
REFS = [b"refs/heads/a", b"refs/heads/b", b"refs/heads/c"]
# So small that merges, splits, checkpoints and collections all happen many times in one run.
LIMITS = Limits().replace(
    segment_packs=2,
    segment_age_seconds=1,
    split_bytes_min=4000,
    pack_size_limit_bytes=12_000,
    lease_seconds=1,
    work_poll_seconds=0.5,
    work_retry_seconds=1,
    archive_interval_seconds=2,
    checkpoint_segments_max=3,
    recent_records_bytes_max=3000,
    recent_packs_bytes_max=5000,
    commit_seconds=4,
    collect_interval_seconds_min=15,
    collect_garbage_share_min=0,
    sweep_grace_seconds=0,
    sweep_listing_seconds=1,
    abandoned_upload_seconds=10,
    downloads_max=4,
)


def pack_in(response):
    """Return the pack of a response in protocol 2, or None if that is an error or is cut short."""
    pack = b""
    in_pack = False
    while response:
        length = int(response[:4], 16)
        line = response[4:length]
        response = response[max(length, 4) :]
        if in_pack and length == 0:
            return pack
        if in_pack and line.startswith(b"\3"):
            break
        if in_pack and line.startswith(b"\1"):
            pack += line[1:]
        if line == b"packfile\n":
            in_pack = True
    return None


@dataclass
class Totals:
    """How often each fault has happened, and how the actors' calls have ended."""

    faults: Counter = field(default_factory=Counter)
    successes: Counter = field(default_factory=Counter)  # by operation
    errors: Counter = field(default_factory=Counter)  # by operation and code


class World:
    """One run: its nodes, its actors and the `story` that they play."""

    limits = LIMITS
    flags = ""  # that choose it on the command line
    inexcusable_codes = ()  # of the errors that fail a run; the others are only counted
    blames_the_store = rb"corrupt"  # what a failed fetch must not say
    seconds = 90  # of virtual time under faults

    def __init__(self, seed, folder):
        self.rng = random.Random(seed)
        self.folder = folder
        self.loop = asyncio.get_running_loop()
        self.chaos = Chaos(self.rng)
        self.truth = Truth(ID, lambda: int((10**9 + self.loop.time()) * 1000))
        self.failure = self.loop.create_future()
        self.totals = Totals()
        self.nodes = {}  # by role and number
        self.history = []  # the commit, tree and file of each commit that clients have made
        self.refused = []  # the labels of the pushes that were told that they had failed
        self.objects = {}  # all that clients have made, by id
        self.delta_share = self.rng.choice([0.2, 0.6, 0.9])

    def fail(self, error):
        """End the run with an error, unless it has one already."""
        if not self.failure.done():
            self.failure.set_result(error)

    def observe(self, *operation):
        """Tell `Truth` of a call that has taken effect on a store."""
        try:
            self.truth.after(*operation)
        except Exception as error:  # Raised into the product, it might be swallowed.
            self.fail(error)

    def skew_seconds(self, role):
        """Choose how far a new node's clock is off."""
        return self.rng.choice([0, 0, 0, -5, 5])

    def start(self, role, number):
        """Start a node with an empty disk, in place of any that had this role and number."""
        process = Process(self.chaos)
        skew = self.skew_seconds(role)
        randomness = random.Random(self.rng.random())
        runtime = Runtime(process, self.limits, lambda: 10**9 + self.loop.time() + skew, randomness)
        blobs = Remote(process, self.truth.blobs, self.observe)
        programs = Programs(process)
        node = self.nodes[role, number] = SimpleNamespace(process=process)
        folder = self.folder / runtime.new_id()
        node.folder = folder
        # Mostly one sequencer, but now and then the other.
        channel = Channel(process, lambda: self.nodes["refcas", int(self.rng.random() < 0.1)])
        refcas = rpc.RemoteRefCas(channel, runtime)
        node.tools = JobResources(runtime, refcas, blobs, programs, programs, folder)
        if role == "refcas":
            service = RefCasService(Remote(process, self.truth.log, self.observe), blobs, runtime)
            node.methods = methods_of(rpc.SERVICE, rpc.RefCasMethods(service, runtime))
            spawn(runtime.every(LIMITS.refcas.archive_interval_seconds, "archive", service.archive), process)
        elif role == "replica":
            store = PackStore(blobs, runtime)
            cache = PackCache(folder, store, runtime)
            node.replica = Replica(
                refcas=refcas, store=store, cache=cache, git=programs, helpers=programs, runtime=runtime
            )
            spawn(
                runtime.every(LIMITS.node.follow_seconds, "follow", node.replica.registry.refresh_all),
                process,
            )
        elif role == "compactor":
            spawn(run_compactor(node.tools), process)

    async def on(self, role, work, number=None):
        """Run `work(node)` on a node of a role, by default either one. None if it fails or the node dies."""
        node = self.nodes[role, self.rng.randrange(2) if number is None else number]
        operation = work.__qualname__.split(".")[1]  # the actor's method in which `work` is defined

        async def attempt():
            try:
                result = await work(node)
            except RavennaError as error:
                self.totals.errors[operation, error.code] += 1
                require(error.code not in self.inexcusable_codes, f"{operation} failed: {error}")
                return None
            self.totals.successes[operation] += 1
            return result

        task = spawn(attempt(), node.process)
        await asyncio.wait([task])
        if task.cancelled():
            self.totals.errors[operation, "node died"] += 1
            return None
        return task.result()

    async def read(self):
        """Read the refs as a pusher does, and check that they were current. None if that fails."""
        first = self.truth.state.version
        listing = await self.on("replica", lambda node: node.replica.git_api.advertise_push(CALLER, NAME, 0))
        if listing is None:
            return None
        refs = {
            name: bytes.fromhex(oid.decode())
            for oid, name in re.findall(rb"(\w{40}) (refs/heads/\w)", listing)
        }
        require(
            refs in self.truth.refs_at[first:], "linearizable: a read saw no state that was current during it"
        )
        return refs

    def make_file(self):
        """Return a new blob, which shares its start with all the others so that deltas are worthwhile."""
        file = packs.blob(b"the start of every version, %d" % len(self.objects))
        self.objects[file.oid] = file
        self.truth.links[file.oid] = set()
        return file

    def make_commit(self, parents):
        """Return a new commit, its tree and its file."""
        commit, root, file = objects = packs.snapshot(self.make_file().data, *parents)
        self.truth.links[commit.oid] = {root.oid, *(parent.oid for parent in parents)}
        self.truth.links[root.oid] = {file.oid}
        self.objects.update((obj.oid, obj) for obj in objects)
        self.history.append(objects)
        return objects

    def some_snapshot(self):
        """Return a stored commit, tree and file, or an empty list if there is none.

        Most often no ref reaches the commit, as a collection is about to find.
        """
        reached = self.truth.reached(self.truth.refs_at[-1].values())
        stored = [objects for objects in self.history if objects[0].oid in self.truth.present]
        garbage = [objects for objects in stored if objects[0].oid not in reached]
        choices = garbage if garbage and self.rng.random() < 0.7 else stored
        return self.rng.choice(choices) if choices else []

    def some_commit(self):
        """Return a list of one stored commit, or of none."""
        return self.some_snapshot()[:1]

    def encode(self, objects, bases):
        """Return pack entries, of which some are deltas: on the last object of their type, or on a base."""
        previous = {base.kind: base for base in bases if base not in objects}
        entries = []
        for obj in objects:
            base = previous.get(obj.kind)
            if base and base != obj and self.rng.random() < self.delta_share:
                entries.append(packs.ref_delta(base, packs.delta(base.data, obj.data)))
            else:
                entries.append(obj)
            previous[obj.kind] = obj
        return entries

    def long_chain(self, bases):
        """Return entries for files that no ref will reach, in a chain that runs past the highest rank."""
        entries = []
        for base in bases[2:]:
            for _ in range(65):
                file = self.make_file()
                entries.append(packs.ref_delta(base, packs.delta(base.data, file.data)))
                base = file
        return entries

    async def push(self):
        """Read the refs, and push in one of three ways."""
        refs = await self.read()
        if refs is not None:
            await self.rng.choice([*[self.push_one] * 6, self.push_and_undo, self.push_together])(refs)

    async def push_one(self, refs):
        """Delete a ref, or move it to a stored commit, a new child of one, or a new root commit."""
        rng = self.rng
        action = rng.choice(["delete", "root", "root", "child", "child", "existing", "existing"])
        new = None
        objects = []
        if action != "delete":
            stored = self.some_commit()
            if action == "existing":
                new = stored[0] if stored else None
            else:
                objects = self.make_commit(stored if action == "child" else [])
                new = objects[0]
        if new and rng.random() < 0.2:  # Objects that no ref will reach
            objects = objects + self.make_commit(self.some_commit())
        bases = self.some_snapshot()
        extra = self.long_chain(bases) if new and rng.random() < 0.005 else []
        await self.send(refs, rng.choice(REFS), new, self.encode(objects, bases) + extra)

    async def push_and_undo(self, refs):
        """Push an edit and its revert, which are deltas on each other."""
        ref = self.rng.choice(REFS)
        before = self.some_snapshot()
        after = self.make_commit([])
        await self.send(refs, ref, after[0], self.encode(after, before))
        if before:
            await self.send({ref: after[0].oid}, ref, before[0], self.encode(before, after))

    async def push_together(self, refs):
        """Push three refs at once, so that two gather in a batch while the first is being committed.

        Those two bring the same objects as different deltas, and each has deltas of its own on them.
        """
        replica = self.rng.randrange(2)
        shared = self.make_commit([])
        pushes = []
        for ref, common in zip(REFS, [[], shared, shared], strict=True):
            own = self.make_commit([])
            entries = self.encode(common + own, self.some_snapshot() if common else [])
            pushes.append(self.send(refs, ref, own[0], entries, replica))
        await asyncio.gather(*pushes)

    async def send(self, refs, ref, new, entries, replica=None):
        """Push one update from where `refs` has the ref, and check the verdict against the log."""
        old = self.objects[refs[ref]] if ref in refs else None
        if not (old or new):
            return
        label = b"%x" % self.rng.getrandbits(64)  # As a push option, it marks this push in the log.
        rest = packs.pkt(label) + b"0000" + packs.pack(*entries)
        body = BytesBody(packs.push_body([(ref, old, new)], rest, b"report-status push-options"))

        async def send(node):
            return await collect(await node.replica.git_api.push(CALLER, NAME, body))

        report = await self.on("replica", send, replica)
        if report:
            verdict = packs.read_report(report)[1][ref]
            if verdict == "ok":
                require(
                    self.truth.commits[label] == 1, "durable: an acknowledged push is not once in the log"
                )
            elif "outcome unknown" not in verdict:
                self.refused.append(label)

    async def fetch_some(self):
        """Fetch the tip of some ref, perhaps as a client that has another."""
        refs = await self.read()
        if refs:
            tips = sorted(refs.values())
            have = self.rng.choice([None, *tips])
            await self.fetch(self.rng.choice(tips), have, through_git=self.rng.random() < 0.3)

    async def fetch(self, want, have, through_git):
        """Fetch, and return whether a pack came. If so, it must be complete for a client that has `have`."""
        lines = [b"want " + want.hex().encode(), b"thin-pack", b"ofs-delta", b"no-progress"]
        if through_git:  # Such a request is left to C git, and so needs a view.
            lines.append(b"deepen-since 1")
        elif have:
            lines.append(b"have " + have.hex().encode())
        request = (
            packs.pkt(b"command=fetch") + b"0001" + b"".join(map(packs.pkt, [*lines, b"done"])) + b"0000"
        )

        async def send(node):
            return await collect(await node.replica.git_api.fetch(CALLER, NAME, 2, BytesBody(request)))

        response = await self.on("replica", send) or b""
        pack = pack_in(response)
        if pack is None:
            is_blamed = re.search(self.blames_the_store, response)
            require(not is_blamed, f"a fetch took the store to be damaged: {response[-200:]}")
            return False
        had = self.truth.reached([have] if have and not through_git else [])
        fetched = read_objects(pack, {oid: self.objects[oid] for oid in had})
        require(fetched is not None, "a fetched pack has a delta whose base the client lacks")
        oids = {obj.oid for obj in fetched}
        require(len(oids) == len(fetched), "a fetched pack holds an object twice")
        require(oids <= self.objects.keys(), "a fetched pack holds an object that no one pushed")
        require(oids | had >= self.truth.reached([want]), "a fetched pack lacks an object")
        self.truth.changes["fetch"] += 1
        return True

    async def operate(self):
        """Collect or compact, as an operator might."""
        retain = self.rng.choice([0, 0, 0, None])
        compact = self.rng.random() < 0.1

        def job(node):
            target = MaintainedRepository(ID, node.tools)
            return (
                commands.compact(target, ignore_progress)
                if compact
                else commands.collect_now(target, retain, True, ignore_progress)
            )

        await self.on("operator", job)

    async def crash(self):
        """Crash some node, and start it again."""
        role, number = self.rng.choice(list(self.nodes))
        self.nodes[role, number].process.crash()
        self.chaos.counts["crash"] += 1
        self.start(role, number)

    async def repeat(self, action, mean_seconds):
        """Do an action at random intervals until the time under faults is over."""
        try:
            while self.loop.time() < self.seconds:
                await asyncio.sleep(self.rng.expovariate(1 / mean_seconds))
                await action()
        except Exception as error:
            self.fail(error)

    async def set_up(self):
        """Start the nodes and create the repository, trying again through any faults."""
        runtime = Runtime(Process(self.chaos), LIMITS, lambda: 10**9, random.Random(0))
        await installation.pair(self.truth.log, self.truth.blobs, runtime)
        for role in "refcas", "replica", "compactor", "operator":
            for number in range(2):
                self.start(role, number)
        create = pb.Transaction(create=pb.Create(name=NAME, object_format="sha1", head=b"refs/heads/unborn"))
        retain = pb.Transaction(configure=pb.Settings(retain_seconds=self.rng.choice([0, 3, 10])))
        for version, transaction in enumerate([create, retain]):
            commit = pb.Commit(id=b"%d" % version, since_version=version, settings_version=version)
            commit.transactions.append(transaction)
            while self.truth.state.version == version:
                await self.on("operator", lambda node, commit=commit: node.tools.refcas.commit(ID, commit))

    def actors(self):
        """Return each action that is repeated under faults, with the mean seconds between its turns."""
        pace = self.rng.choice([0.3, 1, 2])
        return [*[(self.push, pace)] * 3, (self.fetch_some, 2), (self.operate, 1), (self.crash, 8)]

    async def calm_down(self):
        """End the faults, and wait until every stalled request has arrived."""
        self.chaos.calm()
        await asyncio.sleep(30)

    async def story(self):
        """Run the actors under faults. Then, with no faults, see that all is readable, sound and swept."""
        await self.set_up()
        await asyncio.gather(*(self.repeat(*actor) for actor in self.actors()))

        await self.calm_down()
        for number, tip in enumerate(self.truth.refs_at[-1].values()):
            require(await self.fetch(tip, None, through_git=number == 0), "a fetch failed with no fault")
        tools = self.nodes["operator", 0].tools
        await commands.collect_now(MaintainedRepository(ID, tools), 0, True, ignore_progress)
        _, problems = await Fsck(
            ID, tools.refcas, tools.blobs, tools.helpers, tools.runtime, ignore_progress
        ).run(self.folder)
        require(not problems, f"fsck: {problems}")
        require(not any(self.truth.commits[label] for label in self.refused), "a refused push is in the log")
        require(max(self.truth.commits.values(), default=0) <= 1, "a push is in the log twice")
        await asyncio.sleep(60)
        stored = {key for key in self.truth.blobs.blobs if ID in key and key.endswith(".pack")}
        require(len(stored) == len(self.truth.state.packs), "the sweep has left a pack")


class _Bugs(logging.Handler):
    """A log handler that fails the run on a traceback, which the product logs only for what it did not
    expect.
    """

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if record.exc_info and record.exc_info[1]:
            self._world.fail(record.exc_info[1])


async def _run(seed, folder, kind, totals):
    world = kind(seed, folder)
    world.totals = totals
    logger = logging.getLogger("ravenna")
    bugs = _Bugs(world)
    logger.addHandler(bugs)
    logger.propagate = False
    try:
        story = spawn(world.story())
        ends = [story, world.failure]
        await asyncio.wait(ends, timeout=_RUN_SECONDS_MAX, return_when=asyncio.FIRST_COMPLETED)
        if not story.done():
            world.fail(Broken("live: the run does not end"))
        error = world.failure.result() if world.failure.done() else story.exception()
        if error:
            error.add_note(f"To run it again: python -m tests.simulation --seed {seed}{world.flags}")
            raise error
        return {**world.truth.changes, "trace": world.truth.trace.hexdigest()[:12]}
    finally:
        totals.faults.update(world.chaos.counts)
        for node in world.nodes.values():
            node.process.crash()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        logger.removeHandler(bugs)
        logger.propagate = True


def simulate(seed, kind=World, totals=None):
    """Run one seed in a world of the class `kind`, and raise whatever it finds.

    Returns how often each sort of thing happened, and under "trace" a digest of every step. It also adds to
    `totals`.
    """
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory(dir=in_memory) as folder,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        return runner.run(_run(seed, Path(folder), kind, totals or Totals()))
