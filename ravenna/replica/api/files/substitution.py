"""Fill in the placeholders of `export-subst` in the files of one archive. C git expands each format."""

import os
import re
from collections.abc import Callable
from contextlib import aclosing

from ravenna.errors import DeadlineExceeded, LimitExceeded
from ravenna.git import export_subst
from ravenna.git.process import Git, TimeBudget
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import size_text

# For `%G?` and its kin, git would run gpg on a signature that anyone may have written. Settings cannot stop
# that, since `rev-list` of git 2.39 reads none for gpg. So it finds no program, except for its own commands.
_ENVIRONMENT = {"PATH": os.devnull}
_ENCODING = re.compile(rb"^encoding ([\w.:-]{1,64})$", re.MULTILINE)


class Substitution:
    """The placeholders of one archive. Give it the files in the archive's order.

    Each format is expanded once, so a second pass over the files runs no git, and gets the same results.
    """

    def __init__(
        self,
        commit: bytes,
        repository: Repository,
        git: Git,
        runtime: Runtime,
        on_volatile: Callable[[], None],
    ) -> None:
        """`on_volatile` is called before any format is expanded that tells of refs or of the time."""
        self.is_volatile = False  # whether there has been such a format
        self._commit = commit
        self._repository = repository
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits.files
        self._on_volatile = on_volatile
        self._time = TimeBudget(runtime.limits.api.query_seconds)
        self._expansions: dict[bytes, bytes] = {}  # by format
        self._expanded_bytes = 0
        self._may_describe = True

    def rewind(self) -> None:
        """Get ready to be given the archive's first file again."""
        self._may_describe = True

    async def apply(self, content: bytes) -> bytes:
        """Return a file with its placeholders filled in. Raises `LimitExceeded`."""
        if export_subst.MARKER not in content:
            return content
        template = await self._runtime.threads.run(export_subst.parse_template, content, self._may_describe)
        self._may_describe = template.may_describe
        expansions = [await self._expand(format) for format in template.formats]
        if sum(map(len, expansions)) > self._limits.converted_file_bytes_max:
            limit = size_text(self._limits.converted_file_bytes_max)
            raise LimitExceeded(f"the placeholders of a file expand to over the limit of {limit}")
        return await self._runtime.threads.run(template.fill, expansions)

    async def _expand(self, format: bytes) -> bytes:
        if not export_subst.has_fields(format):
            return format
        if format not in self._expansions:
            limit = self._limits.placeholders_max
            if len(self._expansions) == limit:
                raise LimitExceeded(
                    f"an archive is limited to {limit} different placeholders of export-subst"
                )
            try:
                self._expansions[format] = await self._run_git(format)
            except DeadlineExceeded:
                seconds = self._runtime.limits.api.query_seconds
                raise LimitExceeded(
                    f"the placeholders take over the limit of {seconds:g} s to expand"
                ) from None
        return self._expansions[format]

    async def _run_git(self, format: bytes) -> bytes:
        commit_content = await ObjectGraph(self._repository, self._runtime).read(self._commit)
        export_subst.check_cost(format, len(commit_content))
        views = self._repository.views
        if export_subst.is_volatile(format):
            self.is_volatile = True
            self._on_volatile()
            views = self._repository.full_views

        arguments = _git_arguments(format, self._commit, commit_content)
        output = b""
        async with (
            views.open_traced() as (view, trace),
            aclosing(
                self._git.stream(
                    arguments, view, env=_ENVIRONMENT | trace.environment(arguments), time=self._time
                )
            ) as chunks,
        ):
            async for chunk in chunks:
                output += chunk
                self._expanded_bytes += len(chunk)
                if self._expanded_bytes > self._limits.expansions_bytes_max:
                    limit = size_text(self._limits.expansions_bytes_max)
                    raise LimitExceeded(f"the placeholders expand to over the limit of {limit}")
        return output.removesuffix(b"\n")


def _git_arguments(format: bytes, commit: bytes, commit_content: bytes) -> list[str]:
    """The command that prints what `git archive` would put in, in a checkout of the commit, and a newline."""
    arguments = ["-c", f"mailmap.blob={commit.hex()}:.mailmap"]
    arguments += ["rev-list", "--no-commit-header", "-1", f"--format=tformat:{os.fsdecode(format)}"]
    header, _, _ = commit_content.partition(b"\n\n")
    encoding = _ENCODING.search(header)
    if encoding:  # Unlike a log, an archive has names and messages in the commit's own encoding.
        arguments.append(f"--encoding={encoding[1].decode()}")
    return [*arguments, commit.hex(), "--"]
