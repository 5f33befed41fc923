"""Highlighting keeps every line, and all of its text."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.markup.highlight import highlight_file
from ravenna.markup.lines import plain_lines


def text_of(line):
    return html.unescape(re.sub(r"</?span[^>]*>", "", line))


def test_a_token_that_spans_lines_is_closed_on_each():
    assert highlight_file('\n"""a\r\n<b>"""\nif', "src/x.py") == [
        "",
        '<span class="hl-string">"""a</span>',
        '<span class="hl-string">&lt;b&gt;"""</span>',
        '<span class="hl-keyword">if</span>',
    ]


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#!/usr/bin/env python3", "#!/usr/bin/env -S node"])
def test_a_script_with_no_extension_is_told_by_its_interpreter(first_line):
    assert "hl-keyword" in highlight_file(f"{first_line}\nif x\n", "bin/run")[1]


@given(
    lines=st.lists(st.text("<>&\"'/*#`\\ \tab=", max_size=12), max_size=6),
    path=st.sampled_from(["a.py", "a.html", "a.c", "a.sh", "a.md", "a.yaml", "a.unknown"]),
)
def test_only_spans_are_added(lines, path):
    highlighted = highlight_file("".join(f"{line}\n" for line in lines), path)

    assert [text_of(line) for line in highlighted] == lines
    assert not re.search("<(?!/?span)", "".join(highlighted))


def test_characters_that_would_not_be_seen_are_marked():
    [line] = plain_lines(b"a\xe2\x80\xaeb\rc\xff\0".decode(errors="surrogateescape"))

    assert re.findall('data-label="(.*?)"', line) == ["U+202E", "U+000D", "\\xff", "U+0000"]
    assert text_of(line) == "a\u202ebc"


def test_a_text_full_of_hidden_characters_does_not_swell():
    assert plain_lines("\x01" * 5000 + "\r\n") == ["\ufffd" * 5000]
