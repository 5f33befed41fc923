"""A repository that holds deleted work in each way that one can."""

import hashlib
import json
import os

from ravenna.git.lfs import Pointer
from tests.support.server import Work, bearer, new_name

RECORD = "refs/ravenna/mirror/key/brought/heads/gone/@"
TEXT = b"".join(b"line %d of a file that is worth a delta\n" % line for line in range(200))
LFS_KEPT = b"kept content"
LFS_DELETED = b"deleted content"
LFS_UNNAMED = b"content of another repository"


def lfs_pointer(content):
    """Return the LFS pointer that names some content."""
    return Pointer(hashlib.sha256(content).hexdigest(), len(content))


class DeletedWork:
    """A repository on a real server, with the oids that its refs reach in `live` and the others in `hidden`.

    The branch `leak` was deleted, main was forced back from `forced`, and a sync keeps `recorded`. All of it
    came in one push, so live files are deltas on deleted ones. Thin pushes follow.
    """

    def __init__(self, server, folder, *init):
        self.server = server
        self.name = new_name()
        self.work = Work(folder, *init)
        work = self.work
        url = server.url(self.name)
        server.client.create_repository(
            self.name, object_format=work.git("rev-parse", "--show-object-format")
        )
        for content in LFS_KEPT, LFS_DELETED, LFS_UNNAMED:
            assert server.request("PUT", self.lfs_path(content), content).status == 200
        self.first = work.commit(lfs_pointer(LFS_KEPT).encode(), "kept.bin")
        self.base = work.commit(TEXT)
        work.git("tag", "-am", "released", "v1")

        work.git("checkout", "-qb", "leak")
        self.leak_parent = work.commit(lfs_pointer(LFS_DELETED).encode(), "deleted.bin")
        self.leak = work.commit(TEXT + b"secret\n" + os.urandom(50).hex().encode())
        work.git("tag", "-am", "secret", "leak-tag")
        work.git("checkout", "-qb", "forced", "main")
        self.forced = work.commit(TEXT + b"forced secret\n")
        work.git("checkout", "-qb", "recorded", "main")
        self.recorded = work.commit(TEXT + b"recorded secret\n")
        work.git("checkout", "-q", "main")
        work.git("push", url, "forced:refs/heads/main", "leak", "v1", "leak-tag", f"recorded:{RECORD}")
        self.version_before = server.client.get_repository(self.name).version

        work.git("push", "-f", url, "main", ":leak", ":refs/tags/leak-tag")
        for number in range(2):
            self.tip = work.commit(TEXT + b"public %d\n" % number)
            work.git("push", url, "main")

        self.live = self._objects("main", "v1")
        self.hidden = self._objects("leak-tag", "forced", "recorded") - self.live
        self.leak_tree, self.leak_blob, self.leak_tag = work.git(
            "rev-parse", "leak^{tree}", "leak:file", "leak-tag"
        ).split()

    def lfs_path(self, content, name=None):
        """Return the HTTP path of an LFS object, in this repository or in the one called `name`."""
        return f"/{name or self.name}.git/info/lfs/objects/{lfs_pointer(content).oid}"

    def lfs_downloads(self, token, name=None):
        """Return the LFS contents that a token is given. The batch API and the transfer must agree."""
        contents = LFS_KEPT, LFS_DELETED, LFS_UNNAMED
        objects = [{"oid": lfs_pointer(content).oid, "size": len(content)} for content in contents]
        batch = self.server.request(
            "POST",
            f"/{name or self.name}.git/info/lfs/objects/batch",
            json.dumps({"operation": "download", "objects": objects}),
            {"Content-Type": "application/json", **bearer(token)},
        )
        entries = json.loads(batch.body)["objects"]
        offered = {content for content, entry in zip(contents, entries, strict=True) if "actions" in entry}
        answers = [self.server.request("GET", self.lfs_path(c, name), None, bearer(token)) for c in contents]
        assert {answer.body for answer in answers if answer.status == 200} == offered
        return offered

    def _objects(self, *tips):
        return set(self.work.git("rev-list", "--objects", "--no-object-names", *tips).split())
