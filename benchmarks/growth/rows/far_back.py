"""Landings of commits that stand so many commits behind the tip."""

import sys

from benchmarks.growth.histories import make_history
from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna, git

SIZE = 5500

_LANDINGS = 20


def run(trial: Trial) -> None:
    """Land from a different old commit each time. The first makes the queue read the history."""
    work = trial.folder / "work"
    make_history(work, ({"file": str(n)} for n in range(trial.size + _LANDINGS)))
    heads = []
    for n, base in enumerate(git("-C", work, "rev-list", "--reverse", "main").split()[: _LANDINGS + 1]):
        git("-C", work, "checkout", "-qf", "--detach", base)
        (work / f"agent-{n}").write_text("landed")
        git("-C", work, "add", ".")
        git("-C", work, "commit", "-qm", f"agent {n}")
        heads.append(git("-C", work, "rev-parse", "HEAD").strip())

    with Ravenna(trial.folder) as ours, ours.client() as client:
        branches = [f"{head}:refs/heads/agent-{n}" for n, head in enumerate(heads)]
        git("-C", work, "push", "-q", ours.url("far"), "main", *branches)
        with trial.measure(ours, "the first landing"):
            client.land("bench/far", "main", heads[0])
        with trial.measure(ours, f"{_LANDINGS} more"):
            for head in heads[1:]:
                client.land("bench/far", "main", head)
        if len(list(client.list_tree("bench/far", "main"))) != len(heads) + 1:
            sys.exit("main does not have each change")
