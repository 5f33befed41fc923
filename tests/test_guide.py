"""The examples of docs/agents.md, run in order in one shell."""

import re
import sys
from pathlib import Path

from tests.support.server import ROOT, run


def test_every_example_runs(start_server, tmp_path):
    server, script = start_server(), ["set -euo pipefail"]
    blocks = re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / "docs/agents.md").read_text(), re.MULTILINE | re.DOTALL
    )
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        script.append(code if language == "sh" else f"python - <<'END'\n{code}END")
    env = {
        "RAVENNA_URL": server.base,
        "RAVENNA_TOKEN": server.token,
        "PATH": f"{Path(sys.executable).parent}:{server.env['PATH']}",
    }
    done = run("bash", "-c", "\n".join(script), cwd=tmp_path, env=env)
    assert b'"text": "retries = 5\\n"' in done.stdout and done.stdout.endswith(b"Five retries.\n")
    assert b"Landed on main as" in done.stderr
    subjects = [commit.message.strip() for commit in server.client.log("acme/app")]
    assert subjects == ["Add a file", "Add a timeout", "Add notes", "Retry more", "Start"]
