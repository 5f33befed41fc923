"""What a release has stored opens whole, and takes thin pushes."""

import json
import tarfile
from pathlib import Path

from ravenna.proto import records_pb2 as pb
from tests.support.server import Work

# Written by data/make_release_data.py, at commit 5eb224f.
RELEASE_DATA = Path(__file__).parents[2] / "data" / "formats-1-and-2.tar.gz"


def archived_formats(data):
    records = [*data.glob("blobs/repos/*/log/*"), *data.glob("blobs/repos/*/checkpoints/*")]
    return {pb.Envelope.FromString(path.read_bytes()).format for path in records}


def test_formats_1_and_2_open_and_take_thin_pushes(start_server, tmp_path):
    data = tmp_path / "server0" / "data"
    with tarfile.open(RELEASE_DATA) as archive:
        archive.extractall(data, filter="data")
    assert archived_formats(data) == {1, 2}
    server = start_server()

    for name, refs in json.loads((data / "refs.json").read_text()).items():
        assert {ref.decode(): oid for ref, oid in server.refs(name).items()} == refs
        work = Work.clone(server.url(name), tmp_path / name)
        work.git("fsck", "--strict")
        content = (work.path / "src/file").read_bytes() + b"one more line\n"
        work.commit(content, "src/file")
        before = set(server.stored_packs(name))
        work.git("push")
        [pack] = set(server.stored_packs(name)) - before
        assert max(pack.read_bytes()[-4:]) > 4  # Of its four kinds bytes, one has a rank.
        for command in "fsck", "gc", "fsck":
            server.cli(command, name)
        again = Work.clone(server.url(name), tmp_path / f"{name}-again")
        assert (again.path / "src/file").read_bytes() == content

    rule_holder = Work(tmp_path / "old/sha1")
    assert "only by landing" in rule_holder.fails("push", "origin", "HEAD:landed")
    server.stop()
    assert 3 in archived_formats(data)


def test_the_history_index_covers_what_formats_1_and_2_archived(start_server, tmp_path):
    data = tmp_path / "server0" / "data"
    with tarfile.open(RELEASE_DATA) as archive:
        archive.extractall(data, filter="data")
    server = start_server(limits={"indexed_versions_min": 1})

    scanned = list(server.client.history("old/sha1", actor="admin"))
    server.cli("compact", "old/sha1")
    assert list(data.glob("blobs/repos/*/history-index/*"))
    assert list(server.client.history("old/sha1", actor="admin")) == scanned
    changes = [change for event in scanned for change in event.action.changes]
    assert any("land_only" in change.new and not change.HasField("old") for change in changes)


def test_formats_1_and_2_are_backed_up(start_server, tmp_path):
    data = tmp_path / "server0" / "data"
    with tarfile.open(RELEASE_DATA) as archive:
        archive.extractall(data, filter="data")
    start_server().cli("backup", tmp_path / "server1" / "data")

    restored = start_server()
    for name, refs in json.loads((data / "refs.json").read_text()).items():
        assert {ref.decode(): oid for ref, oid in restored.refs(name).items()} == refs
        assert restored.client.check(name).problems == []
