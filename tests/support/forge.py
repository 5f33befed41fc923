"""An upstream on loopback: stock git-http-backend behind a password, with the least of an LFS server."""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import forked
from tests.support.server import ENV, RAVENNA, Work, run

PASSWORD = "hunter2/secret"


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        forge, body = self.server.forge, self._body()
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if forge.down:
            return self._answer(503)
        if self.headers["Authorization"] != f"Basic {login}":
            return self._answer(401, b"", [("WWW-Authenticate", 'Basic realm="forge"')])
        path, _, query = self.path.partition("?")
        forge.requests.append(path)
        if "/info/lfs/" in path:
            return self._lfs(forge, path.rpartition("/")[2], body)
        forge.reach(f"before {path.rpartition('/')[2]}", body)
        env = {"GIT_PROJECT_ROOT": str(forge.path.parent), "GIT_HTTP_EXPORT_ALL": "", "REMOTE_USER": "me"}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        for header in "Content-Type", "Content-Encoding", "Git-Protocol":
            name = header.upper().replace("-", "_")
            env[name if name == "CONTENT_TYPE" else f"HTTP_{name}"] = self.headers.get(header, "")
        head, _, reply = run("git", "http-backend", stdin=body, env=env, check=False).stdout.partition(
            b"\r\n\r\n"
        )
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        forge.reach(f"after {path.rpartition('/')[2]}", body)
        return self._answer(int(headers.pop("Status", "200")[:3]), reply, headers.items())

    do_GET = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def _lfs(self, forge, last, body):
        if last == "verify":
            return self._answer(404)
        if last != "batch":
            forge.lfs.update({last: body} if self.command == "PUT" else {})
            return self._answer(200, forge.lfs[last] if self.command == "GET" else b"")
        batch = json.loads(body)
        for entry in batch["objects"]:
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


class Forge:
    def __init__(self, folder):
        self.path, self.lfs, self.requests, self.down = folder / "forge/app.git", {}, [], False
        self._pause = None
        self.bare = Work(self.path, "--bare")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        self.bare_url = f"http://127.0.0.1:{self._server.server_port}/app.git"
        self.url = self.bare_url.replace("://", f"://me:{PASSWORD.replace('/', '%2F')}@")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def refs(self):
        rows = self.bare.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return {name.encode(): oid for name, oid in map(str.split, rows)}

    def reach(self, point, body):
        if (pause := self._pause) and pause[0] == point and pause[1] in body:
            self._pause = None
            pause[2].set()
            pause[3].wait(120)

    @contextmanager
    def pause(self, point, holding=b""):
        """Gives an event that is set once a request is held there."""
        reached, released = threading.Event(), threading.Event()
        self._pause = point, holding, reached, released
        try:
            yield reached
        finally:
            released.set()


class Mirror:
    """The `ravenna mirror` commands, for one repository and one upstream."""

    def __init__(self, server, name, url, folder):
        self.server, self.name, self.url, self.folder, self.token = server, name, url, folder, None
        self.cache, self.env, self._started = folder / "mirror-cache", {}, []

    def run(self, verb, *flags, check=True):
        done = run(*self._command(verb, flags), env=self._env(), check=check)
        assert b"hunter2" not in done.stdout + done.stderr and b"Traceback" not in done.stderr
        return done

    def sync(self, *flags):
        return json.loads(self.run("sync", "--json", *flags).stdout)

    def push(self, *flags):
        return json.loads(self.run("push", "--json", *flags).stdout)

    def fails(self, verb, *flags):
        """The one line that says why."""
        done = self.run(verb, *flags, check=False)
        [line] = [line for line in done.stderr.decode().splitlines() if line.startswith("ravenna: ")]
        assert done.returncode
        return line

    def start(self, verb, *flags):
        path = self.folder / f"output{len(self._started)}"
        with path.open("wb") as output:
            child = forked.start(self._command(verb, flags), env=self._env(), stdout=output, stderr=output)
        child.output = path.read_text
        self._started.append(child)
        return child

    def close(self):
        for child in self._started:
            child.terminate()
            child.wait()
            assert "hunter2" not in child.output() and "Traceback" not in child.output()

    @property
    def version(self):
        return self.server.client.get_repository(self.name).version

    def _command(self, verb, flags):
        return [*RAVENNA, "mirror", verb, self.name, self.url, "--cache", self.cache, *flags]

    def _env(self):
        login = {"RAVENNA_URL": self.server.base, "RAVENNA_TOKEN": self.token or self.server.token}
        return {**ENV, **login, **self.env}
