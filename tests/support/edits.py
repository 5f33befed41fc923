"""The API's reads and writes, on a site in the test's own process."""

from ravenna.proto import changes_pb2, contents_pb2
from tests.support import packs
from tests.support.site import CALLER, NAME


def changes(replica):
    return replica.changes_api


async def put(replica, files, branch="main", **fields):
    edits = [changes_pb2.FileChange(path=path, text=text) for path, text in files.items()]
    request = changes_pb2.CommitRequest(name=NAME, branch=branch, message="m", changes=edits, **fields)
    return await changes(replica).commit(CALLER, request)


async def files_of(replica, revision="main", name=NAME, version=0):
    contents, where = (
        replica.contents_api,
        {"name": name, "revision": revision, "version": version},
    )
    listed = await contents.list_tree(CALLER, contents_pb2.ListTreeRequest(recursive=True, **where))
    request = contents_pb2.ReadFilesRequest(
        paths=[entry.path for entry in listed.entries], as_text=True, **where
    )
    return {file.path: file.text for file in (await contents.read_files(CALLER, request)).files}


def nested(files):
    """The root tree of files, each a mode and a content by its path; and then the other objects."""
    entries, objects = {}, []
    for name in {path.split("/")[0] for path in files}:
        if name in files:
            mode, made = files[name][0], [packs.blob(files[name][1])]
        else:
            below = {
                path.partition("/")[2]: file for path, file in files.items() if path.startswith(f"{name}/")
            }
            mode, made = b"40000", nested(below)
        entries[name + "/" * (name not in files)] = (mode, name.encode(), made[0])
        objects += made
    return [packs.tree(*(entries[key] for key in sorted(entries))), *objects]
