"""`ravenna overlaps`: who else is working on a branch's files."""

from collections.abc import Sequence

import click

from ravenna.cli.common import Result, api_text, client_command, name_argument, printable, whole_number
from ravenna.client import Client, Overlap, OverlapList
from ravenna.proto.spelling import fields_of

_SHORT_OID_DIGITS = 12


@click.command()
@name_argument
@click.argument("branch", type=api_text)
@click.option(
    "--base",
    type=api_text,
    metavar="BRANCH",
    help="The branch that they will land on, if not the default one.",
)
@click.option("--conflicts", "conflicts_only", is_flag=True, help="Leave out those that merge cleanly.")
@click.option(
    "-n",
    "--max-count",
    "count",
    type=whole_number(1, 2**62),
    default=200,
    metavar="N",
    help="At most N. By default 200.",
)
@client_command
def overlaps(
    client: Client, name: str, branch: str, base: str | None, conflicts_only: bool, count: int
) -> Result:
    """Name the other branches and queued changes that touch the same files as BRANCH.

    For each it gives the shared paths, and whether BRANCH would conflict if the other landed first. Work
    that has landed is left out.
    """
    if base == "":
        raise click.UsageError("--base is empty; leave it out for the default branch")
    found = client.overlaps(name, branch, base=base or "", conflicts_only=conflicts_only, count=count)
    return Result(fields_of(found), "\n".join(map(printable, _lines(found, branch, conflicts_only))))


def _lines(found: OverlapList, branch: str, conflicts_only: bool) -> list[str]:
    base = _short(found.base)
    if not found.changed_files:
        return [f"{branch} changes nothing that {base} lacks."]
    lines = []
    if found.base_conflicts:
        lines.append(f"{branch} conflicts with {base} itself, in {', '.join(found.base_conflicts)}")
    for overlap in found.overlaps:
        lines.append(_heading(overlap, base))
        lines += _path_lines(overlap.paths, overlap.path_count, overlap.conflicts)
    if not found.overlaps:
        relation = "would collide with" if conflicts_only else "touches the same files as"
        lines.append(f"No other branch or queued change {relation} {branch}.")
    if found.next_page_token:
        lines.append("There may be more: raise -n to see them.")
    if found.skipped_count:
        names = ", ".join(map(_short, found.skipped))
        lines.append(f"Too large to compare ({found.skipped_count}): {names}")
    if found.unread_count:
        lines.append(f"Not read in time: {found.unread_count}. Run this again to go on.")
    return lines


def _heading(overlap: Overlap, base: str) -> str:
    name = _short(overlap.ref) or f"entry {overlap.entry_id}"
    notes = [f"{overlap.commit[:_SHORT_OID_DIGITS]} by {overlap.actor}"]
    if overlap.entry_id:
        notes.append(f"place {overlap.place} in the queue")
    if overlap.conflicts_with_base:
        notes.append(f"must be rebased onto {base}")
    if overlap.reason:
        notes.append(overlap.reason)
    return f"{overlap.verdict:<8}  {name}  ({'; '.join(notes)})"


def _path_lines(paths: Sequence[str], path_count: int, conflicts: Sequence[str]) -> list[str]:
    """List the shared paths, and any others that conflict, as the new name of a renamed file can."""
    lines = [f"    {path}  (conflict)" for path in conflicts]
    lines += [f"    {path}" for path in paths if path not in conflicts]
    if path_count > len(paths):
        lines.append(f"    ... of {path_count} shared paths")
    return lines


def _short(ref: str) -> str:
    return ref.removeprefix("refs/heads/")
