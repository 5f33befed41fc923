"""What the client commands share: their arguments, their connection and their output.

Most commands are a function from a `Client` to a `Result`, under `client_command`. One that prints as it goes
is under `connected`.
"""

import functools
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
import webencodings
from google.protobuf.message import Message

from ravenna import urls
from ravenna.client import Client, InvalidArgument, Listing, RavennaError, Unauthenticated
from ravenna.client.discovery import LOGIN, Credentials, discover
from ravenna.proto.spelling import fields_of, to_api_text
from ravenna.units import parse_bytes, parse_seconds

M = TypeVar("M", bound=Message)

_PROGRESS_SECONDS = 10  # between two lines about one stage, when stderr is no terminal
_CLEAR_LINE = "\r\x1b[K"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")

_CLONE_URL = "ravenna.clone_url"  # a key of the click context's `meta`


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    """The type of an option whose upper bound is only what the API can carry, so `--help` leaves it out."""
    bounds = click.IntRange(lowest, highest)

    def parse(argument: Any) -> int:  # Click also passes an option's default, which is a number already.
        return bounds.convert(click.INT.convert(argument, None, None), None, None)

    return parse


name_argument = click.argument("name", type=lambda text: repository_name(text), metavar="NAME")
data_option = click.option(
    "--data", type=click.Path(path_type=Path), help="The data folder of a server on this machine."
)
at_version = click.option(
    "--at", "version", type=whole_number(1, 2**63), metavar="VERSION", help="Read this past version."
)
count_option = click.option(
    "-n", "--max-count", "count", type=whole_number(1, 2**62), metavar="N", help="At most N."
)
rate = whole_number(0, 10**9)  # the type of an option that is a number per second
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Result(NamedTuple):
    """What a command prints."""

    value: object  # with --json
    text: str  # otherwise
    failure: str | None = None  # The result is printed, and then the command fails with this.


def api_text(argument: str) -> str:
    """Spell an argument as the API does: bytes that are not UTF-8 become \\xNN."""
    return to_api_text(argument)


def repository_name(argument: str) -> str:
    """Parse a NAME argument into owner/name. If it is a clone URL, keep that for `given_clone_url`."""
    text = api_text(argument)
    if not urls.is_url(text):
        return urls.repository_name(text, servers=())
    clone_url = urls.parse_clone_url(text)
    click.get_current_context().meta[_CLONE_URL] = clone_url
    return clone_url.name


def given_clone_url() -> urls.CloneUrl | None:
    """The clone URL that the running command was given as its NAME, or None."""
    return click.get_current_context().meta.get(_CLONE_URL)


def find_credentials(data: Path | None) -> Credentials:
    """Find the server and the token for the running command."""
    return discover(data, given_clone_url())


def printable(text: str, kept: str = "") -> str:
    """Make users' text safe for a terminal. Control characters, but for those in `kept`, become \\xNN."""

    def escape(match: re.Match[str]) -> str:
        character = match[0]
        if character in kept:
            return character
        return "".join(f"\\x{byte:02x}" for byte in character.encode())

    return _CONTROL_CHARACTER.sub(escape, text)


def lifetime(text: str) -> int:
    """Like `duration`, but zero is spelled "never", so that no one gets it by mistake."""
    if text.strip().lower() == "never":
        return 0
    seconds = duration(text)
    if not seconds:
        raise click.BadParameter(f"'{text}' is under a second; for no limit, write never")
    return seconds


def read_text(data: bytes, where: str) -> str:
    """Decode a user's file as UTF-8, or as its byte order mark says. `where` names it in errors."""
    try:
        return webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"{where}, line {line}: it is not UTF-8; save it as that") from None


def duration(text: str) -> int:
    """Parse an argument such as 90s, 7d or 1h30m into seconds."""
    return _parse_argument(parse_seconds, text)


def size(text: str) -> int:
    """Parse an argument such as 500MiB or 20GB into bytes."""
    return _parse_argument(parse_bytes, text)


def _parse_argument(parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(str(text))  # Click also passes an option's default, which need not be a text.
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows under a header, in left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = []
    for row in (header, *rows):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def connected(work: Callable[..., None]) -> Callable[..., None]:
    """Give a command --data and --json, and a client as its first argument."""

    @data_option
    @json_option
    @functools.wraps(work)
    def command(data: Path | None, **arguments: Any) -> None:
        credentials = find_credentials(data)
        try:
            with Client(credentials.url, credentials.token) as client:
                work(client, **arguments)
        except Unauthenticated as error:
            if credentials.source == LOGIN:
                raise Unauthenticated(f"{error}; run `ravenna login` again") from None
            raise

    return command


def client_command(work: Callable[..., Result]) -> Callable[..., None]:
    """Like `connected`, for a command that returns one `Result`, which is then printed."""

    @connected
    @functools.wraps(work)
    def command(client: Client, as_json: bool, **arguments: Any) -> None:
        print_result(work(client, **arguments), as_json)

    return command


def print_items(
    key: str,
    listing: Listing[M],
    as_json: bool,
    text_of: Callable[[M], str | bytes],
    count: int | None = None,
) -> int:
    """Print up to `count` items as they arrive, and return how many there were.

    The JSON is one object, with the version, and with the items as a list under `key`.
    """
    stdout = sys.stdout.buffer
    if as_json:
        stdout.write(f'{{"version": {listing.version}, "{key}": ['.encode())
    printed = 0
    for item in islice(listing, count):
        text: str | bytes
        if as_json:
            separator = ", " if printed else ""
            text = separator + json.dumps(fields_of(item))
        else:
            text = text_of(item)
        stdout.write(text.encode() if isinstance(text, str) else text)
        printed += 1
    if as_json:
        stdout.write(b"]}\n")
    stdout.flush()
    return printed


def print_result(result: Result, as_json: bool) -> None:
    """Print a result on stdout, and then raise its failure, if it has one."""
    text = json.dumps(result.value) if as_json else result.text
    if text:
        click.echo(text)
    if result.failure:
        raise RavennaError(result.failure)


@contextmanager
def progress_lines() -> Iterator[Any]:
    """Provide a function `show(stage, done, total)` that reports progress on stderr.

    A terminal gets one line that changes, and that an empty stage clears. Anything else gets a line for each
    stage, and another now and then.
    """
    is_terminal = sys.stderr.isatty()
    last_stage = "starting"
    last_line_at = time.monotonic()

    def show(stage: str, done: int = 0, total: int = 0) -> None:
        nonlocal last_stage, last_line_at
        text = f"{stage}: {done} of {total}" if total else stage
        is_line_due = total and time.monotonic() > last_line_at + _PROGRESS_SECONDS
        if is_terminal:
            click.echo(_CLEAR_LINE + text, err=True, nl=False, color=True)
        elif stage and (stage != last_stage or is_line_due):
            click.echo(text, err=True)
            last_line_at = time.monotonic()
        last_stage = stage

    try:
        yield show
    finally:
        if is_terminal:
            click.echo(_CLEAR_LINE, err=True, nl=False, color=True)
