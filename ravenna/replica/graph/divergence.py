"""Count the commits by which two histories differ, in process."""

import asyncio
import heapq
import math
from collections import Counter

from ravenna.git.entries import TooLarge
from ravenna.replica.graph.commit_walks import CommitWalker

# Which of the two tips reach a commit.
_OURS = 1
_THEIRS = 2
_BOTH = _OURS | _THEIRS

_SLACK_COMMITS = 5  # how far the walk goes on once it seems to be over, in case dates are wrong, as git does
_STEPS_IN_A_TURN = 256  # of the event loop


async def ahead_and_behind(
    walker: CommitWalker, commit: bytes, base: bytes, steps_max: int
) -> tuple[int, int]:
    """Count as `git rev-list --count --left-right COMMIT...BASE` does. Raises `TooLarge` past `steps_max`.

    It walks both histories at once, newest commit first, and marks each commit with the tips that reach it.
    """
    marks: dict[bytes, int] = {}
    queue: list[tuple[int, int, bytes]] = []  # a heap of (negated time, order of arrival, oid)
    undecided: set[bytes] = set()  # in the queue, and reached by only one tip so far

    async def mark(oid: bytes, reached_by: int) -> None:
        earlier = marks.get(oid, 0)
        if earlier | reached_by == earlier:
            return
        marks[oid] = earlier | reached_by
        if marks[oid] == _BOTH:
            undecided.discard(oid)
        else:
            undecided.add(oid)
        heapq.heappush(queue, (-(await walker.commit(oid)).time, len(marks), oid))

    await mark(commit, _OURS)
    await mark(base, _THEIRS)
    oldest_counted_time = math.inf
    slack_left = _SLACK_COMMITS
    steps = 0
    while queue and slack_left:
        negated_time, _, oid = heapq.heappop(queue)
        undecided.discard(oid)
        if marks[oid] != _BOTH:
            oldest_counted_time = min(oldest_counted_time, -negated_time)
        for parent in (await walker.commit(oid)).parents:
            await mark(parent, marks[oid])
        # A shared commit that is no older than a counted one may yet turn out to reach it.
        is_open = undecided or -negated_time >= oldest_counted_time
        slack_left = _SLACK_COMMITS if is_open else slack_left - 1
        steps += 1
        if steps > steps_max:
            raise TooLarge
        if steps % _STEPS_IN_A_TURN == 0:  # Commits that the walker has already come with no wait.
            await asyncio.sleep(0)
    counts = Counter(marks.values())
    return counts[_OURS], counts[_THEIRS]
