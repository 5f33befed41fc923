"""Packs that a real server must refuse or accept, the same with either checker and in a helper process."""

import os

import pytest

from tests.support import packs
from tests.support.bad_packs import (
    ACCEPTED,
    BASE,
    EVIL_MODULES,
    LONG_LINE,
    REFUSED,
    beside,
    delta_on,
)
from tests.support.packs import blob, copy, snapshot
from tests.support.server import Work, until

MAIN, NEW = b"refs/heads/main", b"refs/heads/new"
PADDING = packs.whole(blob(os.urandom(1_100_000)), 0)

sizes = pytest.mark.parametrize(
    ("checker", "padding"),
    [("compiled", []), ("python", []), ("compiled", [PADDING])],
    ids=["small", "small in Python", "large"],
)


@pytest.fixture
def server(request, server, checker):
    return request.getfixturevalue("python_server") if checker == "python" else server


@pytest.fixture
def seeded(server, name):
    assert server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE, EVIL_MODULES, LONG_LINE)) == (
        "ok",
        {MAIN: "ok"},
    )
    return name


def check_refused(server, name, tip, data, cause):
    before = server.client.get_repository(name), server.stored_packs(name)
    _, refs = server.push(name, [(NEW, None, tip)], data)
    assert cause in refs[NEW]
    assert (server.client.get_repository(name), server.stored_packs(name)) == before
    until(lambda: not server.leftovers())


@sizes
@pytest.mark.parametrize("case", REFUSED)
def test_refused(server, seeded, case, padding):
    objects, cause = REFUSED[case]
    check_refused(server, seeded, objects[0], packs.pack(*objects, *padding), cause)


@sizes
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated pack"),
        (lambda data: data[:-40], "truncated pack"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum does not match"),
        (lambda data: data + b"junk", "4 bytes follow its checksum"),
        (lambda data: b"JUNK" + data[4:], "does not start with PACK"),
        (lambda data: data[:7] + b"\x09" + data[8:], "unknown version 9"),
        (lambda data: data[:8] + b"\xff" + data[9:], "over the limit"),
        (lambda data: b"", "ends before its pack"),
    ],
)
def test_a_damaged_pack_is_refused(server, seeded, damage, cause, padding):
    objects = snapshot(b"sound")
    check_refused(server, seeded, objects[0], damage(packs.pack(*objects, *padding)), cause)


@sizes
@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted_and_returned_byte_for_byte(server, seeded, tmp_path, case, padding):
    objects = ACCEPTED[case]
    assert server.push(seeded, [(NEW, None, objects[0])], packs.pack(*objects, *padding)) == (
        "ok",
        {NEW: "ok"},
    )
    clone = Work.clone(server.url(seeded), tmp_path / "clone", "--mirror")
    assert clone.git("rev-parse", "new") == objects[0].hex


def test_a_small_delta_on_a_large_stored_file_is_accepted(server, seeded, tmp_path):
    old = snapshot(os.urandom(1000) + bytes(20 * 2**20))
    new = snapshot(old[2].data[:1000] + b"end")
    server.push(seeded, [(NEW, None, old[0])], packs.pack(*old))
    thin = packs.pack(*new[:2], delta_on(old[2], 1003, copy(0, 1000) + packs.insert(b"end")))
    assert server.push(seeded, [(NEW, old[0], new[0])], thin)[1] == {NEW: "ok"}
    Work.clone(server.url(seeded), tmp_path / "clone", "-b", "new")
    assert (tmp_path / "clone/file").read_bytes() == new[2].data


def test_another_repositorys_objects_are_not_present(server, seeded):
    other = f"{seeded}-other"
    assert "missing" in server.push(other, [(NEW, None, BASE[0])], packs.pack())[1][NEW]
    thin = packs.pack(*beside(delta_on(BASE[2], 6, copy(0, 6))))
    assert "missing delta base" in server.push(other, [(NEW, None, beside()[0])], thin)[1][NEW]
    assert not list(server.client.list_repositories(other))
