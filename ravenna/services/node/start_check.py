"""The check, from a node's start on, that the blob store has all that the repositories need."""

import asyncio
import logging
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ravenna.blob import BlobStore, folder_of
from ravenna.errors import DataLoss, RavennaError, error_for_user
from ravenna.recovery.completeness import Problem, find_problem
from ravenna.refcas import catalog
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import Runtime
from ravenna.services.node import live_copy

log = logging.getLogger(__name__)

_ADVICE = (
    "A data folder that was copied while its server ran is torn like this; use `ravenna backup` for that.\n"
    "Put the files back or delete those repositories. For other ways, see docs/operating.md#a-torn-copy."
)
_COPY_ADVICE = f"To serve this copy as it is, delete the file `{live_copy.MARK_FILE}` in it."
_LOG_ADVICE = "Stop it, remove log.sqlite*, and run `ravenna restore`. See docs/operating.md#a-torn-copy."
_SEE_DOCS = "see docs/operating.md#a-torn-copy"

_PAGE_NAMES = 256
_NAMES_SHOWN = 10
# Between two looks at the damaged repositories, it rests so many times as long as one takes.
_REST_FACTOR = 10


class StartCheck:
    """Looks at each repository once, one at a time, and then at the damaged ones until they are mended.

    `data_folder` is given only if the log is in it. A cluster's node never counts as torn, since one damaged
    repository must not take all nodes out of a load balancer.
    """

    def __init__(
        self, log_store: LogStore, blobs: BlobStore, runtime: Runtime, data_folder: Path | None, blob_url: str
    ) -> None:
        self.has_checked_log = asyncio.Event()
        self.has_seen_all = asyncio.Event()
        self.is_copy = False  # until it is found whole, or the operator accepts it
        self._may_start = asyncio.Event()  # It ends `wait`, and may be set before `has_seen_all`.
        self._has_outlasted_start = False
        self._log_store = log_store
        self._blobs = blobs
        self._runtime = runtime
        self._data_folder = data_folder
        self._blob_url = blob_url
        self._is_known_folder = False  # whether a server has run in this very folder before
        self._may_be_copy = False  # after anything but a clean stop
        self._log_damage = ""
        # These three are by the repository's id, since names may change meanwhile.
        self._names: dict[str, str] = {}  # of all that have been listed
        self._unchecked: set[str] = set()  # those whose check has failed
        self._problems: dict[str, Problem] = {}

    @property
    def has_damaged_log(self) -> bool:
        """Whether the log in the data folder has failed its check."""
        return bool(self._log_damage)

    @property
    def _reads_lfs_records(self) -> bool:
        """Whether the blobs are files that may have been copied here. A crash alone is not worth the cost."""
        return bool(self._data_folder and folder_of(self._blob_url) and not self._is_known_folder)

    @property
    def is_torn(self) -> bool:
        """Whether the server must report as not ready."""
        stops_clones = any(problem.stops_clones for problem in self._problems.values())
        return bool(self.is_copy or self._log_damage or (self._data_folder and stops_clones))

    @property
    def summary(self) -> str:
        """What there is to say at `/readyz`, or "". It names no repository, since anyone may read it."""
        if self._log_damage:
            return "the log in the data folder is damaged"
        if self._problems:
            return f"{len(self._problems)} repositories are not whole; the server's log names them"
        if self._data_folder and (self._unchecked or not self.has_seen_all.is_set()):
            return "the repositories are still being checked"
        return ""

    def warning(self) -> str:
        """Return the lines that tell whoever has started the server what is known so far, or ""."""
        level = "NOT READY" if self.is_torn else "WARNING"
        if self._log_damage:
            return f"{level}: {self.summary}: {self._log_damage}\n{_LOG_ADVICE}\n\n"
        if self._problems:
            lines = [f"{level}: {len(self._problems)} repositories are not whole."]
            for repository_id, problem in islice(self._problems.items(), _NAMES_SHOWN):
                lines.append(f"    {self._names[repository_id]}: {problem.text}")
            lines.append(_ADVICE)
            if self.is_copy and not any(problem.stops_clones for problem in self._problems.values()):
                lines.append(_COPY_ADVICE)
            return "\n".join([*lines, "", ""])
        if self.summary:
            return f"{level}: {self.summary}. The log and /readyz will tell the result.\n\n"
        return ""

    async def open(self) -> None:
        """Find out whether the data folder is a running server's copy. Call this first."""
        if self._data_folder:
            in_thread = self._runtime.threads.run
            self._may_be_copy = await in_thread(live_copy.may_be_copy, self._data_folder)
            self.is_copy = await in_thread(live_copy.is_copy, self._data_folder, self._blob_url)
            if self.is_copy:
                log.warning("the data folder was copied while its server ran, and may be torn")
            else:
                self._is_known_folder = await in_thread(live_copy.is_known, self._data_folder)
                await in_thread(live_copy.set_mark, self._data_folder)

    async def wait(self) -> None:
        """Wait a while for `run` to look at every repository. If it takes longer, it logs when it has.

        A start must not get slower as repositories are added. So with a full page of them, it waits only
        in a folder that may be a copy, or in which the last server found damage before it stopped.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.compactor.start_check_wait_seconds):
                await self._may_start.wait()
        self._has_outlasted_start = not self.has_seen_all.is_set()

    async def close(self) -> None:
        """Mark the data folder as stopped, unless the next start or a restore must still doubt it."""
        if not self._data_folder or self.is_copy or self._log_damage:
            return
        is_checked = self.has_seen_all.is_set() and not self._unchecked
        if self._may_be_copy and (self._problems or not is_checked):
            await self._runtime.threads.run(live_copy.mark_as_doubtful, self._data_folder)
        else:
            may_be_damaged = bool(self._problems) or not (is_checked or self._is_known_folder)
            await self._runtime.threads.run(live_copy.clear_mark, self._data_folder, may_be_damaged)

    async def run(self) -> None:
        """Run until every repository is found whole."""
        rest_seconds_min = self._runtime.limits.compactor.start_check_again_seconds
        while not await self._check_log():
            await asyncio.sleep(rest_seconds_min)
        self.has_checked_log.set()
        if self._log_damage:  # Then its list of repositories cannot be trusted either.
            self.has_seen_all.set()
            self._may_start.set()
            return
        while not await self._check_all_names():
            await asyncio.sleep(rest_seconds_min)
        await self._settle_live_copy()
        self.has_seen_all.set()
        self._may_start.set()
        if self._has_outlasted_start:
            counts = {"whole": len(self._names) - len(self._pending()), "not_whole": len(self._problems)}
            log.info("the repositories have been checked", extra=counts)

        loop = asyncio.get_running_loop()
        round_seconds = 0.0
        while self._pending():
            await asyncio.sleep(max(rest_seconds_min, _REST_FACTOR * round_seconds))
            start_seconds = loop.time()
            for repository_id in self._pending():
                await self._check(repository_id, unless_deleted=True)
            await self._settle_live_copy()
            round_seconds = loop.time() - start_seconds
        self._names.clear()

    async def _check_log(self) -> bool:
        """Check a log whose files may be from different moments. Returns False if it could not be read."""
        # A copy during which its server stopped has no mark of a running one.
        is_in_doubt = self._may_be_copy or not self._is_known_folder
        if not (is_in_doubt and self._data_folder and isinstance(self._log_store, SqliteLog)):
            return True
        try:
            self._log_damage = await self._log_store.find_damage()
        except RavennaError:  # The node's watch on its stores reports that.
            return False
        if self._log_damage:
            log.error("the log in the data folder is damaged", extra={"cause": self._log_damage})
            await self._runtime.threads.run(live_copy.mark_as_doubtful, self._data_folder)
        return True

    def _pending(self) -> list[str]:
        return sorted(self._unchecked | self._problems.keys())

    async def _check_all_names(self) -> bool:
        """Check the repositories that have not been yet. Returns False if the catalog could not be read."""
        try:
            for _ in range(2):  # One scan can miss a repository that is renamed meanwhile.
                after = ""
                while rows := await catalog.list_names(self._log_store, "", after, _PAGE_NAMES):
                    if len(rows) == _PAGE_NAMES and self._is_known_folder:
                        self._may_start.set()
                    for name, repository_id in rows:
                        if repository_id not in self._names:
                            self._names[repository_id] = name
                            await self._check(repository_id)
                            await self._settle_live_copy(has_seen_all=False)
                    after = rows[-1][0]
        except DataLoss as damage:
            log.error("the repositories cannot be listed", extra={"cause": str(damage)})
            return False
        except RavennaError:  # The node's watch on its stores reports that.
            return False
        return True

    async def _check(self, repository_id: str, unless_deleted: bool = False) -> None:
        """Check one repository, and note the result. No failure may keep the others from their turn."""
        name = self._names[repository_id]
        try:
            problem = None
            if not (unless_deleted and await self._is_deleted(repository_id)):
                problem = await find_problem(
                    repository_id, self._log_store, self._blobs, self._runtime, self._reads_lfs_records
                )
        except Exception as error:
            if repository_id not in self._unchecked:
                cause = error_for_user(error, "the check of a repository failed", repository=name)
                log.warning(
                    "a repository will be checked later", extra={"repository": name, "cause": str(cause)}
                )
            self._unchecked.add(repository_id)
            return
        self._unchecked.discard(repository_id)
        if problem:
            if repository_id not in self._problems:
                fields = {"repository": name, "cause": problem.text, "advice": _SEE_DOCS}
                log.error("a repository is not whole", extra=fields)
            self._problems[repository_id] = problem
        else:
            self._problems.pop(repository_id, None)
        self._runtime.metrics.incomplete_repositories.set(len(self._problems))

    async def _is_deleted(self, repository_id: str) -> bool:
        """Whether no name leads to a repository any more. Its log cannot tell, since that may not load."""
        if await catalog.resolve(self._log_store, self._names[repository_id]) == repository_id:
            return False
        after = ""
        while rows := await catalog.list_names(self._log_store, "", after, _PAGE_NAMES):
            for name, listed_id in rows:
                if listed_id == repository_id:
                    self._names[repository_id] = name
                    return False
            after = rows[-1][0]
        return True

    async def _settle_live_copy(self, has_seen_all: bool = True) -> None:
        """Stop treating the folder as a copy once it is whole, or the operator has removed its mark."""
        if not (self.is_copy and self._data_folder):
            return
        in_thread = self._runtime.threads.run
        is_whole = has_seen_all and not self._pending()
        if is_whole or not await in_thread(live_copy.may_be_copy, self._data_folder):
            await in_thread(live_copy.set_mark, self._data_folder)
            self.is_copy = False
