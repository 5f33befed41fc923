"""`ravenna serve`. Its flags are declared in `services/node/options.py`."""

from typing import TYPE_CHECKING

import click

from ravenna.cli.stores import ServerCommand

if TYPE_CHECKING:
    from ravenna.cli.config import Config


@click.command(cls=ServerCommand)
def serve(config: "Config") -> None:
    """Run a server, or a node of a cluster.

    The admin token is RAVENNA_ADMIN_TOKEN, or else is made and kept in DATA/admin-token. Nodes that share
    --etcd, --blob and that token form a cluster.
    """
    # Imported here, so that client commands start without loading the server.
    from ravenna.services.node import serve as server

    server.serve(config.for_node())
