"""The recipes about moving data in and out: an import, a large LFS file, and an rsync mirror."""

import hashlib
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import click

from benchmarks.servers import Ravenna, git, stock_git, timed_git
from tests.support.clouds import Azurite, Minio
from tests.support.programs import program
from tests.support.rsyncd import Rsyncd


@click.command("import")
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=3)
@click.pass_obj
def import_(folder: Path, repository: Path, rounds: int) -> None:
    """Import a real REPOSITORY from stock Git, beside a mirror clone and a push to stock Git."""
    ratios = []
    with Ravenna(folder) as ours, stock_git(folder) as stock, ours.client() as client:
        source = stock.url("source")
        git("-C", repository, "push", "-q", source, "refs/heads/*", "refs/tags/*")
        for n in range(rounds):
            theirs = timed_git("clone", "-q", "--mirror", source, folder / f"clone{n}")
            theirs += timed_git("-C", folder / f"clone{n}", "push", "-q", "--mirror", stock.url(f"copy{n}"))
            sync = ("mirror", "sync", f"bench/copy{n}", source, "--cache", str(folder / "cache"))
            seconds = ours.timed(*sync)
            before = client.get_repository(f"bench/copy{n}")
            again = ours.timed(*sync)
            if git("ls-remote", "--refs", source) != git("ls-remote", "--refs", ours.url(f"copy{n}")):
                sys.exit("the refs differ")
            ratios.append(seconds / theirs)
            written = client.get_repository(f"bench/copy{n}").version - before.version
            print(f"{seconds:.1f} s, stock {theirs:.1f} s; with no change {again:.2f} s and {written} writes")
    print(f"median of {rounds} rounds: {median(ratios):.2f} times")


@click.command()
@click.option("--megabytes", default=1024)
@click.pass_obj
def lfs(folder: Path, megabytes: int) -> None:
    """Push one large LFS file and fetch it through the server, on each kind of blob store."""
    work = folder / "work"
    git("init", "-q", "-b", "main", work)
    git("-C", work, "lfs", "install", "--local")
    git("-C", work, "lfs", "track", "file")
    with (work / "file").open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(2**20))
    git("-C", work, "add", ".")
    git("-C", work, "commit", "-qm", "large")
    for label, cloud_type in ("folder", None), ("S3", Minio), ("Azure", Azurite):
        home = folder / label
        home.mkdir()
        with ExitStack() as stack:
            env = {"RAVENNA_PRESIGN": "false"}  # The file must pass through the server.
            if cloud_type:
                cloud = cloud_type(home / "cloud")
                cloud.start()
                stack.callback(cloud.stop)
                env |= {**cloud.env, "RAVENNA_BLOB": cloud.new_url()}
            ours = stack.enter_context(Ravenna(home, **env))
            pushed = timed_git("-C", work, "push", "-q", ours.url("lfs"), "main")
            started = time.perf_counter()
            git("clone", "-q", "--bare", ours.url("lfs"), home / "back")
            git("-C", home / "back", "lfs", "fetch", "origin", "main")
            fetched = time.perf_counter() - started
            [back] = home.glob("back/lfs/objects/*/*/*")
            if _digest(back) != _digest(work / "file"):
                sys.exit("the file differs")
            print(f"{label}: in {pushed:.1f} s, out {fetched:.1f} s, peak {ours.peak_megabytes():.0f} MB")


@click.command()
@click.option("--rounds", default=3)
@click.pass_obj
def rsync(folder: Path, rounds: int) -> None:
    """Mirror 50,000 files of 1 KB and thirty of 10 MB, beside rsync -a; then change a file of 200 MB."""

    def stock(target: Path) -> float:
        """Copy the upstream with plain rsync, durably, and return the seconds that it took."""
        started = time.perf_counter()
        subprocess.run([program("rsync"), "-a", f"{upstream.url}/", target], check=True)
        os.sync()
        return time.perf_counter() - started

    def sync(name: str) -> tuple[float, dict]:
        """Sync a mirror, and note its memory. Returns the seconds that it took, and its JSON output."""
        started = time.perf_counter()
        output, megabytes = ours.measured(
            "mirror", "sync", name, upstream.url, "--json", "--cache", str(folder)
        )
        peaks.append(megabytes)
        return time.perf_counter() - started, json.loads(output)

    peaks = []
    first_ratios = []
    again_ratios = []
    with closing(Rsyncd(folder / "upstream")) as upstream, Ravenna(folder) as ours, ours.client() as client:
        for n in range(50_000):
            upstream.put(f"small/{n // 500}/{n}", os.urandom(1000))
        for n in range(30):
            upstream.put(f"large/{n}", os.urandom(10**7))
        for n in range(rounds):
            name = f"bench/mirror{n}"
            os.sync()
            theirs = stock(folder / f"copy{n}")
            first, _ = sync(name)
            client.compact(name)  # Otherwise a compactor would be at it during the next measurements.
            version = client.get_repository(name).version
            theirs_again = stock(folder / f"copy{n}")
            again, _ = sync(name)
            first_ratios.append(first / theirs)
            again_ratios.append(again / (3 * theirs_again + 1))
            written = client.get_repository(name).version - version
            print(
                f"first {first:.1f} s, rsync {theirs:.1f} s; "
                f"again {again:.2f} s, rsync {theirs_again:.2f} s, {written} writes"
            )
        print(
            f"medians: first {median(first_ratios):.1f} times; "
            f"again {median(again_ratios):.2f} of 3 times rsync's plus 1 s"
        )
        content = os.urandom(200 * 10**6)
        upstream.put("huge", content)
        sync(name)
        upstream.put("huge", content[: 10**8] + b"a small change" + content[10**8 :], 1)
        took, done = sync(name)
        print(f"a small change in 200 MB: {done['received_bytes'] / len(content):.2%} of it, in {took:.1f} s")
        print(f"peak memory: the command {max(peaks):.0f} MB, the server {ours.peak_megabytes():.0f} MB")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
