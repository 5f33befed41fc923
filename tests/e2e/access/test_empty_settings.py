"""A setting that is there but empty never stands for something wider."""

import pytest

from ravenna.cli.config import Config
from ravenna.client import Client, FailedPrecondition, InvalidArgument, TokenSpec, Unauthenticated
from tests.support.server import RAVENNA, run


@pytest.mark.parametrize("blank", ["", " \n"])
@pytest.mark.parametrize("variable", ["RAVENNA_TOKEN", "RAVENNA_URL", "RAVENNA_DATA", "RAVENNA_ADMIN_TOKEN"])
def test_a_client_refuses_a_blank_variable(server, monkeypatch, tmp_path, variable, blank):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("RAVENNA_DATA", str(server.data))
    monkeypatch.setenv("RAVENNA_ADMIN_TOKEN", server.token)
    monkeypatch.delenv("RAVENNA_URL", raising=False)
    monkeypatch.delenv("RAVENNA_TOKEN", raising=False)
    with Client.from_environment() as client:
        assert client.whoami().admin
    monkeypatch.setenv(variable, blank)
    with pytest.raises(FailedPrecondition, match=f"{variable} is set but empty"):
        Client.from_environment()


def test_an_empty_token_is_not_the_admins(server, name, tmp_path):
    server.client.create_repository(name)
    env = {"RAVENNA_DATA": str(server.data), "RAVENNA_TOKEN": ""}
    for command in ("repo", "delete", name, "--yes"), ("mirror", "sync", name, tmp_path):
        assert b"RAVENNA_TOKEN is set but empty" in run(*RAVENNA, *command, env=env, check=False).stderr
    url = server.url(name).replace(server.token, "")
    assert b"token in the URL is empty" in server.cli("repo", "delete", url, "--yes", check=False).stderr
    with Client(server.base, "") as client, pytest.raises(Unauthenticated):
        client.delete_repository(name)
    assert server.client.get_repository(name).name == name


@pytest.mark.parametrize(
    "fields",
    [
        *({"refs": text} for text in ("", " ", ",", "main,", "agent/", "/*", "agent//*")),
        *({"repositories": text} for text in ("", "/", "/*", "owner/", "a/b,", ".git")),
        {"shown_refs": ""},
    ],
    ids=str,
)
def test_a_part_that_is_missing_does_not_widen_a_token(server, fields):
    with pytest.raises(InvalidArgument):
        server.client.create_token(TokenSpec(**{"repositories": "a/b", "write": True, **fields}))


def test_an_empty_branch_is_not_the_default_one(server, name):
    done = server.cli("commit", name, "-b", "", "-m", "m", "--allow-empty", check=False)
    assert done.returncode and b"it is empty" in done.stderr


@pytest.mark.parametrize("setting", ["admin_token", "cluster_secret", "tls_cert", "data", "blob", "etcd"])
def test_a_server_refuses_a_blank_secret_or_store(monkeypatch, tmp_path, setting):
    (file := tmp_path / "r.toml").write_text(f'{setting} = " "')
    with pytest.raises(InvalidArgument, match=f"{setting} in .* is set but empty"):
        Config.load(file, {})
    with pytest.raises(InvalidArgument, match=r"--.* is set but empty"):
        Config.load(None, {setting: ""})
    monkeypatch.setenv(f"RAVENNA_{setting.upper()}", "")
    with pytest.raises(InvalidArgument, match=f"RAVENNA_{setting.upper()} is set but empty"):
        Config.load(None, {})
