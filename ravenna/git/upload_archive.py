"""The messages of `git archive --remote`, whose server is git-upload-archive. Pure.

request     a line `argument TEXT` for each of the user's arguments, and a flush
response    `NACK REASON`; or `ACK`, a flush, the output on side-bands, and a flush
"""

import getopt
import os
import re
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git import pktline
from ravenna.git.archives import FORMATS
from ravenna.git.trees import PATH_BYTES_MAX

ACK = pktline.encode(b"ACK\n") + pktline.FLUSH
FORMAT_LIST = "".join(f"{format}\n" for format in FORMATS).encode()

_ARGUMENTS_MAX = 64  # as in git
_ARGUMENT = b"argument "
_SHORT_OPTIONS = "lv0123456789"
_LONG_OPTIONS = ["format=", "prefix=", "list", "verbose"]
_SUPPORTED = "--format, --prefix, --list, --verbose and -0 to -9"
_LEVEL_OVER_NINE = re.compile(r"-[0-9]{2,}")
_REASON_BYTES_MAX = 1000


class ArchiveCommand(NamedTuple):
    """What the arguments of `git archive --remote` ask for."""

    revision: bytes
    directory: bytes | None  # the PATH of `REV:PATH`
    pathspecs: list[bytes]
    format: str
    prefix: bytes
    compression_level: int | None
    is_verbose: bool


def parse_request(request: bytes) -> ArchiveCommand | None:
    """Parse a whole request. None means `--list`. Raises `InvalidArgument`."""
    options, operands = _split_arguments(_arguments_of(request))
    values = dict(options)  # The last of each counts.
    if "--list" in values or "-l" in values:
        return None
    if not operands:
        raise InvalidArgument("name a branch, a tag or a commit to archive")

    format = values.get("--format", "tar")
    if format not in FORMATS:
        raise InvalidArgument(f"unknown archive format '{_show(format)}'; use {', '.join(FORMATS)}")
    levels = [int(name[1:]) for name, _ in options if name[1:].isdigit()]
    if levels and format == "tar":
        raise InvalidArgument("the format tar takes no level of compression")
    prefix = os.fsencode(values.get("--prefix", ""))
    if len(prefix) > PATH_BYTES_MAX:
        raise InvalidArgument(f"the prefix is over the limit of {PATH_BYTES_MAX} bytes")

    tree_ish, *pathspecs = map(os.fsencode, operands)
    revision, colon, directory = tree_ish.partition(b":")
    if not revision:
        raise InvalidArgument(f"bad revision '{show(tree_ish)}': give REV or REV:PATH")
    return ArchiveCommand(
        revision=revision,
        directory=directory if colon else None,
        pathspecs=pathspecs,
        format=format,
        prefix=prefix,
        compression_level=levels[-1] if levels else None,
        is_verbose="--verbose" in values or "-v" in values,
    )


def nack(reason: str) -> bytes:
    """The response that refuses a request. Git prints the reason."""
    return pktline.encode(b"NACK %s\n" % reason.encode()[:_REASON_BYTES_MAX]) + pktline.FLUSH


def _arguments_of(request: bytes) -> list[str]:
    arguments: list[str] = []
    for line in pktline.split(request):
        if line is pktline.Marker.FLUSH:
            return arguments
        if not isinstance(line, bytes) or not line.startswith(_ARGUMENT) or b"\0" in line:
            raise InvalidArgument("protocol error: expected an argument or a flush")
        if len(arguments) == _ARGUMENTS_MAX:
            raise InvalidArgument(f"the arguments are over the limit of {_ARGUMENTS_MAX}")
        arguments.append(os.fsdecode(line.removeprefix(_ARGUMENT).removesuffix(b"\n")))
    raise InvalidArgument("protocol error: the request does not end with a flush")


def _split_arguments(arguments: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The options with their values, and the other arguments. As in git, they may come in any order."""
    try:
        options, operands = getopt.gnu_getopt(arguments, _SHORT_OPTIONS, _LONG_OPTIONS)
    except getopt.GetoptError as error:
        raise InvalidArgument(f"{_show(error.msg)}; this server takes {_SUPPORTED}") from None
    # `getopt` has read -10 as -1 and -0.
    if any(_LEVEL_OVER_NINE.fullmatch(argument) and argument not in operands for argument in arguments):
        raise InvalidArgument("the level of compression must be from -0 to -9")
    return options, operands


def _show(text: str) -> str:
    return show(os.fsencode(text))
