"""ListTree can give the commit that last changed each entry."""

from ravenna.proto import contents_pb2 as api
from tests.support.server import bearer


def last_commits(server, name, **fields):
    request = api.ListTreeRequest(name=name, with_last_commits=True, **fields)
    headers = {"Content-Type": "application/proto", **bearer(server.token)}
    response = server.request("POST", "/ravenna.v1.Contents/ListTree", request.SerializeToString(), headers)
    assert response.status == 200, response.body
    page = api.TreePage.FromString(response.body)
    return {entry.path: last.oid for entry, last in zip(page.entries, page.last_commits, strict=True)}


def test_they_are_those_that_git_log_gives_across_merges(start_server, name, work):
    server = start_server(limits={"last_commits_seconds": 60})
    server.client.create_repository(name)
    for path in "kept", "[d]/ours", "[d]/deep/old", ":\nodd":
        work.commit(name=f"./{path}")
    work.git("branch", "side")
    work.git("branch", "discarded")
    work.commit(name="./[d]/ours")
    work.git("checkout", "-q", "side")
    work.commit(name="./[d]/theirs")
    work.git("checkout", "-q", "discarded")
    work.commit(name="kept")
    work.git("checkout", "-q", "main")
    work.git("merge", "-q", "--no-edit", "side")
    work.git("merge", "-q", "--no-edit", "-s", "ours", "discarded")
    work.git("push", "-q", server.url(name), "main")

    found = last_commits(server, name) | last_commits(server, name, path="[d]")

    assert len(found) == 6
    assert found == {path: work.git("log", "-1", "--format=%H", "--", f":(literal){path}") for path in found}


def test_entries_are_listed_even_if_there_is_no_time_to_find_them(start_server, name, work):
    server = start_server(limits={"last_commits_seconds": 0})
    server.client.create_repository(name)
    work.commit()
    work.git("push", "-q", server.url(name), "main")

    assert last_commits(server, name) == {"file": ""}
