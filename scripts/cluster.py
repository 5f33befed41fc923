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

_ETCD_MEMBERS = 3
# Offsets from --port. Each node takes two ports from it upwards, for HTTP and for gRPC.
_ETCD_CLIENT_PORTS = 40
_ETCD_PEER_PORTS = 45
_RAVENNA = [sys.executable, "-m", "ravenna"]


class Processes:
    """Starts the cluster's processes, each with a log in the data folder. They end when the stack closes."""

    def __init__(self, data, stack):
        self._data = data
        self._stack = stack

    def start(self, name, command, env=None):
        """Start one in a session of its own, so that Ctrl-C misses it, and all stop in reverse order."""
        log = self._stack.enter_context((self._data / f"{name}.log").open("ab"))
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        print(f"{name}: process {process.pid}, logging to {log.name}")
        return process


def start_etcd(processes, data, port):
    """Start the members of etcd, and return the addresses at which clients reach them."""
    peer_urls = {f"etcd{n}": f"http://127.0.0.1:{port + _ETCD_PEER_PORTS + n}" for n in range(_ETCD_MEMBERS)}
    endpoints = [f"127.0.0.1:{port + _ETCD_CLIENT_PORTS + n}" for n in range(_ETCD_MEMBERS)]
    members = ",".join(f"{name}={url}" for name, url in peer_urls.items())
    for (name, peer_url), endpoint in zip(peer_urls.items(), endpoints, strict=True):
        command = [
            program("etcd"),
            f"--name={name}",
            f"--data-dir={data / name}",
            f"--listen-client-urls=http://{endpoint}",
            f"--advertise-client-urls=http://{endpoint}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster={members}",
        ]
        processes.start(name, command)
    return endpoints


def wait_until_healthy(nodes, env):
    """Wait for `ravenna cluster status` to succeed and to show every node. Returns what it prints."""
    while True:
        status = subprocess.run([*_RAVENNA, "cluster", "status"], env=env, capture_output=True, text=True)
        if not status.returncode and status.stdout.count("\n") > len(nodes):  # a heading, and a row for each
            return status.stdout
        if any(node.poll() is not None for node in nodes):
            sys.exit("a node did not start; its log says why")
        time.sleep(0.5)


@click.command(help=__doc__)
@click.option(
    "--data", type=click.Path(path_type=Path, resolve_path=True), default=".cluster", show_default=True
)
@click.option("--nodes", type=click.IntRange(1, 20), default=2, show_default=True)
@click.option("--port", default=8430, show_default=True, help="The first node's. It uses the next 50 too.")
def main(data, nodes, port):
    """Start everything, say how to use it, and wait for a signal."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with locked(data), ExitStack() as stack:
        processes = Processes(data, stack)
        endpoints = start_etcd(processes, data, port)

        token = admin_token(data)  # The nodes derive the key of their links from it.
        url = f"http://127.0.0.1:{port}"
        env = {**os.environ, "RAVENNA_ADMIN_TOKEN": token, "RAVENNA_TOKEN": token, "RAVENNA_URL": url}
        serve = [*_RAVENNA, "serve", "--etcd", ",".join(endpoints), "--blob", (data / "blobs").as_uri()]
        running = []
        for n in range(nodes):
            command = [*serve, "--data", data / f"node{n}", "--listen", f"127.0.0.1:{port + 2 * n}"]
            running.append(processes.start(f"node{n}", command, env))

        status = wait_until_healthy(running, env)
        token_file = shlex.quote(str(data / "admin-token"))
        print(f"\n{status}\nIn another shell:\n")
        print(f"    ravenna login {url} < {token_file}")
        print(f"    git push {url}/me/demo.git HEAD", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()


main()
