"""The calls of the Repositories service that describe and list repositories."""

from ravenna.access import Caller
from ravenna.proto import api_pb2 as api
from ravenna.proto.pages import page_size
from ravenna.refcas import catalog, names
from ravenna.replica.api.repositories.calls import RepositoryCalls, describe_repository
from ravenna.runtime import time_text


class ListCalls(RepositoryCalls):
    """The part of the Repositories service that only reads."""

    async def get_repository(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Repository:
        """Describe a repository, and say whether the caller reads it only because it is public."""
        repository = await self._registry.get(caller, request.name)
        described = describe_repository(repository.state)
        described.outsider = not caller.covers_repository(repository.state.header)
        if described.outsider:  # With the id of a short secret, one could test guesses at it.
            described.ClearField("bans")
        return described

    async def get_rates(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Rates:
        """Give a repository's pushes and packs in each of its last seconds."""
        state = (await self._registry.get(caller, request.name)).state
        samples = state.rates.series(state.header.created_ms, self._runtime.now_ms(), len(state.packs))
        return api.Rates(
            version=state.version,
            time=time_text(samples[-1].second * 1000),
            pushes=[sample.pushes for sample in samples],
            packs=[sample.packs for sample in samples],
        )

    async def list_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        """List a page of the caller's repositories, in order of name. The page token is the last name."""
        size = page_size(request, self._limits)
        wanted = request.contains.lower()
        # The catalog has no index for parts of names, so a search reads on until its page is full.
        batch_size = self._limits.api.page_size_max if wanted else size
        response = api.ListRepositoriesResponse()
        after = request.page_token
        for _ in range(max(self._limits.api.searched_names_max // batch_size, 1)):
            rows = await self._names_after(caller, request.prefix, after, batch_size)
            for name, id in rows:
                if wanted in name.lower():
                    if len(response.repositories) == size:
                        response.next_page_token = after
                        return response
                    response.repositories.add(name=name, id=id)
                after = name
            if len(rows) <= batch_size:
                return response
        response.next_page_token = after
        return response

    async def _names_after(self, caller: Caller, prefix: str, after: str, size: int) -> list[tuple[str, str]]:
        """Return the caller's next names, with their ids. There are more than `size` unless that is all."""
        rows: list[tuple[str, str]] = []
        exact_names = await names.read_many(self._refcas, caller.generations)
        for pattern in _disjoint_patterns(caller):
            status = exact_names.get(pattern)
            if status:
                # The token names one repository, and may be for an earlier holder of that name.
                is_asked_for = pattern.startswith(prefix) and pattern > after
                if is_asked_for and status.stored_holder and caller.covers_holder_of(status):
                    rows.append((pattern, status.holder.repository_id))
                continue
            token_prefix = pattern.removesuffix("*")
            overlaps = token_prefix.startswith(prefix) or prefix.startswith(token_prefix)
            if overlaps and len(rows) <= size:
                narrower_prefix = max(token_prefix, prefix, key=len)
                count = size + 1 - len(rows)
                rows += await self._refcas.list_names(narrower_prefix, after, count)
        # Past that count, the exact names were kept and the patterns were not, so there would be gaps.
        return rows[: size + 1]

    async def list_deleted_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        """List a page of the deleted repositories that have not been destroyed yet."""
        size = page_size(request, self._limits)
        rows = await catalog.list_deleted(self._refcas, request.prefix, request.page_token, size + 1)
        return api.ListRepositoriesResponse(
            repositories=[
                api.RepositorySummary(name=name, id=id, delete_time=time_text(time_ms))
                for name, time_ms, id in rows[:size]
                if request.contains.lower() in name.lower()
            ],
            next_page_token=rows[size - 1].key if len(rows) > size else "",
        )


def _disjoint_patterns(caller: Caller) -> list[str]:
    """Return the caller's patterns of repositories, sorted, less any name that its `OWNER/*` covers."""
    scope = caller.repositories
    if "*" in scope:
        return ["*"]
    patterns = []
    for pattern in scope:
        owner, _, _ = pattern.partition("/")
        if pattern.endswith("*") or f"{owner}/*" not in scope:
            patterns.append(pattern)
    return sorted(patterns)
