"""The credential helper sees a user in git's URL, even if git has forgotten it."""

import pytest

from ravenna.cli.asking_git import user_in

SHELL = ["/bin/sh", "-c", "f() { :; }; f get", "http://shell@host:1/a/b"]


@pytest.mark.parametrize(
    ("url", "user"),
    [
        ("http://agent:expired@host:1/a/b", "agent"),
        ("https://token@HOST:1/a/b", "token"),
        ("http://:token@host:1/a/b", ""),
        ("http://host:1/a/b@c", None),
        ("http://agent:token@moved-from:1/a/b", None),
        ("http://[", None),
    ],
)
def test_the_user_comes_from_the_http_helpers_url(url, user):
    assert user_in([SHELL, [], ["/usr/lib/git-core/git-remote-https", "origin", url]], "host:1") == user


def test_other_callers_name_no_user():
    assert user_in([SHELL, ["git", "credential", "fill"]], "host:1") is None
