"""Decide which runs of the history index to use, build and merge. Pure.

Racing compactors may leave runs that overlap, and any run may be lost. So nothing is assumed of a listing.
"""

from collections.abc import Iterable, Sequence

from ravenna.refcas.history_index.runs import Run

_MERGED_RUNS_MIN = 4
_MERGED_RUNS_MAX = 16


def useful_runs(runs: Iterable[Run], floor: int) -> list[Run]:
    """Return, oldest first, the runs that cover some version after `floor` and lie within no other run."""
    useful = []
    covered = floor
    for run in sorted(runs, key=lambda run: (run.after, -run.through)):
        if run.through > covered:
            useful.append(run)
            covered = run.through
    return useful


def gaps(useful: Sequence[Run], floor: int, version: int, tail_versions_min: int) -> list[tuple[int, int]]:
    """Return the ranges (after, through) that are to be indexed. A short one at the end is left to grow."""
    found = []
    covered = floor
    for run in useful:
        if run.after > covered:
            found.append((covered, run.after))
        covered = run.through
    if version - covered >= tail_versions_min:
        found.append((covered, version))
    return found


def next_merge(useful: Sequence[Run], bytes_max: int) -> Sequence[Run]:
    """Return some runs that follow one another and are worth merging, or none."""
    for start in range(len(useful)):
        best: Sequence[Run] = ()
        for end in range(start + 2, min(start + _MERGED_RUNS_MAX, len(useful)) + 1):
            runs = useful[start:end]
            sizes = [run.size_bytes for run in runs]
            if runs[-1].after != runs[-2].through or sum(sizes) > bytes_max:
                break
            # Each merge at least doubles the run that a change is in, so it is rewritten only a few times.
            is_balanced = len(runs) >= _MERGED_RUNS_MIN and 2 * max(sizes) <= sum(sizes)
            is_last_merge = 2 * max(sizes) < bytes_max <= 2 * sum(sizes)
            if is_balanced or is_last_merge:
                best = runs
        if best:
            return best
    return ()
