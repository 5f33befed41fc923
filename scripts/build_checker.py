"""Compile the pack checker in `csrc/` for the Python that runs this.

`pip install` does so through `scripts/hatch_build.py`. To rebuild it in place in a checkout:

    .venv/bin/python scripts/build_checker.py
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXTENSION = Path("ravenna", "packs", "_checker" + sysconfig.get_config_var("EXT_SUFFIX"))


class BuildFailed(Exception):
    """There is no compiler, or it failed. The message has its output."""


def default_compiler() -> list[str]:
    """$CC; or else the compiler that built Python, if it is installed; or else `cc`."""
    if os.environ.get("CC"):
        return shlex.split(os.environ["CC"])
    recorded = shlex.split(sysconfig.get_config_var("CC") or "cc")
    return recorded if shutil.which(recorded[0]) else ["cc"]


def build(output: Path, flags: Sequence[str] = (), compiler: Sequence[str] = ()) -> None:
    """Compile the extension to `output`, or raise `BuildFailed`."""
    command = [*(compiler or default_compiler()), "-std=c11", "-O2", "-Wall", "-Wextra"]
    command += ["-fPIC", "-fvisibility=hidden", "-fstack-protector-strong"]
    command += [f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude")]
    command += [*shlex.split(os.environ.get("CFLAGS", "")), *flags]
    command += sorted(str(source) for source in ROOT.glob("csrc/*.c"))
    if sys.platform == "darwin":
        command += ["-bundle", "-undefined", "dynamic_lookup"]
    else:
        command += ["-shared", "-ldl"]

    # Build beside the output and rename, since a running server may have the old file mapped.
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        built = Path(scratch, output.name)
        try:
            result = subprocess.run([*command, "-o", str(built)], capture_output=True, text=True)
        except OSError as error:
            raise BuildFailed(f"cannot run the C compiler {command[0]}: {error.strerror}") from None
        if result.returncode:
            raise BuildFailed(f"the C compiler {command[0]} failed:\n{result.stderr}")
        sys.stderr.write(result.stderr)
        built.replace(output)


if __name__ == "__main__":
    try:
        build(ROOT / EXTENSION)
    except BuildFailed as failure:
        sys.exit(str(failure))
