"""Run a cluster on this machine until Ctrl-C: three members of etcd, and nodes with every role."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from ravenna.services.node.data_folder import admin_token, locked
from tests.support.programs import program


@click.command(help=__doc__)
@click.option(
    "--data", type=click.Path(path_type=Path, resolve_path=True), default=".cluster", show_default=True
)
@click.option("--nodes", type=click.IntRange(1, 20), default=2, show_default=True)
@click.option("--port", default=8430, show_default=True, help="The first node's. It uses the next 50 too.")
def main(data, nodes, port):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with locked(data), ExitStack() as stack:

        def start(name, *command, env=None):
            log = stack.enter_context((data / f"{name}.log").open("ab"))
            process = subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            print(f"{name}: process {process.pid}, logging to {log.name}")
            return process

        members = {
            f"etcd{n}": (f"127.0.0.1:{port + 40 + n}", f"http://127.0.0.1:{port + 45 + n}") for n in range(3)
        }
        for name, (endpoint, peer) in members.items():
            start(
                name,
                program("etcd"),
                f"--name={name}",
                f"--data-dir={data / name}",
                f"--listen-client-urls=http://{endpoint}",
                f"--advertise-client-urls=http://{endpoint}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                "--initial-cluster=" + ",".join(f"{other}={url}" for other, (_, url) in members.items()),
            )
        env = {
            **os.environ,
            "RAVENNA_ADMIN_TOKEN": admin_token(data),  # The nodes derive the key of their links from it.
            "RAVENNA_URL": f"http://127.0.0.1:{port}",
        }
        env["RAVENNA_TOKEN"], ravenna = env["RAVENNA_ADMIN_TOKEN"], [sys.executable, "-m", "ravenna"]
        stores = ["--etcd", ",".join(e for e, _ in members.values()), "--blob", (data / "blobs").as_uri()]
        running = [
            start(
                f"node{n}",
                *(
                    *ravenna,
                    "serve",
                    *stores,
                    "--data",
                    data / f"node{n}",
                    "--listen",
                    f"127.0.0.1:{port + 2 * n}",
                ),
                env=env,
            )
            for n in range(nodes)
        ]
        status = [*ravenna, "cluster", "status"]
        while (done := subprocess.run(status, env=env, capture_output=True, text=True)).returncode or (
            done.stdout.count("\n") <= nodes
        ):
            if any(process.poll() is not None for process in running):
                sys.exit("a node did not start; its log says why")
            time.sleep(0.5)
        token_file = shlex.quote(str(data / "admin-token"))
        print(f"\n{done.stdout}\nIn another shell:\n")
        print(f"    ravenna login {env['RAVENNA_URL']} < {token_file}")
        print(f"    git push {env['RAVENNA_URL']}/me/demo.git HEAD", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()


main()
