"""What can be checked of deploy/ with no container engine, and `make cluster`."""

import json
import re
import socket
import subprocess
import sys

import pytest
import yaml

from ravenna.cli.serve import serve
from ravenna.limits import Limits
from ravenna.services.cluster.address import Address
from tests.support.cluster import Cluster
from tests.support.ports import free_port, free_range
from tests.support.server import ENV, ROOT, Work, new_home, run

FILES = [path for path in (ROOT / "deploy").rglob("*") if path.is_file() and "RAVENNA_" in path.read_text()]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_variable_and_flag_is_one_that_the_server_reads(path):
    text, names = path.read_text(), {flag for option in serve.params for flag in option.opts}
    variables = {f"--{name.lower().replace('_', '-')}" for name in re.findall(r"RAVENNA_(\w+)", text)}
    assert variables | set(re.findall(r'serve, "(--[\w-]+)', text)) <= names | {"--admin-token"}


def test_the_alerts_and_the_dashboard_name_only_metrics_that_exist(server, name, work):
    work.commit()
    work.git("push", "-q", server.url(name), "main", "main:refs/land/main")
    text = server.request("GET", "/metrics").body.decode()
    served = {
        "up",
        *re.findall(r"^# TYPE (\w+)", text, re.MULTILINE),
        *re.findall(r"^\w+", text, re.MULTILINE),
    }
    [group] = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"]
    panels = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
    for query in [*group["rules"], *(target for panel in panels for target in panel["targets"])]:
        bare = re.sub(r"\{.*?\}|\[.*?\]|by \(\w+\)", "", query["expr"])
        named = set(re.findall(r"\b[a-z]\w+\b(?! *\()", bare))
        assert named and named <= served, query
        assert all(route in text for route in re.findall('route="[^"]*"', query["expr"]))


def test_the_local_cluster_serves_the_printed_lines_and_keeps_its_data(tmp_path, work):
    command = [
        sys.executable,
        "-m",
        "scripts.cluster",
        "--data",
        tmp_path / "c",
        "--port",
        str(port := free_range(50)),
    ]
    tip = work.commit()
    for again in False, True:
        with subprocess.Popen(command, cwd=ROOT, env=ENV, stdout=subprocess.PIPE, text=True) as cluster:
            try:
                login = next(line for line in cluster.stdout if "ravenna login" in line)
                if not again:
                    run(
                        "sh",
                        "-ec",
                        login + next(cluster.stdout),
                        cwd=work.path,
                        env=new_home(tmp_path / "home"),
                    )
                token = (tmp_path / "c/admin-token").read_text().strip()
                clone = Work.clone(
                    f"http://a:{token}@127.0.0.1:{port + 2}/me/demo", tmp_path / f"clone{again}"
                )
                assert clone.git("rev-parse", "HEAD") == tip
            finally:
                cluster.terminate()
        assert cluster.returncode == 0


def pod_spec():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes/ravenna.yaml").read_text())
    [deployment] = [document for document in documents if document["kind"] == "Deployment"]
    return deployment["spec"]["template"]["spec"]


@pytest.mark.parametrize("pod_ip", ["10.0.0.7", "fd00::7"])
def test_a_pod_can_advertise_an_address_of_either_kind(pod_ip):
    [flag] = [flag for flag in pod_spec()["containers"][0]["args"] if flag.startswith("--advertise=")]
    assert Address.parse(flag.partition("=")[2].replace("$(POD_IP)", pod_ip)) == (pod_ip, 8421)


def test_a_pod_serves_on_for_a_while_and_still_has_the_time_to_stop():
    pod = pod_spec()
    program, pause_seconds = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    stop_seconds = 2 * Limits().node.shutdown_seconds  # for the requests, and again for the archive
    assert program == "sleep" and 0 < int(pause_seconds) < pod["terminationGracePeriodSeconds"] - stop_seconds


@pytest.mark.parametrize("path", ["compose.yaml", "kubernetes/kustomization.yaml"])
def test_a_node_keeps_an_idle_connection_for_longer_than_a_load_balancer_does(path):
    [seconds] = re.findall(r"RAVENNA_IDLE_TIMEOUT\W+(\d+)s", (ROOT / "deploy" / path).read_text())
    assert int(seconds) > 60


def test_the_image_has_the_programs_that_mirrors_run():
    last_stage = (ROOT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]
    [packages] = re.findall(r"apt-get install (.*)", last_stage)
    assert {"git", "git-lfs", "openssh-client", "rsync"} <= set(packages.split())


def test_nodes_on_ipv6_addresses_form_a_cluster(tmp_path, name, work):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with Cluster(tmp_path) as cluster:
        for roles in "frontend", "replica,refcas":
            http, grpc = f"[::1]:{free_port()}", f"[::1]:{free_port()}"
            [node] = cluster.add(roles, flags=["--listen", http, "--grpc-listen", grpc, "--advertise", grpc])
            node.name = grpc
        cluster.settle()
        [frontend] = cluster.having("frontend")
        tip = work.commit()
        url = f"{frontend.base}/{name}.git".replace("//", f"//anyone:{cluster.token}@")
        work.git("push", url, "main")
        assert work.git("ls-remote", url, "main").split()[0] == tip
