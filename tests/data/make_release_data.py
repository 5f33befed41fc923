"""Write the data folder of a release, for test_upgrade.py.

Run it in a checkout of that release, with its Python:

    PYTHONPATH=. python PATH/make_release_data.py OUTPUT.tar.gz

The folder has merged and unmerged packs, a checkpoint, archived records and records that are only in the
log, since the server is killed. Its rules and its undeletion are what made a record format 2.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.server import Server, Work


def edit(work, number):
    lines = [b"line %d of a file that is worth a delta\n" % line for line in range(100 + number)]
    work.commit(b"".join(lines), "src/file")


def fill(server, work, name):
    for number in range(6):
        edit(work, number)
        work.git("push", server.url(name), "main")
        if number == 1:
            server.cli("gc", name)
        if number == 3:
            server.cli("compact", name)
    work.git("tag", "-am", "a tag", "v1", "HEAD~2")
    work.git("push", server.url(name), "v1", "HEAD~1:refs/heads/old", "HEAD:refs/heads/landed")


def without_owner(info):
    info.uid = info.gid = 0
    info.uname = info.gname = ""
    return info


def main(folder, output):
    server = Server(folder / "server")
    names = {"old/sha1": "sha1", "old/sha256": "sha256"}
    works = {name: Work(folder / hash, f"--object-format={hash}") for name, hash in names.items()}
    for name, hash in names.items():
        server.client.create_repository(name, object_format=hash)
        fill(server, works[name], name)
    server.cli("protect", "old/sha1", "refs/heads/landed", "--land-only")
    server.client.delete_repository("old/sha256")
    server.client.undelete_repository("old/sha256")
    server.stop()
    server.start()
    for name, work in works.items():
        edit(work, 10)
        work.git("push", server.url(name), "main")
    refs = {name: {ref.decode(): oid for ref, oid in server.refs(name).items()} for name in names}
    server.kill()
    (server.data / "refs.json").write_text(json.dumps(refs))
    with tarfile.open(output, "w:gz") as archive:
        for path in server.data / "blobs", server.data / "refs.json", *server.data.glob("log.sqlite*"):
            archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1])
