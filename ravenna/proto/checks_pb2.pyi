from ravenna.proto import conflicts_pb2 as _conflicts_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(_message.Message):
    __slots__ = ("commit", "check", "state", "description", "link", "output", "actor", "time", "version")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    commit: str
    check: str
    state: str
    description: str
    link: str
    output: str
    actor: str
    time: str
    version: int
    def __init__(self, commit: _Optional[str] = ..., check: _Optional[str] = ..., state: _Optional[str] = ..., description: _Optional[str] = ..., link: _Optional[str] = ..., output: _Optional[str] = ..., actor: _Optional[str] = ..., time: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class SetStatusRequest(_message.Message):
    __slots__ = ("name", "revision", "check", "state", "description", "link", "output", "expected_version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    check: str
    state: str
    description: str
    link: str
    output: str
    expected_version: int
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., check: _Optional[str] = ..., state: _Optional[str] = ..., description: _Optional[str] = ..., link: _Optional[str] = ..., output: _Optional[str] = ..., expected_version: _Optional[int] = ...) -> None: ...

class ListStatusesRequest(_message.Message):
    __slots__ = ("name", "revision")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ...) -> None: ...

class Statuses(_message.Message):
    __slots__ = ("version", "commit", "statuses")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    version: int
    commit: str
    statuses: _containers.RepeatedCompositeFieldContainer[Status]
    def __init__(self, version: _Optional[int] = ..., commit: _Optional[str] = ..., statuses: _Optional[_Iterable[_Union[Status, _Mapping]]] = ...) -> None: ...

class GetQueuesRequest(_message.Message):
    __slots__ = ("name", "branch", "entries_max", "results_max", "change_tag", "actor", "entries_skip", "failures_only", "with_subjects")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_MAX_FIELD_NUMBER: _ClassVar[int]
    RESULTS_MAX_FIELD_NUMBER: _ClassVar[int]
    CHANGE_TAG_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_SKIP_FIELD_NUMBER: _ClassVar[int]
    FAILURES_ONLY_FIELD_NUMBER: _ClassVar[int]
    WITH_SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    entries_max: int
    results_max: int
    change_tag: str
    actor: str
    entries_skip: int
    failures_only: bool
    with_subjects: bool
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., entries_max: _Optional[int] = ..., results_max: _Optional[int] = ..., change_tag: _Optional[str] = ..., actor: _Optional[str] = ..., entries_skip: _Optional[int] = ..., failures_only: _Optional[bool] = ..., with_subjects: _Optional[bool] = ...) -> None: ...

class Queues(_message.Message):
    __slots__ = ("version", "queues", "change_tag")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    CHANGE_TAG_FIELD_NUMBER: _ClassVar[int]
    version: int
    queues: _containers.RepeatedCompositeFieldContainer[BranchQueue]
    change_tag: str
    def __init__(self, version: _Optional[int] = ..., queues: _Optional[_Iterable[_Union[BranchQueue, _Mapping]]] = ..., change_tag: _Optional[str] = ...) -> None: ...

class BranchQueue(_message.Message):
    __slots__ = ("branch", "commit", "required_checks", "check_timeout_seconds", "paused", "length", "entries", "candidates", "results", "matching", "front_time", "pause_time", "check_retries")
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_CHECKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MATCHING_FIELD_NUMBER: _ClassVar[int]
    FRONT_TIME_FIELD_NUMBER: _ClassVar[int]
    PAUSE_TIME_FIELD_NUMBER: _ClassVar[int]
    CHECK_RETRIES_FIELD_NUMBER: _ClassVar[int]
    branch: str
    commit: str
    required_checks: _containers.RepeatedScalarFieldContainer[str]
    check_timeout_seconds: int
    paused: bool
    length: int
    entries: _containers.RepeatedCompositeFieldContainer[QueueEntry]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    results: _containers.RepeatedCompositeFieldContainer[QueueEntry]
    matching: int
    front_time: str
    pause_time: str
    check_retries: int
    def __init__(self, branch: _Optional[str] = ..., commit: _Optional[str] = ..., required_checks: _Optional[_Iterable[str]] = ..., check_timeout_seconds: _Optional[int] = ..., paused: _Optional[bool] = ..., length: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[QueueEntry, _Mapping]]] = ..., candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[QueueEntry, _Mapping]]] = ..., matching: _Optional[int] = ..., front_time: _Optional[str] = ..., pause_time: _Optional[str] = ..., check_retries: _Optional[int] = ...) -> None: ...

class QueueEntry(_message.Message):
    __slots__ = ("id", "branch", "head", "actor", "time", "place", "candidate", "progress", "outcome", "commit", "conflicts", "reason", "status", "version", "conflict_details", "end_time", "token_id", "subject")
    ID_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CONFLICT_DETAILS_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    id: int
    branch: str
    head: str
    actor: str
    time: str
    place: int
    candidate: str
    progress: str
    outcome: str
    commit: str
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    status: Status
    version: int
    conflict_details: _containers.RepeatedCompositeFieldContainer[_conflicts_pb2.FileConflict]
    end_time: str
    token_id: str
    subject: str
    def __init__(self, id: _Optional[int] = ..., branch: _Optional[str] = ..., head: _Optional[str] = ..., actor: _Optional[str] = ..., time: _Optional[str] = ..., place: _Optional[int] = ..., candidate: _Optional[str] = ..., progress: _Optional[str] = ..., outcome: _Optional[str] = ..., commit: _Optional[str] = ..., conflicts: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., version: _Optional[int] = ..., conflict_details: _Optional[_Iterable[_Union[_conflicts_pb2.FileConflict, _Mapping]]] = ..., end_time: _Optional[str] = ..., token_id: _Optional[str] = ..., subject: _Optional[str] = ...) -> None: ...

class Candidate(_message.Message):
    __slots__ = ("ref", "commit", "changes", "state", "version", "time", "retries", "statuses", "timeout_time", "added")
    REF_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_TIME_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    ref: str
    commit: str
    changes: int
    state: str
    version: int
    time: str
    retries: int
    statuses: _containers.RepeatedCompositeFieldContainer[Status]
    timeout_time: str
    added: _containers.RepeatedCompositeFieldContainer[QueueEntry]
    def __init__(self, ref: _Optional[str] = ..., commit: _Optional[str] = ..., changes: _Optional[int] = ..., state: _Optional[str] = ..., version: _Optional[int] = ..., time: _Optional[str] = ..., retries: _Optional[int] = ..., statuses: _Optional[_Iterable[_Union[Status, _Mapping]]] = ..., timeout_time: _Optional[str] = ..., added: _Optional[_Iterable[_Union[QueueEntry, _Mapping]]] = ...) -> None: ...

class EntryRequest(_message.Message):
    __slots__ = ("name", "id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ...) -> None: ...

class SetPausedRequest(_message.Message):
    __slots__ = ("name", "branch", "paused")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    paused: bool
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., paused: _Optional[bool] = ...) -> None: ...

class GetLandingsRequest(_message.Message):
    __slots__ = ("name", "branch", "period")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    name: str
    branch: str
    period: str
    def __init__(self, name: _Optional[str] = ..., branch: _Optional[str] = ..., period: _Optional[str] = ...) -> None: ...

class Landings(_message.Message):
    __slots__ = ("version", "branch", "commit", "start_time", "interval_seconds", "landed", "refused", "counted_since", "latest", "branches")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LANDED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    COUNTED_SINCE_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    version: int
    branch: str
    commit: str
    start_time: str
    interval_seconds: int
    landed: _containers.RepeatedScalarFieldContainer[int]
    refused: _containers.RepeatedScalarFieldContainer[int]
    counted_since: str
    latest: _containers.RepeatedCompositeFieldContainer[Landing]
    branches: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., branch: _Optional[str] = ..., commit: _Optional[str] = ..., start_time: _Optional[str] = ..., interval_seconds: _Optional[int] = ..., landed: _Optional[_Iterable[int]] = ..., refused: _Optional[_Iterable[int]] = ..., counted_since: _Optional[str] = ..., latest: _Optional[_Iterable[_Union[Landing, _Mapping]]] = ..., branches: _Optional[_Iterable[str]] = ...) -> None: ...

class Landing(_message.Message):
    __slots__ = ("version", "time", "old", "new", "actor", "token_id", "subject")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    version: int
    time: str
    old: str
    new: str
    actor: str
    token_id: str
    subject: str
    def __init__(self, version: _Optional[int] = ..., time: _Optional[str] = ..., old: _Optional[str] = ..., new: _Optional[str] = ..., actor: _Optional[str] = ..., token_id: _Optional[str] = ..., subject: _Optional[str] = ...) -> None: ...
