"""A flipped bit in any cached file gives no wrong bytes, and no error that one retry does not cure."""

import http.client
import itertools
import random
import re
import tarfile
from io import BytesIO

import pytest

from ravenna.client import RavennaError
from tests.support.large_file import flip
from tests.support.server import Work, run, until

# A small repository then takes the paths of a large one: C git, prepared packs, accelerators and the disk.
LIMITS = {
    "quick_objects_max": 8,
    "read_objects_max": 60,
    "recent_packs_bytes_max": 0,
    "accelerate_objects_min": 1,
    "checked_whole_bytes_max": 65536,
    "index_memory_bytes_max": 1,
}
# With no budget, every file is treated as one that is too large to check before each use.
NO_BUDGET = {"job_rot_check_bytes_max": 0, "git_rot_check_bytes_max": 0}

# Every file that a cache may hold, by its path in the cache. A file of a new kind fails the test.
KINDS = {
    "pack": r"packs/.*\.pack",
    "index": r"packs/.*\.idx",
    "kinds": r"packs/.*\.kinds",
    "accelerator": r"packs/.*\.\d",
    "response": r"responses/.*",
    "view": r"scratch/\w+/(HEAD|config|packed-refs)",
    "link in a view": r"scratch/\w+/objects/.*",
    "prepared pack": r"scratch/\w+/prepared.*\.pack",
    "prepared index": r"scratch/\w+/prepared.*\.(idx|kinds|rev)",
    "completed pack": r"scratch/(\w+)/\1-0\.pack",
    "completed index": r"scratch/(\w+)/\1-0\.(idx|kinds)",
}
LARGE = random.Random(0).randbytes(1_300_000)  # A response that holds it is sent in more than one piece.


class Failed(Exception):
    """A read has ended in an error that its client can see."""


class Clients:
    """Reads one repository in every way, and compares each result with what the pusher has."""

    def __init__(self, server, name, work, folder):
        self.server = server
        self.name = name
        self.work = work
        self.folder = folder
        self.numbers = itertools.count(10**9)
        self.lines = [f"line {number} of a file that is pushed as a delta\n" for number in range(100)]

    def push(self):
        """Push a thin pack, after which no cached response or view is the newest."""
        self.lines.append(f"line {next(self.numbers)}\n")
        self.tip = self.work.commit("".join(self.lines).encode(), "text")
        self.work.git("push", "-q", self.server.url(self.name), "main")
        self.commits = self.work.git("rev-list", "main").split()

    def read_all(self):
        """Make every read, and again if it fails. The second try must succeed."""
        reads = [self.clone, self.shallow_clone, self.clone_by_git, self.raw_files, self.archive, self.api]
        for read in reads:
            try:
                read()
            except (Failed, RavennaError, http.client.IncompleteRead):
                read()

    def _git(self, *arguments, cwd=None):
        done = run("git", "-c", "transfer.fsckObjects=true", *arguments, cwd=cwd, check=False)
        if done.returncode:
            raise Failed(done.stderr)

    def _clone(self, *flags):
        path = self.folder / str(next(self.numbers))
        self._git("clone", "-q", "--bare", *flags, self.server.url(self.name), path)
        return Work(path)

    def _get(self, path):
        response = self.server.request("GET", f"/{self.name}/{path}")
        if response.status >= 500:
            raise Failed(response.body)
        assert response.status == 200, response.body
        return response.body

    def clone(self):
        assert self._clone().git("rev-list", "main").split() == self.commits

    def shallow_clone(self):
        clone = self._clone("--depth=1")
        self._git("fetch", "-q", "--unshallow", "origin", "main", cwd=clone.path)
        assert clone.git("rev-list", "main").split() == self.commits

    def clone_by_git(self):
        clone = self._clone(f"--shallow-since=@{next(self.numbers)} +0000")
        assert clone.git("rev-list", "main").split() == self.commits

    def raw_files(self):
        assert self._get("raw/main/large") == LARGE
        assert self._get("raw/main/text") == "".join(self.lines).encode()

    def archive(self):
        with tarfile.open(fileobj=BytesIO(self._get("archive/main.tar.gz"))) as archive:
            members = [member for member in archive if member.isfile()]
            files = {member.name.rpartition("/")[2]: archive.extractfile(member).read() for member in members}
        assert files == {path.name: path.read_bytes() for path in self.work.path.iterdir() if path.is_file()}

    def api(self):
        client = self.server.client
        assert [commit.oid for commit in client.log(self.name, "main")] == self.commits
        assert {match.path for match in client.grep(self.name, "pushed as", "main")} == {"text"}
        assert [file.path for file in client.diff(self.name, self.commits[-1], "main")] == ["text"]


def cached_files(server):
    """Return the files in a server's cache, by their kinds."""
    files = {}
    for path in sorted(path for depth in (2, 3, 5) for path in server.files("cache/*" + "/*" * depth)):
        inside = path.relative_to(server.data / "cache").as_posix().partition("/")[2]
        if path.is_file() and "/" in inside:
            [kind] = [kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, inside)] or [inside]
            files.setdefault(kind, {})[path] = None
    return files


@pytest.mark.parametrize("budget", [{}, NO_BUDGET], ids=["small files", "large files"])
def test_a_flipped_bit_in_each_kind_of_cached_file_is_cured(start_server, name, work, tmp_path, budget):
    server = start_server(limits=LIMITS | budget)
    for number in range(80):
        (work.path / f"file{number}").write_text(f"content {number}\n")
    work.git("add", ".")
    work.commit(LARGE, "large")
    clients = Clients(server, name, work, tmp_path)
    clients.push()
    server.cli("gc", name, "--now")
    clients.push()
    clients.read_all()
    # A run of git may outlast its request by a moment, and with it its trace.
    until(lambda: not server.files("cache/*/scratch/*/trace-*"))
    assert cached_files(server).keys() == KINDS.keys()

    chance = random.Random(1)
    for kind in KINDS:
        if kind == "link in a view":  # It is the same file as the one that it links to.
            continue
        for path in cached_files(server)[kind]:
            try:
                flip(path, chance.randrange(path.stat().st_size), 1 << chance.randrange(8))
            except FileNotFoundError:  # It was on its way out.
                continue
        if kind.startswith("prepared"):
            clients.push()  # Otherwise the cached response would spare it.
        clients.read_all()
        if kind in ("pack", "index", "kinds"):
            clients.push()  # This builds on the damaged files.
            clients.read_all()
    assert [line for line in server.logs() if line["event"] == "a cached file was damaged"]
    assert server.metric("ravenna_damaged_packs_total") == 0
