"""`AsyncClient`: its listings, streams, watches and waits, and the examples of its manual."""

import asyncio
import random
import re
import socket
import sys
import threading

import pytest

from ravenna.client import (
    AsyncClient,
    Client,
    Conflict,
    InvalidArgument,
    LimitExceeded,
    OutcomeUnknown,
    Refused,
    Unavailable,
)
from tests.support.gated import Gated
from tests.support.server import ROOT, run


@pytest.fixture
async def client(server):
    async with AsyncClient(server.base, server.token) as made:
        yield made


async def test_many_tasks_land_at_once_with_no_thread(client, name):
    threads = set(threading.enumerate())
    await client.create_repository(name)
    await client.commit(name, "main", "base", put={"base": "1"})
    paths = [f"file{number}" for number in range(20)]
    await asyncio.gather(*(client.commit(name, "main", path, put={path: path}, land=True) for path in paths))

    assert {entry.path async for entry in await client.list_tree(name)} == {"base", *paths}
    assert set(threading.enumerate()) <= threads


async def test_a_listing_keeps_to_its_version_across_pages(client, server, name):
    await client.create_repository(name)
    for subject in "abc":
        last = await client.commit(name, "main", subject, allow_empty=True)
    log = await client.log(name, page_size=1)
    await client.commit(name, "main", "later", allow_empty=True)

    assert log.version == last.version
    for _ in range(2):
        assert [commit.subject async for commit in log] == ["c", "b", "a"]
    assert [found.name async for found in client.list_repositories(name)] == [name]


async def test_large_files_go_up_and_come_back(client, name):
    content = random.Random(1).randbytes(9 << 20)
    await client.create_repository(name)
    await client.commit(name, "main", "large", put={"large": content})

    assert await client.read_file(name, "main", "large") == content
    pieces = [piece async for piece in client.stream_file(name, "main", "large")]
    assert len(pieces) > 1 and b"".join(pieces) == content
    with pytest.raises(LimitExceeded, match="32 MiB"):
        await client.commit(name, "main", "too large", put={"large": bytes(33 << 20)})


async def test_an_upload_that_nobody_takes_times_out(name):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with AsyncClient(url, "token", timeout_seconds=0.2, retries=0) as client:
            with pytest.raises(OutcomeUnknown, match="timed out"):
                await client.commit(name, "main", "m", put={"large": bytes(30 << 20)})


async def test_a_call_with_progress_returns_its_result(client, name):
    await client.create_repository(name)
    made = await client.commit(name, "main", "m", put={"a": "1"})
    fork = await client.fork_repository(name, f"{name}-fork")
    assert (await client.resolve(fork.name, "main")).oid == made.commit


async def test_a_conflict_is_the_same_error_as_in_the_blocking_client(client, name):
    await client.create_repository(name)
    base = await client.commit(name, "main", "base", put={"a": "1\n"})
    await client.commit(name, "main", "theirs", put={"a": "2\n"})
    with pytest.raises(Conflict) as raised:
        await client.commit(name, "main", "ours", put={"a": "3\n"}, expected=base.commit, land=True)
    assert raised.value.paths == ["a"]


async def test_a_watch_loses_nothing_to_a_cancelled_wait(client, name):
    await client.create_repository(name)
    async with await client.watch(name) as events:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.05)
        made = [await client.commit(name, "main", subject, allow_empty=True) for subject in "ab"]
        assert [(await anext(events)).new for _ in made] == [result.commit for result in made]
    assert [event async for event in events] == []


async def test_closing_the_client_ends_its_watches(client, name):
    await client.create_repository(name)
    waiting = asyncio.ensure_future(anext(await client.watch(name)))
    await asyncio.sleep(0)
    await client.close()
    with pytest.raises(InvalidArgument, match="has been closed"):
        await waiting


@pytest.mark.parametrize("state", ["success", "failure"])
async def test_a_landing_waits_for_its_checks(client, server, name, state):
    gated = Gated(server, name)
    is_waiting = asyncio.Event()
    landing = asyncio.create_task(
        client.commit(name, "main", "m", put={"a": "1"}, land=True, on_progress=lambda _: is_waiting.set())
    )
    await is_waiting.wait()
    candidate = gated.candidate(1)
    await client.set_status(name, candidate.commit, "test", state, output="the output")

    if state == "success":
        assert (await landing).commit == candidate.commit
    else:
        with pytest.raises(Refused, match="the output"):
            await landing


async def test_a_watch_and_a_landing_outlast_a_restart(start_server, name):
    server = start_server()
    gated = Gated(server, name)
    is_waiting = asyncio.Event()
    async with AsyncClient(server.base, server.token) as client, await client.watch(name, "main") as events:
        event = asyncio.ensure_future(anext(events))
        options = {"put": {"a": "1"}, "land": True, "on_progress": lambda _: is_waiting.set()}
        landing = asyncio.create_task(client.commit(name, "main", "m", **options))
        await is_waiting.wait()
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(server.start)

        candidate = gated.candidate(1)
        gated.report(candidate, "success")
        assert (await landing).commit == (await event).new == candidate.commit


async def test_tls_to_a_plain_port_is_known_to_have_sent_nothing(server):
    url = server.base.replace("http:", "https:")
    with Client(url, server.token) as blocking, pytest.raises(Unavailable, match="cannot reach"):
        blocking.whoami()
    async with AsyncClient(url, server.token) as client:
        with pytest.raises(Unavailable, match="cannot reach"):
            await client.whoami()


def test_the_manuals_examples_run(server, name):
    manual = (ROOT / "docs/client.md").read_text().replace("acme/tools", name)
    examples = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token}
    done = run(sys.executable, "-X", "dev", "-c", "\n".join(examples), env=env)
    assert b"Add a.txt\n" in done.stdout and done.stdout.endswith(b"Start\n")
    assert b"Warning" not in done.stderr  # such as of a connection that was left open
