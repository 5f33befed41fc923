"""Limits on the calls of the API, and on the tools of MCP."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


@dataclass(frozen=True)
class ApiLimits:
    """Reading and writing through the API, with no clone."""

    # The body of any call but Commit. A larger one is refused.
    api_request_bytes_max: int = 4 * MIB
    # The items of any one list in a request, and all of a request's values. It is refused before it is
    # decoded if it has more. Most lists have a lower limit of their own.
    request_list_items_max: int = 10_000
    request_values_max: int = 500_000
    # The names that one search for repositories reads. The rest are searched in further pages.
    searched_names_max: int = 50_000
    # The items in one page. The rest come in further pages.
    page_size_max: int = 1000
    # One response. The rest comes in further pages, or for files must be streamed. gRPC's clients take 4 MiB,
    # unless they are told otherwise.
    api_response_bytes_max: int = 3 * MIB
    # The time in which one call compares many revisions. It leaves out the rest.
    compare_many_seconds: float = 5.0
    # The commits that it walks itself for one of them. Past that, C git counts.
    compare_in_process_commits_max: int = 2000
    # The paths in one read. A request with more is refused.
    request_paths_max: int = 1000
    # One file's patch in a diff. A longer one is cut, and marked as truncated.
    patch_bytes_max: int = 1 * MIB
    # A commit message. A longer one is refused in a commit, and cut in a log.
    message_bytes_max: int = 64 * KIB
    # One line of a grep or a blame. A longer one is cut, and marked as truncated.
    match_bytes_max: int = 2000
    # The paths in one diff, all of which git holds in memory. A larger diff is refused.
    diff_paths_max: int = 500_000
    # A pattern for grep. A longer one is refused.
    pattern_bytes_max: int = 4 * KIB
    # The globs in one search for files, with their braces expanded. A request with more is refused.
    globs_max: int = 100
    # The paths that are tried for one page of a search for files. Past it the page ends, however short it is.
    glob_paths_max: int = 100_000
    # The search for the last commit of each entry of a directory. Those not found by then are left empty.
    last_commits_seconds: float = 1.0
    # A file to blame, which git holds in memory. A larger one is refused.
    blame_bytes_max: int = 16 * MIB
    # The commits that are checked for being a copy of one that may have landed. Newer ones are not.
    landed_candidates_max: int = 16
    # One diff, search, log, blame or merge base in C git. After that git is ended, and the call fails.
    query_seconds: float = 20.0
    # The cache of what git has listed beyond a page, compressed. One result takes at most a quarter of it.
    # A page that is not there runs git again.
    read_ahead_bytes_max: int = 128 * MIB
    # How long git may go on beyond a page other than the first, if getting to that page was quick.
    read_ahead_seconds: float = 1.0
    # The cache of repositories' states at past versions. The least recently used are dropped.
    past_states_bytes_max: int = 256 * MIB
    # The reads of past versions or old events at once. Others wait for a slot.
    past_reads_max: int = 4
    # The body of a Commit call. A larger one is refused.
    commit_request_bytes_max: int = 32 * MIB
    # The changes in one commit, or the refs in one update. A request with more is refused.
    request_changes_max: int = 10_000
    # An idempotency key. A longer one is refused.
    idempotency_key_bytes_max: int = 256
    # The keys that one repository remembers. A write with another is told when to try again.
    idempotency_keys_max: int = 3_500_000
    # The search for a ref's last change, or for what a revert names. After that the call fails.
    undo_seconds: float = 60.0
    # The forks that one replica runs at once. Others wait for a slot.
    forks_max: int = 4


@dataclass(frozen=True)
class McpLimits:
    """The tools that are served over MCP."""

    # The text or the items in one answer, as JSON. The answer says how to get the rest. Common clients refuse
    # an answer of over 25,000 tokens.
    mcp_answer_bytes_max: int = 40 * KIB
    # The changes in one call. A call with more is refused.
    mcp_changes_max: int = 200
    # How long a tool waits for a merge queue. Then it says how to ask again. Clients give up after a minute.
    mcp_wait_seconds: float = 50.0
