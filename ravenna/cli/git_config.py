"""The lines of git's configuration that make it ask Ravenna, and no other helper, for a server's token.

Git asks its credential helpers in the order in which they are configured, and then hands the password
that worked to all of them to store. An empty `helper` line drops those before it. So a server's section
starts with one, and must come after every other helper that applies to the server.
"""

import shlex
import subprocess
import sys
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from ravenna.errors import FailedPrecondition

HELPER_COMMAND = "git-credential"
USER_NAME = "ravenna-login"  # The server ignores it. It tells the helper that a URL names no one else.

# It keeps a [credential] section above ours, where `git config --global credential.helper` then adds
# its line. Git ignores the key.
_ANCHOR = "credential.keepAboveRavenna"
_CLONE_SCOPES = ("local", "worktree")
_TIMEOUT_SECONDS = 30


class Helper(NamedTuple):
    """A `helper` line of git's configuration."""

    scope: str  # which file it is in, as `git config --show-scope` names that
    key: str  # credential.helper, or credential.URL.helper
    command: str


def install(url: str) -> None:
    """Make git ask Ravenna alone for this server's token: for this user, and in the current clone."""
    _git_config("--global", _ANCHOR, "true")
    _append_section("global", url)
    # A clone's own configuration is read last, so one that has a helper needs the section too.
    for scope in _CLONE_SCOPES:
        if any(helper.scope == scope for helper in later_helpers(url)):
            _append_section(scope, url)


def uninstall(url: str, is_last: bool) -> None:
    """Remove what `install` added for a server. `is_last` says that no other login remains."""
    for scope in {helper.scope for helper in _helpers() if _is_ours(helper, url)}:
        if scope in ("global", *_CLONE_SCOPES):
            _git_config(f"--{scope}", "--remove-section", f"credential.{url}", may_fail=True)
    if is_last:
        _git_config("--global", "--unset-all", _ANCHOR, may_fail=True)


def later_helpers(url: str) -> list[Helper]:
    """List the other helpers to which git may hand this server's token.

    One that was given on git's command line is no surprise, and does not count.
    """
    later: list[Helper] = []
    for helper in _helpers():
        if _is_ours(helper, url):
            later = []
        elif helper.command and helper.scope != "command" and _may_apply(helper, url):
            later.append(helper)
    return later


def _may_apply(helper: Helper, url: str) -> bool:
    """Whether a helper is for all servers, or for some URLs on this one's host. It errs toward yes."""
    if f" ravenna {HELPER_COMMAND} " in helper.command:  # another login's, which stores nothing
        return False
    pattern = helper.key.removeprefix("credential").removesuffix("helper").strip(".")
    try:
        host = urlsplit(pattern if "://" in pattern else f"//{pattern}").hostname
    except ValueError:
        return False
    return not host or fnmatchcase(urlsplit(url).hostname or "", host)


def _append_section(scope: str, url: str) -> None:
    """Write the server's section at the end of one file of configuration, in place of any earlier."""
    section = f"credential.{url}"
    # Git runs it inside a clone, whose files -P keeps off Python's path.
    command = shlex.join([sys.executable, "-P", "-m", "ravenna", HELPER_COMMAND, url])
    # The helper stores and erases nothing, so Python need not start for those.
    script = f'!f() {{ test "$1" != get || {command} get; }}; f'
    settings = [("helper", ""), ("helper", script), ("username", USER_NAME)]
    if urlsplit(url).path:  # Otherwise git-lfs leaves the path out, and the section would not match.
        settings.append(("useHttpPath", "true"))
    _git_config(f"--{scope}", "--remove-section", section, may_fail=True)
    for key, value in settings:
        _git_config(f"--{scope}", "--add", f"{section}.{key}", value)


def _helpers() -> list[Helper]:
    """List every configured helper, in the order in which git reads them."""
    output = _git_config(
        "--null", "--show-scope", "--get-regexp", r"^credential\.(.*\.)?helper$", may_fail=True
    )
    # Each is a scope, a NUL, a key, a newline, a value and a NUL.
    fields = output.split("\0")[:-1]
    helpers = []
    for scope, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, command = entry.partition("\n")
        helpers.append(Helper(scope, key, command))
    return helpers


def _is_ours(helper: Helper, url: str) -> bool:
    return helper.key == f"credential.{url}.helper" and f" ravenna {HELPER_COMMAND} " in helper.command


def _git_config(*arguments: str, may_fail: bool = False) -> str:
    """Run `git config`, which also fails when there is nothing to find or to remove."""
    try:
        done = subprocess.run(
            ["git", "config", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FailedPrecondition(f"cannot run git: {error}") from None
    if done.returncode and not may_fail:
        raise FailedPrecondition(f"cannot change git's configuration: {' '.join(done.stderr.split())}")
    return done.stdout
