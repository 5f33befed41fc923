"""Render Markdown as GitHub does. Pure, but some inputs take very long: call it through `Renderer`.

A document may hold any HTML. The sanitizer runs last, over all of the output, so nothing before it has to be
right for the result to be safe.
"""

import html
import re
from collections import Counter
from html.parser import HTMLParser

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token

from ravenna.markup import highlight
from ravenna.markup.links import ID_PREFIX, LinkBase

_TAGS = {
    *("a", "abbr", "b", "blockquote", "br", "caption", "cite", "code", "dd", "del", "details", "dfn", "div"),
    *("dl", "dt", "em", "figcaption", "figure", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "i", "img"),
    *("input", "ins", "kbd", "li", "mark", "ol", "p", "pre", "q", "rp", "rt", "ruby", "s", "samp", "small"),
    *("span", "strike", "strong", "sub", "summary", "sup", "table", "tbody", "td", "tfoot", "th", "thead"),
    *("tr", "tt", "ul", "var"),
}
_ATTRIBUTES = {
    "*": {"align", "dir", "id", "title"},
    "a": {"href", "aria-label"},
    "details": {"open"},
    "img": {"src", "alt", "width", "height"},
    "input": {"checked"},
    "ol": {"start"},
    "span": {"data-label"},
    "td": {"colspan", "rowspan"},
    "th": {"colspan", "rowspan"},
}
_FORCED_ATTRIBUTES = {
    "img": {"loading": "lazy"},
    "input": {"type": "checkbox", "disabled": "", "aria-label": "Done"},
    # These two scroll sideways, which a keyboard must be able to do.
    "pre": {"tabindex": "0"},
    "table": {"tabindex": "0"},
}
_ALERTS = ("note", "tip", "important", "warning", "caution")
_CLASSES = {
    "a": {"heading-anchor"},
    "div": {"markdown-alert", *(f"markdown-alert-{kind}" for kind in _ALERTS)},
    "li": {"task-list-item"},
    "p": {"markdown-alert-title"},
    "span": {"hidden-character", "remote-image", *highlight.CLASSES},
}

_FRONT_MATTER = re.compile(r"\A---\r?\n([\w-]+:.*?\n)---\r?\n", re.DOTALL)
_IMAGE_OR_LINK_TAG = re.compile(r"""<(?:img|a)\s(?:[^<>"']|"[^"]*"|'[^']*')*+>""", re.IGNORECASE)
_NOT_IN_SLUG = re.compile(r"[^\w\- ]")


def render_markdown(text: str, base: LinkBase) -> str:
    """Return a document as HTML that runs nothing, loads nothing from elsewhere, and takes no page's id."""
    parser = MarkdownIt("gfm-like2", {"highlight": _highlight_fence})
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False})  # Otherwise setup.py would be a site in Paraguay.
    source = _FRONT_MATTER.sub(r"````yaml\n\1````\n", text.removeprefix("\ufeff"))
    tokens = parser.parse(source)
    _add_heading_anchors(tokens)
    _align_cells(tokens)
    unsafe = parser.renderer.render(tokens, parser.options, {})
    unsafe = _IMAGE_OR_LINK_TAG.sub(lambda tag: _rewrite_tag(tag[0], base), unsafe)
    return _sanitize(unsafe, base)


def _sanitize(unsafe: str, base: LinkBase) -> str:
    def filter_attribute(tag: str, name: str, value: str) -> str | None:
        if name == "href":
            return base.link(value)
        if name == "src":
            return base.image(value)
        if name == "id":
            return ID_PREFIX + value.removeprefix(ID_PREFIX).lower()
        return value

    return nh3.clean(
        unsafe,
        tags=_TAGS,
        attributes=_ATTRIBUTES,
        allowed_classes=_CLASSES,
        set_tag_attribute_values=_FORCED_ATTRIBUTES,
        attribute_filter=filter_attribute,
        url_schemes={"http", "https", "mailto", "data"},
        link_rel="nofollow noopener noreferrer",
    )


def _highlight_fence(code: str, language: str, attributes: str) -> str:
    return "\n".join(highlight.highlight_language(code, language))


def _add_heading_anchors(tokens: list[Token]) -> None:
    """Give each heading the id that GitHub would, and a link to itself."""
    seen: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type != "heading_open":
            continue
        children = tokens[index + 1].children or []
        title = "".join(child.content for child in children if child.type in ("text", "code_inline"))
        slug = _NOT_IN_SLUG.sub("", title.lower()).replace(" ", "-")
        if not slug:
            continue
        unique = f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1
        token.attrSet("id", unique)
        label = html.escape(f"Link to {title}")
        anchor = f'<a class="heading-anchor" href="#{unique}" aria-label="{label}"></a>'
        children.append(Token("html_inline", "", 0, content=anchor))


def _align_cells(tokens: list[Token]) -> None:
    """Align a table's cells with an attribute, since the page's content policy allows no `style`."""
    for token in tokens:
        if token.type in ("th_open", "td_open") and "style" in token.attrs:
            token.attrSet("align", str(token.attrs.pop("style")).removeprefix("text-align:"))


class _StartTag(HTMLParser):
    """One start tag, parsed."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.name = ""
        self.attributes: dict[str, str] = {}
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.name = tag
        self.attributes = {name: value or "" for name, value in attrs}


def _rewrite_tag(source: str, base: LinkBase) -> str:
    """Turn an anchor's name into an id, and an image that will not be loaded into its description."""
    tag = _StartTag(source)
    attributes = tag.attributes
    if tag.name == "a" and "name" in attributes:
        attributes.setdefault("id", attributes["name"])
    elif tag.name == "img":
        address = attributes.get("src", "")
        _, _, file_name = address.partition("?")[0].rpartition("/")
        attributes["alt"] = attributes.get("alt") or file_name[:80] or "Image"
        if not base.image(address):
            title = html.escape(f"An image on another site is not loaded: {address[:500]}")
            return f'<span class="remote-image" title="{title}">{html.escape(attributes["alt"])}</span>'
    else:
        return source
    written = "".join(f' {name}="{html.escape(value)}"' for name, value in attributes.items())
    return f"<{tag.name}{written}>"
