"""The history that the workload `push` edits: a generated one, or a repository that the user names.

Both are Git repositories on this machine, which stock git reads and uploads. The user's is never changed.
"""

import random
import stat
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ravenna.bench import text
from ravenna.bench.connection import Connection
from ravenna.bench.deltas import Version
from ravenna.bench.edits import ROOT, Checkout, Slot
from ravenna.bench.stock_git import GitFailed, run_git
from ravenna.errors import InvalidArgument, Unavailable

_EDITED_FILE_BYTES = range(200, 200_000)
_EDITED_FILES_MAX = 2000
_OID_BYTES = 20

# The generated project has the proportions of pallets/flask: most files are two or three directories
# down, a few directories hold most of them, and the median file has 2 KB, with a long tail.
# Each row is one depth, and each number in it is how many files one directory has.
_FILES_IN_DIRECTORIES_BY_DEPTH = (
    (9,),
    (31, 23, 2, 1, 0, 0),
    (25, 19, 15, 11, 9, 8, 6, 5, 4, 3, 3, 2, 1),
    (6, 5, 4, 4, 3, 3, 2, 2, 2, 1, 1),
    (5, 4, 2, 1, 1),
    (4, 3, 2, 1),
)
_LOG_SIZE_MEAN = 7.7
_LOG_SIZE_DEVIATION = 1.5
_COMMITS = 200


@dataclass(frozen=True)
class Project:
    """A commit of a repository on this machine."""

    path: Path
    commit: str

    def upload(self, url: str, ref: str) -> None:
        """Push the commit and its history to a ref of the repository at `url`, or raise `Unavailable`."""
        connection = Connection(url)
        # The repository's own hooks and settings must not send anything else, or anywhere else.
        only_this = "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"
        refspec = f"{self.commit}:{ref}"
        try:
            run_git(self.path, "push", "-q", *only_this, connection.bare_url, refspec, login=connection.login)
        except GitFailed as failure:
            raise Unavailable(f"cannot push the history to {connection.bare_url}: {failure}") from None


def open_project(path: Path) -> Project:
    """Take the HEAD of a repository, which may be bare. `InvalidArgument` says why one cannot be used."""
    try:
        facts = run_git(path, "rev-parse", "--show-object-format", "--is-shallow-repository")
        settings = run_git(path, "config", "--list", "--name-only").split()
    except GitFailed as failure:
        raise InvalidArgument(f"{path} cannot be read as a Git repository: {failure}") from None
    object_format, is_shallow = facts.decode().split()
    if object_format != "sha1":
        raise InvalidArgument(f"{path} has {object_format} ids, and the load needs a SHA-1 repository")
    if is_shallow == "true":
        raise InvalidArgument(f"{path} is shallow, and cannot be pushed; run `git fetch --unshallow` in it")
    if any(name.endswith((b".promisor", b".partialclone")) for name in settings):
        raise InvalidArgument(f"{path} is a partial clone, and may lack files; clone it with no --filter")
    try:
        commit = run_git(path, "rev-parse", "--verify", "HEAD^{commit}").decode().strip()
    except GitFailed:
        raise InvalidArgument(f"{path} has no commit at HEAD; give a repository with some history") from None

    project = Project(path.absolute(), commit)
    try:
        files = check_out(project).files
    except GitFailed as failure:
        raise InvalidArgument(f"the files of {path} cannot be read: {failure}") from None
    if not files:
        raise InvalidArgument(f"the HEAD of {path} has no text file of 200 bytes to 200 KB to edit")
    return project


def generate_project(path: Path) -> Project:
    """Make a bare repository at a new path. It always has the same history."""
    path.mkdir()
    run_git(path, "init", "-q", "--bare", "--template=", "--initial-branch=main")
    run_git(path, "fast-import", "--quiet", stdin=_generated_history())
    return open_project(path)


@cache
def check_out(project: Project) -> Checkout:
    """Read the files that agents may edit. Of a large repository, it takes a sample."""
    oids, candidates = _list_tree(project)
    sample = random.Random(0).sample(candidates, min(len(candidates), _EDITED_FILES_MAX))
    wanted = {ROOT}  # the sample, and every directory above it
    for path in sample:
        while path not in wanted:
            wanted.add(path)
            path = _directory_of(path)
    versions = _read_objects(project.path, {path: oids[path] for path in wanted})

    slots: dict[bytes, Slot] = {}
    for directory, tree in versions.items():
        if directory == ROOT or directory.endswith(b"/"):
            slots |= _slots_in(directory, tree.content)
    text_files = [path for path in sample if b"\0" not in versions[path].content]
    return Checkout(project.commit, text_files, versions, slots)


def _list_tree(project: Project) -> tuple[dict[bytes, bytes], list[bytes]]:
    """The oids, by path, of every directory and of the files of a size to edit; and those files' paths."""
    oids = {ROOT: f"{project.commit}^{{tree}}".encode()}  # `git cat-file` takes that as it does a hex oid.
    files = []
    rows = run_git(project.path, "ls-tree", "-rtlz", "--full-tree", project.commit)
    for row in rows.split(b"\0")[:-1]:
        details, _, path = row.partition(b"\t")
        mode, object_type, oid, size = details.split()
        if object_type == b"tree":
            oids[path + b"/"] = oid
        elif mode.startswith(b"100") and size.isdigit() and int(size) in _EDITED_FILE_BYTES:
            oids[path] = oid
            files.append(path)
    return oids, files


def _directory_of(path: bytes) -> bytes:
    """The parent of a file or a directory, with its final slash."""
    return path[: path.rfind(b"/", 0, -1) + 1]


def _read_objects(repository: Path, oids: dict[bytes, bytes]) -> dict[bytes, Version]:
    """Read objects with one `git cat-file`. Both the oids and the result are by path."""
    output = run_git(repository, "cat-file", "--batch", stdin=b"\n".join(oids.values()) + b"\n")
    versions = {}
    at = 0
    for path in oids:
        start = output.index(b"\n", at) + 1
        oid, _, size = output[at:start].split()
        end = start + int(size)
        versions[path] = Version(bytes.fromhex(oid.decode()), output[start:end])
        at = end + 1
    return versions


def _slots_in(directory: bytes, tree: bytes) -> dict[bytes, Slot]:
    """Parse a tree, to find where it holds the oid of each child."""
    slots = {}
    at = 0
    while at < len(tree):
        name_end = tree.index(b"\0", at)
        mode, _, name = tree[at:name_end].partition(b" ")
        suffix = b"/" if int(mode, 8) == stat.S_IFDIR else b""
        slots[directory + name + suffix] = Slot(directory, name_end + 1)
        at = name_end + 1 + _OID_BYTES
    return slots


def _generated_history() -> bytes:
    """A stream for `git fast-import`: a commit that adds every file, and then commits that edit a few."""
    randomness = random.Random("project")
    files = _generated_files(randomness)
    changed = list(files)
    stream = []
    for serial in range(_COMMITS):
        stream.append(b"commit refs/heads/main\n")
        stream.append(b"committer Bench <bench@ravenna.invalid> %d +0000\n" % (1_600_000_000 + serial))
        stream.append(b"data <<END\nchange %d\nEND\n" % serial)
        for path in changed:
            stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (path, len(files[path]), files[path]))
        changed = randomness.sample(list(files), randomness.randint(1, 3))
        for path in changed:
            start, end, lines = text.replace_lines(randomness, files[path])
            files[path] = files[path][:start] + lines + files[path][end:]
    return b"".join(stream)


def _generated_files(randomness: random.Random) -> dict[bytes, bytes]:
    """Make up the project's files. Returns their contents by path."""
    files = {}
    parents = [""]
    for depth, counts in enumerate(_FILES_IN_DIRECTORIES_BY_DEPTH):
        directories = []
        for number, count in enumerate(counts):
            [name] = text.words(randomness, 1)
            directory = f"{randomness.choice(parents)}{name}{number}/" if depth else ""
            directories.append(directory)
            for serial, name in enumerate(text.words(randomness, count)):
                size_bytes = int(randomness.lognormvariate(_LOG_SIZE_MEAN, _LOG_SIZE_DEVIATION))
                path = f"{directory}{name}_{serial}.py".encode()
                files[path] = text.source_file(randomness, size_bytes + 1)  # never empty
        parents = directories
    return files
