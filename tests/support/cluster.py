"""Real nodes on real etcd, each in its own process."""

import secrets
import signal
from contextlib import suppress

from ravenna.client import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.services.cluster.keys import derive_identity
from tests.support.etcd import USER, EtcdCluster
from tests.support.ports import free_port
from tests.support.server import RAVENNA, Server, run, until

ROLES = ("frontend", "replica", "refcas", "compactor")
ALL = ",".join(ROLES)


class Cluster:
    """An installation on an etcd of its own, to which a test adds nodes.

    Entering it starts etcd. Leaving it stops everything, and checks that each node exited cleanly and logged
    no traceback. With a `network`, all that nodes and members of etcd say to each other passes through it.
    """

    def __init__(self, folder, members=1, blob=None, env=None, network=None, etcd_flags=(), etcd_auth=True):
        self.folder = folder
        self.nodes = []
        self._network = network
        self.blob = blob or (folder / "blobs").as_uri()
        self.token = secrets.token_hex(16)
        self.env = {"RAVENNA_ADMIN_TOKEN": self.token, **(env or {})}
        self.etcd = EtcdCluster(
            folder / "etcd",
            members,
            etcd_flags,
            advertise=lambda member: f"http://{self._address_of(member.peer_port)}",
            auth=etcd_auth,
        )
        self.endpoints = ",".join(self._address_of(member.client_port) for member in self.etcd.members)

    def _address_of(self, port):
        """Return the address at which others are to reach a port: with a network, that of a new relay."""
        if self._network:
            port = self._network.relay(port)
        return f"127.0.0.1:{port}"

    def __enter__(self):
        self.etcd.start()
        return self

    def __exit__(self, *_):
        running = [node.process for node in self.nodes if node.process.poll() is None]
        try:
            for process in running:
                process.send_signal(signal.SIGCONT)  # A test may have left it paused.
                process.terminate()
            assert [process.wait(120) for process in running] == [0] * len(running)
        finally:
            for node in self.nodes:
                node.kill()
            self.etcd.stop()
        assert not [line for node in self.nodes for line in node.logs() if "traceback" in line]

    @property
    def stores(self):
        """The flags that name its stores."""
        return ["--etcd", self.endpoints, "--etcd-user", USER, "--blob", self.blob]

    def add(self, *roles, flags=(), env=None, compactors=1, limits=None):
        """Start a node for each comma-separated list of roles, or one with all roles, and return them.

        Each is a `Server` that also has `name`, the address that it advertises, and `roles`.
        """
        added = []
        for node_roles in roles or [ALL]:
            port = free_port()
            name = self._address_of(port)
            node = Server(
                self.folder / f"node{len(self.nodes)}",
                limits=limits,
                flags=[*self.stores, "--roles", node_roles, "--advertise", name, *flags],
                compactors=compactors,
                env={**self.env, **(env or {})},
                fork_children=not self._network,  # A cut must find the children's own sockets.
                wait=False,  # so that they start side by side
                grpc_port=port,
            )
            node.name = name
            node.roles = node_roles.split(",")
            self.nodes.append(node)
            added.append(node)
        for node in added:
            node.wait()
        return added

    def identity(self):
        """Return the identity with which its nodes prove themselves. Its blob store must be a folder."""
        installation = unwrap(pb.Installation, (self.folder / "blobs/installation").read_bytes(), "")
        salt = unwrap(pb.LinkSalt, (self.folder / "blobs/link-salt").read_bytes(), "").salt
        return derive_identity(installation.id, self.token, salt)

    def having(self, role):
        """Return the running nodes that have a role."""
        return [node for node in self.nodes if role in node.roles and node.process.poll() is None]

    def settle(self):
        """Wait until every frontend sees every running node, and sees it up."""

        def sees_all(frontend):
            with suppress(RavennaError):
                up = {node.address for node in frontend.client.cluster_status().nodes if not node.problem}
                return up >= {node.name for node in self.nodes if node.process.poll() is None}

        until(lambda: all(map(sees_all, self.having("frontend"))))

    def command(self, *arguments, check=True):
        """Run a `ravenna` command that opens the stores itself, such as `move` or `restore`."""
        return run(*RAVENNA, *arguments, *self.stores, env=self.env, check=check)
