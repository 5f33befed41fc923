from ravenna.proto import checks_pb2 as _checks_pb2
from ravenna.proto import events_pb2 as _events_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ResolveRequest(_message.Message):
    __slots__ = ("name", "revision", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    version: int
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Resolved(_message.Message):
    __slots__ = ("version", "oid", "kind", "commit", "ref")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    version: int
    oid: str
    kind: str
    commit: str
    ref: str
    def __init__(self, version: _Optional[int] = ..., oid: _Optional[str] = ..., kind: _Optional[str] = ..., commit: _Optional[str] = ..., ref: _Optional[str] = ...) -> None: ...

class ListRefsRequest(_message.Message):
    __slots__ = ("name", "refs", "version", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    refs: _containers.RepeatedScalarFieldContainer[str]
    version: int
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., refs: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class RefPage(_message.Message):
    __slots__ = ("version", "refs", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    refs: _containers.RepeatedCompositeFieldContainer[Ref]
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., refs: _Optional[_Iterable[_Union[Ref, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Ref(_message.Message):
    __slots__ = ("name", "oid", "peeled", "time")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    PEELED_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    name: str
    oid: str
    peeled: str
    time: str
    def __init__(self, name: _Optional[str] = ..., oid: _Optional[str] = ..., peeled: _Optional[str] = ..., time: _Optional[str] = ...) -> None: ...

class ListBranchesRequest(_message.Message):
    __slots__ = ("name", "search", "token_id", "order", "skip", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    search: str
    token_id: str
    order: str
    skip: int
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., search: _Optional[str] = ..., token_id: _Optional[str] = ..., order: _Optional[str] = ..., skip: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class BranchPage(_message.Message):
    __slots__ = ("version", "branches", "next_page_token", "total", "matches")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    version: int
    branches: _containers.RepeatedCompositeFieldContainer[Branch]
    next_page_token: str
    total: int
    matches: int
    def __init__(self, version: _Optional[int] = ..., branches: _Optional[_Iterable[_Union[Branch, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., total: _Optional[int] = ..., matches: _Optional[int] = ...) -> None: ...

class Branch(_message.Message):
    __slots__ = ("name", "oid", "time", "actor", "token_id", "statuses")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    name: str
    oid: str
    time: str
    actor: str
    token_id: str
    statuses: _containers.RepeatedCompositeFieldContainer[_checks_pb2.Status]
    def __init__(self, name: _Optional[str] = ..., oid: _Optional[str] = ..., time: _Optional[str] = ..., actor: _Optional[str] = ..., token_id: _Optional[str] = ..., statuses: _Optional[_Iterable[_Union[_checks_pb2.Status, _Mapping]]] = ...) -> None: ...

class ListTreeRequest(_message.Message):
    __slots__ = ("name", "revision", "path", "recursive", "version", "page_size", "page_token", "with_sizes", "with_last_commits")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    RECURSIVE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WITH_SIZES_FIELD_NUMBER: _ClassVar[int]
    WITH_LAST_COMMITS_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    path: str
    recursive: bool
    version: int
    page_size: int
    page_token: str
    with_sizes: bool
    with_last_commits: bool
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., path: _Optional[str] = ..., recursive: _Optional[bool] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., with_sizes: _Optional[bool] = ..., with_last_commits: _Optional[bool] = ...) -> None: ...

class TreePage(_message.Message):
    __slots__ = ("version", "commit", "entries", "next_page_token", "last_commits")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    LAST_COMMITS_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    entries: _containers.RepeatedCompositeFieldContainer[TreeEntry]
    next_page_token: str
    last_commits: _containers.RepeatedCompositeFieldContainer[LastCommit]
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., entries: _Optional[_Iterable[_Union[TreeEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., last_commits: _Optional[_Iterable[_Union[LastCommit, _Mapping]]] = ...) -> None: ...

class LastCommit(_message.Message):
    __slots__ = ("oid", "subject", "time")
    OID_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    oid: str
    subject: str
    time: str
    def __init__(self, oid: _Optional[str] = ..., subject: _Optional[str] = ..., time: _Optional[str] = ...) -> None: ...

class TreeEntry(_message.Message):
    __slots__ = ("path", "kind", "mode", "oid", "size")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: str
    mode: str
    oid: str
    size: int
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[str] = ..., mode: _Optional[str] = ..., oid: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class ReadFilesRequest(_message.Message):
    __slots__ = ("name", "revision", "paths", "version", "as_text")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AS_TEXT_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    version: int
    as_text: bool
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., as_text: _Optional[bool] = ...) -> None: ...

class Files(_message.Message):
    __slots__ = ("version", "commit", "files")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    files: _containers.RepeatedCompositeFieldContainer[File]
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "mode", "oid", "size", "content", "text", "missing", "omitted")
    PATH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    path: str
    mode: str
    oid: str
    size: int
    content: bytes
    text: str
    missing: bool
    omitted: bool
    def __init__(self, path: _Optional[str] = ..., mode: _Optional[str] = ..., oid: _Optional[str] = ..., size: _Optional[int] = ..., content: _Optional[bytes] = ..., text: _Optional[str] = ..., missing: _Optional[bool] = ..., omitted: _Optional[bool] = ...) -> None: ...

class ReadFileRequest(_message.Message):
    __slots__ = ("name", "revision", "path", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    path: str
    version: int
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., path: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("version", "commit", "file", "data")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    file: File
    data: bytes
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., file: _Optional[_Union[File, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class ReadLinesRequest(_message.Message):
    __slots__ = ("name", "revision", "path", "start_line", "end_line", "as_text", "version", "page_bytes", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    START_LINE_FIELD_NUMBER: _ClassVar[int]
    END_LINE_FIELD_NUMBER: _ClassVar[int]
    AS_TEXT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    path: str
    start_line: int
    end_line: int
    as_text: bool
    version: int
    page_bytes: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., path: _Optional[str] = ..., start_line: _Optional[int] = ..., end_line: _Optional[int] = ..., as_text: _Optional[bool] = ..., version: _Optional[int] = ..., page_bytes: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class LinePage(_message.Message):
    __slots__ = ("version", "commit", "file", "start_line", "end_line", "total_lines", "content", "text", "ends_mid_line", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    START_LINE_FIELD_NUMBER: _ClassVar[int]
    END_LINE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ENDS_MID_LINE_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    file: File
    start_line: int
    end_line: int
    total_lines: int
    content: bytes
    text: str
    ends_mid_line: bool
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., file: _Optional[_Union[File, _Mapping]] = ..., start_line: _Optional[int] = ..., end_line: _Optional[int] = ..., total_lines: _Optional[int] = ..., content: _Optional[bytes] = ..., text: _Optional[str] = ..., ends_mid_line: _Optional[bool] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class FindFilesRequest(_message.Message):
    __slots__ = ("name", "revision", "globs", "ignore_case", "with_sizes", "version", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    GLOBS_FIELD_NUMBER: _ClassVar[int]
    IGNORE_CASE_FIELD_NUMBER: _ClassVar[int]
    WITH_SIZES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    globs: _containers.RepeatedScalarFieldContainer[str]
    ignore_case: bool
    with_sizes: bool
    version: int
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., globs: _Optional[_Iterable[str]] = ..., ignore_case: _Optional[bool] = ..., with_sizes: _Optional[bool] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class BlameRequest(_message.Message):
    __slots__ = ("name", "revision", "path", "start_line", "end_line", "version", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    START_LINE_FIELD_NUMBER: _ClassVar[int]
    END_LINE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    path: str
    start_line: int
    end_line: int
    version: int
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., path: _Optional[str] = ..., start_line: _Optional[int] = ..., end_line: _Optional[int] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class BlamePage(_message.Message):
    __slots__ = ("version", "commit", "lines", "commits", "total_lines", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    lines: _containers.RepeatedCompositeFieldContainer[BlameLine]
    commits: _containers.RepeatedCompositeFieldContainer[Commit]
    total_lines: int
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., lines: _Optional[_Iterable[_Union[BlameLine, _Mapping]]] = ..., commits: _Optional[_Iterable[_Union[Commit, _Mapping]]] = ..., total_lines: _Optional[int] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class BlameLine(_message.Message):
    __slots__ = ("line_number", "line", "truncated", "commit", "original_path", "original_line_number")
    LINE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_PATH_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_LINE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    line_number: int
    line: str
    truncated: bool
    commit: str
    original_path: str
    original_line_number: int
    def __init__(self, line_number: _Optional[int] = ..., line: _Optional[str] = ..., truncated: _Optional[bool] = ..., commit: _Optional[str] = ..., original_path: _Optional[str] = ..., original_line_number: _Optional[int] = ...) -> None: ...

class LogRequest(_message.Message):
    __slots__ = ("name", "revision", "exclude", "paths", "first_parent", "version", "page_size", "page_token", "author", "text", "since", "until", "actor")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    FIRST_PARENT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    exclude: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    first_parent: bool
    version: int
    page_size: int
    page_token: str
    author: str
    text: str
    since: str
    until: str
    actor: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., exclude: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., first_parent: _Optional[bool] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., author: _Optional[str] = ..., text: _Optional[str] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., actor: _Optional[str] = ...) -> None: ...

class LogPage(_message.Message):
    __slots__ = ("version", "commits", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    commits: _containers.RepeatedCompositeFieldContainer[Commit]
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., commits: _Optional[_Iterable[_Union[Commit, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("oid", "tree", "parents", "author", "committer", "message", "truncated", "subject", "statuses")
    OID_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    COMMITTER_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    oid: str
    tree: str
    parents: _containers.RepeatedScalarFieldContainer[str]
    author: Person
    committer: Person
    message: str
    truncated: bool
    subject: str
    statuses: _containers.RepeatedCompositeFieldContainer[_checks_pb2.Status]
    def __init__(self, oid: _Optional[str] = ..., tree: _Optional[str] = ..., parents: _Optional[_Iterable[str]] = ..., author: _Optional[_Union[Person, _Mapping]] = ..., committer: _Optional[_Union[Person, _Mapping]] = ..., message: _Optional[str] = ..., truncated: _Optional[bool] = ..., subject: _Optional[str] = ..., statuses: _Optional[_Iterable[_Union[_checks_pb2.Status, _Mapping]]] = ...) -> None: ...

class Person(_message.Message):
    __slots__ = ("name", "email", "time")
    NAME_FIELD_NUMBER: _ClassVar[int]
    EMAIL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    name: str
    email: str
    time: str
    def __init__(self, name: _Optional[str] = ..., email: _Optional[str] = ..., time: _Optional[str] = ...) -> None: ...

class DiffRequest(_message.Message):
    __slots__ = ("name", "base", "revision", "paths", "names_only", "version", "page_size", "page_token", "from_merge_base", "with_stats")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    NAMES_ONLY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FROM_MERGE_BASE_FIELD_NUMBER: _ClassVar[int]
    WITH_STATS_FIELD_NUMBER: _ClassVar[int]
    name: str
    base: str
    revision: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    names_only: bool
    version: int
    page_size: int
    page_token: str
    from_merge_base: bool
    with_stats: bool
    def __init__(self, name: _Optional[str] = ..., base: _Optional[str] = ..., revision: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., names_only: _Optional[bool] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., from_merge_base: _Optional[bool] = ..., with_stats: _Optional[bool] = ...) -> None: ...

class DiffPage(_message.Message):
    __slots__ = ("version", "base", "commit", "files", "next_page_token", "total_files", "total_additions", "total_deletions")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FILES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_ADDITIONS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_DELETIONS_FIELD_NUMBER: _ClassVar[int]
    version: int
    base: str
    commit: str
    files: _containers.RepeatedCompositeFieldContainer[FileDiff]
    next_page_token: str
    total_files: int
    total_additions: int
    total_deletions: int
    def __init__(self, version: _Optional[int] = ..., base: _Optional[str] = ..., commit: _Optional[str] = ..., files: _Optional[_Iterable[_Union[FileDiff, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., total_files: _Optional[int] = ..., total_additions: _Optional[int] = ..., total_deletions: _Optional[int] = ...) -> None: ...

class FileDiff(_message.Message):
    __slots__ = ("status", "path", "old_path", "old_mode", "new_mode", "old_oid", "new_oid", "patch", "patch_bytes", "truncated", "additions", "deletions", "binary")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OLD_PATH_FIELD_NUMBER: _ClassVar[int]
    OLD_MODE_FIELD_NUMBER: _ClassVar[int]
    NEW_MODE_FIELD_NUMBER: _ClassVar[int]
    OLD_OID_FIELD_NUMBER: _ClassVar[int]
    NEW_OID_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    PATCH_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    ADDITIONS_FIELD_NUMBER: _ClassVar[int]
    DELETIONS_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    status: str
    path: str
    old_path: str
    old_mode: str
    new_mode: str
    old_oid: str
    new_oid: str
    patch: str
    patch_bytes: bytes
    truncated: bool
    additions: int
    deletions: int
    binary: bool
    def __init__(self, status: _Optional[str] = ..., path: _Optional[str] = ..., old_path: _Optional[str] = ..., old_mode: _Optional[str] = ..., new_mode: _Optional[str] = ..., old_oid: _Optional[str] = ..., new_oid: _Optional[str] = ..., patch: _Optional[str] = ..., patch_bytes: _Optional[bytes] = ..., truncated: _Optional[bool] = ..., additions: _Optional[int] = ..., deletions: _Optional[int] = ..., binary: _Optional[bool] = ...) -> None: ...

class MergeBaseRequest(_message.Message):
    __slots__ = ("name", "first", "second", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SECOND_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    first: str
    second: str
    version: int
    def __init__(self, name: _Optional[str] = ..., first: _Optional[str] = ..., second: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class MergeBases(_message.Message):
    __slots__ = ("version", "commits")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    version: int
    commits: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., commits: _Optional[_Iterable[str]] = ...) -> None: ...

class CompareRequest(_message.Message):
    __slots__ = ("name", "base", "revision", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    base: str
    revision: str
    version: int
    def __init__(self, name: _Optional[str] = ..., base: _Optional[str] = ..., revision: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("version", "base", "commit", "ahead", "behind", "merge_bases")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    BEHIND_FIELD_NUMBER: _ClassVar[int]
    MERGE_BASES_FIELD_NUMBER: _ClassVar[int]
    version: int
    base: str
    commit: str
    ahead: int
    behind: int
    merge_bases: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., base: _Optional[str] = ..., commit: _Optional[str] = ..., ahead: _Optional[int] = ..., behind: _Optional[int] = ..., merge_bases: _Optional[_Iterable[str]] = ...) -> None: ...

class CompareManyRequest(_message.Message):
    __slots__ = ("name", "base", "revisions", "milliseconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    REVISIONS_FIELD_NUMBER: _ClassVar[int]
    MILLISECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    base: str
    revisions: _containers.RepeatedScalarFieldContainer[str]
    milliseconds: int
    def __init__(self, name: _Optional[str] = ..., base: _Optional[str] = ..., revisions: _Optional[_Iterable[str]] = ..., milliseconds: _Optional[int] = ...) -> None: ...

class Comparisons(_message.Message):
    __slots__ = ("version", "base", "comparisons")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    COMPARISONS_FIELD_NUMBER: _ClassVar[int]
    version: int
    base: str
    comparisons: _containers.RepeatedCompositeFieldContainer[Comparison]
    def __init__(self, version: _Optional[int] = ..., base: _Optional[str] = ..., comparisons: _Optional[_Iterable[_Union[Comparison, _Mapping]]] = ...) -> None: ...

class FindLandedRequest(_message.Message):
    __slots__ = ("name", "revision", "branch", "version", "trace")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    branch: str
    version: int
    trace: bool
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., branch: _Optional[str] = ..., version: _Optional[int] = ..., trace: _Optional[bool] = ...) -> None: ...

class LandedAs(_message.Message):
    __slots__ = ("version", "original", "tip", "landed", "how", "commit", "unconfirmed", "event")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_FIELD_NUMBER: _ClassVar[int]
    TIP_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    HOW_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    UNCONFIRMED_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    version: int
    original: str
    tip: str
    landed: bool
    how: str
    commit: str
    unconfirmed: _containers.RepeatedScalarFieldContainer[str]
    event: _events_pb2.Event
    def __init__(self, version: _Optional[int] = ..., original: _Optional[str] = ..., tip: _Optional[str] = ..., landed: _Optional[bool] = ..., how: _Optional[str] = ..., commit: _Optional[str] = ..., unconfirmed: _Optional[_Iterable[str]] = ..., event: _Optional[_Union[_events_pb2.Event, _Mapping]] = ...) -> None: ...

class GrepRequest(_message.Message):
    __slots__ = ("name", "revision", "pattern", "fixed", "ignore_case", "paths", "version", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    FIXED_FIELD_NUMBER: _ClassVar[int]
    IGNORE_CASE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    pattern: str
    fixed: bool
    ignore_case: bool
    paths: _containers.RepeatedScalarFieldContainer[str]
    version: int
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., pattern: _Optional[str] = ..., fixed: _Optional[bool] = ..., ignore_case: _Optional[bool] = ..., paths: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class GrepPage(_message.Message):
    __slots__ = ("version", "commit", "matches", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("path", "line_number", "line", "truncated")
    PATH_FIELD_NUMBER: _ClassVar[int]
    LINE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    path: str
    line_number: int
    line: str
    truncated: bool
    def __init__(self, path: _Optional[str] = ..., line_number: _Optional[int] = ..., line: _Optional[str] = ..., truncated: _Optional[bool] = ...) -> None: ...
