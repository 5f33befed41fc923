"""`ravenna serve --workers`."""

import json
import re

import psutil
import trustme

from tests.support.cluster import ALL
from tests.support.server import RAVENNA, has_ended, refusal, run, until


def others(server):
    return [c for c in psutil.Process(server.process.pid).children() if "prefork_process" in c.cmdline()[-1]]


def all_up(server, count):
    nodes = server.client.cluster_status().nodes
    return sum(not node.problem for node in nodes) == count


def test_processes_share_the_port_and_the_metrics_and_end_with_the_first(start_server, name):
    def pushes():
        text = server.request("GET", "/metrics").body.decode()
        return dict(
            re.findall(r'^ravenna_pushes_total\{outcome="accepted",worker="(\d)"\} (\S+)', text, re.M)
        )

    server = start_server(flags=["--workers", "3"])
    until(lambda: all_up(server, 3))
    flags = "-w", "push", "-w", "contend", "-w", "land", "--clients", "32", "--seconds", "1", "--json"
    result = json.loads(run(*RAVENNA, "bench", server.url(name), *flags).stdout)
    counts = until(lambda: len(found := pushes()) == 3 and found)
    assert sum(map(float, counts.values())) == sum(row["operations"] for row in result["workloads"]) + 4

    (victim := others(server)[0]).kill()
    until(lambda: sum(line["event"] == "serving" for line in server.logs()) == 4)
    assert victim not in (running := others(server)) and len(running) == 2
    until(lambda: server.cli("cluster", "status", check=False).returncode == 0)
    assert "the port is in use" in refusal(
        server.data.parent / "rival", "--workers", "2", "--listen", f"127.0.0.1:{server.port}"
    )
    refs = server.refs(name)
    server.kill()
    until(lambda: all(map(has_ended, running)))
    server.start()
    until(lambda: all_up(server, 3))
    running = others(server)
    assert server.refs(name) == refs
    server.stop()
    assert all(map(has_ended, running))


def test_on_etcd(cluster, name, work):
    [node] = cluster.add(ALL, flags=["--workers", "2"])
    until(lambda: all_up(node, 2))
    tip = work.commit()
    work.git("push", "-q", node.url(name), "main")
    assert [node.refs(name) for _ in range(6)] == [{b"refs/heads/main": tip}] * 6
    node.stop()


def test_under_tls_they_need_no_certificate_for_each_other(start_server, tmp_path, name, work):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "n.pem")
    flags = ["--workers", "2", "--tls-cert", pem, "--tls-key", pem]
    server = start_server(flags=flags, env={"SSL_CERT_FILE": str(ca)})
    until(lambda: sum(line["event"] == "serving" for line in server.logs()) == 2)
    work.commit()
    for number in range(8):
        url = server.url(name).replace("http:", "https:")
        work.git("push", url, f"main:refs/heads/b{number}", env={"GIT_SSL_CAINFO": str(ca)})
    until(lambda: server.cli("cluster", "status", check=False).returncode == 0)
    server.stop()
