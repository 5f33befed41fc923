"""64 landings, and 64 commits through the API, in a folder of so many entries."""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.growth.histories import make_wide_history
from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna, git

SIZE = 5000

_NAME = "bench/folder"
_CHANGES = 64
_AGENTS = 8


def run(trial: Trial) -> None:
    """Change files all over the folder. The landings all start from the first commit."""
    paths = [f"folder/{n:07}" for n in range(trial.size)]
    changed = [paths[n * trial.size // _CHANGES] for n in range(_CHANGES)]
    work = trial.folder / "work"
    make_wide_history(work, [{path: path for path in paths}])

    with Ravenna(trial.folder) as ours, ours.client() as client:
        git("-C", work, "push", "-q", ours.url("folder"), "main")
        base = client.resolve(_NAME).commit

        def land(path: str) -> None:
            with ours.client() as agent:
                agent.commit(_NAME, "main", path, put={path: "landed"}, expected=base, land=True)

        uploaded_bytes = ours.metric("uploaded_bytes_total")
        with trial.measure(ours, "landings"), ThreadPoolExecutor(_AGENTS) as agents:
            list(agents.map(land, changed))
        trial.count(
            "stored by a landing", (ours.metric("uploaded_bytes_total") - uploaded_bytes) / _CHANGES, "B"
        )

        tip = client.resolve(_NAME).commit
        with trial.measure(ours, "commits"):
            for path in changed:
                tip = client.commit(_NAME, "main", path, put={f"{path}.new": "added"}, expected=tip).commit
        if len(list(client.diff(_NAME, base, "main", names_only=True))) != 2 * _CHANGES:
            sys.exit("main does not have each change")
