"""The changes to files that `edit` and `merge` take: their schema, their checks, and the API's form."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, show
from ravenna.git.hashes import BLOB, FORMATS
from ravenna.git.trees import Path, join, parse_path
from ravenna.proto.changes_pb2 import FileChange, Replacement
from ravenna.proto.contents_pb2 import File, ReadFilesRequest
from ravenna.proto.spelling import to_text
from ravenna.services.frontend.mcp import safeguards
from ravenna.services.frontend.mcp.safeguards import StoredFile
from ravenna.services.frontend.mcp.tools import Api, Arguments
from ravenna.units import size_text

# For each action, the fields that it needs, and the others that it may have.
_FIELDS = {
    "replace": ({"path", "old", "new"}, set()),
    "patch": ({"patch"}, set()),
    "write": ({"path"}, {"text", "base64", "blob", "mode"}),
    "delete": ({"path"}, set()),
    "rename": ({"path", "new_path"}, set()),
    "restore": ({"path", "revision"}, set()),
}
_ACTIONS = (
    "replace: path, old, new. patch: patch. write: path, text or base64, and blob if the file exists. "
    "delete: path. rename: path, new_path. restore: path, revision."
)


class Change(Arguments):
    """One change. It is one flat struct, since some models cannot follow a schema with alternatives."""

    action: Annotated[
        Literal["replace", "patch", "write", "delete", "rename", "restore"], Meta(description=_ACTIONS)
    ]
    path: Annotated[str, Meta(description="The file. To delete or rename, it may be a directory.")] = ""
    old: Annotated[str, Meta(description="Text that occurs exactly once, with its exact whitespace.")] = ""
    new: Annotated[str, Meta(description="The text to put in its place.")] | UnsetType = UNSET
    patch: Annotated[str, Meta(description="A unified diff of any files, as `git apply` takes it.")] = ""
    text: Annotated[str, Meta(description="The whole content, as text.")] | UnsetType = UNSET
    base64: Annotated[str, Meta(description="The whole content, as base64.")] | UnsetType = UNSET
    blob: Annotated[str, Meta(description="From read_file: shows that you have read what you replace.")] = ""
    mode: Annotated[
        str, Meta(description="100644, 100755 for a program, or 120000 for a symlink. Empty: as it was.")
    ] = ""
    new_path: Annotated[str, Meta(description="Where it moves to. Nothing may be there yet.")] = ""
    revision: Annotated[str, Meta(description="The revision whose version of the file is to be taken.")] = ""


async def to_file_changes(api: Api, repository: str, changes: Sequence[Change]) -> list[FileChange]:
    """Check that each change has the fields of its action, and put it in the API's form."""
    if len(changes) > api.limits.mcp.mcp_changes_max:
        raise LimitExceeded(
            f"one call may have {api.limits.mcp.mcp_changes_max} changes; make several commits"
        )
    file_changes = []
    restored_bytes = 0
    for number, change in enumerate(changes, 1):
        _check_fields(number, change)
        if change.action != "restore":
            file_changes.append(_to_file_change(change))
            continue
        file = await _read(api, repository, change.revision, change.path)
        if file.missing:
            raise NotFound(f"'{show(change.path.encode())}' is not in that revision; delete it instead")
        restored_bytes += file.size
        bytes_max = api.limits.api.api_response_bytes_max
        if file.omitted or restored_bytes > bytes_max:
            raise LimitExceeded(f"one call may restore {size_text(bytes_max)}; for more, use git")
        file_changes.append(FileChange(path=change.path, content=file.content, mode=file.mode))
    return file_changes


def _check_fields(number: int, change: Change) -> None:
    needed, optional = _FIELDS[change.action]
    given = {name for name in change.__struct_fields__ if getattr(change, name)} - {"action"}
    # These may be given as empty. For any other action, an empty one is taken as left out.
    if change.action == "replace" and change.new is not UNSET:
        given.add("new")
    if change.action == "write" and change.text is not UNSET and not change.base64:
        given.add("text")
    if change.action == "write" and change.base64 is not UNSET and change.text is UNSET:
        given.add("base64")

    problem = ""
    if needed - given:
        problem = f"needs {', '.join(sorted(needed - given))}"
    elif given - needed - optional:
        problem = f"takes no {', '.join(sorted(given - needed - optional))}"
    elif change.action == "write" and ("text" in given) == ("base64" in given):
        problem = "needs either text or base64"
    if problem:
        raise InvalidArgument(f"change {number}: {change.action} {problem}")


def _to_file_change(change: Change) -> FileChange:
    path = change.path
    if change.action == "replace":
        return FileChange(path=path, replace=Replacement(old_text=change.old, new_text=change.new or ""))
    if change.action == "patch":
        return FileChange(patch_text=change.patch)
    if change.action == "delete":
        return FileChange(path=path, delete=True)
    if change.action == "rename":
        return FileChange(path=change.new_path, rename_from=path)
    if not change.base64:
        return FileChange(path=path, text=change.text or "", mode=change.mode)
    try:
        content = b64decode("".join(change.base64.split()), validate=True)
    except ValueError:
        raise InvalidArgument(f"the `base64` for '{show(path.encode())}' is not valid base64") from None
    return FileChange(path=path, content=content, mode=change.mode)


def without_write_backs(changes: Sequence[Change], file_changes: Sequence[FileChange]) -> list[FileChange]:
    """Leave out the content of each write that is the very blob which it replaces.

    The API converts what it is given, as `git add` does. That would change a file which was stored before its
    `.gitattributes` were. This depends only on the request, so a repeat of it is still known as one.
    """
    kept = []
    for index, (change, file_change) in enumerate(zip(changes, file_changes, strict=True)):
        content = file_change.content or file_change.text.encode()
        is_write_back = change.blob and any(
            format.oid(BLOB, content).hex() == change.blob for format in FORMATS.values()
        )
        if not is_write_back or _may_have_changed(change.path, changes[:index]):
            kept.append(file_change)
        elif change.mode:
            kept.append(FileChange(path=change.path, mode=change.mode))
    return kept


def _may_have_changed(path_text: str, earlier: Sequence[Change]) -> bool:
    """Tell whether any of the earlier changes may have touched a file."""
    path = parse_path(path_text)
    return any(
        change.action == "patch" or _is_within(path, change.path) or _is_within(path, change.new_path)
        for change in earlier
    )


async def check_safety(api: Api, repository: str, changes: Sequence[Change], commits: Sequence[str]) -> None:
    """Apply the safeguards. Each file is judged as it is in the first of `commits` that has it."""
    stored_files: dict[str, StoredFile | None] = {}
    for index, change in enumerate(changes):
        if change.action not in ("write", "replace"):
            continue
        path = await api.threads.run(_stored_path, change.path, changes[:index])
        if not path:
            continue
        if path not in stored_files:
            stored_files[path] = await _find(api, repository, commits, path)
        file = stored_files[path]
        if not file:
            if change.blob:
                raise NotFound(
                    f"'{show(path.encode())}' is no longer there; to add it anew, leave out `blob`"
                )
        elif change.action == "replace":
            safeguards.check_replacement(file, change.old, change.new or "")
        else:
            safeguards.check_was_read(file, change.blob)
            if not change.base64:
                safeguards.check_written_text(file, change.text or "")


def _stored_path(path_text: str, earlier: Sequence[Change]) -> str | None:
    """Return where a file was before the earlier changes, or None if they have discarded its content."""
    path = parse_path(path_text)
    for change in reversed(earlier):
        if change.action == "rename" and _is_within(path, change.new_path):
            path = parse_path(change.path) + path[len(parse_path(change.new_path)) :]
        elif change.action not in ("replace", "patch") and _is_within(path, change.path):
            return None
    return to_text(join(path))


def _is_within(path: Path, file_or_directory: str) -> bool:
    start = parse_path(file_or_directory, may_be_root=True)
    return bool(start) and path[: len(start)] == start


async def _find(api: Api, repository: str, commits: Sequence[str], path: str) -> StoredFile | None:
    for commit in commits:
        file = await _read(api, repository, commit, path)
        if not file.missing:
            return await api.threads.run(StoredFile.of, file)
    return None


async def _read(api: Api, repository: str, revision: str, path: str) -> File:
    request = ReadFilesRequest(name=repository, revision=revision, paths=[path])
    file: File = (await api.call("Contents/ReadFiles", request)).files[0]
    return file
