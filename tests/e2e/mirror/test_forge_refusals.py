"""A sync of a history in which the server refuses something."""

import json
import os

import pytest

from tests.support import flawed
from tests.support.flawed import FILE_TWICE, SOUND, UNSORTED


def partial_sync(mirror, *flags):
    """Run a sync that must leave refs out. Returns the reasons by ref, and the notes."""
    done = mirror.run("sync", "--json", *flags, check=False)
    assert done.returncode == 1
    report = json.loads(done.stdout)
    return {problem["ref"]: problem["reason"] for problem in report["problems"]}, report["notes"]


@pytest.mark.parametrize("flags", [(), ("--step-size", "1KiB")])
def test_all_that_is_sound_comes_in_and_the_rest_is_named(shared_mirror, work, flags):
    mirror = shared_mirror
    mirror.url = work.path
    # The user's own settings must not stop the fetch.
    settings = mirror.folder / "gitconfig"
    settings.write_text("[transfer]\nfsckObjects = true\n")
    mirror.env = {"GIT_CONFIG_GLOBAL": str(settings)}
    work.commit()
    sound, bad, _ = flawed.branch_of(work, "attic", SOUND, UNSORTED, SOUND)
    flawed.branch_of(work, "evil", flawed.HARMFUL[".."][0])
    flawed.write(work, FILE_TWICE)
    for tag, target in ("before", sound.hex), ("after", "attic"), ("of-a-tree", FILE_TWICE.hex):
        work.git("tag", "-am", tag, tag, target)

    problems, _ = partial_sync(mirror, *flags)
    assert set(mirror.server.refs(mirror.name)) == {b"refs/heads/main", b"refs/tags/before"}
    assert set(problems) == {"refs/heads/attic", "refs/heads/evil", "refs/tags/after", "refs/tags/of-a-tree"}
    assert f"at {bad.hex[:12]}" in problems["refs/tags/after"]
    assert "unsafe" in problems["refs/heads/evil"]
    assert not [
        ref for ref in mirror.server.client.list_refs(mirror.name, "refs/ravenna/*") if "/steps/" in ref.name
    ]

    for ref in "refs/heads/attic", "refs/tags/of-a-tree":
        flawed.follow_advice(mirror.server, problems[ref])
    assert list(partial_sync(mirror, *flags)[0]) == ["refs/heads/evil"]
    assert len(mirror.server.refs(mirror.name)) == 5


def test_one_command_accepts_all_the_flaws_of_the_default_branch(shared_mirror, work):
    mirror = shared_mirror
    mirror.url = work.path
    flawed.every_flaw(work)
    _, [note] = partial_sync(mirror)
    flawed.follow_advice(mirror.server, note)
    mirror.sync()
    assert mirror.server.refs(mirror.name) == {
        ref.encode(): work.git("rev-parse", ref) for ref in ("refs/heads/main", "refs/tags/old")
    }


def test_a_commit_too_large_for_one_push_holds_up_no_other_ref(shared_mirror, work):
    mirror = shared_mirror
    mirror.server.client.create_repository(mirror.name)
    mirror.token = mirror.server.new_token(mirror.name, mirror=True, push_bytes_max=20_000)
    work.commit(os.urandom(50_000))
    work.git("push", "-q", "forge", "main:large")
    assert list(partial_sync(mirror)[0]) == ["refs/heads/large"]
    assert list(mirror.server.refs(mirror.name)) == [b"refs/heads/main"]
