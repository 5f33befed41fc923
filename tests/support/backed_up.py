"""Helpers for tests that back up or copy a real server."""

MAIN = b"refs/heads/main"
NAME = "a/b"


def back_up(server, destination, **options):
    result = server.client.backup(str(destination), **options)
    assert result.problems == []
    return result.backup


def stored(folder, pattern="packs/*"):
    return sorted(folder.glob(f"blobs/repos/*/{pattern}"))
