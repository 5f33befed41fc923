"""Stock git against one server, and against a cluster: the cases in conformance/cases.sh."""

import re
from pathlib import Path

import pytest

from tests.support.server import run

FOLDER = Path(__file__).with_name("conformance")
CASES = re.findall(r"^case_(\w+)\(\)", (FOLDER / "cases.sh").read_text(), re.M)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", ["server", "split"])
def test_case(request, layout, name, tmp_path, case):
    server = request.getfixturevalue(layout)
    server.client.create_repository(name)
    script = ['. "$1"; . "$2"; set -x; "case_$3"', "case", FOLDER / "prelude.sh", FOLDER / "cases.sh", case]
    done = run("bash", "-ec", *script, cwd=tmp_path, env={"URL": server.url(name)}, check=False)
    assert done.returncode == 0, done.stderr[-2000:].decode(errors="replace")
