"""A connection to an etcd cluster, which stays with one member until that fails it.

The client retries for itself, with gRPC's own retries off, because the log store must know of every try that
may have taken effect. A write is *in doubt* from the first try whose reply is lost. To keep that rare, a
member is used only once a harmless read has shown that it has a quorum.
"""

import asyncio
import math
import re
import ssl
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from ravenna.errors import FailedPrecondition, InvalidArgument, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_faults import AUTH_OFF, DENIED, SILENT, Fault, FaultKind, diagnose
from ravenna.runtime import Runtime

M = TypeVar("M", bound=Message)

ROOT = b"ravenna/"

_ENDPOINT = re.compile(r"(?:https?://)?((?:[\w.-]+|\[[\w:.%]+\]):\d{1,5})/?")
_TIMEOUT_SECONDS_MIN = 1.0
_PAUSE_SECONDS = 0.05
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # Every try must be one that we know of.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 2**31 - 1),  # Each request limits its own response.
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
    """Where an etcd cluster is, and the credentials for it. Raises `InvalidArgument` if malformed."""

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
        """Whether to use TLS. One https endpoint, a CA or a certificate turns it on for all members."""
        return bool(self.ca or self.cert) or any(e.startswith("https://") for e in self.endpoints)


class Refused(FailedPrecondition):
    """etcd has refused a request for a reason that a retry will not change, such as a wrong password."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"etcd refuses this node: {fault.cause}")
        self.fault = fault


class _Failed(Exception):
    """One try has failed. It never leaves this module."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Session(NamedTuple):
    """The member that is in use, and the token from logging in to it, if any."""

    address: str
    token: str = ""


class EtcdClient:
    """Makes requests to etcd, and fails over between its members for up to `etcd_seconds`.

    A call that fails raises `OutcomeUnknown` if it is a write that may have happened. Otherwise it raises
    `FailedPrecondition` if the settings are at fault, and `Unavailable` if not.
    """

    def __init__(self, access: EtcdAccess, runtime: Runtime) -> None:
        self.runtime = runtime
        self._access = access
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._session: _Session | None = None
        self._search: asyncio.Task[RavennaError | None] | None = None
        # By address, why each member was last found unusable.
        self._causes = {_ENDPOINT.sub(r"\1", endpoint): SILENT.cause for endpoint in access.endpoints}
        # How long the next try may take, by method and by whether it writes. They are kept apart so that the
        # quick login between two tries of a slow write does not take back the time that the write was given.
        self._timeout_seconds: dict[tuple[str, bool], float] = defaultdict(lambda: _TIMEOUT_SECONDS_MIN)
        self._full = False  # whether etcd last said that it is over its quota
        self._closed = False

    def members(self) -> dict[str, "EtcdClient"]:
        """Make a new client for each address alone, in an order that all nodes share. Close each."""
        scheme = "https://" if self._access.tls else ""
        return {
            address: EtcdClient(replace(self._access, endpoints=(scheme + address,)), self.runtime)
            for address in sorted(self._causes)
        }

    async def close(self) -> None:
        """Close all connections. Later calls raise `Unavailable`."""
        self._closed = True
        self._session = None
        if self._search:
            self._search.cancel()
            await asyncio.wait([self._search])
        for channel in self._channels.values():
            await channel.close(None)

    async def call(self, method: str, request: Message, reply_type: type[M], slow_seconds: float = 0) -> M:
        """Make a request that is harmless to repeat. One that takes long says how long it may."""
        reply, _ = await self._call(method, request, reply_type, writes=False, slow_seconds=slow_seconds)
        return reply

    async def write(self, txn: pb.Txn) -> tuple[pb.TxnReply, bool]:
        """Run a transaction. Returns the reply, and whether an earlier try is in doubt."""
        return await self._call("KV/Txn", txn, pb.TxnReply, writes=True, slow_seconds=0)

    async def _call(
        self, method: str, request: Message, reply_type: type[M], writes: bool, slow_seconds: float
    ) -> tuple[M, bool]:
        """Try a request until it works or time is up. Returns the reply, and whether it is in doubt."""
        deadline = asyncio.get_running_loop().time() + self.runtime.limits.stores.etcd_seconds
        in_doubt = False
        try:
            while True:
                session = self._session or await self._wait_for_session(deadline)
                write_was_sent = False
                try:
                    if writes and self._full:
                        # A full etcd may apply a write and still report a failure. So probe with a write that
                        # does nothing. If that fails, the real write was certainly not sent.
                        await self._try(
                            session, "KV/Txn", _ANY_WRITE, pb.TxnReply, writes=True, deadline=deadline
                        )
                        self._full = False
                    if slow_seconds:
                        return await self._send(session, method, request, reply_type, slow_seconds), False
                    write_was_sent = writes
                    return await self._try(session, method, request, reply_type, writes, deadline), in_doubt
                except _Failed as failed:
                    fault = failed.fault
                if write_was_sent and fault.kind in (FaultKind.LOST, FaultKind.FULL):
                    in_doubt = True
                self._prepare_retry(session, fault, deadline)
                await asyncio.sleep(_PAUSE_SECONDS)
        except RavennaError as error:
            if in_doubt:
                raise OutcomeUnknown(f"a write may or may not have happened: {error}") from None
            raise

    def _prepare_retry(self, session: _Session, fault: Fault, deadline: float) -> None:
        """Give up the session on which a try has failed. Raises if another try would be of no use."""
        if fault.kind is FaultKind.REFUSED or (fault.kind is FaultKind.ANONYMOUS and not self._access.user):
            raise Refused(fault)
        if fault.kind is FaultKind.FULL:
            self._full = True
            raise _unavailable({session.address: fault.cause})
        if self._session is session:  # Otherwise another call has replaced it already.
            self._session = None
            self._causes[session.address] = fault.cause
        if asyncio.get_running_loop().time() + 2 * _PAUSE_SECONDS >= deadline:
            raise _unavailable({session.address: fault.cause})

    async def _try(
        self,
        session: _Session,
        method: str,
        request: Message,
        reply_type: type[M],
        writes: bool,
        deadline: float,
    ) -> M:
        """Send a request once, and wait twice as long as the last try took.

        So a dead member is soon left, and a slow one is not.
        """
        now = asyncio.get_running_loop().time
        began = now()
        kind = (method, writes)
        seconds = min(self._timeout_seconds[kind], deadline - began)
        try:
            reply = await self._send(session, method, request, reply_type, seconds)
        except _Failed as failed:
            if failed.fault is SILENT:
                self._timeout_seconds[kind] = max(self._timeout_seconds[kind], 2 * (now() - began))
            raise
        self._timeout_seconds[kind] = max(_TIMEOUT_SECONDS_MIN, 2 * (now() - began))
        return reply

    async def _send(
        self, session: _Session, method: str, request: Message, reply_type: type[M], seconds: float
    ) -> M:
        stub = self._channels[session.address].unary_unary(
            f"/etcdserverpb.{method}", type(request).SerializeToString, reply_type.FromString
        )
        metadata = (_NEEDS_LEADER, ("token", session.token)) if session.token else (_NEEDS_LEADER,)
        try:
            reply: M = await stub(request, metadata=metadata, timeout=seconds)
        except grpc.aio.AioRpcError as error:
            raise _Failed(diagnose(error)) from None
        return reply

    async def _wait_for_session(self, deadline: float) -> _Session:
        """Return a session with a working member, starting a search for one if none is under way.

        The search is a task of its own: after an outage, the callers first in line have no time left.
        """
        while not self._session:
            if self._closed:
                raise Unavailable("this node is stopping; try again")
            if not self._search or self._search.done():
                self._search = asyncio.create_task(self._find_member())
            search = self._search
            await asyncio.wait([search], timeout=deadline - asyncio.get_running_loop().time())
            if not search.done():
                raise _unavailable(self._causes)
            error = None if search.cancelled() else search.result()
            if error:
                raise error
        return self._session

    async def _find_member(self) -> RavennaError | None:
        """Set `_session` to the first member that responds, or return the error that rules all out.

        It asks all at once, so that a silent member costs no time.
        """
        try:
            if not self._channels:
                tls = await self.runtime.threads.run(_credentials, self._access) if self._access.tls else None
                self._channels = {address: _channel(address, tls) for address in self._causes}
        except RavennaError as error:
            return error
        login_lock = asyncio.Lock()
        seconds = self.runtime.limits.stores.etcd_seconds
        attempts = [asyncio.create_task(self._connect_to(address, login_lock)) for address in self._channels]
        try:
            done, _ = await asyncio.wait(attempts, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result() if done else None
        finally:
            for attempt in attempts:
                attempt.cancel()

    async def _connect_to(self, address: str, login_lock: asyncio.Lock) -> Refused | None:
        """Keep trying one member, and start a session with it once it shows that it has a quorum."""
        while True:
            try:
                await self._probe(address)
                # A login costs etcd a password hash, so only the first member to respond gets one.
                async with login_lock:
                    if not self._session:
                        self._session = _Session(address, await self._log_in(address))
                self._causes = dict.fromkeys(self._causes, SILENT.cause)
                return None
            except _Failed as failed:
                if failed.fault.kind is FaultKind.REFUSED:
                    return Refused(failed.fault)
                self._causes[address] = failed.fault.cause
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _probe(self, address: str) -> None:
        """Raise `_Failed` unless a member has a quorum."""
        try:
            await self._send(
                _Session(address), "KV/Txn", _ANY_READ, pb.TxnReply, self.runtime.limits.stores.etcd_seconds
            )
        except _Failed as failed:  # etcd confirms its quorum before it asks who is reading.
            if failed.fault.kind is not FaultKind.ANONYMOUS and failed.fault is not DENIED:
                raise

    async def _log_in(self, address: str) -> str:
        """Return a new token, or "" if none is needed.

        Tokens are not reused between sessions: a restored etcd meets one from its future with silence.
        """
        if not self._access.user:
            return ""
        login = pb.Login(name=self._access.user, password=self._access.password)
        try:
            reply = await self._try(
                _Session(address), "Auth/Authenticate", login, pb.Token, writes=True, deadline=math.inf
            )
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
    """Load the TLS files, or raise `FailedPrecondition`. It blocks.

    gRPC does not say what is wrong with a file, so `ssl` reads them first.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    ca = cert = key = None
    try:
        if access.ca:
            what = f"CA file {access.ca}"
            context.load_verify_locations(access.ca)
            ca = access.ca.read_bytes()
        if access.cert:
            key_path = access.key or access.cert
            what = f"certificate {access.cert} with the key {key_path}"
            context.load_cert_chain(access.cert, key_path, password="")
            cert = access.cert.read_bytes()
            key = key_path.read_bytes()
    except OSError as error:
        cause = "not unencrypted PEM, or not a pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise FailedPrecondition(f"cannot read the TLS {what} for etcd: {cause}") from error
    return grpc.ssl_channel_credentials(ca, key, cert)
