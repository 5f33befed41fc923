"""A request's id follows it through every role."""

import re

import grpc
import pytest

from ravenna.client import NotFound
from tests.support.server import until


def test_a_push_has_one_id_in_history_in_logs_and_in_its_refusal(anywhere, name, work):
    nodes = anywhere.cluster.nodes if hasattr(anywhere, "cluster") else [anywhere]
    work.commit()
    work.git(
        "-c", "http.extraHeader=X-Request-Id: job-17", "push", "-q", anywhere.url(name), "main", "main:a"
    )
    assert {event.request_id for event in anywhere.client.history(name)} == {"job-17"}
    [id] = re.findall(r"remote: request (\S+)", work.fails("push", anywhere.url(name), ":main"))
    [line] = until(lambda: [line for node in nodes for line in node.logs() if line.get("request") == id])
    assert (line["event"], line["repository"]) == ("refused", name)


def test_errors_name_their_request_and_only_a_plain_id_is_kept(server, name):
    for given, kept in ("a-1.b:c", True), ("a b", False), ("x" * 65, False), (server.new_token(name), False):
        id = server.request("GET", "/nothing", headers={"X-Request-Id": given}).headers["X-Request-Id"]
        assert id and (id == given) is kept
    with pytest.raises(NotFound) as raised:
        server.client.get_repository(name)
    assert raised.value.request_id
    with server.grpc() as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/ravenna.v1.Cluster/GetStatus")(
            b"", metadata=[("x-request-id", "mine")], timeout=60
        )
    assert dict(raised.value.trailing_metadata())["x-request-id"] == "mine"
