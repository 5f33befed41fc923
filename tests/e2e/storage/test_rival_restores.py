"""Two restores of one blob store, of which the first stands still until the second's server has run."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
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

TERM_SECONDS = 0.1


def restore(data, blob_url, report=ignore_progress):
    return asyncio.run(offline.run_restore(data, None, blob_url, report, skip_damaged=False, roll_back=False))


@pytest.mark.parametrize(
    ("kind", "stalled_step"), [("lost log", "listing the blob store"), ("backup", "restoring repositories")]
)
def test_a_restore_that_wakes_after_another_does_its_server_no_harm(
    source, minio, work, tmp_path, start_on, monkeypatch, kind, stalled_step
):
    source.stop()
    blob_url = (source.data / "blobs").as_uri()
    if kind == "backup":
        blob_url = minio.new_url()
        source.env |= minio.env
        source.start()
        back_up(source, blob_url)
    use_env(monkeypatch, minio.env)
    # The restores' time passes only when the test says so, which lets the lease be short on any machine.
    now = time.time()
    limits = Limits().replace(backup_lease_seconds=TERM_SECONDS)
    monkeypatch.setattr(offline, "Runtime", partial(Runtime, limits=limits, clock=lambda: now))
    has_stalled = threading.Event()
    may_go_on = threading.Event()

    def stall(step, *_):
        if step == stalled_step:
            has_stalled.set()
            may_go_on.wait()  # This holds up the whole event loop, as the sleep of a laptop would.

    with ThreadPoolExecutor() as threads:
        first = threads.submit(restore, tmp_path / "first/data", blob_url, stall)
        try:
            assert has_stalled.wait(60)
            now += TERM_SECONDS
            assert restore(tmp_path / "second/data", blob_url).problems == []
            server = start_on(tmp_path / "second", flags=["--blob", blob_url], env=minio.env, compactors=1)
            tip = work.commit()
            work.git("push", server.url(NAME), "main")
            server.stop()  # It archives the push.
        finally:
            may_go_on.set()
        with pytest.raises(Aborted, match="another has taken over the blob store"):
            first.result()

    server.start()
    assert server.refs(NAME) == {MAIN: tip}
    assert server.client.check(NAME).problems == []
    assert Work.clone(server.url(NAME), tmp_path / "clone").git("rev-parse", "HEAD") == tip


def test_a_restore_of_the_wrong_folder_leaves_no_lease_there(tmp_path):
    stores = ["--data", tmp_path / "data", "--blob", (tmp_path / "mistyped").as_uri()]
    assert b"holds no installation" in run(*RAVENNA, "restore", "--yes", *stores, check=False).stderr
    assert not [path for path in (tmp_path / "mistyped").rglob("*") if path.is_file()]
