"""Fetches of generated histories, from Ravenna and from C git, must come to the same."""

import os
import random
import shutil
from collections import Counter

import pytest

from tests.support import packs
from tests.support.fetches import Answer, post, request, sources
from tests.support.histories import History
from tests.support.server import Work, run

SEEDS = range(30 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 1)
FILTERS = {"": (), "blob:none": ("blob",), "tree:0": ("blob", "tree")}
# With these, the same requests are answered at once, in turn, and more and more by C git.
LIMITS = {
    "usual": {},
    "in turn": {"quick_objects_max": 48, "quick_pack_bytes_max": 100, "range_request_bytes": 0},
    "tight": {"quick_objects_max": 24, "read_objects_max": 64},
}


def reference(path, history):
    """A stock repository with all the objects, and no ref yet."""
    stock = Work(path, "--bare")
    stock.git("index-pack", "--stdin", stdin=packs.pack(*history.links))
    stock.git("repack", "-adkfq")
    for key in "allowFilter", "allowAnySHA1InWant":
        stock.git("config", f"uploadpack.{key}", "true")
    return stock


def publish(stock, url, refs):
    stock.git(
        "update-ref", "--stdin", stdin="".join(f"update {n} {o.hex}\n" for n, o in refs.items()).encode()
    )
    stock.git("push", "-qf", url, *refs)


class Client:
    """One that has some history, perhaps shallow and partial, and asks for some more."""

    def __init__(self, rng, history):
        filter = rng.choice(["", *FILTERS])
        tips = rng.sample(history.commits, rng.choice((0, 1, 1, 2, 4)))
        cuts = history.edge(tips, rng.randint(1, 4)) if rng.random() < 0.4 else set()
        self.has = history.reached(tips, cuts, FILTERS[filter])
        # Either server may send again what the client has, and then the tags of that come along.
        self._optional = {tag.hex for tag in history.tags if history.peeled(tag) in self.has}
        lazy = rng.random() < 0.15
        wanted = [o for o in history.links if o.kind in ("blob", "tree")] if lazy else history.commits
        # For wanted trees and files, what C git makes of a filter depends on their order and on bitmaps.
        # The one that git's own lazy fetches use does not.
        filter = filter and "blob:none" if lazy else filter
        tags = [tag for tag in history.tags if not filter or history.peeled(tag).kind == "commit"]
        wants = rng.sample([*wanted, *tags], rng.choice((1, 1, 2, 5)))
        self.wanted = {history.peeled(obj).hex for obj in wants}
        self.arguments = [f"want {obj.hex}" for obj in wants] + sorted(f"shallow {c.hex}" for c in cuts)
        if not lazy:
            self.arguments += [f"have {c.hex}" for c in tips] + [f"have {'1' * 40}"] * rng.randrange(2)
            self.arguments += [f"deepen {rng.choice((1, 1, 2, 5))}"] * (rng.random() < 0.4)
        self.arguments += [f"filter {filter}"] * bool(filter)
        options = "thin-pack", "ofs-delta", "include-tag", "done"
        self.arguments += [option for option in options if rng.random() < 0.75]

    def objects_after(self, path, pack):
        """The only bases that a thin pack can find are those that the client has."""
        repository = Work(path, "--bare", "--template=")
        repository.git("index-pack", "--stdin", stdin=packs.pack(*self.has))
        repository.git("index-pack", "--stdin", *["--fix-thin"] * ("thin-pack" in self.arguments), stdin=pack)
        found = set(repository.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())
        shutil.rmtree(path)
        return found - self._optional


def acknowledged(answer):
    """C git leaves out a have that an earlier one has shown to be common."""
    return {line[:3] for line in answer.sections.get("acknowledgments", ())}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.long
def test_random_requests_get_the_answers_of_c_git(start_server, name, tmp_path, limits, seed):
    rng, server, sent = random.Random(f"{limits}{seed}"), start_server(limits=LIMITS[limits]), Counter()
    history = History(rng, 36)
    stock = reference(tmp_path / "stock", history)
    for commit in history.commits[::7]:
        publish(stock, server.url(name), {"refs/heads/main": commit})
    publish(stock, server.url(name), history.refs())
    for n in range(80):
        if n == 40:
            server.cli("gc", name)
        client = Client(rng, history)
        body = request(*client.arguments)
        ours = post(server, name, body)
        served = run(
            "git", "upload-pack", "--stateless-rpc", stock.path, stdin=body, env={"GIT_PROTOCOL": "version=2"}
        )
        theirs = Answer(served.stdout)
        if (acknowledged(ours), acknowledged(theirs)) == ({"ACK"}, {"ACK", "rea"}):
            sent["late"] += 1  # That costs the client another round, in which it says that it is done.
            ours.sections |= (last := post(server, name, request(*client.arguments, "done"))).sections
            ours.sections["acknowledgments"].add("ready")
            ours.pack, ours.error = last.pack, last.error
        assert (ours.error, acknowledged(ours)) == ("", acknowledged(theirs)), client.arguments
        assert ours.sections.get("shallow-info") == theirs.sections.get("shallow-info"), client.arguments
        if theirs.pack:
            got, expected = (client.objects_after(tmp_path / "client", a.pack) for a in (ours, theirs))
            # With a filter, C git drops a wanted file that is also in a wanted tree.
            assert expected <= got <= expected | client.wanted, " ".join(client.arguments)
            sent.update(ours=ours.objects, theirs=theirs.objects)
    assert 0 < sent["ours"] <= 1.2 * sent["theirs"]
    assert LIMITS[limits] or sent["late"] <= 4
    made = sources(server)
    assert made["git"] > 10 if limits == "tight" else made["process"] > 3 * made["git"], made


def picture(clone):
    clone.git("fsck", "--no-dangling")
    files = {
        str(path.relative_to(clone.path)): path.read_bytes()
        for path in clone.path.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }
    return (
        files,
        clone.git("show-ref"),
        clone.git("rev-list", "--all", "--parents"),
        clone.git("status", "-s"),
    )


@pytest.mark.parametrize("filter", ["blob:none", "tree:0"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_client_that_is_shallow_partial_and_sparse_ends_up_as_with_c_git(
    start_server, name, tmp_path, seed, filter
):
    rng, server = random.Random(f"{filter}{seed}"), start_server()
    history = History(rng, 48)
    stock, clones = reference(tmp_path / "stock", history), []
    for length in range(12, 49, 6):
        known = history.reached(history.commits[:length])
        tags = {n: tag for n, tag in history.refs().items() if "/tags/" in n and history.peeled(tag) in known}
        main, side = history.commits[length - 1], history.commits[length - 3]
        publish(stock, server.url(name), {"refs/heads/main": main, "refs/heads/side": side, **tags})
        flags = f"--filter={filter}", "--sparse", "--depth=2", "--no-single-branch"
        clones = clones or [
            Work.clone(url, tmp_path / f"clone{n}", *flags)
            for n, url in enumerate((server.url(name), stock.path.as_uri()))
        ]
        depth = rng.choice([[], [], ["--depth=1"], ["--depth=3"], ["--deepen=1"]])
        folder, branch = rng.choice(["a", "b", "a/x", "b/x/y"]), rng.choice(["main", "side"])
        for clone in clones:
            clone.git("fetch", "-q", *depth)
            clone.git("reset", "-q", "--hard", f"origin/{branch}")
            clone.git("sparse-checkout", "set", folder)
        assert picture(clones[0]) == picture(clones[1])
    for clone in clones:
        clone.git("fetch", "-q", "--depth=1")
        clone.git("fetch", "-q", "--unshallow")
    assert picture(clones[0]) == picture(clones[1])
    made = sources(server)
    assert made["process"] > made["git"], made
