"""The one place that decides who may do what, for Git, JSON and gRPC alike. It does no I/O.

A request is checked in steps, as more becomes known: `check_route` for its route, `check_repository` for the
name in it, `check_covers_repository` on the replica for the repository that has that name, and
`ref_refusal` for each ref that it would change. A caller who may not read a repository is never told that it
exists.
"""

import enum
from collections.abc import Sequence

from ravenna.access.caller import Caller, refs_quota
from ravenna.access.path_rules import PathRules, split
from ravenna.errors import DENIED, NotFound, PermissionDenied, RavennaError, Unauthenticated, show
from ravenna.git.receive import KEEP_IDS
from ravenna.git.refnames import MIRROR, matches_any
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.names import NameStatus


class Permission(enum.Enum):
    """What a route asks of its caller. Each value ends the sentence "this token may not"."""

    TOKEN = "call this"
    MONITOR = "read metrics and status; that needs a token made with --monitor"
    ISSUE = "manage tokens; that needs the admin token, or one made with --issuer"
    ADMIN = "call this; that needs the admin token"
    # These are about one repository.
    READ = "read"
    WRITE = "write to"
    CREATE = "create"
    REPORT = "set statuses in"
    EXTEND = "change the lifetime of"  # To set or shorten one takes `may_delete` too.
    DELETE = "delete"
    MANAGE = "manage"


# The routes that are not methods of the API. A method's route is its path.
PUSH = "push"
FETCH = "fetch"
READ_FILES = "read files"  # as plain HTTP
WRITE_FILES = "write files"
METRICS = "metrics"
CONSOLE = "console"  # It shows what the token's own calls give.
PUBLIC_CONSOLE = "public console"  # with no token: signing in, and public repositories
MCP = "mcp"  # Each call that a tool makes is checked by its own route.
REFLECTION = "reflection"
NO_ROUTE = "none"

TOKEN_NEEDED = "a token is needed, as the Basic password or as a Bearer token"
REPOSITORY_PERMISSIONS = frozenset(
    (
        Permission.READ,
        Permission.WRITE,
        Permission.CREATE,
        Permission.REPORT,
        Permission.EXTEND,
        Permission.DELETE,
        Permission.MANAGE,
    )
)
DELETE_ADVICE = "; that needs the admin token, or one made with --issuer --delete"

_ADVICE = {
    Permission.DELETE: DELETE_ADVICE,
    Permission.MANAGE: "; that needs the admin token",
    Permission.REPORT: "; that needs a token made with --checks",
}

_PERMISSION_BY_ROUTE = {
    PUSH: Permission.WRITE,
    FETCH: Permission.READ,
    READ_FILES: Permission.READ,
    WRITE_FILES: Permission.WRITE,
    METRICS: Permission.MONITOR,
    CONSOLE: Permission.TOKEN,
    PUBLIC_CONSOLE: Permission.READ,
    MCP: Permission.TOKEN,
    REFLECTION: Permission.TOKEN,
    NO_ROUTE: Permission.TOKEN,
    "/ravenna.v1.Repositories/ListRepositories": Permission.TOKEN,  # It lists only what the token covers.
    "/ravenna.v1.Repositories/GetRepository": Permission.READ,
    "/ravenna.v1.Repositories/GetRates": Permission.READ,
    "/ravenna.v1.Repositories/ForkRepository": Permission.READ,  # and the right to create the new one
    "/ravenna.v1.Repositories/CreateRepository": Permission.CREATE,
    "/ravenna.v1.Repositories/RenameRepository": Permission.MANAGE,
    "/ravenna.v1.Repositories/SetDefaultBranch": Permission.MANAGE,
    "/ravenna.v1.Repositories/SetRetention": Permission.MANAGE,
    "/ravenna.v1.Repositories/SetVisibility": Permission.MANAGE,
    "/ravenna.v1.Repositories/SetQuota": Permission.MANAGE,
    "/ravenna.v1.Repositories/AcceptObjects": Permission.MANAGE,
    "/ravenna.v1.Repositories/LiftBan": Permission.MANAGE,
    "/ravenna.v1.Repositories/SetRefRule": Permission.MANAGE,
    "/ravenna.v1.Repositories/DeleteRepository": Permission.DELETE,
    "/ravenna.v1.Repositories/SetTtl": Permission.EXTEND,
    "/ravenna.v1.Repositories/UndeleteRepository": Permission.MANAGE,
    "/ravenna.v1.Contents/Resolve": Permission.READ,
    "/ravenna.v1.Contents/ListRefs": Permission.READ,
    "/ravenna.v1.Contents/ListBranches": Permission.READ,
    "/ravenna.v1.Contents/ListTree": Permission.READ,
    "/ravenna.v1.Contents/ReadFiles": Permission.READ,
    "/ravenna.v1.Contents/ReadFile": Permission.READ,
    "/ravenna.v1.Contents/Log": Permission.READ,
    "/ravenna.v1.Contents/Diff": Permission.READ,
    "/ravenna.v1.Contents/MergeBase": Permission.READ,
    "/ravenna.v1.Contents/ReadLines": Permission.READ,
    "/ravenna.v1.Contents/FindFiles": Permission.READ,
    "/ravenna.v1.Contents/Blame": Permission.READ,
    "/ravenna.v1.Contents/Compare": Permission.READ,
    "/ravenna.v1.Contents/CompareMany": Permission.READ,
    "/ravenna.v1.Contents/FindLanded": Permission.READ,
    "/ravenna.v1.Contents/Grep": Permission.READ,
    "/ravenna.v1.Events/Watch": Permission.READ,
    "/ravenna.v1.Events/History": Permission.READ,
    "/ravenna.v1.Changes/Commit": Permission.WRITE,
    "/ravenna.v1.Changes/Land": Permission.WRITE,
    "/ravenna.v1.Changes/Merge": Permission.WRITE,
    "/ravenna.v1.Changes/Revert": Permission.WRITE,
    "/ravenna.v1.Changes/UpdateRefs": Permission.WRITE,
    "/ravenna.v1.Changes/Undo": Permission.WRITE,
    "/ravenna.v1.Checks/SetStatus": Permission.REPORT,
    "/ravenna.v1.Checks/ListStatuses": Permission.READ,
    "/ravenna.v1.Queue/GetQueues": Permission.READ,  # but not for an outsider, as with the next two
    "/ravenna.v1.Queue/GetLandings": Permission.READ,
    "/ravenna.v1.Queue/FollowEntry": Permission.READ,
    "/ravenna.v1.Queue/CancelEntry": Permission.WRITE,  # and only its own entries
    "/ravenna.v1.Queue/MoveToFront": Permission.MANAGE,
    "/ravenna.v1.Queue/SetPaused": Permission.MANAGE,
    "/ravenna.v1.Overlaps/ListOverlaps": Permission.READ,  # An outsider is shown no queued change.
    "/ravenna.v1.Hooks/AddHook": Permission.MANAGE,
    "/ravenna.v1.Hooks/ListHooks": Permission.MANAGE,
    "/ravenna.v1.Hooks/RemoveHook": Permission.MANAGE,
    "/ravenna.v1.Hooks/TestHook": Permission.MANAGE,
    "/ravenna.v1.Hooks/SkipDelivery": Permission.MANAGE,
    "/ravenna.v1.Maintenance/Compact": Permission.MANAGE,
    "/ravenna.v1.Maintenance/CollectGarbage": Permission.MANAGE,
    "/ravenna.v1.Maintenance/Purge": Permission.MANAGE,
    "/ravenna.v1.Maintenance/Check": Permission.MANAGE,
    "/ravenna.v1.Tokens/WhoAmI": Permission.TOKEN,
    "/ravenna.v1.Tokens/CreateTokens": Permission.ISSUE,
    "/ravenna.v1.Tokens/ListTokens": Permission.ISSUE,
    "/ravenna.v1.Tokens/RenewTokens": Permission.ISSUE,
    "/ravenna.v1.Tokens/RevokeTokens": Permission.ISSUE,
    "/ravenna.v1.Recall/RecallToken": Permission.ISSUE,
    "/ravenna.v1.Cluster/GetStatus": Permission.MONITOR,
}


def permission_for(route: str) -> Permission:
    """Return the permission that a route needs. One that is not in the table is the admin's alone."""
    return _PERMISSION_BY_ROUTE.get(route, Permission.ADMIN)


def check_route(caller: Caller, permission: Permission) -> None:
    """Raise unless the caller may use a route, as far as that is known before a repository is named."""
    if caller.admin or permission is Permission.READ:  # Anyone may read a public repository.
        return
    if caller.anonymous:
        raise _needs_token()
    if (
        permission is Permission.ADMIN
        or (permission is Permission.MONITOR and not caller.token.monitor)
        or (permission is Permission.ISSUE and not caller.token.issuer)
    ):
        raise PermissionDenied(f"token {caller.name} may not {permission.value}")


def check_repository(caller: Caller, permission: Permission, name: str, public: bool = False) -> None:
    """Raise unless the caller has this permission for a repository, judging by its name alone.

    The replica, which has the repository, goes on to call `check_covers_repository`.
    """
    covered = caller.covers(name)
    if caller.admin or (permission is Permission.READ and (covered or public)):
        return
    if covered and permission is Permission.WRITE and caller.write:
        return
    if covered and permission is Permission.REPORT and caller.token.checks:
        return
    if covered and permission is Permission.CREATE and may_create(caller):
        return
    if covered and permission is Permission.EXTEND and (may_create(caller) or may_delete(caller)):
        return
    if covered and permission is Permission.DELETE and may_delete(caller):
        return

    # It is refused. What remains is to say so without showing a private repository to an outsider.
    if not (covered or public or permission is Permission.CREATE):
        raise hidden_repository_error(caller, name)
    if caller.anonymous:
        raise _needs_token()
    advice = _ADVICE.get(permission, "")
    raise PermissionDenied(f"token {caller.name} may not {permission.value} {name}{advice}")


def check_covers_repository(caller: Caller, permission: Permission, header: pb.Header) -> None:
    """Raise unless the repository that a request has reached is the caller's, or public for a read.

    `header` must be from the state that will serve the request.
    """
    public = header.settings.public
    if caller.covers_repository(header) or (public and permission is Permission.READ):
        return
    if caller.covers(header.name):
        raise stale_token_error(caller, header.name)
    check_repository(caller, permission, header.name, public)


def stale_token_error(caller: Caller, name: str) -> NotFound:
    """Make the error for a token that was made for an earlier repository of this name."""
    return NotFound(f"repository {name} does not exist for this token: {_stale_token_advice(caller)}")


def check_takes_name(caller: Caller, status: NameStatus) -> None:
    """Raise unless the caller may give a repository this name: it must be able to open the result."""
    if not caller.covers_holder_of(status):
        raise PermissionDenied(f"this token may not create {status.name}: {_stale_token_advice(caller)}")


def generation_to_give(issuer: Caller, status: NameStatus) -> bytes:
    """Return the generation to which a new token's exact name is bound.

    An issuer that is itself bound to one repository can give only that one. Raises `PermissionDenied` if that
    repository does not have the name any more.
    """
    if issuer.covers(status.name) and not issuer.covers_holder_of(status):
        raise PermissionDenied(f"this token may not give {status.name}: {_stale_token_advice(issuer)}")
    return issuer.generations.get(status.name, status.generation)


def _stale_token_advice(caller: Caller) -> str:
    return f"the repository that token {caller.name} was made for was renamed or deleted; ask for a new token"


def hidden_repository_error(caller: Caller, name: str) -> RavennaError:
    """Make the one error for a repository that does not exist, and for one that the caller cannot read."""
    return _needs_token() if caller.anonymous else NotFound(f"repository {name} does not exist")


def may_create(caller: Caller) -> bool:
    """Whether the caller may create repositories in its scope: it must be allowed to write every ref."""
    return caller.write and not caller.refs


def may_delete(caller: Caller) -> bool:
    """Whether the caller may delete the repositories that it covers."""
    return caller.admin or caller.token.delete


def check_may_fork(caller: Caller) -> None:
    """Raise if the caller has path rules, since a fork puts every path of its source on new branches."""
    if caller.path_rules:
        raise PermissionDenied(f"token {caller.name} has path rules, so it may not fork")


def ref_refusal(caller: Caller, ref: bytes) -> str | None:
    """Return why the caller may not update this ref, or None if it may."""
    if ref.startswith(MIRROR):  # Whoever writes a sync's records decides what it forces or deletes.
        return None if caller.mirror else f"{DENIED}: a sync's records need a token made with --mirror"
    if not caller.refs or matches_any(caller.refs, ref):
        return None
    return f"{DENIED}: token {caller.name} may update only {show(b', '.join(caller.refs))}"


def deletion_refusal(caller: Caller, ref: bytes) -> str | None:
    """Return why the caller may not delete a ref that it may otherwise update, or None if it may.

    To `git push --mirror` or `--prune`, a ref that its clone was not shown looks like one to delete.
    """
    if (
        not caller.advertised_patterns
        or matches_any(caller.advertised_patterns, ref)
        or ref.startswith(MIRROR)
    ):
        return None
    return f"{DENIED}: token {caller.name} may not delete a ref that it is not shown"


def check_landing_options(caller: Caller, options: Sequence[bytes]) -> None:
    """Raise unless the caller may land with these push options.

    A landing that keeps its ids is not audited, and has no limit on its commits. So it is for syncs alone.
    """
    if KEEP_IDS in options and not caller.mirror:
        raise PermissionDenied(f"{DENIED}: the option {show(KEEP_IDS)} needs a token made with --mirror")


def check_issue(issuer: Caller, token: pb.Token) -> None:
    """Raise unless the token is no wider than the issuer's own."""
    if issuer.admin:
        return
    excess = _excess(issuer, token)
    if excess:
        raise PermissionDenied(f"token {issuer.name} may not give {excess}")


def _excess(issuer: Caller, token: pb.Token) -> str | None:
    """Name the first thing that the token has and its issuer lacks, or return None."""
    own = issuer.token
    if token.delete:
        return "the right to delete repositories; only the admin token may"
    if token.issuer:
        return "the right to issue tokens; only the admin token may"
    if token.mirror and not own.mirror:
        return "the right to write a sync's records (--mirror), which it lacks"
    if token.checks and not own.checks:
        return "the right to set statuses (--checks), which it lacks"
    if token.write and not own.write:
        return "the right to write, which it lacks"
    if token.monitor and not own.monitor:
        return "the right to monitor, which it lacks"
    for pattern in token.repositories:
        if not issuer.covers(pattern):
            return f"{pattern}, which is outside its own repositories"
    if token.write and issuer.refs:
        for ref in token.refs or [b"refs/*"]:  # A token with no patterns may update every ref.
            if not (matches_any(issuer.refs, ref) or (token.mirror and ref.startswith(MIRROR))):
                return f"{show(ref)}, which is outside its own refs"
    if issuer.path_rules:  # `tokens.make` has given the token the issuer's denied paths.
        own_paths = PathRules(issuer.path_rules)
        for prefix in token.path_rules.allowed:
            if not own_paths.covers(split(prefix)):
                return f"the path {show(prefix)}, which is outside its own paths"
    for what, theirs, ours in (
        ("a longer life", token.expires_ms, own.expires_ms),
        ("a higher rate", token.requests_per_second, own.requests_per_second),
        ("a larger push size", token.push_bytes_max, own.push_bytes_max),
        ("a larger quota of refs", refs_quota(token), issuer.refs_max),
    ):
        if ours and not 0 < theirs <= ours:  # Zero means no limit.
            return f"{what} than its own"
    return None


def _needs_token() -> Unauthenticated:
    return Unauthenticated(TOKEN_NEEDED)
