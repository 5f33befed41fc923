"""Notes of what each `ravenna mirror` command last did, for `ravenna mirror status`.

They are files in the cache, and not records on the server. So a round that changes nothing writes nothing
there, and one that cannot reach the server still leaves a note. Nothing is decided by them.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ravenna.mirror.job import Job

_PURPOSE = "rounds"


class LastRound(msgspec.Struct):
    """The note of one command. Its times are Unix times."""

    command: str  # "sync" or "push"
    refs: list[str]  # its --ref flags
    ended_seconds: float = 0
    error: str = ""  # empty if the last round did all that was asked
    news: str = ""  # what was printed by the last round in which something happened
    news_seconds: float = 0


class RoundNotes:
    """Keeps the note of one command, which its verb and its --ref flags tell from the others."""

    def __init__(self, job: Job, command: str, refs: Sequence[str]) -> None:
        digest = hashlib.sha256(repr(sorted(refs)).encode()).hexdigest()[:16]
        self._path = job.directory_for(_PURPOSE) / f"{command}-{digest}.json"
        self._note = _read(self._path) or LastRound(command, list(refs))

    def add(self, error: str, news: str | None) -> None:
        """Note a round that has just ended. A note that cannot be written is no reason to stop."""
        note = self._note
        note.ended_seconds = time.time()
        note.error = error
        if news is not None:
            note.news = news
            note.news_seconds = note.ended_seconds
        with suppress(OSError, UnicodeError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            new = self._path.with_suffix(f".{os.getpid()}")
            new.write_bytes(msgspec.json.encode(note))
            new.replace(self._path)


def read_all(job: Job) -> list[LastRound]:
    """The notes of the commands that have run with this cache, repository and upstream, newest first."""
    notes = filter(None, map(_read, job.directory_for(_PURPOSE).glob("*.json")))
    return sorted(notes, key=lambda note: note.ended_seconds, reverse=True)


def _read(path: Path) -> LastRound | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=LastRound)
    return None
