"""`ravenna protect` and `ravenna expire`."""

import os

import pytest

from tests.support.garbage import MAIN
from tests.support.server import Work, until

NO_FORCE = "the ref is protected from force pushes"


@pytest.mark.parametrize("size", [9, 2 * 2**20])
def test_a_protected_branch_only_moves_forward(server, name, work, size):
    url, first = server.url(name), work.commit()
    work.git("push", url, "main", "main:refs/heads/release/1")
    said = server.cli("protect", name, "refs/heads/release/*").stdout
    assert said == b"refs/heads/release/* is protected (it matches 1 ref now: refs/heads/release/1)\n"
    work.commit(os.urandom(size))
    work.git("push", url, "main:release/1", "main:refs/heads/release/2")

    # The server has these commits already, so the pack shows nothing of them.
    work.commit()
    stored = work.commit()
    work.git("push", url, "main")
    work.git("push", url, "main:release/1")
    work.commit(os.urandom(size))
    work.git("push", url, "main:release/2")

    before = server.refs(name)
    assert NO_FORCE in work.fails("push", "-f", url, f"{first}:release/1")
    assert "protected from deletion" in work.fails("push", url, ":release/1")
    for start_again in ("checkout", "-qb", "aside", first), ("checkout", "-q", "--orphan", "unrelated"):
        work.git(*start_again)
        work.commit(os.urandom(size))
        assert NO_FORCE in work.fails("push", "-f", url, "HEAD:release/1")
    assert server.refs(name) == before
    work.git("merge", "-q", "-s", "ours", "--allow-unrelated-histories", "--no-edit", "main")
    work.git("push", url, "HEAD:release/1")

    assert (
        b"no rule for refs/heads/release/1 itself"
        in server.cli("unprotect", name, "refs/heads/release/1", check=False).stderr
    )
    server.cli("unprotect", name, "refs/heads/release/*")
    work.git("push", "-f", url, f"{stored}:release/1", ":release/2")


def test_a_protected_tag_never_moves(server, name, work):
    work.commit()
    work.git("push", server.url(name), "main", "main:refs/tags/v1")
    server.cli("protect", name, "refs/tags/*")
    work.commit()
    assert NO_FORCE in work.fails("push", "-f", server.url(name), "main:refs/tags/v1")
    work.git("push", server.url(name), "main:refs/tags/v2")


def test_an_expired_branch_goes_with_no_operator_and_its_tip_is_retained(server, name, work, tmp_path):
    work.commit()
    work.git("push", server.url(name), "main")
    assert b"only branches expire" in server.cli("expire", name, "refs/tags/*", "1d", check=False).stderr
    assert b"write never" in server.cli("expire", name, "refs/heads/*", "0s", check=False).stderr
    server.cli("expire", name, "refs/heads/agent/*", "1s")
    assert b"refs/heads/agent/* expires after 1s" in server.cli("repo", "show", name).stdout
    tip = work.commit()
    work.git("push", server.url(name), "main:refs/heads/agent/1")
    until(lambda: server.refs(name).keys() == {MAIN})
    Work(tmp_path / "empty").git("fetch", server.url(name), tip)
