"""What other origins' pages, and a repository's own, can do with a browser's session: nothing."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.server import bearer

PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>'
# Each returns whether the page got at the address.
LOAD = """
const [tag, url, done] = arguments;
const handlers = {onload: () => done(true), onerror: () => done(false)};
document.body.append(Object.assign(document.createElement(tag), {src: url, ...handlers}));
"""
FETCH = """
const [url, done] = arguments;
fetch(url, {credentials: "include"}).then((response) => done(response.ok), () => done(false));
"""


@pytest.fixture
def elsewhere():
    """A site on another port of the same host, which serves its `html` at every path."""

    class Handler(BaseHTTPRequestHandler):
        """Serves the page."""

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(site.html.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.html = "<p>elsewhere"
        site.url = f"http://127.0.0.1:{site.server_port}/"
        threading.Thread(target=site.serve_forever, args=[0.05]).start()
        yield site
        site.shutdown()


def test_a_form_from_another_origin_is_refused(console, server, name, elsewhere):
    for action in "sign-in", "sign-out":
        field = f'<input name="token" value="{server.new_token(name)}">'
        elsewhere.html = (
            f'<form method="post" action="{server.base}/-/{action}">{field}<button>Go</button></form>'
        )
        console.driver.get(elsewhere.url)
        console.follow("button")
        assert console.status == 403 and "did not come from this server" in console.text("#error")
        assert console.open("/") == 200 and console.text("#account").endswith("admin")


def test_without_tls_the_origin_header_decides(server):
    """Only to its own machine and over TLS does a browser send Sec-Fetch-Site."""
    browser = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en", "Host": "git.test:8420"}
    for origin, status in [
        ({"Origin": "http://git.test:8420"}, 303),
        ({"Origin": "http://git.test:8421"}, 403),
        ({"Origin": "http://git.test"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
    ]:
        assert server.request("POST", "/-/sign-out", "", browser | origin).status == status


def test_only_our_own_pages_load_a_private_file(console, server, name, work, elsewhere):
    work.commit(PICTURE, "picture.svg")
    work.commit(b"window.secret = 1", "secret.js")
    work.git("push", "-q", server.url(name), "main")
    raw = f"{server.base}/{name}/raw/main"
    ask = console.driver.execute_async_script
    assert ask(LOAD, "img", f"{raw}/picture.svg")
    assert ask(FETCH, f"{server.base}/{name}/archive/main.zip")
    assert not ask(LOAD, "script", f"{raw}/secret.js")
    assert "Content Security Policy" in console.script_faults()[0]

    console.driver.get(elsewhere.url)
    assert not ask(LOAD, "img", f"{raw}/picture.svg") and not ask(LOAD, "script", f"{raw}/secret.js")
    assert not ask(FETCH, f"{raw}/secret.js") and not ask(FETCH, f"{server.base}/{name}")
    assert all("CORS" in fault for fault in console.script_faults())


def test_a_stored_page_can_neither_run_nor_send_a_form(console, server, name, work):
    form = '<form method="post" action="/-/sign-out"><button>Go</button></form>'
    work.commit(f"<script>document.title = 'ran'</script>{form}".encode(), "page.html")
    work.git("push", "-q", server.url(name), "main")
    assert console.open(f"/{name}/raw/main/page.html") == 200
    console.find("button").click()
    assert console.driver.title != "ran" and console.run("return origin") == "null"
    assert console.path.endswith("/page.html")
    assert console.open("/") == 200


def test_the_cookie_opens_neither_the_api_nor_git(console, server, name):
    server.client.create_repository(name)
    [cookie] = console.driver.get_cookies()
    headers = {
        "Cookie": f"{cookie['name']}={cookie['value']}",
        "Content-Type": "application/json",
        **bearer(None),
    }
    assert server.request("GET", f"/{name}", None, headers).status == 200
    assert server.request("POST", "/ravenna.v1.Tokens/WhoAmI", "{}", headers).status == 401
    assert (
        server.request("GET", f"/{name}.git/info/refs?service=git-upload-pack", None, headers).status == 401
    )
