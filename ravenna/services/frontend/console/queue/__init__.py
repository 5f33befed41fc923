"""The page of a branch's merge queue, and of its landings over time.

- `handler`: reads the request, and calls the API.
- `views`: works out what the page says of the replies. Pure.
"""

from ravenna.services.frontend.console.queue.handler import show

__all__ = ["show"]
