"""Bringing a journal of version 1 or 2 up to date. The history stays as it is, and `live` changes.

A job of an earlier release cannot go on, because today's workers cannot load its code. So each is
rewritten as a job that is ending. As after any restart, the scheduler then publishes the outputs
of one that had succeeded, and clears away the files of all.

Old rows are read as plain dicts, since the types that wrote them are gone.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from overhand_core.files.commit import SKIPPED_FILE
from overhand_core.files.descriptions import Output
from overhand_core.messages.status import State
from overhand_core.plan.graph import JobSpec, PartsOf, Phase, Stage, StepSpec, ToParts
from overhand_core.plan.outcome import numbered
from overhand_core.plan.results import PartFiles, StepTally, TaskResult
from overhand_core.plan.tasks import Split, StageConfig, StagePlan
from overhand_master.scheduler import rows
from overhand_master.scheduler.rows import DEFINITION, JOB_WIDE, PROGRESS, EndingState, Row

_UNFINISHED = "{} was unfinished when the cluster was upgraded. Submit it again."

Old = dict[str, Any]  # an old row, or a struct within one


class _OldStage(NamedTuple):
    plan: Old
    winners: dict[int, Old]  # the rows of the tasks that have one, by index


def upgrade(db: sqlite3.Connection, version: int) -> None:
    if version == 1:
        _add_tables_of_version_2(db)
    for (job,) in db.execute("SELECT DISTINCT job FROM live").fetchall():
        query = "SELECT stage, slot, row FROM live WHERE job = ? ORDER BY stage, slot"
        old_rows = {
            (stage, slot): msgspec.msgpack.decode(row)
            for stage, slot, row in db.execute(query, [job])
        }
        db.execute("DELETE FROM live WHERE job = ?", [job])
        for stage, slot, row in _ending_job(old_rows, version):
            values = job, stage, slot, msgspec.msgpack.encode(row)
            db.execute("INSERT INTO live VALUES (?, ?, ?, ?)", values)


def _add_tables_of_version_2(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE caches (job TEXT PRIMARY KEY, holder TEXT NOT NULL)")
    db.execute(
        "CREATE TABLE profiles "
        "(job TEXT, stage INTEGER, profile BLOB NOT NULL, PRIMARY KEY (job, stage))"
    )
    db.execute("ALTER TABLE attempts ADD COLUMN peak_memory INTEGER")
    # Version 1 left this unset for jobs that had nothing to collect.
    for job, outcome in db.execute("SELECT job, outcome FROM history").fetchall():
        if not (outcome and msgspec.msgpack.decode(outcome)["output"]["is_in_store"]):
            db.execute("UPDATE history SET collected = 1 WHERE job = ?", [job])


def _ending_job(
    old_rows: dict[tuple[int, int], Old], version: int
) -> Iterator[tuple[int, int, Row]]:
    """The new rows, each with its stage and slot. One task stands for all that the job did."""
    job_row, *other_rows = old_rows.values()
    old_spec = job_row["spec"]
    outputs = msgspec.convert(
        [old_spec["output"], *old_spec.get("other_outputs", ())], list[Output]
    )
    numbers = range(len(outputs))
    stage = Stage(Phase.MAP, (0,), (), tuple(ToParts(True, number) for number in numbers))
    spec = JobSpec(
        id=old_spec["id"],
        name=old_spec["name"],
        steps=tuple(StepSpec(step["name"]) for step in old_spec["steps"]),
        stages=(stage,),
        files=(),
        published=tuple(PartsOf(0, number) for number in numbers),
        output=outputs[0],
        other_outputs=tuple(outputs[1:]),
        workspace=old_spec["workspace"],
    )
    yield JOB_WIDE, DEFINITION, rows.JobRow(spec, job_row["submitted_at"])
    ending = _ending(other_rows, spec.name)
    yield JOB_WIDE, PROGRESS, ending
    if ending.verdict is not State.SUCCEEDED:
        return
    stages = _stages(old_rows)
    result = (
        _result_of_version_1(stages) if version == 1 else _result_of_version_2(old_spec, stages)
    )
    plan = StagePlan(StageConfig(stage.phase, (), ()), (Split(()),))
    yield 0, DEFINITION, rows.PlanRow(plan, job_row["submitted_at"])
    yield 0, PROGRESS, rows.StageRow(finished_at=job_row["submitted_at"])
    yield 0, 0, rows.TaskRow(winner=rows.Winner(0, result), is_done=True)


def _ending(old_rows: list[Old], name: str) -> rows.EndingRow:
    for row in old_rows:
        if row["type"] != "ending":
            continue
        if "verdict" in row:
            verdict, is_publishing = State(row["verdict"]), row["state"] == "publishing"
        else:  # version 1
            verdict = State(row["state"])
            is_publishing = verdict is State.SUCCEEDED and not row["is_published"]
        state = EndingState.PUBLISHING if is_publishing else EndingState.CLEANING
        return rows.EndingRow(state, verdict, row["error"])
    return rows.EndingRow(EndingState.CLEANING, State.FAILED, _UNFINISHED.format(name))


def _stages(old_rows: dict[tuple[int, int], Old]) -> dict[int, _OldStage]:
    stages = {}
    for (number, slot), row in old_rows.items():
        if row["type"] == "plan":
            stages[number] = _OldStage(row["plan"], {})
        elif "winner" in row:
            stages[number].winners[slot] = row
    return stages


def _result_of_version_1(stages: dict[int, _OldStage]) -> TaskResult:
    """In version 1 the stages ran in a line, and the last wrote the only output."""
    valid: dict[int, _OldStage] = {}
    for number, stage in stages.items():
        # A plan "voids" the stages just before it, if those had to run again.
        for replaced in range(number - stage.plan["voids"], number):
            valid.pop(replaced, None)
        valid[number] = stage
    tallies, parts = [], []
    for number, (plan, winners) in valid.items():
        brief = plan["brief"]
        for row in winners.values():
            result = row["winner"]["result"]
            files = {file["name"]: file for file in result["files"]}
            tally = result | {"step": brief["step"], "skipped_file": files.pop(SKIPPED_FILE, None)}
            if brief["phase"] in ("map", "reduce"):
                tallies.append(tally)
            if number == max(valid):
                schemas = brief["schemas"] or result["schemas"]
                parts.append({"output": 0, "files": list(files.values()), "schemas": schemas})
    return msgspec.convert({"steps": tallies, "parts": parts}, TaskResult)


def _result_of_version_2(spec: Old, stages: dict[int, _OldStage]) -> TaskResult:
    """Publishing may be half done, so each file must get the name that version 2 gave it."""

    def parts_of(source: Old) -> Iterator[PartFiles]:
        plan, winners = stages[source["stage"]]
        if not winners and plan["config"]["phase"] == "conform":  # It passed its input on.
            for earlier in spec["stages"][source["stage"]]["inputs"]:
                yield from parts_of(earlier)
        was_split = len(winners) > len(plan["tasks"])
        for position, result in enumerate(_in_input_order(winners)):
            for parts in msgspec.convert(result["parts"], list[PartFiles]):
                if parts.output == source["output"]:
                    yield numbered(parts, position) if was_split else parts

    published = []
    for source in spec["published"]:
        destination = spec["stages"][source["stage"]]["outputs"][source["output"]]["destination"]
        for parts in parts_of(source):
            published.append(PartFiles(destination, parts.files, parts.schemas))
    results = [result for stage in stages.values() for result in _in_input_order(stage.winners)]
    tallies = [tally for result in results for tally in result["steps"]]
    return TaskResult(msgspec.convert(tallies, tuple[StepTally, ...]), parts=tuple(published))


def _in_input_order(winners: dict[int, Old]) -> list[Old]:
    """The winners' results. By index, the pieces of a split task follow all the planned tasks."""

    def start_of(index: int) -> tuple[int, int]:
        piece = winners[index].get("piece")
        return (piece["of"], piece["stretch"]["start"]) if piece else (index, 0)

    return [winners[index]["winner"]["result"] for index in sorted(winners, key=start_of)]
