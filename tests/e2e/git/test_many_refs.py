"""Pushes of so many refs that their steps run in threads."""

import pytest

from ravenna.git.hashes import SHA1
from ravenna.git.packfile import pack_of
from tests.support.packs import pkt, read_report

COUNT = 8500
NO_OID = b"0" * 40
NAMES = [b"refs/heads/agent-%d" % number for number in range(COUNT)]


def push(server, name, old, new, names, capability=b""):
    """Move refs between stored commits, and return the refusals."""
    lines = [b"%s %s %s" % (old, new, ref) for ref in names]
    lines[0] += b"\0report-status " + capability
    pack = b"" if new == NO_OID else pack_of([], SHA1)
    _, statuses = read_report(server.post(name, b"".join(map(pkt, lines)) + b"0000" + pack).body)
    assert len(statuses) == len(names)
    return [status for status in statuses.values() if status != "ok"]


@pytest.mark.parametrize("capability", [b"", b"atomic"])
def test_many_refs_are_created_forked_and_deleted(server, name, work, capability):
    tip = work.commit().encode()
    work.git("push", server.url(name), "HEAD:refs/heads/main")

    def count_in(repository):
        return work.git("ls-remote", server.url(repository)).count("agent-")

    refusals = push(server, name, NO_OID, tip, [*NAMES, b"refs/heads/main/clash"], capability)
    assert len(refusals) == (COUNT + 1 if capability else 1)
    if capability:
        assert count_in(name) == 0
        assert not push(server, name, NO_OID, tip, NAMES, capability)
    assert count_in(name) == COUNT

    server.cli("repo", "fork", name, f"{name}-fork")
    assert not push(server, name, tip, NO_OID, NAMES, capability)
    assert (count_in(name), count_in(f"{name}-fork")) == (0, COUNT)
