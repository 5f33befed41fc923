"""Every bound on a size, a queue or a wait, in groups by what they bound.

Each module of this package holds the groups of one part of the server, and `Limits` holds them all.

The comment above a limit says what it bounds, and what happens past it. A limit with no comment of its own
shares the one above. docs/limits.md states the ones that users can meet.

Code reads a limit through its group, as in `limits.push.pack_bytes_max`. No two limits have the same name, so
`Limits.replace` needs only that.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ravenna.limits.access import AccessLimits
from ravenna.limits.api import ApiLimits, McpLimits
from ravenna.limits.compaction import CollectionLimits, CompactorLimits, MergeLimits
from ravenna.limits.console import ActionLimits, BrowsingLimits, DiffPageLimits, RenderLimits
from ravenna.limits.events import EventLimits, HookLimits
from ravenna.limits.fetches import FetchLimits, ObjectReadLimits, ReachabilityLimits, ResponseCacheLimits
from ravenna.limits.files import ChecksumLimits, FileLimits, LfsLimits
from ravenna.limits.landing import LandingLimits, OverlapLimits, QueueLimits
from ravenna.limits.node import ClusterLimits, FairnessLimits, HttpLimits, NodeLimits
from ravenna.limits.pushes import CheckLimits, PushLimits, WriteLimits
from ravenna.limits.storage import RefCasLimits, StoreLimits

__all__ = [
    "CENTURY_SECONDS",
    "AccessLimits",
    "ActionLimits",
    "ApiLimits",
    "BrowsingLimits",
    "CheckLimits",
    "ChecksumLimits",
    "ClusterLimits",
    "CollectionLimits",
    "CompactorLimits",
    "DiffPageLimits",
    "EventLimits",
    "FairnessLimits",
    "FetchLimits",
    "FileLimits",
    "HookLimits",
    "HttpLimits",
    "LandingLimits",
    "LfsLimits",
    "Limits",
    "McpLimits",
    "MergeLimits",
    "NodeLimits",
    "ObjectReadLimits",
    "OverlapLimits",
    "PushLimits",
    "QueueLimits",
    "ReachabilityLimits",
    "RefCasLimits",
    "RenderLimits",
    "ResponseCacheLimits",
    "StoreLimits",
    "WriteLimits",
]

CENTURY_SECONDS = 36525 * 86400  # the longest lifetime, retention or time to expiry

# In each pair, the first must not exceed the second.
_ASCENDING = [
    ("delivery_seconds", "hook_lease_seconds"),
    ("scrub_wait_seconds", "rpc_seconds"),
    ("memory_objects_max", "pack_objects_max"),  # The compiled checker knows only the first.
    ("request_changes_max", "request_list_items_max"),
    ("inline_pack_bytes_max", "memory_pack_bytes_max"),
    ("inline_objects_max", "memory_objects_max"),
    ("inline_inflated_bytes_max", "memory_inflated_bytes_max"),
    ("memory_pack_bytes_max", "pack_bytes_max"),
    ("memory_pack_bytes_max", "batch_bytes_max"),
    ("metadata_object_bytes_max", "file_bytes_max"),
    ("quick_objects_max", "read_objects_max"),
    ("quick_pack_bytes_max", "read_pack_bytes_max"),
    ("segment_packs", "segment_packs_max"),
    ("throttle_packs", "backlog_packs_max"),
    ("delta_object_bytes_max", "delta_bases_held_bytes_max"),
]


@dataclass(frozen=True)
class Limits:
    """All of a node's limits."""

    push: PushLimits = PushLimits()
    check: CheckLimits = CheckLimits()
    write: WriteLimits = WriteLimits()
    fetch: FetchLimits = FetchLimits()
    objects: ObjectReadLimits = ObjectReadLimits()
    responses: ResponseCacheLimits = ResponseCacheLimits()
    http: HttpLimits = HttpLimits()
    api: ApiLimits = ApiLimits()
    mcp: McpLimits = McpLimits()
    browsing: BrowsingLimits = BrowsingLimits()
    render: RenderLimits = RenderLimits()
    diff_page: DiffPageLimits = DiffPageLimits()
    reachability: ReachabilityLimits = ReachabilityLimits()
    landing: LandingLimits = LandingLimits()
    queue: QueueLimits = QueueLimits()
    overlaps: OverlapLimits = OverlapLimits()
    lfs: LfsLimits = LfsLimits()
    checksums: ChecksumLimits = ChecksumLimits()
    files: FileLimits = FileLimits()
    events: EventLimits = EventLimits()
    hooks: HookLimits = HookLimits()
    node: NodeLimits = NodeLimits()
    fairness: FairnessLimits = FairnessLimits()
    access: AccessLimits = AccessLimits()
    actions: ActionLimits = ActionLimits()
    refcas: RefCasLimits = RefCasLimits()
    stores: StoreLimits = StoreLimits()
    cluster: ClusterLimits = ClusterLimits()
    merge: MergeLimits = MergeLimits()
    collection: CollectionLimits = CollectionLimits()
    compactor: CompactorLimits = CompactorLimits()

    def __post_init__(self) -> None:
        for low, high in _ASCENDING:
            if self._value_of(low) > self._value_of(high):
                raise ValueError(f"{low} must not exceed {high}")

    def replace(self, **values: float) -> "Limits":
        """A copy in which the named limits, of any groups, have these values."""
        groups: dict[str, Any] = {}
        for name, value in values.items():
            group_name = _GROUP_OF[name]
            group = groups.get(group_name) or getattr(self, group_name)
            groups[group_name] = dataclasses.replace(group, **{name: value})
        return dataclasses.replace(self, **groups)

    def by_name(self) -> dict[str, float]:
        """Return every limit, in the form that `replace` takes."""
        return {name: self._value_of(name) for name in _GROUP_OF}

    @property
    def response_cache_bytes_max(self) -> int:
        """The part of the disk cache that cached responses may take. Prepared packs may take as much."""
        return int(self.objects.cache_bytes_max * self.responses.response_cache_share)

    @property
    def staleness_ms_max(self) -> int:
        """How old the state may be from which this node answers a read."""
        return int(self.node.staleness_seconds_max * 1000)

    def for_stored_packs(self) -> "Limits":
        """The limits for reading what has been accepted, which must stay readable however it is packed."""
        return self.replace(pack_objects_max=2**32, inflated_free_bytes=2**62, delta_depth_max=2**32)

    def _value_of(self, name: str) -> float:
        value: float = getattr(getattr(self, _GROUP_OF[name]), name)
        return value


_GROUP_OF = {
    limit.name: group.name
    for group in dataclasses.fields(Limits)
    for limit in dataclasses.fields(getattr(Limits, group.name))
}
