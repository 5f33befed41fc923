"""Both eras of the protocol, and who may use it. What the official client cannot send is sent by hand."""

import json

import pytest
from mcp import MCPError

from tests.support.mcp_agent import connect, replace, seed, write
from tests.support.server import bearer, new_name

NEW = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
META = {VERSION_KEY: NEW, "io.modelcontextprotocol/clientCapabilities": {}}
WRITERS = {"edit", "land", "merge", "revert"}


def post(server, body, headers=None):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return server.request("POST", "/mcp", data, {"Content-Type": "application/json", **(headers or {})})


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def new_headers(method, **more):
    return {"MCP-Protocol-Version": NEW, "Mcp-Method": method, **more}


@pytest.mark.parametrize(("mode", "version"), [("auto", NEW), ("legacy", "2025-11-25")])
async def test_a_read_only_token_is_offered_no_tool_that_writes(server, name, mode, version):
    seed(server, name, {"a": "1"})
    async with connect(server, name, mode=mode) as admin:
        assert admin.client.protocol_version == version
        tools = (await admin.client.list_tools()).tools
        assert {tool.name for tool in tools if not tool.annotations.read_only_hint} == WRITERS
        for tool in tools:
            assert tool.description and "$ref" not in json.dumps(tool.input_schema)
            assert all(field["description"] for field in tool.input_schema["properties"].values())
        with pytest.raises(MCPError, match="no tool 'push'"):
            await admin.client.call_tool("push", {})

    async with connect(server, name, server.new_token(name, write=False), mode) as reader:
        offered = {tool.name for tool in (await reader.client.list_tools()).tools}
        assert offered == {tool.name for tool in tools} - WRITERS
        assert "may only read" in await reader.refusal("main", write("b", text="2"))
        assert (await reader.call("list_branches"))["you_may_update"] == []


async def test_a_tool_has_only_the_rights_of_its_token(anywhere, name):
    other = new_name()
    seed(anywhere, name, {"a": "1"})
    seed(anywhere, other, {"secret": "1"})
    async with connect(anywhere, name, anywhere.new_token(name, "mine/*")) as agent:
        assert (await agent.call("list_repositories"))["repositories"] == [name]
        assert (await agent.call("list_branches"))["you_may_update"] == ["refs/heads/mine/*"]
        assert (await agent.fails("list_files", repository=other))["code"] == "not_found"
        assert "may update only" in await agent.refusal("main", write("b", text="2"))
        await agent.edit("mine/1", write("b", text="2"))
        assert (await agent.fails("land", revision="mine/1"))["code"] == "permission_denied"

        anywhere.client.set_visibility(other, public=True)
        assert (await agent.call("list_files", repository=other))["entries"] == ["secret"]
        assert "may not write" in await agent.refusal("mine/1", write("b", text="2"), repository=other)


def test_a_request_needs_a_token_and_counts_against_its_rate(server, name):
    for token in ("", "wrong"):
        response = post(server, request("ping"), bearer(token))
        assert response.status == 401 and response.getheader("WWW-Authenticate").startswith("Bearer")
        assert "token" in json.loads(response.body)["error"]["message"]
    slow = bearer(server.new_token(name, requests_per_second=1))
    responses = [post(server, request("ping"), slow) for _ in range(20)]
    assert responses[0].status == 200
    assert any(response.status == 429 and response.getheader("Retry-After") for response in responses)


def test_a_page_of_another_origin_is_refused_even_if_the_host_agrees(server):
    rebound = f"other.example:{server.port}"
    for origin in (f"http://{rebound}", "null", "", "http://127.0.0.1:1"):
        assert post(server, request("ping"), {"Origin": origin, "Host": rebound}).status == 403
    assert post(server, request("ping"), {"Origin": "null", **bearer("")}).status == 403
    for origin in (server.base, f"http://localhost:{server.port}"):
        assert post(server, request("ping"), {"Origin": origin}).status == 200


def test_there_are_no_sessions_or_streams(server):
    for asked, agreed in [("2024-11-05", "2024-11-05"), ("1999-01-01", "2025-11-25"), ([], "2025-11-25")]:
        response = post(server, request("initialize", protocolVersion=asked))
        assert json.loads(response.body)["result"]["protocolVersion"] == agreed
        assert not response.getheader("Mcp-Session-Id")
    notified = post(server, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (notified.status, notified.body) == (202, b"")
    assert [server.request(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]


CALL = request("tools/call", name="list_repositories", _meta=META)
LIST = request("tools/list", _meta=META)


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"{", {}, 400, -32700),
        (b'{"method": "\\ud800"}', {}, 400, -32700),
        pytest.param(b"[" * 100_000, {}, 400, -32700, id="deep"),
        ([request("ping")], {}, 400, -32600),
        ({**request("ping"), "id": None}, {}, 400, -32600),
        (request("ping"), {"Content-Type": "text/plain"}, 415, -32600),
        (request("resources/list"), {}, 200, -32601),
        (request("tools/list"), {"MCP-Protocol-Version": "2030-01-01"}, 400, -32022),
        (request("tools/list"), new_headers("tools/list"), 400, -32602),
        (request("tools/list", _meta={VERSION_KEY: NEW}), new_headers("tools/list"), 400, -32602),
        (LIST, {"Mcp-Method": "tools/list"}, 400, -32020),
        (LIST, new_headers("tools/call"), 400, -32020),
        (CALL, new_headers("tools/call"), 400, -32020),
        (CALL, new_headers("tools/call", **{"Mcp-Name": "=?base64?!?="}), 400, -32020),
        (CALL, new_headers("tools/call", **{"Mcp-Name": "=?base64?bGlzdF9yZXBvc2l0b3JpZXM=?="}), 200, None),
        (request("ping", _meta=META), new_headers("ping"), 404, -32601),
    ],
)
def test_each_request_gets_the_status_and_the_code_of_its_era(server, body, headers, status, code):
    response = post(server, body, headers)
    assert (response.status, json.loads(response.body).get("error", {}).get("code")) == (status, code)


def test_an_unknown_version_is_told_those_that_are_known(server):
    body = request("server/discover", _meta={**META, VERSION_KEY: "2030-01-01"})
    response = post(server, body, {**new_headers("server/discover"), "MCP-Protocol-Version": "2030-01-01"})
    error = json.loads(response.body)["error"]
    assert (response.status, error["code"], error["data"]["requested"]) == (400, -32022, "2030-01-01")
    assert NEW in error["data"]["supported"]


async def test_bad_arguments_are_a_result_that_names_the_fault(server, name):
    seed(server, name, {"a": "1"})
    async with connect(server, name) as agent:
        assert "`dryrun`" in (await agent.fails("land", revision="main", dryrun=True))["error"]
        assert "start_line" in (await agent.fails("read_file", path="a", start_line=2**70))["error"]
        assert "replace needs new" in await agent.refusal("main", replace("a", "1", None))
        assert "takes no text" in await agent.refusal("main", {"action": "delete", "path": "a", "text": "x"})
        assert "either text or base64" in await agent.refusal("main", write("b"))
        assert "not valid base64" in await agent.refusal("main", write("b", base64="é"))
        assert "typo" in await agent.refusal("topic", write("b", text="2"), start="typo")
        await agent.edit("main", write("empty", text="", blob=None), start=None)
