"""The recipes about agents that replace a line of a file, and land that with no clone."""

import asyncio
import random
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import click
from google.protobuf.message import Message

from benchmarks.servers import Ravenna, git, stock_git
from ravenna.bench.transport import HttpConnection
from ravenna.client import Client
from ravenna.proto.changes_pb2 import CommitRequest, Replacement
from ravenna.proto.contents_pb2 import Files, ReadFilesRequest

_ONE_FILE_TIMES_MIN = 20
_NO_CLONE_TIMES_MIN = 30


@click.command("one-file")
@click.option("--agents", default=128)
@click.option("--seconds", default=10.0, help="For each of the two ways.")
@click.option("--before", default=sys.executable, help="The Python of the build that lands the whole files.")
@click.pass_obj
def one_file(folder: Path, agents: int, seconds: float, before: str) -> None:
    """Agents that each land changes to their own line of one file: as whole files, and as replacements."""
    rates = {}
    for way, python in ("put", before), ("replace", sys.executable):
        (folder / way).mkdir()
        with Ravenna(folder / way, python=python) as server:
            rates[way] = _landing_rate(server, way, agents, seconds)
        print(f"{way}: {rates[way]:.0f} landings a second", flush=True)
    times = rates["replace"] / rates["put"]
    print(f"replacing is {times:.0f} times as fast")
    if times < _ONE_FILE_TIMES_MIN:
        sys.exit(f"that is under {_ONE_FILE_TIMES_MIN}")


def _line(agent: int, count: int) -> str:
    return f"agent_{agent} = {count}\n"


def _file(counts: list[int]) -> str:
    """An empty line parts the agents' lines, since git's merge takes neighbouring changes for a conflict."""
    return "\n".join(_line(agent, count) for agent, count in enumerate(counts))


class _Agent:
    """Calls the API with as little work as it can, since it shares its cores with the server."""

    def __init__(self, url: str, connection: HttpConnection) -> None:
        parts = urlsplit(url)
        self._connection = connection
        self._headers = (
            f"Host: {parts.hostname}:{parts.port}\r\nAuthorization: Bearer {parts.password}\r\n"
            "Content-Type: application/proto\r\n"
        )

    async def call(self, method: str, request: Message) -> bytes:
        """Make one call, and return its encoded response."""
        body = request.SerializeToString()
        head = f"POST /ravenna.v1.{method} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        status, response = await self._connection.request(head.encode() + body)
        if status != 200:
            raise click.ClickException(f"{method} failed: {response.decode()}")
        return response

    async def land(self, name: str, way: str, old: str, new: str) -> None:
        """Land a change to one line."""
        request = CommitRequest(name=name, message=new, land=True)
        if way == "replace":
            request.changes.add(path="file", replace=Replacement(old_text=old, new_text=new))
        else:
            reading = ReadFilesRequest(name=name, paths=["file"])
            read = Files.FromString(await self.call("Contents/ReadFiles", reading))
            request.changes.add(path="file", text=read.files[0].content.decode().replace(old, new))
            request.expected = read.commit
        await self.call("Changes/Commit", request)


def _landing_rate(ours: Ravenna, way: str, agents: int, seconds: float) -> float:
    """Have every agent count up in its line for so long, and return how many changes landed in a second."""
    name = f"bench/{way}"
    url = ours.url(way)

    async def work(number: int, deadline: float) -> int:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(
            partial(HttpConnection, loop), "127.0.0.1", urlsplit(url).port
        )
        agent = _Agent(url, connection)
        count = 0
        with closing(connection):
            while time.monotonic() < deadline:
                await agent.land(name, way, _line(number, count), _line(number, count + 1))
                count += 1
        return count

    async def work_all(deadline: float) -> list[int]:
        return await asyncio.gather(*(work(number, deadline) for number in range(agents)))

    with ours.client() as admin:
        admin.create_repository(name)
        admin.commit(name, "main", "Start", put={"file": _file([0] * agents)})
        started = time.monotonic()
        counts = asyncio.run(work_all(started + seconds))
        elapsed_seconds = time.monotonic() - started
        if admin.read_file(name, "main", "file").decode() != _file(counts):
            sys.exit("main does not have every change")
    return sum(counts) / elapsed_seconds


@click.command()
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=40)
@click.pass_obj
def replace(folder: Path, repository: Path, rounds: int) -> None:
    """Read a file of a real REPOSITORY, replace a line and land that: by the client, and by a clone."""
    paths = git("-C", repository, "grep", "-Ilze", "", "HEAD").replace("HEAD:", "").split("\0")[:-1]
    clone_seconds = []
    client_seconds = []
    with Ravenna(folder) as ours, stock_git(folder) as stock, ours.client() as client:
        stock_url = stock.url("replace")
        for url in stock_url, ours.url("replace"):
            git("-C", repository, "push", "-q", url, "HEAD:refs/heads/main")
        git("-C", stock.path("replace"), "repack", "-adbq")
        ours.command("compact", "bench/replace")
        client.read_file("bench/replace", "main", paths[0])  # It warms the cache.
        for n in range(rounds):
            path = random.Random(n).choice(paths)
            clone = folder / f"clone{n}"
            started = time.perf_counter()
            _replace_by_clone(stock_url, clone, path)
            between = time.perf_counter()
            _replace_by_client(client, path)
            client_seconds.append(time.perf_counter() - between)
            clone_seconds.append(between - started)
        their_tree = git("-C", clone, "rev-parse", "HEAD^{tree}").strip()
        if client.resolve("bench/replace", "main^{tree}").oid != their_tree:
            sys.exit("the two ways gave different trees")
    by_clone = median(clone_seconds) * 1000
    by_client = median(client_seconds) * 1000
    print(f"{by_client:.1f} ms, stock {by_clone:.0f} ms: {by_clone / by_client:.0f} times as fast")
    if by_clone / by_client < _NO_CLONE_TIMES_MIN:
        sys.exit(f"that is under {_NO_CLONE_TIMES_MIN}")


def _replacement_in(content: bytes) -> tuple[bytes, bytes]:
    """Choose old text that occurs once, which is mostly the longest line, and new text for it."""
    longest = max(content.splitlines(), key=len)
    old = longest if longest and content.count(longest) == 1 else content
    return old, old + b" # edited"


def _replace_by_clone(url: str, clone: Path, path: str) -> None:
    git("clone", "-q", "--depth=1", url, clone)
    content = (clone / path).read_bytes()
    (clone / path).write_bytes(content.replace(*_replacement_in(content)))
    git("-C", clone, "commit", "-qam", "edit")
    git("-C", clone, "push", "-q")


def _replace_by_client(client: Client, path: str) -> None:
    old, new = _replacement_in(client.read_file("bench/replace", "main", path))
    client.commit("bench/replace", "main", "edit", replace=[(path, old, new)], land=True)
