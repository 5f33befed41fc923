"""The asyncio twin of `ravenna.client.landing`. Do not edit: run `make proto`."""

from collections.abc import Iterable

from ravenna.client.aio.writing import AsyncWriteMethods
from ravenna.client.reading import Name, all_to_api_text
from ravenna.client.waiting import OnEntry
from ravenna.client.writing import Contents
from ravenna.errors import Conflict, InvalidArgument, RavennaError
from ravenna.proto import changes_pb2 as api
from ravenna.proto.contents_pb2 import Person
from ravenna.proto.spelling import to_api_text


class AsyncLandMethods(AsyncWriteMethods):
    """The part of `Client` that brings the commits of one branch into another, or takes some back."""

    async def land(
        self,
        name: str,
        branch: Name,
        revision: Name,
        *,
        dry_run: bool = False,
        squash: bool = False,
        message: str = "",
        delete_source: bool = False,
        idempotency_key: str = "",
        push_options: str | Iterable[str] = (),
        wait: bool = True,
        on_progress: OnEntry = None,
    ) -> api.CommitResult:
        """Put the revision's commits onto the branch. Raises `Conflict` if they cannot be rebased.

        `dry_run` only says what would happen. `squash` lands them as one commit, with `message` if that is
        given. `delete_source` then deletes the branch `revision`, unless it has moved on: see the result's
        `source_deleted`.
        """
        request = api.LandRequest(
            name=name,
            branch=to_api_text(branch),
            revision=to_api_text(revision),
            idempotency_key=idempotency_key,
            push_options=all_to_api_text(push_options),
            nowait=True,
            dry_run=dry_run,
            squash=squash,
            message=message,
            delete_source=delete_source,
        )
        if delete_source and (not wait or "nowait" in request.push_options):
            raise InvalidArgument("the source can be deleted only by a call that waits for the landing")
        result = await self._call_and_wait("Changes/Land", request, wait, on_progress)
        if delete_source and result.entry_id and result.source_commit and not result.source_deleted:
            # The server has left it, since the change was still in a merge queue when it answered.
            ref = "refs/heads/" + request.revision.removeprefix("refs/").removeprefix("heads/")
            try:
                await self.update_refs(
                    name, [api.RefUpdate(ref=ref, expected=result.source_commit, delete=True)]
                )
            except RavennaError:  # The landing stands.
                return result
            result.source_deleted = True
        return result

    async def revert(
        self,
        name: str,
        branch: Name,
        commits: Name | Iterable[Name] = (),
        *,
        landing: bool = False,
        versions: Iterable[int] = (),
        mainline: int = 0,
        message: str = "",
        dry_run: bool = False,
        idempotency_key: str = "",
        push_options: str | Iterable[str] = (),
        wait: bool = True,
        on_progress: OnEntry = None,
    ) -> api.CommitResult:
        """Land new commits that undo these commits of the branch, all or none. Raises `Conflict`.

        With `landing`, each commit stands for the whole landing that brought it. `versions` name landings
        too. A merge needs `mainline`, the parent whose side is kept. If all of it has been reverted already,
        the outcome is "unchanged".
        """
        request = api.RevertRequest(
            name=name,
            branch=to_api_text(branch),
            commits=all_to_api_text(commits),
            landing=landing,
            versions=versions,
            mainline=mainline,
            message=message,
            dry_run=dry_run,
            idempotency_key=idempotency_key,
            push_options=all_to_api_text(push_options),
            nowait=True,
        )
        return await self._call_and_wait("Changes/Revert", request, wait, on_progress)

    async def merge(
        self,
        name: str,
        branch: Name,
        source: Name,
        *,
        put: Contents | None = None,
        delete: Name | Iterable[Name] = (),
        message: str = "",
        expected: str | None = None,
        author: Person | None = None,
        idempotency_key: str = "",
        push_options: str | Iterable[str] = (),
    ) -> api.CommitResult:
        """Bring the revision `source` into the branch, as `git merge` does.

        Raises `Conflict` for the conflicting paths that neither `put` nor `delete` settles, and `Aborted`
        unless the branch is at the commit `expected`.
        """
        changes = [api.FileChange(path=path, delete=True) for path in all_to_api_text(delete)]
        for path, content in (put or {}).items():
            data = content.encode() if isinstance(content, str) else content
            changes.append(api.FileChange(path=to_api_text(path), content=data))
        request = api.MergeRequest(
            name=name,
            branch=to_api_text(branch),
            source=to_api_text(source),
            changes=changes,
            expected=expected,
            message=message,
            author=author,
            idempotency_key=idempotency_key,
            push_options=all_to_api_text(push_options),
        )
        result = await self._transport.call("Changes/Merge", request, api.CommitResult)
        if result.outcome == "conflict":
            raise Conflict(result.conflicts, result.conflict_details, is_merge=True)
        return result
