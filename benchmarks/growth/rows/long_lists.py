"""Have a commit of this many changes refused, in JSON, in protobuf, over gRPC and over MCP."""

import json
import sys

import grpc
import urllib3

from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna
from ravenna.proto import changes_pb2

SIZE = 90_000

_COMMIT = "/ravenna.v1.Changes/Commit"


def run(trial: Trial) -> None:
    """Measure each refusal, and check that it names a limit."""
    changes = [{"path": f"{number}", "text": ""} for number in range(trial.size)]
    fields = {"name": "bench/long", "branch": "main", "message": "many", "changes": changes}
    as_protobuf = changes_pb2.CommitRequest(**fields).SerializeToString()
    call = {"name": "edit", "arguments": {"changes": [{}] * trial.size}}  # MCP takes only 4 MiB.
    mcp_message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    with Ravenna(trial.folder) as ours:
        url = urllib3.util.parse_url(ours.url(""))
        authorization = f"Bearer {url.auth.partition(':')[2]}"
        posts = {
            "JSON": (_COMMIT, "application/json", json.dumps(fields).encode()),
            "protobuf": (_COMMIT, "application/proto", as_protobuf),
            "MCP": ("/mcp", "application/json", json.dumps(mcp_message).encode()),
        }
        for job, (path, content_type, body) in posts.items():
            headers = {"authorization": authorization, "content-type": content_type}
            with trial.measure(ours, job):
                address = f"http://{url.netloc}{path}"
                response = urllib3.request("POST", address, body=body, headers=headers, timeout=300)
            _check_refusal(job, response.data.decode())
        with grpc.insecure_channel(ours.grpc_address) as channel, trial.measure(ours, "gRPC"):
            commit = channel.unary_unary(_COMMIT).future(
                as_protobuf, metadata=[("authorization", authorization)]
            )
            _check_refusal("gRPC", str(commit.exception()))


def _check_refusal(job: str, response: str) -> None:
    if "over the limit" not in response or "MiB" in response:
        sys.exit(f"{job} was not refused for its length: {response[:300]}")
