"""Statuses at GitHub's paths, as a CI that is made for GitHub sets and reads them."""

import json
import re

import pytest
import urllib3

from ravenna.client import TokenSpec
from tests.support.gated import Gated


class GitHub:
    """A CI's view of a gated repository."""

    def __init__(self, server, name):
        self.gated = Gated(server, name)
        self.url = server.base
        self.name = name
        self.token = server.client.create_token(TokenSpec(repositories=name, checks=True)).token

    def call(self, path, body=None, token=None, prefix="/api/v3", **headers):
        response = urllib3.request(
            "GET" if body is None else "POST",
            f"{self.url}{prefix}/repos/{self.name}/{path}",
            body=json.dumps(body) if isinstance(body, dict) else body,
            headers={"authorization": f"token {token or self.token}", **headers},
        )
        return response.status, response.json()


@pytest.fixture
def github(server, name):
    return GitHub(server, name)


@pytest.mark.parametrize("prefix", ["/api/v3", ""])
def test_a_posted_success_lands_the_candidate(github, prefix):
    entry_id = github.gated.join("a")
    commit = github.gated.candidate(1).commit
    body = {"state": "success", "context": "TEST", "target_url": "https://ci.example/1", "description": None}

    code, status = github.call(f"statuses/{commit}", body, prefix=prefix)

    assert code == 201
    assert {key: status[key] for key in body} == body
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}Z", status["created_at"])
    assert github.gated.result(entry_id).commit == commit


def test_the_newest_status_of_each_context_is_combined(github):
    base = github.gated.base
    github.gated.client.commit(github.name, "a/status", "m", start="main", allow_empty=True)
    assert github.call("commits/a/status/status")[1]["state"] == "pending"
    for context, state, combined in [
        (None, "success", "success"),
        ("buildbot/unit", "pending", "pending"),
        ("buildbot/unit", "error", "failure"),
        ("Buildbot/Unit", "success", "success"),
    ]:
        github.call(f"statuses/{base}", {"state": state, "context": context})
        code, found = github.call("commits/main/status")
        assert (code, found["state"], found["sha"]) == (200, combined, base)

    def contexts(path):
        return [status["context"] for status in github.call(path)[1]]

    assert contexts("commits/heads%2Fmain/statuses") == ["Buildbot/Unit", "default"]
    assert contexts(f"statuses/{base}?per_page=1&page=2") == ["default"]
    assert contexts("commits/main/statuses?page=2") == []


def test_errors_have_the_codes_of_github(github, server):
    path = f"statuses/{github.gated.base}"
    good = {"state": "success"}
    agent = server.client.create_token(TokenSpec(repositories=github.name, write=True)).token
    stranger = server.client.create_token(TokenSpec(repositories="other/*", checks=True)).token
    for expected, word, (code, error) in [
        (400, "JSON", github.call(path, "{")),
        (400, "Content-Type", github.call(path, good, origin="https://elsewhere.example")),
        (401, "token", github.call(path, good, token="rvt_" + "0" * 48)),
        (403, "--checks", github.call(path, good, token=agent)),
        (404, "does not exist", github.call(path, good, token=stranger)),
        (404, "nothing", github.call("commits/nothing/status")),
        (422, "state", github.call(path, {})),
        (422, "string", github.call(path, good | {"context": 1})),
        (422, "link", github.call(path, good | {"target_url": "javascript:1"})),
        (422, "limit", github.call(path, good | {"description": "x" * 5000})),
        (422, "full id", github.call("statuses/main", good)),
        (422, "No commit", github.call("statuses/" + "1" * 40, good)),
    ]:
        assert (code, word in error["message"]) == (expected, True), error
    assert github.call("commits/main/statuses") == (200, [])
    github.name += "-missing"
    assert github.call(path, good, token=server.token)[0] == 404
