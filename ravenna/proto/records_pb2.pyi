from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("format", "crc32", "body")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    format: int
    crc32: int
    body: bytes
    def __init__(self, format: _Optional[int] = ..., crc32: _Optional[int] = ..., body: _Optional[bytes] = ...) -> None: ...

class Installation(_message.Message):
    __slots__ = ("id", "paired", "archive_round", "archived_ms", "unfinished", "origin_id", "backup_holder", "backup_lease_ends_ms", "run_id", "refuses_restores_until_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    PAIRED_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_ROUND_FIELD_NUMBER: _ClassVar[int]
    ARCHIVED_MS_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_ID_FIELD_NUMBER: _ClassVar[int]
    BACKUP_HOLDER_FIELD_NUMBER: _ClassVar[int]
    BACKUP_LEASE_ENDS_MS_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    REFUSES_RESTORES_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    id: str
    paired: bool
    archive_round: int
    archived_ms: int
    unfinished: str
    origin_id: str
    backup_holder: str
    backup_lease_ends_ms: int
    run_id: str
    refuses_restores_until_ms: int
    def __init__(self, id: _Optional[str] = ..., paired: _Optional[bool] = ..., archive_round: _Optional[int] = ..., archived_ms: _Optional[int] = ..., unfinished: _Optional[str] = ..., origin_id: _Optional[str] = ..., backup_holder: _Optional[str] = ..., backup_lease_ends_ms: _Optional[int] = ..., run_id: _Optional[str] = ..., refuses_restores_until_ms: _Optional[int] = ...) -> None: ...

class Backup(_message.Message):
    __slots__ = ("id", "started_ms", "repositories", "catalog", "problems")
    class CatalogEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    STARTED_MS_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    CATALOG_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    id: str
    started_ms: int
    repositories: _containers.RepeatedCompositeFieldContainer[BackupRepository]
    catalog: _containers.ScalarMap[str, bytes]
    problems: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., started_ms: _Optional[int] = ..., repositories: _Optional[_Iterable[_Union[BackupRepository, _Mapping]]] = ..., catalog: _Optional[_Mapping[str, bytes]] = ..., problems: _Optional[_Iterable[str]] = ...) -> None: ...

class BackupRepository(_message.Message):
    __slots__ = ("header", "version", "checkpoint_version", "blobs", "lfs_generations", "has_queues", "updated_ms", "lost_lfs_oids")
    class LfsGenerationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    LFS_GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    HAS_QUEUES_FIELD_NUMBER: _ClassVar[int]
    UPDATED_MS_FIELD_NUMBER: _ClassVar[int]
    LOST_LFS_OIDS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    version: int
    checkpoint_version: int
    blobs: _containers.RepeatedCompositeFieldContainer[BackupBlob]
    lfs_generations: _containers.ScalarMap[str, int]
    has_queues: bool
    updated_ms: int
    lost_lfs_oids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., version: _Optional[int] = ..., checkpoint_version: _Optional[int] = ..., blobs: _Optional[_Iterable[_Union[BackupBlob, _Mapping]]] = ..., lfs_generations: _Optional[_Mapping[str, int]] = ..., has_queues: _Optional[bool] = ..., updated_ms: _Optional[int] = ..., lost_lfs_oids: _Optional[_Iterable[str]] = ...) -> None: ...

class BackupBlob(_message.Message):
    __slots__ = ("path", "bytes", "crc32", "modified_ms", "last_version")
    PATH_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    path: str
    bytes: int
    crc32: int
    modified_ms: int
    last_version: int
    def __init__(self, path: _Optional[str] = ..., bytes: _Optional[int] = ..., crc32: _Optional[int] = ..., modified_ms: _Optional[int] = ..., last_version: _Optional[int] = ...) -> None: ...

class LinkSalt(_message.Message):
    __slots__ = ("salt",)
    SALT_FIELD_NUMBER: _ClassVar[int]
    salt: bytes
    def __init__(self, salt: _Optional[bytes] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("address", "roles", "read_only", "beat_ms", "started_ms", "version", "load", "problem", "leaving", "max_staleness_ms", "prefork_group", "worker", "nearby_address", "check_warning", "is_torn", "has_log_in_folder")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    BEAT_MS_FIELD_NUMBER: _ClassVar[int]
    STARTED_MS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    MAX_STALENESS_MS_FIELD_NUMBER: _ClassVar[int]
    PREFORK_GROUP_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    NEARBY_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CHECK_WARNING_FIELD_NUMBER: _ClassVar[int]
    IS_TORN_FIELD_NUMBER: _ClassVar[int]
    HAS_LOG_IN_FOLDER_FIELD_NUMBER: _ClassVar[int]
    address: str
    roles: _containers.RepeatedScalarFieldContainer[str]
    read_only: bool
    beat_ms: int
    started_ms: int
    version: str
    load: float
    problem: str
    leaving: bool
    max_staleness_ms: int
    prefork_group: str
    worker: int
    nearby_address: str
    check_warning: str
    is_torn: bool
    has_log_in_folder: bool
    def __init__(self, address: _Optional[str] = ..., roles: _Optional[_Iterable[str]] = ..., read_only: _Optional[bool] = ..., beat_ms: _Optional[int] = ..., started_ms: _Optional[int] = ..., version: _Optional[str] = ..., load: _Optional[float] = ..., problem: _Optional[str] = ..., leaving: _Optional[bool] = ..., max_staleness_ms: _Optional[int] = ..., prefork_group: _Optional[str] = ..., worker: _Optional[int] = ..., nearby_address: _Optional[str] = ..., check_warning: _Optional[str] = ..., is_torn: _Optional[bool] = ..., has_log_in_folder: _Optional[bool] = ...) -> None: ...

class NameEntry(_message.Message):
    __slots__ = ("repository_id", "earlier_generations")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    EARLIER_GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    earlier_generations: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, repository_id: _Optional[str] = ..., earlier_generations: _Optional[_Iterable[bytes]] = ...) -> None: ...

class FormerName(_message.Message):
    __slots__ = ("generation", "repository_id", "new_name")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    generation: bytes
    repository_id: str
    new_name: str
    def __init__(self, generation: _Optional[bytes] = ..., repository_id: _Optional[str] = ..., new_name: _Optional[str] = ...) -> None: ...

class HeldName(_message.Message):
    __slots__ = ("name", "generation", "until_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    generation: bytes
    until_ms: int
    def __init__(self, name: _Optional[str] = ..., generation: _Optional[bytes] = ..., until_ms: _Optional[int] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("id", "hash", "name", "repositories", "write", "refs", "created_ms", "expires_ms", "issuer", "issuer_id", "monitor", "requests_per_second", "push_bytes_max", "shown_refs", "refs_max", "name_generations", "mirror", "checks", "delete", "path_rules")
    class NameGenerationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPOSITORIES_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    CREATED_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    ISSUER_FIELD_NUMBER: _ClassVar[int]
    ISSUER_ID_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    PUSH_BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    SHOWN_REFS_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    NAME_GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    PATH_RULES_FIELD_NUMBER: _ClassVar[int]
    id: str
    hash: bytes
    name: str
    repositories: _containers.RepeatedScalarFieldContainer[str]
    write: bool
    refs: _containers.RepeatedScalarFieldContainer[bytes]
    created_ms: int
    expires_ms: int
    issuer: bool
    issuer_id: str
    monitor: bool
    requests_per_second: int
    push_bytes_max: int
    shown_refs: _containers.RepeatedScalarFieldContainer[bytes]
    refs_max: int
    name_generations: _containers.ScalarMap[str, bytes]
    mirror: bool
    checks: bool
    delete: bool
    path_rules: PathRules
    def __init__(self, id: _Optional[str] = ..., hash: _Optional[bytes] = ..., name: _Optional[str] = ..., repositories: _Optional[_Iterable[str]] = ..., write: _Optional[bool] = ..., refs: _Optional[_Iterable[bytes]] = ..., created_ms: _Optional[int] = ..., expires_ms: _Optional[int] = ..., issuer: _Optional[bool] = ..., issuer_id: _Optional[str] = ..., monitor: _Optional[bool] = ..., requests_per_second: _Optional[int] = ..., push_bytes_max: _Optional[int] = ..., shown_refs: _Optional[_Iterable[bytes]] = ..., refs_max: _Optional[int] = ..., name_generations: _Optional[_Mapping[str, bytes]] = ..., mirror: _Optional[bool] = ..., checks: _Optional[bool] = ..., delete: _Optional[bool] = ..., path_rules: _Optional[_Union[PathRules, _Mapping]] = ...) -> None: ...

class PathRules(_message.Message):
    __slots__ = ("allowed", "denied")
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    allowed: _containers.RepeatedScalarFieldContainer[bytes]
    denied: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, allowed: _Optional[_Iterable[bytes]] = ..., denied: _Optional[_Iterable[bytes]] = ...) -> None: ...

class TokenChanges(_message.Message):
    __slots__ = ("count", "ids")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    count: int
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, count: _Optional[int] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...

class FetchedTips(_message.Message):
    __slots__ = ("oids",)
    OIDS_FIELD_NUMBER: _ClassVar[int]
    oids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, oids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("version", "header", "refs", "packs", "idempotency_keys", "unlisted", "updated_ms", "past_tips", "statuses", "queues", "queue_results", "deleted_refs", "key_buckets", "key_arrivals", "landings", "rate_samples")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEYS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    UPDATED_MS_FIELD_NUMBER: _ClassVar[int]
    PAST_TIPS_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_RESULTS_FIELD_NUMBER: _ClassVar[int]
    DELETED_REFS_FIELD_NUMBER: _ClassVar[int]
    KEY_BUCKETS_FIELD_NUMBER: _ClassVar[int]
    KEY_ARRIVALS_FIELD_NUMBER: _ClassVar[int]
    LANDINGS_FIELD_NUMBER: _ClassVar[int]
    RATE_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    version: int
    header: Header
    refs: _containers.RepeatedCompositeFieldContainer[Ref]
    packs: _containers.RepeatedCompositeFieldContainer[Pack]
    idempotency_keys: _containers.RepeatedCompositeFieldContainer[IdempotencyKey]
    unlisted: _containers.RepeatedCompositeFieldContainer[Unlisted]
    updated_ms: int
    past_tips: _containers.RepeatedCompositeFieldContainer[PastTip]
    statuses: _containers.RepeatedCompositeFieldContainer[Status]
    queues: _containers.RepeatedCompositeFieldContainer[Queue]
    queue_results: _containers.RepeatedCompositeFieldContainer[QueueResult]
    deleted_refs: _containers.RepeatedCompositeFieldContainer[DeletedRef]
    key_buckets: _containers.RepeatedScalarFieldContainer[bytes]
    key_arrivals: _containers.RepeatedScalarFieldContainer[bytes]
    landings: Landings
    rate_samples: _containers.RepeatedCompositeFieldContainer[RateSample]
    def __init__(self, version: _Optional[int] = ..., header: _Optional[_Union[Header, _Mapping]] = ..., refs: _Optional[_Iterable[_Union[Ref, _Mapping]]] = ..., packs: _Optional[_Iterable[_Union[Pack, _Mapping]]] = ..., idempotency_keys: _Optional[_Iterable[_Union[IdempotencyKey, _Mapping]]] = ..., unlisted: _Optional[_Iterable[_Union[Unlisted, _Mapping]]] = ..., updated_ms: _Optional[int] = ..., past_tips: _Optional[_Iterable[_Union[PastTip, _Mapping]]] = ..., statuses: _Optional[_Iterable[_Union[Status, _Mapping]]] = ..., queues: _Optional[_Iterable[_Union[Queue, _Mapping]]] = ..., queue_results: _Optional[_Iterable[_Union[QueueResult, _Mapping]]] = ..., deleted_refs: _Optional[_Iterable[_Union[DeletedRef, _Mapping]]] = ..., key_buckets: _Optional[_Iterable[bytes]] = ..., key_arrivals: _Optional[_Iterable[bytes]] = ..., landings: _Optional[_Union[Landings, _Mapping]] = ..., rate_samples: _Optional[_Iterable[_Union[RateSample, _Mapping]]] = ...) -> None: ...

class DeletedRef(_message.Message):
    __slots__ = ("name", "tip", "creator", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TIP_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    tip: bytes
    creator: str
    version: int
    def __init__(self, name: _Optional[bytes] = ..., tip: _Optional[bytes] = ..., creator: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Landings(_message.Message):
    __slots__ = ("branches", "since_ms")
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    branches: _containers.RepeatedCompositeFieldContainer[BranchLandings]
    since_ms: int
    def __init__(self, branches: _Optional[_Iterable[_Union[BranchLandings, _Mapping]]] = ..., since_ms: _Optional[int] = ...) -> None: ...

class BranchLandings(_message.Message):
    __slots__ = ("branch", "since_ms", "landed", "refused", "latest")
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    branch: bytes
    since_ms: int
    landed: Tally
    refused: Tally
    latest: _containers.RepeatedCompositeFieldContainer[PastLanding]
    def __init__(self, branch: _Optional[bytes] = ..., since_ms: _Optional[int] = ..., landed: _Optional[_Union[Tally, _Mapping]] = ..., refused: _Optional[_Union[Tally, _Mapping]] = ..., latest: _Optional[_Iterable[_Union[PastLanding, _Mapping]]] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("minutes", "minute_counts", "hours", "hour_counts")
    MINUTES_FIELD_NUMBER: _ClassVar[int]
    MINUTE_COUNTS_FIELD_NUMBER: _ClassVar[int]
    HOURS_FIELD_NUMBER: _ClassVar[int]
    HOUR_COUNTS_FIELD_NUMBER: _ClassVar[int]
    minutes: _containers.RepeatedScalarFieldContainer[int]
    minute_counts: _containers.RepeatedScalarFieldContainer[int]
    hours: _containers.RepeatedScalarFieldContainer[int]
    hour_counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, minutes: _Optional[_Iterable[int]] = ..., minute_counts: _Optional[_Iterable[int]] = ..., hours: _Optional[_Iterable[int]] = ..., hour_counts: _Optional[_Iterable[int]] = ...) -> None: ...

class PastLanding(_message.Message):
    __slots__ = ("version", "time_ms", "old", "new", "actor", "token_id")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    version: int
    time_ms: int
    old: bytes
    new: bytes
    actor: str
    token_id: str
    def __init__(self, version: _Optional[int] = ..., time_ms: _Optional[int] = ..., old: _Optional[bytes] = ..., new: _Optional[bytes] = ..., actor: _Optional[str] = ..., token_id: _Optional[str] = ...) -> None: ...

class RateSample(_message.Message):
    __slots__ = ("second", "pushes", "packs")
    SECOND_FIELD_NUMBER: _ClassVar[int]
    PUSHES_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    second: int
    pushes: int
    packs: int
    def __init__(self, second: _Optional[int] = ..., pushes: _Optional[int] = ..., packs: _Optional[int] = ...) -> None: ...

class PastTip(_message.Message):
    __slots__ = ("serial", "oid")
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    serial: int
    oid: bytes
    def __init__(self, serial: _Optional[int] = ..., oid: _Optional[bytes] = ...) -> None: ...

class Unlisted(_message.Message):
    __slots__ = ("name", "time_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    time_ms: int
    def __init__(self, name: _Optional[str] = ..., time_ms: _Optional[int] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("repository_id", "name", "object_format", "format_provisional", "head", "head_chosen", "settings", "settings_version", "epoch", "created_ms", "deleted_ms", "collection", "horizon_version", "horizon_ms", "sealed_ms", "merges", "accelerators", "destroyed", "collection_owed", "restored_version", "history_version", "garbage_ms", "next_garbage_ms", "own_objects_only", "name_generation", "former_names", "lfs_erased_version", "bans", "purged_version", "purged_range", "collections_given_up")
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    HEAD_CHOSEN_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_VERSION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CREATED_MS_FIELD_NUMBER: _ClassVar[int]
    DELETED_MS_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_VERSION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_MS_FIELD_NUMBER: _ClassVar[int]
    SEALED_MS_FIELD_NUMBER: _ClassVar[int]
    MERGES_FIELD_NUMBER: _ClassVar[int]
    ACCELERATORS_FIELD_NUMBER: _ClassVar[int]
    DESTROYED_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_OWED_FIELD_NUMBER: _ClassVar[int]
    RESTORED_VERSION_FIELD_NUMBER: _ClassVar[int]
    HISTORY_VERSION_FIELD_NUMBER: _ClassVar[int]
    GARBAGE_MS_FIELD_NUMBER: _ClassVar[int]
    NEXT_GARBAGE_MS_FIELD_NUMBER: _ClassVar[int]
    OWN_OBJECTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    NAME_GENERATION_FIELD_NUMBER: _ClassVar[int]
    FORMER_NAMES_FIELD_NUMBER: _ClassVar[int]
    LFS_ERASED_VERSION_FIELD_NUMBER: _ClassVar[int]
    BANS_FIELD_NUMBER: _ClassVar[int]
    PURGED_VERSION_FIELD_NUMBER: _ClassVar[int]
    PURGED_RANGE_FIELD_NUMBER: _ClassVar[int]
    COLLECTIONS_GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    name: str
    object_format: str
    format_provisional: bool
    head: bytes
    head_chosen: bool
    settings: Settings
    settings_version: int
    epoch: int
    created_ms: int
    deleted_ms: int
    collection: Collection
    horizon_version: int
    horizon_ms: int
    sealed_ms: int
    merges: _containers.RepeatedCompositeFieldContainer[Merge]
    accelerators: Accelerators
    destroyed: bool
    collection_owed: bool
    restored_version: int
    history_version: int
    garbage_ms: int
    next_garbage_ms: int
    own_objects_only: bool
    name_generation: bytes
    former_names: _containers.RepeatedCompositeFieldContainer[HeldName]
    lfs_erased_version: int
    bans: _containers.RepeatedCompositeFieldContainer[Ban]
    purged_version: int
    purged_range: VersionRange
    collections_given_up: int
    def __init__(self, repository_id: _Optional[str] = ..., name: _Optional[str] = ..., object_format: _Optional[str] = ..., format_provisional: _Optional[bool] = ..., head: _Optional[bytes] = ..., head_chosen: _Optional[bool] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ..., settings_version: _Optional[int] = ..., epoch: _Optional[int] = ..., created_ms: _Optional[int] = ..., deleted_ms: _Optional[int] = ..., collection: _Optional[_Union[Collection, _Mapping]] = ..., horizon_version: _Optional[int] = ..., horizon_ms: _Optional[int] = ..., sealed_ms: _Optional[int] = ..., merges: _Optional[_Iterable[_Union[Merge, _Mapping]]] = ..., accelerators: _Optional[_Union[Accelerators, _Mapping]] = ..., destroyed: _Optional[bool] = ..., collection_owed: _Optional[bool] = ..., restored_version: _Optional[int] = ..., history_version: _Optional[int] = ..., garbage_ms: _Optional[int] = ..., next_garbage_ms: _Optional[int] = ..., own_objects_only: _Optional[bool] = ..., name_generation: _Optional[bytes] = ..., former_names: _Optional[_Iterable[_Union[HeldName, _Mapping]]] = ..., lfs_erased_version: _Optional[int] = ..., bans: _Optional[_Iterable[_Union[Ban, _Mapping]]] = ..., purged_version: _Optional[int] = ..., purged_range: _Optional[_Union[VersionRange, _Mapping]] = ..., collections_given_up: _Optional[int] = ...) -> None: ...

class VersionRange(_message.Message):
    __slots__ = ("after", "through")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    after: int
    through: int
    def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ...) -> None: ...

class Ban(_message.Message):
    __slots__ = ("oid", "lfs", "actor", "time_ms", "version", "is_purging", "erased_version", "name_digest")
    OID_FIELD_NUMBER: _ClassVar[int]
    LFS_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    IS_PURGING_FIELD_NUMBER: _ClassVar[int]
    ERASED_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_DIGEST_FIELD_NUMBER: _ClassVar[int]
    oid: bytes
    lfs: bool
    actor: str
    time_ms: int
    version: int
    is_purging: bool
    erased_version: int
    name_digest: bytes
    def __init__(self, oid: _Optional[bytes] = ..., lfs: _Optional[bool] = ..., actor: _Optional[str] = ..., time_ms: _Optional[int] = ..., version: _Optional[int] = ..., is_purging: _Optional[bool] = ..., erased_version: _Optional[int] = ..., name_digest: _Optional[bytes] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ("retain_seconds", "rules", "public", "bytes_max", "pushes_per_second", "refs_max", "accepted_objects", "expires_ms", "recalled_tokens")
    RETAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_FIELD_NUMBER: _ClassVar[int]
    BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    PUSHES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_OBJECTS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    RECALLED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    retain_seconds: int
    rules: _containers.RepeatedCompositeFieldContainer[RefRule]
    public: bool
    bytes_max: int
    pushes_per_second: int
    refs_max: int
    accepted_objects: _containers.RepeatedScalarFieldContainer[bytes]
    expires_ms: int
    recalled_tokens: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, retain_seconds: _Optional[int] = ..., rules: _Optional[_Iterable[_Union[RefRule, _Mapping]]] = ..., public: _Optional[bool] = ..., bytes_max: _Optional[int] = ..., pushes_per_second: _Optional[int] = ..., refs_max: _Optional[int] = ..., accepted_objects: _Optional[_Iterable[bytes]] = ..., expires_ms: _Optional[int] = ..., recalled_tokens: _Optional[_Iterable[str]] = ...) -> None: ...

class RefRule(_message.Message):
    __slots__ = ("pattern", "deny_force", "deny_delete", "expire_seconds", "land_only", "required_checks", "check_timeout_seconds", "candidates_max", "check_retries")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    DENY_FORCE_FIELD_NUMBER: _ClassVar[int]
    DENY_DELETE_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LAND_ONLY_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_CHECKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_MAX_FIELD_NUMBER: _ClassVar[int]
    CHECK_RETRIES_FIELD_NUMBER: _ClassVar[int]
    pattern: bytes
    deny_force: bool
    deny_delete: bool
    expire_seconds: int
    land_only: bool
    required_checks: _containers.RepeatedScalarFieldContainer[str]
    check_timeout_seconds: int
    candidates_max: int
    check_retries: int
    def __init__(self, pattern: _Optional[bytes] = ..., deny_force: _Optional[bool] = ..., deny_delete: _Optional[bool] = ..., expire_seconds: _Optional[int] = ..., land_only: _Optional[bool] = ..., required_checks: _Optional[_Iterable[str]] = ..., check_timeout_seconds: _Optional[int] = ..., candidates_max: _Optional[int] = ..., check_retries: _Optional[int] = ...) -> None: ...

class Ref(_message.Message):
    __slots__ = ("name", "oid", "peeled", "time_ms", "creator", "actor", "token_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    PEELED_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    oid: bytes
    peeled: bytes
    time_ms: int
    creator: str
    actor: str
    token_id: str
    def __init__(self, name: _Optional[bytes] = ..., oid: _Optional[bytes] = ..., peeled: _Optional[bytes] = ..., time_ms: _Optional[int] = ..., creator: _Optional[str] = ..., actor: _Optional[str] = ..., token_id: _Optional[str] = ...) -> None: ...

class Pack(_message.Message):
    __slots__ = ("name", "objects", "pack_bytes", "index_bytes", "pack_crc32", "index_crc32", "kinds_crc32", "tier", "content", "status", "created_ms", "delta_searched", "thin")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTIVE: _ClassVar[Pack.Status]
        SEALED: _ClassVar[Pack.Status]
        CONDEMNED: _ClassVar[Pack.Status]
    ACTIVE: Pack.Status
    SEALED: Pack.Status
    CONDEMNED: Pack.Status
    class Content(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MIXED: _ClassVar[Pack.Content]
        HISTORY: _ClassVar[Pack.Content]
        FILES: _ClassVar[Pack.Content]
    MIXED: Pack.Content
    HISTORY: Pack.Content
    FILES: Pack.Content
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    PACK_BYTES_FIELD_NUMBER: _ClassVar[int]
    INDEX_BYTES_FIELD_NUMBER: _ClassVar[int]
    PACK_CRC32_FIELD_NUMBER: _ClassVar[int]
    INDEX_CRC32_FIELD_NUMBER: _ClassVar[int]
    KINDS_CRC32_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    CREATED_MS_FIELD_NUMBER: _ClassVar[int]
    DELTA_SEARCHED_FIELD_NUMBER: _ClassVar[int]
    THIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    objects: int
    pack_bytes: int
    index_bytes: int
    pack_crc32: int
    index_crc32: int
    kinds_crc32: int
    tier: int
    content: Pack.Content
    status: Pack.Status
    created_ms: int
    delta_searched: bool
    thin: bool
    def __init__(self, name: _Optional[str] = ..., objects: _Optional[int] = ..., pack_bytes: _Optional[int] = ..., index_bytes: _Optional[int] = ..., pack_crc32: _Optional[int] = ..., index_crc32: _Optional[int] = ..., kinds_crc32: _Optional[int] = ..., tier: _Optional[int] = ..., content: _Optional[_Union[Pack.Content, str]] = ..., status: _Optional[_Union[Pack.Status, str]] = ..., created_ms: _Optional[int] = ..., delta_searched: _Optional[bool] = ..., thin: _Optional[bool] = ...) -> None: ...

class Merge(_message.Message):
    __slots__ = ("inputs", "outputs")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Accelerators(_message.Message):
    __slots__ = ("name", "files", "packs", "created_ms")
    class File(_message.Message):
        __slots__ = ("path", "bytes", "crc32")
        PATH_FIELD_NUMBER: _ClassVar[int]
        BYTES_FIELD_NUMBER: _ClassVar[int]
        CRC32_FIELD_NUMBER: _ClassVar[int]
        path: str
        bytes: int
        crc32: int
        def __init__(self, path: _Optional[str] = ..., bytes: _Optional[int] = ..., crc32: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    CREATED_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    files: _containers.RepeatedCompositeFieldContainer[Accelerators.File]
    packs: _containers.RepeatedScalarFieldContainer[str]
    created_ms: int
    def __init__(self, name: _Optional[str] = ..., files: _Optional[_Iterable[_Union[Accelerators.File, _Mapping]]] = ..., packs: _Optional[_Iterable[str]] = ..., created_ms: _Optional[int] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("id", "phase", "marked_version", "live_packs")
    class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SEALED: _ClassVar[Collection.Phase]
        CONDEMNED: _ClassVar[Collection.Phase]
    SEALED: Collection.Phase
    CONDEMNED: Collection.Phase
    ID_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    MARKED_VERSION_FIELD_NUMBER: _ClassVar[int]
    LIVE_PACKS_FIELD_NUMBER: _ClassVar[int]
    id: str
    phase: Collection.Phase
    marked_version: int
    live_packs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., phase: _Optional[_Union[Collection.Phase, str]] = ..., marked_version: _Optional[int] = ..., live_packs: _Optional[_Iterable[str]] = ...) -> None: ...

class IdempotencyKey(_message.Message):
    __slots__ = ("key", "version", "time_ms", "oid", "digest")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    key: str
    version: int
    time_ms: int
    oid: bytes
    digest: bytes
    def __init__(self, key: _Optional[str] = ..., version: _Optional[int] = ..., time_ms: _Optional[int] = ..., oid: _Optional[bytes] = ..., digest: _Optional[bytes] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("commit", "check", "state", "description", "link", "output", "actor", "time_ms", "version")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PENDING: _ClassVar[Status.State]
        SUCCESS: _ClassVar[Status.State]
        FAILURE: _ClassVar[Status.State]
        ERROR: _ClassVar[Status.State]
    PENDING: Status.State
    SUCCESS: Status.State
    FAILURE: Status.State
    ERROR: Status.State
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    commit: bytes
    check: str
    state: Status.State
    description: str
    link: str
    output: str
    actor: str
    time_ms: int
    version: int
    def __init__(self, commit: _Optional[bytes] = ..., check: _Optional[str] = ..., state: _Optional[_Union[Status.State, str]] = ..., description: _Optional[str] = ..., link: _Optional[str] = ..., output: _Optional[str] = ..., actor: _Optional[str] = ..., time_ms: _Optional[int] = ..., version: _Optional[int] = ...) -> None: ...

class StatusVersion(_message.Message):
    __slots__ = ("commit", "check", "version")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    commit: bytes
    check: str
    version: int
    def __init__(self, commit: _Optional[bytes] = ..., check: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Queue(_message.Message):
    __slots__ = ("branch", "serial", "paused", "resumed_ms", "entries", "builds", "candidates", "passed", "failed")
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    RESUMED_MS_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    BUILDS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    PASSED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    branch: bytes
    serial: int
    paused: bool
    resumed_ms: int
    entries: _containers.RepeatedCompositeFieldContainer[QueueEntry]
    builds: _containers.RepeatedCompositeFieldContainer[Build]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    passed: int
    failed: int
    def __init__(self, branch: _Optional[bytes] = ..., serial: _Optional[int] = ..., paused: _Optional[bool] = ..., resumed_ms: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[QueueEntry, _Mapping]]] = ..., builds: _Optional[_Iterable[_Union[Build, _Mapping]]] = ..., candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., passed: _Optional[int] = ..., failed: _Optional[int] = ...) -> None: ...

class QueueEntry(_message.Message):
    __slots__ = ("id", "head", "origin", "only_own_changes", "squash_message", "revert")
    ID_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ONLY_OWN_CHANGES_FIELD_NUMBER: _ClassVar[int]
    SQUASH_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REVERT_FIELD_NUMBER: _ClassVar[int]
    id: int
    head: bytes
    origin: Origin
    only_own_changes: bool
    squash_message: bytes
    revert: Revert
    def __init__(self, id: _Optional[int] = ..., head: _Optional[bytes] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., only_own_changes: _Optional[bool] = ..., squash_message: _Optional[bytes] = ..., revert: _Optional[_Union[Revert, _Mapping]] = ...) -> None: ...

class Revert(_message.Message):
    __slots__ = ("targets", "message", "checked_tip", "only_once")
    class Target(_message.Message):
        __slots__ = ("before", "after", "is_landing")
        BEFORE_FIELD_NUMBER: _ClassVar[int]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        IS_LANDING_FIELD_NUMBER: _ClassVar[int]
        before: bytes
        after: bytes
        is_landing: bool
        def __init__(self, before: _Optional[bytes] = ..., after: _Optional[bytes] = ..., is_landing: _Optional[bool] = ...) -> None: ...
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    CHECKED_TIP_FIELD_NUMBER: _ClassVar[int]
    ONLY_ONCE_FIELD_NUMBER: _ClassVar[int]
    targets: _containers.RepeatedCompositeFieldContainer[Revert.Target]
    message: bytes
    checked_tip: bytes
    only_once: bool
    def __init__(self, targets: _Optional[_Iterable[_Union[Revert.Target, _Mapping]]] = ..., message: _Optional[bytes] = ..., checked_tip: _Optional[bytes] = ..., only_once: _Optional[bool] = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("entry_id", "onto", "commit", "ending")
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    ONTO_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    entry_id: int
    onto: bytes
    commit: bytes
    ending: Ending
    def __init__(self, entry_id: _Optional[int] = ..., onto: _Optional[bytes] = ..., commit: _Optional[bytes] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ...) -> None: ...

class Candidate(_message.Message):
    __slots__ = ("ref", "commit", "retries", "version", "time_ms")
    REF_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    ref: bytes
    commit: bytes
    retries: int
    version: int
    time_ms: int
    def __init__(self, ref: _Optional[bytes] = ..., commit: _Optional[bytes] = ..., retries: _Optional[int] = ..., version: _Optional[int] = ..., time_ms: _Optional[int] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("outcome", "conflicts", "reason", "status", "against")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    AGAINST_FIELD_NUMBER: _ClassVar[int]
    outcome: str
    conflicts: _containers.RepeatedScalarFieldContainer[bytes]
    reason: str
    status: Status
    against: bytes
    def __init__(self, outcome: _Optional[str] = ..., conflicts: _Optional[_Iterable[bytes]] = ..., reason: _Optional[str] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., against: _Optional[bytes] = ...) -> None: ...

class QueueResult(_message.Message):
    __slots__ = ("entry", "branch", "ending", "commit", "version", "time_ms")
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    entry: QueueEntry
    branch: bytes
    ending: Ending
    commit: bytes
    version: int
    time_ms: int
    def __init__(self, entry: _Optional[_Union[QueueEntry, _Mapping]] = ..., branch: _Optional[bytes] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., commit: _Optional[bytes] = ..., version: _Optional[int] = ..., time_ms: _Optional[int] = ...) -> None: ...

class QueueChange(_message.Message):
    __slots__ = ("branch", "expected_serial", "expected_tip", "expected_settings_version", "join", "results", "kept_builds", "builds", "dropped_candidates", "candidates", "to_front", "paused")
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SERIAL_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_TIP_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SETTINGS_VERSION_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    KEPT_BUILDS_FIELD_NUMBER: _ClassVar[int]
    BUILDS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    TO_FRONT_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    branch: bytes
    expected_serial: int
    expected_tip: bytes
    expected_settings_version: int
    join: QueueEntry
    results: _containers.RepeatedCompositeFieldContainer[QueueResult]
    kept_builds: int
    builds: _containers.RepeatedCompositeFieldContainer[Build]
    dropped_candidates: _containers.RepeatedScalarFieldContainer[bytes]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    to_front: int
    paused: bool
    def __init__(self, branch: _Optional[bytes] = ..., expected_serial: _Optional[int] = ..., expected_tip: _Optional[bytes] = ..., expected_settings_version: _Optional[int] = ..., join: _Optional[_Union[QueueEntry, _Mapping]] = ..., results: _Optional[_Iterable[_Union[QueueResult, _Mapping]]] = ..., kept_builds: _Optional[int] = ..., builds: _Optional[_Iterable[_Union[Build, _Mapping]]] = ..., dropped_candidates: _Optional[_Iterable[bytes]] = ..., candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., to_front: _Optional[int] = ..., paused: _Optional[bool] = ...) -> None: ...

class QueueMarker(_message.Message):
    __slots__ = ("name", "time_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    time_ms: int
    def __init__(self, name: _Optional[str] = ..., time_ms: _Optional[int] = ...) -> None: ...

class Hook(_message.Message):
    __slots__ = ("id", "repository_id", "first_name", "url", "secret", "refs", "server_url", "created_ms", "progress", "holder", "lease_ends_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_NAME_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    SERVER_URL_FIELD_NUMBER: _ClassVar[int]
    CREATED_MS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    LEASE_ENDS_MS_FIELD_NUMBER: _ClassVar[int]
    id: str
    repository_id: str
    first_name: str
    url: str
    secret: str
    refs: _containers.RepeatedScalarFieldContainer[bytes]
    server_url: str
    created_ms: int
    progress: HookProgress
    holder: str
    lease_ends_ms: int
    def __init__(self, id: _Optional[str] = ..., repository_id: _Optional[str] = ..., first_name: _Optional[str] = ..., url: _Optional[str] = ..., secret: _Optional[str] = ..., refs: _Optional[_Iterable[bytes]] = ..., server_url: _Optional[str] = ..., created_ms: _Optional[int] = ..., progress: _Optional[_Union[HookProgress, _Mapping]] = ..., holder: _Optional[str] = ..., lease_ends_ms: _Optional[int] = ...) -> None: ...

class HookProgress(_message.Message):
    __slots__ = ("version", "refs_done", "delivered", "pending_ms", "failures", "retry_ms", "last_error", "last_error_ms", "stopped", "skips_next", "skipped")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REFS_DONE_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    PENDING_MS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    RETRY_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_MS_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    SKIPS_NEXT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    version: int
    refs_done: int
    delivered: int
    pending_ms: int
    failures: int
    retry_ms: int
    last_error: str
    last_error_ms: int
    stopped: bool
    skips_next: bool
    skipped: str
    def __init__(self, version: _Optional[int] = ..., refs_done: _Optional[int] = ..., delivered: _Optional[int] = ..., pending_ms: _Optional[int] = ..., failures: _Optional[int] = ..., retry_ms: _Optional[int] = ..., last_error: _Optional[str] = ..., last_error_ms: _Optional[int] = ..., stopped: _Optional[bool] = ..., skips_next: _Optional[bool] = ..., skipped: _Optional[str] = ...) -> None: ...

class HookChanges(_message.Message):
    __slots__ = ("tag",)
    TAG_FIELD_NUMBER: _ClassVar[int]
    tag: str
    def __init__(self, tag: _Optional[str] = ...) -> None: ...

class LogRecord(_message.Message):
    __slots__ = ("first_version", "last_version", "time_ms", "entries", "spill_key")
    FIRST_VERSION_FIELD_NUMBER: _ClassVar[int]
    LAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    SPILL_KEY_FIELD_NUMBER: _ClassVar[int]
    first_version: int
    last_version: int
    time_ms: int
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    spill_key: str
    def __init__(self, first_version: _Optional[int] = ..., last_version: _Optional[int] = ..., time_ms: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ..., spill_key: _Optional[str] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("commit", "outcomes", "head", "previous")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    commit: Commit
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    head: bytes
    previous: Previous
    def __init__(self, commit: _Optional[_Union[Commit, _Mapping]] = ..., outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ..., head: _Optional[bytes] = ..., previous: _Optional[_Union[Previous, _Mapping]] = ...) -> None: ...

class Previous(_message.Message):
    __slots__ = ("name", "head", "settings")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    head: bytes
    settings: Settings
    def __init__(self, name: _Optional[str] = ..., head: _Optional[bytes] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("id", "since_version", "epoch", "settings_version", "packs", "origins", "transactions")
    ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_VERSION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    since_version: int
    epoch: int
    settings_version: int
    packs: _containers.RepeatedCompositeFieldContainer[Pack]
    origins: _containers.RepeatedCompositeFieldContainer[Origin]
    transactions: _containers.RepeatedCompositeFieldContainer[Transaction]
    def __init__(self, id: _Optional[bytes] = ..., since_version: _Optional[int] = ..., epoch: _Optional[int] = ..., settings_version: _Optional[int] = ..., packs: _Optional[_Iterable[_Union[Pack, _Mapping]]] = ..., origins: _Optional[_Iterable[_Union[Origin, _Mapping]]] = ..., transactions: _Optional[_Iterable[_Union[Transaction, _Mapping]]] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("actor", "time_ms", "push_options", "token_id", "ref_scoped", "request_id", "refs_max", "path_rules", "path_scoped", "issuer_id", "recall_of", "recall_reverts")
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    PUSH_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    REF_SCOPED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REFS_MAX_FIELD_NUMBER: _ClassVar[int]
    PATH_RULES_FIELD_NUMBER: _ClassVar[int]
    PATH_SCOPED_FIELD_NUMBER: _ClassVar[int]
    ISSUER_ID_FIELD_NUMBER: _ClassVar[int]
    RECALL_OF_FIELD_NUMBER: _ClassVar[int]
    RECALL_REVERTS_FIELD_NUMBER: _ClassVar[int]
    actor: str
    time_ms: int
    push_options: _containers.RepeatedScalarFieldContainer[bytes]
    token_id: str
    ref_scoped: bool
    request_id: str
    refs_max: int
    path_rules: PathRules
    path_scoped: bool
    issuer_id: str
    recall_of: str
    recall_reverts: bytes
    def __init__(self, actor: _Optional[str] = ..., time_ms: _Optional[int] = ..., push_options: _Optional[_Iterable[bytes]] = ..., token_id: _Optional[str] = ..., ref_scoped: _Optional[bool] = ..., request_id: _Optional[str] = ..., refs_max: _Optional[int] = ..., path_rules: _Optional[_Union[PathRules, _Mapping]] = ..., path_scoped: _Optional[bool] = ..., issuer_id: _Optional[str] = ..., recall_of: _Optional[str] = ..., recall_reverts: _Optional[bytes] = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ("origin", "updates", "idempotency_key", "idempotency_digest", "given_up", "status", "queue", "expected_status", "create", "rename", "delete", "set_head", "configure", "list_merged", "unlist_merged", "seal", "condemn", "retire", "abort", "accelerate", "raise_epoch", "swept", "destroy", "restore", "undelete", "erase_lfs", "ban", "lift_ban", "end_purge", "choose_format")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_DIGEST_FIELD_NUMBER: _ClassVar[int]
    GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_STATUS_FIELD_NUMBER: _ClassVar[int]
    CREATE_FIELD_NUMBER: _ClassVar[int]
    RENAME_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    SET_HEAD_FIELD_NUMBER: _ClassVar[int]
    CONFIGURE_FIELD_NUMBER: _ClassVar[int]
    LIST_MERGED_FIELD_NUMBER: _ClassVar[int]
    UNLIST_MERGED_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    CONDEMN_FIELD_NUMBER: _ClassVar[int]
    RETIRE_FIELD_NUMBER: _ClassVar[int]
    ABORT_FIELD_NUMBER: _ClassVar[int]
    ACCELERATE_FIELD_NUMBER: _ClassVar[int]
    RAISE_EPOCH_FIELD_NUMBER: _ClassVar[int]
    SWEPT_FIELD_NUMBER: _ClassVar[int]
    DESTROY_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    UNDELETE_FIELD_NUMBER: _ClassVar[int]
    ERASE_LFS_FIELD_NUMBER: _ClassVar[int]
    BAN_FIELD_NUMBER: _ClassVar[int]
    LIFT_BAN_FIELD_NUMBER: _ClassVar[int]
    END_PURGE_FIELD_NUMBER: _ClassVar[int]
    CHOOSE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    origin: int
    updates: _containers.RepeatedCompositeFieldContainer[RefUpdate]
    idempotency_key: str
    idempotency_digest: bytes
    given_up: HeldName
    status: Status
    queue: QueueChange
    expected_status: StatusVersion
    create: Create
    rename: Rename
    delete: Delete
    set_head: SetHead
    configure: Settings
    list_merged: Merge
    unlist_merged: Merge
    seal: Seal
    condemn: CollectionStep
    retire: CollectionStep
    abort: CollectionStep
    accelerate: Accelerators
    raise_epoch: Empty
    swept: Swept
    destroy: Empty
    restore: Rename
    undelete: Rename
    erase_lfs: Empty
    ban: Ban
    lift_ban: Ban
    end_purge: Ban
    choose_format: str
    def __init__(self, origin: _Optional[int] = ..., updates: _Optional[_Iterable[_Union[RefUpdate, _Mapping]]] = ..., idempotency_key: _Optional[str] = ..., idempotency_digest: _Optional[bytes] = ..., given_up: _Optional[_Union[HeldName, _Mapping]] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., queue: _Optional[_Union[QueueChange, _Mapping]] = ..., expected_status: _Optional[_Union[StatusVersion, _Mapping]] = ..., create: _Optional[_Union[Create, _Mapping]] = ..., rename: _Optional[_Union[Rename, _Mapping]] = ..., delete: _Optional[_Union[Delete, _Mapping]] = ..., set_head: _Optional[_Union[SetHead, _Mapping]] = ..., configure: _Optional[_Union[Settings, _Mapping]] = ..., list_merged: _Optional[_Union[Merge, _Mapping]] = ..., unlist_merged: _Optional[_Union[Merge, _Mapping]] = ..., seal: _Optional[_Union[Seal, _Mapping]] = ..., condemn: _Optional[_Union[CollectionStep, _Mapping]] = ..., retire: _Optional[_Union[CollectionStep, _Mapping]] = ..., abort: _Optional[_Union[CollectionStep, _Mapping]] = ..., accelerate: _Optional[_Union[Accelerators, _Mapping]] = ..., raise_epoch: _Optional[_Union[Empty, _Mapping]] = ..., swept: _Optional[_Union[Swept, _Mapping]] = ..., destroy: _Optional[_Union[Empty, _Mapping]] = ..., restore: _Optional[_Union[Rename, _Mapping]] = ..., undelete: _Optional[_Union[Rename, _Mapping]] = ..., erase_lfs: _Optional[_Union[Empty, _Mapping]] = ..., ban: _Optional[_Union[Ban, _Mapping]] = ..., lift_ban: _Optional[_Union[Ban, _Mapping]] = ..., end_purge: _Optional[_Union[Ban, _Mapping]] = ..., choose_format: _Optional[str] = ...) -> None: ...

class RefUpdate(_message.Message):
    __slots__ = ("name", "expected", "new", "peeled", "fast_forward", "landed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    PEELED_FIELD_NUMBER: _ClassVar[int]
    FAST_FORWARD_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    expected: bytes
    new: bytes
    peeled: bytes
    fast_forward: bool
    landed: bool
    def __init__(self, name: _Optional[bytes] = ..., expected: _Optional[bytes] = ..., new: _Optional[bytes] = ..., peeled: _Optional[bytes] = ..., fast_forward: _Optional[bool] = ..., landed: _Optional[bool] = ...) -> None: ...

class Create(_message.Message):
    __slots__ = ("name", "object_format", "format_provisional", "head", "own_objects_only", "name_generation", "accepted_objects", "bans", "ttl_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    OWN_OBJECTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    NAME_GENERATION_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_OBJECTS_FIELD_NUMBER: _ClassVar[int]
    BANS_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    object_format: str
    format_provisional: bool
    head: bytes
    own_objects_only: bool
    name_generation: bytes
    accepted_objects: _containers.RepeatedScalarFieldContainer[bytes]
    bans: _containers.RepeatedCompositeFieldContainer[Ban]
    ttl_seconds: int
    def __init__(self, name: _Optional[str] = ..., object_format: _Optional[str] = ..., format_provisional: _Optional[bool] = ..., head: _Optional[bytes] = ..., own_objects_only: _Optional[bool] = ..., name_generation: _Optional[bytes] = ..., accepted_objects: _Optional[_Iterable[bytes]] = ..., bans: _Optional[_Iterable[_Union[Ban, _Mapping]]] = ..., ttl_seconds: _Optional[int] = ...) -> None: ...

class Rename(_message.Message):
    __slots__ = ("name", "name_generation")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NAME_GENERATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    name_generation: bytes
    def __init__(self, name: _Optional[str] = ..., name_generation: _Optional[bytes] = ...) -> None: ...

class Delete(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetHead(_message.Message):
    __slots__ = ("head",)
    HEAD_FIELD_NUMBER: _ClassVar[int]
    head: bytes
    def __init__(self, head: _Optional[bytes] = ...) -> None: ...

class Seal(_message.Message):
    __slots__ = ("id", "horizon_version", "horizon_ms", "marked_version", "history_version", "garbage_ms", "next_garbage_ms", "purges", "purged_range")
    ID_FIELD_NUMBER: _ClassVar[int]
    HORIZON_VERSION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_MS_FIELD_NUMBER: _ClassVar[int]
    MARKED_VERSION_FIELD_NUMBER: _ClassVar[int]
    HISTORY_VERSION_FIELD_NUMBER: _ClassVar[int]
    GARBAGE_MS_FIELD_NUMBER: _ClassVar[int]
    NEXT_GARBAGE_MS_FIELD_NUMBER: _ClassVar[int]
    PURGES_FIELD_NUMBER: _ClassVar[int]
    PURGED_RANGE_FIELD_NUMBER: _ClassVar[int]
    id: str
    horizon_version: int
    horizon_ms: int
    marked_version: int
    history_version: int
    garbage_ms: int
    next_garbage_ms: int
    purges: bool
    purged_range: VersionRange
    def __init__(self, id: _Optional[str] = ..., horizon_version: _Optional[int] = ..., horizon_ms: _Optional[int] = ..., marked_version: _Optional[int] = ..., history_version: _Optional[int] = ..., garbage_ms: _Optional[int] = ..., next_garbage_ms: _Optional[int] = ..., purges: _Optional[bool] = ..., purged_range: _Optional[_Union[VersionRange, _Mapping]] = ...) -> None: ...

class CollectionStep(_message.Message):
    __slots__ = ("id", "not_worthwhile", "no_garbage", "own_objects_only", "dropped_tips", "drops_unlisted_tips", "gives_up")
    ID_FIELD_NUMBER: _ClassVar[int]
    NOT_WORTHWHILE_FIELD_NUMBER: _ClassVar[int]
    NO_GARBAGE_FIELD_NUMBER: _ClassVar[int]
    OWN_OBJECTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    DROPPED_TIPS_FIELD_NUMBER: _ClassVar[int]
    DROPS_UNLISTED_TIPS_FIELD_NUMBER: _ClassVar[int]
    GIVES_UP_FIELD_NUMBER: _ClassVar[int]
    id: str
    not_worthwhile: bool
    no_garbage: bool
    own_objects_only: bool
    dropped_tips: _containers.RepeatedScalarFieldContainer[bytes]
    drops_unlisted_tips: bool
    gives_up: bool
    def __init__(self, id: _Optional[str] = ..., not_worthwhile: _Optional[bool] = ..., no_garbage: _Optional[bool] = ..., own_objects_only: _Optional[bool] = ..., dropped_tips: _Optional[_Iterable[bytes]] = ..., drops_unlisted_tips: _Optional[bool] = ..., gives_up: _Optional[bool] = ...) -> None: ...

class Swept(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("version", "refusal", "reason", "ref", "oid")
    class Refusal(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[Outcome.Refusal]
        MOVED: _ClassVar[Outcome.Refusal]
        NAME_CLASH: _ClassVar[Outcome.Refusal]
        RULE: _ClassVar[Outcome.Refusal]
        INVALID: _ClassVar[Outcome.Refusal]
        FENCED: _ClassVar[Outcome.Refusal]
        DELETED: _ClassVar[Outcome.Refusal]
        NAME_TAKEN: _ClassVar[Outcome.Refusal]
        PRECONDITION: _ClassVar[Outcome.Refusal]
        UNAVAILABLE: _ClassVar[Outcome.Refusal]
        REPEATED: _ClassVar[Outcome.Refusal]
        REF_QUOTA: _ClassVar[Outcome.Refusal]
    NONE: Outcome.Refusal
    MOVED: Outcome.Refusal
    NAME_CLASH: Outcome.Refusal
    RULE: Outcome.Refusal
    INVALID: Outcome.Refusal
    FENCED: Outcome.Refusal
    DELETED: Outcome.Refusal
    NAME_TAKEN: Outcome.Refusal
    PRECONDITION: Outcome.Refusal
    UNAVAILABLE: Outcome.Refusal
    REPEATED: Outcome.Refusal
    REF_QUOTA: Outcome.Refusal
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    OID_FIELD_NUMBER: _ClassVar[int]
    version: int
    refusal: Outcome.Refusal
    reason: str
    ref: bytes
    oid: bytes
    def __init__(self, version: _Optional[int] = ..., refusal: _Optional[_Union[Outcome.Refusal, str]] = ..., reason: _Optional[str] = ..., ref: _Optional[bytes] = ..., oid: _Optional[bytes] = ...) -> None: ...

class ArchiveSegment(_message.Message):
    __slots__ = ("records", "serial")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[LogRecord]
    serial: int
    def __init__(self, records: _Optional[_Iterable[_Union[LogRecord, _Mapping]]] = ..., serial: _Optional[int] = ...) -> None: ...

class ArchiveMark(_message.Message):
    __slots__ = ("checkpoint_version", "checkpoint_bytes", "segments_since", "bytes_since", "last_serial")
    CHECKPOINT_VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_SINCE_FIELD_NUMBER: _ClassVar[int]
    BYTES_SINCE_FIELD_NUMBER: _ClassVar[int]
    LAST_SERIAL_FIELD_NUMBER: _ClassVar[int]
    checkpoint_version: int
    checkpoint_bytes: int
    segments_since: int
    bytes_since: int
    last_serial: int
    def __init__(self, checkpoint_version: _Optional[int] = ..., checkpoint_bytes: _Optional[int] = ..., segments_since: _Optional[int] = ..., bytes_since: _Optional[int] = ..., last_serial: _Optional[int] = ...) -> None: ...

class LogSummary(_message.Message):
    __slots__ = ("spans", "last_segment", "last_record_digest")
    class Span(_message.Message):
        __slots__ = ("after", "through", "latest_ms", "first_discard_ms", "discarded_tips")
        AFTER_FIELD_NUMBER: _ClassVar[int]
        THROUGH_FIELD_NUMBER: _ClassVar[int]
        LATEST_MS_FIELD_NUMBER: _ClassVar[int]
        FIRST_DISCARD_MS_FIELD_NUMBER: _ClassVar[int]
        DISCARDED_TIPS_FIELD_NUMBER: _ClassVar[int]
        after: int
        through: int
        latest_ms: int
        first_discard_ms: int
        discarded_tips: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ..., latest_ms: _Optional[int] = ..., first_discard_ms: _Optional[int] = ..., discarded_tips: _Optional[_Iterable[bytes]] = ...) -> None: ...
    SPANS_FIELD_NUMBER: _ClassVar[int]
    LAST_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    LAST_RECORD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    spans: _containers.RepeatedCompositeFieldContainer[LogSummary.Span]
    last_segment: int
    last_record_digest: bytes
    def __init__(self, spans: _Optional[_Iterable[_Union[LogSummary.Span, _Mapping]]] = ..., last_segment: _Optional[int] = ..., last_record_digest: _Optional[bytes] = ...) -> None: ...

class IndexDirectory(_message.Message):
    __slots__ = ("after", "through", "branch", "spans", "actors", "token_ids", "issuer_ids", "offsets")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    ISSUER_IDS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    after: int
    through: int
    branch: bytes
    spans: _containers.RepeatedCompositeFieldContainer[TimeSpan]
    actors: _containers.RepeatedScalarFieldContainer[str]
    token_ids: _containers.RepeatedScalarFieldContainer[str]
    issuer_ids: _containers.RepeatedScalarFieldContainer[str]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ..., branch: _Optional[bytes] = ..., spans: _Optional[_Iterable[_Union[TimeSpan, _Mapping]]] = ..., actors: _Optional[_Iterable[str]] = ..., token_ids: _Optional[_Iterable[str]] = ..., issuer_ids: _Optional[_Iterable[str]] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class TimeSpan(_message.Message):
    __slots__ = ("after", "through", "earliest_ms", "latest_ms")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_MS_FIELD_NUMBER: _ClassVar[int]
    LATEST_MS_FIELD_NUMBER: _ClassVar[int]
    after: int
    through: int
    earliest_ms: int
    latest_ms: int
    def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ..., earliest_ms: _Optional[int] = ..., latest_ms: _Optional[int] = ...) -> None: ...

class IndexGroup(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[IndexedRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[IndexedRequest, _Mapping]]] = ...) -> None: ...

class IndexedRequest(_message.Message):
    __slots__ = ("origin", "time_ms", "changes")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    time_ms: int
    changes: _containers.RepeatedCompositeFieldContainer[IndexedChange]
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., time_ms: _Optional[int] = ..., changes: _Optional[_Iterable[_Union[IndexedChange, _Mapping]]] = ...) -> None: ...

class IndexedChange(_message.Message):
    __slots__ = ("version", "position", "ref", "old", "new", "status", "landed", "action")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    version: int
    position: int
    ref: bytes
    old: bytes
    new: bytes
    status: Status
    landed: _containers.RepeatedCompositeFieldContainer[QueueResult]
    action: Action
    def __init__(self, version: _Optional[int] = ..., position: _Optional[int] = ..., ref: _Optional[bytes] = ..., old: _Optional[bytes] = ..., new: _Optional[bytes] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., landed: _Optional[_Iterable[_Union[QueueResult, _Mapping]]] = ..., action: _Optional[_Union[Action, _Mapping]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("transaction", "previous")
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    transaction: Transaction
    previous: Previous
    def __init__(self, transaction: _Optional[_Union[Transaction, _Mapping]] = ..., previous: _Optional[_Union[Previous, _Mapping]] = ...) -> None: ...

class BlockChecksums(_message.Message):
    __slots__ = ("oid", "size_bytes", "crc32s")
    OID_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CRC32S_FIELD_NUMBER: _ClassVar[int]
    oid: str
    size_bytes: int
    crc32s: bytes
    def __init__(self, oid: _Optional[str] = ..., size_bytes: _Optional[int] = ..., crc32s: _Optional[bytes] = ...) -> None: ...

class SharedResponse(_message.Message):
    __slots__ = ("body", "bytes", "crc32")
    BODY_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    body: str
    bytes: int
    crc32: int
    def __init__(self, body: _Optional[str] = ..., bytes: _Optional[int] = ..., crc32: _Optional[int] = ...) -> None: ...

class LfsRecord(_message.Message):
    __slots__ = ("generation", "used_ms", "condemned", "nonce")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    USED_MS_FIELD_NUMBER: _ClassVar[int]
    CONDEMNED_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    used_ms: int
    condemned: bool
    nonce: str
    def __init__(self, generation: _Optional[int] = ..., used_ms: _Optional[int] = ..., condemned: _Optional[bool] = ..., nonce: _Optional[str] = ...) -> None: ...

class LfsUploads(_message.Message):
    __slots__ = ("generations",)
    class GenerationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    generations: _containers.ScalarMap[str, int]
    def __init__(self, generations: _Optional[_Mapping[str, int]] = ...) -> None: ...

class LfsOrphans(_message.Message):
    __slots__ = ("oids",)
    OIDS_FIELD_NUMBER: _ClassVar[int]
    oids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, oids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("holder", "expires_ms")
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    holder: str
    expires_ms: int
    def __init__(self, holder: _Optional[str] = ..., expires_ms: _Optional[int] = ...) -> None: ...

class Census(_message.Message):
    __slots__ = ("started_ms", "after")
    STARTED_MS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    started_ms: int
    after: str
    def __init__(self, started_ms: _Optional[int] = ..., after: _Optional[str] = ...) -> None: ...

class ScheduleEntry(_message.Message):
    __slots__ = ("ticket",)
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    def __init__(self, ticket: _Optional[str] = ...) -> None: ...
