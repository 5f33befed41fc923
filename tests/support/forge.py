"""An upstream on loopback: stock git-http-backend behind a password, with the least of an LFS server."""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support import forked
from tests.support.server import ENV, RAVENNA, Work, run

PASSWORD = "hunter2/secret"


class _Handler(BaseHTTPRequestHandler):
    """One request to the forge."""

    def handle_any(self):
        forge = self.server.forge
        body = self._body()
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if forge.down:
            return self._answer(503)
        if self.headers["Authorization"] != f"Basic {login}":
            return self._answer(401, b"", [("WWW-Authenticate", 'Basic realm="forge"')])
        path, _, query = self.path.partition("?")
        forge.requests.append(path)
        if "/info/lfs/" in path:
            return self._lfs(forge, path.rpartition("/")[2], body)
        return self._git(forge, path, query, body)

    def _git(self, forge, path, query, body):
        """Respond by running `git http-backend` as a CGI program."""
        service = path.rpartition("/")[2]
        forge.reach(f"before {service}", body)
        env = {"GIT_PROJECT_ROOT": str(forge.path.parent), "GIT_HTTP_EXPORT_ALL": "", "REMOTE_USER": "me"}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        for header in "Content-Type", "Content-Encoding", "Git-Protocol":
            name = header.upper().replace("-", "_")
            env[name if name == "CONTENT_TYPE" else f"HTTP_{name}"] = self.headers.get(header, "")
        output = run("git", "http-backend", stdin=body, env=env, check=False).stdout
        head, _, reply = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        forge.reach(f"after {service}", body)
        return self._answer(int(headers.pop("Status", "200")[:3]), reply, headers.items())

    do_GET = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            size = int(self.rfile.readline(), 16)
            chunks.append(self.rfile.read(size))
            self.rfile.read(len(b"\r\n"))
        return b"".join(chunks)

    def _lfs(self, forge, last, body):
        """Respond to an LFS request. `last` is the end of its path: "batch", "verify" or an oid."""
        if forge.lfs_status:
            return self._answer(forge.lfs_status)
        if last == "verify":
            return self._answer(404)
        if last != "batch":
            if self.command == "PUT":
                forge.lfs[last] = body
            return self._answer(200, forge.lfs[last] if self.command == "GET" else b"")
        batch = json.loads(body)
        for entry in batch["objects"]:
            # There is something to do for a download of what is here, and for an upload of what is not.
            if (entry["oid"] in forge.lfs) == (batch["operation"] == "download"):
                href = f"{forge.bare_url}/info/lfs/objects/{entry['oid']}"
                entry["actions"] = {batch["operation"]: {"href": href}}
            elif batch["operation"] == "download":
                entry["error"] = {"code": 404, "message": "Object does not exist"}
        reply = json.dumps({"objects": batch["objects"]}).encode()
        return self._answer(200, reply, [("Content-Type", "application/vnd.git-lfs+json")])

    def _answer(self, status, body=b"", headers=()):
        with suppress(ConnectionError):
            self.send_response(status)
            for header in (*headers, ("Content-Length", len(body))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)


class _Pause(NamedTuple):
    """Where to hold a request, and the events by which the test follows it."""

    point: str
    holding: bytes
    reached: threading.Event
    released: threading.Event


class Forge:
    """A Git server with one repository, `bare`, served by threads of the test's process.

    `url` has the password in it. `lfs` holds contents by oid, and `requests` the paths that were asked for.
    While `down` is set, every request gets a 503. While `lfs_status` is, every LFS request gets that.
    """

    def __init__(self, folder):
        self.path = folder / "forge/app.git"
        self.lfs = {}
        self.requests = []
        self.down = False
        self.lfs_status = None
        self._pause = None
        self.bare = Work(self.path, "--bare")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        self.bare_url = f"http://127.0.0.1:{self._server.server_port}/app.git"
        self.url = self.bare_url.replace("://", f"://me:{PASSWORD.replace('/', '%2F')}@")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()

    def refs(self):
        """Return its refs, in the form of `Server.refs`."""
        rows = self.bare.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return {name.encode(): oid for name, oid in map(str.split, rows)}

    def reach(self, point, body):
        """Hold the calling request if the test has asked for that at this point."""
        pause = self._pause
        if pause and pause.point == point and pause.holding in body:
            self._pause = None
            pause.reached.set()
            pause.released.wait(120)

    @contextmanager
    def pause(self, point, holding=b""):
        """Hold the next request whose body has `holding` in it at a point such as "after git-receive-pack".

        Gives an event that is set once a request is held. The request goes on when the block ends.
        """
        reached = threading.Event()
        released = threading.Event()
        self._pause = _Pause(point, holding, reached, released)
        try:
            yield reached
        finally:
            released.set()


class Mirror:
    """The `ravenna mirror` commands, for one repository and one upstream."""

    def __init__(self, server, name, url, folder):
        self.server = server
        self.name = name
        self.url = url
        self.folder = folder
        self.token = None
        self.cache = folder / "mirror-cache"
        self.env = {}
        self._started = []

    def run(self, verb, *flags, check=True):
        """Run `ravenna mirror VERB` to its end. It may show neither the password nor a traceback."""
        done = run(*self._command(verb, flags), env=self._env(), check=check)
        assert b"hunter2" not in done.stdout + done.stderr and b"Traceback" not in done.stderr
        return done

    def sync(self, *flags):
        """Sync from the upstream, and return the JSON report."""
        return json.loads(self.run("sync", "--json", *flags).stdout)

    def push(self, *flags):
        """Push to the upstream, and return the JSON report."""
        return json.loads(self.run("push", "--json", *flags).stdout)

    def fails(self, verb, *flags):
        """Run a command that must fail, and return the one line that says why."""
        done = self.run(verb, *flags, check=False)
        [line] = [line for line in done.stderr.decode().splitlines() if line.startswith("ravenna: ")]
        assert done.returncode
        return line

    def start(self, verb, *flags):
        """Start a command in the background. The process's `output()` gives what it has printed."""
        path = self.folder / f"output{len(self._started)}"
        with path.open("wb") as output:
            child = forked.start(self._command(verb, flags), env=self._env(), stdout=output, stderr=output)
        child.output = path.read_text
        self._started.append(child)
        return child

    def close(self):
        """End the background commands, and check their output as `run` does."""
        for child in self._started:
            child.terminate()
            child.wait()
            assert "hunter2" not in child.output() and "Traceback" not in child.output()

    @property
    def version(self):
        """The repository's version, which every write raises."""
        return self.server.client.get_repository(self.name).version

    def _command(self, verb, flags):
        return [*RAVENNA, "mirror", verb, self.name, self.url, "--cache", self.cache, *flags]

    def _env(self):
        login = {"RAVENNA_URL": self.server.base, "RAVENNA_TOKEN": self.token or self.server.token}
        return {**ENV, **login, **self.env}
