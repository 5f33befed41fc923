"""The options that name an installation's stores, for the commands that open them."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ravenna.layout import default_data_folder

_FILE = click.Path(path_type=Path, resolve_path=False)


def secret(name: str) -> str | None:
    """Secrets come from the environment alone: flags show in the list of processes."""
    return os.environ.get(name, "").strip() or None


def items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def store_options(work: Callable[..., None]) -> Callable[..., None]:
    """Give a command `data`, `blob` and `etcd`."""

    @click.option(
        "--data",
        type=_FILE,
        envvar="RAVENNA_DATA",
        default=default_data_folder(),
        show_default=True,
        help="The data folder.",
    )
    @click.option(
        "--blob",
        envvar="RAVENNA_BLOB",
        metavar="URL",
        help="file:///PATH, az://CONTAINER/PREFIX or s3://BUCKET/PREFIX.  [default: DATA/blobs]",
    )
    @click.option(
        "--etcd", envvar="RAVENNA_ETCD", metavar="HOST:PORT,...", help="Keep the log there, and not in DATA."
    )
    @click.option(
        "--etcd-ca", type=_FILE, envvar="RAVENNA_ETCD_CA", help="Use TLS with etcd, and trust this CA."
    )
    @click.option(
        "--etcd-cert", type=_FILE, envvar="RAVENNA_ETCD_CERT", help="A client certificate for etcd."
    )
    @click.option("--etcd-key", type=_FILE, envvar="RAVENNA_ETCD_KEY", help="Its key.")
    @click.option(
        "--etcd-user", envvar="RAVENNA_ETCD_USER", default="", help="Its password is RAVENNA_ETCD_PASSWORD."
    )
    @functools.wraps(work)
    def command(
        data: Path,
        etcd: str | None,
        etcd_ca: Path | None,
        etcd_cert: Path | None,
        etcd_key: Path | None,
        etcd_user: str,
        **arguments: Any,
    ) -> None:
        # Imported here, so that client commands start without loading the server.
        import ravenna.services  # noqa: F401  It sets up gRPC.
        from ravenna.refcas.etcd_client import EtcdAccess

        if etcd is not None and not items(etcd):
            raise click.BadParameter("it names no endpoint", param_hint="--etcd")
        password = secret("RAVENNA_ETCD_PASSWORD") or ""
        access = EtcdAccess(items(etcd), etcd_ca, etcd_cert, etcd_key, etcd_user, password) if etcd else None
        work(data=data.expanduser().absolute(), etcd=access, **arguments)

    return command
