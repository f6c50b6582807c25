"""Joining the steps of one attempt, from its input to a sink."""

import contextlib
import copy
import itertools
import secrets
import traceback
from collections import Counter
from typing import Any

from msgspec.structs import replace

from overhand_core.api.job import TaskInfo, noting_reads
from overhand_core.code.program import Program
from overhand_core.errors import UnreadableRecord
from overhand_core.inspection import code_called_by
from overhand_core.kernel import Marking, Sink
from overhand_core.plan.graph import Checkpoint, Phase, resource_id
from overhand_core.plan.results import StepTally
from overhand_core.plan.tasks import BucketsConfig, ReducePartition, Span, Split, StepConfig
from overhand_core.shuffle.scratch import Scratch

from .activity import Activity, Boundary
from .assignment import Assignment
from .feeding import Feeder
from .map import Mapper
from .piping import Pipe, grouped_here
from .reduce import Reducer, table_of
from .running_step import RunningStep
from .shedding import Shedder
from .skipping import Skipper
from .state import TaskState
from .upstream import upstreams_of


class Chain:
    """Making one sets up its steps."""

    def __init__(self, assignment: Assignment, program: Program, activity: Activity) -> None:
        self._assignment, self._program, self._activity = assignment, program, activity
        self._config, self._id = assignment.config, assignment.task.attempt
        self._scratches: list[tuple[RunningStep, Scratch]] = []
        self._skippers: dict[RunningStep, Skipper] = {}
        self._sinks: dict[RunningStep, Sink] = {}  # that each fills
        self._reduced: dict[str, Any] = {}
        self._marking: Marking | None = None
        self._records: dict[RunningStep, int] = {}  # that each had passed on, after `stop_before`
        self.steps = list(map(self._start, self._config.steps))
        self._grouping_here = {step for step in self.steps[1:-1] if step.code.has_key}
        self._upstreams = upstreams_of(self.steps)
        self._seeded = [step for step in self.steps if step.code.seeds]
        seeds = self._seeded[-1].code.seeds if self._seeded else None
        task = f"{self._config.stream} {self._id.index}"
        with self.steps[0].at_work():  # A step that has `setup` is always the first.
            program.set_up(self._config.seeds, task, seeds, self.steps[0].hooks["setup"])
        needs_state = assignment.task.span != Span() or any(
            config.settings.skip_bad_records for config in self._config.steps
        )
        self.knows_its_state = (
            needs_state or self._id.stage not in program.stages_not_worth_watching
        )
        self.state = TaskState(self.steps, program, self.knows_its_state)

    def _start(self, config: StepConfig) -> RunningStep:
        is_first = config is self._config.steps[0]
        context = self._assignment.new_context(config.step)
        context.task = self._task_info(is_first)
        context.counters = Counter(config.earlier_counters) if is_first else None
        context.counts = {}
        code = self._program.fresh_step(config.step)
        if config.enters is not None:
            code.function = self._program.lasting.in_place_of(code.function, config.enters)
        step = RunningStep(config, code, context, self._activity)
        for name, amount in code.resources.items():
            step.shares[name] = self._assignment.task.shares.get(
                resource_id(config.step, name), amount
            )
        return step

    def _task_info(self, is_first: bool) -> TaskInfo:
        reduces = is_first and self._config.phase is Phase.REDUCE
        work = self._assignment.task.work
        # An earlier stage's files are named by the indices of its tasks.
        reads_parts = isinstance(work, Split) and any(r.file.format is None for r in work.ranges)
        is_numbered = self._config.fingerprint and (reads_parts or not is_first)
        kind = noting_reads(["index", "input_path"] if is_numbered else ["index"])
        return kind("reduce" if reduces else "map", self._id.index, self._id.serial)

    def feeder(self, sink: Sink, stack: contextlib.ExitStack) -> Feeder:
        """For the task's input. Closing `stack` finishes the later steps."""
        files = stack.enter_context(contextlib.ExitStack())
        first, sink = self.steps[0], self._open_later_steps(sink, stack)
        if not first.code.takes_pairs:
            sink = self._piped(first, sink, stack)
        self._activity.watch("input", sink)
        mapper = Mapper(first, sink, self._skipper(first, stack), self._activity)
        return Feeder(mapper, self._marking, self._program.fresh_step, files)

    def reduce(
        self, partition: ReducePartition, shedder: Shedder, sink: Sink, stack: contextlib.ExitStack
    ) -> None:
        first = self.steps[0]
        sink = self._open_later_steps(sink, stack)
        inputs = zip(self._config.bucket_inputs, self._assignment.runs, strict=True)
        reducer = Reducer(partition, list(inputs), shedder)
        size, hot_keys = reducer.run(first, sink, self.scratch(first), self._activity)
        self._reduced = {"partition": size, "hot_keys": hot_keys}

    def _open_later_steps(self, sink: Sink, stack: contextlib.ExitStack) -> Sink:
        """From the end, since each needs the next one's sink."""
        for before, step in reversed(list(itertools.pairwise(self.steps))):
            self._sinks[step] = sink
            if not step.code.takes_pairs:
                sink = self._piped(step, sink, stack)
            else:
                mapper = Mapper(step, sink, self._skipper(step, stack), self._activity)
                origin = f"the output of {before.code.label} (task {self._id.index})"
                sink = stack.enter_context(mapper.fed_from(origin, self._may_pace_blocks))
        self._sinks[self.steps[0]] = sink
        self._activity.watch("sinks", *self._sinks.values())
        return sink

    def _may_pace_blocks(self) -> bool:
        """Where blocks end decides which of two steps gets each number of a random stream."""
        return self._assignment.task.may_shed and not self._program.streams.drawn_from()

    def _piped(self, step: RunningStep, sink: Sink, stack: contextlib.ExitStack) -> Sink:
        if any(source.table_for == step.config.step for source in self._config.bucket_inputs):
            step.code.table = self._table(step)
        if step in self._grouping_here:
            sink = stack.enter_context(grouped_here(step, sink, self.scratch(step)))
        upstream = self._upstreams[step]
        skipper = self._skipper(step, stack)
        pipe = Pipe(step, upstream, sink, skipper, self._activity, self._program.lasting)
        sink = stack.enter_context(pipe.open())
        if isinstance(sink, Marking) and not upstream.holds_items:
            self._marking = sink
        return sink

    def _table(self, step: RunningStep) -> dict[bytes, list[bytes]]:
        """Made once in each process, for all the tasks of the stage."""
        tables, number = (
            self._program.tables_for((self._id.stage, self._id.epoch)),
            step.config.step,
        )
        if number not in tables:
            inputs = zip(self._config.bucket_inputs, self._assignment.runs, strict=True)
            runs = (run for one, runs in inputs if one.table_for == number for run in runs)
            tables[number] = table_of(runs, self._assignment.scratch)
        return tables[number]  # type: ignore[no-any-return]

    def _skipper(self, step: RunningStep, stack: contextlib.ExitStack) -> Skipper | None:
        if step.config.settings.skip_bad_records and step not in self._skippers:
            path = f"{self._config.skipped_to}/{self._id}.{step.config.step}.skipped"
            is_sample = self._config.phase is Phase.SAMPLE
            checks_keys = step is self.steps[-1] and (is_sample or self._config.buckets > 0)
            known_bad = self._assignment.bad_records.get(step.config.step)
            skipper = Skipper(
                step, None if is_sample else path, checks_keys, known_bad, self.state.has_changed
            )
            self._skippers[step] = stack.enter_context(skipper)
        return self._skippers.get(step)

    def scratch(self, step: RunningStep) -> Scratch:
        """The merge, and each step or output that sorts, have an equal share of the memory."""
        has_folders = bool(self.steps[-1].hooks["folder"])
        sorts = sum(isinstance(one, BucketsConfig) or has_folders for one in self._config.outputs)
        shares = (self._config.phase is Phase.REDUCE) + len(self._grouping_here) + sorts
        scratch = Scratch(self._assignment.scratch, self._assignment.memory // shares)
        self._scratches.append((step, scratch))
        self._activity.watch(id(scratch), scratch)
        return scratch

    def bad_records_to_leave_out(self) -> dict[int, dict[int, str]]:
        """If the task has to run again: those of its earliest step that skipped any by a call."""
        for step in self.steps:
            skipper = self._skippers.get(step)
            if skipper and skipper.failed:
                may_hold = any(step.hooks["finish_map"] for step in self.steps)
                is_spoilt = may_hold or self.state.has_changed()
                return {step.config.step: skipper.failed} if is_spoilt else {}
        return {}

    def note_boundary(self, place: int | None) -> None:
        """Between two records of a slow task. While a batch is filling, the boundary stays."""
        if place is None:
            self._activity.boundary = None
            return
        for step in self.steps:
            step.flush()
        if all(step.is_empty() for step in self.steps):
            counts = [
                (copy.copy(step.context.counts), dict(step.tally), self._sinks[step].records)
                for step in self.steps
            ]
            self._activity.boundary = Boundary(place, counts)

    def _boundary_before_failure(self) -> Boundary | None:
        """If the output has all that came of the records before it, and nothing more."""
        callers = [at for at, step in enumerate(self.steps) if step.code.calls_apart]
        if not callers:
            boundary, output = self._activity.boundary, self._sinks[self.steps[-1]]
            return boundary if boundary and boundary.counts[-1][2] == output.records else None
        # Only the steps before the call have gone on to later records.
        boundary = self._activity.before_failed_call
        if not boundary or len(callers) > 1:
            return None
        for step in self.steps[callers[0] :]:
            step.flush()
            if not step.is_empty():
                return None
        return Boundary(boundary.place, boundary.counts[: callers[0]])

    def stop_before(self, error: Exception, shedder: Shedder) -> bool:
        """Have the task win with the records before the one that failed. Return whether it can."""
        if any(step.tally["skipped_records"] for step in self.steps):
            return False
        # Any other error may have come from within the output, and left half a pair there.
        frames = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
        is_a_bad_record = isinstance(error, UnreadableRecord)
        if not is_a_bad_record and frames.isdisjoint(map(self._own_code, self.steps)):
            return False
        boundary = self._boundary_before_failure()
        if not (boundary and shedder.stop_at(boundary.place)):
            return False
        for step, (counts, tally, records) in zip(self.steps, boundary.counts, strict=False):
            step.context.counts, step.tally, self._records[step] = counts, Counter(tally), records
        for step in self.steps:
            records = self._records.get(step, self._sinks[step].records)
            if "reduce_input_groups" in step.tally:
                step.tally["reduce_output_records"] = records
            elif step.code.takes_pairs:
                step.tally["map_output_records"] = records
        return True

    def _own_code(self, step: RunningStep) -> object:
        """That of the user's function which the step gives its records to."""
        reduces = step is self.steps[0] and self._config.phase is Phase.REDUCE
        if step.code.function and (reduces or not step.code.has_key):
            return code_called_by(step.code.function)
        return code_called_by(step.hooks["reduce" if reduces else "map"])

    def tallies(self) -> tuple[StepTally, ...]:
        first, *later = map(self._tally, self.steps)
        return replace(first, changed=self.state.names_changed(), **self._reduced), *later

    def _drawn_by(self, step: RunningStep) -> int:
        """Put down to the step that holds a generator or, if none does, to all that could draw."""
        is_sure = bool(self._seeded) and self._seeded[-1].code.holds_generator
        may_have_drawn = step in (self._seeded[-1:] if is_sure else self._seeded)
        if not may_have_drawn or any(other.code.stops_early for other in self.steps):
            return 0
        drawn = self._program.streams.digest()
        if drawn and step.code.calls_apart:  # Which call gets which number differs each time.
            return secrets.randbits(32) + 1
        return drawn

    def _count_as_a_job_would(self, step: RunningStep) -> None:
        """Records count where they are read from the input, and where they leave a map task."""
        if not step.code.reads_input:
            step.tally.pop("map_input_records", None)
        is_map_side = step is not self.steps[0] or self._config.phase is Phase.MAP
        has_left = self._config.buckets or self._config.phase is Phase.MAP
        if step is self.steps[-1] and is_map_side and has_left:
            step.tally["map_output_records"] = self._sinks[step].records

    def _tally(self, step: RunningStep) -> StepTally:
        if spilled := sum(one.spilled_records for owner, one in self._scratches if owner is step):
            step.tally["spilled_records"] = spilled
        if not step.code.takes_pairs:
            self._count_as_a_job_would(step)
        records = self._records.get(step, self._sinks[step].records)
        if step.config.checkpoint is Checkpoint.READ:  # The stage that wrote it has counted them.
            del step.tally["map_input_records"], step.tally["map_output_records"]
            records = 0
        tally = StepTally(
            step.config.step, step.counts(), records=records, drawn=self._drawn_by(step)
        )
        if skipper := self._skippers.get(step):
            return replace(tally, skipped=tuple(skipper.named), skipped_file=skipper.file)
        return tally
