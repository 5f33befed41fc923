"""The recipe about one very large repository."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.servers import GIT_ENV, Ravenna, cpu_seconds, git, timed_git

_NAME = "bench/huge"
_FILES_PER_DIRECTORY = 50
_FILES_PER_EDIT = 20
_OBJECTS_PER_EDIT = _FILES_PER_EDIT + 4  # with three trees and the commit


def _generate(path: Path, files: int, objects: int) -> None:
    """Make a bare repository with so many files, and about so many objects.

    After the files are added, each commit rewrites some in one directory. An old version of a file has 2.3
    KB of random bytes, and its last has 300, so that a checkout stays small.
    """
    git("init", "-q", "--bare", "-b", "main", path)
    randomness = random.Random(1)
    # For each commit, the numbers of the files that it writes. The first commits add them all.
    batches: list[Sequence[int]] = [range(at, at + 1000) for at in range(0, files, 1000)]
    directories = files // _FILES_PER_DIRECTORY
    for _ in range((objects - files - directories) // _OBJECTS_PER_EDIT):
        first = randomness.randrange(directories) * _FILES_PER_DIRECTORY
        batches.append(randomness.sample(range(first, first + _FILES_PER_DIRECTORY), _FILES_PER_EDIT))
    last_commit_of = {file: number for number, batch in enumerate(batches) for file in batch}
    command = ["git", "-C", path, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=GIT_ENV) as importer:
        for number, batch in enumerate(batches):
            importer.stdin.write(
                b"commit refs/heads/main\ncommitter A <a@a.invalid> %d +0000\ndata 0\n" % (10**9 + number)
            )
            for file in batch:
                data = randomness.randbytes(300 if last_commit_of[file] == number else 2300)
                directory, file_number = divmod(file, _FILES_PER_DIRECTORY)
                name = b"d%d/e%d/f%d" % (*divmod(directory, 50), file_number)
                importer.stdin.write(b"M 644 inline %s\ndata %d\n%s\n" % (name, len(data), data))


@contextmanager
def _measured(label: str, ours: Ravenna) -> Iterator[None]:
    """Print how long the block takes, and the most memory and disk that the server uses meanwhile."""
    server = psutil.Process(ours.process.pid)
    done = threading.Event()
    peaks = [0, 0]  # as `_usage_bytes` gives them

    def watch() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error, OSError):  # A process or a file has just gone.
                peaks[:] = map(max, peaks, _usage_bytes(server, ours.data))

    # The server maps a large pack for under a second, which samples would mostly miss.
    ours.reset_peak()
    started = time.monotonic()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    yield
    done.set()
    watcher.join()
    own = ours.peak_megabytes()
    with_children, disk = (peak / 1e6 for peak in peaks)
    sizes = f"server {own:.0f} MB, with its children {with_children:.0f} MB; disk {disk:.0f} MB"
    print(f"{label}: {time.monotonic() - started:.0f} s; at most: {sizes}", flush=True)


def _usage_bytes(server: psutil.Process, data: Path) -> tuple[int, int]:
    """The resident memory of the server and all its children, less mapped files; and its disk."""
    memories = [process.memory_info() for process in (server, *server.children(recursive=True))]
    statuses = (path.stat() for path in data.rglob("*"))
    sizes = {status.st_ino: status.st_size for status in statuses}  # Hard links count once.
    return sum(each.rss - each.shared for each in memories), sum(sizes.values())


def _small_push_ms(repository: Path, url: str) -> float:
    """Commit one small file, with no checkout, and return how long it takes to push."""
    (repository / "new").write_bytes(os.urandom(1024))
    blob = git("-C", repository, "hash-object", "-w", "new").strip()
    rows = [row for row in git("-C", repository, "ls-tree", "HEAD").splitlines() if not row.endswith("\tnew")]
    rows.append(f"100644 blob {blob}\tnew")
    tree = subprocess.check_output(["git", "-C", repository, "mktree"], input="\n".join(rows), text=True)
    commit = git("-C", repository, "commit-tree", "-p", "HEAD", "-m", "small", tree.strip()).strip()
    git("-C", repository, "update-ref", "HEAD", commit)
    return timed_git("-C", repository, "push", "-q", url, "HEAD:refs/heads/small") * 1000


def _compare_small_pushes(folder: Path, ours: Ravenna) -> None:
    """Time pushes to the huge repository, in turn with pushes to an empty one."""
    git("clone", "-q", "--bare", "--depth=1", ours.url("huge"), folder / "huge")
    git("init", "-q", folder / "empty")
    git("-C", folder / "empty", "commit", "-qm", "first", "--allow-empty")
    huge_ms = []
    empty_ms = []
    with _measured("200 small pushes", ours):
        for _ in range(100):
            huge_ms.append(_small_push_ms(folder / "huge", ours.url("huge")))
            empty_ms.append(_small_push_ms(folder / "empty", ours.url("empty")))
    print(
        f"median {median(huge_ms):.1f} ms, in an empty repository {median(empty_ms):.1f} ms: "
        f"{median(huge_ms) / median(empty_ms):.2f}; first {huge_ms[0]:.0f} ms"
    )


def _clone_cold(folder: Path, ours: Ravenna, clones: int, files: int) -> None:
    """Empty the server's cache, and make so many shallow clones at once."""

    def clone(path: Path) -> None:
        git("clone", "-q", "--no-checkout", "--depth=1", ours.url("huge"), path)

    paths = [folder / f"clone{n}" for n in range(clones)]
    ours.restart_cold()
    with _measured(f"{clones} depth-1 clones from a cold replica", ours), ThreadPoolExecutor(clones) as pool:
        list(pool.map(clone, paths))
    if git("-C", paths[-1], "ls-tree", "-r", "HEAD").count("\n") != files:
        sys.exit("a clone lacks files")


@click.command()
@click.option("--objects", default=1_000_000)
@click.option("--files", default=200_000)
@click.option("--clones", default=50)
@click.pass_obj
def huge(folder: Path, objects: int, files: int, clones: int) -> None:
    """A million objects, 200,000 files and 2 GB: an import, small pushes, a collection, and clones."""
    source = folder / "source"
    _generate(source, files, objects)
    print(" ".join(git("-C", source, "count-objects", "-vH").split()), flush=True)
    with Ravenna(folder) as ours:
        with _measured("import", ours):
            _, megabytes = ours.measured(
                "mirror", "sync", _NAME, str(source), "--cache", str(folder / "cache")
            )
        print(f"the command and its git: {megabytes:.0f} MB, with mapped files")
        for path in source, folder / "cache":
            shutil.rmtree(path)
        _compare_small_pushes(folder, ours)
        with _measured("collection", ours):
            print(json.loads(ours.command("gc", _NAME, "--retain", "0s", "--now", "--json")))
        _clone_cold(folder, ours, clones, files)
        print(f"the server's CPU since its start: {cpu_seconds(psutil.Process(ours.process.pid)):.0f} s")
