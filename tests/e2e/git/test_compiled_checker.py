"""A real server uses the compiled checker for what stock git pushes."""

from tests.support.checkers import CHECKER_ENV, with_each_checker
from tests.support.server import run


@with_each_checker
def test_a_one_line_change_from_stock_git_takes_the_installed_checker(start_server, checker, name, work):
    server = start_server(env=CHECKER_ENV[checker])
    text = "".join(f"line {number}\n" for number in range(1000)).encode()
    work.commit(text, "src/module.py")
    work.git("push", "-q", server.url(name), "main")
    tip = work.commit(text + b"one more\n", "src/module.py")

    said = run("git", "push", "--progress", server.url(name), "main", cwd=work.path).stderr

    assert b"(delta 1)" in said  # So the pack was thin.
    assert server.refs(name) == {b"refs/heads/main": tip}
    assert server.metric(f'ravenna_packs_checked_total{{checker="{checker}"}}') == 2
    assert server.metric("ravenna_packs_checked_total") == 2
