"""The home page, missing and empty repositories, and the commands for a first push."""

import uuid

import pytest

from tests.support.server import new_home, run, until


@pytest.fixture
def owner():
    """An owner that has no repository yet."""
    return f"o{uuid.uuid4().hex[:12]}"


@pytest.fixture
def run_commands(browser, work, tmp_path):
    """A function that runs the page's commands on a detached HEAD, and returns the commit that they push."""

    def run_with(token):
        tip = work.commit()
        work.git("checkout", "-q", "--detach")
        commands = browser.text("#first-push")
        run("sh", "-ec", commands, cwd=work.path, env=new_home(tmp_path / "home"), stdin=token.encode())
        return tip

    return run_with


def test_from_an_empty_server_to_a_repository(browser, start_server, run_commands):
    server = start_server()
    browser.sign_in(server)
    assert server.address in browser.text("#nodes") and "healthy" in browser.text("#nodes")
    browser.check_accessibility()
    tip = run_commands(server.token)
    assert server.refs("me/demo") == {b"refs/heads/main": tip}
    until(lambda: browser.texts(".repository-name") == ["me/demo"])
    assert not browser.count("#welcome")


@pytest.mark.parametrize(("scope", "pushed"), [("*", "demo"), ("app", "app")])
def test_the_first_push_is_within_the_tokens_scope(browser, server, owner, run_commands, scope, pushed):
    token = server.new_token(f"{owner}/{scope}")
    browser.sign_in(server, token)
    assert "--monitor" in browser.text("#nodes")
    tip = run_commands(token)
    assert server.refs(f"{owner}/{pushed}") == {b"refs/heads/main": tip}


@pytest.mark.parametrize(
    ("refs", "pushed"),
    [
        (["refs/land/main", "agent/7/*"], b"refs/heads/agent/7/first"),
        (["it's;$(x)"], b"refs/heads/it's;$(x)"),
        (["agent/*", "trunk"], b"refs/heads/trunk"),
    ],
)
def test_an_empty_repository_shows_a_push_to_the_tokens_own_ref(
    browser, server, name, run_commands, refs, pushed
):
    token = server.new_token(name, *refs)
    browser.sign_in(server, token)
    assert f"ravenna repo create {name}" in browser.text("#welcome")
    server.client.create_repository(name, default_branch="trunk")
    assert browser.open(f"/{name}") == 200
    tip = run_commands(token)
    assert server.refs(name) == {pushed: tip}


@pytest.mark.parametrize("refs", [[], ["refs/land/main"]])
def test_a_branch_that_moves_only_by_landing_is_made_by_one(browser, server, name, run_commands, refs):
    server.client.create_repository(name)
    if not refs:
        server.client.set_ref_rule(name, "main", land_only=True)
    token = server.new_token(name, *refs)
    browser.sign_in(server, token)
    browser.open(f"/{name}")
    tip = run_commands(token)
    assert server.refs(name) == {b"refs/heads/main": tip}


def test_a_token_that_cannot_push_is_shown_no_command(browser, server, name):
    browser.sign_in(server, server.new_token(name, write=False))
    assert "cannot push" in browser.text() and not browser.count("#first-push")
    server.client.create_repository(name)
    browser.open(f"/{name}")
    assert "not push to it" in browser.text() and not browser.count("#first-push")
    browser.sign_in(server, server.new_token(name, "refs/notes/*"))
    browser.open(f"/{name}")
    assert "may not create a branch" in browser.text() and not browser.count("#first-push")


def test_a_missing_repository_is_not_an_empty_one(console, server, name, work):
    assert console.open(f"/{name}") == 404
    assert console.text("#error") == f"Repository {name} does not exist."
    console.check_accessibility()
    server.client.create_repository(name)
    assert console.open(f"/{name}.git") == 200 and console.text("h1") == "This repository is empty"
    console.check_accessibility()
    work.commit(name="arrived.txt")
    work.git("push", "-q", server.url(name), "main")
    console.wait_for("arrived.txt")


def test_search_finds_any_part_in_any_case_and_pages(console, server, owner):
    names = [f"{owner}/My-Widget-{number:02}" for number in range(52)]
    for name in *names, f"{owner}/other":
        server.client.create_repository(name)

    def search(text):
        console.find("[name=q]").clear()
        console.find("[name=q]").send_keys(text)
        console.follow(text="Search")
        return console.texts(".repository-name")

    assert search(f"{owner[3:].upper()}/my-wIDGET") == names[:50] and "There are more" in console.text(
        "#more"
    )
    console.check_accessibility()
    console.follow(text="Next page")
    assert console.texts(".repository-name") == names[50:] and not console.count("[rel=next]")
    assert search('"><img src=x>') == [] and "No repository matches" in console.text()
    assert not console.count("img")


def test_a_search_reads_a_bounded_number_of_names_and_only_the_tokens_own(start_server):
    server = start_server(limits={"page_size_max": 2, "searched_names_max": 4})
    names = ["a/hit", *(f"a/miss{number}" for number in range(12)), "a/z-HIT", "b/hit", "c/hit", "d/hit"]
    for name in names:
        server.client.create_repository(name)
    found = [repository.name for repository in server.client.list_repositories(contains="Hit")]
    assert found == [name for name in names if "miss" not in name]

    token = server.new_token("a/*,c/hit")
    pages = [{"nextPageToken": ""}]
    while len(pages) == 1 or pages[-1]["nextPageToken"]:
        after = pages[-1]["nextPageToken"]
        pages.append(server.call("Repositories/ListRepositories", token, contains="hit", pageToken=after)[1])
    found = [[repository["name"] for repository in page["repositories"]] for page in pages[1:]]
    assert found == [["a/hit"], [], ["a/z-HIT", "c/hit"]]
