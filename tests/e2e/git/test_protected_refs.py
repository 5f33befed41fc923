"""A protected ref stays protected when the object that is pushed to it is stored already."""

from tests.support.server import run


def test_a_protected_ref_cannot_be_forced_to_a_stored_tag(server, name, work):
    work.commit()
    work.git("push", server.url(name), "main", "main:refs/releases/x")
    server.cli("protect", name, "refs/releases/*")
    work.git("commit", "--amend", "-m", "other")
    work.git("tag", "-am", "t", "t")
    work.git("push", server.url(name), "t")
    refused = run("git", "push", server.url(name), "+t:refs/releases/x", cwd=work.path, check=False)
    assert b"protected from force pushes" in refused.stderr
