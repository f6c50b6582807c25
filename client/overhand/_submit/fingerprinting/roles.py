"""What of a step a stage has any use for. Its map and its reduce are in different stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from overhand._submit.prepared import PreparedStep
from overhand_core.api.aggregates import Merged
from overhand_core.api.job import HOOKS, Job
from overhand_core.code.bundle import homes_of
from overhand_core.plan.graph import Phase, Stage, ToParts

from .values import is_library

_MAPPING = frozenset({"setup", "map", "finish_map", "partition", "combine", "group"})
_REDUCING = frozenset({"setup", "combine", "group", "reduce", "finish_reduce"})


@dataclass(frozen=True)
class Role:
    job_class: type
    hooks: frozenset[str]  # that the stage may call
    parts: dict[str, Any]  # that it is sure to use, by what the user calls each
    parameters: dict[str, Any]  # the job's attributes, which count only if code asks for them


def job_classes(steps: Sequence[PreparedStep]) -> list[type]:
    """The user's own. They have no methods that anything but the engine calls by itself."""
    jobs = (step.code.job for step in steps if _is_wholly_the_users(step.code.job))
    classes = (cls for job in jobs for cls in type(job).__mro__)
    return [cls for cls in dict.fromkeys(classes) if not is_library(cls.__module__)]


def _is_wholly_the_users(job: Job | None) -> bool:
    bases = {cls.__module__ for cls in type(job).__mro__ if is_library(cls.__module__)}
    return bool(homes_of(job)) and bases <= {"overhand", "builtins", "abc", "typing"}


def roles_in(stage: Stage, steps: Sequence[PreparedStep]) -> Iterator[Role]:
    is_output = any(isinstance(one, ToParts) and one.is_output for one in stage.outputs)
    is_shuffled = not all(isinstance(one, ToParts) for one in stage.outputs)
    for position, number in enumerate(stage.steps):
        step, is_last = steps[number], position == len(stage.steps) - 1
        job, code, settings = step.code.job, step.code, step.settings
        reduces = position == 0 and stage.phase is Phase.REDUCE
        hooks = _REDUCING if reduces else _MAPPING
        # Whether the combiner may be used is found by trying it together with `reduce`.
        is_checked = "combine" in code.hooks() and settings.check_combiner
        if is_checked or isinstance(code.hooks().get("reduce"), Merged):
            hooks |= _REDUCING
        parts: dict[str, Any] = {
            "the settings": (settings.where(lambda setting: setting.affects_results), reduces),
            "the input format": () if reduces else code.input_formats,
        }
        if is_last and is_shuffled:
            parts["the partitioner"] = code.partitioner
        if is_last and is_output:
            hooks |= {"folder"}
            parts["the output format"] = code.output
        title = code.label.partition("(")[0] if job is None else type(job).__name__
        if _is_wholly_the_users(job) and not any(
            getattr(cls, "__slots__", ()) for cls in type(job).__mro__
        ):
            parts[f"the step {title}"] = type(job)
            yield Role(type(job), hooks, parts, vars(job))
        else:
            kind = type(code if job is None else job)
            only_maps = is_last and is_shuffled and not reduces
            parts[f"the step {title}"] = kind, code.what_matters(only_maps)
            yield Role(kind, frozenset(HOOKS), parts, {})
