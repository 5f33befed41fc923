"""What the cloud stores do beyond the contract: faults, large blobs, and how they are opened."""

import asyncio
import logging
import os
import re
import signal
import traceback

import pytest
from azure.storage.blob import generate_container_sas

from ravenna.blob import azure, check_conditional_writes, s3
from ravenna.blob.cloud import PIECE_BYTES
from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from tests.support.clouds import BUCKET
from tests.support.memory import MemoryBlobs, Pause
from tests.support.relay import Relay, error_reply, reply
from tests.support.server import suspend

PART = "partNumber=|comp=block&"
COMPLETION = "^POST .*uploadId=|comp=blocklist"
BIG = os.urandom(5 * PIECE_BYTES + 17)


@pytest.fixture(params=["azurite", "minio"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def relay(cloud):
    async with Relay(cloud.port).running() as running:
        running.url, running.env = cloud.new_url(), cloud.env_for(running.port, cloud.secret)
        yield running


@pytest.fixture
async def store(relay, connect):
    return await connect(relay.url, relay.env)


async def keys(store, folder="a"):
    return [blob.key async for blob in store.list(folder)]


async def failure(call, cause, secrets=()):
    with pytest.raises(Unavailable, match=cause) as caught:
        await call
    assert re.fullmatch(r"[^\n]*; try again", str(caught.value))
    shown = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in secrets if secret in shown]


async def every_call_fails(store, tmp_path, cause, secrets=()):
    calls = [
        store.create("a/b", b"data"),
        store.upload("a/small", [b"data"]),
        store.upload("a/big", [BIG[: PIECE_BYTES + 1]]),
        store.replace("a/b", b"data", '"0x1"'),
        store.get("a/b"),
        store.get("a/b", 1, 0),
        store.get_tagged("a/b"),
        store.download("a/b", tmp_path / "target", 0, 1),
        store.delete("a/b"),
        keys(store),
    ]
    await asyncio.gather(*(failure(call, cause, secrets) for call in calls))


async def lose_reply(line, ask):
    await ask()
    return b""


async def hang(line, ask):
    await asyncio.Event().wait()


async def land_and_hang(line, ask):
    await ask()
    await hang(line, ask)


def answer(made_up):
    async def hook(line, ask):
        return made_up

    return hook


async def test_calls_fail_while_the_server_is_paused_or_gone_and_then_work_again(cloud, connect, tmp_path):
    own = type(cloud)(tmp_path / "server")
    own.start()
    try:
        url = own.new_url()
        store, patient = await connect(url, own.env, seconds=1), await connect(url, own.env)
        await patient.create("kept", b"kept")

        suspend(own.process)
        await every_call_fails(store, tmp_path, "not answer")
        own.process.send_signal(signal.SIGCONT)
        assert await patient.get("kept") == b"kept"
        assert await store.get("kept") == b"kept"

        own.stop()
        await every_call_fails(store, tmp_path, "refuses connections|not answer")
        await failure(store.get("kept"), "refuses connections")
        own.start()
        assert await patient.get("kept") == b"kept"
        assert await store.get("kept") == b"kept"
    finally:
        own.stop()


async def test_a_guard_can_forbid_the_retry_of_a_request(relay, connect):
    async def allow_one_request():
        if relay.requests:
            raise Aborted("no more")

    store = await connect(relay.url, relay.env, guard=allow_one_request)
    relay.hook = answer(error_reply(503, "ServerBusy"))
    with pytest.raises(Aborted, match="no more"):
        await store.delete("a/b")
    assert len(relay.requests) == 1


async def test_wrong_keys_are_named_and_not_shown(cloud, connect, tmp_path):
    wrong = cloud.secret.swapcase()
    store = await connect(cloud.new_url(), cloud.env_for(cloud.port, wrong))
    await every_call_fails(store, tmp_path, "refuses the credentials", [wrong, "Signature=", "http://"])


async def test_a_missing_bucket_is_not_a_missing_blob(cloud, connect, tmp_path):
    store = await connect(f"{cloud.scheme}://absent/prefix", cloud.env)
    await every_call_fails(store, tmp_path, "the (bucket|container) does not exist")


async def test_a_404_from_someone_else_is_not_a_missing_blob(store, relay, tmp_path):
    relay.hook = answer(reply(404, "<html>No such page</html>"))
    await every_call_fails(store, tmp_path, "answers 404")


async def test_a_sas_works_and_reaches_no_error_or_log(azurite, connect, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    sas = generate_container_sas(
        azurite.account, BUCKET, azurite.secret, permission="rcwdl", expiry="2999-01-01T00:00:00Z"
    )
    async with Relay(azurite.port).running() as relay:
        login = f"BlobEndpoint=http://127.0.0.1:{relay.port}/{azurite.account};SharedAccessSignature={sas}"
        url, env = azurite.new_url(), {"AZURE_STORAGE_CONNECTION_STRING": login}
        assert await (await connect(url, env)).create("a/b", b"data")
        relay.hook = answer(b"not HTTP\r\n\r\n")  # This makes aiohttp quote the URL.
        await every_call_fails(await connect(url, env, seconds=0.5), tmp_path, "blob store", ["sig="])
    assert not caplog.records


async def test_a_small_upload_is_one_request_and_logs_nothing(store, relay, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "part").write_bytes(b"file")
    await store.upload("a/1", [b"pack", b"index"])
    await store.upload("a/2", [tmp_path / "part", BIG[: PIECE_BYTES - 4]])
    assert await store.create("a/3", b"data")
    assert await store.get("a/1", 0, 9) == b"packindex"
    assert [line.split()[0] for line in relay.requests] == ["PUT", "PUT", "PUT", "GET"]
    assert not caplog.records


async def test_a_write_whose_reply_is_lost_still_knows_whether_it_won(store, relay):
    relay.once(lose_reply)
    assert await store.create("a/b", b"same")
    relay.once(lose_reply)
    assert not await store.create("a/b", b"same")

    tag = (await store.get_tagged("a/b")).tag
    relay.once(lose_reply, "^PUT")
    assert await store.replace("a/b", b"next", tag)
    relay.once(lose_reply)
    assert not await store.replace("a/b", b"next", tag)


@pytest.mark.parametrize(("status", "code"), [(409, "ConditionalRequestConflict"), (503, "SlowDown")])
async def test_a_write_that_is_put_off_is_sent_again(store, relay, status, code):
    relay.once(answer(error_reply(status, code)))
    assert await store.create("a/b", b"first")
    tag = (await store.get_tagged("a/b")).tag
    relay.once(answer(error_reply(status, code)), "^PUT")
    assert await store.replace("a/b", b"second", tag)
    assert await store.get("a/b") == b"second"


async def test_a_large_blob_moves_in_pieces_of_which_only_a_failed_one_is_repeated(store, relay, tmp_path):
    async def cut_short(line, ask):
        return (await ask())[:-1000]

    (tmp_path / "part").write_bytes(BIG[3:-3])
    relay.once(lose_reply, PART)
    await store.upload("a/big", [BIG[:3], tmp_path / "part", BIG[-3:]])
    assert len([line for line in relay.requests if re.search(PART, line)]) == 6 + 1

    relay.requests.clear()
    relay.once(cut_short)
    await store.download("a/big", tmp_path / "copy", 1, 2**40)
    assert (tmp_path / "copy").read_bytes() == BIG[1:]
    assert len(relay.requests) == 6 + 1


async def test_a_transfer_may_outlast_the_deadline_while_it_makes_progress(relay, connect, tmp_path):
    async def slowly(line, ask):
        await asyncio.sleep(2.1 if re.search(f"^GET|{PART}", line) else 0)
        return await ask()

    store, relay.hook = await connect(relay.url, relay.env, seconds=6), slowly
    await store.upload("a/big", [BIG])
    assert await store.get("a/big") == BIG


async def test_a_request_that_hangs_is_sent_again(relay, connect):
    store = await connect(relay.url, relay.env, seconds=4)
    relay.once(hang)
    assert await store.create("a/b", b"data")
    relay.once(hang)
    assert await store.get("a/b") == b"data"


async def test_a_write_whose_reply_hangs_still_knows_that_it_won(relay, connect):
    relay.once(land_and_hang)
    assert await (await connect(relay.url, relay.env, seconds=4)).create("a/b", b"data")


async def test_a_store_that_has_proved_slow_is_not_taken_to_hang_again(relay, connect):
    async def slowly(line, ask):
        await asyncio.sleep(1.1)
        return await ask()

    store, relay.hook = await connect(relay.url, relay.env, seconds=4), slowly
    await store.delete("a/first")
    await store.delete("a/second")
    assert len([line for line in relay.requests if "second" in line]) == 1


async def test_a_part_that_hangs_is_sent_again(relay, connect):
    store = await connect(relay.url, relay.env, seconds=3)
    relay.once(hang, PART)
    await store.upload("a/big", [BIG[: PIECE_BYTES + 1]])
    assert await store.size("a/big") == PIECE_BYTES + 1


@pytest.mark.parametrize("fault", [lose_reply, land_and_hang])
async def test_an_upload_whose_completion_gets_no_reply_still_succeeds(relay, connect, fault):
    store = await connect(relay.url, relay.env, seconds=3)
    relay.once(fault, COMPLETION)
    await store.upload("a/big", [BIG[: PIECE_BYTES + 1]])
    assert relay.hook is None
    assert await store.get("a/big") == BIG[: PIECE_BYTES + 1]


async def test_an_aborted_upload_does_not_take_an_older_blob_for_its_own(minio, connect):
    async with Relay(minio.port).running() as relay:
        store = await connect(minio.new_url(), minio.env_for(relay.port, minio.secret))
        await store.upload("a/big", [BIG[: PIECE_BYTES + 1]])
        relay.once(answer(error_reply(404, "NoSuchUpload")), COMPLETION)
        await failure(store.upload("a/big", [BIG[1 : PIECE_BYTES + 2]]), "404 NoSuchUpload")


async def test_a_key_is_not_called_free_while_a_delete_that_hung_may_still_arrive(relay, connect):
    store = await connect(relay.url, relay.env, seconds=4)
    await store.create("a/b", b"old")
    relay.once(hang)
    await failure(store.delete_for_reuse("a/b"), "may yet take effect")
    await store.delete_for_reuse("a/b")
    assert await keys(store) == []


async def test_an_upload_survives_a_part_that_the_store_ends_as_idle(cloud, store, relay):
    relay.once(answer(error_reply(400, "RequestTimeout")), PART)
    await store.upload("a/big", [BIG[: PIECE_BYTES + 1]])
    assert relay.hook is None
    assert await store.get("a/big") == BIG[: PIECE_BYTES + 1]
    if cloud.scheme == "s3":  # The first attempt's parts are not left behind.
        assert [line for line in relay.requests if re.match("DELETE .*uploadId=", line)]


async def test_an_upload_is_not_started_again_for_ever(minio, connect):
    async def end_as_idle(line, ask):
        return error_reply(400, "RequestTimeout") if re.search(PART, line) else await ask()

    async with Relay(minio.port).running() as relay:
        relay.hook = end_as_idle
        store = await connect(minio.new_url(), minio.env_for(relay.port, minio.secret))
        await failure(store.upload("a/big", [BIG[: PIECE_BYTES + 1]]), "400 RequestTimeout")
    assert len([line for line in relay.requests if re.match(r"POST .*\?uploads", line)]) == 3


@pytest.mark.parametrize("streamed", [False, True])
async def test_parts_grow_so_that_there_are_never_too_many(store, relay, monkeypatch, streamed):
    async def chunks():
        for start in range(0, len(data), PIECE_BYTES):
            yield data[start : start + PIECE_BYTES]

    monkeypatch.setattr("ravenna.blob.cloud._PARTS_MAX", 2)
    data = BIG[: 2 * PIECE_BYTES + 3]
    await (store.upload_stream("a/big", chunks(), len(data)) if streamed else store.upload("a/big", [data]))
    assert len([line for line in relay.requests if re.search(PART, line)]) == 2
    assert await store.get("a/big") == data


async def test_an_upload_that_stalls_fails_and_leaves_no_blob(store, relay, connect):
    async def stall(line, ask):
        return await (hang(line, ask) if re.search(PART, line) else ask())

    relay.hook = stall
    await failure((await connect(relay.url, relay.env, seconds=0.5)).upload("a/big", [BIG]), "not answer")
    assert await keys(store) == []


@pytest.mark.parametrize("mishap", ["cancelled", "file gone", "file shrunk"])
async def test_an_interrupted_upload_leaves_nothing(cloud, store, relay, runtime, tmp_path, mishap):
    async def held(line, ask):
        if re.search(PART, line):
            await pause()
        return await ask()

    (part := tmp_path / "part").write_bytes(BIG)
    pause, relay.hook = Pause(), held
    upload = asyncio.create_task(store.upload("a/big", [part]))
    await pause.reached()
    if mishap == "cancelled":
        upload.cancel()
        await asyncio.wait([upload])
        pause.release()
    else:
        part.unlink() if mishap == "file gone" else part.write_bytes(b"")
        pause.release()
        await failure(upload, "No such file|has shrunk")
    await runtime.tasks.wait()
    assert await keys(store) == []
    if cloud.scheme == "s3":
        assert [line for line in relay.requests if re.match("DELETE .*uploadId=", line)]


async def test_a_listing_goes_on_over_full_and_empty_pages(cloud, store, relay, monkeypatch):
    async def empty_page(line, ask):
        nonlocal emptied
        page = (await ask()).decode()
        emptied = True
        body = re.search(r"<(EnumerationResults|ListBucketResult).*</\1>", page, re.DOTALL)[0]
        return reply(200, re.sub("<Blob>.*</Blob>", "", body), "Content-Type: application/xml\r\n")

    for module in azure, s3:
        monkeypatch.setattr(module, "_PAGE_BLOBS", 2)
    names, emptied = ["a/0", "a/b-c/1", "a/b.c", "a/b/1", "a/b/2", "a/b0"], False
    for name in names:
        await store.create(name, b"data")
    assert await keys(store) == names

    if cloud.scheme == "az":
        relay.once(empty_page)
        assert await keys(store) == names[2:]
    else:
        more = "<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>"
        row = "<Key>%s/a/0</Key><Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        pages = [more, more, f"<Contents>{row % relay.url.rpartition('/')[2]}</Contents>"]
        relay.hook = lambda *it: answer(reply(200, f"<ListBucketResult>{pages.pop(0)}</ListBucketResult>"))(
            *it
        )
        assert await keys(store) == ["a/0"]


@pytest.mark.parametrize(
    ("pages", "listed"),
    [
        (["21"], "12"),
        (["213"], None),
        (["124", "3"], None),
        (["124", "65"], None),
        (["124", "56"], "12456"),
        ([["1-x", "1/", "2"]], ["1-x", "1", "2"]),  # A web console has made a directory.
    ],
)
async def test_a_listing_out_of_order_is_sorted_if_it_is_whole_and_fails_otherwise(
    minio, connect, monkeypatch, pages, listed
):
    async def next_page(line, ask):
        row = "<Contents><Key>a/%s</Key><Size>%d</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        rows = "".join(f"{row % (name, '/' not in name)}</Contents>" for name in next(pages_left, ()))
        return reply(200, f"<ListBucketResult>{rows}</ListBucketResult>")

    pages_left = iter(pages)
    monkeypatch.setattr(s3, "_PAGE_BLOBS", 3)
    async with Relay(minio.port).running() as relay:
        relay.hook = next_page
        store = await connect(f"s3://{BUCKET}", minio.env_for(relay.port, minio.secret))
        if listed:
            assert await keys(store) == [f"a/{name}" for name in listed]
        else:
            await failure(keys(store), "does not list its keys in order")


async def test_a_prefix_may_be_empty_or_end_in_a_slash(cloud, connect):
    root, _, prefix = cloud.new_url().rpartition("/")
    await (await connect(f" {root}/{prefix}/x/\n", cloud.env)).create("a/b", b"data")
    assert await keys(await connect(f"{root}/{prefix}/x", cloud.env)) == ["a/b"]
    for url in root, f"{root}/":
        assert await keys(await connect(url, cloud.env), prefix) == [f"{prefix}/x/a/b"]


async def test_a_server_that_lets_every_write_win_is_refused(store, relay, runtime):
    async def agree(line, ask):
        real = await ask()
        return reply(201, headers='ETag: "1"\r\n') if re.match(rb"HTTP/1.1 (409|412)", real) else real

    relay.hook = agree
    with pytest.raises(FailedPrecondition, match="does not honour conditional writes: 8 of 8 racing"):
        await check_conditional_writes(store, runtime)
    assert await keys(store, "probes") == []


class ChecksBeforeWriting(MemoryBlobs):
    """A store whose `create` is not atomic."""

    async def create(self, key, data):
        free = key not in self.blobs
        await asyncio.sleep(0)
        if free:
            self._put(key, data)
        return free


class WritesThoughRefusing(MemoryBlobs):
    """A store whose `create` overwrites a blob while it says that it did not."""

    async def create(self, key, data):
        created = await super().create(key, data)
        self._put(key, data)
        return created


class IgnoresTags(MemoryBlobs):
    """A store whose `replace` always succeeds."""

    async def replace(self, key, data, tag):
        self._put(key, data)
        return True


class NeverReplaces(MemoryBlobs):
    """A store whose `replace` always fails."""

    async def replace(self, key, data, tag):
        return False


@pytest.mark.parametrize(
    ("kind", "finding"),
    [
        (ChecksBeforeWriting, "racing creates"),
        (WritesThoughRefusing, "did not hold"),
        (IgnoresTags, "stale tag"),
        (NeverReplaces, "current tag"),
    ],
)
async def test_the_check_says_what_a_store_gets_wrong(runtime, kind, finding):
    with pytest.raises(FailedPrecondition, match=finding):
        await check_conditional_writes(store := kind(), runtime)
    assert not store.blobs


async def test_a_file_url_opens_a_folder(connect, tmp_path):
    store = await connect(f" {(tmp_path / 'my blobs').as_uri()}\n", {})
    await store.create("a", b"data")
    assert (tmp_path / "my blobs/a").read_bytes() == b"data"
