"""Find the commit that last changed each entry of a directory, in one walk of its history."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress

from ravenna.git.mailmap import Mailmap
from ravenna.git.pathspecs import parse_pathspec
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import from_text
from ravenna.replica.api.read import log
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph

_TEXT_BYTES_MAX = 200


async def find(
    entries: Sequence[api.TreeEntry], directory: str, tip: bytes, git: GitQueries, seconds: float
) -> list[bytes]:
    """Return the oid of a commit for each entry. It is empty if the commit was not found in time."""
    # A change counts only if it gave the entry its present oid, since a merge may have discarded others.
    wanted = {(from_text(entry.path), entry.oid) for entry in entries}
    found: dict[bytes, bytes] = {}
    paths = [parse_pathspec(f":(literal){directory}")] if directory else []
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds), aclosing(git.changes(tip, paths)) as changes:
            async for commit, path, new_oid in changes:
                if (path, new_oid) in wanted:
                    found.setdefault(path, commit)
                if len(found) == len(wanted):
                    break
    return [found.get(from_text(entry.path), b"") for entry in entries]


async def describe(commits: Sequence[bytes], objects: ObjectGraph) -> list[api.LastCommit]:
    """Describe each of the commits that `find` gave."""
    described = {b"": api.LastCommit()}
    for oid in set(commits) - {b""}:
        commit = await log.describe_commit(objects, oid, Mailmap(b""), _TEXT_BYTES_MAX)
        described[oid] = api.LastCommit(oid=commit.oid, subject=commit.subject, time=commit.committer.time)
    return [described[oid] for oid in commits]
