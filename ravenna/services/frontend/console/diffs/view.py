"""Read one page of a diff, within bounds on its files, its lines and its bytes.

The counts of lines come first, and decide which files are worth a patch. The others *fold*: each links to a
page of its own, at ?file=PATH, where a long patch comes in parts.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ravenna.errors import NotFound, show
from ravenna.limits import DiffPageLimits
from ravenna.markup import escape_line
from ravenna.markup.lines import split_lines, without_excess_marks
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import decode_token, earlier_token
from ravenna.proto.spelling import from_text
from ravenna.services.frontend.console.diffs import colouring
from ravenna.services.frontend.console.diffs.patch import Hunk, mark_changes, parse_patch, slice_hunks
from ravenna.services.frontend.console.page import Page

_SUBMODULE = "160000"
_SYMLINK = "120000"
_MODE_NAMES = {"100644": "file", "100755": "executable", _SYMLINK: "symlink", _SUBMODULE: "submodule"}
_LFS_OID = "oid sha256:"
_IMAGE_SUFFIXES = (".avif", ".bmp", ".gif", ".ico", ".jpeg", ".jpg", ".png", ".webp")


@dataclass
class FileView:
    """One changed file, and as much of its patch as the page shows."""

    change: api.FileDiff
    hunks: list[Hunk] = field(default_factory=list)
    is_cut: bool = False  # The API gives only the start of its patch.
    is_utf8: bool = True

    @cached_property
    def anchor(self) -> str:
        """The id of its element. A line's id is this, then L or R for its side, and then its number."""
        return f"diff-{hashlib.sha256(self.change.path.encode()).hexdigest()[:10]}"

    @property
    def old_path(self) -> str:
        """Where it was before the change."""
        return self.change.old_path or self.change.path

    @property
    def old_kind(self) -> str:
        """What it was: "file", "executable", "symlink" or "submodule". Empty if it was not there."""
        return _MODE_NAMES.get(self.change.old_mode, self.change.old_mode)

    @property
    def new_kind(self) -> str:
        """What it has become, as in `old_kind`."""
        return _MODE_NAMES.get(self.change.new_mode, self.change.new_mode)

    @property
    def changed_lines(self) -> int:
        """How many lines were added or removed."""
        return self.change.additions + self.change.deletions

    @property
    def is_image(self) -> bool:
        """Whether a browser can show it as a picture. For a pointer into LFS, raw/ gives the picture."""
        is_link = _SYMLINK in (self.change.old_mode, self.change.new_mode)
        is_pointer = any(line.text.startswith(_LFS_OID) for hunk in self.hunks for line in hunk.lines[:4])
        has_suffix = self.change.path.lower().endswith(_IMAGE_SUFFIXES)
        return has_suffix and (self.change.binary or is_pointer) and not is_link

    @property
    def pathspecs(self) -> list[str]:
        """What selects it in a diff. Without its old path, a renamed file would come as an added one."""
        return _pathspecs(self.change.old_path, self.change.path)


@dataclass
class DiffView:
    """One page of a diff: some of its files, or a part of one."""

    listing: api.DiffPage
    files: list[FileView]
    is_preview: bool = False  # Its links lead to the diff's own page, and not to the one that shows it.
    is_one_file: bool = False
    files_before: int = 0  # on earlier pages
    previous_token: str = ""
    part: int = 1  # of the one file
    parts: int = 1


async def load_diff(
    page: Page, base: str, revision: str, *, from_merge_base: bool = False, is_preview: bool = False
) -> DiffView:
    """Read the page of a diff that the query asks for, or for a preview the first.

    The revisions are as in the API's Diff. Show the result with the macro `diff`.
    """
    request = api.DiffRequest(
        name=page.name, base=base, revision=revision, from_merge_base=from_merge_base, with_stats=True
    )
    if not is_preview and page.query.get("file"):
        return await _load_one_file(page, request)

    limits = page.limits.diff_page
    request.names_only = True
    request.page_size = limits.diff_page_files_max
    request.page_token = "" if is_preview else page.query.get("page", "")
    listing: api.DiffPage = await page.call("Contents/Diff", request)
    files = [FileView(change) for change in listing.files]
    unfolded = choose_unfolded(files, limits)
    if unfolded:
        patches = await _read_patches(page, listing, unfolded)
        await page.threads.run(_attach_patches, unfolded, patches, limits)
        await _colour(page, listing.commit, unfolded)
    return DiffView(
        listing,
        files,
        is_preview=is_preview,
        files_before=decode_token(request.page_token).skip,
        previous_token=earlier_token(request.page_token, request.page_size),
    )


def choose_unfolded(files: Sequence[FileView], limits: DiffPageLimits) -> list[FileView]:
    """Return the files whose patches are to be read: in order, each small one that the page has room for."""
    chosen = []
    lines_left = limits.diff_page_lines_max
    path_bytes_left = limits.diff_page_path_bytes_max
    for file in files:
        path_bytes = len("".join(file.pathspecs).encode())
        fits = file.changed_lines <= min(lines_left, limits.unfolded_lines_max)
        if file.changed_lines and fits and path_bytes <= path_bytes_left:
            chosen.append(file)
            lines_left -= file.changed_lines
            path_bytes_left -= path_bytes
    return chosen


async def _read_patches(page: Page, listing: api.DiffPage, files: Sequence[FileView]) -> list[api.FileDiff]:
    """Read these files' patches, or as many as one response holds."""
    paths = [pathspec for file in files for pathspec in file.pathspecs]
    request = api.DiffRequest(name=page.name, base=listing.base, revision=listing.commit, paths=paths)
    return list((await page.call("Contents/Diff", request)).files)


def _attach_patches(
    files: Sequence[FileView], patches: Sequence[api.FileDiff], limits: DiffPageLimits
) -> None:
    """Give each file its hunks, unless it must fold after all: long lines and context take room too."""
    by_paths = {(patch.old_path, patch.path): patch for patch in patches}
    lines_left = limits.diff_page_lines_max
    bytes_left = limits.diff_page_bytes_max
    for file in files:
        patch = by_paths.get((file.change.old_path, file.change.path))
        if not patch or patch.truncated or patch.ByteSize() > min(bytes_left, limits.unfolded_bytes_max):
            continue
        hunks = _hunks_of(patch)
        lines = sum(len(hunk.lines) for hunk in hunks)
        if lines <= lines_left:
            file.hunks = hunks
            file.is_utf8 = not patch.patch_bytes
            lines_left -= lines
            bytes_left -= patch.ByteSize()


def _hunks_of(change: api.FileDiff) -> list[Hunk]:
    text = change.patch or change.patch_bytes.decode(errors="surrogateescape")
    hunks = parse_patch(without_excess_marks(text))
    for hunk in hunks:
        hunk.header = escape_line(hunk.header)
        mark_changes(hunk)
    return hunks


async def _load_one_file(page: Page, request: api.DiffRequest) -> DiffView:
    """Read the part of one file's patch that the query asks for."""
    path = page.query["file"]
    request.paths.extend(_pathspecs(page.query.get("from", ""), path))
    listing: api.DiffPage = await page.call("Contents/Diff", request)
    change = next((change for change in listing.files if change.path == path), None)
    if not change:
        raise NotFound(f"this diff does not change '{show(from_text(path))}'")

    hunks = await page.threads.run(_hunks_of, change)
    part_lines = page.limits.diff_page.diff_page_lines_max
    part_starts = range(0, sum(len(hunk.lines) for hunk in hunks) or 1, part_lines)
    part = min(page.number("part") or 1, len(part_starts))
    start = part_starts[part - 1]
    file = FileView(
        change,
        slice_hunks(hunks, start, start + part_lines),
        is_cut=change.truncated and part == len(part_starts),
        is_utf8=not change.patch_bytes,
    )
    await _colour(page, listing.commit, [file])
    return DiffView(listing, [file], is_one_file=True, part=part, parts=len(part_starts))


def _pathspecs(*paths: str) -> list[str]:
    return [f":(literal){path}" for path in paths if path]


async def _colour(page: Page, commit: str, files: Sequence[FileView]) -> None:
    """Give the lines of these files their HTML."""
    # The patch of an added or a deleted file is all of it.
    paths = [file.change.path for file in files if file.hunks and _is_edited_file(file.change)]
    contents: list[api.File] = []
    if paths:
        request = api.ReadFilesRequest(name=page.name, revision=commit, paths=paths)
        contents = list((await page.call("Contents/ReadFiles", request)).files)
    sides = await page.threads.run(_sides_of, files, contents, page.limits.diff_page)
    highlighted = await page.renderer.highlight_all([(side.text, side.path) for side in sides])
    await page.threads.run(colouring.apply_colours, sides, highlighted)


def _is_edited_file(change: api.FileDiff) -> bool:
    return change.status in ("modified", "renamed") and change.new_mode not in (_SYMLINK, _SUBMODULE)


def _sides_of(
    files: Sequence[FileView], contents: Sequence[api.File], limits: DiffPageLimits
) -> list[colouring.Side]:
    """Return the texts to highlight: whole files for as long as the page has room, and then only hunks."""
    whole: dict[str, list[str]] = {}
    bytes_left = limits.diff_page_context_bytes_max
    for content in contents:
        if content.size <= bytes_left and not content.omitted:
            whole[content.path] = split_lines(content.content.decode(errors="surrogateescape"))
            bytes_left -= content.size
    sides = []
    for file in files:
        sides += colouring.sides_to_highlight(file.change.path, file.hunks, whole.get(file.change.path))
    return sides
