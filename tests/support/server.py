"""A real server in its own process, and stock git as its client."""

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

import grpc
import psutil

from ravenna.client import Client, TokenSpec
from tests.support import forked, packs
from tests.support.ports import free_port
from tests.support.programs import BIN

ROOT = Path(__file__).parents[2]
RAVENNA = [sys.executable, "-m", "ravenna"]
PUSH_TYPE = "application/x-git-receive-pack-request"
ENV = {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("gitconfig")),
    "GIT_TERMINAL_PROMPT": "0",
}


def run(*command, cwd=None, stdin=b"", env=None, check=True):
    """A `stdin` of None is /dev/null."""
    done = forked.run(command, cwd=cwd, env={**ENV, **(env or {})}, stdin=stdin)
    assert not (check and done.returncode), (command, done.stderr.decode(errors="replace"))
    return done


def new_home(folder):
    """The environment of a new user, whose git configuration a test may change."""
    folder.mkdir(exist_ok=True)
    shutil.copy(ENV["GIT_CONFIG_GLOBAL"], folder / ".gitconfig")
    return {
        "HOME": str(folder),
        "GIT_CONFIG_GLOBAL": str(folder / ".gitconfig"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{ENV['PATH']}",
    }


def until(condition, seconds=60):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Work:
    """A local repository."""

    def __init__(self, path, *init):
        self.path = path
        if not path.exists():
            run("git", "init", "-q", "-b", "main", *init, path)

    @classmethod
    def clone(cls, url, path, *flags):
        run("git", "clone", "-q", *flags, url, path)
        return cls(path)

    def git(self, *arguments, **options):
        return run("git", *arguments, cwd=self.path, **options).stdout.decode(errors="replace").strip()

    def fails(self, *arguments):
        """Git's complaint."""
        done = run("git", *arguments, cwd=self.path, check=False)
        assert done.returncode, done.stderr
        return done.stderr.decode(errors="replace")

    def use_lfs(self):
        self.git("lfs", "install", "--local")
        self.commit(b"*.bin filter=lfs diff=lfs merge=lfs -text\n", ".gitattributes")

    def commit(self, content=None, name="file"):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content or uuid.uuid4().bytes)
        self.git("add", name)
        self.git("commit", "-qm", "change")
        return self.git("rev-parse", "HEAD")


class Server:
    """With `limits`, even none, it is started through launch.py and takes faults."""

    def __init__(self, folder, limits=None, flags=(), compactors=0, env=None, wait=True, grpc_port=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.data, self.client = folder, folder / "data", None
        self.port, self.grpc_port = free_port(), grpc_port or free_port()
        self.address = f"127.0.0.1:{self.grpc_port}"
        self.flags, self.env = [*flags], {**ENV, **(env or {})}
        self._limits, self._compactors = limits, str(compactors)
        self.start(wait)

    def start(self, wait=True):
        launcher = [sys.executable, "-m", "tests.support.launch", json.dumps(self._limits)]
        command = [*(RAVENNA if self._limits is None else launcher), "serve", "--data", self.data]
        command += ["--listen", f"127.0.0.1:{self.port}", "--grpc-listen", self.address]
        command += ["--compactors", self._compactors, *self.flags]
        with (self.folder / "stdout").open("wb") as stdout, (self.folder / "stderr").open("ab") as stderr:
            self.process = forked.start(command, cwd=ROOT, stdout=stdout, stderr=stderr, env=self.env)
        if wait:
            self.wait()

    def wait(self):
        until(lambda: self.greeting.endswith("\n") or self.process.poll() is not None)
        assert self.process.poll() is None, (self.folder / "stderr").read_text()
        self.token = self.env.get("RAVENNA_ADMIN_TOKEN") or (self.data / "admin-token").read_text().strip()
        self.base = (self.data / "url").read_text().strip()
        self.client = Client(self.base, self.token)

    @property
    def greeting(self):
        return (self.folder / "stdout").read_text()

    def logs(self):
        lines = (self.folder / "stderr").read_text().splitlines()
        return [json.loads(line) for line in lines if not line.startswith("ravenna: ")]

    def stop(self):
        if self.client:
            self.client.close()
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(90) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def arm(self, fault):
        (self.folder / "arming").write_text(fault)
        (self.folder / "arming").rename(self.folder / "fault")

    def wait_until_paused(self):
        until((self.folder / "paused").exists)

    def resume(self):
        (self.folder / "paused").unlink()

    def url(self, name, token=None):
        return f"http://anyone:{token or self.token}@127.0.0.1:{self.port}/{name}.git"

    def new_token(self, scope, *refs, write=True, **spec):
        return self.client.create_token(TokenSpec(repositories=[scope], write=write, refs=refs, **spec)).token

    def cli(self, *arguments, check=True):
        return run(*RAVENNA, *arguments, env={**self.env, "RAVENNA_DATA": str(self.data)}, check=check)

    def request(self, method, path, body=None, headers=None):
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
        """As curl would: the status, and the JSON."""
        headers = {"Content-Type": "application/json", **bearer(token or self.token)}
        response = self.request("POST", f"/ravenna.v1.{method}", json.dumps(fields), headers)
        return response.status, json.loads(response.body)

    def grpc(self):
        return grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    def post(self, name, body, headers=None, service="git-receive-pack"):
        content_type = {"Content-Type": f"application/x-{service}-request"}
        return self.request("POST", f"/{name}.git/{service}", body, {**content_type, **(headers or {})})

    def push(self, name, commands, data=b"", token=None, **options):
        """The unpack status, and for each ref "ok" or the reason why not."""
        response = self.post(name, packs.push_body(commands, data, **options), bearer(token or self.token))
        assert response.status == 200, response.body
        return packs.read_report(response.body)

    def begin_post(self, name, length, start, service="git-receive-pack", token=None):
        """A socket on which a request has been partly sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        head = (
            f"POST /{name}.git/{service} HTTP/1.1\r\nHost: test\r\n"
            f"Authorization: Bearer {token or self.token}\r\n"
            f"Content-Type: application/x-{service}-request\r\nContent-Length: {length}\r\n\r\n"
        )
        connection.sendall(head.encode() + start)
        return connection

    def refs(self, name):
        rows = run("git", "ls-remote", "--refs", self.url(name)).stdout.splitlines()
        return {row.split()[1]: row.split()[0].decode() for row in rows}

    def metric(self, name):
        rows = self.request("GET", "/metrics").body.decode().splitlines()
        return sum(float(row.rpartition(" ")[2]) for row in rows if row.startswith(name))

    def stored_packs(self, name=None):
        folder = self.client.get_repository(name).id if name else "*"
        return sorted(self.data.glob(f"blobs/repos/{folder}/packs/*.pack"))

    def leftovers(self):
        """Child processes that serve requests, and temporary files."""
        spools = [*self.data.glob("cache/*/scratch/*/incoming*"), *self.data.glob("blobs/.incoming/*")]
        return spools + [
            child for child in psutil.Process(self.process.pid).children() if not is_worker(child)
        ]

    def workers(self):
        return [child for child in psutil.Process(self.process.pid).children() if is_worker(child)]


def bearer(token):
    return {"Authorization": f"Bearer {token}" if token else ""}


def is_worker(process):
    try:
        return process.cmdline()[-1:] == ["ravenna.services.node.compactor_process"]
    except psutil.Error:
        return False


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def new_name():
    return f"test/r{uuid.uuid4().hex[:12]}"


def refusal(data, *flags, env=None):
    """The one line with which a server refuses to start."""
    done = run(*RAVENNA, "serve", "--data", data, "--listen", "127.0.0.1:0", *flags, env=env, check=False)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1), done.stderr
    return done.stderr.decode()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


_DATES = itertools.count(10**9)


def clone_through_git(server, name, folder):
    """A whole clone, by a request that is left to C git and is in no cache."""
    since = next(_DATES)
    return Work.clone(server.url(name), folder / str(since), f"--shallow-since=@{since} +0000")
