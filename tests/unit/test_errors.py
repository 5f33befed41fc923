"""Errors that cross from one process to another."""

from ravenna.errors import NotFound, RavennaError, from_code
from ravenna.git.process import GitFailed


def test_a_code_gives_the_class_that_declares_it_and_not_one_that_inherits_it():
    assert type(from_code(NotFound.code, "no such ref")) is NotFound
    assert type(from_code(GitFailed.code, "a bug")) is RavennaError
