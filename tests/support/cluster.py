"""Real nodes on real etcd, each in its own process."""

import secrets
import signal
from contextlib import suppress

from ravenna.client import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.services.cluster.keys import derive_identity
from tests.support.etcd import EtcdCluster
from tests.support.ports import free_port
from tests.support.server import RAVENNA, Server, run, until

ROLES = ("frontend", "replica", "refcas", "compactor")
ALL = ",".join(ROLES)


class Cluster:
    """With a `network`, all that nodes and members of etcd say to each other passes through it."""

    def __init__(self, folder, members=1, blob=None, env=None, network=None, etcd_flags=()):
        self.folder, self.nodes, self._network = folder, [], network
        self.blob = blob or (folder / "blobs").as_uri()
        self.token = secrets.token_hex(16)
        self.env = {"RAVENNA_ADMIN_TOKEN": self.token, **(env or {})}
        advertise = network and (lambda member: f"http://127.0.0.1:{network.relay(member.peer_port)}")
        self.etcd = EtcdCluster(folder / "etcd", members, etcd_flags, advertise)
        ports = [member.client_port for member in self.etcd.members]
        self.endpoints = ",".join(f"127.0.0.1:{network.relay(port) if network else port}" for port in ports)

    def __enter__(self):
        self.etcd.start()
        return self

    def __exit__(self, *_):
        running = [node.process for node in self.nodes if node.process.poll() is None]
        try:
            for process in running:
                process.send_signal(signal.SIGCONT)
                process.terminate()
            assert [process.wait(120) for process in running] == [0] * len(running)
        finally:
            for node in self.nodes:
                node.kill()
            self.etcd.stop()
        assert not [line for node in self.nodes for line in node.logs() if "traceback" in line]

    @property
    def stores(self):
        return ["--etcd", self.endpoints, "--blob", self.blob]

    def add(self, *roles, flags=(), env=None, compactors=1, limits=None):
        """A node for each list of roles, started together."""
        added = []
        for own in roles or [ALL]:
            port = free_port()
            name = f"127.0.0.1:{self._network.relay(port) if self._network else port}"
            own_flags = [*self.stores, "--roles", own, "--advertise", name, *flags]
            folder, own_env = self.folder / f"node{len(self.nodes)}", {**self.env, **(env or {})}
            node = Server(folder, limits, own_flags, compactors, own_env, wait=False, grpc_port=port)
            node.name, node.roles = name, own.split(",")
            self.nodes.append(node)
            added.append(node)
        for node in added:
            node.wait()
        return added

    def identity(self):
        """That of its nodes, if its blob store is a folder."""
        installation = unwrap(pb.Installation, (self.folder / "blobs/installation").read_bytes(), "")
        salt = unwrap(pb.LinkSalt, (self.folder / "blobs/link-salt").read_bytes(), "").salt
        return derive_identity(installation.id, self.token, salt)

    def having(self, role):
        return [node for node in self.nodes if role in node.roles and node.process.poll() is None]

    def settle(self):
        """Until every frontend sees every running node, and sees it up."""

        def sees_all(frontend):
            with suppress(RavennaError):
                up = {node.address for node in frontend.client.cluster_status().nodes if not node.problem}
                return up >= {node.name for node in self.nodes if node.process.poll() is None}

        until(lambda: all(map(sees_all, self.having("frontend"))))

    def command(self, *arguments, check=True):
        """One that opens the stores itself."""
        return run(*RAVENNA, *arguments, *self.stores, env=self.env, check=check)
