"""Joining the steps of one attempt, from its input to a sink."""

import contextlib
import itertools
import traceback
from collections import Counter
from typing import Any

from msgspec.structs import replace

from overhand_core.api.job import TaskInfo
from overhand_core.code.program import Program
from overhand_core.errors import UnreadableRecord
from overhand_core.inspection import code_called_by
from overhand_core.kernel import Marking, Sink
from overhand_core.plan.graph import Checkpoint, Phase, resource_id
from overhand_core.plan.results import StepTally
from overhand_core.plan.tasks import BucketsConfig, Partition, Split, StepConfig
from overhand_core.shuffle.scratch import Scratch

from .activity import Activity
from .assignment import Assignment
from .circumstances import Circumstances
from .feeding import Feeder
from .map import Mapper
from .piping import Pipe, grouped_here
from .reduce import Reducer, table_of
from .running_step import RunningStep
from .shedding import Shedder
from .skipping import Skipper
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
        self._records: dict[RunningStep, int] = {}  # that each had passed on, after `rewind`
        self.circumstances = Circumstances(program) if self._config.fingerprint else None
        self.steps = list(map(self._start, self._config.steps))
        self._grouping_here = {step for step in self.steps[1:-1] if step.code.has_key}
        self._upstreams = upstreams_of(self.steps)
        if self.circumstances:
            self.circumstances.begin()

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
        stream = f"{self._id.stage} {config.step} {self._id.index}"
        if is_first or step.code.takes_pairs:
            with step.at_work():
                self._program.set_up(self._id.job, stream, step.hooks["setup"])
        else:  # The global generators are left alone, since a job's setup may have seeded them.
            self._program.branch_own_generators(stream)
        if self.circumstances:
            self.circumstances.follow(context)
        return step

    def _task_info(self, is_first: bool) -> TaskInfo:
        reduces = is_first and self._config.phase is Phase.REDUCE
        info = TaskInfo("reduce" if reduces else "map", self._id.index, self._id.serial)
        if not self.circumstances:
            return info
        work = self._assignment.task.work
        reads_parts = isinstance(work, Split) and any(r.file.format is None for r in work.ranges)
        return self.circumstances.task_info(info, is_first and not reads_parts)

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
        self, partition: Partition, shedder: Shedder, sink: Sink, stack: contextlib.ExitStack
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
                # Where blocks end decides which of two steps gets each number of a seeded stream.
                is_paced = self._assignment.task.may_shed and not self._program.is_seeded
                sink = stack.enter_context(mapper.fed_from(origin, is_paced))
        self._sinks[self.steps[0]] = sink
        self._activity.watch("sinks", *self._sinks.values())
        self._activity.savepoints.steps = [(step, self._sinks[step]) for step in self.steps]
        return sink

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
            skipper = Skipper(
                step, None if is_sample else path, checks_keys, self._program.is_program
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

    def rewind(self, error: Exception) -> bool:
        """Put the counts back to before the record at fault, if the output is as it was then."""
        savepoints = self._activity.savepoints
        has_skipped = any(step.tally["skipped_records"] for step in self.steps)
        if not savepoints.in_hand or has_skipped or not savepoints.is_output_untouched():
            return False
        # Any other error may have come from within the output, and left half a pair there.
        frames = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
        is_a_bad_record = isinstance(error, UnreadableRecord)
        if not is_a_bad_record and frames.isdisjoint(map(self._own_code, self.steps)):
            return False
        for step, saved in zip(self.steps, savepoints.in_hand.steps, strict=True):
            step.context.counts, step.tally = saved.counts, Counter(saved.tally)
            self._records[step] = saved.records
            if "reduce_input_groups" in step.tally:
                step.tally["reduce_output_records"] = saved.records
            elif step.code.takes_pairs:
                step.tally["map_output_records"] = saved.records
        return True

    def _own_code(self, step: RunningStep) -> object:
        """That of the user's function which the step gives its records to."""
        reduces = step is self.steps[0] and self._config.phase is Phase.REDUCE
        if step.code.function and (reduces or not step.code.has_key):
            return code_called_by(step.code.function)
        return code_called_by(step.hooks["reduce" if reduces else "map"])

    def tallies(self) -> tuple[StepTally, ...]:
        first, *later = map(self._tally, self.steps)
        return replace(first, **self._reduced), *later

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
        tally = StepTally(step.config.step, step.counts(), records=records)
        if skipper := self._skippers.get(step):
            return replace(tally, skipped=tuple(skipper.named), skipped_file=skipper.file)
        return tally
