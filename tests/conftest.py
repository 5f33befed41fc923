import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.checkers import CHECKER_ENV
from tests.support.clouds import Azurite, Minio
from tests.support.cluster import ROLES, Cluster
from tests.support.forge import Forge, Mirror
from tests.support.http_site import ask, contexts, serve  # noqa: F401 (fixtures)
from tests.support.server import Server, Work, new_name, until
from tests.support.site import Site

# Every run tries the same examples. For others, and more: HYPOTHESIS_PROFILE=long make test
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def check_and_stop(server):
    """No test may leave a child process, a temporary file or a traceback behind."""
    try:
        if server.process.poll() is None:
            until(lambda: not server.leftovers())
    finally:
        server.stop()
    assert not [line for line in server.logs() if "traceback" in line]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared between tests, with default settings."""
    shared = Server(tmp_path_factory.mktemp("server"), compactors=1)
    yield shared
    check_and_stop(shared)


@pytest.fixture(scope="session")
def python_server(tmp_path_factory):
    """Like `server`, but as if it had been installed with no compiler."""
    shared = Server(tmp_path_factory.mktemp("python-server"), compactors=1, env=CHECKER_ENV["python"])
    yield shared
    check_and_stop(shared)


@pytest.fixture
def checker():
    """The pack checker that `site` uses. To run with both, see `with_each_checker`."""
    return "compiled"


@pytest.fixture
def start_server(tmp_path):
    started = []

    def start(**options):
        started.append(Server(tmp_path / f"server{len(started)}", **options))
        return started[-1]

    yield start
    for own in started:
        check_and_stop(own)


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    """The frontend of a shared cluster in which each role has its own process, and there are two replicas."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as shared:
        frontend, *_ = shared.add(*ROLES, "replica")
        shared.settle()
        frontend.cluster = shared
        yield frontend


@pytest.fixture(params=["server", "split"])
def anywhere(request):
    """One process, and then a process for each role."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as own:
        yield own


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    shared = Azurite(tmp_path_factory.mktemp("azurite"))
    shared.start()
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    shared = Minio(tmp_path_factory.mktemp("minio"))
    shared.start()
    yield shared
    shared.stop()


@pytest.fixture
def name():
    return new_name()


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


@pytest.fixture
def forge(tmp_path, work):
    with closing(Forge(tmp_path)) as made:
        work.commit()
        work.git("remote", "add", "forge", made.url)
        work.git("push", "-q", "forge", "main")
        yield made


@pytest.fixture
def mirror(start_server, name, forge, tmp_path):
    with closing(Mirror(start_server(limits={}), name, forge.url, tmp_path)) as made:
        yield made


@pytest.fixture
async def site(tmp_path, checker):
    made = Site(tmp_path, checker)
    yield made
    await made.runtime.tasks.wait()
