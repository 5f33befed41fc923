"""What importing the client loads, as seen in a new process."""

import sys

import pytest

from tests.support.server import run

HEAVY = {"azure", "cryptography", "dulwich", "grpc", "numpy", "obstore", "prometheus_client", "uvloop"}
SHARED = {"client", "errors", "layout", "proto", "urls"}


@pytest.mark.parametrize("client", ["Client", "AsyncClient"])
def test_a_client_loads_nothing_of_the_server_or_the_clouds(client):
    program = f"import sys; from ravenna.client import {client}; print(*sys.modules)"
    modules = run(sys.executable, "-c", program).stdout.decode().split()
    packages = {module.split(".")[0] for module in modules}

    assert not packages & HEAVY
    assert {module.split(".")[1] for module in modules if module.startswith("ravenna.")} <= SHARED
    assert ("aiohttp" in packages) == (client == "AsyncClient")
