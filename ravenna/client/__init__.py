"""The Python client of Ravenna's API.

    from ravenna.client import Client

    with Client("http://127.0.0.1:8420", token) as client:
        client.create_repository("acme/app")

The names that are exported here are the public ones. Behind them:
- `client`: `Client`, with the calls that manage repositories and tokens.
- `reading`, `writing`: its calls that read and change a repository with no clone.
- `checks`: its calls for statuses and merge queues. `waiting`: the wait for a change in one.
- `overlaps`: its call that finds other work on the same files.
- `landing`: its calls that land, merge and revert.
- `recall`: its call that undoes a token's work.
- `hooks`: its calls for webhooks.
- `token_ids`: naming a token to the server without sending its secret.
- `watching`: the stream of events. `specs`: `TokenSpec`.
- `transport`, `retries`: making a call, and trying it again. `connections`, `wire`: how it travels over HTTP.
- `aio`: `AsyncClient`, which is generated from these modules.
- `discovery`, `logins`: finding the server and the token.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ravenna.client.client import Client
from ravenna.client.reading import Listing
from ravenna.client.specs import TokenSpec
from ravenna.client.waiting import Refused
from ravenna.client.watching import Watch
from ravenna.errors import (
    Aborted,
    AlreadyExists,
    Conflict,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Throttled,
    Unauthenticated,
    Unavailable,
)
from ravenna.proto.api_pb2 import (
    BackupResult,
    ChangedTokens,
    ClusterStatus,
    MaintenanceResult,
    Progress,
    PurgeResult,
    RefRule,
    Repository,
    RepositorySummary,
    Token,
    Usage,
)
from ravenna.proto.changes_pb2 import CommitResult, RefUpdate, UpdatedRefs
from ravenna.proto.checks_pb2 import (
    BranchQueue,
    Candidate,
    Landing,
    Landings,
    QueueEntry,
    Queues,
    Status,
    Statuses,
)
from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.proto.contents_pb2 import (
    BlameLine,
    BlamePage,
    Branch,
    Commit,
    Comparison,
    Comparisons,
    File,
    FileDiff,
    Files,
    LandedAs,
    LinePage,
    Match,
    MergeBases,
    Person,
    Ref,
    Resolved,
    TreeEntry,
)
from ravenna.proto.events_pb2 import Event
from ravenna.proto.hooks_pb2 import Hook, HookTest
from ravenna.proto.overlaps_pb2 import Overlap, OverlapList
from ravenna.proto.recall_pb2 import RecallReport, RecallStep

if TYPE_CHECKING:
    from ravenna.client.aio.client import AsyncClient
    from ravenna.client.aio.reading import AsyncListing
    from ravenna.client.aio.watching import AsyncWatch
else:
    _ASYNC_MODULES = {"AsyncClient": "client", "AsyncListing": "reading", "AsyncWatch": "watching"}

    def __getattr__(name: str) -> type:
        """Load the asyncio twin when it is first asked for, since aiohttp is slow to import."""
        if name not in _ASYNC_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.aio.{_ASYNC_MODULES[name]}"), name)


__all__ = [
    "Aborted",
    "AlreadyExists",
    "AsyncClient",
    "AsyncListing",
    "AsyncWatch",
    "BackupResult",
    "BlameLine",
    "BlamePage",
    "Branch",
    "BranchQueue",
    "Candidate",
    "ChangedTokens",
    "Client",
    "ClusterStatus",
    "Commit",
    "CommitResult",
    "Comparison",
    "Comparisons",
    "Conflict",
    "Event",
    "FailedPrecondition",
    "File",
    "FileConflict",
    "FileDiff",
    "Files",
    "Hook",
    "HookTest",
    "InvalidArgument",
    "LandedAs",
    "Landing",
    "Landings",
    "LimitExceeded",
    "LinePage",
    "Listing",
    "MaintenanceResult",
    "Match",
    "MergeBases",
    "NotFound",
    "OutcomeUnknown",
    "Overlap",
    "OverlapList",
    "PermissionDenied",
    "Person",
    "Progress",
    "PurgeResult",
    "QueueEntry",
    "Queues",
    "RavennaError",
    "RecallReport",
    "RecallStep",
    "Ref",
    "RefRule",
    "RefUpdate",
    "Refused",
    "Repository",
    "RepositorySummary",
    "Resolved",
    "Status",
    "Statuses",
    "Throttled",
    "Token",
    "TokenSpec",
    "TreeEntry",
    "Unauthenticated",
    "Unavailable",
    "UpdatedRefs",
    "Usage",
    "Watch",
]
