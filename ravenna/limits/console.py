"""Limits on the console's pages and actions."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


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
