"""Each alert rule fires when its fault is caused on a real server, and not before.

Prometheus's own `promtool` evaluates the rules. They look at minutes of samples, which a test cannot wait
for. So the server is scraped just before and after a fault, and the series go on as they went between those
two scrapes: as if the fault had lasted, or had kept coming back, for some hours.
"""

import http.client
import resource
import shutil
import socket
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.large_file import flip
from tests.support.programs import program
from tests.support.server import ROOT, run, until

RULES_FILE = ROOT / "deploy/monitoring/alerts.yaml"
[GROUP] = yaml.safe_load(RULES_FILE.read_text())["groups"]
STEP_SECONDS = 60
STEPS = 150
SMALL_DISK_MIB = 48


class Scrape(NamedTuple):
    """What Prometheus would store from one scrape."""

    seconds: float
    values: dict  # by series
    gauges: set  # the series that are not cumulative


def scrape(server):
    """Read a server's metrics, and label them as Prometheus does."""
    up = 'up{job="ravenna",instance="node"}'
    try:
        text = server.request("GET", "/metrics").body.decode()
    except (OSError, http.client.HTTPException):
        return Scrape(time.monotonic(), {up: 0}, {up})
    found = Scrape(time.monotonic(), {up: 1}, {up})
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = {"exported_job" if key == "job" else key: value for key, value in sample.labels.items()}
            labels |= {"job": "ravenna", "instance": "node"}
            series = sample.name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
            found.values[series] = sample.value
            if family.type == "gauge":
                found.gauges.add(series)
    return found


def assert_alert(alert, fires, before, after, folder):
    """Have promtool say whether an alert fires, if things go on as they went between two scrapes."""
    series = []
    for name, value in after.values.items():
        if name in after.gauges:
            values = f"{value:f}+0x{STEPS}"
        else:
            earlier = before.values.get(name, 0)
            increase = value - earlier if value >= earlier else value  # A restart resets a counter.
            per_second = increase / (after.seconds - before.seconds)
            values = f"0+{per_second * STEP_SECONDS:f}x{STEPS}"
        series.append({"series": name, "values": values})
    query = {
        "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) > bool 0',
        "eval_time": f"{STEPS * STEP_SECONDS}s",
        "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
    }
    test = {"interval": f"{STEP_SECONDS}s", "input_series": series, "promql_expr_test": [query]}
    path = folder / "rules-test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    done = run(program("promtool"), "test", "rules", path, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def push(server, name, work):
    work.commit()
    work.git("push", "-q", server.url(name), "main")


# The faults. Each is undone when `cleanup` ends.


def stop_the_server(server, name, work, cleanup):
    server.kill()


def damage_a_pack(server, name, work, cleanup):
    flip(server.stored_packs(name)[0], 20)
    assert server.cli("fsck", name, check=False).returncode


def start_without_a_pack(server, name, work, cleanup):
    server.stop()
    server.stored_packs()[0].unlink()
    server.start()


def fill_the_disk(server, name, work, cleanup):
    """The server's data folder is a small file system, which `small_disk` has mounted."""
    with suppress(OSError), (server.data / "filler").open("wb", buffering=0) as filler:
        cleanup.callback((server.data / "filler").unlink)
        for _ in range(SMALL_DISK_MIB):
            filler.write(bytes(2**20))
    until(lambda: b"the disk is full" in server.request("GET", "/readyz").body)


def block_the_archive(server, name, work, cleanup):
    directory = server.data / "blobs/repos" / server.client.get_repository(name).id / "log"
    until(lambda: any(directory.glob("*")))
    aside = directory.rename(server.folder / "log")
    directory.touch()  # Nothing can be stored under a file.
    cleanup.callback(aside.rename, directory)
    cleanup.callback(directory.unlink)
    push(server, name, work)
    until(lambda: server.metric("ravenna_background_failures_total") >= 3)


def lose_the_packs(server, name, work, cleanup):
    for pack in server.stored_packs(name):
        pack.unlink()
    shutil.rmtree(server.data / "cache")
    assert server.request("GET", f"/{name}/raw/main/file").status == 500


def fail_a_merge(server, name, work, cleanup):
    """Returns the time that its failures take up, once a compactor has backed off to one try an hour."""
    flip(server.stored_packs(name)[0], 20)
    push(server, name, work)
    return 3600 * until(lambda: server.metric("ravenna_background_failures_total"))


def kill_the_compactor(server, name, work, cleanup):
    until(server.compactors)[0].kill()
    until(lambda: server.metric("ravenna_worker_restarts_total"))


def push_with_no_compactor(server, name, work, cleanup):
    for _ in range(3):
        push(server, name, work)


def stall_the_blob_store(server, name, work, cleanup):
    work.commit()
    server.arm("pause before upload")
    pusher = psutil.Popen(["git", "push", "-q", server.url(name), "main"], cwd=work.path, env=server.env)
    server.wait_until_paused()
    time.sleep(2.6)  # This is the fault, and orders nothing.
    server.resume()
    assert pusher.wait() == 0


def use_up_the_descriptors(server, name, work, cleanup):
    process = psutil.Process(server.process.pid)
    for _ in range(40):
        cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port)))
    scrape(server)  # By now it has accepted them all.
    soft, hard = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 8, hard))
    cleanup.callback(process.rlimit, resource.RLIMIT_NOFILE, (soft, hard))


def keep_the_core_busy(server, name, work, cleanup):
    """Returns the CPU time that it has cost, since on a busy machine no process gets a whole core."""
    process = psutil.Process(server.process.pid)
    start_seconds = sum(process.cpu_times()[:2])
    while (used_seconds := sum(process.cpu_times()[:2]) - start_seconds) < 0.3:
        server.request("GET", "/metrics")
    return used_seconds


ARCHIVING = {"limits": {"archive_interval_seconds": 0.05}}
# For each alert, its fault and the options of the server.
FAULTS = {
    "RavennaDown": (stop_the_server, {}),
    "RavennaDamagedPack": (damage_a_pack, {}),
    "RavennaRepositoryNotWhole": (start_without_a_pack, {}),
    "RavennaDiskFull": (fill_the_disk, {"limits": {"disk_check_seconds": 0.05}}),
    "RavennaArchiveFails": (block_the_archive, ARCHIVING),
    "RavennaRequestsFail": (lose_the_packs, {"limits": {"recent_packs_bytes_max": 0}}),
    "RavennaBackgroundWorkFails": (block_the_archive, ARCHIVING),
    "RavennaCompactionFails": (fail_a_merge, {"compactors": 1, "limits": {"segment_packs": 2}}),
    "RavennaWorkersRestart": (kill_the_compactor, {"compactors": 1}),
    "RavennaCompactionBehind": (
        push_with_no_compactor,
        {"limits": {"throttle_packs": 1, "throttle_seconds_per_pack": 0.4}},
    ),
    "RavennaPushesSlow": (stall_the_blob_store, {"limits": {}}),
    "RavennaCoreFull": (keep_the_core_busy, {}),
    "RavennaFilesRunOut": (use_up_the_descriptors, {}),
}


@pytest.fixture
def small_disk(alert, tmp_path):
    """For the fault that fills it, put the first server's data folder on a file system of its own."""
    if FAULTS[alert][0] is not fill_the_disk:
        yield
        return
    data = tmp_path / "server0/data"
    data.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={SMALL_DISK_MIB}m", "tmpfs", data]
    if not shutil.which("mount") or run(*mount, check=False).returncode:
        pytest.skip("this user may not mount a file system")
    yield
    run("umount", "--lazy", data)


@pytest.mark.parametrize("alert", [rule["alert"] for rule in GROUP["rules"]])
def test_an_alert_fires_for_its_fault(small_disk, start_server, name, work, tmp_path, alert):
    cause, options = FAULTS[alert]
    server = start_server(**options)
    first = scrape(server)
    push(server, name, work)
    sound = scrape(server)
    # One push a minute, on a sound server.
    assert_alert(alert, False, first, sound._replace(seconds=first.seconds + STEP_SECONDS), tmp_path)

    with ExitStack() as cleanup:
        before = scrape(server)
        seconds = cause(server, name, work, cleanup)
        after = scrape(server)
    if seconds:
        after = after._replace(seconds=before.seconds + seconds)
    assert_alert(alert, True, before, after, tmp_path)
