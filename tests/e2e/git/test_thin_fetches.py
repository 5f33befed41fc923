"""Stock git fetches what stock git has pushed in thin packs."""

import random

import pytest

from tests.support.fetches import post, request, sources
from tests.support.server import Work

LINES = [b"%032x\n" % random.Random(n).getrandbits(128) for n in range(600)]
PATH = "src/module.py"


def version(number):
    return b"".join(LINES) + b"edit %d\n" % number


def push_versions(work, url, numbers):
    """One push for each. Returns the commits."""
    commits = []
    for number in numbers:
        commits.append(work.commit(version(number), PATH))
        work.git("push", "-q", url, "main")
    return commits


@pytest.fixture
def url(server, name, work):
    """Of a repository with version 0, in a folder that is large enough for git to send deltas of it too."""
    for number in range(12):
        (work.path / "src").mkdir(exist_ok=True)
        (work.path / f"src/other-{number}.py").write_bytes(LINES[number])
    work.git("add", ".")
    push_versions(work, server.url(name), [0])
    return server.url(name)


def test_a_fetch_gets_the_delta_that_was_pushed_only_if_it_takes_thin_packs(
    server, name, work, url, tmp_path
):
    client = Work.clone(url, tmp_path / "client")
    old = work.git("rev-parse", "HEAD")
    [new] = push_versions(work, url, [1])
    before = sources(server)

    complete = post(server, name, request(f"want {new}", f"have {old}", "done"))
    Work(tmp_path / "empty", "--bare").git("index-pack", "--stdin", stdin=complete.pack)
    thin = post(server, name, request(f"want {new}", f"have {old}", "thin-pack", "done"))
    client.git("index-pack", "--stdin", "--fix-thin", stdin=thin.pack)

    assert (thin.objects, complete.objects) == (4, 4)
    assert len(thin.pack) < 600 < 10_000 < len(complete.pack)
    assert client.git("show", f"{new}:{PATH}") == version(1).decode().strip()
    assert sources(server) == before | {"process": before["process"] + 2}


@pytest.mark.parametrize("flags", [[], ["--depth=1"], ["--filter=blob:none"], ["--filter=tree:0"]])
def test_clients_follow_pushes_that_undo_each_other(work, url, tmp_path, flags):
    client = Work.clone(url, tmp_path / "client", *flags)
    for numbers in [1], [0], [1, 2, 1], [2, 0, 2]:
        push_versions(work, url, numbers)
        client.git("pull", "-q", "--ff-only")
        assert (client.path / PATH).read_bytes() == version(numbers[-1])
    client.git("fsck", "--no-dangling")

    late = Work.clone(url, tmp_path / "late", *flags)
    assert (late.path / PATH).read_bytes() == version(2)
    late.git("fsck", "--no-dangling")


def test_a_replica_with_an_empty_cache_serves_chains_across_packs(start_server, name, work, tmp_path):
    server = start_server()
    push_versions(work, server.url(name), [0])
    client = Work.clone(server.url(name), tmp_path / "client")
    push_versions(work, server.url(name), [1, 0, 1, 2, 3])
    server.stop()
    (server.data / "cache").rename(tmp_path / "old-cache")
    server.start()

    client.git("pull", "-q", "--ff-only")
    assert (client.path / PATH).read_bytes() == version(3)
    assert server.cli("cat", name, "main~1", PATH).stdout == version(2)
    assert sources(server)["git"] == 0


def test_a_large_file_that_is_stored_as_a_delta_is_served(start_server, name, work):
    """The first version is rebuilt in process. The second is over the limit for that, and is left to git."""
    body = random.Random(1).randbytes(1_100_000)
    server = start_server(limits={"read_object_bytes_max": len(body) + 1000})
    work.commit(body)
    work.git("push", "-q", server.url(name), "main")
    for content in body + b"more", body + bytes(2000):
        work.commit(content)
        work.git("push", "-q", server.url(name), "main")
        assert server.cli("cat", name, "main", "file").stdout == content
        end = server.request("GET", f"/{name}/raw/main/file", headers={"Range": "bytes=-3000"})
        assert (end.status, end.body) == (206, content[-3000:])
