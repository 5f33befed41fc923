"""`ravenna serve`. Its options are parsed, and get their defaults, in config.py."""

from typing import TYPE_CHECKING

import click

from ravenna.cli.stores import store_options

if TYPE_CHECKING:
    from ravenna.cli.config import Config


@click.command()
@store_options
@click.option("--listen", metavar="HOST:PORT", help="For HTTP.  [default: 127.0.0.1:8420]")
@click.option("--grpc-listen", metavar="HOST:PORT", help="For gRPC.  [default: the HTTP port + 1]")
@click.option("--advertise", metavar="HOST:PORT", help="Where other nodes reach the gRPC port.")
@click.option(
    "--roles", metavar="ROLE,...", help="Some of frontend,replica,refcas,compactor.  [default: all it can]"
)
@click.option("--join", metavar="HOST:PORT", help="The gRPC port of the process that holds the SQLite log.")
@click.option("--read-only", is_flag=True, default=None, help="This replica serves only reads.")
@click.option(
    "--max-staleness",
    metavar="DURATION",
    help="Answer reads from state up to this old.  [default: 0s, exact]",
)
@click.option(
    "--presign/--no-presign", default=None, help="Send LFS downloads to a cloud store itself.  [default: on]"
)
@click.option("--tls-cert", metavar="FILE", help="Serve both ports with TLS. Links between nodes need none.")
@click.option("--tls-key", metavar="FILE", help="Its key.")
@click.option("--tls-ca", metavar="FILE", help="The CA of other nodes' certificates.")
@click.option("--compactors", metavar="N", help="Workers that merge packs and collect garbage.  [default: 1]")
@click.option(
    "--workers", metavar="N", help="Processes that serve requests, to use more cores.  [default: 1]"
)
@click.option("--cache-size", metavar="SIZE", help="Of the disk cache.  [default: 20GiB]")
@click.option("--idle-timeout", metavar="DURATION", help="How long a client may be silent.  [default: 30s]")
@click.option(
    "--shutdown-timeout", metavar="DURATION", help="How long a stop waits for requests.  [default: 30s]"
)
def serve(config: "Config") -> None:
    """Run a server, or a node of a cluster.

    The admin token is RAVENNA_ADMIN_TOKEN, or else is made and kept in DATA/admin-token. Nodes that share
    --etcd, --blob and that token form a cluster.
    """
    from ravenna.services.node import serve as server

    server.serve(config.for_node())
