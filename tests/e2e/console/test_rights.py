"""What each kind of caller gets from every page of a repository, and from its live parts."""

import re
from urllib.parse import urlencode

import pytest

from ravenna.access.tokens import id_of
from ravenna.services.frontend.console.fleet.cursor import Cursor
from tests.support.server import bearer

SECRET = "text-that-was-deleted"
PAGES = [
    *("", "/tree/main", "/blob/main/file", "/blame/main/file", "/refs", "/search?revision=main&q=file"),
    *("/commits/main", "/commit/main", "/compare/topic", "/branches", "/overlaps?branch=topic"),
    *("/activity", "/activity?kind=settings", "/activity?kind=checks", "/agents/{id}", "/queue"),
    *("/land?revision=topic", "/revert?commit=main", "/undo?ref=gone", "/queue/pause"),
    # The commit of a deleted branch
    *("/tree/{gone}", "/blob/{gone}/file", "/blame/{gone}/file", "/search?revision={gone}&q=file"),
    *("/commits/{gone}", "/commit/{gone}", "/compare/{gone}", "/compare/{gone}..main"),
    *("/land?revision={gone}", "/revert?commit={gone}"),
]


@pytest.fixture
def paths(server, name, work):
    """The addresses of a private repository's pages. It has a rule, a branch, and a deleted branch."""
    server.client.create_repository(name)
    token = server.new_token(name, name="agent")
    for branch, text in ("main", "first"), ("topic", "second"), ("gone", SECRET):
        (work.path / "file").write_text(text)
        work.git("add", "file")
        work.git("commit", "-qm", text)
        work.git("push", "-q", server.url(name, token), f"HEAD:refs/heads/{branch}")
    gone = server.refs(name)[b"refs/heads/gone"]
    work.git("push", "-q", server.url(name, token), ":gone")
    server.client.set_ref_rule(name, "hidden-rule/*", protected=True)
    return [f"/{name}{page}".format(id=id_of(token), gone=gone) for page in PAGES]


def read(server, path, token):
    """Return a page's status, and its text with that of a poll from the first version on."""
    page = server.request("GET", path, headers=bearer(token))
    name = "/".join(path.split("/")[1:3])
    cursor = Cursor(server.client.get_repository(name).id).encode()
    poll = server.request("GET", path, headers={**bearer(token), "Ravenna-Live": cursor})
    assert poll.status == page.status, path
    return page.status, (page.body + poll.body).decode()


def test_no_page_shows_more_than_the_caller_may_see(server, name, paths):
    stranger = server.new_token("another/repository")
    assert SECRET in read(server, paths[PAGES.index("/commit/{gone}")], server.token)[1]
    assert "hidden-rule" in read(server, f"/{name}/activity", server.token)[1]
    for path in paths:
        assert read(server, path, None)[0] == 401, path
        assert read(server, path, stranger)[0] in (403, 404), path

    server.client.set_visibility(name, public=True)
    for path in paths:
        for token in None, stranger:
            status, text = read(server, path, token)
            assert status < 500, path
            assert SECRET not in text and "hidden-rule" not in text and 'name="seen"' not in text, path


def test_a_form_is_only_for_the_token_that_saw_its_preview(server, name, paths):
    before = server.refs(name)
    path = f"/{name}/land?revision=topic"
    form = urlencode(
        re.findall(r'name="(key|seen)" value="([^"]+)"', read(server, path, server.token)[1])[:2]
    )
    for token, status in (server.new_token(name, write=False), 403), (server.new_token(name), 409):
        assert server.request("POST", path, form, bearer(token)).status == status
    assert server.refs(name) == before
    assert server.request("POST", path, form, bearer(server.token)).status == 303
