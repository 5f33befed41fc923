"""Find out from the git that has called the credential helper whether its URL names a user.

Git should say so itself. But libcurl 8.23 and later leave the login out of the URL that they report back, so
git believes that it was redirected, and forgets that login. If an agent's token has expired, git then asks
as for a URL with no login, and the agent would get the rights of whoever is logged in.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

_ANCESTORS_MAX = 3  # Between git and the helper are one or two shells.


def user_in_url(host: str) -> str | None:
    """Return the user name in the URL on this host that the calling git is using, if there is one."""
    import psutil  # It is slow to import, and only the credential helper needs it.

    command_lines: list[list[str]] = []
    with suppress(psutil.Error):
        process = psutil.Process().parent()
        while process and len(command_lines) < _ANCESTORS_MAX:
            command_lines.append(process.cmdline())
            process = process.parent()
    return user_in(command_lines, host)


def user_in(command_lines: Iterable[Sequence[str]], host: str) -> str | None:
    """Return the user name in the URL of the first of these that is git's HTTP helper, for this host."""
    for words in command_lines:
        if words and os.path.basename(words[0]).startswith("git-remote-http"):
            with suppress(ValueError):
                url = urlsplit(words[-1])
                if url.netloc.rpartition("@")[2].lower() == host.lower():
                    return url.username
            return None
    return None
