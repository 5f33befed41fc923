from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListOverlapsRequest(_message.Message):
    __slots__ = ("name", "branch", "base", "conflicts_only", "page_size", "page_token", "recent_branches")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    RECENT_BRANCHES_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    base: str
    conflicts_only: bool
    page_size: int
    page_token: str
    recent_branches: int
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., base: _Optional[str] = ..., conflicts_only: _Optional[bool] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., recent_branches: _Optional[int] = ...) -> None: ...

class OverlapList(_message.Message):
    __slots__ = ("version", "commit", "base", "base_commit", "changed_files", "base_conflicts", "overlaps", "next_page_token", "skipped_count", "skipped", "unread_count")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    BASE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FILES_FIELD_NUMBER: _ClassVar[int]
    BASE_CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    OVERLAPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_COUNT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    UNREAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    base: str
    base_commit: str
    changed_files: int
    base_conflicts: _containers.RepeatedScalarFieldContainer[str]
    overlaps: _containers.RepeatedCompositeFieldContainer[Overlap]
    next_page_token: str
    skipped_count: int
    skipped: _containers.RepeatedScalarFieldContainer[str]
    unread_count: int
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., base: _Optional[str] = ..., base_commit: _Optional[str] = ..., changed_files: _Optional[int] = ..., base_conflicts: _Optional[_Iterable[str]] = ..., overlaps: _Optional[_Iterable[_Union[Overlap, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., skipped_count: _Optional[int] = ..., skipped: _Optional[_Iterable[str]] = ..., unread_count: _Optional[int] = ...) -> None: ...

class Overlap(_message.Message):
    __slots__ = ("ref", "commit", "entry_id", "place", "actor", "paths", "path_count", "verdict", "conflicts", "reason", "conflicts_with_base")
    REF_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    PATH_COUNT_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_WITH_BASE_FIELD_NUMBER: _ClassVar[int]
    ref: str
    commit: str
    entry_id: int
    place: int
    actor: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    path_count: int
    verdict: str
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    conflicts_with_base: bool
    def __init__(self, ref: _Optional[str] = ..., commit: _Optional[str] = ..., entry_id: _Optional[int] = ..., place: _Optional[int] = ..., actor: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., path_count: _Optional[int] = ..., verdict: _Optional[str] = ..., conflicts: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ..., conflicts_with_base: _Optional[bool] = ...) -> None: ...
