"""The same clients, each with a clone of its own and the real git program."""

import asyncio
import os
import shutil
from pathlib import Path

from ravenna.bench import agents, packs, text
from ravenna.bench.agents import CONTENDED, HISTORY, LANDED, Agent, Orders
from ravenna.bench.connection import Failed
from ravenna.bench.project import check_out
from ravenna.bench.spool import Spool
from ravenna.bench.stock_git import git_env
from ravenna.errors import show


class _GitAgent(Agent):
    branch = packs.MAIN

    def __init__(self, orders: Orders, spool: Spool) -> None:
        super().__init__(orders, spool)
        self.clone = Path(orders.scratch, f"{type(self).__name__}-{orders.ref.replace('/', '-')}")
        self._env = git_env(self.connection.login)

    async def prepare(self) -> None:
        await self.clone_anew(self.branch)

    async def git(self, *arguments: str) -> str:
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            "git", *arguments, cwd=self.clone, env=self._env, stdout=pipe, stderr=pipe
        )
        try:
            output, said = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
        if child.returncode:
            raise Failed(f"git {arguments[0]}: {show(b' '.join(said.split()), 400)}")
        return output.decode().strip()

    async def clone_anew(self, ref: str, *flags: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self.clone, True)
        self.clone.mkdir()
        branch = ref.removeprefix("refs/heads/")
        await self.git(
            "clone",
            "-q",
            "--template=",
            "--single-branch",
            "-b",
            branch,
            *flags,
            self.connection.bare_url,
            ".",
        )

    def change_files(self, count: int) -> None:
        for n in range(count):
            (self.clone / f"{self.clone.name}-{n}").write_text(self.randomness.randbytes(1024).hex())

    async def commit(self) -> str:
        """Returns its subject."""
        self.change_files(self.randomness.randint(1, self.orders.files_max))
        await self.git("add", ".")
        await self.git("commit", "-qm", subject := self.subject())
        return subject


class Pusher(_GitAgent):
    async def step(self) -> bool:
        await self.commit()
        self.claims.tips.setdefault(self.orders.ref, {""}).add(tip := await self.git("rev-parse", "HEAD"))
        await self.git("push", "-q", "origin", f"HEAD:{self.orders.ref}")
        self.claims.tips[self.orders.ref] = {tip}
        return True


class Editor(Pusher):
    """It changes a few lines of a project's files."""

    async def prepare(self) -> None:
        assert self.orders.source
        self._files = check_out(self.orders.source.project).files
        await self.clone_anew(self.orders.source.ref)

    def change_files(self, count: int) -> None:
        for name in self.randomness.choices(self._files, k=count):
            path = self.clone / os.fsdecode(name)
            content = path.read_bytes()
            start, end, lines = text.replace_lines(self.randomness, content)
            path.write_bytes(content[:start] + lines + content[end:])


class Contender(_GitAgent):
    branch, _unsent = CONTENDED, ""

    async def step(self) -> bool:
        self._unsent = self._unsent or await self.commit()
        await self.git("pull", "-q", "--rebase")
        try:
            await self.git("push", "-q")
        except Failed as failure:
            if "rejected" not in str(failure):
                raise
            return False
        self.claims.subjects.setdefault(CONTENDED, []).append(self._unsent)
        self._unsent = ""
        return True


class Lander(_GitAgent):
    async def step(self) -> bool:
        subject = await self.commit()
        await self.git("push", "-q", "origin", f"HEAD:{LANDED.replace('/heads/', '/land/')}")
        self.claims.subjects.setdefault(LANDED, []).append(subject)
        return True


class Poller(_GitAgent):
    async def step(self) -> bool:
        await self.git("fetch", "-q")
        return True


class Fetcher(_GitAgent):
    """It follows the history a commit at a time, and so needs a server that gives commits by id."""

    async def step(self) -> bool:
        self.serial = self.serial % agents.HISTORY_COMMITS + 1
        if self.serial == agents.HISTORY_COMMITS:
            await self.clone_anew(self.branch)
        await self.git("fetch", "-q", "origin", f"+{self._commits[self.serial]}:refs/seen")
        return True

    async def prepare(self) -> None:
        self._commits = agents.history()[0]
        await super().prepare()


class Cloner(_GitAgent):
    flags: tuple[str, ...] = ()

    async def prepare(self) -> None:
        pass

    async def step(self) -> bool:
        await self.clone_anew(HISTORY, *self.flags)
        return True


class ShallowCloner(Cloner):
    flags = ("--depth=1",)


INSTEAD_OF: dict[type[Agent], type[Agent]] = {
    agents.Editor: Editor,
    agents.Pusher: Pusher,
    agents.Worker: Pusher,
    agents.Contender: Contender,
    agents.Lander: Lander,
    agents.Poller: Poller,
    agents.Fetcher: Fetcher,
    agents.Cloner: Cloner,
    agents.ShallowCloner: ShallowCloner,
    agents.Builder: ShallowCloner,
}
