"""Two restores of one blob store, of which the first stands still halfway."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from ravenna.errors import Aborted
from ravenna.limits import Limits
from ravenna.packs.store.workspace import ignore_progress
from ravenna.runtime import Runtime
from ravenna.services.node import offline
from tests.support.backed_up import MAIN, NAME, back_up
from tests.support.clouds import use_env
from tests.support.server import RAVENNA, Work, run

# What a restore reports just before it changes the repositories' blobs: of a backup, and with a lost log.
FIRST_STEPS = ("restoring repositories", "listing the blob store")


def restore(data, blob_url, report=ignore_progress):
    began_ms = int(time.time() * 1000)
    return asyncio.run(offline.run_restore(data, None, blob_url, report, False, False, began_ms))


@contextmanager
def stalled_restore(data, blob_url):
    """Start a restore that stands still for the length of the block, and give the future of its result."""
    has_stalled = threading.Event()
    may_go_on = threading.Event()

    def stall(step, *_):
        if step in FIRST_STEPS:
            has_stalled.set()
            may_go_on.wait()  # This holds up the whole event loop, as the sleep of a laptop would.

    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(restore, data, blob_url, stall)
        try:
            assert has_stalled.wait(60)
            yield outcome
        finally:
            may_go_on.set()


@pytest.mark.parametrize("kind", ["backup", "lost log"])
def test_a_restore_of_a_bucket_that_wakes_after_another_does_its_server_no_harm(
    source, minio, work, tmp_path, start_on, monkeypatch, kind
):
    source.stop()
    source.env |= minio.env
    source.start()
    bucket = minio.new_url()
    back_up(source, bucket)
    use_env(monkeypatch, minio.env)
    # Their clock stands still, as in a paused virtual machine. So a short lease is enough on any machine.
    now = time.time()
    limits = Limits().replace(backup_lease_seconds=0.1, restored_backup_guard_seconds=0)
    monkeypatch.setattr(offline, "Runtime", partial(Runtime, limits=limits, clock=lambda: now))
    if kind == "lost log":
        restore(tmp_path / "lost/data", bucket)

    with stalled_restore(tmp_path / "first/data", bucket) as first:
        steps = []
        assert restore(tmp_path / "second/data", bucket, lambda step, *_: steps.append(step)).problems == []
        assert steps[0] == "waiting up to 0.1 s for an earlier restore"
        server = start_on(tmp_path / "second", flags=["--blob", bucket], env=minio.env, compactors=1)
        tip = work.commit()
        work.git("push", server.url(NAME), "main")
        server.stop()  # It archives the push.
    with pytest.raises(Aborted, match="another has taken over the blob store"):
        first.result()

    server.start()
    assert server.refs(NAME) == {MAIN: tip}
    assert server.client.check(NAME).problems == []
    assert Work.clone(server.url(NAME), tmp_path / "clone").git("rev-parse", "HEAD") == tip


@pytest.mark.parametrize("kind", ["backup", "lost log"])
def test_a_restore_of_a_folder_keeps_it_however_long_it_stands_still(source, tmp_path, start_on, kind):
    back_up(source, tmp_path / "backup")
    source.stop()
    blob_url = ((tmp_path / "backup" if kind == "backup" else source.data) / "blobs").as_uri()

    with stalled_restore(tmp_path / "first/data", blob_url) as first:
        stores = ["--data", tmp_path / "second/data", "--blob", blob_url]
        assert (
            b"is in use by another restore" in run(*RAVENNA, "restore", "--yes", *stores, check=False).stderr
        )
    assert first.result().problems == []
    assert start_on(tmp_path / "first", flags=["--blob", blob_url]).refs(NAME) == {MAIN: source.first}


@pytest.mark.parametrize("first", ["restore", "serve"])
def test_a_second_restore_just_after_that_of_a_backup_leaves_it_its_tokens(
    source, work, tmp_path, start_on, first
):
    reader = source.new_token(NAME, write=False)
    data = tmp_path / "backup/data"
    back_up(source, data)
    if first == "restore":
        run(*RAVENNA, "restore", "--yes", "--data", data)
    else:
        start_on(tmp_path / "backup").stop()

    stores = ["--data", tmp_path / "second/data", "--blob", (data / "blobs").as_uri()]
    assert b"has just been restored" in run(*RAVENNA, "restore", "--yes", *stores, check=False).stderr
    assert source.first in work.git("ls-remote", start_on(tmp_path / "backup").url(NAME, reader))


def test_a_restore_of_the_wrong_folder_leaves_nothing_there(tmp_path):
    stores = ["--data", tmp_path / "data", "--blob", (tmp_path / "mistyped").as_uri()]
    assert b"holds no installation" in run(*RAVENNA, "restore", "--yes", *stores, check=False).stderr
    assert not [path for path in (tmp_path / "mistyped").rglob("*") if path.is_file()]
