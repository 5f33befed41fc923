"""A relay that makes the installed etcd act as another release, which may not be at hand.

It changes two things: the version that a member reports, and who may compact. Since 3.4.42, 3.5.28 and 3.6.9
that takes the root role. All else is the real member's doing.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from ravenna.proto import etcd_pb2 as pb

CURRENT = "3.5.36"
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.so_reuseport", 0)]


class EtcdRelease(grpc.GenericRpcHandler):
    """Stands before one member while it is entered, at `endpoint`. `calls` has the methods asked for."""

    def __init__(self, member, version=CURRENT):
        self.version = version
        self.calls = []
        self._channel = grpc.insecure_channel(member.endpoint, _OPTIONS)
        self._threads = ThreadPoolExecutor(8)
        self._server = grpc.server(self._threads, [self], options=_OPTIONS)
        self.endpoint = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
        self._channel.close()
        self._threads.shutdown()

    def service(self, details):
        """Handle every method, with its messages as bytes."""
        return grpc.unary_unary_rpc_method_handler(partial(self._relay, details.method))

    def _relay(self, path, request, context):
        method = path.removeprefix("/etcdserverpb.")
        self.calls.append(method)
        metadata = [pair for pair in context.invocation_metadata() if pair.key in ("token", "hasleader")]
        try:
            if method == "KV/Compact":  # Every release lets only the root role list its users.
                self._channel.unary_unary("/etcdserverpb.Auth/UserList")(b"", metadata=metadata, timeout=60)
            reply = self._channel.unary_unary(path)(request, metadata=metadata, timeout=60)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        if method == "Maintenance/Status":
            return pb.MemberStatus(version=self.version).SerializeToString()
        return reply
