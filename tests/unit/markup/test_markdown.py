"""Markdown renders as on GitHub, and what it holds can do nothing to the page."""

import pytest

from ravenna.markup import LinkBase
from ravenna.markup.markdown import render_markdown

BASE = LinkBase("/git/o/n/blob/a/b", "/git/o/n/raw/a/b", "docs")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("|a|\n|--:|\n|1|", '<td align="right">1</td>'),
        ("- [x] done", 'checked=""'),
        ("```python\nif a: pass\n```", '<span class="hl-keyword">if</span>'),
        ("```nonsense\n<b>\n```", "&lt;b&gt;"),
        ("~~old~~", "<s>old</s>"),
        ("> [!NOTE]\n> Mind", "markdown-alert-note"),
        ("# A `b`, c!\n# A b c", 'id="user-content-a-b-c-1"'),
        ("[x](#A-b)", 'href="#user-content-a-b"'),
        ("<a name=here></a>", 'id="user-content-here"'),
        ("see setup.py", "<p>see setup.py</p>"),
        ("see https://example.com/a", 'href="https://example.com/a"'),
        ("---\ntitle: x\n---\ntext", '<span class="hl-tag">title</span>'),
        ("[x](<a b.md#Use>)", 'href="/git/o/n/blob/a/b/docs/a%20b.md#user-content-use"'),
        ("[x](../x.py#L3-L9)", 'href="/git/o/n/blob/a/b/x.py#L3-L9"'),
        ("[x](/x.py)", 'href="/git/o/n/blob/a/b/x.py"'),
        ("![x](./i/a.png?raw=true)", 'src="/git/o/n/raw/a/b/docs/i/a.png"'),
        ("<IMG SRC='../../%2e%2e/../-/sign-out'>", 'src="/git/o/n/raw/a/b/-/sign-out"'),
        (r"<img src='\\example.com\a.png'>", 'src="/git/o/n/raw/a/b/docs/%5C%5Cexample.com%5Ca.png"'),
        ("![badge](https://example.com/a.svg)", ">badge</span>"),
    ],
)
def test_what_a_document_becomes(source, expected):
    assert expected in render_markdown(source, BASE)


@pytest.mark.parametrize(
    ("source", "forbidden"),
    [
        ("<script>alert(1)</script>", "alert"),
        ("<img src=x onerror=alert(1)>", "onerror"),
        ("<a href='java\tscript:alert(1)'>x</a>", "href"),
        ("<a href='data:text/html,x'>x</a>", "href"),
        ("<a href='http://['>x</a>", "href"),
        ("![x](//example.com/a.png)", "src="),
        ("<div><img/src='https://example.com/a.png'></div>", "src="),
        ("<picture><source srcset='https://example.com/a.png'></picture>", "example"),
        ("<p style='color:red' class=button data-live=x>x</p>", "button"),
        ("<p style='color:red'>x</p>", "style"),
        ("<div id=main></div>\n\n# main", 'id="main"'),
        ("<img name=cookie src=a.png>", "cookie"),
        ("<form action=/x><input type=submit></form>", "submit"),
        ("<svg><a href=x>x</a></svg><iframe src=x></iframe><base href=/><meta>", "<svg"),
        ("</div></article></main>x", "</main>"),
    ],
)
def test_what_a_document_cannot_do(source, forbidden):
    assert forbidden not in render_markdown(source, BASE)
