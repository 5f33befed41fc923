"""Git LFS, with the real git-lfs."""

import hashlib
import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from tests.support import packs
from tests.support.server import Work, bearer, new_name, until

JSON = {"Content-Type": "application/vnd.git-lfs+json"}
CONTENT = b"0123456789" * 1000
OID = hashlib.sha256(CONTENT).hexdigest()


def batch(server, name, operation, *objects, token=None, headers=None):
    objects = [{"oid": oid, "size": size} for oid, size in objects or [(OID, len(CONTENT))]]
    body = json.dumps({"operation": operation, "objects": objects})
    headers = {**JSON, **({} if token is None else bearer(token)), **(headers or {})}
    response = server.request("POST", f"/{name}.git/info/lfs/objects/batch", body, headers)
    return json.loads(response.body)["objects"] if response.status == 200 else response.status


def transfer(server, name, method, body=None, oid=OID, headers=None):
    return server.request(method, f"/{name}.git/info/lfs/objects/{oid}", body, headers)


def stored(server, repository_id="*"):
    return list(server.data.glob(f"blobs/repos/{repository_id}/lfs/*/*"))


def round_trip(server, name, work, tmp_path):
    work.use_lfs()
    contents = {"large.bin": os.urandom(12 * 2**20), "small.bin": b"small"}
    for path, content in contents.items():
        work.commit(content, path)
    work.git("push", "-q", server.url(name), "main")
    clone = Work.clone(server.url(name, server.new_token(name, write=False)), tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert {path: (clone.path / path).read_bytes() for path in contents} == contents
    return clone


def test_a_first_push_creates_the_repository_and_locking_is_declined(anywhere, name, work, tmp_path):
    clone = round_trip(anywhere, name, work, tmp_path)
    assert "locksverify=false" in work.git("config", "--list")
    assert "no file locking" in clone.fails("lfs", "lock", "small.bin")
    clone.commit(b"more", "small.bin")
    assert "may not write" in clone.fails("lfs", "push", "origin", "main")


@pytest.mark.parametrize("cloud", ["minio", "azurite"])
def test_a_cloud_store_serves_downloads_itself(start_server, request, cloud, name, work, tmp_path):
    cloud = request.getfixturevalue(cloud)
    server = start_server(flags=["--blob", cloud.new_url()], env=cloud.env)
    round_trip(server, name, work, tmp_path)
    assert transfer(server, name, "PUT", CONTENT).status == 200
    # The store checks nothing, so only a client that is known to check is sent there.
    assert batch(server, name, "download")[0]["actions"]["download"]["href"].startswith(server.base)
    git_lfs = {"User-Agent": "git-lfs/3.3.0"}
    href = batch(server, name, "download", headers=git_lfs)[0]["actions"]["download"]["href"]
    assert href.startswith(f"http://127.0.0.1:{cloud.port}/") and urllib3.request("GET", href).data == CONTENT
    assert urllib3.request("PUT", href, body=b"other").status in (400, 403)
    assert transfer(server, name, "PUT", os.urandom(6 * 2**20), oid="0" * 64).status == 400
    assert transfer(server, name, "GET", oid="0" * 64).status == 404
    server.stop()
    server.flags.append("--no-presign")
    server.start()
    [entry] = batch(server, name, "download", headers=git_lfs)
    assert entry["actions"]["download"]["href"].startswith(server.base)


def test_an_object_counts_only_once_it_matches_and_a_broken_upload_can_be_repeated(start_server, name):
    server = start_server()
    path = batch(server, name, "upload")[0]["actions"]["upload"]["href"].removeprefix(server.base)
    for body, words in (
        (CONTENT[::-1], b"its SHA-256 is"),
        (CONTENT[:-1], b"9999"),
        (CONTENT * 2, b"over the"),
    ):
        response = server.request("PUT", path, body)
        assert response.status == 400 and words in response.body
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"PUT {path.partition('?')[0]} HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n"
        connection.sendall(f"{head}Authorization: Bearer {server.token}\r\n\r\n".encode() + bytes(5 * 2**20))
        until(server.leftovers)
    until(lambda: not server.leftovers())
    assert not stored(server) and batch(server, name, "download")[0]["error"]["code"] == 404
    assert server.request("PUT", path, CONTENT).status == 200
    assert batch(server, name, "upload") == [{"oid": OID, "size": len(CONTENT)}]
    assert batch(server, name, "upload", (OID, 1))[0]["error"]["code"] == 422
    assert "actions" in batch(server, new_name(), "upload")[0]


def test_ranges(server, name):
    server.client.create_repository(name)
    transfer(server, name, "PUT", CONTENT)
    for asked, status, body in [
        ("bytes=5-8", 206, b"5678"),
        ("bytes=9997-", 206, b"789"),
        ("bytes=-2", 206, b"89"),
        ("bytes=-99999", 206, CONTENT),
        ("bytes=9999-99999", 206, b"9"),
        ("bytes=0-1,5-6", 200, CONTENT),
        ("nonsense", 200, CONTENT),
    ]:
        response = transfer(server, name, "GET", headers={"Range": asked})
        assert (response.status, response.body) == (status, body), asked
    assert transfer(server, name, "GET", headers={"Range": "bytes=10000-"}).status == 416
    assert transfer(server, name, "GET", headers={"Range": "bytes=1-2", "If-Range": '"x"'}).body == CONTENT
    assert transfer(server, name, "HEAD").headers["Content-Length"] == "10000"


def test_rights_and_quotas(server, name):
    server.client.create_repository(name)
    scoped, reader = server.new_token(name, "refs/heads/a"), server.new_token(name, write=False)
    tokens = ["", server.new_token(new_name()), reader, scoped]
    assert [batch(server, name, "upload", token=token) for token in tokens[:3]] == [401, 404, 403]
    assert [transfer(server, name, "PUT", CONTENT, headers=bearer(t)).status for t in tokens] == [
        401,
        404,
        403,
        200,
    ]
    assert [transfer(server, name, "GET", headers=bearer(t)).status for t in tokens] == [401, 404, 200, 200]
    server.client.set_visibility(name, public=True)
    assert "actions" in batch(server, name, "download", token="")[0]
    assert [batch(server, name, "upload", token=token) for token in tokens[:2]] == [401, 403]
    assert batch(server, f"{name}-new", "upload", token=server.new_token("test/*", "refs/heads/a")) == 404

    small = server.new_token(name, push_bytes_max=10)
    assert (
        "token's quota" in batch(server, name, "upload", ("0" * 64, 11), token=small)[0]["error"]["message"]
    )
    server.client.set_quota(name, bytes_max=15_000)
    fits, over = batch(server, name, "upload", ("0" * 64, 5000), ("1" * 64, 5001))
    assert "actions" in fits and "past its quota" in over["error"]["message"]
    assert transfer(server, name, "PUT", bytes(5001), oid="1" * 64).status == 413


def test_bad_batches_and_a_proxy(server, name):
    path = f"/{name}.git/info/lfs/objects/batch"
    for body in "", "[]", '{"operation": "x", "objects": []}', '{"operation": "upload", "objects": [1]}':
        response = server.request("POST", path, body, JSON)
        assert response.status == 400 and json.loads(response.body)["message"]
    answers = batch(server, name, "upload", ("../../x", 1), (OID, -1), (OID, "1"), (None, 1), (OID, 2**60))
    assert [entry["error"]["code"] for entry in answers] == [422] * 5
    assert batch(server, name, "upload", headers={"Content-Type": "text/plain"}) == 400
    assert batch(server, name, "upload", *[(OID, 1)] * 1001) == 413
    proxy = {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "example.invalid",
        "X-Forwarded-Prefix": "/git/",
    }
    href = batch(server, name, "upload", headers=proxy)[0]["actions"]["upload"]["href"]
    assert href.startswith(f"https://example.invalid/git/{name}.git/info/lfs/objects/")


def test_objects_go_with_forks_and_only_with_their_repository(start_server, name):
    server = start_server(compactors=1, limits={"archive_interval_seconds": 0.2})
    client, source = server.client, server.client.create_repository(name)
    transfer(server, name, "PUT", CONTENT)
    client.collect_garbage(name, retain_seconds=0, now=True)
    client.fork_repository(name, "test/fork")
    client.delete_repository(name)
    client.undelete_repository(name)
    assert transfer(server, name, "GET").body == CONTENT
    client.set_retention(name, 0)
    client.delete_repository(name)
    until(lambda: not stored(server, source.id))
    assert transfer(server, "test/fork", "GET").body == CONTENT

    [path] = stored(server)
    path.write_bytes(CONTENT[::-1])
    assert "is corrupt" in client.check("test/fork").problems[0]
    assert transfer(server, "test/fork", "GET").status == 500


def test_git_lfs_is_told_to_come_back_while_every_slot_is_taken(start_server, name, work, tmp_path):
    limits = {"lfs_uploads_max": 1, "lfs_slot_wait_seconds": 0.05, "lfs_retry_seconds": 1}
    server = start_server(limits=limits)
    batch(server, name, "upload")
    work.use_lfs()
    work.commit(os.urandom(8 * 2**20), "large.bin")
    trace = tmp_path / "trace"
    trace.touch()
    with ThreadPoolExecutor() as pool:
        with socket.create_connection(("127.0.0.1", server.port)) as slow:
            head = f"PUT /{name}.git/info/lfs/objects/{OID} HTTP/1.1\r\nContent-Length: 99999999\r\n"
            head += f"Host: x\r\nAuthorization: Bearer {server.token}\r\n\r\n"
            slow.sendall(head.encode() + bytes(5 * 2**20))
            until(server.leftovers)
            response = transfer(server, name, "PUT", CONTENT)
            assert (response.status, response.headers["retry-after"]) == (429, "1")
            push = pool.submit(work.git, "push", server.url(name), "main", env={"GIT_TRACE": str(trace)})
            until(lambda: push.done() or b"HTTP: 429" in trace.read_bytes())
        push.result()
    assert len(stored(server)) == 1


def test_a_download_is_told_to_come_back_while_every_slot_is_taken(start_server, name):
    server = start_server(limits={"lfs_downloads_max": 1, "lfs_slot_wait_seconds": 0.05})
    content = bytes(32 * 2**20)  # more than the sockets hold
    oid = hashlib.sha256(content).hexdigest()
    batch(server, name, "upload")
    assert transfer(server, name, "PUT", content, oid).status == 200
    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        head = f"GET /{name}.git/info/lfs/objects/{oid} HTTP/1.1\r\nHost: x\r\n"
        slow.sendall(f"{head}Authorization: Bearer {server.token}\r\n\r\n".encode())
        assert slow.recv(12) == b"HTTP/1.1 200"
        response = transfer(server, name, "GET", oid=oid)
        assert (response.status, response.headers["retry-after"]) == (429, "30")


def push_a_tag(server, name, hash, token=None):
    """Push a tag of a new file, and return the report. Only a recent git can push SHA-256 to a new name."""
    file = packs.Obj("blob", os.urandom(8), hash)
    ref = b"refs/tags/" + file.hex.encode()
    command = b"%s %s %s" % (b"0" * len(file.hex), file.hex.encode(), ref)
    command += b"\0report-status object-format=" + hash.encode()
    body = packs.pkt(command) + b"0000" + packs.pack(file, hash=hash)
    return server.post(name, body, bearer(token or server.token)).body


@pytest.mark.parametrize(("first", "other"), [("sha256", "sha1"), ("sha1", "sha256")])
def test_the_first_push_chooses_the_hash_of_what_an_upload_has_created(anywhere, name, first, other):
    def offered(service):
        response = anywhere.request("GET", f"/{name}.git/info/refs?service={service}")
        return re.findall(r"object-format=(\w+)", response.body.decode())

    batch(anywhere, name, "upload")
    assert transfer(anywhere, name, "PUT", CONTENT).status == 200
    assert (offered("git-receive-pack"), offered("git-upload-pack")) == (["sha1", "sha256"], ["sha1"])

    assert b"ok refs/tags/" in push_a_tag(anywhere, name, first)
    assert offered("git-receive-pack") == offered("git-upload-pack") == [first]
    assert f"uses {first}, and the push {other}".encode() in push_a_tag(anywhere, name, other)
    assert transfer(anywhere, name, "GET").body == CONTENT
    anywhere.cli("gc", name)
    anywhere.cli("fsck", name)


def test_no_hash_is_chosen_by_a_refused_push_nor_in_place_of_a_creators(server, name):
    batch(server, name, "upload")
    assert b"ng refs/tags/" in push_a_tag(server, name, "sha256", server.new_token(name, "refs/heads/*"))
    assert server.client.get_repository(name).object_format == "sha1"

    created = server.client.create_repository(new_name())
    assert b"uses sha1, and the push sha256" in push_a_tag(server, created.name, "sha256")


def test_a_recent_git_creates_a_sha256_repository_with_lfs_files(server, name, tmp_path):
    work = Work(tmp_path / "work", "--object-format=sha256")
    if tuple(map(int, re.findall(r"\d+", work.git("version"))[:2])) < (2, 56):
        pytest.skip("an older git may not push SHA-256 to a new name; run `make test-current-git`")
    round_trip(server, name, work, tmp_path)
    assert server.client.get_repository(name).object_format == "sha256"
