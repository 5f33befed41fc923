"""Fuzz one of `targets.TARGETS` with atheris: python -m tests.fuzz TARGET [SECONDS]"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ravenna"]):
    from tests.fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"name a target: {', '.join(TARGETS)}")
target, seeds = TARGETS[sys.argv[1]]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds):
        Path(corpus, str(number)).write_bytes(seed)
    seconds = sys.argv[2] if len(sys.argv) > 2 else 600
    flags = [
        f"-max_total_time={seconds}",
        "-timeout=60",
        f"-artifact_prefix={tempfile.gettempdir()}/{sys.argv[1]}-",
    ]
    atheris.Setup([sys.argv[0], corpus, *flags], target)
    atheris.Fuzz()
