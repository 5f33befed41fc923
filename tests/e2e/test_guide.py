"""The examples of the README, docs/agents.md and docs/mcp.md, each page's in order in one shell."""

import re
import subprocess
import sys

from tests.support.ports import free_range
from tests.support.server import ENV, ROOT, new_home, run


def test_the_readmes_commands_run_and_leave_the_token_in_no_clone(tmp_path, work):
    port, output = free_range(2), tmp_path / "output"
    text = (ROOT / "README.md").read_text().replace(":8420", f":{port}")
    serve, *rest = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    # The runner is stopped before the server.
    stop = "trap 'kill $!; wait $! || true; kill $(jobs -p); wait' EXIT"
    wait = f"{stop}; until grep -q 'git clone' {output}; do kill -0 $!; sleep 0.05; done"
    env = {**ENV, **new_home(tmp_path / "home"), "RAVENNA_LISTEN": f"127.0.0.1:{port}"}
    work.commit(b"Read me.\n", "README.md")
    with output.open("wb") as file:
        subprocess.run(
            ["bash", "-euc", "\n".join([serve, wait, *rest, "ravenna log me/demo main -n 1"])],
            cwd=work.path,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            check=True,
        )
    assert "\nCheck:  test: success\n\n    Try the queue\n" in output.read_text()
    assert "\nRead me.\n" in output.read_text() and (work.path / "demo-again/README.md").exists()
    assert "\n    ravenna login\n" in output.read_text()
    [token_file] = tmp_path.rglob("admin-token")
    token = token_file.read_bytes().strip()
    holders = {path.name for path in tmp_path.rglob("*") if path.is_file() and token in path.read_bytes()}
    assert holders == {"admin-token", "logins.json"}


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
        **new_home(tmp_path / "home"),
    }
    done = run("bash", "-c", "\n".join(script), cwd=tmp_path, env=env)
    assert b'"text": "# Settings\\n[network]\\nretries = 5\\n' in done.stdout and done.stdout.endswith(
        b"Five retries.\n"
    )
    assert b"Landed on main as" in done.stderr
    assert b"agent/8/tune" in done.stdout and b"\nNot landed.\n" in done.stdout
    subjects = [commit.message.strip() for commit in server.client.log("acme/app")]
    assert subjects == [
        "Add a file",
        "Add a timeout",
        "Add notes",
        "Add a title",
        "Log more",
        "Retry more",
        "Tune the network",
        "Start",
    ]


def test_the_example_of_mcp_runs(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "Start", put={"app.toml": "retries = 3\n"})
    [code] = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/mcp.md").read_text(), re.MULTILINE | re.DOTALL
    )
    env = {"RAVENNA_URL": server.base, "RAVENNA_TOKEN": server.new_token(name, "land/main")}
    run(sys.executable, "-c", code.replace("acme/app", name), env=env)
    assert server.client.read_file(name, "main", "app.toml") == b"retries = 5\n"
