"""Clients that land, run a gated queue, fork, rename and purge, each with a check of what it is promised.

Each public method but `finish` is one step of a client, and is called by one thread.
"""

import itertools
import time
from contextlib import suppress

from ravenna.client import RefUpdate
from ravenna.errors import NotFound, Unavailable
from tests.chaos.clients import NAME
from tests.chaos.ledger import check_maintenance
from tests.support import packs
from tests.support.server import until


def _create(frontend, name):
    """Create a repository whose main has one file, and return that commit."""
    frontend.client.create_repository(name)
    return frontend.client.commit(name, "main", "base", put={"base": "1"}).commit


def _files(frontend, name, revision="main"):
    return {entry.path for entry in frontend.client.list_tree(name, revision)}


class Lander:
    """Lands changes. One that is acknowledged is on main from then on, and one that is refused never is."""

    NAME = "chaos/landings"

    def __init__(self, frontend, ledger):
        self._ledger = ledger
        self._base = _create(frontend, self.NAME)
        self._numbers = itertools.count()
        self._landed = set()
        self._refused = set()

    def land(self, frontend):
        """Look at main, and land a new file from the first commit, so that it must be rebased."""
        with self._ledger.call("read", frontend):
            self._check(frontend)
        path = f"file-{next(self._numbers)}"
        with self._ledger.call("land", frontend):
            try:
                frontend.client.commit(
                    self.NAME, "main", path, put={path: path}, expected=self._base, land=True
                )
            except Unavailable:  # which says that nothing was changed
                self._refused.add(path)
                raise
            self._landed.add(path)

    def finish(self, frontend):
        """Check main once more, with no fault."""
        self._check(frontend)

    def _check(self, frontend):
        files = _files(frontend, self.NAME)
        self._ledger.require(files >= self._landed, f"landed, and not on main: {self._landed - files}")
        self._ledger.require(not files & self._refused, f"refused, and on main: {files & self._refused}")


class GatedQueue:
    """Queues good and bad changes, and is their CI. Main is always tested, and every good change lands."""

    NAME = "chaos/gated"

    def __init__(self, frontend, ledger):
        self._ledger = ledger
        self._base = _create(frontend, self.NAME)
        frontend.client.set_ref_rule(self.NAME, "main", required_checks="test")
        self._numbers = itertools.count()
        self._queued = set()  # the good changes that were acknowledged
        self._passed = {self._base}  # the commits for which a success may have been stored

    def step(self, frontend):
        """Queue a change, of which every fourth is bad, and test the candidates."""
        number = next(self._numbers)
        is_bad = number % 4 == 1
        path = f"bad-{number}" if is_bad else f"good-{number}"
        with self._ledger.call("enqueue", frontend):
            frontend.client.commit(
                self.NAME, "main", path, put={path: path}, expected=self._base, land=True, wait=False
            )
            if not is_bad:
                self._queued.add(path)
        with self._ledger.call("run checks", frontend):
            self._run_checks(frontend)

    def finish(self, frontend):
        """Test candidates until the queue is empty, with no fault."""
        until(lambda: not self._run_checks(frontend), seconds=300)
        lost = self._queued - _files(frontend, self.NAME)
        self._ledger.require(not lost, f"queued and good, and never landed: {lost}")

    def _run_checks(self, frontend):
        """Check main, and report on each candidate. Returns whether any change was waiting."""
        client = frontend.client
        [queue] = client.queues(self.NAME, "main").queues
        tip = client.resolve(self.NAME, "main").oid
        self._ledger.require(tip in self._passed, f"main is at {tip}, which has not passed its check")
        for candidate in queue.candidates:
            is_bad = any(path.startswith("bad") for path in _files(frontend, self.NAME, candidate.commit))
            if not is_bad:
                self._passed.add(candidate.commit)
            client.set_status(self.NAME, candidate.commit, "test", "failure" if is_bad else "success")
        return bool(queue.entries)


class Forker:
    """Forks the busy repository. A fork is whole and is one version of it, and a rename moves its name."""

    def __init__(self, clients, ledger):
        self._clients = clients
        self._ledger = ledger
        self._numbers = itertools.count()

    def fork(self, frontend, other):
        """Fork, rename and delete through one frontend, and see the results through the other."""
        ledger = self._ledger
        name = f"chaos/fork-{next(self._numbers)}"
        fork = None
        start = time.monotonic()
        with ledger.call("fork", frontend):
            fork = frontend.client.fork_repository(NAME, name)
        end = time.monotonic()
        if not fork:
            return
        with ledger.call("clone", other):
            # The history's checker then requires that the source had these refs at a moment of the fork.
            self._clients.saw(start, end, self._clients.cloned_refs(other, name))

        renamed = None
        with ledger.call("rename", frontend):
            renamed = frontend.client.rename_repository(name, f"{name}-renamed")
        if not renamed:
            return
        with ledger.call("read", other):
            holder = other.client.get_repository(renamed.name)
            ledger.require(holder.id == fork.id, f"{renamed.name} is not the repository that was renamed")
            listed = [one.name for one in other.client.list_repositories(name)]
            ledger.require(name not in listed, f"{name} is listed after its rename")
        with ledger.call("delete", frontend):
            frontend.client.delete_repository(renamed.name)


class Purger:
    """Pushes secrets and purges them. One that is said to be erased is in no pack, and cannot be read."""

    NAME = "chaos/secrets"

    def __init__(self, frontend, ledger, blob_folder):
        self._ledger = ledger
        _create(frontend, self.NAME)
        self._packs = blob_folder / "repos" / frontend.client.get_repository(self.NAME).id / "packs"
        self._numbers = itertools.count()

    def purge(self, frontend, other):
        """Commit a secret, delete its branch and purge it. Then try to read it through the other frontend."""
        ledger = self._ledger
        client = frontend.client
        branch = f"secret-{next(self._numbers)}"
        secret = packs.blob(branch.encode())
        is_deleted = is_erased = False
        with ledger.call("commit", frontend):
            commit = client.commit(self.NAME, branch, "m", put={"secret": secret.data}, start="main").commit
            client.update_refs(self.NAME, [RefUpdate(ref=branch, delete=True)])
            is_deleted = True
        if not is_deleted:
            return
        with ledger.call("purge", frontend):
            result = client.purge(self.NAME, secret.hex)
            check_maintenance(result)
            is_erased = result.purge.erased
            ledger.require(is_erased, f"the purge of {branch} has neither a problem nor a result")
        if not is_erased:
            return
        for path in list(self._packs.glob("*.pack")):
            with suppress(FileNotFoundError):  # A stored pack ends in its index, which lists its ids.
                ledger.require(secret.oid not in path.read_bytes(), f"{branch} is erased, and in {path.name}")
        with ledger.call("read", other):
            ledger.require(_files(other, self.NAME) == {"base"}, f"the purge of {branch} has harmed main")
            with suppress(NotFound):
                other.client.read_file(self.NAME, commit, "secret")
                ledger.require(False, f"{branch} is erased, and can be read")
