"""Real etcd members on loopback, with authentication on and the user that the manual asks for."""

import platform
import shutil
import subprocess
from base64 import b64encode
from contextlib import suppress
from functools import partial

import pytest
import urllib3

from ravenna.errors import OutcomeUnknown, Unavailable
from ravenna.refcas.etcd_client import EtcdAccess
from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import ENV, until

USER = "ravenna"
LOGIN = {"user": USER, "password": ENV["RAVENNA_ETCD_PASSWORD"]}


class EtcdMember:
    """One etcd process. It keeps its ports and its data from one start to the next."""

    def __init__(self, cluster, name):
        self._cluster = cluster
        self.name = name
        self.data = cluster.folder / name
        self.log = cluster.folder / f"{name}.log"
        self.client_port = free_port()
        self.peer_port = free_port()
        self._metrics_port = free_port()
        self.endpoint = f"127.0.0.1:{self.client_port}"
        self.peer_url = f"http://127.0.0.1:{self.peer_port}"  # where the others are told to find it
        self.process = None

    def start(self):
        """Start it without waiting, since alone it may never be ready. See `EtcdCluster.wait`."""
        cluster = self._cluster
        options = {
            "name": self.name,
            "data-dir": self.data,
            "listen-client-urls": f"{cluster.scheme}://{self.endpoint}",
            "advertise-client-urls": f"{cluster.scheme}://{self.endpoint}",
            "listen-peer-urls": f"http://127.0.0.1:{self.peer_port}",
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in cluster.members),
            "listen-metrics-urls": f"http://127.0.0.1:{self._metrics_port}",  # It needs no certificate.
            "logger": "zap",
        }
        command = [program("etcd"), *(f"--{name}={value}" for name, value in options.items()), *cluster.flags]
        # Before 3.5, etcd does not start on Arm without this.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self):
        """End it as `kill -9` does."""
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def running(self):
        """Whether it has been started and has not exited."""
        return bool(self.process) and self.process.poll() is None

    def metric(self, name):
        """Return the sum of the samples whose lines start with `name`, or None if it does not respond."""
        with suppress(urllib3.exceptions.HTTPError), urllib3.PoolManager(timeout=0.5, retries=False) as http:
            text = http.request("GET", f"http://127.0.0.1:{self._metrics_port}/metrics").data.decode()
            return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(name))
        return None


class EtcdCluster:
    """The members of one etcd cluster, which run while it is entered.

    `advertise(member)` gives the URL at which its peers are to reach a member, such as a proxy's. Without
    `auth`, it asks no one for a password.
    """

    def __init__(self, folder, members=1, flags=(), advertise=None, auth=True):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.flags = ["--bcrypt-cost=4", *flags]  # Logins are cheapest so.
        self._auth = auth
        self._has_users = False
        self.scheme = "https" if any(flag.startswith("--cert-file") for flag in self.flags) else "http"
        if members == 1:  # It elects itself sooner so. Any faster, and its ticks would cost much CPU.
            self.flags[:0] = ["--heartbeat-interval=40", "--election-timeout=200"]
        self.members = [EtcdMember(self, f"etcd{n}") for n in range(members)]
        self.endpoints = [member.endpoint for member in self.members]
        if advertise:
            for member in self.members:
                member.peer_url = advertise(member)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start the members that are not running, and wait for all."""
        try:
            for member in self.members:
                if not member.running:
                    member.start()
            self.wait()
            if self._auth and not self._has_users:
                self.turn_auth_on()
        except BaseException:
            self.stop()
            raise
        return self

    def wait(self):
        """Wait until every member serves and knows a leader."""

        def ready():
            for member in self.members:
                assert member.running, f"etcd has stopped:\n{member.log.read_text()[-2000:]}"
            return all(member.metric("etcd_server_has_leader ") for member in self.members)

        until(ready)

    @property
    def access(self):
        """The `EtcdAccess` with which a node would reach it."""
        return EtcdAccess(tuple(self.endpoints), **LOGIN)

    def ask(self, path, **body):
        """Administer it through its JSON gateway, as root, and return the reply."""
        headers = {}
        if self._has_users:
            login = self._post("auth/authenticate", {"name": "root", "password": "root-secret"})
            headers["Authorization"] = login.json()["token"]
        reply = self._post(path, body, headers)
        assert reply.status == 200, reply.data
        return reply.json()

    def turn_auth_on(self):
        """Make the users root and `USER`, both with the root role, and then require a login."""
        steps = [("auth/role/add", {"name": "root"})]
        for name, password in ("root", "root-secret"), (USER, LOGIN["password"]):
            steps.append(("auth/user/add", {"name": name, "password": password}))
            steps.append(("auth/user/grant", {"user": name, "role": "root"}))
        steps.append(("auth/enable", {}))

        def is_done(path, body):
            reply = self._post(path, body)
            # An election can fail a step, even one that has taken effect.
            return reply.status == 200 or b"already exists" in reply.data or b"name is empty" in reply.data

        for step in steps:
            until(partial(is_done, *step))
        self._has_users = True

    def add_user(self, name, may_use_keys):
        """Make a user without the root role, whose password is NAME-secret."""
        self.ask("auth/user/add", name=name, password=f"{name}-secret")
        self.ask("auth/role/add", name=name)
        self.ask("auth/user/grant", user=name, role=name)
        if may_use_keys:
            keys = {"key": b64encode(b"ravenna/").decode(), "range_end": b64encode(b"ravenna0").decode()}
            self.ask("auth/role/grant", name=name, perm={"permType": "READWRITE", **keys})

    def _post(self, path, body, headers=None):
        url = f"http://{self.endpoints[0]}/v3/{path}"
        with urllib3.PoolManager(timeout=60) as http:
            return http.request("POST", url, json=body, headers=headers)

    def stop(self):
        """Kill every member."""
        for member in self.members:
            member.kill()

    def leader(self):
        """Return the leader, once exactly one of the members that respond says that it leads."""

        def only_leader():
            leaders = [member for member in self.members if member.metric("etcd_server_is_leader ")]
            return len(leaders) == 1 and leaders[0]

        return until(only_leader)

    def wipe(self):
        """Lose all data, and start again empty on the same ports."""
        self.stop()
        for member in self.members:
            shutil.rmtree(member.data)
        self._has_users = False
        self.start()


async def fill(log):
    """Fill an etcd to its quota with old revisions alone, so that compacting its history would free it."""
    with pytest.raises(OutcomeUnknown, match=r"it is full.*try again"):
        for _ in range(10_000):
            head = await log.head("a")
            await log.append("a", head.version, head.version + 1, bytes(2**17))
            await log.trim("a", head, head.version + 1, b"")
    with pytest.raises(Unavailable, match=r"it is full.*try again"):
        await log.append("b", 0, 1, b"refused")
