"""Search files for any trace of an object, with a reader of packs that shares no code with the server."""

import gzip
import hashlib
import re
import zlib
from contextlib import suppress

_TYPE_NAMES = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
_OFS_DELTA = 6
_REF_DELTA = 7
# The log names what it bans. No other file may have the id.
_LOG_FILE = re.compile(r"/(log|spare|checkpoints|spill|etcd)/|\.sqlite")


def traces_of(oid, secret, *folders):
    """Return the files under some folders that have an object's id or its `secret` bytes, in any form.

    Every entry of every pack is inflated, and every delta is resolved, even on a base in another file.
    """
    oid = bytes.fromhex(oid)
    found = set()
    entries = []
    for path in [path for folder in folders for path in folder.rglob("*")]:
        try:
            data = _unwrapped(path.read_bytes())
        except OSError:  # It is a folder, or has just been removed.
            continue
        has_id = oid in data or oid.hex().encode() in data or oid.hex() in path.name
        if secret in data or (has_id and not _LOG_FILE.search(str(path))):
            found.add(path)
        entries += [(path, *entry) for entry in _entries(data)]

    objects = {}  # each type and content, by oid and by a pack's path and an offset
    while entries:
        unresolved = []
        for path, offset, entry_type, base, body in entries:
            if secret in body:
                found.add(path)
            content = body
            if base is not None:
                base_object = objects.get(base if entry_type == _REF_DELTA else (path, base))
                if not base_object:
                    unresolved.append((path, offset, entry_type, base, body))
                    continue
                entry_type, base_content = base_object
                content = _apply_delta(base_content, body)
            its_oid = hashlib.sha1(b"%s %d\0%s" % (_TYPE_NAMES[entry_type], len(content), content)).digest()
            objects[its_oid] = objects[path, offset] = entry_type, content
            if its_oid == oid or secret in content or oid in content:
                found.add(path)
        if len(unresolved) == len(entries):  # Their bases are nowhere, and their own bytes are searched.
            break
        entries = unresolved
    return sorted(found)


def _unwrapped(data):
    """Take off the gzip of an archive, or the side-band lines of a response."""
    with suppress(OSError, EOFError, zlib.error):
        return gzip.decompress(data)
    payloads = []
    at = 0
    while re.fullmatch(rb"[0-9a-f]{4}", data[at : at + 4]):
        length = max(int(data[at : at + 4], 16), 4)
        if data[at + 4 : at + 5] == b"\1":
            payloads.append(data[at + 5 : at + length])
        at += length
    return b"".join(payloads) or data


def _entries(data):
    """Yield the offset, the type, the base and the inflated body of each entry, if the data is a pack."""
    if not data.startswith(b"PACK\0\0\0\2"):
        return
    at = 12
    with suppress(IndexError, zlib.error):  # It is still being written.
        for _ in range(int.from_bytes(data[8:12])):
            offset = at
            entry_type = data[at] >> 4 & 7
            at = _after_varint(data, at)
            base = None
            if entry_type == _REF_DELTA:
                base = data[at : at + 20]
                at += 20
            elif entry_type == _OFS_DELTA:
                distance = -1
                end = _after_varint(data, at)
                for byte in data[at:end]:
                    distance = (distance + 1) << 7 | byte & 0x7F
                base = offset - distance
                at = end
            inflater = zlib.decompressobj()
            body = inflater.decompress(data[at:])
            if not inflater.eof:
                return
            at = len(data) - len(inflater.unused_data)
            yield offset, entry_type, base, body


def _after_varint(data, at):
    while data[at] & 0x80:
        at += 1
    return at + 1


def _apply_delta(base, delta):
    at = _after_varint(delta, _after_varint(delta, 0))
    result = bytearray()
    while at < len(delta):
        command = delta[at]
        at += 1
        if not command & 0x80:
            result += delta[at : at + command]
            at += command
            continue
        fields = bytearray(7)  # four bytes of offset, and three of size
        for bit in range(7):
            if command >> bit & 1:
                fields[bit] = delta[at]
                at += 1
        start = int.from_bytes(fields[:4], "little")
        result += base[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
    return bytes(result)
