"""`ravenna serve`."""

import os
from pathlib import Path

import click

from ravenna.cli.common import size
from ravenna.layout import default_data_folder
from ravenna.limits import Limits


@click.command()
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    envvar="RAVENNA_DATA",
    default=default_data_folder(),
    show_default=True,
    help="The data folder.",
)
@click.option("--listen", default="127.0.0.1:8420", show_default=True, metavar="HOST:PORT", help="For HTTP.")
@click.option("--grpc-listen", metavar="HOST:PORT", help="For gRPC.  [default: the HTTP port + 1]")
@click.option("--blob", metavar="file:///PATH", help="The blob store.  [default: DATA/blobs]")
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
def serve(
    data: Path, listen: str, grpc_listen: str | None, blob: str | None, compactors: int, cache_size: int
) -> None:
    """Run a server.

    The admin token is RAVENNA_ADMIN_TOKEN, or else is made and kept in DATA/admin-token.
    """
    # Imported here, so that client commands start without loading the server.
    from ravenna.services import serve as server
    from ravenna.services.address import Address

    server.serve(
        server.Settings(
            data=data.expanduser().absolute(),
            listen=Address.parse(listen),
            grpc_listen=Address.parse(grpc_listen) if grpc_listen else None,
            blob_url=blob,
            compactors=compactors,
            limits=Limits(cache_bytes_max=cache_size),
            admin_token=os.environ.get("RAVENNA_ADMIN_TOKEN", "").strip() or None,
        )
    )
