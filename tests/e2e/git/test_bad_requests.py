"""Requests that are malformed, too large, stalled or cut off, against a real server."""

import gzip
import http.client
import os
import random
from contextlib import closing

import pytest

from tests.support import packs
from tests.support.packs import pkt, push_body, snapshot
from tests.support.server import PUSH_TYPE, bearer, response_on, run, until

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")
BODY = push_body([(MAIN, None, BASE[0])], packs.pack(*BASE))
LARGE = snapshot(random.Random(1).randbytes(3 * 2**20))
LARGE_BODY = push_body([(MAIN, None, LARGE[0])], packs.pack(*LARGE))
GZIP = {"Content-Encoding": "gzip"}
V2 = {"Git-Protocol": "version=2"}


def test_a_bad_ref_name_is_refused_and_the_rest_lands(server, name):
    tails = [
        b"a..b",
        b".a",
        b"a.lock",
        b"a/" * 30 + b"a",
        b"a.lock/b",
        b"a/",
        b"a//b",
        b"a.",
        b"a@{1}",
        b"a\\b",
        b"a\x7f",
        b"x" * 251,
    ]
    bad = [b"HEAD", b"refs/heads", b"heads/a/b", b"refs/land", b"refs/ravenna/x"]
    bad += [b"refs/heads/" + tail for tail in [*tails, *(b"a%cb" % c for c in b"~^:?*[\t")]]
    _, refs = server.push(name, [(ref, None, BASE[0]) for ref in [*bad, MAIN]], packs.pack(*BASE))
    assert [ref for ref, verdict in refs.items() if verdict == "ok"] == [MAIN]
    assert list(server.refs(name)) == [MAIN]


def test_a_ref_named_twice_is_refused(server, name):
    assert "twice" in server.push(name, [(MAIN, None, BASE[0])] * 2, packs.pack(*BASE))[1][MAIN]


@pytest.mark.parametrize(
    "bad", ["one", "a/b/c", "a/..", "../b", "a/.b", "-a/b", "a%2Fb", "a/b%00", "a/" + "b" * 101, "a/b.git"]
)
def test_a_bad_repository_name_is_named(server, bad):
    for response in (
        server.post(bad, BODY),
        server.request("GET", f"/{bad}.git/info/refs?service=git-receive-pack"),
    ):
        assert (response.status, b"invalid repository name" in response.body) == (400, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", b"ends inside its commands"),
        (BODY[:50], b"ends inside its commands"),
        (b"zzzz", b"not a pkt-line length"),
        (pkt(b"nonsense") + b"0000", b"expected two sha1 ids"),
        (pkt(b"push-cert\0report-status") + b"0000", b"signed pushes"),
        (push_body([(MAIN, None, BASE[0])], b"", b"object-format=md5"), b"unknown object format"),
        (push_body([(MAIN, None, BASE[0])], pkt(b"o") * 101, b"push-options"), b"push options are over"),
        (push_body([(MAIN, None, BASE[0])], packs.pack(), b""), b"missing necessary objects"),
    ],
)
def test_a_malformed_push_gets_its_cause(server, name, body, cause):
    response = server.post(name, body)
    assert response.status in (400, 429) and cause in response.body
    assert not list(server.client.list_repositories(name))


@pytest.mark.parametrize("body", [BODY, LARGE_BODY], ids=["small", "large"])
@pytest.mark.parametrize("form", ["gzip", "chunked", "both"])
def test_bodies_may_be_gzipped_and_chunked(server, name, body, form):
    data = body if form == "chunked" else gzip.compress(body, 1)
    pieces = iter([data[:1], data[1:70], data[70:-1], data[-1:]])
    response = server.post(name, data if form == "gzip" else pieces, None if form == "chunked" else GZIP)
    assert packs.read_report(response.body) == ("ok", {MAIN: "ok"})


def test_gzip_that_is_corrupt_cut_short_or_a_bomb_is_refused(server, name):
    server.client.create_repository(name)
    bomb = gzip.compress(BODY + bytes(80 * 2**20))
    for body, cause in (
        (b"plain", b"corrupt"),
        (gzip.compress(BODY)[:-9], b"truncated"),
        (bomb, b"inflates past"),
    ):
        assert cause in server.post(name, body, GZIP).body
    assert b"ERR the fetch request is over" in server.post(name, bomb, GZIP, "git-upload-pack").body
    assert b"'br' is not supported" in server.post(name, BODY, {"Content-Encoding": "br"}).body
    assert server.refs(name) == {}


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"", V2, b"ends early"),
        (b"zzzz", V2, b"not a pkt-line length"),
        (pkt(b"command=rm") + b"0000", V2, b"unknown command 'rm'"),
        (pkt(b"command=ls-refs") + b"0001" + pkt(b"--all") + b"0000", V2, b"unknown ls-refs argument"),
        (pkt(b"command=ls-refs") + pkt(b"object-format=sha256") + b"0000", V2, b"uses sha1"),
        (pkt(b"command=fetch") + b"0001" + pkt(b"want " + b"1" * 40) + b"0000", V2, b"not our ref"),
        (pkt(b"want nonsense") + b"0000", None, b"protocol error"),
    ],
)
def test_a_malformed_fetch_gets_an_error_that_git_prints(server, name, body, headers, cause):
    server.post(name, BODY)
    answer = server.post(name, body, headers, "git-upload-pack").body
    assert answer[4:8] == b"ERR " and cause in answer and str(server.data).encode() not in answer


def test_wrong_methods_types_and_paths_are_refused(server, name):
    assert server.request("GET", f"/{name}.git/git-receive-pack").status == 405
    assert server.post(name, BODY, {"Content-Type": "text/plain"}).status == 415
    assert server.request("GET", f"/{name}.git/info/refs").status == 403
    assert server.request("GET", f"/{name}.git/HEAD").status == 404


@pytest.mark.parametrize("sent", [20, 300, 2_500_000])
def test_a_client_that_stalls_is_told_and_holds_up_no_one(start_server, name, sent):
    server = start_server(limits={"client_idle_seconds": 1})
    with server.begin_post(name, len(LARGE_BODY), LARGE_BODY[:sent]) as stalled:
        assert packs.read_report(server.post(name + "2", BODY).body)[1] == {MAIN: "ok"}
        assert b"stalled for 1 s" in response_on(stalled)[1]
    assert len(server.stored_packs()) == 1


@pytest.mark.parametrize("sent", [20, 300, 2_500_000, len(LARGE_BODY)])
def test_a_client_that_hangs_up_leaves_nothing(start_server, name, sent):
    server = start_server()
    with server.begin_post(name, len(LARGE_BODY) + 1, LARGE_BODY[:sent]):
        until(lambda: server.metric("ravenna_requests_in_flight") == 2)
    until(lambda: server.metric("ravenna_requests_in_flight") == 1 and not server.leftovers())
    assert not server.stored_packs() and not list(server.client.list_repositories())


@pytest.mark.parametrize("leaves", [True, False], ids=["hangs up", "stops reading"])
def test_git_is_ended_when_its_reader_goes(start_server, name, leaves):
    server = start_server(limits={} if leaves else {"client_reading_seconds": 2})
    big = snapshot(os.urandom(40 * 2**20))
    server.push(name, [(MAIN, None, big[0])], packs.pack(big[0], big[1], packs.whole(big[2], 0)))
    request = pkt(b"want %s side-band-64k" % big[0].hex.encode()) + b"0000" + pkt(b"done")
    with server.begin_post(name, len(request), request, "git-upload-pack") as reader:
        assert reader.recv(100) and server.leftovers()
        if leaves:
            reader.close()
        until(lambda: not server.leftovers(), seconds=60)


def test_git_shows_why_a_push_over_a_limit_is_refused(start_server, name, work):
    server = start_server(limits={"pack_bytes_max": 2 * 2**20, "push_refs_max": 3})
    work.commit()
    assert "over the limit of 3 refs" in work.fails(
        "push", server.url(name), *(f"main:refs/heads/{n}" for n in "abcd")
    )
    work.commit(os.urandom(8 * 2**20))
    assert "over the size limit of 2 MiB" in work.fails("push", server.url(name), "main")
    assert not list(server.client.list_repositories())


@pytest.mark.parametrize(
    ("size", "point"), [(9, "before sync_file"), (3 * 2**20, "before sync_file"), (3 * 2**20, "before mkdir")]
)
def test_a_full_disk_is_named_in_gits_output_and_service_resumes(start_server, name, work, size, point):
    server = start_server(limits={"archive_interval_seconds": 3600})
    tip = work.commit(os.urandom(size))
    server.arm(f"full {point}")
    assert "No space left on device" in work.fails("push", server.url(name), "main")
    assert not server.stored_packs() and not list(server.client.list_repositories())
    work.git("push", server.url(name), "main")
    assert server.refs(name) == {MAIN: tip}


def test_a_body_needs_no_length(server, name):
    headers = ["-H", f"Content-Type: {PUSH_TYPE}", "-X", "POST", "-T", "-"]
    answer = run("curl", "-sS", *headers, f"{server.url(name)}/git-receive-pack", stdin=BODY).stdout
    assert packs.read_report(answer) == ("ok", {MAIN: "ok"})


def test_a_pack_may_link_to_only_so_many_stored_objects(start_server, name):
    server = start_server(limits={"outside_links_max": 1})
    server.post(name, BODY)
    child = packs.commit(BASE[1], BASE[0])
    assert "limit of 1 objects" in server.push(name, [(MAIN, BASE[0], child)], packs.pack(child))[1][MAIN]


def test_one_connection_serves_many_callers_each_by_its_own_token(server, name):
    token = server.new_token(name)
    connection = http.client.HTTPConnection("127.0.0.1", server.port)

    def status_for(presented):
        connection.request("GET", f"/{name}.git/info/refs?service=git-receive-pack", None, bearer(presented))
        response = connection.getresponse()
        response.read()
        assert not response.will_close
        if response.status == 401:
            assert response.headers["WWW-Authenticate"] and response.headers["X-Request-Id"]
        return response.status

    with closing(connection):
        presented = ["", token, token, "", token[:-1], server.new_token(name + "2"), server.token, token]
        assert [status_for(each) for each in presented] == [401, 200, 200, 401, 401, 404, 200, 200]
        server.client.revoke_tokens(token)
        assert status_for(token) == 401


def test_requests_are_counted_by_route_and_status(start_server):
    server = start_server()
    for _ in range(3):
        server.request("GET", "/nothing")
    series = 'route="other",status="404"}'
    assert server.metric("ravenna_request_seconds_count{" + series) == 3
    assert server.metric('ravenna_request_seconds_bucket{le="600.0",' + series) == 3
    assert server.metric('ravenna_request_seconds_bucket{le="+Inf",' + series) == 3
