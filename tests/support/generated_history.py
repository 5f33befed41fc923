"""A small history that is made from a seed, with branches, merges, renames and awkward files."""

import random

from tests.support.server import Work, run

START_SECONDS = 1_700_000_000  # 2023-11-14T22:13:20Z
STEP_SECONDS = 6 * 3600
BRANCHES = ["main", "agent/1", "agent/2"]
MAILMAP = b"Ada Lovelace <ada@new.example> <ada@old.example>\n"
_AUTHORS = [b"ada <ada@old.example>", "Émile <emile@example.com>".encode(), b"Bob <bob@example.com>"]
_WORDS = [b"Fix", b"fix a.c", b"abc", "CAFÉ".encode(), b"Refactor\n\n--force it"]
_PATHS = [b"a.py", b"src/b.py", b"src/deep/c.h", b"[id].py", b'caf\xe9 "x".txt', b"crlf.txt", b":odd"]


def generate(path, seed, commit_count=60):
    """Make a repository with `BRANCHES`, and return it as a `Work` with nothing checked out."""
    rng = random.Random(seed)
    first = {name: [_new_line(rng, name) for _ in range(15)] for name in _PATHS}
    tips = dict.fromkeys(BRANCHES, (1, first))  # each branch's mark, and the lines of its files
    stream = _commit(rng, "main", 1, [], first)
    for mark in range(2, commit_count + 1):
        branch, other = rng.sample(BRANCHES, 2)
        parent, files = tips[branch]
        parents = [parent]
        files = dict(files)
        if rng.random() < 0.2 and tips[other][0] != parent:
            parents.append(tips[other][0])
            files.update(rng.sample(sorted(tips[other][1].items()), 3))
        _change(rng, files, mark)
        tips[branch] = mark, files
        stream += _commit(rng, branch, mark, parents, files)
    work = Work(path)
    run("git", "fast-import", "--quiet", cwd=path, stdin=stream)
    return work


def _new_line(rng, name):
    text = rng.choice([b"", b"}", b"\tcaf\xe9", *(b"value %d" % rng.getrandbits(32) for _ in range(6))])
    return text + (b"\r" if name == b"crlf.txt" else b"")


def _change(rng, files, mark):
    for name in rng.sample(sorted(files), 2):
        lines = list(files[name])
        start = rng.randrange(len(lines))
        lines[start : start + rng.randrange(3)] = [_new_line(rng, name) for _ in range(rng.randint(1, 3))]
        files[name] = lines
    if mark % 6 == 0:
        files[b"moved/%d.py" % mark] = files.pop(name)


def _commit(rng, branch, mark, parents, files):
    def data(content):
        return b"data %d\n%s\n" % (len(content), content)

    time = b"%d +0100" % (START_SECONDS + mark * STEP_SECONDS)
    text = b"commit refs/heads/%s\nmark :%d\n" % (branch.encode(), mark)
    text += b"author %s %s\ncommitter C <c@example.com> %s\n" % (rng.choice(_AUTHORS), time, time)
    text += data(rng.choice(_WORDS))
    for keyword, parent in zip((b"from", b"merge"), parents, strict=False):
        text += b"%s :%d\n" % (keyword, parent)
    # Some files end with a newline, and some do not.
    contents = {name: b"\n".join(lines) + b"\n" * (len(name) % 2) for name, lines in files.items()}
    contents |= {b".mailmap": MAILMAP, b"image.bin": b"\0%d" % (mark // 10)}
    text += b"deleteall\n"
    for name, content in contents.items():
        text += b"M 100644 inline %s\n%s" % (name, data(content))
    return text
