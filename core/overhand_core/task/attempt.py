"""One attempt: running a stage's steps from its input to its outputs."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from overhand_core.code.program import Program
from overhand_core.code.random_streams import OWN
from overhand_core.errors import Error, StateWasCarried
from overhand_core.files import filesystem
from overhand_core.formats.records import Unshuffled
from overhand_core.kernel import Forking, Sink
from overhand_core.observations import columns_in
from overhand_core.plan.graph import Checkpoint
from overhand_core.plan.results import FailureKind, TaskResult
from overhand_core.plan.tasks import (
    BucketsConfig,
    Conforming,
    PartsConfig,
    ReducePartition,
    SampleConfig,
    Span,
    Split,
)
from overhand_core.profile.sampler import Sampler
from overhand_core.reuse.dependencies import COUNTERS, INDEX
from overhand_core.steps.base import PartStyle

from .activity import Activity
from .assignment import Assignment
from .chain import StepChain
from .failure import failure_of
from .rollback import note_boundary, roll_back
from .running_step import RunningStep
from .sample import take_sample
from .shedding import SLOW_CALL_SECONDS, Shedder
from .shuffling import Shuffler, write_buckets
from .writing import PartWriter


class NeedsFreshProcess(Error):
    """The task has to run again without these records, and its state cannot be put back."""

    def __init__(self, bad_records: Mapping[int, dict[int, str]]) -> None:
        super().__init__(
            "A bad record cannot be skipped, since it may have changed a global that cannot be put "
            "back in this process. Keep such state on the job, or run it on an Overhand cluster."
        )
        self.bad_records = bad_records


class Attempt:
    """Another thread may watch `activity`, use `shedder`, and sample the attempt's profile."""

    def __init__(self, assignment: Assignment, program: Program) -> None:
        self.activity = Activity()
        self.shedder = Shedder(assignment.task, assignment.seconds_to_fetch)
        # What the task could find out, and did: `INDEX`, `COUNTERS`, or the name of a seed.
        self.relied_on: frozenset[str] = frozenset()
        self.is_program, self.coroutines = program.is_program, program.lasting.coroutines
        self._assignment, self._program = assignment, program
        self._config, self._id = assignment.config, assignment.task.attempt
        self._steps: list[RunningStep] = []  # once they have been set up

    def load(self) -> None:
        """Enter the steps' functions that are context managers, if this process has not yet."""
        for config in self._config.steps:
            if config.enters is None or config.enters in self._program.lasting.entered:
                continue
            code = self._program.fresh_step(config.step)
            context = self._assignment.new_context(config.step)
            step = RunningStep(config, code, context, self.activity)
            with step.at_work():
                self._program.enter(config.enters, code.function)

    def run(self) -> TaskResult:
        self.load()
        left_files = self._program.left_files
        with left_files.refused() if left_files else contextlib.nullcontext():
            return self._do_work()

    def _do_work(self) -> TaskResult:
        match self._assignment.task.work, self._config.outputs[0]:
            case Split() as split, SampleConfig() as config:
                sample = take_sample(split, config, self._new_chain, self._program)
                self.relied_on = self._relied_on() | {INDEX, COUNTERS}
                return TaskResult(sample=sample)
            case Conforming() as work, PartsConfig() as config:
                return self._conform(work, config)
            case Split() | ReducePartition() as work, _:
                return self._run_chain(work)
        raise AssertionError("validation lets no other stage through")

    def run_under(self, sampler: Sampler) -> TaskResult:
        """As `run`, with a profile in the result. The sampler must have begun."""
        sampler.follow(self)
        try:
            result = self.run()
        finally:
            profile = sampler.end()
        return replace(result, profile=profile)

    def step_functions(self) -> list[tuple[str, str, Any]]:
        """For the profile: each function of the pipeline, after its step's label and place."""
        return [
            (step.code.label, step.code.place, function)
            for step in self._steps
            if not step.code.takes_pairs
            for function in step.functions
            if not str(getattr(function, "__module__", "")).startswith("overhand_core")
        ]

    def _new_chain(self) -> StepChain:
        chain = StepChain(self._assignment, self._program, self.activity)
        self._steps = chain.steps
        return chain

    def _run_chain(self, work: Split | ReducePartition) -> TaskResult:
        chain, shedder = self._new_chain(), self.shedder
        self._prepare_shedder(chain)
        stopped_by = None
        with contextlib.ExitStack() as stack:
            sink, shufflers, writers = self._open_outputs(chain, stack)
            try:
                chain.run(work, shedder, sink)
            except Exception as error:
                stopped_by = failure_of(error, [])
                is_a_records_fault = stopped_by.kind in (FailureKind.ERROR, FailureKind.REFUSED)
                if not (is_a_records_fault and roll_back(chain.steps, shedder)):
                    raise
        parts = tuple(writer.result() for writer in writers)
        bad_records = chain.bad_records_to_leave_out()
        is_fitted = self._config.is_fitted
        if shedder.remainder or shedder.span != Span() or is_fitted:  # It is not a usual task.
            chain.state.insist_on_a_cut(not (shedder.remainder or shedder.span.stop or is_fitted))
            if bad_records:
                raise StateWasCarried("A bad record may have changed the job's state.")
        elif bad_records:  # Run once more, without them.
            for written in parts:
                for file in written.files:
                    filesystem.remove(file.path)
            every = {**self._assignment.bad_records, **bad_records}
            if not self._program.restore():
                raise NeedsFreshProcess(every)
            self._assignment = self._assignment._replace(bad_records=every)
            return self._run_chain(work)
        else:
            chain.state.note_if_wasted()
        map_output = write_buckets(shufflers, self._assignment.buckets_path) if shufflers else None
        self.relied_on = self._relied_on()
        return TaskResult(chain.tallies(), map_output, parts, None, shedder.remainder, stopped_by)

    def _prepare_shedder(self, chain: StepChain) -> None:
        shedder = self.shedder
        may_shed = self._assignment.task.may_shed and not self._assignment.bad_records
        may_stop = may_shed and chain.state.is_thorough
        shedder.can_stop = chain.state.allows_a_cut if may_stop else None
        shedder.check_state = chain.state.insist_on_a_cut if self._config.is_fitted else None
        shedder.between_records = functools.partial(note_boundary, chain.steps)
        shedder.batch_size = max(step.code.batch_size or 1 for step in chain.steps)
        if any(step.code.is_concurrent for step in chain.steps):
            shedder.slow_seconds = SLOW_CALL_SECONDS

    def _relied_on(self) -> frozenset[str]:
        drawn_from = self._program.chance_relied_on()
        names = drawn_from | {OWN}  # What `setup` draws from the job's own generators is not seen.
        if drawn_from or any(step.context.task.was_read for step in self._steps):
            names.add(INDEX)
        if any(step.context.has_read_counters for step in self._steps):
            names.add(COUNTERS)
        return frozenset(names)

    def _open_outputs(
        self, chain: StepChain, stack: contextlib.ExitStack
    ) -> tuple[Sink, list[Shuffler], list[PartWriter]]:
        """One sink for all the outputs, and those of each kind. Closing `stack` ends the parts."""
        last = chain.steps[-1]
        sinks, shufflers, writers = list[Sink](), [], []
        stack.enter_context(last.at_work())
        for number, config in enumerate(self._config.outputs):
            if isinstance(config, BucketsConfig):
                shufflers.append(Shuffler(last, config, chain.scratch(last)))
                sinks.append(shufflers[-1].sink)
            elif isinstance(config, PartsConfig):
                style = last.code.output if config.is_output else PartStyle()
                if last.config.checkpoint is Checkpoint.WRITE:
                    style = PartStyle(Unshuffled())
                writer = PartWriter(
                    style, config.folder, self._id, number, self.activity, last.code.given_columns
                )
                name, folder_of = style.name_of(self._id.index), last.hooks["folder"]
                if style.has_folders and folder_of:
                    opening = writer.by_folder(name, folder_of, chain.scratch(last))
                else:
                    opening = writer.one_file(name)
                writers.append(writer)
                sinks.append(stack.enter_context(opening))
        return sinks[0] if len(sinks) == 1 else Forking(sinks), shufflers, writers

    def _conform(self, work: Conforming, config: PartsConfig) -> TaskResult:
        code = self._program.fresh_step(self._config.steps[0].step)
        style = code.output
        seen = (each for each in self._config.observed if each.step in code.columns_from)
        columns = columns_in(seen)
        writer = PartWriter(style, config.folder, self._id, 0, self.activity, lambda: columns)
        writer.conform(work.files, config.schemas)
        if not work.files:
            with writer.one_file(style.name_of(0)):
                pass
        return TaskResult(parts=(replace(writer.result(), schemas=config.schemas),))
