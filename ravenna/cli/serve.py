"""`ravenna serve`."""

from typing import Any

import click

from ravenna.cli.common import size
from ravenna.cli.stores import items, secret, store_options
from ravenna.limits import Limits

_FILE = click.Path(resolve_path=True)


@click.command(context_settings={"auto_envvar_prefix": "RAVENNA"})
@store_options
@click.option("--listen", default="127.0.0.1:8420", show_default=True, metavar="HOST:PORT", help="For HTTP.")
@click.option("--grpc-listen", metavar="HOST:PORT", help="For gRPC.  [default: the HTTP port + 1]")
@click.option("--advertise", metavar="HOST:PORT", help="Where other nodes reach the gRPC port.")
@click.option(
    "--roles", metavar="ROLE,...", help="Some of frontend,replica,refcas,compactor.  [default: all it can]"
)
@click.option("--join", metavar="HOST:PORT", help="The gRPC port of the process that holds the SQLite log.")
@click.option("--read-only", is_flag=True, help="This replica serves only reads.")
@click.option("--tls-cert", type=_FILE, help="Serve both ports with TLS, and use it with other nodes.")
@click.option("--tls-key", type=_FILE, help="Its key.")
@click.option("--tls-ca", type=_FILE, help="The CA of other nodes' certificates.")
@click.option(
    "--compactors",
    type=click.IntRange(0, 64),
    default=1,
    show_default=True,
    help="Worker processes that merge packs and collect garbage.",
)
@click.option(
    "--cache-size", type=size, default="20GiB", show_default=True, metavar="SIZE", help="Of the disk cache."
)
def serve(roles: str | None, tls_cert: str, tls_key: str, tls_ca: str, cache_size: int, **flags: Any) -> None:
    """Run a server, or a node of a cluster.

    The admin token is RAVENNA_ADMIN_TOKEN, or else is made and kept in DATA/admin-token. Nodes that share
    --etcd, --blob and that token form a cluster.
    """
    # Imported here, so that client commands start without loading the server.
    from ravenna.services import serve as server
    from ravenna.services.address import Address
    from ravenna.services.cluster.placement import REFCAS, ROLES
    from ravenna.services.settings import Settings
    from ravenna.services.tls import Tls

    if (tls_cert or tls_key or tls_ca) and not (tls_cert and tls_key):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    for name in "listen", "grpc_listen", "advertise", "join":
        flags[name] = None if flags[name] is None else Address.parse(flags[name])
    possible = tuple(role for role in ROLES if role != REFCAS or not flags["join"])
    server.serve(
        Settings(
            roles=possible if roles is None else items(roles.lower()),
            tls=Tls(tls_cert, tls_key, tls_ca or "") if tls_cert else None,
            limits=Limits(cache_bytes_max=cache_size),
            admin_token=secret("RAVENNA_ADMIN_TOKEN"),
            cluster_secret=secret("RAVENNA_CLUSTER_SECRET"),
            **flags,
        )
    )
