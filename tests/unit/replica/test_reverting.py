"""Reverts below the API: a preview of several, races, and the bounds."""

from itertools import pairwise

import pytest

from ravenna.errors import FailedPrecondition, LimitExceeded
from ravenna.proto import api_pb2
from ravenna.proto import changes_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.replica.land.lander import Landing
from ravenna.replica.land.reverting.messages import title_for
from ravenna.replica.land.reverting.preview import preview_reverts
from ravenna.replica.land.reverting.targets import PendingRevert, RevertTarget
from ravenna.replica.write.request import Provenance
from tests.support.edits import changes, files_of, put
from tests.support.site import CALLER, NAME, Site

MAIN = b"refs/heads/main"
ORIGIN = pb.Origin(actor="admin")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


async def landings(site, *edits):
    """Create the repository, commit each set of files, and return the branch's moves after the first."""
    await site.api.create_repository(CALLER, api_pb2.CreateRepositoryRequest(name=NAME))
    tips = [bytes.fromhex((await put(site.replica, files)).commit) for files in edits]
    return [RevertTarget(old, new, is_landing=True) for old, new in pairwise(tips)]


async def repository_of(site):
    async with site.replica.snapshots.enter(CALLER, NAME) as snapshot:
        return snapshot.repository


async def land(site, pending):
    landing = Landing(pending, None, Provenance(ORIGIN), NAME)
    return await site.replica.queues.land(await repository_of(site), MAIN, landing)


async def test_a_preview_says_what_each_revert_then_does(site):
    first, second, third, others = await landings(
        site, {"a": "0"}, {"a": "1"}, {"a": "2"}, {"b": "1"}, {"b": "2"}
    )
    reverts = [PendingRevert([target], only_once=True) for target in (third, second, first, first)]
    resources = changes(site.replica)._resources
    version = (await site.state()).version
    results = await preview_reverts(await repository_of(site), others.after, reverts, ORIGIN, resources)
    expected = ["conflict", "reverted", "reverted", "unchanged"]
    assert [result.outcome for result in results] == expected
    assert (await site.state()).version == version
    assert [(await land(site, pending)).outcome for pending in reverts] == expected
    assert await files_of(site.replica) == {"a": "0", "b": "2"}


async def test_only_once_spares_the_same_change_by_someone_else(site):
    [bad] = await landings(site, {"a": "0"}, {"a": "1"})
    await land(site, PendingRevert([bad]))
    await put(site.replica, {"a": "1"})
    assert (await land(site, PendingRevert([bad], only_once=True))).outcome == "unchanged"
    assert (await land(site, PendingRevert([bad]))).outcome == "reverted"


async def test_a_change_and_its_revert_are_reverted_together(site):
    [bad] = await landings(site, {"a": "0"}, {"a": "1"})
    revert = RevertTarget(bad.after, (await land(site, PendingRevert([bad]))).commit)
    assert (await land(site, PendingRevert([revert, bad], only_once=True))).outcome == "reverted"
    assert await files_of(site.replica) == {"a": "0"}


async def test_a_long_chain_of_reverts_of_reverts_never_misleads(site):
    [first] = await landings(site, {"a": "0"}, {"a": "1"})
    target = first
    for _ in range(18):
        target = RevertTarget(target.after, (await land(site, PendingRevert([target]))).commit)
    await put(site.replica, {"a": "2"})
    assert (await land(site, PendingRevert([first]))).outcome == "conflict"


async def test_a_commit_that_has_left_the_branch_since_the_request_is_refused(site):
    [bad] = await landings(site, {"a": "0"}, {"a": "1"})
    await changes(site.replica).undo(CALLER, api.UndoRequest(name=NAME, ref="main"))
    await put(site.replica, {"a": "1", "b": "1"})
    with pytest.raises(FailedPrecondition, match="is not on the branch"):
        await land(site, PendingRevert([bad], checked_tip=bad.after))


async def test_a_revert_that_makes_too_much_changes_nothing(tmp_path):
    site = Site(tmp_path, merged_bytes_max=2000)
    targets = await landings(site, *({f"file{n}": "1"} for n in range(12)))
    with pytest.raises(LimitExceeded, match="new objects"):
        await land(site, PendingRevert(targets[::-1]))
    assert (await site.refs())[MAIN] == targets[-1].after
    assert (await land(site, PendingRevert(targets[-1:]))).outcome == "reverted"


def test_a_title_is_one_bounded_line_of_utf8():
    assert title_for(b"\n \nZo\xeb\nmore") == 'Revert "Zoë"\n'.encode()
    assert title_for(b"a\0b") == b'Revert "a"\n'
    assert len(title_for(b"x" * 10**6)) < 5000
