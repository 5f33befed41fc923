"""Answers are bounded and lose nothing, and a file that is written back keeps its bytes or is refused."""

from base64 import b64decode, b64encode

from tests.support.mcp_agent import connect, replace, seed, write

LATIN_1 = "caf\xe9 = 1\nplain = 2\n".encode("latin-1")


async def test_a_file_that_is_written_back_as_it_was_read_keeps_its_bytes(server, name):
    files = {
        "binary": bytes(range(256)),
        "latin-1": LATIN_1,
        "utf-16": "text\n".encode("utf-16-le"),
        "bom": "\ufeffé\n".encode(),
        "crlf": b"a\r\nb\r\n",
        "empty": b"",
        "model.bin": b"stored in LFS",
    }
    seed(server, name, {".gitattributes": "*.bin filter=lfs -text\n", **files})
    async with connect(server, name) as agent:
        for path in files:
            read = await agent.call("read_file", path=path, as_base64=path == "latin-1")
            body = {field: read[field] for field in ("text", "base64", "blob") if field in read}
            assert (await agent.edit("main", write(path, **body)))["outcome"] == "unchanged", path


async def test_a_change_that_would_damage_a_file_is_refused(server, name):
    files = {"latin-1": LATIN_1, "crlf": "a\r\nb\r\n", "model.bin": "weights", "long": "line\n" * 20_000}
    start = seed(server, name, {".gitattributes": "*.bin filter=lfs -text\n", **files})
    async with connect(server, name) as agent:
        latin, crlf, pointer, long = [await agent.call("read_file", path=path) for path in files]
        escaped = {"text": latin["escaped_text"], "blob": latin["blob"]}
        assert "not UTF-8" in await agent.refusal("main", write("latin-1", **escaped))
        assert "not UTF-8" in await agent.refusal("new-branch", write("latin-1", **escaped))
        rename = {"action": "rename", "path": "latin-1", "new_path": "moved"}
        assert "not UTF-8" in await agent.refusal("main", rename, write("moved", **escaped))
        assert "two encodings" in await agent.refusal("main", replace("latin-1", "plain", "thé"))

        assert "\\r\\n" in await agent.refusal("main", write("crlf", text="a\nb\n", blob=crlf["blob"]))
        assert "\\r\\n" in await agent.refusal("main", replace("crlf", "a", "a\nc"))

        assert "LFS" in pointer["note"]
        more = write("model.bin", text=pointer["text"] + "more\n", blob=pointer["blob"])
        assert "LFS" in await agent.refusal("main", more)
        assert "LFS" in await agent.refusal("main", replace("model.bin", "size 7", "size 8"))

        part = await agent.call("read_file", path="crlf", end_line=1)
        assert not any(read["whole"] or "blob" in read for read in (long, part))
        assert "use replace" in await agent.refusal("main", write("long", text=long["text"]), land=True)
        assert (await agent.call("list_files"))["commit"] == start

        await agent.edit(
            "main",
            replace("latin-1", "plain = 2", "plain = 3"),
            replace("crlf", "a\r\n", "a\r\nc\r\n"),
            {"action": "delete", "path": "long"},
            write("long", text="short"),
            write("model.bin", base64=b64encode(b"new").decode(), blob=pointer["blob"]),
        )
    stored = [server.client.read_file(name, "main", path) for path in ("latin-1", "crlf", "long")]
    assert stored == [LATIN_1.replace(b"2", b"3"), b"a\r\nc\r\nb\r\n", b"short"]
    assert server.request("GET", f"/{name}/raw/main/model.bin").body == b"new"


async def test_the_pages_of_a_file_add_up_to_it(server, name):
    files = {"lines": '"é"\t\n' * 20_000, "one-line": "€\x01" * 20_000, "binary": bytes(range(256)) * 400}
    seed(server, name, files)
    async with connect(server, name) as agent:
        for path in ("lines", "one-line"):
            pages = await agent.pages("read_file", path=path)
            assert len(pages) > 1 and "".join(page["text"] for page in pages) == files[path]
        pages = await agent.pages("read_file", path="binary", as_base64=True)
        assert b"".join(b64decode(page["base64"]) for page in pages) == files["binary"]


async def test_the_pages_of_a_list_or_a_patch_add_up_to_it(server, name):
    seed(server, name, {"first": "1"})
    paths = [f"{'d' * 200}/{number:03}{'f' * 200}" for number in range(120)]
    long = "".join(f"{number} {'é' * 150}\n" for number in range(300))
    server.client.commit(name, "topic", "Add", put={**dict.fromkeys(paths, "needle\n"), "long": long})
    async with connect(server, name) as agent:

        async def all_of(tool, field, **arguments):
            pages = await agent.pages(tool, revision="topic", **arguments)
            assert len(pages) > 1
            return [item for page in pages for item in page[field]]

        assert await all_of("list_files", "entries", glob="*ff") == paths
        assert [match["path"] for match in await all_of("search", "matches", pattern="needle")] == paths
        assert sum(len(one["lines"]) for one in await all_of("blame", "ranges", path="long")) == 300
        files = await all_of("diff", "files")
        assert [file["path"] for file in files] == [*paths, "long"]

        file = files[-1]
        patch = file["patch"]
        while offset := file.get("next_patch_offset"):
            [file] = (await agent.call("diff", revision="topic", paths=["long"], patch_offset=offset))[
                "files"
            ]
            patch += file["patch"]
        assert patch.endswith("".join(f"+{line}\n" for line in long.splitlines()))


async def test_a_file_that_is_older_than_its_attributes_is_written_back_unconverted(server, name):
    files = {"crlf.txt": b"a\r\n", "raw.bin": b"\0raw", "id.c": b"$Id: 1 $\n", "a.latin": LATIN_1, "nil": b""}
    seed(server, name, files)
    rules = "*.txt text\n*.bin filter=lfs -text\n*.c ident\n*.latin working-tree-encoding=ISO-8859-1\n"
    server.client.commit(name, "main", "Add rules", put={".gitattributes": rules})
    async with connect(server, name) as agent:
        reads = {path: await agent.call("read_file", path=path, as_base64=True) for path in files}
        writes = [write(path, base64=read["base64"], blob=read["blob"]) for path, read in reads.items()]
        assert (await agent.edit("main", *writes))["outcome"] == "unchanged"
        await agent.edit("main", replace("id.c", "1", "2"), {**writes[0], "mode": "100755"}, writes[2])
        assert (await agent.call("read_file", path="crlf.txt"))["mode"] == "100755"
    assert server.client.read_file(name, "main", "crlf.txt") == files["crlf.txt"]
    assert server.client.read_file(name, "main", "id.c") == b"$Id$\n"  # It was changed in between.


async def test_the_safeguards_hold_for_utf_16_and_for_any_spelling_of_a_path(server, name):
    seed(server, name, {"utf-16": "a\nb\n".encode("utf-16"), "latin-1": LATIN_1})
    async with connect(server, name) as agent:
        assert "base64" in await agent.refusal("main", replace("utf-16", "a", "cd"))
        rename = {"action": "rename", "path": "latin-1", "new_path": "./moved"}
        assert "exists" in await agent.refusal("main", rename, write("moved", text="unread"))
        await agent.edit("main", {"action": "delete", "path": "/latin-1"}, write("latin-1", text="new"))


async def test_a_glob_is_relative_to_a_directory_of_any_name(server, name):
    directories = ["a{b,c}", "a\\b", "a[1]", "!a", "\\xe9"]
    seed(server, name, {f"{directory}/{file}": "x" for directory in directories for file in ("f.py", "f.md")})
    async with connect(server, name) as agent:
        for directory in directories:
            for glob in ("*.py", "!*.md"):
                found = await agent.call("list_files", directory=directory, glob=glob)
                assert found["entries"] == [f"{directory}/f.py"]
        assert (await agent.fails("list_files", directory="typo", glob="*"))["code"] == "not_found"


async def test_the_cut_patch_of_a_renamed_file_goes_on_where_it_stopped(server, name):
    lines = [f"{number} {'x' * 100}\n" for number in range(1200)]
    seed(server, name, {"old": "".join(lines)})
    edited = "".join(line.upper() if number % 5 == 0 else line for number, line in enumerate(lines))
    server.client.commit(name, "topic", "Move", delete=["old"], put={"[new]": edited})
    [whole] = server.client.diff(name, "main", "topic")
    async with connect(server, name) as agent:
        [file] = (await agent.call("diff", revision="topic"))["files"]
        patch = file["patch"]
        while offset := file.get("next_patch_offset"):
            rest = await agent.call("diff", revision="topic", paths=file["next_paths"], patch_offset=offset)
            [file] = rest["files"]
            patch += file["patch"]
    assert whole.status == "renamed" and patch == whole.patch
