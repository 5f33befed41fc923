"""Telling from git-lfs's messages whether an upstream lacks an object, or has only failed to send it."""

from types import SimpleNamespace

import pytest

from ravenna.mirror.forge.lfs import _failure

OID = "ab404c410d" + "e" * 54


@pytest.mark.parametrize(
    ("message", "is_missing"),
    [
        (f"[{OID}] Object does not exist: [404] Object does not exist", True),
        (f"[{OID}] Object was removed: [410] Object was removed", True),
        (f"[{OID}] Server error: http://forge.test/objects/{OID} from HTTP 500", False),
        (f"Server error: http://forge.test/missing-link.git/objects/{OID} from HTTP 500", False),
        (f"Server error: http://forge.test/objects/{OID}?expires=1704104041 from HTTP 503", False),
    ],
)
def test_words_in_a_url_do_not_make_an_object_missing(message, is_missing):
    upstream = SimpleNamespace(shown="upstream", scheme="http")
    local = SimpleNamespace(job=SimpleNamespace(upstream=upstream), upstream_error=lambda *_: "failed")
    assert _failure(local, OID, SimpleNamespace(stderr=message)).is_missing == is_missing
