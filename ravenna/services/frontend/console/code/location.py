"""Find the revision and the path that an address names, and the commit that last changed that path."""

import asyncio
import posixpath
from contextlib import suppress
from dataclasses import dataclass

from ravenna.errors import DeadlineExceeded, InvalidArgument, NotFound, Unavailable, show
from ravenna.git import refnames
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import from_text
from ravenna.services.frontend.console.page import Page

_FULL_OID_DIGITS = (40, 64)


@dataclass(frozen=True)
class Location:
    """A path at a revision."""

    revision: str  # as the address has it, and so as links keep it
    resolved: api.Resolved
    entry: api.TreeEntry  # what is at the path

    @property
    def oid(self) -> str:
        """What the page reads by, so that a push meanwhile cannot mix two commits on it."""
        return self.resolved.commit or self.resolved.oid

    @property
    def path(self) -> str:
        """The path from the root, which is empty for the root itself."""
        return self.entry.path

    @property
    def name(self) -> str:
        """The path's last part."""
        return posixpath.basename(self.path)

    @property
    def view(self) -> str:
        """The word in the address of its page."""
        return view_of(self.entry)


def view_of(entry: api.TreeEntry) -> str:
    """Return "tree" or "blob", whichever is in the address of an entry's page."""
    return "tree" if entry.kind in ("folder", "submodule") else "blob"


async def locate(page: Page, revision_and_path: str) -> Location:
    """Split `REVISION/PATH`, both of which may hold slashes, as raw/ does. Raises `NotFound`.

    The shortest ref that has the rest as a path wins. A short oid counts only if no ref does.
    """
    names = revision_and_path.split("/")
    by_short_oid = None
    cause = f"'{show(from_text(revision_and_path))}' does not start with a branch, a tag or a commit"
    for count in range(1, min(len(names), refnames.PARTS_MAX) + 1):
        revision = "/".join(names[:count])
        try:
            resolved = await resolve(page, revision)
        except (NotFound, InvalidArgument) as error:
            if count == 1 and len(revision) in _FULL_OID_DIGITS:
                cause = str(error)  # It may say that the commit was purged.
            continue
        try:
            location = await locate_in(page, revision, resolved, "/".join(names[count:]))
        except (NotFound, InvalidArgument) as error:
            cause = str(error)
            continue
        if resolved.ref or len(revision) in _FULL_OID_DIGITS:
            return location
        by_short_oid = location
    if by_short_oid:
        return by_short_oid
    raise NotFound(cause)


async def resolve(page: Page, revision: str) -> api.Resolved:
    """Resolve a revision of the page's repository."""
    request = api.ResolveRequest(name=page.name, revision=revision)
    resolved: api.Resolved = await page.call("Contents/Resolve", request)
    return resolved


async def locate_in(page: Page, revision: str, resolved: api.Resolved, path: str) -> Location:
    """Find a path in a revision that has been resolved. Raises `NotFound`."""
    oid = resolved.commit or resolved.oid
    request = api.ListTreeRequest(name=page.name, revision=oid, path=path, page_size=1, with_sizes=True)
    listed: api.TreePage = await page.call("Contents/ListTree", request)
    # A file lists as itself.
    if listed.entries and listed.entries[0].path == path:
        return Location(revision, resolved, listed.entries[0])
    return Location(revision, resolved, api.TreeEntry(path=path, kind="folder"))


async def last_commit(page: Page, location: Location) -> api.Commit | None:
    """Return the newest commit that changed the path, unless finding it would hold the page up."""
    if not location.resolved.commit:
        return None
    paths = [f":(literal){location.path}"] if location.path else []
    request = api.LogRequest(name=page.name, revision=location.oid, paths=paths, page_size=1)
    with suppress(TimeoutError, DeadlineExceeded, Unavailable):
        async with asyncio.timeout(page.limits.browsing.path_log_seconds):
            log: api.LogPage = await page.call("Contents/Log", request)
            return next(iter(log.commits), None)
    return None


def link_target(link_path: str, target: str) -> str | None:
    """Return the path that a symlink points to, or None if that is outside the repository."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(link_path), target))
    if path == ".." or path.startswith(("/", "../")):
        return None
    return "" if path == "." else path
