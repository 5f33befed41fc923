"""The .gitmodules file: refuse one that attacks whoever clones it, and keep its paths true. Pure.

The file has the syntax of git-config(1):

    [submodule "NAME"]
        path = VALUE
        url = VALUE
"""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_to_bytes

from ravenna.errors import InvalidArgument, show
from ravenna.git import config

FILE_NAME = b".gitmodules"

_SECTION_PREFIX = b"submodule."
# A relative URL whose `..` would eat into the host of the superproject's URL.
_RELATIVE_PAST_HOST = re.compile(rb"(?:\.[/\\])*+\.\.[/\\](?:\.\.?[/\\])*+[:/]")
# The start of a URL that git hands to curl: `https://...`, or `https::URL`.
_FOR_CURL = re.compile(rb"(?:https?|ftps?)(?:::|(?=://))")
# What git's `url_normalize` takes, but for escapes, the port's range and `..`, which are tested apart.
_URL = re.compile(
    rb"""[a-z][a-z0-9+.-]*+://
         (?:[^/?\#@]*+@)?+
         (?P<authority>[][a-z0-9._-][][a-z0-9._:-]*+)
         (?P<path>/[^?\#]*+)?
         (?:[?\#].*)?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_BAD_ESCAPE = re.compile(rb"%(?![0-9a-fA-F]{2})")
_PORT = re.compile(rb"(?:0*+[1-9][0-9]{0,4})?")
_PORT_MAX = 65535


def check(oid: bytes, data: bytes) -> None:
    """Raise `InvalidArgument` if a submodule has an unsafe name, URL, path or update command."""
    checked_section = None
    for section, key, value, _ in _settings(data):
        # The settings of one section share one object for its name, so a long name is searched only once.
        if section is not checked_section:
            name = section.removeprefix(_SECTION_PREFIX)
            if _is_unsafe_name(name):
                raise _refusal(oid, f"the submodule name '{show(name)}' is unsafe")
        checked_section = section
        if _is_unsafe_setting(key, value):
            raise _refusal(oid, f"the submodule {key.decode()} '{show(value)}' is unsafe")


def paths_in(data: bytes) -> dict[bytes, bytes]:
    """The path that a file gives to each submodule, by its section."""
    return {setting.section: setting.value for setting in _settings(data) if setting.key == b"path"}


def with_paths(data: bytes, new_paths: Mapping[bytes, bytes | None]) -> bytes:
    """A file in which some sections have new paths, or for None are removed. All else is as it was."""
    pieces = []
    copied_to = 0
    for section, key, _, (start, end) in _settings(data):
        new_path = new_paths.get(section)
        if key == b"path" and new_path:
            pieces += [data[copied_to:start], config.encode_setting(key, new_path)]
            copied_to = end
    removed = {section for section, path in new_paths.items() if path is None}
    return config.without_sections(b"".join([*pieces, data[copied_to:]]), removed)


def _is_unsafe_name(name: bytes) -> bool:
    """Whether the submodule's repository, .git/modules/NAME, would not lie inside that directory."""
    return not name or b".." in re.split(rb"[/\\]", name)


def _is_unsafe_setting(key: bytes, value: bytes) -> bool:
    if key in (b"url", b"path") and value.startswith(b"-"):  # It would be read as an option.
        return True
    if key == b"update" and value.startswith(b"!"):  # It would be run as a shell command.
        return True
    return key == b"url" and _is_unsafe_url(value)


def _refusal(oid: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad .gitmodules (blob {oid.hex()}): {problem}")


def _is_unsafe_url(url: bytes) -> bool:
    # A newline would add a line of the attacker's to what git tells a credential helper.
    if b"\n" in unquote_to_bytes(url) or _RELATIVE_PAST_HOST.match(url):
        return True
    prefix = _FOR_CURL.match(url)
    if not prefix:
        return False
    # With `https::URL`, that transport is given the URL after the colons.
    return not _is_well_formed(url[prefix.end() :] if prefix[0].endswith(b"::") else url)


def _is_well_formed(url: bytes) -> bool:
    """Whether git can normalize a URL.

    Git and curl may read any other in different ways, and so send a password to the wrong host.
    """
    match = _URL.fullmatch(url)
    if not match or _BAD_ESCAPE.search(url):
        return False
    return _has_valid_port(match["authority"]) and not _climbs_above_root(match["path"] or b"")


def _has_valid_port(authority: bytes) -> bool:
    """Whether the port is in range, if there is one."""
    after_ipv6_address = authority.rpartition(b"]")[2]
    _, has_port, port = after_ipv6_address.rpartition(b":")
    if not has_port:
        return True
    if not _PORT.fullmatch(port):
        return False
    return int(port.lstrip(b"0") or 0) <= _PORT_MAX  # `int` refuses thousands of digits, even zeros.


def _climbs_above_root(path: bytes) -> bool:
    depth = 0
    for segment in map(unquote_to_bytes, path.split(b"/")[1:]):
        if segment == b"..":
            depth -= 1
        elif segment != b".":
            depth += 1
        if depth < 0:
            return True
    return False


def _settings(data: bytes) -> Iterator[config.Setting]:
    return (setting for setting in config.settings(data) if setting.section.startswith(_SECTION_PREFIX))
