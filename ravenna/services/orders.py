"""What a node tells a worker process on its stdin. The worker answers on its stdout, a JSON object a line,
empty or with one of the keys `counts`, `progress` and `error`."""

import json
from dataclasses import asdict, dataclass, field

from ravenna.limits import Limits


@dataclass(frozen=True)
class Orders:
    grpc_address: str
    token: str = field(repr=False)
    installation_id: str
    blob_folder: str
    limits: Limits
    scratch: str = ""
    job: str = ""  # compact, gc or fsck; or empty, to find work for ever
    repository_id: str = ""
    retain_seconds: int | None = None
    now: bool = False

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "Orders":
        fields = json.loads(line)
        return cls(**{**fields, "limits": Limits(**fields["limits"])})
