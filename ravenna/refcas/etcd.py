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
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_client import ROOT, EtcdClient
from ravenna.refcas.etcd_history import RevisionCompactor
from ravenna.refcas.logstore import AppendResult, Head, Swap
from ravenna.units import MIB

_HEAD = ROOT + b"head/"
_TRIM = ROOT + b"trim/"
_RECORD = ROOT + b"record/"
_UNTRIMMED = ROOT + b"untrimmed/"
_CATALOG = ROOT + b"catalog/"

_DIGITS = 20
_LAST = b"\xff"  # No UTF-8 holds this byte, so it ends the range of the keys with a prefix.
_PAGE_RECORDS = 32  # etcd limits a response by count, and not by size.

_FENCED = "etcd no longer holds this node's installation (it was emptied or restored); restart the node"
_UNPROVEN = "etcd's reply to a write was lost, and it may or may not have happened; look, then try again"


class EtcdLog:
    """The `LogStore` on etcd. Each write is one etcd transaction: if some comparisons hold, some puts."""

    record_bytes_max = 1 * MIB  # etcd takes 1.5 MiB in a request.

    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        self._history = RevisionCompactor(client)
        self._required_key: bytes | None = None

    def require(self, key: str) -> None:
        """Make every later call fail unless the catalog has this key.

        With `installation.fence_key`, that stops a running node from using an etcd that was emptied or
        replaced.
        """
        self._required_key = _CATALOG + key.encode()

    async def compact_history(self) -> None:
        """Keep etcd from filling up, and bring it back if it has. Call it every few seconds."""
        reply = await self._read(_get(ROOT))  # Any read tells the current revision.
        await self._history.compact(reply.header.revision)

    async def head(self, log: str) -> Head:
        """Read a log's version and its last trim together."""
        name = log.encode()
        version, trim = _values(await self._read(_get(_HEAD + name), _get(_TRIM + name)))
        mark = trim[_DIGITS:] if trim else b""
        return Head(int(version or 0), _trimmed_version(trim), mark)

    async def versions(self, logs: Sequence[str]) -> list[int]:
        """Read the versions of several logs in one transaction."""
        values = _values(await self._read(*(_get(_HEAD + log.encode()) for log in logs)))
        return [int(value or 0) for value in values]

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> AppendResult:
        """Append a record. If a reply is lost, it works out from the stored keys what happened."""
        assert version > expected
        head_key = _HEAD + log.encode()
        trim_key = _TRIM + log.encode()
        record_key = _record_prefix(log) + _number(version)
        conditions, changes = _translate_swaps(swaps)
        conditions.append(_has_value(head_key, _number(expected) if expected else None))
        changes[head_key] = _number(version)
        changes[record_key] = record
        changes[_UNTRIMMED + log.encode()] = b""
        reply, in_doubt = await self._write(
            conditions, _write_ops(changes), else_get=[head_key, trim_key, record_key]
        )
        if reply.succeeded:
            return AppendResult.DONE

        head, trim, stored_record = _values(reply)
        head_version = int(head or 0)
        if not in_doubt:
            return AppendResult.SWAP_REFUSED if head_version == expected else AppendResult.HEAD_MOVED
        # An earlier try was lost, and may itself be what made the conditions fail.
        if stored_record == record:
            return AppendResult.DONE
        # With the head past it, the lost try can never land. And if it had, its record would still be here,
        # unless that has been trimmed.
        if head_version > expected and _trimmed_version(trim) < version:
            return AppendResult.HEAD_MOVED
        raise OutcomeUnknown(_UNPROVEN)

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        """Read the records after a version, a page at a time, with no gap even if a trim intervenes."""
        prefix = _record_prefix(log)
        bytes_left = bytes_max
        known_trimmed = 0
        found: dict[int, bytes] = {}  # by last version, in order
        while True:
            get_page = _get(prefix + _number(after + 1), prefix + _LAST, _PAGE_RECORDS)
            reply = await self._read(get_page, _get(_TRIM + log.encode()))
            page = reply.replies[0].range
            trimmed = _trimmed_version(_value(reply.replies[1]))
            if trimmed > known_trimmed:
                # A trim may have taken records that we have not reached, so we drop the rest of what it took.
                for version in list(found):
                    if version <= trimmed:
                        bytes_left += len(found.pop(version))
            known_trimmed = trimmed
            for row in page.rows:
                after = int(row.key[-_DIGITS:])
                found[after] = row.value
                bytes_left -= len(found[after])
                if bytes_left <= 0:
                    break
            if bytes_left <= 0 or not page.more:
                return list(found.values())

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        """Delete the archived records and store the mark, in one transaction."""
        if through < seen.trimmed:
            return False
        name = log.encode()
        prefix = _record_prefix(log)
        conditions = [_has_value(_TRIM + name, _encode_trim(seen.trimmed, seen.mark))]
        if through:  # The head must have reached it. Numbers have a fixed width, and so compare as bytes.
            reached = _has_value(_HEAD + name, _number(through - 1))
            reached.result = pb.Compare.GREATER
            conditions.append(reached)
        # A nested transaction: the log leaves the untrimmed ones only if no record has come since.
        if_emptied = pb.Txn(
            compare=[_has_value(_HEAD + name, _number(through))],
            success=_write_ops({_UNTRIMMED + name: None}),
        )
        drop = pb.Op(delete=pb.Delete(key=prefix, end=prefix + _number(through + 1)))
        return await self._change(
            conditions, {_TRIM + name: _encode_trim(through, mark)}, drop, pb.Op(txn=if_emptied)
        )

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        """List the logs that hold a record, from the keys that `append` sets and `trim` clears."""
        return [log for log, _ in await self._scan(_UNTRIMMED, "", after, limit)]

    async def get(self, key: str) -> bytes | None:
        """Read one key of the catalog."""
        return _values(await self._read(_get(_CATALOG + key.encode())))[0]

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read several keys in one transaction."""
        return _values(await self._read(*(_get(_CATALOG + key.encode()) for key in keys)))

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        """Make the swaps in one transaction, if each finds its expected value."""
        return await self._change(*_translate_swaps(swaps))

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Read a range of the catalog."""
        return await self._scan(_CATALOG, prefix, after, limit)

    async def _scan(self, table: bytes, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Read a range of the keys under `table`, and return them without that part."""
        successor = after + "\0"  # the least key that follows `after`
        first = table + max(prefix, successor).encode()
        end = table + prefix.encode() + _LAST
        reply = await self._read(_get(first, end, limit or 1))  # To etcd, 0 means all.
        return [(row.key[len(table) :].decode(), row.value) for row in reply.replies[0].range.rows[:limit]]

    async def _change(
        self, conditions: list[pb.Compare], changes: Mapping[bytes, bytes | None], *more: pb.Op
    ) -> bool:
        """Set or delete keys, and run `more`, if the conditions hold. Returns whether they did."""
        reply, in_doubt = await self._write(conditions, [*_write_ops(changes), *more], list(changes))
        if reply.succeeded or not in_doubt:
            return reply.succeeded
        # An earlier try was lost. If the keys have the new values, it landed.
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
        """Run `ops` if the conditions hold, and otherwise read the keys in `else_get`.

        Returns the reply, and whether an earlier try may have taken effect.
        """
        fence = self._fence()
        gets = [_get(key) for key in else_get + [condition.key for condition in fence]]
        reply, in_doubt = await self._client.write(
            pb.Txn(compare=conditions + fence, success=ops, failure=gets)
        )
        if fence and not reply.succeeded:
            required_value = _value(reply.replies.pop())  # The caller is to see only its own keys.
            if required_value is None:
                raise OutcomeUnknown(_FENCED) if in_doubt else FailedPrecondition(_FENCED)
        return reply, in_doubt

    def _fence(self) -> list[pb.Compare]:
        """Return the condition that the key given to `require` exists, if there is one."""
        if not self._required_key:
            return []
        return [pb.Compare(key=self._required_key, result=pb.Compare.GREATER, version=0)]


def _number(number: int) -> bytes:
    return b"%0*d" % (_DIGITS, number)


def _record_prefix(log: str) -> bytes:
    return _RECORD + quote(log, safe="").encode() + b"/"


def _encode_trim(through: int, mark: bytes) -> bytes | None:
    """Encode the value of a trim key. A log that has never been trimmed has none."""
    return _number(through) + mark if through or mark else None


def _trimmed_version(trim: bytes | None) -> int:
    return int(trim[:_DIGITS]) if trim else 0


def _translate_swaps(swaps: Sequence[Swap]) -> tuple[list[pb.Compare], dict[bytes, bytes | None]]:
    """Translate swaps into etcd's comparisons, and the new value of each key."""
    conditions = [_has_value(_CATALOG + swap.key.encode(), swap.expected) for swap in swaps]
    return conditions, {_CATALOG + swap.key.encode(): swap.new for swap in swaps}


def _has_value(key: bytes, value: bytes | None) -> pb.Compare:
    """Return the condition that a key has a value, or with None that it is absent."""
    if value is None:
        return pb.Compare(key=key, version=0)  # To etcd, a key's version counts its writes.
    return pb.Compare(key=key, target=pb.Compare.VALUE, value=value)


def _write_ops(changes: Mapping[bytes, bytes | None]) -> list[pb.Op]:
    """Return the operations that set each key, or delete it if its value is None."""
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
