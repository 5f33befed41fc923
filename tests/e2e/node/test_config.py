"""Settings from flags, variables and a file; and TLS."""

import os
import re

import grpc
import pytest
import trustme

from ravenna.cli.config import Config
from ravenna.errors import InvalidArgument
from ravenna.services.cluster.address import Address
from ravenna.services.node.serve import warnings
from tests.support.server import ROOT, refusal


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RAVENNA_")]:
        monkeypatch.delenv(name)


def test_a_flag_beats_a_variable_and_that_beats_the_file(tmp_path, monkeypatch):
    (file := tmp_path / "r.toml").write_text('compactors = 1\ncache-size = "1GiB"\nidle_timeout = "1m"')
    monkeypatch.setenv("RAVENNA_COMPACTORS", "2")
    monkeypatch.setenv("RAVENNA_CACHE_SIZE", "2GiB\r\n")
    monkeypatch.setenv("RAVENNA_IDLE_TIMEOUT", "")
    config = Config.load(file, {"compactors": "3", "cache_size": None})
    assert (config.compactors, config.cache_size, config.idle_timeout) == (3, 2**31, 60)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    text = 'data = "donn\u00e9es"\r\netcd = ["a:1", "b:2"]\r\nadmin_token = """\r\nhush\r\n"""\r\n'
    (file := tmp_path / "r.toml").write_bytes(text.encode(encoding))
    config = Config.load(file, {})
    assert (config.data, config.etcd, config.admin_token) == (
        tmp_path / "donn\u00e9es",
        ("a:1", "b:2"),
        "hush",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'lisen = ":1"', "unknown key 'lisen' in .*; did you mean listen"),
        (b'[server]\nlisten = ":1"', "no \\[sections\\]"),
        (b'idle_timeout = "soon"', "bad idle_timeout in .*'soon' is not a duration"),
        (b"idle_timeout = 30", "'30' is not a duration"),
        (b'compactors = "many"', "bad compactors in .*integer"),
        (b'cache_size = "1G"\ncache-size = "2G"', "set twice"),
        (b"listen = 127.0.0.1:1", "not valid TOML.*line 1"),
        (b'\ndata = "caf\xe9"', "line 2: it is not UTF-8"),
        (b"admin_token = 123456", "^(?!.*123456)bad admin_token"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(tmp_path, text, cause):
    (file := tmp_path / "r.toml").write_bytes(text)
    with pytest.raises(InvalidArgument, match=cause):
        Config.load(file, {})


def test_a_bad_flag_or_variable_or_a_missing_file_is_named(tmp_path):
    assert "bad --idle-timeout: '5x' is not a duration" in refusal(tmp_path, "--idle-timeout", "5x")
    assert "bad RAVENNA_IDLE_TIMEOUT" in refusal(tmp_path, env={"RAVENNA_IDLE_TIMEOUT": "5x"})
    assert "cannot read" in refusal(tmp_path, "--config", tmp_path / "none.toml")


def test_the_example_in_the_manual_loads(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)[1]
    (file := tmp_path / "r.toml").write_text(example)
    assert Config.load(file, {}).for_node().tls


def test_a_server_takes_a_file_and_a_token_with_a_newline_and_names_a_misspelt_variable(
    start_server, tmp_path
):
    (file := tmp_path / "r.toml").write_text(f'blob = "{(tmp_path / "store").as_uri()}/"')
    server = start_server(
        env={"RAVENNA_CONFIG": str(file), "RAVENNA_ADMIN_TOKEN": "hush\n", "RAVENNA_LISTN": ":1"}
    )
    server.cli("repo", "create", "a/b")
    assert (tmp_path / "store/installation").exists()
    assert [line["variable"] for line in server.logs() if "variable" in line] == ["RAVENNA_LISTN"]


def test_both_ports_speak_tls(start_server, tmp_path, name, work):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "node.pem"
    )
    server = start_server(flags=["--tls-cert", pem, "--tls-key", pem], env={"SSL_CERT_FILE": str(ca)})
    token = server.cli("token", "create", "--repo", name, "--write").stdout.decode().strip()
    work.commit()
    work.fails("push", server.url(name, token), "main")
    work.git(
        "push", server.url(name, token).replace("http:", "https:"), "main", env={"GIT_SSL_CAINFO": str(ca)}
    )

    def listed(channel):
        call = channel.unary_unary("/ravenna.v1.Repositories/ListRepositories")
        return call(b"", metadata=[("authorization", f"Bearer {token}")], timeout=60)

    trust = grpc.ssl_channel_credentials(ca.read_bytes())
    with grpc.secure_channel(server.address, trust, [("grpc.enable_http_proxy", 0)]) as channel:
        assert name.encode() in listed(channel)
    with server.grpc() as channel, pytest.raises(grpc.RpcError):
        listed(channel)
    assert "cannot" in refusal(tmp_path / "other", "--tls-cert", ca, "--tls-key", ca)


def test_serving_beyond_loopback_without_tls_is_warned_of():
    near, far = (Address.parse(text) for text in ("[::1]:1", "0.0.0.0:2"))
    plain, secure = (Config.load(None, flags).for_node() for flags in ({}, {"tls_cert": "c", "tls_key": "k"}))
    assert [warning["address"] for _, warning in warnings(plain, [near, far])] == [far]
    assert not warnings(plain, [near, Address("localhost", 1)]) and not warnings(secure, [far])
