"""The agents of `ravenna bench --git`. Each has a clone of its own, and runs the real git program."""

import asyncio
import os
import shutil
from pathlib import Path

from ravenna.bench import agents, packs, text
from ravenna.bench.agents import CONTENDED, HISTORY, LANDED, LANDING, Agent, AgentConfig
from ravenna.bench.connection import Failed
from ravenna.bench.project import check_out
from ravenna.bench.spool import Spool
from ravenna.bench.stock_git import git_env
from ravenna.errors import show


class _GitAgent(Agent):
    """An agent with a clone in the scratch directory."""

    branch = packs.MAIN  # the one that it clones

    def __init__(self, config: AgentConfig, spool: Spool) -> None:
        super().__init__(config, spool)
        self.clone = Path(config.scratch, f"{type(self).__name__}-{config.ref.replace('/', '-')}")
        self._env = git_env(self.connection.login)

    async def prepare(self) -> None:
        await self.clone_anew(self.branch)

    async def git(self, *arguments: str) -> str:
        """Run git in the clone, and return its output. Raises `Failed`."""
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            "git", *arguments, cwd=self.clone, env=self._env, stdout=pipe, stderr=pipe
        )
        try:
            output, stderr = await child.communicate()
        finally:
            if child.returncode is None:  # The operation has been cancelled.
                child.kill()
        if child.returncode:
            raise Failed(f"git {arguments[0]}: {show(b' '.join(stderr.split()), 400)}")
        return output.decode().strip()

    async def clone_anew(self, ref: str, *flags: str) -> None:
        """Replace the clone by a new one, of one branch."""
        await asyncio.to_thread(shutil.rmtree, self.clone, ignore_errors=True)
        self.clone.mkdir()
        branch = ref.removeprefix("refs/heads/")
        options = ["-q", "--template=", "--single-branch", "-b", branch, *flags]
        await self.git("clone", *options, self.connection.bare_url, ".")

    def change_files(self, count: int) -> None:
        """Rewrite so many files, whose names no other agent uses."""
        for n in range(count):
            (self.clone / f"{self.clone.name}-{n}").write_text(self.randomness.randbytes(1024).hex())

    async def commit(self) -> str:
        """Change some files and commit them. Returns the commit's subject."""
        self.change_files(self.randomness.randint(1, self.config.files_max))
        await self.git("add", ".")
        subject = self.subject()
        await self.git("commit", "-qm", subject)
        return subject


class Pusher(_GitAgent):
    """An agent that pushes new files to its own branch."""

    async def step(self) -> bool:
        """Commit, and push."""
        await self.commit()
        possible_tips = self.claims.tips.setdefault(self.config.ref, {""})
        tip = await self.git("rev-parse", "HEAD")
        possible_tips.add(tip)  # A push may land although its reply is lost.
        await self.git("push", "-q", "origin", f"HEAD:{self.config.ref}")
        self.claims.tips[self.config.ref] = {tip}
        return True


class Editor(Pusher):
    """A pusher that changes a few lines of a project's files."""

    async def prepare(self) -> None:
        """Clone the project."""
        assert self.config.source
        self._files = check_out(self.config.source.project).files
        await self.clone_anew(self.config.source.ref)

    def change_files(self, count: int) -> None:
        """Replace a few lines in each of so many files, chosen at random."""
        for name in self.randomness.choices(self._files, k=count):
            path = self.clone / os.fsdecode(name)
            content = path.read_bytes()
            start, end, lines = text.replace_lines(self.randomness, content)
            path.write_bytes(content[:start] + lines + content[end:])


class Contender(_GitAgent):
    """An agent that races the others of its type to push to one branch."""

    branch = CONTENDED
    _unsent = ""  # the subject of a commit that has lost a race, and is to be pushed again

    async def step(self) -> bool:
        """Pull with a rebase, and push. After a lost race it keeps its commit for the next try."""
        if not self._unsent:
            self._unsent = await self.commit()
        await self.git("pull", "-q", "--rebase")
        try:
            await self.git("push", "-q")
        except Failed as failure:
            if "rejected" not in str(failure):  # Git's word; its status is 1 for other failures too.
                raise
            return False
        self.claims.subjects.setdefault(CONTENDED, []).append(self._unsent)
        self._unsent = ""
        return True


class Lander(_GitAgent):
    """An agent that lands its commits on a shared branch, and never fetches."""

    async def step(self) -> bool:
        """Commit, and push to the landing queue."""
        subject = await self.commit()
        await self.git("push", "-q", "origin", f"HEAD:{LANDING}")
        self.claims.subjects.setdefault(LANDED, []).append(subject)
        return True


class Poller(_GitAgent):
    """An agent that checks for news, and never finds any."""

    async def step(self) -> bool:
        """Fetch main, which has not moved."""
        await self.git("fetch", "-q")
        return True


class Fetcher(_GitAgent):
    """An agent that follows the history a commit at a time. The server must allow a fetch by oid."""

    async def prepare(self) -> None:
        """Clone main, which is where the history starts."""
        self._commits = agents.history().commits
        await super().prepare()

    async def step(self) -> bool:
        """Fetch the next commit."""
        self.serial = self.serial % agents.HISTORY_COMMITS + 1
        if self.serial == agents.HISTORY_COMMITS:  # The clone has nearly all of the history by now.
            await self.clone_anew(self.branch)
        await self.git("fetch", "-q", "origin", f"+{self._commits[self.serial]}:refs/seen")
        return True


class Cloner(_GitAgent):
    """An agent that clones the whole history."""

    flags: tuple[str, ...] = ()

    async def prepare(self) -> None:
        """Do nothing, since cloning is what is measured."""

    async def step(self) -> bool:
        """Delete the last clone, and clone again."""
        await self.clone_anew(HISTORY, *self.flags)
        return True


class ShallowCloner(Cloner):
    """An agent that clones with a depth of 1."""

    flags = ("--depth=1",)


# For each simulated agent, the one that takes its place under --git.
REAL_GIT_AGENTS: dict[type[Agent], type[Agent]] = {
    agents.Editor: Editor,
    agents.Pusher: Pusher,
    agents.RestartingPusher: Pusher,
    agents.Contender: Contender,
    agents.Lander: Lander,
    agents.Poller: Poller,
    agents.Fetcher: Fetcher,
    agents.Cloner: Cloner,
    agents.ShallowCloner: ShallowCloner,
    agents.CiCloner: ShallowCloner,
}
