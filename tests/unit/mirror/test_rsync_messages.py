"""Reading rsync's errors, whose words differ between its versions."""

import pytest

from ravenna.mirror.rsync.messages import Denials, parse_denials


@pytest.mark.parametrize(
    ("line", "directories", "files"),
    [
        ('rsync: [sender] opendir "/top/a/b" (in m) failed: Permission denied (13)', {b"a/b"}, set()),
        ('rsync: opendir "top/\\#351" (in m) failed: Keine Berechtigung (13)', {b"\xe9"}, set()),
        ('rsync: [sender] readlink_stat("/top/a/b" (in m)) failed: Permission denied (13)', {b"a"}, set()),
        ('rsync: readlink "/top/a" (in m) failed: Permission denied (13)', {b""}, set()),
        ('rsync: send_files failed to open "/top/./a" (in m): Permission denied (13)', set(), {b"a"}),
        ('file has vanished: "/top/a" (in m)', set(), set()),
    ],
)
def test_a_denial_is_placed_in_the_mirrored_directory(line, directories, files):
    assert parse_denials(line + "\n", b"top/") == Denials(directories, files, [])


@pytest.mark.parametrize(
    "line",
    [
        'rsync: [sender] opendir "/top/a" (in m) failed: Input/output error (5)',
        'rsync: [sender] opendir "/topmost/a" (in m) failed: Permission denied (13)',
        'rsync: [generator] opendir "/top/on/this/machine" failed: Permission denied (13)',
    ],
)
def test_no_other_error_passes_for_one(line):
    assert parse_denials(line, b"top/") == Denials(set(), set(), [line])
