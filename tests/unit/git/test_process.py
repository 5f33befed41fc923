"""What the server's git does must not depend on the machine, nor on what HEAD holds."""

from ravenna.git.process import GitProcess, run_git
from ravenna.limits import Limits
from ravenna.packs.views.view import write_view
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from tests.support.server import Work


def empty_view(directory):
    state = State("0" * 32)
    state.header = pb.Header(object_format="sha1", head=b"refs/heads/main")
    write_view(directory, state, [])
    return directory


async def test_a_view_is_served_though_it_seems_to_have_another_owner(tmp_path):
    view = empty_view(tmp_path / "view")
    git = await GitProcess.find(Limits())
    command = ["upload-pack", "--stateless-rpc", "--advertise-refs", "."]
    output = git.stream(command, view, env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"})
    assert b"".join([chunk async for chunk in output]).endswith(b"0000")


async def test_git_takes_no_attributes_from_the_head_of_a_view(tmp_path):
    """Git 2.43.0 to 2.45.2 would, if it were not told otherwise."""
    view = empty_view(tmp_path / "view")
    work = Work(tmp_path / "work")
    work.commit(b"* merge=ours\n", ".gitattributes")
    work.git("push", "-q", view, "main")
    git = await GitProcess.find(Limits())
    assert await run_git(git, ["check-attr", "merge", "file"], view) == b"file: merge: unspecified\n"
    # Other versions pass that anyway, so look at what they are told too.
    empty_tree = await run_git(git, ["hash-object", "-t", "tree", "--stdin"], view)
    assert await run_git(git, ["config", "attr.tree"], view) == empty_tree
