"""`ravenna login`, `logout` and `whoami`, with real git and git-lfs."""

import json
import os
import pty
import re
import subprocess
from base64 import b64decode

import pytest

from ravenna.client import Client, TokenSpec
from ravenna.proto import api_pb2 as api
from tests.support.ports import free_port
from tests.support.server import ENV, RAVENNA, new_home, run


class User:
    """Someone with a home folder of their own, and a local repository."""

    def __init__(self, home, work):
        self.home = home
        self.work = work
        self.env = new_home(home)

    def ravenna(self, *arguments, stdin=None, check=True, **env):
        return run(*RAVENNA, *arguments, cwd=self.work.path, stdin=stdin, env=self.env | env, check=check)

    def git(self, *arguments, stdin=b"", check=True, **env):
        return run("git", *arguments, cwd=self.work.path, stdin=stdin, env=self.env | env, check=check)

    def whoami(self, **env):
        return json.loads(self.ravenna("whoami", "--json", **env).stdout)

    def files_that_hold(self, token):
        paths = [*self.home.rglob("*"), *self.work.path.rglob("*")]
        return [path for path in paths if path.is_file() and token.encode() in path.read_bytes()]


@pytest.fixture
def user(tmp_path, work):
    work.commit()
    return User(tmp_path / "home", work)


def last_actor(server, name):
    return next(iter(server.client.history(name))).actor


def test_git_and_lfs_work_from_login_until_logout(server, name, user, tmp_path):
    url, token = f"{server.base}/{name}.git", server.new_token(name, name="me")
    before = (user.home / ".gitconfig").read_text()
    assert b"as me" in user.ravenna("login", url, stdin=f"{token}\r\n".encode()).stdout
    user.work.use_lfs()
    user.work.commit(b"large", "a.bin")
    user.git("push", url, "main")
    user.git("clone", url, tmp_path / "clone")
    user.git("-C", tmp_path / "clone", "lfs", "install", "--local")
    user.git("-C", tmp_path / "clone", "lfs", "pull")
    assert (tmp_path / "clone/a.bin").read_bytes() == b"large"
    assert user.whoami().items() >= {"name": "me", "url": server.base, "repositories": [name]}.items()
    [file] = user.files_that_hold(token)
    assert (file.name, file.stat().st_mode & 0o777) == ("logins.json", 0o600)

    user.ravenna("logout")
    assert not user.files_that_hold(token)
    assert (user.home / ".gitconfig").read_text() == before
    assert user.git("ls-remote", url, check=False).returncode
    assert b"not logged in" in user.ravenna("logout", server.base, check=False).stderr


def test_an_agents_own_token_comes_before_the_login(server, name, user):
    url, token = f"{server.base}/{name}.git", server.new_token(name, name="agent")
    user.ravenna("login", "--data", server.data)
    user.git("push", server.url(name, token), "main")
    assert last_actor(server, name) == "agent"
    user.git("push", url, "main:two", RAVENNA_TOKEN=token)
    assert last_actor(server, name) == "agent"
    user.git("push", url.replace("://", f"://{token}:@"), "main:as-user")
    assert last_actor(server, name) == "agent"

    # None of these has a token that works, and none falls back on the login or disturbs it.
    assert b"set but empty" in user.git("push", url, "main:no", RAVENNA_TOKEN="", check=False).stderr
    assert b"set but empty" in user.ravenna("whoami", RAVENNA_TOKEN="", check=False).stderr
    for userinfo in "agent:", "agent", "agent:wrong", "rvt_" + "0" * 48:
        assert user.git("push", url.replace("://", f"://{userinfo}@"), "main:no", check=False).returncode
    user.git("push", url, "main:three")
    assert last_actor(server, name) == "admin"
    assert not user.files_that_hold(token)


def test_a_url_with_a_token_never_gets_the_login_however_git_rewrites_it(server, name, user):
    url, token = f"{server.base}/{name}.git", server.new_token(name, name="agent")
    user.ravenna("login", "--data", server.data)
    user.git("push", url, "main")

    # Curl spells this host out. Whether the push works depends on its version.
    respelled = url.replace("://127.0.0.1", f"://{token}@127.1")
    is_pushed = not user.git("push", respelled, "main:respelled", check=False).returncode
    assert not is_pushed or last_actor(server, name) == "agent"

    # The negotiation is another git, which may be given the URL without its login.
    user.work.commit()
    pushed = user.git(
        *("-c", "push.negotiate=true", "push", server.url(name, token), "main"),
        GIT_TRACE_CURL="1",
        GIT_TRACE_REDACT="0",
    )
    assert last_actor(server, name) == "agent"
    sent = [b64decode(login) for login in re.findall(rb"Authorization: Basic (\S+)", pushed.stderr)]
    assert {login.partition(b":")[2].decode() for login in sent} == {token}


def test_other_helpers_neither_answer_nor_store(server, name, user):
    url = f"{server.base}/{name}.git"
    user.ravenna("login", "--data", server.data)
    user.git("config", "--global", "credential.helper", "store")
    (user.home / ".git-credentials").write_text(server.base.replace("://", "://old:wrong@") + "\n")
    user.git("push", url, "main")

    user.git("config", "credential.helper", "store")
    assert b"which may store it" in user.git("ls-remote", url, check=False).stderr
    user.ravenna("login", "--data", server.data)
    user.git("ls-remote", url)
    assert [path.name for path in user.files_that_hold(server.token)] == ["logins.json"]


def test_a_token_goes_to_its_own_server_alone(server, user):
    elsewhere = f"http://127.0.0.1:{free_port()}"
    user.ravenna("login", server.base, RAVENNA_TOKEN=server.token)

    def password_for(url, **env):
        return user.git(
            "credential", "fill", stdin=f"url={url}/a/b.git\n".encode(), check=False, **env
        ).stdout

    assert server.token.encode() in password_for(server.base)
    assert server.token.encode() in password_for(server.base, RAVENNA_URL=elsewhere, RAVENNA_TOKEN="theirs")
    assert not password_for(elsewhere)
    assert b"no token for" in user.ravenna("whoami", RAVENNA_URL=elsewhere, check=False).stderr
    here = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.token, "RAVENNA_ADMIN_TOKEN": server.token}
    refused = user.ravenna("login", elsewhere, "--data", server.data, check=False, **here)
    assert b"no token for" in refused.stderr


def test_a_token_that_failed_to_come_does_not_log_in_as_the_admin(server, name, user):
    local = {"RAVENNA_DATA": str(server.data)}
    for stdin, env in (b"", {}), (b"\n", {}), (b"wrong\n", {}), (None, {"RAVENNA_TOKEN": ""}):
        assert user.ravenna("login", stdin=stdin, check=False, **local, **env).returncode
    assert not user.files_that_hold(server.token)

    token = server.new_token(name, name="narrow")
    user.ravenna("login", stdin=token.encode(), **local)
    assert user.whoami(**local, RAVENNA_ADMIN_TOKEN=server.token)["name"] == "narrow"
    server.client.revoke_tokens(token)
    assert b"run `ravenna login` again" in user.ravenna("repo", "list", check=False, **local).stderr


def test_a_terminal_is_asked_for_the_token_and_does_not_show_it(server, user):
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    command = [*RAVENNA, "login", server.base]
    with subprocess.Popen(command, env=ENV | user.env, start_new_session=True, **streams) as process:
        os.close(terminal)
        screen = b""
        while b"Token for" not in screen or not screen.endswith(b" "):
            screen += os.read(keyboard, 1000)
        os.write(keyboard, f"{server.token}\n".encode())
        while b"Logged in" not in screen:
            screen += os.read(keyboard, 1000)
    os.close(keyboard)
    assert process.returncode == 0 and server.token.encode() not in screen
    assert user.whoami()["admin"]


def test_whoami_is_in_json_grpc_and_the_client(anywhere, name):
    made = anywhere.client.create_token(TokenSpec(repositories=name, refs="agent/7", write=True))
    token = made.token
    made.token = ""
    with Client(anywhere.base, token) as client:
        assert client.whoami() == made
    with anywhere.grpc() as channel:
        call = channel.unary_unary("/ravenna.v1.Tokens/WhoAmI")
        assert api.Token.FromString(call(b"", metadata=[("authorization", f"Bearer {token}")])) == made
    status, admin = anywhere.call("Tokens/WhoAmI")
    assert (status, admin["name"], admin["admin"], admin["token"]) == (200, "admin", True, "")
    assert anywhere.request("POST", "/ravenna.v1.Tokens/WhoAmI", "{}", {"Authorization": ""}).status == 401


def test_a_url_that_names_a_user_never_acts_as_the_login(server, name, user):
    url, token = f"{server.base}/{name}.git", server.new_token(name, name="agent")
    user.ravenna("login", "--data", server.data)
    for named in (
        server.base.replace("://", f"://x:{token}@"),
        server.url(name, token),
        url.replace("://", f"://{token}@"),
    ):
        assert user.whoami(RAVENNA_URL=named).items() >= {"name": "agent", "url": server.base}.items()
    user.git("push", url, "main", RAVENNA_URL=server.url(name, token))
    assert last_actor(server, name) == "agent"

    for userinfo in "x:", "agent":
        named = url.replace("://", f"://{userinfo}@")
        assert b"is empty" in user.ravenna("whoami", RAVENNA_URL=named, check=False).stderr
        assert b"is empty" in user.ravenna("protect", named, "main", check=False).stderr


def test_an_agents_token_does_not_give_way_to_an_earlier_login(server, start_server, name, user):
    url, token = f"{server.base}/{name}.git", server.new_token(name, name="agent")
    user.ravenna("login", "--data", server.data)
    user.ravenna("login", "--data", start_server().data)
    assert b"set RAVENNA_URL" in user.git("push", url, "main", RAVENNA_TOKEN=token, check=False).stderr
    user.git("push", url, "main", RAVENNA_TOKEN=token, RAVENNA_URL=server.base)
    assert last_actor(server, name) == "agent"


@pytest.mark.parametrize(
    "pattern", ["{base}/{owner}", "http://*.0.0.1:{port}", "127.0.0.1:{port}", "http://"]
)
def test_a_clones_helper_for_some_urls_does_not_store_the_token(server, name, user, pattern):
    url = f"{server.base}/{name}.git"
    pattern = pattern.format(base=server.base, owner=name.split("/")[0], port=server.base.split(":")[-1])
    user.ravenna("login", "--data", server.data)
    user.git("config", "credential.https://forge.invalid.helper", "store")
    user.git("push", url, "main")

    user.git("config", f"credential.{pattern}.helper", "store --file=.git/credentials")
    assert b"which may store it" in user.git("ls-remote", url, check=False).stderr
    user.ravenna("login", "--data", server.data)
    user.git("ls-remote", url)
    assert [path.name for path in user.files_that_hold(server.token)] == ["logins.json"]
