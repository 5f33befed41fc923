"""Read what a recall's plan needs from one repository's log and commits.

The log is read from the token's first change on. Only the token's own moves are kept, so a busy repository
costs time but little memory. C git walks the commits, and never further back than where the default branch
was at that first change.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from itertools import chain
from typing import NamedTuple

from ravenna.errors import LimitExceeded
from ravenna.git.commits import CommitText
from ravenna.git.process import Git, lines_of
from ravenna.git.refnames import BRANCHES, INTERNAL
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import HistoryGone
from ravenna.refcas.history import ACTION, LogHistory, Query, RefChange, past_retention_error
from ravenna.refcas.interface import RefCas
from ravenna.refcas.pending_refs import forbids_force, has_rules
from ravenna.refcas.state import State
from ravenna.replica.api.recall.authorship import Graph, brought_by, descendants, own_commits
from ravenna.replica.api.recall.logged_moves import LoggedMove, moves_in
from ravenna.replica.api.recall.plan import RefFacts
from ravenna.replica.api.recall.suspect import Suspect
from ravenna.replica.api.recall.trail import Move, Trail
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_FIRST_PARENTS_MAX = 100  # that are followed to see a fast-forward, before git is asked


class Findings(NamedTuple):
    """What a survey has found."""

    refs: list[RefFacts]
    # The token's commits that someone else has brought to the default branch, as that has them, newest first.
    landed_by_others: list[Move]
    # The tips of others' refs that have commits of the token's, which no step takes out of them.
    carriers: dict[bytes, bytes]


async def changes_by(suspect: Suspect, state: State, history: LogHistory, limits: Limits) -> list[RefChange]:
    """Return the suspect's moves of refs and its statuses, up to this state, oldest first."""
    found: list[RefChange] = []
    changes_max = limits.access.recall_changes_max
    query = Query(ACTION.__ne__, token_id=suspect.token_id, with_issued=True, since_ms=suspect.since_ms)
    async with aclosing(history.selected(query, state.version, state.history_version)) as changes:
        async for change in changes:
            if suspect.made(change.origin):
                found.append(change)
            if len(found) > changes_max:
                raise LimitExceeded(f"the token made over the limit of {changes_max} changes; use --since")
    return found[::-1]


class Survey:
    """One look at a repository, in a state that does not change. `changes` are from `changes_by`."""

    def __init__(
        self,
        suspect: Suspect,
        changes: Sequence[RefChange],
        state: State,
        *,
        repository: Repository,
        refcas: RefCas,
        git: Git,
        runtime: Runtime,
    ) -> None:
        self._suspect = suspect
        self._changes = changes
        self._state = state
        self._repository = repository
        self._refcas = refcas
        self._git = git
        self._runtime = runtime
        self._queries = GitQueries(repository, git, runtime.limits)
        self._trails: dict[bytes, Trail] = {}  # of the refs that the token has moved
        # Where each ref was at the token's first change, if anyone has moved it since.
        self._starts: dict[bytes, bytes] = {}
        self._graph: Graph = {}  # what the token's tips reach

    async def run(self) -> Findings:
        """Read the log and the commits."""
        if not self._changes:
            return Findings([], [], {})
        default_start = await self._default_branch_at_start()
        own_tips = {change.new for change in self._changes}
        self._graph = await self._walk(own_tips, excluded=[default_start])
        tips = await self._follow_log()
        own, unshared, by_last_run = await self._runtime.threads.run(self._sort_commits, tips)

        made_in_runs = set().union(*by_last_run.values())
        held = made_in_runs - (await self._walk(made_in_runs, excluded=self._others_tips())).keys()
        refs = [
            await self._facts_of(ref, trail, is_built_on=not held.isdisjoint(by_last_run[ref]))
            for ref, trail in self._trails.items()
            if trail.buried or trail.last_run
        ]
        if not unshared:
            return Findings(refs, [], {})
        return Findings(
            refs, await self._landed_by_others(own, default_start), await self._carriers(unshared)
        )

    # The log

    async def _log(self) -> AsyncGenerator[list[LoggedMove], None]:
        """Yield everyone's moves from the token's first change on, some at a time."""
        after = self._changes[0].version - 1
        through = self._state.version
        while after < through:
            try:
                records = await self._refcas.read_log(self._repository.id, after)
            except HistoryGone:
                raise past_retention_error(after) from None
            yield await self._runtime.threads.run(moves_in, records, after, through)
            after = records[-1].last_version

    async def _default_branch_at_start(self) -> bytes:
        branch = self._state.header.head
        async with aclosing(self._log()) as log:
            async for moves in log:
                for move in moves:
                    if move.ref == branch:
                        return move.old
        return self._state.refs.oid(branch)

    async def _follow_log(self) -> dict[bytes, bool]:
        """Fill the trails. Returns the tips that were set within the graph, as `own_commits` takes them."""
        set_by_token: dict[bytes, bool] = {}
        async with aclosing(self._log()) as log:
            async for moves in log:
                for move in moves:
                    is_own = self._suspect.made(move.origin)
                    self._starts.setdefault(move.ref, move.old)
                    self._add_to_trail(move, is_own)
                    if move.new in self._graph:
                        set_by_token.setdefault(move.new, is_own)
        return set_by_token

    def _add_to_trail(self, move: LoggedMove, is_own: bool) -> None:
        trail = self._trails.get(move.ref)
        if move.old == move.new and not move.origin.recall_reverts:
            return
        if is_own:
            trail = self._trails.setdefault(move.ref, Trail())
            trail.add_own(Move(move.old, move.new, move.is_landing))
        elif trail:
            trail.add_other(move.new, move.is_landing, move.origin.recall_reverts)

    # The commits

    def _is_unmoved(self, ref: bytes) -> bool:
        """Whether a ref has been where it is since before the token's first change."""
        return ref not in self._starts and not self._is_the_servers(ref)

    def _is_the_servers(self, ref: bytes) -> bool:
        return ref.startswith(INTERNAL) or self._state.queues.is_candidate(ref)

    def _is_shared(self, ref: bytes) -> bool:
        is_default = ref == self._state.header.head
        is_guarded = forbids_force(self._state, ref) or self._trails[ref].is_landed_on
        return ref.startswith(BRANCHES) and (is_default or is_guarded)

    def _sort_commits(
        self, set_by_token: dict[bytes, bool]
    ) -> tuple[set[bytes], set[bytes], dict[bytes, set[bytes]]]:
        """Return the token's commits, those that it did not bring to a shared branch, and some for each ref.

        The last are those whose use by others keeps the ref from being put back. A commit that the token
        brought to a shared branch is undone there, so it does not hold up the token's own branch.
        """
        unmoved = (target.oid for ref, target in self._state.refs.targets.items() if self._is_unmoved(ref))
        earlier_tips = [(oid, False) for oid in chain(self._starts.values(), unmoved) if oid in self._graph]
        own = own_commits(self._graph, [*earlier_tips, *set_by_token.items()])
        own_graph = {oid: self._graph[oid] for oid in own}
        unshared = set(own)
        for ref, trail in self._trails.items():
            if self._is_shared(ref):
                unshared -= brought_by(self._graph, trail.made)
        by_last_run: dict[bytes, set[bytes]] = {ref: set() for ref in self._trails}
        for ref, trail in self._trails.items():
            if trail.last_run and ref.startswith(BRANCHES):
                made = brought_by(own_graph, [Move(trail.last_run[0].old, trail.last_run[-1].new)])
                by_last_run[ref] = made if self._is_shared(ref) else made & unshared
        return own, unshared, by_last_run

    def _others_tips(self) -> Iterator[bytes]:
        """Yield the tips that may have the token's commits by someone else's doing."""
        queues = self._state.queues
        for queue in queues.by_branch.values():
            yield from (entry.head for entry in queue.entries.values() if not self._is_recalls(entry.origin))
        for ref in self._starts:
            if not ref.startswith(INTERNAL):
                yield self._tip_before_last_run(ref)

    def _is_recalls(self, origin: pb.Origin) -> bool:
        """Whether a queued change is one that this recall drops, or one of its reverts."""
        return self._suspect.made(origin) or bool(origin.recall_of)

    def _tip_before_last_run(self, ref: bytes) -> bytes:
        trail = self._trails.get(ref)
        return trail.last_run[0].old if trail and trail.last_run else self._state.refs.oid(ref)

    async def _facts_of(self, ref: bytes, trail: Trail, is_built_on: bool) -> RefFacts:
        base = self._tip_before_last_run(ref)
        buried = trail.buried if base else []  # Whoever deleted the ref has had the last word on those.
        run = trail.last_run
        is_shared = self._is_shared(ref)
        buried_tips = {oid for move in buried for oid in (move.old, move.new) if oid}
        erased = {oid for oid in buried_tips | {base} if oid and not await self._is_stored(oid)}
        facts = RefFacts(ref, buried, run, is_shared, erased=erased, is_built_on=is_built_on)
        if not ref.startswith(BRANCHES):
            return facts._replace(in_history={base})

        fast_forwards = set()
        for old, new, is_landing in [*buried, *run] if is_shared else buried:
            if (old and is_landing) or await self._descends(new, old):
                fast_forwards.add((old, new))
            elif await self._descends(old, new):
                fast_forwards.add((new, old))
        if run and has_rules(self._state, ref) and await self._descends(base, run[-1].new):
            fast_forwards.add((run[-1].new, base))
        outside = await self._walk(buried_tips, excluded=[base])
        return facts._replace(fast_forwards=fast_forwards, in_history=buried_tips - erased - outside.keys())

    async def _landed_by_others(self, own: set[bytes], default_start: bytes) -> list[Move]:
        """Find the token's commits, or their rebased copies, that others put on the default branch."""
        branch = self._state.header.head
        tip = self._state.refs.oid(branch)
        if not (default_start and await self._is_stored(default_start)) or tip == default_start:
            return []
        made = self._trails[branch].made if branch in self._trails else []
        brought = await self._runtime.threads.run(brought_by, self._graph, made)
        own_ids = {oid.hex().encode() for oid in own}
        found = []
        async with aclosing(self._queries.commit_headers(tip, default_start)) as headers:
            async for oid, header in headers:
                fields = CommitText.parse(header).fields
                parents = [value for key, value in fields if key == b"parent"]
                is_copy = any(key == b"landed-from" and value in own_ids for key, value in fields)
                if (is_copy or oid in own) and oid not in brought and len(parents) == 1:
                    found.append(Move(bytes.fromhex(parents[0].decode()), oid))
        return found

    async def _carriers(self, unshared: set[bytes]) -> dict[bytes, bytes]:
        """Find the refs to which others have brought these commits, short of the default branch."""
        tips = {
            ref: self._tip_before_last_run(ref)
            for ref in self._starts
            if not (self._is_the_servers(ref) or (ref in self._trails and self._trails[ref].buried))
        }
        graph = await self._walk(tips.values(), excluded=[self._tip_before_last_run(self._state.header.head)])
        carrying = await self._runtime.threads.run(descendants, graph, unshared)
        return {ref: tip for ref, tip in tips.items() if tip in carrying}

    async def _is_stored(self, oid: bytes) -> bool:
        # Each graph has a budget of reads, which is meant for a far shorter call.
        return bool(await ObjectGraph(self._repository, self._runtime).object_type(oid))

    async def _descends(self, commit: bytes, ancestor: bytes) -> bool:
        if not (commit and ancestor):
            return False
        oid = commit
        for _ in range(_FIRST_PARENTS_MAX):
            parents = self._graph.get(oid)
            if not parents:
                break
            if ancestor in parents:
                return True
            oid = parents[0]
        if not (await self._is_stored(commit) and await self._is_stored(ancestor)):
            return False
        return ancestor in await self._queries.merge_bases(ancestor, commit)

    async def _walk(self, tips: Iterable[bytes], excluded: Iterable[bytes]) -> dict[bytes, list[bytes]]:
        """Return the commits that the tips reach and the excluded do not, each with its parents."""
        lines = [f"{oid.hex()}\n" for oid in tips if oid]
        if not lines:
            return {}
        lines += [f"^{oid.hex()}\n" for oid in excluded if oid]
        commits_max = self._runtime.limits.access.recall_commits_max
        graph = {}
        command = ["rev-list", "--parents", "--ignore-missing", "--stdin"]  # A tip may be past retention.
        stdin = "".join(lines).encode()
        async with (
            self._repository.views.open_traced() as (view, trace),
            aclosing(
                lines_of(self._git.stream(command, view, stdin, trace.environment(command, stdin)))
            ) as output,
        ):
            async for batch in output:
                for line in batch:
                    oid, *parents = (bytes.fromhex(word) for word in line.decode().split())
                    graph[oid] = parents
                if len(graph) > commits_max:
                    raise LimitExceeded(f"that takes over the limit of {commits_max} commits; use --since")
        return graph
