"""Fill a page of a blame: git finds each line's commit, and the commits are described as in a log."""

from collections.abc import Sequence

from ravenna.git.mailmap import Mailmap
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page
from ravenna.replica.api.read import log
from ravenna.replica.graph.objects import ObjectGraph


def lines_for_page(wanted: range, total_lines: int, page: Page) -> range:
    """Return the lines to ask git about, which refuses any past the file's end.

    One more than the page holds shows whether another page follows.
    """
    start = wanted.start + page.start.skip
    return range(start, min(wanted.stop, total_lines + 1, start + page.size + 1))


async def fill_page(
    lines: Sequence[api.BlameLine], objects: ObjectGraph, people: Mailmap, page: Page, text_bytes_max: int
) -> api.BlamePage:
    """Return the lines that fit the page, with their commits, whose texts are cut at `text_bytes_max`."""
    response = api.BlamePage()
    described = set()
    for line in lines:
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
