"""Random histories with merges, tags and wrong clocks, and what each object in them links to."""

from tests.support import packs
from tests.support.packs import Obj

_PATHS = [f"{folder}f{n}" for folder in ("", "a/", "b/", "a/x/", "b/x/y/") for n in range(3)]
_SUBMODULE = Obj("commit", b"of another repository")


class History:
    """A random history of `length` commits.

    `links` gives for each object those that it names. A commit's first link is its tree.
    """

    def __init__(self, rng, length):
        self.commits = []
        self.tags = []
        self.links = {}
        self._files = {}
        self._rng = rng
        self._text = "\n".join(str(rng.random()) for _ in range(40)).encode()
        for _ in range(length):
            self._commit()
            if rng.random() < 0.2:
                self._tag()

    def parents(self, commit):
        """Return a commit's parents."""
        return self.links[commit][1:]

    def refs(self):
        """Return objects by ref name: a branch for each commit with no child, and the tags."""
        tips = [c for c in self.commits if not any(c in self.parents(other) for other in self.commits)]
        names = ["main", *(f"side{n}" for n in range(len(tips) - 1))]
        branches = {f"refs/heads/{name}": tip for name, tip in zip(names, reversed(tips), strict=True)}
        return branches | {f"refs/tags/t{n}": tag for n, tag in enumerate(self.tags)}

    def reached(self, roots, cuts=(), without=()):
        """Return the objects that `roots` reach.

        The commits in `cuts` count as having no parents. Objects of the types `without` are there only as
        roots.
        """
        found = set(roots)
        pending = list(roots)
        for obj in pending:
            links = self.links[obj][:1] if obj in cuts else self.links[obj]
            new = {link for link in links if link.kind not in without} - found
            found |= new
            pending += new
        return found

    def peeled(self, obj):
        """Return the object at the end of a chain of tags."""
        return self.peeled(self.links[obj][0]) if obj.kind == "tag" else obj

    def edge(self, tips, depth):
        """Return the commits at which a clone of this depth is cut."""
        seen = set()
        edge = set(tips)
        for _ in range(depth - 1):
            seen |= edge
            edge = {parent for commit in edge for parent in self.parents(commit)} - seen
        return edge

    def _add(self, obj, *links):
        self.links[obj] = links
        return obj

    def _commit(self):
        rng = self._rng
        recent = self.commits[-6:]
        [parent_count] = rng.choices(range(4), weights=(1, 24, 8, 2))
        parents = rng.sample(recent, min(len(recent), parent_count))
        files = {path: obj for parent in parents for path, obj in self._files[parent].items()}
        for path in rng.sample(_PATHS, rng.randrange(4) if parents else 8):
            blobs = [obj for obj in self.links if obj.kind == "blob"]
            choice = rng.random()
            if choice < 0.15:
                files.pop(path, None)
            elif choice < 0.35 and blobs:  # a copy, or a revert
                files[path] = rng.choice(blobs)
            elif choice < 0.4:
                files[path] = _SUBMODULE
            else:
                files[path] = self._add(packs.blob(self._text + str(rng.random()).encode()))
        root = self._tree(files)
        # Some committers' clocks are wrong, so that a parent may be newer than its child.
        time = 1_700_000_000 + 60 * len(self.commits) + rng.choice((0, 0, 0, 0, -60, -9000, 9000))
        data = packs.commit(root, *parents, message=b"%d" % len(self.commits)).data
        commit = self._add(Obj("commit", data.replace(b"1700000000", b"%d" % time)), root, *parents)
        self.commits.append(commit)
        self._files[commit] = files

    def _tree(self, files):
        entries = []
        for name in sorted({path.partition("/")[0] for path in files}):
            if name in files:
                entries.append((b"160000" if files[name] is _SUBMODULE else b"100644", name, files[name]))
            else:
                below = {path[len(name) + 1 :]: obj for path, obj in files.items() if path[0] == name}
                entries.append((b"40000", name, self._tree(below)))
        tree = packs.tree(*((mode, name.encode(), obj) for mode, name, obj in entries))
        return self._add(tree, *(obj for _, _, obj in entries if obj is not _SUBMODULE))

    def _tag(self):
        target = self._rng.choice([*self.commits[-3:], *self.tags[-1:], self._rng.choice([*self.links])])
        data = packs.tag(target).data.replace(b"tag name", b"tag t%d" % len(self.tags))
        self.tags.append(self._add(Obj("tag", data), target))
