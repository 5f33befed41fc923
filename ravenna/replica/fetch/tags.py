"""A repository's annotated tags, which a fetch may ask to be added to its pack."""

import hashlib

from ravenna.git.refnames import TAGS
from ravenna.refcas.state import Refs


class Tags:
    """Of one version. A new one is made whenever a tag changes."""

    def __init__(self, refs: Refs) -> None:
        self.by_target: dict[bytes, list[bytes]] = {}
        for name in refs.annotated:
            if name.startswith(TAGS):
                oid, peeled, _ = refs.targets[name]
                self.by_target.setdefault(peeled, []).append(oid)
        oids = sorted(oid for oids in self.by_target.values() for oid in oids)
        self.digest = hashlib.sha256(b"".join(oids)).digest()
