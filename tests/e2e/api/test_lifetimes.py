"""Short-lived repositories, and an issuer's right to delete."""

import json
from datetime import datetime, timedelta

import pytest

from ravenna.client import Client, InvalidArgument, NotFound, PermissionDenied, TokenSpec
from tests.support.cluster import Cluster
from tests.support.server import RAVENNA, ROOT, new_name, run, until

DAY = 86400
MAIN = b"refs/heads/main"
A_MONTH_AHEAD = {"PYTHONPATH": str(ROOT / "tests/support/fast_clock")}


def client_for(server, scope, *refs, **spec):
    return Client(server.base, server.new_token(scope, *refs, **spec), retries=0)


def lifetime_of(repository):
    return datetime.fromisoformat(repository.expire_time) - datetime.fromisoformat(repository.create_time)


def is_deleted(server, name):
    """Ask only the catalog, so that the repository itself is left untouched."""
    return name in [found.name for found in server.client.list_repositories(name, deleted=True)]


def test_a_repository_and_a_fork_expire_and_can_be_put_back(anywhere, name, work):
    client = anywhere.client
    client.create_repository(name, ttl_seconds=DAY)
    tip = work.commit()
    work.git("push", anywhere.url(name), "main")
    lasting, brief = new_name(), new_name()
    assert client.fork_repository(name, lasting).expire_time == ""
    anywhere.cli("repo", "fork", name, brief, "--ttl", "1s")
    client.set_ttl(name, 1)
    until(lambda: is_deleted(anywhere, name) and is_deleted(anywhere, brief))

    assert "undelete" in work.fails("push", anywhere.url(name), "main")
    assert client.undelete_repository(name).expire_time == ""
    assert anywhere.refs(name) == anywhere.refs(lasting) == {MAIN: tip}


def test_the_commands_show_and_change_a_lifetime(server, name):
    created = server.cli("repo", "create", name, "--ttl", "12h")
    repository = server.client.get_repository(name)
    assert lifetime_of(repository) == timedelta(hours=12)
    assert repository.version == 1  # The creation and the lifetime are one transaction.
    assert created.stdout.decode().strip() == server.client.git_url(name)
    assert f"will be deleted at {repository.expire_time}" in created.stderr.decode()
    shown = server.cli("repo", "show", name).stdout.decode()
    assert ["expire_time", repository.expire_time] in [line.split() for line in shown.splitlines()]

    longer = json.loads(server.cli("repo", "set-ttl", name, "2d", "--json").stdout)
    assert longer["expire_time"] > repository.expire_time
    assert b"will be deleted" in server.cli("repo", "rename", name, f"{name}-2").stderr
    assert b"never expires" in server.cli("repo", "set-ttl", f"{name}-2", "never").stdout
    assert server.client.get_repository(f"{name}-2").expire_time == ""


@pytest.mark.parametrize(
    ("ttl", "reason"),
    [("0", b"write never"), ("-1h", b"not a duration"), ("30", b"not a duration"), ("9999w", b"100 years")],
)
def test_a_bad_lifetime_creates_nothing(server, name, ttl, reason):
    refused = server.cli("repo", "create", name, f"--ttl={ttl}", check=False)
    assert refused.returncode and reason in refused.stderr
    assert not list(server.client.list_repositories(name))


def test_other_settings_leave_the_lifetime_as_it_is(server, name):
    created = server.client.create_repository(name, ttl_seconds=DAY, retain_seconds=60)
    assert (lifetime_of(created), created.retain_seconds) == (timedelta(days=1), 60)
    assert server.client.set_visibility(name, public=True).expire_time == created.expire_time


def test_a_writer_can_only_put_a_deletion_off(anywhere, name):
    with client_for(anywhere, name) as writer, client_for(anywhere, name, "agent/1") as agent:
        with pytest.raises(PermissionDenied, match="retention under 7d"):
            writer.create_repository(name, ttl_seconds=DAY, retain_seconds=0)
        first = writer.create_repository(name, ttl_seconds=DAY)
        assert writer.set_ttl(name, 2 * DAY).expire_time > first.expire_time
        with pytest.raises(PermissionDenied, match="may not shorten"):
            writer.set_ttl(name, DAY)
        with pytest.raises(PermissionDenied, match="may not change the lifetime"):
            agent.set_ttl(name, 0)
        assert writer.set_ttl(name, 0).expire_time == ""
        with pytest.raises(PermissionDenied, match="a lifetime; that needs"):
            writer.set_ttl(name, 1000 * DAY)


def test_an_issuer_deletes_only_with_that_right_and_cannot_pass_it_on(anywhere, name):
    elsewhere = f"other/{name.partition('/')[2]}"
    for each in name, elsewhere:
        anywhere.client.create_repository(each)
    anywhere.client.set_visibility(elsewhere, public=True)
    with (
        client_for(anywhere, "test/*", issuer=True) as plain,
        pytest.raises(PermissionDenied, match="--issuer --delete"),
    ):
        plain.delete_repository(name)
    with pytest.raises(InvalidArgument, match="only an issuer"):
        anywhere.new_token(name, delete=True)

    made = anywhere.cli("token", "create", "--repo", "test/*", "--write", "--issuer", "--delete")
    token = made.stdout.decode().strip()
    with Client(anywhere.base, token) as issuer:
        with pytest.raises(PermissionDenied, match="may not give the right to delete"):
            issuer.create_token(TokenSpec(repositories=[name], issuer=True, delete=True))
        child = issuer.create_token(TokenSpec(repositories=[name], write=True))
        assert anywhere.call("Repositories/DeleteRepository", child.token, name=name)[0] == 403
        assert anywhere.call("Repositories/DeleteRepository", token, name=elsewhere)[0] == 403
        assert anywhere.call("Repositories/SetRetention", token, name=name)[0] == 403
        assert issuer.set_ttl(name, DAY).expire_time
    env = {"RAVENNA_URL": anywhere.base, "RAVENNA_TOKEN": token}
    run(*RAVENNA, "repo", "delete", name, "--yes", env=env)
    assert is_deleted(anywhere, name)


@pytest.mark.parametrize("public", [False, True])
def test_a_token_for_an_earlier_holder_of_the_name_deletes_nothing(server, name, public):
    server.client.create_repository(name)
    with client_for(server, name, issuer=True, delete=True) as issuer:
        issuer.delete_repository(name)
        server.client.create_repository(name)
        before = server.client.set_visibility(name, public=public)
        with pytest.raises(NotFound, match="for this token"):
            issuer.delete_repository(name)
        with pytest.raises(NotFound, match="for this token"):
            issuer.set_ttl(name, 1)
    assert server.client.get_repository(name) == before


def test_a_lifetime_that_ends_while_the_server_is_down_is_met_at_its_start(start_server):
    server = start_server(compactors=1)
    server.client.create_repository("a/brief", ttl_seconds=20 * DAY)
    server.client.create_repository("a/longer", ttl_seconds=40 * DAY)
    server.kill()
    server.env |= A_MONTH_AHEAD
    server.start()
    until(lambda: is_deleted(server, "a/brief"))
    assert [found.name for found in server.client.list_repositories()] == ["a/longer"]
    assert server.client.undelete_repository("a/brief").name == "a/brief"  # Its retention starts only now.


@pytest.mark.parametrize("command", ["move", "restore"])
def test_a_move_keeps_a_lifetime_and_a_restore_lifts_it(start_server, tmp_path, command):
    server = start_server()
    created = server.client.create_repository("a/brief", ttl_seconds=DAY)
    server.stop()
    with Cluster(tmp_path / "cluster", blob=(server.data / "blobs").as_uri()) as cluster:
        done = cluster.command(command, *(["--data", server.data] if command == "move" else ["--yes"]))
        [node] = cluster.add()
        expire_time = node.client.get_repository("a/brief").expire_time
    is_named = b"a/brief no longer expires" in done.stdout + done.stderr
    assert (expire_time, is_named) == ((created.expire_time, False) if command == "move" else ("", True))
