"""Raw files and listings, as a browser gets them."""

SCRIPT = "#!/bin/sh\necho '<b>é</b>'"


def test_text_shows_in_a_browser_and_keeps_its_type_for_programs(console, server, name, work):
    types = {
        "run.sh": "application/x-sh",
        "table.csv": "text/csv",
        "app.py": "text/x-python",
        "paper.tex": "tex",
    }
    for path in types:
        work.commit(SCRIPT.encode(), path)
    work.commit(SCRIPT.encode() + b" " * 3_000_000, "large.sh")
    work.git("push", "-q", server.url(name), "main")
    for path, media_type in types.items():
        assert console.open(f"/{name}/raw/main/{path}") == 200
        assert console.path.endswith(path) and console.text("body") == SCRIPT
        response = server.request("GET", f"/{name}/raw/main/{path}")
        assert media_type in response.getheader("content-type") and response.getheader("vary") == "Accept"

    # A cache that has the programs' form must not be told that it will do for a browser.
    path = f"/{name}/raw/main/large.sh"
    headers = {"If-None-Match": server.request("HEAD", path).getheader("etag")}
    response = server.request("HEAD", path, headers=headers | {"Accept": "text/html,application/xhtml+xml"})
    assert (response.status, response.getheader("content-type")) == (200, "text/plain; charset=utf-8")


def test_a_listing_and_a_missing_file_lead_back_to_the_console(console, server, name, work):
    work.commit(name='"><b> #?/inside.txt')
    work.git("push", "-q", server.url(name), "main")
    console.open(f"/{name}/raw/main/")
    console.follow(text='"><b> #?/')
    console.follow(text="Open in the console")
    assert console.path.startswith(f"/{name}/tree/main/") and "inside.txt" in console.text()
    assert console.open(f"/{name}/raw/main/nothing") == 404
    console.follow(text="All repositories")
    assert console.path == "/"
