"""The workload `push` of `ravenna bench` sends what stock git sends, on any history. Nothing is timed."""

import json
import random
import re
import socket
import socketserver
import threading
import zlib
from contextlib import closing, contextmanager
from itertools import islice
from statistics import median

import pytest
import uvloop

from ravenna.bench import edits, packs, text
from ravenna.bench.connection import Connection
from ravenna.bench.project import check_out, generate_project, open_project
from ravenna.errors import InvalidArgument
from ravenna.git.entries import PACK_HEADER_BYTES, REF_DELTA, inflate, read_header
from ravenna.git.hashes import COMMIT, TREE
from tests.support.server import RAVENNA, Work, run

REF = "refs/heads/agent"
TEXT = b"".join(b"line %d\n" % n for n in range(100))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return generate_project(tmp_path_factory.mktemp("generated") / "project")


@contextmanager
def recording_relay(port):
    """Gives the relay's port, and a list that gets what the client sent on each connection."""
    connections = []

    def copy(source, target, record):
        while data := source.recv(65536):
            record += data
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(sent := bytearray())
            with closing(socket.create_connection(("127.0.0.1", port))) as upstream:
                replies = threading.Thread(target=copy, args=(upstream, self.request, bytearray()))
                replies.start()
                copy(self.request, upstream, sent)
                replies.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            yield relay.server_address[1], connections
        finally:
            relay.shutdown()


def pack_of(request):
    return request[-packs.pack_bytes(request) :]


def entry_types(pack):
    """The type of each entry in order, with the base of each delta."""
    found = []
    offset = PACK_HEADER_BYTES
    for _ in range(int.from_bytes(pack[8:12])):
        entry_type, size, base, start = read_header(pack, offset, 20)
        offset = inflate(pack, start, size)[1]
        found.append((entry_type, base))
    return found


def summary(sent):
    """One connection's requests, less what depends on git's version, its build and the locale."""
    *heads, body = bytes(sent).split(b"\r\n\r\n", 3)
    pack = pack_of(body)
    shown = b"\r\n\r\n".join([*heads, body.removesuffix(pack)[4:]]).decode()
    shown = re.sub(r"Accept-Language: .*\n", "", shown)
    shown = re.sub(r"(Accept-Encoding:|Content-Length:) .*", r"\1", shown)
    shown = re.sub(r"git/[\d.]+\S*|/ours\.git|/theirs\.git", "", shown)
    return shown.splitlines(), entry_types(pack)


def test_it_sends_what_git_sends_for_the_same_edits(server, name, project, tmp_path):
    owner = name.replace("/", "-")
    work = Work.clone(str(project.path), tmp_path / "work")
    for side in "ours", "theirs":
        project.upload(server.url(f"{owner}/{side}"), packs.MAIN)

    with recording_relay(server.port) as (port, connections):
        ours = server.url(f"{owner}/ours").replace(f":{server.port}/", f":{port}/")
        theirs = ours.replace("/ours.git", "/theirs.git")
        capabilities = edits.capabilities_for(uvloop.run(advertisement_of(server.url(f"{owner}/ours"))))
        connection = Connection(ours)
        for request in islice(edits.pushes(check_out(project), REF, capabilities=capabilities), 12):
            uvloop.run(connection.push_like_git(request))
            work.git("unpack-objects", "--strict", stdin=pack_of(request))
            work.git("push", "-q", theirs, f"{packs.new_tip(request)}:{REF}")
        assert len(connections) == 24

        for by_us, by_git in zip(connections[::2], connections[1::2], strict=True):
            assert summary(by_us) == summary(by_git)
            assert len(by_us) == pytest.approx(len(by_git), rel=0.1)
        seen = {entry_type for sent in connections for entry_type, _ in summary(sent)[1]}
        assert seen >= {COMMIT, TREE, REF_DELTA}


async def advertisement_of(url):
    with closing(Connection(url)) as connection:
        return await connection.advertisement()


def test_it_asks_only_for_the_capabilities_that_a_server_has():
    advertisement = b"0000 capabilities^{}\0report-status delete-refs side-band-64k\n0000"
    assert edits.capabilities_for(advertisement) == " report-status side-band-64k"


def test_the_generated_history_is_seeded_and_shaped_like_source_code(project, tmp_path):
    assert generate_project(tmp_path / "again").commit == project.commit
    checkout = check_out(project)
    files = [checkout.versions[path].content for path in checkout.files]
    assert 1500 < median(map(len, files)) < 4000
    assert 0.2 < sum(len(zlib.compress(file)) for file in files) / sum(map(len, files)) < 0.4
    assert {path.count(b"/") for path in checkout.files} == set(range(6))


def test_edits_do_not_make_a_file_grow_without_end():
    randomness = random.Random(1)
    content = TEXT
    for _ in range(3000):
        start, end, lines = text.replace_lines(randomness, content)
        content = content[:start] + lines + content[end:]
    assert content.count(b"\n") == 100
    assert len(content) < 100 * 60


def test_it_edits_a_bare_repository_that_the_user_names(server, name, work, tmp_path):
    (work.path / "a b/é").mkdir(parents=True)
    (work.path / "a b/é/one line").write_text("x" * 300)
    (work.path / "a b/large").write_bytes(TEXT * 200)
    (work.path / "a b.bin").write_bytes(bytes(1000))
    (work.path / "link").symlink_to("a b/" * 60)
    work.git("add", ".")
    tip = work.commit(TEXT)
    bare = Work.clone(str(work.path), tmp_path / "bare", "--bare")

    flags = (
        "-w",
        "push",
        "--history",
        bare.path,
        "--clients",
        "2",
        "--pushes",
        "9",
        "--prepare",
        "5",
        "--json",
    )
    [row] = json.loads(run(*RAVENNA, "bench", server.url(name), *flags).stdout)["workloads"]

    assert (row["operations"], row["built_late"]) == (18, 8)
    assert tip in server.refs(name).values()
    assert {event.actor for event in server.client.history(name)} >= {"agent/00000", "agent/00001"}


def test_a_history_that_cannot_be_used_is_explained(work, tmp_path):
    def complaint(path):
        with pytest.raises(InvalidArgument) as raised:
            open_project(path)
        return str(raised.value)

    assert "cannot be read as a Git repository" in complaint(tmp_path / "missing")
    assert "has no commit" in complaint(work.path)
    work.commit(b"short")
    assert "no text file" in complaint(work.path)
    work.commit(TEXT)
    url = work.path.as_uri()
    assert "--unshallow" in complaint(Work.clone(url, tmp_path / "shallow", "--depth=1").path)
    assert "partial" in complaint(Work.clone(url, tmp_path / "partial", "--filter=blob:none").path)
    assert "SHA-1" in complaint(Work(tmp_path / "sha256", "--object-format=sha256").path)
