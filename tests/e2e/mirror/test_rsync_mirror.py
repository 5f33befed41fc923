"""`ravenna mirror sync` from a real rsync daemon, read back through the gateway."""

import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
import threading
from contextlib import closing
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import pytest

from tests.support.forge import Mirror
from tests.support.rsyncd import PASSWORD, Rsyncd
from tests.support.server import Work, run, until

ODD_NAMES = [
    *(b"with space", b"new\nline", b"#hash", b";semi", b"-dash", b"caf\xc3\xa9", b"latin\xe9", b" edge "),
    *(b"back\\#012", b"a -> b", b"st*r[1]?", b"per%2Fcent", b"<b>&", b"\\x41", b"info/refs", b"#d/;e/-f"),
    *(b".git/config", b".GIT", b"git~1/x", b".gitmodules", b".ravenna", b".ravenna=.git", b"d/.ravenna/x"),
]


@pytest.fixture
def upstream(tmp_path, request):
    with closing(Rsyncd(tmp_path / "rsyncd", *getattr(request, "param", ()))) as daemon:
        yield daemon


@pytest.fixture
def mirror(server, name, upstream, tmp_path):
    with closing(Mirror(server, name, upstream.url, tmp_path)) as made:
        yield made


def get(mirror, path, revision="main", **headers):
    return mirror.server.request("GET", f"/{mirror.name}/raw/{revision}/{quote(path)}", headers=headers)


def names(mirror, path="", revision="main"):
    listed = json.loads(get(mirror, path, revision, Accept="application/json").body)
    return [entry["name"] for entry in listed["entries"]]


def on_disk(root):
    found = {}
    for path in root.rglob("*"):
        mode, seconds = (status := path.lstat()).st_mode, int(status.st_mtime)
        content = (
            os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
        )
        found[str(path.relative_to(root))] = content, seconds, bool(mode & 0o100)
    return found


def in_archive(mirror):
    data = mirror.server.request("GET", f"/{mirror.name}/archive/main.tar.gz").body
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {
            member.name.partition("/")[2]: (
                archive.extractfile(member).read() if member.isfile() else member.linkname or None,
                member.mtime,
                bool(member.mode & 0o100),
            )
            for member in archive.getmembers()[1:]
        }


@pytest.mark.parametrize("upstream", [(), ("--protocol=27",)], ids=["newest", "27"], indirect=True)
def test_a_tree_with_everything_comes_out_byte_for_byte(mirror, upstream, tmp_path):
    root, large = upstream.root, os.urandom(9_000_000)
    for n, name in enumerate(ODD_NAMES):
        upstream.put(name, b'[submodule ".."]\n' + name, 1_000_000 * n)
    upstream.put("bin/run", b"#!/bin/sh\n" * 1000).chmod(0o755)
    upstream.put("nothing", b"")
    upstream.put("bin/.gitattributes", b"* export-ignore eol=crlf\n")
    os.link(upstream.put("pool/large", large), root / "twin")
    (root / "empty/er").mkdir(parents=True)
    for link, target in (
        ("current", "pool"),
        ("bin/up", "../current/large"),
        ("out", "/etc/passwd"),
        ("a => b", "x\ny"),
    ):
        (root / link).symlink_to(target)
    os.link(root / "current", root / "also current", follow_symlinks=False)
    done = mirror.sync("--step-size", "1MB")
    assert len(large) < done["received_bytes"] < 1.1 * len(large)
    assert in_archive(mirror) == on_disk(root)
    for path in (
        os.fsencode(path) for path, (content, *_) in on_disk(root).items() if isinstance(content, bytes)
    ):
        response, file = get(mirror, path), root / os.fsdecode(path)
        assert response.body == file.read_bytes(), path
        assert parsedate_to_datetime(response.headers["Last-Modified"]).timestamp() == file.stat().st_mtime
    assert get(mirror, "bin/up").body == large and get(mirror, "out").status == 404
    assert (names(mirror, "empty"), names(mirror, "empty/er"), names(mirror, "current/")) == (
        ["er"],
        [],
        ["large"],
    )
    clone = Work.clone(mirror.server.url(mirror.name), tmp_path / "clone")
    clone.git("fsck", "--strict")
    assert clone.git("log", "--format=%H %P") == done["commit"]

    version = mirror.version
    for flags in (), ("--cache", tmp_path / "another machine"):
        assert not mirror.sync(*flags)["changed"] and mirror.version == version
    changed = large[:5_000_000] + b"inserted" + large[5_000_000:]
    upstream.put("pool/large", changed, 5)
    (root / "bin/run").chmod(0o644)
    os.link(root / "bin/run", root / "again")
    shutil.rmtree(root / "#d")
    upstream.put("#d", b"now a file")
    (root / "nothing").unlink()
    upstream.put("nothing/now a folder", b"")
    done = mirror.sync()
    assert done["fetched"] == 3 and done["received_bytes"] < 0.05 * len(large)
    assert in_archive(mirror) == on_disk(root)
    upstream.put("pool/large", large, 6)
    assert mirror.sync("--no-delta")["received_bytes"] > len(large)
    assert not mirror.server.client.check(mirror.name).problems


def test_excludes_and_a_password_as_users_save_them(mirror, upstream, tmp_path):
    mirror.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}  # an ASCII locale
    for path in "keep", "a.iso", "#b#", "tmp/x", "d/tmp/x", "#not a comment", "café":
        upstream.put(path, b"content")
    mirror.url = upstream.url.replace("://", "://me@").replace("open", "closed")
    assert "refuses the login" in mirror.fails("sync")
    (password := tmp_path / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    (excludes := tmp_path / "excludes").write_text("/tmp/ \r\n\r\n#not a comment\r\ncafé", "utf-16")
    mirror.sync(
        "--password-file", password, "--exclude-from", excludes, "--exclude", "*.iso", "--exclude", "#*#"
    )
    assert names(mirror) == ["#not a comment", "d", "keep"]
    mirror.url = mirror.url.replace("me@", f"me:{quote(PASSWORD)}@") + "/d"
    mirror.sync()
    assert names(mirror) == ["tmp"]
    assert "only for a Git upstream" in mirror.fails("sync", "--ref", "refs/heads/main")


def test_an_odd_folder_a_fork_and_the_date_of_a_symlink(mirror, upstream):
    for version in "v1", "v2":
        upstream.put(f"s p@ce/{version}", version.encode() * 2**20)
    mirror.url += "/s p%40ce"
    for seconds, version in enumerate(["v1", "v2"], 1_700_000_000):
        (link := upstream.root / "s p@ce/current").unlink(missing_ok=True)
        link.symlink_to(version)
        os.utime(link, (seconds, seconds), follow_symlinks=False)
        mirror.sync()
        response = get(mirror, "current")
        assert response.body[:2] == version.encode()
        assert parsedate_to_datetime(response.headers["Last-Modified"]).timestamp() == seconds
    mirror.name = mirror.server.client.fork_repository(mirror.name, f"{mirror.name}-fork").name
    upstream.put("s p@ce/v1", b"v1" * 2**20 + b"more")
    assert mirror.sync()["received_bytes"] < 100_000 and get(mirror, "v1").body.endswith(b"1more")


def test_a_manifest_cannot_show_what_the_tree_does_not_have(mirror, work):
    work.commit(b"good", "install")
    other = work.git("hash-object", "-w", "--stdin", stdin=b"other")
    work.commit(b"other", "elsewhere")
    work.commit(
        f"ravenna-mirror 1\0install/100644 5 1 {other}\0extra/100644 5 1 {other}".encode(), ".ravenna"
    )
    work.commit(b"x", ".ravenna=..")
    text = f"tree {work.git('rev-parse', 'HEAD^{tree}')}\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n"
    commit = work.git("hash-object", "-wt", "commit", "--stdin", stdin=f"{text}ravenna-mirror 1\n\n".encode())
    work.git("push", "-q", mirror.server.url(mirror.name), f"{commit}:refs/heads/main")
    assert (get(mirror, "install").body, names(mirror)) == (b"good", ["elsewhere", "install"])


def test_a_file_that_vanishes_is_left_out_and_one_that_changes_is_taken_as_it_is(mirror, upstream):
    for path in "stays", "goes", "grows":
        os.link(upstream.put(path, path.encode()), upstream.root / f"z-{path}")
    upstream.before(2, "cd files; rm goes z-goes z-grows; echo longer > grows; echo other > z-grows")
    done = mirror.sync()
    assert done["vanished"] == 2 and "'goes' vanished upstream" in done["notes"][0]
    assert (
        names(mirror) == ["grows", "stays", "z-grows", "z-stays"] and get(mirror, "grows").body == b"longer\n"
    )
    mirror.sync()
    assert in_archive(mirror) == on_disk(upstream.root)


def test_any_other_failure_leaves_the_served_version(mirror, upstream, work):
    upstream.put("a", b"old")
    served = mirror.sync()["commit"]
    upstream.put("a", b"newer")
    upstream.put("b", b"new")
    upstream.before(2, "mv files/b hidden")
    upstream.before(3, "mv hidden files/b")
    assert "'b' did not arrive" in mirror.fails("sync")
    upstream.before(2, "exit 1")
    assert "cannot fetch from" in mirror.fails("sync")
    for url, words in {
        f"{upstream.url}/nowhere": "No such file",
        f"{upstream.url}-not": "Unknown module",
        upstream.url.removesuffix("open"): "name a module",
        "rsync://127.0.0.1:1/open": "Connection refused",
    }.items():
        mirror.url = url
        assert words in mirror.fails("sync")
    mirror.url = upstream.url
    shutil.rmtree(upstream.root)
    (upstream.root / "folder").mkdir(parents=True)
    assert "lists no file" in mirror.fails("sync")
    assert mirror.server.refs(mirror.name) == {b"refs/heads/main": served} and get(mirror, "a").body == b"old"

    upstream.put("a", b"a")
    work.commit()
    work.git("push", "-qf", mirror.server.url(mirror.name), "main")
    assert "not a version of an rsync mirror" in mirror.fails("sync")


def test_a_reader_sees_no_mix_while_a_sync_is_killed_and_resumed_and_old_versions_are_freed(mirror, upstream):
    def write(generation):
        for n in range(6):
            upstream.put(f"d{n % 2}/f{n}", b"%d" % generation + os.urandom(300_000), generation)

    def poll():
        while not stop.is_set():
            first = get(mirror, "d0/f0")
            pinned = [get(mirror, f"d{n % 2}/f{n}", first.headers["Ravenna-Commit"]) for n in range(6)]
            seen.append({response.body[:1] for response in (first, *pinned)})
            order.extend(get(mirror, f"d{n % 2}/f{n}").body[:1] for n in range(6))

    client, seen, order, stop = mirror.server.client, [], [], threading.Event()
    mirror.token = mirror.server.new_token(mirror.name, mirror=True)
    write(1)
    first = mirror.sync()["commit"]
    (reader := threading.Thread(target=poll)).start()
    try:
        write(2)
        held, syncing = upstream.pause(4), mirror.start("sync", "--step-size", "700KB")
        until(held.exists)
        syncing.kill()
        held.unlink()
        polls = len(seen)
        until(lambda: len(seen) > polls + 1)
        assert set(order) == {b"1"}
        client.collect_garbage(mirror.name, now=True)
        shutil.rmtree(mirror.cache)
        assert mirror.sync()["fetched"] == 2
        until(lambda: b"2" in order)
    finally:
        stop.set()
        reader.join()
    assert all(len(generations) == 1 for generations in seen) and order == sorted(order)

    assert get(mirror, "d0/f0", first).body[:1] == b"1"
    for generation in 3, 4:
        write(generation)
        mirror.sync()
    for keep in 2, 1:
        mirror.sync("--keep", str(keep))
        mirror.server.cli("gc", mirror.name, "--now")
        size = sum(path.stat().st_size for path in mirror.server.stored_packs(mirror.name))
        assert size == pytest.approx(keep * 1_800_000, rel=0.02)
    assert get(mirror, "d0/f0", first).status == 404 and in_archive(mirror) == on_disk(upstream.root)


def test_of_two_rivals_one_is_refused(mirror, upstream, tmp_path):
    for generation in 1, 2:
        upstream.put("a", b"%d" % generation, generation)
        held, slow = upstream.pause(2), mirror.start("sync")
        until(held.exists)
        assert "another sync" in mirror.fails("sync")
        served = mirror.sync("--cache", tmp_path / "another machine")["commit"]
        held.unlink()
        assert slow.wait() == 1 and "gives way" in slow.output()
        assert mirror.server.refs(mirror.name) == {b"refs/heads/main": served}


def test_it_repeats_through_a_failure(mirror, upstream):
    upstream.put("a", b"1")
    upstream.before(3, "exit 1")
    repeating = mirror.start("sync", "--every", "1s")
    until(lambda: "it will try again" in repeating.output())
    upstream.put("a", b"22")
    until(lambda: get(mirror, "a").body == b"22")


def test_a_range_deep_in_a_large_file_reads_only_that_part(start_server, mirror, upstream):
    server = mirror.server = start_server()
    upstream.put("large", large := bytes(range(251)) * 160_000)
    mirror.sync()
    for _ in range(2):
        server.stop()
        shutil.rmtree(server.data / "cache")
        server.start()
        for start, stop in (30_000_000, 30_200_000), (len(large) - 1, len(large)), (65_534, 65_536):
            assert get(mirror, "large", Range=f"bytes={start}-{stop - 1}").body == large[start:stop]
        assert server.metric("ravenna_downloaded_bytes_total") < 1_000_000
        server.client.collect_garbage(mirror.name, now=True)
    assert get(mirror, "large", Range="bytes=1-").body == large[1:]


@pytest.mark.skipif(not shutil.which("apt-get"), reason="it takes Debian's apt")
def test_apt_downloads_from_a_mirrored_archive(mirror, upstream, tmp_path):
    control = "Package: hello\nVersion: 1:1.0~rc+1\nArchitecture: all\nMaintainer: A <a@example.invalid>\n"
    control += "Description: hello\n"
    (tmp_path / "package/DEBIAN").mkdir(parents=True, mode=0o755)
    (tmp_path / "package/DEBIAN/control").write_text(control)
    run("dpkg-deb", "-b", tmp_path / "package", tmp_path / "hello.deb")
    package, path = (tmp_path / "hello.deb").read_bytes(), "pool/main/hello_1.0~rc+1_all.deb"
    index = (
        f"{control}Filename: {path}\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    )
    release = "Suite: stable\nCodename: one\nDate: Sun, 13 Sep 2020 12:26:40 UTC\nComponents: main\n"
    release += f"Architectures: all\nSHA256:\n {hashlib.sha256(index.encode()).hexdigest()} {len(index)} "
    upstream.put(path, package)
    upstream.put("dists/one/main/binary-all/Packages", index.encode())
    upstream.put("dists/one/Release", f"{release}main/binary-all/Packages\n".encode())
    (upstream.root / "dists/stable").symlink_to("one")
    mirror.sync()
    mirror.server.client.set_visibility(mirror.name, public=True)

    root = tmp_path / "apt"
    for folder in "etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt":
        (root / folder).mkdir(parents=True)
    source = f"deb [trusted=yes arch=all] {mirror.server.base}/{mirror.name}/raw/main stable main\n"
    (root / "etc/apt/sources.list").write_text(source)
    (root / "status").touch()
    (root / "config").write_text(f'Dir "{root}/"; Dir::State::status "{root}/status"; APT::Sandbox::User "";')
    env = {"APT_CONFIG": str(root / "config")}
    run("apt-get", "update", "--error-on=any", env=env)
    assert b"Hit:" in run("apt-get", "update", "--error-on=any", env=env).stdout
    run("apt-get", "download", "hello", cwd=root, env=env)
    assert [file.read_bytes() for file in root.glob("*.deb")] == [package]


@pytest.mark.parametrize(
    ("path", "content"),
    [(b".ravenna" + b"n" * 240, b""), (b"d/.gitattributes", b"* working-tree-encoding\n")],
    ids=["name that is long once escaped", "attributes"],
)
def test_what_git_could_not_check_out_stops_the_sync(mirror, upstream, path, content):
    upstream.put("fine", b"fine")
    upstream.put(path, content)
    assert "which git cannot check out; see --exclude" in mirror.fails("sync")
