"""A collection of large files that git has left uncompressed."""

import os

from tests.support.server import Server, clone_through_git

MIB = 2**20


def test_they_are_spread_over_packs_of_a_bounded_size(tmp_path, work, forker):
    server = Server(
        tmp_path / "server", limits={"pack_size_limit_bytes": 9 * MIB, "complete_bytes_min": 8 * MIB}
    )
    try:
        work.git("config", "core.compression", "0")
        for number in range(5):
            tip = work.commit(os.urandom(8 * MIB + 1), f"large{number}")
        work.git("push", server.url("test/large"), "main")
        server.cli("gc", "test/large", "--now")
        assert sorted(path.stat().st_size // MIB for path in server.stored_packs()) == [0, 8, 16, 16]
        assert clone_through_git(server, "test/large", tmp_path).git("rev-parse", "HEAD") == tip
    finally:
        server.stop()
