from ravenna.proto import conflicts_pb2 as _conflicts_pb2
from ravenna.proto import contents_pb2 as _contents_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union
from ravenna.proto.conflicts_pb2 import FileConflict as FileConflict

DESCRIPTOR: _descriptor.FileDescriptor

class CommitRequest(_message.Message):
    __slots__ = ("name", "branch", "expected", "start", "changes", "message", "author", "idempotency_key", "push_options", "allow_empty", "land", "nowait")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_EMPTY_FIELD_NUMBER: _ClassVar[int]
    LAND_FIELD_NUMBER: _ClassVar[int]
    NOWAIT_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    expected: str
    start: str
    changes: _containers.RepeatedCompositeFieldContainer[FileChange]
    message: str
    author: _contents_pb2.Person
    idempotency_key: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    allow_empty: bool
    land: bool
    nowait: bool
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., expected: _Optional[str] = ..., start: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[FileChange, _Mapping]]] = ..., message: _Optional[str] = ..., author: _Optional[_Union[_contents_pb2.Person, _Mapping]] = ..., idempotency_key: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ..., allow_empty: _Optional[bool] = ..., land: _Optional[bool] = ..., nowait: _Optional[bool] = ...) -> None: ...

class FileChange(_message.Message):
    __slots__ = ("path", "content", "text", "delete", "rename_from", "replace", "patch", "patch_text", "mode")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    RENAME_FROM_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    PATCH_TEXT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    text: str
    delete: bool
    rename_from: str
    replace: Replacement
    patch: bytes
    patch_text: str
    mode: str
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ..., text: _Optional[str] = ..., delete: _Optional[bool] = ..., rename_from: _Optional[str] = ..., replace: _Optional[_Union[Replacement, _Mapping]] = ..., patch: _Optional[bytes] = ..., patch_text: _Optional[str] = ..., mode: _Optional[str] = ...) -> None: ...

class Replacement(_message.Message):
    __slots__ = ("old", "old_text", "new", "new_text")
    OLD_FIELD_NUMBER: _ClassVar[int]
    OLD_TEXT_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    NEW_TEXT_FIELD_NUMBER: _ClassVar[int]
    old: bytes
    old_text: str
    new: bytes
    new_text: str
    def __init__(self, old: _Optional[bytes] = ..., old_text: _Optional[str] = ..., new: _Optional[bytes] = ..., new_text: _Optional[str] = ...) -> None: ...

class CommitResult(_message.Message):
    __slots__ = ("version", "commit", "outcome", "conflicts", "entry_id", "conflict_details", "dry_run", "source_commit", "source_deleted", "targets")
    class Target(_message.Message):
        __slots__ = ("before", "after")
        BEFORE_FIELD_NUMBER: _ClassVar[int]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        before: str
        after: str
        def __init__(self, before: _Optional[str] = ..., after: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    CONFLICT_DETAILS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    SOURCE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_DELETED_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    outcome: str
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    entry_id: int
    conflict_details: _containers.RepeatedCompositeFieldContainer[_conflicts_pb2.FileConflict]
    dry_run: bool
    source_commit: str
    source_deleted: bool
    targets: _containers.RepeatedCompositeFieldContainer[CommitResult.Target]
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., outcome: _Optional[str] = ..., conflicts: _Optional[_Iterable[str]] = ..., entry_id: _Optional[int] = ..., conflict_details: _Optional[_Iterable[_Union[_conflicts_pb2.FileConflict, _Mapping]]] = ..., dry_run: _Optional[bool] = ..., source_commit: _Optional[str] = ..., source_deleted: _Optional[bool] = ..., targets: _Optional[_Iterable[_Union[CommitResult.Target, _Mapping]]] = ...) -> None: ...

class LandRequest(_message.Message):
    __slots__ = ("name", "branch", "revision", "idempotency_key", "push_options", "nowait", "dry_run", "squash", "message", "delete_source")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    NOWAIT_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    SQUASH_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DELETE_SOURCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    revision: str
    idempotency_key: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    nowait: bool
    dry_run: bool
    squash: bool
    message: str
    delete_source: bool
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., revision: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ..., nowait: _Optional[bool] = ..., dry_run: _Optional[bool] = ..., squash: _Optional[bool] = ..., message: _Optional[str] = ..., delete_source: _Optional[bool] = ...) -> None: ...

class MergeRequest(_message.Message):
    __slots__ = ("name", "branch", "source", "changes", "expected", "message", "author", "idempotency_key", "push_options")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    source: str
    changes: _containers.RepeatedCompositeFieldContainer[FileChange]
    expected: str
    message: str
    author: _contents_pb2.Person
    idempotency_key: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., source: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[FileChange, _Mapping]]] = ..., expected: _Optional[str] = ..., message: _Optional[str] = ..., author: _Optional[_Union[_contents_pb2.Person, _Mapping]] = ..., idempotency_key: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ...) -> None: ...

class RevertRequest(_message.Message):
    __slots__ = ("name", "branch", "commits", "landing", "versions", "mainline", "message", "idempotency_key", "push_options", "nowait", "dry_run")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    LANDING_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    MAINLINE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    NOWAIT_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    commits: _containers.RepeatedScalarFieldContainer[str]
    landing: bool
    versions: _containers.RepeatedScalarFieldContainer[int]
    mainline: int
    message: str
    idempotency_key: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    nowait: bool
    dry_run: bool
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., commits: _Optional[_Iterable[str]] = ..., landing: _Optional[bool] = ..., versions: _Optional[_Iterable[int]] = ..., mainline: _Optional[int] = ..., message: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ..., nowait: _Optional[bool] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class UpdateRefsRequest(_message.Message):
    __slots__ = ("name", "updates", "idempotency_key", "push_options")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    updates: _containers.RepeatedCompositeFieldContainer[RefUpdate]
    idempotency_key: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., updates: _Optional[_Iterable[_Union[RefUpdate, _Mapping]]] = ..., idempotency_key: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ...) -> None: ...

class RefUpdate(_message.Message):
    __slots__ = ("ref", "expected", "new", "delete")
    REF_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    ref: str
    expected: str
    new: str
    delete: bool
    def __init__(self, ref: _Optional[str] = ..., expected: _Optional[str] = ..., new: _Optional[str] = ..., delete: _Optional[bool] = ...) -> None: ...

class UpdatedRefs(_message.Message):
    __slots__ = ("version", "moves", "dry_run")
    class Move(_message.Message):
        __slots__ = ("ref", "old", "new")
        REF_FIELD_NUMBER: _ClassVar[int]
        OLD_FIELD_NUMBER: _ClassVar[int]
        NEW_FIELD_NUMBER: _ClassVar[int]
        ref: str
        old: str
        new: str
        def __init__(self, ref: _Optional[str] = ..., old: _Optional[str] = ..., new: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    version: int
    moves: _containers.RepeatedCompositeFieldContainer[UpdatedRefs.Move]
    dry_run: bool
    def __init__(self, version: _Optional[int] = ..., moves: _Optional[_Iterable[_Union[UpdatedRefs.Move, _Mapping]]] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class UndoRequest(_message.Message):
    __slots__ = ("name", "ref", "to_version", "dry_run", "expected")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    TO_VERSION_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    ref: str
    to_version: int
    dry_run: bool
    expected: str
    def __init__(self, name: _Optional[str] = ..., ref: _Optional[str] = ..., to_version: _Optional[int] = ..., dry_run: _Optional[bool] = ..., expected: _Optional[str] = ...) -> None: ...
