"""The options that name an installation's stores, for the commands that open them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ravenna.client.discovery import variable
from ravenna.layout import default_data_folder


def store_options(work: Callable[..., None]) -> Callable[..., None]:
    """Give a command its settings, as its first argument, in place of the options that are settings."""

    @click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="RAVENNA_CONFIG",
        metavar="FILE",
        help="A TOML file of settings. Flags and RAVENNA_* variables come first.",
    )
    @click.option("--data", metavar="DIR", help=f"The data folder.  [default: {default_data_folder()}]")
    @click.option(
        "--blob",
        metavar="URL",
        help="file:///PATH, az://CONTAINER/PREFIX or s3://BUCKET/PREFIX.  [default: DATA/blobs]",
    )
    @click.option("--etcd", metavar="HOST:PORT,...", help="Keep the log there, and not in DATA.")
    @click.option("--etcd-ca", metavar="FILE", help="Use TLS with etcd, and trust this CA.")
    @click.option("--etcd-cert", metavar="FILE", help="A client certificate for etcd.")
    @click.option("--etcd-key", metavar="FILE", help="Its key.")
    @click.option("--etcd-user", metavar="NAME", help="Its password is RAVENNA_ETCD_PASSWORD.")
    @functools.wraps(work)
    def command(config: Path | None, **arguments: Any) -> None:
        # Imported here, so that client commands start without loading the server.
        import ravenna.services  # noqa: F401  It sets up gRPC.
        from ravenna.cli.config import Config

        variable("RAVENNA_CONFIG")  # Click takes a blank one for none, and this refuses it.
        flags = {name: arguments.pop(name) for name in Config.model_fields if name in arguments}
        work(Config.load(config and config.expanduser().absolute(), flags), **arguments)

    return command
