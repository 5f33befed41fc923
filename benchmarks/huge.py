"""The recipe about one very large repository."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.servers import GIT_ENV, Ravenna, git, timed_git

_NAME, _CHANGED = "bench/huge", 20


def _generate(path: Path, files: int, objects: int) -> None:
    """Folders of 50 files, and then commits that each rewrite 20 files of one. An old version has 2.3 KB of
    random bytes, and a file's last has 300, so that a checkout stays small."""
    git("init", "-q", "--bare", "-b", "main", path)
    randomness = random.Random(1)
    batches = [range(at, at + 1000) for at in range(0, files, 1000)]
    for _ in range((objects - files * 51 // 50) // (_CHANGED + 4)):
        first = randomness.randrange(files // 50) * 50
        batches.append(randomness.sample(range(first, first + 50), _CHANGED))
    last = {file: number for number, batch in enumerate(batches) for file in batch}
    command = ["git", "-C", path, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=GIT_ENV) as importer:
        for number, batch in enumerate(batches):
            importer.stdin.write(
                b"commit refs/heads/main\ncommitter A <a@a.invalid> %d +0000\ndata 0\n" % (10**9 + number)
            )
            for file in batch:
                data = randomness.randbytes(300 if last[file] == number else 2300)
                name = b"d%d/e%d/f%d" % (file // 2500, file // 50 % 50, file % 50)
                importer.stdin.write(b"M 644 inline %s\ndata %d\n%s\n" % (name, len(data), data))


@contextmanager
def _measured(label: str, ours: Ravenna) -> Iterator[None]:
    """Memory is that of the server and all its children, less the files that they have mapped."""

    def watch() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error, OSError):
                memories = [p.memory_info() for p in (server, *server.children(True))]
                files = {(s := path.stat()).st_ino: s.st_size for path in ours.data.rglob("*")}
                now = memories[0].rss, sum(each.rss - each.shared for each in memories), sum(files.values())
                peaks[:] = map(max, peaks, now)

    server, done, peaks, started = (
        psutil.Process(ours.process.pid),
        threading.Event(),
        [0] * 3,
        time.monotonic(),
    )
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield
    done.set()
    watcher.join()
    sizes = "server {:.0f} MB, with its children {:.0f} MB; disk {:.0f} MB".format(*(p / 1e6 for p in peaks))
    print(f"{label}: {time.monotonic() - started:.0f} s; at most: {sizes}", flush=True)


@click.command()
@click.option("--objects", default=1_000_000)
@click.option("--files", default=200_000)
@click.option("--clones", default=50)
@click.pass_obj
def huge(folder: Path, objects: int, files: int, clones: int) -> None:
    """A million objects, 200,000 files and 2 GB: an import, small pushes, a collection, and clones."""

    def small_push(name: str) -> float:
        (work := folder / name).joinpath("new").write_bytes(os.urandom(1024))
        blob = git("-C", work, "hash-object", "-w", "new").strip()
        tree = git("-C", work, "ls-tree", "HEAD").splitlines()
        rows = [
            *(row for row in tree if not row.endswith("\tnew")),
            f"100644 blob {blob}\tnew",
        ]
        made = subprocess.check_output(
            ["git", "-C", work, "mktree"], input="\n".join(rows), text=True
        ).strip()
        git(
            "-C",
            work,
            "update-ref",
            "HEAD",
            git("-C", work, "commit-tree", "-p", "HEAD", "-m", "small", made).strip(),
        )
        return timed_git("-C", work, "push", "-q", ours.url(name), "HEAD:refs/heads/small") * 1000

    _generate(source := folder / "source", files, objects)
    print(" ".join(git("-C", source, "count-objects", "-vH").split()), flush=True)
    with Ravenna(folder) as ours:
        with _measured("import", ours):
            _, megabytes = ours.measured(
                "mirror", "sync", _NAME, str(source), "--cache", str(folder / "cache")
            )
        print(f"the command and its git: {megabytes:.0f} MB, with mapped files")
        for path in source, folder / "cache":
            shutil.rmtree(path)
        git("clone", "-q", "--bare", "--depth=1", ours.url("huge"), folder / "huge")
        git("init", "-q", folder / "empty")
        git("-C", folder / "empty", "commit", "-qm", "first", "--allow-empty")
        with _measured("200 small pushes", ours):
            times = [(small_push("huge"), small_push("empty")) for _ in range(100)]
        large, small = map(median, zip(*times, strict=True))
        print(
            f"median {large:.1f} ms, in an empty repository {small:.1f} ms: "
            f"{large / small:.2f}; first {times[0][0]:.0f} ms"
        )
        with _measured("collection", ours):
            print(json.loads(ours.command("gc", _NAME, "--retain", "0s", "--now", "--json")))
        ours.restart_cold()
        with (
            _measured(f"{clones} depth-1 clones from a cold replica", ours),
            ThreadPoolExecutor(clones) as pool,
        ):
            paths = [folder / f"clone{n}" for n in range(clones)]
            list(
                pool.map(
                    lambda path: git("clone", "-q", "--no-checkout", "--depth=1", ours.url("huge"), path),
                    paths,
                )
            )
        if git("-C", paths[-1], "ls-tree", "-r", "HEAD").count("\n") != files:
            sys.exit("a clone lacks files")
        print(
            f"the server's CPU since its start: {sum(psutil.Process(ours.process.pid).cpu_times()[:4]):.0f} s"
        )
