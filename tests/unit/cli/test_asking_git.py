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
        ("http://agent:token@moved-from:1/a/b", "agent"),
        ("http://agent:token@host:80/a/b", "agent"),
        ("http://agent:token@[0:0::1]:1/a/b", "agent"),
        ("http://agent:to[ken@host:1/a/b", "agent"),
        ("http://[", None),
    ],
)
def test_the_user_comes_from_the_http_helpers_url(url, user):
    assert user_in([SHELL, [], ["/usr/lib/git-core/git-remote-https", "origin", url]]) == user


def test_other_callers_name_no_user():
    assert user_in([SHELL, ["git", "credential", "fill"]]) is None


def test_a_negotiation_has_the_user_of_its_push():
    negotiation = ["git-remote-http", "http://host/a/b", "http://host/a/b"]
    push = ["git-remote-http", "origin", "http://agent:token@host/a/b"]
    assert user_in([SHELL, negotiation, ["git", "send-pack"], push]) == "agent"
