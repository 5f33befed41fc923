"""What the client commands share: their arguments, their connection and their output."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

from ravenna.client import Client


class Result(NamedTuple):
    value: object  # for --json
    text: str


def api_text(argument: str) -> str:
    """An argument as the API spells it: bytes that are not UTF-8 become \\xNN."""
    return os.fsencode(argument).decode(errors="backslashreplace")


def client_command(work: Callable[..., Result]) -> Callable[..., None]:
    """Give a command --data and --json, and a client as its first argument."""

    @click.option(
        "--data", type=click.Path(path_type=Path), help="The data folder of a server on this machine."
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(work)
    def command(data: Path | None, as_json: bool, **arguments: Any) -> None:
        with Client.from_environment(data) as client:
            result = work(client, **arguments)
        if text := json.dumps(result.value) if as_json else result.text:
            click.echo(text)

    return command
