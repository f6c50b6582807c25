"""A user's `Job` as a step."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from overhand_core.api.aggregates import Aggregate
from overhand_core.api.job import HOOKS, Context, Job
from overhand_core.errors import short
from overhand_core.observations import Observation

from .base import Hooks, Step, callables_in
from .watching import FieldWatcher


class JobStep(Step):
    job: Job
    takes_pairs = True
    trusts_combiner = False
    # A copy of `reduce`, if that is an aggregate, so that an attempt can watch its fields.
    _aggregate: Aggregate[Any] | None = None

    def __init__(self, job: Job) -> None:
        self.job, self.label = job, type(job).__name__
        # `setup` may look for something that the step before leaves behind, such as a table.
        self.may_be_fused = "setup" not in self.hooks()

    def hooks(self) -> Hooks:
        kind = type(self.job)
        defined = (name for name in HOOKS if getattr(kind, name) is not getattr(Job, name))
        hooks = {name: getattr(self.job, name) for name in defined}
        if isinstance(hooks.get("reduce"), Aggregate):
            hooks["reduce"] = self._aggregate = copy.copy(hooks["reduce"])
        return {name: hook for name, hook in hooks.items() if hook is not None}

    def attach(self, context: Context) -> None:
        vars(self.job)["_overhand_context"] = context  # vars() gets past a frozen dataclass
        super().attach(context)
        self._watcher = FieldWatcher(self)
        if aggregate := self._aggregate:
            aggregate.field = self._watcher.watch(aggregate.field, aggregate.gives_order)
            aggregate.watches = self._watcher.watches

    def observations(self) -> Iterable[Observation]:
        """A combiner need not see every value, so it passes what it finds on to the reduce."""
        return self._watcher.observations() if self.context.task.phase == "reduce" else ()

    def parameters(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self.job).items() if name != "_overhand_context"
        }

    def functions(self) -> Iterator[Any]:
        """This passes over a job's lists, which are data and may be long."""
        values = self.parameters().values()
        return callables_in([value for value in values if not isinstance(value, list | tuple)])

    def what_matters(self, only_maps: bool) -> object:
        parameters = self.parameters()
        for name in ("reuse", "resume"):  # These say where results come from, not what they are.
            parameters.pop(name, None)
        state = self.job.__getstate__() if hasattr(self.job, "__slots__") else None
        return sorted(parameters.items()), state[1] if isinstance(state, tuple) else None

    def outline(self) -> object:
        """The first of the user's classes in the job, so that a subclass can mend it."""
        classes = [kind for kind in type(self.job).__mro__ if issubclass(kind, Job)]
        classes.remove(Job)
        return classes[-1].__name__ if classes else Job.__name__

    def note_on_key(self, hook: str, key: Any) -> str:
        return f"In {hook}, for the key {short(key)}"


def step_of(job: Job) -> JobStep:
    """A job of Overhand's own may name a subclass of `JobStep` for itself."""
    adapter: type[JobStep] = getattr(type(job), "_overhand_adapter", JobStep)
    return adapter(job)
