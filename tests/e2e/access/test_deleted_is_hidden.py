"""Outsiders read only what a public repository's refs reach, and short ids mean only that for anyone."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from itertools import count

import pytest

from ravenna.client import Client
from ravenna.proto.internal_pb2 import PageToken
from tests.support import fetches, packs
from tests.support.deleted import LFS_DELETED, LFS_KEPT, LFS_UNNAMED, RECORD, TEXT, DeletedWork, lfs_pointer
from tests.support.packs import pkt
from tests.support.server import Work, bearer

ABSENT = "1" * 40


@pytest.fixture(scope="module", params=["server", "split"])
def public(request, tmp_path_factory):
    made = DeletedWork(request.getfixturevalue(request.param), tmp_path_factory.mktemp("deleted") / "work")
    made.server.client.set_visibility(made.name, public=True)
    made.url = f"{made.server.base}/{made.name}.git"
    made.other_token = made.server.new_token("elsewhere/*")
    return made


def call(public, method, token="", **fields):
    headers = {"Content-Type": "application/json", **bearer(token)}
    body = json.dumps({"name": public.name, **fields})
    response = public.server.request("POST", f"/ravenna.v1.{method}", body, headers)
    return response.status, json.loads(response.body)


def get(public, path, token="", **headers):
    return public.server.request("GET", f"/{public.name}/{path}", None, {**bearer(token), **headers})


def upload_pack(public, protocol, wants, *lines, done=True, token=""):
    """`lines` are haves, or else come before them."""
    headers = {"Git-Protocol": f"version={protocol}", **bearer(token)}
    if protocol == 2:
        ending = ["done"] if done else []
        body = fetches.request(*(f"want {oid}" for oid in wants), "thin-pack", "no-progress", *lines, *ending)
    else:
        first = [f"want {oid} multi_ack_detailed thin-pack filter" for oid in wants]
        first += [line for line in lines if not line.startswith("have")]
        haves = [line for line in lines if line.startswith("have")]
        body = b"".join(pkt(line.encode()) for line in first) + b"0000"
        body += b"".join(pkt(line.encode()) for line in haves) + (pkt(b"done") if done else b"0000")
    response = public.server.post(public.name, body, headers, service="git-upload-pack")
    return response.status, response.body


@pytest.mark.parametrize("protocol", [0, 1, 2])
def test_a_hidden_want_is_refused_like_one_that_is_not_stored(public, protocol):
    for token in "", public.other_token:
        status, absent = upload_pack(public, protocol, [ABSENT], token=token)
        assert b"not our ref" in absent
        for oid in public.hidden:
            assert (
                b"PACK" in upload_pack(public, protocol, [oid], token=public.server.token)[1]
            )  # Now cached.
            answer = upload_pack(public, protocol, [public.tip, oid.upper()], token=token)
            assert answer == (status, absent.replace(ABSENT.encode(), oid.encode()))
    assert b"PACK" in upload_pack(public, protocol, sorted(public.live))[1]


def test_a_request_that_only_git_understands_is_screened_too(public):
    assert b"not our ref" in upload_pack(public, 2, [f"{public.leak} and more"])[1]
    answer = upload_pack(public, 2, [public.tip], f"have {public.leak} and more", done=False)[1]
    assert fetches.Answer(answer).sections == {"acknowledgments": {"NAK"}}


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_hidden_have_or_shallow_commit_counts_for_nothing(public, protocol):
    def answers(oid):
        wants = [public.tip]
        return [
            upload_pack(public, protocol, wants, f"have {oid}", done=False),
            upload_pack(public, protocol, wants, f"have {oid}"),
            upload_pack(public, protocol, wants, f"shallow {oid}", "deepen 2147483647"),
            upload_pack(public, protocol, wants, f"shallow {oid}", "deepen 2"),
        ]

    assert answers(public.leak) == answers(ABSENT)
    acknowledged = upload_pack(public, protocol, [public.tip], f"have {public.base}", done=False)[1]
    assert f"ACK {public.base}".encode() in acknowledged


def test_a_sparse_filter_cannot_read_a_hidden_file(public):
    short = public.leak_blob[:6]
    for spec in public.leak_blob, short, f"{public.leak}:file", f"main:described-g{short}":
        for line in f"filter sparse:oid={spec}", f"filter combine:tree:9+%73parse:oid={spec}":
            assert b"ERR unable to access sparse blob" in upload_pack(public, 2, [public.tip], line)[1]
    assert b"PACK" in upload_pack(public, 2, [public.tip], "filter sparse:oid=main:file")[1]


def test_a_request_with_very_many_sparse_filters_is_refused(public):
    specs = [f"sparse:oid={public.tip}:{number}" for number in range(17)]
    for lines in [f"filter {spec}" for spec in specs], [f"filter combine:{'+'.join(specs)}"]:
        assert b"over the limit of 16 sparse filters" in upload_pack(public, 2, [public.tip], *lines)[1]


@pytest.mark.parametrize("protocol", ["0", "2"])
def test_stock_git_clones_with_no_token_and_fetches_a_retained_tip_with_one(public, protocol, tmp_path):
    setting = f"protocol.version={protocol}"
    whole = Work.clone(public.url, tmp_path / "whole", "-c", setting, "--mirror")
    assert (
        set(whole.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())
        == public.live
    )
    shallow = Work.clone(public.url, tmp_path / "shallow", "-c", setting, "--depth=1")
    shallow.git("fetch", "--deepen=1")
    shallow.git("fetch", "--unshallow")
    assert shallow.git("rev-list", "--max-parents=0", "HEAD") == public.first
    partial = Work.clone(public.url, tmp_path / "partial", "-c", setting, "--filter=tree:0")
    assert partial.git("show", f"{public.base}:file").encode() == TEXT.strip()

    whole.fails("fetch", "origin", public.leak)
    whole.fails("fetch", "origin", RECORD)
    whole.git("fetch", public.server.url(public.name), public.leak)
    assert "secret" in whole.git("show", f"{public.leak}:file")


def test_the_api_and_the_gateway_read_only_what_is_reached(public):
    hidden = [
        *public.hidden,
        f"{public.leak}~2",
        f"{public.leak_tag}^{{}}",
        RECORD,
        RECORD.removeprefix("refs/"),
    ]
    for token in "", public.other_token:
        for revision in hidden:
            assert call(public, "Contents/Resolve", token, revision=revision)[0] == 404
        for revision in public.leak, public.leak_tree, public.forced, RECORD:
            assert get(public, f"raw/{revision}/file", token).status == 404
            assert get(public, f"raw/{revision}/", token).status == 404
            assert get(public, f"archive/{revision}.zip", token).status == 404
    for method, fields in {
        "ReadFiles": {"revision": public.leak, "paths": ["file"]},
        "ListTree": {"revision": public.leak_tree},
        "Log": {"exclude": public.leak},
        "Diff": {"revision": "main", "base": public.leak},
        "MergeBase": {"first": "main", "second": public.leak},
        "CompareMany": {"revisions": ["main", public.leak]},
        "Grep": {"revision": public.leak, "pattern": "secret"},
        "ReadLines": {"revision": public.leak, "path": "file"},
        "FindFiles": {"revision": public.leak_tree, "globs": ["*"]},
        "Blame": {"revision": public.leak, "path": "file"},
        "Compare": {"base": public.leak},
        "FindLanded": {"revision": public.leak},
    }.items():
        assert call(public, f"Contents/{method}", **fields)[0] == 404
        assert call(public, f"Contents/{method}", public.server.token, **fields)[0] == 200
    for revision, token, status in (
        (public.leak, "", 404),
        (public.leak, public.server.token, 200),
        ("main", "", 200),
    ):
        assert call(public, "Checks/ListStatuses", token, revision=revision)[0] == status
        path = f"/api/v3/repos/{public.name}/commits/{revision}/status"
        assert public.server.request("GET", path, None, bearer(token)).status == status
    for method, fields in {
        "Queue/GetQueues": {},
        "Queue/GetLandings": {},
        "Queue/FollowEntry": {"id": 1},
        "Events/History": {"statuses": True},
    }.items():
        assert [call(public, method, token, **fields)[0] for token in ("", public.other_token)] == [401, 403]
    for oid in public.live:
        assert call(public, "Contents/Resolve", revision=oid)[1]["oid"] == oid
    assert get(public, f"raw/{public.base}/file").body == TEXT
    assert get(public, f"archive/{public.first}.zip").status == 200


def test_a_page_token_cannot_name_a_hidden_commit(public):
    def second_page(oid):
        token = PageToken(version=1, oids=[bytes.fromhex(oid)]).SerializeToString()
        return call(public, "Contents/Log", pageToken=urlsafe_b64encode(token).decode())[0]

    assert (second_page(public.leak), second_page(public.base)) == (400, 200)


def test_refs_of_the_past_and_of_the_server_are_not_listed_or_read(public):
    def names(token="", **fields):
        return [ref["name"] for ref in call(public, "Contents/ListRefs", token, **fields)[1].get("refs", [])]

    before = public.version_before
    assert names(version=before) == ["refs/tags/v1"]
    assert "refs/heads/leak" in names(public.server.token, version=before)
    assert names(refs=["refs/ravenna/*", RECORD]) == []
    for revision, status in ("leak", 404), ("main", 404), ("", 404), ("v1", 200):
        assert call(public, "Contents/Resolve", revision=revision, version=before)[0] == status

    listing = fetches.request("ref-prefix refs/ravenna/", command="ls-refs")
    for token, is_listed in (public.server.token, True), ("", False):
        answer = public.server.post(public.name, listing, {**fetches.V2, **bearer(token)}, "git-upload-pack")
        assert (RECORD.encode() in answer.body) == is_listed


def test_history_and_replayed_events_name_no_deleted_work(public):
    events, tokens = [], [""]
    while True:
        page = call(public, "Events/History", refs=["refs/*", RECORD], pageSize=1, pageToken=tokens[-1])[1]
        events += page.get("events", [])
        if not page.get("nextPageToken"):
            break
        tokens.append(page["nextPageToken"])
    parent = public.work.git("rev-parse", "main^")
    expected = [
        ("refs/tags/v1", "", public.work.git("rev-parse", "v1")),
        ("refs/heads/main", "", public.base),
        ("refs/heads/main", public.base, parent),
        ("refs/heads/main", parent, public.tip),
    ]
    assert [(event["ref"], event.get("old", ""), event["new"]) for event in reversed(events)] == expected
    assert not any(b"leak" in urlsafe_b64decode(token) for token in tokens)

    with (
        Client(public.server.base, "") as client,
        client.watch(public.name, from_version=0) as watch,
    ):
        assert [
            (event.ref, event.old, event.new) for _, event in zip(expected, watch, strict=False)
        ] == expected


def test_an_outsider_s_watch_tells_of_a_deletion_as_it_happens(server, name):
    tip = packs.snapshot(b"one")
    server.push(name, [(b"refs/heads/main", None, tip[0]), (b"refs/heads/a", None, tip[0])], packs.pack(*tip))
    version = server.client.set_visibility(name, public=True).version
    with Client(server.base, "") as client, client.watch(name, ["refs/*", RECORD], from_version=0) as watch:
        assert {next(watch).ref, next(watch).ref} == {"refs/heads/main", "refs/heads/a"}
        server.push(name, [(RECORD.encode(), None, tip[0])], packs.pack())
        server.push(name, [(b"refs/heads/a", tip[0], None)])
        event = next(watch)
    assert (event.version, event.ref, event.new) == (version + 2, "refs/heads/a", "")


def test_an_lfs_object_that_only_deleted_work_names_is_hidden(public):
    assert public.lfs_downloads("") == public.lfs_downloads(public.other_token) == {LFS_KEPT, LFS_UNNAMED}
    assert public.lfs_downloads(public.server.token) == {LFS_KEPT, LFS_DELETED, LFS_UNNAMED}


def test_an_lfs_object_stays_hidden_once_its_commits_are_collected(server, tmp_path):
    source = DeletedWork(server, tmp_path / "work")
    server.client.set_visibility(source.name, public=True)
    server.client.collect_garbage(source.name, retain_seconds=0)
    assert server.call("Contents/Resolve", name=source.name, revision=source.leak)[0] == 404
    assert LFS_DELETED in source.lfs_downloads(server.token)  # It was uploaded too lately to be erased.
    assert source.lfs_downloads("") == {LFS_KEPT, LFS_UNNAMED}
    fork = server.client.fork_repository(source.name, f"{source.name}-fork").name
    assert source.lfs_downloads(server.token, fork) == {LFS_KEPT, LFS_UNNAMED}


def test_a_short_id_means_only_what_the_refs_reach_even_for_the_admin(public):
    for oid in public.hidden:
        assert call(public, "Contents/Resolve", public.server.token, revision=oid[:10])[0] == 404
        assert call(public, "Contents/Resolve", public.server.token, revision=oid)[0] == 200
    for oid in public.live:
        assert call(public, "Contents/Resolve", public.server.token, revision=oid[:10])[1]["oid"] == oid
    update = {"ref": "refs/heads/back", "new": public.leak[:10]}
    assert call(public, "Changes/UpdateRefs", public.server.token, updates=[update])[0] == 404


def test_a_deleted_commit_does_not_make_a_short_id_ambiguous(server, name):
    root = packs.tree()
    by_start = {}
    for number in count():
        second = packs.commit(root, message=b"%d" % number)
        if (first := by_start.setdefault(second.hex[:4], second)) is not second:
            break
    commands = [(b"refs/heads/main", None, first), (b"refs/heads/a", None, second)]
    server.push(name, commands, packs.pack(root, first, second))
    status, error = server.call("Contents/Resolve", name=name, revision=first.hex[:4])
    assert (status, error["message"]) == (
        400,
        f"the id {first.hex[:4]} is ambiguous: give more of its digits",
    )
    server.push(name, [(b"refs/heads/a", second, None)])
    assert server.call("Contents/Resolve", name=name, revision=first.hex[:4])[1]["oid"] == first.hex


def test_a_cache_must_ask_again_for_everything_and_is_told_cheaply(public):
    lfs = f"info/lfs/objects/{lfs_pointer(LFS_KEPT).oid}"
    paths = [f"raw/{public.tip}/file", f"raw/{public.tip}/", f"raw/{public.tip}/kept.bin", "raw/main/file"]
    for path in *paths, f"archive/{public.tip}.tar.gz", lfs:
        first = get(public, path)
        again = get(public, path, **{"If-None-Match": first.headers["ETag"]})
        expected = "private, no-cache" if path == lfs else "public, no-cache"
        assert (first.status, again.status, again.body) == (200, 304, b"")
        assert first.headers["Cache-Control"] == again.headers["Cache-Control"] == expected

    retained = get(public, f"raw/{public.leak}/file", public.server.token)
    assert retained.headers["Cache-Control"] == "private, no-cache"
    refused = get(public, f"raw/{public.leak}/file", **{"If-None-Match": retained.headers["ETag"]})
    assert (refused.status, refused.headers["Cache-Control"]) == (404, "no-store")
