"""`ravenna queue`: show a repository's merge queues, and step in."""

from collections.abc import Sequence

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    count_option,
    name_argument,
    printable,
    table,
    whole_number,
)
from ravenna.client import BranchQueue, Candidate, Client, Landings, QueueEntry
from ravenna.proto.spelling import fields_of

_SHORT_OID_DIGITS = 12
_ENTRIES_MAX = 1000  # The server gives no more.

_entry_id = whole_number(1, 2**63)


@click.command()
@name_argument
@click.argument("branch", type=api_text, default="")
@click.option(
    "--cancel", type=_entry_id, metavar="ID", help="Take this entry out. A token may cancel its own."
)
@click.option("--front", type=_entry_id, metavar="ID", help="Move this entry to the front.")
@click.option("--pause", is_flag=True, help="Let changes join, but let none land or be refused.")
@click.option("--resume", is_flag=True, help="End a pause.")
@click.option(
    "--landings",
    "period",
    type=click.Choice(["hour", "day", "week"]),
    help="Count the landings of the last hour, day or week. The branch need not require checks.",
)
@count_option
@client_command
def queue(
    client: Client,
    name: str,
    branch: str,
    cancel: int | None,
    front: int | None,
    pause: bool,
    resume: bool,
    period: str | None,
    count: int | None,
) -> Result:
    """Show what waits in a merge queue, what is being tested, and the latest results.

    With no BRANCH it shows every queue, and pauses or resumes that of the default branch.
    """
    if sum(map(bool, (cancel, front, pause, resume, period))) > 1:
        raise click.UsageError("give only one of --cancel, --front, --pause, --resume and --landings")
    if period:
        landings = client.landings(name, branch, period=period)
        return Result(fields_of(landings), _landings_text(landings, period))
    if cancel:
        entry = client.cancel_entry(name, cancel)
        return Result(fields_of(entry), f"Cancelled entry {entry.id}.")
    if front:
        entry = client.move_to_front(name, front)
        return Result(fields_of(entry), printable(entry.progress))
    if pause or resume:
        changed = client.set_paused(name, branch, paused=pause)
        return Result(fields_of(changed), _summary(changed))

    count = count and min(count, _ENTRIES_MAX)
    found = client.queues(name, branch, entries_max=count, results_max=count)
    text = "\n\n".join(map(_queue_text, found.queues))
    return Result(
        fields_of(found), text or f"Nothing waits in {name}, whose default branch requires no check."
    )


def _queue_text(queue: BranchQueue) -> str:
    parts = [_summary(queue)]
    if queue.entries:
        header = ["PLACE", "ID", "HEAD", "ACTOR", "JOINED", "CANDIDATE"]
        parts.append(_table(header, list(map(_entry_row, queue.entries))))
    if queue.length > len(queue.entries):
        parts[-1] += f"\n... and {queue.length - len(queue.entries)} more"
    if queue.candidates:
        rows = [_candidate_row(candidate, queue.required_checks) for candidate in queue.candidates]
        parts.append(_table(["CANDIDATE", "COMMIT", "CHANGES", "STATE", "CHECKS"], rows))
    if queue.results:
        parts.append(_table(["ID", "HEAD", "ACTOR", "RESULT"], list(map(_result_row, queue.results))))
    return "\n\n".join(parts)


def _landings_text(landings: Landings, period: str) -> str:
    span = f"Since {landings.counted_since}" if landings.counted_since else f"In the last {period}"
    counts = f"{sum(landings.landed)} landed, and {sum(landings.refused)} refused by its merge queue"
    parts = [printable(f"{span}, {_short(landings.branch)} has had {counts}.")]
    if landings.latest:
        rows = [[one.time, one.new[:_SHORT_OID_DIGITS], one.actor, one.subject] for one in landings.latest]
        parts.append(_table(["LANDED", "COMMIT", "ACTOR", "SUBJECT"], rows))
    return "\n\n".join(parts)


def _summary(queue: BranchQueue) -> str:
    checks = ", ".join(queue.required_checks) or "no check"
    waiting = "1 change waits" if queue.length == 1 else f"{queue.length} changes wait"
    paused = " It is paused." if queue.paused else ""
    return printable(f"{_short(queue.branch)} requires {checks}, and {waiting} in its queue.{paused}")


def _entry_row(entry: QueueEntry) -> list[str]:
    head = entry.head[:_SHORT_OID_DIGITS]
    return [str(entry.place), str(entry.id), head, entry.actor, entry.time, _short(entry.candidate)]


def _candidate_row(candidate: Candidate, checks: Sequence[str]) -> list[str]:
    states = {status.check.lower(): f"{status.state} {status.link}".strip() for status in candidate.statuses}
    return [
        _short(candidate.ref),
        candidate.commit[:_SHORT_OID_DIGITS],
        str(candidate.changes),
        candidate.state,
        ", ".join(f"{check}: {states.get(check.lower(), 'no status')}" for check in checks),
    ]


def _result_row(entry: QueueEntry) -> list[str]:
    return [str(entry.id), entry.head[:_SHORT_OID_DIGITS], entry.actor, entry.progress]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return table(header, [[printable(cell) for cell in row] for row in rows])


def _short(branch: str) -> str:
    return branch.removeprefix("refs/heads/")
