"""The log and diffs, compared with those of git in a clone."""

import random

from tests.support.random_attributes import random_attribute_files, random_paths, write_files
from tests.support.server import Work, new_name, run

MAILMAP = """\
# A comment <pat@example.invalid>
Right Name <PAT@example.invalid>
<right@example.invalid> <pat@example.invalid>
Other <other@example.invalid> pAt Two <pat@example.invalid>
Юлия Новая <v@example.invalid> Юлия <old@example.invalid>\r
"""
COMMITS = [  # encoding, identity, message
    ("", "Pat <pat@example.invalid> 1300000000 +0100", "One\nsubject  \n  in three\n \nA body.\n"),
    ("", "Pat Two <pat@example.invalid> 1300000000 -0330", "\n\nAfter blank lines\r\n\r\nA body."),
    ("", "Sam <s@example.invalid> <t@example.invalid> 1300000000 +0100", "No end"),
    ("", "Sam<s@example.invalid>1300000000   +530", ""),
    ("", "Sam <<s@example.invalid>> 1300000000 +0200 more", "Form\ffeed\n"),
    ("windows-1251", "Юлия <old@example.invalid> 1300000000 +0300", "Правка\n\n Жил был\n"),
    ("latin-1", "Zoë <z@example.invalid> 1300000000 +0100", "Grüße\n"),
    ("Shift_JIS", "山田 <y@example.invalid> 1300000000 +0900", "表示\n"),
    ("utf8", "Zoë <z@example.invalid> 1300000000 +0100", "Grüße\n"),
]


def test_the_log_reads_people_and_subjects_as_git_does(server, name, work):
    tip = work.commit(MAILMAP.encode(), ".mailmap")
    tree = work.git("rev-parse", "HEAD^{tree}")
    for encoding, who, message in COMMITS:
        header = f"encoding {encoding}\n" if encoding else ""
        text = f"tree {tree}\nparent {tip}\nauthor {who}\ncommitter {who}\n{header}\n{message}"
        stdin = text.encode(encoding or "utf-8")
        tip = work.git("hash-object", "-wt", "commit", "--literally", "--stdin", stdin=stdin)
    work.git("push", "-q", server.url(name), "main", f"{tip}:refs/heads/odd")

    said = run("git", "log", "--format=%aN|%aE|%aI|%cN|%s", f"main..{tip}", cwd=work.path).stdout.decode()
    ours = [
        f"{one.author.name}|{one.author.email}|{one.author.time}|{one.committer.name}|{one.subject}"
        for one in server.client.log(name, "odd", exclude="main")
    ]
    assert ours == said.split("\n")[:-1]
    assert b" One subject   in three\n" in server.cli("log", name, "odd", "--oneline").stdout


def test_random_diffs_obey_attributes_as_in_a_clone(server, tmp_path):
    binary = 0
    for seed in range(12):
        randomness = random.Random(seed)
        name, work = new_name(), Work(tmp_path / str(seed))
        contents = {
            path: randomness.choice([b"", b"\0"]) + b"class A:\n  def f():\n" + b"    x\n" * 9
            for path in random_paths(randomness, 8)
        }
        for ending in (b"", b"more\n"):
            write_files(
                work.path, random_attribute_files(randomness, ["diff", "-diff", "binary", "diff=python"])
            )
            write_files(work.path, {path: content + ending for path, content in contents.items()})
            work.git("add", "-A")
            work.git("commit", "-qm", "change")
        work.git("push", "-q", server.url(name), "main")
        for paths in ([], ["a/b/f.txt", "c d"]):
            command = ["git", "-c", "core.quotePath=false", "diff", "HEAD~", "HEAD", "--", *paths]
            expected = run(*command, cwd=work.path).stdout.decode()
            assert (
                "".join(file.patch for file in server.client.diff(name, "", "main", paths=paths)) == expected
            ), seed
            binary += "Binary files" in expected
    assert binary > 6
