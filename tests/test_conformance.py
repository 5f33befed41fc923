"""Stock git against a real server: the cases in conformance/cases.sh."""

import re
from pathlib import Path

import pytest

from tests.support.server import run

FOLDER = Path(__file__).with_name("conformance")
CASES = re.findall(r"^case_(\w+)\(\)", (FOLDER / "cases.sh").read_text(), re.M)


@pytest.mark.parametrize("case", CASES)
def test_case(server, name, tmp_path, case):
    server.client.create_repository(name)
    script = ['. "$1"; . "$2"; set -x; "case_$3"', "case", FOLDER / "prelude.sh", FOLDER / "cases.sh", case]
    done = run("bash", "-ec", *script, cwd=tmp_path, env={"URL": server.url(name)}, check=False)
    assert done.returncode == 0, done.stderr[-2000:].decode(errors="replace")
