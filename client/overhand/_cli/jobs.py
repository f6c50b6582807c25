"""The commands that look at a running cluster, or act on its jobs."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from overhand import _display as display
from overhand._display.base import stage_detail, stage_name
from overhand._results.summary import details, profile_lines
from overhand_core.errors import JobCancelled, JobFailed
from overhand_core.messages.status import JobReport, State
from overhand_core.sizes import format_size
from overhand_core.terminal import printable

from .arguments import AddParser, Options, add_cluster_argument, add_command

if TYPE_CHECKING:
    from overhand._cluster.client import Client

_COLOURS = {"succeeded": "green", "alive": "green", "running": "blue", "failed": "red"}


def add_to(add_parser: AddParser) -> None:
    def add(action: Callable[["Client", Options], None], example: str) -> argparse.ArgumentParser:
        """The command takes its name and its help from the function that carries it out."""
        parser = add_command(add_parser, action.__name__.lstrip("_"), action.__doc__ or "", example)
        if "3f9a" in example:
            parser.add_argument("id", metavar="ID", help="a job's id, or the start of it")
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
        add_cluster_argument(parser)
        parser.set_defaults(command=_connected, action=action)
        return parser

    add(_jobs, "--json")
    add(_status, "3f9a")
    logs = add(_logs, "3f9a --follow")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    add(_wait, "3f9a && ls counts")
    add(_cancel, "3f9a")
    add(_workers, "--cluster state/cluster.json")
    add(_dashboard, "")


def _connected(options: Options) -> None:
    from overhand._cluster.client import Client  # `overhand --help` need not load gRPC.

    with Client(options.cluster, must_exist=True) as client:
        options.action(client, options)


def _jobs(client: "Client", options: Options) -> None:
    """List the unfinished jobs and the latest finished ones."""
    jobs = client.link.jobs()
    if options.json:
        display.print_json(jobs)
        return
    rows = [
        (
            job.id,
            job.name,
            job.state,
            _progress(job),
            local_time(job.submitted_at),
            f"{job.seconds:.1f} s",
        )
        for job in jobs
    ]
    print_table(("ID", "NAME", "STATE", "PROGRESS", "SUBMITTED", "TIME"), rows)


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _progress(job: JobReport) -> str:
    if job.state is State.SUCCEEDED or not job.stages:
        return ""
    stage = next((stage for stage in job.stages if stage.done < stage.tasks), job.stages[-1])
    return f"{stage_name(stage)} {stage.fraction:.0%}"


def _workers(client: "Client", options: Options) -> None:
    """List the workers."""
    workers = client.workers()
    if options.json:
        display.print_json(workers)
        return
    rows = [
        (
            worker.id,
            worker.address,
            worker.state,
            f"{worker.running}/{worker.slots}",
            format_size(worker.memory),
            f"{format_size(worker.scratch_bytes)} used, {format_size(worker.scratch_free)} free",
        )
        for worker in workers
    ]
    print_table(("ID", "ADDRESS", "STATE", "SLOTS", "MEMORY", "SCRATCH"), rows)


def _status(client: "Client", options: Options) -> None:
    """Show a job's progress, or how it ended."""
    status = client.link.status(options.id)
    outcome = client.link.outcome(status.id) if status.state is State.SUCCEEDED else None
    if options.json:
        display.print_json(display.as_json(status, outcome))
        return
    print(f"Job {status.id}: {printable(status.name)}, {status.state}, {status.seconds:.1f} s")
    if status.waiting_for:
        print(f"Waiting for {status.waiting_for}.")
    if outcome:
        print(*details(outcome, sys.stdout), sep="\n")
        if outcome.output.name and not outcome.is_collected and outcome.in_store:
            print(f"The cluster keeps the output until `overhand wait {status.id}` fetches it.")
    else:
        width = max([8, *(len(stage_name(stage)) for stage in status.stages)]) + 1
        for stage in status.stages:
            line = f"  {stage_name(stage):<{width}}{stage.fraction:>4.0%}  {stage_detail(stage)}"
            if 0.01 < stage.fraction < 1 and not status.state.is_final:
                line += f", about {stage.seconds / stage.fraction - stage.seconds:.0f} s left"
            print(line)
        for line in profile_lines(status.profile):
            print(line)
    for warning in status.warnings:
        print(f"Warning: {printable(warning)}")
    if status.error:
        print("", printable(status.error, keep="\n"), sep="\n")


def _logs(client: "Client", options: Options) -> None:
    """Print what a job's tasks have printed."""
    for entry in client.job(options.id).logs(options.follow):
        attempt = entry.attempt
        if options.json:
            display.print_json(entry, indent=0)
            continue
        for line in entry.text.removesuffix("\n").split("\n"):
            place = f"[stage {attempt.stage} task {attempt.index} attempt {attempt.serial}]"
            print(place, printable(line), flush=True)


def _wait(client: "Client", options: Options) -> None:
    """Wait for a job to end, and fetch its output if the cluster could not write it in place."""
    handle = client.job(options.id)
    try:
        with display.for_command_line() as progress:
            result = handle.follow(progress)
        progress.summarise(result)
    except (JobFailed, JobCancelled):
        if options.json:
            _status(client, options)
        raise
    if options.json:
        _status(client, options)


def _cancel(client: "Client", options: Options) -> None:
    """Stop a job."""
    handle = client.job(options.id)
    handle.cancel()
    status = handle.status()
    if options.json:
        display.print_json(status)
    elif status.state is State.CANCELLED:
        print(f"Job {status.id} is cancelled.")
    else:
        print(f"It is too late to cancel job {status.id}. Its state is {status.state}.")


def _dashboard(client: "Client", options: Options) -> None:
    """Print an address that signs a browser in to the dashboard, and open it on a terminal."""
    address = client.dashboard()
    if options.json:
        display.print_json({"address": address})
        return
    print(address, flush=True)
    if sys.stdout.isatty():
        import webbrowser

        webbrowser.open(address)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        cells = [Text(printable(str(cell))) for cell in row]
        if "STATE" in headings:
            state = cells[headings.index("STATE")]
            state.style = _COLOURS.get(state.plain, "")
        table.add_row(*cells)
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
