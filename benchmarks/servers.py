"""Throwaway servers on loopback, Ravenna and stock Git, and the load generator."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import psutil
import urllib3

from ravenna.client import Client, TokenSpec

HERE = Path(__file__).resolve().parent
GIT_ENV = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
GIT_ENV["PATH"] = f"{HERE.parent / '.servers/bin'}{os.pathsep}{os.environ['PATH']}"


def git(*arguments: str | Path) -> str:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], env=GIT_ENV, text=True)


def timed_git(*arguments: str | Path) -> float:
    started = time.perf_counter()
    git(*arguments)
    return time.perf_counter() - started


class Load(subprocess.Popen):
    """A run of `ravenna bench`, which names each of its stages on stderr."""

    def wait_until_running(self) -> None:
        self._wait_for("running")

    def wait_until_verifying(self) -> None:
        self._wait_for("verifying")

    def _wait_for(self, stage: str) -> None:
        said = []
        for line in self.stderr:
            if line.startswith(stage):
                return
            said.append(line)
        sys.exit(f"the load ended before {stage}: {''.join(said)[-2000:]}")


history_option = click.option(
    "--history",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=lambda _context, _option, path: ("--history", path) if path else (),  # the load's flags
    help="Edit the HEAD of this repository, and not a generated one.",
)


def start_bench(url: str, *flags: object) -> Load:
    """Returns once the clock has started."""
    command = [sys.executable, "-m", "ravenna", "bench", url, "--json", *map(str, flags)]
    load = Load(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    load.wait_until_running()
    return load


def finish_bench(load: Load, errors_allowed: bool = False) -> list[dict]:
    output, complaints = load.communicate()
    result = json.loads(output or "null")
    if not result or result["lost"] or (load.returncode and not errors_allowed):
        errors = [row["first_error"] for row in result["workloads"]] if result else []
        sys.exit(f"the load failed: {errors} {complaints[-2000:]}")
    return result["workloads"]


def start_load(url: str, *flags: object, workload: str = "push") -> Load:
    """It runs for 30 s, unless the flags say otherwise."""
    return start_bench(url, "-w", workload, "--seconds", 30, *flags)


def finish_load(load: Load, errors_allowed: bool = False) -> dict:
    return finish_bench(load, errors_allowed)[0]


def pushload(url: str, *flags: object) -> dict:
    """200 git-like pushes from each of 128 agents, within 30 s, unless the flags say otherwise."""
    return finish_load(start_load(url, "--pushes", 200, *flags))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_for(port: int, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.01)
    sys.exit(f"{process.args[0]} did not start")


class Ravenna:
    """With default settings: syncing and auth are on."""

    def __init__(self, folder: Path, **env: str) -> None:
        self.data, self._port, self._token = folder / "ravenna", _free_port(), secrets.token_hex(16)
        self._env = {**GIT_ENV, "RAVENNA_ADMIN_TOKEN": self._token, "RAVENNA_DATA": str(self.data)}
        self._env.update(RAVENNA_URL=f"http://127.0.0.1:{self._port}", RAVENNA_TOKEN=self._token, **env)
        self.grpc_address = f"127.0.0.1:{_free_port()}"
        self._log = folder / "ravenna.log"

    def __enter__(self) -> "Ravenna":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def start(self) -> None:
        flags = ["--listen", f"127.0.0.1:{self._port}", "--grpc-listen", self.grpc_address]
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "ravenna", "serve", *flags]
            self.process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        _wait_for(self._port, self.process)
        while urllib3.request("GET", f"{self._env['RAVENNA_URL']}/readyz", timeout=30).status != 200:
            time.sleep(0.01)

    def restart_cold(self, **env: str) -> None:
        self.__exit__()
        self._env.update(env)
        shutil.rmtree(self.data / "cache")
        self.start()

    def command(self, *arguments: str) -> str:
        return subprocess.check_output(
            [sys.executable, "-m", "ravenna", *arguments], env=self._env, text=True
        )

    def measured(self, *arguments: str) -> tuple[str, float]:
        """A command's output, and the most megabytes that it and its children had together."""
        command, peak = [sys.executable, "-m", "ravenna", *arguments], 0
        with psutil.Popen(command, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(p.memory_info().rss for p in (child, *child.children(True))))
                time.sleep(0.05)
            if child.returncode:
                sys.exit(f"ravenna {arguments[0]} failed")
            return child.stdout.read().decode(), peak / 1e6

    def timed(self, *arguments: str) -> float:
        started = time.perf_counter()
        self.command(*arguments)
        return time.perf_counter() - started

    def url(self, name: str, token: str = "") -> str:
        return f"http://admin:{token or self._token}@127.0.0.1:{self._port}/bench/{name}.git"

    def tokens(self, name: str, patterns: list[str]) -> list[str]:
        """One that may write for each pattern."""
        specs = [TokenSpec(repositories=[f"bench/{name}"], write=True, refs=[each]) for each in patterns]
        with self.client() as client:
            return [made.token for made in client.create_tokens(specs)]

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def cores_used(self, seconds: float) -> float:
        """By the server and its workers, over the time to come."""
        server = psutil.Process(self.process.pid)
        processes = [server, *server.children()]
        before = sum(sum(process.cpu_times()[:4]) for process in processes)
        time.sleep(seconds)
        return (sum(sum(process.cpu_times()[:4]) for process in processes) - before) / seconds

    def client(self) -> Client:
        return Client(self._env["RAVENNA_URL"], self._token)

    def metric(self, name: str) -> float:
        headers = {"authorization": f"Bearer {self._token}"}
        rows = urllib3.request("GET", f"{self._env['RAVENNA_URL']}/metrics", headers=headers).data.decode()
        return sum(float(row.split()[-1]) for row in rows.splitlines() if row.startswith(f"ravenna_{name}"))


class Stock:
    def __init__(self, root: Path, port: int) -> None:
        self._root, self._port = root, port

    def path(self, name: str) -> Path:
        return self._root / f"{name}.git"

    def url(self, name: str) -> str:
        git("init", "-q", "--bare", "-b", "main", self.path(name))
        return f"http://127.0.0.1:{self._port}/{name}.git"


@contextmanager
def stock_git(folder: Path) -> Iterator[Stock]:
    if not all(shutil.which(program, path="/usr/sbin") for program in ("nginx", "fcgiwrap")):
        sys.exit("the stock Git baseline needs: apt-get install nginx-light fcgiwrap")
    root, port = folder / "stock", _free_port()
    root.mkdir()
    process = subprocess.Popen([HERE / "stock-git-server", root, str(port)], stderr=subprocess.DEVNULL)
    try:
        _wait_for(port, process)
        yield Stock(root, port)
    finally:
        process.terminate()
        process.wait()
