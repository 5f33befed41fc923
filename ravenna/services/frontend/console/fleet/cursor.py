"""What a live page remembers between its polls. The browser holds it, so any node can answer the next."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec

from ravenna.errors import InvalidArgument, NotFound
from ravenna.services.frontend.console.page import Page

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

# With more new versions than this, a list that was made anew would have little in common with the old.
BUSY_VERSIONS = 50
# A list rests so many times as long as it took to make.
_REST_FACTOR = 30
_BUSY_REST_FACTOR = 300
# Proxies refuse long headers. nginx's limit is 8 KiB.
_ENCODED_BYTES_MAX = 6000


class Row(msgspec.Struct, array_like=True):
    """A row of the list of branches, and which of its costly columns it lacks."""

    number: Count
    ref: str
    oid: str
    lacks_counts: bool = True
    lacks_overlaps: bool = True


class Cursor(msgspec.Struct, array_like=True):
    """What a page shows. It gives no rights: all that it names is read as the caller."""

    repository_id: str
    feed_version: Count = 0  # The feed has dealt with all events through this.
    # For the page's lists or charts: the version that they show, when they were made, and how long that took.
    list_version: Count = 0
    made_ms: Count = 0
    cost_ms: Count = 0
    unfinished: list[Row] = []
    tries: Count = 0  # to finish those rows

    @classmethod
    def of(cls, page: Page) -> "Cursor":
        """Return the cursor that a poll has sent, or an empty one for a page that is being loaded."""
        if not page.is_poll:
            return cls(page.repository.id)
        try:
            cursor = msgspec.msgpack.decode(urlsafe_b64decode(page.cursor), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise InvalidArgument("the cursor is not one that this page gave; reload the page") from None
        if cursor.repository_id != page.repository.id:
            raise NotFound(f"the name {page.name} has passed to another repository")
        return cursor

    def encode(self) -> str:
        """Spell it for a header. Rows that do not fit are left out, and so keep their links to find out."""
        text = urlsafe_b64encode(msgspec.msgpack.encode(self)).decode()
        if len(text) <= _ENCODED_BYTES_MAX:
            return text
        return msgspec.structs.replace(self, unfinished=self.unfinished[:-1]).encode()

    def is_busy(self, version: int) -> bool:
        """Tell whether much has happened since the lists were made."""
        return version - self.list_version > BUSY_VERSIONS

    def is_due(self, version: int, now_ms: int) -> bool:
        """Tell whether the lists are out of date, and have rested in proportion to their cost."""
        factor = _BUSY_REST_FACTOR if self.is_busy(version) else _REST_FACTOR
        return version != self.list_version and now_ms >= self.made_ms + factor * self.cost_ms

    def note_made(self, version: int, began_ms: int, now_ms: int) -> None:
        """Record that the lists have just been made."""
        self.list_version = version
        self.made_ms = now_ms
        self.cost_ms = max(now_ms - began_ms, 0)
