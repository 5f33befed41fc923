"""A connection to an etcd cluster, which stays with one member until that fails it."""

import asyncio
import math
import re
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from ravenna.errors import FailedPrecondition, InvalidArgument, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_faults import AUTH_OFF, DENIED, SILENT, Fault, Kind, diagnose
from ravenna.runtime import Runtime

M = TypeVar("M", bound=Message)

ROOT = b"ravenna/"

_ENDPOINT = re.compile(r"(?:https?://)?((?:[\w.-]+|\[[\w:.%]+\]):\d{1,5})/?")
_PATIENCE_SECONDS_MIN = 1.0
_PAUSE_SECONDS = 0.05
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # Every try must be one that we know of.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 2**31 - 1),  # Each request limits its own answer.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 5000),  # In fact, how long an attempt to connect may take.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 10_000),  # etcd drops those who ping more often than every 5 s.
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
]
_NEEDS_LEADER = ("hasleader", "true")  # Without it, a member that is cut off says nothing.
_ANY_READ = pb.Txn(success=[pb.Op(range=pb.Range(key=ROOT))])
# It never puts, but a full etcd refuses it.
_ANY_WRITE = pb.Txn(failure=[pb.Op(put=pb.Put(key=ROOT))])


@dataclass(frozen=True)
class EtcdAccess:
    endpoints: tuple[str, ...]
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str = ""
    password: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        # The text is not shown, since a URL may hold a password.
        if not self.endpoints or not all(map(_ENDPOINT.fullmatch, self.endpoints)):
            raise InvalidArgument("give each etcd endpoint as HOST:PORT, with or without http:// or https://")
        if self.key and not self.cert:
            raise InvalidArgument("a TLS key for etcd needs its certificate too")

    @property
    def tls(self) -> bool:
        return bool(self.ca or self.cert) or any(e.startswith("https://") for e in self.endpoints)


class Refused(FailedPrecondition):
    def __init__(self, fault: Fault) -> None:
        super().__init__(f"etcd refuses this node: {fault.cause}")
        self.fault = fault


class _Failed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Link(NamedTuple):
    address: str
    token: str = ""


class EtcdClient:
    """A call that fails raises `OutcomeUnknown` if it is a write that may have happened. Otherwise it
    raises `FailedPrecondition` if the settings are at fault, and `Unavailable` if not."""

    def __init__(self, access: EtcdAccess, runtime: Runtime) -> None:
        self.runtime = runtime
        self._access = access
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._link: _Link | None = None
        self._search: asyncio.Task[RavennaError | None] | None = None
        self._causes = {_ENDPOINT.sub(r"\1", endpoint): SILENT.cause for endpoint in access.endpoints}
        self._patience = dict.fromkeys((False, True), _PATIENCE_SECONDS_MIN)  # of reads, and of writes
        self._full = False
        self._closed = False

    def members(self) -> list["EtcdClient"]:
        """A new client for each endpoint alone, in an order that all nodes share."""
        scheme = "https://" if self._access.tls else ""
        return [
            EtcdClient(replace(self._access, endpoints=(scheme + address,)), self.runtime)
            for address in sorted(self._causes)
        ]

    async def close(self) -> None:
        self._closed, self._link = True, None
        if self._search:
            self._search.cancel()
            await asyncio.wait([self._search])
        for channel in self._channels.values():
            await channel.close(None)

    async def call(self, method: str, request: Message, kind: type[M], slow_seconds: float = 0) -> M:
        """Make a request that is harmless to repeat. One that takes long says how long it may."""
        return (await self._call(method, request, kind, False, slow_seconds))[0]

    async def write(self, txn: pb.Txn) -> tuple[pb.TxnReply, bool]:
        """The reply, and whether an earlier try may have taken effect, or may yet."""
        return await self._call("KV/Txn", txn, pb.TxnReply, True, 0)

    async def _call(
        self, method: str, request: Message, kind: type[M], writes: bool, slow_seconds: float
    ) -> tuple[M, bool]:
        now = asyncio.get_running_loop().time
        deadline, doubted = now() + self.runtime.limits.stores.etcd_seconds, False
        try:
            while True:
                link, sent = self._link or await self._new_link(deadline), False
                try:
                    if writes and self._full:  # So that the writes after the first fail for certain.
                        await self._try(link, "KV/Txn", _ANY_WRITE, pb.TxnReply, True, deadline)
                        self._full = False
                    if slow_seconds:
                        return await self._send(link, method, request, kind, slow_seconds), False
                    sent = writes
                    return await self._try(link, method, request, kind, writes, deadline), doubted
                except _Failed as failed:
                    fault = failed.fault
                doubted |= sent and fault.kind in (Kind.LOST, Kind.FULL)
                if fault.kind is Kind.REFUSED or (fault.kind is Kind.ANONYMOUS and not self._access.user):
                    raise Refused(fault)
                if fault.kind is Kind.FULL:
                    self._full = True
                elif self._link is link:
                    self._link, self._causes[link.address] = None, fault.cause
                if fault.kind is Kind.FULL or now() + 2 * _PAUSE_SECONDS >= deadline:
                    raise _unavailable({link.address: fault.cause})
                await asyncio.sleep(_PAUSE_SECONDS)
        except RavennaError as error:
            if doubted:
                raise OutcomeUnknown(f"a write may or may not have happened: {error}") from None
            raise

    async def _try(
        self, link: _Link, method: str, request: Message, kind: type[M], writes: bool, deadline: float
    ) -> M:
        """Waits twice as long as the last try took, so a dead member is soon left and a slow one is not."""
        now = asyncio.get_running_loop().time
        began = now()
        try:
            reply = await self._send(
                link, method, request, kind, min(self._patience[writes], deadline - began)
            )
        except _Failed as failed:
            if failed.fault is SILENT:
                self._patience[writes] = max(self._patience[writes], 2 * (now() - began))
            raise
        self._patience[writes] = max(_PATIENCE_SECONDS_MIN, 2 * (now() - began))
        return reply

    async def _send(self, link: _Link, method: str, request: Message, kind: type[M], seconds: float) -> M:
        stub = self._channels[link.address].unary_unary(
            f"/etcdserverpb.{method}", type(request).SerializeToString, kind.FromString
        )
        metadata = (_NEEDS_LEADER, ("token", link.token)) if link.token else (_NEEDS_LEADER,)
        try:
            reply: M = await stub(request, metadata=metadata, timeout=seconds)
        except grpc.aio.AioRpcError as error:
            raise _Failed(diagnose(error)) from None
        return reply

    async def _new_link(self, deadline: float) -> _Link:
        """The search is a task of its own: after an outage, the callers first in line have no time left."""
        while not self._link:
            if self._closed:
                raise Unavailable("this node is stopping; try again")
            if not self._search or self._search.done():
                self._search = asyncio.create_task(self._find_member())
            search = self._search
            await asyncio.wait([search], timeout=deadline - asyncio.get_running_loop().time())
            if not search.done():
                raise _unavailable(self._causes)
            if not search.cancelled() and (error := search.result()):
                raise error
        return self._link

    async def _find_member(self) -> RavennaError | None:
        """Ask all at once, so that a silent member costs no time."""
        try:
            if not self._channels:
                tls = await self.runtime.threads.run(_credentials, self._access) if self._access.tls else None
                self._channels = {address: _channel(address, tls) for address in self._causes}
        except RavennaError as error:
            return error
        turn, seconds = asyncio.Lock(), self.runtime.limits.stores.etcd_seconds
        greetings = [asyncio.create_task(self._greet(address, turn)) for address in self._channels]
        try:
            done, _ = await asyncio.wait(greetings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result() if done else None
        finally:
            for greeting in greetings:
                greeting.cancel()

    async def _greet(self, address: str, turn: asyncio.Lock) -> Refused | None:
        """Link to a member once it shows that it has a quorum. Until then no write is put in doubt."""
        while True:
            try:
                await self._probe(address)
                async with turn:  # A login costs etcd a password hash, so only the first to answer gets one.
                    self._link = self._link or _Link(address, await self._log_in(address))
                self._causes = dict.fromkeys(self._causes, SILENT.cause)
                return None
            except _Failed as failed:
                if failed.fault.kind is Kind.REFUSED:
                    return Refused(failed.fault)
                self._causes[address] = failed.fault.cause
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _probe(self, address: str) -> None:
        try:
            await self._send(
                _Link(address), "KV/Txn", _ANY_READ, pb.TxnReply, self.runtime.limits.stores.etcd_seconds
            )
        except _Failed as failed:  # etcd confirms its quorum before it asks who is reading.
            if failed.fault.kind is not Kind.ANONYMOUS and failed.fault is not DENIED:
                raise

    async def _log_in(self, address: str) -> str:
        """Each link has a new token: a restored etcd meets one from its future with silence."""
        if not self._access.user:
            return ""
        login = pb.Login(name=self._access.user, password=self._access.password)
        try:
            reply = await self._try(_Link(address), "Auth/Authenticate", login, pb.Token, True, math.inf)
        except _Failed as failed:
            if failed.fault is AUTH_OFF:
                return ""
            raise
        return reply.token


def _unavailable(causes: dict[str, str]) -> Unavailable:
    listed = "; ".join(f"{address}: {cause}" for address, cause in causes.items())
    return Unavailable(f"the server cannot use etcd ({listed}); try again")


def _channel(address: str, tls: grpc.ChannelCredentials | None) -> grpc.aio.Channel:
    if tls:
        return grpc.aio.secure_channel(address, tls, _OPTIONS)
    return grpc.aio.insecure_channel(address, _OPTIONS)


def _credentials(access: EtcdAccess) -> grpc.ChannelCredentials:
    """gRPC does not say what is wrong with a file, so `ssl` reads them first."""
    context, ca, cert, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, None, None
    try:
        if access.ca:
            what = f"CA file {access.ca}"
            context.load_verify_locations(access.ca)
            ca = access.ca.read_bytes()
        if access.cert:
            key_path = access.key or access.cert
            what = f"certificate {access.cert} with the key {key_path}"
            context.load_cert_chain(access.cert, key_path, password="")
            cert, key = access.cert.read_bytes(), key_path.read_bytes()
    except OSError as error:
        cause = "not unencrypted PEM, or not a pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise FailedPrecondition(f"cannot read the TLS {what} for etcd: {cause}") from error
    return grpc.ssl_channel_credentials(ca, key, cert)
