"""Remove a rule from the product, to see that the simulation notices."""

import inspect
import textwrap


def edit_source(function, edits, monkeypatch):
    source, namespace = textwrap.dedent(inspect.getsource(function)), {}
    for old, new in edits.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    exec(source, function.__globals__, namespace)
    monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)
