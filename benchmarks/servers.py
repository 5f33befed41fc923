"""What the recipes start: temporary Ravenna and stock Git servers on loopback, and the load generator."""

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
# `make servers` puts git-lfs and rsync there.
GIT_ENV["PATH"] = f"{HERE.parent / '.servers/bin'}{os.pathsep}{os.environ['PATH']}"


def git(*arguments: str | Path) -> str:
    """Run git with none of the user's settings, and return its output."""
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], env=GIT_ENV, text=True)


def timed_git(*arguments: str | Path) -> float:
    """Run git, and return how many seconds it took."""
    started = time.perf_counter()
    git(*arguments)
    return time.perf_counter() - started


def cpu_seconds(*processes: psutil.Process) -> float:
    """The user and system time of these processes, and of their children that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)


class Load(subprocess.Popen):
    """A run of `ravenna bench`, which names each of its stages on stderr."""

    def wait_until_running(self) -> None:
        """Wait until the clients are prepared, and the clock has started."""
        self._wait_for("running")

    def wait_until_verifying(self) -> None:
        """Wait until the load has ended, and the check for lost writes begins."""
        self._wait_for("verifying")

    def _wait_for(self, stage: str) -> None:
        earlier_lines = []
        for line in self.stderr:
            if line.startswith(stage):
                return
            earlier_lines.append(line)
        sys.exit(f"the load ended before {stage}: {''.join(earlier_lines)[-2000:]}")


history_option = click.option(
    "--history",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=lambda _context, _option, path: ("--history", path) if path else (),  # the load's flags
    help="Edit the HEAD of this repository, and not a generated one.",
)


def start_bench(url: str, *flags: object) -> Load:
    """Start `ravenna bench` against a URL, and return once its clock has started."""
    command = [sys.executable, "-m", "ravenna", "bench", url, "--json", *map(str, flags)]
    load = Load(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    load.wait_until_running()
    return load


def finish_bench(load: Load, errors_allowed: bool = False) -> list[dict]:
    """Wait for a load, and return each workload's figures. It exits on a lost write, or an unexpected
    error.
    """
    output, stderr = load.communicate()
    result = json.loads(output or "null")
    if not result or result["lost"] or (load.returncode and not errors_allowed):
        errors = [row["first_error"] for row in result["workloads"]] if result else []
        sys.exit(f"the load failed: {errors} {stderr[-2000:]}")
    return result["workloads"]


def start_load(url: str, *flags: object, workload: str = "push") -> Load:
    """Start one workload. It runs for 30 s, unless the flags say otherwise."""
    return start_bench(url, "-w", workload, "--seconds", 30, *flags)


def finish_load(load: Load, errors_allowed: bool = False) -> dict:
    """Like `finish_bench`, for a load of one workload."""
    return finish_bench(load, errors_allowed)[0]


def pushload(url: str, *flags: object) -> dict:
    """Run 200 git-like pushes from each of 128 agents, within 30 s, unless the flags say otherwise."""
    return finish_load(start_load(url, "--pushes", 200, *flags))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_for_port(port: int, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.01)
    sys.exit(f"{process.args[0]} did not start")


class Ravenna:
    """A Ravenna server with default settings, so syncing and authentication are on. Use it in a `with`.

    Its data is under `folder`, and `env` adds settings. A repository's short `name` stands for bench/NAME.
    `python` runs the server, so that another build can be measured. `open_files` is its `ulimit -n`.
    """

    def __init__(
        self, folder: Path, /, *, python: str = sys.executable, open_files: int = 0, **env: str
    ) -> None:
        self._open_files = open_files
        self._python = python
        self.data = folder / "ravenna"
        self._port = _free_port()
        self._token = secrets.token_hex(16)
        self._env = {
            **GIT_ENV,
            "RAVENNA_ADMIN_TOKEN": self._token,
            "RAVENNA_DATA": str(self.data),
            "RAVENNA_URL": f"http://127.0.0.1:{self._port}",
            "RAVENNA_TOKEN": self._token,
            **env,
        }
        self.grpc_address = f"127.0.0.1:{_free_port()}"
        self._log = folder / "ravenna.log"

    def __enter__(self) -> "Ravenna":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Stop the server gracefully, and wait for it."""
        self.process.terminate()
        self.process.wait()

    def start(self) -> None:
        """Start the server, and wait until it is ready. It keeps its ports and its data across restarts."""
        flags = ["--listen", f"127.0.0.1:{self._port}", "--grpc-listen", self.grpc_address]
        with self._log.open("ab") as log:
            # -P keeps the current directory's code from standing in for the other build's.
            command = [self._python, "-P", "-m", "ravenna", "serve", *flags]
            if self._open_files:
                command = ["sh", "-c", f'ulimit -n {self._open_files} && exec "$@"', "sh", *command]
            self.process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        _wait_for_port(self._port, self.process)
        while urllib3.request("GET", f"{self._env['RAVENNA_URL']}/readyz", timeout=30).status != 200:
            time.sleep(0.01)

    def restart_cold(self, **env: str) -> None:
        """Restart the server with an empty disk cache. Settings in `env` stay for later starts too."""
        self.stop()
        self._env.update(env)
        shutil.rmtree(self.data / "cache")
        self.start()

    def command(self, *arguments: str) -> str:
        """Run a `ravenna` command against this server as the admin, and return its output."""
        command = [sys.executable, "-m", "ravenna", *arguments]
        # Its lines of progress would bury the figures.
        finished = subprocess.run(command, env=self._env, capture_output=True, text=True, check=False)
        if finished.returncode:
            sys.exit(f"ravenna {arguments[0]} failed: {finished.stdout}{finished.stderr}")
        return finished.stdout

    def measured(self, *arguments: str) -> tuple[str, float]:
        """Run a command. Returns its output, and the most megabytes that it and its children had together."""
        command = [sys.executable, "-m", "ravenna", *arguments]
        peak_bytes = 0
        with psutil.Popen(command, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                with suppress(psutil.Error):
                    processes = [child, *child.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
                time.sleep(0.05)
            if child.returncode:
                sys.exit(f"ravenna {arguments[0]} failed")
            return child.stdout.read().decode(), peak_bytes / 1e6

    def timed(self, *arguments: str) -> float:
        """Run a command, and return how many seconds it took."""
        started = time.perf_counter()
        self.command(*arguments)
        return time.perf_counter() - started

    def url(self, name: str, token: str = "") -> str:
        """A repository's clone URL, with a token in it: by default the admin's."""
        return f"http://admin:{token or self._token}@127.0.0.1:{self._port}/bench/{name}.git"

    def tokens(self, name: str, patterns: list[str]) -> list[str]:
        """Make a token for each pattern, which may write those refs of the repository."""
        specs = [TokenSpec(repositories=[f"bench/{name}"], write=True, refs=[each]) for each in patterns]
        with self.client() as client:
            return [made.token for made in client.create_tokens(specs)]

    def peak_megabytes(self) -> float:
        """The most resident memory that the serving process has had. It needs Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def reset_peak(self) -> None:
        """Have `peak_megabytes` count from now on."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")  # See proc_pid_clear_refs(5).

    def megabytes(self) -> float:
        """The resident memory of the serving process now."""
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def cores_used(self, seconds: float) -> float:
        """Wait for so long, and return how many cores the server and its children used meanwhile."""
        server = psutil.Process(self.process.pid)
        processes = [server, *server.children()]
        before = cpu_seconds(*processes)
        time.sleep(seconds)
        return (cpu_seconds(*processes) - before) / seconds

    def client(self) -> Client:
        """A new API client with the admin token, for the caller to close."""
        return Client(self._env["RAVENNA_URL"], self._token, retries=0)  # A retry would hide a failure.

    def metric(self, name: str) -> float:
        """The sum of the metrics whose names start with ravenna_NAME."""
        headers = {"authorization": f"Bearer {self._token}"}
        rows = urllib3.request("GET", f"{self._env['RAVENNA_URL']}/metrics", headers=headers).data.decode()
        return sum(float(row.split()[-1]) for row in rows.splitlines() if row.startswith(f"ravenna_{name}"))


class Stock:
    """A running stock Git server: git-http-backend behind nginx."""

    def __init__(self, root: Path, port: int) -> None:
        self._root = root
        self._port = port

    def path(self, name: str) -> Path:
        """Where a bare repository is on disk."""
        return self._root / f"{name}.git"

    def url(self, name: str) -> str:
        """A repository's clone URL. The repository is created if it does not exist."""
        git("init", "-q", "--bare", "-b", "main", self.path(name))
        return f"http://127.0.0.1:{self._port}/{name}.git"


@contextmanager
def stock_git(folder: Path) -> Iterator[Stock]:
    """Run a stock Git server, with its repositories under `folder`."""
    if not all(shutil.which(program, path="/usr/sbin") for program in ("nginx", "fcgiwrap")):
        sys.exit("the stock Git baseline needs: apt-get install nginx-light fcgiwrap")
    root = folder / "stock"
    port = _free_port()
    root.mkdir()
    process = subprocess.Popen([HERE / "stock-git-server", root, str(port)], stderr=subprocess.DEVNULL)
    try:
        _wait_for_port(port, process)
        yield Stock(root, port)
    finally:
        process.terminate()
        process.wait()
