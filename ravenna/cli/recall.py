"""`ravenna token recall`: revoke a token, and undo what it has done."""

import click

from ravenna.cli.common import Result, api_text, client_command, printable, progress_lines, repository_name
from ravenna.client import Client, RecallReport, RecallStep
from ravenna.proto.spelling import fields_of

_STATES = {"planned": "to do", "done": "done", "left": "LEFT"}
_SHORT_ID_DIGITS = 12


@click.command()
@click.argument("named", metavar="TOKEN_OR_ID", type=api_text)
@click.option("--since", type=api_text, metavar="TIME", default="", help="Keep what it did before then.")
@click.option(
    "--repo", "name", type=repository_name, metavar="NAME", help="Keep what it did in other repositories."
)
@click.option("--yes", is_flag=True, help="Do it. Otherwise only the plan is shown.")
@client_command
def recall(client: Client, named: str, since: str, name: str | None, yes: bool) -> Result:
    """Revoke a token, drop its queued changes, revert what it landed, and put back the refs that it moved.

    Others' work stays. What cannot be undone cleanly is listed, and the command then fails. It can be run
    again, and does nothing twice. An issuer's recall covers the tokens that it made.

    A TIME is an age such as 2h, a day in UTC such as 2030-01-31, or a moment such as 2030-01-31T12:00:00Z.
    """
    with progress_lines() as show:
        report = client.recall_token(
            named,
            since=since,
            name=name or "",
            dry_run=not yes,
            on_step=(lambda step: show(f"recalling in {step.repository}")) if yes else None,
        )
    failure = f"{report.left} of {len(report.steps)} steps cannot be taken cleanly" if report.left else None
    return Result(fields_of(report), "\n".join(map(printable, _lines(report))), failure)


def _lines(report: RecallReport) -> list[str]:
    token = f"{report.token_id} ({report.token_name})"
    lines = [f"Plan to revoke {token}." if report.dry_run else f"Revoked {token}."]
    repository = None
    for step in sorted(report.steps, key=lambda step: (step.repository, step.state == "left")):
        if step.repository != repository:
            repository = step.repository
            lines.append(f"{repository or 'Elsewhere'}:")
        lines.append(f"  {_STATES[step.state]:5}  {_action_text(step)}")
        lines += [f"         {line}" for line in step.reason.splitlines()]
        lines += [f"         conflict: {path}" for path in step.conflicts]
    if not report.steps:
        lines.append("There is nothing to undo.")
    if report.dry_run:
        lines.append("Nothing was changed. Add --yes to do it.")
    return lines


def _action_text(step: RecallStep) -> str:
    before = step.before[:_SHORT_ID_DIGITS]
    after = step.after[:_SHORT_ID_DIGITS]
    match step.action:
        case "cancel":
            return f"cancel entry {step.entry_id} in the queue of {step.ref}"
        case "withdraw":
            return f"withdraw the status {step.check} of {after}"
        case "revert":
            made = f", as {step.commit[:_SHORT_ID_DIGITS]}" if step.commit else ""
            return f"revert {before}..{after} on {step.ref}{made}"
        case "review":
            return f"review {step.ref or 'the repository'}"
        case "put_back" if not before:
            return f"delete {step.ref}, which it created at {after}"
        case "put_back" if not after:
            return f"restore {step.ref} at {before}"
        case "put_back":
            return f"put {step.ref} back from {after} to {before}"
    return "examine the log"
