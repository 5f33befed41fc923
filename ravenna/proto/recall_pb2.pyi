from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecallRequest(_message.Message):
    __slots__ = ("token", "since", "name", "dry_run")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    token: str
    since: str
    name: str
    dry_run: bool
    def __init__(self, token: _Optional[str] = ..., since: _Optional[str] = ..., name: _Optional[str] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class RecallReport(_message.Message):
    __slots__ = ("token_id", "token_name", "dry_run", "steps", "finished", "left")
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_NAME_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    token_id: str
    token_name: str
    dry_run: bool
    steps: _containers.RepeatedCompositeFieldContainer[RecallStep]
    finished: bool
    left: int
    def __init__(self, token_id: _Optional[str] = ..., token_name: _Optional[str] = ..., dry_run: _Optional[bool] = ..., steps: _Optional[_Iterable[_Union[RecallStep, _Mapping]]] = ..., finished: _Optional[bool] = ..., left: _Optional[int] = ...) -> None: ...

class RecallStep(_message.Message):
    __slots__ = ("repository", "action", "state", "ref", "before", "after", "commit", "entry_id", "check", "cause", "reason", "conflicts")
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    repository: str
    action: str
    state: str
    ref: str
    before: str
    after: str
    commit: str
    entry_id: int
    check: str
    cause: str
    reason: str
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, repository: _Optional[str] = ..., action: _Optional[str] = ..., state: _Optional[str] = ..., ref: _Optional[str] = ..., before: _Optional[str] = ..., after: _Optional[str] = ..., commit: _Optional[str] = ..., entry_id: _Optional[int] = ..., check: _Optional[str] = ..., cause: _Optional[str] = ..., reason: _Optional[str] = ..., conflicts: _Optional[_Iterable[str]] = ...) -> None: ...
