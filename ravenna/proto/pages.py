"""The pages of long responses, and the page tokens that lead from one to the next."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Protocol

from google.protobuf.message import DecodeError, Message

from ravenna.errors import InvalidArgument
from ravenna.limits import Limits
from ravenna.proto.internal_pb2 import PageToken


class Paged(Protocol):
    """A request for one page of a list."""

    page_size: int
    page_token: str


def page_size(request: Paged, limits: Limits) -> int:
    """Return how many items a page may have: what the request asks for, or else the most allowed."""
    return min(request.page_size or limits.api.page_size_max, limits.api.page_size_max)


class Page:
    """The room in one page of a response, by count and by size.

    Offer each item to `admits` until it says no, and then put `next_token` in the response. `start` is the
    request's decoded page token, and is empty for a first page. A bad one raises `InvalidArgument`.
    """

    def __init__(self, request: Paged, limits: Limits) -> None:
        self.size = page_size(request, limits)
        self.items_left = self.size
        self.is_first = not request.page_token
        self.overflowed = False  # whether an item had no room
        self._bytes_left = limits.api.api_response_bytes_max
        self.start = decode_token(request.page_token)

    def admits(self, item: Message) -> bool:
        """Count an item toward the page, and say whether it has room. The first has, however large it is."""
        self._bytes_left -= item.ByteSize()
        has_items = self.items_left < self.size
        if not self.items_left or (has_items and self._bytes_left < 0):
            self.overflowed = True
        if self.overflowed:
            return False
        self.items_left -= 1
        return True

    def next_token(self, **fields: object) -> str:
        """Make the token for the next page, from fields of `PageToken`. It is empty if every item had room.

        Its `skip` counts the items of all pages so far.
        """
        if not self.overflowed:
            return ""
        admitted = self.size - self.items_left
        return encode_token(PageToken(skip=self.start.skip + admitted, **fields))  # type: ignore[arg-type]


def encode_token(token: PageToken) -> str:
    """Spell a page token for a response."""
    return urlsafe_b64encode(token.SerializeToString()).decode()


def decode_token(text: str) -> PageToken:
    """Read a request's page token, which is empty for a first page. A bad one raises `InvalidArgument`."""
    try:
        token = PageToken.FromString(urlsafe_b64decode(text))
    except (ValueError, DecodeError):
        raise bad_token() from None
    if text and not token.version:  # Every token that a call gives has a version.
        raise bad_token()
    return token


def earlier_token(text: str, items: int) -> str:
    """Return the token of the page that starts so many items before this one. The first page has none."""
    token = decode_token(text)
    if token.skip <= items:
        return ""
    token.skip -= items
    return encode_token(token)


def bad_token() -> InvalidArgument:
    """Make the error for a page token that cannot be used."""
    return InvalidArgument("the page token is not one that this call gave, or has expired; start again")
