"""What the client commands share: their arguments, their connection and their output."""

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
from ravenna.proto.spelling import fields_of, spelled

M = TypeVar("M", bound=Message)

_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)([a-z]+)")
_PROGRESS_SECONDS = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
} | {"b": 1}

_CLONE_URL = "ravenna.clone_url"  # a key of the click context's `meta`

name_argument = click.argument("name", type=lambda text: repository_name(text), metavar="NAME")
data_option = click.option(
    "--data", type=click.Path(path_type=Path), help="The data folder of a server on this machine."
)
at_version = click.option(
    "--at", "version", type=click.IntRange(1, 2**63), metavar="VERSION", help="Read this past version."
)
count_option = click.option(
    "-n", "--max-count", "count", type=click.IntRange(1, 2**62), metavar="N", help="At most N."
)
rate = click.IntRange(0, 10**9)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Result(NamedTuple):
    value: object  # for --json
    text: str
    failure: str | None = None  # The result is printed, and then the command fails with this.


def api_text(argument: str) -> str:
    """An argument as the API spells it: bytes that are not UTF-8 become \\xNN."""
    return spelled(argument)


def repository_name(argument: str) -> str:
    """NAME as owner/name. If it was a clone URL, `given_clone_url` has the rest of that."""
    text = api_text(argument)
    if not urls.is_url(text):
        return urls.repository_name(text, servers=())
    clone_url = urls.parse_clone_url(text)
    click.get_current_context().meta[_CLONE_URL] = clone_url
    return clone_url.name


def given_clone_url() -> urls.CloneUrl | None:
    return click.get_current_context().meta.get(_CLONE_URL)


def find_credentials(data: Path | None) -> Credentials:
    """The server and the token for the command that is running."""
    return discover(data, given_clone_url())


def printable(text: str, kept: str = "") -> str:
    """Users' text, in which a control character is shown as the API would spell its bytes."""
    return _CONTROL.sub(
        lambda c: c[0] if c[0] in kept else "".join(f"\\x{b:02x}" for b in c[0].encode()), text
    )


def lifetime(text: str) -> int:
    """Like `duration`, but zero is spelled "never", so that no one gets it by mistake."""
    if text.strip().lower() == "never":
        return 0
    if not (seconds := duration(text)):
        raise click.BadParameter(f"'{text}' is under a second; for no limit, write never")
    return seconds


def read_text(data: bytes, where: str) -> str:
    """UTF-8, or what a byte order mark says."""
    try:
        return webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"{where}, line {line}: it is not UTF-8; save it as that") from None


def duration_text(seconds: int) -> str:
    parts = []
    for unit in "dhms":
        count, seconds = divmod(seconds, _SECONDS[unit])
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts) or "0s"


def duration(text: str) -> int:
    """In seconds, from the likes of 90s, 7d or 1h30m."""
    return _amount(text, _SECONDS, "a duration, such as 0s, 30m, 12h or 7d")


def milliseconds(text: str) -> int:
    units = {"ms": 1, **{unit: 1000 * seconds for unit, seconds in _SECONDS.items()}}
    return _amount(text, units, "a duration, such as 500ms or 2s")


def size(text: str) -> int:
    return _amount(text, _BYTES, "a size, such as 500MiB or 20GB")


def _amount(text: str, units: dict[str, int], expected: str) -> int:
    compact = "".join(str(text).lower().split())
    terms = _TERM.findall(compact)
    if compact != "0" and (
        not terms or _TERM.sub("", compact) or any(unit not in units for _, unit in terms)
    ):
        raise click.BadParameter(f"'{text}' is not {expected}")
    return min(int(sum(float(number) * units[unit] for number, unit in terms)), 2**63)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))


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
    """The same, for one that has a single result."""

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
    """As they arrive. The JSON is one object, with the version and a list. Returns how many there were."""
    out, printed = sys.stdout.buffer, 0
    out.write(f'{{"version": {listing.version}, "{key}": ['.encode() if as_json else b"")
    for printed, item in enumerate(islice(listing, count), 1):
        text = ", " * (printed > 1) + json.dumps(fields_of(item)) if as_json else text_of(item)
        out.write(text.encode() if isinstance(text, str) else text)
    out.write(b"]}\n" if as_json else b"")
    out.flush()
    return printed


def print_result(result: Result, as_json: bool) -> None:
    if text := json.dumps(result.value) if as_json else result.text:
        click.echo(text)
    if result.failure:
        raise RavennaError(result.failure)


@contextmanager
def progress_lines() -> Iterator[Any]:
    """Gives a function of a stage, and of how much of it is done. On a terminal, stderr has one line
    that changes; elsewhere, a line for each stage, and one now and then. An empty stage clears it."""
    terminal, shown, shown_at = sys.stderr.isatty(), "starting", time.monotonic()

    def show(stage: str, done: int = 0, total: int = 0) -> None:
        nonlocal shown, shown_at
        text = stage + (f": {done} of {total}" if total else "")
        if terminal:
            click.echo(f"\r\x1b[K{text}", err=True, nl=False, color=True)
        elif stage and (stage != shown or (total and time.monotonic() > shown_at + _PROGRESS_SECONDS)):
            click.echo(text, err=True)
            shown_at = time.monotonic()
        shown = stage

    try:
        yield show
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False, color=True)
