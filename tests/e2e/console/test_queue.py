"""The page of a merge queue, in a real browser."""

from ravenna.client import Client
from tests.support.gated import Gated
from tests.support.server import until

MARKUP = "<img src=x onerror=alert(1)>"


def hrefs(console, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(link => link.href)"
    return [link.removeprefix(console.base) for link in console.run(script, selector)]


def agent(server, repository, actor):
    """Return a token that may land on main, and a client that has it."""
    token = server.new_token(repository, "refs/land/main", name=actor)
    return token, Client(server.base, token)


def test_it_shows_what_waits_what_is_tested_and_why_a_change_did_not_land(console, server, name):
    gated = Gated(server, name, required_checks=["test", "<b>lint"])
    bad = gated.join("bad")
    output = "".join(f"line {number}\n" for number in range(9)) + f"\x1b[31m{MARKUP}\x1b[0m \u202e\n"
    link = 'https://ci.example.invalid/7?a="b"'
    gated.report(gated.candidate(1), "failure", description=f"2 tests {MARKUP}", link=link, output=output)
    gated.result(bad)
    gated.client.cancel_entry(name, gated.join("unwanted"))
    gated.join(MARKUP, "1")
    second = gated.join(MARKUP, "2")
    candidate = gated.candidate(1)
    for check in "test", "<b>lint":
        gated.report(candidate, "success", check=check)
    assert gated.result(second).outcome == "conflict"
    gated.join("<i>first")
    gated.join("second")
    gated.report(gated.candidate(2), "pending", description="compiling")

    assert console.open(f"/{name}/queue") == 200
    assert console.text("#queue-state") == "Running"
    assert console.texts("#entries .queue-subject") == ["<i>first", "second"]
    assert "admin" in console.text("#entries") and "joined just now" in console.text("#entries")
    one, both = console.texts(".candidate")
    assert "<i>first" in one and "not started test" in one and "times out in" in one
    assert (
        "Holds places 1 to 2" in both and "pending test compiling" in both and "not started <b>lint" in both
    )
    conflict, cancelled, refused = console.texts(".failure")
    assert "It conflicts with the branch" in conflict and console.texts(".conflicts li") == [MARKUP]
    assert "It was cancelled by admin." in cancelled
    assert f"The check test failed. 2 tests {MARKUP}" in refused
    assert refused.endswith(f"line 8\n{MARKUP} \\u202e") and "line 0" not in refused
    assert hrefs(console, ".failure [rel]") == [link.replace('"', "%22")]
    console.find(".failure summary").click()
    assert "line 0" in console.text("#failures")
    assert console.texts("#landed, #refused, #length") == ["1", "2", "2"]
    assert console.find(".chart svg").accessible_name.startswith("1 landed and 2 refused in the last day")
    assert not console.count("main img, main b, main i")
    console.check_accessibility()


def test_it_follows_the_queue_and_leaves_what_is_being_typed_alone(console, server, name):
    gated = Gated(server, name, check_retries=1)
    entry = gated.join("flaky")
    first_try = gated.candidate(1)
    console.open(f"/{name}/queue")
    assert hrefs(console, "#queue-pause") == [f"/{name}/queue/pause?branch=main"]
    console.find("[name=actor]").send_keys("half a na")
    gated.report(first_try, "failure")
    second_try = gated.candidate(1, other_than=first_try)
    gated.client.set_paused(name, paused=True)
    console.wait_for("The queue was paused just now")
    assert "Retry 1 of 1" in console.text(".candidate") and "not started test" in console.text(".candidate")
    assert hrefs(console, "#queue-pause") == [f"/{name}/queue/resume?branch=main"]
    assert console.run("return document.activeElement.value") == "half a na"

    gated.client.set_paused(name, paused=False)
    gated.report(second_try, "success")
    gated.result(entry)
    console.wait_for("flaky", "#latest")
    assert console.text("#queue-state") == "Idle" and "Nothing waits" in console.text("#waiting")


def test_a_long_queue_has_pages_and_a_search_and_a_token_is_offered_only_what_it_may_do(
    browser, server, name
):
    gated = Gated(server, name)
    gated.client.set_paused(name, paused=True)
    for number in range(1, 42):
        gated.join(f"change-{number}")
    token, client = agent(server, name, "Fixer-7")
    with client:
        own = gated.join("mine", client=client)
    browser.sign_in(server, token)
    browser.open(f"/{name}/queue")
    assert "1 to 20 of 42" in browser.text("#queue-pages")
    assert not browser.count("#queue-pause, #entries .button")
    browser.follow(text="Next")
    assert browser.texts("#entries .queue-subject")[0] == "change-21"
    browser.follow(text="Last")
    assert browser.texts("#entries .queue-subject") == ["change-41", "mine"]
    browser.find("[name=actor]").send_keys("xER")
    browser.follow(text="Find")
    assert browser.texts("#entries .queue-place") == ["Place\n42"]
    assert hrefs(browser, "#entries .button") == [f"/{name}/queue/cancel?entry={own}"]
    browser.open(f"/{name}/queue?skip=99999999999")
    assert "does not reach this far" in browser.text("#waiting")


def test_a_branch_with_no_checks_says_so_and_shows_its_landings(console, server, name):
    client = server.client
    client.create_repository(name)
    console.open(f"/{name}/queue")
    assert "Nothing has landed in the last day" in console.text("#landings")
    client.commit(name, "main", "base", put={"base": "1"})
    branch = "<b>&release"
    client.commit(name, branch, "start", put={"start": "1"}, start="main")
    landed = [client.commit(name, branch, f"fix {one}", put={one: "1"}, land=True).commit for one in "abc"]

    console.open(f"/{name}/queue?period=hour")
    console.find("#queue-branches summary").click()
    console.follow(text=branch)
    assert console.text("#queue-state") == "No required checks"
    assert f"ravenna protect {name} '{branch}' --require test" in console.text("#ungated")
    assert console.texts("#latest .queue-subject") == ["fix c", "fix b", "fix a"]
    assert f"/{name}/revert?commit={landed[-1]}&" in hrefs(console, "#latest .button")[0]
    assert console.text("#landings-title") == "Landings in the last hour"
    console.follow(text="Week")
    assert console.texts("#landed, #refused") == ["3"]
    console.find(".chart summary").click()
    assert sum(map(int, console.texts(".chart td.right"))) == 3
    console.check_accessibility()

    assert console.open(f"/{name}/queue?branch=missing") == 404
    assert console.open(f"/{name}/queue?period=year") == 400


def test_a_reader_is_offered_no_action_and_an_outsider_sees_no_queue(browser, server, name):
    gated = Gated(server, name)
    entry = gated.join("landed")
    gated.report(gated.candidate(1), "success")
    gated.result(entry)
    gated.join("secret")
    gated.client.set_visibility(name, public=True)
    browser.base = server.base
    browser.open(f"/{name}/queue")
    assert "secret" not in browser.text() and browser.count("#token")
    browser.sign_in(server, server.new_token(name, write=False))
    browser.open(f"/{name}/queue")
    assert browser.texts("#entries .queue-subject, #latest .queue-subject") == ["secret", "landed"]
    assert not browser.count("#queue-pause, .queue-item .button")


def test_its_links_lead_to_pausing_cancelling_and_reverting_one_landing_of_a_batch(console, server, name):
    gated = Gated(server, name)
    gated.join("first")
    second = gated.join("second")
    gated.report(gated.candidate(2), "success")
    gated.result(second)
    gated.join("unwanted")
    for link in "#queue-pause", "#entries .button", "#latest li:last-child .button":
        console.open(f"/{name}/queue")
        console.follow(link)
        console.follow("#confirm")
    until(lambda: gated.queue.results[0].outcome == "cancelled" and gated.queue.length == 1)
    console.open(f"/{name}/queue")
    assert console.text("#queue-state") == "Paused"
    assert console.texts("#failures .queue-subject, #entries .queue-subject") == [
        'Revert "first"',
        "unwanted",
    ]
