"""The internal Screening service, with which a frontend asks what its caller may see."""

from ravenna.access import Caller
from ravenna.concurrency.flow import READS, Flow
from ravenna.errors import FailedPrecondition
from ravenna.git.lfs import Pointer
from ravenna.proto import internal_pb2 as wire
from ravenna.replica.graph.visibility import VisibilityPolicy
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.registry import Registry

SERVICE = wire.DESCRIPTOR.services_by_name["Screening"]


class ScreeningService:
    """Tells a frontend which refs, objects and LFS objects it must hide from its caller.

    Frontends serve events and LFS objects themselves, but only a replica knows what the refs reach.
    """

    def __init__(self, registry: Registry, policy: VisibilityPolicy, admission: Admission) -> None:
        self._registry = registry
        self._policy = policy
        self._admission = admission

    async def find_hidden(self, caller: Caller, request: wire.FindHiddenRequest) -> wire.Hidden:
        """Return those of the request's refs, objects and LFS objects that the caller may not see."""
        with await self._admission.enter(Flow((request.name, READS), caller.quota_key)):
            repository = await self._registry.get(caller, request.name)
            if repository.id != request.repository_id:
                raise FailedPrecondition(f"the name {request.name} has passed to another repository")
            visibility = self._policy.for_caller(caller, repository)
            oids = set(request.oids)
            pointers = [Pointer(oid, size_bytes) for oid, size_bytes in request.lfs_sizes.items()]

            hidden_refs = [name for name in request.refs if not visibility.shows_ref(name)]
            hidden_oids = oids - await visibility.readable(oids)
            hidden_pointers = await visibility.hidden_lfs_objects(pointers)
            return wire.Hidden(
                refs=hidden_refs, oids=hidden_oids, lfs_oids=[pointer.oid for pointer in hidden_pointers]
            )
