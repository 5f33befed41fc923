"""Write the data folder of a release in which names have changed hands, for test_name_reuse.py.

Run it in a checkout of that release, with its Python:

    PYTHONPATH=. python PATH/make_release_names.py OUTPUT.tar.gz

The tokens that it holds are good for this folder alone.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from ravenna.client import Client, TokenSpec
from tests.support.server import Server


def without_owner(info):
    info.uid = info.gid = 0
    info.uname = info.gname = ""
    return info


def change_hands_twice(server, tokens):
    client = server.client

    def create(name, label):
        client.create_repository(name)
        tokens[f"{name}: {label}"] = server.new_token(name)

    create("old/recovered", "first")
    client.delete_repository("old/recovered")
    create("old/recovered", "second")
    client.undelete_repository("old/recovered", new_name="old/recovered-copy")

    create("old/swapped", "first")
    client.rename_repository("old/swapped", "old/swapped-aside")
    create("old/swapped", "second")
    client.delete_repository("old/swapped")
    client.rename_repository("old/swapped-aside", "old/swapped")

    create("old/awaited", "first")
    client.delete_repository("old/awaited")
    tokens["old/awaited: second"] = server.new_token("old/awaited")


def issue_after_a_replacement(server, tokens):
    name = "old/issued"
    server.client.create_repository(name)
    issuers = {scope: server.new_token(scope, issuer=True) for scope in (name, "old/*")}
    server.client.delete_repository(name)
    server.client.create_repository(name)
    for scope, issuer in issuers.items():
        with Client(f"http://127.0.0.1:{server.port}", issuer) as client:
            tokens[f"issued by {scope}"] = client.create_token(TokenSpec(repositories=[name])).token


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
    change_hands_twice(server, tokens)
    issue_after_a_replacement(server, tokens)
    server.kill()
    (server.data / "tokens.json").write_text(json.dumps(tokens))
    with tarfile.open(output, "w:gz") as archive:
        for path in server.data / "blobs", server.data / "tokens.json", *server.data.glob("log.sqlite*"):
            archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1])
