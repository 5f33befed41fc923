"""An outsider who races a force push or a deletion gets the tips that it was shown. No one else does."""

import asyncio
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from tests.support import fetches, packs
from tests.support.deleted import RECORD
from tests.support.server import Work, bearer

MAIN = b"refs/heads/main"
TOPIC = b"refs/heads/topic"


class Public:
    """A public repository with two unrelated branches."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.main = self.push(MAIN, None, b"main")
        self.topic = self.push(TOPIC, None, b"topic")
        server.client.set_visibility(name, public=True)

    def push(self, ref, old, content):
        objects = packs.snapshot(content)
        self._update((ref, old, objects[0]), packs.pack(*objects))
        return objects[0]

    def delete(self, ref, old):
        self._update((ref, old, None))

    def connect(self, headers=None):
        return closing(Outsider(self.server.port, self.name, headers or {}))

    def _update(self, command, pack=b""):
        _, outcomes = self.server.push(self.name, [command], pack)
        assert list(outcomes.values()) == ["ok"]


class Outsider:
    """A client that keeps one connection."""

    def __init__(self, port, name, headers):
        self.name = name
        self._headers = {**fetches.V2, "Content-Type": "application/x-git-upload-pack-request", **headers}
        self._connection = HTTPConnection("127.0.0.1", port, timeout=60)

    def close(self):
        self._connection.close()

    def begin(self):
        self._ask("GET", "info/refs?service=git-upload-pack")

    def list_refs(self, *arguments):
        return self._ask("POST", "git-upload-pack", fetches.request(*arguments, command="ls-refs"))

    def fetch(self, tip):
        return self._ask("POST", "git-upload-pack", fetches.clone(tip))

    def gets(self, tip):
        answer = self.fetch(tip)
        assert b"PACK" in answer or b"not our ref" in answer
        return b"PACK" in answer

    def _ask(self, method, path, body=None):
        self._connection.request(method, f"/{self.name}.git/{path}", body, self._headers)
        response = self._connection.getresponse()
        assert not response.will_close
        return response.read()


async def run_racing(public, git, race):
    """Call `git` with the URL of a TCP relay, which holds back the first want until `race` has run."""
    races = [race]

    async def copy(reader, writer, is_request):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                if is_request and b"want " in data and races:
                    await asyncio.to_thread(races.pop())
                writer.write(data)

    async def relay(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", public.server.port)
        await asyncio.gather(
            copy(client_reader, server_writer, True), copy(server_reader, client_writer, False)
        )

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        await asyncio.to_thread(git, f"http://127.0.0.1:{port}/{public.name}.git")
    assert not races


@pytest.mark.parametrize("protocol", [0, 2])
@pytest.mark.parametrize("command", ["clone", "shallow clone", "fetch"])
async def test_git_gets_the_tips_that_it_was_shown(anywhere, name, tmp_path, protocol, command):
    public = Public(anywhere, name)
    setting = f"protocol.version={protocol}"
    path = tmp_path / "copy"

    def git(url):
        if command == "fetch":
            work = Work(path)
            work.commit()  # It has something to negotiate about.
            work.git("remote", "add", "origin", url)
            work.git("-c", setting, "fetch", "origin")
        else:
            depth = ["--depth=1", "--no-single-branch"] if command == "shallow clone" else []
            Work.clone(url, path, "-c", setting, *depth)

    def race():
        forced = public.push(MAIN, public.main, b"forced")
        public.push(MAIN, forced, b"forced again")
        public.delete(TOPIC, public.topic)

    await run_racing(public, git, race)
    tips = Work(path).git("rev-parse", "origin/main", "origin/topic").split()
    assert tips == [public.main.hex, public.topic.hex]

    late = Work(tmp_path / "late")
    for tip in tips:
        assert "Username" in late.fails("-c", setting, "fetch", f"{anywhere.base}/{name}.git", tip)


def test_only_the_connection_that_was_shown_a_tip_gets_it(anywhere, name):
    public = Public(anywhere, name)
    with public.connect() as early, public.connect() as late:
        early.list_refs()
        public.delete(TOPIC, public.topic)
        assert early.gets(public.topic)
        assert not late.gets(public.topic)
        late.list_refs()
        assert not late.gets(public.topic)


def test_a_listing_whose_request_is_long_counts_too(split, name):
    public = Public(split, name)
    prefixes = [f"ref-prefix refs/heads/{number:0200}" for number in range(6000)]
    with public.connect() as client:
        assert TOPIC in client.list_refs("ref-prefix refs/heads/topic", *prefixes)
        public.delete(TOPIC, public.topic)
        assert client.gets(public.topic)


@pytest.mark.parametrize("start_again", [Outsider.begin, Outsider.list_refs])
def test_starting_again_forgets_what_was_shown(server, name, start_again):
    public = Public(server, name)
    with public.connect() as client:
        client.list_refs()
        public.delete(TOPIC, public.topic)
        start_again(client)
        assert not client.gets(public.topic)


def test_what_was_not_a_published_tip_at_the_listing_stays_hidden(server, name):
    public = Public(server, name)
    record = public.push(RECORD.encode(), None, b"record")
    public.delete(TOPIC, public.topic)
    with public.connect() as client:
        client.list_refs()
        public.delete(RECORD.encode(), record)
        brief_branch = public.push(TOPIC, None, b"brief branch")
        public.delete(TOPIC, brief_branch)
        brief_tip = public.push(MAIN, public.main, b"brief tip")
        public.push(MAIN, brief_tip, b"last")
        assert not any(client.gets(tip) for tip in (public.topic, record, brief_branch, brief_tip))
        assert client.gets(public.main)


def test_a_listing_of_one_repository_opens_nothing_in_another(server, name):
    first = Public(server, name)
    second = Public(server, f"{name}-second")
    with first.connect() as client:
        client.list_refs()
        second.delete(TOPIC, second.topic)
        client.name = second.name
        assert not client.gets(second.topic)


def test_an_erased_tip_is_not_served(server, name):
    public = Public(server, name)
    with public.connect() as client:
        client.list_refs()
        public.delete(TOPIC, public.topic)
        assert client.gets(public.topic)  # The answer is cached.
        server.client.collect_garbage(name, retain_seconds=0, now=True)
        assert not client.gets(public.topic)


@pytest.mark.parametrize("header", ["Forwarded", "Via", "X-Forwarded-Proto", "X-Real-IP"])
def test_a_proxy_s_connection_is_not_taken_for_one_client(server, name, header):
    public = Public(server, name)
    with public.connect({header: "any", **bearer(server.new_token("elsewhere/*"))}) as proxy:
        proxy.list_refs()
        public.delete(TOPIC, public.topic)
        assert b"if a ref has just changed, try again" in proxy.fetch(public.topic)


@pytest.mark.parametrize("limit", ["advertised_tips_seconds", "advertised_tips_log_bytes_max"])
def test_a_listing_counts_only_within_its_limits(start_server, name, limit):
    public = Public(start_server(limits={limit: 0}), name)
    with public.connect() as client:
        client.list_refs()
        public.delete(TOPIC, public.topic)
        assert not client.gets(public.topic)
