"""The Checks service of the public API: set and list the statuses of commits."""

from urllib.parse import urlsplit

from ravenna.access import Caller
from ravenna.errors import Aborted, FailedPrecondition, InvalidArgument, LimitExceeded, Unavailable, show
from ravenna.limits import Limits
from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.status_text import STATE_NAMES, describe_status
from ravenna.replica.graph.snapshot import SnapshotLoader
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import origin_of
from ravenna.runtime import Runtime
from ravenna.units import size_text

_STATES = {name: state for state, name in STATE_NAMES.items()}


class ChecksService:
    """Implements the Checks service of `checks.proto`, with one method for each call."""

    def __init__(
        self, snapshots: SnapshotLoader, merge_queues: MergeQueues, refcas: RefCas, runtime: Runtime
    ) -> None:
        self._snapshots = snapshots
        self._merge_queues = merge_queues
        self._refcas = refcas
        self._runtime = runtime
        self._limits = runtime.limits

    async def set_status(self, caller: Caller, request: api.SetStatusRequest) -> api.Status:
        """Record what a check says of a commit, and let the merge queues act on it."""
        status = parse_status(request, self._limits)
        for _ in range(self._limits.refcas.fence_retries_max):
            async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
                [status.commit] = await snapshot.resolve_commits(request.revision)
                transaction = pb.Transaction(status=status)
                if request.HasField("expected_version"):
                    transaction.expected_status.CopyFrom(
                        pb.StatusVersion(
                            commit=status.commit, check=status.check, version=request.expected_version
                        )
                    )
                outcome = await self._commit(caller, snapshot.repository, transaction)
                if outcome.refusal not in (pb.Outcome.FENCED, pb.Outcome.DELETED):
                    _raise_refusal(outcome)
                    self._merge_queues.wake(snapshot.repository)
                    status.MergeFrom(
                        pb.Status(actor=caller.name, time_ms=self._runtime.now_ms(), version=outcome.version)
                    )
                    return describe_status(status)
        raise Unavailable("the repository keeps changing; try again")

    async def list_statuses(self, caller: Caller, request: api.ListStatusesRequest) -> api.Statuses:
        """Return the latest status of each check that has reported on a commit."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            [commit] = await snapshot.resolve_commits(request.revision)
            statuses = snapshot.state.statuses.of(commit).values()
            described = [describe_status(status) for status in sorted(statuses, key=lambda one: -one.version)]
            if snapshot.visibility.is_outsider:  # What a check prints may give away more than the code does.
                for status in described:
                    status.ClearField("output")
            return api.Statuses(version=snapshot.state.version, commit=commit.hex(), statuses=described)

    async def _commit(
        self, caller: Caller, repository: Repository, transaction: pb.Transaction
    ) -> pb.Outcome:
        commit = change_commit(repository.state, transaction, caller.name, self._runtime)
        commit.origins[0].CopyFrom(origin_of(caller, (), self._runtime.now_ms()))
        verdict = await until_definite(lambda: self._refcas.commit(repository.id, commit), self._limits)
        repository.mark_stale()
        return verdict.outcomes[0]


def parse_check_name(text: str, limits: Limits) -> str:
    """Return the name of a check without the blanks around it. Raises `InvalidArgument`."""
    name = text.strip()
    bytes_max = limits.queue.check_name_bytes_max
    if not name or not name.isprintable() or len(name.encode()) > bytes_max:
        raise InvalidArgument(f"bad check '{show(text.encode())}': give one line of up to {bytes_max} bytes")
    return name


def parse_status(request: api.SetStatusRequest, limits: Limits) -> pb.Status:
    """Return the status that a request sets, but for its commit. Raises if it is not fit to be stored."""
    if not request.revision:
        raise InvalidArgument("give the commit that the status is about")
    state = _STATES.get(request.state.strip().lower())
    if state is None:
        raise InvalidArgument(f"bad state '{show(request.state.encode())}': give one of {', '.join(_STATES)}")
    bytes_max = limits.queue.status_text_bytes_max
    if max(len(request.description.encode()), len(request.link.encode())) > bytes_max:
        raise LimitExceeded(f"the description or the link is over the limit of {size_text(bytes_max)}")
    # Both are shown in terminals and pages.
    description = "".join(c if c.isprintable() else " " for c in request.description).strip()
    link = request.link.strip()
    if link and not _is_web_link(link):
        raise InvalidArgument(f"bad link '{show(link.encode())}': give an http or https URL")
    output = request.output.encode()[-limits.queue.status_output_bytes_max :].decode(errors="ignore")
    return pb.Status(
        check=parse_check_name(request.check, limits),
        state=state,
        description=description,
        link=link,
        output=output,
    )


def _is_web_link(link: str) -> bool:
    try:
        return link.isprintable() and urlsplit(link).scheme in ("http", "https")
    except ValueError:
        return False


def _raise_refusal(outcome: pb.Outcome) -> None:
    if outcome.refusal == pb.Outcome.MOVED:
        raise Aborted(f"conflict: {outcome.reason}")
    if outcome.refusal == pb.Outcome.UNAVAILABLE:
        raise Unavailable(outcome.reason)
    if outcome.refusal:
        raise FailedPrecondition(outcome.reason)
