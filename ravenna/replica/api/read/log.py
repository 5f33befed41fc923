"""The commits of a log."""

import heapq
from collections.abc import Sequence

from ravenna.git.commits import CommitText, Person
from ravenna.git.pathspecs import Pathspec
from ravenna.proto import contents_pb2 as api
from ravenna.replica.api.read.git_queries import Queries
from ravenna.replica.graph.objects import ObjectGraph

_WALKED_MAX = 2048


async def select(
    objects: ObjectGraph,
    queries: Queries,
    tips: Sequence[bytes],
    paths: Sequence[Pathspec],
    first_parent: bool,
    wanted: range,
) -> list[bytes]:
    """`tips` are a commit, and perhaps one to exclude. The start of a plain log needs no whole pack."""
    if len(tips) > 1 or paths or wanted.stop > _WALKED_MAX:
        flags = [
            f"--skip={min(wanted.start, 2**31 - 1)}",
            f"--max-count={len(wanted)}",
            *["--first-parent"] * first_parent,
        ]
        return await queries.oids(
            ["rev-list", *flags, tips[0].hex(), *(f"^{oid.hex()}" for oid in tips[1:])], paths
        )
    queue, seen, oids = [(0, 0, tips[0])], {tips[0]}, list[bytes]()
    while queue and len(oids) < wanted.stop:  # in the order of git: by date, and then first come
        oids.append(heapq.heappop(queue)[2])
        for parent in (await objects.commit(oids[-1])).parents[: 1 if first_parent else None]:
            if parent not in seen:
                seen.add(parent)
                heapq.heappush(queue, (-(await objects.commit(parent)).time, len(seen), parent))
    return oids[wanted.start :]


async def describe_commit(objects: ObjectGraph, oid: bytes, bytes_max: int) -> api.Commit:
    commit, text = await objects.commit(oid), await objects.text(oid)
    return api.Commit(
        oid=oid.hex(),
        tree=commit.tree.hex(),
        parents=map(bytes.hex, commit.parents),
        author=_person(text, b"author", bytes_max),
        committer=_person(text, b"committer", bytes_max),
        message=_shown(text.message[:bytes_max]),
        truncated=len(text.message) > bytes_max,
    )


def _person(text: CommitText, key: bytes, bytes_max: int) -> api.Person:
    name, email, time = Person.parse(text.field(key)[:bytes_max])
    return api.Person(name=_shown(name), email=_shown(email), time=time.isoformat() if time else "")


def _shown(text: bytes) -> str:
    return text.decode(errors="backslashreplace")
