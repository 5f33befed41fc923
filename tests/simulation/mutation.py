"""Remove a rule from the product, to see that the simulation notices."""

import inspect
import textwrap


def edit_source(function, edits, monkeypatch):
    """Recompile a function with snippets of its source replaced, for the length of a test.

    Its code is swapped in place, so that every module that has imported the function sees the change.
    """
    source = textwrap.dedent(inspect.getsource(function))
    namespace = {}
    for old, new in edits.items():
        assert source.count(old) == 1, f"{function.__qualname__} must have {old!r} exactly once"
        source = source.replace(old, new)
    exec(source, function.__globals__, namespace)
    monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)
