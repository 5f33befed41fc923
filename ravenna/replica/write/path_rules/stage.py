"""The pipeline's stage for a token with path rules: refuse each update that changes another path."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.errors import DENIED, LimitExceeded, PermissionDenied, disk_errors
from ravenna.git.hashes import COMMIT
from ravenna.git.receive import Command
from ravenna.git.refnames import BRANCHES, CANDIDATES, TAGS, matches
from ravenna.packs.read.local import PACK, LocalPack, PackSet
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.deleted_refs import is_bound
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.authorize import Updates
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.path_rules.moves import MoveCheck
from ravenna.replica.write.path_rules.pushed_file import GraphWithFile
from ravenna.replica.write.request import origin_of
from ravenna.runtime import Runtime

_REPLACEMENTS = b"refs/replace/"  # Git shows what such a ref points to in place of any other object.


class _Move(NamedTuple):
    """One update, with its tags peeled, and with what the state says of its ref."""

    name: bytes
    old: bytes
    new: bytes
    is_shared: bool  # as `moves.py` has the word
    is_own: bool  # The token has created the ref, or was given it with --ref.


async def check_updates(
    caller: Caller,
    updates: Updates,
    peeled: Mapping[bytes, bytes],
    pack: CheckedPack,
    repository: Repository,
    runtime: Runtime,
) -> Updates:
    """Return the updates, less those that the caller's path rules forbid. They must be connected.

    Ref-CAS makes an update only if its ref is still at the old tip, so the verdict cannot go stale.
    """
    assert caller.path_rules
    refusals: dict[bytes, str] = {}
    first_error_type: type[PermissionDenied | LimitExceeded] | None = None
    with disk_errors("read its cache"), _objects_with(pack, repository, runtime) as objects:
        check = MoveCheck(caller.path_rules, caller.name, objects, runtime.limits)
        origin = origin_of(caller, (), runtime.now_ms())
        upstreams_max = runtime.limits.access.path_check_upstreams_max
        if any(not command.old for command in updates.allowed):
            await repository.refresh()  # for `check_creation`
        for command in updates.allowed:
            if command.old == command.new:
                continue
            move = _describe(command, peeled, caller, repository.state)
            try:
                await _check_is_of_commits(move, caller, objects)
                await _check_move(move, check, repository, upstreams_max)
                if not move.old:
                    await check_creation(
                        move.name, move.new, origin, check, objects, repository, upstreams_max
                    )
            except (PermissionDenied, LimitExceeded) as error:
                refusals[command.name] = str(error)
                first_error_type = first_error_type or type(error)
    return updates.refuse(refusals, first_error_type or PermissionDenied)


async def check_creation(
    name: bytes,
    new: bytes,
    origin: pb.Origin,
    check: MoveCheck,
    objects: ObjectGraph,
    repository: Repository,
    upstreams_max: int,
) -> None:
    """Raise if a new ref replaces another's deleted one, and the token could not have moved that so.

    Ref-CAS checks only that the ref is absent, which says nothing of its past. So refresh the state first.
    """
    state = repository.state
    old = state.deleted_refs.tip_for(name, origin)
    current = state.refs.targets.get(name)
    if current and is_bound(origin, state.refs.creators.get(name, "")):  # Its deletion may be in flight.
        old = current.peeled or current.oid
    if not old or old == new or await objects.object_type(old) != COMMIT:  # It may have been purged.
        return
    move = _Move(
        name, old, new, is_shared=name == state.header.head or _is_relied_on(name, state), is_own=False
    )
    try:
        await _check_move(move, check, repository, upstreams_max)
    except PermissionDenied as refusal:
        raise PermissionDenied(
            f"{refusal}; this ref was at {old.hex()[:12]}, so start from there or choose another name"
        ) from None


@contextmanager
def _objects_with(pack: CheckedPack, repository: Repository, runtime: Runtime) -> Iterator[ObjectGraph]:
    """Provide the repository's objects together with those of the write."""
    if pack.file:
        local = LocalPack("pushed", str(pack.file.parts[PACK]).removesuffix(PACK))
        with PackSet([local], repository.format) as pack_set:
            yield GraphWithFile(repository, runtime, local, pack_set)
    else:
        objects = ObjectGraph(repository, runtime)
        objects.add_pushed(pack.objects, pack.entries)
        yield objects


def _describe(command: Command, peeled: Mapping[bytes, bytes], caller: Caller, state: State) -> _Move:
    name, old, new = command
    current = state.refs.targets.get(name)
    if current and current.oid == old and current.peeled:
        old = current.peeled
    is_creator = state.refs.creators.get(name) == caller.id
    is_shared = bool(old) and (name == state.header.head or (_is_relied_on(name, state) and not is_creator))
    return _Move(name, old, peeled.get(new, new), is_shared, is_own=is_creator or bool(caller.refs))


def _is_relied_on(name: bytes, state: State) -> bool:
    """Whether a ref is a tag, or is protected."""
    return name.startswith(TAGS) or any(matches(rule.pattern, name) for rule in _protections(state))


async def _check_is_of_commits(move: _Move, caller: Caller, objects: ObjectGraph) -> None:
    """Raise for a ref whose content has no paths to check, or that stands for other content."""
    if move.name.startswith(BRANCHES):  # The connect stage has seen to it.
        return
    start = f"{DENIED}: token {caller.name} has path rules, so it may"
    if move.name.startswith(_REPLACEMENTS):
        raise PermissionDenied(f"{start} not replace objects")
    for oid in filter(None, (move.old, move.new)):
        if await objects.object_type(oid) != COMMIT:
            raise PermissionDenied(f"{start} update only refs that lead to commits")


async def _check_move(move: _Move, check: MoveCheck, repository: Repository, upstreams_max: int) -> None:
    """Raise unless a shared ref keeps to the token's paths, or a work branch does so on some upstream."""
    if move.is_shared:
        await check.check_shared(move.old, move.new)
        return
    state = repository.state
    try:
        await check.check_work_branch(move.old, move.new, state.refs.oid(state.header.head), move.is_own)
    except PermissionDenied:
        # The work may be for a release branch. If not, the refusal by the default branch is the one to show.
        for upstream in list(islice(_other_upstreams(repository.state, move.name), upstreams_max)):
            with suppress(PermissionDenied, LimitExceeded):
                await check.check_work_branch(move.old, move.new, upstream, move.is_own)
                return
        raise


def _protections(state: State) -> list[pb.RefRule]:
    """Return the rules that protect refs, and not those that only expire them."""
    rules = state.header.settings.rules
    return [rule for rule in rules if rule.deny_force or rule.deny_delete or rule.land_only]


def _other_upstreams(state: State, name: bytes) -> Iterator[bytes]:
    """Yield the tips of the protected branches that a ref may follow, beside the default branch.

    Branches that the same rule protects, as one for `agent/*` does, are its peers and not its upstreams.
    """
    for rule in _protections(state):
        if matches(rule.pattern, name) or not rule.pattern.startswith(BRANCHES):
            continue
        is_prefix = rule.pattern.endswith(b"*")
        for branch in state.refs.under(rule.pattern[:-1]) if is_prefix else [rule.pattern]:
            tip = state.refs.oid(branch)
            if tip and branch != state.header.head and not branch.startswith(CANDIDATES):
                yield tip
