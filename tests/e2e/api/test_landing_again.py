"""What a landing does when some of its commits have landed before: after reverts, amends and pulls."""

import os
import random
import re
from collections import Counter

import pytest

from ravenna.client import Conflict, FailedPrecondition, InvalidArgument, RefUpdate
from tests.support.server import Work, run

LAND = "HEAD:refs/land/main"
LINES = [f"line {n}\n" for n in range(200)]
SEEDS = 40 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 2


class Person(Work):
    """A clone with an author of its own."""

    @classmethod
    def join(cls, url, path):
        return cls.clone(url, path, "-c", f"user.name={path.name}")

    def save(self, files, *flags):
        """Commit these texts. None deletes a file."""
        for path, text in files.items():
            if text is None:
                (self.path / path).unlink()
            else:
                (self.path / path).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", *(flags or ("-m", "change")))
        return self.git("rev-parse", "HEAD")

    def replace(self, old, new, path="shared"):
        text = (self.path / path).read_text()
        assert old in text
        return self.save({path: text.replace(old, new)})

    def land(self):
        return run("git", "push", "origin", LAND, cwd=self.path).stderr.decode()

    def is_refused(self):
        return self.fails("push", "origin", LAND)

    def catch_up(self):
        self.git("fetch", "-q")
        self.git("reset", "-q", "--hard", "origin/main")
        return self

    def publish(self):
        self.git("push", "-q", "origin", "HEAD:main")

    def revert(self, revision="HEAD"):
        self.catch_up().git("revert", "--no-edit", revision)
        self.publish()

    def files(self):
        return {path.name: path.read_text() for path in self.path.iterdir() if path.is_file()}


def team(server, name, tmp_path, *names):
    server.client.create_repository(name)
    server.client.commit(name, "main", "start", put={"shared": "".join(LINES)})
    return [Person.join(server.url(name), tmp_path / person) for person in names]


@pytest.fixture
def people(server, name, tmp_path):
    """An agent whose clone main has moved on from, and a maintainer."""
    agent, keeper = team(server, name, tmp_path, "agent", "keeper")
    server.client.commit(name, "main", "moved", put={"other": "other\n"})
    return agent, keeper


FEATURES = {
    "file": lambda agent: agent.save({"feature": "feature\n"}),
    "binary": lambda agent: agent.save({"feature": "\0"}),
    "added line": lambda agent: agent.replace("line 9\n", "line 9\nfeature\n"),
    "changed line": lambda agent: agent.replace("line 9\n", "feature\n"),
    "removed line": lambda agent: agent.replace("line 9\n", ""),
    "repeated line": lambda agent: agent.replace("line 9\n", "line 9\nline 100\n"),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_nothing_lands_on_work_that_was_taken_back(people, feature):
    agent, keeper = people
    FEATURES[feature](agent)
    agent.land()
    keeper.catch_up().git("revert", "--no-commit", "HEAD")
    keeper.replace("line 50\n", "edited\n")  # Neither the message nor the blob shows a revert.
    keeper.publish()
    before = keeper.files()
    assert "has since been reverted" in agent.is_refused()
    agent.save({"fix": "fix\n"})
    assert "has since been reverted" in agent.is_refused()
    agent.git("pull", "-q", "--no-rebase", "--no-edit")
    assert "has since been reverted" in agent.is_refused()
    assert keeper.catch_up().files() == before


def test_the_advice_after_a_revert_works(people):
    agent, keeper = people
    feature = agent.save({"feature": "feature\n"})
    agent.land()
    keeper.revert()
    agent.save({"fix": "fix\n"})
    agent.git("pull", "-q", "--rebase")
    agent.land()
    assert set(keeper.catch_up().files()) == {"shared", "other", "fix"}
    agent.git("cherry-pick", feature)
    keeper.save({"more": ""})
    keeper.publish()
    assert "(rebased)" in agent.land()
    assert keeper.catch_up().files()["feature"] == "feature\n"


def test_a_revert_of_a_fast_forward_stops_its_author_and_no_one_else(server, name, tmp_path):
    agent, keeper, bystander = team(server, name, tmp_path, "agent", "keeper", "bystander")
    agent.save({"feature": "feature\n"})
    agent.save({"second": "second\n"})
    assert "(fast-forward)" in agent.land()
    bystander.catch_up().save({"unrelated": ""})
    keeper.revert("HEAD~")
    assert "has since been reverted" in agent.is_refused()
    agent.save({"fix": "fix\n"})
    assert "has since been reverted" in agent.is_refused()
    bystander.land()
    assert set(keeper.catch_up().files()) == {"shared", "second", "unrelated"}


def test_a_revert_is_seen_behind_other_work_in_its_place_and_after_a_restart(start_server, name, tmp_path):
    # So git is asked for the history.
    server = start_server(limits={"mainline_commits_max": 3, "distant_history_bytes_max": 1})
    agent, keeper = team(server, name, tmp_path, "agent", "keeper")
    server.client.commit(name, "main", "moved", put={"other": ""})
    agent.replace("line 199\n", "line 199\nfeature\n")
    agent.land()
    agent.save({"second": ""})
    agent.land()
    keeper.catch_up().replace("feature\n", "")
    keeper.replace("line 199\n", "line 199\nunrelated\n")
    keeper.publish()
    server.stop()
    server.start()
    agent.save({"fix": ""})
    assert "'shared' has since been reverted" in agent.is_refused()
    agent.git("pull", "-q", "--no-rebase", "--no-edit", "-Xours")
    assert "'shared' has since been reverted" in agent.is_refused()


@pytest.mark.parametrize("is_pulled", [False, True])
@pytest.mark.parametrize("feature", ["added line", "changed line", "removed line"])
def test_an_agent_may_put_back_what_it_has_reverted_itself(people, feature, is_pulled):
    agent, keeper = people
    FEATURES[feature](agent)
    expected = agent.files()["shared"].replace("line 50\n", "edited\n")
    agent.land()
    agent.git("revert", "--no-edit", "HEAD")
    agent.land()
    keeper.catch_up().replace("line 50\n", "edited\n")
    keeper.publish()
    agent.git("revert", "--no-edit", "HEAD")
    if is_pulled:
        agent.git("pull", "-q", "--no-rebase", "--no-edit")
    assert "Landed" in agent.land()
    assert keeper.catch_up().files()["shared"] == expected


LATER_EDITS = {
    "of the restored line": ("line 9\n", "edited\n"),
    "that adds a line which the feature had": ("line 0\n", "import os\nline 0\n"),
}


@pytest.mark.parametrize("edit", LATER_EDITS)
@pytest.mark.parametrize("outcome", ["fast-forward", "rebased"])
def test_a_later_edit_does_not_hide_a_revert(people, outcome, edit):
    agent, keeper = people
    if outcome == "fast-forward":
        agent.catch_up()
    agent.replace("line 9\n", "import os\nfeature\n")
    assert f"({outcome})" in agent.land()
    if outcome == "fast-forward":
        keeper.revert()
    else:
        keeper.catch_up().replace("import os\nfeature\n", "line 9\n")
    keeper.replace(*LATER_EDITS[edit])
    keeper.publish()
    agent.save({"fix": ""})
    assert "'shared' has since been reverted" in agent.is_refused()


def test_an_agent_goes_on_after_others_have_rewritten_a_part_of_its_work(people):
    agent, keeper = people
    agent.replace("line 9\n", "one\ntwo\n")
    agent.land()
    keeper.catch_up().replace("two\n", "better\n")
    keeper.publish()
    agent.save({"fix": ""})
    assert "(rebased)" in agent.land()


def test_the_advice_after_a_pull_does_not_bring_a_reverted_change_back(people):
    agent, keeper = people
    agent.save({"feature": "feature\n"})
    agent.land()
    keeper.revert()
    agent.save({"fix": "fix\n"})
    agent.git("pull", "-q", "--no-rebase", "--no-edit")
    said = agent.is_refused()
    assert "rebase" not in said  # After the merge, git would apply the feature again.
    [commit] = re.findall(r"`git revert (\w+)`", said)
    agent.git("revert", "--no-edit", commit)
    agent.land()
    assert set(keeper.catch_up().files()) == {"shared", "other", "fix"}


def test_a_rewrite_that_lies_far_back_is_not_taken_for_a_revert(start_server, name, tmp_path):
    server = start_server(limits={"series_commits_max": 3})
    agent, keeper = team(server, name, tmp_path, "agent", "keeper")
    server.client.commit(name, "main", "moved", put={"other": ""})
    agent.replace("line 9\n", "line 9\nfeature\n")
    agent.save({"new": "one\ntwo\n"})
    agent.land()
    keeper.catch_up().replace("feature\n", "better\n")
    keeper.save({"new": None, "renamed": "one\ntwo\n"})
    keeper.publish()
    for n in range(4):
        server.client.commit(name, "main", "m", put={f"other{n}": ""})
    agent.save({"fix": ""})
    assert "(rebased)" in agent.land()


def test_a_revert_is_seen_in_nested_folders(people):
    agent, keeper = people
    (agent.path / "a/b").mkdir(parents=True)
    for path in "a/kept", "a/b/feature", "a/b/kept":
        agent.save({path: f"{path}\n"})
        agent.land()
    keeper.revert("HEAD~")
    agent.save({"fix": ""})
    assert "'a/b/feature' has since been reverted" in agent.is_refused()


def test_a_revert_that_lies_far_back_is_seen_behind_other_work(start_server, name, tmp_path):
    server = start_server(limits={"series_commits_max": 3})
    agent, keeper = team(server, name, tmp_path, "agent", "keeper")
    server.client.commit(name, "main", "moved", put={"other": ""})
    agent.replace("line 9\n", "feature\n")
    agent.land()
    keeper.catch_up().replace("feature\n", "line 9\n")
    keeper.replace("line 9\n", "edited\n")
    keeper.publish()
    for n in range(4):
        server.client.commit(name, "main", "m", put={f"other{n}": ""})
    agent.save({"fix": ""})
    assert "'shared' has since been reverted" in agent.is_refused()


def test_a_pull_does_not_bring_back_a_part_that_was_taken_out(people):
    agent, keeper = people
    agent.save({"shared": "".join(["good\n", *LINES, "bad\n"])})
    agent.land()
    keeper.catch_up().replace("bad\n", "")
    keeper.publish()
    agent.git("pull", "-q", "--no-rebase", "--no-edit")
    assert "has since been reverted" in agent.is_refused()


EDITS = {
    "elsewhere": lambda keeper: keeper.replace("line 50\n", "edited\n"),
    "next line": lambda keeper: keeper.replace("feature\n", "feature\nedited\n"),
    "new file": lambda keeper: keeper.replace("two\n", "two\nthree\n", "new"),
    "rename": lambda keeper: keeper.save({"new": None, "renamed": "one\ntwo\n"}),
    "rewrite": lambda keeper: keeper.replace("feature\n", "better\n"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_agent_goes_on_after_others_have_edited_its_work(people, edit):
    agent, keeper = people
    agent.replace("line 9\n", "line 9\nfeature\n")
    agent.save({"new": "one\ntwo\n"})
    [landed] = re.findall(r"Landed on main as (\w{12})", agent.land())
    EDITS[edit](keeper.catch_up())
    keeper.publish()
    expected = keeper.files()
    if edit == "rewrite":
        assert f"has landed before, as {landed}, but the branch has since changed" in agent.is_refused()
    else:
        assert "already on main" in agent.land()
    agent.replace("line 150\n", "next\n")
    assert "(rebased)" in agent.land()
    assert "already on main" in agent.land()
    expected["shared"] = expected["shared"].replace("line 150\n", "next\n")
    assert keeper.catch_up().files() == expected


def test_landing_again_and_again_runs_no_git(server, name, people):
    agent, keeper = people
    merges = server.metric("ravenna_git_merges_total")
    agent.replace("line 9\n", "feature\n")
    agent.land()
    keeper.catch_up().replace("line 50\n", "edited\n")
    keeper.publish()
    for n in range(3):
        agent.save({"own": f"{n}\n"})
        assert "(rebased)" in agent.land()
    assert server.metric("ravenna_git_merges_total") == merges


@pytest.mark.parametrize(
    ("amendment", "flags"),
    [
        ({"mistake": None}, ["-m", "reworded"]),
        ({"mistake": None, "more": "more\n"}, ["--no-edit"]),
        ({"shared": "".join(["good\n", *LINES])}, ["--no-edit"]),
    ],
)
def test_an_amend_that_drops_a_part_is_refused(people, amendment, flags):
    agent, keeper = people
    agent.save({"shared": "".join(["good\n", *LINES, "bad\n"]), "mistake": "mistake\n"})
    agent.land()
    agent.save(amendment, "--amend", *flags)
    assert "amends a commit that has landed" in agent.is_refused()
    assert set(keeper.catch_up().files()) == {"shared", "other", "mistake"}


def test_an_amend_that_drops_a_change_of_mode_is_refused(people):
    agent, _ = people
    (agent.path / "shared").chmod(0o755)
    agent.replace("line 9\n", "feature\n")
    agent.land()
    (agent.path / "shared").chmod(0o644)
    agent.save({}, "--amend", "--no-edit")
    assert "amends a commit that has landed" in agent.is_refused()


def test_a_copy_that_was_amended_does_not_stand_for_its_original(people):
    agent, keeper = people
    agent.save({"a": "a\n", "b": "b\n"})
    agent.land()
    keeper.catch_up().save({"b": None}, "--amend", "--no-edit")
    assert "landed-from" in keeper.git("cat-file", "commit", "HEAD")
    keeper.git("push", "-qf", "origin", "HEAD:main")
    assert "(rebased)" in agent.land()
    assert keeper.catch_up().files()["b"] == "b\n"


@pytest.mark.parametrize("target", ["refs/land/main", "refs/heads/main"])
@pytest.mark.parametrize("claimed", ["HEAD", "HEAD~"])
def test_a_header_that_a_client_wrote_drops_no_work(people, target, claimed):
    agent, keeper = people
    agent.replace("line 9\n", "first\n")
    agent.save({"second": "second\n"})
    keeper.catch_up().replace("line 50\n", "edited\n")
    header = f"\nlanded-from {agent.git('rev-parse', claimed)}\n\n"
    forged = keeper.git("cat-file", "commit", "HEAD").replace("\n\n", header, 1)
    oid = keeper.git("hash-object", "-wt", "commit", "--stdin", stdin=forged.encode())
    keeper.git("push", "origin", f"{oid}:{target}")
    assert "(rebased)" in agent.land()
    files = keeper.catch_up().files()
    assert (files["second"], "first\n" in files["shared"]) == ("second\n", True)
    assert "already on main" in agent.land()


def test_stacked_empty_and_squashed_commits_land_once(people):
    agent, keeper = people
    start = agent.git("rev-parse", "HEAD")
    agent.save({"lower": "lower\n"})
    agent.save({}, "--allow-empty", "-m", "empty")
    agent.save({"upper": "upper\n"})
    agent.git("push", "origin", "HEAD~:refs/land/main")
    assert "(rebased)" in agent.land()
    tip = keeper.catch_up().git("rev-parse", "HEAD")
    assert keeper.git("rev-list", "--count", f"{start}..") == "4"
    agent.git("reset", "--soft", start)
    agent.save({}, "-m", "squashed")
    assert f"already on main, at {tip}" in agent.land()
    agent.save({"lower": "better\n"})
    assert "(rebased)" in agent.land()
    agent.save({"more": ""})
    assert "(rebased)" in agent.land()
    assert keeper.catch_up().files()["lower"] == "better\n"


def test_commits_that_cancel_out_do_not_hide_a_file_that_is_still_there(server, name, people):
    agent, _ = people
    agent.save({"other": "mine\n"})
    agent.save({"other": None})
    assert "conflict: other" in agent.is_refused()


def test_the_api_refuses_too_and_a_key_does_not_cover_later_work(anywhere, name):
    client = anywhere.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"a": ""})
    client.commit(name, "topic", "m", put={"feature": "feature"})
    client.commit(name, "main", "m", put={"b": ""})
    first = client.land(name, "main", "topic", idempotency_key="k")
    client.commit(name, "main", "m", delete=["feature"])
    with pytest.raises(FailedPrecondition, match="'feature' has since been reverted"):
        client.land(name, "main", "topic")
    client.commit(name, "topic", "m", put={"later": ""})
    with pytest.raises(InvalidArgument, match="different request"):
        client.land(name, "main", "topic", idempotency_key="k")
    client.update_refs(name, [RefUpdate(ref="refs/heads/topic", delete=True)])
    assert client.land(name, "main", "topic", idempotency_key="k").commit == first.commit


def test_an_api_commit_on_its_authors_reverted_work_conflicts_until_it_reads_again(server, name, people):
    client = server.client
    base = client.commit(name, "main", "m", put={"feature": "feature"}, land=True).commit
    people[1].revert()
    with pytest.raises(Conflict) as conflict:
        client.commit(name, "main", "m", put={"fix": ""}, expected=base, land=True)
    assert conflict.value.paths == ["feature"]
    base = client.resolve(name).oid
    client.commit(name, "main", "m", put={"more": ""})
    assert client.commit(name, "main", "m", put={"fix": ""}, expected=base, land=True).outcome == "rebased"


def test_a_revert_of_the_merge_that_work_landed_as_stops_its_author(server, name, people):
    agent, keeper = people
    agent.save({"feature": "feature\n"})
    agent.git("pull", "-q", "--no-rebase", "--no-edit")
    server.client.commit(name, "main", "m", put={"more": ""})
    assert "(merged)" in agent.land()
    keeper.catch_up().git("revert", "--no-edit", "-m1", "HEAD")
    keeper.publish()
    assert "'feature' has since been reverted" in agent.is_refused()
    agent.save({"fix": ""})
    assert "'feature' has since been reverted" in agent.is_refused()


class RandomHistory:
    """Two agents and a maintainer. Each change adds marks, which are lines that occur nowhere else.

    The oracle knows nothing of commits: it compares the marks in the agent's files with those on main.
    """

    def __init__(self, seed, keeper, agents):
        self.random = random.Random(seed)
        self.keeper = keeper
        self.agents = agents
        self.free_lines = LINES[::4]  # far enough apart never to conflict
        self.random.shuffle(self.free_lines)
        self.count = 0
        self.reverted = set()
        self.written = {agent: set() for agent in agents}  # by it, since it last started from main
        self.dropped = {agent: set() for agent in agents}  # by its amends
        self.amended = {agent: set() for agent in agents}  # in commits that its amends made, until they land
        self.last_file = {}  # that an agent's last commit added, while it can be amended away
        self.outcomes = Counter()

    def new_marks(self, person):
        """Files with one more mark."""
        self.count += 1
        mark = f"mark {self.count}\n"
        if self.random.random() < 0.5 or not self.free_lines:
            return {f"file{self.count}": mark}
        line = self.free_lines.pop()
        return {"shared": person.files()["shared"].replace(line, self.random.choice([mark, line + mark]))}

    def commit(self, agent):
        before = marks_of(agent)
        self.count += 1
        self.last_file[agent] = f"file{self.count}"
        agent.save({f"file{self.count}": f"mark {self.count}\n"} | self.new_marks(agent))
        self.written[agent] |= marks_of(agent) - before

    def amend(self, agent):
        if path := self.last_file.pop(agent, None):
            before = marks_of(agent)
            files = self.random.choice([{path: None}, {}]) | {f"extra{self.count}{path}": f"mark {path}\n"}
            agent.save(files, "--amend", "--no-edit")
            self.written[agent] |= marks_of(agent) - before
            self.amended[agent] |= set(re.findall(r"^\+(mark.*)", agent.git("show"), re.MULTILINE))
            self.dropped[agent] |= before - marks_of(agent)

    def pull(self, agent):
        self.last_file.pop(agent, None)
        agent.git("pull", "-q", "--no-rebase", "--no-edit")
        if agent.git("rev-parse", "HEAD") == agent.git("rev-parse", "origin/main"):
            self.written[agent] = set()

    def edit(self, _):
        self.keeper.catch_up().save(self.new_marks(self.keeper))
        self.keeper.publish()

    def revert(self, agent):
        commits = self.keeper.catch_up().git(
            "rev-list", "--no-merges", "-3", f"--author={agent.path.name}", "@"
        )
        if commits:
            before = marks_of(self.keeper)
            done = run(
                "git",
                "revert",
                "--no-edit",
                self.random.choice(commits.split()),
                cwd=self.keeper.path,
                check=False,
            )
            if not done.returncode:
                self.keeper.publish()
                self.reverted |= before - marks_of(self.keeper)

    def land(self, agent):
        before = marks_of(self.keeper.catch_up())
        has = marks_of(agent)
        done = run("git", "push", "origin", LAND, cwd=agent.path, check=False)
        said = done.stderr.decode()
        after = marks_of(self.keeper.catch_up())
        if done.returncode:
            self.outcomes["refused"] += 1
            assert after == before
            assert has & self.reverted or self.dropped[agent] & before, said
            agent.catch_up()
            self.last_file.pop(agent, None)
            self.written[agent] = set()
            self.dropped[agent] = set()
        else:
            self.outcomes["nothing" if "Nothing to land" in said else "landed"] += 1
            assert after == before | (has & self.written[agent]), said
            self.reverted -= self.amended[agent] & after  # To amend reverted work is to offer it again.
            assert not after & self.reverted, said
            assert not (after & self.dropped[agent]) - has, said
        self.amended[agent] = set()

    def step(self):
        actions = [self.commit, self.land, self.amend, self.pull, self.edit, self.revert]
        [action] = self.random.choices(actions, [5, 8, 2, 1, 2, 2])
        action(self.random.choice(self.agents))


def marks_of(person):
    return {line for text in person.files().values() for line in text.splitlines() if line.startswith("mark")}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_in_random_histories_a_landing_is_true_to_the_content(server, name, tmp_path, seed):
    keeper, *agents = team(server, name, tmp_path, "keeper", "ann", "bob")
    history = RandomHistory(seed, keeper, agents)
    for _ in range(60):
        history.step()
    assert history.outcomes["landed"], history.outcomes
