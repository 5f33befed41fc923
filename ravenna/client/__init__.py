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
    NotFound,
    OutcomeUnknown,
    RavennaError,
    Unauthenticated,
    Unavailable,
)
from ravenna.proto.api_pb2 import ClusterStatus, MaintenanceResult, Progress, Repository, RepositorySummary

__all__ = [
    "AlreadyExists",
    "Client",
    "ClusterStatus",
    "FailedPrecondition",
    "InvalidArgument",
    "MaintenanceResult",
    "NotFound",
    "OutcomeUnknown",
    "Progress",
    "RavennaError",
    "Repository",
    "RepositorySummary",
    "Unauthenticated",
    "Unavailable",
]
