"""The fixtures that all tests share.

A test that needs a server takes `server` and a `name` of its own if it can, since starting one costs more
than most tests do. It takes `start_server` or `cluster` only for other settings, or to stop or damage the
server.
"""

import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support import child_forker
from tests.support.checkers import CHECKER_ENV
from tests.support.clouds import Azurite, Minio
from tests.support.cluster import ROLES, Cluster
from tests.support.disk import directory_on_disk
from tests.support.forge import Forge, Mirror
from tests.support.http_site import ask, contexts, serve  # noqa: F401 (fixtures)
from tests.support.server import ENV, Server, Work, new_name, until
from tests.support.site import Site

pytest_plugins = ["tests.scheduling"]

# Every run tries the same examples. For others, and more: HYPOTHESIS_PROFILE=long make test
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


_MEMORY_DIRECTORY = "/dev/shm"
_MEMORY_BYTES_MIN = 8 * 2**30


def pytest_configure():
    """Keep the tests' files in memory if there is room: servers wait for the disk at every write.

    A replica reads its cache in another way there (see packs/store/descriptors.py). So that both ways are
    tested, the shared `server`, the unit tests and the contract suites stay on the disk.
    """
    if not os.access(_MEMORY_DIRECTORY, os.W_OK):
        return
    system = os.statvfs(_MEMORY_DIRECTORY)
    may_execute = not system.f_flag & os.ST_NOEXEC  # Some tests write hooks.
    if may_execute and system.f_bavail * system.f_frsize >= _MEMORY_BYTES_MIN:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", _MEMORY_DIRECTORY)


@pytest.fixture(scope="session")
def forker():
    """Have the servers that start from now on fork their children. See child_forker.py."""
    with child_forker.running(ENV) as Server.forker_env:
        yield
    Server.forker_env = {}


def check_and_stop(server):
    """Stop a server. No test may leave it with a child process, a temporary file or a traceback."""
    try:
        if server.process.poll() is None:
            until(lambda: not server.leftovers())
    finally:
        server.stop()
    assert not [line for line in server.logs() if "traceback" in line]


@pytest.fixture(scope="session")
def server(forker):
    """A server that tests share, with default settings. Its data is on the disk."""
    with directory_on_disk() as directory:
        shared = Server(directory, compactors=1)
        yield shared
        check_and_stop(shared)


@pytest.fixture(scope="session")
def python_server(tmp_path_factory):
    """Like `server`, but as if it had been installed with no compiler."""
    env = CHECKER_ENV["python"]
    with child_forker.running(ENV | env) as forker_env:
        shared = Server(tmp_path_factory.mktemp("python-server"), compactors=1, env=env | forker_env)
        yield shared
        check_and_stop(shared)


@pytest.fixture
def checker():
    """The pack checker that `site` uses. To run with both, see `with_each_checker`."""
    return "compiled"


@pytest.fixture
def start_server(tmp_path, forker):
    """A function that starts a `Server` of the test's own, with these options."""
    started = []

    def start(**options):
        started.append(Server(tmp_path / f"server{len(started)}", **options))
        return started[-1]

    yield start
    for own in started:
        check_and_stop(own)


@pytest.fixture(scope="session")
def split(tmp_path_factory, forker):
    """The frontend of a shared cluster in which each role has its own process, and there are two replicas."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as shared:
        frontend, *_ = shared.add(*ROLES, "replica")
        shared.settle()
        frontend.cluster = shared
        yield frontend


@pytest.fixture(params=["server", "split"])
def anywhere(request):
    """Run a test on `server`, and again on `split`."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def cluster(tmp_path, forker):
    """A `Cluster` of the test's own, with etcd running and no node yet."""
    with Cluster(tmp_path / "cluster") as own:
        yield own


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """An Azurite that tests share. Each takes a store of its own with `new_url`."""
    shared = Azurite(tmp_path_factory.mktemp("azurite"))
    shared.start()
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A MinIO that tests share. Each takes a store of its own with `new_url`."""
    shared = Minio(tmp_path_factory.mktemp("minio"))
    shared.start()
    yield shared
    shared.stop()


@pytest.fixture
def name():
    """A repository name that no other test uses."""
    return new_name()


@pytest.fixture
def work(tmp_path):
    """An empty local repository."""
    return Work(tmp_path / "work")


@pytest.fixture
def forge(tmp_path, work):
    """A stock Git server, which has `work`'s first commit on main and is its remote `forge`."""
    with closing(Forge(tmp_path)) as made:
        work.commit()
        work.git("remote", "add", "forge", made.url)
        work.git("push", "-q", "forge", "main")
        yield made


@pytest.fixture
def mirror(start_server, name, forge, tmp_path):
    """The mirror commands, between `forge` and a server of the test's own that takes faults."""
    with closing(Mirror(start_server(limits={}), name, forge.url, tmp_path)) as made:
        yield made


@pytest.fixture
async def site(tmp_path, checker):
    """Ref-CAS and a replica in the test's own process."""
    made = Site(tmp_path, checker)
    yield made
    await made.runtime.tasks.wait()
