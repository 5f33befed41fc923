from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FileConflict(_message.Message):
    __slots__ = ("path", "kind", "hunks", "truncated", "base_id", "ours_id", "theirs_id", "collided_with")
    class Hunk(_message.Message):
        __slots__ = ("base_line", "ours_line", "theirs_line", "base", "ours", "theirs", "lossy")
        BASE_LINE_FIELD_NUMBER: _ClassVar[int]
        OURS_LINE_FIELD_NUMBER: _ClassVar[int]
        THEIRS_LINE_FIELD_NUMBER: _ClassVar[int]
        BASE_FIELD_NUMBER: _ClassVar[int]
        OURS_FIELD_NUMBER: _ClassVar[int]
        THEIRS_FIELD_NUMBER: _ClassVar[int]
        LOSSY_FIELD_NUMBER: _ClassVar[int]
        base_line: int
        ours_line: int
        theirs_line: int
        base: str
        ours: str
        theirs: str
        lossy: bool
        def __init__(self, base_line: _Optional[int] = ..., ours_line: _Optional[int] = ..., theirs_line: _Optional[int] = ..., base: _Optional[str] = ..., ours: _Optional[str] = ..., theirs: _Optional[str] = ..., lossy: _Optional[bool] = ...) -> None: ...
    class Author(_message.Message):
        __slots__ = ("name", "email", "time")
        NAME_FIELD_NUMBER: _ClassVar[int]
        EMAIL_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        name: str
        email: str
        time: str
        def __init__(self, name: _Optional[str] = ..., email: _Optional[str] = ..., time: _Optional[str] = ...) -> None: ...
    class Collision(_message.Message):
        __slots__ = ("commit", "subject", "actor", "author")
        COMMIT_FIELD_NUMBER: _ClassVar[int]
        SUBJECT_FIELD_NUMBER: _ClassVar[int]
        ACTOR_FIELD_NUMBER: _ClassVar[int]
        AUTHOR_FIELD_NUMBER: _ClassVar[int]
        commit: str
        subject: str
        actor: str
        author: FileConflict.Author
        def __init__(self, commit: _Optional[str] = ..., subject: _Optional[str] = ..., actor: _Optional[str] = ..., author: _Optional[_Union[FileConflict.Author, _Mapping]] = ...) -> None: ...
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    HUNKS_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    BASE_ID_FIELD_NUMBER: _ClassVar[int]
    OURS_ID_FIELD_NUMBER: _ClassVar[int]
    THEIRS_ID_FIELD_NUMBER: _ClassVar[int]
    COLLIDED_WITH_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: str
    hunks: _containers.RepeatedCompositeFieldContainer[FileConflict.Hunk]
    truncated: bool
    base_id: str
    ours_id: str
    theirs_id: str
    collided_with: FileConflict.Collision
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[str] = ..., hunks: _Optional[_Iterable[_Union[FileConflict.Hunk, _Mapping]]] = ..., truncated: _Optional[bool] = ..., base_id: _Optional[str] = ..., ours_id: _Optional[str] = ..., theirs_id: _Optional[str] = ..., collided_with: _Optional[_Union[FileConflict.Collision, _Mapping]] = ...) -> None: ...
