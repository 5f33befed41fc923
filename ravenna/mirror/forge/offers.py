"""Commits that someone else has put on a branch upstream: store them here, and say how to merge them.

The branch itself is left alone, since an agent may be pushing to it. Its owner pulls the offer, and needs no
access to the upstream for that.
"""

import shlex
from collections.abc import Mapping
from contextlib import suppress

from ravenna.errors import Aborted, FailedPrecondition, LimitExceeded, Unavailable
from ravenna.git.refnames import BRANCHES
from ravenna.mirror.destination import file_chunks
from ravenna.mirror.forge import history, lfs
from ravenna.mirror.forge.ledger import Ledger
from ravenna.mirror.forge.local import UPSTREAM, Local
from ravenna.mirror.job import Job
from ravenna.proto.spelling import to_text


def store(local: Local, ledger: Ledger, offers: Mapping[bytes, bytes]) -> None:
    """One that cannot be stored holds up nothing. The advice then points to the upstream instead."""
    for name, theirs in offers.items():
        entry = ledger[name]
        changes = {name: entry._replace(offered=theirs)}
        with suppress(Aborted, FailedPrecondition, LimitExceeded, Unavailable):
            known = local.fetch(UPSTREAM, [theirs], [entry.here]) - {theirs}
            _, missing = lfs.bring(local, history.survey(local, [theirs], known).pointers, allow_missing=True)
            with history.packed(local, [theirs], known) as pack:
                local.job.destination.push(
                    ledger.commands(changes), local.format, file_chunks(pack), bool(missing)
                )
            ledger.note_stored(changes)


def explain(job: Job, ledger: Ledger, name: bytes, theirs: bytes) -> str:
    """Why the ref cannot go out as it is, and the commands that settle that."""
    entry = ledger[name]
    ref = shlex.quote(to_text(name))
    overwrite = f"run `ravenna mirror push` once with `--overwrite {ref}`"
    if not entry.here:
        return f"it has changed upstream, and so is not deleted there; to delete it anyway, {overwrite}"
    if not name.startswith(BRANCHES):
        return f"the upstream already has it at {theirs.hex()[:12]}; to replace that, {overwrite}"
    if theirs == entry.agreed:
        cause = "it was rewritten here, and a non-fast-forward would drop commits that did not come from here"
    else:
        cause = f"someone else has pushed {theirs.hex()[:12]} to it upstream, which it lacks here"
    if entry.offered == theirs:
        source = f"origin {shlex.quote(to_text(ledger.offer_ref(name)))}"
    else:
        source = f"{shlex.quote(job.upstream.shown)} {ref}"
    return (
        f"{cause}; to keep both sides, run `git pull --no-rebase {source}` on that branch in a clone of "
        f"{job.destination.name}, and push; to drop the upstream's side, {overwrite}"
    )
