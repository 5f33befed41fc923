"""Turn a log's filters by author, text and date into options of `git log`. Pure."""

from datetime import time

from ravenna.errors import InvalidArgument, show
from ravenna.proto import contents_pb2 as api
from ravenna.units import parse_moment, size_text


def git_options(request: api.LogRequest, text_bytes_max: int) -> list[str]:
    """Return the options, of which there are none if no filter is set. Raises `InvalidArgument`."""
    options = []
    if request.author:
        _check_text(request.author, "author", text_bytes_max)
        options += ["--use-mailmap", f"--author={request.author}"]
    if request.text:
        _check_text(request.text, "text", text_bytes_max)
        options.append(f"--grep={request.text}")
    if options:
        options += ["--fixed-strings", "--regexp-ignore-case"]
    if request.since:
        # Plain `--since` stops at the first older commit, so one wrong clock would hide all below it.
        options.append(f"--since-as-filter={_git_time(request.since, time.min)}")
    if request.until:
        options.append(f"--until={_git_time(request.until, time.max)}")
    return options


def _check_text(text: str, field: str, bytes_max: int) -> None:
    if len(text.encode()) > bytes_max:
        problem = f"it is over the limit of {size_text(bytes_max)}"
    elif "\n" in text or "\0" in text:
        problem = "it holds a newline or a NUL, and each line is searched by itself"
    else:
        return
    raise InvalidArgument(f"bad {field} '{show(text.encode())}': {problem}")


def _git_time(text: str, time_of_day: time) -> str:
    """Spell a time in the one form in which git guesses nothing. A plain date gets `time_of_day`."""
    try:
        seconds = int(parse_moment(text, time_of_day).timestamp())
    except ValueError:
        raise InvalidArgument(
            f"bad time '{show(text.encode())}': give one like 2030-01-31 or 2030-01-31T12:00:00Z"
        ) from None
    return f"@{max(seconds, 0)} +0000"
