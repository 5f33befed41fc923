"""The command `ravenna bench`: its flags, and its output in words.

`ravenna.bench` is imported only inside functions, so that other commands do not wait for it to load.
"""

import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ravenna.cli.common import Result, json_option, print_result, progress_lines, read_text, table

if TYPE_CHECKING:
    from ravenna.bench import merge_queue
    from ravenna.bench.workloads import Options

# The workloads, in the order in which they run.
_NAMES = ("push", "push-whole", "contend", "land", "poll", "fetch", "shallow", "clone", "mix", "refcas")
_QUEUE = "queue"  # It runs alone, and only if it is named.
# The headings of the table, by the key of a row of --json.
_COLUMNS = {
    "clients": "CLIENTS",
    "per_second": "A SECOND",
    "p50_ms": "P50 MS",
    "p99_ms": "P99 MS",
    "errors": "ERRORS",
}


@click.command()
@click.argument("url", required=False)
@click.option(
    "-w",
    "--workload",
    "names",
    type=click.Choice([*_NAMES, _QUEUE]),
    multiple=True,
    help="Repeatable.  [default: all but queue]",
)
@click.option(
    "--clients", type=click.IntRange(1, 99_999), metavar="N", help="[default: 4 to 128, by workload]"
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 86400),
    metavar="N",
    help="How long each workload runs.  [default: 3]",
)
@click.option(
    "--pushes",
    type=click.IntRange(0, 10**5),
    metavar="N",
    help="push, push-whole: for each client, within --seconds or 15 s.  [default: 100, 50, unless timed]",
)
@click.option(
    "--prepare",
    type=click.IntRange(0, 10**7),
    metavar="N",
    help="Build so many pushes of each client before the clock starts.  [default: --pushes]",
)
@click.option(
    "--history",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="REPOSITORY",
    help="push: edit the HEAD of this local repository.  [default: a generated one]",
)
@click.option(
    "--files",
    type=click.IntRange(1, 10),
    metavar="N",
    help="A push changes up to N files.  [default: 3 for push, else 10]",
)
@click.option(
    "--rate", type=click.FloatRange(0.001), metavar="N", help="Hold N operations a second, however it goes."
)
@click.option(
    "--processes",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="The processes that make the load.",
)
@click.option("--git", "real_git", is_flag=True, help="Run the real git program for each operation.")
@click.option(
    "--tokens", type=click.File("rb"), help="push: a file with a token for each client, one a line."
)
@click.option(
    "--workers", type=click.IntRange(1, 256), metavar="N", help="The workers of the throwaway server."
)
@click.option(
    "--scratch", type=click.Path(exists=True, file_okay=False), metavar="DIR", help="The disk to use."
)
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Write a plot, as .svg or .png."
)
@click.option("--verify-all", is_flag=True, help="Fetch every push back, even after more than 200,000.")
@click.option(
    "--runners",
    type=click.IntRange(1, 64),
    metavar="N",
    help="queue: the runners of the check.  [default: 8]",
)
@click.option(
    "--bad",
    "bad_percent",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="queue: the changes that fail the check.  [default: 2]",
)
@click.option(
    "--check-seconds",
    type=click.FloatRange(0.01, 600),
    metavar="N",
    help="queue: how long the check takes.  [default: 5, and 20 times that for --seconds]",
)
@json_option
def bench(
    url: str | None,
    names: Sequence[str],
    history: Path | None,
    files: int | None,
    tokens: BinaryIO | None,
    workers: int | None,
    scratch: str | None,
    plot: Path | None,
    runners: int | None,
    bad_percent: float | None,
    check_seconds: float | None,
    as_json: bool,
    **other_options: Any,
) -> None:
    """Load a server, print what it can do, and verify that it lost nothing.

    URL is a new or empty repository on any smart-HTTP Git server, with the login in it. With none, it
    starts a throwaway server.
    """
    from ravenna.bench import merge_queue, workloads
    from ravenna.bench.project import open_project

    if url and (workers or workloads.REFCAS in names):
        raise click.UsageError("--workers and the workload refcas measure this machine, so give no URL")
    # Exit by an exception, so that the throwaway server and the load's processes are ended on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if _QUEUE in names:
        seconds = other_options.pop("seconds")
        has_processes = other_options.pop("processes") > 1
        if (
            len(set(names)) > 1
            or has_processes
            or any([history, files, tokens, plot, *other_options.values()])
        ):
            raise click.UsageError(
                "the workload queue runs alone, with --runners, --bad, --check-seconds and --seconds"
            )
        check_seconds = check_seconds or merge_queue.DEFAULT_CHECK_SECONDS
        queue_options = merge_queue.Options(
            runners=runners or merge_queue.DEFAULT_RUNNERS,
            bad_percent=merge_queue.DEFAULT_BAD_PERCENT if bad_percent is None else bad_percent,
            check_seconds=check_seconds,
            seconds=seconds or merge_queue.DEFAULT_CHECKS * check_seconds,
        )
        print_result(_describe_queue(_run_queue(url, workers or 1, queue_options, scratch)), as_json)
        return
    if runners or check_seconds or bad_percent is not None:
        raise click.UsageError(
            "only the workload queue takes --runners, --bad and --check-seconds; add -w queue"
        )
    if plot and not (plot.suffix in (".svg", ".png") and plot.parent.is_dir() and find_spec("matplotlib")):
        raise click.UsageError(
            "--plot needs matplotlib, and the name of a .svg or a .png in a folder that exists"
        )
    if names:
        names = [name for name in _NAMES if name in names]
    elif url:
        names = [name for name in _NAMES if name != workloads.REFCAS]
    else:
        names = _NAMES
    if history and workloads.PUSH not in names:
        raise click.UsageError("only the workload push takes --history; add -w push")
    agent_tokens = read_text(tokens.read(), tokens.name).split() if tokens else []
    if tokens and not agent_tokens:
        raise click.UsageError(f"{tokens.name} holds no token")
    options = workloads.Options(
        workloads=[name for name in names if name != workloads.REFCAS],
        files_max=files,
        project=open_project(history) if history else None,
        tokens=agent_tokens,
        **other_options,  # The remaining flags have the names of their fields.
    )

    result: dict[str, Any] = {"workloads": [], "notes": [], "lost": 0, "verified_share": 1.0}
    with (
        tempfile.TemporaryDirectory(prefix="ravenna-bench-", dir=scratch) as temporary,
        progress_lines() as report,
    ):
        directory = Path(temporary).absolute()
        if options.workloads:
            result = _run_workloads(url, workers or 1, options, directory, report)
        if workloads.REFCAS in names:
            report("running refcas")
            row, lost = _run_refcas(directory / "refcas", options.seconds or workloads.DEFAULT_SECONDS)
            result["workloads"].append(row)
            result["lost"] += lost

    if plot:
        from ravenna.bench.plot import draw

        draw(result["workloads"], plot)
    if options.workloads and not url:
        from ravenna.packs.check import compiled

        # The throwaway server ran from this installation.
        if compiled.accept is None:
            result["notes"].append(compiled.SLOW_CHECKER_ADVICE)
    print_result(_describe(result, options.real_git), as_json)


def _run_workloads(
    url: str | None, workers: int, options: "Options", directory: Path, report: Callable[[str], None]
) -> dict[str, Any]:
    """Run the workloads that go over HTTP: against the URL, or else against a throwaway server."""
    from ravenna.bench import workloads
    from ravenna.bench.throwaway import throwaway

    if url:
        return workloads.run(url, options, directory, report)
    with throwaway(directory / "server", workers) as throwaway_url:
        return workloads.run(throwaway_url, options, directory, report)


def _run_refcas(directory: Path, seconds: float) -> tuple[dict[str, Any], int]:
    """Run the workload `refcas`. Returns its row of figures, and how many writes it lost."""
    import uvloop

    from ravenna.bench import refcas, workloads

    tally, lost = uvloop.run(refcas.on_sqlite(directory, seconds))
    return tally.figures(workloads.REFCAS, clients=refcas.SENDERS, weight=refcas.PER_COMMIT), lost


def _run_queue(
    url: str | None, workers: int, options: "merge_queue.Options", scratch: str | None
) -> dict[str, Any]:
    """Run the workload `queue`: against the URL, or else against a throwaway server."""
    from ravenna.bench import merge_queue
    from ravenna.bench.throwaway import throwaway

    with (
        tempfile.TemporaryDirectory(prefix="ravenna-bench-", dir=scratch) as temporary,
        progress_lines() as report,
    ):
        directory = Path(temporary).absolute()
        with nullcontext(url) if url else throwaway(directory / "server", workers) as its_url:
            return merge_queue.run(its_url, options, directory, report)


def _describe_queue(figures: dict[str, Any]) -> Result:
    """Put the figures of the workload `queue` into words. A wrong verdict on a change fails the command."""
    lines = [
        "{landed_per_check:,} changes landed for each duration of the check.",
        "In {seconds:g} s, {landed:,} landed and {refused:,} were refused, with {runners} runner(s), "
        "a check of {check_seconds:g} s and {bad_percent:g}% bad changes.",
        "The queue never had fewer than {queue_length_min:,} changes.",
    ]
    failure = None
    if figures["bad_landed"] or figures["good_refused"]:
        failure = "{bad_landed} bad change(s) landed, and {good_refused} good one(s) did not".format(
            **figures
        )
    else:
        lines.append("Verified: no bad change is on main, and no good one was refused.")
    return Result(figures, "\n".join(lines).format(**figures), failure)


def _describe(result: dict[str, Any], real_git: bool) -> Result:
    """Put a run's result into a table and remarks. A lost write or a failed operation fails the command."""
    rows = result["workloads"]
    lost = result["lost"]
    cells = [[row["workload"], *(_cell(row[key]) for key in _COLUMNS)] for row in rows]
    lines = [table(["WORKLOAD", *_COLUMNS.values()], cells), "", *result["notes"]]
    for row in rows:
        lines += [f"{row['workload']}: {remark}" for remark in _remarks(row, real_git)]
    if not lost and result["verified_share"] < 1:
        lines.append(
            "Verified: every branch is at its last acknowledged push, with all its files. Earlier pushes "
            f"were fetched for {result['verified_share']:.0%} of the branches; --verify-all fetches them all."
        )
    elif not lost:
        lines.append("Verified: every acknowledged write is there.")

    errors = sum(row["errors"] for row in rows)
    failure = None
    if lost:
        failure = f"{lost} acknowledged write(s) are lost"
    elif errors:
        failure = f"{errors} operation(s) failed"
    return Result(result, "\n".join(lines), failure)


def _cell(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:,}"


def _remarks(row: dict[str, Any], real_git: bool) -> Iterator[str]:
    """What the table does not say about a workload."""
    if row["pack_bytes"]:
        bytes_per_push = row["pack_bytes"] // row["operations"]
        yield f"sent {row['pack_bytes'] / 1e6:,.1f} MB of packs, {bytes_per_push:,} bytes a push"
    if len(row["per_second_each_minute"]) > 1:
        yield "a second, in each minute: " + "  ".join(f"{n:,.0f}" for n in row["per_second_each_minute"])
    if row["built_late"] and row["workload"].startswith("push"):
        yield f"{row['built_late']:,} pushes were built while the clock ran; --prepare builds them before"
    if row["generator_is_the_limit"]:
        advice = "run it on a larger machine" if real_git else "add --processes, or run it on another machine"
        yield f"the load generator was the limit, and not the server; {advice}"
    if row["unsent"]:
        yield f"{row['unsent']:,} operations were due, and never sent: the rate was not held"
    if row["retries"]:
        yield f"{row['retries']:,} tries lost the race for the branch"
    if row["errors"]:
        yield f"the first error: {row['first_error']}"
