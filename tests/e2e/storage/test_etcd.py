"""The log store on real etcd, when things go wrong. test_log_contract.py has the rest."""

import asyncio
import signal
from contextlib import ExitStack, asynccontextmanager, suppress

import pytest
import trustme

from ravenna.errors import FailedPrecondition, OutcomeUnknown, Unavailable
from ravenna.limits import Limits
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd import EtcdLog
from ravenna.refcas.etcd_client import EtcdAccess, EtcdClient
from ravenna.refcas.logstore import AppendResult, Head, Swap
from ravenna.runtime import Runtime
from ravenna.units import MIB
from tests.support.etcd import LOGIN, EtcdCluster, fill
from tests.support.etcd_release import EtcdRelease
from tests.support.memory import InlineThreads, Intercepted
from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import run, suspend, until

# Calls that must succeed get time for a busy machine, and those that must fail get little.
PATIENT, HASTY = Limits().replace(etcd_seconds=60), Limits().replace(etcd_seconds=1)


@pytest.fixture
def start_etcd(tmp_path):
    with ExitStack() as stack:
        yield lambda *flags, **more: stack.enter_context(EtcdCluster(tmp_path / "etcd", flags=flags, **more))


@pytest.fixture
def as_release():
    """Puts an `EtcdRelease` before a member."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(EtcdRelease(*arguments))


@pytest.fixture
async def connect():
    """Makes a log, whose `client` is `Intercepted`."""
    clients = []

    def connect(endpoints, limits=PATIENT, **access):
        access = LOGIN | access
        clients.append(EtcdClient(EtcdAccess(tuple(endpoints), **access), Runtime(InlineThreads(), limits)))
        client = Intercepted(clients[-1])
        log = EtcdLog(client)
        log.client = client
        return log

    yield connect
    for client in clients:
        await client.close()


async def eventually(call):
    async with asyncio.timeout(60):
        while True:
            with suppress(Unavailable):
                return await call()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
async def test_no_append_is_lost_or_doubled_as_each_member_fails(start_etcd, connect, fault):
    cluster = start_etcd("--heartbeat-interval=50", "--election-timeout=500", members=3)
    log, heads = connect(cluster.endpoints), dict.fromkeys("abcd", 0)

    async def extend(name):
        for _ in range(10):
            old = heads[name]
            assert await log.append(name, old, old + 1, b"%d" % old) is AppendResult.DONE
            heads[name] += 1

    # The leader goes first. Then all go, so one of them is the member in use.
    for member in [cluster.leader(), *cluster.members]:
        writers = asyncio.gather(*map(extend, heads))
        await log.head("a")
        member.process.send_signal(fault)
        await writers
        await extend("a")
        member.process.send_signal(signal.SIGCONT) if fault == signal.SIGSTOP else member.kill()
        cluster.start()
    for name, version in heads.items():
        assert await log.read(name, 0, MIB) == [b"%d" % n for n in range(version)]


async def test_with_no_quorum_calls_fail_and_then_resume(start_etcd, connect):
    cluster = start_etcd("--heartbeat-interval=50", "--election-timeout=500", members=3)
    log = connect(cluster.endpoints, HASTY)
    await connect(cluster.endpoints).append("a", 0, 1, b"r")
    await eventually(lambda: log.head("a"))
    for member in cluster.members[1:]:
        member.kill()
    until(lambda: cluster.members[0].metric("etcd_server_has_leader ") == 0)
    for call in log.head("a"), log.append("a", 1, 2, b"refused"):
        with pytest.raises(Unavailable, match=r"no leader.*connection refused.*try again"):
            await call
    cluster.start()
    assert await eventually(lambda: log.head("a")) == Head(1)


class Proxy:
    """Stands before a member, and can lose or delay what passes."""

    def __init__(self, port):
        self._port, self._writers, self._losing = port, [], None
        self._passed, self.delay_seconds = asyncio.Event(), 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.endpoint = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self._cut()

    @asynccontextmanager
    async def losing(self, what, write):
        """Start a write of b"ours" and lose its "request" or "reply". It tries again after the block."""
        self._losing = what
        task = asyncio.create_task(write)
        await self._passed.wait()
        yield task
        self._cut()

    def _cut(self):
        for writer in self._writers:
            writer.close()
        self._losing = None

    async def _serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += writer, far_writer
        await asyncio.gather(
            self._pipe(reader, far_writer, "request"), self._pipe(far_reader, writer, "reply")
        )

    async def _pipe(self, reader, writer, what):
        with suppress(ConnectionError):
            while data := await reader.read(MIB):
                if b"ours" in data:
                    self._passed.set()
                    await asyncio.sleep(self.delay_seconds)
                if self._losing != what:
                    writer.write(data)
        writer.close()


@pytest.fixture
async def lossy(start_etcd, connect):
    """A proxy, a log that goes through it, and one that does not."""
    cluster = start_etcd()
    async with Proxy(cluster.members[0].client_port) as proxy:
        log, rival = connect([proxy.endpoint]), connect(cluster.endpoints)
        await log.swap([Swap("installation", None, b"")])
        log.require("installation")
        yield proxy, log, rival


WRITES = {
    "append": lambda log: log.append("a", 0, 5, b"ours", [Swap("key", None, b"ours")]),
    "swap": lambda log: log.swap([Swap("key", None, b"ours")]),
    "trim": lambda log: log.trim("a", Head(), 0, b"ours"),
}
MEANWHILE = {
    "nothing": lambda log: log.head("a"),
    "a later append": lambda log: log.append("a", 5, 6, b"theirs"),
    "a shorter append": lambda log: log.append("a", 0, 3, b"theirs"),
    "an equal append": lambda log: log.append("a", 0, 5, b"theirs"),
    "a trim": lambda log: log.trim("a", Head(), 5, b""),
    "a later trim": lambda log: log.trim("a", Head(0, 0, b"ours"), 0, b"theirs"),
    "a claim": lambda log: log.swap([Swap("key", None, b"theirs")]),
    "a change": lambda log: log.swap([Swap("key", b"ours", b"theirs")]),
    "a restore": lambda log: log.swap([Swap("installation", b"", None)]),
}


@pytest.mark.parametrize(
    ("write", "lost", "meanwhile", "outcome"),
    [
        ("append", "reply", "a later append", AppendResult.DONE),
        ("append", "reply", "a trim", OutcomeUnknown),
        ("append", "reply", "a restore", OutcomeUnknown),
        ("append", "request", "nothing", AppendResult.DONE),
        ("append", "request", "a shorter append", AppendResult.HEAD_MOVED),
        ("append", "request", "an equal append", AppendResult.HEAD_MOVED),
        ("append", "request", "a claim", OutcomeUnknown),  # It could land once the key is released.
        ("swap", "reply", "nothing", True),
        ("swap", "reply", "a change", OutcomeUnknown),
        ("trim", "reply", "nothing", True),
        ("trim", "reply", "a later trim", OutcomeUnknown),
    ],
)
async def test_a_lost_try_is_resolved_only_by_proof(lossy, write, lost, meanwhile, outcome):
    proxy, log, rival = lossy
    async with proxy.losing(lost, WRITES[write](log)) as writing:
        while lost == "reply" and b"ours" not in (await rival.get("key"), (await rival.head("a")).mark):
            pass
        assert await MEANWHILE[meanwhile](rival)
    if outcome is OutcomeUnknown:
        with pytest.raises(OutcomeUnknown):
            await writing
    else:
        assert await writing is outcome


async def test_a_slow_member_is_given_longer(lossy):
    proxy, log, _ = lossy
    proxy.delay_seconds = 1.2
    assert await log.append("a", 0, 1, b"ours") is AppendResult.DONE


async def test_only_the_write_that_a_silent_member_took_is_in_doubt(start_etcd, connect):
    cluster = start_etcd()
    log = connect(cluster.endpoints, HASTY)
    await eventually(lambda: log.head("a"))
    suspend(cluster.members[0].process)
    with pytest.raises(OutcomeUnknown, match=r"does not answer.*try again"):
        await log.append("a", 0, 1, b"r")
    with pytest.raises(Unavailable, match=r"does not answer.*try again"):
        await log.append("b", 0, 1, b"r")
    cluster.members[0].process.send_signal(signal.SIGCONT)
    assert await eventually(lambda: log.head("b")) == Head()


@pytest.mark.parametrize("through", [10, 50, 70])
async def test_a_trim_between_pages_leaves_no_gap(start_etcd, connect, through):
    log = connect(start_etcd().endpoints)
    for version in range(1, 71):
        await log.append("a", version - 1, version, b"%d" % version)
    log.client.once("after call", lambda: log.trim("a", Head(), through, b""))
    assert await log.read("a", 0, MIB) == [b"%d" % version for version in range(through + 1, 71)]


async def test_a_node_that_outlives_its_etcd_is_fenced(start_etcd, connect):
    cluster = start_etcd()
    log = connect(cluster.endpoints)
    await log.swap([Swap("installation", None, b"")])
    log.require("installation")
    assert await log.append("a", 0, 1, b"r") is AppendResult.DONE
    assert await log.append("a", 0, 1, b"r") is AppendResult.HEAD_MOVED
    assert log.client.calls == {"write": 3}
    cluster.wipe()
    reads = log.head("a"), log.read("a", 0, 9), log.untrimmed("", 9), log.get("key"), log.scan("", "", 9)
    for call in *reads, log.compact_history(), *(write(log) for write in WRITES.values()):
        with pytest.raises(FailedPrecondition, match="no longer holds this node's installation"):
            await call
    fresh = connect(cluster.endpoints)
    assert (await fresh.head("a"), await fresh.scan("", "", 9)) == (Head(), [])


async def test_tls_with_client_certificates(start_etcd, connect, tmp_path):
    ca, other = trustme.CA(), trustme.CA()
    server, node = ca.issue_cert("127.0.0.1"), ca.issue_cert("node")
    pems = {
        "ca": ca.cert_pem,
        "other": other.cert_pem,
        "server": server.private_key_and_cert_chain_pem,
        "cert": node.cert_chain_pems[0],
        "key": node.private_key_pem,
        "stranger": other.issue_cert("node").private_key_and_cert_chain_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
    cluster = start_etcd(
        f"--cert-file={tmp_path}/server",
        f"--key-file={tmp_path}/server",
        f"--trusted-ca-file={tmp_path}/ca",
        "--client-cert-auth",
        auth=False,
    )

    def head(limits, **changes):
        names = {"ca": "ca", "cert": "cert", "key": "key"} | changes
        files = {role: name and tmp_path / name for role, name in names.items()}
        return connect([f"https://127.0.0.1:{cluster.members[0].client_port}"], limits, **files).head("a")

    assert await head(PATIENT) == Head()
    failures = {
        "certificate is not trusted": head(HASTY, ca="other"),
        "client certificate": head(HASTY, cert="stranger", key=None),
        "cannot read the TLS CA file .*absent for etcd: No such file": head(HASTY, ca="absent"),
        "cannot read the TLS CA file .*key for etcd: not unencrypted PEM": head(HASTY, ca="key"),
        "cannot read the TLS certificate .*not a pair": head(HASTY, key="stranger"),
    }

    async def fails(cause):
        with pytest.raises(FailedPrecondition if "cannot read" in cause else Unavailable, match=cause):
            await failures[cause]

    await asyncio.gather(*map(fails, failures))


async def test_passwords_and_an_expired_token(start_etcd, connect):
    cluster = start_etcd("--auth-token-ttl=1", auth=False)
    log = connect(cluster.endpoints)
    assert await log.append("a", 0, 1, b"before") is AppendResult.DONE
    cluster.ask("auth/user/add", name="guest", password="guest-secret")
    cluster.turn_auth_on()
    assert await log.append("a", 1, 2, b"after") is AppendResult.DONE
    until(lambda: "deleted a simple token" in cluster.members[0].log.read_text())
    assert await log.append("a", 1, 2, b"after") is AppendResult.HEAD_MOVED  # So the first try left no doubt.
    assert await log.trim("a", Head(), 2, b"")

    for cause, login in {
        "the password is wrong": {"password": "wrong-secret"},
        "needs a user name": {"user": ""},
        "permission denied": {"user": "guest", "password": "guest-secret"},
    }.items():
        with pytest.raises(FailedPrecondition, match=cause) as raised:
            await connect(cluster.endpoints, **login).append("a", 2, 3, b"r")
        assert "secret" not in str(raised.value) + repr(EtcdAccess(("host:1",), **login))


async def test_history_is_compacted_once_it_is_old(start_etcd, connect):
    cluster = start_etcd()
    keeping = connect([f"127.0.0.1:{free_port()}", f"http://{cluster.endpoints[0]}"])
    eager = [
        connect(cluster.endpoints, Limits().replace(etcd_seconds=60, etcd_history_seconds=0))
        for _ in range(3)
    ]
    for version in 1, 2:
        await keeping.append("a", version - 1, version, b"r")
        await keeping.compact_history()
    assert cluster.ask("kv/range", key="AA==", revision=1)
    await asyncio.gather(*(log.compact_history() for log in eager))
    with pytest.raises(AssertionError, match="has been compacted"):
        cluster.ask("kv/range", key="AA==", revision=2)
    assert await keeping.read("a", 0, 9) == [b"r", b"r"]


async def test_a_full_etcd_recovers(start_etcd, as_release, connect):
    cluster = start_etcd(f"--quota-backend-bytes={8 * MIB}", members=3)
    current = [as_release(member).endpoint for member in cluster.members]
    log = connect(cluster.endpoints)
    first, *others = (connect(current) for _ in range(3))
    await log.append("kept", 0, 1, b"r")
    for nodes in [first], others:
        await fill(log)
        await asyncio.gather(*(node.compact_history() for node in nodes))
        assert not (await log.client.call("Maintenance/Alarm", pb.AlarmRequest(), pb.Alarms)).raised
        assert all(member.metric("etcd_mvcc_db_total_size_in_bytes ") < MIB for member in cluster.members)
    assert await log.append("b", 0, 1, b"accepted") is AppendResult.DONE
    assert await log.read("kept", 0, 9) == [b"r"]


async def test_current_etcd_is_compacted_by_the_documented_user_and_a_lesser_one_is_told_at_once(
    start_etcd, as_release, connect
):
    cluster = start_etcd()
    cluster.add_user("limited", may_use_keys=True)
    current = [as_release(cluster.members[0]).endpoint]
    limited = connect(current, user="limited", password="limited-secret")
    for version in 1, 2:
        assert await limited.append("a", version - 1, version, b"r") is AppendResult.DONE
        with pytest.raises(FailedPrecondition, match="give its user the root role"):
            await limited.compact_history()  # No revision is old yet.

    await connect(current, PATIENT.replace(etcd_history_seconds=0)).compact_history()
    with pytest.raises(AssertionError, match="has been compacted"):
        cluster.ask("kv/range", key="AA==", revision=2)


async def test_a_release_that_could_corrupt_its_data_is_not_defragmented_until_it_is_upgraded(
    start_etcd, as_release, connect, caplog
):
    cluster = start_etcd(f"--quota-backend-bytes={4 * MIB}")
    member = as_release(cluster.members[0], "3.5.21")
    log = connect([member.endpoint])
    for _ in range(2):
        await log.compact_history()
    assert caplog.text.count("cannot be defragmented safely") == 1

    await fill(connect(cluster.endpoints))
    with pytest.raises(FailedPrecondition, match=rf"{member.endpoint} has 3\.5\.21.*upgrade.*alarm disarm"):
        await log.compact_history()
    assert "Maintenance/Defragment" not in member.calls

    member.version = "3.5.23"
    await log.compact_history()
    assert await log.append("b", 0, 1, b"accepted") is AppendResult.DONE


async def test_the_version_is_read_from_a_real_member(start_etcd, connect):
    log = connect(start_etcd().endpoints)
    status = await log.client.call("Maintenance/Status", pb.Empty(), pb.MemberStatus)
    assert f"etcd Version: {status.version}\n".encode() in run(program("etcd"), "--version").stdout
