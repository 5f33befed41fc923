"""The count of a repository's LFS bytes, which the checks of its quota share."""

import pytest

from ravenna.errors import Unavailable
from ravenna.proto.api_pb2 import Repository
from ravenna.services.frontend.lfs import LfsHandler


async def test_a_count_that_failed_is_made_once_more_and_then_shared(site):
    listings = []

    class FlakyBlobs:
        async def list(self, prefix):
            listings.append(prefix)
            if len(listings) == 1:
                raise Unavailable("the blob store is down")
            async for blob in site.blobs.list(prefix):
                yield blob

    lfs = LfsHandler(None, None, None, site.refcas, FlakyBlobs(), site.runtime)
    repository = Repository(id="0" * 32)
    with pytest.raises(Unavailable):
        await lfs._usage_of(repository)

    assert await lfs._usage_of(repository) is await lfs._usage_of(repository)
    assert len(listings) == 2
