"""A node ends its compactor on the last message, so the compactor's log is written before that."""

import logging
import threading
from contextlib import closing, nullcontext
from unittest.mock import Mock

import pytest

from ravenna.concurrency import messages
from ravenna.errors import DataLoss
from ravenna.limits import Limits
from ravenna.runtime import ThreadPool
from ravenna.services.node import compactor_process, logs
from ravenna.services.node.compactor_config import CompactorConfig


@pytest.fixture
def lagging_log(monkeypatch):
    """The log's thread writes nothing until someone waits for it."""
    is_awaited = threading.Event()
    write_all, wait_until_written = logs._Handler.write_all, logs._Handler.wait_until_written

    def write_late(handler):
        is_awaited.wait()
        write_all(handler)

    def wait(handler):
        is_awaited.set()
        wait_until_written(handler)

    root = logging.getLogger()
    level = root.level
    monkeypatch.setattr(root, "handlers", [])
    monkeypatch.setattr(logs._Handler, "write_all", write_late)
    monkeypatch.setattr(logs._Handler, "wait_until_written", wait)
    monkeypatch.setattr(logs, "_FLUSH_SECONDS", 30)
    yield
    is_awaited.set()
    root.setLevel(level)


@pytest.mark.parametrize("last_message", [messages.Result, messages.Failure])
async def test_the_log_comes_before_the_last_message(tmp_path, monkeypatch, capfd, lagging_log, last_message):
    written_before = {}

    async def job(*_):
        logging.getLogger(__name__).warning("the last words")
        if last_message is messages.Failure:
            raise DataLoss("a pack is missing")

    def send(message):
        if isinstance(message, last_message):
            written_before[last_message] = capfd.readouterr().err

    monkeypatch.setattr(compactor_process, "_run_job", job)
    monkeypatch.setattr(compactor_process, "_membership", lambda *_: nullcontext(Mock()))
    monkeypatch.setattr(messages, "send_to_parent", send)
    config = CompactorConfig("", "", None, None, tmp_path.as_uri(), Limits(), scratch=str(tmp_path), job="gc")
    with logs.structured_logs([]) as wait_for_logs, closing(ThreadPool(2, "work")) as threads:
        await compactor_process._run(config, threads, wait_for_logs)
    assert "the last words" in written_before[last_message]
