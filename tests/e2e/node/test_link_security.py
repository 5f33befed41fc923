"""Links between nodes show nothing to an onlooker, and take calls only from a node that has the secret."""

import asyncio
import socket
import ssl
from contextlib import closing, suppress
from types import SimpleNamespace

import grpc
import pytest

from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.refcas.rpc import NotSent
from ravenna.runtime import Runtime
from ravenna.services.cluster import frames, tunnel
from ravenna.services.cluster.keys import derive_identity
from ravenna.services.cluster.link import Link, LinkLost
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.tunnel import Tunnel
from tests.support.memory import InlineThreads
from tests.support.network import Network
from tests.support.ports import free_port
from tests.support.server import Work, refusal, until
from tests.support.site import CALLER

OURS = derive_identity("installation", "secret", b"salt")
CALL = wire.Frame(
    id=1, method="/echo", caller=CALLER.encode(), payload=wire.Piece(data=b"x").SerializeToString()
)


def test_an_onlooker_learns_nothing_and_cannot_replay_what_it_saw(start_server, work, tmp_path):
    env = {"RAVENNA_ADMIN_TOKEN": "the-admin-token"}
    store = ["--blob", (tmp_path / "blobs").as_uri()]
    with closing(Network()) as network:
        network.recordings = []

        def start(roles, *flags):
            port = free_port()
            relayed = f"127.0.0.1:{network.relay(port)}"
            flags = [*store, "--roles", roles, "--advertise", relayed, *flags]
            return start_server(flags=flags, env=env, grpc_port=port), relayed

        holder, holder_address = start("refcas")
        replica, _ = start("replica,compactor", "--join", holder_address)
        frontend, _ = start("frontend", "--join", holder_address)
        until(lambda: frontend.request("GET", "/readyz").status == 200)

        name = "hidden-owner/hidden-name"
        token = frontend.new_token(name, name="hidden-agent")
        frontend.client.create_repository(name)
        work.git("config", "core.compression", "0")
        for content in b"hidden-content", b"hidden-content" * 100_000:  # A call, and then a stream.
            work.commit(content)
            work.git("push", frontend.url(name, token), "main:hidden-branch")
            assert frontend.request("GET", f"/{name}/raw/hidden-branch/file").body == content
        clone = Work.clone(frontend.url(name, token), tmp_path / "clone", "-b", "hidden-branch")
        assert (clone.path / "file").read_bytes() == content
        assert frontend.client.check(name).problems == []
        assert len(frontend.client.cluster_status(name).nodes) == 3

        seen = [bytes(recording) for recording in network.recordings]
        assert sum(map(len, seen)) > 2 * len(content)
        for word in b"hidden-", b"refs/heads", token.encode(), b"the-admin-token", b"RefCas":
            assert not any(word in recording for recording in seen), word

        first_link = seen[0]  # The replica's, to the holder of the log.
        with socket.create_connection(("127.0.0.1", holder.grpc_port)) as connection:
            connection.sendall(first_link[:2048])
            [line] = until(lambda: [line for line in holder.logs() if line["event"] == "a link was refused"])
        assert line["cause"] == tunnel.ALTERED
        for node in frontend, replica, holder:
            node.stop()


def test_a_node_of_a_cluster_does_not_start_without_a_shared_secret(start_server, tmp_path):
    store = ["--blob", (tmp_path / "blobs").as_uri()]
    holder = start_server(flags=store)
    assert "need a shared secret" in refusal(tmp_path / "joiner", *store, "--join", holder.address)


@pytest.fixture
async def node(caplog):
    """A link server in this process, with a method that answers once and one that streams."""
    runtime = Runtime(InlineThreads())
    links = LinkServer(OURS, runtime)
    calls = []

    async def echo(caller, request):
        calls.append(request.data)
        return request

    async def repeat(caller, request):
        for _ in range(2):
            yield request

    for path, call in ("/echo", echo), ("/repeat", repeat):
        links.methods[path] = Method(wire.Piece, call, streams=call is repeat)
    server = grpc.aio.server()
    handlers = {path.rpartition("/")[2]: handler for path, handler in links.handlers().items()}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("ravenna.internal.v1.Node", handlers)]
    )
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()

    def causes():
        """What this end has logged. It names its callers as gRPC does."""
        return [line.cause for line in caplog.records if getattr(line, "peer", "").startswith("ipv4:")]

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield SimpleNamespace(address=address, channel=channel, calls=calls, causes=causes, runtime=runtime)
    await server.stop(None)


class Tap:
    """A stream whose outgoing messages are recorded, and pass through `change`."""

    def __init__(self, node, path=frames.LINK):
        self.call = node.channel.stream_stream(path)()
        self.read = self.call.read
        self.sent = []
        self.change = lambda records: [records]

    async def write(self, records):
        self.sent.append(records)
        for changed in self.change(records):
            await self.call.write(changed)


async def open_link(node, storage_format=FORMAT):
    tap = Tap(node)
    secured = Tunnel(tap, OURS.client_context, wire.Batch, lambda _: None)
    assert await secured.handshake()
    await secured.write(wire.Batch(storage_format=storage_format))
    assert (await secured.read()).storage_format == FORMAT
    return tap, secured


async def send_raw(node, path, messages):
    """The status with which the node ends the stream."""
    call = node.channel.stream_stream(path)()
    with suppress(grpc.RpcError, asyncio.InvalidStateError):
        for message in messages:
            await call.write(message)
        while await call.read() is not grpc.aio.EOF:
            pass
    return await call.code()


@pytest.mark.parametrize(
    "other",
    [("installation", "guess", b"salt"), ("installation", "secret", b""), ("other", "secret", b"salt")],
)
async def test_a_node_with_another_key_is_refused_and_both_ends_say_why(node, other):
    link = Link(node.address, derive_identity(*other), None, node.runtime)
    try:
        with pytest.raises(NotSent, match="different secrets"):
            await link.wait_until_up(60)
    finally:
        await link.close()
    assert node.causes() == [tunnel.OTHER_SECRET]


@pytest.mark.parametrize("path", [frames.LINK, frames.STREAM])
@pytest.mark.parametrize("has_certificate", [False, True])
async def test_a_caller_that_trusts_the_node_must_still_prove_itself(node, path, has_certificate):
    stranger = derive_identity("installation", "guess", b"salt")
    context = stranger.client_context if has_certificate else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    tap = Tap(node, path)
    secured = Tunnel(tap, context, wire.Frame, lambda _: None)
    assert await secured.handshake()  # In TLS 1.3 the client is done before the server has judged it.
    with pytest.raises(tunnel.Refused):
        await secured.read()
    assert await tap.call.code() == grpc.StatusCode.UNAUTHENTICATED
    assert node.causes() == [tunnel.OTHER_SECRET]


async def test_a_plaintext_caller_is_refused_and_cannot_flood_the_log(node):
    for path, message in (frames.LINK, wire.Batch(frames=[CALL])), (frames.STREAM, CALL):
        assert await send_raw(node, path, [message.SerializeToString()]) == grpc.StatusCode.UNAUTHENTICATED
    assert (node.calls, node.causes()) == ([], [tunnel.NOT_TLS])


async def test_a_replayed_link_makes_no_call(node):
    tap, secured = await open_link(node)
    await secured.write(wire.Batch(frames=[CALL]))
    assert (await secured.read()).frames[0].payload == CALL.payload
    assert await send_raw(node, frames.LINK, tap.sent) == grpc.StatusCode.UNAUTHENTICATED
    assert (node.calls, node.causes()) == ([b"x"], [tunnel.ALTERED])


@pytest.mark.parametrize(
    "change",
    [
        lambda records, earlier: records[:-1] + bytes([records[-1] ^ 1]),
        lambda records, earlier: records[:-1],
        lambda records, earlier: earlier,
        lambda records, earlier: wire.Batch(frames=[CALL]).SerializeToString(),
    ],
    ids=["flipped", "cut", "repeated", "injected"],
)
async def test_an_open_link_cannot_be_taken_over(node, change):
    tap, secured = await open_link(node)
    await secured.write(wire.Batch(frames=[CALL]))
    await secured.read()
    earlier = tap.sent[-1]
    tap.change = lambda records: [change(records, earlier)]
    await secured.write(wire.Batch(frames=[CALL]))
    assert await tap.call.code() == grpc.StatusCode.UNAUTHENTICATED
    assert (node.calls, node.causes()) == ([b"x"], [tunnel.ALTERED])


async def test_a_node_that_writes_another_format_is_told_so_and_gets_no_link(node):
    _, secured = await open_link(node, storage_format=FORMAT + 1)
    assert await secured.read() is None
    assert "different storage formats" in node.causes()[0]


async def test_a_stream_that_is_ended_from_outside_does_not_pass_for_whole(node, monkeypatch):
    link = Link(node.address, OURS, None, node.runtime)
    piece = wire.Piece(data=b"x" * 100_000)

    async def read_all():
        async with link.stream("/repeat", piece, CALLER.encode()) as stream:
            return [await stream.receive(wire.Piece) for _ in range(3)]

    async def drop_the_alert(_):
        pass

    try:
        await link.wait_until_up(60)
        assert await read_all() == [piece, piece, None]
        monkeypatch.setattr(Tunnel, "close", drop_the_alert)
        with pytest.raises(LinkLost):
            await read_all()
    finally:
        await link.close()
