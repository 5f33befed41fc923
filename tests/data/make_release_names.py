"""Write the data folder of a release in which names have changed hands, for tests/test_name_reuse.py.

Run it in a checkout of that release, with its Python:

    PYTHONPATH=. python PATH/make_release_names.py OUTPUT.tar.gz

The tokens that it holds are good for this folder alone.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.server import Server


def without_owner(info):
    info.uid = info.gid = 0
    info.uname = info.gname = ""
    return info


def main(folder, output):
    server = Server(folder)
    names = ["old/kept", "old/renamed", "old/deleted", "old/replaced"]
    for name in names:
        server.client.create_repository(name)
    tokens = {name: server.new_token(name) for name in [*names, "old/unmade"]}
    server.client.rename_repository("old/renamed", "old/new")
    server.client.delete_repository("old/deleted")
    server.stop()
    server.start()
    server.client.rename_repository("old/replaced", "old/away")
    server.client.create_repository("old/replaced")
    tokens["the replacement"] = server.new_token("old/replaced")
    server.kill()
    (server.data / "tokens.json").write_text(json.dumps(tokens))
    with tarfile.open(output, "w:gz") as archive:
        for path in server.data / "blobs", server.data / "tokens.json", *server.data.glob("log.sqlite*"):
            archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1])
