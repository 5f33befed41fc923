"""Claim a candidate by a `pending` status, keep that claim, and replace it with a result.

Every write is conditional on the version of the status before it. So of two runners only one gets a
candidate, and one that was taken for dead cannot overwrite what came after it.
"""

import threading
import time

from ravenna.client import Aborted, Client, RavennaError
from ravenna.runner.board import PENDING, RELEASED, Task


class Claim:
    """One runner's hold on one candidate. `holder` describes its pending status, and no other runner's.

    Each method raises a `RavennaError` if the server does not answer, and may then be called again.
    """

    def __init__(self, client: Client, name: str, check: str, task: Task, holder: str) -> None:
        self.task = task
        self.was_taken = False
        self.stopped = threading.Event()  # Set once the testing is of no more use.
        self.version = task.status_version  # of the status, as last known
        self._client = client
        self._name = name
        self._check = check
        self._holder = holder
        self._lock = threading.Lock()  # A renewal comes from another thread than the result.
        self._is_in_doubt = False  # whether a write has had no response
        self._renew_at: float | None = None  # None unless it is held

    def take(self) -> None:
        """Claim the candidate, and set `was_taken`, unless another runner was first."""
        with self._lock:
            self.was_taken = self._hold()

    def renew_if_due(self) -> None:
        """Show that the runner is alive, if it is time to. A claim that has been lost is stopped."""
        with self._lock:
            if self._renew_at is not None and time.monotonic() >= self._renew_at and not self._hold():
                self.stopped.set()

    def finish(self, state: str, description: str, output: str = "") -> bool:
        """Report the result. Returns False if the claim had been lost."""
        with self._lock:
            self._renew_at = None
            return self._set(state, description, output)

    def release(self, reason: str, details: str = "") -> None:
        """Give the candidate back with no result, so that any runner takes it at once.

        `details` become the status's output, which outsiders of a public repository are not shown.
        """
        self.finish(PENDING, f"{RELEASED}: {reason}", details)

    def _hold(self) -> bool:
        is_held = self._set(PENDING, self._holder)
        self._renew_at = time.monotonic() + self.task.renew_seconds if is_held else None
        return is_held

    def _set(self, state: str, description: str, output: str = "") -> bool:
        if self._set_after(self.version, state, description, output):
            return True
        if not self._is_in_doubt:
            return False
        # An earlier write of ours may have taken effect, though its response never came.
        for status in self._client.statuses(self._name, self.task.commit).statuses:
            is_ours = status.state == PENDING and status.description == self._holder
            if is_ours and status.check.lower() == self._check.lower():
                return self._set_after(status.version, state, description, output)
        return False

    def _set_after(self, version: int, state: str, description: str, output: str) -> bool:
        try:
            status = self._client.set_status(
                self._name,
                self.task.commit,
                self._check,
                state,
                description=description,
                output=output,
                expected_version=version,
            )
        except Aborted:
            return False
        except RavennaError:
            self._is_in_doubt = True
            raise
        self.version = status.version
        return True
