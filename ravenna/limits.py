"""Every bound on a size, a queue or a wait, in groups by what they bound.

The comment above a limit says what it bounds, and what happens past it. A limit with no comment of its own
shares the one above. docs/limits.md states the ones that users can meet.

Code reads a limit through its group, as in `limits.push.pack_bytes_max`. No two limits have the same name, so
`Limits.replace` needs only that.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ravenna.units import GIB, KIB, MIB

CENTURY_SECONDS = 36525 * 86400  # the longest lifetime, retention or time to expiry


@dataclass(frozen=True)
class PushLimits:
    """What one push may bring."""

    # The pack as it is sent. A larger one is refused.
    pack_bytes_max: int = 16 * GIB
    # The objects in the pack. One with more is refused.
    pack_objects_max: int = 12_000_000
    # One blob, inflated. A push with a larger one is refused.
    file_bytes_max: int = 8 * GIB
    # One commit, tree or tag, inflated. A push with a larger one is refused.
    metadata_object_bytes_max: int = 64 * MIB
    # A delta's base, and its result. Larger is refused. Git makes no delta of a file over 512 MiB.
    delta_object_bytes_max: int = 512 * MIB
    # A delta's result may be the free bytes, plus this many times its base and the delta together. Larger is
    # refused. Git makes no delta that more than doubles its base.
    delta_growth_max: int = 8
    delta_growth_free_bytes: int = 8 * MIB
    # A chain of deltas within the pack. A longer one is refused. This is git's own maximum.
    delta_depth_max: int = 4095
    # The bases that are in memory at once while deltas are applied. A pack that needs more is refused.
    delta_bases_held_bytes_max: int = 2 * GIB
    # All of the pack's objects, inflated, may be the free bytes plus the ratio times the pack's size. A pack
    # that inflates further is refused.
    inflated_free_bytes: int = 8 * GIB
    inflated_ratio_max: int = 1000
    # The objects that the pack links to and does not hold. A pack with more is refused.
    outside_links_max: int = 1_000_000
    # The flawed objects that one repository may accept by their ids, and so that one pack may hold.
    accepted_objects_max: int = 1000
    # How deeply trees nest, however many pushes built them. Deeper is refused. This is git's own maximum.
    tree_depth_max: int = 2048
    # The stored trees that are read to measure that nesting for one push. A push that needs more is refused.
    nesting_directories_max: int = 2_000_000
    # A chain of annotated tags. A longer one is refused.
    tag_depth_max: int = 64
    # The commits walked to show that a push's updates are fast-forwards, beyond a few for each that it
    # brings. Past it, an update of a protected ref that is not yet shown to be one is refused.
    ancestry_steps_max: int = 100_000
    # The ref updates of one push, and the size of their commands. A push with more is refused.
    push_refs_max: int = 100_000
    push_commands_bytes_max: int = 32 * MIB
    # The number of push options, and their total size. A push with more is refused.
    push_options_max: int = 100
    push_options_bytes_max: int = 64 * KIB


@dataclass(frozen=True)
class CheckLimits:
    """Where a pack is checked: on the event loop (inline), else in a thread (memory), else in a helper."""

    # A pack's size, its objects, and their inflated size with their bases. Past any of these, it is checked
    # in a thread, so that it does not hold up the event loop.
    inline_pack_bytes_max: int = 128 * KIB
    inline_objects_max: int = 256
    inline_inflated_bytes_max: int = 1 * MIB
    # The same three. Past any of these, the pack goes to a file, and a helper process checks it.
    memory_pack_bytes_max: int = 1 * MIB
    memory_objects_max: int = 2048
    memory_inflated_bytes_max: int = 16 * MIB


@dataclass(frozen=True)
class WriteLimits:
    """How writes are gathered into batches, and what a replica remembers in order to check them."""

    # The large pushes that are arriving or waiting in files. Another is told to try again.
    spooled_pushes_max: int = 128
    # When a replica reads packs' indexes, it remembers the objects of this many of the newest, if each has no
    # more objects than this. Links to other objects are looked up when a push needs them.
    learned_packs_max: int = 16
    learned_pack_objects_max: int = 4096
    # How many of a large pack's oids are screened for collisions at a time. More take further rounds.
    compared_objects_max: int = 32_768
    # The contents of objects that were recently written or used as delta bases. One that has been dropped to
    # make room is read from its pack again.
    base_cache_bytes_max: int = 192 * MIB
    # The oids that a replica remembers to be present. One that has been dropped is looked up again.
    known_objects_max: int = 200_000
    # The packs and the ref updates in one batch. Once it has reached either, further writes wait for the
    # next.
    batch_bytes_max: int = 8 * MIB
    batch_refs_max: int = 4096
    # The writes that wait for a batch of one repository. Another is told to try again.
    queued_pushes_max: int = 16_384


@dataclass(frozen=True)
class FetchLimits:
    """Where a fetch's pack is made: at once (quick), else in turn (read), else by C git."""

    # The objects read for whatever reason, their inflated size, and the size of the pack. Past any of these,
    # the fetch waits its turn to be packed.
    quick_objects_max: int = 512
    quick_inflated_bytes_max: int = 4 * MIB
    quick_pack_bytes_max: int = 256 * KIB
    # All such quick packs that are kept in memory. The least recently used are dropped.
    quick_memory_bytes_max: int = 8 * MIB
    # The same three, for a fetch that is packed in process in its turn. Past any of these, C git packs it.
    read_objects_max: int = 8192
    read_inflated_bytes_max: int = 64 * MIB
    read_pack_bytes_max: int = 8 * MIB
    # One object that is read whole in process. A fetch that needs a larger one goes to C git, and the API
    # refuses to read a larger commit or tree.
    read_object_bytes_max: int = 16 * MIB
    # A fetch request that is parsed in process. A larger one is left to C git.
    parsed_fetch_bytes_max: int = 1 * MIB
    # The fetches that are being packed in turn. Others wait for a slot.
    packings_max: int = 4
    # A fetch request, inflated. A larger one is refused.
    fetch_request_bytes_max: int = 32 * MIB
    # The tips that are remembered as fetched, for each token and repository. The oldest are forgotten.
    fetched_tips_max: int = 16
    # How long a replica trusts its copy of those. After that it reads the catalog again.
    fetched_tips_trust_seconds: float = 2.0


@dataclass(frozen=True)
class ObjectReadLimits:
    """Reading stored objects in process, and the disk cache of packs."""

    # Three caches in memory: of recently read objects, of versions along chains of deltas, and of parts of
    # pack indexes. Each drops what was least recently used.
    read_memory_bytes_max: int = 64 * MIB
    waypoint_memory_bytes_max: int = 48 * MIB
    index_memory_bytes_max: int = 32 * MIB
    # The cached files that are held open. The oldest is closed.
    open_packs_max: int = 256
    # The parts of packs being read from the blob store at once. Other reads wait for a slot.
    range_reads_max: int = 64
    # What one such read is taken to cost beyond its length: the bytes that could have been downloaded in the
    # time of a request. Once the reads of a pack have cost its size, it is downloaded whole.
    range_request_bytes: int = 512 * KIB
    # How many calls of the blob store one job makes at once. The rest follow as those finish.
    downloads_max: int = 8
    # The disk cache (--cache-size). The least recently used packs are deleted, except those in use.
    cache_bytes_max: int = 20 * GIB
    # How long a cached file is trusted after it has matched its checksum. Then it is checked again.
    cache_trust_seconds: float = 3600.0
    # Small packs that were just uploaded, and are kept in memory. The oldest are dropped.
    recent_packs_bytes_max: int = 16 * MIB
    # The memory that stands in for the cache while the disk is full. A read that needs more fails.
    full_disk_memory_bytes_max: int = 256 * MIB
    # How much of the cached files that a job uses is checked for rot first, and the same for a run of C git.
    job_rot_check_bytes_max: int = 2 * MIB
    git_rot_check_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class ResponseCacheLimits:
    """The cached responses to fetches, and the prepared packs from which clones are made."""

    # The part of the disk cache that responses may take, and their number. Past either, the least recently
    # used are deleted.
    response_cache_share: float = 0.25
    responses_max: int = 16_384
    # What all readers of cached responses take at one time. With more readers, each reads smaller pieces.
    streamed_bytes_max: int = 32 * MIB
    # The prepared packs in all, and those for one kind of clone. Past either, the oldest are dropped.
    prepared_packs_max: int = 256
    prepared_packs_alike_max: int = 4
    # How long a clone waits for a pack that another is preparing. After that it goes ahead by itself.
    prepared_wait_seconds: float = 30.0
    # The indexes of all prepared packs. Past it, the oldest packs are dropped.
    prepared_index_bytes_max: int = 128 * MIB
    # One repository's responses in the blob store. Any beyond that are deleted.
    shared_responses_max: int = 16
    # How often a replica uploads one for a repository. Further ones stay on its own disk.
    shared_responses_per_minute: int = 4
    # How long a replica that has every pack waits for one. After that it makes the response itself.
    shared_response_wait_seconds: float = 0.25
    # How long one stays in the blob store. After that the sweep deletes it.
    shared_response_seconds: float = 86400.0


@dataclass(frozen=True)
class HttpLimits:
    """One HTTP request, and the connection that it comes on."""

    # A gzip body may inflate to the free bytes plus the ratio times its size. Past that it is refused.
    gzip_free_bytes: int = 32 * MIB
    gzip_ratio_max: int = 20
    # The request line with its headers, a chunk's size line, or the trailers. Larger is refused.
    request_head_bytes_max: int = 64 * KIB
    # The headers of one request. More are refused with 431.
    request_headers_max: int = 100
    # What has arrived and has not been handled. Past it, the socket is not read until the handler catches up.
    unread_input_bytes_max: int = 256 * KIB
    # A TLS handshake. After that the connection is closed.
    tls_handshake_seconds: float = 10.0
    # A client's silence, between requests or within one (--idle-timeout). After that the connection is
    # closed.
    client_idle_seconds: float = 30.0
    # The same, after many push commands, while git is making its pack.
    client_packing_seconds: float = 1800.0
    # How long a client may leave a response unread. After that the connection is reset.
    client_reading_seconds: float = 120.0
    # The average rate of a body. A slower client is allowed less and less silence, and so is cut off.
    client_bytes_per_second_min: int = 1 * KIB
    # A pause in a body that is read only to be discarded, so that the client gets to see its refusal. After a
    # longer one, the server stops reading.
    drain_seconds: float = 10.0
    # The server's silence in a long response. After that it sends a keepalive.
    keepalive_seconds: float = 5.0
    # The open connections of the HTTP port, and those that wait in the kernel to be accepted once it has
    # that many. A low open-file limit lowers the first (`services/node/open_files.py`).
    connections_max: int = 16_384
    waiting_connections_max: int = 16_384
    # While others wait to be accepted, how long a connection may wait for its client: without a token, and
    # with one. After that it is closed.
    crowded_anonymous_seconds: float = 5.0
    crowded_idle_seconds: float = 5.0
    # While others wait, a connection that is older than this is closed after its next response.
    crowded_turn_seconds: float = 5.0
    # The open connections of the gRPC port, and its open calls. Further ones are refused.
    grpc_connections_max: int = 16_384
    grpc_calls_max: int = 16_384
    # The connections accepted in one turn of the event loop. The rest wait for the next.
    accepts_per_turn_max: int = 256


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


@dataclass(frozen=True)
class BrowsingLimits:
    """The console's pages for reading code."""

    # A file or an image that a page reads. A larger one can only be downloaded.
    browsed_file_bytes_max: int = 16 * MIB
    # What one page shows of a file, a directory, a search, and each of branches and tags. The rest comes in
    # further pages, except that a longer line is cut.
    shown_bytes_max: int = 512 * KIB
    shown_lines_max: int = 5000
    shown_entries_max: int = 500
    shown_matches_max: int = 200
    shown_refs_max: int = 50
    # The cells of a CSV file that is shown as a table. One with more is shown as text.
    shown_cells_max: int = 20_000
    # The search for the commit that last changed a path. After that the page does without it.
    path_log_seconds: float = 3.0


@dataclass(frozen=True)
class RenderLimits:
    """Highlighting and Markdown in the console. Past any of these but the last two, text is shown plain."""

    # One text, and the HTML that is made of it.
    render_characters_max: int = 512 * KIB
    rendered_characters_max: int = 4 * MIB
    # The processor time for one text.
    render_cpu_seconds: float = 2.0
    # How long a page waits for all of its texts, in the queue and in the helper.
    render_wait_seconds: float = 8.0
    # The pages that wait for the helper.
    render_queue_max: int = 32
    # How long the helper stays with nothing to do. After that it ends, until it is needed again.
    render_idle_seconds: float = 60.0
    # The cache of what was rendered. The least recently used is dropped.
    render_cache_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class DiffPageLimits:
    """The console's pages of commits and diffs."""

    # The commits in one page of the log, and the files in one page of a diff. The rest come in further pages.
    log_page_commits_max: int = 50
    diff_page_files_max: int = 100
    # The lines of the patches in one page, their size, and the size of their paths. Further files fold. A
    # file that is opened by itself comes in parts of this many lines.
    diff_page_lines_max: int = 3000
    diff_page_bytes_max: int = 512 * KIB
    diff_page_path_bytes_max: int = 64 * KIB
    # The changed lines of one file, and the size of its patch. A larger one folds.
    unfolded_lines_max: int = 500
    unfolded_bytes_max: int = 100 * KIB
    # The files that are highlighted from their first line. In further ones, each hunk is taken by itself.
    diff_page_context_bytes_max: int = 192 * KIB
    # The commits and the overlaps that a comparison lists. It links to the rest.
    compared_commits_max: int = 25
    compared_overlaps_max: int = 10
    # How long a comparison waits for its overlaps. After that it is shown with a link that waits in full.
    overlaps_wait_seconds: float = 3.0


@dataclass(frozen=True)
class ReachabilityLimits:
    """Finding what the refs reach."""

    # The commits that one check reads in process. Past it, C git is asked.
    reach_walk_commits_max: int = 2048
    # The runs of C git that list what refs reach, for all repositories at once. Others wait for a slot.
    reach_listings_max: int = 2
    # The lists that are kept. The least recently used are dropped.
    reach_memory_bytes_max: int = 256 * MIB
    # How long an outsider may fetch the tips that it was shown. After that a ref must still reach them.
    advertised_tips_seconds: float = 60.0
    # The log that is read to find such tips once they have been replaced. Past it, the search stops.
    advertised_tips_log_bytes_max: int = 16 * MIB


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


@dataclass(frozen=True)
class LfsLimits:
    """Git LFS."""

    # One object. A larger one is refused.
    lfs_object_bytes_max: int = 32 * GIB
    # The objects in one batch request. A request with more is refused.
    lfs_batch_objects_max: int = 1000
    # The uploads, and the downloads, that one frontend runs at once. Others wait for a slot.
    lfs_uploads_max: int = 32
    lfs_downloads_max: int = 64
    # That wait, for Git LFS, which hangs up after 30 silent seconds. Then it is told to try again.
    lfs_slot_wait_seconds: float = 20.0
    # When it is to try again. It does so eight times, so it keeps trying for about seven minutes.
    lfs_retry_seconds: int = 30
    # How long a count of a repository's LFS bytes serves for its quota. After that they are counted again.
    lfs_usage_trust_seconds: float = 30.0
    # The time for a push to follow its uploads, however short the retention. After that, an object that
    # nothing points to may be erased.
    lfs_grace_seconds: float = 43200.0
    # How long a signed download URL works. After that the store refuses it. 0 turns them off (--no-presign).
    signed_url_seconds: int = 600


@dataclass(frozen=True)
class ChecksumLimits:
    """The checked reads of large files."""

    # A file that is read whole and checked before it is sent. A larger one is checked block by block.
    checked_whole_bytes_max: int = 2 * MIB
    # A Git file this large gets its block checksums when it is pushed, and a smaller one at its first read.
    checksums_on_push_bytes_min: int = 8 * MIB
    # The files whose checksums are being made at once. Others wait for a slot.
    checksum_jobs_max: int = 4
    # The checksums that are kept in memory. The least recently used are dropped.
    checksum_memory_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class FileLimits:
    """Files, listings and archives over HTTP."""

    # A file whose content a replica sends along with its description. A larger one is streamed separately.
    inline_file_bytes_max: int = 256 * KIB
    # A text file is read to see whether it is UTF-8 only if it is smaller than this. Others get no charset.
    charset_checked_below_bytes: int = 8 * MIB
    # The cache of directories that have been read. The least recently used are dropped.
    directory_memory_bytes_max: int = 128 * MIB
    # The symlinks on the way to one file, as in Linux. More are reported as a loop.
    symlinks_max: int = 40
    # One archive's entries, their content, and all their paths, which a zip keeps in memory. An archive that
    # would pass any of these is refused.
    archive_entries_max: int = 500_000
    archive_bytes_max: int = 16 * GIB
    archive_path_bytes_max: int = 64 * MIB
    # A file of an archive whose attributes change its content, which is done in memory. An archive with a
    # larger one is refused.
    converted_file_bytes_max: int = 32 * MIB
    # The different placeholders of export-subst in one archive, each of which is a run of git, and all that
    # they expand to. An archive with more is refused.
    placeholders_max: int = 100
    expansions_bytes_max: int = 4 * MIB
    # The archives that one replica makes at once. Others wait for a slot.
    archives_max: int = 4


@dataclass(frozen=True)
class EventLimits:
    """Watching refs, and reading their history."""

    # How long a wait for new records lasts. Then the log is checked, since another sequencer may have
    # appended.
    log_wait_seconds: float = 1.0
    # The recent changes of a repository that are kept for its subscribers. A subscriber that is further
    # behind reads the log.
    feed_bytes_max: int = 1 * MIB
    # The pause between two reads of new changes is the first of these, or the second for each subscriber if
    # that is more. Changes that come meanwhile go out together.
    feed_pause_seconds: float = 0.01
    feed_pause_seconds_per_subscriber: float = 0.0005
    # The cache of old events, for all subscribers that are catching up. The least recently used are dropped.
    backlog_bytes_max: int = 128 * MIB
    # The events in one message. The rest come in further messages.
    batch_events_max: int = 1000
    # The versions scanned for one page of history. Past it the page ends, however short it is.
    history_versions_max: int = 250_000
    # The history index is extended once so many versions are not in it. Fewer are quick to scan.
    indexed_versions_min: int = 1024
    # Runs of the index are merged up to this size.
    index_run_bytes_max: int = 4 * MIB


@dataclass(frozen=True)
class HookLimits:
    """Webhooks."""

    # The hooks of one repository. Another is refused.
    hooks_max: int = 20
    # One try to deliver, from resolving the name to the end of the response. After that it has failed.
    delivery_seconds: float = 10.0
    # What is read of a response. After more, the connection is closed.
    receiver_response_bytes_max: int = 64 * KIB
    # The pause after a failed try. It doubles with each, up to the second number.
    retry_first_seconds: float = 0.5
    retry_seconds_max: float = 60.0
    # The commits in one delivery, the message of one, and all their messages and paths. More is left out.
    delivery_commits_max: int = 256
    delivery_message_bytes_max: int = 64 * KIB
    delivery_text_bytes_max: int = 512 * KIB
    # The moves whose commits a replica reads at once. Others wait for a slot.
    moves_described_max: int = 16
    # How often a replica looks for hooks that are due, and how often a busy hook saves its position.
    hook_poll_seconds: float = 0.5
    hook_save_seconds: float = 1.0
    # How long a hook follows a log in which nothing happens. Then it is left to the polling.
    hook_idle_seconds: float = 30.0
    # How long the hooks of a replica that has died wait for another. It must be well over `delivery_seconds`.
    hook_lease_seconds: float = 20.0


@dataclass(frozen=True)
class NodeLimits:
    """What one node holds and runs at a time, and how long it waits."""

    # The age of the state from which a read may be served (--max-staleness). Past it, the log is checked
    # first.
    staleness_seconds_max: float = 0.0
    # Request bodies in memory, for each of the API, the router and the replica. Past it, a request is told to
    # try again.
    buffered_bytes_max: int = 512 * MIB
    # The helper processes at once. Further jobs wait for a slot.
    helpers_max: int = 4
    # The runs of C git at once, and those of them that began in the last second, since starting more at once
    # only makes each slower. Others wait for a slot.
    git_processes_max: int = 64
    git_young_processes_max: int = 4
    # A wait for a slot, wherever this file speaks of one. After that the request is told to try again.
    slot_wait_seconds: float = 600.0
    # The silence of git or of a helper. After that it is killed, and its request fails.
    subprocess_idle_seconds: float = 600.0
    # The repositories that each role holds in memory. Past it, the least recently used are closed.
    repositories_open_max: int = 2048
    # Between two rounds of closing the repositories, and dropping the tokens, that were not used meanwhile.
    repository_idle_seconds: float = 120.0
    # How long a stop waits for requests (--shutdown-timeout), which are then cancelled. It waits as long
    # again for the log to be archived.
    shutdown_seconds: float = 30.0
    # Between two rounds in which a replica catches up its open repositories, and drops their unlisted files.
    follow_seconds: float = 5.0
    # The space that is kept free for recovery, or an eighth of the disk if that is less (--disk-reserve). A
    # write that would use it is refused.
    disk_reserve_bytes_max: int = 1 * GIB
    # Between two measurements of the free space.
    disk_check_seconds: float = 1.0


@dataclass(frozen=True)
class FairnessLimits:
    """How requests are admitted, so that repositories and tokens get fair shares."""

    # The requests on a replica, being served or waiting. Another is refused with 503.
    requests_max: int = 16_384
    # One token's open requests on a frontend. Another is refused with 429.
    token_requests_max: int = 8192
    # The requests admitted in one turn of the event loop: usually, and while a light flow contends with a
    # heavy one. The rest wait for a later turn.
    turn_requests_max: int = 64
    contended_turn_requests_max: int = 2
    # The pieces of streamed responses that are read at once during contention. Others wait.
    contended_pieces_max: int = 2
    # How long contention lasts after a light flow's request. Then the usual bounds apply again.
    contention_seconds: float = 1.0
    # The share of the time for which heavy flows may be paused for light ones. Once that is spent they run,
    # and are not paused again until a pause can last these seconds.
    pause_share: float = 0.33
    pause_seconds: float = 0.12
    # The length of one window of `ravenna top`, which shows two. Older counts are dropped.
    usage_seconds: float = 30.0
    # The pairs of a token and a repository that one window counts. Further ones are counted together.
    usage_rows_max: int = 65_536


@dataclass(frozen=True)
class ActionLimits:
    """The console's previews, and the receipts of what was confirmed."""

    # How long a preview can be confirmed. After that the person gets a new one.
    preview_seconds: float = 3600.0
    # Working out a recall's plan, which is below a proxy's usual timeout. A longer one cannot be confirmed.
    recall_plan_seconds: float = 25.0
    # The search for the changes that an undo takes back. The preview then says that there may be more.
    undo_search_seconds: float = 5.0
    # How long a form's request waits for its action. After that the outcome's page follows it.
    outcome_wait_seconds: float = 3.0
    # An action whose receipt has not been updated for this long is taken to have been cut short.
    action_silence_seconds: float = 30.0
    # How long a receipt is kept, which must be longer than a preview holds.
    receipt_seconds: float = 24 * 3600.0
    # One token's receipts. The oldest is dropped.
    receipts_max: int = 64
    # One receipt. Its lists are cut to fit.
    receipt_bytes_max: int = 32 * KIB


@dataclass(frozen=True)
class AccessLimits:
    """Tokens and ref rules."""

    # The tokens that one call makes, renews or revokes. A call with more is refused.
    tokens_per_call_max: int = 10_000
    # The repositories, the ref patterns or the paths of one token or filter. More are refused.
    token_patterns_max: int = 64
    # One token's stored record. A larger one is refused.
    token_bytes_max: int = 8 * KIB
    # The tokens that a node caches. Past it the oldest are dropped, and read again when they are next used.
    tokens_cached_max: int = 65_536
    # Between two reads of the list of revoked and renewed tokens.
    token_poll_seconds: float = 0.5
    # How long cached tokens are trusted after such a read. After that a request waits for another read.
    token_trust_seconds: float = 1.5
    # How long a browser stays signed in to the console, unless its token ends sooner.
    session_seconds: int = 7 * 86400
    # The length of that list. A node that has missed more changes drops its whole cache.
    token_changes_kept: int = 512
    # Between two rounds of deleting the records of tokens that are no longer valid.
    token_sweep_seconds: float = 60.0
    # The recalled tokens whose writes one repository refuses. An older one has long had none in flight.
    recalled_tokens_kept: int = 64
    # How long a recalled token's record is kept. A later run of the recall must search without it.
    recalled_record_seconds: float = 30 * 24 * 3600.0
    # One token's changes in one repository that a recall takes. With more, it must be narrowed.
    recall_changes_max: int = 100_000
    # The commits that a recall reads in one repository, to tell whose they are. Likewise.
    recall_commits_max: int = 500_000
    # The ref rules of one repository. Another is refused.
    ref_rules_max: int = 100
    # The commits and changed files that one write or landing may take to check against a token's path rules.
    # One that takes more is refused.
    path_check_steps_max: int = 1_000_000
    # The protected branches, beside the default one, from which such a token's branch may take commits.
    path_check_upstreams_max: int = 16


@dataclass(frozen=True)
class RefCasLimits:
    """The sequencers, and the archive of their logs."""

    # How long a check of the log's head waits if it would follow another at once, so that more share it.
    check_gather_seconds: float = 0.008
    # The Commits that wait for one sequencer. Another is told to try again.
    queued_commits_max: int = 4096
    # The transactions in one record. Once it has that many, further Commits wait for the next.
    record_transactions_max: int = 4096
    # The tries of an append or a catalog update that loses races. Then the request is told to try again.
    append_attempts_max: int = 16
    # How often a Commit with an unknown outcome is sent, and the time for all tries. Past either, the writer
    # is told that the outcome is unknown.
    commit_tries_max: int = 6
    commit_seconds: float = 15.0
    # That time is longer by this for each ref that the Commit updates.
    commit_seconds_per_ref: float = 0.0005
    # How often a job starts over because the epoch or the packs have changed under it. Then it fails.
    fence_retries_max: int = 32
    # The newest records that a sequencer keeps in memory. Older ones are read from the log or its archive.
    recent_records_bytes_max: int = 2 * MIB
    # How far back a sequencer looks for a Commit that is sent again. An older one's outcome is unknown.
    lookback_versions_max: int = 1_000_000
    # Between two rounds of copying the logs' tails to the blob store.
    archive_interval_seconds: float = 15.0
    # The records that are read or archived as one segment. The rest go in the next.
    segment_bytes_max: int = 8 * MIB
    # A checkpoint is written after this many segments, or once the records since the last one are larger than
    # that one, and have at least these bytes.
    checkpoint_segments_max: int = 64
    checkpoint_after_bytes_min: int = 256 * KIB


@dataclass(frozen=True)
class StoreLimits:
    """etcd and the blob store. A timeout bounds a call with its retries, or a transfer that stands still."""

    # One call of etcd. After that it fails, as unavailable or with an unknown outcome.
    etcd_seconds: float = 5.0
    # How long etcd keeps old revisions. Older ones are compacted away.
    etcd_history_seconds: float = 60.0
    # One call of a cloud blob store, for each piece that it moves. After that it fails. The time starts again
    # once, after a try that hangs.
    blob_seconds: float = 10.0


@dataclass(frozen=True)
class ClusterLimits:
    """Membership, the links between nodes, and routing."""

    # How long a starting node waits for its stores, or for the node that it joins. After that it gives up.
    start_wait_seconds: float = 15.0
    # Between two heartbeats of a node.
    heartbeat_seconds: float = 1.0
    # A node that has had no heartbeat for this long counts as down.
    member_silence_seconds: float = 4.0
    # After this long, it is removed from the list of members.
    member_forgotten_seconds: float = 600.0
    # The time between two pings on a link, and the wait for the reply. After that the link counts as lost.
    ping_seconds: float = 0.5
    ping_reply_seconds: float = 2.0
    # The first pause before a lost link, or a store at start-up, is tried again.
    reconnect_seconds: float = 0.25
    # How long a request waits for a node that can take it. After that it fails as unavailable.
    route_wait_seconds: float = 3.0
    # Between two log lines about refused links with the same cause. Those in between are left out.
    link_refusal_log_seconds: float = 10.0
    # The calls that await a response on one link. Another is not sent, and the node counts as busy.
    link_calls_max: int = 65_536
    # One message on a link. The rest goes in further messages.
    link_batch_bytes_max: int = 1 * MIB
    # One call or response, put together from such messages. A larger one fails.
    link_payload_bytes_max: int = 2 * GIB - 1
    # The body of a Git request that travels in those messages. A larger one gets a stream of its own.
    batched_body_bytes_max: int = 256 * KIB
    # How long a frontend waits for the node that it has forwarded a request to. After that the request fails.
    forwarded_seconds: float = 900.0
    # A repository is served by at least this many replicas, if there are that many. Its group has one replica
    # for each so many requests in flight, if that is more.
    group_replicas_min: int = 2
    group_requests_per_replica: int = 32
    # The time constant with which a peak of such requests is forgotten, so that the group shrinks again.
    group_memory_seconds: float = 10.0
    # Any other call between nodes, and a wait for a turn at maintenance or at changing tokens. Then it fails.
    rpc_seconds: float = 120.0


@dataclass(frozen=True)
class MergeLimits:
    """When packs are merged, and when pushes wait for that."""

    # A merge takes no more packs once it has this much, and a pack this large is merged no further.
    pack_size_limit_bytes: int = 512 * MIB
    # The lowest tier has the packs under this size, and each further tier's bound is this many times larger.
    tier_bytes_min: int = 1 * MIB
    tier_growth: int = 8
    # From this size on are the upper tiers: the merge adds the delta bases, so that its pack needs no other.
    complete_bytes_min: int = 64 * MIB
    # From this size on, a merge or a collection puts files in one pack, and other objects in another.
    split_bytes_min: int = 8 * MIB
    # A merge is due once this many packs of a tier wait. It takes at most the second number; the rest wait.
    segment_packs: int = 32
    segment_packs_max: int = 256
    # Fewer packs are merged once they have waited this long, times `tier_growth` for each tier above the
    # lowest.
    segment_age_seconds: float = 30.0
    # New packs are split into shards that are merged in parallel: one for each so many packs a second, up to
    # the maximum. Past that, each shard gets more packs.
    shard_packs_per_second: int = 64
    shards_max: int = 16
    # The packs that one job works on within its own process. For more, it uses a helper process.
    merge_in_memory_bytes_max: int = 16 * MIB
    # The small merges that one compactor runs at once. Others wait.
    merges_max: int = 4
    # The objects of thin packs that a thread completes for a view. More are completed in a helper process.
    view_thread_objects_max: int = 1024
    # Once more packs than this wait to be merged, each batch of pushes pauses, for so long for each pack
    # over.
    throttle_packs: int = 200
    throttle_seconds_per_pack: float = 0.001
    # Once more packs than this wait, pushes are refused until compaction has caught up.
    backlog_packs_max: int = 2200


@dataclass(frozen=True)
class CollectionLimits:
    """When garbage is collected, and when blobs are swept."""

    # With less garbage than this share of its packs, a repository is rewritten only once erasing is due.
    collect_garbage_share_min: float = 0.1
    # A collection is also due once this much, and half of the repository, has had no search for deltas. It
    # then waits until the repository has been idle for a time, or else for a time since the last collection.
    collect_unsearched_bytes_min: int = 32 * MIB
    collect_idle_seconds: float = 600.0
    collect_busy_seconds: float = 3600.0
    # The pause between two collections of a repository is its size divided by the pace, kept within these two
    # bounds. One that comes due sooner waits. One that must erase waits only for the lower bound.
    collect_interval_seconds_min: float = 60.0
    collect_interval_seconds_max: float = 86400.0
    collect_pace_bytes_per_second: int = 128 * KIB
    # From the end of retention to a collection, for any garbage at all.
    erase_delay_seconds: float = 86400.0
    # For a repository this small, that delay is no longer than its retention.
    erase_sooner_bytes_max: int = 32 * MIB
    # The collections that one `gc --now` or `purge` runs while new deltas keep garbage alive. Then it
    # reports what is left.
    erase_tries_max: int = 3
    # Bitmaps and a commit-graph are written once at least this many objects lack them, and the repository has
    # been idle for this long.
    accelerate_objects_min: int = 5000
    accelerate_idle_seconds: float = 30.0
    # The log is summarized for collections in spans of at least so many versions. A collection reads the
    # records of a few such spans, and takes the rest from the summary.
    summary_span_versions: int = 2000
    # How long an unlisted pack stays, to spare running readers a retry. After that the sweep deletes it.
    sweep_grace_seconds: float = 60.0
    # Between two listings of a repository's blobs, which find those that no pack of the manifest accounts
    # for.
    sweep_listing_seconds: float = 600.0
    # How long an uploaded pack may stay unlisted. After that the epoch is raised, so that it can be deleted.
    abandoned_upload_seconds: float = 3600.0


@dataclass(frozen=True)
class CompactorLimits:
    """The compactor processes, and their schedule."""

    # How long after the first upload for a new repository the sweep looks whether it was ever created.
    abandoned_creation_seconds: float = 86400.0
    # How long a purge searches other repositories for its object. It then says that the search was cut short.
    copies_search_seconds: float = 90.0
    # How long a lease on a job lasts unless it is renewed. After that another compactor may take the job.
    lease_seconds: float = 6.0
    # A compactor's silence toward its node. After that it is killed, and is replaced or its call fails.
    compactor_silence_seconds: float = 120.0
    # Between a compactor's requests for work.
    work_poll_seconds: float = 0.2
    # How long Ref-CAS holds such a request while no repository is busy, and how long one counts as busy.
    work_wait_seconds: float = 2.0
    # The pause before a job that has failed is tried again. It grows with further failures.
    work_retry_seconds: float = 30.0
    # The scheduled jobs that one compactor runs at once. Others wait.
    scheduled_jobs_max: int = 8
    # Between two censuses, which schedule a job for every repository.
    census_seconds: float = 86400.0
    # The repositories that a census takes in each `archive_interval_seconds`. The rest wait for the next.
    census_page_size: int = 256
    # One `compact`, `gc`, `purge` or `fsck`, and any silence of a compactor's git or helper. Then it fails.
    job_seconds_max: float = 86400.0
    # Those calls that one node runs at once. Others wait, for up to `rpc_seconds`.
    maintenance_jobs_max: int = 4
    # How long a purge waits on each node for requests that began before it. Then it names that node.
    scrub_wait_seconds: float = 60.0
    # The problems that one such call reports. Further ones are left out.
    problems_max: int = 1000
    # The blobs of one repository that a backup copies at once.
    backup_blobs_at_once: int = 4
    # How often a backup turns to a newer version of a repository that is being collected. Then it fails.
    backup_tries_max: int = 32
    # How long a backup that has died keeps others out of its bucket.
    backup_lease_seconds: float = 30.0
    # How long a start waits for its check for missing packs. Then the check goes on while the node serves.
    missing_packs_wait_seconds: float = 20.0
    # Between looks at a repository in which that check has found packs missing.
    missing_packs_recheck_seconds: float = 2.0


# In each pair, the first must not exceed the second.
_ASCENDING = [
    ("delivery_seconds", "hook_lease_seconds"),
    ("scrub_wait_seconds", "rpc_seconds"),
    ("memory_objects_max", "pack_objects_max"),  # The compiled checker knows only the first.
    ("request_changes_max", "request_list_items_max"),
    ("inline_pack_bytes_max", "memory_pack_bytes_max"),
    ("inline_objects_max", "memory_objects_max"),
    ("inline_inflated_bytes_max", "memory_inflated_bytes_max"),
    ("memory_pack_bytes_max", "pack_bytes_max"),
    ("memory_pack_bytes_max", "batch_bytes_max"),
    ("metadata_object_bytes_max", "file_bytes_max"),
    ("quick_objects_max", "read_objects_max"),
    ("quick_pack_bytes_max", "read_pack_bytes_max"),
    ("segment_packs", "segment_packs_max"),
    ("throttle_packs", "backlog_packs_max"),
    ("delta_object_bytes_max", "delta_bases_held_bytes_max"),
]


@dataclass(frozen=True)
class Limits:
    """All of a node's limits."""

    push: PushLimits = PushLimits()
    check: CheckLimits = CheckLimits()
    write: WriteLimits = WriteLimits()
    fetch: FetchLimits = FetchLimits()
    objects: ObjectReadLimits = ObjectReadLimits()
    responses: ResponseCacheLimits = ResponseCacheLimits()
    http: HttpLimits = HttpLimits()
    api: ApiLimits = ApiLimits()
    mcp: McpLimits = McpLimits()
    browsing: BrowsingLimits = BrowsingLimits()
    render: RenderLimits = RenderLimits()
    diff_page: DiffPageLimits = DiffPageLimits()
    reachability: ReachabilityLimits = ReachabilityLimits()
    landing: LandingLimits = LandingLimits()
    queue: QueueLimits = QueueLimits()
    overlaps: OverlapLimits = OverlapLimits()
    lfs: LfsLimits = LfsLimits()
    checksums: ChecksumLimits = ChecksumLimits()
    files: FileLimits = FileLimits()
    events: EventLimits = EventLimits()
    hooks: HookLimits = HookLimits()
    node: NodeLimits = NodeLimits()
    fairness: FairnessLimits = FairnessLimits()
    access: AccessLimits = AccessLimits()
    actions: ActionLimits = ActionLimits()
    refcas: RefCasLimits = RefCasLimits()
    stores: StoreLimits = StoreLimits()
    cluster: ClusterLimits = ClusterLimits()
    merge: MergeLimits = MergeLimits()
    collection: CollectionLimits = CollectionLimits()
    compactor: CompactorLimits = CompactorLimits()

    def __post_init__(self) -> None:
        for low, high in _ASCENDING:
            if self._value_of(low) > self._value_of(high):
                raise ValueError(f"{low} must not exceed {high}")

    def replace(self, **values: float) -> "Limits":
        """A copy in which the named limits, of any groups, have these values."""
        groups: dict[str, Any] = {}
        for name, value in values.items():
            group_name = _GROUP_OF[name]
            group = groups.get(group_name) or getattr(self, group_name)
            groups[group_name] = dataclasses.replace(group, **{name: value})
        return dataclasses.replace(self, **groups)

    def by_name(self) -> dict[str, float]:
        """Return every limit, in the form that `replace` takes."""
        return {name: self._value_of(name) for name in _GROUP_OF}

    @property
    def response_cache_bytes_max(self) -> int:
        """The part of the disk cache that cached responses may take. Prepared packs may take as much."""
        return int(self.objects.cache_bytes_max * self.responses.response_cache_share)

    @property
    def staleness_ms_max(self) -> int:
        """How old the state may be from which this node answers a read."""
        return int(self.node.staleness_seconds_max * 1000)

    def for_stored_packs(self) -> "Limits":
        """The limits for reading what has been accepted, which must stay readable however it is packed."""
        return self.replace(pack_objects_max=2**32, inflated_free_bytes=2**62, delta_depth_max=2**32)

    def _value_of(self, name: str) -> float:
        value: float = getattr(getattr(self, _GROUP_OF[name]), name)
        return value


_GROUP_OF = {
    limit.name: group.name
    for group in dataclasses.fields(Limits)
    for limit in dataclasses.fields(getattr(Limits, group.name))
}
