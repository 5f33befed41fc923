"""The API's reads and writes, on a site in the test's own process."""

from ravenna.proto import changes_pb2, contents_pb2
from tests.support import packs
from tests.support.site import CALLER, NAME


def changes(replica):
    """Return a replica's service for commits and landings."""
    return replica.changes_api


async def put(replica, files, branch="main", **fields):
    """Commit text files, given by path, through the API."""
    edits = [changes_pb2.FileChange(path=path, text=text) for path, text in files.items()]
    request = changes_pb2.CommitRequest(name=NAME, branch=branch, message="m", changes=edits, **fields)
    return await changes(replica).commit(CALLER, request)


async def files_of(replica, revision="main", name=NAME, version=0):
    """Read every file of a revision through the API, and return the texts by path."""
    contents = replica.contents_api
    where = {"name": name, "revision": revision, "version": version}
    listed = await contents.list_tree(CALLER, contents_pb2.ListTreeRequest(recursive=True, **where))
    request = contents_pb2.ReadFilesRequest(
        paths=[entry.path for entry in listed.entries], as_text=True, **where
    )
    return {file.path: file.text for file in (await contents.read_files(CALLER, request)).files}


def nested(files):
    """Return the root tree of some files, and then all the objects below it.

    `files` gives a mode and a content for each path.
    """
    entries = {}  # by Git's sort key, in which a directory's name ends with a slash
    objects = []
    for name in {path.split("/")[0] for path in files}:
        if name in files:
            mode, content = files[name]
            made = [packs.blob(content)]
            entries[name] = (mode, name.encode(), made[0])
        else:
            prefix = f"{name}/"
            made = nested(
                {path.removeprefix(prefix): file for path, file in files.items() if path.startswith(prefix)}
            )
            entries[prefix] = (b"40000", name.encode(), made[0])
        objects += made
    return [packs.tree(*(entries[key] for key in sorted(entries))), *objects]
