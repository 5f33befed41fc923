"""Load the compiled pack checker, if it was built. Its source is in `csrc/`.

    accept(pack, oid_bytes, find_base, objects_max, inflated_bytes_max)

does the work of the Python checker for an ordinary pack, many times faster. It never refuses a pack. At any
fault, oddity or limit it returns None, and the Python checker decides. It is not told the server's `Limits`:
what it accepts is within their defaults.

`find_base` is asked once for each delta base that is not an earlier entry of the pack. If it lacks one, it is
still asked for the others, so that the caller can load them all before it tries again.

Calls may overlap, on any threads. The GIL is released only while a large pack is checked.
"""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Given an oid, returns the stored object's type, content and rank, or None. A `RankedObject` will do.
FindBase = Callable[[bytes], tuple[int, bytes, int] | None]

# What `accept` returns, as `csrc/pack.c` builds it. `checker.PackContents` has the same fields, with names.
Accepted = tuple[
    # The objects, in pack order: oid -> (type, oid of its delta base, entry, content). The entry is valid at
    # any place in any pack, since an OFS_DELTA is rewritten as a REF_DELTA.
    dict[bytes, tuple[int, bytes | None, bytes, bytes]],
    # The bases outside the pack: oid -> what `find_base` returned.
    dict[bytes, Any],
    # By object type, the links that are neither in the pack nor vouched for by a trusted base.
    dict[int, set[bytes]],
    # The parents of each commit.
    dict[bytes, list[bytes]],
    # The blobs whose content must be checked, with the flags of `filenames`. None of them is in the pack.
    dict[bytes, int],
    # The depths of the pack's trees below its others, and those of the stored trees that they hold.
    dict[bytes, int],
    dict[bytes, int],
]

Accept = Callable[[bytes, int, FindBase, int, int], Accepted | None]

# The same as in `csrc/module.c`. A checkout keeps its old extension until it is rebuilt.
INTERFACE_VERSION = 3

SLOW_CHECKER_ADVICE = (
    "Pushes are checked by the slow Python checker, because the compiled one is missing or out of date. "
    "Install a C compiler and Python's headers (on Debian: gcc python3-dev), "
    "then install Ravenna again with pip's --force-reinstall --no-cache-dir."
)


def link_libraries(extension: ModuleType) -> None:
    """Let the extension call the zlib and OpenSSL that Python has loaded.

    Where one cannot be found, the extension goes through Python's module for it, which is a little slower.
    """
    linkers = {"zlib": extension.link_zlib, "_hashlib": extension.link_hashes}
    for module_name, link in linkers.items():
        try:
            module = importlib.import_module(module_name)
        except ImportError:
            continue
        # A module that is built into Python has no file, and None searches the program itself.
        link(getattr(module, "__file__", None))


def _load() -> Accept | None:
    """The extension's `accept`, or None if the extension is missing or out of date."""
    try:
        import ravenna.packs._checker as extension
    except ImportError:
        return None
    if getattr(extension, "INTERFACE_VERSION", None) != INTERFACE_VERSION:
        return None
    link_libraries(extension)
    return extension.accept


accept: Accept | None = _load()
