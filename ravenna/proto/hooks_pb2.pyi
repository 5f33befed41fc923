from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Hook(_message.Message):
    __slots__ = ("id", "url", "refs", "server_url", "secret", "state", "version", "lag", "lag_seconds", "delivered", "failures", "last_error", "last_error_time", "skipped")
    ID_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    SERVER_URL_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_TIME_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    id: str
    url: str
    refs: _containers.RepeatedScalarFieldContainer[str]
    server_url: str
    secret: str
    state: str
    version: int
    lag: int
    lag_seconds: int
    delivered: int
    failures: int
    last_error: str
    last_error_time: str
    skipped: str
    def __init__(self, id: _Optional[str] = ..., url: _Optional[str] = ..., refs: _Optional[_Iterable[str]] = ..., server_url: _Optional[str] = ..., secret: _Optional[str] = ..., state: _Optional[str] = ..., version: _Optional[int] = ..., lag: _Optional[int] = ..., lag_seconds: _Optional[int] = ..., delivered: _Optional[int] = ..., failures: _Optional[int] = ..., last_error: _Optional[str] = ..., last_error_time: _Optional[str] = ..., skipped: _Optional[str] = ...) -> None: ...

class AddHookRequest(_message.Message):
    __slots__ = ("name", "url", "refs", "server_url")
    NAME_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    SERVER_URL_FIELD_NUMBER: _ClassVar[int]
    name: str
    url: str
    refs: _containers.RepeatedScalarFieldContainer[str]
    server_url: str
    def __init__(self, name: _Optional[str] = ..., url: _Optional[str] = ..., refs: _Optional[_Iterable[str]] = ..., server_url: _Optional[str] = ...) -> None: ...

class ListHooksRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class HookList(_message.Message):
    __slots__ = ("hooks",)
    HOOKS_FIELD_NUMBER: _ClassVar[int]
    hooks: _containers.RepeatedCompositeFieldContainer[Hook]
    def __init__(self, hooks: _Optional[_Iterable[_Union[Hook, _Mapping]]] = ...) -> None: ...

class HookRequest(_message.Message):
    __slots__ = ("name", "id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class HookTest(_message.Message):
    __slots__ = ("id", "status", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: str
    status: int
    error: str
    def __init__(self, id: _Optional[str] = ..., status: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...
