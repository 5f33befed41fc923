from ravenna.proto import checks_pb2 as _checks_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WatchRequest(_message.Message):
    __slots__ = ("name", "from_version", "refs", "repository_id", "statuses")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FROM_VERSION_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    name: str
    from_version: int
    refs: _containers.RepeatedScalarFieldContainer[str]
    repository_id: str
    statuses: bool
    def __init__(self, name: _Optional[str] = ..., from_version: _Optional[int] = ..., refs: _Optional[_Iterable[str]] = ..., repository_id: _Optional[str] = ..., statuses: _Optional[bool] = ...) -> None: ...

class EventBatch(_message.Message):
    __slots__ = ("events", "version", "repository_id", "name_reused")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_REUSED_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    version: int
    repository_id: str
    name_reused: bool
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., version: _Optional[int] = ..., repository_id: _Optional[str] = ..., name_reused: _Optional[bool] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("version", "ref", "old", "new", "actor", "time", "push_options", "token_id", "request_id", "status", "landed", "action")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    version: int
    ref: str
    old: str
    new: str
    actor: str
    time: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    token_id: str
    request_id: str
    status: _checks_pb2.Status
    landed: _containers.RepeatedCompositeFieldContainer[LandedChange]
    action: Action
    def __init__(self, version: _Optional[int] = ..., ref: _Optional[str] = ..., old: _Optional[str] = ..., new: _Optional[str] = ..., actor: _Optional[str] = ..., time: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ..., token_id: _Optional[str] = ..., request_id: _Optional[str] = ..., status: _Optional[_Union[_checks_pb2.Status, _Mapping]] = ..., landed: _Optional[_Iterable[_Union[LandedChange, _Mapping]]] = ..., action: _Optional[_Union[Action, _Mapping]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("kind", "subject", "changes", "entry_ids")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    ENTRY_IDS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    subject: str
    changes: _containers.RepeatedCompositeFieldContainer[SettingChange]
    entry_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kind: _Optional[str] = ..., subject: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[SettingChange, _Mapping]]] = ..., entry_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class SettingChange(_message.Message):
    __slots__ = ("name", "old", "new")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    name: str
    old: str
    new: str
    def __init__(self, name: _Optional[str] = ..., old: _Optional[str] = ..., new: _Optional[str] = ...) -> None: ...

class LandedChange(_message.Message):
    __slots__ = ("entry_id", "head", "commit", "actor", "token_id", "request_id", "push_options")
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    entry_id: int
    head: str
    commit: str
    actor: str
    token_id: str
    request_id: str
    push_options: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, entry_id: _Optional[int] = ..., head: _Optional[str] = ..., commit: _Optional[str] = ..., actor: _Optional[str] = ..., token_id: _Optional[str] = ..., request_id: _Optional[str] = ..., push_options: _Optional[_Iterable[str]] = ...) -> None: ...

class HistoryRequest(_message.Message):
    __slots__ = ("name", "refs", "page_size", "page_token", "statuses", "token_id", "actor", "since", "until", "actions", "after_version", "through_version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    AFTER_VERSION_FIELD_NUMBER: _ClassVar[int]
    THROUGH_VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    refs: _containers.RepeatedScalarFieldContainer[str]
    page_size: int
    page_token: str
    statuses: bool
    token_id: str
    actor: str
    since: str
    until: str
    actions: str
    after_version: int
    through_version: int
    def __init__(self, name: _Optional[str] = ..., refs: _Optional[_Iterable[str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., statuses: _Optional[bool] = ..., token_id: _Optional[str] = ..., actor: _Optional[str] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., actions: _Optional[str] = ..., after_version: _Optional[int] = ..., through_version: _Optional[int] = ...) -> None: ...

class HistoryPage(_message.Message):
    __slots__ = ("version", "events", "next_page_token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    events: _containers.RepeatedCompositeFieldContainer[Event]
    next_page_token: str
    def __init__(self, version: _Optional[int] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...
