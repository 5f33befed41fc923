"""The client's calls that change a repository with no clone."""

from collections.abc import Iterable, Mapping

from ravenna.client.reading import Name, all_to_api_text
from ravenna.client.transport import Transport
from ravenna.client.waiting import OnEntry, wait_for_entry
from ravenna.errors import Conflict
from ravenna.proto import changes_pb2 as api
from ravenna.proto.contents_pb2 import Person
from ravenna.proto.spelling import to_api_text

# Mappings from paths. Each has three forms, since a type checker wants a mapping's key type to match exactly.
Contents = Mapping[str, bytes | str] | Mapping[bytes, bytes | str] | Mapping[Name, bytes | str]
Names = Mapping[str, str] | Mapping[bytes, Name] | Mapping[Name, Name]
Replacements = Iterable[tuple[Name, bytes | str, bytes | str]]  # each a path, its old text and the new
Patches = bytes | str | Iterable[bytes | str]


class WriteMethods:
    """The part of `Client` that changes a repository.

    A call that has an `idempotency_key` is safe to repeat after any failure, for ten minutes. `push_options`
    go into the change's event, as those of `git push -o` do.

    A landing on a branch that requires checks waits for its result, even through a restart of the server, and
    raises `Refused` if a check fails. With `wait=False` it returns the outcome "queued" and an `entry_id`.
    """

    _transport: Transport

    def commit(
        self,
        name: str,
        branch: Name,
        message: str,
        *,
        put: Contents | None = None,
        delete: Name | Iterable[Name] = (),
        rename: Names | None = None,
        modes: Names | None = None,
        replace: Replacements = (),
        patch: Patches = (),
        expected: str | None = None,
        start: Name = "",
        land: bool = False,
        author: Person | None = None,
        allow_empty: bool = False,
        idempotency_key: str = "",
        push_options: str | Iterable[str] = (),
        wait: bool = True,
        on_progress: OnEntry = None,
    ) -> api.CommitResult:
        """Commit changes to files on a branch. A branch that does not exist is created, from `start`.

        The changes apply in this order: `delete`, `rename` (old path to new), `put`, `patch`, `replace`,
        `modes`. A patch is what `git apply` takes. Each of `replace` is a path, old text that occurs in that
        file exactly once, and new text. Raises `FailedPrecondition` if a change does not fit.

        Raises `Aborted` unless the branch is at the commit `expected`. With `land` the branch may have moved
        on, and it raises `Conflict` if the change cannot be rebased from there. With `land` and no
        `expected`, it may only add files, and its replacements and patches apply to the tip at their turn.
        """
        changes = [api.FileChange(path=path, delete=True) for path in all_to_api_text(delete)]
        for old_path, new_path in (rename or {}).items():
            changes.append(api.FileChange(path=to_api_text(new_path), rename_from=to_api_text(old_path)))
        for path, content in (put or {}).items():
            data = content.encode() if isinstance(content, str) else content
            changes.append(api.FileChange(path=to_api_text(path), content=data))
        for diff in [patch] if isinstance(patch, bytes | str) else patch:
            changes.append(api.FileChange(patch=_as_bytes(diff)))
        for path, old, new in replace:
            replacement = api.Replacement(old=_as_bytes(old), new=_as_bytes(new))
            changes.append(api.FileChange(path=to_api_text(path), replace=replacement))
        for path, mode in (modes or {}).items():
            changes.append(api.FileChange(path=to_api_text(path), mode=to_api_text(mode)))
        request = api.CommitRequest(
            name=name,
            branch=to_api_text(branch),
            message=message,
            changes=changes,
            expected=expected,
            start=to_api_text(start),
            land=land,
            author=author,
            allow_empty=allow_empty,
            idempotency_key=idempotency_key,
            push_options=all_to_api_text(push_options),
            nowait=True,
        )
        return self._call_and_wait("Changes/Commit", request, wait, on_progress)

    def update_refs(
        self,
        name: str,
        updates: Iterable[api.RefUpdate],
        *,
        idempotency_key: str = "",
        push_options: str | Iterable[str] = (),
    ) -> api.UpdatedRefs:
        """Move, create and delete refs: all of them, or none."""
        request = api.UpdateRefsRequest(
            name=name,
            updates=updates,
            idempotency_key=idempotency_key,
            push_options=all_to_api_text(push_options),
        )
        return self._transport.call("Changes/UpdateRefs", request, api.UpdatedRefs)

    def undo(
        self, name: str, ref: Name, *, to_version: int = 0, expected: str | None = None, dry_run: bool = False
    ) -> api.UpdatedRefs:
        """Put a ref back where it was at a version, or else before its last change.

        With `expected`, it raises `Aborted` unless the ref has that id, or for "" does not exist. A dry run
        returns the same move, or raises the same refusal, and changes nothing.
        """
        request = api.UndoRequest(
            name=name, ref=to_api_text(ref), to_version=to_version, expected=expected, dry_run=dry_run
        )
        return self._transport.call("Changes/Undo", request, api.UpdatedRefs)

    def _call_and_wait(
        self,
        method: str,
        request: api.CommitRequest | api.LandRequest | api.RevertRequest,
        wait: bool,
        on_progress: OnEntry,
    ) -> api.CommitResult:
        result = self._transport.call(method, request, api.CommitResult)
        # The option is that of `git push -o nowait`.
        if result.outcome == "queued" and wait and "nowait" not in request.push_options:
            queued = result
            result = wait_for_entry(self._transport, request.name, queued.entry_id, on_progress)
            result.source_commit = queued.source_commit
            result.targets.extend(queued.targets)
        if result.outcome == "conflict":
            raise Conflict(result.conflicts, result.conflict_details)
        return result


def _as_bytes(text: bytes | str) -> bytes:
    """Encode text as UTF-8. Bytes that Python could not decode, as in a command's arguments, come back."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text
