"""Structured logs: a JSON object a line, on stderr."""

import json
import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from ravenna.access import tokens
from ravenna.runtime import REQUEST_ID

_QUEUED_LINES_MAX = 10_000
_FLUSH_SECONDS = 2
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}  # Any other came from `extra`.
_END = b""  # in the queue, in place of a line


class _Handler(logging.Handler):
    """A log handler that queues lines for a thread to write.

    If no one reads stderr, lines are dropped and the server goes on.
    """

    def __init__(self, secrets: list[str]) -> None:
        super().__init__()
        # An event among the lines is set once those before it have been written.
        self.lines: queue.Queue[bytes | threading.Event] = queue.Queue(_QUEUED_LINES_MAX)
        self._secrets = secrets

    def emit(self, record: logging.LogRecord) -> None:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS},
        }
        request_id = REQUEST_ID.get()
        if request_id:
            fields["request"] = request_id
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        line = json.dumps({key: self._redact(value) for key, value in fields.items()})
        with suppress(queue.Full):
            self.lines.put_nowait(line.encode() + b"\n")

    def _redact(self, value: object) -> object:
        """Blank out secrets in a field. A user may have put a token where a name belongs."""
        if isinstance(value, int | float | None):
            return value
        text = tokens.TOKEN_PATTERN.sub("[token]", str(value))
        for secret in self._secrets:
            text = text.replace(secret, "[token]")
        return text

    def write_all(self) -> None:
        """Write the queued lines to stderr, until `_END` comes."""
        with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stderr:
            while line := self.lines.get():
                if isinstance(line, threading.Event):
                    line.set()
                    continue
                with suppress(OSError):
                    stderr.write(line)

    def wait_until_written(self) -> None:
        """Wait briefly for the lines that have been queued so far. Blocks."""
        written = threading.Event()
        with suppress(queue.Full):
            self.lines.put_nowait(written)
            written.wait(_FLUSH_SECONDS)


@contextmanager
def structured_logs(secrets: list[str]) -> Iterator[Callable[[], None]]:
    """Send the process's logs to stderr as JSON, with these secrets and all tokens blanked out.

    The end of the block waits briefly for the queued lines to be written. So does the function that it gives.
    """
    handler = _Handler(secrets)
    root = logging.getLogger()
    writer = threading.Thread(target=handler.write_all, name="logs", daemon=True)
    writer.start()
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield handler.wait_until_written
    finally:
        with suppress(queue.Full):
            handler.lines.put_nowait(_END)
        writer.join(_FLUSH_SECONDS)
