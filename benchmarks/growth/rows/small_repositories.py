"""Merging the packs of so many small repositories, all of which are due at once."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna
from ravenna.limits import Limits

SIZE = 200

_WRITERS = 16
_WAIT_SECONDS = 900


def run(trial: Trial) -> None:
    """Give each repository two packs with no compactor there, and then time one until it has merged them."""
    with Ravenna(trial.folder, RAVENNA_COMPACTORS="0") as ours:
        with ours.client() as client, ThreadPoolExecutor(_WRITERS) as writers:

            def write(number: int) -> None:
                name = f"bench/small{number}"
                client.create_repository(name)
                for message in "first", "second":
                    client.commit(name, "main", message, put={"file": f"{message} of {number}"})

            list(writers.map(write, range(trial.size)))
        time.sleep(Limits.merge.segment_age_seconds)  # Only then are two packs worth a merge.
        ours.restart_cold(RAVENNA_COMPACTORS="1")

        deadline = time.monotonic() + _WAIT_SECONDS
        with trial.measure(ours, "merges"):
            while (merges := ours.metric("merges_total")) < trial.size:
                if time.monotonic() > deadline:
                    sys.exit(f"only {merges:.0f} repositories were merged")
                time.sleep(0.2)
    print(f"  {trial.size:,} repositories: {trial.size / trial.costs['merges'].amount:.0f} merges a second")
