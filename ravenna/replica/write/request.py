"""What the pipeline is asked to write, and on whose behalf."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ravenna.access import Caller
from ravenna.git.hashes import ObjectFormat
from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import REQUEST_ID


class Provenance(Struct, frozen=True):
    """Who asked for a transaction, and under which idempotency key."""

    origin: pb.Origin
    key: str = ""  # empty if the caller gave none
    digest: bytes = b""  # of the request that the key came with


class LandingStep(Struct, frozen=True):
    """One landing of a batch: the commit to which it moves the branch, and who asked for it."""

    tip: bytes
    provenance: Provenance


class QueueWrite(Struct, frozen=True):
    """One transaction of a merge queue: its change, and the refs that move with it."""

    change: pb.QueueChange
    commands: Sequence[Command]
    provenance: Provenance
    expected_status: pb.StatusVersion | None = None


class WriteRequest(Struct, frozen=True):
    """Ref updates for one repository, and the objects that they need."""

    caller: Caller
    name: str  # of the repository
    format: ObjectFormat
    # In a command, an empty old oid creates the ref and an empty new one deletes it.
    commands: Sequence[Command]
    atomic: bool  # whether one refused command refuses them all
    pack: bytes | Path | None  # A path is that of a file in a scratch directory of its own.
    provenance: Provenance
    # From a landing queue: the one command is carried out in these steps, each of them a transaction.
    landing_steps: Sequence[LandingStep] = ()
    # From a merge queue: these are the transactions, and the commands only name the commits that they need.
    queue_writes: Sequence[QueueWrite] = ()

    @property
    def has_path_rules(self) -> bool:
        """Whether the updates are held to the caller's path rules.

        Those of a recall are not. They only take back moves that the same rules, or stricter ones, allowed.
        """
        return bool(self.caller.path_rules) and not self.provenance.origin.recall_of


def origin_of(caller: Caller, options: Sequence[bytes], time_ms: int) -> pb.Origin:
    """Describe the request that is being served, for the log. `options` are Git's push options."""
    return pb.Origin(
        actor=caller.name,
        time_ms=time_ms,
        push_options=options or None,
        token_id=caller.id,
        issuer_id=caller.token.issuer_id,
        ref_scoped=bool(caller.refs),
        request_id=REQUEST_ID.get(),
        refs_max=caller.refs_max,
        path_rules=caller.path_rules,
        path_scoped=bool(caller.path_rules),
    )
