"""Parsing the endpoints of etcd."""

import pytest

from ravenna.errors import InvalidArgument
from ravenna.refcas.etcd_client import EtcdAccess


@pytest.mark.parametrize("endpoints", [(), ("host",), ("unix:///socket",), ("https://me:secret@host:1",)])
def test_a_malformed_endpoint_is_refused(endpoints):
    with pytest.raises(InvalidArgument, match="HOST:PORT"):
        EtcdAccess(endpoints)
