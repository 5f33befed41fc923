"""Choose and describe the commits of a log."""

import heapq
from collections.abc import Sequence

from ravenna.git.commits import CommitText, Person
from ravenna.git.pathspecs import Pathspec
from ravenna.proto import contents_pb2 as api
from ravenna.replica.api.read.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph

_WALKED_IN_PROCESS_MAX = 2048
_GIT_SKIP_MAX = 2**31 - 1  # Git takes `--skip` as a C int.


async def select_commits(
    objects: ObjectGraph,
    git: GitQueries,
    *,
    tip: bytes,
    excluded: Sequence[bytes],
    paths: Sequence[Pathspec],
    first_parent: bool,
    wanted: range,
) -> list[bytes]:
    """Return the commits at the `wanted` positions of what `git rev-list TIP --not EXCLUDED -- PATHS` lists.

    The start of a plain log is walked in process, which unlike git needs no whole pack on disk.
    """
    if not excluded and not paths and wanted.stop <= _WALKED_IN_PROCESS_MAX:
        commits = await _walk_by_date(objects, tip, first_parent, count=wanted.stop)
        return commits[wanted.start :]
    arguments = ["rev-list", f"--skip={min(wanted.start, _GIT_SKIP_MAX)}", f"--max-count={len(wanted)}"]
    if first_parent:
        arguments.append("--first-parent")
    arguments.append(tip.hex())
    arguments += [f"^{oid.hex()}" for oid in excluded]
    return await git.oids(arguments, paths)


async def _walk_by_date(objects: ObjectGraph, tip: bytes, first_parent: bool, count: int) -> list[bytes]:
    """Return the first commits of a log in git's order: by date, and then in the order of discovery."""
    queue = [(0, 0, tip)]  # a heap of (negated time, order of discovery, oid)
    seen = {tip}
    commits: list[bytes] = []
    while queue and len(commits) < count:
        _, _, oid = heapq.heappop(queue)
        commits.append(oid)
        parents = await objects.parents_of(oid)
        if first_parent:
            parents = parents[:1]
        for parent in parents:
            if parent not in seen:
                seen.add(parent)
                time = (await objects.commit(parent)).time
                heapq.heappush(queue, (-time, len(seen), parent))
    return commits


async def describe_commit(objects: ObjectGraph, oid: bytes, bytes_max: int) -> api.Commit:
    """Describe a commit for the API. Its message, author and committer are each cut at `bytes_max`."""
    commit = await objects.commit(oid)
    text = await objects.commit_text(oid)
    return api.Commit(
        oid=oid.hex(),
        tree=commit.tree.hex(),
        parents=map(bytes.hex, commit.parents),
        author=_describe_person(text, b"author", bytes_max),
        committer=_describe_person(text, b"committer", bytes_max),
        message=_decode(text.message[:bytes_max]),
        truncated=len(text.message) > bytes_max,
    )


def _describe_person(text: CommitText, field_name: bytes, bytes_max: int) -> api.Person:
    name, email, time = Person.parse(text.field(field_name)[:bytes_max])
    return api.Person(name=_decode(name), email=_decode(email), time=time.isoformat() if time else "")


def _decode(text: bytes) -> str:
    """Decode text from a commit, which need not be UTF-8."""
    return text.decode(errors="backslashreplace")
