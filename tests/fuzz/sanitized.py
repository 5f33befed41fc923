"""Fuzz the compiled checker or readers under AddressSanitizer and UndefinedBehaviorSanitizer.

It needs clang and the extra `fuzz`: python -m tests.fuzz.sanitized [checkers|readers] [SECONDS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from scripts.build_checker import EXTENSION, build

# With fuzzer-no-link, the C code's branches guide the fuzzer too.
FLAGS = ["-O1", "-g", "-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"]

arguments = sys.argv[1:] or ["checkers"]
with tempfile.TemporaryDirectory() as directory:
    extension = Path(directory, EXTENSION.name)
    build(extension, FLAGS, compiler=["clang"])
    env = {
        **os.environ,
        "FUZZED_EXTENSION": str(extension),
        # Python itself is not built with the sanitizer, whose runtime must be the first library loaded.
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        # Python's own allocator would hide the bounds of small objects.
        "PYTHONMALLOC": "malloc",
        # Python leaves much allocated at exit. tests/unit/packs/test_compiled_checker.py looks for leaks.
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    sys.exit(subprocess.call([sys.executable, "-m", "tests.fuzz", *arguments], env=env))
