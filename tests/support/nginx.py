"""A real nginx on loopback, as a reverse proxy."""

import socket
import subprocess

from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import until


class Nginx:
    """An nginx in front of a server. Its settings are the defaults, but for `directives` in its location.

    It serves below `prefix`, if one is given, and with TLS if given a file with a `certificate` and its key.
    """

    def __init__(self, folder, server, directives="", prefix="", certificate=None):
        folder.mkdir()
        self.port = free_port()
        self.base = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}{prefix}"
        tls = f" ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}" if certificate else ""
        upstream = f"{server.base}/" if prefix else server.base  # With the slash, nginx strips the prefix.
        self._log = folder / "access.log"
        # Its own paths need root. As one process, it also stays the user who may write these.
        modules = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary_paths = "".join(f"{module}_temp_path {folder}/{module};" for module in modules)
        (folder / "config").write_text(
            f"daemon off; master_process off; pid {folder}/pid; error_log {folder}/error.log; events {{}}"
            f"http {{ access_log {self._log}; {temporary_paths}"
            f"server {{ listen 127.0.0.1:{self.port}{tls};"
            f"location {prefix}/ {{ proxy_pass {upstream}; {directives} }} }} }}"
        )
        self.process = subprocess.Popen([program("nginx"), "-c", folder / "config"], stdin=subprocess.DEVNULL)
        until(self._listens)

    def close(self):
        """Stop it."""
        self.process.terminate()
        self.process.wait()

    def requests(self):
        """Return its access log, which has a line for each request that has ended."""
        return self._log.read_text()

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))
