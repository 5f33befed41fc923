"""Histories with objects that `git fsck` refuses, as old projects have them."""

import re

from tests.support.packs import WHO, Obj, blob, commit, tag, tree

FILE = b"100644"
FIRST = blob(b"first\n")
SECOND = blob(b"second\n")
THIRD = blob(b"third\n")
SOUND = tree((FILE, b"a", FIRST))

UNSORTED = tree((FILE, b"c", FIRST), (FILE, b"a", FIRST), (b"40000", b"b", SOUND))
# Nothing else links to the two blobs, so a walk that takes a name only once loses one.
FILE_TWICE = tree((FILE, b"a", SECOND), (FILE, b"a", THIRD))
SUBMODULE_TWICE = tree((b"160000", b"m", FIRST), (b"160000", b"m", SECOND))
NULL_SUBMODULE = Obj("tree", b"160000 m\0" + bytes(20))
ATTRIBUTES_DIRECTORY = tree((b"40000", b".gitattributes", SOUND))
LONG_ATTRIBUTES = blob(b"x" * 3000 + b" text\n")
WITH_GIT_DIRECTORY = tree((b"40000", b".git", SOUND), (FILE, b"a", FIRST))
FLAWED_TREES = [
    UNSORTED,
    FILE_TWICE,
    SUBMODULE_TWICE,
    NULL_SUBMODULE,
    ATTRIBUTES_DIRECTORY,
    WITH_GIT_DIRECTORY,
]

DANGEROUS_MODULES = blob(b'[submodule "../x"]\npath = x\n')
# For each, a tree and the object that git would blame.
HARMFUL = {
    ".GIT": (tree((b"40000", b".GIT", SOUND)), None),
    ".git as a file": (tree((FILE, b".git", FIRST)), None),
    ".git as a symlink": (tree((b"120000", b".git", FIRST)), None),
    ".git as a submodule": (tree((b"160000", b".git", FIRST)), None),
    ".git twice": (tree((b"40000", b".git", SOUND), (b"40000", b".git", SOUND)), None),
    ".git and an alias": (tree((b"40000", b".git", SOUND), (b"40000", b"git~1", SOUND)), None),
    ".git on Windows": (tree((b"40000", b".git.", SOUND)), None),
    ".git on macOS": (tree((b"40000", ".g\u200cit".encode(), SOUND)), None),
    "a slash": (tree((b"40000", b".git/hooks", SOUND)), None),
    "..": (tree((b"40000", b"..", SOUND)), None),
    "out of order too": (tree((FILE, b"z", FIRST), (b"40000", b"..", SOUND)), None),
    "symlink and directory": (tree((b"120000", b"a", FIRST), (b"40000", b"a", SOUND)), None),
    "directory twice": (tree((b"40000", b"a", SOUND), (b"40000", b"a", SOUND)), None),
    ".gitmodules": (tree((FILE, b".gitmodules", DANGEROUS_MODULES)), DANGEROUS_MODULES),
}
PARTS = [FIRST, SECOND, THIRD, SOUND, LONG_ATTRIBUTES, DANGEROUS_MODULES]


def write(work, *objects):
    """Put objects into a local repository, unchecked."""
    for obj in objects:
        work.git("hash-object", "-w", "--literally", "-t", obj.kind, "--stdin", stdin=obj.data)


def branch_of(work, name, *roots):
    """Make a branch with a commit for each of these trees, and return its commits."""
    commits = []
    for root in roots:
        commits.append(commit(root, *commits[-1:], message=name.encode()))
    write(work, *PARTS, *roots, *commits)
    work.git("update-ref", f"refs/heads/{name}", commits[-1].hex)
    return commits


def every_flaw(work):
    """Give main a history with each kind of flaw, and a tag with one. Returns the flawed objects' ids."""
    with_attributes = tree((FILE, b".gitattributes", LONG_ATTRIBUTES))
    tip = branch_of(work, "main", SOUND, *FLAWED_TREES, with_attributes)[-1]
    with_nul = commit(SOUND, tip, message=b"a\0b")
    header = b"tree %s\nparent %s\nauthor %s\n" % (SOUND.hex.encode(), with_nul.hex.encode(), WHO)
    unended = Obj("commit", header + b"committer " + WHO)
    root = tree((FILE, b"a", FIRST), (b"40000", b"twice", FILE_TWICE), (b"40000", b"unsorted", UNSORTED))
    last = commit(root, unended)
    unended_tag = Obj("tag", tag(last).data.partition(b"\n\n")[0])
    write(work, with_nul, unended, root, last, unended_tag)
    work.git("update-ref", "refs/heads/main", last.hex)
    work.git("update-ref", "refs/tags/old", unended_tag.hex)
    return sorted(obj.hex for obj in (*FLAWED_TREES, LONG_ATTRIBUTES, with_nul, unended, unended_tag))


def follow_advice(server, refusal):
    """Run the commands that a refusal gives, as they stand."""
    for command in re.search("`(ravenna repo .*?)`", refusal)[1].split(" && "):
        server.cli(*command.split()[1:])
