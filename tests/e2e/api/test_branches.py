"""The calls behind the console's pages about a fleet: branches, their distance from main, and rates."""

import random

import pytest

from ravenna.client import Client, InvalidArgument, RefUpdate, TokenSpec
from tests.support.server import bearer


def begin(server, name):
    server.client.create_repository(name)
    return server.client.commit(name, "main", "m", put={"a": ""})


def names(branches):
    return [branch.name.removeprefix("refs/heads/") for branch in branches]


def test_branches_know_their_last_pusher_and_their_order_across_a_checkpoint(start_server, name):
    server = start_server()
    begin(server, name)
    token = server.client.create_token(TokenSpec(name="Agent-É", repositories=[name], write=True))
    with Client(server.base, token.token) as agent:
        for branch in "b/Fix", "a", "c", "b/Fix":
            pusher = server.client if branch == "c" else agent
            pusher.commit(name, branch, "m", start="main", allow_empty=True)
    server.client.update_refs(name, [RefUpdate(ref="refs/tags/fix", new="main")])
    server.client.set_status(name, "a", "tests", "failure")

    for _ in "as pushed", "from a checkpoint":
        listed = list(server.client.list_branches(name))
        assert names(listed) == ["b/Fix", "c", "a", "main"]
        assert [(branch.actor, branch.token_id) for branch in listed[:2]] == [
            ("Agent-É", token.id),
            ("admin", ""),
        ]
        assert [status.state for status in listed[2].statuses] == ["failure"]
        assert names(server.client.list_branches(name, order="name")) == ["a", "b/Fix", "c", "main"]
        assert names(server.client.list_branches(name, "fIX")) == ["b/Fix"]
        assert names(server.client.list_branches(name, "nt-é", order="name")) == ["a", "b/Fix"]
        assert names(server.client.list_branches(name, token_id=token.id)) == ["b/Fix", "a"]
        server.client.collect_garbage(name, retain_seconds=0, now=True)  # It writes a checkpoint.
        server.stop()
        server.start()
    assert server.cli("branches", name, "FIX").stdout.decode().split("\t")[2:] == ["Agent-É", "b/Fix\n"]


@pytest.mark.parametrize("fields", [{}, {"order": "name"}, {"search": "B"}])
def test_pages_of_branches_fit_together(anywhere, name, fields):
    begin(anywhere, name)
    anywhere.client.update_refs(name, [RefUpdate(ref=f"refs/heads/b{n}", new="main") for n in range(6)])
    listed, page = [], {"nextPageToken": ""}
    while not listed or page.get("nextPageToken"):
        token = page["nextPageToken"]
        _, page = anywhere.call(
            "Contents/ListBranches", name=name, pageSize=2, pageToken=token, skip=1, **fields
        )
        listed += [branch["name"] for branch in page["branches"]]
    assert (page["total"], page["matches"]) == (7, 6 if "search" in fields else 7)
    assert len(listed) == len(set(listed)) == page["matches"] - 1
    with pytest.raises(InvalidArgument, match="bad order"):
        anywhere.client.list_branches(name, order="size")


@pytest.mark.parametrize("seconds_apart", [0, 1])
def test_ahead_and_behind_are_those_of_git(server, name, work, seconds_apart):
    chance = random.Random(seconds_apart)
    script = ""
    for n in range(1, 61):  # Each commit has up to two of the last few as parents, and is a branch.
        script += f"commit refs/heads/b{n}\nmark :{n}\ncommitter A <a@b> {10**9 + n * seconds_apart} +0000\n"
        script += f"data 3\n{n:02}\n"
        parents = chance.sample(range(max(n - 8, 1), n), min(n - 1, chance.choice([1, 1, 2])))
        script += "".join(
            f"{word} :{parent}\n" for word, parent in zip(("from", "merge"), parents, strict=False)
        )
    work.git("fast-import", stdin=script.encode())
    work.git("push", server.url(name), "refs/heads/b*")
    branches = [f"b{n}" for n in range(1, 61, 3)]
    counted = server.client.compare_many(name, "b45", branches).comparisons
    expected = [work.git("rev-list", "--count", "--left-right", f"{branch}...b45") for branch in branches]
    assert [f"{one.ahead}\t{one.behind}" for one in counted] == expected


def test_history_keeps_between_two_versions(server, name):
    begin(server, name)
    versions = [server.client.commit(name, "main", "m", allow_empty=True).version for _ in range(4)]
    _, page = server.call("Events/History", name=name, afterVersion=versions[0], throughVersion=versions[2])
    assert [int(event["version"]) for event in page["events"]] == [versions[2], versions[1]]


def test_overlaps_can_keep_to_the_most_recently_pushed(server, name):
    begin(server, name)
    for branch in "old", "new", "ours":
        server.client.commit(name, branch, "m", start="main", put={"a": branch})
    _, page = server.call("Overlaps/ListOverlaps", name=name, branch="ours", recentBranches=2)
    assert [overlap["ref"] for overlap in page["overlaps"]] == ["refs/heads/new"]


def test_an_event_source_over_its_quota_is_told_to_come_back(server, name):
    begin(server, name)
    token = server.new_token(name, requests_per_second=1)

    def first_refusal(headers):
        for _ in range(100):  # Within the quota, the unknown parameter gets 400.
            response = server.request("GET", f"/{name}/events?unknown=1", None, {**bearer(token), **headers})
            if response.status != 400:
                break
        return response

    refusals = 'ravenna_request_seconds_count{route="other",status="429"}'
    counted_before = server.metric(refusals)
    response = first_refusal({"Accept": "text/event-stream"})
    assert (response.status, response.headers["content-type"]) == (200, "text/event-stream")
    assert response.headers["x-request-id"] and server.metric(refusals) > counted_before
    assert response.body.startswith(b'retry: 1000\nevent: error\ndata: {"code": "resource_exhausted"')
    assert first_refusal({}).status == 429
