"""Every route and RPC, with every kind of token."""

import json
import re
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection_pb2

from ravenna.access import Caller, rights
from ravenna.client import Client, NotFound, PermissionDenied, TokenSpec
from ravenna.proto import internal_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.proto.public import SERVICES
from ravenna.services.frontend import application, git_routes
from tests.support import packs
from tests.support.packs import pkt, snapshot
from tests.support.server import Work, bearer, new_name, run, until

MAIN, OWN = b"refs/heads/main", b"refs/heads/own"
BASE = snapshot(b"base")
NEXT = snapshot(b"next", BASE[0])
KINDS = ("none", "expired", "revoked", "read-only", "other repository", "other ref", "admin")

# What each kind of token gets. "ref" is a push that is answered, with its ref refused.
ANYONE = ("ok",) * 7
TOKEN = (401, 401, 401, "ok", "ok", "ok", "ok")
READ = (401, 401, 401, "ok", 404, "ok", "ok")
WRITE = (401, 401, 401, 403, 404, "ok", "ok")
UPDATE = (401, 401, 401, 403, 404, "ref", "ok")
MANAGE = (401, 401, 401, 403, 404, 403, "ok")
ADMIN = (401, 401, 401, 403, 403, 403, "ok")
# These two pass the gate, and then fail: nothing is deleted, and a stream of events would never end.
UNDELETE = (*MANAGE[:-1], 404)
WATCH = (401, 401, 401, 400, 404, 400, 400)

PAGES = {"/healthz": ANYONE, "/readyz": ANYONE, "/metrics": ADMIN}
GIT = {
    "info/refs?service=git-upload-pack": (READ, None),
    "git-upload-pack": (READ, pkt(b"want %s" % BASE[0].hex.encode()) + b"0000" + pkt(b"done")),
    "info/refs?service=git-receive-pack": (WRITE, None),
    "git-receive-pack": (UPDATE, packs.push_body([(MAIN, BASE[0], NEXT[0])], packs.pack(*NEXT))),
    "info/refs": ((401, 401, 401, 403, 403, 403, 403), None),
}
NO_SUCH = ["0" * 16]
API = {
    "Repositories/CreateRepository": (ADMIN, {"name": "NAME-new"}),
    "Repositories/GetRepository": (READ, {"name": "NAME"}),
    "Repositories/ListRepositories": (TOKEN, {}),
    "Tokens/WhoAmI": (TOKEN, {}),
    "Repositories/RenameRepository": (MANAGE, {"name": "NAME", "newName": "NAME-new"}),
    "Repositories/SetDefaultBranch": (MANAGE, {"name": "NAME", "branch": "main"}),
    "Repositories/AcceptObjects": (MANAGE, {"name": "NAME", "oids": ["1" * 40]}),
    "Repositories/LiftBan": ((*MANAGE[:-1], 404), {"name": "NAME", "oid": "1" * 40}),
    "Repositories/SetRetention": (MANAGE, {"name": "NAME", "retainSeconds": 1}),
    "Repositories/SetTtl": (MANAGE, {"name": "NAME", "ttlSeconds": 86400}),
    "Repositories/GetRates": (READ, {"name": "NAME"}),
    "Repositories/SetVisibility": (MANAGE, {"name": "NAME", "public": True}),
    "Repositories/SetQuota": (MANAGE, {"name": "NAME", "bytesMax": 1}),
    "Repositories/SetRefRule": (MANAGE, {"name": "NAME", "pattern": "refs/*", "protected": True}),
    "Repositories/DeleteRepository": (MANAGE, {"name": "NAME"}),
    "Repositories/ListDeletedRepositories": (ADMIN, {}),
    "Repositories/UndeleteRepository": (UNDELETE, {"name": "NAME"}),
    "Repositories/ForkRepository": (MANAGE, {"name": "NAME", "newName": "NAME-new"}),
    **{
        f"Contents/{method}": (READ, {"name": "NAME"})
        for method in ("Resolve", "ListRefs", "ListBranches", "ListTree", "Log", "Diff", "CompareMany")
    },
    "Contents/ReadFiles": (READ, {"name": "NAME", "paths": ["file"]}),
    "Contents/ReadFile": (READ, {"name": "NAME", "path": "file"}),
    "Contents/MergeBase": (READ, {"name": "NAME"}),
    "Contents/ReadLines": (READ, {"name": "NAME", "path": "file"}),
    "Contents/FindFiles": (READ, {"name": "NAME", "globs": ["*"]}),
    "Contents/Blame": (READ, {"name": "NAME", "path": "file"}),
    "Contents/Compare": (READ, {"name": "NAME"}),
    "Contents/FindLanded": (READ, {"name": "NAME"}),
    "Contents/Grep": (READ, {"name": "NAME", "pattern": "base"}),
    "Changes/Commit": (MANAGE, {"name": "NAME", "message": "m", "allowEmpty": True}),
    "Changes/Land": (MANAGE, {"name": "NAME", "revision": "main"}),
    "Changes/Revert": (MANAGE, {"name": "NAME", "commits": ["main"], "dry_run": True}),
    "Changes/Merge": (MANAGE, {"name": "NAME", "source": "main"}),
    "Changes/UpdateRefs": (MANAGE, {"name": "NAME", "updates": [{"ref": "refs/tags/t", "new": "main"}]}),
    "Changes/Undo": (MANAGE, {"name": "NAME", "ref": "main", "toVersion": 2}),
    "Events/Watch": (WATCH, {"name": "NAME", "fromVersion": 99}),
    "Events/History": (READ, {"name": "NAME"}),
    "Checks/SetStatus": (MANAGE, {"name": "NAME", "revision": "main", "check": "test", "state": "success"}),
    "Checks/ListStatuses": (READ, {"name": "NAME"}),
    "Queue/GetQueues": (READ, {"name": "NAME"}),
    "Queue/GetLandings": (READ, {"name": "NAME"}),
    # These pass the gate, and then fail, since there is no queue.
    "Queue/FollowEntry": ((*READ[:3], 404, 404, 404, 404), {"name": "NAME", "id": 1}),
    "Queue/CancelEntry": ((*WRITE[:5], 404, 404), {"name": "NAME", "id": 1}),
    "Queue/MoveToFront": ((*MANAGE[:-1], 404), {"name": "NAME", "id": 1}),
    "Queue/SetPaused": ((*MANAGE[:-1], 400), {"name": "NAME", "paused": True}),
    "Overlaps/ListOverlaps": (READ, {"name": "NAME", "branch": "main"}),
    "Tokens/CreateTokens": (ADMIN, {"tokens": [{"repositories": ["NAME"]}]}),
    "Tokens/ListTokens": (ADMIN, {}),
    "Tokens/RenewTokens": (ADMIN, {"tokens": NO_SUCH, "ttlSeconds": 60}),
    "Tokens/RevokeTokens": (ADMIN, {"tokens": NO_SUCH}),
    "Recall/RecallToken": ((*ADMIN[:-1], 400), {"token": "not one"}),
    "Hooks/AddHook": (MANAGE, {"name": "NAME", "url": "http://127.0.0.1/", "refs": ["never"]}),
    "Hooks/ListHooks": (MANAGE, {"name": "NAME"}),
    # The repository has no hook.
    **{
        f"Hooks/{method}": ((*MANAGE[:-1], 404), {"name": "NAME"})
        for method in ("RemoveHook", "TestHook", "SkipDelivery")
    },
    "Maintenance/Compact": (MANAGE, {"name": "NAME"}),
    "Maintenance/Purge": (MANAGE, {"name": "NAME", "object": "main", "dryRun": True}),
    "Maintenance/CollectGarbage": (MANAGE, {"name": "NAME"}),
    "Maintenance/Check": (MANAGE, {"name": "NAME"}),
    "Maintenance/Backup": ((*ADMIN[:-1], 400), {"destination": "not absolute"}),
    "Cluster/GetStatus": (ADMIN, {}),
    "Cluster/GetUsage": (ADMIN, {}),
}
METHODS = {f"{s.name}/{m.name}": m for s in SERVICES.values() for m in s.methods}
STATUSES = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
}


@pytest.fixture(scope="module", params=["server", "split"])
def node(request):
    node = request.getfixturevalue(request.param)
    node.expired = node.new_token("test/*", ttl_seconds=1)
    until(lambda: node.request("GET", "/", headers=bearer(node.expired)).status == 401)
    return node


@pytest.fixture
def repository(node, name):
    node.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    revoked = node.new_token(name)
    assert node.request("GET", "/", headers=bearer(revoked)).status == 200  # The node now knows it.
    node.client.revoke_tokens(revoked)
    tokens = ["", node.expired, revoked, node.new_token(name, write=False), node.new_token(new_name())]
    tokens += [node.new_token(name, OWN.decode()), node.token]
    return SimpleNamespace(node=node, name=name, tokens=tokens)


def walk(repository, call, expected):
    """The admin goes last, and shows that the request is a good one."""
    client = repository.node.client
    before = client.get_repository(repository.name)
    got = [call(token) for token in repository.tokens[:-1]]
    assert client.get_repository(repository.name) == before
    got.append(call(repository.tokens[-1]))
    assert dict(zip(KINDS, got, strict=True)) == dict(zip(KINDS, expected, strict=True))


def outcome(response):
    if response.status == 200:
        return "ref" if b"ng refs/heads/main permission denied" in response.body else "ok"
    return response.status


def over_grpc(node, path, request, token):
    with node.grpc() as channel:
        try:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            replies = list(channel.unary_stream(path)(request, metadata=metadata, timeout=120))
        except grpc.RpcError as error:
            return STATUSES.get(error.code().name, error.code().name)
    assert replies
    return "ok"


def test_the_tables_hold_every_route():
    assert API.keys() == METHODS.keys()
    assert PAGES.keys() == {path.decode() for path in (*application.OPEN_PATHS, *application.PAGES)}
    endpoints = re.search(r"\(([^()]*)\)$", git_routes.PATH.pattern.decode())[1].split("|")
    assert {route.partition("?")[0] for route in GIT} == set(endpoints)


def test_the_grpc_port_offers_no_other_service(server):
    request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    with server.grpc() as channel:
        call = channel.unary_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        [reply] = call(request, metadata=[("authorization", f"Bearer {server.token}")], timeout=60)
    listed = reflection_pb2.ServerReflectionResponse.FromString(reply).list_services_response.service
    assert {service.name for service in listed} == {
        *(f"ravenna.v1.{method.partition('/')[0]}" for method in API),
        "grpc.health.v1.Health",
        "grpc.reflection.v1alpha.ServerReflection",
    }


def test_a_route_that_has_no_rule_is_the_admins_alone():
    widest = Caller(pb.Token(id="1", repositories=["*"], write=True, issuer=True, monitor=True))
    with pytest.raises(PermissionDenied):
        rights.check_route(widest, rights.permission_for("/ravenna.v1.Repositories/New"))


def test_pages(repository):
    for path, expected in {
        **PAGES,
        "/": TOKEN,
        f"/{repository.name}": READ,
        f"/{repository.name}/events?from=99": WATCH,
        f"/{repository.name}/raw/main/file": READ,
        f"/{repository.name}/archive/main.zip": READ,
        f"/api/v3/repos/{repository.name}/commits/main/status": READ,
        "/nothing": (401, 401, 401, 404, 404, 404, 404),
    }.items():
        walk(
            repository,
            lambda t, at=path: outcome(repository.node.request("GET", at, None, bearer(t))),
            expected,
        )


@pytest.mark.parametrize("route", GIT)
def test_git(repository, route):
    expected, body = GIT[route]

    def call(token):
        headers = {**bearer(token), "Content-Type": f"application/x-{route}-request"}
        return outcome(
            repository.node.request("POST" if body else "GET", f"/{repository.name}/{route}", body, headers)
        )

    walk(repository, call, expected)


@pytest.mark.parametrize("protocol", ["json", "grpc"])
@pytest.mark.parametrize("method", API)
def test_api(repository, method, protocol):
    expected, fields = API[method]
    path, body = f"/ravenna.v1.{method}", json.dumps(fields).replace("NAME", repository.name)
    request = json_format.Parse(body, GetMessageClass(METHODS[method].input_type)()).SerializeToString()

    def call(token):
        if protocol == "grpc":
            return over_grpc(repository.node, path, request, token)
        headers = {**bearer(token), "Content-Type": "application/json"}
        return outcome(repository.node.request("POST", path, body, headers))

    walk(repository, call, expected)


def test_the_services_of_grpc_itself_and_of_other_nodes(repository):
    def check(path, request, expected):
        walk(repository, lambda token: over_grpc(repository.node, path, request, token), expected)

    check("/grpc.health.v1.Health/Check", b"", ANYONE)
    request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    for version in "v1", "v1alpha":
        check(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo", request, TOKEN)
    for service in internal_pb2.DESCRIPTOR.services_by_name.values():
        for method in service.methods:
            path = f"/{service.full_name}/{method.name}"
            assert {over_grpc(repository.node, path, b"", t) for t in repository.tokens} <= {
                401,
                "UNIMPLEMENTED",
            }, path


def test_a_repository_that_cannot_be_read_looks_like_none(node, name):
    def answers():
        found = []
        for token in "", stranger:
            headers = {**bearer(token), "Content-Type": "application/json"}
            found += [node.request("GET", f"/{name}/{route}", None, headers) for route in GIT]
            found += [
                node.request("POST", f"/ravenna.v1.{m}", json.dumps(fields).replace("NAME", name), headers)
                for m, (_, fields) in API.items()
            ]
        return [(response.status, response.body) for response in found]

    stranger = node.new_token(new_name())
    before = answers()
    for each in name, f"{name}-new":
        node.push(each, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    assert answers() == before


@pytest.mark.parametrize("size", [10, 3 * 2**20])
def test_a_push_that_lacks_the_right_stores_nothing(start_server, name, size):
    server, secret = start_server(), snapshot(b"x" * size, BASE[0])
    server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    before = server.stored_packs(), server.client.get_repository(name)
    data, scoped = (
        packs.pack(*secret[:2], packs.whole(secret[2], 0)),
        server.new_token("test/*", "refs/heads/own"),
    )
    both = [(OWN, None, secret[0]), (MAIN, BASE[0], secret[0])]
    for commands in (
        both[1:],
        [(b"refs/heads/own2", None, secret[0])],
        [(b"refs/tags/own", None, secret[0])],
        both,
    ):
        _, report = server.push(name, commands, data, scoped, capabilities=b"report-status atomic")
        assert "ok" not in report.values() and "may update only refs/heads/own" in report[commands[-1][0]]
    assert "does not exist" in server.push("test/new", both[:1], packs.pack(*BASE, *secret), scoped)[1][OWN]
    with server.begin_post(
        name, 10**9, packs.push_body(both), token=server.new_token(name, write=False)
    ) as sent:
        assert sent.recv(12) == b"HTTP/1.1 403"
    assert (server.stored_packs(), server.client.get_repository(name)) == before
    assert [found.name for found in server.client.list_repositories()] == [name]


def test_no_object_is_reached_through_a_repository_that_does_not_hold_it(node, name, work):
    secret, other = snapshot(name.encode() * 9), new_name()
    node.push(other, [(MAIN, None, secret[0])], packs.pack(*secret))
    run("git", "clone", "-q", node.url(other), work.path / "warm")
    node.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    token = node.new_token(name)
    for obj in secret:
        for version in 0, 2:
            work.fails("-c", f"protocol.version={version}", "fetch", node.url(name, token), obj.hex)
        assert (
            "missing"
            in node.push(name, [(b"refs/tags/t", None, obj)], packs.pack(), token)[1][b"refs/tags/t"]
        )
    copied = snapshot(secret[2].data + b"!")
    thin = packs.ref_delta(secret[2], packs.delta(secret[2].data, copied[2].data))
    child = packs.commit(BASE[1], secret[0])
    for tip, entries in (secret[0], secret[:2]), (child, [child]), (copied[0], [*copied[:2], thin]):
        assert node.push(name, [(OWN, None, tip)], packs.pack(*entries), token)[1][OWN] != "ok"
    assert node.refs(name) == {MAIN: BASE[0].hex}


def test_a_public_repository_is_read_by_anyone_and_written_by_no_one_new(node, name, tmp_path):
    node.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    url, stranger = f"{node.base}/{name}.git", node.new_token(new_name())
    node.cli("repo", "set-visibility", name, "public")
    clone = Work.clone(url, tmp_path / "clone")
    clone.git("fetch", node.url(name, stranger))
    with Client(node.base, "") as client:
        assert client.get_repository(name).public
    clone.commit()
    assert "could not read Username" in clone.fails("push")
    assert "may not write to" in clone.fails("push", node.url(name, stranger))
    node.cli("repo", "set-visibility", name, "private")
    assert "could not read Username" in clone.fails("fetch")
    assert "does not exist" in clone.fails("fetch", node.url(name, stranger))


def test_a_token_creates_and_lists_only_what_it_covers(node, work):
    owner = new_name().partition("/")[2]
    spec = TokenSpec(repositories=[f"{owner}/*", f"{owner}/a", f"{owner}-x/one"], write=True)
    token = node.client.create_token(spec).token
    for other in f"{owner}-x/one", f"{owner}-x/one2", f"{owner}x/a":
        node.client.create_repository(other)
    work.commit()
    work.git("push", node.url(f"{owner}/a", token), "main")
    assert "does not exist" in work.fails("push", node.url(f"{owner}y/a", token), "main")
    with Client(node.base, token) as client:
        client.create_repository(f"{owner}/b")
        assert [r.name for r in client.list_repositories()] == [f"{owner}-x/one", f"{owner}/a", f"{owner}/b"]
        assert [r.name for r in client.list_repositories(f"{owner}/b")] == [f"{owner}/b"]
        node.client.rename_repository(f"{owner}/a", f"{owner}x/moved")
        with pytest.raises(NotFound):
            client.get_repository(f"{owner}x/moved")
