"""`ravenna purge`: erase one object, such as a leaked secret. Progress goes to stderr."""

import click

from ravenna.cli.common import Result, api_text, client_command, name_argument, progress_lines
from ravenna.client import Client, MaintenanceResult, PurgeResult
from ravenna.proto.spelling import fields_of

_SHOWN_TIPS_MAX = 20


@click.command()
@name_argument
@click.argument("object_text", metavar="OBJECT", type=api_text)
@click.option("--yes", is_flag=True, help="Do it. Without this, it only shows the plan.")
@client_command
def purge(client: Client, name: str, object_text: str, yes: bool) -> Result:
    """Erase one object for good, and ban its id.

    OBJECT is an id, REV:PATH, or sha256:ID for an LFS object. It is refused while a ref reaches the object.
    The retained tips that reach it are dropped, and all other undo stays.
    """
    with progress_lines() as show:
        result = client.purge(
            name,
            object_text,
            dry_run=not yes,
            on_progress=lambda progress: show(progress.stage, progress.done, progress.total),
        )
    purged = result.purge
    what = f"{'LFS object' if purged.type == 'lfs' else purged.type or 'object'} {purged.oid}"

    if result.problems:
        lines = list(result.problems)
    elif purged.erased:
        lines = [f"{what} is erased from {name}, and is banned.", *_dropped_tips(purged, "Dropped")]
    else:
        lines = [f"Would erase {what} from {name}, and ban it.", *_dropped_tips(purged, "Would drop")]
    lines += purged.notes
    if not (yes or result.problems):
        lines.append("Nothing has been changed. To do it, add --yes.")
    return Result(fields_of(result), "\n".join(lines), _failure(what, result))


def _dropped_tips(purged: PurgeResult, verb: str) -> list[str]:
    if not purged.dropped_tip_count:
        return []
    shown = purged.dropped_tips[:_SHOWN_TIPS_MAX]
    lines = [f"{verb} {purged.dropped_tip_count} retained tip(s), which undo then cannot put back:"]
    lines += [f"  {tip.oid} {tip.ref}, replaced at version {tip.version}" for tip in shown]
    if purged.dropped_tip_count > len(shown):
        lines.append(f"  and {purged.dropped_tip_count - len(shown)} more")
    return lines


def _failure(what: str, result: MaintenanceResult) -> str | None:
    if not result.problems:
        return None
    if result.purge.refs:
        return f"{what} cannot be purged while {result.purge.ref_count} ref(s) reach it: {result.problems[0]}"
    return f"the purge of {what} is not complete: {result.problems[0]}"
