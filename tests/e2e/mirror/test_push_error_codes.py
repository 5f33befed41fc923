"""A sync decides what to do about a refused push by the error codes in the report, and not by its words."""

import os
from contextlib import closing

import pytest

from ravenna.errors import (
    Aborted,
    FailedPrecondition,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Unavailable,
)
from ravenna.git import pktline, receive
from ravenna.git.hashes import BLOB, SHA1
from ravenna.git.receive import Capabilities, Command, ErrorCode, PushRequest
from ravenna.mirror.destination import (
    BadObject,
    Destination,
    PackTooLarge,
    Refusal,
    pack_of_blob,
    read_report,
)

FIRST = b"refs/tags/first"
SECOND = b"refs/tags/second"


@pytest.fixture
def destination(server, name):
    server.client.create_repository(name)
    with closing(Destination(server.base, server.token, name)) as made:
        yield made


def new_blob(*refs, size_bytes=10):
    """The arguments of a push that creates the refs, all at one new blob."""
    content = os.urandom(size_bytes)
    commands = [Command(ref, b"", SHA1.oid(BLOB, content)) for ref in refs]
    return commands, SHA1, pack_of_blob(content, SHA1)


def report_of(reason, code, of_the_pack=False):
    """A report that refuses one ref in any words."""
    capabilities = Capabilities(sideband=True, wants_report=True)
    request = PushRequest([Command(FIRST, b"", b"")], capabilities, (), False)
    codes = {FIRST: code} if code else None
    if of_the_pack:
        return receive.encode_report(request, {FIRST: reason}, reason, codes, code)
    return receive.encode_report(request, {FIRST: reason}, codes=codes)


def test_a_ref_that_has_moved_aborts_the_push(destination):
    destination.push(*new_blob(FIRST))
    with pytest.raises(Aborted, match="refs/tags/first was moved meanwhile"):
        destination.try_push(*new_blob(SECOND, FIRST))


def test_a_rate_limit_is_temporary(server, name, destination):
    server.client.set_quota(name, pushes_per_second=1)
    with pytest.raises(Unavailable, match="pushes a second"):
        for number in range(50):
            destination.push(*new_blob(b"refs/tags/%d" % number))


def test_a_pack_over_the_tokens_quota_may_be_split(server, name, destination):
    token = server.new_token(name, push_bytes_max=1000)
    with closing(Destination(server.base, token, name)) as limited, pytest.raises(PackTooLarge):
        limited.push(*new_blob(FIRST, size_bytes=5000))


def test_a_pack_over_a_limit_of_the_server_may_be_split(start_server, name):
    server = start_server(limits={"pack_bytes_max": 2 * 2**20})
    with closing(Destination(server.base, server.token, name)) as destination, pytest.raises(PackTooLarge):
        destination.push(*new_blob(FIRST, size_bytes=3 * 2**20))


def test_a_full_repository_is_final(server, name, destination):
    server.client.set_quota(name, bytes_max=1000)
    with pytest.raises(FailedPrecondition, match=r"the server refuses it: .* past its quota"):
        destination.push(*new_blob(FIRST, size_bytes=5000))


def test_a_corrupt_pack_is_a_bad_object(destination):
    commands, format, [pack] = new_blob(FIRST)
    with pytest.raises(BadObject, match="the server refuses it"):
        destination.push(commands, format, [pack[:-20] + bytes(20)])


def test_only_the_ref_at_fault_is_returned(server, name, destination):
    token = server.new_token(name, FIRST.decode())
    with closing(Destination(server.base, token, name)) as scoped:
        refusals = scoped.try_push(*new_blob(FIRST, SECOND))
        assert {ref: refusal.code for ref, refusal in refusals.items()} == {SECOND: ErrorCode.DENIED}
        with pytest.raises(PermissionDenied):
            scoped.push(*new_blob(FIRST, SECOND))
    assert not destination.refs([b"refs/*"])


def test_a_quota_of_refs_has_its_own_code(server, name, destination):
    server.client.set_quota(name, refs_max=1)
    [refusal] = destination.try_push(*new_blob(FIRST, SECOND)).values()
    assert refusal.code is ErrorCode.REF_QUOTA


def test_a_client_that_does_not_ask_gets_no_codes(server, name, destination):
    command = b"%s %s %s\0report-status atomic" % (b"1" * 40, b"0" * 40, FIRST)
    body = server.post(name, pktline.encode(command) + pktline.FLUSH).body
    assert b"ng refs/tags/first" in body
    assert receive.ERROR_CODE not in body


@pytest.mark.parametrize(
    ("code", "of_the_pack", "error_type"),
    [
        (ErrorCode.TEMPORARY, False, Unavailable),
        (ErrorCode.TEMPORARY, True, Unavailable),
        (ErrorCode.MOVED, False, Aborted),
        (ErrorCode.PACK_TOO_LARGE, True, PackTooLarge),
        (ErrorCode.BAD_OBJECT, True, BadObject),
        (ErrorCode.FINAL, True, FailedPrecondition),
    ],
)
def test_the_code_decides_whatever_the_words(code, of_the_pack, error_type):
    with pytest.raises(RavennaError) as raised:
        read_report(report_of("fetch first, or try again within the limit", code, of_the_pack))
    assert raised.type is error_type


def test_a_refusal_with_no_code_is_final():
    assert read_report(report_of("try again", None)) == {FIRST: Refusal(ErrorCode.FINAL, "try again")}


def test_with_no_report_the_outcome_is_unknown():
    with pytest.raises(OutcomeUnknown, match="the link was lost"):
        read_report(receive.encode_fatal_error("the link was lost"))


def test_a_full_disk_is_temporary(start_server, name):
    server = start_server(limits={})
    server.client.create_repository(name)
    with closing(Destination(server.base, server.token, name)) as destination:
        server.arm("full before sync_file")
        with pytest.raises(Unavailable, match="No space left"):
            destination.push(*new_blob(FIRST))
