"""Choose and describe the commits of a log."""

import heapq
from collections.abc import AsyncGenerator, Sequence, Set
from contextlib import aclosing

from ravenna.git import mailmap
from ravenna.git.commits import CommitText, Person, subject_of
from ravenna.git.mailmap import Mailmap
from ravenna.git.pathspecs import Pathspec
from ravenna.proto import contents_pb2 as api
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.units import MIB

# The start of a plain log is walked in process, which unlike git needs no whole pack on disk.
WALKED_IN_PROCESS_MAX = 2048
_GIT_SKIP_MAX = 2**31 - 1  # Git takes `--skip` as a C int.
_MAILMAP_BYTES_MAX = 4 * MIB
_MAILMAP_WEIGHT = 8  # of parsing, for each byte


async def select_commits(
    git: GitQueries,
    *,
    tip: bytes,
    excluded: Sequence[bytes],
    paths: Sequence[Pathspec],
    first_parent: bool,
    filters: Sequence[str],
    among: Set[bytes] | None,
    skip: int,
) -> AsyncGenerator[bytes, None]:
    """Yield what `git log TIP --not EXCLUDED -- PATHS` lists, less the first `skip` commits.

    `filters` are further options for git. If `among` is given, only those commits count.
    """
    options = list(filters)
    if first_parent:
        options.append("--first-parent")
    if among is None:
        options.append(f"--skip={min(skip, _GIT_SKIP_MAX)}")
    elif not among:
        return

    found_count = 0
    async with aclosing(git.log(tip, excluded, options, paths)) as oids:
        async for oid in oids:
            if among is None:
                yield oid
            elif oid in among:
                found_count += 1
                if found_count > skip:
                    yield oid
                if found_count == len(among):
                    return


async def walk_by_date(objects: ObjectGraph, tip: bytes, first_parent: bool, count: int) -> list[bytes]:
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


async def read_mailmap(objects: ObjectGraph, default_tip: bytes) -> Mailmap:
    """Return the .mailmap of the default branch, which git applies to the log of any revision."""
    content = b""
    if default_tip:
        content = await objects.root_file(
            await objects.tree_of(default_tip), mailmap.FILE_NAME, _MAILMAP_BYTES_MAX
        )
    return await objects.compute(_MAILMAP_WEIGHT * len(content), Mailmap, content)


async def describe_commit(objects: ObjectGraph, oid: bytes, people: Mailmap, bytes_max: int) -> api.Commit:
    """Describe a commit for the API. Its message, author and committer are each cut at `bytes_max`."""
    commit = await objects.commit(oid)
    text = await objects.commit_text(oid)
    message = text.message[:bytes_max]
    return api.Commit(
        oid=oid.hex(),
        tree=commit.tree.hex(),
        parents=map(bytes.hex, commit.parents),
        author=_describe_person(text, b"author", people, bytes_max),
        committer=_describe_person(text, b"committer", people, bytes_max),
        message=_decode(message),
        subject=_decode(subject_of(message)),
        truncated=len(text.message) > bytes_max,
    )


def _describe_person(text: CommitText, field_name: bytes, people: Mailmap, bytes_max: int) -> api.Person:
    name, email, time = people.resolve(Person.parse(text.field(field_name)[:bytes_max]))
    return api.Person(
        name=_decode(name[:bytes_max]),
        email=_decode(email[:bytes_max]),
        time=time.isoformat() if time else "",
    )


def _decode(text: bytes) -> str:
    """Decode text from a commit, which need not be UTF-8."""
    return text.decode(errors="backslashreplace")
