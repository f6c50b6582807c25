"""One attempt: running a stage's steps from its input to its outputs."""

import contextlib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from overhand_core.code.program import Program
from overhand_core.errors import StateWasCarried
from overhand_core.formats.records import Unshuffled
from overhand_core.kernel import Forking, Sink
from overhand_core.plan.graph import Checkpoint
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import (
    BucketsConfig,
    Conforming,
    Partition,
    PartsConfig,
    SampleConfig,
    Span,
    Split,
)
from overhand_core.profile.sampler import Sampler
from overhand_core.steps.part_style import PartStyle

from .activity import Activity
from .assignment import Assignment
from .carried_state import CarriedState
from .chain import Chain
from .circumstances import COUNTERS, INDEX
from .failure import failure_of
from .feeding import Feeder
from .observed import Observed
from .running_step import RunningStep
from .sample import take_sample
from .shedding import Shedder
from .shuffling import Shuffler, write_buckets
from .writing import PartWriter


class Attempt:
    """Another thread may watch `activity` and `observed`, and use `shedder`."""

    def __init__(self, assignment: Assignment, program: Program) -> None:
        self.activity = Activity()
        self.observed = Observed(program, self.activity)
        savepoints = self.activity.savepoints
        self.shedder = Shedder(assignment.task, savepoints, assignment.seconds_to_fetch)
        self.error: Exception | None = (
            None  # if its result is of the records before one that failed
        )
        self.relied_on = frozenset({INDEX, COUNTERS})  # of its circumstances, as far as is known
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
                return TaskResult(
                    sample=take_sample(split, config, self._start_sampling, self.activity)
                )
            case Conforming() as work, PartsConfig() as config:
                return self._conform(work, config)
            case Split() | Partition() as work, _:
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
        failure = failure_of(error, [self._assignment.scratch, *self._config.folders])
        may_be_retried = failure.kind is FailureKind.ERROR and isinstance(error, Exception)
        if not may_be_retried or self.error is not None:
            return failure
        return replace(failure, remainder=self.shedder.left_by_failure())

    def _new_chain(self) -> Chain:
        chain = Chain(self._assignment, self._program, self.activity)
        self.observed.steps = chain.steps
        return chain

    def _run_chain(self, work: Split | Partition) -> TaskResult:
        chain = self._new_chain()
        shedder, state, unwatched = self.shedder, None, self._program.stages_not_worth_watching
        shedder.batch_size = max(step.code.batch_size or 1 for step in chain.steps)
        is_a_piece = shedder.span != Span()
        if self._assignment.task.may_shed and (is_a_piece or self._id.stage not in unwatched):
            state = CarriedState(chain.steps, self._program)
            shedder.allow(lambda: not state.has_changed())
        with contextlib.ExitStack() as outputs:
            sink = self._open_outputs(chain, outputs)
            try:
                self._fill(sink, chain, work)
            except Exception as error:
                remainder = shedder.left_by_failure() if self.activity.savepoints.in_hand else None
                if not (remainder and _is_a_records_fault(error) and chain.rewind(error)):
                    raise
                shedder.finish()
                self.error, shedder.remainder = error, remainder
            self.activity.savepoints.in_hand = None
        has_a_sequel = shedder.remainder or shedder.span.stop
        if has_a_sequel and state and state.has_changed():
            raise StateWasCarried("The job keeps state from one record to the next.")
        if state and not (is_a_piece or has_a_sequel) and state.was_wasted():
            unwatched.add(self._id.stage)
        path = self._assignment.buckets_path
        map_output = write_buckets(self._shufflers, path) if self._shufflers else None
        parts = tuple(writer.result(number) for number, writer in self._writers.items())
        if chain.circumstances:
            self.relied_on = chain.circumstances.relied_on()
        stopped_by = None if self.error is None else self.failure_of(self.error)
        return TaskResult(chain.tallies(), map_output, parts, None, shedder.remainder, stopped_by)

    def _fill(self, sink: Sink, chain: Chain, work: Split | Partition) -> None:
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
