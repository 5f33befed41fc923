"""Name a token to the server without sending its secret."""

import hashlib
import re

from ravenna.errors import InvalidArgument


def token_id_of(token_or_id: str) -> str:
    """Return the id of a token that is given by its text or by its id. An error repeats neither."""
    text = token_or_id.strip()
    if re.fullmatch(r"[0-9a-f]{16}", text):
        return text
    if re.fullmatch(r"rvt_[0-9a-f]{48}", text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]
    raise InvalidArgument(
        "that is neither a token (rvt_ and 48 hex digits) nor a token's id (16 hex digits); "
        "for a token's name, or for admin, give an actor"
    )
