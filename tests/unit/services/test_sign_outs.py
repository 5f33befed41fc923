"""A session that was ended never comes back, though the record of sign-outs is bounded."""

from ravenna.access.sign_outs import SignOuts
from ravenna.runtime import Runtime
from tests.support.memory import InlineThreads
from tests.unit.services.test_receipts import Catalog


async def test_a_session_stays_ended_until_it_would_have_expired():
    now = [0.0]
    catalog = Catalog()
    sign_outs = SignOuts(catalog, Runtime(InlineThreads(), clock=lambda: now[0]))
    times_ms = range(1000, 301_000, 1000)
    for expires_ms in times_ms:
        await sign_outs.end("", expires_ms)
    assert sum(map(len, catalog.values())) < 600

    now[0] = 299
    await sign_outs.sweep()
    assert all([await sign_outs.has_ended("", expires_ms) for expires_ms in times_ms])
    assert not await sign_outs.has_ended("", 299_500)
    assert not await sign_outs.has_ended("another", 300_000)
    now[0] = 300
    await sign_outs.sweep()
    assert not catalog
