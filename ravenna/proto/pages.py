"""The pages of long answers, and the tokens that lead from one to the next."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Protocol

from google.protobuf.message import DecodeError, Message

from ravenna.errors import InvalidArgument
from ravenna.limits import Limits
from ravenna.proto.internal_pb2 import PageToken


class Paged(Protocol):
    page_size: int
    page_token: str


def page_size(request: Paged, limits: Limits) -> int:
    return min(request.page_size or limits.api.page_size_max, limits.api.page_size_max)


class Page:
    """Room for a page's items, by count and by size."""

    def __init__(self, request: Paged, limits: Limits) -> None:
        self.size = self.items_left = page_size(request, limits)
        self.is_first = not request.page_token
        self.overflowed = False  # whether an item had no room
        self._bytes_left = limits.api.answer_bytes_max
        try:
            self.start = PageToken.FromString(urlsafe_b64decode(request.page_token))
        except (ValueError, DecodeError):
            raise bad_token() from None
        if not (self.is_first or self.start.version):
            raise bad_token()

    def admits(self, item: Message) -> bool:
        """The first always has room."""
        self._bytes_left -= item.ByteSize()
        self.overflowed |= not self.items_left or (self._bytes_left < 0 and self.items_left < self.size)
        self.items_left -= not self.overflowed
        return not self.overflowed

    def next_token(self, **fields: object) -> str:
        """Empty unless it has overflowed. Its `skip` counts the items of all pages so far."""
        if not self.overflowed:
            return ""
        token = PageToken(skip=self.start.skip + self.size - self.items_left, **fields)  # type: ignore[arg-type]
        return urlsafe_b64encode(token.SerializeToString()).decode()


def bad_token() -> InvalidArgument:
    return InvalidArgument("the page token is not one that this call gave, or has expired; start again")
