"""One step during one attempt: its hooks, and what it has counted."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from overhand_core.api import counters, helpers
from overhand_core.api.aggregates import Merged
from overhand_core.api.job import HOOKS, Context
from overhand_core.combine.check import CombinerCheck
from overhand_core.combine.folds import fold_in_kernel
from overhand_core.errors import Error, blame, short, step_at_fault, takes_origin
from overhand_core.kernel import Merger, Sink
from overhand_core.plan.graph import Checkpoint
from overhand_core.plan.tasks import StepConfig
from overhand_core.steps.base import Step

from .activity import Activity


class RunningStep:
    def __init__(
        self, config: StepConfig, code: Step, context: Context, activity: Activity
    ) -> None:
        self.config, self.code, self.context = config, code, context
        self.tally: Counter[str] = Counter()  # the built-in counters
        self.shares: dict[str, int] = {}  # this attempt's, of each of the step's resources
        # For a step that works behind those before it, on batches or blocks.
        self.is_empty: Callable[[], bool] = lambda: True
        self.flush: Callable[[], object] = lambda: None
        self._activity = activity
        # Looked up before `setup`, so that state which it keeps under a hook's name does no harm.
        self.hooks = dict.fromkeys(HOOKS) | code.hooks()
        self._trusts_combiner = code.trusts_combiner
        if isinstance(reduce := self.hooks["reduce"], Merged) and not self.hooks["combine"]:
            self.hooks["combine"], self._trusts_combiner = reduce.combine, reduce.is_trusted
        is_plain_sum = fold_in_kernel(self.hooks)
        self._trusts_combiner |= is_plain_sum
        if not config.uses_combiner:
            self.hooks["combine"] = None
        if config.checkpoint is Checkpoint.READ:
            self.hooks["map"] = self.hooks["finish_map"] = context.counts = None
        code.attach(context)
        activity.watch((config.step, "counts"), context)

    def counts(self) -> dict[str, int]:
        counts = {**(self.context.counts or {}), **self.tally}
        counters.check_amounts(counts)
        return counts

    def combiner_check(self) -> CombinerCheck | None:
        is_wanted = (
            self.hooks["combine"]
            and self.config.settings.check_combiner
            and not self._trusts_combiner
        )
        return CombinerCheck(self.hooks, self.context, self.config.step) if is_wanted else None

    def finish(self, name: str, sink: Sink) -> None:
        if finish := self.hooks[name]:
            with self.at_work():
                sink.extend(name, finish())

    @contextlib.contextmanager
    def at_work(self, explain: Callable[[BaseException], object] | None = None) -> Iterator[None]:
        """An error here is this step's, unless a step further on has already claimed it."""
        try:
            with helpers.serving(self.context):
                yield
        except (Exception, SystemExit) as error:
            is_its_own = self.blame(error)
            if explain and (takes_origin(error) or is_its_own):
                explain(error)
            raise

    def blame(self, error: BaseException) -> bool:
        if step_at_fault(error) is None and self.code.place:
            error.add_note(f"Step:   {self.code.label}, added at {self.code.place}")
        return blame(error, self.config.step)

    def merging(self, merger: Merger, hook_name: str) -> contextlib.AbstractContextManager[None]:
        def explain(error: BaseException) -> None:
            if merger.values is None:
                if not isinstance(error, Error | OSError):
                    error.add_note(f"While unpickling, at or after the key {short(merger.key)}")
            elif note := self.code.note_on_key(hook_name, merger.key):
                error.add_note(note)

        self._activity.watch((self.config.step, hook_name), merger)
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
