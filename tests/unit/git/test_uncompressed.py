"""Finding a range of a file in a zlib stream that is not compressed."""

import os
import zlib

from hypothesis import given
from hypothesis import strategies as st

from ravenna.git import uncompressed

LARGE = os.urandom(1500) * 2000


@given(st.sampled_from([1, 65534, 65535, 65536, 131070, 200_000]), st.data())
def test_any_part_of_an_uncompressed_stream_is_found(size, data):
    stream = b"".join(uncompressed.encode([content := LARGE[:size]], size))
    assert zlib.decompress(stream) == content and len(stream) == uncompressed.stream_bytes(size)
    start = data.draw(st.integers(0, size - 1))
    wanted = range(start, data.draw(st.integers(start + 1, size)))
    frames = uncompressed.frames_of(wanted, size)
    assert (
        uncompressed.decode(stream[frames.start : frames.stop], wanted, size) == content[start : wanted.stop]
    )
