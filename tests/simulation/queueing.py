"""A simulation of a gated main: agents land, a CI reports, and an operator meddles, while nodes crash.

Both replicas run the queue at once. The CI is late, repeats itself, takes verdicts back and loses builds.
`QueueTruth` checks each transaction of the log, and the agents check what they are told.
"""

import asyncio
import re

from ravenna.access import Caller, tokens
from ravenna.compaction import commands
from ravenna.compaction.repository import MaintainedRepository
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import api_pb2, changes_pb2, checks_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery.fsck import Fsck
from tests.simulation.machine import spawn
from tests.simulation.queue_truth import MAIN, QueueTruth, broken_files
from tests.simulation.truth import require
from tests.simulation.world import ID, LIMITS, World
from tests.support import packs
from tests.support.site import CALLER, NAME, BytesBody, collect

LAND = b"refs/land/main"
TIMEOUT_SECONDS = 15
AGENTS = 4


class QueueWorld(World):
    """A world whose main requires checks. A change adds a file of its own, and perhaps a troublesome one."""

    limits = LIMITS.replace(queue_marker_seconds=40, queue_search_seconds=3)
    flags = " --queue"
    seconds = 40

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.truth = QueueTruth(ID, lambda: int((10**9 + self.loop.time()) * 1000))
        self.checks = self.rng.choice([["test"], ["test"], ["test", "lint"]])
        self.bad_share = self.rng.choice([0.05, 0.2])
        self.lost_share = self.rng.choice([0, 0, 0.1, 1])  # of the builds, in the second half of the faults
        self.agents = [self.new_agent(number) for number in range(AGENTS)]
        self.pushes = []  # the objects of each change that has been pushed
        self.acknowledged = set()  # the labels of the changes that were told that they are queued

    def start(self, role, number):
        """Have each replica look for queues that no one runs, as a node does."""
        super().start(role, number)
        if role == "replica":
            node = self.nodes[role, number]
            search = node.replica.merge_queues.resume_orphans
            seconds = self.limits.queue.queue_search_seconds
            spawn(node.tools.runtime.every(seconds, "merge_queues", search), node.process)

    def in_background(self, work):
        """Start work that no actor waits for."""

        async def guarded():
            try:
                await work
            except Exception as error:
                self.fail(error)

        spawn(guarded())

    # Agents

    def new_agent(self, number):
        """Store a token, and return its caller."""
        token = pb.Token(id=f"{number:016x}", name=f"agent-{number}", repositories=["*"], write=True)
        self.truth.log.catalog[tokens.TOKENS + token.id] = wrap(token)
        return Caller(token)

    def new_change(self, is_harmless=False):
        """Return a new change's label, and the content of each file that it adds."""
        rng = self.rng
        number = len(self.truth.files_of_change)
        label = b"change-%d" % number
        files = {label: label}
        if not is_harmless:
            group = number // 8  # Changes that meet in a queue are the ones that matter to each other.
            if rng.random() < self.bad_share:
                files[b"bad-%d" % number] = label
            elif rng.random() < 0.2:
                files[b"%s-%d" % (rng.choice([b"left", b"right"]), group)] = b"half of a pair"
            elif rng.random() < 0.15:
                files[b"shared-%d" % group] = label
        self.truth.files_of_change[label] = {name: packs.blob(data).oid for name, data in files.items()}
        return label, files

    def some_base(self, files):
        """Return a recent commit of main that has none of these files, or None if there is none."""
        bases = [tip for tip in self.truth.tips[-3:] if not self.truth.files(tip).keys() & files.keys()]
        return self.rng.choice(bases) if bases else None

    def commit_on(self, base, label, files):
        """Return the objects of a change, its commit first."""
        blobs = {name: packs.blob(data) for name, data in files.items()}
        old = {name: self.truth.objects[oid] for name, oid in self.truth.files(base).items()} if base else {}
        tree = packs.tree(*((b"100644", name, blob) for name, blob in sorted((old | blobs).items())))
        parents = [self.truth.objects[base]] if base else []
        # Git's searches go astray if commits are decades newer than those that the server makes on them.
        who = b"A <a@example.invalid> %d +0000" % (10**9 + self.loop.time())
        commit = packs.Obj("commit", packs.commit(tree, *parents, message=label).data.replace(packs.WHO, who))
        return [commit, tree, *blobs.values()]

    async def push_as(self, caller, ref, old, objects, options=b""):
        """Push one commit, and return the verdict on its ref, or None if there is no response."""
        rest = (packs.pkt(options) if options else b"") + b"0000" + packs.pack(*objects)
        body = BytesBody(packs.push_body([(ref, old, objects[0])], rest, b"report-status push-options"))

        async def send(node):
            return await collect(await node.replica.git_api.push(caller, NAME, body))

        report = await self.on("replica", send)
        return packs.read_report(report)[1][ref] if report else None

    async def propose(self):
        """Start to land a new change, or an earlier one again."""
        if self.pushes and self.rng.random() < 0.15:
            self.in_background(self.land_by_push(*self.rng.choice(self.pushes[-6:])))
            return
        label, files = self.new_change()
        base = self.some_base(files)
        if base and self.rng.random() < 0.3:
            self.in_background(self.land_by_api(label, files, base))
        elif base:
            self.pushes.append((label, self.commit_on(base, label, files)))
            self.in_background(self.land_by_push(*self.pushes[-1]))

    async def land_by_push(self, label, objects):
        """Push a change, perhaps waiting for its result, and check the verdict against the log."""
        waits = self.rng.random() < 0.5
        agent = self.rng.choice(self.agents)
        verdict = await self.push_as(agent, LAND, None, objects, b"" if waits else b"nowait")
        if verdict == "ok" and waits:
            require(label in self.truth.landed, f"truthful: {label} is told that it has landed")
        elif verdict == "ok":
            self.acknowledged.add(label)
        elif verdict and re.match("the check|it was cancelled|its token", verdict):
            reasons = [result.ending.reason for result in self.results_of(label)]
            require(verdict in reasons, f"truthful: {label} is told that {verdict}")

    async def land_by_api(self, label, files, base):
        """Land a change through the API, trying again with the same idempotency key."""
        agent = self.rng.choice(self.agents)
        edits = [
            changes_pb2.FileChange(path=name.decode(), text=data.decode()) for name, data in files.items()
        ]
        request = changes_pb2.CommitRequest(
            name=NAME,
            branch="main",
            expected=base.hex(),
            message=label.decode(),
            changes=edits,
            land=True,
            nowait=self.rng.random() < 0.5,
            idempotency_key=label.decode(),
        )
        for _ in range(3):
            result = await self.on("replica", lambda node: node.replica.changes_api.commit(agent, request))
            if result and result.outcome == "queued":
                self.acknowledged.add(label)
            elif result and result.outcome != "conflict":
                require(label in self.truth.landed, f"truthful: {label} is told that it has landed")
            if result:
                return

    def results_of(self, label):
        """Return the results of a change's entries."""
        return [one for one in self.truth.results.values() if self.truth.label(one.entry.head) == label]

    # The CI

    async def watch_candidates(self):
        """Start the checks of each new candidate, and let those of obsolete ones run on."""
        seen = set()
        while True:
            await asyncio.sleep(0.2)
            for ref, (commit, _, _) in self.truth.candidates.items():
                if ref not in seen:
                    seen.add(ref)
                    for check in self.checks:
                        self.in_background(self.run_check(commit, check))

    async def run_check(self, commit, check):
        """Test a commit, and report as an unruly CI would. It never passes a broken commit."""
        rng = self.rng
        is_unruly = self.loop.time() < self.seconds
        is_lost = is_unruly and self.loop.time() > self.seconds / 2 and rng.random() < self.lost_share
        if rng.random() < 0.5:
            await self.report(commit, check, "pending")
        if is_lost:
            return
        await asyncio.sleep(rng.uniform(0.2, 2) if rng.random() < 0.95 else rng.uniform(5, 25))
        is_broken = check == "test" and broken_files(self.truth.files(commit))
        verdict = rng.choice(["failure", "failure", "error"]) if is_broken else "success"
        habit = rng.choice(["plain", "plain", "flake", "takes back", "takes back", "repeats"])
        if is_unruly and habit == "flake" and not is_broken and rng.random() < 0.5:
            self.truth.flaked.add(commit)
            habit, first = "takes back", "failure"
        else:
            first = verdict
        if is_unruly and habit == "takes back":
            # These two race each other, and the queue's step.
            self.in_background(self.report(commit, check, first))
            await asyncio.sleep(rng.uniform(0, 0.15))
            await self.report(commit, check, "pending")
            await asyncio.sleep(rng.uniform(0.1, 1))
        await self.report(commit, check, verdict)
        if is_unruly and habit == "repeats":
            await asyncio.sleep(rng.uniform(0, 5))
            await self.report(commit, check, verdict)

    async def report(self, commit, check, state):
        """Set a status, with a few tries."""
        request = checks_pb2.SetStatusRequest(name=NAME, revision=commit.hex(), check=check, state=state)
        for _ in range(3):
            if await self.on("replica", lambda node: node.replica.checks_api.set_status(CALLER, request)):
                return

    # The operator

    async def steer(self):
        """Cancel an entry, or move one to the front."""
        if not self.truth.waiting:
            return
        request = checks_pb2.EntryRequest(name=NAME, id=self.rng.choice(list(self.truth.waiting)))
        if self.rng.random() < 0.5:
            self.truth.cancels.add(request.id)
            await self.on("replica", lambda node: node.replica.queue_api.cancel_entry(CALLER, request))
        else:
            await self.on("replica", lambda node: node.replica.queue_api.move_to_front(CALLER, request))

    async def set_paused(self, paused):
        """Pause or resume the queue. Returns None if that has failed."""
        request = checks_pb2.SetPausedRequest(name=NAME, branch="main", paused=paused)
        return await self.on("replica", lambda node: node.replica.queue_api.set_paused(CALLER, request))

    async def pause(self):
        """Pause the queue for a moment."""
        await self.set_paused(True)
        await asyncio.sleep(self.rng.uniform(0, 1.5))
        await self.set_paused(False)

    async def revoke(self):
        """Revoke an agent's token, and give it another."""
        number = self.rng.randrange(AGENTS)
        token_id = self.agents[number].id
        catalog = self.truth.log.catalog
        changes = tokens.parse_changes(catalog.get(tokens.CHANGES))
        changes.count += 1
        changes.ids.append(token_id)
        catalog[tokens.CHANGES] = wrap(changes)
        del catalog[tokens.TOKENS + token_id]
        self.truth.revoked_at[token_id] = self.truth.state.version
        self.agents[number] = self.new_agent(AGENTS + changes.count)

    async def set_rule(self, **fields):
        """Change the rule for main. Returns None if that has failed."""
        name = self.truth.state.header.name  # Some worlds rename the repository.
        request = api_pb2.SetRefRuleRequest(name=name, pattern="refs/heads/main", **fields)
        return await self.on(
            "replica", lambda node: node.replica.repositories_api.set_ref_rule(CALLER, request)
        )

    async def require_checks(self):
        """Gate main, trying again through any faults."""
        while not await self.set_rule(
            required_checks=api_pb2.CheckNames(names=self.checks),
            check_timeout_seconds=TIMEOUT_SECONDS,
            candidates_max=self.rng.choice([1, 2, 4, 8]),
            check_retries=self.rng.choice([0, 0, 1]),
        ):
            pass

    async def push_to_main(self):
        """Push a harmless change straight to main, which only works while no rule forbids it."""
        base = self.truth.tip
        await self.push_as(
            CALLER, MAIN, self.truth.objects.get(base), self.commit_on(base, *self.new_change(True))
        )

    async def move_main(self):
        """Lift the rule, push to main and put the rule back. Mostly the queue is paused meanwhile."""
        pauses = self.rng.random() < 0.7
        if pauses:
            await self.set_paused(True)
        await self.set_rule(land_only=False)
        await self.push_to_main()
        await self.require_checks()
        if pauses:
            await self.set_paused(False)

    def actors(self):
        """Return the agents, the operator and the crashes."""
        return [
            (self.propose, self.rng.choice([0.5, 1, 2])),
            (self.steer, 4),
            (self.pause, 10),
            (self.revoke, 15),
            (self.move_main, self.rng.choice([8, 25])),
            (self.operate, 6),
            (self.crash, 4),
        ]

    async def story(self):
        """Run the actors under faults. Then, with none, see that the queue empties and leaves nothing."""
        truth = self.truth
        await self.set_up()
        while not truth.tip:
            await self.push_to_main()
        await self.require_checks()
        self.in_background(self.watch_candidates())
        await asyncio.gather(*(self.repeat(*actor) for actor in self.actors()))

        await self.calm_down()  # A stalled request may yet lift the rule, or pause the queue.
        await self.require_checks()
        require(await self.set_paused(False), "a call failed with no fault")
        # Nothing calls on the new replicas but the CI, so they must find the queue by themselves.
        for number in range(2):
            self.nodes["replica", number].process.crash()
            self.start("replica", number)
        deadline_seconds = self.loop.time() + 600
        while len(truth.refs_at[-1]) > 1:
            require(self.loop.time() < deadline_seconds, f"live: refs are left: {list(truth.refs_at[-1])}")
            await asyncio.sleep(1)
        require(not truth.waiting, "live: an entry has lost its ref")
        for label in sorted(self.acknowledged):
            require(
                label in truth.landed or self.results_of(label), f"durable: {label} was queued and is lost"
            )

        tools = self.nodes["operator", 0].tools
        await commands.collect_now(MaintainedRepository(ID, tools), 0, True, ignore_progress)
        fsck = Fsck(ID, tools.refcas, tools.blobs, tools.helpers, tools.runtime, ignore_progress)
        _, problems = await fsck.run(self.folder)
        require(not problems, f"fsck: {problems}")
        await asyncio.sleep(self.limits.queue.queue_marker_seconds + 20)
        require(not any(key.startswith("queues/") for key in truth.log.catalog), "live: a marker is left")
