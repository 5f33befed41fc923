"""Requests and responses of Git's protocol 2, with no code of the product."""

import hashlib
import struct
from collections import defaultdict

from tests.support.packs import pkt
from tests.support.site import CALLER, NAME, BytesBody, collect

SOURCES = ("process", "cache", "blob_store", "prepared", "git")
V2 = {"Git-Protocol": "version=2"}


def request(*arguments, command="fetch"):
    """Return the body of a request with these argument lines."""
    return (
        pkt(f"command={command}".encode()) + b"0001" + b"".join(pkt(a.encode()) for a in arguments) + b"0000"
    )


def clone(tip, *arguments):
    """Return the body of a request for all that a commit reaches."""
    return request(f"want {tip.hex}", "ofs-delta", *arguments, "done")


class Answer:
    """A parsed response to a fetch.

    `sections` has the lines of each section but the pack. `pack`, `progress` and `error` are the three side
    bands.
    """

    def __init__(self, data):
        self.sections = {}
        bands = defaultdict(bytearray)
        self.error = ""
        self.keepalives = 0
        section = None
        at = 0
        while at < len(data):
            length = int(data[at : at + 4], 16)
            line = data[at + 4 : at + length]
            at = at + max(length, 4)
            if length < 4:  # a flush or a delimiter
                section = None
            elif line.startswith(b"ERR "):
                self.error = line[4:].decode()
            elif section == "packfile":
                bands[line[0]] += line[1:]
                if line == b"\x01":
                    self.keepalives += 1
            elif section:
                self.sections[section].add(line.decode().strip())
            else:
                section = line.decode().strip()
                self.sections[section] = set()
        self.pack = bytes(bands[1])
        self.progress = bytes(bands[2])
        self.error = self.error or bands[3].decode()

    @property
    def objects(self):
        """The number of objects in the pack, which must be whole."""
        assert not self.error
        assert hashlib.sha1(self.pack[:-20]).digest() == self.pack[-20:]
        return struct.unpack_from(">I", self.pack, 8)[0]


def post(server, name, body):
    """Fetch from a real server."""
    return Answer(server.post(name, body, V2, service="git-upload-pack").body)


def sources(server):
    """Return how many of a server's fetch responses came from each source."""
    return {s: server.metric(f'ravenna_fetch_answers_total{{source="{s}"}}') for s in SOURCES}


async def begin(replica, body, name=NAME, caller=CALLER):
    """Start a fetch from a replica in this process, and return its response unread."""
    return await replica.git_api.fetch(caller, name, 2, BytesBody(body))


async def fetch(replica, body, name=NAME, caller=CALLER):
    """Fetch from a replica in this process."""
    return Answer(await collect(await begin(replica, body, name, caller)))
