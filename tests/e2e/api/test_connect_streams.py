"""A failed call of a method that streams, as a Connect client sees it and as curl does."""

import json
import struct

import pytest

from ravenna.client import Client
from ravenna.errors import Throttled
from tests.support.server import bearer

WATCH = "/ravenna.v1.Events/Watch"
STREAMING = "application/connect+json"


def in_envelope(message):
    return struct.pack(">BI", 0, len(message)) + message


@pytest.mark.parametrize(
    ("message", "token", "code", "plain_status"),
    [
        (b'{"name": "no/such"}', None, "not_found", 404),
        (b'{"name": "no name"}', None, "invalid_argument", 400),
        (b"not json", None, "invalid_argument", 400),
        (b'{"name": "no/such"}', "wrong", "unauthenticated", 401),
    ],
)
def test_a_stream_has_its_error_in_the_last_envelope_and_a_plain_post_in_its_status(
    server, message, token, code, plain_status
):
    login = bearer(token or server.token)
    response = server.request("POST", WATCH, in_envelope(message), {**login, "Content-Type": STREAMING})
    assert (response.status, response.headers["content-type"]) == (200, STREAMING)
    assert struct.unpack(">BI", response.body[:5]) == (2, len(response.body) - 5)
    assert json.loads(response.body[5:])["error"]["code"] == code

    response = server.request("POST", WATCH, message, {**login, "Content-Type": "application/json"})
    assert (response.status, json.loads(response.body)["code"]) == (plain_status, code)


def test_the_client_learns_when_to_repeat_a_stream_that_is_over_its_quota(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "add", put={"file": "text"})
    client = Client(server.base, server.new_token(name, requests_per_second=1), retries=0)
    with client, pytest.raises(Throttled) as refusal:
        for _ in range(100):
            list(client.stream_file(name, "main", "file"))
    assert refusal.value.retry_seconds >= 1 and refusal.value.request_id
