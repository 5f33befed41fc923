"""The same clients, each with a clone of its own and the real git program."""

import asyncio
import os
import shutil
from pathlib import Path

from ravenna.bench import agents, packs
from ravenna.bench.agents import CONTENDED, HISTORY, LANDED, Agent, Orders
from ravenna.bench.connection import Connection, Failed
from ravenna.errors import show


def env_for(connection: Connection) -> dict[str, str]:
    """With none of the user's settings, and the login in no command line."""
    settings = {"user.name": "Bench", "user.email": "bench@ravenna.invalid", "gc.auto": "0"}
    settings |= {"maintenance.auto": "false", "http.extraHeader": connection.login}
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_SSL")
    }
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0"}
    return env | isolated | {"GIT_CONFIG_COUNT": str(len(settings)), "LC_ALL": "C"}


class _GitAgent(Agent):
    branch = packs.MAIN

    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self.clone = Path(orders.scratch, f"{type(self).__name__}-{orders.ref.replace('/', '-')}")
        self._env = env_for(self.connection)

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

    async def commit(self) -> str:
        """Returns its subject."""
        for n in range(self.randomness.randint(1, self.orders.files_max)):
            (self.clone / f"{self.clone.name}-{n}").write_text(self.randomness.randbytes(1024).hex())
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
