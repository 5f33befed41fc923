"""What a node tells a worker process on its stdin. The worker answers on its stdout, a JSON object a line,
empty or with one of the keys `counts`, `progress` and `error`."""

import json
from dataclasses import asdict, dataclass

from ravenna.limits import Limits
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.tls import Tls


@dataclass(frozen=True)
class CompactorConfig:
    node: str  # its address in the cluster
    node_here: str  # where it answers on this machine, without the operator's certificate
    identity: Identity
    tls: Tls | None
    blob_url: str
    limits: Limits
    scratch: str = ""
    job: str = ""  # compact, gc or fsck; or empty, to find work for ever
    repository_id: str = ""
    retain_seconds: int | None = None
    now: bool = False

    def encode(self) -> bytes:
        return json.dumps({**asdict(self), "limits": self.limits.by_name()}).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "CompactorConfig":
        fields = json.loads(line)
        identity, tls = Identity(**fields["identity"]), fields["tls"] and Tls(*fields["tls"])
        return cls(
            **{**fields, "identity": identity, "tls": tls, "limits": Limits().replace(**fields["limits"])}
        )
