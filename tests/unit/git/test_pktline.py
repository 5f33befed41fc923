"""Git's pkt-line framing, and the parsers of requests that are built on it."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import pktline, upload
from ravenna.git.hashes import SHA1
from ravenna.git.pktline import Band, Marker, Reader
from ravenna.git.receive import PushParser, parse_usual_push
from ravenna.limits import Limits

lines = st.lists(st.binary(max_size=40) | st.sampled_from([*Marker, bytes(65516)]), max_size=8)
noise = st.lists(
    st.binary(max_size=6)
    | st.sampled_from([b"0000", b"0001", b"0004", b"0014command=ls-refs\n", b"0009peel\n", b"000dpush-cert"])
    | st.just(b"006d" + b"0" * 40 + b" " + b"1" * 40 + b" refs/heads/a\0push-options")
).map(b"".join)


def wire(items):
    return b"".join(
        b"%04x" % i.value if isinstance(i, Marker) else b"%04x%s" % (len(i) + 4, i) for i in items
    )


@given(lines, st.data())
def test_lines_come_out_the_same_however_the_stream_is_cut(items, data):
    stream = wire(items)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=10)))
    reader, read = Reader(), []
    for start, end in pairwise([0, *cuts, len(stream)]):
        reader.feed(stream[start:end])
        while (line := reader.next()) is not None:
            read.append(line)
        assert len(reader.rest()) < pktline.LINE_BYTES_MAX
    assert (read, reader.rest()) == (items, b"")


@given(noise)
def test_any_bytes_are_either_refused_or_read_without_loss(stream):
    try:
        items = list(pktline.split(stream))
    except InvalidArgument as error:
        assert "protocol error" in str(error)
    else:
        assert wire(items).lower() == stream.lower()


@given(noise)
def test_the_request_parsers_fail_only_with_a_printable_reason(stream):
    for parse in PushParser(Limits()).feed, upload.parse_list_refs, lambda s: upload.v2_command(s, SHA1):
        try:
            parse(stream)
        except (InvalidArgument, LimitExceeded) as error:
            assert str(error).isprintable()


@pytest.mark.parametrize("length", [b"0003", b"fff1", b"-004", b"+008", b" 008", b"0x08", b"0_08", b"00g0"])
def test_a_bad_length_is_refused(length):
    with pytest.raises(InvalidArgument):
        Reader(length + b"data").next()


@given(st.sampled_from([0, 1, 65514, 65515, 65516, 200_000]))
def test_sideband_splits_data_into_legal_lines(size):
    payloads = list(pktline.split(pktline.sideband(Band.DATA, b"x" * size)))
    assert all(payload[0] == 1 for payload in payloads)
    assert b"".join(payload[1:] for payload in payloads) == b"x" * size


@given(
    st.sampled_from([b"0" * 40, b"1" * 40, b"a" * 64, b"A" * 40, b"12"]),
    st.sampled_from([b"0" * 40, b"2" * 40, b"b" * 64]),
    st.binary(max_size=8) | st.sampled_from([b"refs/heads/a", b"a b\n"]),
    st.sampled_from([b"", b"\0", b"\0 report-status\n", b"\0object-format=sha256 atomic", b"\0push-options"]),
    st.sampled_from([b"0000", b"0000PACK", b"00000000", b"000", b"0001"]),
)
def test_the_quick_way_to_parse_a_push_agrees_with_the_general_one(old, new, name, capabilities, rest):
    data = pktline.encode(b"%s %s %s%s" % (old, new, name, capabilities)) + rest
    if quick := parse_usual_push(data):
        request, pack = PushParser(Limits()).feed(data)
        assert quick == (replace(request, commands=(*request.commands,), options=(*request.options,)), pack)
