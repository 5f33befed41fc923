"""The recipes that need etcd. They start their servers as the tests do."""

import asyncio
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import click
import psutil
import uvloop

from benchmarks.servers import cpu_seconds, finish_load, pushload, start_load, stock_git
from ravenna.bench.refcas import PER_COMMIT, REFS, drive
from ravenna.proto import etcd_pb2 as etcd
from ravenna.refcas.etcd_client import EtcdAccess, EtcdClient
from ravenna.refcas.rpc import RemoteRefCas
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.cluster.link import Link
from tests.support.clouds import Minio
from tests.support.cluster import ALL, ROLES, Cluster
from tests.support.network import Network


@click.command()
@click.option("--rounds", default=3)
@click.pass_obj
def cluster(folder: Path, rounds: int) -> None:
    """The push rate of two nodes with all roles, on three members of etcd and a shared folder."""
    ratios = []
    with Cluster(folder, members=3, etcd_auth=False) as ours, stock_git(folder) as stock:
        nodes = ours.add(ALL, ALL)
        ours.settle()
        for n in range(rounds):
            theirs = pushload(stock.url(f"r{n}"))["per_second"]
            before = [node.metric("ravenna_pushes_total") for node in nodes]
            rate = pushload(nodes[n % 2].url(f"bench/r{n}"))["per_second"]
            after = [node.metric("ravenna_pushes_total") for node in nodes]
            shares = [int(end - start) for start, end in zip(before, after, strict=True)]
            ratios.append(rate / theirs)
            print(f"{rate:.0f} pushes/s, by node {shares}; stock {theirs}: {ratios[-1]:.1f} times")
    print(f"median {median(ratios):.1f} times")


@click.command()
@click.option("--seconds", default=20)
@click.pass_obj
def refcas(folder: Path, seconds: int) -> None:
    """Transactions a second through Ref-CAS's gRPC service, beside a key for each ref in the same etcd."""
    with Cluster(folder, members=3, etcd_auth=False) as ours, closing(ThreadPool(2, "bench")) as threads:
        [node] = ours.add("refcas")
        identity = ours.identity()
        runtime = Runtime(threads)
        theirs = uvloop.run(_key_for_each_ref(ours.etcd.leader().endpoint, seconds, runtime))
        rate = uvloop.run(_through_refcas(node.address, identity, seconds, runtime))
    print(f"{rate:.0f} transactions/s; with a key for each ref {theirs:.0f}: {rate / theirs:.1f} times")


async def _rate(seconds, senders):
    """Call each sender again and again, and return transactions a second. A call returns how many it made."""

    async def repeat(send):
        done = 0
        while time.perf_counter() < started + seconds:
            done += await send()
        return done

    started = time.perf_counter()
    return sum(await asyncio.gather(*map(repeat, senders))) / (time.perf_counter() - started)


async def _key_for_each_ref(endpoint, seconds, runtime):
    """The baseline's transactions a second: each ref is a key in etcd, moved by a compare-and-swap."""
    client = EtcdClient(EtcdAccess((endpoint,)), runtime)
    tips = {}

    def sender(refs):
        async def send():
            ref = refs.pop(0)
            refs.append(ref)
            if ref in tips:
                same = etcd.Compare(key=ref, target=etcd.Compare.VALUE, value=tips[ref])
            else:
                same = etcd.Compare(key=ref, version=0)  # The key must be absent.
            tips[ref] = os.urandom(20)
            put = etcd.Op(put=etcd.Put(key=ref, value=tips[ref]))
            reply, _ = await client.write(etcd.Txn(compare=[same], success=[put]))
            assert reply.succeeded
            return 1

        return send

    try:
        return await _rate(seconds, [sender(REFS[n::128]) for n in range(128)])
    finally:
        await client.close()


async def _through_refcas(address, identity, seconds, runtime):
    """Ravenna's transactions a second, sent to a Ref-CAS node as a replica sends them."""
    link = Link(address, identity, None, runtime)
    try:
        await link.wait_until_up(30)
        tally, lost = await drive(RemoteRefCas(link, runtime), runtime, seconds)
    finally:
        await link.close()
    assert not (lost or tally.errors), (lost, tally.errors)
    return tally.operations * PER_COMMIT / tally.seconds


@click.command()
@click.option("--seconds", default=30)
@click.pass_obj
def costs(folder: Path, seconds: int) -> None:
    """What a push costs each role, on a folder, on MinIO, and on MinIO with 20 ms added to each request."""
    for label, delay_seconds in ("folder", None), ("MinIO", 0), ("MinIO + 20 ms", 0.02):
        with ExitStack() as stack:
            blob_url = None
            env = None
            if delay_seconds is not None:
                minio = Minio(folder / label / "minio")
                network = stack.enter_context(closing(Network()))
                minio.start()
                stack.callback(minio.stop)
                port = network.relay(minio.port, delay_seconds) if delay_seconds else minio.port
                blob_url = minio.new_url()
                env = minio.env_for(port, minio.secret)
            ours = stack.enter_context(Cluster(folder / label, 3, blob_url, env, etcd_auth=False))
            frontend, *_ = ours.add(*ROLES)
            ours.settle()
            load = start_load(frontend.url("bench/costs"), "--seconds", seconds)
            before = _spent(ours)
            time.sleep(seconds - 1)
            spent = {key: amount - before[key] for key, amount in _spent(ours).items()}
            result = finish_load(load)
            pushes = spent.pop("pushes")
            print(f"{label}: {result['per_second']} pushes/s, median {result['p50_ms']} ms. For each push:")
            for key, amount in spent.items():
                print(f"  {key:30}{amount / pushes:9.3f}")


def _spent(ours: Cluster) -> dict[str, float]:
    """The running totals of pushes and of each cost, by the label under which it is printed."""

    def cpu_ms(*processes):
        parents = [psutil.Process(process.pid) for process in processes]
        return 1000 * sum(cpu_seconds(parent, *parent.children()) for parent in parents)

    spent = {"pushes": ours.having("replica")[0].metric("ravenna_pushes_total")}
    for node in ours.nodes:
        spent[f"{node.roles[0]}: CPU ms"] = cpu_ms(node.process)
        spent[f"{node.roles[0]}: blob requests"] = node.metric("ravenna_blob_requests_total")
    spent["refcas: log writes"] = ours.having("refcas")[0].metric("ravenna_log_appends_total")
    spent["etcd, all members: CPU ms"] = cpu_ms(*(member.process for member in ours.etcd.members))
    spent["etcd: writes of any kind"] = ours.etcd.members[0].metric("etcd_server_proposals_committed_total")
    return spent
