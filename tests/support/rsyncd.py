"""A real rsync daemon on loopback."""

import os
import socket
import subprocess

from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import until

PASSWORD = "hunter2 and möre"


class Rsyncd:
    """A daemon that serves the directory `root` as two modules: `open`, and `closed` behind a password.

    It counts its connections. Before each it runs the shell script that `before` has set for that number.
    `settings` are further lines of its configuration. Without `as_root`, permissions bind it even under root.
    """

    def __init__(self, folder, *flags, settings="", as_root=True):
        self.folder = folder
        self.root = folder / "files"
        self.port = free_port()
        self.root.mkdir(parents=True)
        (folder / "secrets").write_text(f"me:{PASSWORD}\n", "utf-8")
        hook = folder / "hook"
        hook.write_text(
            f"#!/bin/sh\ncd {folder}; echo >> count; n=$(wc -l < count); [ ! -e before$n ] || . ./before$n\n"
        )
        hook.chmod(0o755)
        (folder / "count").touch()
        # Only root can choose who reads the files. Nobody goes by number, since its group's name varies.
        reader = 0 if as_root else 65534
        owner = f"uid = {reader}\ngid = {reader}\n" if os.geteuid() == 0 else ""
        (folder / "config").write_text(
            f"use chroot = no\nmunge symlinks = no\nstrict modes = no\nreverse lookup = no\n{owner}"
            f"{settings}\nlog file = {folder}/log\npath = {self.root}\npre-xfer exec = {hook}\n[open]\n"
            f"[closed]\nauth users = me\nsecrets file = {folder}/secrets\n"
        )
        command = [program("rsync"), "--daemon", "--no-detach", f"--config={folder}/config", *flags]
        command += ["--address=127.0.0.1", f"--port={self.port}"]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self.url = f"rsync://127.0.0.1:{self.port}/open"
        until(self._listens)

    def close(self):
        """Stop the daemon."""
        self.process.terminate()
        self.process.wait()

    def put(self, path, content, seconds=1_600_000_000):
        """Write a file to be served, modified at `seconds`, and return its path."""
        file = self.root / os.fsdecode(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        os.utime(file, (seconds, seconds))
        return file

    def before(self, later, script):
        """Run a shell script before a later connection is served. The next connection is number 1."""
        connections = len((self.folder / "count").read_text())
        (self.folder / f"before{connections + later}").write_text(script)

    def pause(self, later):
        """Hold a later connection. Returns a file that exists while it is held; delete that to go on."""
        self.before(later, "touch held; for i in $(seq 3000); do [ -e held ] || break; sleep 0.02; done")
        return self.folder / "held"

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))
