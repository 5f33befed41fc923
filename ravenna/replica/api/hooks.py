"""The Hooks service of the public API. `replica/hooks/` does the delivering."""

from ravenna.access import Caller, rights
from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, NotFound
from ravenna.git import refnames, refpatterns
from ravenna.proto import hooks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.replica.hooks import addresses, payloads
from ravenna.replica.hooks.dispatcher import HookDispatcher
from ravenna.replica.hooks.receiver import Receiver
from ravenna.replica.hooks.store import HookStore
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime, time_text
from ravenna.urls import parse_server

_ID_DIGITS = 12


class HooksService:
    """Implements the Hooks service of `hooks.proto`, with one method for each call."""

    def __init__(
        self, registry: Registry, store: HookStore, dispatcher: HookDispatcher, runtime: Runtime
    ) -> None:
        self._registry = registry
        self._store = store
        self._dispatcher = dispatcher
        self._runtime = runtime

    async def add_hook(self, caller: Caller, request: api.AddHookRequest) -> api.Hook:
        """Make a hook that starts at the present version. This alone gives its secret."""
        runtime = self._runtime
        addresses.check_url(request.url)
        server_url = parse_server(request.server_url).text
        patterns = refpatterns.parse_filter(request.refs, runtime.limits.access.token_patterns_max)
        if any(pattern.startswith((refnames.INTERNAL, refnames.LANDING)) for pattern in patterns):
            raise InvalidArgument(
                "no hook fires for refs/ravenna/ or refs/land/; name a branch, such as main"
            )
        repository = await self._open(caller, request.name)
        limit = runtime.limits.hooks.hooks_max
        if len(await self._store.list(repository.id)) >= limit:
            raise LimitExceeded(f"{request.name} has the limit of {limit} hooks; remove one first")
        hook = pb.Hook(
            id=runtime.new_id()[:_ID_DIGITS],
            repository_id=repository.id,
            first_name=request.name,
            url=request.url,
            secret=payloads.secret_text(runtime.randomness.randbytes(payloads.SECRET_BYTES)),
            refs=patterns,
            server_url=server_url,
            created_ms=runtime.now_ms(),
            progress=pb.HookProgress(version=repository.state.version),
        )
        await self._store.add(hook)
        described = self._describe(hook, repository)
        described.secret = hook.secret
        return described

    async def list_hooks(self, caller: Caller, request: api.ListHooksRequest) -> api.HookList:
        """Return a repository's hooks, with their progress as it was last saved."""
        repository = await self._open(caller, request.name)
        hooks = await self._store.list(repository.id)
        return api.HookList(hooks=[self._describe(hook, repository) for hook in hooks])

    async def remove_hook(self, caller: Caller, request: api.HookRequest) -> api.Hook:
        """Delete a hook, with whatever it has yet to deliver."""
        repository, hook = await self._find(caller, request)
        await self._store.remove(hook)
        self._dispatcher.cancel(hook.id)
        return self._describe(hook, repository)

    async def test_hook(self, caller: Caller, request: api.HookRequest) -> api.HookTest:
        """Send a ping. If the receiver accepts it, end the hook's pause."""
        repository, hook = await self._find(caller, request)
        ping = payloads.ping(hook, repository.state.header, occasion=self._runtime.new_id())
        receiver = Receiver(hook, self._runtime)
        try:
            response = await receiver.post(ping)
        finally:
            await receiver.close()
        if not response.error:
            await self._store.update(hook, _resume, announce=True)
        return api.HookTest(id=hook.id, status=response.status, error=response.error)

    async def skip_delivery(self, caller: Caller, request: api.HookRequest) -> api.Hook:
        """Have a hook pass the delivery at which it is failing."""
        repository, hook = await self._find(caller, request)

        def skip(stored: pb.Hook) -> None:
            if not stored.progress.failures:
                raise FailedPrecondition(f"hook {hook.id} is not failing, so nothing is skipped")
            # A try that is under way would save its own progress over this. Without its lease it cannot.
            stored.holder = ""
            stored.progress.skips_next = True
            _resume(stored)

        return self._describe(await self._store.update(hook, skip, announce=True) or hook, repository)

    async def _open(self, caller: Caller, name: str) -> Repository:
        return await self._registry.get(caller.with_staleness(0), name, rights.Permission.MANAGE)

    async def _find(self, caller: Caller, request: api.HookRequest) -> tuple[Repository, pb.Hook]:
        repository = await self._open(caller, request.name)
        hooks = [hook for hook in await self._store.list(repository.id) if request.id in ("", hook.id)]
        if len(hooks) > 1:
            raise InvalidArgument(f"{request.name} has {len(hooks)} hooks: give the id of one")
        if not hooks:
            # The id is not repeated, since a URL that was given in its place may hold a secret.
            which = " of that id" if request.id else ""
            raise NotFound(f"{request.name} has no hook{which}")
        return repository, hooks[0]

    def _describe(self, hook: pb.Hook, repository: Repository) -> api.Hook:
        progress = hook.progress
        waited_ms = self._runtime.now_ms() - progress.pending_ms if progress.pending_ms else 0
        return api.Hook(
            id=hook.id,
            url=addresses.redacted(hook.url),
            refs=map(to_text, hook.refs),
            server_url=hook.server_url,
            state=_state(progress),
            version=progress.version,
            lag=max(repository.state.version - progress.version, 0),
            lag_seconds=max(waited_ms // 1000, 0),
            delivered=progress.delivered,
            failures=progress.failures,
            last_error=progress.last_error,
            last_error_time=time_text(progress.last_error_ms) if progress.last_error else "",
            skipped=progress.skipped,
        )


def _resume(hook: pb.Hook) -> None:
    hook.progress.stopped = False
    hook.progress.retry_ms = 0


def _state(progress: pb.HookProgress) -> str:
    if progress.stopped:
        return "stopped"
    return "retrying" if progress.failures else "active"
