"""Any repository's files over HTTP."""

import http.client
import io
import json
import os
import re
import tarfile
import zipfile
from hashlib import sha256
from html import unescape
from urllib.parse import urljoin

import pytest

from ravenna.git.lfs import Pointer
from tests.support.server import Work, bearer, new_name

LARGE = os.urandom(1500) * 2000
FILES = {
    "README": b"Read me\n",
    "a/b/c.txt": b"c",
    "a/page.html": b"<script>alert(1)</script>",
    "a/picture.svg": b"<svg/>",
    "a/x.tar.gz": b"\x1f\x8b",
    "a/<img src=x onerror=1>\"'&?#%": b"odd",
    "a/javascript:alert(1)": b"scheme",
    "a/latin\udce9": b"\xe9",
    "empty": b"",
    "large": LARGE,
    "info/refs": b"a file",
}
LINKS = {
    "deep": "a/b",
    "a/b/top": "../..",
    "chain": "deep/c.txt",
    "through": "deep/../page.html",
    "loop": "loop",
    "above": "../outside",
    "around": "../work/README",
    "absolute": "/README",
    "dangling": "nothing",
    "slashed": "README/",
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    work = Work(tmp_path_factory.mktemp("gateway") / "work")
    work.use_lfs()
    work.commit(LARGE[::-1], "model.bin")
    for path, content in FILES.items():
        (work.path / path).parent.mkdir(parents=True, exist_ok=True)
        (work.path / path).write_bytes(content)
    for path, target in LINKS.items():
        (work.path / path).symlink_to(target)
    (work.path / "README").chmod(0o755)
    work.git("add", ".")
    work.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    work.git("commit", "-qm", "files")
    work.git("tag", "-am", "one", "v1")
    return work


@pytest.fixture
def get(anywhere, name, source):
    source.git("push", "-q", anywhere.url(name), "main", "v1", "main~1:refs/heads/old/one")

    def request(path, method="GET", **headers):
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        return anywhere.request(method, path if path.startswith("/") else f"/{name}/{path}", None, headers)

    return request


def test_files_revisions_and_types(get, source):
    commit = source.git("rev-parse", "main")
    for revision in "main", "HEAD", "v1", "refs/heads/main", commit, commit[:8], "main%5E%7Btree%7D":
        assert get(f"raw/{revision}/a/b/c.txt").body == b"c"
    for revision in "old/one", "old%2Fone", "main~1":
        assert (get(f"raw/{revision}/model.bin").body, get(f"raw/{revision}/README").status) == (
            LARGE[::-1],
            404,
        )
    for path, kind in {
        "README": "text/plain; charset=utf-8",
        "a/page.html": "text/html; charset=utf-8",
        "a/picture.svg": "image/svg+xml; charset=utf-8",
        "a/x.tar.gz": "application/gzip",
        "large": "application/octet-stream",
        "empty": "text/plain; charset=utf-8",
        "info/refs": "text/plain; charset=utf-8",
    }.items():
        response, head = get(f"raw/main/{path}"), get(f"raw/main/{path}", "HEAD")
        assert (response.body, head.body, head.headers["Content-Length"]) == (
            FILES[path],
            b"",
            str(len(FILES[path])),
        )
        assert (response.headers["Content-Type"], response.headers["Content-Encoding"]) == (kind, None)
        assert response.headers["Content-Security-Policy"].startswith("sandbox;")
        assert response.headers["X-Content-Type-Options"] == "nosniff"
    for path in (
        "raw/",
        "raw/nothing/README",
        "raw/main/README/",
        "raw/main/module",
        "raw/main/a%00",
        "archive/main.rar",
    ):
        assert get(path).status == 404, path
    assert get("raw/main/README", "POST").status == 405


def test_only_what_is_utf8_to_its_end_is_labelled_so(server, name, work):
    text = "żółw\n".encode()
    long_text = text * 200_000  # A character spans the end of its first chunk.
    cases = {
        "a.js": (text, True),
        "a.xml": (text, True),
        "latin.html": (b"<meta charset=latin1>caf\xe9", False),
        "latin.txt": (b"caf\xe9", False),
        "wide.txt": ("wide".encode("utf-16-le"), False),
        "long.css": (b"-" + long_text, True),
        "long.txt": (long_text + b"\xe9", False),
        "huge.txt": (text * 2**20, False),
        "lfs.csv": (long_text, True),
        "lfs.tsv": (long_text + b"\xe9", False),
    }
    work.use_lfs()
    work.commit(b"lfs.* filter=lfs -text\n", ".gitattributes")
    for path, (content, _) in cases.items():
        work.commit(content, path)
    work.git("push", "-q", server.url(name), "main")
    for path, (content, is_labelled) in cases.items():
        response = server.request("GET", f"/{name}/raw/main/{path}")
        media_type, _, charset = response.headers["Content-Type"].partition("; ")
        assert response.body == content and media_type != "application/octet-stream"
        assert charset == ("charset=utf-8" if is_labelled else ""), path


def test_a_file_is_an_lfs_pointer_only_at_a_path_of_lfs(server, name, work):
    def get(path, **headers):
        return server.request("GET", f"/{name}/{path}", None, headers)

    content = b"the content"
    pointer = Pointer(sha256(content).hexdigest(), len(content))
    work.commit(pointer.encode(), "sub/sample.txt")
    work.commit(pointer.encode(), "sub/real.bin")
    work.commit(Pointer(sha256().hexdigest(), 0).encode(), "sub/empty.bin")
    (work.path / "to-real.txt").symlink_to("sub/real.bin")
    (work.path / "to-sample.bin").symlink_to("sub/sample.txt")
    work.git("add", ".")
    work.commit(b"*.bin filter=lfs\n", ".gitattributes")
    work.git("push", "-q", server.url(name), "main")
    assert server.request("PUT", f"/{name}.git/info/lfs/objects/{pointer.oid}", content).status == 200

    expected = {"empty.bin": b"", "real.bin": content, "sample.txt": pointer.encode()}
    assert {path: get(f"raw/main/sub/{path}").body for path in expected} == expected
    assert get("raw/main/to-real.txt").body == content
    assert get("raw/main/to-sample.bin").body == pointer.encode()
    entries = json.loads(get("raw/main/sub?format=json").body)["entries"]
    assert [entry["size"] for entry in entries] == [*map(len, expected.values())]
    with zipfile.ZipFile(io.BytesIO(get("archive/main.zip").body)) as archive:
        top = archive.namelist()[0]
        assert {path: archive.read(f"{top}sub/{path}") for path in expected} == expected

    # The commit before has the same blobs and the same directory, and no attributes.
    for path in "sub/real.bin", "sub/":
        etag = get(f"raw/main~1/{path}").headers["ETag"]
        assert get(f"raw/main/{path}", **{"If-None-Match": etag}).status == 200


def test_the_revision_is_the_shortest_ref_that_has_the_path(server, name, work):
    work.commit(b"tag", "both")
    work.commit(b"tag", "file")
    work.git("tag", "vendor/1.0")
    work.commit(b"branch", "1.0/both")
    work.git("push", "-q", server.url(name), "main:refs/heads/vendor", "vendor/1.0")
    responses = [server.request("GET", f"/{name}/raw/vendor/1.0/{path}") for path in ("file", "both", "none")]
    assert [response.status for response in responses] == [200, 200, 404]
    assert [response.body for response in responses[:2]] == [b"tag", b"branch"]


def test_symlinks_resolve_as_posix_does_and_never_outside(get):
    for path, content in {
        "chain": b"c",
        "deep/c.txt": b"c",
        "through": FILES["a/page.html"],
        "deep/top/deep/top/README": FILES["README"],
        "deep/../page.html": FILES["a/page.html"],
    }.items():
        assert get(f"raw/main/{path}").body == content, path
    for path in "loop", "above", "around", "absolute", "dangling", "slashed", "../main/README", "deep/top/..":
        assert get(f"raw/main/{path}").status == 404, path
    assert b"loop" in get("raw/main/" + "deep/top/" * 21).body


def test_ranges_conditions_and_caching(get, anywhere, name, source):
    for path, content in ("large", LARGE), ("model.bin", LARGE[::-1]), ("README", FILES["README"]):
        for asked, part in ("2-4", content[2:5]), ("-3", content[-3:]), ("1-", content[1:]):
            response = get(f"raw/main/{path}", Range=f"bytes={asked}")
            assert (response.status, response.body) == (206, part)
        assert response.headers["Content-Range"] == f"bytes 1-{len(content) - 1}/{len(content)}"
    assert get("raw/main/large", Range="bytes=1048570-2097160").body == LARGE[1048570:2097161]
    assert get("raw/main/empty", Range="bytes=0-").status == 416
    for path in "raw/main/large", "raw/main/a", "archive/main.zip":
        etag = get(path, "HEAD").headers["ETag"]
        assert [get(path, If_None_Match=tag).status for tag in (etag, '"other"')] == [304, 200]
        assert get(path, If_Match='"other"').status == 412
    pinned = f"raw/{source.git('rev-parse', 'main')}/README"
    assert get("raw/main/README").headers["Cache-Control"] == "private, no-cache"
    for token, status in ("", 401), (anywhere.new_token(new_name()), 404):
        assert [get(path, **bearer(token)).status for path in (pinned, "archive/main.zip")] == [status] * 2
    anywhere.client.set_visibility(name, public=True)
    assert get("raw/main/README", **bearer("")).headers["Cache-Control"] == "public, no-cache"
    assert get(pinned, **bearer("")).headers["Cache-Control"] == "public, no-cache"
    assert get("raw/main/nothing").headers["Cache-Control"] == "no-store"


def test_listings_keep_names_as_text_and_link_well_under_any_prefix(get, name):
    for path in "raw/main/a", "raw/main/a/":
        page, here = get(path).body.decode(), f"/prefix/{name}/{path}"
        assert "<img" not in page and "&lt;img" in page
        console, parent, *links = (
            urljoin(here, unescape(link)) for link in re.findall('href="([^"]*)"', page)
        )
        assert console.rstrip("/") == f"/prefix/{name}/tree/main/a"
        entries = json.loads(get(path, Accept="application/json").body)["entries"]
        assert parent == f"/prefix/{name}/raw/main/" and links == [urljoin(here, e["url"]) for e in entries]
        bodies = [get(link.removeprefix("/prefix")).body for link in links if not link.endswith("/")]
        assert sorted(bodies) == sorted(
            content for key, content in FILES.items() if re.fullmatch("a/[^/]*", key)
        )
    top = {entry["name"]: entry for entry in json.loads(get("raw/main?format=json").body)["entries"]}
    assert top["model.bin"]["size"] == len(LARGE) and top["README"]["mode"] == "100755"
    assert [top[key]["kind"] for key in ("a", "deep", "module")] == ["folder", "symlink", "submodule"]
    assert top["a"]["url"] == "./main/a/" and ">../<" not in get("raw/main/").body.decode()


def test_archives(get, name):
    top, files = f"{name.partition('/')[2]}-v1", {**FILES, "model.bin": LARGE[::-1]}
    response = get("archive/v1.tar.gz")
    assert response.headers["Content-Disposition"] == f'attachment; filename="{top}.tar.gz"'
    with tarfile.open(fileobj=io.BytesIO(response.body)) as archive:
        assert {path: archive.extractfile(f"{top}/{path}").read() for path in files} == files
        assert {path: archive.getmember(f"{top}/{path}").linkname for path in LINKS} == LINKS
        assert archive.getmember(f"{top}/README").mode == 0o775 and archive.getmember(f"{top}/module").isdir()
    with zipfile.ZipFile(io.BytesIO(get("archive/v1.zip").body)) as archive:
        assert {path: archive.read(f"{top}/{path.replace(chr(0xDCE9), 'Θ')}") for path in files} == files
        assert (
            archive.read(f"{top}/deep") == b"a/b"
            and archive.getinfo(f"{top}/deep").external_attr >> 28 == 0o12
        )
    assert get("archive/old/one.zip").status == 200


def test_an_archive_is_cached_and_bounded_and_damage_never_looks_like_an_end(
    start_server, name, source, work
):
    server = start_server(limits={"archive_entries_max": 1000})
    source.git("push", "-q", server.url(name), "main")
    first, second = (server.request("GET", f"/{name}/archive/main.tar.gz").body for _ in range(2))
    assert first == second and server.metric('ravenna_fetch_answers_total{source="cache"}') == 1

    work.commit()
    tree = work.git("rev-parse", "HEAD^{tree}")
    for _ in range(40):
        tree = work.git("mktree", stdin="".join(f"040000 tree {tree}\t{n}\n" for n in "ab").encode())
    work.git("push", "-q", server.url(name), f"{work.git('commit-tree', '-m', 'bomb', tree)}:refs/heads/bomb")
    assert b"limited to 1000 entries" in server.request("GET", f"/{name}/archive/bomb.zip").body

    tree = work.git("rev-parse", "HEAD^{tree}")
    for _ in range(2):
        tree = work.git("mktree", stdin=f"040000 tree {tree}\t{'n' * 3000}\n".encode())
    work.git("push", "-q", server.url(name), f"{tree}:refs/tags/long")
    assert b"limited to paths of" in server.request("GET", f"/{name}/archive/long.zip").body

    [stored] = server.data.glob("blobs/repos/*/lfs/*/*")
    stored.write_bytes(LARGE)
    assert b"is corrupt in the blob store" in server.request("GET", f"/{name}/raw/main/model.bin").body
    with pytest.raises(http.client.IncompleteRead):
        server.request("GET", f"/{name}/archive/main.zip")
    stored.unlink()
    for path in "raw/main/model.bin", "archive/main.zip":
        assert b"has not been uploaded" in server.request("GET", f"/{name}/{path}").body


def test_a_range_of_a_file_that_git_left_uncompressed(server, name, work):
    work.git("config", "core.compression", "0")
    work.commit(LARGE)
    work.git("push", "-q", server.url(name), "main")
    for start in 0, 70_000, 2_900_000:
        response = server.request("GET", f"/{name}/raw/main/file", None, {"Range": f"bytes={start}-2999998"})
        assert response.body == LARGE[start:2999999]
