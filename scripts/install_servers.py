"""Put the programs that the tests run into .servers/bin. Name some to install only those. Needs no root."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / ".servers"
BIN = HOME / "bin"


class Failed(Exception):
    pass


def tool(*names: str) -> str:
    for name in names:
        if found := shutil.which(name):
            return found
    raise Failed(f"there is no {' or '.join(names)} on PATH")


def run(*command: str | Path, cwd: str | None = None) -> None:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        said = "\n    ".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-8:])
        raise Failed(f"{Path(command[0]).name} failed:\n    {said}")


def from_debian(package: str, folder: Path) -> Path:
    apt, dpkg = tool("apt-get"), tool("dpkg")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run(apt, "download", package, cwd=scratch)
        except Failed:  # The system's package lists are missing or stale, and only root may renew them.
            for partial in "lists/partial", "cache/archives/partial":
                Path(scratch, partial).mkdir(parents=True)
            private = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}/cache"]
            run(apt, *private, "update")
            run(apt, *private, "download", package, cwd=scratch)
        for archive in Path(scratch).glob("*.deb"):
            run(dpkg, "-x", archive, folder)
    return folder / "usr" / "bin"


def from_conda_forge(package: str, folder: Path) -> Path:
    conda = tool("micromamba", "mamba", "conda")
    run(conda, "create", "--yes", "--prefix", folder, "--override-channels", "-c", "conda-forge", package)
    return folder / "bin"


def from_npm(package: str, folder: Path) -> Path:
    run(tool("npm"), "install", "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts", package)
    return folder / "node_modules" / ".bin"


# Each program's sources, best first, and what to install by hand if none works.
SERVERS: dict[str, tuple[list[tuple[Callable[[str, Path], Path], str]], str]] = {
    "etcd": (
        [(from_debian, "etcd-server"), (from_conda_forge, "etcd")],
        "etcd 3.4 or later (apt-get install etcd-server, or brew install etcd), or micromamba",
    ),
    "git-lfs": ([(from_debian, "git-lfs"), (from_conda_forge, "git-lfs")], "Git LFS 3.3 or later"),
    "rsync": ([(from_debian, "rsync"), (from_conda_forge, "rsync")], "rsync 3.2 or later"),
    "minio": ([(from_conda_forge, "minio-server")], "MinIO's server as `minio`, or micromamba"),
    "azurite-blob": ([(from_npm, "azurite@3.35")], "Node.js 20 or later with npm, or Azurite 3.35"),
}


def install(name: str) -> Path:
    sources, advice = SERVERS[name]
    folder, failures = HOME / name, ""
    print(f"installing {name} into {HOME}", flush=True)
    for source, package in sources:
        shutil.rmtree(folder, ignore_errors=True)
        try:
            program = source(package, folder) / name
            run(program, "--version")
            return program
        except (Failed, OSError) as failure:
            failures += f"\n  {package}: {failure}"
    raise Failed(f"cannot install {name}:{failures}\nPut on PATH {advice}; then run `make servers` again.")


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SERVERS):
        sys.exit(f"no such server: {', '.join(sorted(unknown))}; choose from {', '.join(SERVERS)}")
    BIN.mkdir(parents=True, exist_ok=True)
    status = 0
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in names:
            link = BIN / name
            if link.exists():  # The link is made last, so an interrupted installation starts again.
                continue
            link.unlink(missing_ok=True)
            try:
                link.symlink_to(os.path.abspath(shutil.which(name) or install(name)))
            except Failed as failure:
                print(failure, file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SERVERS)))
