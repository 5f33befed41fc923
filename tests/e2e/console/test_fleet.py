"""The console's pages of branches, of activity and of one agent, in a real browser."""

from contextlib import closing

from ravenna.client import Client, RefUpdate, TokenSpec
from tests.support.console import PHONE
from tests.support.nginx import Nginx
from tests.support.server import bearer, until

MARKUP = "<img/src=x/onerror=alert(1)>"


def begin(server, name):
    server.client.create_repository(name)
    return server.client.commit(name, "main", "m", put={"a": "a\n"})


def create_branches(client, name, names):
    client.update_refs(name, [RefUpdate(ref=f"refs/heads/{branch}", new="main") for branch in names])


def new_agent(server, name, actor):
    token = server.client.create_token(TokenSpec(name=actor, repositories=[name], write=True))
    return token, Client(server.base, token.token)


def assert_nothing_is_cut_off(console):
    """Check that on a phone every cell is shown whole, and within the screen."""
    console.emulate(PHONE)
    cut = console.run(
        """return [...document.querySelectorAll("main td")].filter(cell => cell.textContent.trim()).filter(
             cell => !cell.checkVisibility() || cell.scrollWidth > cell.clientWidth + 1
               || cell.getBoundingClientRect().right > arguments[0]).map(cell => cell.textContent)""",
        PHONE,
    )
    assert console.count("main td")
    assert cut == []
    console.emulate()


def test_a_branch_shows_its_actor_distance_checks_and_overlaps(console, server, name):
    begin(server, name)
    long_name = "agent/" + "x" * 150
    token, agent = new_agent(server, name, MARKUP)
    with agent:
        agent.commit(name, long_name, "m", start="main", put={"a": "theirs\n"})
        agent.commit(name, MARKUP, "m", start="main", put={"a": "ours\n"})
        agent.commit(name, MARKUP, "m", put={"b": ""})
    server.client.commit(name, "main", "m", put={"c": ""})
    server.client.set_status(name, MARKUP, "tests", "failure")

    console.open(f"/{name}/branches")
    console.wait_for("1 conflict", "tbody tr:nth-child(2)")
    console.wait_for("2 ahead", "tbody tr:nth-child(2)")
    cells = [" ".join(cell.split()) for cell in console.texts("tbody tr:nth-child(2) td")]
    assert cells == [MARKUP, MARKUP, "just now", "2 ahead 1 behind", "tests failed", "1 conflict", "Land"]
    assert not console.count("main img")
    assert_nothing_is_cut_off(console)
    console.check_accessibility()

    console.run("document.querySelector('tbody tr:nth-child(2) .actor').focus()")
    create_branches(server.client, name, ["newest"])
    console.wait_for("newest", "tbody tr:first-child")
    assert console.run("return document.activeElement.href").endswith(f"/agents/{token.id}")

    console.follow("tbody tr:nth-child(3) .overlaps")
    assert console.texts("#overlaps td")[::2] == [long_name, "conflicts"]
    console.check_accessibility()


def test_a_search_finds_any_part_in_any_case_and_says_how_many_match(console, server, name):
    begin(server, name)
    create_branches(server.client, name, [f"agent/Fix-{n:03}" for n in range(130)])
    _, agent = new_agent(server, name, "Reviewer")
    with agent:
        create_branches(agent, name, ["other"])
    console.open(f"/{name}/branches?order=name")
    assert console.text("#matches") == "132 branches"
    console.find("[name=q]").send_keys("fIX-")
    console.follow(text="Search")
    assert console.text("#matches") == "130 of 132 branches match"
    console.follow(text="Last")
    assert console.texts("tbody .ref") == [f"agent/Fix-{n}" for n in range(120, 130)]
    assert "121 to 130 of 130" in console.text()
    console.open(f"/{name}/branches?q=VIEW")
    assert console.texts("tbody .ref") == ["other"]


def test_a_list_that_would_turn_over_holds_still_and_says_so(console, server, name, work):
    work.commit()
    work.git("push", server.url(name), "main")
    console.open(f"/{name}/branches")
    work.git("push", server.url(name), *(f"main:refs/heads/b{n}" for n in range(60)))
    console.wait_for("60 changes since this list was made")
    assert console.texts("tbody .ref") == ["main"]
    console.follow(text="Refresh")
    assert console.text("#matches") == "61 branches"


def test_a_push_of_many_refs_counts_once_and_a_burst_says_what_is_not_shown(console, server, name, work):
    server.client.create_repository(name)
    work.commit()
    console.open(f"/{name}/activity")
    console.find("[data-pause]").click()
    assert console.text("#live") == "Paused"
    work.git("push", server.url(name), *(f"main:refs/heads/a{n}" for n in range(50)))
    work.git("push", "--atomic", server.url(name), *(f"main:refs/heads/b{n}" for n in range(50)))
    assert (console.count(".event"), console.text("#push-count")) == (1, "0")
    console.find("[data-pause]").click()
    console.wait_for("50 more events came too fast to show")
    assert console.text("#push-count") == "2"
    assert set(console.texts("#events .ref")) == {f"b{n}" for n in range(50)}

    work.git("push", server.url(name), *(f"main:refs/heads/c{n}" for n in range(300)))
    console.wait_for("About 280 more events")
    console.follow(".gap ~ .gap a")
    assert set(console.texts("#events .ref")) == {f"a{n}" for n in range(50)}
    console.follow(text="Older")
    assert console.texts(".event td")[0] == f"Created the repository as {name}"


def test_past_events_can_be_filtered_and_offer_only_what_the_caller_may_do(console, server, name):
    begin(server, name)
    _, agent = new_agent(server, name, MARKUP)
    with agent:
        agent.commit(name, MARKUP, "m", start="main", put={"b": ""}, push_options=[MARKUP])
        agent.land(name, "main", MARKUP)
    server.client.set_visibility(name, public=True)
    console.open(f"/{name}/activity")
    assert "public: false → true" in console.text(".event:first-child")
    assert console.texts(".event .button") == ["Revert", "Undo"]
    assert not console.count("main img")
    assert_nothing_is_cut_off(console)
    console.check_accessibility()

    console.find("#actor").send_keys(MARKUP)
    console.follow(text="Filter")
    assert console.texts("#events .ref") == ["main", MARKUP]
    console.open(f"/{name}/activity?kind=settings")
    assert console.count(".event") == 2
    assert console.open(f"/{name}/activity?until=soon") == 400
    assert "Bad time 'soon'" in console.text()

    console.driver.delete_all_cookies()
    console.open(f"/{name}/activity")
    assert (console.count(".event"), console.count(".event .button")) == (3, 0)
    poll = server.request("GET", f"/{name}/activity", None, {**bearer(server.token), "Ravenna-Live": "7"})
    assert poll.status == 400


def test_an_agents_page_shows_its_token_and_its_work(console, server, name):
    begin(server, name)
    token, agent = new_agent(server, name, MARKUP)
    with agent:
        landed = agent.commit(name, "main", "m", put={"b": ""}, land=True)
        server.cli("protect", name, "main", "--require", "tests")
        agent.commit(name, "work", "m", start="main", put={"c": ""})
        console.open(f"/{name}/agents/{token.id}")
        assert console.text("h1") == f"{MARKUP} valid"
        assert console.texts(".page-head .button") == ["Revoke", "Recall"]
        assert console.texts("#agent-branches .ref") == ["work", "main"]
        assert console.texts("#agent-landed .oid") == [landed.commit[:10]]
        agent.land(name, "main", "work", wait=False)
        console.wait_for("place 1", "#agent-queued")
        create_branches(server.client, name, ["not-its-own"])
        create_branches(agent, name, ["later"])
        console.wait_for("later", "#events")
    assert "not-its-own" not in console.text()
    console.check_accessibility()

    console.sign_in(server, server.new_token(name, write=False))
    console.open(f"/{name}/agents/{token.id}")
    assert (console.text("h1"), console.count("main a.button:not(#older)")) == (MARKUP, 0)
    assert "Only the admin and its issuer" in console.text("#agent-token")
    assert console.open(f"/{name}/agents/{token.token}") == 404


def test_events_from_around_a_restart_show_behind_a_proxy(browser, start_server, name, tmp_path):
    server = start_server()
    begin(server, name)
    directives = "rewrite ^/git(/.*)$ $1 break; return 404; proxy_set_header X-Forwarded-Prefix /git;"
    with closing(Nginx(tmp_path / "nginx", server, directives)) as nginx:
        browser.sign_in(server, base=f"{nginx.base}/git")
        browser.open(f"/{name}/activity")
        browser.run("window.isSamePage = true")
        server.stop()
        until(lambda: '/activity HTTP/1.1" 502' in nginx.requests())
        browser.wait_for("Not live", "#live")

        # The page cannot reach the server until the events are in the past.
        browser.driver.set_network_conditions(offline=True, latency=0, throughput=-1)
        try:
            server.start()
            create_branches(server.client, name, ["between-1"])
            create_branches(server.client, name, ["between-2"])
        finally:
            browser.driver.delete_network_conditions()
        browser.wait_for("between-1")
        create_branches(server.client, name, ["after"])
        browser.wait_for("after")
        assert browser.texts("#events .ref") == ["after", "between-2", "between-1", "main"]
        assert (browser.text("#live"), browser.run("return window.isSamePage")) == ("Live", True)
        assert (
            browser.run("return document.querySelector('#events .ref').pathname") == f"/git/{name}/tree/after"
        )
