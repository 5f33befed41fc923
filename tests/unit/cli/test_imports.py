"""What the `ravenna` command imports."""

import sys

from tests.support.server import run


def test_a_client_command_does_not_load_the_server():
    loaded = run(sys.executable, "-c", "import sys, ravenna.cli; print(*sys.modules)").stdout.decode().split()
    assert not {"grpc", "httptools", "dulwich", "ravenna.services", "ravenna.refcas"} & set(loaded)
