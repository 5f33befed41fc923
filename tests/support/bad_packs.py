"""Packs that every checker must refuse, and odd ones that it must accept.

A case is a list of pack entries, of which the first is the commit to push. `BASE`, `EVIL_MODULES` and
`LONG_LINE` are taken to be stored already.
"""

import zlib

from tests.support import packs
from tests.support.packs import WHO, Obj, blob, commit, copy, ref_delta, snapshot, tag, tree, varint

BASE = snapshot(b"stored already")
FILE = blob(b"file")
EMPTY = tree()
MEGABYTE = blob(bytes(2**20))
EVIL_MODULES = blob(b'[submodule "../../x"]\n\tpath = x\n\turl = https://example.invalid/x\n')
LONG_LINE = blob(b"a" * 2048)


def with_tree(*entries):
    """Return a commit whose root tree has these entries, which may name `FILE` and `EMPTY`."""
    root = tree(*entries)
    return [commit(root), root, FILE, EMPTY]


def named(name, mode=b"100644"):
    """Return a commit with one file of this name and mode."""
    return with_tree((mode, name, FILE))


def with_file(name, text):
    """Return a commit with one file of this name and content."""
    return [*with_tree((b"100644", name, blob(text))), blob(text)]


def with_modules(text):
    """Return a commit with this `.gitmodules`."""
    return with_file(b".gitmodules", text)


def raw_commit(text):
    """Return a commit of exactly this text, but with TREE and WHO filled in."""
    return [Obj("commit", text.replace(b"TREE", EMPTY.hex.encode()).replace(b"WHO", WHO)), EMPTY]


def beside(*entries):
    """Return a sound commit, and entries that it does not reach."""
    return [*snapshot(b"sound"), *entries]


def nested(levels):
    """Return a commit whose directories are nested this deep."""
    trees = [EMPTY]
    for _ in range(levels):
        trees.append(tree((b"40000", b"d", trees[-1])))
    return [commit(trees[-1]), *trees]


def delta_on(base, size, instructions):
    """Return a delta that declares a result of `size` bytes, whatever its instructions make."""
    return ref_delta(base, varint(len(base.data)) + varint(size) + instructions)


# Each with a part of the reason that the client is given.
REFUSED = {
    "missing blob": (snapshot(b"x")[:2], "missing necessary objects: blob"),
    "missing tree": (snapshot(b"x")[:1], "missing necessary objects: tree"),
    "missing parent": (snapshot(b"x", commit(EMPTY)), "missing necessary objects: commit"),
    "missing link of an unreachable object": (beside(tag(blob(b"gone"))), "missing necessary objects"),
    "blob as tree": ([commit(FILE), FILE], "is used as a tree"),
    "tree as blob": (with_tree((b"100644", b"f", EMPTY)), "is used as a blob"),
    "stored blob as tree": (with_tree((b"40000", b"d", BASE[2])), "is used as a tree"),
    "stored tree as parent": (snapshot(b"x", BASE[1]), "is used as a commit"),
    "one id as two kinds": (with_tree((b"100644", b"a", FILE), (b"40000", b"b", FILE)), "is used as a tree"),
    "tag that lies": (beside(tag(BASE[2], "commit")), "is used as a commit"),
    **{
        f"entry {name!r}": (named(name), "unsafe to check out")
        for name in [b".git", b".GiT", b"..", b".", b"", b"a/b", b".git. ", b"GIT~1", b"a\\.git", b".git::$X"]
    },
    "entry with ignored code point": (named(".g\u200cit".encode()), "unsafe to check out"),
    "same name twice": (
        with_tree((b"120000", b"a", FILE), (b"100644", b"a.b", FILE), (b"40000", b"a", EMPTY)),
        "same name",
    ),
    "folders too deep": (nested(2049), "nested deeper"),
    "unsorted tree": (with_tree((b"100644", b"b", FILE), (b"100644", b"a", FILE)), "not in order"),
    "unknown mode": (named(b"a", b"70000"), "unknown mode"),
    "mode that is no number": (named(b"a", b"10x644"), "no valid mode"),
    "cut tree": (beside(Obj("tree", tree((b"100644", b"a", FILE)).data[:-1])), "ends inside an entry"),
    "linked .gitmodules": (named(b".gitmodules", b"120000"), "not a regular file"),
    "submodule name": (with_modules(EVIL_MODULES.data), "submodule name"),
    "NUL in the message": (raw_commit(b"tree TREE\nauthor WHO\ncommitter WHO\n\na\0b"), "holds a NUL"),
    "short name of .gitmodules": (with_file(b"GI7EB~10", EVIL_MODULES.data), "submodule name"),
    "long line in .gitattributes": (with_file(b".gitattributes", b"a\n" + b"b" * 2048), "line 2 is over"),
    "stored .gitattributes": (with_tree((b"100644", b".gitattributes", LONG_LINE)), "line 1 is over"),
    "folder as .gitattributes": (with_tree((b"40000", b".gitattributes", EMPTY)), "not a regular file"),
    "stored .gitmodules": (with_tree((b"100644", b".gitmodules", EVIL_MODULES)), "submodule name"),
    "submodule url": (with_modules(b'[submodule "x"] URL = "-oProxyCommand=x"\n[broken'), "submodule url"),
    "submodule command": (with_modules(b"[submodule.x]\r\nupdate = \\\r\n!rm"), "submodule update"),
    "commit of noise": (raw_commit(b"noise"), "bad commit"),
    "commit with a short parent": (
        raw_commit(b"tree TREE\nparent abc\nauthor WHO\ncommitter WHO\n\n"),
        "bad commit",
    ),
    "commit with a NUL": (raw_commit(b"tree TREE\nauthor WHO\ncommitter \0WHO\n\n"), "NUL"),
    "tag of noise": (beside(Obj("tag", b"noise" * 20)), "bad tag"),
    "unknown type": (beside(packs.header(5, 1) + zlib.compress(b"x")), "unknown type 5"),
    "bad stream": (beside(packs.header(3, 1) + b"not zlib"), "does not inflate"),
    "longer than declared": (beside(packs.header(3, 5) + zlib.compress(bytes(10**7))), "that it declares"),
    "shorter than declared": (beside(packs.header(3, 2**30) + zlib.compress(b"x")), "that it declares"),
    "huge file": (beside(packs.header(3, 2**40) + zlib.compress(b"x")), "over the size limit"),
    "huge tree": (beside(packs.header(2, 2**30) + zlib.compress(b"x")), "over the size limit"),
    "delta bomb": (beside(MEGABYTE, delta_on(MEGABYTE, 2**27, copy(0, 2**20) * 128)), "would inflate"),
    "huge delta result": (beside(FILE, delta_on(FILE, 2**40, copy(0, 4))), "over the size limit"),
    "many large deltas": (beside(*[ref_delta(FILE, varint(2**29) * 2 + copy(0, 1))] * 40), "inflates past"),
    "delta past its base": (beside(FILE, delta_on(FILE, 9, copy(0, 9))), "delta is malformed"),
    "delta with a bad last step": (
        beside(FILE, delta_on(FILE, 3, copy(0, 3) + copy(9, 2))),
        "delta is malformed",
    ),
    "delta on nothing": (beside(delta_on(blob(b"gone"), 3, copy(0, 3))), "missing delta base"),
    "delta on itself": (beside(packs.ofs_delta(0, b"\1\1\1x")), "out of range"),
    "delta inside an entry": (beside(packs.ofs_delta(3, b"\1\1\1x")), "not the start of an entry"),
}

ACCEPTED = {
    "zero-padded mode": with_tree((b"040000", b"d", EMPTY)),
    "group-writable mode": named(b"a", b"100664"),
    "names near .git": with_tree(
        *((b"100644", n, FILE) for n in (b"...", b".git-x", b".gitignore", b"a\\b", b"git"))
    ),
    "folder after a longer name": with_tree((b"100644", b"a.b", FILE), (b"40000", b"a", EMPTY)),
    "broken identities": raw_commit(b"tree TREE\nauthor nobody\ncommitter <x> 99999999999999999999 +5\n\nm"),
    "two authors and no message": raw_commit(b"tree TREE\nauthor WHO\nauthor WHO\ncommitter WHO\n"),
    "linked .gitattributes": named(b".gitattributes", b"120000"),
    "longest line in .gitattributes": with_file(
        b".gitattributes", b"a\n" + b"b" * 2047 + b"\n" + b"c" * 2047
    ),
    "tag with no tagger": beside(Obj("tag", b"object %s\ntype blob\ntag v1\n\nm\n" % BASE[2].hex.encode())),
    "deep folders": nested(2000),
    "long submodule name": with_modules(b'[submodule "%s"]\n' % (b"a" * 400_000) + b"k\n" * 200_000),
    "an object twice": beside(FILE, FILE),
    "thin": beside(delta_on(BASE[2], 6, copy(0, 6))),
    "ordinary .gitmodules": with_modules(
        b'# -\n[submodule "a/b"]\n\tpath = a/b\n\turl = ../b.git ; -\n[x]\nurl=-'
    ),
}
