"""A token's life: made, listed, renewed, revoked and cleared."""

import json
import os
import re
import shlex

import pytest

from ravenna.client import Client, InvalidArgument, PermissionDenied, TokenSpec
from tests.support import packs
from tests.support.cluster import ALL
from tests.support.packs import pkt, snapshot
from tests.support.server import RAVENNA, ROOT, bearer, response_on, run, until

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")


def is_valid(server, token):
    return {404: True, 401: False}[server.request("GET", "/nothing", headers=bearer(token)).status]


def test_the_commands(start_server, name, work):
    server = start_server()
    server.client.create_repository(name)
    flags = "--repo", name, "--write", "--ref", "refs/heads/agent/7/*", "--ttl", "1h"
    token = server.cli("token", "create", *flags).stdout.decode().strip()
    work.commit()
    work.git("push", server.url(name, token), "main:agent/7/work")
    [listed] = json.loads(server.cli("token", "list", "--json").stdout)
    assert (listed["name"], listed["refs"], listed["write"]) == ("agent/7", ["refs/heads/agent/7/*"], True)
    assert listed["id"] in server.cli("token", "list").stdout.decode()
    [renewed] = json.loads(server.cli("token", "renew", token, "--ttl", "2h", "--json").stdout)["tokens"]
    assert renewed["expire_time"] > listed["expire_time"]
    server.stop()
    stored = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    assert token[4:].encode() not in stored and bytes.fromhex(token[4:]) not in stored
    server.start()
    assert is_valid(server, token)
    server.cli("token", "revoke", listed["id"])
    assert "Authentication failed" in work.fails("push", server.url(name, token), "main:agent/7/more")
    assert b"no valid token has the id" in server.cli("token", "revoke", token, check=False).stderr
    assert token[:-1].encode() not in server.cli("token", "revoke", token[:-1], check=False).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_refs_gives_a_token_a_line_in_order(server, name, tmp_path, encoding):
    refs = [f"refs/heads/caf\u00e9/{n}" for n in range(300)]
    (file := tmp_path / "refs").write_bytes(
        ("# agents\r\n" + " \r\n".join(refs) + "\r\n\r\n").encode(encoding)
    )
    tokens = (
        server.cli("token", "create", "--repo", name, "--write", "--refs-from", file).stdout.decode().split()
    )
    for at in 0, 150, 299:
        assert server.client.revoke_tokens(tokens[at]).tokens[0].refs == [refs[at]]
    assert len(server.client.revoke_tokens(*tokens).tokens) == 297


def test_the_example_in_the_manual_runs(start_server, tmp_path):
    server = start_server()
    example = re.search(r"```sh\n(.*?)```", (ROOT / "docs/access.md").read_text(), re.DOTALL)[1]
    script = f'ravenna() {{ {shlex.join(RAVENNA)} "$@"; }}\n{example}'
    run("sh", "-ec", script, cwd=tmp_path, env={"RAVENNA_DATA": str(server.data)})
    tokens = (tmp_path / "tokens.txt").read_text().split()
    assert len(set(tokens)) == 5000 and is_valid(server, tokens[-1])
    assert len(list(server.client.list_tokens())) == 5001


def test_a_bad_token_is_named_and_none_of_its_batch_is_made(server, name):
    good = TokenSpec(repositories=[name])
    for change, cause in [
        ({"repositories": []}, "needs a repository"),
        ({"repositories": ["a/b*"]}, "owner/\\*"),
        ({"repositories": ["/*"]}, "bad repository pattern"),
        ({"repositories": ["*.git"]}, "bad repository pattern"),
        ({"refs": [""]}, "it is empty"),
        ({"refs": ["refs/*/x"]}, "only its last character"),
        ({"refs": ["refs/heads/a/"]}, "end it with"),
        ({"refs": ["refs/heads/a..b"]}, "invalid ref name"),
        ({"name": "admin"}, "the server's own"),
        ({"name": "two\nlines"}, "printable"),
        ({"ttl_seconds": 2**63}, "100 years"),
    ]:
        with pytest.raises(InvalidArgument, match=f"token 2: .*{cause}"):
            server.client.create_tokens([good, TokenSpec(**{"repositories": [name], **change})])
    assert not [token for token in server.client.list_tokens() if name in token.repositories]


def test_an_issuer_gives_no_more_than_it_has_and_takes_all_with_it(server):
    own = {"repositories": ["fleet/*"], "write": True, "refs": ["refs/heads/agent/*"]}
    issuer = server.client.create_token(TokenSpec(**own, issuer=True, ttl_seconds=3600, push_bytes_max=999))
    not_its_own = server.new_token("fleet/a")
    with Client(server.base, issuer.token) as client:
        for wider in [
            {"repositories": ["*"]},
            {"repositories": ["fleet/a", "fleet2/a"]},
            {"refs": []},
            {"refs": ["refs/heads/agent*"]},
            {"refs": ["refs/heads/agent/1", "refs/heads/main"]},
            {"ttl_seconds": 7200},
            {"push_bytes_max": 1000},
            {"issuer": True},
            {"monitor": True},
        ]:
            with pytest.raises(PermissionDenied, match="may not give"):
                client.create_token(TokenSpec(**{**own, **wider}))
        first, second = client.create_tokens(
            [TokenSpec(**own, ttl_seconds=60), TokenSpec(repositories=["fleet/a"])]
        )
        assert (second.expire_time, second.push_bytes_max) == (issuer.expire_time, 999)
        assert {token.id for token in client.list_tokens()} == {first.id, second.id}
        assert client.renew_tokens(first.id, ttl_seconds=600).tokens[0].expire_time > first.expire_time
        with pytest.raises(PermissionDenied, match="a longer life"):
            client.renew_tokens(first.id, ttl_seconds=7200)
        assert len(client.renew_tokens(issuer.id, not_its_own, ttl_seconds=9).unknown_ids) == 2
        assert len(client.revoke_tokens(first.id, not_its_own).unknown_ids) == 1
    assert [is_valid(server, token) for token in (first.token, second.token)] == [False, True]
    server.client.revoke_tokens(issuer.id)
    assert [is_valid(server, token) for token in (second.token, not_its_own)] == [False, True]


def test_a_monitor_reads_metrics_and_status_and_no_repository(server, name):
    server.client.create_repository(name)
    token = server.cli("token", "create", "--monitor").stdout.decode().strip()
    assert server.request("GET", "/metrics", headers=bearer(token)).status == 200
    with Client(server.base, token) as client:
        assert client.cluster_status().nodes and not list(client.list_repositories())


def test_a_revocation_reaches_another_node_and_ends_its_open_streams(cluster, name):
    here, there = cluster.add(ALL, ALL, limits={"client_idle_seconds": 600, "client_reading_seconds": 600})
    cluster.settle()
    big = snapshot(os.urandom(40 * 2**20))
    here.push(name, [(MAIN, None, big[0])], packs.pack(*big[:2], packs.whole(big[2], 0)))
    token, want = (
        here.new_token(name),
        pkt(b"want %s side-band-64k" % big[0].hex.encode()) + b"0000" + pkt(b"done"),
    )
    with (
        there.begin_post(name, len(want), want, "git-upload-pack", token) as fetch,
        there.begin_post(
            name, 1000, packs.push_body([(b"refs/heads/a", None, BASE[0])]), token=token
        ) as push,
    ):
        assert fetch.recv(12) == b"HTTP/1.1 200"
        until(lambda: there.metric("ravenna_requests_in_flight") == 3)
        here.client.revoke_tokens(token)
        status, words = response_on(push)
        assert status == 401 and b"revoked" in words
        until(lambda: there.metric("ravenna_requests_in_flight") == 1)
        until(lambda: not here.leftovers() and not there.leftovers())
    assert not is_valid(there, token)


def test_a_large_push_that_is_still_being_checked_ends_with_its_token(start_server, name):
    server = start_server(limits={"keepalive_seconds": 0.1})
    server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    token, new = server.new_token(name), snapshot(os.urandom(2 * 2**20), BASE[0])
    body = packs.push_body([(MAIN, BASE[0], new[0])], packs.pack(*new), b"report-status side-band-64k")
    server.arm("pause after run")
    with server.begin_post(name, len(body), body, token=token) as push:
        server.wait_until_paused()
        assert push.recv(12) == b"HTTP/1.1 200"
        server.client.revoke_tokens(token)
        until(lambda: server.metric("ravenna_requests_in_flight") == 1)
        server.resume()
    until(lambda: not server.leftovers())
    assert server.refs(name)[MAIN] == BASE[0].hex
