"""The one place that decides who may do what, for Git, JSON and gRPC alike. Pure."""

import enum

from ravenna.access.caller import Caller, refs_quota
from ravenna.errors import DENIED, NotFound, PermissionDenied, RavennaError, Unauthenticated, show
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
    MANAGE = "manage"


PUSH, FETCH, METRICS, REFLECTION, NO_ROUTE = "push", "fetch", "metrics", "reflection", "none"
CONSOLE = "console"  # It shows what the token's own calls give.
READ_FILES, WRITE_FILES = "read files", "write files"  # as plain HTTP
TOKEN_NEEDED = "a token is needed, as the Basic password or as a Bearer token"
OF_A_REPOSITORY = frozenset((Permission.READ, Permission.WRITE, Permission.CREATE, Permission.MANAGE))

_NEEDS = {
    PUSH: Permission.WRITE,
    FETCH: Permission.READ,
    READ_FILES: Permission.READ,
    WRITE_FILES: Permission.WRITE,
    METRICS: Permission.MONITOR,
    CONSOLE: Permission.TOKEN,
    REFLECTION: Permission.TOKEN,
    NO_ROUTE: Permission.TOKEN,
    **{
        f"/ravenna.v1.{method}": need
        for need, methods in {
            # The first lists only what the token covers.
            Permission.TOKEN: ["Repositories/ListRepositories", "Tokens/WhoAmI"],
            Permission.MONITOR: ["Cluster/GetStatus"],
            Permission.ISSUE: [f"Tokens/{verb}Tokens" for verb in ("Create", "List", "Renew", "Revoke")],
            Permission.READ: [
                "Repositories/GetRepository",
                "Repositories/ForkRepository",  # It also takes the right to create the new one.
                *(
                    f"Contents/{name}"
                    for name in ("Resolve", "ListRefs", "ListTree", "ReadFiles", "ReadFile")
                ),
                *(f"Contents/{name}" for name in ("Log", "Diff", "MergeBase", "Grep")),
                "Events/Watch",
                "Events/History",
            ],
            Permission.WRITE: [f"Changes/{name}" for name in ("Commit", "Land", "UpdateRefs", "Undo")],
            Permission.CREATE: ["Repositories/CreateRepository"],
            Permission.MANAGE: [
                "Repositories/RenameRepository",
                "Repositories/SetDefaultBranch",
                "Repositories/SetRetention",
                "Repositories/SetVisibility",
                "Repositories/SetQuota",
                "Repositories/SetRefRule",
                "Repositories/DeleteRepository",
                "Repositories/UndeleteRepository",
                "Maintenance/Compact",
                "Maintenance/CollectGarbage",
                "Maintenance/Check",
            ],
        }.items()
        for method in methods
    },
}


def need_of(route: str) -> Permission:
    """A route that is not in the table is the admin's alone."""
    return _NEEDS.get(route, Permission.ADMIN)


def check_route(caller: Caller, need: Permission) -> None:
    """All that can be decided before a repository is named."""
    if caller.admin or need is Permission.READ:
        return
    if caller.anonymous:
        raise _needs_token()
    if (
        need is Permission.ADMIN
        or (need is Permission.MONITOR and not caller.token.monitor)
        or (need is Permission.ISSUE and not caller.token.issuer)
    ):
        raise PermissionDenied(f"token {caller.name} may not {need.value}")


def check_repository(caller: Caller, need: Permission, name: str, public: bool = False) -> None:
    """All that can be decided from the name. The replica, which has the repository, calls `check_opens`."""
    covered = caller.covers(name)
    if caller.admin or (need is Permission.READ and (covered or public)):
        return
    if covered and (
        (need is Permission.WRITE and caller.write) or (need is Permission.CREATE and may_create(caller))
    ):
        return
    if not (covered or public or need is Permission.CREATE):
        raise hidden(caller, name)
    if caller.anonymous:
        raise _needs_token()
    advice = "; that needs the admin token" if need is Permission.MANAGE else ""
    raise PermissionDenied(f"token {caller.name} may not {need.value} {name}{advice}")


def check_opens(caller: Caller, need: Permission, header: pb.Header) -> None:
    """For the repository that a request has reached, in the state that will serve it."""
    public = header.settings.public
    if caller.opens(header) or (public and need is Permission.READ):
        return
    if caller.covers(header.name):
        raise not_its_repository(caller, header.name)
    check_repository(caller, need, header.name, public)


def not_its_repository(caller: Caller, name: str) -> NotFound:
    return NotFound(f"repository {name} does not exist for this token: {_outdated(caller)}")


def check_takes_name(caller: Caller, status: NameStatus) -> None:
    """A token may create only a repository that it will open."""
    if not caller.opens_holder_of(status):
        raise PermissionDenied(f"this token may not create {status.name}: {_outdated(caller)}")


def generation_to_give(issuer: Caller, status: NameStatus) -> bytes:
    """For a new token's exact name. An issuer that is bound to one repository can give only that one."""
    if issuer.covers(status.name) and not issuer.opens_holder_of(status):
        raise PermissionDenied(f"this token may not give {status.name}: {_outdated(issuer)}")
    return issuer.generations.get(status.name, status.generation)


def _outdated(caller: Caller) -> str:
    return f"the repository that token {caller.name} was made for was renamed or deleted; ask for a new token"


def hidden(caller: Caller, name: str) -> RavennaError:
    """The one answer for a repository that does not exist, and for one that the caller cannot read."""
    return _needs_token() if caller.anonymous else NotFound(f"repository {name} does not exist")


def may_create(caller: Caller) -> bool:
    """A repository in its scope."""
    return caller.write and not caller.refs


def ref_refusal(caller: Caller, ref: bytes) -> str | None:
    if ref.startswith(MIRROR):  # Whoever writes a sync's records decides what it forces or deletes.
        return None if caller.mirror else f"{DENIED}: a sync's records need a token made with --mirror"
    if not caller.refs or matches_any(caller.refs, ref):
        return None
    return f"{DENIED}: token {caller.name} may update only {show(b', '.join(caller.refs))}"


def deletion_refusal(caller: Caller, ref: bytes) -> str | None:
    """To `git push --mirror` or `--prune`, a ref that its clone was not shown looks like one to delete."""
    if not caller.shown_refs or matches_any(caller.shown_refs, ref) or ref.startswith(MIRROR):
        return None
    return f"{DENIED}: token {caller.name} may not delete a ref that it is not shown"


def check_issue(issuer: Caller, token: pb.Token) -> None:
    """Raise unless the token is no wider than the issuer's own."""
    if not issuer.admin and (excess := _excess(issuer, token)):
        raise PermissionDenied(f"token {issuer.name} may not give {excess}")


def _excess(issuer: Caller, token: pb.Token) -> str | None:
    own = issuer.token
    if token.issuer:
        return "the right to issue tokens; only the admin token may"
    if token.mirror and not own.mirror:
        return "the right to write a sync's records (--mirror), which it lacks"
    if token.write > own.write or token.monitor > own.monitor:
        return f"the right to {'write' if token.write > own.write else 'monitor'}, which it lacks"
    for pattern in token.repositories:
        if not issuer.covers(pattern):
            return f"{pattern}, which is outside its own repositories"
    if token.write and issuer.refs:
        for ref in token.refs or [b"refs/*"]:
            if not (matches_any(issuer.refs, ref) or (token.mirror and ref.startswith(MIRROR))):
                return f"{show(ref)}, which is outside its own refs"
    for what, theirs, ours in (
        ("a longer life", token.expires_ms, own.expires_ms),
        ("a higher rate", token.requests_per_second, own.requests_per_second),
        ("a larger push size", token.push_bytes_max, own.push_bytes_max),
        ("a larger quota of refs", refs_quota(token), issuer.refs_max),
    ):
        if ours and not 0 < theirs <= ours:
            return f"{what} than its own"
    return None


def _needs_token() -> Unauthenticated:
    return Unauthenticated(TOKEN_NEEDED)
