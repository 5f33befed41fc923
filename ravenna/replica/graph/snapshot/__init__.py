"""Snapshots: a repository at one version, for the length of one API call.

- `one_version`: the `Snapshot` itself, which resolves revisions such as `main~2` as one caller may see them.
- `loader`: `SnapshotLoader`, which admits a call and gets its snapshot, of the current or a historical
  version.
"""

from ravenna.replica.graph.snapshot.loader import SnapshotLoader
from ravenna.replica.graph.snapshot.one_version import ResolvedRevision, RootTree, Snapshot

__all__ = ["ResolvedRevision", "RootTree", "Snapshot", "SnapshotLoader"]
