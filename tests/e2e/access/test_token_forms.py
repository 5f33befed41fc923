"""The ways to send a token that scripts written for other Git hosts use."""

from base64 import b64encode

import grpc
import pytest

from ravenna.proto import api_pb2 as api
from tests.support.server import RAVENNA, run


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(
    "header_of",
    [
        lambda token: f"token {token}",
        lambda token: basic(f"{token}:"),
        lambda token: basic(f"{token}:x-oauth-basic"),
    ],
    ids=["token", "user name", "x-oauth-basic"],
)
def test_a_token_counts_in_each_form_over_http_and_grpc_and_is_not_logged(server, name, header_of):
    token = server.new_token(name, name="script")
    wrong = "rvt_" + "0" * 48

    def over_http(text):
        headers = {"Authorization": header_of(text), "Content-Type": "application/proto"}
        return server.request("POST", "/ravenna.v1.Tokens/WhoAmI", b"", headers)

    assert [over_http(text).status for text in (token, server.token, wrong)] == [200, 200, 401]
    assert api.Token.FromString(over_http(token).body).name == "script"
    with server.grpc() as channel:
        whoami = channel.unary_unary("/ravenna.v1.Tokens/WhoAmI")
        assert whoami(b"", metadata=[("authorization", header_of(token))]) == over_http(token).body
        with pytest.raises(grpc.RpcError) as refusal:
            whoami(b"", metadata=[("authorization", header_of(wrong))])
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    seen = f"{server.logs()} {over_http(wrong).body} {refusal.value.details()}"
    assert not [text for text in (token, server.token, wrong) if text in seen]


@pytest.mark.parametrize("password", ["", ":", ":x-oauth-basic"])
def test_git_and_the_commands_take_a_token_as_the_user_name_in_a_url(server, name, work, password):
    base = f"http://{server.new_token(name, name='script')}{password}@127.0.0.1:{server.port}"
    assert b"script" in run(*RAVENNA, "whoami", env={"RAVENNA_URL": base}).stdout
    tip = work.commit()
    pushed = run("git", "push", f"{base}/{name}.git", "main", cwd=work.path, check=False)
    if not password and b"redirecting" in pushed.stderr:
        pytest.skip("with libcurl 8.23 or later, git forgets a URL's user name that has no password")
    assert not pushed.returncode, pushed.stderr
    assert tip in work.git("ls-remote", f"{base}/{name}.git")


def test_a_plain_user_name_with_no_password_still_reads_what_is_public(server, name, work):
    work.commit(b"content")
    work.git("push", "-q", server.url(name), "main")
    path, alice = f"/{name}/raw/main/file", {"Authorization": basic("alice:")}
    assert server.request("GET", path, None, alice).status == 401
    server.client.set_visibility(name, public=True)
    assert server.request("GET", path, None, alice).body == b"content"
