"""Watching refs, and their history."""

import http.client
import json
import subprocess
from contextlib import closing
from itertools import islice

import pytest

from ravenna.client import (
    Client,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    RefUpdate,
    TokenSpec,
    Unauthenticated,
)
from ravenna.proto import events_pb2 as api
from tests.support import packs
from tests.support.cluster import ALL
from tests.support.server import ENV, RAVENNA, bearer, run, until

TIGHT = {"feed_bytes_max": 0, "recent_records_bytes_max": 0, "batch_events_max": 2, "history_versions_max": 1}


def begin(client, name):
    client.create_repository(name)
    return client.commit(name, "main", "m", put={"a": ""})


def tag(client, name, *tags, **options):
    return client.update_refs(
        name, [RefUpdate(ref=f"refs/tags/{t}", new="main") for t in tags], **options
    ).version


def take(events, count):
    return [(event.version, event.ref.rpartition("/")[2]) for event in islice(events, count)]


def sse(server, path, headers=None):
    """Each block of lines, as a dictionary."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("GET", path, headers={**bearer(server.token), **(headers or {})})
        response, block = connection.getresponse(), {}
        assert response.getheader("content-type") == "text/event-stream"
        for line in response:
            if line.strip():
                block.update([line.decode().strip().split(": ", 1)])
            else:
                yield block
                block = {}


def test_an_event_says_who_moved_what_and_patterns_filter(anywhere, name, work):
    client, first = anywhere.client, work.commit()
    work.git("push", anywhere.url(name), "main")
    token = client.create_token(TokenSpec(name="agent-7", repositories=[name], write=True))
    with client.watch(name) as everything, client.watch(name, b"refs/heads/caf\xe9/*") as some:
        second = work.commit()
        work.git(
            "push",
            "-o",
            "task=7",
            "-o",
            b"\xff",
            anywhere.url(name, token.token),
            "main",
            b"main:refs/heads/caf\xe9/x",
        )
        work.git("push", anywhere.url(name), b":refs/heads/caf\xe9/x")
        events = list(islice(everything, 3))
        assert list(islice(some, 2)) == events[1:]
    assert [(e.version, e.ref, e.old, e.new, e.actor, e.push_options) for e in events] == [
        (3, "refs/heads/main", first, second, "agent-7", ["task=7", "\\xff"]),
        (4, "refs/heads/caf\\xe9/x", "", second, "agent-7", ["task=7", "\\xff"]),
        (5, "refs/heads/caf\\xe9/x", second, "", "admin", []),
    ]
    assert events[0].token_id == token.id and events[0].time >= client.get_repository(name).create_time
    assert list(client.history(name))[:3] == events[::-1]


def test_resuming_from_any_version_has_no_gap_and_no_repeat_and_history_agrees(start_server, name):
    server = start_server(limits=TIGHT)
    client, expected = server.client, [(begin(server.client, name).version, "main")]
    for n, tags in enumerate(["a", "bcdef", "g", "hi", "j"]):
        version = tag(client, name, *tags)
        expected += [(version, t) for t in tags]
        client.set_retention(name, 1000 + n)
        if n == 2:  # It archives its log.
            server.stop()
            server.start()
            client = server.client
    for version in range(expected[-1][0]):
        rest = [row for row in expected if row[0] > version]
        with client.watch(name, from_version=version) as events:
            assert take(events, len(rest)) == rest
    rows, token = [], ""
    while True:
        _, page = server.call("Events/History", name=name, pageSize=2, pageToken=token)
        rows += [(int(e["version"]), e["ref"].rpartition("/")[2]) for e in page["events"]]
        if not (token := page["nextPageToken"]):
            break
    assert rows == expected[::-1]


def test_history_reaches_far_back_in_windows(start_server, name):
    server = start_server(limits={"history_versions_max": 1000})
    begin(server.client, name)
    tip = server.client.resolve(name).oid
    commands = "".join(
        f"{len(line) + 4:04x}{line}"
        for n in range(3000)
        if (line := f"{'0' * 40} {tip} refs/tags/{n}" + "\0report-status" * (not n))
    )
    server.post(name, commands.encode() + b"0000" + packs.pack())
    tag(server.client, name, "last")
    assert [e.version for e in server.client.history(name)] == list(range(3003, 1, -1))
    assert take(server.client.history(name, "refs/heads/*"), 9) == [(2, "main")]


def test_a_watch_outlives_a_kill_and_a_stop_of_the_server(start_server, name):
    server = start_server(flags=["--shutdown-timeout", "1h"])
    begin(server.client, name)
    with Client(server.base, server.token) as own, own.watch(name) as events:
        for n, end in enumerate([server.kill, server.stop]):
            before = tag(server.client, name, f"before{n}")
            end()
            server.start()
            assert take(events, 1) == [(before, f"before{n}")]
            after = tag(server.client, name, f"after{n}")
            assert (take(events, 1), events.version) == ([(after, f"after{n}")], after)


def test_a_watch_resumes_on_another_node(cluster, name):
    one, two = cluster.add(ALL, ALL)
    cluster.settle()
    begin(one.client, name)
    with one.client.watch(name) as events:
        versions = [tag(node.client, name, f"t{n}") for n, node in enumerate([one, two, one, two])]
        assert [version for version, _ in take(events, 2)] == versions[:2]
    with two.client.watch(name, from_version=events.version) as events:
        assert [version for version, _ in take(events, 2)] == versions[2:]


def test_a_subscriber_that_stops_reading_holds_up_no_other_and_loses_nothing(start_server, name):
    client = start_server(limits={"feed_bytes_max": 0}).client
    begin(client, name)
    with client.watch(name) as slow, client.watch(name) as quick:
        seen = []
        for n in range(30):  # 18 MB, which is more than the sockets hold
            tag(client, name, *(f"{n}-{m}" for m in range(10)), push_options=["x" * 60_000])
            seen += take(quick, 10)
        assert take(slow, 300) == seen == sorted(set(seen))


def test_a_version_that_is_gone_or_to_come_is_an_error(server, name):
    client = server.client
    first = begin(client, name).version
    tag(client, name, "t")
    with pytest.raises(InvalidArgument, match="no version 99 yet"):
        client.watch(name, from_version=99)
    client.set_retention(name, 0)
    client.collect_garbage(name, now=True)
    with pytest.raises(FailedPrecondition, match="past retention; the oldest that is left is 4"):
        client.watch(name, from_version=first)
    response = server.request("GET", f"/{name}/events?from={first}")
    assert (response.status, b"past retention" in response.body, list(client.history(name))) == (
        400,
        True,
        [],
    )
    with client.watch(name, from_version=4) as events:
        version = tag(client, name, "u")
        assert take(events, 1) == [(version, "u")]


def test_a_version_from_before_a_restore_is_an_error_and_deleted_repositories_are_still_found(
    start_server, name
):
    server = start_server()
    version = begin(server.client, name).version
    begin(server.client, "test/deleted")
    server.client.delete_repository("test/deleted")
    server.stop()
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    run(*RAVENNA, "restore", "--yes", "--data", server.data)
    server.start()
    for call in (
        lambda: server.client.watch(name, from_version=version),
        lambda: server.client.resolve(name, version=version),
    ):
        with pytest.raises(FailedPrecondition, match="before a restore"):
            call()
    later = tag(server.client, name, "t")
    assert take(server.client.history(name), 9) == [(later, "t"), (version, "main")]
    assert server.client.resolve(name, version=later - 1).version == later - 1
    assert server.client.undelete_repository("test/deleted").refs == 1


@pytest.mark.parametrize("how", ["revoked", "private", "deleted", "replaced"])
def test_a_watch_ends_with_its_right_or_its_repository(server, name, how):
    admin, token = server.client, server.new_token(name, write=False)
    begin(admin, name)
    admin.set_visibility(name, public=how == "private")
    with Client(server.base, "" if how == "private" else token) as client, client.watch(name) as events:
        last = tag(admin, name, "seen")
        assert take(events, 1) == [(last, "seen")]
        if how == "revoked":
            admin.revoke_tokens(token)
        elif how == "private":
            admin.set_visibility(name, public=False)
            tag(admin, name, "secret")
        else:
            admin.delete_repository(name)
            if how == "replaced":
                begin(admin, name)
        for _ in range(2):
            with pytest.raises(
                (NotFound, FailedPrecondition) if how in ("deleted", "replaced") else Unauthenticated
            ):
                next(events)


def test_server_sent_events_resume_from_their_last_id(anywhere, name):
    begin(anywhere.client, name)
    with closing(sse(anywhere, f"/{name}/events?ref=refs/tags/*")) as stream:
        assert next(stream) == {"id": "2"}
        tag(anywhere.client, name, "a", "b", push_options=["\ndata: forged"])
        blocks = [*islice((block for block in stream if "data" in block), 2)]
    assert [(block.get("id"), json.loads(block["data"])["ref"]) for block in blocks] == [
        (None, "refs/tags/a"),
        ("3", "refs/tags/b"),
    ]
    tag(anywhere.client, name, "c")
    with closing(sse(anywhere, f"/{name}.git/events?from=0", {"Last-Event-ID": "3"})) as stream:
        assert (next(stream), json.loads(next(stream)["data"])["version"]) == ({"id": "3"}, 4)
        anywhere.client.delete_repository(name)
        assert json.loads(next(b for b in stream if b.get("event") == "error")["data"])["code"] == "not_found"
    assert anywhere.request("GET", f"/{name}/events?form=1").status == 400


def test_a_browser_that_resumes_notices_that_the_name_has_passed_on(server, name):
    def first_block(last_id=None):
        with closing(sse(server, f"/{name}/events", last_id and {"Last-Event-ID": last_id})) as stream:
            return next(stream)

    begin(server.client, name)
    for _ in "the first holder", "the second":
        last_id = first_block()["id"]
        assert first_block(last_id) == {"id": last_id}
        server.client.delete_repository(name)
        begin(server.client, name)
        refused = server.request("GET", f"/{name}/events", headers={"Last-Event-ID": last_id})
        assert (refused.status, b"passed to another repository" in refused.body) == (400, True)


def test_grpc_gets_keep_alives_and_its_leaving_ends_the_subscription(start_server, name):
    server = start_server(limits={"keepalive_seconds": 0.05, "log_wait_seconds": 0.05})
    begin(server.client, name)
    with server.grpc() as channel:
        watch = channel.unary_stream(
            "/ravenna.v1.Events/Watch", api.WatchRequest.SerializeToString, api.EventBatch.FromString
        )
        batches = watch(
            api.WatchRequest(name=name, from_version=0),
            metadata=[("authorization", f"Bearer {server.token}")],
        )
        assert [(b.version, len(b.events)) for b in islice(batches, 4)] == [(0, 0), (2, 1), (2, 0), (2, 0)]
        assert server.metric("ravenna_subscribers") == 1
        batches.cancel()
    until(lambda: not server.metric("ravenna_subscribers"))


def test_the_commands_print_a_line_for_each_change(server, name):
    first = begin(server.client, name)
    command = [*RAVENNA, "watch", name, "--from", "1", "--json", "--data", server.data]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE) as watching:
        try:
            rows = [json.loads(watching.stdout.readline())]
            tag(server.client, name, "t", push_options=["\x1b[2J"])
            rows.append(json.loads(watching.stdout.readline()))
        finally:
            watching.kill()
    assert [[row[key] for key in ("version", "ref", "old", "new", "actor")] for row in rows] == [
        [2, "refs/heads/main", "", first.commit, "admin"],
        [3, "refs/tags/t", "", first.commit, "admin"],
    ]
    assert (
        server.cli("history", name)
        .stdout.decode()
        .splitlines()[0]
        .endswith(f"none -> {first.commit[:12]}  \\x1b[2J")
    )
    assert json.loads(server.cli("history", name, "main", "--json").stdout) == rows[0]
    assert [json.loads(server.cli("history", name, ref, "--json").stdout) for ref in ("HEAD", "t")] == rows
