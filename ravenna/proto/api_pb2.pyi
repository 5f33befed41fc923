from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Repository(_message.Message):
    __slots__ = ("name", "id", "object_format", "default_branch", "version", "refs", "packs", "bytes", "gc_epoch", "create_time", "expire_time", "retain_seconds", "public", "bytes_max", "pushes_per_second", "refs_max", "rules", "accepted_objects", "bans", "outsider", "name_reused", "oldest_version", "horizon_version", "oldest_watch_version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_BRANCH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    GC_EPOCH_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    RETAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_FIELD_NUMBER: _ClassVar[int]
    BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    PUSHES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_OBJECTS_FIELD_NUMBER: _ClassVar[int]
    BANS_FIELD_NUMBER: _ClassVar[int]
    OUTSIDER_FIELD_NUMBER: _ClassVar[int]
    NAME_REUSED_FIELD_NUMBER: _ClassVar[int]
    OLDEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_VERSION_FIELD_NUMBER: _ClassVar[int]
    OLDEST_WATCH_VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    object_format: str
    default_branch: str
    version: int
    refs: int
    packs: int
    bytes: int
    gc_epoch: int
    create_time: str
    expire_time: str
    retain_seconds: int
    public: bool
    bytes_max: int
    pushes_per_second: int
    refs_max: int
    rules: _containers.RepeatedCompositeFieldContainer[RefRule]
    accepted_objects: _containers.RepeatedScalarFieldContainer[str]
    bans: _containers.RepeatedCompositeFieldContainer[Ban]
    outsider: bool
    name_reused: bool
    oldest_version: int
    horizon_version: int
    oldest_watch_version: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., object_format: _Optional[str] = ..., default_branch: _Optional[str] = ..., version: _Optional[int] = ..., refs: _Optional[int] = ..., packs: _Optional[int] = ..., bytes: _Optional[int] = ..., gc_epoch: _Optional[int] = ..., create_time: _Optional[str] = ..., expire_time: _Optional[str] = ..., retain_seconds: _Optional[int] = ..., public: _Optional[bool] = ..., bytes_max: _Optional[int] = ..., pushes_per_second: _Optional[int] = ..., refs_max: _Optional[int] = ..., rules: _Optional[_Iterable[_Union[RefRule, _Mapping]]] = ..., accepted_objects: _Optional[_Iterable[str]] = ..., bans: _Optional[_Iterable[_Union[Ban, _Mapping]]] = ..., outsider: _Optional[bool] = ..., name_reused: _Optional[bool] = ..., oldest_version: _Optional[int] = ..., horizon_version: _Optional[int] = ..., oldest_watch_version: _Optional[int] = ...) -> None: ...

class RefRule(_message.Message):
    __slots__ = ("pattern", "protected", "expire_seconds", "land_only", "matching_refs", "examples", "required_checks", "check_timeout_seconds", "candidates_max", "check_retries")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PROTECTED_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LAND_ONLY_FIELD_NUMBER: _ClassVar[int]
    MATCHING_REFS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_CHECKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_MAX_FIELD_NUMBER: _ClassVar[int]
    CHECK_RETRIES_FIELD_NUMBER: _ClassVar[int]
    pattern: str
    protected: bool
    expire_seconds: int
    land_only: bool
    matching_refs: int
    examples: _containers.RepeatedScalarFieldContainer[str]
    required_checks: _containers.RepeatedScalarFieldContainer[str]
    check_timeout_seconds: int
    candidates_max: int
    check_retries: int
    def __init__(self, pattern: _Optional[str] = ..., protected: _Optional[bool] = ..., expire_seconds: _Optional[int] = ..., land_only: _Optional[bool] = ..., matching_refs: _Optional[int] = ..., examples: _Optional[_Iterable[str]] = ..., required_checks: _Optional[_Iterable[str]] = ..., check_timeout_seconds: _Optional[int] = ..., candidates_max: _Optional[int] = ..., check_retries: _Optional[int] = ...) -> None: ...

class CreateRepositoryRequest(_message.Message):
    __slots__ = ("name", "object_format", "format_provisional", "default_branch", "retain_seconds", "only_if_never_used", "ttl_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_BRANCH_FIELD_NUMBER: _ClassVar[int]
    RETAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ONLY_IF_NEVER_USED_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    object_format: str
    format_provisional: bool
    default_branch: str
    retain_seconds: int
    only_if_never_used: bool
    ttl_seconds: int
    def __init__(self, name: _Optional[str] = ..., object_format: _Optional[str] = ..., format_provisional: _Optional[bool] = ..., default_branch: _Optional[str] = ..., retain_seconds: _Optional[int] = ..., only_if_never_used: _Optional[bool] = ..., ttl_seconds: _Optional[int] = ...) -> None: ...

class GetRepositoryRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Rates(_message.Message):
    __slots__ = ("version", "time", "pushes", "packs")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    PUSHES_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    version: int
    time: str
    pushes: _containers.RepeatedScalarFieldContainer[int]
    packs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, version: _Optional[int] = ..., time: _Optional[str] = ..., pushes: _Optional[_Iterable[int]] = ..., packs: _Optional[_Iterable[int]] = ...) -> None: ...

class ListRepositoriesRequest(_message.Message):
    __slots__ = ("prefix", "page_size", "page_token", "contains")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CONTAINS_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    page_size: int
    page_token: str
    contains: str
    def __init__(self, prefix: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., contains: _Optional[str] = ...) -> None: ...

class ListRepositoriesResponse(_message.Message):
    __slots__ = ("repositories", "next_page_token")
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    repositories: _containers.RepeatedCompositeFieldContainer[RepositorySummary]
    next_page_token: str
    def __init__(self, repositories: _Optional[_Iterable[_Union[RepositorySummary, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class RepositorySummary(_message.Message):
    __slots__ = ("name", "id", "delete_time")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    DELETE_TIME_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    delete_time: str
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., delete_time: _Optional[str] = ...) -> None: ...

class UndeleteRepositoryRequest(_message.Message):
    __slots__ = ("name", "id", "new_name")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    new_name: str
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., new_name: _Optional[str] = ...) -> None: ...

class ForkRepositoryRequest(_message.Message):
    __slots__ = ("name", "new_name", "ttl_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    new_name: str
    ttl_seconds: int
    def __init__(self, name: _Optional[str] = ..., new_name: _Optional[str] = ..., ttl_seconds: _Optional[int] = ...) -> None: ...

class RenameRepositoryRequest(_message.Message):
    __slots__ = ("name", "new_name")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    new_name: str
    def __init__(self, name: _Optional[str] = ..., new_name: _Optional[str] = ...) -> None: ...

class SetDefaultBranchRequest(_message.Message):
    __slots__ = ("name", "branch")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ...) -> None: ...

class DeleteRepositoryRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteRepositoryResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetRetentionRequest(_message.Message):
    __slots__ = ("name", "retain_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RETAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    retain_seconds: int
    def __init__(self, name: _Optional[str] = ..., retain_seconds: _Optional[int] = ...) -> None: ...

class SetTtlRequest(_message.Message):
    __slots__ = ("name", "ttl_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    ttl_seconds: int
    def __init__(self, name: _Optional[str] = ..., ttl_seconds: _Optional[int] = ...) -> None: ...

class Ban(_message.Message):
    __slots__ = ("oid", "lfs", "actor", "time")
    OID_FIELD_NUMBER: _ClassVar[int]
    LFS_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    oid: str
    lfs: bool
    actor: str
    time: str
    def __init__(self, oid: _Optional[str] = ..., lfs: _Optional[bool] = ..., actor: _Optional[str] = ..., time: _Optional[str] = ...) -> None: ...

class LiftBanRequest(_message.Message):
    __slots__ = ("name", "oid")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    name: str
    oid: str
    def __init__(self, name: _Optional[str] = ..., oid: _Optional[str] = ...) -> None: ...

class AcceptObjectsRequest(_message.Message):
    __slots__ = ("name", "oids", "withdraw")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OIDS_FIELD_NUMBER: _ClassVar[int]
    WITHDRAW_FIELD_NUMBER: _ClassVar[int]
    name: str
    oids: _containers.RepeatedScalarFieldContainer[str]
    withdraw: bool
    def __init__(self, name: _Optional[str] = ..., oids: _Optional[_Iterable[str]] = ..., withdraw: _Optional[bool] = ...) -> None: ...

class SetVisibilityRequest(_message.Message):
    __slots__ = ("name", "public")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_FIELD_NUMBER: _ClassVar[int]
    name: str
    public: bool
    def __init__(self, name: _Optional[str] = ..., public: _Optional[bool] = ...) -> None: ...

class SetQuotaRequest(_message.Message):
    __slots__ = ("name", "bytes_max", "pushes_per_second", "refs_max")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    PUSHES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    name: str
    bytes_max: int
    pushes_per_second: int
    refs_max: int
    def __init__(self, name: _Optional[str] = ..., bytes_max: _Optional[int] = ..., pushes_per_second: _Optional[int] = ..., refs_max: _Optional[int] = ...) -> None: ...

class SetRefRuleRequest(_message.Message):
    __slots__ = ("name", "pattern", "protected", "expire_seconds", "land_only", "required_checks", "remove_checks", "add_checks", "check_timeout_seconds", "candidates_max", "check_retries")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PROTECTED_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LAND_ONLY_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_CHECKS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_CHECKS_FIELD_NUMBER: _ClassVar[int]
    ADD_CHECKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_MAX_FIELD_NUMBER: _ClassVar[int]
    CHECK_RETRIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    pattern: str
    protected: bool
    expire_seconds: int
    land_only: bool
    required_checks: CheckNames
    remove_checks: _containers.RepeatedScalarFieldContainer[str]
    add_checks: _containers.RepeatedScalarFieldContainer[str]
    check_timeout_seconds: int
    candidates_max: int
    check_retries: int
    def __init__(self, name: _Optional[str] = ..., pattern: _Optional[str] = ..., protected: _Optional[bool] = ..., expire_seconds: _Optional[int] = ..., land_only: _Optional[bool] = ..., required_checks: _Optional[_Union[CheckNames, _Mapping]] = ..., remove_checks: _Optional[_Iterable[str]] = ..., add_checks: _Optional[_Iterable[str]] = ..., check_timeout_seconds: _Optional[int] = ..., candidates_max: _Optional[int] = ..., check_retries: _Optional[int] = ...) -> None: ...

class CheckNames(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class TokenSpec(_message.Message):
    __slots__ = ("name", "repositories", "write", "refs", "ttl_seconds", "issuer", "delete", "monitor", "requests_per_second", "push_bytes_max", "refs_max", "shown_refs", "mirror", "checks", "paths", "denied_paths")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ISSUER_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    PUSH_BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    SHOWN_REFS_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    DENIED_PATHS_FIELD_NUMBER: _ClassVar[int]
    name: str
    repositories: _containers.RepeatedScalarFieldContainer[str]
    write: bool
    refs: _containers.RepeatedScalarFieldContainer[str]
    ttl_seconds: int
    issuer: bool
    delete: bool
    monitor: bool
    requests_per_second: int
    push_bytes_max: int
    refs_max: int
    shown_refs: _containers.RepeatedScalarFieldContainer[str]
    mirror: bool
    checks: bool
    paths: _containers.RepeatedScalarFieldContainer[str]
    denied_paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., repositories: _Optional[_Iterable[str]] = ..., write: _Optional[bool] = ..., refs: _Optional[_Iterable[str]] = ..., ttl_seconds: _Optional[int] = ..., issuer: _Optional[bool] = ..., delete: _Optional[bool] = ..., monitor: _Optional[bool] = ..., requests_per_second: _Optional[int] = ..., push_bytes_max: _Optional[int] = ..., refs_max: _Optional[int] = ..., shown_refs: _Optional[_Iterable[str]] = ..., mirror: _Optional[bool] = ..., checks: _Optional[bool] = ..., paths: _Optional[_Iterable[str]] = ..., denied_paths: _Optional[_Iterable[str]] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("id", "name", "repositories", "write", "refs", "create_time", "expire_time", "issuer", "delete", "issuer_id", "monitor", "requests_per_second", "push_bytes_max", "refs_max", "token", "shown_refs", "admin", "mirror", "checks", "paths", "denied_paths")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    ISSUER_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    ISSUER_ID_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    PUSH_BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SHOWN_REFS_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    DENIED_PATHS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    repositories: _containers.RepeatedScalarFieldContainer[str]
    write: bool
    refs: _containers.RepeatedScalarFieldContainer[str]
    create_time: str
    expire_time: str
    issuer: bool
    delete: bool
    issuer_id: str
    monitor: bool
    requests_per_second: int
    push_bytes_max: int
    refs_max: int
    token: str
    shown_refs: _containers.RepeatedScalarFieldContainer[str]
    admin: bool
    mirror: bool
    checks: bool
    paths: _containers.RepeatedScalarFieldContainer[str]
    denied_paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., repositories: _Optional[_Iterable[str]] = ..., write: _Optional[bool] = ..., refs: _Optional[_Iterable[str]] = ..., create_time: _Optional[str] = ..., expire_time: _Optional[str] = ..., issuer: _Optional[bool] = ..., delete: _Optional[bool] = ..., issuer_id: _Optional[str] = ..., monitor: _Optional[bool] = ..., requests_per_second: _Optional[int] = ..., push_bytes_max: _Optional[int] = ..., refs_max: _Optional[int] = ..., token: _Optional[str] = ..., shown_refs: _Optional[_Iterable[str]] = ..., admin: _Optional[bool] = ..., mirror: _Optional[bool] = ..., checks: _Optional[bool] = ..., paths: _Optional[_Iterable[str]] = ..., denied_paths: _Optional[_Iterable[str]] = ...) -> None: ...

class WhoAmIRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CreateTokensRequest(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[TokenSpec]
    def __init__(self, tokens: _Optional[_Iterable[_Union[TokenSpec, _Mapping]]] = ...) -> None: ...

class CreateTokensResponse(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ...) -> None: ...

class ListTokensRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "search", "id")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    search: str
    id: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., search: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class ListTokensResponse(_message.Message):
    __slots__ = ("tokens", "next_page_token")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    next_page_token: str
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class RenewTokensRequest(_message.Message):
    __slots__ = ("tokens", "ttl_seconds")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[str]
    ttl_seconds: int
    def __init__(self, tokens: _Optional[_Iterable[str]] = ..., ttl_seconds: _Optional[int] = ...) -> None: ...

class RevokeTokensRequest(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tokens: _Optional[_Iterable[str]] = ...) -> None: ...

class ChangedTokens(_message.Message):
    __slots__ = ("tokens", "unknown_ids")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    unknown_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., unknown_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GetUsageRequest(_message.Message):
    __slots__ = ("limit",)
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    def __init__(self, limit: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("tokens", "repositories", "problems")
    class Row(_message.Message):
        __slots__ = ("name", "id", "requests_per_second", "refused_per_second", "bytes_per_second", "in_flight")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        REQUESTS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        REFUSED_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
        name: str
        id: str
        requests_per_second: float
        refused_per_second: float
        bytes_per_second: float
        in_flight: float
        def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., requests_per_second: _Optional[float] = ..., refused_per_second: _Optional[float] = ..., bytes_per_second: _Optional[float] = ..., in_flight: _Optional[float] = ...) -> None: ...
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Usage.Row]
    repositories: _containers.RepeatedCompositeFieldContainer[Usage.Row]
    problems: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Usage.Row, _Mapping]]] = ..., repositories: _Optional[_Iterable[_Union[Usage.Row, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ...) -> None: ...

class CompactRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class CollectGarbageRequest(_message.Message):
    __slots__ = ("name", "retain_seconds", "now")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RETAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    name: str
    retain_seconds: int
    now: bool
    def __init__(self, name: _Optional[str] = ..., retain_seconds: _Optional[int] = ..., now: _Optional[bool] = ...) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class PurgeRequest(_message.Message):
    __slots__ = ("name", "object", "dry_run")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    name: str
    object: str
    dry_run: bool
    def __init__(self, name: _Optional[str] = ..., object: _Optional[str] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class PurgeResult(_message.Message):
    __slots__ = ("oid", "type", "erased", "refs", "ref_count", "dropped_tips", "dropped_tip_count", "forks", "notes")
    class DroppedTip(_message.Message):
        __slots__ = ("ref", "oid", "version")
        REF_FIELD_NUMBER: _ClassVar[int]
        OID_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        ref: str
        oid: str
        version: int
        def __init__(self, ref: _Optional[str] = ..., oid: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...
    OID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ERASED_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    REF_COUNT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_TIPS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_TIP_COUNT_FIELD_NUMBER: _ClassVar[int]
    FORKS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    oid: str
    type: str
    erased: bool
    refs: _containers.RepeatedScalarFieldContainer[str]
    ref_count: int
    dropped_tips: _containers.RepeatedCompositeFieldContainer[PurgeResult.DroppedTip]
    dropped_tip_count: int
    forks: _containers.RepeatedScalarFieldContainer[str]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, oid: _Optional[str] = ..., type: _Optional[str] = ..., erased: _Optional[bool] = ..., refs: _Optional[_Iterable[str]] = ..., ref_count: _Optional[int] = ..., dropped_tips: _Optional[_Iterable[_Union[PurgeResult.DroppedTip, _Mapping]]] = ..., dropped_tip_count: _Optional[int] = ..., forks: _Optional[_Iterable[str]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("stage", "done", "total", "result", "repository")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    stage: str
    done: int
    total: int
    result: MaintenanceResult
    repository: Repository
    def __init__(self, stage: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ..., result: _Optional[_Union[MaintenanceResult, _Mapping]] = ..., repository: _Optional[_Union[Repository, _Mapping]] = ...) -> None: ...

class MaintenanceResult(_message.Message):
    __slots__ = ("packs_before", "bytes_before", "packs", "bytes", "objects", "version", "problems", "purge", "backup")
    PACKS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    BYTES_BEFORE_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    PURGE_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    packs_before: int
    bytes_before: int
    packs: int
    bytes: int
    objects: int
    version: int
    problems: _containers.RepeatedScalarFieldContainer[str]
    purge: PurgeResult
    backup: BackupResult
    def __init__(self, packs_before: _Optional[int] = ..., bytes_before: _Optional[int] = ..., packs: _Optional[int] = ..., bytes: _Optional[int] = ..., objects: _Optional[int] = ..., version: _Optional[int] = ..., problems: _Optional[_Iterable[str]] = ..., purge: _Optional[_Union[PurgeResult, _Mapping]] = ..., backup: _Optional[_Union[BackupResult, _Mapping]] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ("destination", "recheck")
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    RECHECK_FIELD_NUMBER: _ClassVar[int]
    destination: str
    recheck: bool
    def __init__(self, destination: _Optional[str] = ..., recheck: _Optional[bool] = ...) -> None: ...

class BackupResult(_message.Message):
    __slots__ = ("destination", "node", "start_time", "repositories", "blobs", "bytes", "copied_blobs", "copied_bytes", "deleted_blobs")
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    COPIED_BLOBS_FIELD_NUMBER: _ClassVar[int]
    COPIED_BYTES_FIELD_NUMBER: _ClassVar[int]
    DELETED_BLOBS_FIELD_NUMBER: _ClassVar[int]
    destination: str
    node: str
    start_time: str
    repositories: int
    blobs: int
    bytes: int
    copied_blobs: int
    copied_bytes: int
    deleted_blobs: int
    def __init__(self, destination: _Optional[str] = ..., node: _Optional[str] = ..., start_time: _Optional[str] = ..., repositories: _Optional[int] = ..., blobs: _Optional[int] = ..., bytes: _Optional[int] = ..., copied_blobs: _Optional[int] = ..., copied_bytes: _Optional[int] = ..., deleted_blobs: _Optional[int] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ClusterStatus(_message.Message):
    __slots__ = ("installation_id", "nodes", "problems", "replicas", "sequencer")
    INSTALLATION_ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCER_FIELD_NUMBER: _ClassVar[int]
    installation_id: str
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    problems: _containers.RepeatedScalarFieldContainer[str]
    replicas: _containers.RepeatedScalarFieldContainer[str]
    sequencer: str
    def __init__(self, installation_id: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ..., replicas: _Optional[_Iterable[str]] = ..., sequencer: _Optional[str] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("address", "roles", "read_only", "problem", "load", "version", "start_time")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    address: str
    roles: _containers.RepeatedScalarFieldContainer[str]
    read_only: bool
    problem: str
    load: float
    version: str
    start_time: str
    def __init__(self, address: _Optional[str] = ..., roles: _Optional[_Iterable[str]] = ..., read_only: _Optional[bool] = ..., problem: _Optional[str] = ..., load: _Optional[float] = ..., version: _Optional[str] = ..., start_time: _Optional[str] = ...) -> None: ...
