"""A recall that races a push."""

import asyncio

from ravenna.access import ADMIN, Caller
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from tests.support.memory import Intercepted
from tests.support.packs import snapshot
from tests.support.site import NAME

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")
BAD = snapshot(b"bad", BASE[0])
THEIRS = snapshot(b"theirs", BAD[0])
TOKEN = pb.Token(id="0123456789abcdef", name="bad", repositories=[NAME], write=True)


async def test_a_ref_that_moves_after_the_plan_is_not_put_back(site):
    await site.push([(MAIN, None, BASE[0])], *BASE)
    await site.push([(MAIN, BASE[0], BAD[0])], *BAD, caller=Caller(TOKEN))
    refcas = Intercepted(site.refcas)
    request = wire.RecallInRequest(name=NAME, repository_id=site.id, token_id=TOKEN.id, token=TOKEN)

    async def recall():
        reports = site.new_replica(refcas).recall_api.recall_in(ADMIN, request)
        return [(step.action, step.cause) async for report in reports for step in report.steps]

    await site.change(configure=pb.Settings(recalled_tokens=[TOKEN.id]))  # So its first write is of the ref.
    with refcas.pause_once("before commit") as pause:
        recalling = asyncio.create_task(recall())
        await pause.reached()
        await site.push([(MAIN, BAD[0], THEIRS[0])], *THEIRS)
    assert await recalling == [("revert", "conflict")]
    assert await site.refs() == {MAIN: THEIRS[0].oid}
