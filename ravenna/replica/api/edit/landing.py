"""The Land call: land commits that are stored already, or say what that would do."""

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, RavennaError, show
from ravenna.git import refnames
from ravenna.git.receive import SQUASH, Command
from ravenna.proto import changes_pb2 as api
from ravenna.refcas.gates import RESERVED, is_reserved
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.calls import ChangeCalls, Writer, describe
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.land.lander import Landing, earlier_result
from ravenna.replica.land.result import CONFLICT, QUEUED, LandingResult
from ravenna.replica.write import idempotency, quotas
from ravenna.replica.write.authorize import authorize
from ravenna.replica.write.request import Provenance, WriteRequest


class LandCall(ChangeCalls):
    """The part of the Changes service that lands stored commits."""

    async def land(self, caller: Caller, request: api.LandRequest) -> api.CommitResult:
        """Land commits that are stored already, such as those of an agent's own branch."""
        if not request.revision:
            raise InvalidArgument("give the revision that is to land")
        if request.squash and SQUASH.decode() not in request.push_options:
            request.push_options.append(SQUASH.decode())  # From here on it is as if git had asked.
        is_squash = SQUASH.decode() in request.push_options
        if request.message and not is_squash:
            raise InvalidArgument("only a squash takes a message, since other commits keep their own")
        message = validation.message_of(request, self._limits) if request.message else b""

        squash_part = SQUASH + message if is_squash else b""
        wording = request.revision.encode() + b"\0" + squash_part

        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_may_write(caller, refnames.landing_ref(branch))
            try:
                [source] = await snapshot.resolve(request.revision)
            except NotFound:
                # The caller's branch may have been deleted since the try that this one repeats.
                key = self._writer(caller, request, key_scope=branch, digest=b"").provenance.key
                first_try = idempotency.find_first_try_by_wording(snapshot.state, key, wording)
                if not first_try:
                    raise
                head = b""
                result = LandingResult.repeat_of(first_try)
            else:
                head = await snapshot.commit_of(source)
                # The key is bound to the commit. Its name may have moved on to work that has not landed.
                writer = self._writer(caller, request, key_scope=branch, digest=head + squash_part)
                provenance = idempotency.with_wording(writer.provenance, wording)
                deletion = Command(source.ref, head, b"")
                if request.delete_source:
                    _check_deletion(writer, snapshot, request.revision, deletion, branch)
                landing = Landing(head, None, provenance, request.name, squash_message=message)
                result = await self._land_or_try(caller, snapshot, branch, landing, request.dry_run)

        described = describe(result) if request.dry_run else await self._final_result(caller, request, result)
        described.dry_run = request.dry_run
        described.source_commit = head.hex()
        if request.delete_source and not request.dry_run and described.outcome not in (CONFLICT, QUEUED):
            described.source_deleted = not head or await self._delete_source(writer, deletion)
        return described

    async def _land_or_try(
        self, caller: Caller, snapshot: Snapshot, branch: bytes, landing: Landing, is_dry_run: bool
    ) -> LandingResult:
        repository = snapshot.repository
        first_try = idempotency.find_first_try(snapshot.state, landing.provenance)
        if first_try:
            return LandingResult.repeat_of(first_try)
        if not is_dry_run:
            idempotency.check_room(snapshot.state, landing.provenance, self._limits)
            quotas.count_push(caller, repository)
            return await self._queues.land(repository, branch, landing)

        state = snapshot.state
        version = state.version
        tip = state.refs.oid(branch)
        earlier_result(landing, state, branch, tip)  # It raises if the branch is missing.
        if is_reserved(state.header.settings.rules, branch):
            raise FailedPrecondition(RESERVED)
        origin = landing.provenance.origin
        result = await self._explainer.try_landing(
            repository, branch, lambda lander: lander.land(tip, landing.head, origin, landing.squash_message)
        )
        if isinstance(landing.head, bytes):
            self._explainer.shown.note(repository.id, caller.id, landing.head, result)
        # The commits that it would make do not exist, so their ids would only mislead.
        return result._replace(commit=b"" if result.outcome == CONFLICT else tip, version=version)

    async def _delete_source(self, writer: Writer, deletion: Command) -> bool:
        """Delete a branch that has landed, unless it has moved. Tells whether it was deleted."""
        writer = writer._replace(provenance=Provenance(writer.provenance.origin))  # The landing has the key.
        try:
            async with self._snapshots.enter(writer.caller, writer.repository_name, writes=True) as snapshot:
                await self._write(writer, snapshot.repository, [deletion], pack=None)
        except RavennaError:  # The landing stands, and the caller must not take it to have failed.
            return False
        return True


def _check_deletion(
    writer: Writer, snapshot: Snapshot, revision: str, deletion: Command, target: bytes
) -> None:
    """Raise, before anything lands, unless the revision is a branch that the caller could then delete."""
    state = snapshot.state
    ref = deletion.name
    if not ref.startswith(refnames.BRANCHES) or any(sign in revision for sign in "~^"):
        raise InvalidArgument(f"'{show(revision.encode())}' is not a branch, so it cannot be deleted")
    if ref in (target, state.header.head):
        raise InvalidArgument(f"{show(ref)} is the default branch or the one to land on, and is not deleted")
    validation.check_commands(writer.caller, [deletion])
    request = WriteRequest(
        writer.caller,
        writer.repository_name,
        snapshot.repository.format,
        [deletion],
        True,
        None,
        writer.provenance,
    )
    authorize(request, state).raise_refusal()
