"""Landing, compared with `git rebase`: merge attributes, cherry-picks and encodings."""

import random
from collections import Counter

import pytest

from tests.support.random_attributes import random_attribute_files, random_paths, write_files
from tests.support.server import Work, new_name, run

LAND = "topic:refs/land/main"
LINES = b"".join(b"line %d\n" % n for n in range(30))
MERGE_STATES = ["merge=union", "merge=union", "-merge", "binary", "merge", "merge=text", "merge=custom"]
AUTHORS = [("UTF-8", "Zoë"), ("ISO-8859-1", "Zoë"), ("windows-1251", "Юлия"), ("EUC-JP", "山田")]


def save(work, files, message="change", encoding="UTF-8", author="Zoë"):
    write_files(work.path, files)
    work.git("add", "-A")
    env = {"GIT_AUTHOR_NAME": author.encode(encoding).decode(errors="surrogateescape")}
    settings = ["-c", f"i18n.commitEncoding={encoding}"]
    stdin = f"{message} by {author}".encode(encoding)
    work.git(*settings, "commit", "-q", "--allow-empty", "-F-", stdin=stdin, env=env)
    return work.git("rev-parse", "HEAD")


def with_line(content, number, text):
    lines = content.split(b"\n")
    lines[number] = text
    return b"\n".join(lines)


def rebased_by_git(work, base):
    """Return what `git rebase` makes of topic, or None at a conflict. A custom driver always fails."""
    work.git("checkout", "-q", "--detach", "topic")
    rebase = ["git", "-c", "merge.custom.driver=false", "rebase", "main"]
    if run(*rebase, cwd=work.path, check=False).returncode:
        work.git("rebase", "--abort")
        return None
    return described(work, f"{base}..HEAD")


def described(work, commits):
    return work.git("log", "--format=%T %an <%ae> %ad %e %B", commits)


def land(server, name, work):
    """Push main, land topic, and return how the landing's push went."""
    work.git("push", "-qf", server.url(name), "main")
    return run("git", "push", server.url(name), LAND, cwd=work.path, check=False)


def random_edit(randomness, work, paths):
    path = randomness.choice(paths)
    text = b"edit %d" % randomness.randrange(10**6)
    return {path: with_line((work.path / path).read_bytes(), randomness.choice([2, 2, 14, 26]), text)}


def test_random_landings_give_what_git_rebase_gives(server, tmp_path):
    seen = Counter()
    for seed in range(30):
        randomness = random.Random(seed)
        name, work = new_name(), Work(tmp_path / str(seed))
        paths = random_paths(randomness, 2)
        base = save(work, random_attribute_files(randomness, MERGE_STATES) | dict.fromkeys(paths, LINES))

        work.git("checkout", "-qb", "topic")
        commits = [
            save(work, random_edit(randomness, work, paths), f"topic {n}", *randomness.choice(AUTHORS))
            for n in range(randomness.randint(1, 3))
        ]
        work.git("checkout", "-q", "main")
        save(work, {"other": b"1"})
        if randomness.random() < 0.4:
            work.git("cherry-pick", commits[0])
        if randomness.random() < 0.3:  # The branch's rules count, and not the landing's.
            save(work, random_attribute_files(randomness, MERGE_STATES))
        for _ in range(randomness.randint(1, 2)):
            save(work, random_edit(randomness, work, paths))

        expected = rebased_by_git(work, base)
        pushed = land(server, name, work)
        said = pushed.stderr.decode()
        if expected is None:
            assert "conflict: " in said, (seed, said)
        else:
            assert not pushed.returncode, (seed, said)
            work.git("fetch", "-q", server.url(name), "main")
            assert described(work, f"{base}..FETCH_HEAD") == expected, seed
        seen.update(word for word in ("conflict: ", "Left out", "(rebased)") if word in said)
    assert len(seen) == 3 and min(seen.values()) >= 3, seen


@pytest.mark.parametrize(
    ("state", "lands"), [("merge=union", True), ("-merge", False), ("merge=ours", False)]
)
def test_the_rules_of_the_directory_that_the_branch_moved_a_file_to_apply(server, name, work, state, lands):
    save(work, {"news": LINES})
    work.git("checkout", "-qb", "topic")
    save(work, {"news": LINES + b"mine\n" if lands else b"mine\n" + LINES})
    work.git("checkout", "-q", "main")
    (work.path / "news").unlink()
    save(work, {"doc/news": LINES + b"theirs\n", "doc/.gitattributes": f"news {state}".encode()})
    assert (land(server, name, work).returncode == 0) == lands
    mine = b"mine\n" if lands else b""
    assert server.client.read_file(name, "main", "doc/news") == LINES + b"theirs\n" + mine


def test_api_commits_and_merges_obey_merge_attributes_too(server, name, work):
    base = save(work, {".gitattributes": b"news merge=union\n", "news": b"start\n"})
    work.git("push", "-q", server.url(name), "main")
    for line in ("one\n", "two\n"):
        server.client.commit(name, "main", line, put={"news": "start\n" + line}, expected=base, land=True)
    side = save(work, {"news": b"start\nthree\n"})
    work.git("checkout", "-qb", "topic", base)
    work.git("merge", "-q", "--no-ff", "--no-edit", side)
    work.git("push", "-q", server.url(name), LAND)
    assert server.client.read_file(name, "main", "news") == b"start\none\ntwo\nthree\n"


@pytest.fixture
def picked(work):
    """A topic of two commits. Main, which is checked out, has made the first one's change too."""
    save(work, {"f": LINES})
    work.git("checkout", "-qb", "topic")
    save(work, {"f": with_line(LINES, 4, b"fix")}, "original")
    save(work, {"g": b"new"})
    work.git("checkout", "-q", "main")
    save(work, {"f": with_line(LINES, 4, b"fix")}, "picked")
    return work


def test_an_agent_lands_again_with_no_fetch_after_a_commit_was_left_out(server, name, picked):
    save(picked, {"f": with_line(LINES, 4, b"better fix")})
    assert b"Left out" in land(server, name, picked).stderr
    picked.git("checkout", "-q", "topic")
    save(picked, {"h": b"more"})
    picked.git("push", server.url(name), LAND)
    assert server.client.read_file(name, "main", "f") == with_line(LINES, 4, b"better fix")
    assert server.client.read_file(name, "main", "h") == b"more"


@pytest.mark.parametrize("later", [{}, {"f": LINES + b"end\n"}])
def test_a_cherry_pick_that_was_reverted_neither_comes_back_nor_counts_as_landed(server, name, picked, later):
    picked.git("revert", "--no-edit", "HEAD")
    tip = save(picked, later)
    assert b"has since been reverted" in land(server, name, picked).stderr
    assert server.client.resolve(name).oid == tip


def test_the_same_line_in_another_place_is_no_cherry_pick(server, name, work):
    save(work, {"f": LINES})
    work.git("checkout", "-qb", "topic")
    save(work, {"f": LINES + b"same\n"})
    work.git("checkout", "-q", "main")
    save(work, {"f": b"same\n" + LINES})
    assert not land(server, name, work).returncode
    assert server.client.read_file(name, "main", "f") == b"same\n" + LINES + b"same\n"


def test_an_agent_may_make_a_change_again_that_it_has_taken_back(server, name, work):
    save(work, {"f": LINES})
    work.git("branch", "topic")
    save(work, {"f": LINES + b"theirs\n"})
    work.git("push", "-q", server.url(name), "main")
    work.git("checkout", "-q", "topic")
    for number, content in enumerate([b"flag\n" + LINES, LINES] * 2):
        save(work, {"f": content}, f"step {number}")
        work.git("push", "-q", server.url(name), LAND)
        assert server.client.read_file(name, "main", "f") == content + b"theirs\n"


def test_a_merge_quotes_the_whole_subject_of_a_head_in_another_encoding(server, name, work):
    base = save(work, {"f": b"1"})
    side = save(work, {"g": b"1"})
    work.git("checkout", "-qb", "topic", base)
    work.git("merge", "-q", "--no-ff", "--no-edit", side)
    save(work, {"h": b"1"}, "Правка\nв две строки", "koi8-r", "Юлия")
    work.git("checkout", "-q", "main")
    save(work, {"i": b"1"})
    assert not land(server, name, work).returncode
    assert next(iter(server.client.log(name))).subject.endswith(": Правка в две строки by Юлия")


def test_to_indent_a_line_is_no_cherry_pick_of_outdenting_it(server, name, work):
    save(work, {"f": with_line(LINES, 4, b"    call()")})
    work.git("checkout", "-qb", "topic")
    save(work, {"f": with_line(LINES, 4, b"        call()")})
    work.git("checkout", "-q", "main")
    save(work, {"f": with_line(LINES, 4, b"call()")})
    assert b"conflict: f" in land(server, name, work).stderr


def test_a_cherry_pick_may_differ_in_whitespace(server, name, work):
    save(work, {"f": LINES})
    work.git("checkout", "-qb", "topic")
    save(work, {"f": with_line(LINES, 4, b"a=1")})
    work.git("checkout", "-q", "main")
    save(work, {"f": with_line(LINES, 4, b"a = 1")})
    assert b"Left out" in land(server, name, work).stderr


def test_a_search_for_cherry_picks_that_reaches_its_limit_does_not_stop_the_landing(start_server, name, work):
    server = start_server(limits={"searched_picks_bytes_max": 1})
    save(work, {"f": LINES})
    work.git("checkout", "-qb", "topic")
    save(work, {"f": b"mine\n" + LINES})
    work.git("checkout", "-q", "main")
    save(work, {"f": b"mine\n" + LINES})
    save(work, {"f": b"mine\n" + LINES + b"theirs\n"})
    save(work, {"g": b"1"})
    said = land(server, name, work).stderr
    assert b"Nothing to land" in said and b"Left out" not in said
