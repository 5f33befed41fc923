"""Workers, `ravenna compact`, `gc` and `fsck`, with a real server and stock git."""

import http.client
import itertools
import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import psutil
import pytest

from ravenna.cli.common import duration, size
from ravenna.proto import api_pb2 as api
from tests.support import packs
from tests.support.server import Work, clone_through_git, run, until

MAIN = b"refs/heads/main"
EAGER = {"segment_packs": 3, "segment_age_seconds": 0.2, "archive_interval_seconds": 0.2, "lease_seconds": 1}
EAGER |= {"sweep_grace_seconds": 0, "work_retry_seconds": 0.2, "follow_seconds": 0.1}


def push_some(server, name, count, branch=MAIN):
    tip = None
    for _ in range(count):
        new = packs.snapshot(os.urandom(500), *[tip] * bool(tip))
        assert server.push(name, [(branch, tip, new[0])], packs.pack(*new))[1] == {branch: "ok"}
        tip = new[0]
    return tip


def test_workers_merge_and_sweep_by_themselves_and_the_cache_follows(start_server, name, tmp_path):
    server = start_server(limits=EAGER, compactors=2)
    tip = push_some(server, name, 40)
    clone_through_git(server, name, tmp_path)
    until(lambda: server.client.get_repository(name).packs == len(server.stored_packs()) == 1)
    clone = clone_through_git(server, name, tmp_path)
    assert clone.git("rev-parse", "HEAD") == tip.hex
    until(lambda: len(list(server.data.glob("cache/*/packs/*.pack"))) == server.metric("ravenna_packs ") == 1)
    until(
        lambda: server.metric("ravenna_rewritten_bytes_total") and server.metric("ravenna_swept_blobs_total")
    )


def test_a_killed_worker_is_replaced_and_none_outlives_its_server(start_server, name):
    server = start_server(limits=EAGER, compactors=1, fork_children=False)
    until(server.compactors)[0].kill()
    push_some(server, name, 5)
    until(lambda: server.client.get_repository(name).packs == 1)
    assert server.metric("ravenna_worker_restarts_total") == 1
    [worker] = server.compactors()
    server.kill()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_gc_now_leaves_no_trace_of_a_deleted_branch(server, name, tmp_path, hash):
    server.client.create_repository(name, object_format=hash)
    work, secret = Work(tmp_path / "work", f"--object-format={hash}"), os.urandom(5000)
    kept = work.commit()
    work.git("tag", "-am", "m", "v1")
    work.git("push", "--tags", server.url(name), "main")
    gone = work.commit(secret)
    work.git("push", server.url(name), "main:refs/heads/secret")
    server.cli("compact", name)
    work.git("push", server.url(name), ":secret")
    folder = server.data / "blobs/repos" / server.client.get_repository(name).id

    def traces():
        stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        empty = Work(tmp_path / os.urandom(4).hex(), f"--object-format={hash}")
        fetched = run("git", "fetch", server.url(name), gone, cwd=empty.path, check=False)
        return secret[1000:1100] in stored, bytes.fromhex(gone) in stored, fetched.returncode == 0

    server.cli("gc", name, "--now")
    assert traces() == (True, True, True)
    done = server.cli("gc", name, "--retain", "0s", "--now", "--json")
    assert traces() == (False, True, False)  # The history keeps its id.
    assert b"packing what is live\n" in done.stderr and json.loads(done.stdout)["objects"] == 4
    assert server.client.get_repository(name).gc_epoch == 2
    assert Work.clone(server.url(name), tmp_path / "clone").git("rev-parse", "v1^{}") == kept
    assert b"is sound" in server.cli("fsck", name).stdout


def test_an_empty_repository_can_be_maintained_and_a_missing_one_is_named(server, name):
    for command in "compact", "gc", "fsck":
        assert b"does not exist" in server.cli(command, name, check=False).stderr
    server.client.create_repository(name)
    for call in server.client.compact, server.client.collect_garbage, server.client.check:
        result = call(name)
        assert (result.packs, result.problems) == (0, [])


def test_gc_finds_the_deltas_that_small_pushes_lacked(server, name):
    content, tip = random.Random(1).randbytes(20_000), None
    for n in range(20):
        new = packs.snapshot(content + b"%d" % n, *[tip] * bool(tip))
        server.push(name, [(MAIN, tip, new[0])], packs.pack(*new))
        tip = new[0]
    server.client.compact(name)
    result = server.client.collect_garbage(name)
    assert result.bytes < 2 * len(content) < result.bytes_before / 5


def test_a_large_uncompressed_file_stays_as_it_is(server, name):
    versions = [packs.snapshot(bytes(9 * 2**20) + b"%d" % n) for n in range(2)]
    for n, new in enumerate(versions):
        server.push(
            name, [(b"refs/heads/%d" % n, None, new[0])], packs.pack(*new[:2], packs.whole(new[2], 0))
        )
    server.client.compact(name)
    server.client.collect_garbage(name, now=True)
    stored = b"".join(path.read_bytes() for path in server.stored_packs(name))
    assert all(packs.whole(new[2], 0) in stored for new in versions)


@pytest.mark.parametrize("compressible", [True, False])
@pytest.mark.long
def test_revisions_of_a_large_file_stay_deltas(server, name, work, compressible):
    content = os.urandom(5 * 2**20).hex().encode() if compressible else os.urandom(9 * 2**20)
    for revision in range(4):
        work.commit(content + b"%d" % revision)
        work.git("push", "-q", server.url(name), "main")
        if revision == 0:
            one = server.client.get_repository(name).bytes
        if revision >= 2:
            server.client.compact(name)
            assert server.client.collect_garbage(name, retain_seconds=0, now=True).bytes < 1.2 * one
    assert not server.client.check(name).problems


def test_fsck_reports_a_thousand_long_problems(start_server, name):
    server, objects = start_server(), packs.snapshot(b"one")
    refs = [f"refs/heads/{'分' * 70}{n}".encode() for n in range(1100)]
    server.push(name, [(ref, None, objects[0]) for ref in refs], packs.pack(*objects))
    server.stored_packs()[0].unlink()
    assert len(server.client.check(name).problems) == 1000


def test_gc_clears_the_cache_of_a_repository_that_is_not_open(start_server, name, work):
    server = start_server()
    work.commit()
    work.git("push", "-q", server.url(name), "main")
    work.commit(secret := os.urandom(2**21))
    work.git("push", "-q", server.url(name), "main:secret")
    work.git("push", "-q", server.url(name), ":secret")
    server.stop()
    server.start()

    def cached():
        with suppress(FileNotFoundError):
            return [secret[:99] in path.read_bytes() for path in server.data.glob("cache/*/packs/*")]
        return [True]

    assert any(cached())
    server.client.collect_garbage(name, retain_seconds=0, now=True)
    until(lambda: not any(cached()))


def test_a_stalled_worker_is_replaced(start_server):
    server = start_server(
        limits={"keepalive_seconds": 0.5, "compactor_silence_seconds": 5}, compactors=1, fork_children=False
    )
    [stalled] = until(server.compactors)
    stalled.suspend()
    until(lambda: server.compactors() not in ([], [stalled]))


def test_accelerators_are_built_used_and_dispensable(start_server, name, tmp_path):
    server = start_server(
        limits={**EAGER, "accelerate_objects_min": 10, "accelerate_idle_seconds": 0.5}, compactors=1
    )
    tip = push_some(server, name, 10)

    def view_of_a_clone():
        clone_through_git(server, name, tmp_path).git("fsck")
        return next(iter(server.files("cache/*/scratch/*/objects/pack/multi-pack-index-*.bitmap")), None)

    view = until(view_of_a_clone).parents[2]
    assert b"OK!" in run("git", "-C", view, "rev-list", "--test-bitmap", tip.hex).stderr
    run("git", "-C", view, "commit-graph", "verify")
    assert (view / "objects/info/commit-graph").exists()
    push_some(server, name, 1, b"refs/heads/later")
    view_of_a_clone()
    [old] = server.data.glob("blobs/repos/*/accelerators/*")
    server.client.collect_garbage(name, now=True)
    [new] = server.data.glob("blobs/repos/*/accelerators/*")
    assert new != old
    new.write_bytes(b"junk")
    view_of_a_clone()
    assert "nothing is lost" in server.client.check(name).problems[0]


def test_a_corrupt_pack_is_named_by_every_command_and_never_served(start_server, name, work):
    server = start_server()
    push_some(server, name, 3)
    server.stop()
    damaged = server.stored_packs()[0]
    damaged.write_bytes(junk := damaged.read_bytes().replace(b"PACK\0\0\0\2", b"PACK\0\0\0\3"))
    server.start()
    for command in ["fsck"], ["compact"], ["gc", "--retain", "0s", "--now"]:
        done = server.cli(command[0], name, *command[1:], check=False)
        assert done.returncode == 1 and f"{damaged.name} is corrupt" in done.stderr.decode().splitlines()[-1]
    assert f"{damaged.name} is corrupt" in work.fails("fetch", server.url(name))
    assert damaged.read_bytes() == junk


@pytest.mark.parametrize("retain", [3600, 0])
@pytest.mark.long
def test_collections_run_back_to_back_under_every_kind_of_request(start_server, name, tmp_path, retain):
    server, stop = start_server(limits=EAGER, compactors=1), threading.Event()
    push_some(server, name, 1)

    collections = []

    def turns(step_seconds):
        """Yield until the test ends: with no pause as a collection starts, and ever more slowly during it.

        At full speed, clients on a busy machine grow the repository faster than it can be collected.
        """
        while not stop.is_set():
            finished = len(collections)
            for turn in itertools.count():
                if stop.wait(turn * step_seconds) or len(collections) != finished:
                    break
                yield

    def pusher(number):
        rng, ref, tip, made = random.Random(number), b"refs/heads/%d" % number, None, []
        for _ in turns(0.001):
            action = rng.choice(["forward", "force", "delete", "revive"]) if tip else "force"
            parents = [tip] if action == "forward" else rng.sample(made, min(len(made), rng.randrange(2)))
            objects = packs.snapshot(rng.randbytes(50), *parents) if action in ("forward", "force") else []
            new = rng.choice(made[-30:]) if action == "revive" else next(iter(objects), None)
            verdict = server.push(name, [(ref, tip, new)], packs.pack(*objects))[1][ref]
            assert verdict == "ok" or (not retain and verdict.startswith("missing necessary objects")), (
                verdict
            )
            if verdict == "ok":
                tip, made = new, made + objects[:1]
        return ref, tip and tip.hex

    def cloner():
        for _ in turns(0.02):
            folder = tmp_path / os.urandom(4).hex()
            done = run("git", "clone", "-q", "--mirror", server.url(name), folder, check=False)
            assert done.returncode == 0 or (not retain and b"not our ref" in done.stderr), done.stderr

    with ThreadPoolExecutor(4) as pool:
        pushers, cloning = [pool.submit(pusher, number) for number in range(3)], pool.submit(cloner)
        try:
            for _ in range(int(os.environ.get("COLLECTIONS", 5))):
                collections.append(server.client.collect_garbage(name, retain_seconds=retain, now=True))
            assert not server.client.check(name).problems
        finally:
            stop.set()
    cloning.result()
    refs = server.refs(name)
    assert all(refs.get(ref) == tip for ref, tip in (done.result() for done in pushers))
    assert not server.client.check(name).problems
    Work.clone(server.url(name), tmp_path / "last", "--mirror").git("fsck", "--strict")


def test_a_clone_in_progress_outlives_its_packs(server, name, tmp_path):
    big = packs.snapshot(os.urandom(30 * 2**20))
    server.push(name, [(MAIN, None, big[0])], packs.pack(*big[:2], packs.whole(big[2], 0)))
    request = packs.pkt(b"want %s" % big[0].hex.encode()) + b"0000" + packs.pkt(b"done")
    [before] = server.stored_packs(name)
    with server.begin_post(name, len(request), request, "git-upload-pack") as reader:
        response = http.client.HTTPResponse(reader)
        response.begin()
        server.client.collect_garbage(name, now=True)
        assert not before.exists()
        run(
            "git",
            "index-pack",
            "--stdin",
            "--strict",
            cwd=Work(tmp_path / "w").path,
            stdin=response.read()[8:],
        )


def test_maintenance_is_served_as_plain_json_and_as_a_grpc_stream(server, name):
    push_some(server, name, 2)
    headers = {"Content-Type": "application/json"}
    for its_name, status in (name, 200), ("no/such", 404):
        response = server.request(
            "POST", "/ravenna.v1.Maintenance/Check", json.dumps({"name": its_name}), headers
        )
        assert response.status == status
        assert status != 200 or json.loads(response.body)["result"]["objects"] == "6"
    with server.grpc() as channel:
        call = channel.unary_stream(
            "/ravenna.v1.Maintenance/Compact", response_deserializer=api.Progress.FromString
        )
        request = api.CompactRequest(name=name).SerializeToString()
        updates = list(call(request, metadata=[("authorization", f"Bearer {server.token}")]))
        assert (len(updates) > 2, updates[-1].result.packs) == (True, 1)
        with pytest.raises(grpc.RpcError) as failure:
            list(call(request))
        assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_retention_is_set_for_each_repository(server, name):
    assert server.client.create_repository(name).retain_seconds == 7 * 86400
    assert (
        json.loads(server.cli("repo", "set-retention", name, "1h30m", "--json").stdout)["retain_seconds"]
        == 5400
    )
    for bad, cause in ("7", "not a duration"), ("1x", "not a duration"), ("99999d", "over the limit"):
        assert cause in server.cli("gc", name, "--retain", bad, check=False).stderr.decode()
    assert [duration(text) for text in ("0", "0s", " 1.5 H ", "2w")] == [0, 0, 5400, 14 * 86400]
    assert [size(text) for text in ("20GiB", "1 gb", "5m")] == [20 * 2**30, 10**9, 5 * 2**20]
