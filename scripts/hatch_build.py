"""The build hook that adds the compiled pack checker to a wheel, or to an editable install.

If it cannot be compiled, the install goes on without it, unless REQUIRE_COMPILED_CHECKER is 1.
"""

import os
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CheckerHook(BuildHookInterface):
    """Compiles the checker as part of a build."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile it, before hatchling gathers the wheel's files. An editable install gets it in place."""
        # The project is not importable while it is being built.
        builder = runpy.run_path(str(Path(self.root, "scripts", "build_checker.py")))
        extension = builder["EXTENSION"]
        is_editable = version == "editable"
        self._scratch = tempfile.TemporaryDirectory()
        output = Path(self.root, extension) if is_editable else Path(self._scratch.name, extension.name)
        try:
            builder["build"](output)
        except builder["BuildFailed"] as failure:
            if os.environ.get("REQUIRE_COMPILED_CHECKER") == "1":
                self.app.abort(f"The compiled checker needs a C compiler and Python.h, but {failure}")
            output.unlink(missing_ok=True)  # An earlier build may not match today's source.
            self.app.display_warning(f"Installing with the slow pack checker, because {failure}")
            return
        if not is_editable:
            build_data["force_include"][str(output)] = extension.as_posix()
            # Otherwise the wheel would claim to suit every platform.
            build_data["pure_python"] = False
            build_data["infer_tag"] = True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Delete the temporary copy, once the wheel is written."""
        self._scratch.cleanup()
