"""The fuzz targets, each of which feeds bytes to a group of parsers, and their seeds.

Only a refusal that users can be shown may come out of a parser. An input that has once shown a fault stays
among the seeds.
"""

import hashlib
import os
import zlib
from contextlib import suppress

import click

from ravenna import urls
from ravenna.access import tokens
from ravenna.cli import common
from ravenna.errors import RavennaError
from ravenna.git import gitmodules, links, mirror_manifest, pktline, receive, refnames, refpatterns, upload
from ravenna.git.commits import CommitText, Person
from ravenna.git.entries import TooLarge, encode_header
from ravenna.git.filenames import is_unsafe_name
from ravenna.git.hashes import BLOB, COMMIT, SHA1, TAG, TREE
from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.git.packfile import pack_header, pack_of
from ravenna.git.pathspecs import parse_pathspec
from ravenna.git.revisions import parse_revision
from ravenna.git.trees import Tree, parse_path
from ravenna.git.unpack import ReadBudget
from ravenna.git.validation import Links
from ravenna.limits import Limits
from ravenna.mirror.address import Address as Upstream
from ravenna.mirror.destination import read_report
from ravenna.mirror.rsync.listing import parse_line
from ravenna.packs.check.checker import check_in_python
from ravenna.packs.ranks import RankedObject
from ravenna.proto.spelling import from_text, to_api_text, to_text
from ravenna.services.cluster.address import Address
from ravenna.services.frontend import downloads, lfs, listings
from ravenna.services.frontend.http import Exchange
from ravenna.services.frontend.http.parser import Request
from ravenna.units import parse_milliseconds
from tests.fuzz import checkers, file_formats, messages, stored
from tests.support import packs
from tests.support.packs import pkt

LIMITS = Limits()
BUDGET = ReadBudget(256, 2**20)
COMMIT_OBJECT, TREE_OBJECT, BLOB_OBJECT = SNAPSHOT = packs.snapshot(b"some content " * 5)
HEX = COMMIT_OBJECT.oid.hex().encode()


def attempt(parse, *arguments):
    """Return what a parser makes of its arguments, or None if it refuses them properly."""
    with suppress(RavennaError, click.BadParameter):
        return parse(*arguments)
    return None


def requests(data):
    """Parse the bytes as each request of Git's protocols."""
    parser = receive.PushParser(LIMITS)
    with suppress(RavennaError):
        parsed = parser.feed(data[:7]) or parser.feed(data[7:])  # split, as the network might
        if parsed:
            push, _ = parsed
            receive.encode_report(push, {command.name: "no" for command in push.commands[::2]})
    attempt(upload.v2_command, data, SHA1)
    attempt(upload.parse_list_refs, data)
    attempt(upload.parse_fetch, data, SHA1)
    upload.first_wants(data, 4)
    upload.needs_refs(data)
    upload.protocol_version(data)


def _deflated_entry(recipe):
    """Return a pack entry whose type is in the first byte, and whose content is the rest."""
    type_number = recipe[0] & 7
    is_ref_delta = type_number == 7
    base = BLOB_OBJECT.oid if is_ref_delta else b""
    return encode_header(type_number, len(recipe) - 1) + base + zlib.compress(recipe[1:])


def pack(data):
    """Check the bytes as a pack, and as entries deflated here, since a fuzzer seldom gets past zlib."""
    entries = [entry for entry in data.split(b"\xff\xff") if entry]
    encoded = map(_deflated_entry, entries)
    for body in data, b"".join([pack_header(len(entries)), *encoded]):
        with suppress(RavennaError, TooLarge):
            find_base = {BLOB_OBJECT.oid: RankedObject(BLOB, BLOB_OBJECT.data, 0)}.get
            checked = check_in_python(body + hashlib.sha1(body).digest(), SHA1, LIMITS, BUDGET, find_base)
            stored = pack_of([entry for _, _, entry, _ in checked.objects.values()], SHA1)
            assert check_in_python(stored, SHA1, LIMITS, BUDGET, find_base).objects == checked.objects


def objects(data):
    """Check the bytes as an object of each type. Whatever a push may store, every reader must take."""
    for kind in COMMIT, TREE, TAG:
        try:
            Links(SHA1, pushed=True).add(bytes(20), kind, data)
        except RavennaError:
            continue
        if kind == COMMIT:
            links.parse_commit(data, SHA1)
            text = CommitText.parse(data)
            mirror_manifest.is_version(text)
            for field in b"author", b"committer":
                time = Person.parse(text.field(field)).time
                if time:
                    time.isoformat()
        elif kind == TREE:
            links.tree_links(data, SHA1)
            tree = Tree(data, SHA1)
            for name, item in tree.entries_from(b""):
                assert tree.get(name) == item and not is_unsafe_name(name)
        else:
            links.tag_target(data, SHA1)


def modules(data):
    """Check the bytes as a `.gitmodules` file."""
    attempt(gitmodules.check, bytes(20), data)


def names(data):
    """Parse the bytes as each sort of name that a request can hold."""
    text = to_text(data)
    assert from_text(text) == data
    for parse in refpatterns.expansions, refnames.parse_branch, parse_revision, parse_path, tokens.id_of:
        attempt(parse, text)
    for parse in parse_pathspec, urls.parse_url, urls.parse_clone_url:
        attempt(parse, text)
    attempt(tokens.from_authorization, data, b"admin")
    if data not in (b"", b".", b"..") and b"/" not in data and b"\0" not in data:
        stored = mirror_manifest.stored_name(data)
        assert mirror_manifest.true_name(stored) == data
        assert not is_unsafe_name(stored)


def arguments(data):
    """Parse the bytes as each sort of command-line argument. No address may show its password."""
    text = os.fsdecode(data.replace(b"\0", b""))
    for parse in common.duration, common.size, common.lifetime, Address.parse, to_api_text:
        attempt(parse, text)
    with suppress(ValueError):
        parse_milliseconds(text)
    attempt(common.read_text, data, "file")
    upstream = attempt(Upstream.parse, text)
    if upstream and upstream.password:
        assert f":{upstream.password}@" not in upstream.shown


def mirrors(data):
    """Parse the bytes as each thing that a mirror reads from its upstream or from its own records."""
    parse_pointer(data)
    mirror_manifest.true_name(data)
    attempt(read_report, data)
    entry = attempt(parse_line, data)
    if entry:
        assert b".." not in entry.path.split(b"/") and entry.modified_seconds in mirror_manifest.SECONDS
    records = list(mirror_manifest.decode(data))
    assert list(mirror_manifest.decode(mirror_manifest.encode(records))) == records
    assert "<script" not in "".join(listings.as_html(data, records, "./", None, "../"))
    "".join(listings.as_json(records, "./")).encode()


def web(data):
    """Parse the bytes as an LFS batch request, and their lines as the conditional headers of a download."""
    attempt(lfs.parse_batch, data, LIMITS)
    keys = b"range", b"if-range", b"if-none-match", b"if-modified-since", b"if-match", b"if-unmodified-since"
    headers = dict(zip(keys, data.split(b"\n"), strict=False))
    exchange = Exchange(Request("GET", b"/", headers, is_http_1_0=False, keep_alive=True), None)
    validators = downloads.Validators("tag", 0)
    downloads.unmet_condition(exchange, validators)
    wanted = downloads.wanted_range(exchange, validators, 100)
    if wanted:
        assert 0 <= wanted.start < wanted.stop <= 100


_DATE = b"Thu, 01 Jan 1970 00:00:00 GMT"
_DELTA = packs.delta(BLOB_OBJECT.data, BLOB_OBJECT.data + b"more")


def _pkts(*lines):
    return b"".join(map(pkt, lines))


# By name: the target, and its seeds.
TARGETS = {
    **file_formats.TARGETS,
    **messages.TARGETS,
    **stored.TARGETS,
    "requests": (
        requests,
        [
            pkt(b"%s %s refs/heads/a\0report-status side-band-64k push-options" % (HEX, HEX))
            + b"0000"
            + pkt(b"o")
            + b"0000",
            pkt(b"command=ls-refs")
            + pkt(b"object-format=sha1")
            + b"0001"
            + pkt(b"peel")
            + pkt(b"ref-prefix refs/a")
            + b"0000",
            pkt(b"command=fetch")
            + b"0001"
            + _pkts(
                b"want " + HEX,
                b"have " + HEX,
                b"shallow " + HEX,
                b"deepen 1",
                b"filter blob:limit=1k",
                b"done",
            )
            + b"0000",
        ],
    ),
    "pack": (
        pack,
        [
            packs.pack(*SNAPSHOT)[:-20],
            b"\2%s\xff\xff\1%s\xff\xff\7%s" % (TREE_OBJECT.data, COMMIT_OBJECT.data, _DELTA),
        ],
    ),
    "checkers": (checkers.checkers, checkers.SEEDS),
    "objects": (objects, [COMMIT_OBJECT.data, TREE_OBJECT.data, packs.tag(COMMIT_OBJECT).data]),
    "modules": (
        modules,
        [b'[submodule "a"]\n\tpath = a # b\n\turl = "https://h/a\\n"\n[submodule.b] update = !x\\\n'],
    ),
    "names": (
        names,
        [b"refs/heads/a*", b"main~2^{tree}", b"a/.git", b".ravenna=x", b"Basic dTpw", b"\\x41\xff"],
    ),
    "arguments": (
        arguments,
        [
            b"1h30m",
            b"1.5GiB",
            b"[::1]:80",
            b"https://u:p@h:1/r?q",
            b"u@h::m/p",
            b"file://~u/a%41",
            b"\xff\xfea\0",
        ],
    ),
    "mirrors": (
        mirrors,
        [
            Pointer("a" * 64, 1).encode(),
            b"//hf+++++++++ rwxr-xr-x 2 2020/01/01-00:00:00 a\\#012// => b\n",
            mirror_manifest.encode([mirror_manifest.Record(b"a", b"100644", 1, -1, bytes(20))]),
            pktline.sideband(pktline.Band.DATA, pkt(b"unpack ok") + pkt(b"ng refs/a why") + b"0000"),
            pktline.sideband(pktline.Band.DATA, pkt(b"unpack ok") + pkt(b"ng refs/a") + b"0000"),
        ],
    ),
    "web": (
        web,
        [
            b'{"operation": "upload", "transfers": ["basic"], "objects": [{"oid": "a", "size": 1}]}',
            b'bytes=1-2,-3\n%s\nW/"tag", "b"\n%s\n*\n%s' % (_DATE, _DATE, _DATE),
            b'bytes=-5\n"tag"\n\n%s\n\n%s' % (_DATE, _DATE),
            b"bytes=1-\n%s\n\n%s\n\n%s" % ((_DATE.replace(b"1970", b"9" * 30),) * 3),
        ],
    ),
}
