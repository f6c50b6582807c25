"""From version 1 to version 2. The history stays as it is, `live` changes, and the rest is added.

A job of version 1 cannot go on, so each becomes one that is ending. The scheduler then publishes
the output of one that had succeeded, and clears away the files of all, as after any restart.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from overhand_core.files.commit import SKIPPED_FILE
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.messages.status import State
from overhand_core.plan.graph import JobSpec, PartsOf, Phase, Stage, StepSpec, ToParts
from overhand_core.plan.results import HotKey, PartFiles, PartitionSize, StepTally, TaskResult
from overhand_core.plan.tasks import Split, StageConfig, StagePlan
from overhand_master.scheduler import rows
from overhand_master.scheduler.rows import DEFINITION, JOB_WIDE, PROGRESS, EndingState, Key, Row

_UNFINISHED = "{} was unfinished when the cluster was upgraded. Submit it again."

Old = dict[str, Any]  # a row of version 1, whose "type" is job, ending, plan, stage or task


def upgrade(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE caches (job TEXT PRIMARY KEY, holder TEXT NOT NULL)")
    db.execute(
        "CREATE TABLE profiles "
        "(job TEXT, stage INTEGER, profile BLOB NOT NULL, PRIMARY KEY (job, stage))"
    )
    db.execute("ALTER TABLE attempts ADD COLUMN peak_memory INTEGER")
    for (job,) in db.execute("SELECT DISTINCT job FROM live").fetchall():
        found = db.execute("SELECT slot, row FROM live WHERE job = ? ORDER BY stage, slot", [job])
        old = [msgspec.msgpack.decode(row) | {"slot": slot} for slot, row in found]
        db.execute("DELETE FROM live WHERE job = ?", [job])
        new = ((*key, msgspec.msgpack.encode(row)) for key, row in _job(job, old))
        db.executemany("INSERT INTO live VALUES (?, ?, ?, ?)", new)
    # Version 1 left this unset for jobs that had nothing to collect.
    for job, outcome in db.execute("SELECT job, outcome FROM history").fetchall():
        if not (outcome and msgspec.msgpack.decode(outcome)["output"]["is_in_store"]):
            db.execute("UPDATE history SET collected = 1 WHERE job = ?", [job])


def _job(job: str, old: list[Old]) -> Iterator[tuple[Key, Row]]:
    spec = old[0]["spec"]
    stages = []
    for number, (plan, winners) in enumerate(_stages(old)):
        brief, tasks = plan["plan"]["brief"], len(plan["plan"]["shares"])
        stage = Stage(
            msgspec.convert(brief["phase"], Phase), (brief["step"],), (), (ToParts(True),)
        )
        stages.append(stage)
        new_plan = StagePlan(StageConfig(stage.phase, (), ()), (Split(()),) * tasks)
        yield Key(job, number, DEFINITION), rows.PlanRow(new_plan, plan["opened_at"])
        if len(winners) == tasks:
            finished_at = max(winner["since"] for winner in winners.values())
            yield Key(job, number, PROGRESS), rows.StageRow(finished_at=finished_at)
        for index, winner in winners.items():
            new_winner = rows.Winner(winner["seconds"], _result(stage, brief, winner["result"]))
            yield Key(job, number, index), rows.TaskRow(winner=new_winner, is_done=True)
    steps = tuple(StepSpec(step["name"]) for step in spec["steps"])
    published, output = (PartsOf(len(stages) - 1),), msgspec.convert(spec["output"], Output)
    new_spec = JobSpec(
        job, spec["name"], steps, tuple(stages), (), published, output, "", spec["workspace"]
    )
    yield Key(job, JOB_WIDE, DEFINITION), rows.JobRow(new_spec, old[0]["submitted_at"])
    yield Key(job, JOB_WIDE, PROGRESS), _ending(old, spec["name"])


def _ending(old: list[Old], name: str) -> rows.EndingRow:
    for row in old:
        if row["type"] == "ending":
            verdict = msgspec.convert(row["state"], State)
            is_publishing = verdict is State.SUCCEEDED and not row["is_published"]
            state = EndingState.PUBLISHING if is_publishing else EndingState.CLEANING
            return rows.EndingRow(state, verdict, row["error"])
    return rows.EndingRow(EndingState.CLEANING, State.FAILED, _UNFINISHED.format(name))


def _stages(old: list[Old]) -> list[tuple[Old, dict[int, Old]]]:
    """Each stage's plan and winners. A plan `voids` the stages before it that it replaces."""
    stages: list[tuple[Old, dict[int, Old]]] = []
    for row in old:
        if row["type"] == "plan":
            stages.append((row, {}))
        elif row["type"] == "task" and "winner" in row:
            stages[-1][1][row["slot"]] = row["winner"]
    void: set[int] = set()
    for number, (plan, _) in enumerate(stages):
        void.update(range(number - plan["plan"]["voids"], number))
    return [stage for number, stage in enumerate(stages) if number not in void]


def _result(stage: Stage, brief: Old, old: Old) -> TaskResult:
    files = msgspec.convert(old["files"], list[OutputFile])
    parts = tuple(file for file in files if file.name != SKIPPED_FILE)
    skipped_file = next((file for file in files if file.name == SKIPPED_FILE), None)
    counters = old["counters"] if stage.phase in (Phase.MAP, Phase.REDUCE) else {}
    size = None
    if stage.phase is Phase.REDUCE:
        size = PartitionSize(counters["reduce_input_records"], old["input_bytes"])
    hot_keys = msgspec.convert(old["hot_keys"], tuple[HotKey, ...])
    tally = StepTally(brief["step"], counters, tuple(old["skipped"]), skipped_file, size, hot_keys)
    schemas = tuple(brief["schemas"] or old["schemas"])
    return TaskResult((tally,), parts=(PartFiles(0, parts, schemas),))
