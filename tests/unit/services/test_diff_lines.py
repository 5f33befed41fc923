"""How the console numbers, marks and colours the lines of a patch."""

import html
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.markup import escape_line
from ravenna.proto.checks_pb2 import Status
from ravenna.services.frontend.console.diffs.colouring import sides_to_highlight, with_mark
from ravenna.services.frontend.console.diffs.patch import changed_parts, parse_patch, slice_hunks
from ravenna.services.frontend.console.rendering import ENVIRONMENT

PATCH = """diff --git a/file b/file
--- a/file
+++ b/file
@@ -2,2 +2,2 @@ one
 two\fpages
--- a comment
+++ a count
@@ -5 +5,2 @@
-five\r
\\ No newline at end of file
+five\r
+diff --git is only text here
"""


def rows(hunks):
    return [(line.old_number, line.new_number, line.text) for hunk in hunks for line in hunk.lines]


def test_lines_that_look_like_a_patchs_own_are_numbered_as_text():
    hunks = parse_patch(PATCH)
    assert rows(hunks) == [
        (2, 2, "two\fpages"),
        (3, 0, "-- a comment"),
        (0, 3, "++ a count"),
        (5, 0, "five\r"),
        (0, 5, "five"),
        (0, 6, "diff --git is only text here"),
    ]
    endings = [(line.lacks_newline, line.ends_in_crlf) for line in hunks[1].lines]
    assert endings == [(True, False), (False, True), (False, False)]


def test_the_head_of_a_second_patch_is_not_taken_for_lines():
    assert rows(parse_patch(PATCH + PATCH)) == 2 * rows(parse_patch(PATCH))


@pytest.mark.parametrize("size", [1, 2, 4, 7])
def test_the_parts_of_a_patch_have_each_line_once(size):
    hunks = parse_patch(PATCH)
    parts = [slice_hunks(hunks, start, start + size) for start in range(0, 6, size)]
    assert [row for part in parts for row in rows(part)] == rows(hunks)


def test_each_side_is_filled_in_from_the_file():
    new_lines = ["one", "two\fpages", "++ a count", "four", "five", "diff --git is only text here"]
    old, new = sides_to_highlight("file", parse_patch(PATCH), new_lines)
    assert [line.text for line in new.lines] == new_lines
    assert [line.text for line in old.lines] == ["one", "two\fpages", "-- a comment", "four", "five\r"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x = count(a)", "x = counter(a)", ("count", "counter")),
        ("a, a", "a, a, a", ("", ", a")),
        ("    one", "    other", ("", "")),
        ("\tgo()", "    go()", ("\t", "    ")),
    ],
)
def test_the_changed_part_is_whole_words(old, new, expected):
    before, after = changed_parts(old, new)
    assert (old[before.start : before.stop], new[after.start : after.stop]) == expected


@given(st.text('ab <>&;"\u202e\x01', max_size=12), st.integers(0, 12), st.integers(0, 12), st.integers(0, 12))
def test_a_mark_covers_just_its_characters_whatever_they_are(text, colour_end, start, stop):
    line = f'<span class="hl-string">{escape_line(text[:colour_end])}</span>{escape_line(text[colour_end:])}'
    marked = with_mark(line, range(start, stop))
    assert re.sub("</?mark>", "", marked) == line
    inside = "".join(re.findall("<mark>(.*?)</mark>", marked))
    assert html.unescape(re.sub("<[^>]*>", "", inside)) == text[start:stop]


@pytest.mark.parametrize(
    ("link", "is_shown"),
    [("HTTPS://ci.example/1", True), ("javascript:alert(1)//http://", False), ("//ci.example", False)],
)
def test_only_a_web_link_of_a_check_is_shown(link, is_shown):
    """The API takes no other link, so only the macro by itself can be given one."""
    macros = ENVIRONMENT.get_template("diffs/macros.html").make_module({"page": SimpleNamespace()})
    assert ("href" in macros.checks([Status(check="unit", state="success", link=link)])) == is_shown
