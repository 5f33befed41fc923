"""Fork a repository: copy the packs of one manifest, and the LFS objects, under a new id. Then create a log
that lists the packs."""

from functools import partial
from pathlib import Path

from ravenna.errors import NotFound
from ravenna.git.lfs import Pointer
from ravenna.git.refnames import OWN
from ravenna.packs.lfs import LfsObjects
from ravenna.packs.stored import PARTS, NewPack, following_manifest
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached
from ravenna.refcas.interface import until_definite
from ravenna.refcas.state import State
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository
from ravenna.replica.write.commit import schedule_sweep_of_creation
from ravenna.runtime import each

_COPIES_AT_ONCE = 4


def needed_packs(state: State) -> list[pb.Pack]:
    """Closed, like all that is listed, since a merge's outputs hold all that its inputs do, with no higher
    rank. Condemned packs count: until a collection ends, the others may link to them, or be deltas on them.
    The largest come first, as they last longest."""
    merged = {name for merge in state.header.merges for name in merge.inputs}
    return sorted(
        (pack for pack in state.packs.values() if pack.name not in merged), key=lambda p: -p.pack_bytes
    )


class Fork:
    def __init__(self, source: Repository, name: str, origin: pb.Origin, parts: Parts) -> None:
        self.id = parts.runtime.new_id()
        self.done = self.total = 0  # in packs and LFS objects
        self._source = source
        self._name = name
        self._origin = origin
        self._parts = parts
        self._copies: dict[str, pb.Pack] = {}  # by the source's names

    async def run(self) -> pb.Outcome:
        """Copies that no log comes to list are swept, as for any creation that fails."""
        parts, runtime = self._parts, self._parts.runtime
        await schedule_sweep_of_creation(self.id, parts.refcas, runtime)
        state = await self._copy_one_version()
        header, listed = state.header, {pack.name for pack in needed_packs(state)}
        for name in self._copies.keys() - listed:
            await parts.store.abandon(self.id, self._copies.pop(name))
        await self._copy_lfs_objects()
        create = pb.Create(
            name=self._name,
            object_format=header.object_format,
            head=header.head if header.head_chosen else b"",
        )
        creation = pb.Commit(
            id=bytes.fromhex(runtime.new_id()),
            origins=[self._origin],
            transactions=[pb.Transaction(create=create)],
        )
        first = await runtime.threads.run(self._first_commit, state, creation.id[::-1])
        verdict = await until_definite(partial(parts.refcas.create, self.id, creation, first), runtime.limits)
        return verdict.outcomes[0]

    async def _copy_one_version(self) -> State:
        """If a pack is swept meanwhile, it goes on with a newer manifest, and keeps the copies that that
        lists."""

        async def copy() -> State:
            if (state := self._source.state.copy()).header.deleted_ms:
                raise NotFound(f"repository {state.header.name} has been deleted")
            missing = [pack for pack in needed_packs(state) if pack.name not in self._copies]
            self.total = self.done + len(missing)
            await each(missing, self._copy, _COPIES_AT_ONCE)
            return state

        return await following_manifest(self._source, self._parts.runtime, copy)

    async def _copy_lfs_objects(self) -> None:
        """Those of the version that has been copied were uploaded before it."""
        blobs, runtime = self._parts.store.blobs, self._parts.runtime
        source, target = LfsObjects(self._source.id, blobs, runtime), LfsObjects(self.id, blobs, runtime)
        pointers = [pointer async for pointer in source.list()]
        self.total += len(pointers)

        async def copy(pointer: Pointer) -> None:
            await target.put(pointer, source.read(pointer))
            await target.check(pointer)
            self.done += 1

        try:
            await each(pointers, copy, _COPIES_AT_ONCE)
        finally:
            await self._source.refresh()
            if (header := self._source.state.header).purged:  # Then the listing may have been short, too.
                raise NotFound(f"repository {header.name} has been deleted")

    async def _copy(self, pack: pb.Pack) -> None:
        description = detached(pack)
        for field in "name", "status", "created_ms":
            description.ClearField(field)
        async with self._parts.cache.pinned(self._source.id, [pack], PARTS) as [local]:
            parts: dict[str, bytes | Path] = {
                part: local.in_memory[part] if local.in_memory else Path(local.stem + part) for part in PARTS
            }
            copy = await self._parts.store.upload(self.id, 0, NewPack(description, parts))
        await self._parts.store.check(self.id, copy)  # The source may soon be gone.
        self._copies[pack.name], self.done = copy, self.done + 1

    def _first_commit(self, state: State, id: bytes) -> pb.Commit:
        refs = state.refs.targets.items()
        updates = [
            pb.RefUpdate(name=name, new=ref.oid, peeled=ref.peeled)
            for name, ref in refs
            if not name.startswith(OWN)
        ]
        return pb.Commit(
            id=id,
            settings_version=1,
            packs=self._copies.values(),
            origins=[self._origin],
            transactions=[pb.Transaction(updates=updates)],
        )
