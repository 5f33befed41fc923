"""Reading code: trees, files of every kind, READMEs, blame, search and the menu of branches."""

import struct
import zlib
from types import SimpleNamespace

import pytest
from selenium.webdriver import ActionChains, Keys

from ravenna.git.lfs import Pointer
from tests.support.server import Work, bearer, new_name, until


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


# One grey pixel.
PNG = (
    b"\x89PNG\r\n\x1a\n"
    + png_chunk(b"IHDR", struct.pack(">II5B", 1, 1, 8, 0, 0, 0, 0))
    + png_chunk(b"IDAT", zlib.compress(b"\0\x80"))
    + png_chunk(b"IEND", b"")
)
MARKUP = "<img src=x onerror='window.hacked=1'>"
ODD_NAME = f"{MARKUP} 100%#?.txt"
PROGRAM = 'def add(a, b):\n\t"""<b>Add</b>."""\n\n    return a + b  # sum\n\n\nprint(add(1, 2))\n'
README = f"""# Title

{MARKUP} <script>window.hacked = 1</script> <span id="content">mine</span>
![logo](docs/logo.png) [![badge](https://badges.invalid/a.svg)](https://example.invalid)
[guide](docs/guide.md#use)

| Name | Count |
|---|--:|
| a | 1 |

- [x] done

```python
import os  # {"long " * 60}
```
"""
FILES = {
    "README.md": README,
    "src/add.py": PROGRAM,
    "docs/guide.md": "[up](../src) ![logo](logo.png)\n\n" + "text\n\n" * 60 + "## Use\n",
    "docs/logo.png": PNG,
    "docs/README.rst": "Title\n=====\n<b>plain</b>\n",
    "a.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="1"><script>top.hacked=1</script></svg>',
    "a.html": "<script>window.hacked = 1</script>\n",
    "a.sh": "echo hello\n",
    "a.csv": f'name,note\na,"{MARKUP}, too"\n',
    "ragged.csv": "a,b\n1\n",
    "binary": b"\0\1\2",
    "empty": "",
    "crlf.txt": "one\r\ntwo\r\n",
    "latin1.txt": b"caf\xe9\n",
    "utf16.txt": "café\n".encode("utf-16"),
    "bidi.py": "a = 1 # \u202e x\n",
    "long.txt": "x" * 600_000 + "\nlast\n",
    "many.txt": "".join(f"line {number}\n" for number in range(1, 5011)),
    "huge.txt": "x\n" * (9 * 2**20),
    "caf\udce9/" + ODD_NAME: "odd\n",
    ".gitmodules": '[submodule "lib"]\n\tpath = lib\n\turl = ../other.git\n',
    **{f"wide/{number:03}": "x" for number in range(510)},
    "wide/README.md": "Found beyond the first page",
}


@pytest.fixture(scope="module")
def project(server, tmp_path_factory):
    """A repository with a file of each kind, and a branch with slashes that changes one."""
    work = Work(tmp_path_factory.mktemp("code") / "work")
    for path, content in FILES.items():
        (work.path / path).parent.mkdir(exist_ok=True)
        (work.path / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    (work.path / "inside").symlink_to("src/add.py")
    (work.path / "outside").symlink_to("../../secret")
    work.git("add", ".")
    work.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    work.git("commit", "-qm", MARKUP)
    first = work.git("rev-parse", "HEAD")
    work.git("checkout", "-qb", "agent/7/fix")
    second = work.commit(PROGRAM.replace("a + b", "b + a").encode(), "src/add.py")
    name = new_name()
    server.client.create_repository(name)
    branches = [f"main:refs/heads/agent/1/{number:02}" for number in range(60)]
    work.git("push", "-q", server.url(name), "main", "agent/7/fix", "main:refs/tags/agent/7", *branches)
    server.client.set_status(name, first, "tests", "success")
    return SimpleNamespace(name=name, url=f"/{name}", first=first, second=second)


def wait_for_images(console, selector, count):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.naturalWidth).length"
    until(lambda: console.run(script, selector) == count)


def test_the_front_page_has_the_tree_and_a_readme_that_can_do_no_harm(console, server, project):
    assert console.open(project.url) == 200

    assert console.text("#clone") == f"git clone {server.base}/{project.name}.git"
    assert MARKUP in console.text(".last-commit")
    assert "tests: success" in console.text(".last-commit")
    assert console.texts(".entries .name")[:5] == ["caf\\xe9", "docs", "lib", "src", "wide"]
    assert console.text(".markdown td[align=right]") == "1"
    assert console.text(".markdown .hl-keyword") == "import"
    assert console.text(".remote-image") == "badge"
    assert console.count(".markdown :checked") == console.count("#content") == 1
    console.run("document.querySelector('img[alt=logo]').scrollIntoView()")
    wait_for_images(console, ".markdown img", 1)
    assert console.run("return window.hacked") is None
    console.check_accessibility()
    archive = console.find("a[download]").get_attribute("href").removeprefix(server.base)
    assert console.run("return fetch(arguments[0]).then(r => r.text())", archive).startswith("PK")

    console.follow(text="guide")
    assert console.path == f"{project.url}/blob/main/docs/guide.md#user-content-use"
    console.follow(text="up")
    assert console.texts(".entries .name") == ["..", "add.py"]
    console.open(f"{project.url}/blob/main/docs/guide.md#use")
    assert console.run("return scrollY") > 0
    console.open(f"{project.url}/tree/main/docs")
    assert "<b>plain</b>" in console.text("#readme")


def test_each_entry_has_its_last_commit(console, project):
    def subjects():
        console.open(f"{project.url}/tree/agent/7/fix")
        return dict(zip(console.texts(".entries .name"), console.texts(".entries .change"), strict=True))

    # A busy machine may not find them in the time that one page has.
    until(lambda: subjects().items() >= {("src", "change"), ("docs", MARKUP), ("lib", MARKUP)})


def test_lines_are_linked_to_and_copied_without_their_numbers(console, project):
    console.open(f"{project.url}/blob/main/src/add.py#L4")
    assert console.texts(".selected") == ["return a + b  # sum"]

    console.find("#L2 a").click()
    keys = ActionChains(console.driver).key_down(Keys.SHIFT)
    keys.click(console.find("#L4 a")).key_up(Keys.SHIFT).perform()
    assert console.path.endswith("add.py#L2-L4")
    console.follow("#permalink")
    assert console.path == f"{project.url}/blob/{project.first}/src/add.py#L2-L4"
    assert console.count(".selected") == 3
    console.check_accessibility()

    script = "getSelection().selectAllChildren(document.querySelector('.source')); return `${getSelection()}`"
    assert console.run(script).rstrip("\n") == PROGRAM.rstrip("\n")


@pytest.mark.parametrize(("path", "line"), [("many.txt#L5005", "line 5005"), ("README.md#L1", "# Title")])
def test_a_link_reaches_a_line_that_the_first_view_lacks(console, project, path, line):
    console.open(f"{project.url}/blob/main/{path}")
    console.wait_for(line, ".selected")


def test_each_kind_of_file_is_shown_in_its_own_way(console, project):
    for path, selector, expected in [
        ("a.html", ".source", "<script>window.hacked = 1</script>"),
        ("a.sh", ".source", "echo hello"),
        ("a.csv", ".values td:last-child", f"{MARKUP}, too"),
        ("a.csv?plain=1", ".source", "name,note"),
        ("ragged.csv", ".source", "a,b"),
        ("a.svg?plain=1", ".source", "<script>"),
        ("binary", ".empty", "binary file"),
        ("empty", ".empty", "is empty"),
        ("huge.txt", ".empty", "too large"),
        ("crlf.txt", "#file", "CRLF"),
        ("latin1.txt", "#file", "Not UTF-8"),
        ("utf16.txt", ".source", "café"),
        ("bidi.py", ".source [data-label='U+202E']", "\u202e"),
        ("long.txt", ".notice", "Line 1 is too long"),
        ("long.txt?start=2", "#L2", "last"),
        ("inside", ".empty a[href$='/blob/main/src/add.py']", "src/add.py"),
        ("outside", ".empty", "../../secret, which is outside"),
        ("lib", f".empty a[href$='/other/tree/{'1' * 40}']", "../other.git"),
    ]:
        assert console.open(f"{project.url}/blob/main/{path}") == 200, path
        assert expected in console.text(selector), path
        assert console.run("return window.hacked") is None

    for path in "a.svg", "docs/logo.png":
        console.open(f"{project.url}/blob/main/{path}")
        wait_for_images(console, ".image-view img", 1)
        assert console.run("return window.hacked") is None
    console.open(f"{project.url}/blob/main/a.csv")
    console.check_accessibility()


def test_odd_names_and_wide_directories(console, project):
    console.open(project.url)
    console.follow(text="caf\\xe9")
    console.follow(text=ODD_NAME)
    assert console.text(".source") == "odd"
    assert console.text("h1").endswith(ODD_NAME)
    console.follow(text="Raw")
    assert console.text("body") == "odd"

    console.open(f"{project.url}/tree/main/wide")
    assert "Found beyond the first page" in console.text("#readme")
    console.follow("[rel=next]")
    assert console.texts(".entries .name")[1:3] == ["500", "501"]

    for address in "tree/main/nothing", "blob/nothing/a.sh", "blame/main/a.sh/b", "tree/agent":
        assert console.open(f"{project.url}/{address}") == 404
    assert "'agent' does not start with a branch" in console.text()


def test_the_menu_goes_to_the_same_file_on_another_branch(console, project):
    console.open(f"{project.url}/blob/main/src/add.py")
    console.find("#switcher summary").click()
    console.wait_for("More branches", "#refs")
    assert console.texts("#refs a")[0] == "main default"

    console.find("#switcher [name=q]").send_keys("FIX")
    until(lambda: console.texts("#refs a") == ["agent/7/fix"])
    console.check_accessibility()
    console.follow(text="agent/7/fix")
    assert console.path == f"{project.url}/blob/agent/7/fix/src/add.py"
    assert "b + a" in console.text(".source")

    console.open(f"{project.url}/refs?q=agent/7")
    assert console.texts("#refs a") == ["agent/7/fix", "agent/7"]
    console.open(f"{project.url}/refs?path=gone&q={project.second[:8]}")
    console.follow("#refs a")
    assert console.path == f"{project.url}/tree/{project.second}"


def test_blame_groups_lines_by_commit_and_goes_back(console, project):
    console.open(f"{project.url}/blame/agent/7/fix/src/add.py")
    assert console.texts(".blame-commit .subject") == [MARKUP, "change", MARKUP]
    assert "return" in console.texts(".hl-keyword")
    console.check_accessibility()

    console.follow("[aria-label='Blame before this change']")
    assert console.path == f"{project.url}/blame/{project.first}/src/add.py#L4"
    assert "a + b" in console.text(".selected")

    console.open(f"{project.url}/blame/main/many.txt")
    console.follow("[rel=next]")
    assert console.text("#L1001") == "line 1001"


def test_search_finds_files_and_lines(console, project):
    for query, paths in [("ADD", ["src/add.py"]), ("cs/gui", ["docs/guide.md"]), ("*.sh", ["a.sh"])]:
        console.open(f"{project.url}/search?q={query}")
        assert console.texts(".entries .name") == paths
    assert console.open(f"{project.url}/search?q=(&in=regex") == 400
    assert console.count(".notice.bad") == 1

    console.open(f"{project.url}/search?q=<B>add&in=text&revision=agent/7/fix")
    assert console.texts("mark") == ["<b>Add"]
    console.check_accessibility()
    console.follow(".source a")
    assert console.text(".selected") == '"""<b>Add</b>."""'


def test_lfs_files_and_a_repository_with_no_default_branch(console, server, name, work):
    server.client.create_repository(name)
    work.use_lfs()
    work.commit(b"*.bin filter=lfs -text\n*.png filter=lfs -text\n", ".gitattributes")
    work.commit(PNG, "logo.png")
    work.commit(b"x" * 2048, "model.bin")
    work.git("push", "-q", server.url(name), "main:refs/tags/v1")

    console.open(f"/{name}")
    assert "does not exist yet" in console.text(".notice")
    console.follow(text="v1")
    console.follow(text="logo.png")
    wait_for_images(console, ".image-view img", 1)
    console.open(f"/{name}/blob/v1/model.bin")
    assert "2 KiB" in console.text(".empty")
    console.follow("#source-view")
    assert Pointer.to(b"x" * 2048).oid in console.text(".source")


def test_a_branch_and_a_tag_of_one_name_are_kept_apart(console, server, name, work):
    server.client.create_repository(name)
    work.commit(b"tagged")
    work.git("tag", "main")
    work.commit(b"newer")
    work.git("push", "-q", server.url(name), "refs/heads/main", "refs/tags/main")

    for start, text in ("", "newer"), ("/switch?to=refs/tags/main", "tagged"):
        console.open(f"/{name}{start}")
        console.follow(text="file")
        assert console.text(".source") == text


def test_what_was_rendered_is_shown_neither_to_a_stranger_nor_after_a_purge(server, name, work):
    server.client.create_repository(name)
    work.commit()
    leak = work.commit(b"password = 'hunter2'\n", "settings.py")
    work.git("push", "-q", server.url(name), "main")
    path = f"/{name}/blob/{leak}/settings.py"
    assert b"hunter2" in server.request("GET", path).body

    refused = server.request("GET", path, headers=bearer(server.new_token(new_name())))
    assert refused.status in (403, 404)
    assert b"hunter2" not in refused.body

    work.git("push", "-qf", server.url(name), "main~:main")
    assert server.client.purge(name, f"{leak}:settings.py").purge.erased
    purged = server.request("GET", path)
    assert purged.status == 404
    assert b"hunter2" not in purged.body
