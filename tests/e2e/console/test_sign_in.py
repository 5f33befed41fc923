"""Signing in and out, and what the session's cookie opens."""

import base64
from contextlib import closing
from urllib.parse import urlencode

import pytest
import trustme

from tests.support.nginx import Nginx
from tests.support.server import bearer, until

BROWSER = {"Sec-Fetch-Site": "same-origin", "Accept": "text/html,application/xhtml+xml", **bearer(None)}


def post_token(server, token, headers=None, **fields):
    body = urlencode({"token": token, **fields})
    return server.request("POST", "/-/sign-in", body, {**bearer(None), **(headers or {})})


def cookie_of(server, token):
    return post_token(server, token).getheader("set-cookie").partition(";")[0]


def status_with(server, cookie, path="/"):
    return server.request("GET", path, headers={**BROWSER, "Cookie": cookie}).status


def test_signing_in_changing_tokens_and_signing_out(browser, server, name):
    server.client.create_repository(name)
    actor = "<img src=x onerror=alert(1)>"
    token = server.new_token(name, "agent/7/*", name=actor, ttl_seconds=7200)
    browser.base = server.base
    assert browser.open(f"/{name}?a=b%20c#L3") == 401
    browser.submit_token("wrong")
    assert "not valid" in browser.text("#problem")
    browser.check_accessibility()
    browser.submit_token(token)
    assert browser.path == f"/{name}?a=b+c#L3"

    browser.follow("#account")
    assert browser.text("h1") == f"Signed in as {actor}" and not browser.count("img")
    assert all(fact in browser.text("#identity") for fact in (name, "write", "agent/7/*", "in 2 hours"))
    browser.check_accessibility()
    [cookie] = browser.driver.get_cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax") and token[4:] not in cookie["value"]

    browser.submit_token("wrong")
    assert browser.text("h1") == f"Signed in as {actor}"
    browser.submit_token(server.token)
    browser.follow("#account")
    assert "admin token" in browser.text("#identity")
    browser.follow(text="Sign out")
    assert "You have signed out" in browser.text() and not browser.driver.get_cookies()
    assert browser.open(f"/{name}") == 401


def test_a_session_ends_with_its_token(browser, server, name):
    token = server.new_token(name)
    browser.sign_in(server, token)
    server.cli("token", "revoke", token)
    browser.wait_for("Not live: signed out", "#live")
    assert browser.open("/") == 401 and "session has ended" in browser.text()
    browser.submit_token(server.token)
    assert browser.status == 200


def test_a_session_ends_in_time_and_with_the_admin_token(start_server):
    server = start_server(limits={"session_seconds": 2})
    cookie = cookie_of(server, server.token)
    until(lambda: status_with(server, cookie) == 401)

    server = start_server()
    cookie = cookie_of(server, server.token)
    assert status_with(server, cookie) == 200
    server.stop()
    server.env |= {"RAVENNA_CLUSTER_SECRET": server.token, "RAVENNA_ADMIN_TOKEN": "another-" * 5}
    server.start()
    assert status_with(server, cookie) == 401


@pytest.mark.parametrize("path", ["/-/sign-out", "/-/sign-in"])
def test_leaving_a_session_ends_a_copy_of_its_cookie_and_no_other_session(server, name, path):
    for token in server.token, server.new_token(name):
        copied = cookie_of(server, token)
        assert status_with(server, copied) == 200
        other = cookie_of(server, token)
        left = server.request("POST", path, urlencode({"token": token}), {**BROWSER, "Cookie": copied})
        assert left.status == 303
        assert (status_with(server, copied), status_with(server, other)) == (401, 200)
        assert status_with(server, copied, f"/{name}/raw/main/file") == 401


def test_a_huge_form_is_refused_undecoded(server):
    refused = post_token(server, "é" * 50_000)
    assert refused.status == 400 and b"over the limit of 256 KiB" in refused.body


def test_a_changed_cookie_is_refused(server, name):
    key, _, value = cookie_of(server, server.new_token(name)).partition("=")
    token_id, expires, signature = value.split(".")
    assert status_with(server, f"{key}={value}") == 200
    for forged in f".{expires}.{signature}", f"{token_id}.9{expires}.{signature}", "é", "..", token_id:
        assert status_with(server, f"{key}={forged}") == 401


def test_two_servers_on_one_host_keep_their_sessions_apart(browser, server, start_server):
    other = start_server(env={"RAVENNA_ADMIN_TOKEN": server.token})
    browser.sign_in(server)
    browser.base = other.base
    assert browser.open("/") == 401 and "session has ended" not in browser.text()
    browser.sign_in(other, other.new_token("*", name="second"))
    assert browser.text("#account").endswith("second")
    browser.base = server.base
    assert browser.open("/") == 200 and browser.text("#account").endswith("admin")


def test_a_session_holds_on_every_node(browser, cluster):
    first, second = cluster.add("refcas,replica,frontend", "frontend", compactors=0)
    browser.sign_in(first, first.new_token("*", name="roamer"))
    browser.base = second.base
    until(lambda: browser.open("/") == 200)
    assert browser.text("#account").endswith("roamer")


def test_a_session_holds_on_every_worker(start_server):
    server = start_server(flags=["--workers", "2"])
    cookie = cookie_of(server, server.token)
    assert {status_with(server, cookie) for _ in range(20)} == {200}  # Each is on a new connection.
    server.stop()  # The fixture would take the second worker for a leftover.


def test_the_cookie_is_secure_behind_tls(browser, start_server, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    server = start_server()
    # The proxy ends TLS, and does not say so.
    with closing(Nginx(tmp_path / "nginx", server, certificate=tmp_path / "server.pem")) as proxy:
        browser.driver.execute_cdp_cmd("Security.setIgnoreCertificateErrors", {"ignore": True})
        browser.sign_in(server, base=proxy.base)
        [cookie] = browser.driver.get_cookies()
        assert browser.status == 200 and cookie["secure"] and cookie["name"].startswith("__Host-")
    assert "; Secure" in post_token(server, server.token, {"X-Forwarded-Proto": "https"}).getheader(
        "set-cookie"
    )


@pytest.mark.parametrize(
    "target",
    [
        "//example.invalid/x",
        "https://example.invalid/",
        "javascript:alert(1)",
        "/\\example.invalid",
        "\t//example.invalid",
        "../../outside",
        "a/%2E%2e/.%2e/outside",
        "a\r\nSet-Cookie: x=y",
    ],
)
def test_next_cannot_lead_off_the_site(server, target):
    assert post_token(server, server.token, next=target).getheader("location") == "../"


def test_no_browser_is_challenged_for_a_password_but_other_clients_are(server, name):
    stale = {"Authorization": f"Basic {base64.b64encode(b'me:stale').decode()}"}
    for path in "/", f"/{name}", f"/{name}/raw/main/", f"/{name}/archive/main.zip":
        for headers in BROWSER, BROWSER | stale:
            response = server.request("GET", path, headers=headers)
            assert response.status == 401 and b'id="token"' in response.body
            assert response.getheader("www-authenticate").startswith("Bearer")
        assert (
            server.request("GET", path, headers=bearer(None))
            .getheader("www-authenticate")
            .startswith("Basic")
        )
    for path in "/favicon.ico", "/nothing", "/-/nothing":
        assert server.request("GET", path, headers=BROWSER).status == 404
    assert post_token(server, server.token, BROWSER | stale).status == 303


def test_a_basic_password_signs_in_and_can_be_signed_out_of(browser, server, name):
    server.client.create_repository(name)
    browser.base = server.base
    browser.driver.get(f"{server.base.replace('://', f'://me:{server.token}@')}/{name}")
    until(lambda: browser.path == f"/{name}" and browser.count("#empty-repository"))
    browser.open(f"/#{name}")
    until(lambda: browser.path == f"/{name}")

    remembered = BROWSER | {
        "Authorization": f"Basic {base64.b64encode(f'me:{server.token}'.encode()).decode()}"
    }
    assert server.request("GET", "/", headers=remembered).status == 200
    cookie = server.request("POST", "/-/sign-out", "", remembered).getheader("set-cookie").partition(";")[0]
    assert server.request("GET", "/", headers=remembered | {"Cookie": cookie}).status == 401


def test_outsiders_read_what_is_public_and_cannot_tell_private_from_missing(browser, server, name, work):
    work.commit(b"for all to see", "notes.txt")
    for each in name, f"{name}-private":
        work.git("push", "-q", server.url(each), "main")
    server.cli("repo", "set-visibility", name, "public")
    browser.base = server.base
    assert browser.open(f"/{name}") == 200 and browser.text("#account") == "Sign in"
    assert browser.open(f"/{name}/raw/main/notes.txt") == 200

    def seen(suffix, below):
        status = browser.open(f"/{name}-{suffix}{below}")
        return status, browser.driver.page_source.replace(f"{name}-{suffix}", "NAME")

    for status in 401, 404:
        for below in "", "/raw/main/notes.txt":
            assert seen("private", below) == seen("missing", below) and browser.status == status
        browser.sign_in(server, server.new_token("other/*"))
