"""Gate a main with a real Buildbot, from end to end: `.venv/bin/python -m scripts.try_buildbot`.

It installs Buildbot into a temporary directory, and runs it and a Ravenna server on loopback. Buildbot uses
its stock GitHub hook and status reporter. A good change must land, and a bad one must be refused with a link
to its build. Everything is stopped and removed at the end.
"""

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.ports import free_port
from tests.support.server import ENV, Server, Work, until

_PACKAGES = ["buildbot==4.3.0", "buildbot-worker==4.3.0", "buildbot-www==4.3.0", "treq"]
_NAME = "acme/app"
_CHECK = "buildbot/test"
_WAIT_SECONDS = 120


def main() -> None:
    """Run the trial, and exit with a status that says whether it went as it should."""
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        directory = Path(temporary)
        programs = _install(directory / "venv")
        server = Server(directory / "ravenna")
        stack.callback(server.stop)

        work = Work(directory / "work")
        work.commit(b"test ! -e broken\n", "test.sh")
        work.git("push", "-q", server.url(_NAME), "main")
        server.cli("protect", _NAME, "main", "--require", _CHECK)
        web_url = _start_buildbot(programs, directory, server, stack)
        work.git("remote", "add", "origin", server.url(_NAME, server.new_token(_NAME, "refs/land/main")))

        work.commit(name="good")
        _require(_land(work).returncode == 0, "the good change lands")
        landed = server.client.resolve(_NAME, "main").commit
        _require(landed == work.git("rev-parse", "HEAD"), "main is at the good change")
        [status] = server.client.statuses(_NAME, landed).statuses
        _require((status.check, status.state) == (_CHECK, "success"), "Buildbot has passed that commit")

        work.commit(name="broken")
        refused = _land(work)
        _require(refused.returncode != 0, "the bad change is refused")
        _require(f"{web_url}/#/builders/1/builds/2" in refused.stderr, "the refusal links to its build")
        _require(server.client.resolve(_NAME, "main").commit == landed, "main has not moved")
        print(server.cli("hook", "list", _NAME).stdout.decode())


def _install(venv: Path) -> Path:
    """Install Buildbot in a new virtual environment, and return the directory of its programs."""
    print("Installing Buildbot.", flush=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", *_PACKAGES], check=True)
    return venv / "bin"


def _start_buildbot(programs: Path, directory: Path, server: Server, stack: ExitStack) -> str:
    """Add a hook, and start a master and a worker that run until `stack` closes. Returns the master's URL."""
    web_port = free_port()
    worker_port = free_port()
    web_url = f"http://127.0.0.1:{web_port}"
    password = secrets.token_hex(16)
    hook = server.cli("hook", "add", _NAME, f"{web_url}/change_hook/github", "--ref", "queue/*", "--json")
    master_env = ENV | {
        "RAVENNA_URL": server.base,
        "HOOK_SECRET": json.loads(hook.stdout)["secret"],
        "CHECKS_TOKEN": server.new_token(_NAME, write=False, checks=True),
        "WEB_PORT": str(web_port),
        "WORKER_PORT": str(worker_port),
        "WORKER_PASSWORD": password,
    }
    # The worker runs the changes' code, so it gets no token that can report.
    worker_env = ENV | {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Bearer {server.new_token(_NAME, write=False)}",
    }

    master = directory / "master"
    worker = directory / "worker"
    subprocess.run([programs / "buildbot", "create-master", "-q", master], env=ENV, check=True)
    shutil.copy(Path(__file__).with_name("buildbot_master.cfg"), master / "master.cfg")
    login = [f"127.0.0.1:{worker_port}", "worker", password]
    subprocess.run([programs / "buildbot-worker", "create-worker", "-q", worker, *login], env=ENV, check=True)

    stack.enter_context(_running(programs / "buildbot", master, master_env))
    until(lambda: not server.client.test_hook(_NAME).error, _WAIT_SECONDS)
    print("ok: Buildbot accepts a signed ping")
    stack.enter_context(_running(programs / "buildbot-worker", worker, worker_env))
    until(lambda: _has_worker(web_url), _WAIT_SECONDS)
    return web_url


def _has_worker(web_url: str) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(f"{web_url}/api/v2/workers", timeout=_WAIT_SECONDS) as response:
        return any(worker["connected_to"] for worker in json.load(response)["workers"])


@contextmanager
def _running(program: Path, directory: Path, env: dict[str, str]) -> Iterator[None]:
    """Run a master or a worker until the block ends. If that fails, show the end of its log."""
    output = directory / "output"
    with output.open("wb") as file:
        command = [program, "start", "--nodaemon", directory]
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file)
    try:
        yield
    except BaseException:
        for log in output, *directory.glob("twistd.log"):
            print(*log.read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
        raise
    finally:
        process.kill()
        process.wait()


def _land(work: Work) -> subprocess.CompletedProcess[str]:
    """Land the clone's HEAD as an agent would, and show what git prints."""
    command = ["git", "push", "origin", "HEAD:refs/land/main"]
    done = subprocess.run(
        command, cwd=work.path, env=ENV, capture_output=True, text=True, timeout=_WAIT_SECONDS
    )
    print(f"$ {' '.join(command)}\n{done.stderr}", flush=True)
    return done


def _require(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


if __name__ == "__main__":
    main()
