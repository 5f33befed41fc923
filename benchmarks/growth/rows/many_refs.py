"""Push this many refs, list them, fork the repository, collect it, load it again, and delete them.

The push is sent as git would send it, but not by git, whose own time grows with the square of the refs.
"""

import sys

import urllib3

from benchmarks.growth.histories import make_history
from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna, git
from ravenna.git import pktline
from ravenna.git.hashes import SHA1
from ravenna.git.packfile import pack_of

SIZE = 10_000

_NO_OID = "0" * 40


def run(trial: Trial) -> None:
    """Measure each job, and check that every ref is there."""
    source = trial.folder / "source.git"
    make_history(source, [{"file": "text"}])
    tip = git("-C", source, "rev-parse", "main").strip()
    names = [f"refs/heads/agent-{number}" for number in range(trial.size)]
    with Ravenna(trial.folder) as ours:
        for name in "refs", "atomic":
            git("-C", source, "push", "-q", ours.url(name), "main")
        creation = _push_body(names, _NO_OID, tip) + pack_of([], SHA1)
        with trial.measure(ours, "push"):
            _push(ours.url("refs"), creation, trial.size)
        atomic_creation = _push_body(names, _NO_OID, tip, "atomic") + pack_of([], SHA1)
        with trial.measure(ours, "atomic push"):
            _push(ours.url("atomic"), atomic_creation, trial.size)
        with trial.measure(ours, "ls-remote"):
            _check_refs(ours.url("refs"), trial.size)
        with trial.measure(ours, "fork"):
            ours.command("repo", "fork", "bench/refs", "bench/fork")
        # A collection archives the log. Otherwise the archiver's periodic pass would do that for all three
        # repositories, in the middle of some later job, and only in the larger run.
        with trial.measure(ours, "gc"):
            for name in "refs", "atomic", "fork":
                ours.command("gc", f"bench/{name}")
        ours.restart_cold()
        with trial.measure(ours, "load"):
            _check_refs(ours.url("fork"), trial.size)
        deletion = _push_body(names, tip, _NO_OID)
        with trial.measure(ours, "delete"):
            _push(ours.url("fork"), deletion, trial.size)


def _push_body(names: list[str], old: str, new: str, capability: str = "") -> bytes:
    lines = [f"{old} {new} {name}" for name in names]
    lines[0] += f"\0report-status {capability}"
    return b"".join(pktline.encode(line.encode()) for line in lines) + pktline.FLUSH


def _push(url: str, body: bytes, ref_count: int) -> None:
    headers = urllib3.make_headers(basic_auth=urllib3.util.parse_url(url).auth)
    headers["content-type"] = "application/x-git-receive-pack-request"
    report = urllib3.request("POST", f"{url}/git-receive-pack", body=body, headers=headers, timeout=300).data
    if report.count(b"ok refs/") != ref_count:
        sys.exit(f"the push was refused: {report[:300]!r}")


def _check_refs(url: str, ref_count: int) -> None:
    if git("ls-remote", url).count("agent-") != ref_count:
        sys.exit("refs are missing")
