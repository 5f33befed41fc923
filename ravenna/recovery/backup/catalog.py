"""The catalog that goes with the repositories of a backup.

The catalog is read after the repositories have been copied, so that it has the latest revocations. It may
thus be ahead of them, and where the two differ about a repository, that repository's own copy counts.
"""

from collections.abc import Mapping, Sequence

from ravenna.packs.lfs import upload_notes
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas import catalog, installation, queue_markers
from ravenna.refcas.names import FORMER

_HOOKS = "hooks/"
# These keys are about the running installation, or follow from the repositories.
_NOT_COPIED = (
    installation.KEY,
    "nodes/",
    "visits/",
    "queues/",
    "deleted/",
    catalog.NAMES,
    upload_notes.PREFIX,
)


def is_copied(key: str) -> bool:
    """Whether a key of the catalog belongs in a backup."""
    return not key.startswith(_NOT_COPIED)


def restored_catalog(
    rows: Mapping[str, bytes], repositories: Sequence[pb.BackupRepository], now_ms: int
) -> dict[str, bytes]:
    """Return the catalog for an installation that has these repositories, given the keys that were copied."""
    versions = {copy.header.repository_id: copy.version for copy in repositories}
    restored = {}
    for key, value in rows.items():
        if not key.startswith(_HOOKS):
            restored[key] = value
            continue
        hook = unwrap(pb.Hook, value, key)
        if hook.repository_id in versions:
            restored[key] = wrap(_rewound(hook, versions[hook.repository_id]))

    for copy in repositories:
        header = copy.header
        if header.deleted_ms:
            _, restored[catalog.DeletedEntry.of(header).key] = catalog.entry("", header.repository_id)
            continue
        earlier = [held.generation for held in header.former_names if held.name == header.name]
        entry = pb.NameEntry(repository_id=header.repository_id, earlier_generations=earlier)
        restored[catalog.NAMES + header.name] = wrap(entry)
        former_key = FORMER + header.name
        former = (
            unwrap(pb.FormerName, rows[former_key], former_key) if former_key in rows else pb.FormerName()
        )
        if former.generation != header.name_generation:  # It gave the name up after it was copied.
            restored[former_key] = wrap(pb.FormerName(generation=header.name_generation))
        if copy.has_queues:  # So that a replica comes to run them.
            key, value = queue_markers.entry(
                header.repository_id, pb.QueueMarker(name=header.name, time_ms=now_ms)
            )
            restored[key] = value
    return restored


def _rewound(hook: pb.Hook, version: int) -> pb.Hook:
    """Free a hook of its lease, and move its position back to `version` if it is past that."""
    hook.ClearField("holder")
    hook.ClearField("lease_ends_ms")
    if hook.progress.version >= version:
        hook.progress.version = version
        hook.progress.refs_done = 0
        hook.progress.pending_ms = 0
    return hook
