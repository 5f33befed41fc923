"""Signing in and out."""


def test_smoke(console, server, name):
    server.client.create_repository(name)
    assert console.open(f"/{name}") == 200
    assert "admin" in console.text("#account")
    assert console.open(f"/{name}x") == 404
    console.check_accessibility()
