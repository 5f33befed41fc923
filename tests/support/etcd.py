"""Real etcd members on loopback."""

import platform
import shutil
import subprocess
from contextlib import suppress

import pytest
import urllib3

from ravenna.errors import OutcomeUnknown, Unavailable
from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import until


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

    `advertise(member)` gives the URL at which its peers are to reach a member, such as a proxy's.
    """

    def __init__(self, folder, members=1, flags=(), advertise=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.flags = list(flags)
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
