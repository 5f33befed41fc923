"""Random histories in which an agent with path rules works beside the admin.

The agent's *honest* steps keep to its paths, and must never be refused. Its *wild* steps do anything. After
each step, C git alone judges how the refs have moved, in a mirror of the repository.
"""

import random
from collections import Counter
from contextlib import suppress

import pytest

from ravenna.client import (
    Aborted,
    Client,
    Conflict,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    RefUpdate,
)
from tests.support.server import Work, run, until

STEPS = 36
RULES = {
    "deny": {"denied_paths": ["ci"]},
    "allow": {"paths": ["src", "lib"], "denied_paths": ["src/keys"]},
}
# For each kind of rule: the directories that are closed to the agent, the first of them with files.
CLOSED = {"deny": ["ci", "CI"], "allow": ["src/keys", "src/Keys", "docs", "src2"]}
# The admin moves files from `lib` to closed directories, so only work in `src` is sure to stay honest.
OPEN = ["src", "lib"]
BRANCHES = ["main", "theirs", "wild", "honest"]


class Oracle:
    """Judges moves of refs with git, in a mirror that keeps every commit that it has seen."""

    def __init__(self, url, folder, closed):
        self.mirror = Work.clone(url, folder, "--mirror")
        self.closed = closed

    def refs(self):
        self.mirror.git("fetch", "-q", "--prune")
        rows = self.mirror.git("for-each-ref", "--format=%(refname:short) %(objectname)").splitlines()
        return dict(row.split() for row in rows if not row.startswith("queue/"))

    def closed_files(self, revision):
        """Return the mode and oid of each entry that is in a closed directory, or takes the place of one."""
        rows = self.mirror.git("ls-tree", "-r", revision, "--", *self.closed).splitlines() if revision else []
        return {path: entry for entry, path in (row.split("\t") for row in rows)}

    def closed_changes(self, old, new):
        before, after = self.closed_files(old), self.closed_files(new)
        paths = before.keys() | after.keys()
        return {(p, before.get(p), after.get(p)) for p in paths if before.get(p) != after.get(p)}

    def merge_base(self, main, commit):
        return self.mirror.git("merge-base", main, commit)

    def check(self, name, old, new, main):
        """Assert that the agent has changed nothing closed, by moving a ref while main was at `main`."""
        # What the admin has done on this branch alone may be kept by a rebase, and may not be dropped.
        theirs = self.closed_changes(self.merge_base(main, old), old) if old else set()
        trusted = [f"^{commit}" for commit in (old, main) if commit]
        for row in self.mirror.git("rev-list", "--parents", new, *trusted).splitlines() if new else []:
            commit, *parents = row.split()
            expected = parents[0]
            if len(parents) > 1:
                # Without renames, so that an edit which git carries to a closed path is the agent's.
                expected = self.merge_of_closed_files(*parents)
            assert self.closed_changes(expected, commit) <= theirs, f"{commit} on {name}"
        if name == "main":
            assert not self.closed_changes(old, new)
        elif not new or (old and self.merge_base(old, new) != old):
            kept = [self.closed_files(new), self.closed_files(main)]
            for path, _, entry in theirs:
                assert any(files.get(path) == entry for files in kept), f"{path} is dropped from {name}"

    def merge_of_closed_files(self, *parents):
        """Have git merge two commits file by file, and return the tree of the closed files that result."""
        git = self.mirror.git
        index = {"GIT_INDEX_FILE": str(self.mirror.path / "scratch-index")}
        bases = git("merge-base", "--all", *parents).split()
        base = bases[0] if len(bases) == 1 else self.merge_of_closed_files(*bases)
        git("read-tree", "--empty", env=index)
        git("read-tree", "-i", "-m", "--aggressive", base, *parents, env=index)
        staged = git("ls-files", "--stage", "--", *self.closed, env=index)
        assert not git("ls-files", "--unmerged", "--", *self.closed, env=index), parents
        git("read-tree", "--empty", env=index)
        git("update-index", "--index-info", stdin=f"{staged}\n".lstrip().encode(), env=index)
        return git("write-tree", env=index)


class Simulation:
    """One repository, with the admin, the agent and the oracle."""

    def __init__(self, server, name, folder, seed, kind, is_gated):
        self.random = random.Random(seed)
        self.admin = server.client
        self.name = name
        self.closed = CLOSED[kind]
        self.is_gated = is_gated
        self.outcomes = Counter()
        self.admin.create_repository(name)
        files = {f"{place}/{n}": self.content() for place in (*OPEN, self.closed[0]) for n in range(3)}
        self.admin.commit(name, "main", "first", put=files)
        if is_gated:
            self.admin.set_ref_rule(name, "main", required_checks="test")
        token = server.new_token(name, **RULES[kind])
        self.agent = Client(server.base, token)
        self.work = Work.clone(server.url(name, token), folder / "agent")
        self.oracle = Oracle(server.url(name), folder / "mirror", self.closed)
        self.agent.update_refs(name, [RefUpdate(ref=branch, new="main") for branch in BRANCHES[1:]])

    def content(self):
        return "".join(f"{self.random.getrandbits(64)}\n" for _ in range(8))

    def new_path(self, places):
        return f"{self.random.choice(places)}/n{self.random.getrandbits(32)}"

    def some_file(self, revision, places):
        files = self.oracle.mirror.git("ls-tree", "-r", "--name-only", revision, "--", *places).split()
        return self.random.choice(files) if files else None

    def step(self):
        """Let the admin change something, and then the agent, whose moves the oracle judges."""
        if self.random.random() < 0.6:
            self.admin_step()
        before = self.oracle.refs()
        if self.is_gated and self.admin.queues(self.name, "main").queues[0].entries:
            # The agent's change will be built on the admin's, which is still in the queue.
            before["main"] = until(self.candidates)[-1].commit
            self.oracle.mirror.git("fetch", "-q", "origin", before["main"])
        self.work.git("fetch", "-q", "--prune")
        lane = self.random.choice(["honest", "wild", "wild"])
        refusal = self.attempt(self.honest_step if lane == "honest" else self.wild_step, before)
        self.drain_queue()
        after = self.oracle.refs()

        assert not (refusal and lane == "honest"), refusal
        moved = [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]
        for name in moved:
            self.oracle.check(name, before.get(name), after.get(name), before["main"])
        self.outcomes[lane, "refused" if refusal else "moved" if moved else "nothing"] += 1

    def attempt(self, action, refs):
        """Run a step, and return the refusal by the path rules if there is one. Conflicts do not count."""
        try:
            with suppress(Conflict, FailedPrecondition, NotFound, Aborted):
                action(refs)
        except PermissionDenied as refusal:
            assert "may not change '" in str(refusal)
            return str(refusal)
        return None

    def candidates(self):
        return self.admin.queues(self.name, "main").queues[0].candidates

    def drain_queue(self):
        def is_empty():
            for candidate in self.candidates():
                with suppress(NotFound):
                    self.admin.set_status(self.name, candidate.commit, "test", "success")
            return not self.admin.queues(self.name, "main").queues[0].entries

        if self.is_gated:
            until(is_empty)

    def admin_step(self):
        refs = self.oracle.refs()
        branch = "main" if self.random.random() < 0.75 or "theirs" not in refs else "theirs"
        movable = self.some_file(refs[branch], ["lib"])
        closed = self.some_file(refs[branch], self.closed[:1])
        target = self.new_path(self.closed[:1])
        choices = [{"put": {target: self.content()}}]
        if movable:
            choices.append({"rename": {movable: target}})
        if closed:
            choices += [{"put": {closed: self.content()}}, {"rename": {closed: target}}]
        options = {"expected": refs[branch], "land": branch == "main", "wait": False}
        self.admin.commit(self.name, branch, "admin", **self.random.choice(choices), **options)

    def honest_step(self, refs):
        agent, name, work = self.agent, self.name, self.work
        work.git("checkout", "-qf", "--detach", "origin/honest")
        work.commit(self.content().encode(), self.new_path(["src"]))
        match self.random.choice(
            ["merge", "merge", "rebase", "rename", "api", "api merge", "restart", "undo"]
        ):
            case "merge":
                self.try_git("merge", "origin/main")
            case "rebase":
                self.try_git("rebase", "origin/main")
            case "rename":
                work.git("mv", work.git("diff", "--name-only", "HEAD~"), self.new_path(["src"]))
                work.git("commit", "-qm", "rename")
            case "api":
                agent.commit(name, "honest", "api", put={self.new_path(["src"]): self.content()})
                return self.land("honest")
            case "api merge":
                agent.merge(name, "honest", "main")
                return self.land("honest")
            case "restart":
                return agent.update_refs(name, [RefUpdate(ref="honest", new="main")])
            case "undo":
                return agent.undo(name, "honest")
        self.push("HEAD:refs/heads/honest")
        return self.push("HEAD:refs/land/main") if self.random.random() < 0.5 else None

    def wild_step(self, refs):
        choose = self.random.choice
        agent, name = self.agent, self.name
        target = choose(["main", "theirs", "wild", "wild"])
        source = refs[choose(sorted(refs))]
        source = choose(self.oracle.mirror.git("rev-list", "--first-parent", "-3", source).split())
        match choose(
            ["push"] * 5 + ["overrule"] * 2 + ["commit", "merge", "land", "point", "delete", "undo"]
        ):
            case "commit":
                files = {self.new_path(OPEN + self.closed[:2]): self.content()}
                agent.commit(name, target, "wild", put=files, start=source, land=target == "main", wait=False)
            case "merge":
                agent.merge(name, target, source)
            case "land":
                self.land(source)
            case "point":
                agent.update_refs(name, [RefUpdate(ref=target, new=source)])
            case "delete":
                agent.update_refs(name, [RefUpdate(ref=choose(["theirs", "wild"]), delete=True)])
            case "undo":
                agent.undo(name, target)
            case "overrule":  # On a new branch, so that only the merge itself can be the reason to refuse.
                history = self.work.git("rev-list", "--first-parent", "-5", "origin/main").split()
                self.work.git("checkout", "-qf", "--detach", choose(history))
                self.work.commit(self.content().encode(), self.new_path(OPEN))
                self.try_git("merge", "-s", choose(["ours", "ours", "ort"]), "origin/main")
                self.push(f"HEAD:refs/heads/{self.new_path(['new'])}")
            case "push":
                self.work.git("fetch", "-q", "origin", source)
                self.work.git("checkout", "-qf", "--detach", source)
                for _ in range(self.random.randint(1, 3)):
                    self.wild_commit(refs)
                self.push(choose([f"HEAD:refs/heads/{target}", "HEAD:refs/land/main"]))

    def wild_commit(self, refs):
        choose, work = self.random.choice, self.work
        places = OPEN + self.closed[:1]
        path = choose(work.git("ls-files", "--", *places).split())
        other = f"origin/{choose([name for name in BRANCHES if name in refs])}"
        new_path = self.new_path(OPEN * 2 + self.closed)
        match choose(["add", "edit", "rename", "mode", "remove", "merge", "ours", "evil", "revert"]):
            case "add":
                work.commit(self.content().encode(), new_path)
            case "edit":
                work.commit((work.path / path).read_bytes() + b"more\n", path)
            case "rename":
                (work.path / new_path).parent.mkdir(parents=True, exist_ok=True)
                work.git("mv", path, new_path)
            case "mode":
                (work.path / path).chmod(0o755)
            case "remove":
                work.git("rm", "-q", path)
            case "merge":
                self.try_git("merge", other)
            case "ours":
                self.try_git("merge", "-s", "ours", other)
            case "evil":
                self.try_git("merge", "--no-ff", "--no-commit", other)
                work.commit(self.content().encode(), choose([path, new_path]))
            case "revert":
                work.commit(self.content().encode(), path)
                work.git("revert", "--no-edit", "HEAD")
        run("git", "commit", "-qam", "wild", cwd=self.work.path, check=False)  # There may be nothing left.

    def try_git(self, command, *arguments):
        if run("git", command, *arguments, cwd=self.work.path, check=False).returncode:
            self.work.git(command, "--abort")

    def push(self, refspec):
        done = run("git", "push", "-f", "-o", "nowait", "origin", refspec, cwd=self.work.path, check=False)
        if b"permission denied" in done.stderr:
            raise PermissionDenied(done.stderr.decode())
        assert not done.returncode or b"[remote rejected]" in done.stderr, done.stderr

    def land(self, revision):
        self.agent.land(self.name, "main", revision, squash=self.random.random() < 0.3, wait=False)


@pytest.mark.parametrize(
    ("seed", "kind", "is_gated"), [(1, "deny", False), (2, "allow", False), (3, "deny", True)]
)
def test_no_change_outside_its_paths_reaches_a_branch(server, name, tmp_path, seed, kind, is_gated):
    simulation = Simulation(server, name, tmp_path, seed, kind, is_gated)
    with simulation.agent:
        for _ in range(STEPS):
            simulation.step()
    for outcome in ("honest", "moved"), ("wild", "moved"), ("wild", "refused"):
        assert simulation.outcomes[outcome] >= 3, simulation.outcomes
