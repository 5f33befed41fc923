"""The Python client of Ravenna's API.

from ravenna.client import Client

with Client("http://127.0.0.1:8420", token) as client:
    client.create_repository("acme/app")
"""

from ravenna.client.client import Client
from ravenna.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Unauthenticated,
    Unavailable,
)
from ravenna.proto.api_pb2 import (
    ChangedTokens,
    ClusterStatus,
    MaintenanceResult,
    Progress,
    RefRule,
    Repository,
    RepositorySummary,
    Token,
    TokenSpec,
    Usage,
)

__all__ = [
    "AlreadyExists",
    "ChangedTokens",
    "Client",
    "ClusterStatus",
    "FailedPrecondition",
    "InvalidArgument",
    "LimitExceeded",
    "MaintenanceResult",
    "NotFound",
    "OutcomeUnknown",
    "PermissionDenied",
    "Progress",
    "RavennaError",
    "RefRule",
    "Repository",
    "RepositorySummary",
    "Token",
    "TokenSpec",
    "Unauthenticated",
    "Unavailable",
    "Usage",
]
