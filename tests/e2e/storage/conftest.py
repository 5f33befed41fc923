"""The fixtures of these tests."""

import pytest

from tests.support.backed_up import NAME
from tests.support.opening import connect, runtime  # noqa: F401 (fixtures)
from tests.support.server import Server


@pytest.fixture
def start_on(forker):
    """A function that starts a server whose data folder is `folder/data`."""
    started = []

    def start(folder, **options):
        started.append(Server(folder, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()
        assert not [line for line in server.logs() if "traceback" in line]


@pytest.fixture
def source(start_server, work):
    """A server with one commit in `NAME`."""
    server = start_server(compactors=1)
    server.first = work.commit()
    work.git("push", server.url(NAME), "main")
    return server
