"""An agent takes a task from reading to landed, with nothing but the tools."""

import asyncio

import pytest

from tests.support.gated import Gated
from tests.support.mcp_agent import connect, replace, seed, write

SETTINGS = "retries = 3\n\n\n\ntimeout = 10\n"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_task_lands_through_a_conflict(anywhere, name, mode):
    seed(anywhere, name, {"src/app.toml": SETTINGS, "README": "Read me.\n"})
    anywhere.client.set_ref_rule(name, "main", land_only=True)
    mine = anywhere.new_token(name, "land/main", "me/*", name="me")
    theirs = anywhere.new_token(name, "land/main", "rival/*", name="rival")
    async with connect(anywhere, name, mine, mode) as me, connect(anywhere, name, theirs, mode) as rival:
        assert (await me.call("list_files"))["entries"] == ["README", "src/"]
        [path] = (await me.call("list_files", directory="src", glob="*.toml"))["entries"]
        [match] = (await me.call("search", pattern=r"retries = \d"))["matches"]
        assert match == {"path": path, "line": 1, "text": "retries = 3"}
        assert (await me.call("read_file", path=path, end_line=1))["text"] == "retries = 3\n"

        await me.edit("me/1", replace(path, "retries = 3", "retries = 5"), write("NOTES", text="Five.\n"))
        await rival.edit("rival/1", replace(path, "= 3", "= 4"), replace(path, "= 10", "= 30"))
        [overlap] = (await me.call("overlaps", branch="me/1"))["overlaps"]
        assert (overlap["branch"], overlap["verdict"], overlap["conflicts"]) == (
            "rival/1",
            "conflict",
            [path],
        )
        rivals_commit = (await rival.call("land", revision="rival/1"))["commit"]

        review = await me.call("diff", revision="me/1")
        assert (review["ahead"], review["behind"]) == (1, 1) and "landed_as" not in review
        assert [(file["path"], file["additions"]) for file in review["files"]] == [("NOTES", 1), (path, 1)]
        assert "\n+retries = 5\n" in review["files"][1]["patch"]

        assert (await me.call("land", revision="me/1", dry_run=True))["outcome"] == "conflict"
        [conflict] = (await me.fails("land", revision="me/1"))["conflicts"]
        [hunk] = conflict["hunks"]
        assert [hunk[side] for side in ("base", "ours", "theirs")] == [f"retries = {n}\n" for n in (3, 4, 5)]
        assert conflict["collided_with"] == {"commit": rivals_commit, "subject": "Edit", "actor": "rival"}
        assert (await me.fails("merge", branch="me/1", source="main"))["paths"] == [path]

        # To write back one's own version would drop the rival's timeout unseen.
        own = await me.call("read_file", path=path, revision="me/1")
        blind = write(path, text=own["text"], blob=own["blob"])
        assert (
            "read it again"
            in (await me.fails("merge", branch="me/1", source="main", changes=[blind]))["error"]
        )
        on_main = await me.call("read_file", path=path)
        settled = write(path, text=on_main["text"].replace("= 4", "= 5"), blob=on_main["blob"])
        await me.call("merge", branch="me/1", source="main", changes=[settled])
        landed = await me.call("land", revision="me/1", squash=True, message="Retry more", delete_source=True)

        assert (await me.call("read_file", path=path))["text"] == "retries = 5\n\n\n\ntimeout = 30\n"
        commits = (await me.call("log"))["commits"]
        assert [commit["message"].strip() for commit in commits] == ["Retry more", "Edit", "Start"]
        assert [one["commit"] for one in (await me.call("log", actor="rival"))["commits"]] == [rivals_commit]
        ranges = (await me.call("blame", path=path))["ranges"]
        assert [one["commit"] for one in ranges] == [landed["commit"], commits[2]["commit"], rivals_commit]
        assert [branch["name"] for branch in (await me.call("list_branches"))["branches"]] == [
            "main",
            "rival/1",
        ]
        assert (await me.call("diff", revision="rival/1"))["landed_as"] == rivals_commit


async def test_a_file_too_large_to_read_whole_is_settled_by_restore_and_replace(server, name):
    padding = "line\n" * 20_000
    seed(server, name, {"big": f"a = 1\n{padding}"})
    async with connect(server, name) as agent:
        await agent.edit("topic", replace("big", "a = 1", "a = 2"))
        await agent.edit("main", replace("big", "a = 1", "a = 3"), land=True)
        changes = [{"action": "restore", "path": "big", "revision": "main"}, replace("big", "a = 3", "a = 5")]
        await agent.call("merge", branch="topic", source="main", changes=changes)
        dry_run = await agent.call("land", revision="topic", dry_run=True)
        assert dry_run == {"outcome": "fast_forward", "dry_run": True}
        await agent.call("land", revision="topic")
    assert server.client.read_file(name, "main", "big") == f"a = 5\n{padding}".encode()


async def test_changes_of_every_kind_make_one_commit_or_none(server, name):
    seed(server, name, {"a": "one\n", "b": "two\n", "c": "three\n", "d": "four\n"})
    changes = [
        replace("a", "one", "1"),
        {"action": "patch", "patch": "--- a/b\n+++ b/b\n@@ -1 +1 @@\n-two\n+2\n"},
        {"action": "delete", "path": "c"},
        {"action": "rename", "path": "d", "new_path": "e"},
        write("run", text="true\n", mode="100755"),
    ]
    async with connect(server, name) as agent:
        await agent.refusal("main", *changes, replace("a", "absent", ""))
        await agent.edit("main", *changes)
        assert len((await agent.call("log"))["commits"]) == 2
        paths = (await agent.call("list_files"))["entries"]
        files = {path: await agent.call("read_file", path=path) for path in paths}
    texts = {path: file["text"] for path, file in files.items()}
    assert texts == {"a": "1\n", "b": "2\n", "e": "four\n", "run": "true\n"}
    assert files["run"]["mode"] == "100755"


async def test_a_repeat_with_its_key_gets_the_first_result(server, name):
    seed(server, name, {"a": "1"})
    async with connect(server, name) as agent:
        for land in (False, True):
            change = write("a", text=str(land), blob=(await agent.call("read_file", path="a"))["blob"])
            first = await agent.edit("main", change, land=land, idempotency_key=f"key-{land}")
            again = await agent.edit("main", change, land=land, idempotency_key=f"key-{land}")
            assert again == {"outcome": "repeated", "commit": first["commit"]}
            assert "read it again" in await agent.refusal("main", change, land=land, idempotency_key="other")


async def test_a_landing_that_waits_for_checks_says_how_to_ask_again(anywhere, name):
    gated = Gated(anywhere, name, check_retries=0)
    async with connect(anywhere, name) as agent:
        await agent.edit("topic", write("a", text="1"))
        queued = await agent.call("land", revision="topic", wait_seconds=1)
        assert queued["outcome"] == "queued" and "landing_status" in queued["next"]
        first = gated.candidate(1)
        gated.report(first, "failure", output="1 test failed")
        refused = await agent.fails("landing_status", entry_id=queued["entry_id"])
        assert (refused["outcome"], refused["check"]["output"]) == ("refused", "1 test failed")

        queued = await agent.edit("main", write("b", text="2"), land=True, wait_seconds=0)
        gated.report(gated.candidate(1, other_than=first), "success")
        landed = await agent.call("landing_status", entry_id=queued["entry_id"])
    assert landed["commit"] == gated.queue.commit and gated.files() == ["b"]


async def test_a_branch_is_deleted_only_once_it_has_left_the_queue(server, name):
    gated = Gated(server, name)
    async with connect(server, name) as agent:
        await agent.edit("waits", write("a", text="1"))
        landing = asyncio.create_task(agent.call("land", revision="waits", delete_source=True))
        first = await asyncio.to_thread(gated.candidate, 1)
        gated.report(first, "success")
        assert (await landing)["source_deleted"]

        await agent.edit("leaves", write("b", text="1"))
        land = {"revision": "leaves", "squash": True, "delete_source": True}
        queued = await agent.call("land", **land, wait_seconds=0)
        assert not queued["source_deleted"]
        gated.report(gated.candidate(1, other_than=first), "success")
        await agent.call("landing_status", entry_id=queued["entry_id"])
        assert (await agent.call("land", **land))["source_deleted"]
    assert not {b"refs/heads/waits", b"refs/heads/leaves"} & server.refs(name).keys()
    assert gated.files() == ["a", "b"]


async def test_a_conflict_in_a_merge_queue_shows_both_sides(server, name):
    gated = Gated(server, name)
    gated.join("base", "ahead\n")
    async with connect(server, name) as agent:
        await agent.edit("topic", replace("base", "1", "behind\n"))
        queued = await agent.call("land", revision="topic", wait_seconds=0)
        gated.report(gated.candidate(1), "success")
        [conflict] = (await agent.fails("landing_status", entry_id=queued["entry_id"]))["conflicts"]
    assert [(hunk["ours"], hunk["theirs"]) for hunk in conflict["hunks"]] == [("ahead\n", "behind\n")]


async def test_a_repeated_merge_gets_the_first_result_though_main_has_moved(server, name):
    seed(server, name, {"file": "1\n"})
    server.client.commit(name, "topic", "Ours", put={"file": "2\n"})
    server.client.commit(name, "main", "Theirs", put={"file": "3\n"})
    async with connect(server, name) as agent:
        changes = [{"action": "restore", "path": "file", "revision": "main"}, replace("file", "3", "4")]
        merge = {"branch": "topic", "source": "main", "changes": changes, "idempotency_key": "once"}
        first = await agent.call("merge", **merge)
        server.client.commit(name, "main", "More", put={"file": "5\n"})
        assert await agent.call("merge", **merge) == {"outcome": "repeated", "commit": first["commit"]}
        assert "key" in (await agent.fails("merge", **merge, message="Another"))["error"]


async def test_an_agent_reverts_what_it_has_landed(server, name):
    seed(server, name, {"app.toml": SETTINGS})
    async with connect(server, name, server.new_token(name, "land/main")) as agent:
        first = (await agent.edit("main", replace("app.toml", "= 3", "= 4"), land=True))["commit"]
        second = (await agent.edit("main", replace("app.toml", "= 4", "= 5"), land=True))["commit"]
        [conflict] = (await agent.fails("revert", commits=[first]))["conflicts"]
        assert conflict["collided_with"]["commit"] == second
        assert (await agent.call("revert", commits=[first, second]))["outcome"] == "reverted"
        assert (await agent.call("read_file", path="app.toml"))["text"] == SETTINGS
