"""Retries in both clients, through a relay that loses the answers of a real server."""

import asyncio
import inspect
import json
from contextlib import AsyncExitStack

import pytest

from ravenna.client import (
    Aborted,
    AsyncClient,
    Client,
    NotFound,
    OutcomeUnknown,
    RefUpdate,
    Throttled,
    TokenSpec,
    Unavailable,
)
from tests.support.gated import Gated
from tests.support.ports import free_port
from tests.support.relay import Relay, reply


class InThread:
    """Lets a test await the calls of a blocking client, so that the relay runs meanwhile."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, method):
        def call(*arguments, **options):
            result = getattr(self._client, method)(*arguments, **options)
            return list(result) if inspect.isgenerator(result) else result

        return lambda *arguments, **options: asyncio.to_thread(call, *arguments, **options)


@pytest.fixture
async def relay(server):
    async with Relay(server.port).running() as running:
        yield running


@pytest.fixture(params=["blocking", "asyncio"])
async def connect(request, server, relay):
    """A function that makes a client of each kind, which calls through the relay."""
    async with AsyncExitStack() as stack:

        def make(port=relay.port, **options):
            url = f"http://127.0.0.1:{port}"
            if request.param == "blocking":
                return InThread(stack.enter_context(Client(url, server.token, **options)))
            client = AsyncClient(url, server.token, **options)
            stack.push_async_callback(client.close)
            return client

        yield make


@pytest.fixture
def base(server, name):
    """The first commit of the repository `name`."""
    server.client.create_repository(name)
    return server.client.commit(name, "main", "base", put={"base": "1"})


async def lose_answer(line, ask):
    await ask()
    return b""


async def cut_answer(line, ask):
    return (await ask())[:-3]


async def lose_request(line, ask):
    return b""


async def bad_gateway(line, ask):
    await ask()
    return reply(502, "<html>")


async def unavailable(line, ask):
    return reply(503, json.dumps({"code": "unavailable", "message": "busy"}), "X-Request-Id: r1\r\n")


def in_turn(*hooks):
    """Return a hook that uses each of these once, and then lets requests through."""
    remaining = list(hooks)
    return lambda line, ask: remaining.pop(0)(line, ask) if remaining else ask()


def subjects(server, name):
    return [commit.subject for commit in server.client.log(name)]


async def test_a_read_outlasts_every_passing_fault(connect, relay, name, base):
    relay.hook = in_turn(lose_answer, cut_answer, unavailable)
    assert await connect().read_file(name, "main", "base") == b"1"
    assert len(relay.requests) == 4


async def test_a_stream_is_retried_only_until_its_first_message(connect, relay, name, base):
    async def read():
        pieces = connect().stream_file(name, "main", "base")
        return await pieces if inspect.isawaitable(pieces) else [piece async for piece in pieces]

    async def lose_the_end(line, ask):
        answer = await ask()
        return answer[: answer.rindex(b"{}")]

    relay.hook = in_turn(lose_answer)
    assert await read() == [b"1"]
    relay.hook = in_turn(lose_the_end)
    with pytest.raises(OutcomeUnknown):
        await read()
    assert len(relay.requests) == 3


@pytest.mark.parametrize("fault", [lose_answer, cut_answer, bad_gateway, lose_request])
async def test_a_commit_is_made_once_and_returns_its_result(connect, relay, server, name, base, fault):
    relay.once(fault)
    result = await connect().commit(name, "main", "once", allow_empty=True)
    tip = server.client.resolve(name, "main")
    assert (result.outcome, result.commit, result.version) == ("committed", tip.oid, tip.version)
    assert subjects(server, name) == ["once", "base"]


async def test_a_retry_does_not_undo_what_came_after_the_first_try(connect, relay, server, name, base):
    async def lose_answer_and_overwrite(line, ask):
        await ask()
        server.client.commit(name, "main", "later", put={"file": "later"})
        return b""

    relay.once(lose_answer_and_overwrite)
    result = await connect().commit(name, "main", "first", put={"file": "first"})
    assert result.commit == server.client.resolve(name, "main~1").oid
    assert server.client.read_file(name, "main", "file") == b"later"


async def test_a_lost_answer_says_truly_that_nothing_changed(connect, relay, name, base):
    relay.once(lose_answer)
    result = await connect().commit(name, "main", "same", put={"base": "1"})
    assert (result.outcome, result.commit) == ("unchanged", base.commit)


async def test_a_landing_is_made_once(connect, relay, server, name, base):
    server.client.commit(name, "topic", "topic", put={"topic": "1"}, start="main")
    server.client.commit(name, "main", "other", put={"other": "1"})
    relay.once(lose_answer)
    result = await connect().land(name, "main", "topic")
    assert (result.outcome, result.commit) == ("committed", server.client.resolve(name, "main").oid)
    assert subjects(server, name) == ["topic", "other", "base"]


async def test_a_change_joins_a_merge_queue_once(connect, relay, server, name):
    gated = Gated(server, name)
    relay.once(lose_answer)
    result = await connect().commit(name, "main", "m", put={"a": "1"}, land=True, wait=False)
    assert result.outcome == "queued"
    assert [entry.id for entry in gated.queue.entries] == [result.entry_id]
    server.client.cancel_entry(name, result.entry_id)


async def test_refs_move_once_and_the_moves_are_told(connect, relay, name, base):
    relay.once(lose_answer)
    result = await connect().update_refs(name, [RefUpdate(ref="new", expected="", new="main")])
    assert [(move.ref, move.old, move.new) for move in result.moves] == [("refs/heads/new", "", base.commit)]


async def test_each_call_has_a_key_of_its_own_unless_the_caller_gives_one(connect, server, name, base):
    client = connect()
    keys = ["", "", "mine", "mine"]
    results = [await client.commit(name, "main", "m", allow_empty=True, idempotency_key=key) for key in keys]
    assert [result.outcome for result in results] == ["committed", "committed", "committed", "repeated"]
    assert subjects(server, name) == ["m", "m", "m", "base"]


async def test_a_write_with_no_key_is_not_repeated_after_a_lost_answer(connect, relay, server, name, base):
    actor = name.replace("/", "-")
    relay.hook = in_turn(unavailable, lose_answer)
    with pytest.raises(OutcomeUnknown):
        await connect().create_token(TokenSpec(name=actor, repositories=name))
    assert len(relay.requests) == 2
    assert [token.name for token in server.client.list_tokens()].count(actor) == 1


async def test_a_write_that_may_have_been_made_is_never_called_unavailable(connect, relay, name, base):
    relay.hook = in_turn(lose_answer, unavailable)
    with pytest.raises(OutcomeUnknown, match=r"may have been made.*busy") as raised:
        await connect(retries=1).commit(name, "main", "m", allow_empty=True)
    assert raised.value.request_id == "r1"


async def test_a_verdict_is_raised_as_it_is(connect, relay, name, base):
    with pytest.raises(NotFound) as raised:
        await connect().resolve(name, "missing")
    assert raised.value.request_id and len(relay.requests) == 1
    relay.once(lose_answer)
    with pytest.raises(Aborted):
        await connect().commit(name, "main", "m", allow_empty=True, expected="")


async def test_with_no_retries_a_call_is_sent_once(connect, relay, name, base):
    client = connect(retries=0)
    relay.hook = in_turn(unavailable, lose_answer)
    with pytest.raises(Unavailable):
        await client.whoami()
    with pytest.raises(OutcomeUnknown):
        await client.commit(name, "main", "m", put={"base": "1"})
    assert len(relay.requests) == 2
    assert (await client.get_repository(name)).version == base.version  # No key was recorded.


async def test_a_throttled_write_waits_its_turn(connect, server, name, base):
    server.client.set_quota(name, pushes_per_second=1)
    with pytest.raises(Throttled):
        for _ in range(50):
            server.client.commit(name, "main", "fill", allow_empty=True)
    await connect(retries=1).commit(name, "main", "patient", allow_empty=True)
    assert subjects(server, name)[0] == "patient"


async def test_a_server_that_is_down_is_named(connect):
    with pytest.raises(Unavailable, match=r"cannot reach the server at .*: Connection refused"):
        await connect(free_port(), retries=1).whoami()


async def test_a_silent_server_times_out(connect, relay):
    relay.hook = lambda line, ask: asyncio.Future()
    with pytest.raises(OutcomeUnknown, match="timed out"):
        await connect(retries=0, timeout_seconds=0.1).whoami()


async def test_a_merge_is_made_once(connect, relay, server, name, base):
    server.client.commit(name, "topic", "topic", put={"topic": "1"}, start="main")
    server.client.commit(name, "main", "other", put={"other": "1"})
    relay.once(lose_answer)
    result = await connect().merge(name, "topic", "main")
    tip = server.client.resolve(name, "topic")
    assert (result.outcome, result.commit, result.version) == ("committed", tip.oid, tip.version)


async def test_a_landing_that_deletes_its_source_survives_a_lost_answer(connect, relay, server, name, base):
    topic = server.client.commit(name, "topic", "topic", put={"topic": "1"}, start="main")
    relay.once(lose_answer)
    result = await connect().land(name, "main", "topic", delete_source=True)
    assert (result.outcome, result.commit) == ("committed", topic.commit)
    assert result.source_deleted
    assert [ref.name for ref in server.client.list_refs(name)] == ["refs/heads/main"]


async def test_a_tag_that_is_deleted_by_its_short_name_is_deleted_once(connect, relay, server, name, base):
    server.client.update_refs(name, [RefUpdate(ref="tags/v1", new="main")])
    relay.once(lose_answer)
    result = await connect().update_refs(name, [RefUpdate(ref="v1", expected=base.commit, delete=True)])
    assert [move.ref for move in result.moves] == ["refs/tags/v1"]
