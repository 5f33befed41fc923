"""The log, a commit and a comparison, in a real browser."""

import base64
import html
import os
import re

import pytest

MARKUP = "<img src=x onerror=alert(1)>"
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
SOURCE = '"""A docstring\n\none\ntwo\nthree\nfour\nif it goes on\n"""\n\ndef total(a, b):\n    return a + b\n'
ZEROS = "0" * 40


def commit(work, message, files, *flags):
    """Commit these files, of which None deletes one, and return the commit."""
    for path, content in files.items():
        file = work.path / path
        file.parent.mkdir(exist_ok=True)
        if content is None:
            file.unlink()
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    work.git("add", "-A")
    work.git("commit", "--allow-empty", "-m", message, *flags)
    return work.git("rev-parse", "HEAD")


def get(server, path):
    """Return a page's HTML, for what needs no browser."""
    response = server.request("GET", path)
    assert response.status == 200, response.body[-600:]
    return response.body.decode()


def link(page, pattern):
    """Return the address of the first link whose attributes match, from the server's root."""
    href = re.search(rf"<a [^>]*{pattern}[^>]*>", page)[0]
    return "/" + html.unescape(re.search('href="([^"#]*)', href)[1]).lstrip("./")


def file_text(console, path):
    """Return all text of one file's part of the diff."""
    [text] = [text for text in console.texts(".diff-file") if path in text.partition("\n")[0]]
    return text


def test_the_log_is_paged_and_filtered(console, server, name, work):
    commit(work, "Start", {"src/a*.py": "one\n"})
    for number in range(50):
        work.git("commit", "--allow-empty", "-m", f"Step {number}")
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    tip = commit(work, MARKUP, {"src/ab.py": "two\n"}, "--author", "Ada &amp; Co <ada@example.com>")
    work.git("push", server.url(name, server.new_token(name, name="agent-7")), "HEAD:refs/heads/agents/seven")
    server.call("Checks/SetStatus", name=name, revision=tip, check="unit", state="failure")

    log = f"/{name}/commits/agents/seven"
    console.open(log)
    assert console.texts(".commit-subject")[:2] == [MARKUP, "Step 49"]
    assert console.texts(".commit-list .badge") == ["1 check failed"]
    console.follow(text="Older")
    assert console.texts(".commit-subject") == ["Step 0", "Start"]
    console.follow(text="Newer")
    assert console.count(".commit-subject") == 50

    console.find("#author").send_keys("ADA")
    console.follow(text="Filter")
    assert console.texts(".commit-subject") == [MARKUP]
    assert "Ada &amp; Co" in console.text(".commit-list")
    console.check_accessibility()
    for ending, subjects in [
        ("?actor=agent-7", [MARKUP]),
        ("?text=step+49", ["Step 49"]),
        ("?exclude=main", [MARKUP]),
        ("/src/a*.py", ["Start"]),
        ("?until=1999-01-01", []),
    ]:
        assert console.open(log + ending) == 200
        assert console.texts(".commit-subject") == subjects
    assert "No commits match" in console.text()
    assert console.open(f"/{name}/commits/no/such") == 404


def test_a_commit_shows_who_landed_it_its_checks_and_its_lines(console, server, name, work):
    root = commit(work, "Start", {"sum.py": SOURCE})
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    edited = {"sum.py": SOURCE.replace("a + b", "a + b + 1"), f"{MARKUP}.html": f"{MARKUP}\n"}
    oid = commit(work, f"{MARKUP}\n\n<script>alert(2)</script>\u202e", edited)
    work.git("push", server.url(name, server.new_token(name, name="agent-7")), "HEAD:refs/land/main")
    report = {"name": name, "revision": oid, "description": MARKUP, "output": "<b>boom</b>"}
    server.call("Checks/SetStatus", check="unit", state="failure", link="https://ci.example/1", **report)

    assert console.open(f"/{name}/commit/{oid[:12]}") == 200
    assert console.text("h1") == MARKUP
    assert console.text(".commit-message") == "<script>alert(2)</script>\\u202e"
    assert console.count("main img, main script, main b") == 0
    assert console.text("#parents") == root[:10]
    assert "On main by agent-7" in console.text("#landed")
    assert f"/{name}/agents/" in console.find("#landed .actor").get_attribute("href")
    assert console.find("#checks a").get_attribute("href") == "https://ci.example/1"
    assert console.find(".button.danger").get_attribute("href").endswith(f"/{name}/revert?commit={oid}")

    assert console.text(".diff-summary summary").split() == ["2", "files", "changed", "+2", "\N{MINUS SIGN}1"]
    assert console.texts("tr.removed td") == ["11", "", "\N{MINUS SIGN}", "return a + b"]
    assert console.texts("tr.added td")[-4:] == ["", "11", "+", "return a + b + 1"]
    assert "".join(console.texts("mark")) == "+1"
    # The hunk starts at the end of a docstring, which must not be taken for the start of one.
    assert "def" in console.texts("tr.context .hl-keyword")
    console.find("tr.removed a").click()
    assert console.text("tr:has(:target) td:last-child") == "return a + b"
    console.check_accessibility()

    console.sign_in(server, server.new_token(name, write=False))
    console.open(f"/{name}/commit/{root}")
    assert "root commit" in console.text("#parents")
    assert console.count("tr.added") == 11
    assert "Revert" not in console.texts(".button")


def test_a_diff_says_what_is_unusual_about_each_file(console, server, name, work):
    before = {"old": SOURCE, "run": "x\n", "dos": "same\n", "ends": "end\n", "kind": "k\n", "gone": "g\n"}
    commit(work, "Start", {**before, "dot.gif": PIXEL, "data": b"\0a"})
    (work.path / "run").chmod(0o755)
    (work.path / "kind").unlink()
    (work.path / "kind").symlink_to("target")
    (work.path / "module").mkdir()
    work.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    after = {"old": None, "new": SOURCE, "dos": "same\r\n", "ends": "end", "gone": None, "blank": ""}
    after |= {"dot.gif": PIXEL + b"\0", "data": b"\0b", os.fsdecode(b"caf\xe9"): b"caf\xe9\n"}
    oid = commit(work, "Odd things", after)
    work.git("push", server.url(name), "HEAD:refs/heads/main")

    console.open(f"/{name}/commit/{oid}")
    for path, expected in {
        "old → new": "The content is unchanged",
        "run": "file → executable (100644 → 100755)",
        "dos": "sameCRLF",
        "ends": "endno newline at end of file",
        "kind": "file → symlink",
        "gone": "deleted",
        "blank": "The file is empty",
        "module": f"Subproject commit {'1' * 40}",
        "caf\\xe9": "not UTF-8",
    }.items():
        assert expected in file_text(console, path)
    assert console.find(".diff .hidden-character").get_attribute("data-label") == "\\xe9"
    decode = "const images = [...document.querySelectorAll('.diff img')]; images[0].scrollIntoView();"
    decode += "return Promise.all(images.map(image => image.decode().then(() => image.naturalWidth)))"
    assert console.run(decode) == [1, 1]

    assert "download" not in file_text(console, "data")
    console.find(".diff-file details:not([open]) summary").click()
    assert file_text(console, "data").count("download") == 2
    console.check_accessibility()


def test_a_merge_is_compared_with_either_parent(server, name, work):
    root = commit(work, "Start", {"file": "one\n"})
    side = commit(work, "Side", {"from-side": "side\n"})
    work.git("reset", "--hard", root)
    commit(work, "Main", {"from-main": "main\n"})
    work.git("merge", "--no-edit", side)
    work.git("push", server.url(name), "HEAD:refs/heads/main")

    first = get(server, f"/{name}/commit/main")
    assert "from-side" in first and "from-main" not in first
    second = get(server, link(first, "parent=2"))
    assert "from-main" in second and "from-side" not in second
    assert server.request("GET", f"/{name}/commit/main?parent=3").status == 404


def test_an_image_in_lfs_is_shown_as_one(server, name, work):
    work.git("lfs", "install", "--local")
    commit(work, "Add a dot", {".gitattributes": "*.gif filter=lfs diff=lfs -text\n", "dot.gif": PIXEL})
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    source = re.search('<img [^>]*src="[./]*([^"]*)', get(server, f"/{name}/commit/main"))[1]
    assert server.request("GET", f"/{source}").body == PIXEL


@pytest.mark.parametrize("path", [os.fsdecode(b"caf\xe9"), "a\\x41", "[a] #?&%+\n*"])
def test_a_folded_file_opens_whatever_its_name(server, name, work, path):
    commit(work, "Long", {path: "wanted\n" * 600, "aA": "other\n"})
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    opened = get(server, link(get(server, f"/{name}/commit/main"), "file="))
    assert opened.count(">wanted<") == 600


def test_large_diffs_fold_and_come_in_pages(server, name, work):
    files = {f"many/{number:03}": f"{number}\n" * 40 for number in range(230)}
    files |= {"a-long": "".join(f"line {number}\n" for number in range(1, 4001)), "b-wide": "w" * 2_000_000}
    commit(work, "Much", files)
    work.git("push", server.url(name), "HEAD:refs/heads/main")

    page = get(server, f"/{name}/commit/main")
    assert "232 files changed" in page and "+13,201" in page
    assert 2900 < page.count('<tr class="added">') <= 3000
    assert len(page) < 1_200_000
    shown = re.findall(r'<h3 class="mono"><bdi>(.*?)<', page)
    later = page
    while 'rel="next"' in later:
        later = get(server, link(later, 'rel="next"'))
        shown += re.findall(r'<h3 class="mono"><bdi>(.*?)<', later)
    assert shown == sorted(files)
    assert "101 to 200 shown" in get(server, link(later, 'rel="prev"'))

    assert ">line 1<" not in page
    opened = get(server, link(page, "file=a-long"))
    assert ">line 3000<" in opened and ">line 3001<" not in opened
    assert ">line 4000<" in get(server, link(opened, 'rel="next"'))
    assert "The diff is cut at 1 MiB" in get(server, link(page, "file=b-wide"))


@pytest.fixture
def branches(server, name, work):
    """A main that has moved on, and three branches from before that. Gives their tips by name."""
    root = commit(work, "Start", {"sum.py": SOURCE, "notes": "one\n"})
    tips = {}
    for branch, files in {
        "main": {"notes": "main\n"},
        "agents/<b>": {"sum.py": SOURCE.replace("a + b", "a - b")},
        "rival": {"sum.py": SOURCE.replace("a + b", "a * b")},
        "stale": {"notes": "stale\n"},
    }.items():
        work.git("reset", "--hard", root)
        tips[branch] = commit(work, f"Work on {branch}", files)
        work.git("push", server.url(name), f"HEAD:refs/heads/{branch}")
    return tips


def test_a_comparison_says_whether_a_branch_can_land(console, server, name, branches):
    server.call("Checks/SetStatus", name=name, revision="agents/<b>", check="unit", state="success")
    console.open(f"/{name}/compare")
    console.find("#revision").send_keys("agents/<b>")
    console.follow(text="Compare")
    assert console.text("h1") == "agents/<b> against main"
    assert console.text("#distance").startswith("1 commit ahead · 1 behind")
    assert console.text("#verdict") == "No conflicts with main."
    assert console.texts(".commit-subject") == ["Work on agents/<b>"]
    assert "1 check passed" in console.text("#checks")
    assert console.texts("#overlaps .ref, #overlaps .badge") == ["rival", "would conflict"]
    assert console.texts(".diff-file h3") == ["sum.py"]
    land = console.find(".button.primary").get_attribute("href")
    assert land.endswith(f"/{name}/land?revision=agents/%3Cb%3E&branch=main")
    console.check_accessibility()

    console.open(f"/{name}/compare/stale")
    assert console.text("#verdict") == "It would conflict with main in notes."
    console.open(f"/{name}/compare/main..rival")
    assert console.texts(".diff-file h3") == ["notes", "sum.py"]

    landed = server.client.land(name, "main", "rival").commit
    console.open(f"/{name}/compare/rival")
    assert console.text("#verdict") == f"It has landed on main, rebased as {landed[:10]}."
    assert "Land" not in console.texts(".button")
    console.open(f"/{name}/commit/{branches['rival']}")
    assert f"rebased as {landed[:10]}" in console.text("#landed")

    console.sign_in(server, server.new_token(name, "refs/heads/agents/*"))
    console.open(f"/{name}/compare/stale")
    assert "Land" not in console.texts(".button")
    assert console.open(f"/{name}/compare/main...nothing") == 404


def test_a_comparison_is_shown_without_what_is_too_slow_or_too_large(start_server, name, work):
    server = start_server(limits={"overlaps_wait_seconds": 0, "diff_paths_max": 2})
    commit(work, "Start", {"file": "one\n"})
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    commit(work, "Five files", dict.fromkeys("abcde", "x\n"))
    work.git("push", server.url(name), "HEAD:refs/heads/topic")

    page = get(server, f"/{name}/compare/topic")
    assert "Five files" in page and "This diff is too large to show" in page
    assert "No conflicts" not in page
    assert "No conflicts" in get(server, link(page, "wait=1"))


def test_a_public_repositorys_history_needs_no_token_and_offers_no_action(server, name, branches):
    server.call("Checks/SetStatus", name=name, revision="main", check="unit", state="success")
    for is_public in False, True:
        server.call("Repositories/SetVisibility", name=name, public=is_public)
        for ending, subject in ("commits", "main"), ("commit/main", "main"), ("compare/rival", "rival"):
            page = server.request("GET", f"/{name}/{ending}", headers={"Authorization": ""}).body.decode()
            assert (f"Work on {subject}" in page) == is_public
            assert "/land?" not in page and "/revert?" not in page


def test_the_links_in_webhook_deliveries_lead_to_pages(console, server, name, work, branches):
    work.git("checkout", "--orphan", "unrelated")
    orphan = commit(work, "Alone", {"alone": "x\n"})
    work.git("push", server.url(name), "HEAD:refs/heads/unrelated")
    main, rival = branches["main"], branches["rival"]
    root = work.git("rev-parse", f"{main}^")

    for before, after, heading, files in [
        (root, main, f"{main[:10]} against {root[:10]}", ["notes"]),
        (ZEROS, rival, f"{rival[:10]} against main", ["sum.py"]),  # a new branch
        (ZEROS, orphan, f"{orphan[:10]} against main", ["alone", "notes"]),
        (ZEROS, main, "Work on main", ["notes"]),  # a new ref that adds nothing
        (rival, ZEROS, "Work on rival", ["sum.py"]),  # a deletion
    ]:
        assert console.open(f"/{name}/compare/{before}...{after}") == 200
        assert (console.text("h1"), console.texts(".diff-file h3")) == (heading, files)
