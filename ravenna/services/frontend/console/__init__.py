"""The console: pages for people, rendered on the server from what the public API gives their caller.

- `entrance`: which requests are the console's. It loads the rest when the first of them comes.
- `sessions`, `origins`: the cookie of a browser that has signed in, and which site has sent a request.
- `application`: from a request to its page's handler, and from an error to a page that explains it.
- `routes`: the table of addresses.
- `page`: what a handler is given. `links` builds addresses, and `rendering` and `filters` make the HTML.
- `receipts`: the record of each form that has been sent, by which it acts only once.
- `home`, `sign_in`, `code/`, `diffs/`, `fleet/`, `queue/` and `actions/`: the handlers.
- `first_push`, `charts`: the commands that an empty repository shows, and the layout of a bar chart.

The files in `styles/` are joined into one style sheet, and those in `scripts/` into one script.
"""

from ravenna.services.frontend.console.entrance import KIND, Console, claims, is_file_page, may_explain
from ravenna.services.frontend.console.origins import is_browser, is_navigation
from ravenna.services.frontend.console.receipts import Receipts

__all__ = [
    "KIND",
    "Console",
    "Receipts",
    "claims",
    "is_browser",
    "is_file_page",
    "is_navigation",
    "may_explain",
]
