"""Limits on landings, merge queues, and the search for overlaps."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


@dataclass(frozen=True)
class LandingLimits:
    """Landings, and the queue of each branch."""

    # The commits in one landing. A landing with more is refused.
    series_commits_max: int = 1000
    # The commits or landings that one revert names. More are refused. The revert of a landing of any size is
    # one commit, whose message lists this many of the landing's commits.
    reverted_commits_max: int = 64
    # The conflicting paths that a refusal names. Further ones are left out.
    conflicts_max: int = 1000
    # The first of those paths, for which a refusal also gives the details.
    detailed_conflicts_max: int = 50
    # The hunks that it gives of one file. Further ones are left out.
    file_hunks_max: int = 20
    # One side of a hunk. The rest of its lines are left out.
    hunk_side_bytes_max: int = 8 * KIB
    # The hunks of one refusal. Once they have reached this, further ones are left out.
    hunks_bytes_max: int = 128 * KIB
    # The versions of files that are compared for one refusal. A file that does not fit gets no hunks.
    compared_bytes_max: int = 16 * MIB
    # The commits that are searched for the one that a change collided with. An older one is not named.
    searched_collisions_max: int = 5000
    # The refusals whose details one replica works out at once. Others wait.
    explained_conflicts_max: int = 4
    # That wait, and then that work. After either, the refusal goes out with the details that it has.
    explain_seconds: float = 5.0
    # The conflicting files that a replica remembers having shown. The least recently used is dropped.
    shown_conflicts_max: int = 50_000
    # The landings in one batch. Others wait for the next.
    landing_batch_max: int = 256
    # The time spent working out one batch. After a slow merge, those that are ready wait for no more.
    landing_batch_seconds: float = 0.25
    # How often a landing is worked out again because its branch has moved. Then it is told to try again.
    landing_tries_max: int = 64
    # The landings that wait for one branch. Another is told to try again.
    queued_landings_max: int = 8192
    # The commits of a branch that its queue looks back on in full. Of older ones it remembers only the ids.
    mainline_commits_max: int = 50_000
    # Those ids, for one branch. Past it, C git is asked where a landing starts.
    distant_history_bytes_max: int = 32 * MIB
    # The commits of a branch that one landing reads for the first time, in search of cherry-picks. A landing
    # does not find one that lies further back, and applies its commit again.
    searched_picks_max: int = 5000
    # What that search may read of those commits' folders and files, while the queue waits.
    searched_picks_bytes_max: int = 256 * MIB
    # The changes to files that are remembered for one branch, for agents that do not fetch. Any that have
    # been dropped are worked out again.
    earlier_changes_max: int = 50_000
    # The idle branches for which all this is remembered. The one that has been idle longest is forgotten.
    mainlines_max: int = 16
    # The objects that one landing makes. A landing that needs more is refused.
    merged_bytes_max: int = 64 * MIB
    # All of one landing's runs of git. After that it is refused, and its author is told to rebase.
    merge_seconds: float = 10.0


@dataclass(frozen=True)
class QueueLimits:
    """The statuses of commits, and merge queues."""

    # The name of a check, and a status's description and link. A longer one is refused.
    check_name_bytes_max: int = 255
    status_text_bytes_max: int = 2 * KIB
    # What a check has printed. Only the end of more is kept.
    status_output_bytes_max: int = 4 * KIB
    # The changes in one branch's queue. Another is told to try again.
    queue_entries_max: int = 8192
    # The push options of a change that joins a queue. With more it is refused.
    entry_options_bytes_max: int = 4 * KIB
    # The message of a squash, which its entry also holds. A landing with a longer one is refused.
    entry_message_bytes_max: int = 16 * KIB
    # The time spent on the builds of one step. After that, those that are ready are published.
    building_seconds: float = 1.0
    # How often a queue looks at the log for what other replicas have written, and at its entries' tokens.
    queue_poll_seconds: float = 0.5
    # How often a replica looks for queues that no one is running, as after a crash.
    queue_search_seconds: float = 5.0
    # How long the catalog's note of a repository's queues outlasts their last use.
    queue_marker_seconds: float = 600.0
    # How long a push, or a stream of an entry, waits for its result. Then it is told that it is still queued.
    entry_wait_seconds: float = 24 * 3600.0
    # The same for a call with one response.
    entry_call_wait_seconds: float = 600.0
    # How long a call waits for a queue to change.
    queue_change_wait_seconds: float = 20.0


@dataclass(frozen=True)
class OverlapLimits:
    """The search for other work that touches a branch's files."""

    # The files that one branch changes. One with more is named as skipped, and cannot be asked about.
    changed_paths_max: int = 10_000
    # The overlaps in one page.
    overlaps_in_page_max: int = 200
    # The time in which one call reads branches that are new to it. It counts the rest as unread.
    scan_seconds: float = 5.0
    # The time spent finding a page's overlaps, and again on their verdicts. Then the page ends early.
    page_seconds: float = 3.0
    # The commits of a base that are searched for renames, and the paths that are remembered of them. Past
    # either, two changes that know one file by different names are not seen to overlap.
    rename_commits_max: int = 5000
    renamed_paths_max: int = 50_000
    # The bases whose history is remembered, the paths of branches, and the verdicts on pairs of them. What
    # has been unused longest is dropped, and worked out again if it is needed.
    base_indexes_max: int = 16
    footprints_bytes_max: int = 128 * MIB
    verdicts_bytes_max: int = 16 * MIB
