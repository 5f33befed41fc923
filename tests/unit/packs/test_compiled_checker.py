"""The compiled pack checker accepts what is ordinary, and is never laxer than Python's."""

import gc
import itertools
import random
import sys
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.git.hashes import BLOB, COMMIT, FORMATS, TREE, TYPES_BY_NAME
from ravenna.git.unpack import ReadBudget
from ravenna.packs.check import compiled
from ravenna.packs.ranks import UNTRUSTED, RankedObject
from tests.fuzz.checkers import SEEDS, build
from tests.support import bad_packs, packs
from tests.support.checkers import with_each_checker
from tests.support.differential import Case, compare, load_copy
from tests.support.packs import blob, commit, copy, tree, varint
from tests.support.server import Work, run

KEPT, OLD_FILE, NEW_FILE = blob(b"kept"), blob(b"line\n" * 20), blob(b"line\n" * 21)
OLD_TREE = tree((b"100644", b"a", KEPT), (b"100644", b"b", OLD_FILE))
NEW_TREE = tree((b"100644", b"a", KEPT), (b"100644", b"b", NEW_FILE))
OLD_COMMIT = commit(OLD_TREE)
NEW_COMMIT = commit(NEW_TREE, OLD_COMMIT)


def delta_entry(base, target):
    return packs.ref_delta(base, packs.delta(base.data, target.data))


def store(*objects, rank=0):
    return {obj.oid: RankedObject(TYPES_BY_NAME[obj.kind.encode()], obj.data, rank) for obj in objects}


THIN_PACK = packs.pack(NEW_COMMIT, delta_entry(OLD_TREE, NEW_TREE), delta_entry(OLD_FILE, NEW_FILE))
THIN = Case(THIN_PACK, store(OLD_TREE, OLD_FILE))


@pytest.fixture(scope="module", params=["linked", "through Python's modules"])
def accept(request):
    """The checker as it is loaded, and as it works where Python hides its zlib and OpenSSL."""
    if request.param == "linked":
        return compiled.accept
    return load_copy(sys.modules["ravenna.packs._checker"].__file__).accept


def mutated_cases(count):
    """The fuzzer's seeds, each with a few bytes changed, dropped, or copied from another."""
    rng = random.Random(1)
    for _ in range(count):
        recipe = bytearray(rng.choice(SEEDS))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(recipe))
            donor = rng.choice(SEEDS)
            borrowed = donor[rng.randrange(len(donor)) :][: rng.randint(1, 12)]
            nudged = bytes([(recipe[at] + rng.choice((-1, 1))) % 256])
            recipe[at : at + 1] = rng.choice([b"", rng.randbytes(1), nudged, borrowed])
        yield build(bytes(recipe))


def test_the_compiled_checker_was_built():
    assert compiled.accept, "build it with: python scripts/build_checker.py"


@pytest.mark.parametrize("attributes", [{}, {"INTERFACE_VERSION": compiled.INTERFACE_VERSION + 1}])
def test_an_extension_built_from_other_source_is_not_used(attributes):
    script = f"""
import sys, types
sys.modules["ravenna.packs._checker"] = types.SimpleNamespace(**{attributes})
from ravenna.packs.check import compiled
from ravenna.packs.read import compiled_reads
print(compiled.accept, compiled_reads.rebuild)
"""
    assert run(sys.executable, "-c", script).stdout == b"None None\n"


@pytest.mark.parametrize("rank", [0, UNTRUSTED - 1])
def test_trusted_bases_leave_only_the_parent_to_look_up(accept, rank):
    found = compare(accept, Case(THIN_PACK, store(OLD_TREE, OLD_FILE, rank=rank)))
    assert list(found.objects) == [NEW_COMMIT.oid, NEW_TREE.oid, NEW_FILE.oid]
    assert found.outside == {COMMIT: {OLD_COMMIT.oid}}


def test_a_condemned_base_vouches_for_nothing(accept):
    found = compare(accept, Case(THIN_PACK, store(OLD_TREE, OLD_FILE, rank=UNTRUSTED)))
    assert found.outside == {COMMIT: {OLD_COMMIT.oid}, BLOB: {KEPT.oid}}


def test_a_base_vouches_for_a_link_only_as_its_own_kind(accept):
    mistyped = tree((b"40000", b"a", KEPT))
    found = compare(accept, Case(packs.pack(delta_entry(OLD_TREE, mistyped)), store(OLD_TREE)))
    assert found.outside == {TREE: {KEPT.oid}}


def test_every_missing_base_is_asked_for_once(accept):
    entries = delta_entry(OLD_TREE, NEW_TREE), KEPT, delta_entry(KEPT, blob(b"kept too"))
    pack = packs.pack(*entries, delta_entry(OLD_FILE, NEW_FILE), delta_entry(OLD_FILE, blob(b"line")))
    asked = []
    assert accept(pack, 20, asked.append, 10, 10_000) is None
    assert asked == [OLD_TREE.oid, OLD_FILE.oid]


def test_an_error_in_find_base_reaches_the_caller(accept):
    with pytest.raises(KeyError):
        accept(THIN_PACK, 20, {}.__getitem__, 10, 10_000)
    with pytest.raises(TypeError, match="find_base must return"):
        accept(THIN_PACK, 20, lambda oid: (TREE, "text", 0), 10, 10_000)


def test_the_budget_counts_deltas_results_and_bases(accept):
    deltas = packs.delta(OLD_TREE.data, NEW_TREE.data) + packs.delta(OLD_FILE.data, NEW_FILE.data)
    needed = len(deltas) + sum(len(obj.data) for obj in (NEW_COMMIT, NEW_TREE, NEW_FILE, OLD_TREE, OLD_FILE))
    assert compare(accept, THIN._replace(budget=ReadBudget(3, needed)))
    assert not compare(accept, THIN._replace(budget=ReadBudget(3, needed - 1)))
    assert not compare(accept, THIN._replace(budget=ReadBudget(2, needed)))


def test_what_only_python_can_judge_is_handed_over(accept):
    small = blob(bytes(1000))
    grown = varint(1000) + varint(10**7) + copy(0, 1000) * 10**4
    chain = [blob(b"version %d" % number) for number in range(4098)]
    odd_packs = {
        "a tag": [KEPT, packs.tag(KEPT)],
        "an object twice": [KEPT, KEPT],
        "a base that comes later": [delta_entry(OLD_FILE, NEW_FILE), OLD_FILE],
        "a .gitmodules file": [tree((b"100644", b".gitmodules", KEPT)), KEPT],
        "a delta that grows": [small, packs.ref_delta(small, grown)],
        "a long chain": [chain[0], *itertools.starmap(delta_entry, itertools.pairwise(chain))],
        "deep directories": bad_packs.nested(2049),
    }
    for name, entries in odd_packs.items():
        case = Case(packs.pack(*entries), store(OLD_FILE), budget=ReadBudget(10**6, 2**40))
        assert case.given_to(accept) is None, name


def test_the_most_that_it_accepts_is_within_the_default_limits():
    """It is not told the limits, so lowering one below its own bound in csrc/pack.c must not go unseen."""
    small = blob(bytes(1024))
    grown = varint(1024) + varint(4 * 2**20) + copy(0, 1024) * 4096
    chain = [blob(b"version %d" % number) for number in range(1025)]
    for entries in (
        [small, packs.ref_delta(small, grown)],
        [chain[0], *itertools.starmap(delta_entry, itertools.pairwise(chain))],
        bad_packs.nested(63),
        [commit(OLD_TREE, message=b"m" * (16 * 2**20 - 1000))],
    ):
        assert compare(compiled.accept, Case(packs.pack(*entries), {}))


def test_the_checkers_agree_on_the_packs_that_servers_are_tested_with(accept):
    refused = [objects for objects, _ in bad_packs.REFUSED.values()]
    cases = [Case(packs.pack(*objects), store(*bad_packs.BASE)) for objects in refused]
    cases += [Case(packs.pack(*objects), store(*bad_packs.BASE)) for objects in bad_packs.ACCEPTED.values()]
    assert any([compare(accept, case) for case in cases])  # noqa: C419 (every case must run)


def test_the_checkers_agree_on_names_near_the_reserved_ones():
    stems = [".git", ".GIT", ".gitmodules", ".gitModules", "git~1", "gitmod~4", "GI7EBA~9", "git", ".", ""]
    stems += [".gitattributes", "gitatt~1", "gi7d29~1", "gi7eb~10", "~1000000"]
    ignored = ["\u200c", "\u200f", "\u202a", "\u202e", "\u206a", "\u206f", "\ufeff"]
    affixes = ["", ".", " ", ":", "\\", "a\\", "/", "x", "\u200b", "\uffff", *ignored]
    accepted = set()
    for stem, before, inside, after in itertools.product(stems, affixes, ["", *ignored[:2]], affixes):
        name = before + stem[:2] + inside + stem[2:] + after
        for mode in b"100644", b"120000":
            if compare(compiled.accept, Case(packs.pack(tree((mode, name.encode(), KEPT))), {})):
                accepted.add(name)
    assert {".gitmodules", ".gitattributes", ".gitx", "x.git", "a\\git", "\u200cgit", "..."} <= accepted


@pytest.mark.parametrize(
    ("entry", "is_accepted"),
    [
        (b"0100644 a\0" + KEPT.oid, True),
        (b"00100644 a\0" + KEPT.oid, False),
        (b"100644 %s\0" % ("é" * 2048).encode() + KEPT.oid, True),
        (b"100644 %s\0" % ("é" * 2048 + "x").encode() + KEPT.oid, False),
        (b"160000 a\0" + bytes(19) + b"\1", True),
        (b"160000 a\0" + bytes(20), False),
    ],
    ids=["longest mode", "mode too long", "longest name", "name too long", "submodule", "null submodule"],
)
def test_the_edges_of_the_rules_for_tree_entries(entry, is_accepted):
    assert bool(compare(compiled.accept, Case(packs.pack(packs.Obj("tree", entry)), {}))) == is_accepted


@pytest.mark.parametrize(
    ("result_bytes", "instructions", "is_accepted"),
    [(0x10000, b"\x80", True), (0, b"\x80", False), (1, b"\1x", True), (1, b"\0\1x", False)],
    ids=["a copy of 0 means 64 KiB", "and not nothing", "an insert", "the reserved instruction"],
)
def test_the_edges_of_the_rules_for_deltas(result_bytes, instructions, is_accepted):
    base = blob(bytes(0x10001))
    pack = packs.pack(base, bad_packs.delta_on(base, result_bytes, instructions))
    assert bool(compare(compiled.accept, Case(pack, {}))) == is_accepted


def test_the_checkers_agree_on_the_order_of_entries():
    entries = list(itertools.product([b"100644", b"40000"], [b"a", b"a.", b"a.b", b"a0"]))
    accepted = 0
    for chosen in itertools.product(entries, repeat=4):
        listing = tree(*((mode, name, KEPT) for mode, name in chosen))
        accepted += bool(compare(compiled.accept, Case(packs.pack(listing), {})))
    assert accepted == 2**4  # Each name once, as a file or as a directory, in the one right order.


def test_the_checkers_agree_on_mutated_packs(accept):
    assert all(compare(accept, build(seed)) for seed in SEEDS)
    accepted = sum(bool(compare(accept, case)) for case in mutated_cases(4000))
    assert 400 < accepted < 3600


def test_a_pack_that_is_cut_or_has_a_flipped_bit_is_never_misread(accept):
    whole = packs.whole(NEW_COMMIT)
    pack = packs.pack(whole, packs.ofs_delta(len(whole), packs.delta(NEW_COMMIT.data, OLD_COMMIT.data)))
    body = pack[:-20]
    assert compare(accept, Case(pack, {}))
    for at in range(len(pack)):
        assert not compare(accept, Case(pack[:at], {}))
        assert not compare(accept, Case(pack[:at] + bytes([pack[at] ^ 1]) + pack[at + 1 :], {}))
    for at, bit in itertools.product(range(len(body)), range(8)):
        damaged = body[:at] + bytes([body[at] ^ 1 << bit]) + body[at + 1 :]
        compare(accept, Case(damaged + THIN.format.hasher(damaged).digest(), {}))


@pytest.mark.parametrize("format", FORMATS)
def test_what_git_sends_is_accepted(accept, tmp_path, format):
    work = Work(tmp_path / "work", f"--object-format={format}")
    text = "".join(f"line {number}\n" for number in range(20_000)).encode()
    names = [".gitignore", ".github/ci.yml", "naïve/文書.txt", "run.sh", "empty"]
    for name in names:
        (work.path / name).parent.mkdir(exist_ok=True)
        (work.path / name).write_text("" if name == "empty" else f"# {name}\n")
    (work.path / "run.sh").chmod(0o755)
    (work.path / "link").symlink_to("run.sh")
    work.commit(b"*.bin binary\n", ".gitattributes")
    first = work.commit(b'[submodule "s"]\n\tpath = s\n\turl = ../s\n', ".gitmodules")
    work.git("add", ".")
    work.git("update-index", "--add", "--cacheinfo", f"160000,{first},s")
    work.commit(text, "src/long")
    work.commit(text + b"one\n", "src/long")
    side = work.commit(text + b"one\ntwo\n", "src/long")
    merge = work.git("commit-tree", "-p", first, "-p", side, "-m", "merge", "HEAD^{tree}")
    signature = b"\ngpgsig -----BEGIN PGP SIGNATURE-----\n \n abc\n -----END PGP SIGNATURE-----\n\n"
    signed = run("git", "cat-file", "commit", merge, cwd=work.path).stdout.replace(b"\n\n", signature)
    tip = work.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=signed)

    class Repository:
        def get(self, oid):
            kind = work.git("cat-file", "-t", oid.hex())
            content = run("git", "cat-file", kind, oid.hex(), cwd=work.path).stdout
            return RankedObject(TYPES_BY_NAME[kind.encode()], content, 0)

    for have, flags in itertools.product([first, f"{side}~2", tip], [[], ["--delta-base-offset"]]):
        command = "git", "pack-objects", "--revs", "--thin", "--stdout", *flags
        pack = run(*command, cwd=work.path, stdin=f"{tip}\n^{have}\n".encode()).stdout
        found = compare(accept, Case(pack, Repository(), FORMATS[format]))
        expected = work.git("rev-list", "--objects", "--no-object-names", tip, f"^{have}").split()
        assert {oid.hex() for oid in found.objects} == set(expected)


@with_each_checker
async def test_a_replica_that_must_load_the_bases_keeps_to_its_checker(site, checker):
    main = b"refs/heads/main"
    await site.push([(main, None, OLD_COMMIT)], OLD_COMMIT, OLD_TREE, OLD_FILE, KEPT)
    entries = NEW_COMMIT, delta_entry(OLD_TREE, NEW_TREE), delta_entry(OLD_FILE, NEW_FILE)

    outcomes = await site.push([(main, OLD_COMMIT, NEW_COMMIT)], *entries, replica=site.new_replica())

    assert outcomes == {main: "ok"}
    metrics = site.runtime.metrics.registry
    assert metrics.get_sample_value("ravenna_packs_checked_total", {"checker": checker}) == 2


def test_calls_may_overlap(accept):
    """The objects are large enough for the GIL to be released, and `find_base` itself checks a pack."""

    def check(number):
        old = blob(random.Random(number).randbytes(300_000))
        new = blob(old.data + b"more")
        wide = tree(*((b"100644", b"%05d" % name, blob(b"%d" % name)) for name in range(10_000)))
        delta = varint(len(old.data)) + varint(len(new.data)) + copy(0, len(old.data)) + b"\4more"

        class Reentrant:
            def get(self, oid):
                assert compare(accept, THIN)
                return store(old)[oid]

        found = compare(accept, Case(packs.pack(wide, packs.ref_delta(old, delta)), Reentrant()))
        return list(found.objects) == [wide.oid, new.oid]

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(check, range(4)))


def test_nothing_leaks_whether_a_pack_is_accepted_or_not(accept):
    bad_stream = packs.pack(packs.header(BLOB, 2) + zlib.compress(b"x"))
    cases = [THIN, Case(THIN_PACK, {}), Case(bad_stream, {}), *mutated_cases(300)]
    bases = [base for case in cases for base in case.stored.values()]
    given = [*(case.pack for case in cases), *bases, *(base.content for base in bases)]

    def check_all():
        for case in cases:
            case.given_to(accept)
        with pytest.raises(KeyError):
            accept(THIN_PACK, 20, store(OLD_TREE).__getitem__, 10, 10_000)
        gc.collect()
        # Python's cache of method look-ups keeps the names that the extension makes for them.
        sys._clear_type_cache()

    check_all()
    references = [sys.getrefcount(obj) for obj in given if obj]
    tracemalloc.start()
    try:
        check_all()
        leaked_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert leaked_bytes < 1000
    assert [sys.getrefcount(obj) for obj in given if obj] == references
