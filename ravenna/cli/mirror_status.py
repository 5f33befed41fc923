"""Put what `ravenna mirror status` finds into words and JSON.

`ravenna.mirror` is imported only inside functions, so that other commands do not wait for it to load.
"""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ravenna.cli.common import Result, printable, table
from ravenna.proto.spelling import to_text

if TYPE_CHECKING:
    from ravenna.mirror.forge.status import RefStatus
    from ravenna.mirror.job import Job
    from ravenna.mirror.last_rounds import LastRound


def describe(job: "Job", patterns: Sequence[bytes]) -> Result:
    """Describe the last rounds and, for a Git upstream, the refs. It fails if the upstream cannot be read."""
    from ravenna.mirror import last_rounds
    from ravenna.mirror.forge import status

    rounds = last_rounds.read_all(job)
    lines = [line for note in rounds for line in _round_lines(note)]
    if not rounds:
        lines.append("No sync or push has run with this --cache.")
    fields: dict[str, object] = {"upstream": job.upstream.shown, "rounds": list(map(_round_json, rounds))}
    if job.upstream.scheme == "rsync":
        return Result(fields, "\n".join(map(printable, lines)))

    found = status.compare(job, patterns)
    fields["brought_time"] = _time(found.brought_seconds)
    fields["sent_time"] = _time(found.sent_seconds)
    fields["refs"] = list(map(_ref_json, found.refs))
    if found.brought_seconds:
        lines.append(f"A ref last came in at {fields['brought_time']}.")
    if found.sent_seconds:
        lines.append(f"A ref last went out at {fields['sent_time']}.")
    refs = table(["REF", "HERE", "UPSTREAM", "STATE", ""], list(map(_ref_row, found.refs)))
    return Result(fields, "\n".join([*map(printable, lines), "", refs]), found.upstream_error or None)


def _time(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if seconds else None


def _round_lines(note: "LastRound") -> list[str]:
    command = " ".join([note.command, *(f"--ref {shlex.quote(ref)}" for ref in note.refs)])
    ending = f"failed: {note.error}" if note.error else "succeeded"
    lines = [f"{command}: last ran at {_time(note.ended_seconds)}, and {ending}"]
    if note.news:
        lines.append(f"  At {_time(note.news_seconds)}:")
        lines += [f"    {line}" for line in note.news.splitlines()]
    return lines


def _round_json(note: "LastRound") -> dict[str, object]:
    return {
        "command": note.command,
        "refs": note.refs,
        "time": _time(note.ended_seconds),
        "error": note.error,
        "news": note.news,
        "news_time": _time(note.news_seconds),
    }


def _ref_row(ref: "RefStatus") -> list[str]:
    name = to_text(ref.pair.here)
    if ref.pair.upstream != ref.pair.here:
        name += f" (upstream {to_text(ref.pair.upstream)})"
    cells = [name, ref.here.hex()[:12] or "-", ref.theirs.hex()[:12] or "-", ref.state, ref.detail]
    return list(map(printable, cells))


def _ref_json(ref: "RefStatus") -> dict[str, object]:
    return {
        "ref": to_text(ref.pair.here),
        "upstream_ref": to_text(ref.pair.upstream),
        "here": ref.here.hex(),
        "upstream": ref.theirs.hex(),
        "state": ref.state,
        "detail": ref.detail,
    }
