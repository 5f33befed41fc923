"""LFS pointers, and counting the bytes of LFS objects."""

import hashlib
from unittest.mock import AsyncMock, Mock, patch

import pytest

from ravenna.access.caller import ADMIN
from ravenna.errors import LimitExceeded, Unavailable
from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.proto.api_pb2 import Repository
from ravenna.runtime import Runtime
from ravenna.services.frontend.lfs import LfsHandler
from tests.support.memory import InlineThreads, MemoryBlobs

CONTENT = b"0123456789" * 1000
OID = hashlib.sha256(CONTENT).hexdigest()


async def test_usage_is_counted_once_and_again_after_a_failure():
    now, blobs, repository = [0], MemoryBlobs(), Repository(id="a" * 32, bytes_max=25_000)
    lfs = LfsHandler(
        AsyncMock(return_value=repository),
        None,
        None,
        None,
        blobs,
        Runtime(InlineThreads(), clock=lambda: now[0]),
    )

    async def upload(content):
        pieces = [content, b""]

        async def read():
            now[0] += 1000  # The count that the upload began under is no longer trusted.
            return pieces.pop(0)

        exchange = Mock(query=b"size=%d" % len(content), body=lambda: Mock(read=read), respond=AsyncMock())
        await lfs._upload(exchange, ADMIN, "a/b", hashlib.sha256(content).hexdigest())

    with patch.object(blobs, "list", side_effect=Unavailable("down")), pytest.raises(Unavailable):
        await upload(CONTENT)
    await upload(CONTENT)
    await upload(bytes(15_000))
    with pytest.raises(LimitExceeded, match="past its quota"):
        await upload(b"x")


def test_pointers():
    text = (pointer := Pointer(OID, 7)).encode()
    assert parse_pointer(text) == parse_pointer(text.replace(b"\n", b"\r\n")) == pointer
    assert not any(map(parse_pointer, [text + b"more", b"x" + text, text.replace(b"7\n", b"-7\n"), b""]))
