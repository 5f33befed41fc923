"""Find out from the git that has called the credential helper whether its URL names a user.

Git should say so itself. But libcurl 8.23 and later leave the login out of the URL that they report back, so
git believes that it was redirected, and forgets that login. If it then needs a password, git asks as for a
URL with no login, and an agent with a token of its own would get the rights of whoever is logged in.

The URL's host does not matter. Curl may have spelled it another way, or the server may have moved.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

# The negotiation of a push has an HTTP helper of its own, some processes below the one with the whole URL.
_ANCESTORS_MAX = 12
_USER = re.compile(r"https?://([^/:]*)(?::[^/]*)?@", re.IGNORECASE)  # `urlsplit` refuses some passwords.


def user_in_url() -> str | None:
    """Return the user name in the URL that the calling git is using, if there is one."""
    import psutil  # It is slow to import, and only the credential helper needs it.

    command_lines: list[list[str]] = []
    with suppress(psutil.Error):
        process = psutil.Process().parent()
        while process and len(command_lines) < _ANCESTORS_MAX:
            command_lines.append(process.cmdline())
            process = process.parent()
    return user_in(command_lines)


def user_in(command_lines: Iterable[Sequence[str]]) -> str | None:
    """Return the first user name in the URL of any of these that is git's HTTP helper."""
    for words in command_lines:
        if words and os.path.basename(words[0]).startswith("git-remote-http"):
            match = _USER.match(words[-1])
            if match:
                return match[1]
    return None
