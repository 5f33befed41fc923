"""The log store of a cluster, on etcd. Its keys, under ravenna/, with numbers as 20 decimal digits:

    head/LOG            the version
    trim/LOG            the version trimmed through, and then the mark
    record/LOG/VERSION  the record that ends at that version
    untrimmed/LOG       there while the log holds a record
    catalog/KEY         the value

A try whose reply is lost may land at any later time. So the try after it proves the outcome only
if it finds the change made, or finds that the change can never be made.
"""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from ravenna.errors import FailedPrecondition, OutcomeUnknown
from ravenna.limits import MIB
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_client import ROOT, EtcdClient
from ravenna.refcas.etcd_history import History
from ravenna.refcas.logstore import Appended, Head, Swap

_HEAD, _TRIM, _RECORD, _UNTRIMMED, _CATALOG = (
    ROOT + folder for folder in (b"head/", b"trim/", b"record/", b"untrimmed/", b"catalog/")
)
_DIGITS = 20
_LAST = b"\xff"  # No UTF-8 holds it.
_PAGE_RECORDS = 32  # etcd limits an answer by count, and not by size.

_FENCED = "etcd no longer holds this node's installation (it was emptied or restored); restart the node"
_UNPROVEN = "etcd's reply to a write was lost, and it may or may not have happened; look, then try again"


class EtcdLog:
    record_bytes_max = 1 * MIB  # etcd takes 1.5 MiB in a request.

    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        self._history = History(client)
        self._required: bytes | None = None

    def require(self, key: str) -> None:
        """From now on, every call holds only if the catalog has this key."""
        self._required = _CATALOG + key.encode()

    async def compact_history(self) -> None:
        """Keep etcd from filling up, and bring it back if it has. Call it every few seconds."""
        await self._history.compact((await self._read(_get(ROOT))).header.revision)

    async def head(self, log: str) -> Head:
        name = log.encode()
        version, trim = _values(await self._read(_get(_HEAD + name), _get(_TRIM + name)))
        return Head(int(version or 0), _trimmed(trim), (trim or b"")[_DIGITS:])

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> Appended:
        assert version > expected
        name, place = log.encode(), _records(log) + _number(version)
        conditions, changes = _swapping(swaps)
        conditions.append(_holds(_HEAD + name, _number(expected) if expected else None))
        changes |= {_HEAD + name: _number(version), place: record, _UNTRIMMED + name: b""}
        reply, doubted = await self._write(conditions, _making(changes), [_HEAD + name, _TRIM + name, place])
        if reply.succeeded:
            return Appended.DONE
        head, trim, stored = _values(reply)
        if not doubted:
            return Appended.SWAP_REFUSED if int(head or 0) == expected else Appended.HEAD_MOVED
        if stored == record:
            return Appended.DONE
        if int(head or 0) > expected and _trimmed(trim) < version:
            return Appended.HEAD_MOVED
        raise OutcomeUnknown(_UNPROVEN)

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        folder, left, trimmed = _records(log), bytes_max, 0
        found: dict[int, bytes] = {}
        while True:
            page = _get(folder + _number(after + 1), folder + _LAST, _PAGE_RECORDS)
            reply = await self._read(page, _get(_TRIM + log.encode()))
            # A trim may have taken records that we have not reached, so we drop the rest of what it took.
            before, trimmed = trimmed, _trimmed(_value(reply.replies[1]))
            if trimmed > before:
                left += sum(len(found.pop(version)) for version in list(found) if version <= trimmed)
            for row in reply.replies[0].range.rows:
                after = int(row.key[-_DIGITS:])
                found[after] = row.value
                if (left := left - len(found[after])) <= 0:
                    break
            if left <= 0 or not reply.replies[0].range.more:
                return list(found.values())

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        if through < seen.trimmed:
            return False
        name, folder = log.encode(), _records(log)
        conditions = [_holds(_TRIM + name, _trim(seen.trimmed, seen.mark))]
        if through:
            reached = _holds(_HEAD + name, _number(through - 1))
            reached.result = pb.Compare.GREATER
            conditions.append(reached)
        if_emptied = pb.Txn(
            compare=[_holds(_HEAD + name, _number(through))], success=_making({_UNTRIMMED + name: None})
        )
        drop = pb.Op(delete=pb.Delete(key=folder, end=folder + _number(through + 1)))
        return await self._change(
            conditions, {_TRIM + name: _trim(through, mark)}, drop, pb.Op(txn=if_emptied)
        )

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        return [log for log, _ in await self._scan(_UNTRIMMED, "", after, limit)]

    async def get(self, key: str) -> bytes | None:
        return _values(await self._read(_get(_CATALOG + key.encode())))[0]

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return _values(await self._read(*(_get(_CATALOG + key.encode()) for key in keys)))

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        return await self._change(*_swapping(swaps))

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        return await self._scan(_CATALOG, prefix, after, limit)

    async def _scan(self, folder: bytes, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        first, end = folder + max(prefix, after + "\0").encode(), folder + prefix.encode() + _LAST
        reply = await self._read(_get(first, end, limit or 1))  # To etcd, 0 means all.
        return [(row.key[len(folder) :].decode(), row.value) for row in reply.replies[0].range.rows[:limit]]

    async def _change(
        self, conditions: list[pb.Compare], changes: Mapping[bytes, bytes | None], *more: pb.Op
    ) -> bool:
        reply, doubted = await self._write(conditions, [*_making(changes), *more], list(changes))
        if reply.succeeded or not doubted:
            return reply.succeeded
        if _values(reply) == list(changes.values()):
            return True
        raise OutcomeUnknown(_UNPROVEN)

    async def _read(self, *gets: pb.Op) -> pb.TxnReply:
        txn = pb.Txn(compare=self._fence(), success=gets)
        reply = await self._client.call("KV/Txn", txn, pb.TxnReply)
        if not reply.succeeded:
            raise FailedPrecondition(_FENCED)
        return reply

    async def _write(
        self, conditions: list[pb.Compare], ops: list[pb.Op], else_get: list[bytes]
    ) -> tuple[pb.TxnReply, bool]:
        fence = self._fence()
        gets = [_get(key) for key in else_get + [condition.key for condition in fence]]
        reply, doubted = await self._client.write(
            pb.Txn(compare=conditions + fence, success=ops, failure=gets)
        )
        if fence and not reply.succeeded and _value(reply.replies.pop()) is None:
            raise (OutcomeUnknown if doubted else FailedPrecondition)(_FENCED)
        return reply, doubted

    def _fence(self) -> list[pb.Compare]:
        return (
            [pb.Compare(key=self._required, result=pb.Compare.GREATER, version=0)] if self._required else []
        )


def _number(number: int) -> bytes:
    return b"%0*d" % (_DIGITS, number)


def _records(log: str) -> bytes:
    return _RECORD + quote(log, safe="").encode() + b"/"


def _trim(through: int, mark: bytes) -> bytes | None:
    return _number(through) + mark if through or mark else None


def _trimmed(trim: bytes | None) -> int:
    return int(trim[:_DIGITS]) if trim else 0


def _swapping(swaps: Sequence[Swap]) -> tuple[list[pb.Compare], dict[bytes, bytes | None]]:
    conditions = [_holds(_CATALOG + swap.key.encode(), swap.expected) for swap in swaps]
    return conditions, {_CATALOG + swap.key.encode(): swap.new for swap in swaps}


def _holds(key: bytes, value: bytes | None) -> pb.Compare:
    if value is None:
        return pb.Compare(key=key, version=0)
    return pb.Compare(key=key, target=pb.Compare.VALUE, value=value)


def _making(changes: Mapping[bytes, bytes | None]) -> list[pb.Op]:
    return [
        pb.Op(delete=pb.Delete(key=key)) if value is None else pb.Op(put=pb.Put(key=key, value=value))
        for key, value in changes.items()
    ]


def _get(key: bytes, end: bytes = b"", limit: int = 0) -> pb.Op:
    return pb.Op(range=pb.Range(key=key, end=end, limit=limit))


def _value(reply: pb.OpReply) -> bytes | None:
    return reply.range.rows[0].value if reply.range.rows else None


def _values(reply: pb.TxnReply) -> list[bytes | None]:
    return [_value(each) for each in reply.replies]
