"""Colour source code with Pygments. Pure, but some inputs take very long: call it through `Renderer`."""

import re
from functools import cache
from itertools import groupby
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

from ravenna.markup.lines import escape_line, plain_lines, split_lines, without_excess_marks

# The console's style sheet has a colour for each class. A type that is not here takes its parent's.
_CLASS_OF_TYPE = {
    Token.Comment: "hl-comment",
    Token.Comment.Preproc: "hl-keyword",
    Token.Comment.PreprocFile: "hl-string",
    Token.Generic.Deleted: "hl-deleted",
    Token.Generic.Heading: "hl-heading",
    Token.Generic.Inserted: "hl-inserted",
    Token.Generic.Prompt: "hl-comment",
    Token.Generic.Subheading: "hl-heading",
    Token.Keyword: "hl-keyword",
    Token.Keyword.Constant: "hl-constant",
    Token.Literal: "hl-constant",
    Token.Literal.Scalar: "hl-string",
    Token.Name.Attribute: "hl-constant",
    Token.Name.Builtin: "hl-constant",
    Token.Name.Class: "hl-variable",
    Token.Name.Constant: "hl-constant",
    Token.Name.Decorator: "hl-function",
    Token.Name.Exception: "hl-variable",
    Token.Name.Function: "hl-function",
    Token.Name.Tag: "hl-tag",
    Token.Name.Variable: "hl-variable",
    Token.Operator.Word: "hl-keyword",
    Token.String: "hl-string",
}
CLASSES = frozenset(_CLASS_OF_TYPE.values())

_INTERPRETER = re.compile(r"#!\s*\S*/(?:env\s+(?:-\S+\s+)*)?([a-z]+)")
_LANGUAGE_OF_INTERPRETER = {"node": "javascript", "dash": "sh"}
_SAMPLE_CHARACTERS = 4096  # from which a language is told, where several share an extension


def highlight_file(text: str, path: str) -> list[str]:
    """Return the HTML of each line of a file, in the language that its name or its #! line tells."""
    _, _, name = path.rpartition("/")
    lexer_class = find_lexer_class_for_filename(name, text[:_SAMPLE_CHARACTERS])
    if lexer_class:
        return _highlight(text, lexer_class())
    interpreter = _INTERPRETER.match(text)
    language = interpreter[1] if interpreter else ""
    return highlight_language(text, _LANGUAGE_OF_INTERPRETER.get(language, language))


def highlight_language(text: str, language: str) -> list[str]:
    """Return the HTML of each line of a text in a named language. An unknown one gets no colours."""
    try:
        lexer_class = find_lexer_class_by_name(language)
    except ClassNotFound:
        return plain_lines(text)
    return _highlight(text, lexer_class())


def _highlight(text: str, lexer: Lexer) -> list[str]:
    source = "".join(f"{line}\n" for line in split_lines(without_excess_marks(text)))
    # The usual `get_tokens` would drop blank lines at the start, and end a line at a lone CR.
    tokens = [(_class_of(kind), value) for _, kind, value in lexer.get_tokens_unprocessed(source)]
    if "".join(value for _, value in tokens) != source:  # A few lexers drop or change what they read.
        return plain_lines(text)

    pieces = []
    for css_class, run in groupby(tokens, key=lambda token: token[0]):
        parts = "".join(value for _, value in run).split("\n")
        pieces.append("\n".join(_span(css_class, part) for part in parts))
    return "".join(pieces).split("\n")[:-1]


def _span(css_class: str, text: str) -> str:
    escaped = escape_line(text)
    return f'<span class="{css_class}">{escaped}</span>' if css_class and text else escaped


@cache
def _class_of(token_type: Any) -> str:
    if token_type is None:
        return ""
    return _CLASS_OF_TYPE.get(token_type) or _class_of(token_type.parent)
