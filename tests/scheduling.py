"""A pytest plugin that decides in what order, and on which xdist worker, the tests run.

The suite is bound by CPU, and a shared server costs CPU both to start and to keep: an idle cluster takes a
tenth of a core. So the tests that use one of `COSTLY_SERVERS` run in a row on one worker, and the server is
stopped after the last of them. Those rows and the tests marked `long` start first, so that short tests fill
in the end.
"""

import gc

import pytest

COSTLY_SERVERS = ("split", "azurite", "minio", "python_server")  # session fixtures

_SERVERS_OF_STORES = {"azure": "azurite", "s3": "minio"}  # the parameters of the contract suite

_running = {}  # by name: the definition of a costly fixture that is set up, and the request for it


def _costly_server(item):
    """Return the name of the costly fixture that a test uses, if any."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # A test that runs on several servers gets the fixture's name as a parameter, and then asks for it.
    words = [value for value in parameters.values() if isinstance(value, str)]
    names = [*item.fixturenames, *(_SERVERS_OF_STORES.get(word, word) for word in words)]
    if "checker" in parameters and "server" in names:  # See `server` in test_bad_packs.py.
        return "python_server" if parameters["checker"] == "python" else None
    return next((name for name in COSTLY_SERVERS if name in names), None)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Form xdist's groups, and sort the tests of costly servers and the long tests first."""
    rows = {name: [] for name in COSTLY_SERVERS}
    long = []
    short = []
    for item in items:
        server = _costly_server(item)
        if server:
            item.add_marker(pytest.mark.xdist_group(server))
            rows[server].append(item)
        elif item.get_closest_marker("long"):
            long.append(item)
        else:
            # By module, so that only one worker sets up the module's fixtures.
            item.add_marker(pytest.mark.xdist_group(item.module.__name__.removeprefix("tests.")))
            short.append(item)
    items[:] = [item for row in rows.values() for item in row] + long + short


def pytest_collection_finish():
    """Keep the garbage collector from walking all that was imported and collected, again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_fixture_setup(fixturedef, request):
    """Note a costly server that is starting."""
    if fixturedef.argname in COSTLY_SERVERS:
        _running[fixturedef.argname] = fixturedef, request


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """Stop each costly server that the next test does not use. One that is asked for later starts anew."""
    try:
        return (yield)
    finally:
        still_needed = _costly_server(nextitem) if nextitem else None
        for name in _running.keys() - {still_needed}:
            definition, request = _running.pop(name)
            definition.finish(request)
