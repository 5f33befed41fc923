"""What a node and its compactor processes tell each other, in the messages of `concurrency/messages.py`.

The node sends one `CompactorConfig`. The compactor sends heartbeats, and reports that hold an `api.Progress`
or `CounterIncrements`. If it was given a job, its result is an `api.MaintenanceResult`.
"""

from dataclasses import dataclass
from typing import Literal

from ravenna.limits import Limits
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.tls import Tls


@dataclass(frozen=True)
class CompactorConfig:
    """All that a compactor process needs to reach the cluster, and the job that it is to do."""

    node_address: str  # of the node that starts it, as the cluster knows that
    node_local_address: str  # where that node answers on this machine, without the operator's certificate
    identity: Identity
    tls: Tls | None
    blob_url: str
    limits: Limits
    data: str = ""  # the node's data folder
    keeps_admin_token: bool = False  # whether the admin token is the one in that folder
    scratch: str = ""  # a directory of its own, which the node removes afterwards

    # The rest is for a call of the Maintenance service. With no job, the compactor finds work for ever.
    job: Literal["compact", "gc", "purge", "fsck", "backup"] | None = None
    repository_id: str = ""
    retain_seconds: int | None = None  # `ravenna gc --retain`
    now: bool = False  # `ravenna gc --now`
    purged_object: str = ""  # as the user has named it
    dry_run: bool = False  # `ravenna purge` without `--yes`
    actor: str = ""  # who has asked for the purge
    destination: str = ""  # of a backup
    recheck: bool = False  # `ravenna backup --recheck`


@dataclass(frozen=True)
class CounterIncrements:
    """What a compactor has counted since its last report, for the node to add to its own metrics."""

    by_name: dict[str, float]  # The keys are those of `Metrics.compactor_counters`.
