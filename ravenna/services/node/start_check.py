"""The check at a node's start that every pack which the logs name is in the blob store."""

import asyncio
import logging
from collections.abc import Mapping
from itertools import islice

from ravenna.blob import BlobStore
from ravenna.errors import Unavailable
from ravenna.recovery.missing_packs import find_problem
from ravenna.refcas import catalog
from ravenna.refcas.logstore import LogStore
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_ADVICE = (
    "A data folder that was copied while its server ran is torn like this; use `ravenna backup` for that.\n"
    "Put the files back or delete those repositories, or remove log.sqlite* and run `ravenna restore`."
)

_PAGE_NAMES = 256
_NAMES_SHOWN = 10


def warning(problems: Mapping[str, str]) -> str:
    """Return the lines that tell whoever has started the server of these problems, or "" for none."""
    if not problems:
        return ""
    lines = [f"NOT READY: {len(problems)} repositories are not whole."]
    lines += [f"    {name}: {problem}" for name, problem in islice(problems.items(), _NAMES_SHOWN)]
    return "\n".join([*lines, _ADVICE, "", ""])


class StartCheck:
    """Looks at each repository once, one at a time, and then at the damaged ones until they are mended."""

    def __init__(self, log_store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
        self.problems: dict[str, str] = {}  # by the repository's name
        self.has_seen_all = asyncio.Event()
        self._log_store = log_store
        self._blobs = blobs
        self._runtime = runtime
        self._after = ""  # the last name that has been checked

    async def run(self) -> None:
        """Run until every repository is found whole."""
        while True:
            try:
                await self._check_new_names()
                for name in list(self.problems):
                    await self._check(name, await catalog.resolve(self._log_store, name))
                if not self.problems:
                    return
            except Unavailable:
                pass  # The node's watch on its stores reports that.
            await asyncio.sleep(self._runtime.limits.compactor.missing_packs_recheck_seconds)

    async def _check_new_names(self) -> None:
        while not self.has_seen_all.is_set():
            rows = await catalog.list_names(self._log_store, "", self._after, _PAGE_NAMES)
            for name, repository_id in rows:
                await self._check(name, repository_id)
                self._after = name
            if len(rows) < _PAGE_NAMES:
                self.has_seen_all.set()

    async def _check(self, name: str, repository_id: str | None) -> None:
        problem = None
        if repository_id:
            problem = await find_problem(repository_id, self._log_store, self._blobs, self._runtime)
        if not problem:
            self.problems.pop(name, None)
            return
        if name not in self.problems:
            log.error("a repository is not whole", extra={"repository": name, "cause": problem})
        self.problems[name] = problem
