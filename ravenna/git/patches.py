"""Parse a patch as `git apply` does with its default settings. Pure.

A patch holds diffs of files, in git's format or as `diff -u` writes them. Any other text, such as the mail
around them, is skipped.
"""

import codecs
import re
from dataclasses import dataclass, field

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git.hunks import LINES_MAX, BinaryHunk, Hunk, split_lines
from ravenna.git.patch_names import is_dated_at_epoch, is_dev_null, name_in_diff_line, name_of, plain_name_of
from ravenna.git.trees import EXECUTABLE, FILE, SUBMODULE, SYMLINK

FILES_MAX = 10_000
_HUNK_HEADER = re.compile(rb"@@ -(\d{1,18})(?:,(\d{1,18}))? \+(\d{1,18})(?:,(\d{1,18}))? @@")
_MAIL_START = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")  # as `git format-patch` has it
_GIT_HEADER = re.compile(
    rb"(---|\+\+\+|(?:old|new|deleted file|new file) mode|copy (?:from|to)|rename (?:from|to|old|new)"
    rb"|(?:dis)?similarity index|index) (.*)\n"
)
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: (\d+))?")
_BINARY_HEADER = re.compile(rb"(literal|delta) (\d{1,18})\s")
_BINARY_NOTE = re.compile(rb"(?:Binary files|Files) .* differ\n")
_NO_NEWLINE = b"\\ "  # The rest of that line depends on the language of whoever made the patch.


@dataclass
class FileDiff:
    """What a patch does to one file. If the names differ, the file is renamed or copied."""

    old_name: bytes = b""  # empty if the file is created
    new_name: bytes = b""  # empty if it is deleted
    old_mode: bytes = b""  # Modes and ids are empty where the patch does not give them.
    new_mode: bytes = b""
    old_id: str = ""  # in hex, and perhaps abbreviated
    new_id: str = ""
    is_copy: bool = False
    may_create: bool = False  # A plain diff that only adds lines does not say whether its file exists.
    hunks: list[Hunk] = field(default_factory=list)
    is_binary: bool = False
    binary_hunk: BinaryHunk | None = None


def parse_patch(patch: bytes) -> list[list[FileDiff]]:
    """Return the diffs of a patch: one list, or one for each mail of a series. Raises `InvalidArgument`."""
    if patch.count(b"\n") > LINES_MAX:
        raise LimitExceeded(f"the patch has over the limit of {LINES_MAX} lines")
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidArgument(
            "bad patch: it is in UTF-16, as PowerShell's > saves it; write it with `git diff --output=FILE`"
        )
    # A byte order mark would hide the first header, and so a rename or a new mode would be skipped.
    return _Parser(patch.removeprefix(codecs.BOM_UTF8)).parse()


class _Parser:
    """Reads a patch line by line."""

    def __init__(self, patch: bytes) -> None:
        self._lines = split_lines(patch)
        self._at = 0
        self._has_prefixes = True  # whether names start with a directory to drop, such as a/ and b/

    def parse(self) -> list[list[FileDiff]]:
        """Read the whole patch."""
        mails: list[list[FileDiff]] = [[]]
        file_count = 0
        while line := self._peek():
            if line.startswith(b"diff --git ") and _GIT_HEADER.match(self._peek(1)):
                diff = self._git_diff()
            elif line[:4] == b"--- " and self._peek(1)[:4] == b"+++ " and self._peek(2)[:4] == b"@@ -":
                diff = self._plain_diff()
            elif _HUNK_HEADER.match(line):
                raise self._error(
                    "this hunk follows no --- and +++ lines, or the hunk before it is longer than its @@ says"
                )
            else:
                if _MAIL_START.match(line) and mails[-1]:
                    mails.append([])
                self._at += 1
                continue
            mails[-1].append(diff)
            file_count += 1
            if file_count > FILES_MAX:
                raise LimitExceeded(f"the patch has over the limit of {FILES_MAX} files")
        if not file_count:
            raise InvalidArgument(
                "bad patch: it holds no diff; one starts with the lines '--- a/PATH', '+++ b/PATH' and "
                "'@@ -LINE,COUNT +LINE,COUNT @@'"
            )
        return [diffs for diffs in mails if diffs]

    # Headers

    def _git_diff(self) -> FileDiff:
        start = self._at
        default_name = name_in_diff_line(self._peek().removeprefix(b"diff --git "))
        self._at += 1
        headers: dict[bytes, bytes] = {}
        while header := _GIT_HEADER.match(self._peek()):
            headers[header[1]] = header[2]
            self._at += 1

        diff = FileDiff(is_copy=b"copy from" in headers)
        is_new = b"new file mode" in headers
        is_deleted = b"deleted file mode" in headers
        source = headers.get(b"copy from") or headers.get(b"rename from") or headers.get(b"rename old")
        target = headers.get(b"copy to") or headers.get(b"rename to") or headers.get(b"rename new")
        if is_new + is_deleted + bool(source or target) > 1:
            raise self._error("a file can be only one of new, deleted, renamed and copied", start)
        diff.old_name = self._side_name(headers.get(b"---"), source, default_name, is_new, start)
        diff.new_name = self._side_name(headers.get(b"+++"), target, default_name, is_deleted, start)

        index = _INDEX.match(headers.get(b"index", b""))
        if index:
            diff.old_id, diff.new_id = index[1].decode(), index[2].decode()
        old_mode = headers.get(b"old mode") or headers.get(b"deleted file mode") or (index and index[3])
        diff.old_mode = self._mode(old_mode, start)
        diff.new_mode = self._mode(headers.get(b"new mode") or headers.get(b"new file mode"), start)

        self._read_hunks(diff)
        if not diff.hunks:
            self._read_binary(diff)
        changes_mode = diff.old_mode and diff.new_mode and diff.old_mode != diff.new_mode
        if not (diff.hunks or diff.is_binary or changes_mode or diff.old_name != diff.new_name):
            raise self._error("a hunk must start here, with '@@ -LINE,COUNT +LINE,COUNT @@'")
        return diff

    def _side_name(
        self, marker: bytes | None, moved: bytes | None, default: bytes, is_absent: bool, start: int
    ) -> bytes:
        """Return the file's old or new name, from its --- or +++ line and its line of a rename or a copy."""
        if marker is not None and is_dev_null(marker) != is_absent:
            raise self._error("/dev/null goes together with 'new file mode' or 'deleted file mode'", start)
        if is_absent:
            return b""
        marked_name = name_of(marker or b"", has_prefix=True)
        moved_name = name_of(moved or b"", has_prefix=False)
        if moved_name and marked_name and moved_name != marked_name:
            raise self._error("the lines of this header disagree about the file's name", start)
        name = moved_name or marked_name or default
        if not name:
            raise self._error("this header names no file; write names as a/PATH and b/PATH", start)
        return name

    def _mode(self, text: bytes | None, start: int) -> bytes:
        if not text:
            return b""
        mode = text.strip()
        if re.fullmatch(rb"100[0-7]{3}", mode):
            return EXECUTABLE if int(mode, 8) & 0o100 else FILE
        if mode not in (SYMLINK, SUBMODULE):
            raise self._error("a mode is 100644, 100755, 120000 or 160000", start)
        return mode

    def _plain_diff(self) -> FileDiff:
        old_marker, new_marker = self._peek()[4:-1], self._peek(1)[4:-1]
        markers = [marker for marker in (old_marker, new_marker) if not is_dev_null(marker)]
        # Like git, take one name with no directory as the sign that no name of the patch has a prefix.
        if not is_dev_null(new_marker) and b"/" not in plain_name_of(new_marker, has_prefix=False):
            self._has_prefixes = False
        names = [name for marker in markers if (name := plain_name_of(marker, self._has_prefixes))]
        if not names:
            raise self._error("this header names no file; write names as a/PATH and b/PATH")
        name = names[0] if names[-1].startswith(names[0]) else names[-1]  # not file.orig, or file.new

        is_new = is_dev_null(old_marker) or is_dated_at_epoch(old_marker)
        is_deleted = not is_new and (is_dev_null(new_marker) or is_dated_at_epoch(new_marker))
        diff = FileDiff(old_name=b"" if is_new else name, new_name=b"" if is_deleted else name)
        self._at += 2
        self._read_hunks(diff)
        diff.may_create = not is_deleted and len(diff.hunks) == 1 and not diff.hunks[0].old_lines
        return diff

    # Hunks

    def _read_hunks(self, diff: FileDiff) -> None:
        while self._peek().startswith(b"@@ -"):
            start = self._at
            hunk = self._hunk()
            if hunk.old_lines and not diff.old_name:
                raise self._error("the file is new, but this hunk has old lines", start)
            if hunk.new_lines and not diff.new_name:
                raise self._error("the file is deleted, but this hunk leaves lines in it", start)
            diff.hunks.append(hunk)

    def _hunk(self) -> Hunk:
        start = self._at
        header = _HUNK_HEADER.match(self._peek())
        if not header:
            raise self._error("a hunk starts with '@@ -LINE,COUNT +LINE,COUNT @@'")
        old_start, old_count, new_start, new_count = map(int, header.groups(b"1"))
        self._at += 1

        old_lines: list[bytes] = []
        new_lines: list[bytes] = []
        signs = bytearray()
        while len(old_lines) < old_count or len(new_lines) < new_count:
            sign, text = self._hunk_line(start)
            signs += sign
            if sign != b"+":
                old_lines.append(text)
            if sign != b"-":
                new_lines.append(text)
        if (len(old_lines), len(new_lines)) != (old_count, new_count):
            raise self._error("the counts after @@ do not fit the lines of this hunk", start)
        if not signs.strip():
            raise self._error("this hunk changes no line", start)
        return Hunk(header[0], old_start, new_start, old_lines, new_lines, signs.endswith(b" "))

    def _hunk_line(self, start: int) -> tuple[bytes, bytes]:
        """Read one line of the hunk that begins at `start`, and return its sign and its text."""
        line = self._peek()
        if line == b"\n":  # An empty line of context, which has lost its space.
            line = b" \n"
        if not line.startswith((b" ", b"-", b"+")):
            raise self._error(
                f"the hunk at line {start + 1} has fewer lines than its @@ says; "
                "each starts with a space, - or +"
            )
        if not line.endswith(b"\n"):
            raise self._error("the patch must end with a newline")
        self._at += 1
        if self._peek().startswith(_NO_NEWLINE):
            self._at += 1
            line = line[:-1]
        return line[:1], line[1:]

    def _read_binary(self, diff: FileDiff) -> None:
        if _BINARY_NOTE.fullmatch(self._peek()):
            diff.is_binary = True
            self._at += 1
        elif self._peek() == b"GIT binary patch\n":
            self._at += 1
            header = _BINARY_HEADER.match(self._peek())
            if not header:
                raise self._error("a binary patch starts with 'literal SIZE' or 'delta SIZE'")
            self._at += 1
            start = self._at
            while self._peek() not in (b"\n", b""):
                self._at += 1
            # The hunk that undoes this one may follow, and is skipped like any other text.
            diff.is_binary = True
            diff.binary_hunk = BinaryHunk(
                header[1] == b"delta", int(header[2]), self._lines[start : self._at]
            )

    def _peek(self, ahead: int = 0) -> bytes:
        """Return a line that has not been read yet, or nothing past the end."""
        at = self._at + ahead
        return self._lines[at] if at < len(self._lines) else b""

    def _error(self, problem: str, at: int | None = None) -> InvalidArgument:
        return InvalidArgument(f"bad patch at line {(self._at if at is None else at) + 1}: {problem}")
