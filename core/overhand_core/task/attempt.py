"""One attempt: running a stage's steps from its input to its outputs."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from overhand_core.code.program import Program
from overhand_core.code.random_streams import OWN
from overhand_core.errors import Error, StateWasCarried
from overhand_core.files import filesystem
from overhand_core.formats.records import Unshuffled
from overhand_core.kernel import Forking, Sink
from overhand_core.plan.graph import Checkpoint
from overhand_core.plan.results import Failure, FailureKind, TaskResult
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
from overhand_core.steps.part_style import PartStyle

from .activity import Activity
from .assignment import Assignment
from .chain import Chain
from .failure import failure_of
from .feeding import Feeder
from .observed import Observed
from .running_step import RunningStep
from .sample import take_sample
from .shedding import SLOW_CALL_SECONDS, Shedder
from .shuffling import Shuffler, write_buckets
from .writing import PartWriter

INDEX, COUNTERS = "the task's place among the others", "an earlier step's counter"


class NeedsFreshProcess(Error):
    """The task has to run again without these records, and its state cannot be put back."""

    def __init__(self, bad_records: Mapping[int, dict[int, str]]) -> None:
        super().__init__(
            "A bad record cannot be skipped, since it may have changed a global that cannot be put "
            "back in this process. Keep such state on the job, or run it on an Overhand cluster."
        )
        self.bad_records = bad_records


class Attempt:
    """Another thread may watch `activity` and `observed`, and use `shedder`."""

    def __init__(self, assignment: Assignment, program: Program) -> None:
        self.activity = Activity()
        self.observed = Observed(program)
        self.shedder = Shedder(assignment.task, assignment.seconds_to_fetch)
        # What the task could find out, and did: `INDEX`, `COUNTERS`, or the name of a seed.
        self.relied_on: frozenset[str] = frozenset()
        self._assignment, self._program = assignment, program
        self._config, self._id = assignment.config, assignment.task.attempt
        self._has_sampled = False
        self._shufflers: list[Shuffler] = []
        self._writers: dict[int, PartWriter] = {}  # by the number of the output

    def load(self) -> None:
        """Enter those of its functions that are context managers, if this process has not yet."""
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
        match self._assignment.task.work, self._config.outputs[0]:
            case Split() as split, SampleConfig() as config:
                sample = take_sample(split, config, self._start_sampling, self.activity)
                drawn_from = self._program.streams.drawn_from()
                self.relied_on = frozenset({INDEX, COUNTERS, OWN, *drawn_from})
                return TaskResult(sample=sample)
            case Conforming() as work, PartsConfig() as config:
                return self._conform(work, config)
            case Split() | ReducePartition() as work, _:
                return self._run_chain(work)
        raise AssertionError("validation lets no other stage through")

    def run_under(self, sampler: Sampler) -> TaskResult:
        """For a sampler that has begun. The result has its profile."""
        sampler.follow(self.observed)
        try:
            result = self.run()
        finally:
            profile = sampler.end()
        return replace(result, profile=profile)

    def failure_of(self, error: BaseException) -> Failure:
        return failure_of(error, [self._assignment.scratch, *self._config.folders])

    def _new_chain(self) -> Chain:
        chain = Chain(self._assignment, self._program, self.activity)
        self.observed.steps = chain.steps
        return chain

    def _run_chain(self, work: Split | ReducePartition) -> TaskResult:
        chain, shedder, stopped_by = self._new_chain(), self.shedder, None
        self._let_it_be_cut(chain)
        with contextlib.ExitStack() as outputs:
            sink = self._open_outputs(chain, outputs)
            try:
                self._fill(sink, chain, work)
            except Exception as error:
                if not (_is_a_records_fault(error) and chain.stop_before(error, shedder)):
                    raise
                stopped_by = self.failure_of(error)
        is_cut = bool(shedder.remainder or shedder.span != Span())
        if is_cut and not chain.state.allows_a_cut(
            is_last=not (shedder.remainder or shedder.span.stop)
        ):
            raise StateWasCarried("The job keeps state from one record to the next.")
        if bad_records := chain.bad_records_to_leave_out():
            if is_cut:
                raise StateWasCarried("A bad record may have changed the job's state.")
            return self._run_again_without(bad_records, work)
        if not is_cut and chain.state.was_wasted():
            self._program.stages_not_worth_watching.add(self._id.stage)
        path = self._assignment.buckets_path
        map_output = write_buckets(self._shufflers, path) if self._shufflers else None
        parts = tuple(writer.result(number) for number, writer in self._writers.items())
        self.relied_on = self._relied_on(chain)
        return TaskResult(chain.tallies(), map_output, parts, None, shedder.remainder, stopped_by)

    def _let_it_be_cut(self, chain: Chain) -> None:
        shedder = self.shedder
        may_shed = self._assignment.task.may_shed and not self._assignment.bad_records
        shedder.allow(chain.state.allows_a_cut if may_shed and chain.knows_its_state else None)
        shedder.between_records = chain.note_boundary
        shedder.batch_size = max(step.code.batch_size or 1 for step in chain.steps)
        if any(step.code.calls_apart for step in chain.steps):
            shedder.slow_seconds = SLOW_CALL_SECONDS

    def _run_again_without(
        self, bad_records: dict[int, dict[int, str]], work: Split | ReducePartition
    ) -> TaskResult:
        every = {**self._assignment.bad_records, **bad_records}
        for number, writer in self._writers.items():
            for file in writer.result(number).files:
                filesystem.remove(file.path)
        if not self._program.restore():
            raise NeedsFreshProcess(every)
        self._assignment = self._assignment._replace(bad_records=every)
        self._shufflers, self._writers = [], {}
        return self._run_chain(work)

    def _relied_on(self, chain: Chain) -> frozenset[str]:
        drawn_from = self._program.streams.drawn_from()
        names = drawn_from | {OWN}  # What `setup` draws from the job's own generators is not seen.
        if drawn_from or any(step.context.task.was_read for step in chain.steps):
            names.add(INDEX)
        if any(step.context.has_read_counters for step in chain.steps):
            names.add(COUNTERS)
        return frozenset(names)

    def _fill(self, sink: Sink, chain: Chain, work: Split | ReducePartition) -> None:
        with contextlib.ExitStack() as stack:
            if isinstance(work, Split):
                feeder = chain.feeder(sink, stack)
                with chain.steps[0].at_work():
                    feeder.read(work, self.shedder, self.activity)
            else:
                chain.reduce(work, self.shedder, sink, stack)

    def _start_sampling(
        self, sink: Sink, stack: contextlib.ExitStack
    ) -> tuple[Feeder, Callable[[Any], Any] | None]:
        if self._has_sampled:
            self._program.restore()
        self._has_sampled = True
        chain = self._new_chain()
        for step in chain.steps:
            step.context.counts = None
        return chain.feeder(sink, stack), chain.steps[-1].hooks["group"]

    def _open_outputs(self, chain: Chain, stack: contextlib.ExitStack) -> Sink:
        last, sinks = chain.steps[-1], list[Sink]()
        stack.enter_context(last.at_work())
        for number, config in enumerate(self._config.outputs):
            if isinstance(config, BucketsConfig):
                self._shufflers.append(Shuffler(last, config, chain.scratch(last)))
                sinks.append(self._shufflers[-1].sink)
            elif isinstance(config, PartsConfig):
                sinks.append(stack.enter_context(self._parts(number, config, chain)))

        return sinks[0] if len(sinks) == 1 else Forking(sinks)

    def _parts(
        self, number: int, config: PartsConfig, chain: Chain
    ) -> contextlib.AbstractContextManager[Sink]:
        step = chain.steps[-1]
        style = step.code.output if config.is_output else PartStyle()
        if step.config.checkpoint is Checkpoint.WRITE:
            style = PartStyle(Unshuffled())
        writer = self._writers[number] = self._writer(style, config, number)
        name = style.name_of(self._id.index)
        if style.has_folders and (folder_of := step.hooks["folder"]):
            return writer.by_folder(name, folder_of, chain.scratch(step))
        return writer.one_file(name)

    def _writer(self, style: PartStyle, config: PartsConfig, number: int) -> PartWriter:
        return PartWriter(style, f"{config.folder}/{self._id}.{number}", self.activity)

    def _conform(self, work: Conforming, config: PartsConfig) -> TaskResult:
        style = self._program.fresh_step(self._config.steps[0].step).output
        writer = self._writer(style, config, 0)
        writer.conform(work.files, config.schemas)
        if not work.files:
            with writer.one_file(style.name_of(0)):
                pass
        return TaskResult(parts=(replace(writer.result(0), schemas=config.schemas),))


def _is_a_records_fault(error: Exception) -> bool:
    return failure_of(error, []).kind in (FailureKind.ERROR, FailureKind.REFUSED)
