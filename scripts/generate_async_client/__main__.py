"""Write ravenna/client/aio/, or with --check fail if it is out of date."""

import ast
import subprocess
import sys
from pathlib import Path

from scripts.generate_async_client.analysis import Analysis, defined_names
from scripts.generate_async_client.rewriting import Rewriter, Unsupported

ROOT = Path(__file__).resolve().parents[2]
CLIENT = ROOT / "ravenna/client"
TWIN = CLIENT / "aio"
HAND_WRITTEN = {"__init__", "connections"}


def read_modules(directory: Path) -> dict[str, str]:
    """Return the text of each module in a directory by its name, but for those with a hand-written twin."""
    paths = sorted(directory.glob("*.py"))
    return {path.stem: path.read_text() for path in paths if path.stem not in HAND_WRITTEN}


def generate(sources: dict[str, str]) -> dict[str, str]:
    """Return the unformatted twin of each module that needs one."""
    modules = {name: ast.parse(source) for name, source in sources.items()}
    connections = ast.parse((TWIN / "connections.py").read_text())
    analysis = Analysis(modules.values(), connections)

    twinned_names = {
        (name, defined)
        for name, module in modules.items()
        for statement in analysis.twinned.intersection(module.body)
        for defined in defined_names(statement)
    }
    for statement in connections.body:
        if isinstance(statement, ast.ClassDef | ast.AsyncFunctionDef):
            twinned_names.add(("connections", statement.name.removeprefix("Async")))
    return {
        name: Rewriter(name, sources[name], module, analysis).twin(twinned_names)
        for name, module in modules.items()
        if analysis.twinned.intersection(module.body)
    }


def tidy(name: str, text: str) -> str:
    """Drop a module's unused imports, sort the others, and format it."""
    for command in (["check", "--fix-only", "--select", "F401,F811,I"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "-q", "--stdin-filename", f"{TWIN / name}.py"]
        text = subprocess.check_output(ruff, input=text, text=True, cwd=ROOT)
    return text


def main() -> None:
    """Generate the twin, and write or check it."""
    try:
        twins = {name: tidy(name, text) for name, text in generate(read_modules(CLIENT)).items()}
    except Unsupported as error:
        sys.exit(str(error))
    present = read_modules(TWIN)
    if "--check" in sys.argv:
        if twins != present:
            sys.exit("ravenna/client/aio/ is out of date: run `make proto`")
        return
    for name in present.keys() - twins.keys():
        (TWIN / f"{name}.py").unlink()
    for name, text in twins.items():
        (TWIN / f"{name}.py").write_text(text)


if __name__ == "__main__":
    main()
