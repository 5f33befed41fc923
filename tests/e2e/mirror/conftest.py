"""A fixture for the tests of syncs that need no server of their own."""

from contextlib import closing

import pytest

from tests.support.forge import Mirror


@pytest.fixture
def shared_mirror(server, name, forge, tmp_path):
    """The mirror commands, between `forge` and the shared server."""
    with closing(Mirror(server, name, forge.url, tmp_path)) as made:
        yield made
