"""The log of a quiet repository goes when its retention ends."""

from ravenna.refcas.archive import SEGMENTS
from tests.support.garbage import A, let_days_pass, start


def segments_naming(site, ref):
    return [key for key, data in site.blobs.blobs.items() if f"/{SEGMENTS}/" in key and ref in data]


async def test_no_segment_names_a_deleted_branch_once_its_retention_has_ended(tmp_path):
    site = await start(tmp_path)
    await let_days_pass(site, 6)
    assert segments_naming(site, A)
    await let_days_pass(site, 4)
    assert not segments_naming(site, A)
    assert await site.fsck() == []
