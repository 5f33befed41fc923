"""A server behind a real nginx, and URLs as scripts join them."""

import io
import json
import os
import tarfile
from contextlib import closing

import pytest
import urllib3

from ravenna.client import Client, LimitExceeded, OutcomeUnknown
from tests.support.forge import Mirror
from tests.support.nginx import Nginx
from tests.support.ports import free_port
from tests.support.server import RAVENNA, Work, bearer, run, until

# The manual's settings for a proxy that keeps the server's paths.
FROM_THE_MANUAL = """
    client_max_body_size 0;
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_read_timeout 15m;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-Proto $scheme;
"""


@pytest.fixture
def nginx(server, tmp_path, request):
    with closing(Nginx(tmp_path / "nginx", server, getattr(request, "param", ""))) as proxy:
        yield proxy


def clone_url(nginx, server, name):
    return f"http://anyone:{server.token}@127.0.0.1:{nginx.port}/{name}.git"


def get(nginx, server, path, **options):
    return urllib3.request("GET", nginx.base + path, headers=bearer(server.token), timeout=30, **options)


@pytest.mark.parametrize(
    ("nginx", "size_bytes", "lfs_passes_through"),
    [
        ("", 300_000, False),
        ("proxy_set_header Host $host; proxy_set_header X-Forwarded-Port $server_port;", 300_000, True),
        (FROM_THE_MANUAL, 1_500_000, True),
    ],
    ids=["default", "forwarded port", "from the manual"],
    indirect=["nginx"],
)
def test_push_clone_lfs_watch_and_the_gateway(
    server, nginx, name, work, tmp_path, size_bytes, lfs_passes_through
):
    url, plain, large = clone_url(nginx, server, name), os.urandom(size_bytes), os.urandom(size_bytes)
    work.use_lfs()
    work.commit(plain, "plain")
    tip = work.commit(large, "large.bin")
    with Client(nginx.base, server.token) as client:
        client.create_repository(name)
        with client.watch(name) as events:
            work.git("push", "-q", url, "main")
            assert next(events).new == tip
    login = {"RAVENNA_URL": nginx.base, "RAVENNA_TOKEN": server.token}
    assert b"main" in run(*RAVENNA, "watch", name, "--from", "1", "-n", "1", env=login).stdout
    with closing(get(nginx, server, f"/{name}/events?from=0", preload_content=False)) as stream:
        assert any(tip.encode() in line for line in iter(stream.readline, b""))

    clone = Work.clone(url, tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert [(clone.path / file).read_bytes() for file in ("plain", "large.bin")] == [plain, large]
    assert (f"PUT /{name}.git/info/lfs/objects/" in nginx.requests()) == lfs_passes_through

    assert get(nginx, server, f"/{name}/raw/main/large.bin").data == large
    assert b"large.bin" in get(nginx, server, f"/{name}/raw/main/").data
    with tarfile.open(fileobj=io.BytesIO(get(nginx, server, f"/{name}/archive/main.tar.gz").data)) as archive:
        assert plain in [archive.extractfile(member).read() for member in archive if member.isfile()]


def test_mirror_push_follows_through_a_default_nginx(server, nginx, name, forge, work, tmp_path):
    with closing(Mirror(server, name, forge.url, tmp_path)) as mirror:
        mirror.env = {"RAVENNA_URL": nginx.base}
        mirror.sync()
        following = mirror.start("push", "--follow", "--ref", "refs/heads/agent/*")
        until(lambda: "Nothing new" in following.output())
        tip = work.commit()
        work.git("push", "-q", server.url(name), "main:agent/1")
        until(lambda: forge.refs().get(b"refs/heads/agent/1") == tip)


def test_the_client_says_what_the_proxy_has_refused(server, nginx, name, tmp_path):
    with Client(nginx.base, server.token) as client, pytest.raises(LimitExceeded, match="max_body_size"):
        client.read_files(name, "main", [f"{n:0200}" for n in range(6000)])

    class Stopped:
        base = f"http://127.0.0.1:{free_port()}"

    with (
        closing(Nginx(tmp_path / "alone", Stopped)) as alone,
        Client(alone.base, server.token) as client,
        pytest.raises(OutcomeUnknown, match="got no answer from the server"),
    ):
        client.whoami()


def test_doubled_slashes_count_as_one_on_every_route(server, name, work, tmp_path):
    doubled = name.replace("/", "//")
    url = server.url(f"/{doubled}")
    work.use_lfs()
    tip = work.commit(b"large", "d/large.bin")
    work.git("push", "-q", url, "main")
    assert Work.clone(url, tmp_path / "clone").git("rev-parse", "HEAD") == tip
    assert server.request("GET", f"//{doubled}//raw//main///d//large.bin").body == b"large"
    for path in "//", "//healthz", "//metrics", f"//{doubled}//archive//main.zip":
        assert server.request("GET", path).status == 200, path
    json_type = {"Content-Type": "application/json"}
    found = server.request(
        "POST", "//ravenna.v1.Repositories//GetRepository", f'{{"name": "{name}"}}', json_type
    )
    assert json.loads(found.body)["name"] == name
    assert server.client.get_repository(f"{server.base}//{doubled}.git").name == name
    # The query is left as it is.
    assert b"bad version '1//2'" in server.request("GET", f"//{doubled}//events?from=1//2").body
