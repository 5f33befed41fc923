"""A real server sends no wrong byte of a damaged large file, by any route."""

import http.client
import os
import shutil

import pytest

from ravenna.client import RavennaError
from ravenna.units import MIB
from tests.support.large_file import CONTENT, DAMAGED_AT, HEADER, POINTER, SIZE, flip
from tests.support.server import until


def download(server, path, start=None):
    """Whether it succeeded, and the bytes of the file that arrived."""
    try:
        response = server.request("GET", path, None, {} if start is None else {"Range": f"bytes={start}-"})
    except http.client.IncompleteRead as error:
        return False, error.partial
    assert response.status in (200, 206, 500)
    return (False, b"") if response.status == 500 else (True, response.body)


def test_no_route_gives_wrong_bytes_that_a_client_could_resume_from(start_server, name, work):
    server = start_server()
    work.commit(CONTENT)
    work.commit(
        b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n"
        % (POINTER.oid.encode(), SIZE),
        "lfs",
    )
    work.commit(b"lfs filter=lfs\n", ".gitattributes")
    work.git("push", "-q", server.url(name), "main")
    raw = f"/{name}/raw/main/file"
    lfs = f"/{name}.git/info/lfs/objects/{POINTER.oid}"
    assert server.request("PUT", lfs, CONTENT).status == 200
    until(lambda: len([*server.data.glob("blobs/repos/*/checksums/*/*")]) == 2)

    def largest(pattern):
        return max(server.data.glob(pattern), key=lambda path: path.stat().st_size)

    # In the cache: the content, and then the size in the entry's header.
    flip(largest("cache/*/packs/*.pack"), DAMAGED_AT)
    assert download(server, raw, DAMAGED_AT - 1000) == (True, CONTENT[DAMAGED_AT - 1000 :])
    flip(largest("cache/*/packs/*.pack"), DAMAGED_AT)
    assert b"".join(server.client.stream_file(name, "main", "file")) == CONTENT
    server.stop()
    cached = largest("cache/*/packs/*.pack")
    flip(cached, cached.read_bytes().index(HEADER) + 3, 0x04)
    server.start()
    assert download(server, raw) in [(False, b""), (True, CONTENT)]
    assert download(server, raw) == (True, CONTENT)

    archive = f"/{name}/archive/main.zip"
    _, sound = download(server, archive)
    flip(largest("cache/*/responses/*"), DAMAGED_AT)
    assert not download(server, archive)[0]
    assert download(server, archive) == (True, sound)

    server.stop()
    shutil.rmtree(server.data / "cache")
    flip(largest("blobs/repos/*/packs/*"), DAMAGED_AT)
    flip(stored_lfs := largest("blobs/repos/*/lfs/*/*"), DAMAGED_AT)
    server.start()
    for path in raw, lfs, f"/{name}/raw/main/lfs":
        for start in None, DAMAGED_AT - 100_000:
            succeeded, received = download(server, path, start)
            assert not succeeded and CONTENT[start:].startswith(received)
    assert not download(server, archive)[0]
    with pytest.raises(RavennaError, match="corrupt"):
        b"".join(server.client.stream_file(name, "main", "file"))

    for size_bytes in 3 * MIB, 1000, 0:  # Neither "that is all" nor "you have it all" may be said.
        os.truncate(stored_lfs, size_bytes)
        for start in None, 1, size_bytes:
            assert download(server, lfs, start) == (False, b"")
