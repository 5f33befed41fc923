"""What keeps one run of a restore or a move from spoiling the work of another."""

import pytest

from ravenna.errors import Aborted, FailedPrecondition
from ravenna.proto import records_pb2 as pb
from ravenna.recovery import adoption
from ravenna.recovery.restore import refuse_duplicate
from ravenna.refcas.logstore import Head
from tests.support.site import Site

MINUTE_MS = 60_000


async def test_only_the_run_that_began_last_can_write_to_the_log(tmp_path):
    site = Site(tmp_path)
    origin = pb.Installation(id="origin")
    first = await adoption.begin(site.log, "restore", origin, site.runtime)
    second = await adoption.begin(site.log, "restore", origin, site.runtime)
    await second.set_head("taken", 5, b"the second's mark")
    catalog = dict(site.log.catalog)

    writes = [first.set_key("key", b""), first.set_head("new", 5, b""), first.set_head("taken", 5, b"")]
    for write in *writes, first.finish():
        with pytest.raises(Aborted, match="another restore has taken over the log"):
            await write
    assert site.log.catalog == catalog
    assert site.log.heads == {"taken": Head(5, 5, b"the second's mark")}
    await second.finish()


@pytest.mark.parametrize("now_ms", [0, 1000 * MINUTE_MS], ids=["at once", "after a long stall"])
def test_a_restore_that_began_too_early_is_refused(now_ms):
    with pytest.raises(FailedPrecondition, match="try again after 1970-01-01T00:01:00Z"):
        refuse_duplicate(pb.Installation(refuses_restores_until_ms=MINUTE_MS), began_ms=0, now_ms=now_ms)


@pytest.mark.parametrize(
    "until_ms", [0, MINUTE_MS, 60 * MINUTE_MS], ids=["never restored", "just over", "by a wrong clock"]
)
def test_any_other_restore_may_go_on(until_ms):
    found = pb.Installation(refuses_restores_until_ms=until_ms)
    assert refuse_duplicate(found, began_ms=MINUTE_MS, now_ms=MINUTE_MS) is None
