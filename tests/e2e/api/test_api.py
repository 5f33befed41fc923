"""The API as JSON, as gRPC, through the Python client and through the command."""

import base64
import json
import re

import grpc
import pytest

from ravenna.client import (
    AlreadyExists,
    Client,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Unauthenticated,
)
from ravenna.proto import api_pb2 as api
from tests.support.server import RAVENNA, ROOT, Work, run

SERVICE = "/ravenna.v1.Repositories"


def call_json(server, method, body, **headers):
    response = server.request(
        "POST", f"{SERVICE}/{method}", body, {"Content-Type": "application/json", **headers}
    )
    return response.status, json.loads(response.body)


def call_grpc(server, method, request, token):
    with server.grpc() as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return channel.unary_unary(f"{SERVICE}/{method}")(request, metadata=metadata, timeout=60)


def test_a_repositorys_life(server, name, work, tmp_path):
    client, renamed = server.client, f"{name}-renamed"
    created = client.create_repository(name)
    assert (created.version, created.refs, created.packs, created.default_branch) == (1, 0, 0, "main")
    tip = work.commit()
    work.git("push", server.url(name), "main", "main:refs/heads/next")
    assert client.set_default_branch(name, "next").default_branch == "next"
    shown = client.rename_repository(name, renamed)
    assert (shown.id, shown.version, shown.refs, shown.packs) == (created.id, 5, 2, 1)
    assert shown.bytes == sum(p.stat().st_size for p in server.stored_packs() if created.id in str(p))
    assert "does not exist" in work.fails("ls-remote", server.url(name))
    clone = Work.clone(server.url(renamed), tmp_path / "clone")
    assert (clone.git("branch", "--show-current"), clone.git("rev-parse", "HEAD")) == ("next", tip)
    work.git("push", server.url(renamed), ":main")
    client.delete_repository(renamed)
    with pytest.raises(NotFound):
        client.get_repository(renamed)
    assert client.create_repository(renamed).id != created.id
    assert server.refs(renamed) == {}


def test_conflicts_and_bad_arguments_are_named(server, name, work):
    client = server.client
    work.commit()
    work.git("push", server.url(name), "main")
    client.create_repository(f"{name}2")
    for error, message, call in [
        (AlreadyExists, name, lambda: client.create_repository(name)),
        (AlreadyExists, f"{name}2", lambda: client.rename_repository(name, f"{name}2")),
        (InvalidArgument, "owner/name", lambda: client.rename_repository(name, "a b")),
        (InvalidArgument, "owner/name", lambda: client.get_repository("a/b\n")),
        (InvalidArgument, "md5", lambda: client.create_repository("a/b", object_format="md5")),
        (InvalidArgument, "invalid ref name", lambda: client.set_default_branch(name, "a..b")),
        (FailedPrecondition, "no branch typo", lambda: client.set_default_branch(name, "typo")),
        (NotFound, "no/such", lambda: client.delete_repository("no/such")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert client.get_repository(name).version == 2


def test_a_default_branch_chosen_in_advance_stays(server, name, work):
    server.cli("repo", "create", name, "--default-branch", b"caf\xe9")
    work.commit()
    work.git("push", server.url(name), "main", b"main:refs/heads/caf\xe9")
    assert server.client.get_repository(name).default_branch == "caf\\xe9"
    assert b"ref: refs/heads/caf\xe9\tHEAD" in run("git", "ls-remote", "--symref", server.url(name)).stdout


def test_listing_is_paged(start_server):
    server, names = start_server(limits={"page_size_max": 2}), ["a/1", "a/2", "a/3", "a/4", "b/1"]
    for name in reversed(names):
        server.client.create_repository(name)
    assert [found.name for found in server.client.list_repositories()] == names
    assert [found.name for found in server.client.list_repositories("a/")] == names[:4]


def test_json_follows_the_connect_convention(server, name):
    status, created = call_json(
        server, "CreateRepository", json.dumps({"name": name, "objectFormat": "sha256"})
    )
    assert (status, created["objectFormat"], created["version"], created["gcEpoch"]) == (
        200,
        "sha256",
        "1",
        "0",
    )
    for method, body, expected in [
        ("CreateRepository", json.dumps({"name": name}), (409, "already_exists")),
        ("GetRepository", '{"name": "no/such"}', (404, "not_found")),
        ("GetRepository", '{"nmae": "a/b"}', (400, "invalid_argument")),
        ("GetRepository", '{"name": "\\ud800"}', (400, "invalid_argument")),
        ("GetRepository", "[]", (400, "invalid_argument")),
        ("GetRepository", "[" * 100_000, (400, "invalid_argument")),
        ("GetRepository", b"\xff{", (400, "invalid_argument")),
        ("GetRepository", " " * 5 * 2**20, (429, "resource_exhausted")),
        ("Nothing", "{}", (404, "unimplemented")),
    ]:
        status, error = call_json(server, method, body)
        assert (status, error["code"]) == expected
    assert (
        call_json(server, "ListRepositories", "", **{"Content-Type": "application/json; charset=utf-8"})[0]
        == 200
    )
    assert call_json(server, "ListRepositories", "{}", **{"Content-Type": "text/plain"})[0] == 415


def test_grpc_serves_the_same_methods(server, name):
    request = api.CreateRepositoryRequest(name=name).SerializeToString()
    created = api.Repository.FromString(call_grpc(server, "CreateRepository", request, server.token))
    assert created == server.client.get_repository(name)
    for data, code in (request, grpc.StatusCode.ALREADY_EXISTS), (b"\xff", grpc.StatusCode.INVALID_ARGUMENT):
        with pytest.raises(grpc.RpcError) as failure:
            call_grpc(server, "CreateRepository", data, server.token)
        assert failure.value.code() == code


def test_a_token_counts_only_in_the_usual_places(server):
    def basic(text):
        return f"Basic {base64.b64encode(text.encode()).decode()}"

    token = server.token
    for wrong in "Bearer", "Bearer wrong", basic(f"{token}:wrong"), "Basic !", token:
        response = server.request("GET", "/metrics", headers={"Authorization": wrong})
        assert (response.status, response.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    for right in f"bearer  {token}", basic(f"{token}:"), basic(f":{token}"), basic(f"anyone:{token}\r\n"):
        assert server.request("GET", "/metrics", headers={"Authorization": right}).status == 200
    with Client(server.base, "wrong") as client, pytest.raises(Unauthenticated):
        client.get_repository("a/b")


def test_the_repo_commands(server, name):
    assert server.cli("repo", "create", name).stdout.decode() == f"{server.base}/{name}.git\n"
    shown = json.loads(server.cli("repo", "show", name, "--json").stdout)
    assert [shown[key] for key in ("version", "refs", "packs", "bytes", "gc_epoch")] == [1, 0, 0, 0, 0]
    server.cli("repo", "set-default-branch", name, "trunk")
    server.cli("repo", "rename", name, f"{name}2")
    assert b"trunk" in server.cli("repo", "show", f"{name}2").stdout
    assert server.cli("repo", "list", name).stdout.decode() == f"{name}2\n"
    assert b"--yes" in server.cli("repo", "delete", f"{name}2", check=False).stderr
    server.cli("repo", "delete", f"{name}2", "--yes")
    assert json.loads(server.cli("repo", "list", name, "--json").stdout) == []


def test_a_command_finds_the_server_by_the_environment_and_fails_in_one_line(server, tmp_path):
    good = {
        "RAVENNA_DATA": str(tmp_path),
        "RAVENNA_URL": f"{server.base}/",
        "RAVENNA_TOKEN": f"{server.token}\n",
    }
    run(*RAVENNA, "repo", "list", env=good)
    for change, cause in [
        ({"RAVENNA_TOKEN": "wrong"}, "not valid"),
        ({"RAVENNA_TOKEN": None}, "set RAVENNA_TOKEN"),
        ({"RAVENNA_URL": None}, "start `ravenna serve`"),
        ({"RAVENNA_URL": "localhost"}, "http://HOST:PORT"),
        (
            {
                "RAVENNA_URL": f"http://localhost:{server.port}",
                "RAVENNA_TOKEN": None,
                "RAVENNA_DATA": str(server.data),
            },
            "no token",
        ),
    ]:
        env = {name: value for name, value in (good | change).items() if value is not None}
        done = run(*RAVENNA, "repo", "list", env=env, check=False)
        assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
        assert cause in done.stderr.decode()


def test_the_example_in_the_manual_runs(server):
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL))
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token}
    assert json.loads(run("sh", "-c", examples["sh"], env=env).stdout)["name"] == "acme/app"
