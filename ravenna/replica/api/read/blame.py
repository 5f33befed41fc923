"""Fill a page of a blame: git finds each line's commit, and the commits are described as in a log."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from ravenna.git.mailmap import Mailmap
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page
from ravenna.replica.api.read import log
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph

_RANGE_GROWTH = 16


async def list_lines(
    git: GitQueries, commit: bytes, path: bytes, lines: range, page: Page, skip: int
) -> AsyncGenerator[bytes, None]:
    """Yield a `BlameLine`, encoded, for each of these lines but the first `skip`. The file must have them.

    Git prints nothing until it has blamed all that it was asked for. So it is first asked for one page, and
    then for ever longer ranges.
    """
    left = lines[skip:]
    count = page.size + 1  # One more than the page holds shows whether another page follows.
    while left:
        async with aclosing(git.blame(commit, path, left[:count])) as blamed:
            async for line in blamed:
                yield line.SerializeToString()
        left = left[count:]
        count *= _RANGE_GROWTH


async def fill_page(
    lines: AsyncIterator[bytes], objects: ObjectGraph, people: Mailmap, page: Page, text_bytes_max: int
) -> api.BlamePage:
    """Return the lines that fit the page, with their commits, whose texts are cut at `text_bytes_max`."""
    response = api.BlamePage()
    described = set()
    async for encoded in lines:
        line = api.BlameLine.FromString(encoded)
        addition = api.BlamePage(lines=[line])
        if line.commit not in described:
            described.add(line.commit)
            commit = await log.describe_commit(objects, bytes.fromhex(line.commit), people, text_bytes_max)
            commit.ClearField("message")
            commit.ClearField("truncated")
            addition.commits.append(commit)
        if not page.admits(addition):
            break
        response.MergeFrom(addition)
    return response
