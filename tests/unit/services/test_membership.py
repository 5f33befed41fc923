"""Which nodes may join an installation."""

import pytest

from ravenna.client import FailedPrecondition
from ravenna.proto import internal_pb2 as wire
from ravenna.services.cluster import frames


@pytest.mark.parametrize("storage_format", [0, 4])  # A release that writes format 2 names none.
def test_a_node_that_writes_another_storage_format_is_refused(storage_format):
    with pytest.raises(FailedPrecondition, match="run the same release on all"):
        frames.check_storage_format(wire.Batch(storage_format=storage_format))
