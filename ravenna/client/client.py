"""The client, and its calls that manage repositories and tokens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Self

from google.protobuf.message import Message

from ravenna.client.checks import CheckMethods
from ravenna.client.discovery import discover
from ravenna.client.hooks import HookMethods
from ravenna.client.landing import LandMethods
from ravenna.client.overlaps import OverlapMethods
from ravenna.client.reading import Name, ReadMethods, all_to_api_text
from ravenna.client.recall import RecallMethods
from ravenna.client.retries import DEFAULT_RETRIES
from ravenna.client.transport import Transport
from ravenna.client.watching import Watch
from ravenna.proto import api_pb2 as api
from ravenna.proto.events_pb2 import WatchRequest
from ravenna.proto.spelling import to_api_text
from ravenna.urls import repository_name

_TIMEOUT_SECONDS = 150.0

# Called with each report of progress while a long call runs.
OnProgress = Callable[[api.Progress], None] | None


class Client(ReadMethods, LandMethods, OverlapMethods, CheckMethods, HookMethods, RecallMethods):
    """A client of one Ravenna server, which keeps its connections open between calls.

    A `name` is a repository's owner/name, or its Git URL on this server. Every failure is a `RavennaError`.
    `timeout_seconds` bounds the server's silence, and not the length of a call.

    A call that fails is tried up to `retries` more times, but only where that cannot write twice.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        timeout_seconds: float = _TIMEOUT_SECONDS,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._transport = Transport(url, token, timeout_seconds, retries)

    @classmethod
    def from_environment(
        cls,
        data: Path | None = None,
        *,
        timeout_seconds: float = _TIMEOUT_SECONDS,
        retries: int = DEFAULT_RETRIES,
    ) -> Self:
        """Make a client for the server and the token that the `ravenna` command would use.

        They come from RAVENNA_URL and RAVENNA_TOKEN, or `ravenna login`, or the server of a data folder on
        this machine. `data` names that folder, as --data does.
        """
        credentials = discover(data)
        return cls(credentials.url, credentials.token, timeout_seconds=timeout_seconds, retries=retries)

    @property
    def url(self) -> str:
        """The URL of its server."""
        return self._transport.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that are kept open. A `with` block does this at its end."""
        self._transport.close()

    def git_url(self, name: str) -> str:
        """Return the URL from which git clones a repository. It holds no token."""
        url = self._transport.url
        return f"{url}/{repository_name(name, [url])}.git"

    def create_repository(
        self,
        name: str,
        *,
        object_format: str = "sha1",
        default_branch: str | None = None,
        retain_seconds: int | None = None,
        only_if_never_used: bool = False,
        ttl_seconds: int = 0,
    ) -> api.Repository:
        """Create an empty repository. Raises `AlreadyExists` if the name is taken.

        With `only_if_never_used`, it raises `NotFound` for the old name of a renamed or deleted one.
        With `ttl_seconds`, the repository is deleted after that time.
        """
        request = api.CreateRepositoryRequest(
            only_if_never_used=only_if_never_used,
            name=name,
            object_format=object_format,
            default_branch=default_branch,
            retain_seconds=retain_seconds,
            ttl_seconds=ttl_seconds,
        )
        return self._transport.call("Repositories/CreateRepository", request, api.Repository)

    def get_repository(self, name: str) -> api.Repository:
        """Return a repository's settings and size. Raises `NotFound` if this token cannot see it."""
        request = api.GetRepositoryRequest(name=name)
        return self._transport.call("Repositories/GetRepository", request, api.Repository)

    def list_repositories(
        self, prefix: str = "", *, contains: str = "", deleted: bool = False
    ) -> Iterator[api.RepositorySummary]:
        """Iterate over the repositories that the token covers, and whose names start with `prefix`.

        `contains` keeps only the names that have it somewhere, in any case.
        With `deleted`, it gives those that `undelete_repository` can put back instead.
        """
        method = "Repositories/ListDeletedRepositories" if deleted else "Repositories/ListRepositories"
        request = api.ListRepositoriesRequest(prefix=prefix, contains=contains)
        while True:
            page = self._transport.call(method, request, api.ListRepositoriesResponse)
            yield from page.repositories
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def rename_repository(self, name: str, new_name: str) -> api.Repository:
        """Give a repository another name. Tokens for exactly the old name stop working."""
        request = api.RenameRepositoryRequest(name=name, new_name=new_name)
        return self._transport.call("Repositories/RenameRepository", request, api.Repository)

    def set_default_branch(self, name: str, branch: str) -> api.Repository:
        """Choose the branch that a clone checks out."""
        request = api.SetDefaultBranchRequest(name=name, branch=branch)
        return self._transport.call("Repositories/SetDefaultBranch", request, api.Repository)

    def set_retention(self, name: str, retain_seconds: int) -> api.Repository:
        """Choose how long replaced and deleted tips are kept."""
        request = api.SetRetentionRequest(name=name, retain_seconds=retain_seconds)
        return self._transport.call("Repositories/SetRetention", request, api.Repository)

    def set_ttl(self, name: str, ttl_seconds: int) -> api.Repository:
        """Have a repository deleted this long from now, or with zero never.

        To set a lifetime or to shorten one takes the right to delete the repository.
        """
        request = api.SetTtlRequest(name=name, ttl_seconds=ttl_seconds)
        return self._transport.call("Repositories/SetTtl", request, api.Repository)

    def accept_objects(self, name: str, oids: Iterable[str], *, withdraw: bool = False) -> api.Repository:
        """Let writes bring these objects in spite of their flaws, or with `withdraw` stop that."""
        request = api.AcceptObjectsRequest(name=name, oids=oids, withdraw=withdraw)
        return self._transport.call("Repositories/AcceptObjects", request, api.Repository)

    def lift_ban(self, name: str, oid: str) -> api.Repository:
        """Let writes bring a purged Git or LFS object again."""
        request = api.LiftBanRequest(name=name, oid=oid)
        return self._transport.call("Repositories/LiftBan", request, api.Repository)

    def set_visibility(self, name: str, *, public: bool) -> api.Repository:
        """Let anyone read a repository with no token, or stop that."""
        request = api.SetVisibilityRequest(name=name, public=public)
        return self._transport.call("Repositories/SetVisibility", request, api.Repository)

    def set_quota(
        self,
        name: str,
        *,
        bytes_max: int | None = None,
        pushes_per_second: int | None = None,
        refs_max: int | None = None,
    ) -> api.Repository:
        """Limit a repository's size, its rate of pushes or its number of refs.

        None leaves a quota as it is, and zero lifts it.
        """
        request = api.SetQuotaRequest(
            name=name, bytes_max=bytes_max, pushes_per_second=pushes_per_second, refs_max=refs_max
        )
        return self._transport.call("Repositories/SetQuota", request, api.Repository)

    def set_ref_rule(
        self,
        name: str,
        pattern: str,
        *,
        protected: bool | None = None,
        expire_seconds: int | None = None,
        land_only: bool | None = None,
        required_checks: str | Iterable[str] | None = None,
        add_checks: str | Iterable[str] = (),
        remove_checks: str | Iterable[str] = (),
        check_timeout_seconds: int | None = None,
        candidates_max: int | None = None,
        check_retries: int | None = None,
    ) -> api.Repository:
        """Change the rule for the refs that match a pattern. None leaves that part of it as it is.

        `protected` refuses force pushes and deletions. `land_only` refuses all pushes but landings.
        `expire_seconds` deletes a branch that has had no push for that long, and zero turns that off.

        `required_checks` sends landings through a merge queue, which the last three arguments are about.
        It replaces the rule's checks, while `add_checks` and `remove_checks` leave the others as they are.
        """
        request = api.SetRefRuleRequest(
            name=name,
            pattern=pattern,
            protected=protected,
            expire_seconds=expire_seconds,
            land_only=land_only,
            add_checks=_check_names(add_checks),
            remove_checks=_check_names(remove_checks),
            check_timeout_seconds=check_timeout_seconds,
            candidates_max=candidates_max,
            check_retries=check_retries,
        )
        if required_checks is not None:
            request.required_checks.CopyFrom(api.CheckNames(names=_check_names(required_checks)))
        return self._transport.call("Repositories/SetRefRule", request, api.Repository)

    def delete_repository(self, name: str) -> None:
        """Delete a repository. Within its retention, `undelete_repository` puts it back."""
        request = api.DeleteRepositoryRequest(name=name)
        self._transport.call("Repositories/DeleteRepository", request, api.DeleteRepositoryResponse)

    def undelete_repository(self, name: str, *, id: str = "", new_name: str = "") -> api.Repository:
        """Put back a deleted repository, under `new_name` if that is given.

        With no `id`, it is the last one that was deleted under the name.
        """
        request = api.UndeleteRepositoryRequest(name=name, id=id, new_name=new_name)
        return self._transport.call("Repositories/UndeleteRepository", request, api.Repository)

    def fork_repository(
        self, name: str, new_name: str, *, ttl_seconds: int = 0, on_progress: OnProgress = None
    ) -> api.Repository:
        """Copy a repository's refs and objects into a new one, and wait until that is done.

        With `ttl_seconds`, the fork is deleted after that time. It never inherits its source's lifetime.
        """
        request = api.ForkRepositoryRequest(name=name, new_name=new_name, ttl_seconds=ttl_seconds)
        return self._call_with_progress("Repositories/ForkRepository", request, on_progress).repository

    def watch(
        self,
        name: str,
        refs: Name | Iterable[Name] = (),
        *,
        from_version: int | None = None,
        outage_seconds: float = 600,
        statuses: bool = False,
    ) -> Watch:
        """Subscribe to the changes of refs after a version, or else from now on.

        `refs` are patterns; with none, all refs are watched. The `Watch` reconnects by itself, and raises
        once the server has been out of reach for `outage_seconds`.

        With `statuses`, there is also an event for each status that is set. It has a `status`, and no `ref`.
        """
        request = WatchRequest(
            name=name, refs=all_to_api_text(refs), from_version=from_version, statuses=statuses
        )
        watch = Watch(self._transport, request, outage_seconds)
        watch.subscribe()
        return watch

    def compact(self, name: str, *, on_progress: OnProgress = None) -> api.MaintenanceResult:
        """Merge a repository's packs now, and wait for that. Look at the result's `problems`."""
        return self._maintain("Compact", api.CompactRequest(name=name), on_progress)

    def collect_garbage(
        self,
        name: str,
        *,
        retain_seconds: int | None = None,
        now: bool = False,
        on_progress: OnProgress = None,
    ) -> api.MaintenanceResult:
        """Collect a repository's garbage now, and wait for that. Look at the result's `problems`.

        `retain_seconds` takes the place of the repository's retention. With `now`, the garbage is deleted at
        once, with no grace time.
        """
        request = api.CollectGarbageRequest(name=name, retain_seconds=retain_seconds, now=now)
        return self._maintain("CollectGarbage", request, on_progress)

    def purge(
        self, name: str, object: str, *, dry_run: bool = False, on_progress: OnProgress = None
    ) -> api.MaintenanceResult:
        """Erase one object for good, and ban its id. It is done only if the result's `purge.erased` is set.

        `object` is an id, REV:PATH, or sha256:ID for an LFS object. The result's `problems` name whatever is
        in the way, such as a ref that reaches it. With `dry_run`, nothing is changed.
        """
        request = api.PurgeRequest(name=name, object=to_api_text(object), dry_run=dry_run)
        return self._maintain("Purge", request, on_progress)

    def check(self, name: str, *, on_progress: OnProgress = None) -> api.MaintenanceResult:
        """Check all that is stored of a repository, like `ravenna fsck`. See the result's `problems`."""
        return self._maintain("Check", api.CheckRequest(name=name), on_progress)

    def backup(
        self, destination: str, *, recheck: bool = False, on_progress: OnProgress = None
    ) -> api.MaintenanceResult:
        """Bring a backup of the whole installation up to date. It is whole unless the result has `problems`.

        `destination` is an absolute path on the server's machine, or an s3:// or az:// URL. With `recheck`,
        what earlier runs have copied is read back too, and repaired.
        """
        request = api.BackupRequest(destination=destination, recheck=recheck)
        return self._maintain("Backup", request, on_progress)

    def cluster_status(self, name: str = "") -> api.ClusterStatus:
        """Return the nodes and their health. With a name, also which nodes serve that repository."""
        return self._transport.call("Cluster/GetStatus", api.GetStatusRequest(name=name), api.ClusterStatus)

    def usage(self, limit: int = 20) -> api.Usage:
        """Return the busiest tokens and repositories of the last minute, up to `limit` of each."""
        return self._transport.call("Cluster/GetUsage", api.GetUsageRequest(limit=limit), api.Usage)

    def whoami(self) -> api.Token:
        """Describe this client's token, and what it may do."""
        return self._transport.call("Tokens/WhoAmI", api.WhoAmIRequest(), api.Token)

    def create_token(self, spec: api.TokenSpec) -> api.Token:
        """Make a token. The result's field `token` is the secret, which cannot be had again."""
        return self.create_tokens([spec])[0]

    def create_tokens(self, specs: Iterable[api.TokenSpec]) -> list[api.Token]:
        """Like `create_token`, for many in one call. The results are in the order of the specs."""
        request = api.CreateTokensRequest(tokens=specs)
        return list(self._transport.call("Tokens/CreateTokens", request, api.CreateTokensResponse).tokens)

    def list_tokens(self, search: str = "") -> Iterator[api.Token]:
        """Iterate over the valid tokens, without their secrets. An issuer sees those that it made.

        `search` keeps those that have this text, in any case, in their name, ids, repositories or refs.
        """
        request = api.ListTokensRequest(search=search)
        while True:
            page = self._transport.call("Tokens/ListTokens", request, api.ListTokensResponse)
            yield from page.tokens
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def renew_tokens(self, *tokens_or_ids: str, ttl_seconds: int) -> api.ChangedTokens:
        """Give tokens that have not expired a new lifetime, from now.

        Those that it does not find are skipped: look at the result's `unknown_ids`.
        """
        request = api.RenewTokensRequest(tokens=tokens_or_ids, ttl_seconds=ttl_seconds)
        return self._transport.call("Tokens/RenewTokens", request, api.ChangedTokens)

    def revoke_tokens(self, *tokens_or_ids: str) -> api.ChangedTokens:
        """Revoke tokens, and any that they issued.

        Those that it does not find are skipped: look at the result's `unknown_ids`.
        """
        request = api.RevokeTokensRequest(tokens=tokens_or_ids)
        return self._transport.call("Tokens/RevokeTokens", request, api.ChangedTokens)

    def _maintain(self, method: str, request: Message, on_progress: OnProgress) -> api.MaintenanceResult:
        return self._call_with_progress(f"Maintenance/{method}", request, on_progress).result

    def _call_with_progress(self, method: str, request: Message, on_progress: OnProgress) -> api.Progress:
        """Make a call that streams its progress, and return the last message, which holds its outcome."""
        last = api.Progress()
        with closing(self._transport.stream(method, request, api.Progress)) as updates:
            for last in updates:
                is_outcome = last.HasField("result") or last.HasField("repository")
                if on_progress and not is_outcome:
                    on_progress(last)
        return last


def _check_names(checks: str | Iterable[str]) -> list[str]:
    return [checks] if isinstance(checks, str) else list(checks)
