"""`gc --now` that races a push which uses the garbage as a delta base."""

import pytest

from tests.support import garbage, packs
from tests.support.garbage import BASE, OLDER, B


@pytest.mark.parametrize("times", [1, 3])
async def test_garbage_that_a_push_uses_as_a_base_meanwhile_goes_or_is_named(tmp_path, times):
    site = await garbage.start(tmp_path)
    base = OLDER[2]
    pushed = []

    async def push_a_delta_on_it():
        new = packs.snapshot(base.data + b"%d" % len(pushed))
        delta = packs.ref_delta(base, packs.delta(base.data, new[2].data))
        assert await site.push([(B + b"%d" % len(pushed), None, new[0])], *new[:2], delta) == {
            B + b"%d" % len(pushed): "ok"
        }
        pushed.append(new)

    commit = site.refcas.inner.commit

    async def push_before_condemning(repository_id, its):
        if its.transactions[0].HasField("condemn") and len(pushed) < times:
            await push_a_delta_on_it()
        return await commit(repository_id, its)

    site.refcas.commit = push_before_condemning
    problems = await garbage.gc(site)
    if times == 1:
        assert (problems, await site.objects()) == ([], garbage.oids(BASE, *pushed))
    else:
        assert [base.hex in problem for problem in problems] == [True]
    assert await site.fsck() == []
