"""Only a token made with --mirror moves the records of a sync."""

import json

import pytest

from ravenna.client import Client, PermissionDenied, RefUpdate, TokenSpec
from tests.support import packs
from tests.support.packs import snapshot
from tests.support.server import RAVENNA, run

MAIN = b"refs/heads/main"
RECORD = "refs/ravenna/mirror/0123456789abcdef/sent/heads/main/@"
BASE = snapshot(b"base")
NEXT = snapshot(b"next", BASE[0])


def records(server, name):
    return {ref.name: ref.oid for ref in server.client.list_refs(name, "refs/ravenna/*")}


@pytest.mark.parametrize("refs", [[], ["refs/*"], ["refs/ravenna/mirror/*"]])
def test_no_way_to_move_a_ref_moves_a_record_without_the_right(anywhere, name, refs):
    server, record = anywhere, RECORD.encode()
    server.push(name, [(MAIN, None, NEXT[0]), (record, None, BASE[0])], packs.pack(*BASE, *NEXT))
    server.push(name, [(record, BASE[0], NEXT[0])], packs.pack())
    token = server.new_token(name, *refs)
    for command in (record + b"0", None, BASE[0]), (record, NEXT[0], BASE[0]), (record, NEXT[0], None):
        assert "--mirror" in server.push(name, [command], packs.pack(), token)[1][command[0]]
    with Client(server.base, token) as client:
        for call in (
            lambda: client.update_refs(name, [RefUpdate(ref=RECORD, new=BASE[0].hex)]),
            lambda: client.update_refs(name, [RefUpdate(ref=RECORD, delete=True)]),
            lambda: client.undo(name, RECORD),
        ):
            with pytest.raises(PermissionDenied, match="--mirror"):
                call()
    assert records(server, name) == {RECORD: NEXT[0].hex}
    with Client(server.base, server.new_token(name, *refs, mirror=True)) as client:
        client.undo(name, RECORD)
    assert records(server, name) == {RECORD: BASE[0].hex}


def test_the_right_alone_moves_no_branch_and_is_listed(server, name):
    server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    made = json.loads(server.cli("token", "create", "--repo", name, "--mirror", "--json").stdout)
    commands = [(MAIN, BASE[0], NEXT[0]), (RECORD.encode(), None, BASE[0])]
    report = server.push(name, commands, packs.pack(*NEXT), made["token"])[1]
    assert report[RECORD.encode()] == "ok" and "permission denied" in report[MAIN]
    [line] = [line for line in server.cli("token", "list").stdout.decode().splitlines() if made["id"] in line]
    assert made["mirror"] and ", mirror" in line


def test_an_issuer_gives_the_right_only_if_it_has_it(server, name):
    spec = TokenSpec(repositories=[name], write=True, mirror=True)
    with (
        Client(server.base, server.new_token(name, issuer=True)) as issuer,
        pytest.raises(PermissionDenied, match="--mirror"),
    ):
        issuer.create_token(spec)
    with Client(server.base, server.new_token(name, issuer=True, mirror=True)) as issuer:
        assert issuer.create_token(spec).mirror
        assert not issuer.create_token(TokenSpec(repositories=[name], write=True)).mirror


@pytest.mark.parametrize("command", [["sync"], ["sync", "--every", "1s"], ["push", "--follow"], ["forget"]])
def test_a_sync_without_the_right_stops_before_it_does_anything(server, name, work, tmp_path, command):
    work.commit()
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.new_token(name)}
    done = run(
        *RAVENNA, "mirror", *command, name, work.path, "--cache", tmp_path / "cache", env=env, check=False
    )
    assert done.returncode == 1 and f"--repo {name} --write --mirror".encode() in done.stderr
    assert not list(server.client.list_repositories(name)) and not list(tmp_path.glob("cache/**/*.pack"))
