"""Requests with too many parts are refused before they are decoded, whichever way they come."""

import json
import random

import pytest
from google.protobuf.message import DecodeError

from ravenna.errors import LimitExceeded
from ravenna.limits import ApiLimits
from ravenna.proto import api_pb2, changes_pb2
from ravenna.services.frontend import request_size

COMMIT = "/ravenna.v1.Changes/Commit"
TOO_LONG = "over the limit of 10000 items in `changes`"


def post(server, path, content_type, body):
    return server.request("POST", path, body, {"Content-Type": content_type}).body.decode()


def test_a_long_list_is_refused_by_name_in_every_protocol(server, name):
    fields = {"name": name, "changes": [{}] * 10_001}
    encoded = changes_pb2.CommitRequest(**fields).SerializeToString()
    call = {"name": "edit", "arguments": fields}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    assert TOO_LONG in post(server, COMMIT, "application/json", json.dumps(fields).encode())
    assert TOO_LONG in post(server, COMMIT, "application/proto", encoded)
    assert TOO_LONG in post(server, "/mcp", "application/json", json.dumps(message).encode())
    with server.grpc() as channel:
        metadata = [("authorization", f"Bearer {server.token}")]
        assert TOO_LONG in str(channel.unary_unary(COMMIT).future(encoded, metadata=metadata).exception())


@pytest.mark.parametrize("path", [COMMIT, "/mcp", "/some/one.git/info/lfs/objects/batch"])
def test_json_with_too_many_values_is_refused_without_being_parsed(server, path):
    never_closed = b'{"changes": [' + b"0," * 500_001
    assert "500000 values" in post(server, path, "application/json", never_closed)


def test_only_the_punctuation_outside_strings_counts_wherever_the_steps_fall(monkeypatch):
    randomness = random.Random(1)
    for _ in range(300):
        monkeypatch.setattr(request_size, "_STEP_BYTES", randomness.randint(1, 20))
        texts = ["".join(randomness.choices('\\\\",[{a', k=randomness.randrange(9))) for _ in range(10)]
        data = json.dumps(texts).encode()
        request_size.check_json_values(data, ApiLimits(request_values_max=10))
        with pytest.raises(LimitExceeded):
            request_size.check_json_values(data, ApiLimits(request_values_max=9))


@pytest.mark.parametrize(
    "make",
    [
        lambda count: changes_pb2.RevertRequest(versions=[2**40] * count),
        lambda count: api_pb2.CreateTokensRequest(tokens=[{"refs": ["a"] * count}] * 2),
    ],
    ids=["packed", "nested"],
)
def test_a_protobuf_list_may_have_exactly_the_limit(make):
    limits = ApiLimits(request_list_items_max=5)
    request_size.check_protobuf(make(5).SerializeToString(), make(0).DESCRIPTOR, limits)
    with pytest.raises(LimitExceeded, match="5 items"):
        request_size.check_protobuf(make(6).SerializeToString(), make(0).DESCRIPTOR, limits)


def test_short_protobuf_lists_may_not_add_up_to_too_much():
    request = api_pb2.CreateTokensRequest(tokens=[{"refs": ["a"] * 5}] * 5)
    limits = ApiLimits(request_list_items_max=5, request_values_max=29)
    with pytest.raises(LimitExceeded, match="29 values"):
        request_size.check_protobuf(request.SerializeToString(), request.DESCRIPTOR, limits)


@pytest.mark.parametrize("data", [b"\x0a\x09short", b"\xff" * 20, b"\x0b" * 20])
def test_malformed_protobuf_cannot_escape_the_count(data):
    with pytest.raises(DecodeError):
        request_size.check_protobuf(data, api_pb2.TokenSpec.DESCRIPTOR, ApiLimits(request_list_items_max=1))
