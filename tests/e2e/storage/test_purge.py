"""`ravenna purge` erases one object from every store and cache, and keeps all other undo."""

import hashlib
import http.client
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from ravenna.client import Client, RefUpdate
from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied
from tests.support.server import RAVENNA, ROOT, Work, new_home, run, until
from tests.support.traces import traces_of


def new_secret():
    """Return a key, and the rest of a settings file. Both compress, so no pack has their plain bytes."""
    key = b"key = " + os.urandom(20).hex().encode() + b"\n"
    return key, b"".join(b"option_%s = on\n" % os.urandom(8).hex().encode() for _ in range(200))


def stored_folder(server, name):
    return server.data / "blobs/repos" / server.client.get_repository(name).id


@contextmanager
def load(nodes, name, folder):
    """Have an agent push to each node, and another clone from each, until the block ends."""
    stop = threading.Event()
    pushed = {}

    def push(number, node):
        work = Work.clone(node.url(name), folder / f"agent{number}")
        while not stop.is_set():
            tip = work.commit(
                (work.path / "settings").read_bytes() + os.urandom(4).hex().encode(), "settings"
            )
            work.git("push", "origin", f"HEAD:refs/heads/agent/{number}")
            pushed[f"refs/heads/agent/{number}".encode()] = tip

    def clone():
        for number in count():
            if stop.wait(0.1):
                return
            Work.clone(nodes[number % len(nodes)].url(name), folder / f"reader{number}")

    with ThreadPoolExecutor() as pool:
        tasks = [pool.submit(clone), *(pool.submit(push, *each) for each in enumerate(nodes))]
        try:
            until(lambda: len(pushed) == len(nodes))
            yield pushed
        finally:
            stop.set()
        for task in tasks:
            task.result()


def test_a_purge_under_load_on_two_nodes_leaves_no_trace(cluster, name, work, tmp_path):
    nodes = first, second = cluster.add("frontend,refcas,compactor,replica", "frontend,replica")
    cluster.settle()
    client, url = first.client, first.url(name)
    key, settings = new_secret()
    base = work.commit(os.urandom(2**21), "large")  # so that a clone's response is cached on disk
    work.git("push", url, "main")
    other = work.commit()
    work.git("push", url, "main:other")
    work.git("push", url, ":other")
    work.git("reset", "--hard", base)
    leak = work.commit(settings + key, "settings")
    oid = work.git("rev-parse", "main:settings")
    work.git("push", url, "main")
    client.compact(name)

    clones = (tmp_path / f"clone{number}" for number in count())
    caches = [node.data / "cache" for node in nodes]

    def is_cached_on_both():
        for node in nodes:
            Work.clone(node.url(name), next(clones))
        shared = cluster.folder.glob("blobs/repos/*/responses")
        return traces_of(oid, key, *shared) and all(traces_of(oid, key, cache) for cache in caches)

    until(is_cached_on_both, seconds=30)
    work.git("reset", "--hard", base)
    work.commit(settings, "settings")
    work.git("push", "--force", url, "main")
    before = [str(path) for path in traces_of(oid, key, cluster.folder)]
    for place in r"/repos/\w+/packs/", r"/repos/\w+/responses/", r"/cache/.*/packs/", r"/cache/.*/responses/":
        assert any(re.search(place, path) for path in before), (place, before)

    with load(nodes, name, tmp_path) as pushed:
        result = second.client.purge(name, f"{leak}:settings")
        assert (result.problems, result.purge.erased, result.purge.oid) == ([], True, oid)
        assert traces_of(oid, key, cluster.folder) == []
    assert traces_of(oid, key, cluster.folder) == []
    assert {ref: first.refs(name)[ref] for ref in pushed} == pushed
    assert client.check(name).problems == []
    assert client.undo(name, "other").moves[0].new == other
    for node in nodes:
        with pytest.raises(NotFound):
            node.client.read_file(name, leak, "settings")
        Work.clone(node.url(name), next(clones)).git("fsck", "--full")

    second.kill()
    again = client.purge(name, oid)
    assert not again.purge.erased and f"cache of node {second.address}" in again.problems[0]


def test_the_procedure_for_a_leaked_secret_runs(server, name, work, tmp_path):
    page = (ROOT / "docs/security.md").read_text()
    section = re.search(r"^## A leaked secret\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)[1]
    script = "".join(re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL))
    key, settings = new_secret()
    work.git("remote", "add", "origin", server.url(name))
    work.commit()
    work.git("push", "origin", "main")
    work.git("checkout", "-b", "agent/7/deploy")
    work.commit(settings + key, "config/prod.env")
    work.git("push", "origin", "HEAD")
    oid = work.git("rev-parse", "HEAD:config/prod.env")
    server.client.fork_repository(name, f"{name}-fork")
    assert traces_of(oid, key, stored_folder(server, name))

    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token, **new_home(tmp_path / "home")}
    done = run("bash", "-c", script.replace("acme/app", name), cwd=work.path, env=env)
    assert b"refs/heads/agent/7/deploy reaches it" in done.stdout
    assert f"blob {oid} is erased".encode() in done.stdout
    assert f"{name}-fork holds it too".encode() in done.stdout
    assert traces_of(oid, key, stored_folder(server, name)) == []
    assert "purged" in work.fails("push", "origin", "HEAD")


def test_every_ref_that_reaches_it_is_named_and_no_other(server, name, work):
    url = server.url(name)
    base = work.commit()
    leak = work.commit(b"secret", "deep/key")
    work.git("tag", "-a", "-m", "of a file", "file", "main:deep/key")
    work.git("tag", "-a", "-m", "of a tree", "tree", "main^{tree}")
    work.git("rm", "-r", "deep")
    work.commit()
    work.git("branch", "removed")
    work.git("checkout", "-B", "merged", base)
    work.git("merge", "--no-ff", "-s", "ours", leak)
    work.git("checkout", "-B", "main", base)
    work.git("update-index", "--add", "--cacheinfo", f"160000,{leak},module")
    work.git("commit", "-m", "A submodule's entry is no link")
    record = "refs/ravenna/mirror/0123/brought/heads/leak/@"
    work.git("push", url, "main", "removed", "merged", "file", "tree", f"{leak}:{record}")

    branches = ["refs/heads/merged", "refs/heads/removed", record]
    expected = {
        f"{leak}:deep/key": [*branches, "refs/tags/file", "refs/tags/tree"],
        f"{leak}:deep": [*branches, "refs/tags/tree"],
        leak: branches,
        work.git("rev-parse", "file"): ["refs/tags/file"],
    }
    for text, refs in expected.items():
        result = server.client.purge(name, text)
        assert (result.purge.refs, result.purge.erased) == (refs, False)
    done = server.cli("purge", name, leak, "--yes", check=False)
    assert done.returncode == 1 and b"mirror forget" in done.stdout and b"erased" not in done.stdout
    assert not server.client.get_repository(name).bans

    for text in "", ":deep", "main:./deep", "main:a\nb", "--all", "main@{1}":
        with pytest.raises(InvalidArgument):
            server.client.purge(name, text)
    with pytest.raises(NotFound):
        server.client.purge(name, "main:deep/key")


def test_other_undo_stays_and_what_was_dropped_says_why(start_server, cluster, name, tmp_path):
    server = start_server()
    client = server.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"a": "1"})
    clean = client.commit(name, "leak", "m", put={"a": "2"})
    leak = client.commit(name, "leak", "m", put={"key": "secret"})
    client.update_refs(name, [RefUpdate(ref="refs/heads/leak", delete=True)])

    plan = server.cli("purge", name, f"{leak.commit}:key").stdout.decode()
    assert f"{leak.commit} refs/heads/leak" in plan and "--yes" in plan
    assert client.read_file(name, leak.commit, "key") == b"secret"
    assert client.purge(name, f"{leak.commit}:key").purge.erased
    assert client.collect_garbage(name, now=True).problems == []
    with pytest.raises(FailedPrecondition, match="reached an object that has been purged"):
        client.undo(name, "leak")
    with pytest.raises(NotFound, match="reached an object that has been purged"):
        client.read_file(name, "leak", "a", version=leak.version)
    assert client.read_file(name, "main", "a", version=leak.version) == b"1"
    assert client.undo(name, "leak", to_version=clean.version).moves[0].new == clean.commit
    client.update_refs(name, [RefUpdate(ref="refs/heads/leak", delete=True)])

    client.fork_repository(name, f"{name}-fork")
    server.stop()
    run(*RAVENNA, "export", name, tmp_path / "exported", "--data", server.data)
    run("git", "fsck", "--full", cwd=tmp_path / "exported")
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    run(*RAVENNA, "restore", "--yes", "--data", server.data)
    cluster.command("move", "--data", server.data)
    moved = cluster.add()[0].client
    assert moved.collect_garbage(name, now=True).problems == []
    assert moved.check(name).problems == moved.check(f"{name}-fork").problems == []
    assert moved.read_file(name, clean.commit, "a") == b"2"


def test_a_compactor_finishes_the_purge_of_a_caller_who_has_left(start_server, name):
    server = start_server(compactors=1, limits={"lease_seconds": 1, "work_retry_seconds": 1})
    client = server.client
    key, settings = new_secret()
    client.create_repository(name)
    client.commit(name, "main", "m", put={"a": "1"})
    leak = client.commit(name, "leak", "m", put={"key": settings + key})
    client.update_refs(name, [RefUpdate(ref="refs/heads/leak", delete=True)])
    oid = client.purge(name, f"{leak.commit}:key", dry_run=True).purge.oid

    def leave_after_the_ban(progress):
        if progress.stage == "finding the tips to keep":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        client.purge(name, oid, on_progress=leave_after_the_ban)
    until(lambda: not traces_of(oid, key, server.data))
    assert client.check(name).problems == []


def test_a_change_that_waits_in_a_merge_queue_holds_it(server, name, work):
    url = server.url(name)
    work.commit()
    work.git("push", url, "main")
    server.cli("protect", name, "main", "--require", "test")
    leak = work.commit(b"secret", "key")
    work.git("push", "-o", "nowait", url, "HEAD:refs/land/main")
    result = server.client.purge(name, f"{leak}:key")
    assert any(ref.startswith("refs/ravenna/queue/") for ref in result.purge.refs)
    assert all("--cancel" in problem for problem in result.problems)


def test_a_file_of_a_sha256_repository_is_purged_by_its_id(server, name, tmp_path):
    work = Work(tmp_path / "sha256", "--object-format=sha256")
    server.cli("repo", "create", name, "--object-format", "sha256")
    work.commit(b"secret", "key")
    work.git("push", server.url(name), "main:refs/tags/leak")
    work.git("push", server.url(name), ":refs/tags/leak")
    for object_type in "blob", "":
        purged = server.client.purge(name, work.git("rev-parse", "main:key")).purge
        assert (purged.erased, purged.type) == (True, object_type)
    assert server.client.check(name).problems == []


def test_an_lfs_object_goes_with_its_pointers(server, name, work):
    url = server.url(name)
    work.use_lfs()
    kept = os.urandom(3000)
    work.commit(kept, "kept.bin")
    work.git("push", url, "main")
    secret = os.urandom(3000)
    oid = hashlib.sha256(secret).hexdigest()
    leak = work.commit(secret, "key.bin")
    work.git("push", url, "main:leak")
    assert server.client.purge(name, f"sha256:{oid}").purge.refs == ["refs/heads/leak"]

    def holders(content):
        files = filter(os.path.isfile, stored_folder(server, name).rglob("*"))
        return [path for path in files if content in path.read_bytes()]

    work.git("push", url, ":leak")
    assert holders(secret)
    for text in f"{leak}:key.bin", oid:
        purged = server.client.purge(name, text).purge
        assert (purged.erased, purged.type, purged.oid) == (True, "lfs", oid)
    assert holders(kept) and not holders(secret)
    pointer = work.git("rev-parse", "main:key.bin")
    assert traces_of(pointer, b"sha256:" + oid.encode(), stored_folder(server, name)) == []
    assert "purged" in work.fails("push", url, "main:leak")
    assert server.client.check(name).problems == []


def test_an_lfs_upload_that_waits_out_the_purge_stores_nothing(start_server, name):
    server = start_server(limits={"lfs_uploads_max": 1, "slot_wait_seconds": 100})
    server.client.create_repository(name)
    secret = os.urandom(3000)
    oid = hashlib.sha256(secret).hexdigest()

    def start_upload(content):
        """Send all of an upload but its last byte."""
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=100)
        path = f"/{name}.git/info/lfs/objects/{hashlib.sha256(content).hexdigest()}"
        headers = {"Authorization": f"Bearer {server.token}", "Content-Length": str(len(content))}
        connection.request("PUT", path, content[:-1], headers)
        return closing(connection)

    assert server.request("PUT", f"/{name}.git/info/lfs/objects/{oid}", secret).status == 200
    with start_upload(b"slow") as slow:
        server.client.get_repository(name)  # By its answer, that upload has the only slot.
        with start_upload(secret) as waiting:
            assert server.client.purge(name, f"sha256:{oid}").purge.erased
            slow.send(b"w")
            waiting.send(secret[-1:])
            assert (slow.getresponse().status, waiting.getresponse().status) == (200, 400)
    assert not list(stored_folder(server, name).glob(f"lfs/*/{oid}*"))


def test_it_needs_the_admin_and_warns_of_what_a_check_has_printed(server, name):
    client = server.client
    client.create_repository(name)
    clean = client.commit(name, "main", "m", put={"a": "1"}).commit
    leak = client.commit(name, "leak", "m", put={"key": os.urandom(20)}).commit
    client.set_status(name, leak, "test", "failure", output="the key")
    client.set_status(name, leak, "quiet", "success")
    client.set_status(name, clean, "lint", "success", output="fine")
    client.update_refs(name, [RefUpdate(ref="refs/heads/leak", delete=True)])

    for token in server.new_token(name), server.new_token(name, issuer=True):
        with closing(Client(server.base, token)) as other:
            for dry_run in True, False:
                with pytest.raises(PermissionDenied):
                    other.purge(name, f"{leak}:key", dry_run=dry_run)
    [note] = client.purge(name, f"{leak}:key").purge.notes
    assert note.startswith("1 status") and f"'test' of {leak}" in note
