from ravenna.proto import api_pb2 as _api_pb2
from ravenna.proto import recall_pb2 as _recall_pb2
from ravenna.proto import records_pb2 as _records_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecallInRequest(_message.Message):
    __slots__ = ("name", "repository_id", "token_id", "token", "since_ms", "dry_run")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    name: str
    repository_id: str
    token_id: str
    token: _records_pb2.Token
    since_ms: int
    dry_run: bool
    def __init__(self, name: _Optional[str] = ..., repository_id: _Optional[str] = ..., token_id: _Optional[str] = ..., token: _Optional[_Union[_records_pb2.Token, _Mapping]] = ..., since_ms: _Optional[int] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class ScrubRequest(_message.Message):
    __slots__ = ("repository_id", "version")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    version: int
    def __init__(self, repository_id: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class FolderFindings(_message.Message):
    __slots__ = ("has_damaged_log", "is_copy")
    HAS_DAMAGED_LOG_FIELD_NUMBER: _ClassVar[int]
    IS_COPY_FIELD_NUMBER: _ClassVar[int]
    has_damaged_log: bool
    is_copy: bool
    def __init__(self, has_damaged_log: _Optional[bool] = ..., is_copy: _Optional[bool] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("frames", "closing", "storage_format")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    CLOSING_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    closing: bool
    storage_format: int
    def __init__(self, frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., closing: _Optional[bool] = ..., storage_format: _Optional[int] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("id", "method", "caller", "payload", "more", "failure", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    method: str
    caller: bytes
    payload: bytes
    more: bool
    failure: Failure
    request_id: str
    def __init__(self, id: _Optional[int] = ..., method: _Optional[str] = ..., caller: _Optional[bytes] = ..., payload: _Optional[bytes] = ..., more: _Optional[bool] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class Caller(_message.Message):
    __slots__ = ("token", "admin", "max_staleness_ms")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    MAX_STALENESS_MS_FIELD_NUMBER: _ClassVar[int]
    token: _records_pb2.Token
    admin: bool
    max_staleness_ms: int
    def __init__(self, token: _Optional[_Union[_records_pb2.Token, _Mapping]] = ..., admin: _Optional[bool] = ..., max_staleness_ms: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message", "retry_seconds")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    retry_seconds: int
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ..., retry_seconds: _Optional[int] = ...) -> None: ...

class Members(_message.Message):
    __slots__ = ("members",)
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[_records_pb2.Member]
    def __init__(self, members: _Optional[_Iterable[_Union[_records_pb2.Member, _Mapping]]] = ...) -> None: ...

class GitRequest(_message.Message):
    __slots__ = ("name", "push", "protocol", "body", "ended", "failure", "advertised", "waiting_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUSH_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ADVERTISED_FIELD_NUMBER: _ClassVar[int]
    WAITING_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    push: bool
    protocol: int
    body: bytes
    ended: bool
    failure: Failure
    advertised: RepositoryVersion
    waiting_id: int
    def __init__(self, name: _Optional[str] = ..., push: _Optional[bool] = ..., protocol: _Optional[int] = ..., body: _Optional[bytes] = ..., ended: _Optional[bool] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., advertised: _Optional[_Union[RepositoryVersion, _Mapping]] = ..., waiting_id: _Optional[int] = ...) -> None: ...

class RepositoryVersion(_message.Message):
    __slots__ = ("repository_id", "version")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    version: int
    def __init__(self, repository_id: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class GitReply(_message.Message):
    __slots__ = ("data", "next_step", "patient", "waiting_id", "advertised")
    class NextStep(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NOTHING: _ClassVar[GitReply.NextStep]
        NEXT_PIECE: _ClassVar[GitReply.NextStep]
        DRAIN: _ClassVar[GitReply.NextStep]
        STREAM: _ClassVar[GitReply.NextStep]
    NOTHING: GitReply.NextStep
    NEXT_PIECE: GitReply.NextStep
    DRAIN: GitReply.NextStep
    STREAM: GitReply.NextStep
    DATA_FIELD_NUMBER: _ClassVar[int]
    NEXT_STEP_FIELD_NUMBER: _ClassVar[int]
    PATIENT_FIELD_NUMBER: _ClassVar[int]
    WAITING_ID_FIELD_NUMBER: _ClassVar[int]
    ADVERTISED_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    next_step: GitReply.NextStep
    patient: bool
    waiting_id: int
    advertised: RepositoryVersion
    def __init__(self, data: _Optional[bytes] = ..., next_step: _Optional[_Union[GitReply.NextStep, str]] = ..., patient: _Optional[bool] = ..., waiting_id: _Optional[int] = ..., advertised: _Optional[_Union[RepositoryVersion, _Mapping]] = ...) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Name(_message.Message):
    __slots__ = ("name", "repository_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    repository_id: str
    def __init__(self, name: _Optional[str] = ..., repository_id: _Optional[str] = ...) -> None: ...

class ListNamesRequest(_message.Message):
    __slots__ = ("prefix", "after", "limit")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    after: str
    limit: int
    def __init__(self, prefix: _Optional[str] = ..., after: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class Names(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedCompositeFieldContainer[Name]
    def __init__(self, names: _Optional[_Iterable[_Union[Name, _Mapping]]] = ...) -> None: ...

class CreateRequest(_message.Message):
    __slots__ = ("repository_id", "creation", "first")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    CREATION_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    creation: _records_pb2.Commit
    first: _records_pb2.Commit
    def __init__(self, repository_id: _Optional[str] = ..., creation: _Optional[_Union[_records_pb2.Commit, _Mapping]] = ..., first: _Optional[_Union[_records_pb2.Commit, _Mapping]] = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("repository_id", "commit")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    commit: _records_pb2.Commit
    def __init__(self, repository_id: _Optional[str] = ..., commit: _Optional[_Union[_records_pb2.Commit, _Mapping]] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("status", "outcomes", "reason")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[Verdict.Status]
        COMMITTED: _ClassVar[Verdict.Status]
        REJECTED: _ClassVar[Verdict.Status]
    UNKNOWN: Verdict.Status
    COMMITTED: Verdict.Status
    REJECTED: Verdict.Status
    STATUS_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    status: Verdict.Status
    outcomes: _containers.RepeatedCompositeFieldContainer[_records_pb2.Outcome]
    reason: str
    def __init__(self, status: _Optional[_Union[Verdict.Status, str]] = ..., outcomes: _Optional[_Iterable[_Union[_records_pb2.Outcome, _Mapping]]] = ..., reason: _Optional[str] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("repository_id", "version")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    version: int
    def __init__(self, repository_id: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ReadLogRequest(_message.Message):
    __slots__ = ("repository_id", "after", "wait")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    after: int
    wait: bool
    def __init__(self, repository_id: _Optional[str] = ..., after: _Optional[int] = ..., wait: _Optional[bool] = ...) -> None: ...

class StateReading(_message.Message):
    __slots__ = ("records", "snapshot", "gone", "transfer_id")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    GONE_FIELD_NUMBER: _ClassVar[int]
    TRANSFER_ID_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[_records_pb2.LogRecord]
    snapshot: _records_pb2.Checkpoint
    gone: bool
    transfer_id: str
    def __init__(self, records: _Optional[_Iterable[_Union[_records_pb2.LogRecord, _Mapping]]] = ..., snapshot: _Optional[_Union[_records_pb2.Checkpoint, _Mapping]] = ..., gone: _Optional[bool] = ..., transfer_id: _Optional[str] = ...) -> None: ...

class ReadPieceRequest(_message.Message):
    __slots__ = ("transfer_id",)
    TRANSFER_ID_FIELD_NUMBER: _ClassVar[int]
    transfer_id: str
    def __init__(self, transfer_id: _Optional[str] = ...) -> None: ...

class ArchiveLogRequest(_message.Message):
    __slots__ = ("repository_id", "checkpoint")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    checkpoint: bool
    def __init__(self, repository_id: _Optional[str] = ..., checkpoint: _Optional[bool] = ...) -> None: ...

class Archived(_message.Message):
    __slots__ = ("version", "checkpoint_version")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    checkpoint_version: int
    def __init__(self, version: _Optional[int] = ..., checkpoint_version: _Optional[int] = ...) -> None: ...

class Time(_message.Message):
    __slots__ = ("time_ms",)
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    def __init__(self, time_ms: _Optional[int] = ...) -> None: ...

class FindWorkRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Work(_message.Message):
    __slots__ = ("busy", "due")
    BUSY_FIELD_NUMBER: _ClassVar[int]
    DUE_FIELD_NUMBER: _ClassVar[int]
    busy: _containers.RepeatedScalarFieldContainer[str]
    due: _containers.RepeatedCompositeFieldContainer[DueJob]
    def __init__(self, busy: _Optional[_Iterable[str]] = ..., due: _Optional[_Iterable[_Union[DueJob, _Mapping]]] = ...) -> None: ...

class DueJob(_message.Message):
    __slots__ = ("repository_id", "time_ms", "ticket")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    time_ms: int
    ticket: bytes
    def __init__(self, repository_id: _Optional[str] = ..., time_ms: _Optional[int] = ..., ticket: _Optional[bytes] = ...) -> None: ...

class ScheduleRequest(_message.Message):
    __slots__ = ("repository_id", "time_ms", "done")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    time_ms: int
    done: _containers.RepeatedCompositeFieldContainer[DueJob]
    def __init__(self, repository_id: _Optional[str] = ..., time_ms: _Optional[int] = ..., done: _Optional[_Iterable[_Union[DueJob, _Mapping]]] = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ("rows",)
    class Row(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[Rows.Row]
    def __init__(self, rows: _Optional[_Iterable[_Union[Rows.Row, _Mapping]]] = ...) -> None: ...

class Swaps(_message.Message):
    __slots__ = ("swaps",)
    class Swap(_message.Message):
        __slots__ = ("key", "expected", "new")
        KEY_FIELD_NUMBER: _ClassVar[int]
        EXPECTED_FIELD_NUMBER: _ClassVar[int]
        NEW_FIELD_NUMBER: _ClassVar[int]
        key: str
        expected: bytes
        new: bytes
        def __init__(self, key: _Optional[str] = ..., expected: _Optional[bytes] = ..., new: _Optional[bytes] = ...) -> None: ...
    SWAPS_FIELD_NUMBER: _ClassVar[int]
    swaps: _containers.RepeatedCompositeFieldContainer[Swaps.Swap]
    def __init__(self, swaps: _Optional[_Iterable[_Union[Swaps.Swap, _Mapping]]] = ...) -> None: ...

class Swapped(_message.Message):
    __slots__ = ("done",)
    DONE_FIELD_NUMBER: _ClassVar[int]
    done: bool
    def __init__(self, done: _Optional[bool] = ...) -> None: ...

class PageToken(_message.Message):
    __slots__ = ("version", "oids", "after", "skip", "through", "offset_bytes", "line_number", "total_lines", "now_ms")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OIDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    LINE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
    NOW_MS_FIELD_NUMBER: _ClassVar[int]
    version: int
    oids: _containers.RepeatedScalarFieldContainer[bytes]
    after: bytes
    skip: int
    through: int
    offset_bytes: int
    line_number: int
    total_lines: int
    now_ms: int
    def __init__(self, version: _Optional[int] = ..., oids: _Optional[_Iterable[bytes]] = ..., after: _Optional[bytes] = ..., skip: _Optional[int] = ..., through: _Optional[int] = ..., offset_bytes: _Optional[int] = ..., line_number: _Optional[int] = ..., total_lines: _Optional[int] = ..., now_ms: _Optional[int] = ...) -> None: ...

class LookRequest(_message.Message):
    __slots__ = ("name", "location", "revision_only", "wants_charset")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    REVISION_ONLY_FIELD_NUMBER: _ClassVar[int]
    WANTS_CHARSET_FIELD_NUMBER: _ClassVar[int]
    name: str
    location: bytes
    revision_only: bool
    wants_charset: bool
    def __init__(self, name: _Optional[str] = ..., location: _Optional[bytes] = ..., revision_only: _Optional[bool] = ..., wants_charset: _Optional[bool] = ...) -> None: ...

class ResolvedPath(_message.Message):
    __slots__ = ("repository_id", "public", "version", "path", "is_folder", "oid", "size_bytes", "modified_seconds", "content", "lfs_oid", "is_utf8_text")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    IS_FOLDER_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LFS_OID_FIELD_NUMBER: _ClassVar[int]
    IS_UTF8_TEXT_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    public: bool
    version: bytes
    path: bytes
    is_folder: bool
    oid: bytes
    size_bytes: int
    modified_seconds: int
    content: bytes
    lfs_oid: str
    is_utf8_text: bool
    def __init__(self, repository_id: _Optional[str] = ..., public: _Optional[bool] = ..., version: _Optional[bytes] = ..., path: _Optional[bytes] = ..., is_folder: _Optional[bool] = ..., oid: _Optional[bytes] = ..., size_bytes: _Optional[int] = ..., modified_seconds: _Optional[int] = ..., content: _Optional[bytes] = ..., lfs_oid: _Optional[str] = ..., is_utf8_text: _Optional[bool] = ...) -> None: ...

class FindHiddenRequest(_message.Message):
    __slots__ = ("name", "repository_id", "refs", "oids", "lfs_sizes")
    class LfsSizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    OIDS_FIELD_NUMBER: _ClassVar[int]
    LFS_SIZES_FIELD_NUMBER: _ClassVar[int]
    name: str
    repository_id: str
    refs: _containers.RepeatedScalarFieldContainer[bytes]
    oids: _containers.RepeatedScalarFieldContainer[bytes]
    lfs_sizes: _containers.ScalarMap[str, int]
    def __init__(self, name: _Optional[str] = ..., repository_id: _Optional[str] = ..., refs: _Optional[_Iterable[bytes]] = ..., oids: _Optional[_Iterable[bytes]] = ..., lfs_sizes: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Hidden(_message.Message):
    __slots__ = ("refs", "oids", "lfs_oids")
    REFS_FIELD_NUMBER: _ClassVar[int]
    OIDS_FIELD_NUMBER: _ClassVar[int]
    LFS_OIDS_FIELD_NUMBER: _ClassVar[int]
    refs: _containers.RepeatedScalarFieldContainer[bytes]
    oids: _containers.RepeatedScalarFieldContainer[bytes]
    lfs_oids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, refs: _Optional[_Iterable[bytes]] = ..., oids: _Optional[_Iterable[bytes]] = ..., lfs_oids: _Optional[_Iterable[str]] = ...) -> None: ...

class ReadBlobRequest(_message.Message):
    __slots__ = ("name", "oid", "start", "stop", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    oid: bytes
    start: int
    stop: int
    size_bytes: int
    def __init__(self, name: _Optional[str] = ..., oid: _Optional[bytes] = ..., start: _Optional[int] = ..., stop: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class ReadArchiveRequest(_message.Message):
    __slots__ = ("name", "version", "format", "prefix", "compression_level", "directory", "pathspecs", "lists_paths")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_LEVEL_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    PATHSPECS_FIELD_NUMBER: _ClassVar[int]
    LISTS_PATHS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: bytes
    format: str
    prefix: bytes
    compression_level: int
    directory: bytes
    pathspecs: _containers.RepeatedScalarFieldContainer[bytes]
    lists_paths: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[bytes] = ..., format: _Optional[str] = ..., prefix: _Optional[bytes] = ..., compression_level: _Optional[int] = ..., directory: _Optional[bytes] = ..., pathspecs: _Optional[_Iterable[bytes]] = ..., lists_paths: _Optional[bool] = ...) -> None: ...

class ArchivePiece(_message.Message):
    __slots__ = ("data", "listing", "is_volatile")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LISTING_FIELD_NUMBER: _ClassVar[int]
    IS_VOLATILE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    listing: bytes
    is_volatile: bool
    def __init__(self, data: _Optional[bytes] = ..., listing: _Optional[bytes] = ..., is_volatile: _Optional[bool] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ReadVersionsRequest(_message.Message):
    __slots__ = ("repository_ids",)
    REPOSITORY_IDS_FIELD_NUMBER: _ClassVar[int]
    repository_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, repository_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Versions(_message.Message):
    __slots__ = ("versions",)
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, versions: _Optional[_Iterable[int]] = ...) -> None: ...
