"""What one server process runs with: the operator's options, and what follows from them."""

from dataclasses import dataclass

from ravenna import layout
from ravenna.errors import InvalidArgument
from ravenna.limits import Limits
from ravenna.refcas.etcd_client import EtcdAccess
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import FRONTEND, REFCAS, REPLICA, ROLES
from ravenna.services.cluster.tls import Tls
from ravenna.services.node.options import Options, StoreOptions


@dataclass(frozen=True)
class Settings:
    """The options of one server process, checked against each other, and its place among `--workers`.

    Building one raises `InvalidArgument` if the options do not fit together.
    """

    options: Options
    tls: Tls | None
    etcd: EtcdAccess | None
    limits: Limits
    misspelt_variables: tuple[str, ...] = ()  # in the environment, and close to the name of a setting

    # The first worker sets these for the others: see `prefork.py`.
    worker: int = 0  # which of them this is; the first is 0
    first_worker_address: str = ""  # as the cluster knows it
    joins_first_worker: bool = False  # whether `join` is where the first is reached from this machine

    @classmethod
    def from_options(cls, options: Options, misspelt_variables: tuple[str, ...] = ()) -> "Settings":
        """Make the settings of the process that the operator has started."""
        return cls(
            options=options,
            tls=_tls(options),
            etcd=etcd_access(options),
            limits=_limits(options),
            misspelt_variables=misspelt_variables,
        )

    def __post_init__(self) -> None:
        roles = self.roles
        unknown_roles = ",".join(role for role in roles if role not in ROLES)
        if unknown_roles:
            raise InvalidArgument(f"'{unknown_roles}' is not a role: --roles takes some of {','.join(ROLES)}")
        if self.etcd and self.join:
            raise InvalidArgument("give --etcd or --join, and not both: nodes on etcd find each other there")
        if self.join and REFCAS in roles:
            raise InvalidArgument("a node with --join has no log, so leave refcas out of its --roles")
        if self.join and not self.options.blob:
            raise InvalidArgument("--join needs --blob, with the blob store of the node that it joins")
        if not (self.etcd or self.join or REFCAS in roles):
            raise InvalidArgument(
                "a node without the refcas role needs --etcd, or --join with a node that has it"
            )
        if self.options.workers > 1 and not {FRONTEND, REPLICA} <= set(roles):
            raise InvalidArgument("--workers is for a node with the frontend and replica roles")
        if self.options.read_only and REPLICA not in roles:
            raise InvalidArgument("--read-only is for a node with the replica role")

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that the operator named, or else all that this node can have."""
        if self.options.roles:
            return tuple(role.lower() for role in self.options.roles)
        if self.join:
            return tuple(role for role in ROLES if role != REFCAS)
        return ROLES

    @property
    def join(self) -> Address | None:
        """The process that holds the SQLite log, if that is another one."""
        return self.options.join

    @property
    def blob_url(self) -> str:
        """The blob store that the operator named, or else the one in the data folder."""
        return layout.blob_url(self.options.blob, self.options.data)


def etcd_access(options: StoreOptions) -> EtcdAccess | None:
    """Gather the options that say how to reach etcd. None means that the log is not there."""
    if not options.etcd:
        return None
    return EtcdAccess(
        endpoints=options.etcd,
        ca=options.etcd_ca,
        cert=options.etcd_cert,
        key=options.etcd_key,
        user=options.etcd_user,
        password=options.etcd_password,
    )


def _tls(options: Options) -> Tls | None:
    if not (options.tls_cert or options.tls_key or options.tls_ca):
        return None
    if not (options.tls_cert and options.tls_key):
        raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
    return Tls(str(options.tls_cert), str(options.tls_key), str(options.tls_ca or ""))


def _limits(options: Options) -> Limits:
    return Limits().replace(
        cache_bytes_max=options.cache_size // options.workers,  # Each worker has a cache of its own.
        disk_reserve_bytes_max=options.disk_reserve,
        staleness_seconds_max=options.max_staleness,
        signed_url_seconds=Limits.lfs.signed_url_seconds if options.presign else 0,
        client_idle_seconds=options.idle_timeout,
        shutdown_seconds=options.shutdown_timeout,
    )
