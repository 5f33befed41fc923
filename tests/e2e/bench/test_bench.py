"""`ravenna bench`. Nothing here is timed."""

import json
import subprocess
from contextlib import closing

import psutil
import pytest

from ravenna.bench import packs, verify
from ravenna.bench.agents import Claims
from tests.support.forge import Forge
from tests.support.server import RAVENNA, has_ended, run, until

BRIEFLY = ("--seconds", "0.3", "--clients", "2")


def bench(*flags, check=True):
    return run(*RAVENNA, "bench", *flags, check=check)


@pytest.mark.long
def test_with_no_url_it_runs_every_workload_on_a_server_of_its_own(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    result = json.loads(
        bench(
            "--seconds", "1", "--clients", "2", "--json", "--scratch", scratch, "--plot", tmp_path / "p.svg"
        ).stdout
    )
    assert len(result["workloads"]) == 14 and result["lost"] == 0
    assert all(row["operations"] and not row["errors"] for row in result["workloads"])
    assert not list(scratch.iterdir()) and "<svg" in (tmp_path / "p.svg").read_text()


def test_several_processes_with_tokens_and_a_count(server, name, tmp_path):
    tokens = [server.new_token(name, f"refs/heads/agent/{n:05d}") for n in range(3)]
    (file := tmp_path / "tokens").write_text("\r\n".join(tokens), "utf-8-sig")
    flags = "-w", "push", "--clients", "3", "--pushes", "4", "--processes", "2", "--tokens", file
    assert b"Verified" in bench(server.url(name), *flags).stdout
    actors = [event.actor for event in server.client.history(name)]
    assert (len(actors), len(set(actors))) == (13, 4)
    again = bench(server.url(name), *flags, check=False)
    assert b"not empty" in again.stderr and server.token.encode() not in again.stderr


@pytest.mark.long
def test_real_git_clients(server, name):
    rows = json.loads(bench(server.url(name), "--git", *BRIEFLY, "--json").stdout)["workloads"]
    assert len(rows) == 13 and all(row["operations"] for row in rows)


def test_stock_git_takes_all_but_landings(tmp_path):
    with closing(Forge(tmp_path)) as forge:
        output = bench(forge.url, *BRIEFLY, "-w", "push", "-w", "contend", "-w", "land", "-w", "mix").stdout
        assert b"only Ravenna takes landings" in output and b"Verified" in output


@pytest.mark.parametrize("share", [1, 0.1])
def test_a_loss_is_noticed(server, name, tmp_path, share):
    server.post(name, packs.base().request)
    tips = {packs.MAIN: {packs.base().commit}, "refs/heads/gone": {"1" * 40}, "refs/heads/never": {""}}
    claims = Claims(tips, {packs.MAIN: ["change 0", "not there"]})
    assert verify.count_lost(server.url(name), claims, tmp_path / "check", share) == 2


def test_a_password_with_a_slash_is_not_shown():
    refused = bench("http://127.0.0.1:1/hush@127.0.0.1:1/a/b.git", check=False)
    assert b"%2F" in refused.stderr and b"hush" not in refused.stderr


def test_a_signal_ends_the_generators_and_the_server():
    command = [*RAVENNA, "bench", "-w", "poll", "--seconds", "3600", "--processes", "2", "--clients", "2"]
    with psutil.Popen(command, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"running") for line in process.stderr)
        children = process.children()
        process.terminate()
        assert process.wait(60) == 143
    until(lambda: all(map(has_ended, children)))
