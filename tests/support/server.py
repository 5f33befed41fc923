"""A real server in its own process, with stock git and the `ravenna` command as its clients."""

import glob
import http.client
import itertools
import json
import os
import shutil
import socket
import struct
import sys
import time
import uuid
from pathlib import Path
from typing import ClassVar

import grpc
import psutil

from ravenna.client import Client, TokenSpec
from tests.support import forked, packs
from tests.support.ports import free_port
from tests.support.programs import BIN

ROOT = Path(__file__).parents[2]
RAVENNA = [sys.executable, "-m", "ravenna"]
PUSH_TYPE = "application/x-git-receive-pack-request"
# The whole environment of what the tests run, so that a developer's own settings cannot change a result.
ENV = {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("gitconfig")),
    "GIT_TERMINAL_PROMPT": "0",
    "RAVENNA_ETCD_PASSWORD": "ravenna-secret",  # of the user that etcd.py makes
}


def run(*command, cwd=None, stdin=b"", env=None, check=True):
    """Run a command in the tests' environment plus `env`, and return it finished, with its output captured.

    With `check` it must succeed. A `stdin` of None is /dev/null.
    """
    done = forked.run(command, cwd=cwd, env={**ENV, **(env or {})}, stdin=stdin)
    if check:
        assert done.returncode == 0, (command, done.stderr.decode(errors="replace"))
    return done


def new_home(folder):
    """Return the environment of a new user, whose git configuration a test may change."""
    folder.mkdir(exist_ok=True)
    shutil.copy(ENV["GIT_CONFIG_GLOBAL"], folder / ".gitconfig")
    return {
        "HOME": str(folder),
        "GIT_CONFIG_GLOBAL": str(folder / ".gitconfig"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{ENV['PATH']}",
    }


def until(condition, seconds=60):
    """Wait for something that another process does, and return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    pause_seconds = 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause_seconds)
        # Asking costs CPU, often in a server too, which the awaited work needs more.
        pause_seconds = min(1.5 * pause_seconds, 0.1)
    return result


class Work:
    """A local repository, made by `git init` with the flags `init` unless it exists."""

    def __init__(self, path, *init):
        self.path = path
        if not path.exists():
            run("git", "init", "-q", "-b", "main", *init, path)

    @classmethod
    def clone(cls, url, path, *flags):
        """Clone `url` into `path`."""
        run("git", "clone", "-q", *flags, url, path)
        return cls(path)

    def git(self, *arguments, **options):
        """Run a git command that must succeed, and return its output, stripped."""
        return run("git", *arguments, cwd=self.path, **options).stdout.decode(errors="replace").strip()

    def fails(self, *arguments):
        """Run a git command that must fail, and return its stderr."""
        done = run("git", *arguments, cwd=self.path, check=False)
        assert done.returncode, done.stderr
        return done.stderr.decode(errors="replace")

    def use_lfs(self):
        """Store files named `*.bin` in Git LFS from the next commit on."""
        self.git("lfs", "install", "--local")
        self.commit(b"*.bin filter=lfs diff=lfs merge=lfs -text\n", ".gitattributes")

    def commit(self, content=None, name="file"):
        """Commit one file, by default with random content, and return the commit's id in hex."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content or uuid.uuid4().bytes)
        self.git("add", name)
        self.git("commit", "-qm", "change")
        return self.git("rev-parse", "HEAD")


class Server:
    """`ravenna serve` in a process of its own, with its data and its output in `folder`.

    With `limits`, even an empty dict, it is started through launch.py and takes faults: see `arm`. Without
    `wait`, call `wait` before using it.

    To save the time of imports it is forked (see forked.py), and under pytest so are its compactors and
    helpers (see child_forker.py). With `fork_children` false, those start as in production. For a server
    that is itself started as a user starts one, see e2e/test_guide.py.
    """

    forker_env: ClassVar[dict] = {}  # from `child_forker.running`, while conftest.py runs a forker

    def __init__(
        self,
        folder,
        limits=None,
        flags=(),
        compactors=0,
        env=None,
        wait=True,
        grpc_port=None,
        fork_children=True,
    ):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data = folder / "data"
        self.client = None
        self.port = free_port()
        self.grpc_port = grpc_port or free_port()
        self.address = f"127.0.0.1:{self.grpc_port}"
        self.flags = [*flags]
        self.env = {**ENV, **(env or {})}
        self._limits = limits
        self._compactors = str(compactors)
        # The processes of --workers are servers themselves, which tests look into and signal.
        self._forks_children = fork_children and "--workers" not in self.flags
        self.start(wait)

    def start(self, wait=True):
        """Start the process, or start it again on the same data and ports."""
        launcher = [sys.executable, "-m", "tests.support.launch", json.dumps(self._limits)]
        command = [*(RAVENNA if self._limits is None else launcher), "serve", "--data", self.data]
        command += ["--listen", f"127.0.0.1:{self.port}", "--grpc-listen", self.address]
        command += ["--compactors", self._compactors, *self.flags]
        env = self.env
        if self._forks_children and forked.can_fork(command, env):
            env = env | self.forker_env
        with (self.folder / "stdout").open("wb") as stdout, (self.folder / "stderr").open("ab") as stderr:
            self.process = forked.start(command, cwd=ROOT, stdout=stdout, stderr=stderr, env=env)
        if wait:
            self.wait()

    def wait(self):
        """Wait until it serves, and set `token` (the admin's), `base` (its URL) and `client`."""
        until(lambda: self.greeting.endswith("\n") or self.process.poll() is not None)
        assert self.process.poll() is None, (self.folder / "stderr").read_text()
        self.token = self.env.get("RAVENNA_ADMIN_TOKEN") or (self.data / "admin-token").read_text().strip()
        self.base = (self.data / "url").read_text().strip()
        self.client = Client(self.base, self.token, retries=0)  # A retry could hide a fault.

    @property
    def greeting(self):
        """What it has printed on stdout since it last started."""
        return (self.folder / "stdout").read_text()

    def logs(self):
        """Return its structured log lines, from every start so far."""
        lines = (self.folder / "stderr").read_text().splitlines()
        return [json.loads(line) for line in lines if not line.startswith("ravenna: ")]

    def stop(self):
        """Stop it with SIGTERM, if it runs. It must exit with status 0."""
        if self.client:
            self.client.close()
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(90) == 0

    def kill(self):
        """End it as `kill -9` does."""
        self.process.kill()
        self.process.wait()

    def arm(self, fault):
        """Make one fault happen, such as "kill before upload". launch.py lists the actions and points."""
        # By a rename, so that the server never reads half of it.
        (self.folder / "arming").write_text(fault)
        (self.folder / "arming").rename(self.folder / "fault")

    def wait_until_paused(self):
        """Wait until an armed "pause" has been reached."""
        until((self.folder / "paused").exists)

    def resume(self):
        """Let a paused server go on."""
        (self.folder / "paused").unlink()

    def url(self, name, token=None):
        """Return a repository's clone URL, with a token in it: by default the admin's."""
        return f"http://anyone:{token or self.token}@127.0.0.1:{self.port}/{name}.git"

    def new_token(self, scope, *refs, write=True, **spec):
        """Create a token for the repositories that match `scope`, limited to `refs` if any are given."""
        return self.client.create_token(TokenSpec(repositories=[scope], write=write, refs=refs, **spec)).token

    def cli(self, *arguments, check=True):
        """Run a `ravenna` command as the admin of this server."""
        return run(*RAVENNA, *arguments, env={**self.env, "RAVENNA_DATA": str(self.data)}, check=check)

    def request(self, method, path, body=None, headers=None):
        """Send one HTTP request, by default as the admin. The response has its content in `body`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.connect()  # A reset at its end keeps it out of the system's tables.
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.request(
                method, path, body, {"Authorization": f"Bearer {self.token}", **(headers or {})}
            )
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def call(self, method, token=None, **fields):
        """Call an API method as curl would, and return the HTTP status and the decoded JSON."""
        headers = {"Content-Type": "application/json", **bearer(token or self.token)}
        response = self.request("POST", f"/ravenna.v1.{method}", json.dumps(fields), headers)
        return response.status, json.loads(response.body)

    def grpc(self):
        """Open a channel to its gRPC port."""
        return grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    def post(self, name, body, headers=None, service="git-receive-pack"):
        """Send the body of a push, or of another Git service, and return the response."""
        content_type = {"Content-Type": f"application/x-{service}-request"}
        return self.request("POST", f"/{name}.git/{service}", body, {**content_type, **(headers or {})})

    def push(self, name, commands, data=b"", token=None, **options):
        """Push a hand-made pack. Returns the unpack status, and for each ref "ok" or the reason why not."""
        response = self.post(name, packs.push_body(commands, data, **options), bearer(token or self.token))
        assert response.status == 200, response.body
        return packs.read_report(response.body)

    def begin_post(self, name, length, start, service="git-receive-pack", token=None):
        """Return a socket on which `start` has been sent of a body that is declared `length` bytes long."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        head = (
            f"POST /{name}.git/{service} HTTP/1.1\r\nHost: test\r\n"
            f"Authorization: Bearer {token or self.token}\r\n"
            f"Content-Type: application/x-{service}-request\r\nContent-Length: {length}\r\n\r\n"
        )
        connection.sendall(head.encode() + start)
        return connection

    def refs(self, name):
        """Return what `git ls-remote` shows: hex ids by ref name, which is bytes."""
        rows = run("git", "ls-remote", "--refs", self.url(name)).stdout.splitlines()
        return {row.split()[1]: row.split()[0].decode() for row in rows}

    def metric(self, name):
        """Return the sum of the samples whose lines start with `name`."""
        rows = self.request("GET", "/metrics").body.decode().splitlines()
        return sum(float(row.rpartition(" ")[2]) for row in rows if row.startswith(name))

    def stored_packs(self, name=None):
        """Return the paths of the packs in its blob store, of one repository or of all."""
        folder = self.client.get_repository(name).id if name else "*"
        return sorted(self.data.glob(f"blobs/repos/{folder}/packs/*.pack"))

    def files(self, pattern):
        """Return the paths in its data folder that match. `Path.glob` would fail if a directory went away."""
        return [self.data / path for path in glob.glob(pattern, root_dir=self.data, include_hidden=True)]

    def leftovers(self):
        """Return the temporary files and child processes that requests have made and not yet removed."""
        spools = self.files("cache/*/scratch/*/incoming*") + self.files("blobs/.incoming/*")
        return spools + [child for child in self._children() if not _is_resident(child)]

    def compactors(self):
        """Return its compactor processes."""
        return [child for child in self._children() if _is_compactor(child)]

    def _children(self):
        return psutil.Process(self.process.pid).children()


def bearer(token):
    """Return the header that presents a token. With no token, it overrides the admin's with nothing."""
    return {"Authorization": f"Bearer {token}" if token else ""}


def _is_resident(process):
    """Whether a child is meant to outlive the request that started it."""
    return _is_compactor(process) or _runs(process, "ravenna.markup.helper")


def _is_compactor(process):
    return _runs(process, "ravenna.services.node.compactor_process")


def _runs(process, module):
    try:
        return process.cmdline()[-1:] == [module]
    except psutil.Error:
        return False


def response_on(connection):
    """Read the response on a socket from `Server.begin_post`, and return its status and body."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def new_name():
    """Return a repository name that no other test uses, so that tests can share a server."""
    return f"test/r{uuid.uuid4().hex[:12]}"


def refusal(data, *flags, env=None):
    """Start a server that must refuse to, and return the one line that it prints."""
    done = run(*RAVENNA, "serve", "--data", data, "--listen", "127.0.0.1:0", *flags, env=env, check=False)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1), done.stderr
    return done.stderr.decode()


def has_ended(process):
    """Whether a `psutil.Process` has exited, even if no parent has reaped it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def suspend(process):
    """Stop a process with SIGSTOP, and return once it can do nothing more.

    Sending the signal is not enough. One thread takes it when it next gets a core, and the others go on
    answering requests until then.
    """
    stopping = psutil.Process(process.pid)
    stopping.suspend()
    until(lambda: all(_has_stopped(thread) for thread in stopping.threads()))


def _has_stopped(thread):
    try:
        return psutil.Process(thread.id).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return True


_DATES = itertools.count(10**9)  # before every commit, and each one used once


def clone_through_git(server, name, folder):
    """Make a whole clone, by a request that the server leaves to C git and has in no cache."""
    since = next(_DATES)
    return Work.clone(server.url(name), folder / str(since), f"--shallow-since=@{since} +0000")
