"""Keep the unit tests free of servers, so that they stay quick and need nothing installed but git.

Every server of the tests, whether Ravenna, etcd or a cloud store, starts by claiming a port, and every client
by connecting to one. Python reports both to audit hooks, so a unit test that tries either fails on the spot.
"""

import sys

import pytest

from tests.support.disk import tmp_path  # noqa: F401 (fixture)

_ADVICE = "a unit test may not use a server or a socket: move it to tests/e2e/"
# An earlier test may have started one of these already, and then no port is claimed.
_SHARED_SERVERS = {"server", "python_server", "split", "azurite", "minio"}

_in_unit_test = False


def _refuse_sockets(event, _arguments):
    if _in_unit_test and event in ("socket.bind", "socket.connect"):
        pytest.fail(_ADVICE)


sys.addaudithook(_refuse_sockets)  # A hook cannot be removed, so the fixture switches it on and off.


@pytest.fixture(autouse=True)
def no_servers(request):
    """Fail a test that asks for a shared server, or that binds or connects a socket."""
    global _in_unit_test
    assert _SHARED_SERVERS.isdisjoint(request.fixturenames), _ADVICE
    _in_unit_test = True
    yield
    _in_unit_test = False
