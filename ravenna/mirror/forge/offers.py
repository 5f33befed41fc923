"""Store here the commits that someone else has pushed to a branch upstream, and say how to merge them.

Such a tip is an *offer*, and gets a ref of its own in the ledger. The branch itself is left alone, since an
agent may be pushing to it. Its owner pulls the offer, and needs no access to the upstream for that.
"""

import shlex
from collections.abc import Mapping
from contextlib import suppress

from ravenna.errors import Aborted, FailedPrecondition, LimitExceeded, Unavailable
from ravenna.git.refnames import BRANCHES
from ravenna.mirror.destination import file_chunks
from ravenna.mirror.forge import history, lfs, tracking
from ravenna.mirror.forge.ledger import Ledger
from ravenna.mirror.forge.local import UPSTREAM, LocalRepository
from ravenna.mirror.job import Job
from ravenna.proto.spelling import to_text


def store(local: LocalRepository, ledger: Ledger, offers: Mapping[bytes, bytes]) -> None:
    """Store each branch's upstream tip as its offer, with its history and LFS objects.

    One that cannot be stored holds up nothing: `explain` then tells the user to pull from the upstream.
    """
    for name, theirs in offers.items():
        entry = ledger[name]
        changes = {name: entry._replace(offered=theirs)}
        with suppress(Aborted, FailedPrecondition, LimitExceeded, Unavailable):
            known = local.fetch(UPSTREAM, [theirs], [entry.here]) - {theirs}
            pointers = history.scan(local, [theirs], known).pointers
            failures = lfs.copy_from_upstream(local, pointers).failures
            in_doubt = {blob for blob, failure in failures.items() if not failure.is_missing}
            if tracking.tips_needing(local, [theirs], known, in_doubt):
                continue
            with history.thin_pack(local, [theirs], known) as pack:
                local.job.destination.push(
                    ledger.commands(changes),
                    local.format,
                    file_chunks(pack),
                    allow_missing_lfs=bool(failures),
                )
            ledger.note_stored(changes)


def explain_rewrite(job: Job, name: bytes) -> str:
    """Tell the user what to do about a force push upstream, to a branch that moves only by landing here."""
    forget = ["ravenna", "mirror", "forget", job.destination.name, job.upstream.shown, "--ref", to_text(name)]
    return (
        "a force push upstream has dropped commits that it has here, and landed work is never dropped; "
        f"to keep both sides, run `{shlex.join(forget)}`, and sync again; "
        "to drop them here too, lift the branch's rule and sync with --overwrite"
    )


def explain(job: Job, ledger: Ledger, name: bytes, theirs: bytes) -> str:
    """Tell the user why a ref cannot go out as it is, and which commands settle that."""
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
        source = (
            f"{shlex.quote(job.upstream.shown)} {shlex.quote(to_text(ledger.mapping.upstream_name(name)))}"
        )
    return (
        f"{cause}; to keep both sides, run `git pull --no-rebase {source}` on that branch in a clone of "
        f"{job.destination.name}, and push; to drop the upstream's side, {overwrite}"
    )
