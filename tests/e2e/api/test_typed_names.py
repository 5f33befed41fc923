"""Repositories and refs can be named as people type them, and a pattern says what it matches."""

import json

import grpc
import pytest

from ravenna.client import Client, InvalidArgument, NotFound, RefUpdate, TokenSpec
from ravenna.proto import api_pb2 as api
from tests.support.ports import free_port
from tests.support.server import new_name

MAIN, TAG = "refs/heads/main", "refs/tags/v1"


def fill(server, name):
    """With main, agent/1, agent/2 and the tag v1."""
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={"a": "a"})
    server.client.update_refs(
        name, [RefUpdate(ref=ref, new="main") for ref in ("agent/1", "heads/agent/2", "tags/v1")]
    )


def spellings(server, name):
    return [f"{name}.git", f"{name}/", f"/{name}.git/", f"{server.base}/{name}", f"{server.url(name)}/"]


def get_over_grpc(server, name):
    with server.grpc() as channel:
        call = channel.unary_unary("/ravenna.v1.Repositories/GetRepository")
        request = api.GetRepositoryRequest(name=name).SerializeToString()
        return api.Repository.FromString(
            call(request, metadata=[("authorization", f"Bearer {server.token}")])
        )


def test_every_route_takes_every_spelling_of_a_repository(anywhere, name):
    fill(anywhere, name)
    own, stranger = anywhere.new_token(name), anywhere.new_token(new_name())
    for typed in spellings(anywhere, name):
        assert anywhere.call("Repositories/GetRepository", own, name=typed)[1]["name"] == name
        assert anywhere.call("Repositories/GetRepository", stranger, name=typed)[0] == 404
        assert get_over_grpc(anywhere, typed).name == name
        assert b"".join(anywhere.client.stream_file(typed, "heads/main", "a")) == b"a"
        assert anywhere.client.git_url(typed) == f"{anywhere.base}/{name}.git"
        assert [found.name for found in anywhere.client.list_repositories(f"{name}.git")] == [name]
        _, made = anywhere.call("Tokens/CreateTokens", tokens=[{"repositories": [f"{typed}, a/*"]}])
        assert made["tokens"][0]["repositories"] == [name, "a/*"]


def test_commands_take_them_too(server, name):
    url, renamed = f"{server.base}/{name}.git", new_name()
    assert server.cli("repo", "create", f"{name}.git/").stdout.decode() == f"{url}\n"
    moved = server.cli("repo", "rename", url, server.url(renamed)).stdout.decode()
    assert moved == f"{server.base}/{renamed}.git\n"
    assert (
        server.cli("repo", "delete", server.url(renamed), "--yes").stdout.decode() == f"Deleted {renamed}.\n"
    )


def test_a_url_of_another_server_changes_nothing_here(server, name, tmp_path):
    fill(server, name)
    elsewhere = f"http://127.0.0.1:{free_port()}/{name}.git"
    with_token = elsewhere.replace("://", "://x:hush@")
    for command in ("repo", "delete", elsewhere, "--yes"), ("token", "create", "--repo", with_token):
        said = server.cli(*command, check=False).stderr.decode()
        assert f"the one in use is {server.base}" in said and "hush" not in said
    assert b"may not be that of" in server.cli("export", elsewhere, tmp_path / "out", check=False).stderr
    status, error = server.call("Repositories/DeleteRepository", name=with_token)
    assert status == 400 and "names the server" in error["message"] and "hush" not in error["message"]
    with pytest.raises(grpc.RpcError, match="names the server"):
        get_over_grpc(server, elsewhere)
    # Nothing listens there, so this refusal comes before anything is sent.
    with Client(f"http://127.0.0.1:{free_port()}", "t") as client, pytest.raises(InvalidArgument):
        client.delete_repository(server.url(name))
    assert server.client.get_repository(name).refs == 4


def test_a_command_uses_the_token_in_its_url(server, name):
    fill(server, name)
    url = server.url(name, server.new_token(name, "agent/1"))
    assert server.cli("cat", url, "main", "a").stdout == b"a"
    assert b"needs the admin token" in server.cli("repo", "delete", url, "--yes", check=False).stderr


def test_a_rule_takes_short_names_and_says_what_it_matches(server, name):
    fill(server, name)
    assert server.cli("protect", name, "main,v1, mian").stdout.decode().splitlines() == [
        f"{MAIN} is protected (it matches 1 ref now: {MAIN})",
        f"{TAG} is protected (it matches 1 ref now: {TAG})",
        "refs/heads/mian is protected (but it matches no ref now)",
    ]
    assert b"no rule protected man" in server.cli("unprotect", name, "man").stderr
    assert not server.client.set_ref_rule(name, "HEAD,v1,heads/mian", protected=False).rules
    [rule] = json.loads(server.cli("expire", name, "agent/*", "7d", "--json").stdout)["rules"]
    assert (rule["matching_refs"], rule["examples"]) == (2, ["refs/heads/agent/1", "refs/heads/agent/2"])
    server.client.update_refs(name, [RefUpdate(ref="heads/v1", new="main")])
    with pytest.raises(InvalidArgument, match="write heads/v1 or tags/v1"):
        server.client.set_ref_rule(name, "v1", protected=True)
    everything = server.client.set_ref_rule(name, "*", protected=True).rules[-1]
    assert (everything.pattern, everything.matching_refs, len(everything.examples)) == ("refs/*", 5, 3)


def test_a_token_takes_short_names_and_says_what_they_match(server, name, tmp_path):
    fill(server, name)
    flags = "--repo", f"{name}.git", "--write", "--json"
    done = server.cli("token", "create", *flags, "--ref", "agnet/*,land/main", "--show", "tags/*")
    made = json.loads(done.stdout)
    assert (made["refs"], made["shown_refs"]) == (["refs/heads/agnet/*", "refs/land/main"], ["refs/tags/*"])
    assert done.stderr.decode().splitlines() == [
        f"ravenna: note: in {name}, --ref refs/heads/agnet/* matches no ref now",
        f"ravenna: note: in {name}, --ref refs/land/main matches 1 ref now: {MAIN}",
        f"ravenna: note: in {name}, --show refs/tags/* matches 1 ref now: {TAG}",
    ]
    (tmp_path / "refs").write_text("agent/1 tags/a\nagent/2,agent/3\n")
    made = json.loads(server.cli("token", "create", *flags, "--refs-from", tmp_path / "refs").stdout)
    assert [token["refs"] for token in made] == [
        ["refs/heads/agent/1", "refs/tags/a"],
        ["refs/heads/agent/2", "refs/heads/agent/3"],
    ]


def test_reads_and_writes_take_short_names(server, name):
    fill(server, name)
    client = server.client
    assert [ref.name for ref in client.list_refs(name, "main,v1")] == [MAIN, TAG]
    assert len(list(client.list_refs(name, "agent/"))) == 2
    assert [event.ref for event in client.history(name, "v*")] == [TAG]
    client.commit(name, "heads/main", "m", put={"b": "b"})
    assert client.update_refs(name, [RefUpdate(ref="v1", new="main")]).moves[0].ref == TAG
    assert [client.undo(name, ref).moves[0].ref for ref in ("v1", "heads/main")] == [TAG, MAIN]
    assert client.set_default_branch(name, "heads/agent/1").default_branch == "agent/1"
    watched = server.cli("watch", name, "--ref", "mian", "--ref", "v1", "--from", "0", "-n", "1")
    assert TAG.encode() in watched.stdout and b"mian matches no ref now" in watched.stderr
    for command in "refs", "history":
        assert b"no ref" in server.cli(command, name, "mian").stderr


def test_a_mirror_takes_short_names_and_says_which_match_nothing(server, name, work, tmp_path):
    work.commit()
    work.git("tag", "v1")
    work.git("branch", "other")
    flags = name + ".git", work.path, "--cache", tmp_path / "cache", "--json"
    synced = json.loads(server.cli("mirror", "sync", *flags, "--ref", "main,v1,agnet/*").stdout)
    assert [change["ref"] for change in synced["changes"]] == [MAIN, TAG]
    assert synced["notes"] == ["the upstream has no refs/heads/agnet/*"]
    pushed = json.loads(server.cli("mirror", "push", *flags, "--ref", "main,mian").stdout)
    assert pushed["notes"] == [f"refs/heads/mian matches no ref of {name} now"]


def test_a_single_string_is_a_list_of_one(server, name):
    fill(server, name)
    client = server.client
    client.commit(name, "agent/1", "m", put={"bb": "b"}, push_options="task=1")
    client.land(name, "main", "agent/1", push_options="task=2")
    client.update_refs(name, [RefUpdate(ref="agent/2", delete=True)], push_options="task=3")
    assert [event.push_options for event in client.history(name)][:3] == [["task=3"], ["task=2"], ["task=1"]]
    assert [file.path for file in client.read_files(name, "main", "bb").files] == ["bb"]
    spec = TokenSpec(repositories=name, refs="main", shown_refs="tags/*")
    made = client.create_token(spec)
    assert isinstance(spec, TokenSpec)
    assert (made.repositories, made.refs, made.shown_refs) == ([name], [MAIN], ["refs/tags/*"])
    with pytest.raises(NotFound):
        client.read_file(name, "main", "b")
