"""Requests and answers of Git's protocol 2, with no code of the product."""

import hashlib
import struct
from collections import defaultdict

from tests.support.packs import pkt
from tests.support.site import CALLER, NAME, BytesBody, collect

SOURCES = ("process", "cache", "blob_store", "prepared", "git")
V2 = {"Git-Protocol": "version=2"}


def request(*arguments, command="fetch"):
    return (
        pkt(f"command={command}".encode()) + b"0001" + b"".join(pkt(a.encode()) for a in arguments) + b"0000"
    )


def clone(tip, *arguments):
    return request(f"want {tip.hex}", "ofs-delta", *arguments, "done")


class Answer:
    def __init__(self, data):
        self.sections, self.bands, self.error, self.keepalives = {}, defaultdict(bytes), "", 0
        section, at = None, 0
        while at < len(data):
            length = int(data[at : at + 4], 16)
            line, at = data[at + 4 : at + length], at + max(length, 4)
            if length < 4:
                section = None
            elif line.startswith(b"ERR "):
                self.error = line[4:].decode()
            elif section == "packfile":
                self.bands[line[0]] += line[1:]
                self.keepalives += line == b"\x01"
            elif section:
                self.sections[section].add(line.decode().strip())
            else:
                self.sections[section := line.decode().strip()] = set()
        self.pack, self.progress, self.error = (
            self.bands[1],
            self.bands[2],
            self.error or self.bands[3].decode(),
        )

    @property
    def objects(self):
        """How many the pack has. It must be whole."""
        assert not self.error
        assert hashlib.sha1(self.pack[:-20]).digest() == self.pack[-20:]
        return struct.unpack_from(">I", self.pack, 8)[0]


def post(server, name, body):
    return Answer(server.post(name, body, V2, service="git-upload-pack").body)


def sources(server):
    """How many answers came from where."""
    return {s: server.metric(f'ravenna_fetch_answers_total{{source="{s}"}}') for s in SOURCES}


async def begin(replica, body, name=NAME, caller=CALLER):
    return await replica.git_api.fetch(caller, name, 2, BytesBody(body))


async def fetch(replica, body, name=NAME, caller=CALLER):
    return Answer(await collect(await begin(replica, body, name, caller)))
