"""Ravenna installs with or without a C compiler, and says when it has only the slow checker."""

import sys
import zipfile

from ravenna.packs.check.compiled import SLOW_CHECKER_ADVICE
from scripts.build_checker import EXTENSION
from tests.support.checkers import CHECKER_ENV
from tests.support.differential import Case, compare, load_copy
from tests.support.packs import pack, snapshot
from tests.support.server import RAVENNA, ROOT, run, until

NO_COMPILER = {"CC": "no-such-compiler"}


def build_wheel(directory, env):
    """As pip does."""
    code = "import sys, hatchling.build; hatchling.build.build_wheel(sys.argv[1])"
    return run(sys.executable, "-c", code, directory, cwd=ROOT, env=env, check=False)


def test_a_wheel_has_a_working_checker_and_names_its_platform(tmp_path):
    done = build_wheel(tmp_path, {"CFLAGS": "-O0 -Werror", "REQUIRE_COMPILED_CHECKER": "1"})
    assert done.returncode == 0, done.stderr
    [path] = tmp_path.glob("*.whl")
    assert not path.name.endswith("-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        extension = load_copy(wheel.extract(EXTENSION.as_posix(), tmp_path))
    assert compare(extension.accept, Case(pack(*snapshot(b"content")), {}))


def test_with_no_compiler_the_wheel_is_pure_python(tmp_path):
    assert b"slow pack checker" in build_wheel(tmp_path, NO_COMPILER).stderr
    [path] = tmp_path.glob("*-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        assert "ravenna/packs/check/compiled.py" in wheel.namelist()
        assert EXTENSION.as_posix() not in wheel.namelist()
        console = ROOT / "ravenna/services/frontend/console"
        assets = [path for kind in ("html", "css", "js") for path in console.rglob(f"*.{kind}")]
        assert assets and {path.relative_to(ROOT).as_posix() for path in assets} <= set(wheel.namelist())


def test_the_checker_can_be_required(tmp_path):
    done = build_wheel(tmp_path, {**NO_COMPILER, "REQUIRE_COMPILED_CHECKER": "1"})
    assert done.returncode and b"cannot run the C compiler no-such-compiler" in done.stderr
    assert not list(tmp_path.iterdir())


def test_serve_says_when_the_slow_checker_is_in_use(server, python_server):
    assert SLOW_CHECKER_ADVICE not in server.greeting
    assert SLOW_CHECKER_ADVICE in python_server.greeting
    until(lambda: any(line.get("advice") == SLOW_CHECKER_ADVICE for line in python_server.logs()))


def test_bench_says_when_the_slow_checker_is_in_use():
    flags = "--workload", "push", "--clients", "1", "--pushes", "1"
    assert SLOW_CHECKER_ADVICE in run(*RAVENNA, "bench", *flags, env=CHECKER_ENV["python"]).stdout.decode()
