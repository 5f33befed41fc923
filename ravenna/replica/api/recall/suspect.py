"""Tell the recalled token's transactions from all others. Pure."""

from typing import NamedTuple

from ravenna.proto import records_pb2 as pb


class Suspect(NamedTuple):
    """The token that is being recalled, with any that it has issued."""

    token_id: str
    since_ms: int = 0
    # Set if an issuer recalls a token whose record is gone. Only what its own tokens did is then its to undo.
    issuer_id: str = ""

    def made(self, origin: pb.Origin | None) -> bool:
        """Whether a request was the suspect's, at whatever time."""
        if not origin or origin.recall_of:  # To undo an issuer's recalls would bring its tokens' work back.
            return False
        if self.issuer_id and origin.issuer_id != self.issuer_id:
            return False
        return self.token_id in (origin.token_id, origin.issuer_id)

    def name_in(self, origin: pb.Origin) -> str:
        """Return the suspect's name, as far as one of its requests shows that."""
        return origin.actor if origin.token_id == self.token_id else "an issuer"
