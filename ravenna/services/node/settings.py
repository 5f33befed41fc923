"""What an operator tells a node."""

from dataclasses import dataclass, field
from pathlib import Path

from ravenna import layout
from ravenna.errors import InvalidArgument
from ravenna.limits import Limits
from ravenna.refcas.etcd_client import EtcdAccess
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import FRONTEND, REFCAS, REPLICA, ROLES
from ravenna.services.cluster.tls import Tls


@dataclass(frozen=True)
class Settings:
    data: Path
    listen: Address
    grpc_listen: Address | None = None
    advertise: Address | None = None
    blob: str | None = None
    etcd: EtcdAccess | None = None
    join: Address | None = None  # the process that holds the SQLite log
    roles: tuple[str, ...] = ROLES
    read_only: bool = False
    admin_token: str | None = field(default=None, repr=False)
    cluster_secret: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    compactors: int = 1
    workers: int = 1  # processes that serve the HTTP port
    worker: int = 0  # which of them this is
    family: str = ""  # for all but the first, its address
    joins_first: bool = False  # `join` is where the first is reached from this machine
    unread_variables: tuple[str, ...] = ()  # RAVENNA_* names that mean nothing
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not self.roles or not set(self.roles) <= set(ROLES):
            unknown = ",".join(role for role in self.roles if role not in ROLES)
            raise InvalidArgument(f"'{unknown}' is not a role: --roles takes some of {','.join(ROLES)}")
        if self.etcd and self.join:
            raise InvalidArgument("give --etcd or --join, and not both: nodes on etcd find each other there")
        if self.join and REFCAS in self.roles:
            raise InvalidArgument("a node with --join has no log, so leave refcas out of its --roles")
        if self.join and not self.blob:
            raise InvalidArgument("--join needs --blob, with the blob store of the node that it joins")
        if not (self.etcd or self.join or REFCAS in self.roles):
            raise InvalidArgument(
                "a node without the refcas role needs --etcd, or --join with a node that has it"
            )
        if self.workers > 1 and not {FRONTEND, REPLICA} <= set(self.roles):
            raise InvalidArgument("--workers is for a node with the frontend and replica roles")
        if self.read_only and REPLICA not in self.roles:
            raise InvalidArgument("--read-only is for a node with the replica role")

    @property
    def blob_url(self) -> str:
        return layout.blob_url(self.blob, self.data)
