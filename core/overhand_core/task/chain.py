"""Joining the steps of one attempt, from its input to a sink, and adding up what they did."""

import contextlib
import functools
import itertools
import secrets
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from overhand_core.api.counters import check_amounts
from overhand_core.api.job import noting_reads
from overhand_core.code.program import Program
from overhand_core.kernel import JoinTable, Marking, Sink
from overhand_core.observations import Observation
from overhand_core.plan.graph import Checkpoint, Phase, resource_id
from overhand_core.plan.results import StepTally
from overhand_core.plan.tasks import BucketsConfig, ReducePartition, Split, StepConfig
from overhand_core.shuffle.scratch import Scratch
from overhand_core.steps.base import Step

from .activity import Activity
from .assignment import Assignment
from .cursor import SplitCursor
from .item_steps import grouped_here, item_sink
from .map import pair_sink
from .reading import FileMapper
from .reduce import Reducer
from .running_step import RunningStep
from .shedding import Shedder
from .skipping import Skipper
from .state import TaskState


class StepChain:
    """Making one sets up the steps."""

    _marking: Marking | None = None  # as in `FileMapper`

    def __init__(self, assignment: Assignment, program: Program, activity: Activity) -> None:
        self._assignment, self._program, self._activity = assignment, program, activity
        self._config, self._id = assignment.config, assignment.task.attempt
        self._reduces = self._config.phase is Phase.REDUCE
        self.steps: list[RunningStep] = []
        for config in self._config.steps:
            self.steps.append(self._new_step(config, is_first=not self.steps))
        self._grouping_here = [step for step in self.steps[1:-1] if step.code.has_key]
        self._seeded = [step for step in self.steps if step.code.seeds]
        seeds = self._seeded[-1].code.seeds if self._seeded else None
        task = f"{self._config.stream} {self._id.index}"
        with self.steps[0].at_work():  # A step that has `setup` is always the first.
            program.set_up(self._config.seeds, task, seeds, self.steps[0].hooks["setup"])
        self.state = TaskState(self.steps, program, assignment.task, self._config.is_fitted)

    def _new_step(self, config: StepConfig, is_first: bool) -> RunningStep:
        work = self._assignment.task.work
        # The path of an earlier stage's output has a task's index in it, which matters for reuse.
        reads_parts = isinstance(work, Split) and any(r.file.format is None for r in work.ranges)
        path_has_index = self._config.fingerprint and (reads_parts or not is_first)
        task_info = noting_reads(["index", "input_path"] if path_has_index else ["index"])
        phase = "reduce" if is_first and self._reduces else "map"
        context = self._assignment.new_context(config.step)
        context.task = task_info(phase, self._id.index, self._id.serial)
        context.counters = Counter(config.earlier_counters) if is_first else None
        context.counts = {}
        code = self._program.fresh_step(config.step)
        if config.enters is not None:
            code.function = self._program.lasting.in_place_of(code.function, config.enters)
        context.observed = functools.partial(self._observed, code, len(self.steps))
        before = None if is_first else self.steps[-1]
        step = RunningStep(config, code, context, self._activity, before)
        shares = self._assignment.task.shares
        for name, amount in code.resources.items():
            step.shares[name] = shares.get(resource_id(config.step, name), amount)
        return step

    def _observed(self, code: Step, position: int) -> Iterator[Observation]:
        yield from self._config.observed
        for step in self.steps[:position]:
            if step.config.step in (*code.columns_from, *code.observed_steps):
                yield from step.observations()

    def run(self, work: Split | ReducePartition, shedder: Shedder, out: Sink) -> None:
        first = self.steps[0]
        with contextlib.ExitStack() as stack:
            if isinstance(work, Split):
                cursor = SplitCursor(work, shedder, self.file_mapper(out, stack))
                with first.at_work():
                    cursor.run()
            else:
                self._join_steps(out, stack)
                Reducer(first, shedder).run(work, self._assignment, self.scratch(first))

    def file_mapper(self, out: Sink, stack: contextlib.ExitStack) -> FileMapper:
        """The way in for a task that reads files. Closing `stack` finishes the steps."""
        files = stack.enter_context(contextlib.ExitStack())
        self._join_steps(out, stack)
        first = self.steps[0]
        first.tally["map_input_records"] = 0
        sink = first.out if first.code.takes_pairs else self._item_sink(first, stack)
        is_tracked = bool(self._config.fingerprint)
        return FileMapper(first, sink, self._marking, self._program.fresh_step, files, is_tracked)

    def _join_steps(self, out: Sink, stack: contextlib.ExitStack) -> None:
        """Give each step its `out`. Start at the end, since each fills the next one's sink."""
        for step in self.steps:
            step.skipper = self._new_skipper(step, stack)
        self.steps[-1].out = out
        for before, step in reversed(list(itertools.pairwise(self.steps))):
            if step.code.takes_pairs:
                origin = f"the output of {before.code.label} (task {self._id.index})"
                before.out = stack.enter_context(pair_sink(step, origin, self._may_pace_blocks))
            else:
                before.out = self._item_sink(step, stack)
        for step in self.steps:
            self._activity.watch((step, "out"), step.out)

    def _may_pace_blocks(self) -> bool:
        """Where blocks end decides which of two steps gets each number of a random stream."""
        return self._assignment.task.may_shed and not self._program.streams.drawn_from()

    def _item_sink(self, step: RunningStep, stack: contextlib.ExitStack) -> Sink:
        self._load_table(step)
        out = step.out
        if step in self._grouping_here:
            out = stack.enter_context(grouped_here(step, self.scratch(step)))
        sink = stack.enter_context(item_sink(step, out, self._program.lasting))
        if isinstance(sink, Marking) and not step.may_be_held:
            self._marking = sink
        return sink

    def _load_table(self, step: RunningStep) -> None:
        """If the step looks items up in a table. A process loads that once for a whole stage."""
        number = step.config.step
        inputs = zip(self._config.bucket_inputs, self._assignment.runs, strict=True)
        sources = [runs for source, runs in inputs if source.table_for == number]
        if sources:
            tables = self._program.tables_for((self._id.stage, self._id.epoch))
            if number not in tables:
                runs = itertools.chain(*sources)
                tables[number] = JoinTable(block for run in runs for block in run.blocks())
            step.code.table = tables[number]

    def _new_skipper(self, step: RunningStep, stack: contextlib.ExitStack) -> Skipper | None:
        limit, number = step.config.settings.skip_bad_records, step.config.step
        if not limit:
            return None
        is_sample = self._config.phase is Phase.SAMPLE
        return Skipper(
            limit,
            step.code.label,
            step.context,
            self._activity,
            path=None if is_sample else f"{self._config.skipped_to}/{self._id}.{number}.skipped",
            files=stack.enter_context(contextlib.ExitStack()),  # It outlasts the steps' sinks.
            checks_keys=step is self.steps[-1] and (is_sample or self._config.buckets > 0),
            known_bad=self._assignment.bad_records.get(number),
            check_state=self.state.has_changed,
        )

    def scratch(self, step: RunningStep) -> Scratch:
        """The merge, and each step or output that sorts, have an equal share of the memory."""
        outputs = self._config.outputs
        has_folders = self.steps[-1].hooks["folder"]
        sorting = [output for output in outputs if has_folders or isinstance(output, BucketsConfig)]
        shares = len(sorting) + len(self._grouping_here) + int(self._reduces)
        scratch = Scratch(self._assignment.scratch, self._assignment.memory // shares)
        step.scratches.append(scratch)
        step.code.scratch = scratch
        self._activity.watch(id(scratch), scratch)
        return scratch

    def bad_records_to_leave_out(self) -> dict[int, dict[int, str]]:
        """If the task has to run again: the records whose calls failed in the earliest step."""
        for step in self.steps:
            if step.skipper and step.skipper.failed:
                has_finish = any(step.hooks["finish_map"] for step in self.steps)
                is_spoilt = has_finish or self.state.has_changed()
                return {step.config.step: step.skipper.failed} if is_spoilt else {}
        return {}

    def tallies(self) -> tuple[StepTally, ...]:
        draws = self._draws()
        first, *later = (self._tally(step, draws.get(step, 0)) for step in self.steps)
        return replace(first, changed=self.state.names_changed()), *later

    def _tally(self, step: RunningStep, drawn: int) -> StepTally:
        records = step.out.records if step.records_kept is None else step.records_kept
        tally, report = step.tally, step.report
        # A pipeline's records count only where they are read, and where they leave a map task.
        ends_a_map = step is self.steps[-1] and (self._config.buckets or not self._reduces)
        if self._reduces and step is self.steps[0]:
            tally["reduce_output_records"] = records
        elif step.code.takes_pairs or ends_a_map:
            tally["map_output_records"] = records
        if not (step.code.takes_pairs or step.code.reads_input):
            del tally["map_input_records"]
        if step.config.checkpoint is Checkpoint.READ:  # The stage that wrote it has counted them.
            del tally["map_input_records"], tally["map_output_records"]
            records = 0
        if spilled := sum(scratch.spilled_records for scratch in step.scratches):
            tally["spilled_records"] = spilled
        skipper = step.skipper
        if skipper and skipper.skipped:
            tally["skipped_records"] = skipper.skipped
            report = replace(
                report, skipped=tuple(skipper.warnings), skipped_file=skipper.closed_file()
            )
        counters = {**(step.context.counts or {}), **tally}
        check_amounts(counters)
        return replace(
            report,
            counters=counters,
            records=records,
            drawn=drawn,
            observations=step.observations(),
        )

    def _draws(self) -> dict[RunningStep, int]:
        """A digest of the task's random numbers, for each step that may have drawn some.

        They are put down to the step that holds a generator, or else to all that could draw.
        """
        if not self._seeded or any(step.code.stops_early for step in self.steps):
            return {}
        drawn, last = self._program.streams.digest(), self._seeded[-1]
        # Which concurrent call gets which number differs each time.
        return {
            step: secrets.randbits(32) + 1 if drawn and step.code.is_concurrent else drawn
            for step in ([last] if last.code.holds_generator else self._seeded)
        }
