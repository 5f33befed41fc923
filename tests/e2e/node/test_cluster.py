"""Several processes as one installation: routing, trust and outages. test_chaos.py has the races."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from ravenna.client import Conflict, NotFound, Unavailable
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.runtime import Runtime
from ravenna.services.cluster import frames, placement
from ravenna.services.node.stores import open_log
from tests.support import packs
from tests.support.clouds import Azurite, Minio
from tests.support.cluster import ALL, Cluster
from tests.support.etcd import USER, fill
from tests.support.etcd_release import EtcdRelease
from tests.support.memory import InlineThreads
from tests.support.server import Work, refusal, run, suspend, until

MAIN = b"refs/heads/main"
HASTY = {"etcd_seconds": 1, "blob_seconds": 1, "commit_seconds": 3, "route_wait_seconds": 1}


def pushes(node):
    return node.metric('ravenna_pushes_total{outcome="accepted"}')


def test_large_bodies_and_every_call_cross_the_processes(split, name, work, tmp_path):
    work.commit(os.urandom(20 * 2**20))
    work.git("push", split.url(name), "main")
    work.git("push", "-f", split.url(name), f"{work.commit()}:refs/heads/other")
    assert split.client.rename_repository(name, f"{name}x").refs == 2
    assert split.client.collect_garbage(f"{name}x", retain_seconds=0, now=True).packs >= 1
    assert split.client.check(f"{name}x").problems == []
    clone = Work.clone(split.url(f"{name}x"), tmp_path / "clone")
    assert clone.git("rev-parse", "origin/other") == work.git("rev-parse", "HEAD")
    with pytest.raises(NotFound):
        split.client.get_repository(name)
    assert "does not exist" in work.fails("fetch", split.url(name))


def test_a_client_that_leaves_ends_the_work_on_the_replica(split, name):
    split.client.create_repository(name)
    objects = packs.snapshot(os.urandom(4 * 2**20))
    body, replicas = (
        packs.push_body([(MAIN, None, objects[0])], packs.pack(*objects)),
        split.cluster.having("replica"),
    )
    with split.begin_post(name, len(body), body[:-100]):
        until(lambda: any(node.leftovers() for node in replicas))
    until(lambda: not any(node.leftovers() for node in replicas))
    assert split.refs(name) == {}


def test_under_load_the_pushes_to_a_ref_go_to_one_replica(split, name, work):
    split.client.create_repository(name)
    replicas = split.cluster.having("replica")

    def replica_that_takes(ref):
        before = [pushes(node) for node in replicas]
        work.git("push", split.url(name), f"{work.commit()}:{ref}")
        [taker] = [node for node, count in zip(replicas, before, strict=True) if pushes(node) > count]
        return taker.name

    objects = packs.snapshot(os.urandom(4 * 2**20))
    body = packs.push_body([(MAIN, None, objects[0])], packs.pack(*objects))
    with split.begin_post(name, len(body), body[:-100]):  # This unfinished push is the load.
        until(lambda: any(node.leftovers() for node in replicas))
        for ref in (f"refs/heads/agent-{number}" for number in range(3)):
            usual = placement.ranked(split.client.cluster_status().nodes, f"{name} {ref.encode().hex()}")
            expected = next(node.address for node in usual if "replica" in node.roles)
            assert [replica_that_takes(ref), replica_that_takes(ref)] == [expected, expected]


def test_status_names_the_nodes_and_only_a_frontend_serves_clients(split, name):
    split.client.create_repository(name)
    status, cluster = json.loads(split.cli("cluster", "status", name, "--json").stdout), split.cluster
    assert {node["address"]: node["roles"] for node in status["nodes"]} == {
        n.name: n.roles for n in cluster.nodes
    }
    assert sorted(status["replicas"]) == sorted(node.name for node in cluster.having("replica"))
    assert (status["sequencer"], status["problems"]) == (cluster.having("refcas")[0].name, [])
    for node in cluster.nodes:
        assert node.request("GET", "/readyz").status == 200
    assert b"frontend role" in cluster.having("replica")[0].cli("repo", "list", check=False).stderr


def test_grpc_has_health_for_all_and_reflection_for_those_with_a_token(server):
    def services(token):
        request = reflection_pb2.ServerReflectionRequest(list_services="")
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        [reply] = stub.ServerReflectionInfo(iter([request]), metadata=[("authorization", f"Bearer {token}")])
        return [service.name for service in reply.list_services_response.service]

    with server.grpc() as channel:
        request = health_pb2.HealthCheckRequest(service="ravenna.v1.Repositories")
        assert (
            health_pb2_grpc.HealthStub(channel).Check(request).status
            == health_pb2.HealthCheckResponse.SERVING
        )
        assert "ravenna.v1.Repositories" in services(server.token)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            services("wrong")


def test_the_internal_services_are_closed_to_a_client_even_with_the_admin_token(server):
    path, metadata = "/ravenna.internal.v1.RefCas/Resolve", [("authorization", f"Bearer {server.token}")]
    call = wire.Frame(id=1, method=path)
    with server.grpc() as channel:
        for route, messages in (
            (frames.LINK, [wire.Batch(frames=[call])]),
            (frames.LINK, [wire.Batch(storage_format=3), wire.Batch(frames=[call])]),
            (frames.STREAM, [call]),
        ):
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                list(
                    channel.stream_stream(route)((m.SerializeToString() for m in messages), metadata=metadata)
                )
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary(path)(b"", metadata=metadata)
    assert server.request("POST", path, b"{}", {"Content-Type": "application/json"}).status == 404


def test_processes_on_one_machine_share_a_sqlite_log(start_server, name, work, tmp_path):
    env, store = {"RAVENNA_ADMIN_TOKEN": "shared"}, ["--blob", (tmp_path / "blobs").as_uri()]
    holder = start_server(flags=[*store, "--roles", "refcas"], env=env)
    one, two = (start_server(flags=[*store, "--join", holder.address], env=env) for _ in range(2))
    tip = work.commit()
    work.git("push", one.url(name), "main")
    assert two.refs(name) == {MAIN: tip}
    assert two.client.compact(name).packs == 1

    holder.kill()
    assert "try again" in work.fails("ls-remote", two.url(name))
    holder.start()
    until(lambda: two.request("GET", "/readyz").status == 200)
    work.git("push", two.url(name), f"{work.commit()}:refs/heads/main")
    flags = [*store, "--join", holder.address]
    assert "different secrets" in refusal(tmp_path / "stranger", *flags, env={"RAVENNA_ADMIN_TOKEN": "other"})


def test_nodes_come_and_go_with_no_data_moved_and_a_read_only_one_takes_no_push(cluster, name, work):
    frontend, first = cluster.add("frontend,refcas", "replica")
    [reader] = cluster.add("frontend,replica", flags=["--read-only"])
    cluster.settle()
    for _ in range(4):
        tip = work.commit()
        work.git("push", reader.url(name), "main")
    assert (pushes(first), pushes(reader), reader.refs(name)) == (4, 0, {MAIN: tip})

    first.kill()
    assert frontend.refs(name) == {MAIN: tip}
    work.commit()
    assert "no replica node that takes writes can be reached; try again" in work.fails(
        "push", reader.url(name), "main"
    )
    assert (
        f"{first.name}: cannot be reached" in frontend.cli("cluster", "status", check=False).stderr.decode()
    )
    [second] = cluster.add("replica")
    cluster.settle()
    work.git("push", reader.url(name), "main")
    assert pushes(second) == 1
    second.stop()
    until(lambda: second.name not in [node.address for node in frontend.client.cluster_status().nodes])


def test_a_group_grows_with_its_load_and_an_idle_repository_leaves_memory(cluster, name):
    limits = {"group_replicas_min": 1, "group_requests_per_replica": 2, "group_memory_seconds": 1}
    frontend, *replicas = cluster.add(
        "frontend,refcas", "replica", "replica", limits={**limits, "repository_idle_seconds": 1}
    )
    cluster.settle()
    frontend.client.create_repository(name)

    def group():
        return frontend.client.cluster_status(name).replicas

    [first] = group()
    # A frontend holds a request back, and does not count it, until it has ended or outgrown a batch.
    start = packs.push_body([(MAIN, None, packs.blob(b""))], b"PACK")
    start += bytes(Limits().cluster.batched_body_bytes_max)
    waiting = [frontend.begin_post(name, 2 * len(start), start) for _ in range(8)]
    until(lambda: len(group()) == 2)
    for connection in waiting:
        connection.close()
    until(lambda: group() == [first])
    until(lambda: not any(node.metric("ravenna_repositories_open") for node in replicas))


def test_a_replica_that_is_told_to_stop_finishes_the_push_that_it_was_sent(cluster, name, work):
    frontend, replica = cluster.add("frontend,refcas", "replica", limits={})
    cluster.settle()
    tip = work.commit()
    replica.arm("pause before upload")
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(work.git, "push", frontend.url(name), "main")
        replica.wait_until_paused()
        replica.process.terminate()
        until(lambda: frontend.request("GET", "/readyz").status == 503)
        replica.resume()
        pushing.result()
    assert replica.process.wait(60) == 0
    cluster.add("replica")
    cluster.settle()
    assert frontend.refs(name) == {MAIN: tip}


def test_git_is_told_when_the_replica_dies_with_its_push(cluster, name, work):
    frontend, replica = cluster.add("frontend,refcas", "replica", limits={})
    cluster.settle()
    work.commit()
    replica.arm("kill before upload")
    assert "outcome unknown" in work.fails("push", frontend.url(name), "main")
    # Git may hear of the death before this process does, and the cluster would then expect a clean exit.
    assert replica.process.wait(60) == -signal.SIGKILL


def test_nodes_use_tls_and_a_secret_of_their_own(cluster, name, work, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "node.pem"
    )
    flags, env = ["--tls-cert", pem, "--tls-key", pem, "--tls-ca", ca], {"SSL_CERT_FILE": str(ca)}
    roles = "frontend", "replica,compactor", "refcas"
    frontend, *_ = cluster.add(*roles, flags=flags, env={**env, "RAVENNA_CLUSTER_SECRET": "hush"})
    until(lambda: frontend.cli("cluster", "status", check=False).returncode == 0)
    work.commit(os.urandom(2 * 2**20))
    work.git("push", frontend.url(name).replace("http:", "https:"), "main", env={"GIT_SSL_CAINFO": str(ca)})
    assert b"is sound" in frontend.cli("fsck", name).stdout

    cluster.add("replica", flags=flags)  # It has the admin token, and that is no longer enough.
    until(lambda: b"different secrets" in frontend.cli("cluster", "status", check=False).stderr)
    assert "hush" not in str([node.logs() for node in cluster.nodes])


def test_a_node_refuses_stores_that_are_not_a_pair_and_settings_that_cannot_work(cluster, tmp_path):
    cluster.add()
    etcd, data = ["--etcd", cluster.endpoints, "--etcd-user", USER], tmp_path / "data"
    assert "the blob store is empty" in refusal(data, *etcd, "--blob", (tmp_path / "other").as_uri())
    assert "the log is empty" in refusal(data, "--blob", cluster.blob)
    assert "'cache' is not a role" in refusal(data, *cluster.stores, "--roles", "frontend,cache")
    assert "needs --etcd" in refusal(data, "--roles", "frontend")
    assert "HOST:PORT" in refusal(data, "--etcd", "nonsense")


@pytest.mark.long
def test_with_no_quorum_nothing_is_served_and_then_service_resumes(tmp_path, name, work):
    with Cluster(tmp_path, members=3) as cluster:
        [node] = cluster.add(ALL, limits=HASTY)
        tip = work.commit()
        until(lambda: not run("git", "push", node.url(name), "main", cwd=work.path, check=False).returncode)
        for member in cluster.etcd.members[1:]:
            member.kill()
        work.commit()
        for command in ("ls-remote", node.url(name)), ("push", node.url(name), "main"):
            assert "try again" in work.fails(*command)
        with pytest.raises(Unavailable, match=r"etcd.*try again"):
            node.client.get_repository(name)
        until(lambda: node.request("GET", "/readyz").status == 503)
        assert b"etcd" in node.cli("cluster", "status", check=False).stderr

        cluster.etcd.start()
        until(lambda: node.request("GET", "/readyz").status == 200)
        assert node.refs(name) == {MAIN: tip}
        work.git("push", node.url(name), "main")


@pytest.mark.parametrize("kind", [Azurite, Minio], ids=["azurite", "minio"])
@pytest.mark.long
def test_with_no_blob_store_pushes_fail_and_then_resume(kind, tmp_path, name, work):
    cloud = kind(tmp_path / "cloud")
    cloud.start()
    try:
        with Cluster(tmp_path, blob=cloud.new_url(), env=cloud.env) as cluster:
            [node] = cluster.add(ALL, limits={"blob_seconds": 4})
            work.commit(os.urandom(12 * 2**20))
            work.git("push", node.url(name), "main")
            suspend(cloud.process)
            tip = work.commit()
            assert "blob store" in (complaint := work.fails("push", node.url(name), "main"))
            assert "try again" in complaint
            until(lambda: node.request("GET", "/readyz").status == 503)

            cloud.process.send_signal(signal.SIGCONT)
            work.git("push", node.url(name), "main")
            assert node.client.collect_garbage(name, retain_seconds=0, now=True).problems == []
            assert node.client.check(name).problems == []
            assert Work.clone(node.url(name), tmp_path / "clone").git("rev-parse", "HEAD") == tip
    finally:
        cloud.stop()


def test_a_running_node_exits_if_etcd_goes_back_to_an_old_copy(cluster, name, work, tmp_path):
    [node], [member] = cluster.add(ALL, limits={"archive_interval_seconds": 0.2}), cluster.etcd.members
    member.kill()
    shutil.copytree(member.data, tmp_path / "copy")
    cluster.etcd.start()
    work.commit()
    until(lambda: not run("git", "push", node.url(name), "main", cwd=work.path, check=False).returncode)
    until(lambda: list(cluster.folder.glob("blobs/repos/*/log/*")))
    member.kill()
    shutil.rmtree(member.data)
    (tmp_path / "copy").rename(member.data)
    cluster.etcd.start()
    assert node.process.wait(120) == 1
    assert "old copy" in (node.folder / "stderr").read_text().splitlines()[-1]


async def test_a_node_starts_on_a_full_etcd_and_mends_it_though_its_keeper_is_dead(tmp_path, name):
    cluster = Cluster(tmp_path, etcd_flags=[f"--quota-backend-bytes={4 * 2**20}"])
    with EtcdRelease(cluster.etcd.members[0]) as current, cluster:
        cluster.endpoints = current.endpoint
        cluster.add("refcas")[0].kill()
        async with open_log(cluster.etcd.access, Runtime(InlineThreads())) as log:
            await fill(log)
        [node] = cluster.add(ALL, limits={"archive_interval_seconds": 3600})
        until(lambda: node.request("GET", "/readyz").status == 200)
        assert node.client.create_repository(name).version == 1


def test_a_node_that_may_not_compact_etcd_says_so_at_once(tmp_path):
    cluster = Cluster(tmp_path)
    with EtcdRelease(cluster.etcd.members[0]) as current, cluster:
        cluster.endpoints = current.endpoint
        cluster.etcd.add_user("limited", may_use_keys=True)
        login = {"flags": ["--etcd-user", "limited"], "env": {"RAVENNA_ETCD_PASSWORD": "limited-secret"}}
        [node] = cluster.add(ALL, limits={"archive_interval_seconds": 0.2}, **login)
        until(lambda: "give its user the root role" in str(node.logs()))
        assert node.metric('ravenna_background_failures_total{job="compact_etcd"}') >= 1


def test_a_merge_reaches_the_replica_that_showed_the_conflict(cluster, name):
    one, other = cluster.add(ALL, ALL)
    cluster.settle()
    one.client.create_repository(name)
    one.client.commit(name, "main", "base", put={"f": "base\n"})
    for shower, merger in (one, other), (other, one):
        topic = f"topic-{shower.name.rpartition(':')[2]}"
        shower.client.commit(name, topic, "mine", start="main", put={"f": "mine\n"})
        for line in "first", "second":
            shower.client.commit(name, "main", line, put={"f": f"{line} {topic}\n"})
        with pytest.raises(Conflict):
            shower.client.land(name, "main", topic)
        assert merger.client.merge(name, topic, "main", put={"f": "both\n"}).outcome == "merged"
