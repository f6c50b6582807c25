"""One step during one attempt: its hooks, what it has counted, and the notes on its errors."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from overhand_core.api import helpers
from overhand_core.api.aggregates import Merged
from overhand_core.api.job import HOOKS, Context
from overhand_core.combine.bytecode import fold_in_kernel
from overhand_core.combine.check import CombinerCheck
from overhand_core.errors import Error, ask_for_origin, blame, short, step_at_fault, takes_origin
from overhand_core.kernel import Merger, Sink
from overhand_core.observations import Observation
from overhand_core.plan.graph import Checkpoint
from overhand_core.plan.results import StepTally
from overhand_core.plan.tasks import StepConfig
from overhand_core.shuffle.scratch import Scratch
from overhand_core.steps.base import Step
from overhand_core.steps.copying import copied_lightly, copied_wholly

from .activity import Activity
from .skipping import Skipper


class RunningStep:
    """`before` is the step before this one in its task."""

    out: Sink  # which it fills, once the steps have been joined
    skipper: Skipper | None = None
    has_failed_call = False  # among those that it makes concurrently
    records_kept: int | None = None  # of those that it passed on, if the task has been rolled back
    # Of the items that it is given:
    may_be_held: bool = False  # by an earlier step, until later records have been read
    _may_be_reused: bool = False  # by an earlier step, as the same objects with other contents
    _maker: Step | None = None  # the latest step that makes its own

    def __init__(
        self,
        config: StepConfig,
        code: Step,
        context: Context,
        activity: Activity,
        before: "RunningStep | None" = None,
    ) -> None:
        self.config, self.code, self.context = config, code, context
        self.activity = activity
        # What is true of the earlier steps is handed on, since a task may have thousands.
        if before:
            self._maker = before.code if before.code.makes_items else before._maker
            self._may_be_reused = before._may_be_reused or before.code.may_reuse_objects
            self.may_be_held = before.may_be_held or before.code.holds_items
        self.tally: Counter[str] = Counter()  # the built-in counters
        self.shares: dict[str, int] = {}  # this attempt's, of each of the step's resources
        self.report = StepTally(config.step)  # for the master. Its counts are added at the end.
        self.scratches: list[Scratch] = []
        self.flush: Callable[[], object] = lambda: None  # works on any pairs that wait in a block
        self.is_filling_a_batch: Callable[[], bool] = lambda: False
        # For holding an item a while.
        self.copy_item = copied_wholly if self._may_be_reused else copied_lightly
        # Looked up before `setup`, which may keep some state under the name of a hook.
        self.hooks = dict.fromkeys(HOOKS) | code.hooks()
        self._trusts_combiner = code.trusts_combiner
        reduce = self.hooks["reduce"]
        if isinstance(reduce, Merged) and not self.hooks["combine"]:
            self.hooks["combine"], self._trusts_combiner = reduce.combine, reduce.is_trusted
        if fold_in_kernel(self.hooks):
            self._trusts_combiner = True
        if not config.uses_combiner:
            self.hooks["combine"] = None
        if config.checkpoint is Checkpoint.READ:
            self.hooks["map"] = self.hooks["finish_map"] = context.counts = None
        self.functions = list(code.functions())  # before the step has any state of its own
        code.attach(context)
        activity.watch((self, "counts"), context)

    def observations(self) -> tuple[Observation, ...]:
        return tuple(replace(seen, step=self.config.step) for seen in self.code.observations())

    def combiner_check(self) -> CombinerCheck | None:
        is_wanted = self.config.settings.check_combiner and not self._trusts_combiner
        if is_wanted and self.hooks["combine"]:
            return CombinerCheck(self.hooks, self.context, self.config.step)
        return None

    def finish(self, name: str) -> None:
        """Call `finish_map` or `finish_reduce`, if the step has it."""
        if hook := self.hooks[name]:
            with self.at_work():
                self.out.extend(name, hook())

    @contextlib.contextmanager
    def at_work(self, explain: Callable[[BaseException], object] | None = None) -> Iterator[None]:
        """An error here is this step's, unless a step further on has already claimed it.

        `explain` adds notes on the record in hand, to the step's own errors and to those that ask.
        """
        try:
            with helpers.serving(self.context):
                yield
        except (Exception, SystemExit) as error:
            is_its_own = self._blame(error)
            if explain and (takes_origin(error) or is_its_own):
                explain(error)
            raise

    def _blame(self, error: BaseException) -> bool:
        if step_at_fault(error) is None and self.code.place:
            error.add_note(f"Step:   {self.code.label}, added at {self.code.place}")
        return blame(error, self.config.step)

    def explain_item(self, error: BaseException, item: Any) -> None:
        """Claim an error that a pipeline's step met on this item, unless a later step has."""
        if step_at_fault(error) is not None:
            return
        is_refused = isinstance(error, Error)
        if is_refused and (advice := self.code.advice_for(item)):
            error.add_note(advice)
        self._blame(error)
        error.add_note(f"Item:   {short(item)}")
        if is_refused and self._maker and self.code.refuses_its_input:
            error.add_note(f"From:   {self._maker.label}, added at {self._maker.place}")
        ask_for_origin(error)

    def merging(self, merger: Merger, hook_name: str) -> contextlib.AbstractContextManager[None]:
        """As `at_work`, while the merger gives keys to this hook."""

        def explain(error: BaseException) -> None:
            if merger.values is None:
                if not isinstance(error, Error | OSError):
                    error.add_note(f"While unpickling, at or after the key {short(merger.key)}")
            elif note := self.code.note_on_key(hook_name, merger.key):
                error.add_note(note)

        self.activity.watch((self, hook_name), merger)
        return self.at_work(explain)

    @contextlib.contextmanager
    def combining(self, merger: Merger) -> Iterator[None]:
        """How often a combiner runs depends on memory, so what it counts would mean nothing."""
        counts, self.context.counts = self.context.counts, None
        try:
            with self.merging(merger, "combine"):
                yield
        finally:
            self.context.counts = counts
